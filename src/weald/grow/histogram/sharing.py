"""How threads share a histogram. No choice made here changes a tree.

Each *searcher* owns a run of groups, whose cells so stay in its core's cache, and fills them from all of a
node's rows. For a large node, *shards* share the rows more evenly. But each fills a histogram of its own,
and sending that to the searchers takes as long as adding thousands of rows.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from weald.data.bins import Bins
from weald.grow.histogram.state import STRIP, Strips
from weald.runtime.arrays import Ints
from weald.runtime.lanes import WIDTH

# Searching fewer cells than this takes no longer than handing them to another thread.
_CELLS_WORTH_A_SEARCHER = 1024
# What else takes as long as so many additions to a cell: fetching a row, and sending a cell to another core.
_ADDITIONS_FOR_A_ROW, _ADDITIONS_FOR_A_CELL = 4, 8


def cut_strips(bins: Bins, first_group: int, last_group: int) -> Strips:
    """The pieces of the panels that hold these groups."""
    strips = []
    for first, last, n_lanes, start, row_bytes in bins.panels.tolist():
        own = range(max(first, first_group), min(last, last_group))
        if own:
            lanes = range(n_lanes)[WIDTH * (own.start - first) : WIDTH * (own.stop - first)]
            strips.append((own.start, own.stop, lanes.start, len(lanes), start + lanes.start, row_bytes))
    return np.array(strips, STRIP)


def share_groups(bins: Bins, n_threads: int) -> list[Strips]:
    """Runs of groups of about equal cost, for as many searchers as are worth having."""
    features = bins.features.reshape(-1, WIDTH)
    # The levels of a category are searched apart from the rest of its group.
    costs = bins.groups["n_cells"] + WIDTH * (features["n_bins"] * features["is_category"]).sum(axis=1) + 64
    # A typical node has a sixteenth of the listed cells to add.
    costs += (features["stop"] - features["start"]).clip(0).sum(axis=1) // 16
    starts, ends = _possible_starts(bins), np.cumsum(costs)
    middles = (ends - costs)[starts] + np.add.reduceat(costs, starts) / 2
    n_searchers = min(n_threads, max(ends[-1] // _CELLS_WORTH_A_SEARCHER, 1))
    firsts = starts[np.diff(middles * n_searchers // ends[-1], prepend=-1) > 0]
    if ends[-1] - np.add.reduceat(costs, firsts).max() < _CELLS_WORTH_A_SEARCHER:
        firsts = firsts[:1]
    return [cut_strips(bins, *run) for run in pairwise([*firsts.tolist(), len(costs)])]


def _possible_starts(bins: Bins) -> Ints:
    """The groups that a searcher can begin with. Carried features must stay with their lanes."""
    is_possible = np.ones(len(bins.groups), bool)
    for first, last, n_lanes, *_ in bins.panels.tolist():
        carried = bins.features[(first - -n_lanes // WIDTH) * WIDTH : last * WIDTH]
        if n_lanes and len(carried):
            is_possible[first + carried["lane"][0] // WIDTH + 1 : last] = False
    return np.flatnonzero(is_possible)


def fewest_rows_for_shards(bins: Bins, searchers: list[Strips], n_shards: int) -> int:
    """From how many rows a node is filled sooner by the shards."""

    def additions_for_a_row(strips: Strips) -> float:
        n_listed = len(bins.row_cells) / bins.n_rows * (strips["n_lanes"][-1] == 0)
        return strips["n_lanes"].sum() + n_listed + _ADDITIONS_FOR_A_ROW * len(strips)

    saved = max(map(additions_for_a_row, searchers)) - additions_for_a_row(bins.panels) / n_shards
    sending = _ADDITIONS_FOR_A_CELL * bins.n_cells / len(searchers)
    return int(sending / saved) if saved > 0 else bins.n_rows + 1
