"""Which nodes rows pass through."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from weald.data.table import Table
from weald.model.nodes import LEAF
from weald.model.statistics import node_depths
from weald.model.trees import NODES, Trees
from weald.predict.walk import walk
from weald.runtime.arrays import IntMatrix, Ints, ReadOnly
from weald.runtime.kernel import kernel


def find_leaves(model: Trees, table: Table, n_threads: int) -> IntMatrix:
    """Rows by trees: the number of each leaf within its tree."""
    leaves = np.empty((table.n_rows, len(model)), np.int64)
    walk(model, table, n_threads, leaves=leaves)
    return leaves


def find_paths(model: Trees, table: Table, n_threads: int) -> sparse.csr_array:
    """Rows by the nodes of all trees, with a 1 where the row passes."""
    nodes, roots = model.arrays.nodes, model.starts[:, NODES]
    splits = np.flatnonzero(nodes["tag"] & LEAF == 0)
    left = nodes["link"][splits] + np.repeat(roots[:-1], np.diff(roots) // 2)
    parents = np.full(len(nodes), -1)
    parents[left] = parents[left + 1] = splits
    leaves = (find_leaves(model, table, n_threads) + roots[:-1]).ravel()
    ends = np.cumsum(node_depths(model)[leaves] + 1)
    passed = np.empty(ends[-1], np.int64)
    _climb(parents, leaves, ends, passed)
    row_starts = np.append(0, ends[len(model) - 1 :: len(model)])
    return sparse.csr_array((np.ones(len(passed), np.int64), passed, row_starts), (table.n_rows, len(nodes)))


@kernel
def _climb(parents: ReadOnly[Ints], leaves: ReadOnly[Ints], ends: ReadOnly[Ints], passed: Ints) -> None:
    for path in range(len(leaves)):
        node, place = leaves[path], ends[path]
        while node >= 0:
            place -= 1
            passed[place], node = node, parents[node]
