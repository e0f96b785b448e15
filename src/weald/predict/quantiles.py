"""Quantiles of the training targets that share a row's leaves (Meinshausen, 2006).

Each tree has the same say, which its leaf shares out among its rows by their weight.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from weald.data.table import Table
from weald.model.distributions import RANK_SHIFT, SHARE_MASK, WHOLE, Distributions, first_node
from weald.model.trees import Trees
from weald.predict.leaves import find_leaves
from weald.runtime.arrays import Bytes, FloatMatrix, Floats, Int32s, IntMatrix, Ints, ReadOnly
from weald.runtime.instructions import bit_length, lowest_bit, prefetch
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import WIDTH, bits, counting_from, load, store, where
from weald.runtime.masks import BLOCK, list_rows, whole_blocks
from weald.runtime.pool import share_tasks
from weald.runtime.struct import Struct

_LEAVES_IN_A_TASK = 2**20
_LEAVES_WORTH_A_THREAD = 2**12
_LARGEST_LEAF_TO_MERGE = 2**11


class _Mixture(Struct):
    """The leaves of one row, for one output."""

    tree_starts: IntMatrix
    n_outputs: int
    targets: Floats
    entries: Ints
    starts: Ints

    firsts: Ints
    ends: Ints
    n_leaves: int = 0

    places: Ints
    """Of all their entries."""
    weights: Ints
    """By rank. All zero between rows, like the next two."""
    marks: Bytes
    """1 for each rank that has weight."""
    marked_blocks: Bytes
    ranks: Int32s

    @classmethod
    def of(cls, model: Trees, distributions: Distributions) -> _Mixture:
        n_targets = len(distributions.targets)
        return cls(
            tree_starts=model.starts,
            n_outputs=model.n_slots,
            **distributions._asdict(),
            firsts=np.empty(len(model), np.int64),
            ends=np.empty(len(model), np.int64),
            weights=np.zeros(n_targets, np.int64),
            places=np.empty((_LARGEST_LEAF_TO_MERGE + 1) * len(model) + 2 * WIDTH, np.int64),
            marks=np.zeros(whole_blocks(n_targets), np.uint8),
            marked_blocks=np.zeros(whole_blocks(n_targets // BLOCK + 1), np.uint8),
            ranks=np.empty(n_targets + BLOCK, np.int32),
        )


def predict_quantiles(
    model: Trees, distributions: Distributions, table: Table, levels: FloatMatrix, n_threads: int
) -> NDArray[np.float64]:
    """Rows by outputs by levels: the lowest target at which the weight reaches the level. Levels must ascend."""
    # Less the most that rounding can have taken from a sum of shares.
    goals = np.maximum(np.ceil(levels * (len(model) * WHOLE)).astype(np.int64) - len(model), 1)
    quantiles = np.empty((table.n_rows, goals.size))
    n_threads = min(n_threads, table.n_rows * len(model) // _LEAVES_WORTH_A_THREAD + 1)
    n_tasks = -(-table.n_rows * len(model) // (_LEAVES_IN_A_TASK * n_threads)) * n_threads
    size = -(-table.n_rows // n_tasks)

    def predict_blocks(numbers: Iterator[int]) -> None:
        mixture = _Mixture.of(model, distributions)
        for number in numbers:
            rows = slice(number * size, (number + 1) * size)
            leaves = find_leaves(model, table if n_tasks == 1 else table.take(rows), n_threads=1)
            # Rows that share a leaf of one tree share many, which are then still in the cache.
            _find_quantiles(mixture, leaves, np.argsort(leaves[:, 0]), goals, quantiles[rows])

    share_tasks(predict_blocks, -(-table.n_rows // size), n_threads)
    return quantiles.reshape(-1, *goals.shape)


def shares_up_to(
    model: Trees, distributions: Distributions, leaves: IntMatrix, ranks: IntMatrix
) -> FloatMatrix:
    """Rows by outputs: the share of the weight up to each rank, in those of the row's `leaves` that are not -1."""
    shares = np.empty(ranks.shape)
    _find_shares(_Mixture.of(model, distributions), leaves, ranks, shares)
    return shares


@kernel
def _find_quantiles(
    mixture: _Mixture,
    leaves: ReadOnly[IntMatrix],
    order: ReadOnly[Ints],
    goals: ReadOnly[IntMatrix],
    quantiles: FloatMatrix,
) -> None:
    n_levels, n_halvings = goals.shape[1], bit_length(len(mixture.targets))
    for index in range(len(order)):
        row = order[index]
        for output in range(mixture.n_outputs):
            leaf_size = _open_leaves(mixture, leaves[row], output) // mixture.n_leaves
            _prefetch_starts(mixture, leaves[order[min(index + 1, len(order) - 1)]], output)
            found = quantiles[row][output * n_levels :]
            if leaf_size <= min(n_levels * n_halvings * bit_length(leaf_size), _LARGEST_LEAF_TO_MERGE):
                _read_off(mixture, _merge(mixture), goals[output], found)
            else:
                for level in range(n_levels):
                    found[level] = mixture.targets[_bisect(mixture, goals[output, level])]


@kernel
def _find_shares(
    mixture: _Mixture, leaves: ReadOnly[IntMatrix], ranks: ReadOnly[IntMatrix], shares: FloatMatrix
) -> None:
    for row in range(len(leaves)):
        for output in range(mixture.n_outputs):
            _open_leaves(mixture, leaves[row], output)
            shares[row, output] = _weight_up_to(mixture, ranks[row, output]) / (mixture.n_leaves * WHOLE)


@inline
def _open_leaves(mixture: _Mixture, leaves: ReadOnly[Ints], output: int) -> int:
    """Returns how many entries they hold."""
    n_leaves = n_entries = 0
    for tree in range(len(leaves)):
        node = first_node(mixture.tree_starts, tree, output, mixture.n_outputs) + max(leaves[tree], 0)
        first, end = mixture.starts[node], mixture.starts[node + 1]
        prefetch(mixture.entries, first)
        prefetch(mixture.entries, end - 1)
        mixture.firsts[n_leaves], mixture.ends[n_leaves] = first, end
        n_leaves, n_entries = n_leaves + (leaves[tree] >= 0), n_entries + end - first
    mixture.n_leaves = n_leaves
    return n_entries


@inline
def _prefetch_starts(mixture: _Mixture, leaves: ReadOnly[Ints], output: int) -> None:
    for tree in range(len(leaves)):
        prefetch(
            mixture.starts, first_node(mixture.tree_starts, tree, output, mixture.n_outputs) + leaves[tree]
        )


@inline
def _merge(mixture: _Mixture) -> int:
    """Add up the weight of each rank, and list in order the ranks that have any. Returns how many do."""
    n_entries = below = n_ranks = 0
    # One long loop in place of a short one for each leaf, whose ends would be mispredicted.
    for leaf in range(mixture.n_leaves):
        first, size = mixture.firsts[leaf], mixture.ends[leaf] - mixture.firsts[leaf]
        for offset in range(0, size, 2 * WIDTH):
            store(mixture.places, n_entries + offset, counting_from(first + offset))
            store(mixture.places, n_entries + offset + WIDTH, counting_from(first + offset + WIDTH))
        n_entries += size
    for index in range(n_entries):
        entry = mixture.entries[mixture.places[index]]
        rank = entry >> RANK_SHIFT
        mixture.weights[rank] += (entry & SHARE_MASK) - below
        mixture.marks[rank] = mixture.marked_blocks[rank >> 6] = 1
        below = entry & (WHOLE - 1)
    for first in range(0, len(mixture.marked_blocks), BLOCK):
        blocks = _collect(mixture.marked_blocks, first)
        while blocks:
            start, blocks = (first + lowest_bit(blocks)) * BLOCK, blocks & (blocks - 1)
            n_ranks += list_rows(mixture.ranks, n_ranks, _collect(mixture.marks, start), start)
    return n_ranks


@inline
def _collect(marks: Bytes, first: int) -> int:
    """Wipe a block of marks, and return a bit for each."""
    block = load(marks, first, BLOCK)
    store(marks, first, block & 0)
    return bits(block != 0)


@inline
def _read_off(mixture: _Mixture, n_ranks: int, goals: ReadOnly[Ints], found: Floats) -> None:
    level = reached = 0
    for index in range(n_ranks):
        rank = mixture.ranks[index]
        reached, mixture.weights[rank] = reached + mixture.weights[rank], 0
        while level < len(goals) and reached >= goals[level]:
            found[level], level = mixture.targets[rank], level + 1


@inline
def _bisect(mixture: _Mixture, goal: int) -> int:
    """For large leaves, of which it reads only a few entries."""
    lowest, highest = 0, len(mixture.targets) - 1
    while lowest < highest:
        middle = (lowest + highest) >> 1
        if _weight_up_to(mixture, middle) >= goal:
            highest = middle
        else:
            lowest = middle + 1
    return lowest


@inline
def _weight_up_to(mixture: _Mixture, rank: int) -> int:
    entries, limit, weight = mixture.entries, (rank + 1) << RANK_SHIFT, 0
    for leaf in range(mixture.n_leaves):
        entry, length = mixture.firsts[leaf], mixture.ends[leaf] - mixture.firsts[leaf]
        while length > 1:
            half = length >> 1
            entry, length = entry + where(entries[entry + half] < limit, half, 0), length - half
        weight += where(entries[entry] < limit, entries[entry] & SHARE_MASK, 0)
    return weight
