"""Score the waiting candidates, and keep the best."""

from __future__ import annotations

from weald.grow.deep.state import ABSOLUTE, POISSON, SQUARED, Work, count_channels
from weald.runtime.elementary import log
from weald.runtime.kernel import inline, run
from weald.runtime.lanes import (
    WIDTH,
    Lanes,
    counting_from,
    highest,
    load,
    lowest,
    maximum,
    minimum,
    splat,
    store,
    to_float,
    where,
)

FORBIDDEN = -1.0
TIE = 2.0**-32
"""Gains this close, relatively, differ by rounding alone."""
_INDEX_BITS, _ROW_BITS = 15, 30


@inline
def score_candidates(work: Work) -> None:
    tally, candidates, limits = work.tally, work.candidates, work.limits
    count, row_bits, weight = candidates.count, tally.row_bits, tally.weight
    min_rows, max_rows = limits.min_rows_leaf, tally.n_rows - limits.min_rows_leaf
    min_weight = limits.min_weight_fraction * work.tree.weight * work.weight_scale * (1 - TIE)
    if limits.criterion == ABSOLUTE:
        run(work.score_medians, work)
    best = splat(FORBIDDEN)
    for index in range(0, count, WIDTH):
        packed = load(candidates.left[0], index)
        for channel in range(1, tally.n_runs):
            packed += load(candidates.left[channel], index)
        left_rows, left = packed & ((1 << row_bits) - 1), to_float(packed >> row_bits)
        allowed = (counting_from(index) < count) & (left_rows >= min_rows) & (left_rows <= max_rows)
        allowed &= minimum(left, weight - left) >= min_weight
        if limits.criterion == SQUARED:
            gain = _squared_error_gain(work, index, left)
        elif limits.criterion == ABSOLUTE:
            gain = load(candidates.gains, index)
        else:
            gain = _deviance_gain(work, index, left)
        if candidates.direction and limits.criterion != ABSOLUTE:
            allowed &= _means_are_monotonic(work, index, left)
        gain = where(allowed, gain, FORBIDDEN)
        store(candidates.gains, index, gain)
        store(candidates.left_weights, index, packed)
        best = maximum(best, gain)
    gain = highest(best)
    if gain >= 0 and gain * candidates.credibility > work.split.merit * (1 + TIE):
        _keep_first_reaching(work, gain * (1 - TIE))
        work.split.gain, work.split.merit = gain, gain * candidates.credibility
    candidates.count = 0


@inline
def _channel_sums(work: Work, channel: int, index: int) -> tuple[Lanes, float]:
    """What some candidates send left of a channel, and its total. The sums of labels are weights."""
    tally = work.tally
    shift = tally.row_bits if tally.n_layers == 1 else 0
    return to_float(load(work.candidates.left[channel], index) >> shift), float(
        tally.totals[channel] >> shift
    )


@inline
def _squared_error_gain(work: Work, index: int, left: Lanes) -> Lanes:
    right, squares = work.tally.weight - left, splat(0.0)
    for channel in range(work.tally.n_layers > 1, count_channels(work.tally)):
        left_sum, whole_sum = _channel_sums(work, channel, index)
        # In this form a light side keeps its digits, and a cut ties exactly with its mirror image.
        surplus = left_sum * right - (whole_sum - left_sum) * left
        squares += surplus * surplus
    return squares / (left * right * work.tally.weight)


@inline
def _deviance_gain(work: Work, index: int, left: Lanes) -> Lanes:
    weight, gain, allowed = work.tally.weight, splat(0.0), splat(True)
    per_left, per_right = weight / left, weight / (weight - left)
    for channel in range(work.tally.n_layers > 1, count_channels(work.tally)):
        left_sum, whole_sum = _channel_sums(work, channel, index)
        right_sum, per_sum = whole_sum - left_sum, 1 / max(whole_sum, 1.0)
        # `log` is finite at zero, so an empty sum adds nothing.
        gain += left_sum * log(left_sum * per_left * per_sum) + right_sum * log(
            right_sum * per_right * per_sum
        )
        allowed &= (minimum(left_sum, right_sum) > 0) | (work.limits.criterion != POISSON)
    return where(allowed, maximum(splat(0.0), gain), FORBIDDEN)


@inline
def _means_are_monotonic(work: Work, index: int, left: Lanes) -> Lanes:
    # Channel 1 is the one numeric output, or the second of two classes.
    left_sum, whole_sum = _channel_sums(work, 1, index)
    right_sum, right = whole_sum - left_sum, work.tally.weight - left
    centre, scale = work.centres[0], work.target_scale
    return is_monotonic(work, centre + left_sum / left / scale, centre + right_sum / right / scale)


@inline
def is_monotonic(work: Work, left: Lanes, right: Lanes) -> Lanes:
    """Whether children that predict these values keep the constraints."""
    lower, upper = work.tree.bounds[work.node, 0], work.tree.bounds[work.node, 1]
    in_bounds = (minimum(left, right) >= lower) & (maximum(left, right) <= upper)
    return in_bounds & ((right - left) * work.candidates.direction >= 0)


@inline
def _keep_first_reaching(work: Work, gain: float) -> None:
    """Ties go to the column drawn first, then to the lowest cut, so that the order of rows never matters."""
    candidates, split = work.candidates, work.split
    row_mask, first = (1 << work.tally.row_bits) - 1, splat(2**62)
    for index in range(0, candidates.count, WIDTH):
        order = (
            load(candidates.segments, index) << _ROW_BITS | load(candidates.left_weights, index) & row_mask
        )
        order = order << _INDEX_BITS | counting_from(index)
        first = minimum(first, where(load(candidates.gains, index) >= gain, order, first))
    winner = lowest(first) & (2**_INDEX_BITS - 1)
    split.cut, split.left_weight = candidates.cuts[winner], candidates.left_weights[winner]
    segment = candidates.segments[winner]
    split.tag, split.key_start = candidates.tags[segment], candidates.key_starts[segment]
