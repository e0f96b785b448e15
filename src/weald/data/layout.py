"""Where each feature lies in a histogram, and in the bytes of a binned table.

A histogram is a row of cells, one for each bin of each feature. Features come in *groups* of eight, whose
cells for one bin lie side by side, so that the search for a split tries eight features at a time. Groups
come in *panels*, as many as can be filled within the cache, and a row has a byte for each *lane* of a panel.

A lane holds one feature, or *carries* several of few bins as the digits of one number: then one addition
counts a row for them all. Features of a sparse table, and categories with more levels than a byte holds,
are *listed*: they name the rows that are outside their default bin.
"""

from __future__ import annotations

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weald.data.edges import MAX_BINS, Edges
from weald.runtime.arrays import Ints
from weald.runtime.lanes import WIDTH
from weald.runtime.masks import whole_blocks
from weald.runtime.memory import round_up


def _record(names: str) -> np.dtype[Any]:
    return np.dtype([(name, "i8") for name in names.split()], align=True)


# Bin `b` of a feature is the cell `first_cell + b * step`, and adds `b * place_value` to the byte of its
# `lane`. Its own bytes, or its listed rows, are in `start:stop`. Places without a feature have no bins.
FEATURE = _record("column n_bins is_category first_cell step lane place_value default_bin start stop")
GROUP = _record("first_cell n_cells")
# A panel's groups are those of its lanes, then those of the features carried. Its bytes lie row by row from
# `start`. The panel of the listed features has no lanes.
PANEL = _record("first_group last_group n_lanes start row_bytes")
Features = Annotated[NDArray[Any], FEATURE, 1]
Groups = Annotated[NDArray[Any], GROUP, 1]
Panels = Annotated[NDArray[Any], PANEL, 1]

PANEL_LANES = 32
# How far apart the groups of a panel's lanes start.
GROUP_CELLS = (MAX_BINS + 1) * WIDTH
# With fewer rows, searching costs more than filling. So threads share narrow panels, and nothing is carried.
FEW_ROWS = 2**13


class Layout(NamedTuple):
    features: Features
    groups: Groups
    panels: Panels
    listed_places: Ints


def lay_out(edges: Edges, dense: Ints, listed: Ints, n_rows: int) -> Layout:
    """Place the columns that keep bytes and those that are listed, both given in falling order of bins."""
    n_bins = edges.n_bins
    is_small = n_rows < FEW_ROWS
    lanes = (
        [[column] for column in dense.tolist()] if is_small else _share_lanes(dense.tolist(), n_bins.tolist())
    )
    placed, lane_sizes, panels = _place_lanes(
        lanes, n_bins.tolist(), WIDTH if is_small else PANEL_LANES, n_rows
    )
    dense_places, dense_columns, lane_numbers, place_values = np.array(placed, np.int64).reshape(-1, 4).T

    # A category of very many levels has a group to itself, in which its cells are adjacent.
    spacing = WIDTH if edges.n_levels[listed].any() else 1
    listed_places = len(lane_sizes) + spacing * np.arange(len(listed))
    features = np.zeros(len(lane_sizes) + round_up(spacing * len(listed)), FEATURE)
    places, columns = np.append(dense_places, listed_places), np.append(dense_columns, listed)
    features["column"][places], features["n_bins"][places] = columns, n_bins[columns]
    features["is_category"][places] = edges.n_levels[columns] > 0
    features["step"], features["default_bin"] = WIDTH, -1
    features["step"][listed_places] = WIDTH // spacing
    features["lane"][dense_places], features["place_value"][dense_places] = lane_numbers, place_values
    features["start"][dense_places] = np.arange(len(dense)) * whole_blocks(n_rows)

    sizes = features["n_bins"] * features["step"]
    sizes[: len(lane_sizes)] = np.array(lane_sizes) * WIDTH
    groups = np.zeros(len(features) // WIDTH, GROUP)
    groups["n_cells"] = room = -(-sizes.reshape(-1, WIDTH).max(axis=1) // WIDTH) * WIDTH
    for first_group, _, n_lanes, *_ in panels:
        room[first_group : first_group + (n_lanes - 1) // WIDTH] = GROUP_CELLS
    groups["first_cell"] = np.cumsum(room) - room
    features["first_cell"] = (groups["first_cell"][:, None] + np.arange(WIDTH)).ravel()
    if len(listed):
        panels.append((len(lane_sizes) // WIDTH, len(groups), 0, 0, 0))
    return Layout(features, groups, np.array(panels, PANEL), listed_places)


def _share_lanes(columns: list[int], n_bins: list[int]) -> list[list[int]]:
    """Join the column of most bins with those of fewest, for as long as a byte holds them all."""
    lanes, first, last = [], 0, len(columns) - 1
    while first <= last:
        lane, size = [columns[first]], n_bins[columns[first]]
        while first < last and size * n_bins[columns[last]] <= MAX_BINS + 1:
            lane.append(columns[last])
            size, last = size * n_bins[columns[last]], last - 1
        lanes.append(lane)
        first += 1
    return lanes


def _place_lanes(
    lanes: list[list[int]], n_bins: list[int], panel_lanes: int, n_rows: int
) -> tuple[list[tuple[int, ...]], list[int], list[tuple[int, ...]]]:
    """Each column with its place, lane and place value; the bins that each place needs; and the panels."""
    placed: list[tuple[int, ...]] = []
    sizes: list[int] = []
    panels: list[tuple[int, ...]] = []
    start = 0
    for first in range(0, len(lanes), panel_lanes):
        own, first_place = lanes[first : first + panel_lanes], len(sizes)
        sizes += [math.prod(n_bins[column] for column in lane) for lane in own] + [0] * (-len(own) % WIDTH)
        for number, lane in enumerate(own):
            place_value = sizes[first_place + number]
            for column in lane:
                place_value //= n_bins[column]
                placed.append(
                    (len(sizes) if len(lane) > 1 else first_place + number, column, number, place_value)
                )
                sizes += [n_bins[column]] * (len(lane) > 1)
        sizes += [0] * (-len(sizes) % WIDTH)
        # Rows that never straddle a cache line are worth a little padding.
        padded = 1 << (len(own) - 1).bit_length()
        row_bytes = padded if padded <= 1.25 * len(own) else len(own)
        panels.append((first_place // WIDTH, len(sizes) // WIDTH, len(own), start, row_bytes))
        start += whole_blocks(n_rows) * row_bytes
    return placed, sizes, panels
