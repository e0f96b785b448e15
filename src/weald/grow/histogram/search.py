"""Find a node's best split in its histogram, eight features at a time."""

from __future__ import annotations

import numpy as np

from weald.grow.histogram.cells import BIN, hessians_in, read_bin
from weald.grow.histogram.fill import sum_bins
from weald.grow.histogram.state import FOUND_SPACING, Part, Units, Work, count_of, node_of
from weald.runtime.arrays import Ints
from weald.runtime.instructions import prefetch
from weald.runtime.kernel import inline, run
from weald.runtime.lanes import (
    WIDTH,
    Lanes,
    bits,
    highest,
    lane,
    load,
    maximum,
    minimum,
    splat,
    to_float,
    where,
)
from weald.runtime.random import random_below, random_bits

# A gain that is this small a part of what the node gains without a split is rounding error.
_NEGLIGIBLE = 2.0**-44
_MARGIN = 2.0**-40


@inline
def best_value(units: Units, node: np.void, gradient: Lanes, hessian: Lanes) -> tuple[Lanes, Lanes]:
    """The value within a node's bounds that suits some of its rows best, and twice the loss that it saves.

    The hessian includes the L2 term.
    """
    pull = minimum(maximum(gradient, -units.l1), units.l1) - gradient
    value = minimum(maximum(pull / hessian, node["lower"]), node["upper"])
    return value, value * (2 * pull - hessian * value)


@inline
def scan(
    part: Part, side: int, cells: Ints, n_bins: int, first_feature: int, is_eligible: Lanes, ahead: int
) -> tuple[Lanes, Lanes]:
    """Each feature's best gain, and twice its cut, plus one if missing values go left.

    Cuts that cannot match the best so far are passed over. Meanwhile the words that lie so far `ahead` are
    fetched from memory, for a later group.
    """
    work, node = part.work, node_of(part.work.step, side)
    units, limits, grown = work.units, work.limits, work.tree.nodes[node]
    count_bits, is_plain, l2 = units.count_bits, limits.is_plain, units.l2
    counted, gradient = (1 << count_bits) - 1, float(grown["gradient"])
    fewest, n_spare = limits.min_rows_leaf, (grown["tally"] & counted) - 2 * limits.min_rows_leaf
    hessian, least = (grown["tally"] >> count_bits) + 2 * l2, units.min_hessian + l2
    only_cuts = _draw_cuts(part, node, cells, n_bins, first_feature) if limits.random_cuts else splat(0)
    unsplit = best_value(units, grown, gradient, hessian - l2)[1]
    # To gain `x`, a cut's contrast must reach `x * slope + offset`. Both err low, to allow for rounding.
    slope = hessian * (1 - _MARGIN)
    offset = (unsplit - _MARGIN * abs(unsplit)) * hessian - gradient * gradient * (1 + _MARGIN)
    bar = where(is_eligible, work.found[FOUND_SPACING * part.number + side]["gain"] * slope + offset, np.inf)
    missing_gradients, missing_tallies = read_bin(cells, 0)
    best, cuts = splat(0.0), splat(0)
    for missing_left in range(1 + (bits(is_eligible & (missing_tallies != 0)) != 0)):
        # Too few rows on the left wrap round to look like too many.
        gradients, tallies = missing_gradients * missing_left, missing_tallies * missing_left - fewest
        for cut in range(1, n_bins):
            prefetch(cells, ahead + cut * BIN)
            prefetch(cells, ahead + cut * BIN + WIDTH)
            more_gradients, more_tallies = read_bin(cells, cut)
            gradients, tallies = gradients + more_gradients, tallies + more_tallies
            left, left_hessians = to_float(gradients), to_float(hessians_in(tallies, count_bits)) + l2
            right, right_hessians = gradient - left, hessian - left_hessians
            # The contrast is the usual sum of two quotients, less a constant: one division, and no cancellation.
            difference = left * right_hessians - right * left_hessians
            dividend, divisor = difference * difference, left_hessians * right_hessians
            has_rows = tallies & counted <= n_spare
            if not bits(has_rows & (dividend > bar * divisor)):
                continue
            is_valid = is_eligible & has_rows & (minimum(left_hessians, right_hessians) >= least)
            if is_plain:
                gains = dividend / (divisor * hessian) - unsplit * (l2 / hessian)
            else:
                left_values, left_gains = best_value(units, grown, left, left_hessians)
                right_values, right_gains = best_value(units, grown, right, right_hessians)
                is_valid &= (right_values - left_values) * load(limits.directions, first_feature) >= 0
                is_valid &= (left_values != right_values) & ((only_cuts == 0) | (only_cuts == cut))
                gains = left_gains + right_gains - unsplit
            cuts = where(is_valid & (gains > best), 2 * cut + missing_left, cuts)
            best = maximum(best, where(is_valid, gains, 0.0))
            bar = maximum(bar, highest(best) * slope + offset)
    return where(best > _NEGLIGIBLE * abs(unsplit), best, 0.0), cuts


@inline
def _draw_cuts(part: Part, node: int, cells: Ints, n_bins: int, first_feature: int) -> Lanes:
    """A cut for each feature, drawn from those that leave enough rows on both sides."""
    work = part.work
    counted, fewest = (1 << work.units.count_bits) - 1, work.limits.min_rows_leaf
    most = (work.tree.nodes[node]["tally"] & counted) - fewest
    counts, first, stop = splat(0), splat(1), splat(1)
    for cut in range(1, n_bins):
        counts += read_bin(cells, cut)[1] & counted
        first += where(counts < fewest, 1, 0)
        stop += where(counts <= most, 1, 0)
    seed = random_bits(work.step.seed, 2 * node + 1)
    for offset in range(WIDTH):
        n_choices = max(lane(stop - first, offset), 1)
        part.lanes[offset] = lane(first, offset) + random_below(seed, first_feature + offset, n_choices)
    return load(part.lanes, 0)


@inline
def search_group(part: Part, group: int, side: int, ahead: int) -> None:
    work = part.work
    node, first = node_of(work.step, side), group * WIDTH
    histogram, eligible = work.histograms[work.tree.nodes[node]["histogram"]], work.eligible[side]
    n_bins = 0
    for place in range(first, first + WIDTH):
        feature = work.bins.features[place]
        part.lanes[place - first + WIDTH] = eligible[place] and not feature["is_category"]
        if eligible[place] and feature["is_category"]:
            part.side, part.feature = side, place
            run(work.search_category, part)
        elif eligible[place]:
            n_bins = max(n_bins, feature["n_bins"])
    if not n_bins:
        return
    cells = histogram[2 * work.bins.groups[group]["first_cell"] :]
    gains, cuts = scan(part, side, cells, n_bins, first, load(part.lanes, WIDTH) != 0, ahead)
    found, gain = work.found[FOUND_SPACING * part.number + side], highest(gains)
    for offset in range(WIDTH):
        if lane(gains, offset) == gain and is_better(work, gain, first + offset, found):
            found["gain"], found["feature"] = gain, first + offset
            found["cut"], found["missing_left"] = lane(cuts, offset) >> 1, lane(cuts, offset) & 1


@inline
def is_better(work: Work, gain: float, feature: int, rival: np.void) -> bool:
    """Ties go to the earlier column, whoever searched it."""
    if gain != rival["gain"] or gain <= 0:
        return gain > rival["gain"]
    return work.bins.features[feature]["column"] < work.bins.features[rival["feature"]]["column"]


@inline
def describe_split(work: Work, node: np.void, split: np.void) -> None:
    """Sum the left side of a split of numbers."""
    histogram, feature = work.histograms[node["histogram"]], work.bins.features[split["feature"]]
    split["gradient"], split["tally"] = sum_bins(
        histogram, feature, 1 - split["missing_left"], split["cut"] + 1
    )
    missing = histogram[2 * feature["first_cell"] + 1]
    if not missing:
        split["missing_left"] = is_left_heavier(work, node, split)
    elif not split["missing_left"] and split["tally"] + missing == node["tally"]:
        split["cut"] = feature["n_bins"] - 1


@inline
def is_left_heavier(work: Work, node: np.void, split: np.void) -> bool:
    left, right = split["tally"], node["tally"] - split["tally"]
    if len(work.rows.weights):
        return left > right
    return count_of(work.units, left) > count_of(work.units, right)
