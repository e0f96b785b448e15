"""Order a category's levels for one node, so that a cut in the order is a subset of them."""

from __future__ import annotations

import numpy as np

from weald.grow.histogram.cells import BIN
from weald.grow.histogram.search import is_better, is_left_heavier, scan
from weald.grow.histogram.state import FOUND_SPACING, Part, count_of, node_of
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import counting_from, lane, load, splat, store, where
from weald.runtime.sorting import Pairs, add_pair, sort_pairs

# A level with fewer rows in the node goes with the missing values, unless it could fill a leaf.
_RARE_ROWS = 10
# Each level's value is taken as if this many rows of the node's value had joined it.
_SMOOTHING_ROWS = 10.0
_NO_CREDIBILITY = 2.0**-20
_FEW_LEVELS, LEVELS_ABREAST = 256, 32
_ALL_BUT_SIGN = 2**63 - 1


@kernel
def search_category(part: Part) -> None:
    work, levels, ordered = part.work, part.levels, part.ordered
    node = node_of(work.step, part.side)
    credibility = _order_levels(part, node)
    gains, cuts = scan(part, part.side, ordered, levels.count + 1, part.feature, counting_from(0) == 0, 0)
    gain, found = credibility * lane(gains, 0), work.found[FOUND_SPACING * part.number + part.side]
    if not is_better(work, gain, part.feature, found):
        return
    found["gain"], found["feature"] = gain, part.feature
    found["cut"], found["missing_left"] = lane(cuts, 0) >> 1, lane(cuts, 0) & 1
    found["gradient"] = found["tally"] = 0
    for place in range(1 - found["missing_left"], found["cut"] + 1):
        found["gradient"] += ordered[place * BIN]
        found["tally"] += ordered[place * BIN + 1]
    if not ordered[1]:
        found["missing_left"] = is_left_heavier(work, work.tree.nodes[node], found)
    others = work.found_sets[2 * part.number + part.side]
    for word in range(len(others)):
        others[word] = 0
    start, stop = (found["cut"], levels.count) if found["missing_left"] else (0, found["cut"])
    for place in range(start, stop):
        others[levels.numbers[place] >> 6] |= 1 << (levels.numbers[place] & 63)


@inline
def _order_levels(part: Part, node: int) -> float:
    """Copy the cells of the levels in order. Returns the share of their spread that is more than noise.

    Ordering many levels by their gradients finds a gain in pure noise, so gains are scaled by that share.
    """
    work, levels, ordered = part.work, part.levels, part.ordered
    units, grown, feature = work.units, work.tree.nodes[node], work.bins.features[part.feature]
    cells, step = work.histograms[grown["histogram"]][2 * feature["first_cell"] :], 2 * feature["step"]
    hessian = grown["tally"] >> units.count_bits
    mean, smoothing = grown["gradient"] / hessian, _SMOOTHING_ROWS * hessian / count_of(units, grown["tally"])
    fewest, spread = min(_RARE_ROWS, work.limits.min_rows_leaf), 0.0
    levels.count, ordered[0], ordered[1] = 0, grown["gradient"], grown["tally"]
    for number in range(1, feature["n_bins"]):
        gradient, tally = cells[number * step], cells[number * step + 1]
        if count_of(units, tally) >= fewest:
            surplus = gradient - mean * (tally >> units.count_bits)
            add_pair(levels, surplus / ((tally >> units.count_bits) + smoothing), number)
            spread += surplus * surplus / (tally >> units.count_bits)
    if levels.count <= _FEW_LEVELS:
        _sort_few(levels)
    else:
        sort_pairs(levels)
    for place in range(levels.count):
        for half in range(2):
            ordered[(place + 1) * BIN + half] = cells[levels.numbers[place] * step + half]
            ordered[half] -= ordered[(place + 1) * BIN + half]
    if levels.count <= 2:
        return 1.0
    return max(_NO_CREDIBILITY, 1 - (levels.count - 2) * units.noise / spread) if spread > 0 else 1.0


@inline
def _sort_few(levels: Pairs) -> None:
    """Place each level by counting the smaller keys. Their last bits give way to its place, so that none tie.

    They are compared as integers, because other libraries can set the processor to read tiny floats as zero.
    """
    keys, numbers, places = levels.keys.view(np.int64), levels.spare_keys.view(np.int64), levels.spare_numbers
    for index in range(levels.count):
        key = keys[index] & -_FEW_LEVELS | index
        keys[index], numbers[index] = key ^ (key >> 63 & _ALL_BUT_SIGN), levels.numbers[index]
    for first in range(0, levels.count, LEVELS_ABREAST):
        own, n_smaller = load(keys, first, LEVELS_ABREAST), splat(0, LEVELS_ABREAST)
        for other in range(levels.count):
            n_smaller = where(keys[other] < own, n_smaller + 1, n_smaller)
        store(places, first, n_smaller)
    for index in range(levels.count):
        levels.numbers[places[index]] = numbers[index]
