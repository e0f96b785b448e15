"""Fill histograms from rows, add up those of the shards, and subtract a child's from its parent's."""

from __future__ import annotations

import numpy as np

from weald.grow.histogram.state import LISTED_START, LISTED_STOP, NONE, Part, Work
from weald.runtime.arrays import Bytes, Int32s, Ints, ReadOnly
from weald.runtime.instructions import prefetch
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import WIDTH, Lanes, load, splat, store

ROWS_AHEAD = 24
# The integers that one bin of a group takes.
BIN = 2 * WIDTH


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
    start, stop = span_of(bins.groups[panel["first_group"]])
    for shard in range(first, last):
        listed = work.listed[work.listed_extents[shard, LISTED_START] :]
        n_rows = work.listed_extents[shard, LISTED_STOP] - work.listed_extents[shard, LISTED_START]
        if panel["width"]:
            _add_bytes(work, panel, listed, n_rows, histogram[start:], stop - start)
        else:
            _add_listed(work, listed, n_rows, histogram)


@inline
def span_of(group: np.void) -> tuple[int, int]:
    return 2 * group["first_cell"], 2 * (group["first_cell"] + group["n_cells"])


@inline
def _add(cells: Ints, position: int, pair: Lanes) -> None:
    store(cells, position, load(cells, position, 2) + pair)


@inline
def _add_four(cells: Ints, first: int, row: ReadOnly[Bytes], offset: int, pair: Lanes) -> None:
    _add(cells, first + BIN * row[offset], pair)
    _add(cells, first + BIN * row[offset + 1] + 2, pair)
    _add(cells, first + BIN * row[offset + 2] + 4, pair)
    _add(cells, first + BIN * row[offset + 3] + 6, pair)


@inline
def _add_bytes(
    work: Work, panel: np.void, listed: ReadOnly[Int32s], n_rows: int, cells: Ints, group_length: int
) -> None:
    by_row, row_bytes, width = work.bins.by_row[panel["start"] :], panel["row_bytes"], panel["width"]
    for position in range(n_rows):
        ahead = np.int64(listed[position + ROWS_AHEAD])
        prefetch(by_row, ahead * row_bytes)
        prefetch(work.pairs, 2 * ahead)
        number = np.int64(listed[position])
        row, pair, first = by_row[number * row_bytes :], load(work.pairs, 2 * number, 2), 0
        for offset in range(0, width - WIDTH + 1, WIDTH):
            _add_four(cells, first, row, offset, pair)
            _add_four(cells, first + WIDTH, row, offset + 4, pair)
            first += group_length
        if width & 4:
            _add_four(cells, first, row, width & -WIDTH, pair)
            first += WIDTH
        for offset in range(width & 3):
            _add(cells, first + BIN * row[(width & -4) + offset] + 2 * offset, pair)


@inline
def _add_listed(work: Work, listed: ReadOnly[Int32s], n_rows: int, histogram: Ints) -> None:
    bins = work.bins
    for position in range(n_rows):
        prefetch(bins.row_starts, listed[position + ROWS_AHEAD])
        prefetch(bins.row_cells, bins.row_starts[listed[min(position + ROWS_AHEAD // 4, n_rows - 1)]])
        row = np.int64(listed[position])
        pair = load(work.pairs, 2 * row, 2)
        for index in range(bins.row_starts[row], bins.row_starts[row + 1]):
            _add(histogram, 2 * bins.row_cells[index], pair)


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
