"""Share a table's rows among threads that walk them down a model's trees."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from weald.data.table import Table
from weald.model.statistics import used_columns
from weald.model.trees import Trees
from weald.predict.descent import Walkable, descend
from weald.predict.rows import EVERY_COLUMN, Selection, count_cells, is_read_in_place, read_blocks
from weald.runtime.arrays import FloatMatrix, IntMatrix, Ints
from weald.runtime.pool import raise_if_cancelled, share_tasks

NO_SCORES, NO_LEAVES, NONE_SKIPPED = np.empty((0, 0)), np.empty((0, 0), np.int64), np.empty(0, np.int64)
_STEPS_WORTH_A_THREAD, _WALKS_IN_A_TASK = 2**17, 2**23
_FEWEST_CELLS_IN_A_BLOCK, _MOST_CELLS_IN_A_BLOCK = 2**16, 2**20
_CELLS_PER_NODE = 4
_MANY_COLUMNS, _ROWS_TO_KEEP_WALKERS_BUSY = 64, 256


def walk(
    model: Trees,
    table: Table,
    n_threads: int,
    *,
    scores: FloatMatrix = NO_SCORES,
    leaves: IntMatrix = NO_LEAVES,
    skipped: Ints = NONE_SKIPPED,
    is_whole: bool = False,
) -> None:
    """Add each row's weighted leaves to `scores`, in tree order, or write which they are to `leaves`.

    `skipped` has a word for each row, with a bit for each of up to 64 trees that the row stays out of.
    With `is_whole`, the scores start from the baseline and end divided by the trees' weight.
    """
    depth = (len(model.arrays.nodes) // max(len(model), 1)).bit_length()
    n_threads = min(n_threads, table.n_rows * len(model) * depth // _STEPS_WORTH_A_THREAD + 1)
    forest, selection = _prepared(model, table)
    size = _rows_in_a_block(model, table, count_cells(table, selection), n_threads)

    def walk_blocks(numbers: Iterable[int]) -> None:
        for span, rows in read_blocks(table, selection, numbers, size):
            descend(forest._address, rows, scores[span], leaves[span], skipped[span], is_whole)

    if size >= table.n_rows > 0:
        raise_if_cancelled()
        return walk_blocks([0])
    # Threads would each make their own, and one's addresses could outlive what they point to.
    _ = table.by_row if table.is_sparse else is_read_in_place(table) or table.columns
    share_tasks(walk_blocks, -(-table.n_rows // size), n_threads)


def _prepared(model: Trees, table: Table) -> tuple[Walkable, Selection]:
    if not _is_worth_narrowing(model, table):
        return _whole(model)
    # A selection has a number for every column, which is too much to keep for each of a forest's members.
    return model.derived(_narrowed) if len(model) > 1 else _narrowed(model)


def _is_worth_narrowing(model: Trees, table: Table) -> bool:
    """Whether copying all the columns would take longer than finding out which ones the trees read."""
    n_cells = table.n_rows * table.n_columns
    is_large = table.n_columns >= _MANY_COLUMNS and n_cells > max(
        len(model.arrays.nodes), _FEWEST_CELLS_IN_A_BLOCK
    )
    return is_large and not is_read_in_place(table)


def _whole(model: Trees) -> tuple[Walkable, Selection]:
    return model.derived(Walkable.of), EVERY_COLUMN


def _narrowed(model: Trees) -> tuple[Walkable, Selection]:
    """For rows of only those columns that the trees split on, if that leaves out most."""
    columns = used_columns(model)
    if 3 * len(columns) > model.n_columns:
        return _whole(model)
    forest, selection = Walkable.of(model), Selection.of(columns, model.n_columns)
    forest.column_places = selection.places.view(np.float64)
    return forest, selection


def _rows_in_a_block(model: Trees, table: Table, row_cells: int, n_threads: int) -> int:
    """Each block fetches every tree again, and each tree the block, so larger trees want larger blocks."""
    n_trees = max(len(model), 1)
    cells = max(_CELLS_PER_NODE * len(model.arrays.nodes) // n_trees, _FEWEST_CELLS_IN_A_BLOCK)
    most = min(cells, _MOST_CELLS_IN_A_BLOCK) // row_cells
    # Of a wide row that is not copied whole, few cells ever reach the cache.
    if table.is_sparse:
        most = max(most, min(_ROWS_TO_KEEP_WALKERS_BUSY, _MOST_CELLS_IN_A_BLOCK // row_cells))
    elif is_read_in_place(table):
        most = max(most, _ROWS_TO_KEEP_WALKERS_BUSY)
    most = max(min(most, _WALKS_IN_A_TASK // n_trees), 1)
    n_blocks = -(-table.n_rows // (most * n_threads)) * n_threads
    return max(-(-table.n_rows // max(n_blocks, 1)), 1)
