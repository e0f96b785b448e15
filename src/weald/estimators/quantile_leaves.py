"""What a quantile forest learns beyond its trees: the targets in each leaf, and which levels hold out of bag."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from weald.data.table import Table
from weald.grow.bags import Bag, BagPlan, MemberBags
from weald.model.distributions import RANK_SHIFT, WHOLE, Distributions
from weald.model.trees import NODES, Trees
from weald.predict.leaves import find_leaves
from weald.predict.quantiles import shares_up_to
from weald.runtime.arrays import FloatMatrix, Floats, Int32s, IntMatrix, Ints, ReadOnly
from weald.runtime.kernel import inline, kernel
from weald.runtime.pool import share_tasks
from weald.runtime.struct import EMPTY, Struct

_LEAVES_AT_ONCE = 2**21
_LEAVES_WORTH_A_THREAD = 2**16
# With so many rows, the chance error of a level is about half a percent.
_MOST_ROWS_TO_CALIBRATE = 2**12
_GRID = np.linspace(0, 1, 201)
_ABSENT = -1


class _Filler(Struct):
    """Lists the targets in the leaves of one tree at a time."""

    order: IntMatrix
    """For each output, the rows from the lowest target up."""
    ranks: IntMatrix
    """Of their targets."""
    row_weights: Floats = EMPTY

    draws: Ints
    """For each row its leaf, and below that how often it was drawn. All zero between trees."""
    drawn: Ints
    ends: Ints
    listed_ranks: Ints
    listed_weights: Floats


def fill_leaves(
    trees: Trees,
    plan: BagPlan,
    seeds: Ints,
    table: Table,
    numbers: FloatMatrix,
    row_weights: Floats | None,
    n_threads: int,
) -> Distributions:
    """Each tree's leaves get the rows that it was grown on, with the weight that they had there."""
    order = np.argsort(np.ascontiguousarray(numbers.T), axis=1, kind="stable")
    # Adding zero makes -0.0 the same target as 0.0.
    targets = np.unique(numbers if plan.chances is None else numbers[plan.chances > 0]) + 0.0
    ranks = np.searchsorted(targets, np.take_along_axis(numbers.T, order, axis=1))
    n_outputs, roots = len(order), trees.starts[:, NODES]
    starts, entries = np.zeros(roots[-1] * n_outputs + 1, np.int64), [np.empty(0, np.int64)] * len(trees)
    n_threads = min(n_threads, table.n_rows * len(trees) // _LEAVES_WORTH_A_THREAD + 1)
    # Each batch reads the whole table, so a wide one is worth more trees.
    batch = min(max(_LEAVES_AT_ONCE // table.n_rows, table.n_columns // 8, 1), -(-len(trees) // n_threads))

    def fill_batches(batches: Iterator[int]) -> None:
        bag, room = Bag.following(plan), np.empty(plan.max_rows * n_outputs, np.int64)
        filler = _Filler(
            order=order,
            ranks=ranks,
            row_weights=EMPTY if row_weights is None else row_weights,
            draws=np.zeros(table.n_rows, np.int64),
            drawn=np.empty(plan.max_rows + 1, np.int64),
            ends=np.empty(np.diff(roots).max(), np.int64),
            listed_ranks=np.empty(plan.max_rows, np.int64),
            listed_weights=np.empty(plan.max_rows),
        )
        for first in (number * batch for number in batches):
            leaves = find_leaves(trees.part(first, min(first + batch, len(trees))), table, n_threads=1)
            for tree in range(first, first + leaves.shape[1]):
                sizes = starts[1 + roots[tree] * n_outputs : 1 + roots[tree + 1] * n_outputs]
                n_entries = _fill_tree(filler, leaves, tree - first, *bag.draw(seeds[tree]), sizes, room)
                entries[tree] = room[:n_entries].copy()

    share_tasks(fill_batches, -(-len(trees) // batch), n_threads)
    return Distributions(targets, np.concatenate(entries), np.cumsum(starts, out=starts))


@kernel
def _fill_tree(
    filler: _Filler,
    leaves: ReadOnly[IntMatrix],
    tree: int,
    rows: ReadOnly[Int32s],
    counts: ReadOnly[Int32s],
    sizes: Ints,
    entries: Ints,
) -> int:
    """Write the entries, and how many each node has for each output. Returns how many there are."""
    n_nodes, n_entries, ends = len(sizes) // len(filler.order), 0, filler.ends
    for index in range(len(rows)):
        filler.draws[rows[index]] = leaves[rows[index], tree] << 32 | counts[index]
    for output in range(len(filler.order)):
        _list_by_leaf(filler, output, rows, n_nodes)
        first = 0
        for node in range(n_nodes):
            size = _write_leaf(filler, first, ends[node], entries[n_entries:])
            sizes[output * n_nodes + node], n_entries, first = size, n_entries + size, ends[node]
    for index in range(len(rows)):
        filler.draws[rows[index]] = 0
    return n_entries


@inline
def _list_by_leaf(filler: _Filler, output: int, rows: ReadOnly[Int32s], n_nodes: int) -> None:
    """A counting sort of rows that are in order already, and so stay in order within each leaf."""
    order, draws, ends = filler.order[output], filler.draws, filler.ends
    for node in range(n_nodes):
        ends[node] = 0
    for index in range(len(rows)):
        ends[draws[rows[index]] >> 32] += 1
    first = n_drawn = 0
    for node in range(n_nodes):
        ends[node], first = first, first + ends[node]
    for position in range(len(order)):
        filler.drawn[n_drawn] = position
        n_drawn += draws[order[position]] != 0
    for index in range(n_drawn):
        row = order[filler.drawn[index]]
        leaf, count = draws[row] >> 32, draws[row] & 0xFFFFFFFF
        filler.listed_ranks[ends[leaf]] = filler.ranks[output, filler.drawn[index]]
        filler.listed_weights[ends[leaf]] = count * (
            filler.row_weights[row] if len(filler.row_weights) else 1.0
        )
        ends[leaf] += 1


@inline
def _write_leaf(filler: _Filler, first: int, end: int, entries: Ints) -> int:
    total = reached = 0.0
    for index in range(first, end):
        total += filler.listed_weights[index]
    size, last_rank, last_share = 0, _ABSENT, 0
    for index in range(first, end):
        rank, reached = filler.listed_ranks[index], reached + filler.listed_weights[index]
        share = int(reached / total * WHOLE + 0.5)
        if share > last_share:
            size, last_rank, last_share = size + (rank != last_rank), rank, share
            entries[size - 1] = rank << RANK_SHIFT | share
    return size


def calibrate_levels(
    model: Trees,
    distributions: Distributions,
    bags: MemberBags,
    table: Table,
    numbers: FloatMatrix,
    weights: Floats | None,
    n_threads: int,
) -> FloatMatrix:
    """For each output and evenly spaced shares, the level that so many targets fall under, out of bag."""
    random = np.random.default_rng(bags.seeds[0])
    rows = np.arange(table.n_rows) if weights is None else np.flatnonzero(weights)
    if len(rows) > _MOST_ROWS_TO_CALIBRATE:
        rows, weights = _sample(table.n_rows, weights, random), None
    leaves = find_leaves(model, table.take(rows), n_threads)
    leaves[_may_have_seen(bags, rows, table.n_rows, n_threads).T] = _ABSENT
    ranks = np.searchsorted(distributions.targets, numbers[rows])
    below, up_to = (shares_up_to(model, distributions, leaves, each) for each in (ranks - 1, ranks))
    # A target that others equal may stand anywhere among them.
    places = below + random.random(below.shape) * (up_to - below)
    is_judged = ~np.isnan(places[:, 0])
    if not is_judged.any():
        return uncalibrated_levels(model.n_slots)
    weights = (np.ones(len(rows)) if weights is None else weights[rows] / weights.max())[is_judged]
    return np.array([_levels_of(column, weights) for column in places[is_judged].T])


def uncalibrated_levels(n_outputs: int) -> FloatMatrix:
    return np.tile([0.0, 1.0], (n_outputs, 1))


def _sample(n_rows: int, weights: Floats | None, random: np.random.Generator) -> Ints:
    """One row from each of many stretches of equal weight."""
    marks = (
        np.arange(_MOST_ROWS_TO_CALIBRATE) + random.random(_MOST_ROWS_TO_CALIBRATE)
    ) / _MOST_ROWS_TO_CALIBRATE
    reached = np.cumsum(np.ones(n_rows) if weights is None else weights)
    return np.searchsorted(reached, marks * reached[-1])


def _may_have_seen(bags: MemberBags, rows: Ints, n_rows: int, n_threads: int) -> np.ndarray:
    """Trees by rows. Of the trees that a warm start grew on another table, nobody can tell."""
    seen, first = np.ones((len(bags.seeds), len(rows)), bool), 0
    for plan, seeds in bags.stages:
        if plan.n_rows == n_rows:
            _mark_drawn(plan, seeds, rows, seen[first:], n_threads)
        first += len(seeds)
    return seen


def _mark_drawn(plan: BagPlan, seeds: Ints, rows: Ints, seen: np.ndarray, n_threads: int) -> None:
    def mark(trees: Iterator[int]) -> None:
        bag = Bag.following(plan)
        for tree in trees:
            is_drawn = np.zeros(plan.n_rows, bool)
            is_drawn[bag.draw(seeds[tree])[0]] = True
            seen[tree] = is_drawn[rows]

    share_tasks(mark, len(seeds), n_threads if plan.n_rows > _MOST_ROWS_TO_CALIBRATE else 1)


def _levels_of(places: Floats, weights: Floats) -> Floats:
    """A new row is as likely to fall in any gap between the places, the two at the ends included."""
    order = np.argsort(places, kind="stable")
    shares = (np.cumsum(weights[order]) - (weights[order] - weights.mean()) / 2) / (
        weights.sum() + weights.mean()
    )
    return np.interp(_GRID, [0, *shares, 1], [0, *places[order], 1])
