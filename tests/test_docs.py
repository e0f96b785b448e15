"""The code in the manual runs, its links and names lead somewhere, and the reference is complete."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from command_line import customers, printed, write

import weald
from weald import compiling
from weald.cli import commands

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
TEXTS = {name: page.read_text(encoding="utf-8") for name, page in PAGES.items()}


def samples(name, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", TEXTS[name], re.DOTALL | re.MULTILINE)


def weald_commands(name):
    lines = (shlex.split(line, comments=True) for line in "".join(samples(name, "sh")).splitlines())
    return [words[words.index("weald") + 1 :] for words in lines if "weald" in words]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


@pytest.mark.parametrize("name", list(filter(samples, PAGES)))
def test_a_pages_python_runs_in_order(name):
    namespace = {"__name__": "__main__"}
    for sample in samples(name):
        exec(compile(sample, name, "exec"), namespace)


@pytest.mark.parametrize("name", list(filter(weald_commands, PAGES)))
def test_a_pages_commands_run_in_order(name, tmp_path, monkeypatch):
    # Compiling every kernel has a test of its own.
    monkeypatch.setattr(compiling, "all_kernels", list)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    write(tmp_path / "train.csv", customers())
    for table in ("new.csv", "test.csv"):
        write(tmp_path / table, {"id": range(80)} | customers())
    for words in weald_commands(name):
        printed(*words)


def test_the_command_lines_page_has_every_option_and_no_other():
    options = {
        option
        for command in commands.weald.commands.values()
        for parameter in command.params
        for option in parameter.opts
        if option.startswith("--")
    }
    assert set(re.findall(r"--[a-z][a-z-]*", TEXTS["command-line.md"])) == options | {"--help"}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files_and_headings(name):
    for target in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', TEXTS[name]):
        path, _, anchor = target.partition("#")
        page = PAGES[name].parent / path if path else PAGES[name]
        assert page.exists() and (not anchor or anchor in anchors(page)), target


@pytest.mark.parametrize("name", PAGES)
def test_the_names_files_and_benchmarks_mentioned_exist(name):
    assert set(re.findall(r"`weald\.(\w+)", TEXTS[name])) <= set(dir(weald))
    suites = re.findall(r"(?:python -m benchmarks[ .]|[Ss]uite `)(?!sweep)([a-z_]+)", TEXTS[name])
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)(?<=[y/])`", TEXTS[name])
    for path in [*paths, *(f"benchmarks/{suite}.py" for suite in suites)]:
        assert (ROOT / path).exists() or (ROOT / "src/weald" / path).exists(), path


def test_the_readme_lists_every_page():
    assert [name for name in PAGES if f"](docs/{name})" not in TEXTS["README.md"]] == ["README.md"]


def test_the_reference_is_up_to_date():
    is_current = runpy.run_path(ROOT / "docs" / "make_reference.py")["reference"]() == TEXTS["reference.md"]
    assert is_current, "Docstrings have changed. Run: python docs/make_reference.py"


def test_the_reference_describes_every_public_name_and_method():
    text, plots = TEXTS["reference.md"], [f"plot.{name}" for name in weald.plot.__all__]
    described = re.findall(r"^(?:### |- \*\*)`([\w.]+)", text, re.MULTILINE)
    assert {*weald.__all__, *plots} - set(described) == {"plot"}
    assert re.findall(r"^\| `(\w+)\(.*\)` \| (?:\*.*\* )? \|$", text, re.MULTILINE) == []
