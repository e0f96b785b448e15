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
    float_bits,
    from_bits,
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
_SIGN = -(2**63)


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
    part: Part, node: int, cells: Ints, n_bins: int, first_feature: int, directions: Lanes, ahead: int
) -> tuple[Lanes, Lanes]:
    """Each feature's best gain, and twice its cut, plus one if missing values go left.

    Meanwhile the words that lie so far `ahead` are fetched from memory, for a later group.
    """
    # Compiled twice, the plain loop has all the registers to itself.
    if part.work.limits.is_plain:
        return _scan(part, node, cells, n_bins, first_feature, directions, ahead, True)
    return _scan(part, node, cells, n_bins, first_feature, directions, ahead, False)


@inline
def _scan(
    part: Part,
    node: int,
    cells: Ints,
    n_bins: int,
    first_feature: int,
    directions: Lanes,
    ahead: int,
    is_plain: bool,
) -> tuple[Lanes, Lanes]:
    work = part.work
    units, limits, grown = work.units, work.limits, work.tree.nodes[node]
    count_bits, l2 = units.count_bits, units.l2
    counted, gradient = (1 << count_bits) - 1, float(grown["gradient"])
    fewest, most = limits.min_rows_leaf, (grown["tally"] & counted) - limits.min_rows_leaf
    hessian, least = (grown["tally"] >> count_bits) + 2 * l2, units.min_hessian + l2
    draws = limits.random_cuts and not is_plain
    only_cuts = _draw_cuts(part, node, cells, n_bins, first_feature) if draws else splat(0)
    missing_gradients, missing_tallies = read_bin(cells, 0)
    best, cuts = splat(0.0), splat(0)
    for missing_left in range(1 + (bits(missing_tallies != 0) != 0)):
        gradients, tallies = missing_gradients * missing_left, missing_tallies * missing_left
        codes = splat(missing_left)
        for cut in range(1, n_bins):
            prefetch(cells, ahead + cut * BIN)
            prefetch(cells, ahead + cut * BIN + WIDTH)
            more_gradients, more_tallies = read_bin(cells, cut)
            gradients, tallies, codes = gradients + more_gradients, tallies + more_tallies, codes + 2
            left, left_hessians = to_float(gradients), to_float(hessians_in(tallies, count_bits)) + l2
            right, right_hessians, counts = gradient - left, hessian - left_hessians, tallies & counted
            if is_plain:
                # The usual sum of two quotients, less a constant: one division, and no cancellation.
                contrast = left * right_hessians - right * left_hessians
                gains = contrast * contrast / (left_hessians * right_hessians)
            else:
                left_values, left_gains = best_value(units, grown, left, left_hessians)
                right_values, right_gains = best_value(units, grown, right, right_hessians)
                is_valid = ((right_values - left_values) * directions >= 0) & (left_values != right_values)
                is_valid &= (only_cuts == 0) | (only_cuts == cut)
                gains = where(is_valid, left_gains + right_gains, 0.0)
            # A limit that is broken lends its sign to the gain. Joining masks is slow without AVX-512.
            slack = (
                counts - fewest | most - counts | float_bits(minimum(left_hessians, right_hessians) - least)
            )
            gains = from_bits(float_bits(gains) | slack & _SIGN)
            cuts, best = where(gains > best, codes, cuts), maximum(best, gains)
    unsplit = best_value(units, grown, gradient, hessian - l2)[1]
    best = best / hessian - unsplit * (l2 / hessian) if is_plain else best - unsplit
    return where((cuts > 0) & (best > _NEGLIGIBLE * abs(unsplit)), best, 0.0), cuts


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
    gains, cuts = scan(part, node, cells, n_bins, first, load(work.limits.directions, first), ahead)
    gains = where(load(part.lanes, WIDTH) != 0, gains, 0.0)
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
