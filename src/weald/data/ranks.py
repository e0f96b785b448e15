"""Ranks: whole numbers in the order of a column's values. NaN stays NaN, and category codes stay as they are.

`spaced` ranks leave a gap on both sides of each value in proportion to its rows, so that even buckets part it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.data.table import Table
from weald.runtime.arrays import FloatMatrix, Floats, IntMatrix, Ints, ReadOnly
from weald.runtime.cells import Columns, cell, locate
from weald.runtime.instructions import bit_length
from weald.runtime.kernel import address_of, inline, kernel, run
from weald.runtime.lanes import float_bits, maximum, minimum, where
from weald.runtime.pool import map_tasks, share_tasks
from weald.runtime.sorting import Pairs, add_pair, sort_pairs, sort_pairs_apart
from weald.runtime.struct import Struct

_CELLS_IN_A_STRIP = 2**15
_HIGHEST_WORD = 2**63 - 1
_ALL_UNSTORED = -1


class _Strip(Struct):
    """Some columns, whose values become their ranks."""

    values: FloatMatrix
    unranked: Ints
    words: IntMatrix
    """For the columns that counting could not rank: words that sort nearly as the values do, and end in the row."""
    counts: Ints
    pairs: Pairs
    spaced: bool


def rank_dense(table: Table, n_threads: int, *, spaced: bool) -> Table:
    """Column by column, in the narrowest type that fits."""
    width = min(max(_CELLS_IN_A_STRIP // table.n_rows, 1), table.n_columns)
    n_strips, columns = -(-table.n_columns // width), table.columns
    strips: dict[int, NDArray[Any]] = {}

    def rank_strips(numbers: Iterator[int]) -> None:
        strip = _Strip(
            values=np.empty((width, table.n_rows)),
            words=np.empty((width, table.n_rows), np.int64),
            unranked=np.empty(width, np.int64),
            counts=np.empty(table.n_rows + 1, np.int64),
            pairs=Pairs.with_room(table.n_rows),
            spaced=spaced,
        )
        for number in numbers:
            chosen = slice(number * width, (number + 1) * width)
            if n_unranked := _read_strip(strip, columns[chosen], table.n_levels[chosen]):
                # NumPy sorts numbers several times faster than it finds their order.
                strip.words[:n_unranked].sort()
                _rank_by_words(strip, n_unranked, address_of(sort_pairs_apart))
            strips[number] = _narrowed(strip.values[: len(columns[chosen])])

    share_tasks(rank_strips, n_strips, n_threads)
    in_order = [strips.pop(number) for number in range(n_strips)]
    return Table([strip[0] for strip in in_order] if width == 1 else np.concatenate(in_order).T)


def rank_sparse(table: Table, n_threads: int, *, spaced: bool) -> Floats:
    """For each value stored in `table.by_column`, its dense rank less that of zero."""
    matrix = table.by_column
    ranks = matrix.data.copy()
    firsts = np.unique(
        np.searchsorted(matrix.indptr, np.arange(0, len(ranks), _CELLS_IN_A_STRIP), "right") - 1
    )
    edges = np.append(firsts, table.n_columns)

    def rank_columns(number: int) -> None:
        starts = matrix.indptr[edges[number] : edges[number + 1] + 1]
        room = np.diff(starts).max() + 1
        _rank_stored(starts, ranks, table.n_rows, spaced, Pairs.with_room(room), np.empty(room + 1, np.int64))

    map_tasks(rank_columns, len(firsts), n_threads)
    return ranks


def _narrowed(ranks: FloatMatrix) -> NDArray[Any]:
    highest = ranks.max()
    if highest < 2**16:
        return ranks.astype(np.min_scalar_type(int(highest)))
    return ranks.astype(np.float64 if np.fmax.reduce(ranks, axis=None) > 2**24 else np.float32)


@kernel
def _read_strip(strip: _Strip, columns: ReadOnly[Columns], n_levels: ReadOnly[Ints]) -> int:
    """Returns how many columns are left unranked."""
    n_rows, n_unranked = strip.values.shape[1], 0
    row_mask = (1 << bit_length(n_rows)) - 1
    for index in range(len(columns)):
        column, values = locate(columns, index), strip.values[index]
        for row in range(n_rows):
            values[row] = cell(row, column)
        if n_levels[index] or _rank_by_counting(values, strip.counts, strip.spaced):
            continue
        for row in range(n_rows):
            word = float_bits(values[row] + 0.0)
            word = where(values[row] == values[row], word ^ (word >> 63 & _HIGHEST_WORD), _HIGHEST_WORD)
            strip.words[n_unranked, row] = word & ~row_mask | row
        strip.unranked[n_unranked] = index
        n_unranked += 1
    return n_unranked


@inline
def _rank_by_counting(values: Floats, counts: Ints, spaced: bool) -> bool:
    """Returns False unless they are whole numbers, in a range no longer than the column."""
    low, high = np.inf, -np.inf
    for row in range(len(values)):
        if values[row] > np.floor(values[row]):
            return False
        low, high = minimum(low, values[row]), maximum(high, values[row])
    if not 0 <= high - low < len(values):
        return False
    counts = counts[: int(high - low) + 1]
    for number in range(len(counts)):
        counts[number] = 0
    for row in range(len(values)):
        if values[row] == values[row]:
            counts[int(values[row] - low)] += 1
    _turn_counts_into_ranks(counts, spaced)
    for row in range(len(values)):
        if values[row] == values[row]:
            values[row] = counts[int(values[row] - low)]
    return True


@kernel
def _rank_by_words(strip: _Strip, n_unranked: int, sort: int) -> None:
    n_rows, pairs, counts = strip.values.shape[1], strip.pairs, strip.counts
    row_mask = (1 << bit_length(n_rows)) - 1
    for index in range(n_unranked):
        values, n_present = strip.values[strip.unranked[index]], 0
        for place in range(n_rows):
            row = pairs.numbers[place] = strip.words[index, place] & row_mask
            value = pairs.keys[place] = values[row]
            n_present += value == value
        pairs.count = n_present
        if not _mend_order(pairs):
            run(sort, pairs)
        _turn_counts_into_ranks(counts[: _number_keys(pairs, counts)], strip.spaced)
        for place in range(n_present):
            values[pairs.numbers[place]] = counts[int(pairs.keys[place])]


@inline
def _mend_order(pairs: Pairs) -> bool:
    """Sort keys that are nearly in order. Returns False, having given up, if they turn out not to be."""
    keys, numbers, moves_left = pairs.keys, pairs.numbers, 8 * pairs.count
    for last in range(1, pairs.count):
        place = last
        while place and keys[place] < keys[place - 1]:
            keys[place], keys[place - 1] = keys[place - 1], keys[place]
            numbers[place], numbers[place - 1] = numbers[place - 1], numbers[place]
            place, moves_left = place - 1, moves_left - 1
        if moves_left < 0:
            return False
    return True


@kernel
def _rank_stored(
    starts: ReadOnly[Ints], values: Floats, n_rows: int, spaced: bool, pairs: Pairs, counts: Ints
) -> None:
    for column in range(len(starts) - 1):
        n_unstored, pairs.count = n_rows - (starts[column + 1] - starts[column]), 0
        add_pair(pairs, 0.0, _ALL_UNSTORED)
        for stored in range(starts[column], starts[column + 1]):
            if values[stored] == values[stored]:
                add_pair(pairs, values[stored], stored)
        sort_pairs(pairs)
        n_distinct, zero = _number_keys(pairs, counts), 0
        for place in range(pairs.count):
            zero = where(pairs.numbers[place] == _ALL_UNSTORED, int(pairs.keys[place]), zero)
        counts[zero] += n_unstored - 1
        _turn_counts_into_ranks(counts[:n_distinct], spaced)
        for place in range(pairs.count):
            if pairs.numbers[place] != _ALL_UNSTORED:
                values[pairs.numbers[place]] = counts[int(pairs.keys[place])] - counts[zero]


@inline
def _number_keys(pairs: Pairs, counts: Ints) -> int:
    """Replace sorted keys by 0 for the lowest, 1 for the next and so on, and count each. Returns how many differ."""
    number, count, last_key = -1, 0, np.nan
    for place in range(pairs.count):
        is_new, last_key = pairs.keys[place] != last_key, pairs.keys[place]
        number, count = number + is_new, where(is_new, 1, count + 1)
        pairs.keys[place], counts[number] = number, count
    return number + 1


@inline
def _turn_counts_into_ranks(counts: Ints, spaced: bool) -> None:
    n_distinct, n_rows = 0, 0
    for number in range(len(counts)):
        n_distinct, n_rows = n_distinct + (counts[number] > 0), n_rows + counts[number]
    gap_a_row, rank = n_distinct / (2 * n_rows) if spaced and n_distinct > 256 else 0.0, 0
    for number in range(len(counts)):
        count = counts[number]
        gap = int(count * gap_a_row)
        rank += where(rank > 0, gap, 0)
        counts[number], rank = rank, rank + (count > 0) + gap
