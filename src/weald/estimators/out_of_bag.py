"""Score each training row with the members that never saw it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.data.table import Table
from weald.grow.bags import MemberBags
from weald.model.statistics import node_statistics
from weald.model.trees import Trees
from weald.predict.walk import walk
from weald.runtime.arrays import FloatMatrix, Floats, Int32s, Ints, ReadOnly
from weald.runtime.kernel import kernel

Answers = Iterable[tuple[Ints, NDArray[Any]]]
"""For each member, the rows that it never drew and what it says of them."""

_TREES_AT_ONCE = 64
_LEAVES_AT_ONCE = 2**22
# A member that is never right keeps a trace of a vote, so that every row has some.
_LEAST_WEIGHT = 1e-9


def rows_left_out(rows: Int32s, n_rows: int) -> Ints:
    is_out = np.ones(n_rows, bool)
    is_out[rows] = False
    return np.flatnonzero(is_out)


def mean_of_answers(answers: Answers, n_rows: int, n_slots: int) -> FloatMatrix:
    """Rows by slots. NaN for a row that is in every bag."""
    scores, counts = np.zeros((n_rows, n_slots)), np.zeros(n_rows)
    for rows, answer in answers:
        scores[rows] += answer
        counts[rows] += 1
    return _mean(scores, counts)


def mean_of_trees(model: Trees, bags: MemberBags, table: Table, n_threads: int) -> FloatMatrix:
    """The same for trees, with no call from Python for each."""
    scores, weights = np.zeros((table.n_rows, model.n_slots)), np.zeros(table.n_rows)
    for trees, in_bags in batches_with_bags(model, bags, table.n_rows, _TREES_AT_ONCE):
        _add_weights(in_bags, trees.tree_weights, weights)
        walk(trees, table, n_threads, scores=scores, skipped=in_bags)
    return _mean(scores, weights)


def votes_of_trees(model: Trees, bags: MemberBags, table: Table, n_threads: int) -> Answers:
    size = int(np.clip(_LEAVES_AT_ONCE // table.n_rows, 1, _TREES_AT_ONCE))
    for trees, in_bags in batches_with_bags(model, bags, table.n_rows, size):
        leaves = np.empty((table.n_rows, len(trees)), np.int64)
        walk(trees, table, n_threads, leaves=leaves, skipped=in_bags)
        for index, tree in enumerate(trees):
            rows = np.flatnonzero(in_bags >> index & 1 == 0)
            yield rows, node_statistics(tree).values.argmax(axis=1)[leaves[rows, index]]


def weigh_by_accuracy(
    votes: Answers, codes: NDArray[np.integer], n_classes: int, weights: Floats | None, groups: Any
) -> tuple[Floats, FloatMatrix]:
    """Each member's out-of-bag accuracy, and each row's shares of the votes weighted by it.

    Where a row is judged, the accuracies leave out that row, or its group. Otherwise the members that happen
    to get it right would count for more, and random labels would score well above chance.
    """

    def accuracy(right: Any, total: Any) -> Any:
        by_chance = np.full(np.shape(total), 1 / n_classes)
        return np.clip(np.divide(right, total, out=by_chance, where=total > 0), _LEAST_WEIGHT, 1)

    accuracies, scores = [], np.zeros((len(codes), n_classes))
    for rows, voted in votes:
        own_total = np.ones(len(rows)) if weights is None else weights[rows]
        own_right = own_total * (voted == codes[rows])
        if groups is not None:
            units = groups[rows]
            by_group = np.bincount(units, own_right), np.bincount(units, own_total)
            right, total = (sums.sum() for sums in by_group)
            own_right, own_total = (sums[units] for sums in by_group)
        else:
            right, total = own_right.sum(), own_total.sum()
        accuracies.append(accuracy(right, total))
        scores[rows, voted] += accuracy(right - own_right, total - own_total)
    return np.array(accuracies), _mean(scores, scores.sum(axis=1))


def _mean(scores: FloatMatrix, weights: Floats) -> FloatMatrix:
    return scores / np.where(weights > 0, weights, np.nan)[:, None]


def batches_with_bags(model: Trees, bags: MemberBags, n_rows: int, size: int) -> Iterator[tuple[Trees, Ints]]:
    """Some trees, and for each row a word with a bit for each of them that drew it."""
    remaining = iter(bags)
    for first in range(0, len(model), size):
        trees = model.part(first, min(first + size, len(model)))
        in_bags = np.zeros(n_rows, np.int64)
        for index, (rows, _) in enumerate(islice(remaining, len(trees))):
            _mark(in_bags, rows, index)
        yield trees, in_bags


@kernel
def _mark(in_bags: Ints, rows: ReadOnly[Int32s], tree: int) -> None:
    for index in range(len(rows)):
        in_bags[rows[index]] |= 1 << tree


@kernel
def _add_weights(in_bags: ReadOnly[Ints], tree_weights: ReadOnly[Floats], weights: Floats) -> None:
    for tree in range(len(tree_weights)):
        for row in range(len(in_bags)):
            weights[row] += (1 - (in_bags[row] >> tree & 1)) * tree_weights[tree]
