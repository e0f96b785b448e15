"""A block of a table's rows as the bytes that a script compares."""

from __future__ import annotations

import numpy as np

from weald.data.table import Table
from weald.predict.script import LAST_BYTE, Script
from weald.runtime.arrays import Bytes, Floats, Int32s, Ints, ReadOnly
from weald.runtime.cells import Columns, gather, locate
from weald.runtime.fetch import take
from weald.runtime.kernel import inline
from weald.runtime.lanes import (
    WIDTH,
    Lanes,
    convert,
    counting_from,
    load,
    maximum,
    minimum,
    splat,
    store,
    where,
)
from weald.runtime.stack import on_stack
from weald.runtime.struct import EMPTY, Struct

ROWS = 256
"""In a block."""
RUN = 4 * WIDTH


class Source(Struct):
    """The columns of a dense table, or the rows of a sparse one. Valid while the table lives."""

    columns: Columns = EMPTY
    row_starts: Ints = EMPTY
    stored_columns: Ints = EMPTY
    stored_values: Floats = EMPTY

    @classmethod
    def of(cls, table: Table) -> Source:
        if not table.is_sparse:
            return cls(columns=table.columns)
        rows = table.by_row
        return cls(row_starts=rows.indptr, stored_columns=rows.indices, stored_values=rows.data)


@inline
def fill_channels(script: Script, source: Source, first: int, last: int, channels: Bytes) -> None:
    """For the block that begins at the row `first`. It is short if it reaches `last`."""
    if len(source.row_starts):
        _fill_from_stored_cells(script, source, first, min(first + ROWS, last), channels)
        return
    rows = on_stack(ROWS, np.int32)
    for at in range(0, ROWS, WIDTH):
        # A short block repeats its last row.
        store(rows, at, convert(minimum(counting_from(first + at), last - 1), np.int32))
    _fill_number_channels(script, source.columns, rows, channels)
    _fill_category_channels(script, source.columns, rows, channels)


@inline
def _fill_number_channels(script: Script, columns: ReadOnly[Columns], rows: Int32s, channels: Bytes) -> None:
    values, ranks = on_stack(ROWS, np.float64), on_stack(ROWS, np.int32)
    for index in range(len(script.searches)):
        search = script.searches[index]
        column, start, depth = locate(columns, search[0]), search[1], search[2]
        for at in range(0, ROWS, WIDTH):
            store(values, at, gather(rows, at, column))
        for at in range(0, ROWS, RUN):
            value, rank = load(values, at, RUN), splat(0, RUN)
            for level in range(depth):
                threshold = take(script.thresholds, start + (1 << level), 1 << level, rank)
                rank = where(value > threshold, rank + rank + 1, rank + rank)
            store(ranks, at, convert(where(value == value, rank, -1), np.int32))
        for channel in range(search[3], search[4]):
            window = script.windows[channel, 0], script.windows[channel, 1]
            for at in range(0, ROWS, RUN):
                store(
                    channels, channel * ROWS + at, convert(_as_byte(load(ranks, at, RUN), window), np.uint8)
                )


@inline
def _fill_category_channels(
    script: Script, columns: ReadOnly[Columns], rows: Int32s, channels: Bytes
) -> None:
    for index in range(len(script.category_columns)):
        column, start = (
            locate(columns, script.category_columns[index]),
            (len(script.windows) + 2 * index) * ROWS,
        )
        for at in range(0, ROWS, WIDTH):
            code = gather(rows, at, column)
            # No set holds the last byte, so it stands for missing values and for all the higher levels.
            level = convert(where((code >= 0) & (code < LAST_BYTE), code, LAST_BYTE), np.int32)
            store(channels, start + at, convert(level >> 3, np.uint8))
            store(channels, start + ROWS + at, convert(1 << (level & 7), np.uint8))


@inline
def _fill_from_stored_cells(script: Script, source: Source, first: int, last: int, channels: Bytes) -> None:
    """Every row starts with the bytes of zero. Sparse tables have no categories."""
    for index in range(len(script.searches)):
        rank = _rank(script, index, 0.0)
        for channel in range(script.searches[index, 3], script.searches[index, 4]):
            byte = _as_byte(rank, (script.windows[channel, 0], script.windows[channel, 1]))
            store(channels, channel * ROWS, splat(np.uint8(byte), ROWS))
    for row in range(first, last):
        for stored in range(source.row_starts[row], source.row_starts[row + 1]):
            index = script.search_numbers[source.stored_columns[stored]] - 1
            if index >= 0:
                rank = _rank(script, index, source.stored_values[stored])
                for channel in range(script.searches[index, 3], script.searches[index, 4]):
                    window = script.windows[channel, 0], script.windows[channel, 1]
                    channels[channel * ROWS + row - first] = _as_byte(rank, window)


@inline
def _rank(script: Script, index: int, value: float) -> int:
    start, depth, rank = script.searches[index, 1], script.searches[index, 2], 0
    for level in range(depth):
        rank += rank + (value > script.thresholds[start + (1 << level) + rank])
    return where(value == value, rank, -1)


@inline
def _as_byte(rank: Lanes, window: tuple[int, int]) -> Lanes:
    """A missing value has the rank -1."""
    lowest, missing = window
    return where(rank < 0, missing, minimum(maximum(rank - lowest, 0), LAST_BYTE))
