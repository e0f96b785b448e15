"""Prepare a table for deep trees: narrow keys in the order of its values, laid out for the cache.

Keys depend on the table alone, so they serve any rows, target and weights.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weald.data.table import Table
from weald.runtime.pool import map_tasks

EXACT_ROWS = 4096
"""Trees of up to this many rows try every cut. No column gets more buckets than this."""
_CACHE_BYTES = 2**22
_CELLS_IN_A_BLOCK = 2**17


class Keys(NamedTuple):
    table: Table
    by_column: Table
    by_row: Table
    """For small nodes: once their rows are in the cache, any column of any node below them is too."""
    max_rows_by_row: int
    are_integers: bool


def plain_keys(table: Table) -> Keys:
    """The values as they lie, at no cost."""
    if table.is_sparse:
        table.by_column  # noqa: B018 - converted once, before threads ask for it
    return Keys(table, table, table, 0, are_integers=False)


def prepare_keys(table: Table, *, ranked: bool, also_by_row: bool, n_threads: int) -> Keys:
    """Ranks if asked, or else the values in the narrowest type that holds them all."""
    if table.n_rows * table.n_columns < _CELLS_IN_A_BLOCK:
        n_threads = 1
    dtype = _narrowest_type(table, n_threads)
    by_column = _copy(table, dtype, "F", n_threads)
    if ranked and dtype != np.uint8:
        values = by_column
        by_column = Table(map_tasks(lambda index: _rank(values, index), table.n_columns, n_threads))
        dtype = np.result_type(*{column.dtype for column in by_column.cells})
        del values
    row_bytes = table.n_columns * dtype.itemsize
    if not also_by_row:
        return Keys(table, by_column, by_column, 0, ranked)
    has_values = not isinstance(by_column.cells, list)
    by_row = _copy(table if has_values else by_column, dtype, "C", n_threads)
    return Keys(table, by_column, by_row, _CACHE_BYTES // row_bytes, ranked)


def _blocks(table: Table) -> list[slice]:
    """Pieces that stay in the cache while they are copied from one layout to the other."""
    n_rows = max(_CELLS_IN_A_BLOCK // table.n_columns, 4096 if isinstance(table.cells, list) else 64)
    return [slice(start, start + n_rows) for start in range(0, table.n_rows, n_rows)]


def _pieces(table: Table, rows: slice) -> list[tuple[Any, NDArray[Any]]]:
    if isinstance(table.cells, list):
        return [((rows, index), column[rows]) for index, column in enumerate(table.cells)]
    return [(rows, table.cells[rows])]


def _narrowest_type(table: Table, n_threads: int) -> np.dtype[Any]:
    blocks, dtypes = _blocks(table), [np.dtype(name) for name in ("u1", "u2", "f4", "f8")]
    narrowest = [0]

    def widen(block: int) -> None:
        for _, cells in _pieces(table, blocks[block]):
            level = max(narrowest)
            while level < len(dtypes) - 1 and not _fits(cells, dtypes[level]):
                level += 1
                narrowest.append(level)

    with np.errstate(invalid="ignore", over="ignore"):
        map_tasks(widen, len(blocks), n_threads)
    return dtypes[max(narrowest)]


def _fits(cells: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    return (
        np.can_cast(cells.dtype, dtype)
        or not ((cells.astype(dtype) != cells) & (dtype.kind != "f" or cells == cells)).any()
    )


def _copy(table: Table, dtype: np.dtype[Any], order: Any, n_threads: int) -> Table:
    cells = table.cells
    if isinstance(cells, np.ndarray) and cells.dtype == dtype and cells.flags[order]:
        return table
    copy, blocks = np.empty((table.n_rows, table.n_columns), dtype, order), _blocks(table)

    def copy_block(block: int) -> None:
        for place, piece in _pieces(table, blocks[block]):
            copy[place] = piece

    map_tasks(copy_block, len(blocks), n_threads)
    return Table(copy, table.n_levels)


def _rank(table: Table, index: int) -> NDArray[Any]:
    """Whole numbers in the order of a column's values, NaN staying NaN. Category codes stay as they are."""
    values = table.column(index)
    if table.n_levels[index]:
        return values.astype(np.float32)
    order = np.argsort(values, kind="stable" if values.itemsize <= 2 else None)
    ordered = values[order]
    n_present = int(np.searchsorted(ordered, np.nan)) if ordered[-1] != ordered[-1] else len(values)
    steps = np.zeros(len(values), np.int32)
    np.not_equal(ordered[1:n_present], ordered[: max(n_present - 1, 0)], out=steps[1:n_present])
    if len(values) > EXACT_ROWS:
        _set_common_values_apart(steps[:n_present])
    ordered_ranks = np.cumsum(steps, dtype=np.int32)
    highest = int(ordered_ranks[-1])
    if n_present < len(values) or highest >= 2**16:
        dtype = np.dtype(np.float32 if highest < 2**24 else np.float64)
    else:
        dtype = np.min_scalar_type(highest)
    ranks = np.empty(len(values), dtype)
    ranks[order] = ordered_ranks
    if n_present < len(values):
        ranks[order[n_present:]] = np.nan
    return ranks


def _set_common_values_apart(steps: NDArray[np.int32]) -> None:
    """Leave a gap on both sides of each value in proportion to its rows, so that even buckets part it."""
    n_distinct = np.count_nonzero(steps) + 1
    if 256 < n_distinct < len(steps):
        starts = np.flatnonzero(steps)
        gaps = np.diff(starts, prepend=0, append=len(steps)) * n_distinct // (2 * len(steps))
        steps[starts] += gaps[:-1] + gaps[1:]
