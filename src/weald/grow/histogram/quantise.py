"""Turn gradients and hessians into integers, as fine as they can be without any sum overflowing.

The scale follows from the sum of magnitudes and not from the largest one, so that a sum keeps about as many
digits as it would in float64, however skewed the gradients or weights are.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from weald.grow.gradients import STRIPE
from weald.grow.histogram.state import Part, Work
from weald.runtime.crew import share
from weald.runtime.instructions import Call, instruction
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import (
    WIDTH,
    LanesType,
    float_bits,
    from_bits,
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
GRADIENTS, HESSIANS, WEIGHTS, SQUARES = range(4)


@instruction(lambda first, second: LanesType(first.dtype, 2 * first.width))
def _interleave(call: Call, first: Any, second: Any) -> Any:
    order = [lane + side * WIDTH for lane in range(WIDTH) for side in (0, 1)]
    return call.builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), 2 * WIDTH)(order))


@kernel
def quantise(part: Part) -> None:
    work = part.work
    rows, units, slot = work.rows, work.units, work.step.slot
    gradient_scale, hessian_scale, count_bits = units.gradient_scale, units.hessian_scale, units.count_bits
    has_hessians, has_weights = work.limits.uses_hessians, len(rows.weights) > 0
    gradients, hessians = rows.gradients[slot], rows.hessians[slot] if has_hessians else rows.gradients[slot]
    gradient_sum, tally_sum = splat(0), splat(0)
    for stripe in range(part.start, part.stop, STRIPE):
        magnitude, hessian_sum, weight_sum, squares = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
        for row in range(stripe, min(stripe + STRIPE, part.stop), WIDTH):
            in_bag = chosen_by(rows.in_bag[row >> 6] >> (row & 63), WIDTH)
            weight = where(in_bag, load(rows.weights, row) if has_weights else splat(1.0), 0.0)
            gradient = where(in_bag, load(gradients, row) * weight, 0.0)
            hessian = where(in_bag, load(hessians, row) * weight, 0.0) if has_hessians else weight
            magnitude += maximum(gradient, 0.0 - gradient)
            hessian_sum += hessian
            weight_sum += weight
            scaled = gradient * gradient_scale
            squares += scaled * scaled
            # Every row keeps a unit of hessian, so that no leaf divides by zero.
            tally = where(in_bag, maximum(to_int(hessian * hessian_scale), 1) << count_bits | 1, 0)
            store(work.pairs, 2 * row, _interleave(to_int(scaled), tally))
            gradient_sum += to_int(scaled)
            tally_sum += tally
        sums = work.stripe_sums[stripe // STRIPE]
        sums[GRADIENTS], sums[HESSIANS] = total(magnitude), total(hessian_sum)
        sums[WEIGHTS], sums[SQUARES] = total(weight_sum), total(squares)
    work.shard_sums[part.number, 0], work.shard_sums[part.number, 1] = total(gradient_sum), total(tally_sum)


@inline
def quantise_rows(work: Work) -> bool:
    """Set the pairs, the units and the root's sums. Returns whether the gradients were all finite."""
    units, limits, root = work.units, work.limits, work.tree.nodes[0]
    scales, sums, is_settled = units.last_scales[work.step.slot], splat(0.0, 4), False
    while not is_settled:
        units.gradient_scale, units.hessian_scale = scales[GRADIENTS], scales[HESSIANS]
        share(work.crew, work.quantise, work.shards)
        sums = splat(0.0, 4)
        for stripe in range(len(work.stripe_sums)):
            sums += load(work.stripe_sums[stripe], 0, 4)
        store(scales, 0, sums)
        if not scales[GRADIENTS] + scales[HESSIANS] < np.inf:
            return False
        scales[GRADIENTS] = _scale_for(scales[GRADIENTS], _SUM_BITS)
        scales[HESSIANS] = _scale_for(scales[HESSIANS], min(_SUM_BITS, 62 - units.count_bits))
        is_settled = scales[GRADIENTS] == units.gradient_scale and scales[HESSIANS] == units.hessian_scale
    root["gradient"] = root["tally"] = 0
    for shard in range(len(work.shards)):
        root["gradient"] += work.shard_sums[shard, 0]
        root["tally"] += work.shard_sums[shard, 1]
    hessian, per_hessian = (
        float(root["tally"] >> units.count_bits),
        units.gradient_scale / units.hessian_scale,
    )
    units.weight_scale = _scale_for(scales[WEIGHTS], 62)
    units.l1, units.l2 = limits.l1 * units.gradient_scale, limits.l2 * units.hessian_scale
    units.min_hessian = max(limits.min_hessian * units.hessian_scale, limits.min_hessian_share * hessian)
    units.min_gain = limits.min_gain_share * hessian * per_hessian * per_hessian
    units.noise = max(scales[SQUARES] / hessian - (root["gradient"] / hessian) ** 2 * _per_row(work), 0.0)
    return True


@inline
def _per_row(work: Work) -> float:
    tally, count_bits = work.tree.nodes[0]["tally"], work.units.count_bits
    return (tally >> count_bits) / (tally & ((1 << count_bits) - 1))


@inline
def _scale_for(amount: float, n_bits: int) -> float:
    """A power of four that brings the amount just under `2**n_bits`."""
    exponent = (float_bits(amount) >> 52) - 1022
    return from_bits((min((n_bits - exponent) & -2, 1000) + 1023) << 52)
