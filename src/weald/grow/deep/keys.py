"""The one step through which the grower reads a column, be it ranked, raw, sparse or categories."""

from __future__ import annotations

import numpy as np

from weald.grow.deep.state import Tally, Work
from weald.runtime.cells import gather, locate
from weald.runtime.kernel import inline, run
from weald.runtime.lanes import WIDTH, bits, highest, lowest, maximum, minimum, splat, store


@inline
def read_keys(work: Work, column: int) -> Tally:
    """Give each of the node's rows its key in a column. Returns the tally that holds them."""
    source, tally = work.source, work.tally
    work.column = column
    if source.is_sparse:
        run(work.lump_sparse or work.spread_sparse, work)
        return tally_read(work)
    gather_keys(work)
    if source.n_levels[column] and varies(tally):
        run(work.order_levels, work)
    return tally


@inline
def gather_keys(work: Work) -> None:
    source, tally, column = work.source, work.tally, work.column
    layout = source.keys_by_row if tally.n_rows <= source.max_rows_by_row else source.keys_by_column
    located, rows, keys = locate(layout, column), work.rows, tally.keys[tally.key_start :]
    lows, highs, missing = splat(np.inf), splat(-np.inf), splat(False)
    for position in range(0, tally.n_rows, WIDTH):
        key = gather(rows, position, located)
        store(keys, position, key)
        lows, highs, missing = minimum(lows, key), maximum(highs, key), missing | (key != key)
    tally.lowest_key, tally.highest_key, tally.has_missing = lowest(lows), highest(highs), bits(missing) != 0


@inline
def fill_last_lanes(tally: Tally) -> None:
    """Repeat the last key, as a gather does, after keys were written one by one."""
    keys = tally.keys[tally.key_start :]
    store(keys, tally.n_rows, splat(keys[tally.n_rows - 1]))


@inline
def tally_read(work: Work) -> Tally:
    """Where `read_keys` leaves them: a sparse column has a tally of its own, with its zeros lumped."""
    return work.nonzeros if work.lump_sparse else work.tally


@inline
def varies(tally: Tally) -> bool:
    """Whether any cut could part the rows. Missing against present counts."""
    return (tally.lowest_key < tally.highest_key) | (
        tally.has_missing & (tally.lowest_key == tally.highest_key)
    )
