"""Fill histograms from rows, add up those of the shards, and subtract a child's from its parent's."""

from __future__ import annotations

import numpy as np

from weald.data.bins import GROUP_CELLS
from weald.grow.histogram.cells import BIN, PACKED_ROWS, add_row, unpack_cells
from weald.grow.histogram.state import LISTED_START, LISTED_STOP, NONE, Part, Work
from weald.runtime.arrays import Ints
from weald.runtime.instructions import prefetch
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import WIDTH, load, splat, store

ROWS_AHEAD = 24


@kernel
def fill_panel(part: Part) -> None:
    """Fill a panel of a shard's own histogram from its rows, or else of the node's from all the rows."""
    work = part.work
    bins, panel = work.bins, work.bins.panels[part.panel]
    if part.shard == NONE:
        histogram, first, last = (
            work.histograms[work.tree.nodes[work.step.filled]["histogram"]],
            0,
            len(work.shards),
        )
    else:
        histogram, first, last = work.shard_histograms[part.shard], part.shard, part.shard + 1
    for number in range(panel["first_group"], panel["last_group"]):
        start, stop = span_of(bins.groups[number])
        for position in range(start, stop, WIDTH):
            store(histogram, position, splat(0))
    for shard in range(first, last):
        start, stop = work.listed_extents[shard, LISTED_START], work.listed_extents[shard, LISTED_STOP]
        if not panel["width"]:
            _add_listed(work, start, stop, histogram)
        elif work.units.is_packed:
            for first_row in range(start, stop, PACKED_ROWS):
                _add_rows(work, panel, first_row, min(first_row + PACKED_ROWS, stop), part.packed, True)
                _unpack(work, panel, part.packed, histogram)
        else:
            cells = histogram[span_of(bins.groups[panel["first_group"]])[0] :]
            _add_rows(work, panel, start, stop, cells, False)


@inline
def span_of(group: np.void) -> tuple[int, int]:
    return 2 * group["first_cell"], 2 * (group["first_cell"] + group["n_cells"])


@inline
def _add_rows(work: Work, panel: np.void, start: int, stop: int, cells: Ints, is_packed: bool) -> None:
    by_row, row_bytes, width = work.bins.by_row[panel["start"] :], panel["row_bytes"], panel["width"]
    for position in range(start, stop):
        row, ahead = np.int64(work.listed[position]), np.int64(work.listed[position + ROWS_AHEAD])
        prefetch(by_row, ahead * row_bytes)
        prefetch(work.quantised, ahead if is_packed else 2 * ahead)
        if is_packed:
            add_row(by_row, row * row_bytes, width, cells, work.quantised[row])
        else:
            add_row(by_row, row * row_bytes, width, cells, load(work.quantised, 2 * row, 2))


@inline
def _unpack(work: Work, panel: np.void, packed: Ints, histogram: Ints) -> None:
    count_bits = work.units.count_bits
    for offset in range(panel["last_group"] - panel["first_group"]):
        start, stop = span_of(work.bins.groups[panel["first_group"] + offset])
        source = offset * GROUP_CELLS
        for position in range(start, stop, BIN):
            store(
                histogram,
                position,
                load(histogram, position, BIN) + unpack_cells(load(packed, source), count_bits),
            )
            store(packed, source, splat(0))
            source += WIDTH


@inline
def _add_listed(work: Work, start: int, stop: int, histogram: Ints) -> None:
    bins, listed = work.bins, work.listed
    for position in range(start, stop):
        prefetch(bins.row_starts, listed[position + ROWS_AHEAD])
        prefetch(bins.row_cells, bins.row_starts[listed[min(position + ROWS_AHEAD // 4, stop - 1)]])
        row = np.int64(listed[position])
        amount = load(work.quantised, 2 * row, 2)
        for index in range(bins.row_starts[row], bins.row_starts[row + 1]):
            place = 2 * bins.row_cells[index]
            store(histogram, place, load(histogram, place, 2) + amount)


@inline
def complete_group(work: Work, group: int) -> None:
    """Finish a group's cells for the filled node, and from them those of the derived one."""
    step, nodes = work.step, work.tree.nodes
    filled = work.histograms[nodes[step.filled]["histogram"]]
    start, stop = span_of(work.bins.groups[group])
    if len(work.shard_histograms):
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
