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
from weald.runtime.lanes import float_bits, where
from weald.runtime.pool import map_tasks, share_tasks
from weald.runtime.sorting import Pairs, add_pair, sort_pairs

_CELLS_IN_A_STRIP = 2**15
_HIGHEST_WORD = 2**63 - 1


def rank_dense(table: Table, n_threads: int, *, spaced: bool) -> Table:
    """Column by column, in the narrowest type that fits."""
    width = min(max(_CELLS_IN_A_STRIP // table.n_rows, 1), table.n_columns)
    n_strips, columns = -(-table.n_columns // width), table.columns
    strips: dict[int, NDArray[Any]] = {}

    def rank_strips(numbers: Iterator[int]) -> None:
        values, words = np.empty((width, table.n_rows)), np.empty((width, table.n_rows), np.int64)
        pairs = Pairs.with_room(table.n_rows)
        for number in numbers:
            chosen = slice(number * width, (number + 1) * width)
            n_levels = table.n_levels[chosen]
            _pack(columns[chosen], values, words)
            # NumPy sorts numbers several times faster than it finds their order.
            words[: len(n_levels)].sort()
            _rank_strip(n_levels, values, words, spaced, pairs, address_of(_sort_afresh))
            strips[number] = _narrowed(values[: len(n_levels)])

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
        _rank_stored(starts, ranks, table.n_rows, spaced, Pairs.with_room(np.diff(starts).max() + 1))

    map_tasks(rank_columns, len(firsts), n_threads)
    return ranks


def _narrowed(ranks: FloatMatrix) -> NDArray[Any]:
    highest = ranks.max()
    if highest < 2**16:
        return ranks.astype(np.min_scalar_type(int(highest)))
    return ranks.astype(np.float64 if np.fmax.reduce(ranks, axis=None) > 2**24 else np.float32)


@kernel
def _pack(columns: ReadOnly[Columns], values: FloatMatrix, words: IntMatrix) -> None:
    """Copy the values, and make words that sort as they do, but for the last digits, which give way to the row."""
    n_rows = values.shape[1]
    row_mask = (1 << bit_length(n_rows)) - 1
    for index in range(len(columns)):
        column = locate(columns, index)
        for row in range(n_rows):
            value = values[index, row] = cell(row, column)
            word = float_bits(value + 0.0)
            word = where(value == value, word ^ (word >> 63 & _HIGHEST_WORD), _HIGHEST_WORD)
            words[index, row] = word & ~row_mask | row


@kernel
def _rank_strip(
    n_levels: ReadOnly[Ints], values: FloatMatrix, words: IntMatrix, spaced: bool, pairs: Pairs, sort: int
) -> None:
    n_rows = values.shape[1]
    row_mask = (1 << bit_length(n_rows)) - 1
    for index in range(len(n_levels)):
        if n_levels[index]:
            continue
        column, n_present = values[index], 0
        for place in range(n_rows):
            row = pairs.numbers[place] = words[index, place] & row_mask
            value = pairs.keys[place] = column[row]
            n_present += value == value
        pairs.count = n_present
        if not _mend_order(pairs):
            run(sort, pairs)
        _replace_keys_by_ranks(pairs, spaced, 0)
        for place in range(n_present):
            column[pairs.numbers[place]] = pairs.keys[place]


@kernel
def _sort_afresh(pairs: Pairs) -> None:
    sort_pairs(pairs)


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
def _rank_stored(starts: ReadOnly[Ints], values: Floats, n_rows: int, spaced: bool, pairs: Pairs) -> None:
    for column in range(len(starts) - 1):
        n_zeros, pairs.count = n_rows - (starts[column + 1] - starts[column]), 0
        if n_zeros:
            add_pair(pairs, 0.0, -1)
        for stored in range(starts[column], starts[column + 1]):
            if values[stored] == values[stored]:
                add_pair(pairs, values[stored], stored)
        sort_pairs(pairs)
        rank_of_zero = _replace_keys_by_ranks(pairs, spaced, max(n_zeros - 1, 0))
        for place in range(pairs.count):
            if pairs.numbers[place] >= 0:
                values[pairs.numbers[place]] = pairs.keys[place] - rank_of_zero


@inline
def _replace_keys_by_ranks(pairs: Pairs, spaced: bool, n_unlisted_zeros: int) -> int:
    """The keys are sorted. Returns the rank of zero, if it is among them."""
    keys, count, n_distinct = pairs.keys, pairs.count, 1
    for place in range(1, count if spaced else 0):
        n_distinct += keys[place] != keys[place - 1]
    gap_a_row = n_distinct / (2 * (count + n_unlisted_zeros)) if n_distinct > 256 else 0.0
    first, rank, rank_of_zero = 0, 0, 0
    while first < count:
        key, last = keys[first], first + 1
        while last < count and keys[last] == key:
            last += 1
        gap = int((last - first + where(key == 0, n_unlisted_zeros, 0)) * gap_a_row)
        rank += where(first > 0, gap, 0)
        for place in range(first, last):
            keys[place] = rank
        first, rank, rank_of_zero = last, rank + 1 + gap, where(key == 0, rank, rank_of_zero)
    return rank_of_zero
