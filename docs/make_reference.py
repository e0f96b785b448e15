"""Write reference.md from the docstrings: `python docs/make_reference.py`."""

import ast
import inspect
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import weald
from weald.explain.comparison import Comparison, Standing
from weald.explain.shapley.models import ShapValues

PAGE = Path(__file__).with_name("reference.md")
# Each section takes the public names that begin so, unless an earlier one has.
ESTIMATORS = {
    "Auto ensembles": "AutoEnsemble",
    "Histogram gradient boosting": "HistGradientBoosting",
    "Forests": "(RandomForest|ExtraTrees)(?!Quantile)",
    "Quantile forests": r"\w+Quantile",
    "Single trees": "(Decision|Extra)Tree",
    "Classic gradient boosting": "GradientBoosting",
    "AdaBoost": "AdaBoost",
    "Bagging": "Bagging",
    "Voting": "Voting",
    "Stacking": "Stacking",
    "Bootstrap stacking": "BootstrapStacking",
    "Isolation forest": "Isolation",
    "Tree embedding": "RandomTreesEmbedding",
}
FUNCTIONS = {
    "Explaining": "shap_values oob_permutation_importance report export_text export_graphviz plot_tree",
    "Plots": " ".join(f"plot.{name}" for name in weald.plot.__all__),
    "Combining": "compare blend majority_accuracy",
    "Deploying": "save load load_notes to_onnx warm_up",
    "Errors and warnings": "ModelFileError UntrustedTypesError LibraryVersionWarning",
}
RESULTS = [ShapValues, Comparison, Standing]
# Words that can tell some classes of a section from the others.
KINDS = ["Classifier", "Regressor", "DecisionTree", "ExtraTrees", "ExtraTree", "RandomForest"]
INTRODUCTION = """\
# API reference

<!-- Generated from the docstrings by docs/make_reference.py. Edit those, and run it again. -->

Every name here is imported from `weald`. [Choosing a method](choosing-a-method.md) says which to use, and
[Data in](data.md) what `X`, `y` and `sample_weight` can be. A section of estimators ends with the names that it
[shares](#shared) with most others. Fitted attributes that are not listed are internal.
"""
ABOUT_SHARED = """\
These mean the same wherever a section lists them as shared. Every estimator also has scikit-learn's `get_params`,
`set_params` and metadata routing, and those that transform have its `fit_transform` and `set_output`."""


class Entry(NamedTuple):
    kind: str
    """'parameter', 'method' or 'attribute'."""
    name: str
    meaning: str


Defaults = dict[str, str]
"""By class, for the classes that have an entry. Only parameters have one that is not empty."""


def reference() -> str:
    families, left = {}, [name for name in weald.__all__ if hasattr(getattr(weald, name), "fit")]
    for title, pattern in ESTIMATORS.items():
        families[title] = [name for name in left if re.match(pattern, name)]
        left = [name for name in left if name not in families[title]]
    entries = {title: entries_of(names) for title, names in families.items()}
    uses = Counter(entry for found in entries.values() for entry in found)
    shared = [entry for entry, count in uses.items() if 2 * count > len(families)]

    sections = {title: family(names, entries[title], shared) for title, names in families.items()}
    sections["Shared"] = [ABOUT_SHARED, *tables(merged(entries.values(), shared), None)]
    for title, names in FUNCTIONS.items():
        sections[title] = [block for name in names.split() for block in function(name)]
    sections["Results"] = [block for each in RESULTS for block in result(each)]
    index = families | {title: names.split() for title, names in FUNCTIONS.items()}
    blocks = [table(["section", "names"], ([link(title), listed(names)] for title, names in index.items()))]
    for title, content in sections.items():
        blocks += [f"## {title}", *content]
    return "\n".join([INTRODUCTION, "\n\n".join(blocks), ""])


def entries_of(names: list[str]) -> dict[Entry, Defaults]:
    entries: dict[Entry, Defaults] = defaultdict(dict)
    for name in names:
        estimator = getattr(weald, name)
        _, parts = parse(estimator)
        parameters = inspect.signature(estimator).parameters
        for each, _, meaning in parts["Parameters"]:
            entries[Entry("parameter", each, meaning)][name] = default_of(parameters[each])
        for each, _, meaning in parts["Attributes"]:
            entries[Entry("attribute", each, meaning)][name] = ""
        for each, method in own_methods(estimator):
            entries[Entry("method", call(each, method), " ".join(parse(method)[0]))][name] = ""
    return entries


def merged(families: Iterable[dict[Entry, Defaults]], wanted: list[Entry]) -> dict[Entry, Defaults]:
    defaults: dict[Entry, Defaults] = {entry: {} for entry in wanted}
    for entries in families:
        for entry in entries.keys() & wanted:
            defaults[entry] |= entries[entry]
    return defaults


def own_methods(owner: type) -> Iterator[tuple[str, Any]]:
    """`fit` first. What scikit-learn provides is left out, as it differs between its releases."""
    for name in sorted(dir(owner), key=lambda name: name != "fit"):
        is_protocol = re.fullmatch(r"_.*|[gs]et_params|get_metadata_routing|set_\w+_request", name)
        method = None if is_protocol else getattr(owner, name)
        if inspect.isfunction(method) and inspect.unwrap(method).__module__.startswith("weald."):
            yield name, method


def family(names: list[str], entries: dict[Entry, Defaults], shared: list[Entry]) -> list[str]:
    summaries = []
    for name in names:
        parameters = inspect.signature(estimator := getattr(weald, name)).parameters.values()
        positional = [with_default(each) for each in parameters if each.kind != each.KEYWORD_ONLY]
        summaries.append(
            f"- **`{name}({', '.join([*positional, '*', '...'])})`**  \n  {parse(estimator)[0][0]}"
        )
    own = {entry: defaults for entry, defaults in entries.items() if entry not in shared}
    others = dict.fromkeys(entry.name.partition("(")[0] for entry in shared if entry in entries)
    return ["\n".join(summaries), *tables(own, names), f"{link('Shared')}: {listed(others)}."]


def tables(entries: dict[Entry, Defaults], names: list[str] | None) -> Iterator[str]:
    """A row says so if it holds for only some of the `names`, or without those, for only some of its namesakes."""
    namesakes = defaultdict(list)
    for entry in entries:
        namesakes[entry.name.partition("(")[0]].append(entry)
    rows = defaultdict(list)
    for alike in namesakes.values():
        among = names or [name for entry in alike for name in entries[entry]]
        for entry in alike:
            owners = list(entries[entry])
            only = f"*{which(owners, among) or ', '.join(owners)} only.* " if len(owners) < len(among) else ""
            default = [spell_defaults(entries[entry])] if entry.kind == "parameter" else []
            rows[entry.kind].append([f"`{entry.name}`", *default, only + entry.meaning])
    yield table(["parameter", "default", "meaning"], rows["parameter"])
    yield from (table([kind, "meaning"], rows[kind]) for kind in ("method", "attribute"))


def which(some: list[str], names: list[str]) -> str | None:
    return next((kind for kind in KINDS if some == [name for name in names if kind in name]), None)


def spell_defaults(defaults: Defaults) -> str:
    owners = defaultdict(list)
    for name, default in defaults.items():
        owners[f"`{default}`" if default else "required"].append(name)
    kinds = {
        value: some[0] if len(some) == 1 else which(some, list(defaults)) for value, some in owners.items()
    }
    if len(kinds) == 1 or None in kinds.values():
        return " or ".join(kinds)
    return "<br>".join(f"{value} in {kind}" for value, kind in kinds.items())


def function(name: str) -> Iterator[str]:
    found = getattr(weald.plot if name.startswith("plot.") else weald, name.removeprefix("plot."))
    paragraphs, parts = parse(found)
    yield f"### `{name}`"
    yield f"A `{found.__base__.__name__}`." if inspect.isclass(found) else f"`weald.{call(name, found)}`"
    yield from paragraphs
    if "Parameters" in parts:
        rows = (
            [listed(names.split(", ")), re.sub(", default=.*", "", takes), meaning]
            for names, takes, meaning in parts.pop("Parameters")
        )
        yield table(["parameter", "takes", "meaning"], rows)
    for heading, items in parts.items():
        yield from (
            f"**{heading}** `{what}`. {text}" if text else f"**{heading}:** {what}" for what, _, text in items
        )


def result(kind: type) -> Iterator[str]:
    """Python drops the docstrings of fields, so they come from the source."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    rows = [
        [f"`{field.target.id}`", after.value.value if isinstance(after, ast.Expr) else ""]
        for field, after in pairwise([*definition.body, None])
        if isinstance(field, ast.AnnAssign)
    ]
    rows += [[f"`{name}`", each.__doc__] for name, each in vars(kind).items() if isinstance(each, property)]
    rows += [[f"`{call(name, method)}`", " ".join(parse(method)[0])] for name, method in own_methods(kind)]
    yield from (f"### `{kind.__name__}`", *parse(kind)[0], table(["attribute", "meaning"], rows))


def parse(documented: Any) -> tuple[list[str], dict[str, list[tuple[str, str, str]]]]:
    """The paragraphs of a docstring, and under each of NumPy's headings, each item's name, type and meaning."""
    opening, *rest = re.split(r"^(\w+)\n-+\n", inspect.getdoc(documented) or "", flags=re.MULTILINE)
    parts = {
        heading: [
            (name, takes, one_line(meaning))
            for name, takes, meaning in re.findall(r"^(\S.*?)(?: : (.*))?$((?:\n +.*)*)", body, re.MULTILINE)
        ]
        for heading, body in zip(rest[::2], rest[1::2], strict=True)
    }
    return [one_line(paragraph) for paragraph in opening.strip().split("\n\n")], parts


def call(name: str, called: Any) -> str:
    """Without annotations or `self`."""
    words = []
    for each in inspect.signature(called).parameters.values():
        if each.kind == each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        words.append(f"**{each.name}" if each.kind == each.VAR_KEYWORD else with_default(each))
    return f"{name}({', '.join(word for word in words if word != 'self')})"


def with_default(parameter: inspect.Parameter) -> str:
    return f"{parameter.name}={default_of(parameter)}".removesuffix("=")


def default_of(parameter: inspect.Parameter) -> str:
    default = parameter.default
    return "" if default is parameter.empty else getattr(default, "__name__", repr(default))


def table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |" for line in lines)


def one_line(text: str) -> str:
    return " ".join(text.split())


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def link(title: str) -> str:
    return f"[{title}](#{title.lower().replace(' ', '-')})"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
