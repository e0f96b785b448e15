"""Absolute error, whose gains no sum can give: it needs the weighted median on each side of each cut.

A side gains by moving from the node's median to its own, and only the rows between the two say how much. So a far
outlier enters no sum unless a side's median lies beyond it, and costs the other rows none of their digits.

The rows, in the order of their targets, are the leaves of a heap with a lane for each child. A cell of `weights`
holds the weight below its elder siblings. One of `distances` holds the weighted distance from the node's median of
the rows below those siblings that lie between it and that median.
"""

from __future__ import annotations

from weald.grow.deep.buckets import FIRST_BUCKET
from weald.grow.deep.gains import FORBIDDEN, is_monotonic
from weald.grow.deep.state import Work, row_of
from weald.grow.deep.summary import add_entry, weight_of
from weald.model.nodes import MISSING_LEFT
from weald.runtime.cells import cell, locate
from weald.runtime.instructions import count_ones
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import WIDTH, bits, counting_from, load, splat, store, where
from weald.runtime.sorting import add_pair, sort_pairs

# The heaps of sums: one for the rows that have moved left, then for each output one of all the node's rows.
_LEFT, _WHOLE = 0, 1


@kernel
def summarise_medians(work: Work) -> None:
    summary, samples, pairs = work.summary, work.tree.samples, work.pairs
    weight, loss = 0.0, 0.0
    for position in range(summary.start, summary.stop):
        weight += weight_of(work, samples[position])
    for output in range(work.goal.n_slots):
        pairs.count = 0
        for position in range(summary.start, summary.stop):
            add_pair(
                pairs, cell(row_of(samples[position]), locate(work.goal.numbers, output)), samples[position]
            )
        sort_pairs(pairs)
        place, below = 0, weight_of(work, pairs.numbers[0])
        while below < weight / 2 * (1 - 1e-12):
            place += 1
            below += weight_of(work, pairs.numbers[place])
        median = pairs.keys[place]
        if below <= weight / 2 * (1 + 1e-12):
            median = median / 2 + pairs.keys[place + 1] / 2
        add_entry(work, output, median)
        for place in range(pairs.count):
            loss += weight_of(work, pairs.numbers[place]) * abs(pairs.keys[place] - median)
    summary.weight, summary.impurity = weight, loss / weight


@kernel
def score_medians(work: Work) -> None:
    """Write the gains of the candidates, all of the column last read. Each is known by how many rows go left."""
    candidates, scratch = work.candidates, work.medians
    if scratch.node != work.node:
        scratch.node = work.node
        _rank_targets(work)
    for index in range(candidates.count):
        if candidates.segments[index] == index:
            _sweep(work, _line_up(work, index))
        candidates.gains[index] = scratch.gains[_rows_sent_left(work, index)]


@inline
def _rows_sent_left(work: Work, candidate: int) -> int:
    return work.candidates.left[0, candidate] & ((1 << work.tally.row_bits) - 1)


@inline
def _rank_targets(work: Work) -> None:
    """Sort each output's targets, and sum all the node's rows in that order."""
    pairs, scratch, n_rows = work.pairs, work.medians, work.tally.n_rows
    scratch.first_leaf = _first_leaf(n_rows)
    for output in range(work.goal.n_slots):
        pairs.count = 0
        for position in range(n_rows):
            add_pair(pairs, cell(work.rows[position], locate(work.goal.numbers, output)), position)
        sort_pairs(pairs)
        weight_below = 0
        for place in range(n_rows):
            position, target = pairs.numbers[place], pairs.keys[place]
            scratch.targets[output, place], scratch.places[output, position] = target, place
            scratch.medians[output] = where(
                2 * weight_below < work.tally.weight, target, scratch.medians[output]
            )
            weight_below += work.tally.amounts[0, position] >> work.tally.row_bits
        _clear(work, _WHOLE + output)
        for position in range(n_rows):
            _add_row(work, _WHOLE + output, output, position)


@inline
def _line_up(work: Work, first: int) -> int:
    """List the positions so that the left side of each of a segment's candidates comes first.

    A row's slot names the first candidate that sends it left. Returns the size of the largest such side that
    leaves out some row.
    """
    tally, candidates, scratch, n_rows = work.tally, work.candidates, work.medians, work.tally.n_rows
    keys, n_missing_left, largest = tally.keys[tally.key_start :], 0, 0
    for size in range(0, n_rows + 1, WIDTH):
        store(scratch.joiners, size, splat(0))
        store(scratch.gains, size, splat(0.0))
    for position in range(n_rows):
        key, size = keys[position], n_rows
        if key != key and candidates.tags[first] & MISSING_LEFT:
            scratch.order[n_missing_left] = position
            n_missing_left += 1
            continue
        if work.limits.random_cuts:
            size = where(key <= candidates.cuts[first], _rows_sent_left(work, first), n_rows)
        elif key == key:
            size = _rows_sent_left(work, first + max(candidates.slots[position] - FIRST_BUCKET, 0))
        scratch.joiners[size] += 1
        scratch.order[size - scratch.joiners[size]] = position
        largest = max(largest, where(size < n_rows, size, 0))
    return largest


@inline
def _sweep(work: Work, n_moved: int) -> None:
    """Move rows to the left one by one, and note the gain of both sides wherever a candidate cuts."""
    scratch = work.medians
    for output in range(work.goal.n_slots):
        _clear(work, _LEFT)
        left = 0
        for size in range(1, n_moved + 1):
            left += _add_row(work, _LEFT, output, scratch.order[size - 1])
            if not scratch.joiners[size]:
                continue
            right = int(work.tally.weight) - left
            scratch.gains[size] += _gain(work, output, False, left) + _gain(work, output, True, right)
            if work.candidates.direction and not is_monotonic(
                work, _median(work, False, left), _median(work, True, right)
            ):
                scratch.gains[size] = FORBIDDEN


@inline
def _gain(work: Work, output: int, is_right: bool, weight: int) -> float:
    """By how much a side's own median lowers its loss."""
    median, weight_below, between = _target_beyond(work, output, is_right, (weight - 1) >> 1)
    gain = 2 * between + _offset(work, output, median) * (weight - 2 * weight_below)
    # Many cuts gain exactly nothing, and must tie in spite of rounding.
    return where(gain > abs(between) * 2.0**-36, gain, 0.0)


@inline
def _offset(work: Work, output: int, target: float) -> float:
    """From the node's median, in the units of the tally."""
    return target * work.target_scale - work.medians.medians[output] * work.target_scale


@inline
def _median(work: Work, is_right: bool, weight: int) -> float:
    lower = _target_beyond(work, 0, is_right, (weight - 1) >> 1)[0]
    return lower / 2 + _target_beyond(work, 0, is_right, weight >> 1)[0] / 2


@inline
def _first_leaf(n_rows: int) -> int:
    first_leaf, n_leaves = 0, WIDTH
    while n_leaves < n_rows:
        first_leaf, n_leaves = first_leaf + n_leaves, n_leaves * WIDTH
    return first_leaf


@inline
def _clear(work: Work, heap: int) -> None:
    scratch = work.medians
    for family in range(0, scratch.first_leaf + work.tally.n_rows, WIDTH):
        store(scratch.weights[heap], family, splat(0))
        store(scratch.distances[heap], family, splat(0.0))


@inline
def _add_row(work: Work, heap: int, output: int, position: int) -> int:
    """Returns its weight."""
    tally, scratch, place = work.tally, work.medians, work.medians.places[output, position]
    weights, distances = scratch.weights[heap], scratch.distances[heap]
    weight, offset = (
        tally.amounts[0, position] >> tally.row_bits,
        _offset(work, output, scratch.targets[output, place]),
    )
    # A row below the node's median also counts as lying between that and itself.
    member, itself, is_above = scratch.first_leaf + place, 1, offset > 0
    while member >= 0:
        family = member & -WIDTH
        is_younger, is_elder = counting_from(family) > member, counting_from(family) < member + itself
        is_beyond = (is_younger & is_above) | (is_elder & (not is_above))
        store(weights, family, load(weights, family) + where(is_younger, weight, 0))
        store(distances, family, load(distances, family) + where(is_beyond, abs(offset) * weight, 0.0))
        member, itself = family // WIDTH - 1, 0
    return weight


@inline
def _target_beyond(work: Work, output: int, is_right: bool, limit: int) -> tuple[float, int, float]:
    """The target at which a side's weight passes `limit`, its weight before that, and its distances up to there."""
    scratch, whole = work.medians, _WHOLE + output
    member, weight, distance = -1, 0, 0.0
    while member < scratch.first_leaf:
        family = (member + 1) * WIDTH
        weights = load(scratch.weights[_LEFT], family)
        if is_right:
            weights = load(scratch.weights[whole], family) - weights
        member = family + count_ones(bits(weights <= limit - weight)) - 1
        left_weight, left_distance = scratch.weights[_LEFT, member], scratch.distances[_LEFT, member]
        weight += scratch.weights[whole, member] - left_weight if is_right else left_weight
        distance += scratch.distances[whole, member] - left_distance if is_right else left_distance
    return scratch.targets[output, member - scratch.first_leaf], weight, distance
