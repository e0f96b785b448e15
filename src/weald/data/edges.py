"""Where the bins of each column begin and end."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weald.data.table import Table
from weald.data.thresholds import threshold_between
from weald.runtime.arrays import Floats, Ints, ReadOnly
from weald.runtime.cells import Columns, cell, locate
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import WIDTH, load, minimum, splat, store, total
from weald.runtime.pool import map_tasks

MAX_BINS = 255
SAMPLE_ROWS = 2**17
CELLS_WORTH_A_THREAD = 2**17
_COLUMNS_IN_A_TASK = 8
# Bins of equal counts lump a long tail together, so this share of them is spread evenly over the values.
_SHARE_BY_VALUE = 0.2
# A large sparse table's columns earn their cuts by the cells they store, or histograms would outgrow the table.
_ROWS_TO_RATION, _LEAST_RATION, _CELLS_FOR_A_CUT = 4096, 7, 16


class Edges(NamedTuple):
    """Bin 0 holds missing values. A number is in bin 1 plus the cuts below it, a level in 1 plus its code."""

    cuts: Floats
    starts: Ints
    """Where each column's cuts start, and at the end where they stop."""
    n_levels: Ints

    @property
    def n_bins(self) -> Ints:
        return 1 + np.where(self.n_levels > 0, self.n_levels, np.diff(self.starts) + 1)


def learn_edges(table: Table, max_bins: int, n_threads: int, rows: Ints | None = None) -> Edges:
    """Up to `max_bins` bins for the numbers of each column, from these rows or all."""
    rows = np.arange(table.n_rows) if rows is None else rows
    if table.is_sparse:
        matrix = (table if len(rows) == table.n_rows else table.take(rows)).by_column
        pieces = [_cut_columns(matrix.data.copy(), matrix.indptr, len(rows), max_bins)]
    else:
        sample = evenly_spread(rows)
        n_threads = n_threads if len(sample) * table.n_columns >= CELLS_WORTH_A_THREAD else 1
        n_tasks = n_threads * -(-table.n_columns // (n_threads * _COLUMNS_IN_A_TASK))
        tasks = np.array_split(np.arange(table.n_columns), min(n_tasks, table.n_columns))
        pieces = map_tasks(
            lambda task: _cut_dense(table, tasks[task], sample, max_bins), len(tasks), n_threads
        )
    cuts, counts = map(np.concatenate, zip(*pieces, strict=True))
    return Edges(cuts, np.append(0, np.cumsum(counts)), table.n_levels)


def evenly_spread(rows: Ints) -> Ints:
    """One row from each stretch of the table, at a varying place so that no period of the data is hit."""
    if len(rows) <= SAMPLE_ROWS:
        return rows
    bounds = np.arange(SAMPLE_ROWS + 1) * len(rows) // SAMPLE_ROWS
    return rows[
        bounds[:-1] + (np.random.default_rng(0).random(SAMPLE_ROWS) * np.diff(bounds)).astype(np.int64)
    ]


def _cut_dense(table: Table, columns: Ints, rows: Ints, max_bins: int) -> tuple[Floats, Ints]:
    has_numbers = table.n_levels[columns] == 0
    values, counts = np.empty(has_numbers.sum() * len(rows)), np.zeros(len(columns), np.int64)
    _copy_columns(table.columns[columns[has_numbers]], rows, values)
    starts = np.arange(0, len(values) + 1, len(rows))
    cuts, counts[has_numbers] = _cut_columns(values, starts, len(rows), max_bins)
    return cuts, counts


def _cut_columns(values: Floats, starts: NDArray[Any], n_rows: int, max_bins: int) -> tuple[Floats, Ints]:
    """The cuts of columns that lie end to end, and how many each has. Cells left out are zeros."""
    lengths = np.diff(starts)
    for start, stop in zip(starts[:-1][lengths > 1].tolist(), starts[1:][lengths > 1].tolist(), strict=True):
        values[start:stop].sort()
    cuts, counts = np.empty(np.minimum(lengths, max_bins).sum()), np.empty(len(lengths), np.int64)
    distinct, masses = np.empty((2, lengths.max(initial=0) + 2 + WIDTH))
    _cut_sorted(values, starts, n_rows, max_bins, distinct, masses, cuts, counts)
    return cuts[: counts.sum()], counts


@kernel
def _copy_columns(columns: ReadOnly[Columns], rows: ReadOnly[Ints], values: Floats) -> None:
    for start in range(0, len(rows), 128):
        for index in range(len(columns)):
            column, copy = locate(columns, index), values[index * len(rows) :]
            for position in range(start, min(start + 128, len(rows))):
                copy[position] = cell(rows[position], column)


@kernel
def _cut_sorted(
    values: ReadOnly[Floats],
    starts: ReadOnly[Ints],
    n_rows: int,
    max_bins: int,
    distinct: Floats,
    masses: Floats,
    cuts: Floats,
    counts: Ints,
) -> None:
    n_cuts = 0
    for column in range(len(counts)):
        n_gaps = _count_distinct(values[starts[column] : starts[column + 1]], n_rows, distinct, masses) - 1
        n_stored, most_cuts = starts[column + 1] - starts[column], max_bins - 1
        if n_rows > _ROWS_TO_RATION:
            most_cuts = min(most_cuts, _LEAST_RATION + n_stored // _CELLS_FOR_A_CUT)
        step = _weigh_gaps(distinct, masses, n_gaps, most_cuts) if n_gaps > most_cuts else 0.0
        first, passed = n_cuts, step / 2
        for gap in range(n_gaps):
            passed += min(masses[gap], step)
            if passed >= step and n_cuts - first < most_cuts:
                cuts[n_cuts] = threshold_between(distinct[gap], distinct[gap + 1])
                n_cuts, passed = n_cuts + 1, passed - step
        counts[column] = n_cuts - first


@inline
def _count_distinct(values: ReadOnly[Floats], n_rows: int, distinct: Floats, ends: Floats) -> int:
    """List the distinct numbers, and for each how many cells are no larger."""
    n_zeros, n_seen, last, previous = n_rows - len(values), 0, -1, np.nan
    for index in range(len(values) + 1):
        value = values[index] if index < len(values) else np.nan
        if n_zeros and not value < 0:
            last, n_seen, previous, n_zeros = last + 1, n_seen + n_zeros, 0.0, 0
            distinct[last], ends[last] = 0.0, n_seen
        if value != value:
            break
        last, n_seen, previous = last + (value != previous), n_seen + 1, value
        distinct[last], ends[last] = value, n_seen
    return last + 1


@inline
def _weigh_gaps(distinct: Floats, masses: Floats, n_gaps: int, n_cuts: int) -> float:
    """Turn running counts into each gap's claim to a cut. Returns the claim that earns one.

    No gap can have two, so a value that fills half the column gets one bin and leaves the rest to others.
    """
    per_row = (1 - _SHARE_BY_VALUE) / (2 * masses[n_gaps])
    lowest, highest = int(distinct[0] == -np.inf), n_gaps - int(distinct[n_gaps] == np.inf)
    half_range, before = distinct[highest] / 2 - distinct[lowest] / 2, 0.0
    for gap in range(n_gaps):
        width = (distinct[gap + 1] / 2 - distinct[gap] / 2) / half_range
        before, masses[gap] = (
            masses[gap],
            per_row * (masses[gap + 1] - before) + _SHARE_BY_VALUE * minimum(1.0, width),
        )
    store(masses, n_gaps, splat(0.0))
    step, previous = 1 / n_cuts, np.inf
    while step < 0.998 * previous:
        capped = splat(0.0)
        for gap in range(0, n_gaps, WIDTH):
            capped += minimum(load(masses, gap), step)
        step, previous = total(capped) / n_cuts, step
    return step
