"""Which features a node may split: those of its tree's sample that may join its branch, or a sample of them."""

from __future__ import annotations

import math

from weald.grow.histogram.state import BELOW, NONE, WHOLE_TREE, Work, node_of
from weald.runtime.arrays import Ints
from weald.runtime.kernel import inline, kernel
from weald.runtime.random import random_below, random_bits


@kernel
def choose_features(work: Work) -> None:
    step, limits, in_tree = work.step, work.limits, work.eligible[WHOLE_TREE]
    if step.filled == 0:
        for place in range(len(in_tree)):
            in_tree[place] = work.bins.features[place]["n_bins"] > 0
        _keep_share(work, in_tree, limits.tree_share, random_bits(step.seed, -1))
    below = work.eligible[BELOW]
    _allow_interactions(work, step.filled, below)
    for place in range(len(below)):
        below[place] &= in_tree[place]
    for side in range(2):
        if step.searched >> side & 1:
            eligible = work.eligible[side]
            for place in range(len(eligible)):
                eligible[place] = below[place]
            _keep_share(work, eligible, limits.node_share, random_bits(step.seed, 2 * node_of(step, side)))


@inline
def _allow_interactions(work: Work, node: int, allowed: Ints) -> None:
    tree, limits, on_branch = work.tree, work.limits, work.tree.marks
    on_branch[:] = 0
    n_on_branch, ancestor = 0, tree.nodes[node]["parent"]
    while ancestor != NONE:
        n_on_branch += 1 - on_branch[tree.splits[ancestor]["feature"]]
        on_branch[tree.splits[ancestor]["feature"]] = 1
        ancestor = tree.nodes[ancestor]["parent"]
    is_free = not len(limits.interacting_starts) and n_on_branch < limits.max_interacting
    for place in range(len(allowed)):
        allowed[place] = on_branch[place] | is_free
    for number in range(len(limits.interacting_starts) - 1):
        start, stop, n_shared = limits.interacting_starts[number], limits.interacting_starts[number + 1], 0
        for index in range(start, stop):
            n_shared += on_branch[limits.interacting[index]]
        for index in range(start, stop if n_shared == n_on_branch else start):
            allowed[limits.interacting[index]] = 1


@inline
def _keep_share(work: Work, eligible: Ints, share: float, seed: int) -> None:
    candidates, count = work.tree.candidates, 0
    for place in range(len(eligible)):
        candidates[count] = place
        count += eligible[place]
    # The product is nudged down, or a share of 0.1 among 30 would round up to 4.
    for left in range(count, max(math.ceil(share * count * (1 - 1e-12)), 1), -1):
        dropped = random_below(seed, left, left)
        eligible[candidates[dropped]] = 0
        candidates[dropped] = candidates[left - 1]
