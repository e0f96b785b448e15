"""Turn gradients and hessians into integers, on scales chosen for each tree so that no sum can overflow.

*Fine* rows take two words. Their scale follows from the sum of magnitudes, so that a sum keeps about as many
digits as in float64, however skewed the gradients or weights are. *Packed* rows fit one word, which is added
half again as fast. They serve large tables, for as long as no row is far larger than the mean and few
are small enough to vanish.
"""

from __future__ import annotations

import numpy as np

from weald.grow.gradients import STRIPE
from weald.grow.histogram.cells import PACKED_BITS, interleave, pack_rows
from weald.grow.histogram.state import Part, Work, count_of
from weald.runtime.crew import share
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import (
    WIDTH,
    float_bits,
    from_bits,
    highest,
    lane,
    load,
    maximum,
    splat,
    store,
    to_int,
    total,
    where,
)
from weald.runtime.masks import chosen_by

# Sums below 2**51 convert to float64 exactly and quickly.
_SUM_BITS = 50
# Beside tiny hessians, the L2 term must stay small enough for the search to take its cube.
_L2_BITS = 200
# So a row of the mean size is rounded by less than 2%, and most by far less.
_MOST_SKEW_TO_PACK = 128
# Some gradients are near zero by chance. More than this are a group of light or quiet rows, which would not learn.
_MOST_SHARE_LOST = 1 / 64
# Sums come first and maxima last, so that stripes can be merged by slices.
_GRADIENTS, _HESSIANS, _WEIGHTS, _SQUARES, _LOST, LARGEST_GRADIENT, _LARGEST_HESSIAN = range(7)


@kernel
def quantise(part: Part) -> None:
    work = part.work
    rows, units, slot = work.rows, work.units, work.step.slot
    gradient_scale, hessian_scale, count_bits = units.gradient_scale, units.hessian_scale, units.count_bits
    has_hessians, has_weights, is_packed = work.limits.uses_hessians, len(rows.weights) > 0, units.is_packed
    gradients, hessians = rows.gradients[slot], rows.hessians[slot] if has_hessians else rows.gradients[slot]
    gradient_sum = tally_sum = splat(0)
    for stripe in range(part.start, part.stop, STRIPE):
        size_sum = hessian_sum = weight_sum = squares = largest_size = largest_hessian = lost = splat(0.0)
        for row in range(stripe, min(stripe + STRIPE, part.stop), WIDTH):
            in_bag = chosen_by(rows.in_bag[row >> 6] >> (row & 63), WIDTH)
            weight = where(in_bag, load(rows.weights, row) if has_weights else splat(1.0), 0.0)
            gradient = where(in_bag, load(gradients, row) * weight, 0.0)
            hessian = where(in_bag, load(hessians, row) * weight, 0.0) if has_hessians else weight
            size, scaled = maximum(gradient, 0.0 - gradient), gradient * gradient_scale
            size_sum, hessian_sum, weight_sum = size_sum + size, hessian_sum + hessian, weight_sum + weight
            largest_size, largest_hessian = maximum(largest_size, size), maximum(largest_hessian, hessian)
            squares += scaled * scaled
            # Every row keeps a unit of hessian, so that no leaf divides by zero.
            whole_gradient, whole_hessian = to_int(scaled), maximum(to_int(hessian * hessian_scale), 1)
            tally = where(in_bag, whole_hessian << count_bits | 1, 0)
            gradient_sum, tally_sum = gradient_sum + whole_gradient, tally_sum + tally
            if is_packed:
                lost += where((whole_gradient == 0) & (size > 0), 1.0, 0.0)
                store(work.quantised, row, pack_rows(whole_gradient, whole_hessian))
            else:
                store(work.quantised, 2 * row, interleave(whole_gradient, tally))
        sums = work.stripe_sums[stripe // STRIPE]
        sums[_GRADIENTS], sums[_HESSIANS] = total(size_sum), total(hessian_sum)
        sums[_WEIGHTS], sums[_SQUARES], sums[_LOST] = total(weight_sum), total(squares), total(lost)
        sums[LARGEST_GRADIENT], sums[_LARGEST_HESSIAN] = highest(largest_size), highest(largest_hessian)
    work.shard_sums[part.number, 0], work.shard_sums[part.number, 1] = total(gradient_sum), total(tally_sum)


@inline
def quantise_rows(work: Work) -> bool:
    """Set the rows' integers, the units and the root's sums. Returns whether the gradients were all finite."""
    units, root, guess = work.units, work.tree.nodes[0], work.units.last_scales[work.step.slot]
    # From 2**25 rows, the packed hessians of them all would not fit above their count.
    may_pack = work.limits.may_pack and 2 * units.count_bits + PACKED_BITS < 64
    while True:
        units.gradient_scale, units.hessian_scale, units.is_packed = guess[0], guess[1], guess[2] > 0
        share(work.crew, work.quantise, work.shards)
        sums = largest = splat(0.0)
        for stripe in range(len(work.stripe_sums)):
            sums, largest = (
                sums + load(work.stripe_sums[stripe], 0),
                maximum(largest, load(work.stripe_sums[stripe], 0)),
            )
        root["gradient"] = root["tally"] = 0
        for shard in range(len(work.shards)):
            root["gradient"] += work.shard_sums[shard, 0]
            root["tally"] += work.shard_sums[shard, 1]
        gradients, hessians = lane(sums, _GRADIENTS), lane(sums, _HESSIANS)
        if not gradients + hessians < np.inf:
            return False
        gradient, hessian = lane(largest, LARGEST_GRADIENT), lane(largest, _LARGEST_HESSIAN)
        n_rows = count_of(units, root["tally"])
        if units.gradient_scale == _scale_for(gradient, PACKED_BITS):
            may_pack &= lane(sums, _LOST) <= _MOST_SHARE_LOST * n_rows
        least_sum = n_rows / _MOST_SKEW_TO_PACK
        guess[2] = may_pack and gradient * least_sum <= gradients and hessian * least_sum <= hessians
        if guess[2]:
            guess[0], guess[1] = _scale_for(gradient, PACKED_BITS), _scale_for(hessian, PACKED_BITS)
        else:
            guess[0] = _scale_for(gradients, _SUM_BITS)
            guess[1] = _scale_for(hessians, min(_SUM_BITS, 62 - units.count_bits))
        guess[1] = min(guess[1], _scale_for(work.limits.l2, _L2_BITS))
        if (guess[0], guess[1], guess[2] > 0) == (units.gradient_scale, units.hessian_scale, units.is_packed):
            _convert_limits(work, lane(sums, _WEIGHTS), lane(sums, _SQUARES))
            return True


@inline
def _scale_for(amount: float, n_bits: int) -> float:
    """The power of two that brings the amount to just under `2**n_bits`."""
    # Log loss has gradients just under one and hessians just under a quarter, which must not waver.
    exponent = (float_bits(amount * 1.001) >> 52) - 1022
    return from_bits((min(n_bits - exponent, 1000) + 1023) << 52)


@inline
def _convert_limits(work: Work, weight: float, squares: float) -> None:
    units, limits, root = work.units, work.limits, work.tree.nodes[0]
    hessian, per_hessian = (
        float(root["tally"] >> units.count_bits),
        units.gradient_scale / units.hessian_scale,
    )
    units.weight_scale = _scale_for(weight, 62)
    units.l1, units.l2 = limits.l1 * units.gradient_scale, limits.l2 * units.hessian_scale
    units.min_hessian = max(limits.min_hessian * units.hessian_scale, limits.min_hessian_share * hessian)
    units.min_gain = limits.min_gain_share * hessian * per_hessian * per_hessian
    gradient = float(root["gradient"])
    units.noise = max(squares - gradient * gradient / count_of(units, root["tally"]), 0.0) / hessian
