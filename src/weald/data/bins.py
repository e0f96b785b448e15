"""Prepare a table for histograms. Bins serve any rows, target and weights, and any number of fits at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from weald.data.edges import CELLS_WORTH_A_THREAD, MAX_BINS, Edges
from weald.data.layout import PANEL_LANES, Features, Groups, Panels, lay_out
from weald.data.table import Table
from weald.runtime.arrays import Bytes, Floats, Int32s, Ints, ReadOnly
from weald.runtime.cells import Columns, cell, locate
from weald.runtime.instructions import count_ones
from weald.runtime.kernel import kernel
from weald.runtime.lanes import WIDTH, bits, load, splat, store, where
from weald.runtime.masks import BLOCK, whole_blocks
from weald.runtime.memory import aligned_empty
from weald.runtime.pool import map_tasks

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


def bin_tables(
    edges: Edges, tables: Sequence[Table], n_threads: int, rows: Ints | None = None, fewest_cells: int = 1
) -> Bins:
    """Bin the rows of the tables, one table after another. They are all sparse or all dense.

    A sparse column is left out if it stores fewer cells than that in the `rows` to learn from, or else in all.
    """
    n_rows, n_bins = sum(table.n_rows for table in tables), edges.n_bins
    columns = np.argsort(-n_bins, kind="stable")
    if tables[0].is_sparse:
        dense, listed = columns[:0], _list_sparse(edges, tables, columns, rows, fewest_cells)
    else:
        is_wide = n_bins[columns] > MAX_BINS + 1
        dense, listed = columns[~is_wide], _list_levels(tables, columns[is_wide])
    features, groups, panels, listed_places = lay_out(edges, dense, listed.columns, n_rows)
    features["start"][listed_places], features["stop"][listed_places] = listed.starts[:-1], listed.starts[1:]
    features["default_bin"][listed_places] = listed.default_bins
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
        *_list_by_row(listed, features[listed_places], n_rows),
    )
    first_row = 0
    for table in tables if len(dense) else ():
        _fill_bytes(bins, _rulers(edges, features["column"]), table, first_row, n_threads)
        first_row += table.n_rows
    return bins


class _Listed(NamedTuple):
    columns: Ints
    default_bins: Ints
    starts: Ints
    rows: Int32s
    bins: Int32s


def _list_sparse(
    edges: Edges, tables: Sequence[Table], columns: Ints, rows: Ints | None, fewest_cells: int
) -> _Listed:
    matrix = tables[0].by_column if len(tables) == 1 else sparse.vstack([t.by_row for t in tables], "csc")
    counted = matrix if rows is None or len(rows) == matrix.shape[0] else matrix[rows]
    is_used = np.diff(counted.indptr)[columns] >= fewest_cells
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
    lengths = np.diff(listed.starts)
    cells = np.repeat(features["first_cell"], lengths) + listed.bins * np.repeat(features["step"], lengths)
    matrix = sparse.csc_array((cells, listed.rows, listed.starts), (n_rows, len(features))).tocsr()
    return matrix.indptr.astype(np.int64), matrix.data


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
        scratch = aligned_empty(_ROWS_IN_A_TILE * PANEL_LANES, np.uint8)
        _bin_rows(
            columns,
            rulers,
            bins.features,
            bins.panels,
            start,
            stop,
            first_row,
            bins.by_column,
            bins.by_row,
            scratch,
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
    across: Bytes,
) -> None:
    for tile in range(start, stop, _ROWS_IN_A_TILE):
        for number in range(len(panels)):
            panel = panels[number]
            row_bytes, n_rows = panel["row_bytes"], min(_ROWS_IN_A_TILE, stop - tile)
            for position in range(0, _ROWS_IN_A_TILE * row_bytes, BLOCK):
                store(across, position, splat(np.uint8(0), BLOCK))
            for place in range(panel["first_group"] * WIDTH, panel["last_group"] * WIDTH):
                feature = features[place]
                column, ruler = locate(columns, place), rulers[place * _RULER * (1 + _RULER) :]
                down, lane = by_column[feature["start"] + first_row + tile :], across[feature["lane"] :]
                coarse, place_value = load(ruler, 0, _RULER), feature["place_value"]
                for row in range(n_rows if place_value else 0):
                    value = cell(tile + row, column)
                    below = _RULER * count_ones(bits(coarse < value))
                    below += count_ones(bits(load(ruler, _RULER + below, _RULER) < value)) + (value == value)
                    down[row] = below
                    lane[row * row_bytes] += below * place_value
            target = by_row[panel["start"] + (first_row + tile) * row_bytes :]
            for position in range(0, n_rows * row_bytes - BLOCK + 1, BLOCK):
                store(target, position, load(across, position, BLOCK))
            for position in range(n_rows * row_bytes & -BLOCK, n_rows * row_bytes):
                target[position] = across[position]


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
