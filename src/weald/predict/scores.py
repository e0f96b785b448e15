"""A model's scores for a table, by whichever kernel is quickest. All give the same bits."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.data.table import Table
from weald.model.trees import NODES, Trees
from weald.predict.descent import Forest, descend
from weald.predict.leaves import find_leaves
from weald.predict.replay import replay
from weald.predict.script import write_script
from weald.predict.walk import NO_LEAVES, NONE_SKIPPED, walk
from weald.runtime.arrays import FloatMatrix, Floats
from weald.runtime.pool import map_tasks

FEW_ROWS = 32
"""Up to this many rows are walked at once by the calling thread."""
# Writing a script takes about as long as this much walking, so a model that is used once never pays for one.
_ROWS_WORTH_A_SCRIPT, _WALKS_WORTH_A_SCRIPT = 2**9, 2**16
_LEAVES_AT_ONCE = 2**17


class _Usage:
    def __init__(self, model: Trees) -> None:
        self.rows_until_script = max(_ROWS_WORTH_A_SCRIPT, _WALKS_WORTH_A_SCRIPT // max(len(model), 1))


def predict_scores(model: Trees, table: Table, n_threads: int) -> FloatMatrix:
    """Rows by slots, before the link."""
    if model.combine == "median":
        return _median_scores(model, table, n_threads)
    if table.n_rows <= FEW_ROWS and type(table.cells) is np.ndarray:
        return score_few_rows(model, table.cells)
    scores = np.empty((table.n_rows, model.n_slots))
    usage = model.derived(_Usage)
    usage.rows_until_script -= table.n_rows
    may_replay = usage.rows_until_script <= 0 and table.n_rows > FEW_ROWS and not table.is_sparse
    if may_replay and (script := model.derived(write_script)):
        replay(script, model.derived(Forest.of), table, n_threads, scores)
    else:
        walk(model, table, n_threads, scores=scores, is_whole=True)
    return scores


def score_few_rows(model: Trees, rows: NDArray[Any]) -> FloatMatrix:
    """`predict_scores` for a small matrix of numbers, with as little Python as there can be."""
    if model.combine == "median":
        return _median_scores(model, Table(rows), 1)
    rows, scores = np.ascontiguousarray(rows, np.float64), np.empty((len(rows), len(model.baseline)))
    descend(model.derived(Forest.of)._address, rows, scores, NO_LEAVES, NONE_SKIPPED, True)
    return scores


def _median_scores(model: Trees, table: Table, n_threads: int) -> FloatMatrix:
    size = max(_LEAVES_AT_ONCE // len(model), 1)

    def median_of_block(number: int) -> FloatMatrix:
        block = table if table.n_rows <= size else table.take(slice(number * size, (number + 1) * size))
        values = model.arrays.nodes["number"][find_leaves(model, block, 1) + model.starts[:-1, NODES]]
        return weighted_medians(values, model.tree_weights)[:, None] + model.baseline

    return np.concatenate(map_tasks(median_of_block, -(-table.n_rows // size), n_threads))


def weighted_medians(values: FloatMatrix, weights: Floats) -> Floats:
    """In each row, the lowest value at which the weights of the columns reach half their total."""
    order = np.argsort(values, axis=1, kind="stable")
    reached = np.cumsum(weights[order], axis=1)
    middle = (reached >= reached[:, -1:] / 2).argmax(axis=1, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, middle, 1), 1)[:, 0]
