"""Prepare a table for histograms. Bins serve any rows, target and weights, and any number of fits at once.

A histogram is a row of cells, one for each bin of each feature. Features come in groups of eight, whose
cells for one bin lie side by side, so that the search for a split tries eight features at a time. Groups
come in panels of as many as can be filled within the cache.

Most features keep a byte for each row. Those of a sparse table, and categories with more levels than a byte
holds, are *listed*: they name the rows that are outside their default bin.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from weald.data.edges import CELLS_WORTH_A_THREAD, MAX_BINS, Edges
from weald.data.table import Table
from weald.runtime.arrays import Bytes, Floats, Int32s, Ints, ReadOnly
from weald.runtime.cells import Columns, cell, locate
from weald.runtime.instructions import count_ones
from weald.runtime.kernel import kernel
from weald.runtime.lanes import WIDTH, bits, load, where
from weald.runtime.masks import whole_blocks
from weald.runtime.memory import aligned_empty
from weald.runtime.pool import map_tasks


def _record(*names: str) -> np.dtype[Any]:
    return np.dtype([(name, "i8") for name in names], align=True)


# Bin `b` of a feature is the cell `first_cell + b * step`. Its bytes, or its listed rows, are in `start:stop`.
# A group with fewer than eight features is filled up with features of no bins.
FEATURE = _record("column", "n_bins", "is_category", "first_cell", "step", "default_bin", "start", "stop")
GROUP = _record("first_cell", "n_cells")
# A panel's bytes lie row by row from `start`. The panel of the listed features has a `width` of zero.
PANEL = _record("first_group", "last_group", "width", "start", "row_bytes")
Features = Annotated[NDArray[Any], FEATURE, 1]
Groups = Annotated[NDArray[Any], GROUP, 1]
Panels = Annotated[NDArray[Any], PANEL, 1]

PANEL_WIDTH = 32
# How far apart the groups of a panel start.
GROUP_CELLS = (MAX_BINS + 1) * WIDTH
# With fewer rows than this, threads share the features and not the rows, and need narrow panels to do so.
FEW_ROWS = 2**13
_ROWS_IN_A_TILE = 128
_RULER = 16


class Bins(NamedTuple):
    n_rows: int
    n_cells: int
    cuts: Floats
    cut_starts: Ints
    features: Features
    groups: Groups
    panels: Panels
    by_column: Bytes
    by_row: Bytes
    listed_rows: Int32s
    listed_bins: Int32s
    row_starts: Ints
    row_cells: Ints


def bin_tables(edges: Edges, tables: Sequence[Table], n_threads: int) -> Bins:
    """Bin the rows of the tables, one table after another. They are all sparse or all dense."""
    n_rows, n_bins = sum(table.n_rows for table in tables), edges.n_bins
    columns = np.argsort(-n_bins, kind="stable")
    if tables[0].is_sparse:
        dense, listed = columns[:0], _list_sparse(edges, tables, columns)
    else:
        is_wide = n_bins[columns] > MAX_BINS + 1
        dense, listed = columns[~is_wide], _list_levels(tables, columns[is_wide])
    features, groups, panels = _lay_out(edges, dense, listed, n_rows)
    bins = Bins(
        n_rows,
        int(groups["first_cell"][-1] + groups["n_cells"][-1]),
        edges.cuts,
        edges.starts,
        features,
        groups,
        panels,
        aligned_empty(len(dense) * whole_blocks(n_rows), np.uint8),
        aligned_empty(whole_blocks(n_rows) * int(panels["row_bytes"].sum()), np.uint8),
        listed.rows,
        listed.bins,
        *_list_by_row(listed, features[-(-len(dense) // WIDTH) * WIDTH :], n_rows),
    )
    first_row = 0
    for table in tables if len(dense) else ():
        _fill_bytes(bins, _rulers(edges, dense), table, first_row, n_threads)
        first_row += table.n_rows
    return bins


class _Listed(NamedTuple):
    columns: Ints
    default_bins: Ints
    starts: Ints
    rows: Int32s
    bins: Int32s


def _list_sparse(edges: Edges, tables: Sequence[Table], columns: Ints) -> _Listed:
    matrix = tables[0].by_column if len(tables) == 1 else sparse.vstack([t.by_row for t in tables], "csc")
    is_used = np.diff(matrix.indptr)[columns] > 0
    is_used[0] = True
    columns = columns[is_used]
    matrix = matrix[:, columns]
    starts = matrix.indptr.astype(np.int64)
    bins, default_bins = np.empty(matrix.nnz, np.int32), np.empty(len(columns), np.int32)
    _bin_runs(edges.cuts, edges.starts, columns, matrix.data, starts, bins)
    _bin_runs(edges.cuts, edges.starts, columns, np.zeros(len(columns)), np.arange(len(starts)), default_bins)
    return _Listed(columns, default_bins.astype(np.int64), starts, matrix.indices.astype(np.int32), bins)


def _list_levels(tables: Sequence[Table], columns: Ints) -> _Listed:
    rows, bins = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
    for column in columns:
        codes = np.concatenate([table.column(column) for table in tables])
        rows.append(np.flatnonzero(codes >= 0).astype(np.int32))
        bins.append(codes[rows[-1]].astype(np.int32) + 1)
    starts = np.cumsum([len(part) for part in rows])
    return _Listed(columns, np.zeros_like(columns), starts, np.concatenate(rows), np.concatenate(bins))


def _list_by_row(listed: _Listed, features: Features, n_rows: int) -> tuple[Ints, Ints]:
    if not len(listed.columns):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    features, lengths = features[features["n_bins"] > 0], np.diff(listed.starts)
    cells = np.repeat(features["first_cell"], lengths) + listed.bins * np.repeat(features["step"], lengths)
    matrix = sparse.csc_array((cells, listed.rows, listed.starts), (n_rows, len(features))).tocsr()
    return matrix.indptr.astype(np.int64), matrix.data


def _lay_out(edges: Edges, dense: Ints, listed: _Listed, n_rows: int) -> tuple[Features, Groups, Panels]:
    n_dense_groups = -(-len(dense) // WIDTH)
    # A category of very many levels has a group to itself, in which its cells are adjacent.
    spacing = WIDTH if edges.n_levels[listed.columns].any() else 1
    listed_places = n_dense_groups * WIDTH + spacing * np.arange(len(listed.columns))
    places, columns = np.append(np.arange(len(dense)), listed_places), np.append(dense, listed.columns)
    features = np.zeros((places[-1] // WIDTH + 1) * WIDTH, FEATURE)
    features["column"][places], features["n_bins"][places] = columns, edges.n_bins[columns]
    features["is_category"][places], features["step"] = edges.n_levels[columns] > 0, WIDTH
    features["start"][places] = np.append(np.arange(len(dense)) * whole_blocks(n_rows), listed.starts[:-1])
    features["stop"][listed_places] = listed.starts[1:]
    features["default_bin"] = -1
    features["default_bin"][listed_places], features["step"][listed_places] = (
        listed.default_bins,
        WIDTH // spacing,
    )

    groups, widest = np.zeros(len(features) // WIDTH, GROUP), features[::WIDTH]
    groups["n_cells"] = -(-widest["n_bins"] * widest["step"] // WIDTH) * WIDTH
    room, panels, start = groups["n_cells"].copy(), [], 0
    panel_width = WIDTH if n_rows < FEW_ROWS else PANEL_WIDTH
    for first in range(0, len(dense), panel_width):
        width = min(panel_width, len(dense) - first)
        first_group, last_group = first // WIDTH, -(-(first + width) // WIDTH)
        room[first_group : last_group - 1] = GROUP_CELLS
        # Rows that never straddle a cache line are worth a little padding.
        padded = 1 << (width - 1).bit_length()
        panels.append((first_group, last_group, width, start, padded if padded <= 1.25 * width else width))
        start += whole_blocks(n_rows) * panels[-1][-1]
    if len(listed.columns):
        panels.append((n_dense_groups, len(groups), 0, 0, 0))
    groups["first_cell"] = np.cumsum(room) - room
    features["first_cell"] = (groups["first_cell"][:, None] + np.arange(WIDTH)).ravel()
    return features, groups, np.array(panels, PANEL)


def _rulers(edges: Edges, columns: Ints) -> Floats:
    """For each column its cuts as 16 rulers of 16, after a ruler that holds the last cut of each."""
    rulers = np.full((len(columns), _RULER * (1 + _RULER)), np.inf)
    cuts, numbers = rulers[:, _RULER:], np.arange(_RULER * _RULER)
    is_cut = numbers < np.diff(edges.starts)[columns, None]
    cuts[is_cut] = edges.cuts[(edges.starts[columns, None] + numbers)[is_cut]]
    cuts[edges.n_levels[columns] > 0] = numbers + 0.5
    rulers[:, :_RULER] = cuts[:, _RULER - 1 :: _RULER]
    return rulers.ravel()


def _fill_bytes(bins: Bins, rulers: Floats, table: Table, first_row: int, n_threads: int) -> None:
    columns = table.columns[bins.features["column"]]
    n_rows = max(4 * CELLS_WORTH_A_THREAD // table.n_columns, _ROWS_IN_A_TILE)
    n_rows = min(n_rows, max(-(-table.n_rows // n_threads), n_rows // 4))

    def fill(task: int) -> None:
        start, stop = task * n_rows, min((task + 1) * n_rows, table.n_rows)
        _bin_rows(
            columns, rulers, bins.features, bins.panels, start, stop, first_row, bins.by_column, bins.by_row
        )

    map_tasks(fill, -(-table.n_rows // n_rows), n_threads)


@kernel
def _bin_rows(
    columns: ReadOnly[Columns],
    rulers: ReadOnly[Floats],
    features: ReadOnly[Features],
    panels: ReadOnly[Panels],
    start: int,
    stop: int,
    first_row: int,
    by_column: Bytes,
    by_row: Bytes,
) -> None:
    for tile in range(start, stop, _ROWS_IN_A_TILE):
        for number in range(len(panels)):
            panel = panels[number]
            row_bytes = panel["row_bytes"]
            for offset in range(panel["width"]):
                place = panel["first_group"] * WIDTH + offset
                column, ruler = locate(columns, place), rulers[place * _RULER * (1 + _RULER) :]
                down = by_column[features[place]["start"] + first_row :]
                across = by_row[panel["start"] + first_row * row_bytes + offset :]
                coarse = load(ruler, 0, _RULER)
                for row in range(tile, min(tile + _ROWS_IN_A_TILE, stop)):
                    value = cell(row, column)
                    below = _RULER * count_ones(bits(coarse < value))
                    below += count_ones(bits(load(ruler, _RULER + below, _RULER) < value))
                    down[row] = across[row * row_bytes] = below + (value == value)


@kernel
def _bin_runs(
    cuts: ReadOnly[Floats],
    cut_starts: ReadOnly[Ints],
    columns: ReadOnly[Ints],
    values: ReadOnly[Floats],
    starts: ReadOnly[Ints],
    bins: Int32s,
) -> None:
    for run in range(len(columns)):
        own = cuts[cut_starts[columns[run]] : cut_starts[columns[run] + 1]]
        for index in range(starts[run], starts[run + 1]):
            value, below, length = values[index], 0, len(own) + 1
            while length > 1:
                half = length >> 1
                below += where(own[below + half - 1] < value, half, 0)
                length -= half
            bins[index] = below + (value == value)
