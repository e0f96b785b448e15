"""How much the out-of-bag score falls when a column is shuffled."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils import Bunch, check_random_state
from sklearn.utils.validation import check_is_fitted

from weald.data.table import Table
from weald.data.targets import read_weights
from weald.estimators.bag_plans import leaves_rows_out
from weald.estimators.bagged import Bagged
from weald.estimators.base import TableLike, threads_for
from weald.estimators.combining.budget import limited_to
from weald.estimators.combining.combiner import Lesson, read_lesson
from weald.estimators.combining.members import label_codes, take_rows
from weald.estimators.combining.scoring import Judge, Predictions
from weald.estimators.out_of_bag import batches_with_bags
from weald.grow.bags import Bag
from weald.model.nodes import FLAG_BITS, LEAF
from weald.model.statistics import used_columns
from weald.predict.leaves import find_leaves, mark_readers
from weald.predict.walk import walk
from weald.runtime.arrays import FloatMatrix, Floats, IntMatrix, Ints

Shuffles = Iterator[tuple[int, Iterator[FloatMatrix]]]
"""Each column that some member reads, and the out-of-bag scores after each of its shuffles."""

_TREES_AT_ONCE = _COLUMNS_AT_ONCE = 64
_WORDS_AT_ONCE = 2**23
_SAME_ROWS = (
    "Pass the rows of the fit, in their order; for others, use sklearn.inspection.permutation_importance."
)


def oob_permutation_importance(
    model: Any,
    X: TableLike,
    y: ArrayLike,
    *,
    scoring: Any = None,
    n_repeats: int = 5,
    n_jobs: int | None = None,
    random_state: Any = None,
    sample_weight: ArrayLike | None = None,
) -> Any:
    """The fall in score when each column is shuffled, with each row judged by the members that never drew it.

    Parameters
    ----------
    model : a fitted forest or bagging ensemble of weald's, whose bags leave rows out
    X, y : the rows of the fit, in their order
    scoring : str, callable, list or dict, default=None
        One or more of scikit-learn's scorers. By default accuracy or R².
    n_repeats : int, default=5
        How often each column is shuffled.
    n_jobs : int, default=None
        The number of threads, if not the model's own. The result does not depend on it.
    random_state : int or RandomState, default=None
    sample_weight : array-like, default=None
        The rows' weights in the score. Rows that were absent from the fit never count.

    Returns
    -------
    Bunch
        `importances`, features by repeats, with `importances_mean` and `importances_std`. For several scorers, a
        dict of them by name.
    """
    if not isinstance(n_repeats, Integral) or n_repeats < 1:
        raise ValueError(f"n_repeats must be a whole number from 1, but it is {n_repeats!r}.")
    lesson = read_training_lesson(model, X, y)
    n_threads = threads_for(model.n_jobs if n_jobs is None else n_jobs)
    members = (_Trees if hasattr(model, "model_") else _Members)(model, lesson, n_threads)
    weights, intact = read_weights(sample_weight, len(lesson.y)), members.ask()
    present = _present_rows(model, weights)
    judged = present[~np.isnan(intact[present, 0])]
    if not len(judged):
        raise ValueError("Every row is in every bag, so none can be judged. Fit more members.")
    judges = _Judges(model, scoring, lesson, judged, weights)

    random, orders = check_random_state(random_state), np.tile(np.arange(len(lesson.y)), (n_repeats, 1))
    for order in orders:
        order[present] = random.permutation(present)
    baseline, falls = judges.score(intact), np.zeros((len(judges.names), model.n_features_in_, n_repeats))
    for column, answers in members.ask_shuffled(orders):
        for repeat, scores in enumerate(answers):
            falls[:, column, repeat] = baseline - judges.score(scores)
    results = {
        name: Bunch(importances_mean=fall.mean(axis=1), importances_std=fall.std(axis=1), importances=fall)
        for name, fall in zip(judges.names, falls, strict=True)
    }
    return results.get(None, results)


def read_training_lesson(model: Any, X: TableLike, y: ArrayLike) -> Lesson:
    name = type(model).__name__
    if not isinstance(model, Bagged):
        raise TypeError(
            f"Out-of-bag scores need a forest or bagging ensemble of weald's, but this is a "
            f"{type(model).__module__}.{name}. Use sklearn.inspection.permutation_importance on held-out rows."
        )
    check_is_fitted(model)
    lesson = read_lesson(X, y, has_labels=is_classifier(model), multi_output=True)
    if not any(leaves_rows_out(plan) for plan, _ in model.bags_.stages):
        raise ValueError(
            f"Each member of this {name} got every row, so none is out of bag. Set bootstrap=True."
        )
    for plan, _ in model.bags_.stages:
        if plan.n_rows != len(lesson.y):
            raise ValueError(
                f"X has {len(lesson.y)} rows, but {name} was fitted on {plan.n_rows}. {_SAME_ROWS}"
            )
    classes = getattr(model, "classes_", None)
    if hasattr(model, "model_") and (n_outputs := len(model.model_.output_widths)) != lesson.answers.shape[1]:
        raise ValueError(f"y has {lesson.answers.shape[1]} outputs, but {name} was fitted on {n_outputs}.")
    if not isinstance(classes, list):
        return lesson if classes is None else lesson.among(classes)
    outputs = zip(lesson.classes, classes, lesson.answers.T, strict=True)
    codes = np.column_stack([label_codes(found, known)[column] for found, known, column in outputs])
    return Lesson(lesson.X, codes, codes)


def _present_rows(model: Any, weights: Floats | None) -> Ints:
    plan = model.bags_.stages[-1][0]
    weighed = [each > 0 for each in (np.ones(plan.n_rows), plan.chances, weights) if each is not None]
    return np.flatnonzero(np.all(weighed, axis=0))


class _Judges:
    """Score the out-of-bag answers for some rows. A lone scorer's name is None."""

    def __init__(self, model: Any, scoring: Any, lesson: Lesson, rows: Ints, weights: Floats | None) -> None:
        self.model, self.rows = model, None if len(rows) == len(lesson.y) else rows
        self.has_many_labels = is_classifier(model) and lesson.classes is None
        if scoring is None:
            scoring = (
                _all_labels_right if self.has_many_labels else "accuracy" if is_classifier(model) else "r2"
            )
        if isinstance(scoring, list | tuple | set):
            scoring = {name: name for name in scoring}
        scorers = scoring if isinstance(scoring, dict) else {None: scoring}
        reads_table = not all(isinstance(each, str) for each in scorers.values())
        X = take_rows(lesson.X, self.rows) if reads_table else None
        lesson = Lesson(X, lesson.y[rows], lesson.answers[rows], lesson.classes)
        self.names = list(scorers)
        self.judges = [
            Judge(each, lesson, None if weights is None else weights[rows]) for each in scorers.values()
        ]

    def score(self, scores: FloatMatrix) -> Floats:
        scores = take_rows(scores, self.rows)
        if self.has_many_labels:
            predicted = Predictions(self.model._likeliest(scores))
        else:
            predicted = Predictions.of_scores(scores, are_shares=is_classifier(self.model))
        return np.array([judge.score(predicted) for judge in self.judges])


def _all_labels_right(model: Any, X: TableLike, codes: Any, sample_weight: Floats | None = None) -> float:
    return float(np.average((model.predict(X) == codes).all(axis=1), weights=sample_weight))


class _Trees:
    """The table is read and the bags are drawn once. A row is walked again only where its path reads the column."""

    def __init__(self, model: Any, lesson: Lesson, n_threads: int) -> None:
        table = model.schema_.read(lesson.X, type(model).__name__)
        # Weights that were learned out of bag would favour the trees that happen to get a row right.
        self.trees, self.n_threads = replace(model.model_, tree_weights=np.ones(len(model))), n_threads
        check_training_rows(model, table, n_threads)
        self.batches = list(batches_with_bags(self.trees, model.bags_, table.n_rows, _TREES_AT_ONCE))
        n_drawn = sum(np.bitwise_count(bags.view(np.uint64)).astype(np.int64) for _, bags in self.batches)
        self.n_judges = np.where(n_drawn < len(model), len(model) - n_drawn, np.nan)[:, None]
        if table.is_sparse:
            self.table = Table(table.by_column, table.n_levels)
        else:
            cells = np.transpose(table.cells) if isinstance(table.cells, list) else table.cells
            self.table = Table(np.array(cells, np.float64, order="C"), table.n_levels)
        self.bounds = (0, 1) if is_classifier(model) else (-np.inf, np.inf)
        self.intact = self._add_up(self.table, [in_bags for _, in_bags in self.batches])

    def ask(self) -> FloatMatrix:
        return self.intact / self.n_judges

    def ask_shuffled(self, orders: IntMatrix) -> Shuffles:
        used, table = used_columns(self.trees), self.table
        size = int(np.clip(_WORDS_AT_ONCE // (table.n_rows * len(self.batches)), 1, _COLUMNS_AT_ONCE))
        for first in range(0, len(used), size):
            columns = used[first : first + size]
            readers = [
                mark_readers(trees, table, self.n_threads, in_bags, columns)
                for trees, in_bags in self.batches
            ]
            for place, column in enumerate(columns):
                yield column, self._ask_again(column, orders, [~words[place] for words in readers])

    def _ask_again(self, column: int, orders: IntMatrix, skipped: list[Ints]) -> Iterator[FloatMatrix]:
        before = self._add_up(self.table, skipped)
        for table in self._shuffle(column, orders):
            sums = self.intact + (self._add_up(table, skipped) - before)
            # Rounding must not take a probability past its ends.
            yield np.clip(sums / self.n_judges, *self.bounds)

    def _add_up(self, table: Table, skipped: list[Ints]) -> FloatMatrix:
        sums = np.zeros((table.n_rows, self.trees.n_slots))
        for (trees, _), words in zip(self.batches, skipped, strict=True):
            walk(trees, table, self.n_threads, scores=sums, skipped=words)
        return sums

    def _shuffle(self, column: int, orders: IntMatrix) -> Iterator[Table]:
        cells = self.table.cells
        if self.table.is_sparse:
            yield from (Table(shuffled(cells, column, order), self.table.n_levels) for order in orders)
            return
        intact = cells[:, column].copy()
        for order in orders:
            cells[:, column] = intact[order]
            yield self.table
        cells[:, column] = intact


def check_training_rows(model: Any, table: Table, n_threads: int) -> None:
    """Other rows would be judged by trees that drew them. A tree's own rows fill its leaves as at fit."""
    first = 0
    for plan, seeds in model.bags_.stages:
        tree, first = model.model_.part(first, first + 1), first + len(seeds)
        leaves = find_leaves(tree, table, n_threads)[Bag.following(plan).draw(seeds[0])[0], 0]
        tags = tree.arrays.nodes["tag"]
        if (np.bincount(leaves, minlength=len(tags)) != np.where(tags & LEAF, tags >> FLAG_BITS, 0)).any():
            raise ValueError(f"X is not the table that {type(model).__name__} was fitted on. {_SAME_ROWS}")


class _Members:
    """Bagged estimators of any kind, which read the user's own kind of table."""

    def __init__(self, model: Any, lesson: Lesson, n_threads: int) -> None:
        if not hasattr(model, "n_features_in_"):
            raise ValueError("X has no columns to shuffle. Fit the model on a table.")
        self.model, self.lesson, self.n_threads = (
            model,
            lesson._replace(X=model._read_table(lesson.X)),
            n_threads,
        )

    def ask(self, X: TableLike = None) -> FloatMatrix:
        with limited_to(self.n_threads):
            return self.model._out_of_bag_mean(self.lesson if X is None else self.lesson._replace(X=X))

    def ask_shuffled(self, orders: IntMatrix) -> Shuffles:
        for column in np.unique(self.model.estimators_features_):
            yield column, (self.ask(shuffled(self.lesson.X, column, order)) for order in orders)


def shuffled(X: TableLike, column: int, order: Ints) -> TableLike:
    """A table of the same kind, whose `column` has its cells in this order."""
    if sparse.issparse(X):
        copy = X.tocsc(copy=True)
        stored = slice(*copy.indptr[column : column + 2])
        copy.indices[stored], copy.has_sorted_indices = np.argsort(order)[copy.indices[stored]], False
        return copy.tocsr()
    if isinstance(X, np.ndarray):
        copy = X.copy()
        copy[:, column] = X[order, column]
        return copy
    frame = nw.from_native(X, eager_only=True)
    return frame.with_columns(frame.get_column(frame.columns[column])[order]).to_native()
