"""Walk rows down trees of any depth, in the model's own arrays.

Many walkers take one step each in turn, with no branch on the data, so their cache misses overlap. A walker
is a row and a tree: a large batch goes through one tree at a time, and a single row through many.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from weald.data.table import Table
from weald.model.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_LEFT, WIDE, Nodes, set_contains
from weald.model.statistics import add_leaf
from weald.model.trees import CATEGORY_SETS, ENTRY_SLOTS, NODES, Trees
from weald.runtime.arrays import FloatMatrix, Floats, IntMatrix, Ints, Words
from weald.runtime.cells import Columns, cell, locate
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import where
from weald.runtime.pool import share_tasks
from weald.runtime.struct import EMPTY, Struct

_N_WALKERS = 512
_CELLS_IN_A_BLOCK = 2**17
_WALKS_IN_A_TASK = 2**21
_WALKS_WORTH_A_THREAD = 2**13


class _Walk(Struct):
    nodes: Nodes
    entry_slots: Words
    entry_values: Floats
    category_sets: Words
    starts: IntMatrix
    tree_weights: Floats
    votes: bool

    columns: Columns
    sparse_starts: Ints = EMPTY
    sparse_columns: Ints = EMPTY
    sparse_values: Floats = EMPTY
    block: FloatMatrix

    walker_nodes: Ints
    walker_trees: Ints
    walker_rows: Ints
    moving: Ints

    skipped: Ints = EMPTY
    scores: FloatMatrix = EMPTY
    leaves: IntMatrix = EMPTY


def walk(model: Trees, table: Table, n_threads: int, **outputs: np.ndarray) -> None:
    """Add each row's weighted leaves to `scores`, in tree order, or write which they are to `leaves`.

    `skipped` has a word for each row, with a bit for each of up to 64 trees that the row stays out of.
    """
    if table.n_rows * len(model) < _WALKS_WORTH_A_THREAD:
        n_threads = 1
    n_rows = min(
        _CELLS_IN_A_BLOCK // table.n_columns, _WALKS_IN_A_TASK // len(model), -(-table.n_rows // n_threads)
    )
    n_rows, arrays = max(n_rows, 1), model.arrays
    if table.is_sparse:
        matrix = table.by_row
        outputs |= {
            "sparse_starts": matrix.indptr,
            "sparse_columns": matrix.indices,
            "sparse_values": matrix.data,
        }
    columns = table.columns

    def walk_blocks(blocks: Iterator[int]) -> None:
        walker_nodes, walker_trees, walker_rows, moving = np.empty((4, _N_WALKERS), np.int64)
        state = _Walk(
            nodes=arrays.nodes,
            entry_slots=arrays.entry_slots,
            entry_values=arrays.entry_values,
            category_sets=arrays.category_sets,
            starts=model.starts,
            tree_weights=model.tree_weights,
            votes=model.combine == "vote",
            columns=columns,
            block=np.zeros((n_rows, table.n_columns)),
            walker_nodes=walker_nodes,
            walker_trees=walker_trees,
            walker_rows=walker_rows,
            moving=moving,
            **outputs,
        )
        for block in blocks:
            _walk_block(state, block * n_rows, min(n_rows, table.n_rows - block * n_rows))

    share_tasks(walk_blocks, -(-table.n_rows // n_rows), n_threads)


@kernel
def _walk_block(state: _Walk, first_row: int, n_rows: int) -> None:
    for row in range(n_rows):
        for column in range(len(state.columns)):
            state.block[row, column] = cell(first_row + row, locate(state.columns, column))
    _scatter_sparse_rows(state, first_row, n_rows, False)
    n_walkers = 0
    for tree in range(len(state.tree_weights)):
        for row in range(n_rows):
            state.walker_nodes[n_walkers] = state.starts[tree, NODES]
            state.walker_trees[n_walkers], state.walker_rows[n_walkers] = tree, row
            state.moving[n_walkers] = n_walkers
            n_walkers += 1 - (state.skipped[first_row + row] >> tree & 1) if len(state.skipped) else 1
            if n_walkers == _N_WALKERS:
                _finish_walks(state, first_row, n_walkers)
                n_walkers = 0
    _finish_walks(state, first_row, n_walkers)
    _scatter_sparse_rows(state, first_row, n_rows, True)


@inline
def _scatter_sparse_rows(state: _Walk, first_row: int, n_rows: int, wipe: bool) -> None:
    for row in range(n_rows if len(state.sparse_starts) else 0):
        for stored in range(state.sparse_starts[first_row + row], state.sparse_starts[first_row + row + 1]):
            state.block[row, state.sparse_columns[stored]] = 0.0 if wipe else state.sparse_values[stored]


@inline
def _finish_walks(state: _Walk, first_row: int, n_walkers: int) -> None:
    n_moving = n_walkers
    while n_moving:
        n_moving = _step(state, n_moving)
    for walker in range(n_walkers):
        tree, row = state.walker_trees[walker], first_row + state.walker_rows[walker]
        if len(state.leaves):
            state.leaves[row, tree] = state.walker_nodes[walker] - state.starts[tree, NODES]
            continue
        leaf, first = state.nodes[state.walker_nodes[walker]], state.starts[tree, ENTRY_SLOTS]
        slots, values = state.entry_slots[first:], state.entry_values[first:]
        if state.votes:
            state.scores[row, _likeliest_slot(leaf, slots, values)] += state.tree_weights[tree]
        else:
            add_leaf(leaf, slots, values, state.tree_weights[tree], state.scores[row])


@inline
def _step(state: _Walk, n_moving: int) -> int:
    """Move each walker down a level. Returns how many were not yet at a leaf."""
    n_kept = 0
    for index in range(n_moving):
        walker = state.moving[index]
        here, tree = state.walker_nodes[walker], state.walker_trees[walker]
        node = state.nodes[here]
        tag, is_split = node["tag"], node["tag"] & LEAF == 0
        value = state.block[state.walker_rows[walker], where(is_split, tag >> FLAG_BITS, 0)]
        goes_right = (value > node["number"]) | ((value != value) & (tag & MISSING_LEFT == 0))
        if tag & (LEAF | CATEGORY) == CATEGORY:
            start = state.starts[tree, CATEGORY_SETS] + int(node["number"])
            goes_right = set_contains(state.category_sets, start, value) == (tag & MISSING_LEFT != 0)
        state.walker_nodes[walker] = where(
            is_split, state.starts[tree, NODES] + node["link"] + goes_right, here
        )
        state.moving[n_kept] = walker
        n_kept += is_split
    return n_kept


@inline
def _likeliest_slot(leaf: np.void, slots: Words, values: Floats) -> int:
    """Ties go to the first class, as with `argmax`."""
    if not leaf["tag"] & WIDE:
        return int(leaf["link"])
    best = int(leaf["number"])
    for entry in range(best + 1, best + leaf["link"]):
        if values[entry] > values[best] or (values[entry] == values[best] and slots[entry] < slots[best]):
            best = entry
    return int(slots[best])
