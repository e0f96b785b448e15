"""Fill histograms from rows, add up those of the shards, and subtract a child's from its parent's."""

from __future__ import annotations

import numpy as np

from weald.data.layout import GROUP_CELLS, PANEL_LANES
from weald.grow.histogram.cells import BIN, PACKED_ROWS, add_row, unpack_cells
from weald.grow.histogram.state import BELOW, BY_SHARDS, LISTED_START, LISTED_STOP, NONE, Part, Work
from weald.runtime.arrays import Ints
from weald.runtime.instructions import prefetch
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import WIDTH, load, splat, store

ROWS_AHEAD = 48
# Picking lanes out costs half as much again for each.
_MOST_LIVE_TO_PICK = 0.65


@kernel
def fill_strip(part: Part) -> None:
    """Fill a strip of a shard's own histogram from its rows, or else of the node's from all the rows."""
    work = part.work
    bins, strip = work.bins, part.strips[part.strip]
    if work.step.filler == BY_SHARDS:
        histogram, first, last = work.shard_histograms[part.number], part.number, part.number + 1
    else:
        histogram = work.histograms[work.tree.nodes[work.step.filled]["histogram"]]
        first, last = 0, len(work.shards)
    is_packed, n_held, is_first = work.units.is_packed, 0, True
    # Packed cells overwrite the groups of the lanes when they are first unpacked.
    for number in range(strip["first_group"] + is_packed * _count_lane_groups(strip), strip["last_group"]):
        start, stop = span_of(bins.groups[number])
        for position in range(start, stop, WIDTH):
            store(histogram, position, splat(0))
    n_live = _list_live_lanes(part, strip) if work.limits.skips_features else strip["n_lanes"]
    for shard in range(first, last):
        start, stop = work.listed_extents[shard, LISTED_START], work.listed_extents[shard, LISTED_STOP]
        if not strip["n_lanes"]:
            _add_listed(work, strip, start, stop, histogram)
            continue
        for position in range(start, min(start + ROWS_AHEAD, stop)):
            prefetch(bins.by_row, strip["start"] + work.listed[position] * strip["row_bytes"])
        if not is_packed:
            _add_rows(
                part, n_live, start, stop, histogram[span_of(bins.groups[strip["first_group"]])[0] :], False
            )
        while is_packed:
            n_taken = min(stop - start, PACKED_ROWS - n_held)
            _add_rows(part, n_live, start, start + n_taken, part.packed, True)
            start, n_held = start + n_taken, n_held + n_taken
            if start < stop or shard == last - 1:
                _unpack(work, strip, part.packed, histogram, is_first)
                n_held, is_first = 0, False
            if start == stop:
                break
    if strip["n_lanes"]:
        _unload_carried(work, strip, histogram)


@inline
def _count_lane_groups(strip: np.void) -> int:
    return (strip["n_lanes"] + WIDTH - 1) // WIDTH


@inline
def span_of(group: np.void) -> tuple[int, int]:
    return 2 * group["first_cell"], 2 * (group["first_cell"] + group["n_cells"])


@inline
def _list_live_lanes(part: Part, strip: np.void) -> int:
    """List the lanes that hold any feature still eligible, and after them where their cells begin."""
    live, count = 0, 0
    for place in range(strip["first_group"] * WIDTH, strip["last_group"] * WIDTH if strip["n_lanes"] else 0):
        live |= part.work.eligible[BELOW, place] << part.work.bins.features[place]["lane"]
    for lane in range(strip["n_lanes"]):
        part.lanes[count], part.lanes[PANEL_LANES + count] = lane, lane // WIDTH * GROUP_CELLS + lane % WIDTH
        count += live >> strip["first_lane"] + lane & 1
    return count


@inline
def _add_rows(part: Part, n_live: int, start: int, stop: int, cells: Ints, is_packed: bool) -> None:
    work, strip = part.work, part.strips[part.strip]
    by_row, row_bytes, n_lanes = work.bins.by_row[strip["start"] :], strip["row_bytes"], strip["n_lanes"]
    takes_all = n_live > int(_MOST_LIVE_TO_PICK * n_lanes)
    for position in range(start, stop):
        row, ahead = np.int64(work.listed[position]), np.int64(work.listed[position + ROWS_AHEAD])
        prefetch(by_row, ahead * row_bytes)
        prefetch(work.quantised, ahead if is_packed else 2 * ahead)
        if not is_packed:
            add_row(by_row, row * row_bytes, n_lanes, cells, load(work.quantised, 2 * row, 2))
        elif takes_all:
            add_row(by_row, row * row_bytes, n_lanes, cells, work.quantised[row])
        else:
            amount, numbers = work.quantised[row], by_row[row * row_bytes :]
            for index in range(n_live):
                cells[part.lanes[PANEL_LANES + index] + WIDTH * numbers[part.lanes[index]]] += amount


@inline
def _unload_carried(work: Work, strip: np.void, histogram: Ints) -> None:
    """Sum each lane's cells by their leading digit, then fold that digit away for the next feature."""
    features, first = work.bins.features, strip["first_group"] * WIDTH
    for place in range(first + _count_lane_groups(strip) * WIDTH, strip["last_group"] * WIDTH):
        feature = features[place]
        joint, place_value = (
            histogram[2 * features[first + feature["lane"] - strip["first_lane"]]["first_cell"] :],
            feature["place_value"],
        )
        for digit in range(feature["n_bins"]):
            cell = splat(0, 2)
            for rest in range(place_value):
                amount = load(joint, (digit * place_value + rest) * BIN, 2)
                cell += amount
                if digit:
                    store(joint, rest * BIN, load(joint, rest * BIN, 2) + amount)
            store(histogram, 2 * feature["first_cell"] + digit * BIN, cell)


@inline
def _unpack(work: Work, strip: np.void, packed: Ints, histogram: Ints, is_first: bool) -> None:
    count_bits = work.units.count_bits
    for offset in range(_count_lane_groups(strip)):
        start, stop = span_of(work.bins.groups[strip["first_group"] + offset])
        source = offset * GROUP_CELLS
        for position in range(start, stop, BIN):
            cells = unpack_cells(load(packed, source), count_bits)
            store(histogram, position, cells if is_first else cells + load(histogram, position, BIN))
            store(packed, source, splat(0))
            source += WIDTH


@inline
def _add_listed(work: Work, strip: np.void, start: int, stop: int, histogram: Ints) -> None:
    bins, listed = work.bins, work.listed
    first, last = (
        span_of(bins.groups[strip["first_group"]])[0],
        span_of(bins.groups[strip["last_group"] - 1])[1],
    )
    for position in range(start, stop):
        prefetch(bins.row_starts, listed[position + ROWS_AHEAD])
        prefetch(work.quantised, 2 * listed[position + ROWS_AHEAD])
        prefetch(bins.row_cells, bins.row_starts[listed[min(position + ROWS_AHEAD // 4, stop - 1)]])
        row = np.int64(listed[position])
        amount = load(work.quantised, 2 * row, 2)
        for index in range(bins.row_starts[row], bins.row_starts[row + 1]):
            place = 2 * bins.row_cells[index]
            if place >= last:
                break
            if place >= first:
                store(histogram, place, load(histogram, place, 2) + amount)


@inline
def complete_group(work: Work, group: int) -> None:
    """Finish a group's cells for the filled node, and from them those of the derived one."""
    step, nodes = work.step, work.tree.nodes
    filled = work.histograms[nodes[step.filled]["histogram"]]
    start, stop = span_of(work.bins.groups[group])
    if step.filler == BY_SHARDS:
        for position in range(start, stop, WIDTH):
            cells = load(work.shard_histograms[0], position)
            for shard in range(1, len(work.shard_histograms)):
                cells += load(work.shard_histograms[shard], position)
            store(filled, position, cells)
    if work.bins.features[group * WIDTH]["default_bin"] >= 0:
        _fill_default_bins(work, group, filled)
    if step.derived != NONE:
        derived = work.histograms[nodes[step.derived]["histogram"]]
        for position in range(start, stop, WIDTH):
            store(derived, position, load(derived, position) - load(filled, position))


@inline
def _fill_default_bins(work: Work, group: int, histogram: Ints) -> None:
    node = work.tree.nodes[work.step.filled]
    for place in range(group * WIDTH, (group + 1) * WIDTH):
        feature = work.bins.features[place]
        if feature["n_bins"]:
            gradient, tally = sum_bins(histogram, feature, 0, feature["n_bins"])
            position = 2 * (feature["first_cell"] + feature["default_bin"] * feature["step"])
            histogram[position] += node["gradient"] - gradient
            histogram[position + 1] += node["tally"] - tally


@inline
def sum_bins(histogram: Ints, feature: np.void, start: int, stop: int) -> tuple[int, int]:
    cells, step, gradient, tally = histogram[2 * feature["first_cell"] :], 2 * feature["step"], 0, 0
    for number in range(start, stop):
        gradient += cells[number * step]
        tally += cells[number * step + 1]
    return gradient, tally
