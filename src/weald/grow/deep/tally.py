"""Turn a node's samples into integers.

Each node chooses its own scale, so light rows and small targets get the full precision once they are apart
from the large ones. Integer sums make equal partitions tie exactly, whatever the order of the rows.
"""

from __future__ import annotations

import numpy as np

from weald.grow.deep.state import COUNT_SHIFT, ENTROPY, POISSON, Work, label_of, row_of
from weald.runtime.arrays import Ints
from weald.runtime.cells import gather, locate, locate_floats
from weald.runtime.instructions import bit_length, count_ones
from weald.runtime.kernel import inline
from weald.runtime.lanes import (
    WIDTH,
    bits,
    convert,
    counting_from,
    float_bits,
    from_bits,
    highest,
    load,
    lowest,
    maximum,
    minimum,
    splat,
    store,
    to_float,
    to_int,
    total,
    where,
)

# Sums stay below 2**_SUM_BITS, where `to_float` is exact.
_SUM_BITS = 50


@inline
def tally_node(work: Work, samples: Ints, n_rows: int) -> bool:
    """Fill `work.tally` from the first samples. Returns whether their targets differ."""
    tally = work.tally
    tally.n_rows, tally.row_bits = n_rows, bit_length(n_rows)
    packed = _weigh_rows(work, samples)
    tally.weight = packed >> tally.row_bits
    if len(work.goal.labels):
        work.target_scale = 1.0
        _find_runs(work, samples)
        return tally.n_runs > 1
    tally.n_runs, tally.run_starts[1], tally.totals[0] = 1, n_rows, packed
    return _scale_targets(work)


@inline
def _scale_to(bound: float, n_bits: int) -> float:
    """The largest power of two that keeps `bound` below 2**n_bits. Scaling by it loses nothing."""
    exponent = n_bits + 1022 - (float_bits(bound) >> 52)
    return from_bits((1023 + max(min(exponent, 1023), -1022)) << 52)


@inline
def _weigh_rows(work: Work, samples: Ints) -> int:
    """List the rows and fill the layer of weights. Returns its sum."""
    tally, rows, layer = work.tally, work.rows, work.tally.amounts[0]
    n_rows, row_bits = tally.n_rows, tally.row_bits
    last, sums = samples[n_rows - 1], splat(0)
    for position in range(0, n_rows, WIDTH):
        inside = counting_from(position) < n_rows
        sample = where(inside, load(samples, position), last)
        store(rows, position, convert(row_of(sample), np.int32))
        packed = where(inside, (sample >> COUNT_SHIFT) << row_bits | 1, 0)
        store(layer, position, packed)
        sums += packed
    work.weight_scale = 1.0
    if not len(work.goal.weights):
        return total(sums)

    column, weights = locate_floats(work.goal.weights), splat(0.0)
    for position in range(0, n_rows, WIDTH):
        weight = where(counting_from(position) < n_rows, gather(rows, position, column), 0.0)
        store(layer, position, float_bits(weight))
        weights += weight
    scale = work.weight_scale = _scale_to(total(weights), min(_SUM_BITS - 1, 61 - row_bits))
    sums = splat(0)
    for position in range(0, n_rows, WIDTH):
        units = maximum(to_int(from_bits(load(layer, position)) * scale), 1)
        packed = where(counting_from(position) < n_rows, units << row_bits | 1, 0)
        store(layer, position, packed)
        sums += packed
    return total(sums)


@inline
def _find_runs(work: Work, samples: Ints) -> None:
    tally, layer = work.tally, work.tally.amounts[0]
    n_rows, position, run = tally.n_rows, 0, 0
    while position < n_rows:
        label, sums = label_of(samples[position]), splat(0)
        while True:
            same = (label_of(load(samples, position)) == label) & (counting_from(position) < n_rows)
            sums += where(same, load(layer, position), 0)
            if bits(same) != 2**WIDTH - 1:
                break
            position += WIDTH
        position += count_ones(bits(same))
        tally.totals[run], tally.run_starts[run + 1] = total(sums), position
        run += 1
    tally.n_runs = run


@inline
def _scale_targets(work: Work) -> bool:
    tally, rows = work.tally, work.rows
    n_rows, row_bits = tally.n_rows, tally.row_bits
    is_logarithmic = work.limits.criterion == ENTROPY or work.limits.criterion == POISSON
    reach, differ = 0.0, False
    for output in range(tally.n_layers - 1):
        column, layer = locate(work.goal.tallied, output), tally.amounts[1 + output]
        lows, highs = splat(np.inf), splat(-np.inf)
        for position in range(0, n_rows, WIDTH):
            target = gather(rows, position, column)
            store(layer, position, float_bits(target))
            lows, highs = minimum(lows, target), maximum(highs, target)
        low, high = lowest(lows), highest(highs)
        centre = work.centres[output] = 0.0 if is_logarithmic else low / 2 + high / 2
        reach, differ = max(reach, high - centre, centre - low), differ | (low < high)
    if not differ:
        return False

    scale = work.target_scale = _scale_to(reach, _SUM_BITS - bit_length(int(tally.weight)))
    for output in range(tally.n_layers - 1):
        weights, layer = tally.amounts[0], tally.amounts[1 + output]
        centre, sums = work.centres[output], splat(0)
        for position in range(0, n_rows, WIDTH):
            target = from_bits(load(layer, position)) - centre
            amount = to_int(target * scale * to_float(load(weights, position) >> row_bits))
            if is_logarithmic:
                # Poisson forbids a side that sums to zero, so no positive target may round to it.
                amount = maximum(amount, where((target > 0) & (counting_from(position) < n_rows), 1, 0))
            store(layer, position, amount)
            sums += amount
        tally.totals[1 + output] = total(sums)
    return True
