"""Read a sparse column for a node, in time that grows with its stored values and not with its zeros."""

from __future__ import annotations

import numpy as np

from weald.grow.deep.state import Source, Tally, Work
from weald.runtime.instructions import bit_length
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import WIDTH, maximum, minimum, splat, store, where
from weald.runtime.sorting import add_pair, sort_pairs


@inline
def sparse_cell(source: Source, row: int, column: int) -> float:
    """A cell of a column that has at least one stored value."""
    found = source.sparse_starts[column]
    length = source.sparse_starts[column + 1] - found
    while length > 1:
        half = length >> 1
        found += where(source.sparse_rows[found + half] <= row, half, 0)
        length -= half
    return where(source.sparse_rows[found] == row, source.sparse_values[found], 0.0)


@kernel
def spread_sparse(work: Work) -> None:
    """Give every row of the tally its key."""
    keys, pairs = work.tally.keys[work.tally.key_start :], work.pairs
    _find_nonzeros(work, work.tally)
    for position in range(0, work.tally.n_rows, WIDTH):
        store(keys, position, splat(0.0))
    for index in range(pairs.count):
        keys[pairs.numbers[index]] = pairs.keys[index]


@kernel
def lump_sparse(work: Work) -> None:
    """Fill `work.nonzeros`, unless the column is all zeros here."""
    _find_nonzeros(work, work.nonzeros)
    if work.pairs.count:
        _lump_zeros(work, work.nonzeros)


@inline
def _find_nonzeros(work: Work, read: Tally) -> None:
    """List their values and positions, by looking up each row or by walking the column, whichever is less."""
    source, pairs, rows, n_rows = work.source, work.pairs, work.rows, work.tally.n_rows
    start, stop = source.sparse_starts[work.column], source.sparse_starts[work.column + 1]
    count = 0
    if 2 * n_rows * bit_length(stop - start) < stop - start:
        for position in range(n_rows):
            value = sparse_cell(source, rows[position], work.column)
            pairs.keys[count], pairs.numbers[count] = value, position
            count += value != 0
    else:
        if work.positions_node != work.node:
            work.positions_node = work.node
            for position in range(n_rows):
                work.positions[rows[position]] = position
        for stored in range(start, stop):
            row, value = source.sparse_rows[stored], source.sparse_values[stored]
            # A row outside the node has the position that it had in some other node.
            position = min(work.positions[row], n_rows - 1)
            pairs.keys[count], pairs.numbers[count] = value, position
            count += (rows[position] == row) & (value != 0)
    pairs.count = count
    low, high = (0.0, 0.0) if count < n_rows else (np.inf, -np.inf)
    has_missing = False
    for index in range(count):
        value = pairs.keys[index]
        low, high, has_missing = minimum(low, value), maximum(high, value), has_missing | (value != value)
    read.lowest_key, read.highest_key, read.has_missing = low, high, has_missing


@inline
def _lump_zeros(work: Work, lumped: Tally) -> None:
    """Copy the nonzero rows run by run, each run ending in one row that holds the rest of its sums."""
    tally, pairs = work.tally, work.pairs
    n_nonzeros, pairs.count = pairs.count, 0
    for index in range(n_nonzeros):
        position = pairs.numbers[index]
        tally.keys[position] = pairs.keys[index]
        add_pair(pairs, position, position)
    if tally.n_runs > 1:
        sort_pairs(pairs)
    index, size = 0, 0
    for run in range(tally.n_runs):
        first = index
        while index < n_nonzeros and pairs.numbers[index] < tally.run_starts[run + 1]:
            lumped.keys[size + index - first] = tally.keys[pairs.numbers[index]]
            index += 1
        for layer in range(tally.n_layers):
            rest = tally.totals[run + layer]
            for offset in range(index - first):
                amount = lumped.amounts[layer, size + offset] = tally.amounts[
                    layer, pairs.numbers[first + offset]
                ]
                rest -= amount
            lumped.amounts[layer, size + index - first] = rest
        size += index - first
        lumped.keys[size] = 0.0
        size += index - first < tally.run_starts[run + 1] - tally.run_starts[run]
        lumped.run_starts[run + 1] = size
    store(lumped.keys, size, splat(lumped.keys[0]))
    lumped.n_rows, lumped.n_runs = size, tally.n_runs
