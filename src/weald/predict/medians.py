"""Weighted medians: the lowest value at which the weights, added in order of value, reach half their total."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from weald.data.table import Table
from weald.model.nodes import LEAF
from weald.model.trees import NODES, Trees
from weald.predict.leaves import find_leaves
from weald.runtime.arrays import FloatMatrix, Floats, IntMatrix, Ints, ReadOnly
from weald.runtime.kernel import kernel
from weald.runtime.pool import map_tasks

_LEAVES_AT_ONCE, _MOST_NODES_TO_RANK = 2**16, 2**14


class _Ranking:
    """All leaves in order of value, and equal ones in order of tree. Ranks sort far faster than pairs do."""

    def __init__(self, model: Trees) -> None:
        nodes, roots = model.arrays.nodes, model.starts[:, NODES]
        leaves = np.flatnonzero(nodes["tag"] & LEAF)
        leaves = leaves[np.argsort(nodes["number"][leaves], kind="stable")]
        self.ranks = np.zeros(len(nodes), np.int64)
        self.ranks[leaves] = np.arange(len(leaves))
        self.scores = nodes["number"][leaves, None] + model.baseline
        self.weights = model.tree_weights[np.searchsorted(roots, leaves, side="right") - 1]


def median_scores(model: Trees, table: Table, n_threads: int, scores: FloatMatrix) -> None:
    size = max(_LEAVES_AT_ONCE // len(model), 1)

    def score_block(number: int) -> None:
        span = slice(number * size, (number + 1) * size)
        block = table if table.n_rows <= size else table.take(span)
        scores[span] = median_of_leaves(model, find_leaves(model, block, 1))

    map_tasks(score_block, -(-table.n_rows // size), n_threads)


def median_of_leaves(model: Trees, leaves: IntMatrix) -> FloatMatrix:
    """The scores of the rows that end in these leaves."""
    nodes = leaves + model.starts[:-1, NODES]
    if len(model.arrays.nodes) > _MOST_NODES_TO_RANK:
        values = model.arrays.nodes["number"][nodes]
        return weighted_medians(values, model.tree_weights)[:, None] + model.baseline
    ranking = model.derived(_Ranking)
    ranks = ranking.ranks.take(nodes)
    ranks.sort(axis=1)
    return ranking.scores.take(_middles(ranks, ranking.weights), axis=0)


def weighted_medians(values: FloatMatrix, weights: Floats) -> Floats:
    """Of each row, with a weight for each column."""
    return values[np.arange(len(values)), _middles(_order(values), weights)]


def running_medians(values: FloatMatrix, weights: Floats) -> Iterator[Floats]:
    """`weighted_medians` of the first column, of the first two, and so on."""
    rows, order, so_far = np.arange(len(values)), _order(values), np.zeros(len(weights))
    for column, weight in enumerate(weights):
        so_far[column] = weight
        yield values[rows, _middles(order, so_far)]


def _order(values: FloatMatrix) -> IntMatrix:
    return np.ascontiguousarray(np.argsort(values, axis=1, kind="stable"))


def _middles(order: IntMatrix, weights: Floats) -> Ints:
    _find_middles(order, weights, middles := np.empty(len(order), np.int64))
    return middles


@kernel
def _find_middles(order: ReadOnly[IntMatrix], weights: ReadOnly[Floats], middles: Ints) -> None:
    """Each row of `order` lists places in `weights`. Find the one at which they reach half their total."""
    for row in range(len(order)):
        total = reached = 0.0
        for place in range(order.shape[1]):
            total += weights[order[row, place]]
        middle = 0
        for place in range(order.shape[1] - 1):
            reached += weights[order[row, place]]
            middle += reached < total / 2
        middles[row] = order[row, middle]
