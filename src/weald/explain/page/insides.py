"""What the model is made of: its members, the columns that it leans on, its size and its settings."""

from __future__ import annotations

import inspect
import pickle
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from rich.filesize import decimal
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from weald.data.schema import learn_schema
from weald.estimators.auto.estimator import AutoEnsemble
from weald.estimators.combining.members import take_rows
from weald.explain.compare import compare
from weald.explain.comparison import Comparison
from weald.explain.error_curves import has_curve
from weald.explain.member_predictions import is_predicting_ensemble
from weald.explain.names import shortened
from weald.explain.page.markup import FULL, HALF, Markup, figure, note, section, side_by_side, tag, tiles
from weald.explain.page.trial import Sample, Trial
from weald.explain.plots.boundaries import boundaries
from weald.explain.plots.canvas import height_for
from weald.explain.plots.members import error_curve, members
from weald.model.trees import Trees

# Rows times members, for each figure that asks every member.
_ANSWERS, _FEWEST_ROWS, _MOST_ROWS_FOR_SCORERS = 2_000_000, 1_000, 10_000
_MEMBERS_NAMED = 8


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


def count_members(model: Any) -> int:
    return (
        len(model.estimators_) if hasattr(model, "estimators_") else int(np.max(getattr(model, "n_iter_", 1)))
    )


def compare_members(trial: Trial) -> tuple[Comparison | Markup | None, Sample]:
    """A note on why, if they cannot be scored. None if the model has no members, or several labels a row."""
    size = _ANSWERS / count_members(trial.model)
    sample = trial.sample(min(size, _MOST_ROWS_FOR_SCORERS) if trial.has_own_scoring else size, _FEWEST_ROWS)
    if not is_predicting_ensemble(trial.model) or isinstance(getattr(trial.model, "classes_", None), list):
        return None, sample
    X, y = take_rows(trial.X, sample.rows), trial.y[sample.rows]
    try:
        return compare(trial.model, X, y, trial.scoring), sample
    except ValueError as error:
        return note(f"No scores for the members from {sample.words}. {error}"), sample


def about_members(trial: Trial, comparison: Comparison | Markup, sample: Sample) -> Markup:
    if not isinstance(comparison, Comparison):
        return section("Members", comparison)
    X, y = take_rows(trial.X, sample.rows), trial.y[sample.rows]
    height = max(height_for(min(len(comparison.members), _MEMBERS_NAMED + 1) + 1), 2.6)
    draw_members = partial(members, comparison, top=_MEMBERS_NAMED)
    caption = f"On {sample.words}, with 95% intervals. {comparison.verdict}"
    figures = [
        figure("The ensemble beside its members", caption, lambda ax: draw_members(ax=ax), HALF, height)
    ]
    if has_curve(trial.model):
        draw_curve = partial(error_curve, trial.model, X, y, trial.scoring if trial.has_own_scoring else None)
        caption = f"On {sample.words}. If the curve has not levelled off, more may help."
        figures.append(figure("As members are added", caption, lambda ax: draw_curve(ax=ax), HALF, height))
    return section("Members", side_by_side(*figures), _boundaries(trial, X, y, len(comparison.members)))


def _boundaries(trial: Trial, X: Any, y: Any, n_members: int) -> Markup | None:
    """Only of two columns of numbers: with more, any one plane could mislead."""
    if getattr(X, "shape", ())[1:] != (2,) or len(trial.outputs) > 1:
        return None
    n_members, caption = min(n_members, 3), "The dots are up to 500 of the rows."
    draw = partial(boundaries, trial.model, X, y, n_members=n_members, resolution=150)
    try:
        schema = learn_schema(X)[0]
        if schema.kinds or schema.categories:
            return None
        return figure("What each predicts", caption, lambda ax: draw(ax=ax), FULL, 2.9, n_members + 1)
    except ValueError as error:
        return note(f"No boundaries. {error}")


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
