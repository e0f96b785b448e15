"""A table of any layout, a block at a time, as the contiguous float64 rows that walkers read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from weald.data.table import Table
from weald.runtime.arrays import FloatMatrix, Floats, Ints, ReadOnly
from weald.runtime.cells import Columns, cell, locate
from weald.runtime.kernel import kernel

_ROWS_IN_CACHE = 64


class Selection(NamedTuple):
    """Some of a table's columns, and the place of each column among them. The first place is spare, for the rest."""

    columns: Ints
    places: Ints

    @classmethod
    def of(cls, columns: Ints, n_columns: int) -> Selection:
        # Zeros cost nothing until they are written to.
        places = np.zeros(n_columns, np.int64)
        places[columns] = np.arange(len(columns)) + 1
        return cls(np.append(0, columns), places)


EVERY_COLUMN = Selection(np.empty(0, np.int64), np.empty(0, np.int64))


def is_read_in_place(table: Table) -> bool:
    cells = table.cells
    return isinstance(cells, np.ndarray) and cells.dtype == np.float64 and cells.flags.c_contiguous


def count_cells(table: Table, selection: Selection) -> int:
    """In a row of a block."""
    return table.n_columns if selection is EVERY_COLUMN else len(selection.columns)


def read_blocks(
    table: Table, selection: Selection, numbers: Iterable[int], size: int
) -> Iterator[tuple[slice, FloatMatrix]]:
    """The numbered blocks of `size` rows, and which rows each holds. One is valid until the next is read."""
    is_matrix = isinstance(table.cells, np.ndarray) and selection is EVERY_COLUMN
    scratch = np.zeros((0 if is_matrix else size, count_cells(table, selection)))
    if not (is_matrix or table.is_sparse):
        columns = table.columns if selection is EVERY_COLUMN else table.columns[selection.columns]
    scattered = None
    for number in numbers:
        span = slice(number * size, min((number + 1) * size, table.n_rows))
        block = scratch[: span.stop - span.start]
        if is_matrix:
            block = np.ascontiguousarray(table.cells[span], np.float64)
        elif table.is_sparse:
            if scattered:
                _scatter(*scattered, True)
            rows = table.by_row
            scattered = rows.indptr[span.start :], rows.indices, rows.data, selection.places, block
            _scatter(*scattered, False)
        else:
            _transpose(columns, span.start, block)
        yield span, block


@kernel
def _scatter(
    starts: ReadOnly[Ints],
    columns: ReadOnly[Ints],
    values: ReadOnly[Floats],
    places: ReadOnly[Ints],
    block: FloatMatrix,
    wipe: bool,
) -> None:
    for row in range(len(block)):
        for stored in range(starts[row], starts[row + 1]):
            place = places[columns[stored]] if len(places) else columns[stored]
            block[row, place] = 0.0 if wipe else values[stored]


@kernel
def _transpose(columns: ReadOnly[Columns], first_row: int, block: FloatMatrix) -> None:
    for first in range(0, len(block), _ROWS_IN_CACHE):
        for index in range(len(columns)):
            column = locate(columns, index)
            for row in range(first, min(first + _ROWS_IN_CACHE, len(block))):
                block[row, index] = cell(first_row + row, column)
