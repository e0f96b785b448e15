"""What a loss tells a grower about each row, and how threads divide the rows between them."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.data.layout import FEW_ROWS
from weald.runtime.arrays import FloatMatrix, Floats, Ints
from weald.runtime.instructions import count_ones, lowest_bit
from weald.runtime.kernel import kernel
from weald.runtime.masks import BLOCK, pack, whole_blocks
from weald.runtime.memory import aligned_empty
from weald.runtime.random import random_below, random_bits
from weald.runtime.struct import EMPTY, Struct

# Floats are summed within stripes and then across them, so that sums do not depend on the threads.
STRIPE = 16 * BLOCK
_CHANCE_BITS = 16


class Gradients(Struct):
    """Slots by rows, padded to whole blocks. Growers read the arrays afresh for each tree, and apply the weights."""

    gradients: FloatMatrix
    hessians: FloatMatrix = EMPTY
    """Ones if left out."""
    weights: Floats = EMPTY
    in_bag: Ints
    """A bit for each row to learn from. The other rows are only led to their leaves."""

    @classmethod
    def allocate(
        cls, n_rows: int, n_slots: int = 1, *, has_hessians: bool, weights: Floats | None
    ) -> Gradients:
        shape = (n_slots, whole_blocks(n_rows))
        return cls(
            gradients=aligned_empty(shape),
            hessians=aligned_empty(shape) if has_hessians else EMPTY,
            weights=EMPTY if weights is None else padded(weights),
            in_bag=pack(np.ones(n_rows, bool)),
        )


def padded(values: NDArray[Any]) -> Floats:
    longer = aligned_empty(whole_blocks(len(values)))
    longer[: len(values)], longer[len(values) :] = values, 0.0
    return longer


def shard_bounds(n_rows: int, n_threads: int) -> list[tuple[int, int]]:
    """The rows of each thread that is worth having: whole stripes, but for whole blocks at the very end."""
    n_shards, n_stripes = (
        min(n_threads, 1 + 2 * n_rows // FEW_ROWS if n_rows >= FEW_ROWS else 1),
        -(-n_rows // STRIPE),
    )
    bounds = [
        min(n_stripes * shard // n_shards * STRIPE, whole_blocks(n_rows)) for shard in range(n_shards + 1)
    ]
    return list(pairwise(bounds))


@kernel
def draw_rows(eligible: Ints, n_draws: int, seed: int, drawn: Ints) -> None:
    """Draw exactly `n_draws` of the eligible rows: nearly so by a coin for each, and the rest one by one."""
    n_eligible, n_drawn = 0, 0
    for block in range(len(eligible)):
        n_eligible += count_ones(eligible[block])
    chance = min((n_draws << _CHANCE_BITS) // n_eligible, (1 << _CHANCE_BITS) - 1)
    for block in range(len(eligible)):
        # Each binary digit of the chance, from the last, averages the chance so far with zero or one.
        word = 0
        for digit in range(lowest_bit(chance), _CHANCE_BITS):
            coins = random_bits(seed, block * _CHANCE_BITS + digit)
            word = word | coins if chance >> digit & 1 else word & coins
        drawn[block] = word & eligible[block]
        n_drawn += count_ones(drawn[block])
    counter = len(eligible) * _CHANCE_BITS
    while n_drawn != n_draws:
        row, counter = random_below(seed, counter, len(eligible) * BLOCK), counter + 1
        block, bit = row >> 6, 1 << (row & 63)
        if eligible[block] & bit and (drawn[block] & bit != 0) == (n_drawn > n_draws):
            drawn[block] ^= bit
            n_drawn += 1 if n_drawn < n_draws else -1
