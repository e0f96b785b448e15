"""A table of any layout, a block at a time, as the contiguous float64 rows that walkers read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from weald.data.table import Table
from weald.runtime.arrays import FloatMatrix, Floats, Ints, ReadOnly
from weald.runtime.cells import Columns, cell, locate
from weald.runtime.kernel import kernel

_ROWS_IN_CACHE = 64


def read_blocks(table: Table, numbers: Iterable[int], size: int) -> Iterator[tuple[slice, FloatMatrix]]:
    """The numbered blocks of `size` rows, and which rows each holds. One is valid until the next is read."""
    is_matrix = isinstance(table.cells, np.ndarray)
    scratch = np.zeros((0 if is_matrix else size, table.n_columns))
    for number in numbers:
        span = slice(number * size, min((number + 1) * size, table.n_rows))
        block = scratch[: span.stop - span.start]
        if is_matrix:
            yield span, np.ascontiguousarray(table.cells[span], np.float64)
        elif table.is_sparse:
            stored = table.by_row.indptr[span.start :], table.by_row.indices, table.by_row.data
            _scatter(*stored, block, False)
            yield span, block
            _scatter(*stored, block, True)
        else:
            _transpose(table.columns, span.start, block)
            yield span, block


@kernel
def _scatter(
    starts: ReadOnly[Ints], columns: ReadOnly[Ints], values: ReadOnly[Floats], block: FloatMatrix, wipe: bool
) -> None:
    for row in range(len(block)):
        for stored in range(starts[row], starts[row + 1]):
            block[row, columns[stored]] = 0.0 if wipe else values[stored]


@kernel
def _transpose(columns: ReadOnly[Columns], first_row: int, block: FloatMatrix) -> None:
    for first in range(0, len(block), _ROWS_IN_CACHE):
        for index in range(len(columns)):
            column = locate(columns, index)
            for row in range(first, min(first + _ROWS_IN_CACHE, len(block))):
                block[row, index] = cell(first_row + row, column)
