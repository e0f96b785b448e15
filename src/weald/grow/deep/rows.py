"""Propose cuts in several columns at once, a column to a lane, reading a small node row by row.

Most nodes hold a handful of rows, and one column at a time they are all overhead. This gives the very
candidates that `cuts.py` would, for columns of finite numbers.
"""

from __future__ import annotations

import numpy as np

from weald.grow.deep.cuts import random_cut, sum_up_to
from weald.grow.deep.state import Work
from weald.model.nodes import FLAG_BITS
from weald.runtime.cells import gather, locate
from weald.runtime.instructions import lowest_bit
from weald.runtime.kernel import inline
from weald.runtime.lanes import (
    WIDTH,
    Lanes,
    bits,
    convert,
    counting_from,
    load,
    maximum,
    minimum,
    splat,
    store,
    where,
)

MOST_ROWS_FOR_RANDOM_CUTS = np.arange(WIDTH + 1) ** 3
MOST_ROWS_FOR_BEST_CUTS = np.arange(WIDTH + 1) * 2
"""For each number of lanes in use, the largest node that gains by this."""
KEYS_NOT_KEPT = -1


@inline
def count_columns_by_row(work: Work, draw: int, n_wanted: int) -> int:
    """How many of the next columns drawn are better read row by row. Empty lanes must not cost too much."""
    n_rows, is_plain = work.tally.n_rows, work.source.is_plain
    if n_rows > work.limits.most_rows_by_lane[WIDTH] or work.source.is_sparse:
        return 0
    width = min(n_wanted - draw, WIDTH)
    if not work.source.are_all_plain:
        for lane in range(width - 1, -1, -1):
            width = where(is_plain[work.tree.columns[draw + lane]] != 0, width, lane)
    return where(n_rows <= work.limits.most_rows_by_lane[width], width, 0)


@inline
def propose_by_row(work: Work, draw: int, width: int) -> bool:
    """Returns False, having proposed nothing, if a column turns out not to be plain. It is then marked."""
    source, block, n_rows = work.source, work.block, work.tally.n_rows
    first_cell, row_stride, cell_type = locate(source.keys_by_row, 0)
    lows, highs, is_odd = splat(np.inf), splat(-np.inf), splat(False)
    for position in range(n_rows):
        row = first_cell + work.rows[position] * row_stride, source.column_stride, cell_type
        keys = gather(work.tree.columns, draw, row)
        store(block, position * WIDTH, keys)
        lows, highs, is_odd = minimum(lows, keys), maximum(highs, keys), is_odd | (keys != keys)
    is_wanted = counting_from(0) < width
    odd = bits(is_wanted & (is_odd | (lows == -np.inf) | (highs == np.inf)))
    if odd:
        source.is_plain[work.tree.columns[draw + lowest_bit(odd)]], source.are_all_plain = False, False
        return False
    varies = is_wanted & (lows < highs)
    if not bits(varies):
        return True
    # No row is at or below NaN, which makes a candidate void.
    candidates, first = work.candidates, work.candidates.count
    store(candidates.tags, first, convert(load(work.tree.columns, draw), np.int64) << FLAG_BITS)
    store(candidates.key_starts, first, splat(KEYS_NOT_KEPT))
    if work.limits.random_cuts:
        _add_candidates(
            work, first, where(varies, random_cut(lows, highs, load(work.tree.luck, draw)), np.nan)
        )
    else:
        for position in range(n_rows):
            _add_candidates(work, first, where(varies, load(block, position * WIDTH), np.nan))
    return True


@inline
def _add_candidates(work: Work, first_segment: int, cuts: Lanes) -> None:
    candidates, index = work.candidates, work.candidates.count
    store(candidates.cuts, index, cuts)
    store(candidates.segments, index, counting_from(first_segment))
    sum_up_to(candidates, index, work.tally, work.block, True)
    candidates.count = index + WIDTH
