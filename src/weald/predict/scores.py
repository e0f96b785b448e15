"""A model's scores for a table."""

from __future__ import annotations

import numpy as np

from weald.data.table import Table
from weald.model.trees import NODES, Trees
from weald.predict.leaves import find_leaves
from weald.predict.walk import walk
from weald.runtime.arrays import FloatMatrix, Floats


def predict_scores(model: Trees, table: Table, n_threads: int) -> FloatMatrix:
    """Rows by slots, before the link."""
    if model.combine == "median":
        return _weighted_medians(model, table, n_threads)
    scores = np.empty((table.n_rows, model.n_slots))
    scores[:] = model.baseline
    walk(model, table, n_threads, scores=scores)
    if model.combine != "sum":
        scores /= model.tree_weights.sum()
    return scores


def _weighted_medians(model: Trees, table: Table, n_threads: int) -> FloatMatrix:
    medians, step = np.empty((table.n_rows, 1)), max(2**19 // len(model), 1)
    for first in range(0, table.n_rows, step):
        leaves = find_leaves(model, table.take(slice(first, first + step)), n_threads)
        values = model.arrays.nodes["number"][leaves + model.starts[:-1, NODES]]
        medians[first : first + step, 0] = weighted_medians(values, model.tree_weights)
    return medians + model.baseline


def weighted_medians(values: FloatMatrix, weights: Floats) -> Floats:
    """In each row, the lowest value at which the weights of the columns reach half their total."""
    order = np.argsort(values, axis=1, kind="stable")
    reached = np.cumsum(weights[order], axis=1)
    middle = (reached >= reached[:, -1:] / 2).argmax(axis=1, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, middle, 1), 1)[:, 0]
