"""Shapley values of one `Trees` model, for chunks of rows on the pool's threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.data.table import Table
from weald.explain.shapley.interventional import Blends, add_interventional
from weald.explain.shapley.outline import Outline
from weald.explain.shapley.path_dependent import Quadrature, add_path_dependent
from weald.model.statistics import node_depths
from weald.model.trees import NODES, Trees
from weald.predict.scores import predict_scores
from weald.runtime.arrays import FloatMatrix, Floats
from weald.runtime.masks import BLOCK, whole_blocks
from weald.runtime.memory import aligned_zeros
from weald.runtime.pool import raise_if_cancelled, share_tasks

# Each chunk outlines the trees anew, so chunks are as large as memory and the threads' balance allow.
_MOST_ROWS_IN_A_CHUNK = 2**11
_MOST_CELLS_IN_A_CHUNK = 2**22
# Work is counted in rows times nodes. Ctrl-C is seen between calls.
_WORK_WORTH_A_THREAD = 2**19
_WORK_IN_A_CALL = 2**25
# For one row of a small model, setting up the scratch takes nearly as long as the work.
_MOST_NODES_TO_KEEP_SCRATCH = 2**16


def explain_trees(
    trees: Trees, table: Table, background: Table | None, n_threads: int, first_slot: int = 0
) -> tuple[NDArray[np.float64], Floats]:
    """Values as rows by columns by slots, and each slot's base. Slots before `first_slot` are left to the caller."""
    values, base = np.empty((table.n_rows, table.n_columns, trees.n_slots)), trees.baseline.copy()
    is_kept = background is None and len(trees.arrays.nodes) <= _MOST_NODES_TO_KEEP_SCRATCH
    is_kept = is_kept and trees.derived(_depth) <= 100  # The scratch grows with the square of the depth.
    idle: list[Any] = (
        trees.derived(lambda _: [], f"idle quadratures from slot {first_slot}") if is_kept else []
    )
    leaf_weights = trees.derived(_leaf_weights) if is_kept else _leaf_weights(trees)
    others = () if background is None else (_as_blocks(background), background.n_rows)
    add: Callable[..., None] = add_interventional if others else add_path_dependent
    cost = 1 if background is None else background.n_rows
    if whole_blocks(table.n_rows) * len(trees.arrays.nodes) * cost < _WORK_WORTH_A_THREAD:
        n_threads = 1
    chunk_rows = _count_chunk_rows(table.n_rows, values[0].size, n_threads)
    stops, is_one_chunk = _share_among_calls(trees, chunk_rows * cost), chunk_rows >= table.n_rows

    def explain_chunks(chunks: Iterable[int]) -> None:
        try:
            state = idle.pop()
        except IndexError:
            depth = trees.derived(_depth)
            method: Any = Blends if others else Quadrature
            outline = Outline.of(trees, leaf_weights, depth, is_kept=is_kept)
            state = method.over(outline, depth, min(depth, trees.n_columns), *others)
            outline.n_levels, outline.first_slot = table.n_levels, first_slot
        outline = state.outline
        for chunk in chunks:
            rows = slice(chunk * chunk_rows, (chunk + 1) * chunk_rows)
            blocks, n_rows = _as_blocks(table if is_one_chunk else table.take(rows)), len(values[rows])
            credits = aligned_zeros((trees.n_slots * len(blocks), blocks.shape[1]))
            for first, last in pairwise(stops):
                raise_if_cancelled()
                outline.start(first, last)
                add(state, blocks, n_rows, credits)
            by_row = credits.reshape(trees.n_slots, len(blocks), -1, BLOCK).transpose(1, 3, 2, 0)
            values[rows] = by_row.reshape(-1, *values.shape[1:])[:n_rows]
            if chunk == 0:
                base[:] += outline.mean
        idle.append(state)

    if is_one_chunk:
        explain_chunks([0])
    else:
        share_tasks(explain_chunks, -(-table.n_rows // chunk_rows), n_threads)
    return values, base if background is None else predict_scores(trees, background, n_threads).mean(axis=0)


def _share_among_calls(trees: Trees, work_in_a_node: int) -> list[int]:
    """The tree at which each call starts, and where the last ends."""
    if len(trees.arrays.nodes) * work_in_a_node < _WORK_IN_A_CALL:
        return [0, len(trees)]
    calls = trees.starts[:-1, NODES] * (work_in_a_node / _WORK_IN_A_CALL) // 1
    return [*np.flatnonzero(np.diff(calls, prepend=-1)).tolist(), len(trees)]


def _leaf_weights(trees: Trees) -> Floats:
    return np.asarray(trees.arrays.leaf_weights, np.float64)


def _depth(trees: Trees) -> int:
    return int(node_depths(trees).max())


def _count_chunk_rows(n_rows: int, cells_in_a_row: int, n_threads: int) -> int:
    most = max(min(_MOST_ROWS_IN_A_CHUNK, _MOST_CELLS_IN_A_CHUNK // cells_in_a_row), BLOCK)
    n_chunks = -(-n_rows // (most * n_threads)) * n_threads
    even = -(-n_rows // n_chunks)
    return even if even < BLOCK else whole_blocks(even)


def _as_blocks(table: Table) -> FloatMatrix:
    """A row for each block of the table's rows, holding its cells column by column."""
    cells = np.zeros((table.n_columns, whole_blocks(table.n_rows)))
    if isinstance(table.cells, list):
        cells[:, : table.n_rows] = table.cells
    else:
        cells[:, : table.n_rows] = (table.by_row.toarray() if table.is_sparse else table.cells).T
    if table.n_rows <= BLOCK:
        return cells.reshape(1, -1)
    by_block = cells.reshape(table.n_columns, -1, BLOCK).swapaxes(0, 1)
    blocks = aligned_zeros(by_block.shape)
    blocks[:] = by_block
    return blocks.reshape(len(blocks), -1)
