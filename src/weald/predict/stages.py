"""A model's running sums, as its trees are added a stage at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from weald.data.table import Table
from weald.model.statistics import add_leaf
from weald.model.trees import ENTRY_SLOTS, NODES, Trees
from weald.predict.descent import Walkable
from weald.predict.leaves import find_leaves
from weald.predict.replay import replay_stages
from weald.predict.scores import script_for
from weald.runtime.arrays import FloatMatrix, IntMatrix, ReadOnly
from weald.runtime.kernel import kernel
from weald.runtime.struct import at_address

_LEAVES_AT_ONCE = 2**17
_forest_at = at_address(Walkable)


def staged_sums(
    model: Trees, table: Table, n_threads: int, trees_in_a_stage: int = 1
) -> Iterator[FloatMatrix]:
    """After each stage, a new matrix of rows by slots: the baseline plus the weighted leaves so far."""
    if script := script_for(model, table):
        return replay_stages(script, model.baseline, table, n_threads, trees_in_a_stage)
    return _walk_stages(model, table, n_threads, trees_in_a_stage)


def _walk_stages(model: Trees, table: Table, n_threads: int, trees_in_a_stage: int) -> Iterator[FloatMatrix]:
    sums = np.tile(model.baseline, (table.n_rows, 1))
    size = max(_LEAVES_AT_ONCE // (table.n_rows * trees_in_a_stage), 1) * trees_in_a_stage
    for first in range(0, len(model), size):
        trees = model if size >= len(model) else model.part(first, min(first + size, len(model)))
        leaves, forest = find_leaves(trees, table, n_threads), trees.derived(Walkable.of)
        for tree in range(0, len(trees), trees_in_a_stage):
            _add_trees(forest._address, leaves, tree, tree + trees_in_a_stage, sums)
            yield sums.copy()


@kernel
def _add_trees(
    forest_address: int, leaves: ReadOnly[IntMatrix], first_tree: int, last_tree: int, sums: FloatMatrix
) -> None:
    forest = _forest_at(forest_address)
    for tree in range(first_tree, last_tree):
        nodes, first = forest.nodes[forest.starts[tree, NODES] :], forest.starts[tree, ENTRY_SLOTS]
        slots, values = forest.entry_slots[first:], forest.entry_values[first:]
        for row in range(len(sums)):
            add_leaf(nodes[leaves[row, tree]], slots, values, forest.tree_weights[tree], sums[row])
