"""A model's scores for a table, by whichever kernel is quickest. All give the same bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.data.table import Table
from weald.model.statistics import leaf_values
from weald.model.trees import Trees
from weald.predict.descent import Walkable, descend
from weald.predict.leaves import find_leaves
from weald.predict.medians import median_of_leaves, median_scores
from weald.predict.replay import replay
from weald.predict.script import Script, write_script
from weald.predict.walk import NO_LEAVES, NO_SCORES, NONE_SKIPPED, walk
from weald.runtime.arrays import FloatMatrix

FEW_ROWS = 32
"""Up to this many rows are walked at once by the calling thread."""
# Writing a script takes about as long as this much walking, so a model that is used once never pays for one.
_ROWS_WORTH_A_SCRIPT, _WALKS_WORTH_A_SCRIPT = 2**9, 2**16
_TREES_WORTH_RANKING_STORED_CELLS = 8
_SLOTS_WORTH_A_TABLE = 4


class _Usage:
    def __init__(self, model: Trees) -> None:
        self.rows_until_script = max(_ROWS_WORTH_A_SCRIPT, _WALKS_WORTH_A_SCRIPT // max(len(model), 1))


def predict_scores(model: Trees, table: Table, n_threads: int, out: FloatMatrix | None = None) -> FloatMatrix:
    """Rows by slots, before the link."""
    if out is None and table.n_rows <= FEW_ROWS and type(table.cells) is np.ndarray:
        return score_few_rows(model, table.cells)
    scores = np.empty((table.n_rows, model.n_slots)) if out is None else out
    if model.combine == "median":
        median_scores(model, table, n_threads, scores)
    elif _is_worth_tabulating(model, table):
        _node_scores(model).take(find_leaves(model, table, n_threads)[:, 0], 0, scores, mode="clip")
    elif script := script_for(model, table):
        replay(script, model.derived(Walkable.of), table, n_threads, scores)
    else:
        walk(model, table, n_threads, scores=scores, is_whole=True)
    return scores


def finish_scores(
    model: Trees, table: Table, n_threads: int, finish: Callable[[FloatMatrix], NDArray[Any]]
) -> NDArray[Any]:
    """`finish(predict_scores(...))`, for a function that takes each row by itself."""
    if _is_worth_tabulating(model, table):
        return finish(_node_scores(model)).take(find_leaves(model, table, n_threads)[:, 0], axis=0)
    return finish(predict_scores(model, table, n_threads))


def _is_worth_tabulating(model: Trees, table: Table) -> bool:
    """Whether to work out a lone tree's answer once for each node, and copy it to the rows that end there."""
    is_lone = len(model) == 1 and model.combine == "mean"
    return is_lone and model.n_slots >= _SLOTS_WORTH_A_TABLE and 2 * len(model.arrays.nodes) <= table.n_rows


def _node_scores(tree: Trees) -> FloatMatrix:
    values, (weight,) = leaf_values(tree), tree.tree_weights
    return values if weight == 1 and not tree.baseline.any() else (tree.baseline + weight * values) / weight


def script_for(model: Trees, table: Table) -> Script | None:
    """The model's script, if it can have one, this table suits it, and the rows so far have earned it."""
    usage = model.derived(_Usage)
    usage.rows_until_script -= table.n_rows
    may_replay = usage.rows_until_script <= 0 and table.n_rows > FEW_ROWS
    if table.is_sparse and (
        len(model) < _TREES_WORTH_RANKING_STORED_CELLS or len(model.arrays.category_sets)
    ):
        return None
    return model.derived(write_script) if may_replay else None


def score_few_rows(model: Trees, rows: NDArray[Any]) -> FloatMatrix:
    """`predict_scores` for a small matrix of numbers, with as little Python as there can be."""
    address, rows = model.derived(Walkable.of)._address, np.ascontiguousarray(rows, np.float64)
    if model.combine == "median":
        leaves = np.empty((len(rows), len(model)), np.int64)
        descend(address, rows, NO_SCORES, leaves, NONE_SKIPPED, False)
        return median_of_leaves(model, leaves)
    descend(
        address, rows, scores := np.empty((len(rows), len(model.baseline))), NO_LEAVES, NONE_SKIPPED, True
    )
    return scores
