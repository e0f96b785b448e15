"""Which nodes rows pass through."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from weald.data.table import Table
from weald.model.nodes import LEAF, Nodes
from weald.model.trees import NODES, Trees
from weald.predict.walk import walk
from weald.runtime.arrays import IntMatrix, Ints, ReadOnly
from weald.runtime.kernel import kernel
from weald.runtime.pool import map_tasks

_NODES_IN_A_TASK = 2**16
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
    passed, ones = np.empty(row_starts[-1], np.int64), np.empty(row_starts[-1], np.int64)
    n_tasks = len(passed) // _NODES_IN_A_TASK + 1

    def climb(number: int) -> None:
        first, last = number * table.n_rows // n_tasks, (number + 1) * table.n_rows // n_tasks
        _climb(lineage, model.starts, leaves[first:last], row_starts[first], passed)
        ones[row_starts[first] : row_starts[last]] = 1

    map_tasks(climb, n_tasks, n_threads)
    return sparse.csr_array((ones, passed, row_starts), (table.n_rows, len(model.arrays.nodes)))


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
    lineage: ReadOnly[Lineage],
    starts: ReadOnly[IntMatrix],
    leaves: ReadOnly[IntMatrix],
    first: int,
    passed: Ints,
) -> None:
    """List each row's paths from the root down, from the place `first` on."""
    for row in range(len(leaves)):
        for tree in range(leaves.shape[1]):
            root = starts[tree, NODES]
            node = root + leaves[row, tree]
            last = first + lineage[node]["depth"]
            for place in range(last, first - 1, -1):
                passed[place], node = node, root + lineage[node]["parent"]
            first = last + 1
