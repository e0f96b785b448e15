"""A model's scores for a table."""

from __future__ import annotations

import numpy as np

from weald.data.table import Table
from weald.model.trees import Trees
from weald.predict.walk import walk
from weald.runtime.arrays import FloatMatrix


def predict_scores(model: Trees, table: Table, n_threads: int) -> FloatMatrix:
    """Rows by slots, before the link."""
    scores = np.empty((table.n_rows, model.n_slots))
    scores[:] = model.baseline
    walk(model, table, n_threads, scores=scores)
    if model.combine != "sum":
        scores /= model.tree_weights.sum()
    return scores
