"""The sequence of trees that cost-complexity pruning passes through."""

from __future__ import annotations

import heapq

import numpy as np

from weald.model.nodes import LEAF
from weald.model.statistics import node_statistics
from weald.model.trees import Trees
from weald.runtime.arrays import Floats


def pruning_path(tree: Trees) -> tuple[Floats, Floats]:
    """The alphas at which a tree loses a branch, from 0 up, and its leaves' total impurity after each.

    A split that gains more than its parent can only go with it, so the two join in one branch, which is
    judged by its mean gain. Taking the strongest branch first, each is joined or settled once.
    """
    nodes, statistics = tree.arrays.nodes, node_statistics(tree)
    is_leaf = nodes["tag"] & LEAF != 0
    splits = np.flatnonzero(~is_leaf)
    parents = np.zeros(len(nodes), np.int64)
    parents[nodes["link"][splits]] = parents[nodes["link"][splits] + 1] = splits
    gains, sizes = (statistics.gains / statistics.weights[0]).tolist(), [1] * len(nodes)
    joined_to, is_settled = list(range(len(nodes))), [False] * len(nodes)
    waiting = [(-gains[node], node, 1) for node in splits.tolist()]
    heapq.heapify(waiting)
    while waiting:
        _, node, size = heapq.heappop(waiting)
        if size != sizes[node]:
            continue
        above = int(parents[node])
        while joined_to[above] != above:
            joined_to[above] = joined_to[joined_to[above]]
            above = joined_to[above]
        is_weaker = gains[node] / size < gains[above] / sizes[above] * (1 - 1e-12)
        if node == 0 or (is_settled[above] and is_weaker):
            is_settled[node] = True
            continue
        joined_to[node], gains[above], sizes[above] = above, gains[above] + gains[node], sizes[above] + size
        if not is_settled[above]:
            heapq.heappush(waiting, (-gains[above] / sizes[above], above, sizes[above]))
    branch_gains = np.array(gains)[is_settled]
    alphas = branch_gains / np.array(sizes)[is_settled]
    order = np.argsort(alphas, kind="stable")
    unpruned = statistics.weights[is_leaf] @ statistics.impurities[is_leaf] / statistics.weights[0]
    return np.append(0.0, alphas[order]), np.cumsum(np.append(unpruned, branch_gains[order]))
