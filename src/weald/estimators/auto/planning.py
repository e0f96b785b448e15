"""How many folds and rows the time allows, and which rows go in which fold."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from weald.data.table import Table
from weald.estimators.auto.study import Study
from weald.estimators.auto.tree_members import seconds_for_a_tree
from weald.estimators.bag_plans import Codes, read_groups
from weald.estimators.combining.combiner import Lesson
from weald.estimators.combining.folds import Split, make_splits
from weald.estimators.combining.members import Rows
from weald.runtime.arrays import Floats

# More folds teach each model more rows, but leave time for fewer members: each needs room for this many.
_MEMBERS_TO_AFFORD = {8: 20.0, 6: 6.0, 4: 1.5}
# Enough rounds on a sample do better than too few on every row.
_USUAL_ROUNDS = 300
_SHARES_FOR_ONE_HOLDOUT = 10
_ROWS_TO_STRATIFY = 200_000


class Material(NamedTuple):
    """What `fit` was given, checked."""

    lesson: Lesson
    table: Table
    weights: Floats | None
    groups: Any


def plan_study(given: Material, cv: Any, seconds: float, n_threads: int, seed: int) -> tuple[Study, Rows]:
    """The study, and which of the given rows it holds: those with weight, or as many as there is time for."""
    lesson, table, weights, groups = given
    n_slots = len(lesson.classes) if lesson.classes is not None and len(lesson.classes) > 2 else 1
    a_round, random = n_slots * seconds_for_a_tree(table, 31), np.random.default_rng(seed)
    codes = read_groups(groups, table.n_rows)
    splits = None if cv is None or isinstance(cv, Integral) else make_splits(cv, lesson, groups)
    n_folds = len(splits) if splits else cv or _count_folds(seconds / (a_round * _USUAL_ROUNDS), n_threads)

    rows = np.arange(table.n_rows) if weights is None else np.flatnonzero(weights)
    share = seconds * n_threads**0.8 / (n_folds * a_round * _USUAL_ROUNDS)
    if share < 1 and len(rows) > _ROWS_TO_STRATIFY:
        rows = rows[random.random(len(rows)) < max(share, _ROWS_TO_STRATIFY / 2 / len(rows))]
    if len(rows) < table.n_rows:
        splits = splits and _within(splits, rows, table.n_rows)
        lesson = lesson.take(rows)
        table, codes = table.take(rows), None if codes is None else codes[rows]
    if not splits and table.n_rows == 1:
        # All that can be fitted is the constant, and nothing can judge it.
        splits = [(np.arange(1), np.arange(1))]
    if not splits:
        folds = _deal(lesson, codes, n_folds if n_folds > 1 else _SHARES_FOR_ONE_HOLDOUT, random)
        # Beside one holdout, the other splits serve only to nest target statistics.
        n_splits = folds.max() + 1 if n_folds > 1 or table.n_levels.any() else 1
        splits = [(_rows_where(folds != each), _rows_where(folds == each)) for each in range(n_splits)]
    weights = None if weights is None else weights[rows] / weights[rows].mean()
    return Study(lesson, table, weights, codes, splits, min(n_folds, len(splits))), rows


def _count_folds(n_fits: float, n_threads: int) -> int:
    """For the time in which one core could do `n_fits` of an ordinary booster. 1 stands for a single holdout."""
    affordable = (
        k for k, needed in _MEMBERS_TO_AFFORD.items() if n_fits >= needed * math.ceil(k / n_threads)
    )
    return next(affordable, 1)


def _deal(lesson: Lesson, groups: Codes | None, n_folds: int, random: np.random.Generator) -> Codes:
    """Each row's fold. Groups, or rows, are lined up by their targets and dealt out, so that folds are alike."""
    target = lesson.answers[:, 0]
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
        target = np.bincount(groups, target) / np.bincount(groups)
    if len(target) < 2:
        raise ValueError("All rows are in one of the groups, so none can be held out. Give 2 groups or more.")
    if len(target) > _ROWS_TO_STRATIFY:
        folds = random.integers(n_folds, size=len(target), dtype=np.int32)
    else:
        line, folds = np.lexsort((random.random(len(target)), target)), np.empty(len(target), np.int32)
        folds[line] = np.arange(len(line)) % n_folds
    return folds if groups is None else folds[groups]


def _rows_where(mask: Any) -> Rows:
    return np.flatnonzero(mask).astype(np.int32)


def _within(splits: list[Split], rows: Rows, n_rows: int) -> list[Split]:
    """The same splits, for a table of only these rows."""
    places = np.full(n_rows, -1, np.int32)
    places[rows] = np.arange(len(rows))
    moved: list[Split] = [(places[train], places[test]) for train, test in splits]
    kept = [(train[train >= 0], test[test >= 0]) for train, test in moved]
    if not (kept := [(train, test) for train, test in kept if len(train) and len(test)]):
        raise ValueError("No split of cv has rows with weight on both sides. Change cv or sample_weight.")
    return kept
