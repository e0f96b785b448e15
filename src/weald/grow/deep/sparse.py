"""Read a sparse column for a node, in time that grows with its stored values and not with its zeros."""

from __future__ import annotations

import numpy as np

from weald.grow.deep.keys import fill_last_lanes
from weald.grow.deep.state import SQUARED, Sparse, Tally, Work, channel_rows, count_channels
from weald.runtime.cells import gather, locate_floats
from weald.runtime.instructions import bit_length
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import (
    WIDTH,
    counting_from,
    maximum,
    minimum,
    splat,
    store,
    store_chosen,
    to_int,
    where,
)

# A find is a row's position in the node and its value's place in the column, in one word.
_PLACE_BITS = 32


@inline
def sparse_cell(sparse: Sparse, row: int, column: int) -> float:
    """A cell of a column that has at least one stored value."""
    stored = _nearest_stored(sparse, row, column)
    return where(sparse.rows[stored] == row, sparse.values[stored], 0.0)


@inline
def _nearest_stored(sparse: Sparse, row: int, column: int) -> int:
    stored = sparse.starts[column]
    length = sparse.starts[column + 1] - stored
    while length > 1:
        half = length >> 1
        stored += where(sparse.rows[stored + half] <= row, half, 0)
        length -= half
    return stored


@kernel
def enter_sparse(work: Work) -> None:
    """Mark the rows of a node that has just been tallied, and survey its columns if that is the cheaper way."""
    sparse, tally = work.sparse, work.tally
    sparse.first_mark, sparse.next_mark = sparse.next_mark, sparse.next_mark + tally.n_rows
    for run in range(tally.n_runs):
        for position in range(tally.run_starts[run], tally.run_starts[run + 1]):
            sparse.marks[work.rows[position]], sparse.runs[position] = sparse.first_mark + position, run
    work.is_surveyed = tally.n_rows <= sparse.max_rows_surveyed
    if work.is_surveyed:
        _survey(work)


@inline
def _survey(work: Work) -> None:
    """Give each column the stakes of the node's rows that store a value in it. No cut in it can gain more."""
    sparse, mark = work.sparse, work.sparse.first_mark
    _set_stakes(work)
    for position in range(work.tally.n_rows):
        row, stake = work.rows[position], sparse.stakes[position]
        for stored in range(sparse.row_starts[row], sparse.row_starts[row + 1]):
            promise = sparse.promises[sparse.row_columns[stored]]
            promise["mark"], promise["gain"] = (
                mark,
                where(promise["mark"] == mark, promise["gain"], 0.0) + stake,
            )


@inline
def _set_stakes(work: Work) -> None:
    """A row's stake is its squared error about the node's mean, plus its weight's share of the node's error.

    One side of any cut has no zeros. The cut gains what that side's mean explains of its rows' errors, plus that
    side's share by weight of the gain itself, which is at most the node's error. Other criteria get no bound.
    """
    tally, stakes = work.tally, work.sparse.stakes
    n_rows, row_bits, shift = tally.n_rows, tally.row_bits, tally.row_bits if tally.n_layers == 1 else 0
    for position in range(0, n_rows, WIDTH):
        store(stakes, position, splat(0.0 if work.limits.criterion == SQUARED else np.inf))
    squared_means, all_terms = 0.0, 0.0
    for channel in range(tally.n_layers > 1, count_channels(tally)):
        start, stop, amounts = channel_rows(tally, channel)
        mean = (tally.totals[channel] >> shift) / tally.weight
        squared_means += mean * mean
        for position in range(start, stop):
            amount = float(amounts[position] >> shift)
            term = amount * (amount / (tally.amounts[0, position] >> row_bits) - 2 * mean)
            stakes[position], all_terms = stakes[position] + term, all_terms + term
    # A term lacks the squared means to be an error. So does their sum, and rounding gets a margin.
    stake_a_unit = all_terms / tally.weight + squared_means * (2 + 2.0**-20)
    for position in range(n_rows):
        stakes[position] += (tally.amounts[0, position] >> row_bits) * stake_a_unit


@inline
def skip_hopeless(work: Work, draw: int, n_wanted: int) -> int:
    """The next draw of a surveyed node whose column might beat the best split so far."""
    promises, mark, to_beat = work.sparse.promises, work.sparse.first_mark, work.split.merit
    while draw < n_wanted:
        promise = promises[work.tree.columns[draw]]
        if (promise["mark"] == mark) & (promise["gain"] > to_beat):
            break
        draw += 1
    return draw


@kernel
def spread_sparse(work: Work) -> None:
    """Give every row of the tally its key."""
    tally, keys = work.tally, work.tally.keys[work.tally.key_start :]
    n_found = _find_stored(work, tally)
    for position in range(0, tally.n_rows, WIDTH):
        store(keys, position, splat(0.0))
    for index in range(n_found):
        position, key = _found(work, index)
        keys[position] = key
    fill_last_lanes(tally)


@kernel
def lump_sparse(work: Work) -> None:
    """Fill `work.nonzeros`, unless the column is all zeros here."""
    n_found = _find_stored(work, work.nonzeros)
    if n_found:
        _lump_zeros(work, work.nonzeros, n_found)


@inline
def _found(work: Work, index: int) -> tuple[int, float]:
    sparse, find = work.sparse, work.sparse.finds[index]
    return find >> _PLACE_BITS, sparse.keys[sparse.starts[work.column] + (find & (2**_PLACE_BITS - 1))]


@inline
def _find_stored(work: Work, read: Tally) -> int:
    """List the node's stored values, by looking up each row or by walking the column, whichever is less."""
    sparse, n_rows = work.sparse, work.tally.n_rows
    start, stop = sparse.starts[work.column], sparse.starts[work.column + 1]
    count = 0
    if 4 * n_rows * bit_length(stop - start) < stop - start:
        for position in range(n_rows):
            stored = _nearest_stored(sparse, work.rows[position], work.column)
            sparse.finds[count] = position << _PLACE_BITS | stored - start
            count += sparse.rows[stored] == work.rows[position]
    else:
        marks = locate_floats(sparse.marks)
        for stored in range(start, stop, WIDTH):
            positions = gather(sparse.rows, stored, marks) - sparse.first_mark
            finds = to_int(positions) << _PLACE_BITS | counting_from(stored - start)
            count += store_chosen(
                sparse.finds, count, finds, (positions >= 0) & (counting_from(stored) < stop)
            )
    low, high = (0.0, 0.0) if count < n_rows else (np.inf, -np.inf)
    has_missing = False
    for index in range(count):
        key = _found(work, index)[1]
        low, high, has_missing = minimum(low, key), maximum(high, key), has_missing | (key != key)
    read.lowest_key, read.highest_key, read.has_missing = low, high, has_missing
    return count


@inline
def _lump_zeros(work: Work, lumped: Tally, n_found: int) -> None:
    """Copy the rows found run by run, each run ending in one row that holds the rest of its sums."""
    tally, runs, ends = work.tally, work.sparse.runs, work.sparse.run_ends
    for run in range(tally.n_runs):
        ends[run] = 0
    for index in range(n_found):
        ends[runs[_found(work, index)[0]]] += 1
    size = 0
    for run in range(tally.n_runs):
        n_copied, ends[run] = ends[run], size
        size += n_copied + (n_copied < tally.run_starts[run + 1] - tally.run_starts[run])
        lumped.run_starts[run + 1] = size
    for index in range(n_found):
        position, key = _found(work, index)
        place = ends[runs[position]]
        ends[runs[position]], lumped.keys[place] = place + 1, key
        for layer in range(tally.n_layers):
            lumped.amounts[layer, place] = tally.amounts[layer, position]
    for run in range(tally.n_runs):
        if ends[run] < lumped.run_starts[run + 1]:
            lumped.keys[ends[run]] = 0.0
            for layer in range(tally.n_layers):
                rest = tally.totals[run + layer]
                for place in range(lumped.run_starts[run], ends[run]):
                    rest -= lumped.amounts[layer, place]
                lumped.amounts[layer, ends[run]] = rest
    store(lumped.keys, size, splat(lumped.keys[0]))
    lumped.n_rows, lumped.n_runs = size, tally.n_runs
