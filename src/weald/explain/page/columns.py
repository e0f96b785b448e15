"""The columns that a model leans on, from as many rows as there is time for."""

from __future__ import annotations

from typing import Any

import numpy as np

from weald.estimators.base import TableLike
from weald.estimators.combining.members import take_rows
from weald.explain.importances import shuffled
from weald.explain.member_predictions import open_up
from weald.explain.names import column_names, shortened
from weald.explain.page.markup import HALF, Markup, figure, note, section, side_by_side
from weald.explain.page.settings import trees_in
from weald.explain.page.trial import Trial
from weald.explain.plots.canvas import height_for
from weald.explain.plots.columns import importances, shap_summary
from weald.explain.shapley.models import shap_values
from weald.runtime.arrays import FloatMatrix, Ints

_TOP, _N_REPEATS = 15, 3
_MOST_SHUFFLED, _MOST_SHUFFLED_BLINDLY = 40, 300
# Rows predicted for all the shuffles, at 100 trees; and rows times nodes times outputs explained.
_ROWS_FOR_SHUFFLES, _WORK_FOR_SHAP, _CELLS_FOR_SHAP = 120_000, 10**9, 10**7
_FEWEST_ROWS, _MOST_ROWS = 200, 5_000
_FEWEST_EXPLAINED, _MOST_EXPLAINED = 32, 600


def about_columns(trial: Trial) -> Markup | None:
    if len(getattr(trial.X, "shape", ())) != 2:
        return None
    height = height_for(min(trial.X.shape[1], _TOP)) + 0.3
    parts = [part for part in (_importances(trial, height), _shap(trial, height)) if part]
    return section("Columns", side_by_side(*parts)) if parts else None


def _importances(trial: Trial, height: float) -> Markup | None:
    by_impurity = getattr(trial.model, "feature_importances_", None)
    if not trial.outputs:
        caption = "From the fit, not from these rows."
        return None if by_impurity is None else _bars(trial.model, trial.column_names, caption, height)
    # The user's own columns say more than what a pipeline makes of them.
    shape: Any = getattr(trial.whole_X, "shape", ())
    is_whole = len(shape) == 2 and shape[1] <= max(
        _MOST_SHUFFLED, 0 if by_impurity is not None else trial.X.shape[1]
    )
    X = trial.whole_X if is_whole else trial.X
    columns, which = np.arange(X.shape[1]), "Each column"
    if len(columns) > _MOST_SHUFFLED and by_impurity is not None:
        columns = np.argsort(-by_impurity, kind="stable")[:_MOST_SHUFFLED]
        which = f"Each of the {len(columns)} columns that the fit gained most from, of {X.shape[1]:,},"
    if len(columns) > _MOST_SHUFFLED_BLINDLY:
        return note(f"{len(columns):,} columns are too many to shuffle one by one here.")
    n_repeats = _N_REPEATS if len(columns) <= _MOST_SHUFFLED else 1
    # A scorer may want probabilities as well as labels.
    slowness = max(sum(map(len, trees_in(trial.model))) / 100, 1) * (2 if trial.has_own_scoring else 1)
    sample = trial.sample(
        min(_ROWS_FOR_SHUFFLES / slowness / len(columns) / n_repeats, _MOST_ROWS), _FEWEST_ROWS
    )
    try:
        falls = _falls(trial, trial.whole if is_whole else trial.model, X, sample.rows, columns, n_repeats)
    except ValueError as error:
        return note(f"No importances from {sample.words}: {error}")
    names = column_names(X.shape[1], X, trial.whole) if is_whole else trial.column_names
    result = {"importances_mean": falls.mean(axis=1), "importances_std": falls.std(axis=1)}
    caption = f"{which} is shuffled {f'{n_repeats} times' if n_repeats > 1 else 'once'}, on {sample.words}."
    return _bars(result, [names[column] for column in columns], caption, height)


def _bars(source: Any, names: list[str], caption: str, height: float) -> Markup:
    return figure("Importance", caption, lambda ax: importances(source, names, top=_TOP, ax=ax), HALF, height)


def _falls(trial: Trial, reader: Any, X: TableLike, rows: Ints, columns: Ints, n_repeats: int) -> FloatMatrix:
    """Columns by repeats. scikit-learn's own function takes no sparse table, and would try every column."""
    X, judges, random = take_rows(X, rows), trial.judges(rows), np.random.default_rng(0)

    def score(X: TableLike) -> float:
        predictions = trial.predict(open_up(reader, X)[1], in_full=trial.has_own_scoring)
        return float(np.mean([judge.score(each) for judge, each in zip(judges, predictions, strict=True)]))

    orders = [random.permutation(len(rows)) for _ in range(n_repeats)]
    return score(X) - np.array(
        [[score(shuffled(X, int(column), order)) for order in orders] for column in columns]
    )


def _shap(trial: Trial, height: float) -> Markup | None:
    if not (forests := list(trees_in(trial.model))):
        return None
    work = sum(
        len(trees.arrays.nodes) * (trees.n_slots if trees.combine == "mean" else 1) for trees in forests
    )
    cells = trial.X.shape[1] * max(trees.n_slots for trees in forests)
    sample = trial.sample(
        min(_WORK_FOR_SHAP / work, _CELLS_FOR_SHAP / cells, _MOST_EXPLAINED), _FEWEST_EXPLAINED
    )
    X = take_rows(trial.X, sample.rows)
    try:
        explained = shap_values(trial.model, X)
    except (TypeError, ValueError) as error:
        return note(f"No SHAP values. {error}")
    classes = trial.outputs[0].known if len(trial.outputs) == 1 else None
    is_binary = classes is not None and len(classes) == 2
    towards = f" towards “{shortened(classes[1])}”" if classes is not None and is_binary else ""
    caption = f"How far each column moves a row's score{towards}, on {sample.words}."
    if is_binary or explained.values.ndim == 2:
        caption += " Grey is a category or missing."
    return figure(
        "SHAP values",
        caption,
        lambda ax: shap_summary(explained, X, trial.column_names, top=_TOP, ax=ax),
        HALF,
        height,
    )
