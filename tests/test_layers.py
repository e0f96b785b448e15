"""Imports flow one way, and what a script does not use is not loaded."""

import ast
import importlib
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import weald
from weald import public

PACKAGE = Path(weald.__file__).parent
LAYERS = [
    ["runtime"],
    ["data", "compiling"],
    ["model"],
    ["predict"],
    ["grow"],
    ["distributed"],
    ["estimators"],
    ["explain", "export"],
    ["plot"],
    ["public"],
    ["cli"],
]
HEIGHTS = {name: height for height, layer in enumerate(LAYERS) for name in layer}
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path.read_text(encoding="utf-8")
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def names_used(module, nodes):
    """The dotted names in weald that the nodes import, or reach through `weald` itself."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{source}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "weald":
            yield f"weald.{node.attr}"
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            yield from (each.value for each in node.args[:1] if isinstance(each, ast.Constant))


def layers_wrongly_used(module, source):
    own, names = module.split(".")[1], names_used(module, ast.walk(ast.parse(source)))
    used = {name.split(".")[1] for name in names if name.startswith("weald.")} - {own, "__version__"}
    return {name for name in used if HEIGHTS.get(name, HEIGHTS["public"]) >= HEIGHTS[own]}


def test_no_layer_uses_one_beside_or_above_it():
    wrong = {module: layers_wrongly_used(module, source) for module, source in SOURCES.items()}
    assert {module: layers for module, layers in wrong.items() if layers} == {}


@pytest.mark.parametrize(
    "source",
    [
        "def later():\n    from weald.grow.forest import Forest",
        "import weald.grow.forest",
        "from weald import grow",
        "from ..grow import forest",
        "from weald import RandomForestClassifier",
        "import weald\nweald.load",
        "import_module('weald.grow.forest')",
    ],
)
def test_each_way_to_reach_upward_is_seen(source):
    assert layers_wrongly_used("weald.data.table", source)


def test_no_modules_import_each_other_in_a_circle():
    imports = {
        module: {name.rpartition(".")[0] for name in names_used(module, ast.parse(source).body)}
        for module, source in SOURCES.items()
    }
    assert set(TopologicalSorter(imports).static_order()) >= SOURCES.keys()


def test_type_checkers_see_the_names_that_python_does():
    assert weald.__all__ == sorted(public.__all__)
    assert all(getattr(weald, name) is getattr(public, name) for name in weald.__all__)


def test_threads_take_turns_at_importing_names(monkeypatch):
    names, events = ["VotingRegressor", "IsolationForest", "load"], []

    def import_slowly(home):
        events.append("enter")
        time.sleep(0.02)
        events.append("leave")
        return sys.modules[home]

    monkeypatch.setattr(importlib, "import_module", import_slowly)
    with ThreadPoolExecutor(len(names)) as pool:
        assert list(pool.map(weald.__getattr__, names)) == [getattr(public, name) for name in names]
    assert events == ["enter", "leave"] * len(names)


def test_a_name_loads_only_what_it_needs():
    steps = ["import sys, weald", "weald.RandomForestClassifier", "from weald import *"]
    script = "".join(f"{step}; print(*sys.modules)\n" for step in steps)
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    bare, forest, everything = (set(line.split()) for line in loaded.splitlines())
    assert not {"numba", "sklearn"} & bare
    assert not {"weald.explain", "weald.export", "weald.estimators.auto"} & forest
    assert not {"dask", "duckdb", "matplotlib", "onnx", "polars", "safetensors", "skops"} & everything
