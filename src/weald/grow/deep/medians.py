"""Absolute error, whose gains no sum can give: it needs the weighted median on each side of each cut."""

from __future__ import annotations

import numpy as np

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
    """Write the gains of one column's candidates, which are known by how many rows they send left."""
    candidates, scratch = work.candidates, work.medians
    if scratch.node != work.node:
        scratch.node = work.node
        _rank_targets(work)
    for index in range(candidates.count):
        if candidates.segments[index] == index:
            _sweep(work, _line_up(work, index))
        loss = scratch.losses[_rows_sent_left(work, index)]
        # Many cuts gain exactly nothing here, and must tie in spite of the targets' rounding.
        gain = where(
            scratch.whole_loss - loss > scratch.whole_loss * 2.0**-36, scratch.whole_loss - loss, 0.0
        )
        candidates.gains[index] = where(loss < np.inf, gain, FORBIDDEN)


@inline
def _rows_sent_left(work: Work, candidate: int) -> int:
    return work.candidates.left[0, candidate] & ((1 << work.tally.row_bits) - 1)


@inline
def _rank_targets(work: Work) -> None:
    """Sort each output's targets, and sum all the node's rows in that order."""
    pairs, scratch, n_rows = work.pairs, work.medians, work.tally.n_rows
    scratch.first_leaf, scratch.whole_loss = _first_leaf(n_rows), 0.0
    _clear(work, _LEFT)
    for output in range(work.goal.n_slots):
        pairs.count = 0
        for position in range(n_rows):
            add_pair(pairs, cell(work.rows[position], locate(work.goal.numbers, output)), position)
        sort_pairs(pairs)
        _clear(work, _WHOLE + output)
        for place in range(n_rows):
            scratch.targets[output, place] = pairs.keys[place]
            scratch.places[output, pairs.numbers[place]] = place
            _add_row(work, _WHOLE + output, output, pairs.numbers[place])
        scratch.whole_loss += _loss(work, output, True, int(work.tally.weight), work.tally.totals[1 + output])


@inline
def _line_up(work: Work, first: int) -> int:
    """List the positions so that the left side of each of a segment's candidates comes first.

    Returns the size of the largest such side that leaves out some row.
    """
    tally, candidates, scratch, n_rows = work.tally, work.candidates, work.medians, work.tally.n_rows
    keys, n_missing_left, largest = tally.keys[tally.key_start :], 0, 0
    for size in range(0, n_rows + 1, WIDTH):
        store(scratch.joiners, size, splat(0))
        store(scratch.losses, size, splat(0.0))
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
    """Move rows to the left one by one, and note the loss of both sides wherever a candidate cuts."""
    tally, scratch = work.tally, work.medians
    for output in range(work.goal.n_slots):
        _clear(work, _LEFT)
        weight, amount = 0, 0
        for size in range(1, n_moved + 1):
            row_weight, row_amount = _add_row(work, _LEFT, output, scratch.order[size - 1])
            weight, amount = weight + row_weight, amount + row_amount
            if not scratch.joiners[size]:
                continue
            right_weight, right_amount = int(tally.weight) - weight, tally.totals[1 + output] - amount
            scratch.losses[size] += _loss(work, output, False, weight, amount)
            scratch.losses[size] += _loss(work, output, True, right_weight, right_amount)
            if work.candidates.direction and not is_monotonic(
                work, _median(work, False, weight), _median(work, True, right_weight)
            ):
                scratch.losses[size] = np.inf


@inline
def _loss(work: Work, output: int, is_right: bool, weight: int, amount: int) -> float:
    """Of one side, about its median."""
    target, weight_below, amount_below = _target_beyond(work, output, is_right, (weight - 1) >> 1)
    median = (target - work.centres[output]) * work.target_scale
    return amount - 2 * amount_below - median * (weight - 2 * weight_below)


@inline
def _median(work: Work, is_right: bool, weight: int) -> float:
    lower = _target_beyond(work, 0, is_right, (weight - 1) >> 1)[0]
    return lower / 2 + _target_beyond(work, 0, is_right, weight >> 1)[0] / 2


@inline
def _first_leaf(n_rows: int) -> int:
    """Sums form a heap with a lane for each child. A cell holds the sum below its elder siblings."""
    first_leaf, n_leaves = 0, WIDTH
    while n_leaves < n_rows:
        first_leaf, n_leaves = first_leaf + n_leaves, n_leaves * WIDTH
    return first_leaf


@inline
def _clear(work: Work, heap: int) -> None:
    scratch = work.medians
    for family in range(0, scratch.first_leaf + work.tally.n_rows, WIDTH):
        store(scratch.weights[heap], family, splat(0))
        store(scratch.amounts[heap], family, splat(0))


@inline
def _add_row(work: Work, heap: int, output: int, position: int) -> tuple[int, int]:
    """Returns its weight and amount."""
    tally, scratch = work.tally, work.medians
    weights, amounts = scratch.weights[heap], scratch.amounts[heap]
    weight, amount = tally.amounts[0, position] >> tally.row_bits, tally.amounts[1 + output, position]
    member = scratch.first_leaf + scratch.places[output, position]
    while member >= 0:
        family = member & -WIDTH
        is_younger = counting_from(family) > member
        store(weights, family, load(weights, family) + where(is_younger, weight, 0))
        store(amounts, family, load(amounts, family) + where(is_younger, amount, 0))
        member = family // WIDTH - 1
    return weight, amount


@inline
def _target_beyond(work: Work, output: int, is_right: bool, limit: int) -> tuple[float, int, int]:
    """The target at which a side's weight passes `limit`, and the side's two sums before it."""
    scratch, whole = work.medians, _WHOLE + output
    member, weight, amount = -1, 0, 0
    while member < scratch.first_leaf:
        family = (member + 1) * WIDTH
        weights = load(scratch.weights[_LEFT], family)
        if is_right:
            weights = load(scratch.weights[whole], family) - weights
        member = family + count_ones(bits(weights <= limit - weight)) - 1
        left_weight, left_amount = scratch.weights[_LEFT, member], scratch.amounts[_LEFT, member]
        weight += scratch.weights[whole, member] - left_weight if is_right else left_weight
        amount += scratch.amounts[whole, member] - left_amount if is_right else left_amount
    return scratch.targets[output, member - scratch.first_leaf], weight, amount
