"""Share a table's rows among threads that walk them down a model's trees."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from weald.data.table import Table
from weald.model.trees import Trees
from weald.predict.descent import Forest, descend
from weald.predict.rows import read_blocks
from weald.runtime.arrays import FloatMatrix, IntMatrix, Ints
from weald.runtime.pool import share_tasks

NO_SCORES, NO_LEAVES, NONE_SKIPPED = np.empty((0, 0)), np.empty((0, 0), np.int64), np.empty(0, np.int64)
WALKS_WORTH_A_THREAD = 2**13
_WALKS_IN_A_TASK = 2**23
_FEWEST_CELLS_IN_A_BLOCK, _MOST_CELLS_IN_A_BLOCK = 2**16, 2**20
_CELLS_PER_NODE = 4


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
    n_threads = min(n_threads, table.n_rows * len(model) // WALKS_WORTH_A_THREAD + 1)
    forest, size = model.derived(Forest.of), _rows_in_a_block(model, table, n_threads)
    # Threads would each make their own, and one's addresses could outlive what they point to.
    _ = table.by_row if table.is_sparse else isinstance(table.cells, list) and table.columns

    def walk_blocks(numbers: Iterable[int]) -> None:
        for span, rows in read_blocks(table, numbers, size):
            descend(forest._address, rows, scores[span], leaves[span], skipped[span], is_whole)

    share_tasks(walk_blocks, -(-table.n_rows // size), n_threads)


def _rows_in_a_block(model: Trees, table: Table, n_threads: int) -> int:
    """Each block fetches every tree again, and each tree the block, so larger trees want larger blocks."""
    n_trees = max(len(model), 1)
    cells = max(_CELLS_PER_NODE * len(model.arrays.nodes) // n_trees, _FEWEST_CELLS_IN_A_BLOCK)
    cells = _MOST_CELLS_IN_A_BLOCK if table.is_sparse else min(cells, _MOST_CELLS_IN_A_BLOCK)
    most = max(min(cells // table.n_columns, _WALKS_IN_A_TASK // n_trees), 1)
    n_blocks = -(-table.n_rows // (most * n_threads)) * n_threads
    return max(-(-table.n_rows // max(n_blocks, 1)), 1)
