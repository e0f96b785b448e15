"""The training targets in each leaf of a quantile forest.

An entry is one word: a target's rank among all distinct targets, and below it the share of the leaf's weight up
to that rank. Shares are integers, so their sums do not depend on the order of the trees.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from weald.model.trees import NODES
from weald.runtime.arrays import Floats, IntMatrix, Ints, ReadOnly
from weald.runtime.kernel import inline

RANK_SHIFT = 32
SHARE_MASK = 2**RANK_SHIFT - 1
WHOLE = 2**31


class Distributions(NamedTuple):
    targets: Floats
    """The distinct targets of all outputs, in order."""
    entries: Ints
    """Within a leaf, ranks and shares rise, and the last share is `WHOLE`. A split has none."""
    starts: Ints
    """Where the entries of each node start, as `first_node` counts them, and where the last end."""

    def followed_by(self, later: Distributions) -> Distributions:
        targets = np.union1d(self.targets, later.targets)
        entries = [
            np.searchsorted(targets, part.targets)[part.entries >> RANK_SHIFT] << RANK_SHIFT
            | part.entries & SHARE_MASK
            for part in (self, later)
        ]
        starts = [self.starts[:-1], later.starts + len(self.entries)]
        return Distributions(targets, np.concatenate(entries), np.concatenate(starts))


@inline
def first_node(tree_starts: ReadOnly[IntMatrix], tree: int, output: int, n_outputs: int) -> int:
    """A tree's nodes are listed once for each output, before the next tree's."""
    root = tree_starts[tree, NODES]
    return root * n_outputs + output * (tree_starts[tree + 1, NODES] - root)
