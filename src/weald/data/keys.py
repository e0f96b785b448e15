"""Prepare a table for deep trees: narrow keys in the order of its values, laid out for the cache.

Keys depend on the table alone, so they serve any rows, target and weights.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weald.data.ranks import rank_dense, rank_sparse
from weald.data.table import Table
from weald.runtime.lanes import WIDTH
from weald.runtime.pool import map_tasks

EXACT_ROWS = 4096
"""Trees of up to this many rows try every cut. No column gets more buckets than this."""
_CACHE_BYTES, _NEAR_CACHE_BYTES = 2**22, 2**17
_CELLS_IN_A_BLOCK = 2**17
_BYTE = np.dtype(np.uint8)


class Keys(NamedTuple):
    table: Table
    by_column: Table
    by_row: Table
    """For small nodes: once their rows are in the cache, any column of any node below them is too."""
    max_rows_by_row: int
    are_integers: bool
    stored_rows: Any = None
    stored_keys: Any = None
    """For a sparse table, the row and key of each value in `table.by_column`. Zero is its own key."""


def plain_keys(table: Table) -> Keys:
    """The values as they lie, at no cost."""
    keys = Keys(table, table, table, 0, are_integers=False)
    if not table.is_sparse:
        return keys
    table.by_row  # noqa: B018 - converted once, before threads ask for it
    rows = np.zeros(table.by_column.nnz + WIDTH, np.int32)
    rows[:-WIDTH] = table.by_column.indices
    return keys._replace(stored_rows=rows, stored_keys=table.by_column.data)


def prepare_keys(table: Table, *, ranked: bool, also_by_row: bool, n_threads: int) -> Keys:
    """Ranks if asked, or else the values in the narrowest type that holds them all. Bytes serve as ranks."""
    spaced = table.n_rows > EXACT_ROWS
    if table.is_sparse:
        keys = plain_keys(table)._replace(are_integers=ranked)
        is_ready = not ranked or _fits(keys.stored_keys, _BYTE)
        return keys if is_ready else keys._replace(stored_keys=rank_sparse(table, n_threads, spaced=spaced))
    if table.n_rows * table.n_columns < _CELLS_IN_A_BLOCK:
        n_threads = 1
    dtype = _narrowest_type(table, ("u1", "f8") if ranked else ("u1", "u2", "f4", "f8"), n_threads)
    if ranked and dtype != _BYTE:
        source = by_column = rank_dense(table, n_threads, spaced=spaced)
        cells = by_column.cells
        dtype = (
            np.result_type(*{column.dtype for column in cells}) if isinstance(cells, list) else cells.dtype
        )
    else:
        source, by_column = table, _copy(table, dtype, "F", n_threads)
    row_bytes = table.n_columns * dtype.itemsize
    if not also_by_row or table.n_rows * row_bytes < _NEAR_CACHE_BYTES:
        return Keys(table, by_column, by_column, 0, ranked)
    return Keys(table, by_column, _copy(source, dtype, "C", n_threads), _CACHE_BYTES // row_bytes, ranked)


def _blocks(table: Table) -> list[slice]:
    """Pieces that stay in the cache while they are copied from one layout to the other."""
    n_rows = max(_CELLS_IN_A_BLOCK // table.n_columns, 4096 if isinstance(table.cells, list) else 64)
    return [slice(start, start + n_rows) for start in range(0, table.n_rows, n_rows)]


def _pieces(table: Table, rows: slice) -> list[tuple[Any, NDArray[Any]]]:
    if isinstance(table.cells, list):
        return [((rows, index), column[rows]) for index, column in enumerate(table.cells)]
    return [(rows, table.cells[rows])]


def _narrowest_type(table: Table, names: tuple[str, ...], n_threads: int) -> np.dtype[Any]:
    blocks, dtypes = _blocks(table), [np.dtype(name) for name in names]
    narrowest = [0]

    def widen(block: int) -> None:
        for _, cells in _pieces(table, blocks[block]):
            level = max(narrowest)
            while level < len(dtypes) - 1 and not _fits(cells, dtypes[level]):
                level += 1
                narrowest.append(level)

    map_tasks(widen, len(blocks), n_threads)
    return dtypes[max(narrowest)]


def _fits(cells: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    if np.can_cast(cells.dtype, dtype):
        return True
    with np.errstate(invalid="ignore", over="ignore"):
        return not ((cells.astype(dtype) != cells) & (dtype.kind != "f" or cells == cells)).any()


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
