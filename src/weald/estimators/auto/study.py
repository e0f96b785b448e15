"""The rows that members learn from, their folds, and whatever is prepared from them once for all members."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal, TypeVar

import numpy as np

from weald.data.bins import Bins, bin_tables
from weald.data.edges import MAX_BINS, learn_edges
from weald.data.table import Table
from weald.estimators.auto.encoding import Encoding, Shape, learn_design, learn_statistics
from weald.estimators.auto.fitted import Matrix, link_for
from weald.estimators.base import threads_for
from weald.estimators.combining.combiner import Lesson
from weald.estimators.combining.folds import Split
from weald.estimators.combining.members import Rows, one_hot
from weald.model.links import invert_link
from weald.model.trees import Link
from weald.runtime.arrays import FloatMatrix, Floats, Ints

Prepared = TypeVar("Prepared")
Categories = Literal["sets", "statistics", "both"]
"""What trees make of a category of many levels: splits into sets, target statistics in its place, or both."""

EVERY_ROW = -1
"""The fold that fits on all rows and holds none out."""
_MANY_LEVELS = 10
_MOST_CLASSES_WITH_STATISTICS = 8
_ROWS_FOR_A_DESIGN = 2**14


@dataclass(frozen=True, eq=False)
class Study:
    """Members are fitted on the first `n_folds` of the `splits`. Every row has weight, and their mean is 1."""

    lesson: Lesson
    table: Table
    weights: Floats | None
    groups: Any
    splits: list[Split]
    n_folds: int

    def __post_init__(self) -> None:
        vars(self).update(_prepared={}, _locks={})

    def __reduce__(self) -> tuple[Any, ...]:
        # Each worker prepares what it needs for itself.
        return Study, tuple(getattr(self, each.name) for each in fields(self))

    @cached_property
    def target(self) -> Floats:
        return self.lesson.answers[:, 0].astype(np.float64)

    @property
    def link(self) -> Link:
        return link_for(self.lesson.classes)

    @property
    def n_classes(self) -> int:
        return 0 if self.lesson.classes is None else len(self.lesson.classes)

    @property
    def n_slots(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    @property
    def n_training_rows(self) -> int:
        return max(len(train) for train, _ in self.splits[: self.n_folds])

    @cached_property
    def outcomes(self) -> FloatMatrix:
        """Rows by slots: the target, or a 1 for the row's class."""
        if self.n_slots == 1:
            return self.target[:, None]
        return one_hot(self.lesson.answers[:, 0], self.n_classes)

    def split(self, fold: int) -> Split:
        return (np.arange(self.table.n_rows), np.arange(0)) if fold == EVERY_ROW else self.splits[fold]

    def weights_of(self, rows: Rows) -> Floats | None:
        return None if self.weights is None else self.weights[rows]

    def baseline(self, rows: Rows) -> Floats:
        """The best constant scores for these rows. A class that they lack is unlikely, but not impossible."""
        if not self.n_classes:
            return np.average(self.outcomes[rows], axis=0, weights=self.weights_of(rows))
        totals = np.bincount(self.lesson.answers[rows, 0], self.weights_of(rows), max(self.n_classes, 2))
        totals = np.where(totals > 0, totals, 0.5)
        return invert_link(self.link, totals[None] / totals.sum())[0]

    def summarised(self, categories: Categories) -> Ints:
        """The columns that get target statistics."""
        if categories == "sets" or self.n_classes > _MOST_CLASSES_WITH_STATISTICS or len(self.splits) < 2:
            return np.arange(0)
        return np.flatnonzero(self.table.n_levels >= _MANY_LEVELS)

    def for_trees(self, categories: Categories, fold: int) -> tuple[Encoding | None, Table]:
        if not len(sources := self.summarised(categories)):
            return None, self.table

        def summarise() -> tuple[Encoding, Table]:
            rows, inner, both = self.split(fold)[0], self._inner_splits(fold), categories == "both"
            return learn_statistics(
                self.table, sources, self.outcomes, self.weights, rows, inner, keeps_sources=both
            )

        return self._once((categories, fold), summarise)

    def bins(self, categories: Categories, fold: int) -> Bins:
        (encoding, table), n_threads = self.for_trees(categories, fold), threads_for(None)
        return self._once(
            ("bins", encoding),
            lambda: bin_tables(learn_edges(table, MAX_BINS, n_threads), [table], n_threads),
        )

    def design(self, shape: Shape) -> Encoding:
        rows = np.linspace(0, self.table.n_rows - 1, min(self.table.n_rows, _ROWS_FOR_A_DESIGN))
        return self._once(shape, lambda: learn_design(self.table.take(rows.astype(np.intp)), shape))

    def matrix(self, shape: Shape) -> Matrix:
        return self._once(("matrix", shape), lambda: self.design(shape).matrix(self.table, np.float32))

    def _inner_splits(self, fold: int) -> list[Split]:
        """The other splits, within this fold's training rows. So they keep groups whole and time in order."""
        is_training = np.zeros(self.table.n_rows, bool)
        is_training[self.split(fold)[0]] = True
        is_waiting, inner = is_training.copy(), []
        for train, test in self.splits:
            if len(asked := test[is_waiting[test]]):
                inner.append((train[is_training[train]], asked))
                is_waiting[asked] = False
        return inner

    def _once(self, key: Hashable, prepare: Callable[[], Prepared]) -> Prepared:
        prepared, locks = vars(self)["_prepared"], vars(self)["_locks"]
        with locks.setdefault(key, threading.Lock()):
            if key not in prepared:
                prepared[key] = prepare()
            return prepared[key]
