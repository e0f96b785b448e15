"""Which nodes rows pass through."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from weald.data.table import Table
from weald.model.nodes import FLAG_BITS, LEAF, Nodes
from weald.model.trees import NODES, Trees
from weald.predict.walk import walk
from weald.runtime.arrays import IntMatrix, Ints, ReadOnly
from weald.runtime.instructions import lowest_bit, wrapping_add
from weald.runtime.kernel import kernel
from weald.runtime.pool import map_tasks

_NODES_IN_A_TASK, _LEAVES_AT_ONCE = 2**16, 2**19
_ORIGIN = np.dtype([("parent", "u4"), ("depth", "u4")], align=True)
Lineage = Annotated[NDArray[Any], _ORIGIN, 1]


def find_leaves(model: Trees, table: Table, n_threads: int) -> IntMatrix:
    """Rows by trees: the number of each leaf within its tree."""
    leaves = np.empty((table.n_rows, len(model)), np.int64)
    walk(model, table, n_threads, leaves=leaves)
    return leaves


def find_paths(model: Trees, table: Table, n_threads: int) -> sparse.csr_array:
    """Rows by the nodes of all trees, with a 1 where the row passes."""
    lineage, leaves = model.derived(_trace_lineage), find_leaves(model, table, n_threads)
    row_starts = np.zeros(table.n_rows + 1, np.int64)
    _count_passed(lineage, model.starts, leaves, row_starts)
    shape = table.n_rows, len(model.arrays.nodes)
    passed, ones = (
        np.empty(row_starts[-1], index_type(row_starts[-1], *shape)),
        np.empty(row_starts[-1], np.int64),
    )
    n_tasks = len(passed) // _NODES_IN_A_TASK + 1

    def climb(number: int) -> None:
        first, last = number * table.n_rows // n_tasks, (number + 1) * table.n_rows // n_tasks
        start, stop = row_starts[first], row_starts[last]
        _climb(lineage, model.starts, leaves[first:last], nodes := np.empty(stop - start, np.int64))
        passed[start:stop], ones[start:stop] = nodes, 1

    map_tasks(climb, n_tasks, n_threads)
    return sparse.csr_array((ones, passed, row_starts.astype(passed.dtype)), shape)


def index_type(*sizes: int) -> type[np.integer]:
    """For a sparse matrix. scikit-learn's trees and several of its linear models take only 32-bit indices."""
    return np.int32 if max(sizes) < 2**31 else np.int64


def mark_readers(model: Trees, table: Table, n_threads: int, skipped: Ints, columns: Ints) -> IntMatrix:
    """Columns by rows: a bit for each tree in which the row's path splits on the column.

    There are up to 64 trees and 64 columns. `skipped` is that of `walk`, and leaves its trees' bits clear.
    """
    readers, column_bits = (
        np.zeros((len(columns), table.n_rows), np.int64),
        np.zeros(model.n_columns, np.int64),
    )
    column_bits[columns] = 1 << np.arange(len(columns))
    above, size = (
        np.zeros(np.diff(model.starts[:, NODES]).max(), np.int64),
        _LEAVES_AT_ONCE // table.n_rows + 1,
    )
    for first in range(0, len(model), size):
        trees = model.part(first, min(first + size, len(model)))
        # A skipped row stays at the root, which has no split above it.
        leaves = np.zeros((table.n_rows, len(trees)), np.int64)
        walk(trees, table, n_threads, leaves=leaves, skipped=skipped >> first)
        _mark_readers(trees.arrays.nodes, trees.starts, leaves, column_bits, first, above, readers)
    return readers


@kernel
def _mark_readers(
    nodes: ReadOnly[Nodes],
    starts: ReadOnly[IntMatrix],
    leaves: ReadOnly[IntMatrix],
    column_bits: ReadOnly[Ints],
    first_tree: int,
    above: Ints,
    readers: IntMatrix,
) -> None:
    for tree in range(leaves.shape[1]):
        own = nodes[starts[tree, NODES] : starts[tree + 1, NODES]]
        for node in range(len(own)):
            if not own[node]["tag"] & LEAF:
                left = own[node]["link"]
                above[left] = above[left + 1] = above[node] | column_bits[own[node]["tag"] >> FLAG_BITS]
        for row in range(len(leaves)):
            word = above[leaves[row, tree]]
            while word:
                readers[lowest_bit(word), row] |= 1 << first_tree + tree
                word &= wrapping_add(word, -1)


def _trace_lineage(model: Trees) -> Lineage:
    _find_parents(model.arrays.nodes, model.starts, lineage := np.zeros(len(model.arrays.nodes), _ORIGIN))
    return lineage


@kernel
def _find_parents(nodes: ReadOnly[Nodes], starts: ReadOnly[IntMatrix], lineage: Lineage) -> None:
    for tree in range(len(starts) - 1):
        root = starts[tree, NODES]
        for node in range(root, starts[tree + 1, NODES]):
            if not nodes[node]["tag"] & LEAF:
                for child in range(root + nodes[node]["link"], root + nodes[node]["link"] + 2):
                    lineage[child]["parent"], lineage[child]["depth"] = (
                        node - root,
                        lineage[node]["depth"] + 1,
                    )


@kernel
def _count_passed(
    lineage: ReadOnly[Lineage], starts: ReadOnly[IntMatrix], leaves: ReadOnly[IntMatrix], row_starts: Ints
) -> None:
    count = 0
    for row in range(len(leaves)):
        for tree in range(leaves.shape[1]):
            count += lineage[starts[tree, NODES] + leaves[row, tree]]["depth"] + 1
        row_starts[row + 1] = count


@kernel
def _climb(
    lineage: ReadOnly[Lineage], starts: ReadOnly[IntMatrix], leaves: ReadOnly[IntMatrix], passed: Ints
) -> None:
    """List each row's paths from the root down."""
    first = 0
    for row in range(len(leaves)):
        for tree in range(leaves.shape[1]):
            root = starts[tree, NODES]
            node = root + leaves[row, tree]
            last = first + lineage[node]["depth"]
            for place in range(last, first - 1, -1):
                passed[place], node = node, root + lineage[node]["parent"]
            first = last + 1
