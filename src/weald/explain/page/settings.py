"""How large the model is, and how it was set up."""

from __future__ import annotations

import inspect
import pickle
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rich.filesize import decimal
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from weald.estimators.auto.estimator import AutoEnsemble
from weald.explain.names import shortened
from weald.explain.page.markup import Markup, section, tag, tiles
from weald.explain.page.trial import Trial
from weald.model.trees import Trees


def trees_in(model: Any) -> Iterator[Trees]:
    """All of weald's trees in a model, however deep it holds them."""
    if isinstance(model, FrozenEstimator):
        yield from trees_in(model.estimator)
    elif isinstance(trees := getattr(model, "model_", None), Trees):
        yield trees
    elif isinstance(model, AutoEnsemble):
        terms = (term for bag in model.fold_bags_ for fold in bag.folds for term in fold)
        for term in terms:
            yield from [term.model] if isinstance(term.model, Trees) else trees_in(term.model)
    else:
        parts = (
            [step for _, step in model.steps]
            if isinstance(model, Pipeline)
            else getattr(model, "estimators_", [])
        )
        for part in (
            *parts,
            *(getattr(model, name, None) for name in ("final_estimator_", "best_estimator_")),
        ):
            yield from () if part is None else trees_in(part)


def size_and_settings(trial: Trial) -> Markup:
    model, forests = trial.fitted, list(trees_in(trial.whole))
    n_trees, n_nodes = sum(map(len, forests)), sum(len(trees.arrays.nodes) for trees in forests)
    counts = {
        "Columns": getattr(trial.whole, "n_features_in_", 0),
        "Members": 0 if hasattr(model, "model_") else len(getattr(model, "estimators_", ())),
        "Trees": n_trees,
        "Leaves": (n_nodes + n_trees) // 2,
    }
    sizes = {name: f"{count:,}" for name, count in counts.items() if count}
    # A parameter that is a lambda, for one, cannot be pickled.
    with suppress(pickle.PicklingError, AttributeError, TypeError):
        pickle.dump(trial.whole, scales := _Scales(), protocol=5)
        sizes["Pickled"] = decimal(scales.n_bytes)
    return section("Size and settings", tiles(sizes), *map(_settings, _layers(trial.whole)))


class _Scales:
    """A file that keeps only its length."""

    n_bytes = 0

    def write(self, data: Any) -> None:
        self.n_bytes += memoryview(data).nbytes


def _layers(model: Any) -> Iterator[Any]:
    """The estimators that a row passes through."""
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            yield from _layers(step) if hasattr(step, "get_params") else ()
    elif isinstance(model, FrozenEstimator) or hasattr(model, "best_estimator_"):
        yield from _layers(model.estimator if isinstance(model, FrozenEstimator) else model.best_estimator_)
    else:
        yield model


def _settings(model: Any) -> Markup:
    """Those that differ from the default come first, and stand out."""
    defaults = {name: repr(each.default) for name, each in inspect.signature(type(model)).parameters.items()}
    values = {name: repr(value) for name, value in model.get_params(deep=False).items()}
    entries = []
    for name, value in sorted(values.items(), key=lambda pair: pair[1] == defaults.get(pair[0])):
        css = ("" if value == defaults.get(name) else "chosen") + " long" * (len(name + value) > 44)
        entries.append(
            tag("div", tag("dt", name), tag("dd", shortened(" ".join(value.split()), 600)), css=css)
        )
    return tag("div", tag("h3", type(model).__name__), tag("dl", *entries, css="settings"))
