"""Absolute error, whose gains no sum can give: it needs the weighted median on each side of each cut."""

from __future__ import annotations

from weald.grow.deep.gains import FORBIDDEN, is_monotonic
from weald.grow.deep.state import Medians, Work, row_of
from weald.grow.deep.summary import add_entry, weight_of
from weald.model.nodes import MISSING_LEFT
from weald.runtime.cells import cell, locate
from weald.runtime.instructions import bit_length
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import where
from weald.runtime.sorting import add_pair, sort_pairs

_LEFT, _RIGHT = 0, 1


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
    tally, candidates, scratch = work.tally, work.candidates, work.medians
    n_rows, row_mask = tally.n_rows, (1 << tally.row_bits) - 1
    if scratch.node != work.node:
        scratch.node = work.node
        _rank_targets(work)
    for index in range(candidates.count):
        if candidates.segments[index] == index:
            _order_by_key(work, candidates.tags[index] & MISSING_LEFT != 0)
            _sweep(work, _LEFT)
            _sweep(work, _RIGHT)
        n_left = candidates.left[0, index] & row_mask
        whole = scratch.losses[_LEFT, n_rows]
        gain = whole - scratch.losses[_LEFT, n_left] - scratch.losses[_RIGHT, n_rows - n_left]
        # Many cuts gain exactly nothing here, and must tie in spite of the targets' rounding.
        gain = gain if gain > whole * 2.0**-36 else 0.0
        if candidates.direction and 0 < n_left < n_rows:
            left, right = scratch.medians[_LEFT, n_left], scratch.medians[_RIGHT, n_rows - n_left]
            gain = gain if is_monotonic(work, left, right) else FORBIDDEN
        candidates.gains[index] = gain


@inline
def _rank_targets(work: Work) -> None:
    pairs, scratch = work.pairs, work.medians
    for output in range(work.goal.n_slots):
        pairs.count = 0
        for position in range(work.tally.n_rows):
            add_pair(pairs, cell(work.rows[position], locate(work.goal.numbers, output)), position)
        sort_pairs(pairs)
        for place in range(pairs.count):
            scratch.targets[output, place], scratch.places[output, pairs.numbers[place]] = (
                pairs.keys[place],
                place,
            )


@inline
def _order_by_key(work: Work, missing_left: bool) -> None:
    """List the positions so that every candidate's left side comes first."""
    tally, pairs, order = work.tally, work.pairs, work.medians.order
    keys = tally.keys[tally.key_start :]
    pairs.count = n_missing = 0
    for position in range(tally.n_rows):
        if keys[position] == keys[position]:
            add_pair(pairs, keys[position], position)
        else:
            order[n_missing if missing_left else tally.n_rows - 1 - n_missing] = position
            n_missing += 1
    sort_pairs(pairs)
    for place in range(pairs.count):
        order[place + n_missing * missing_left] = pairs.numbers[place]


@inline
def _sweep(work: Work, side: int) -> None:
    """Add the rows one by one from one end, noting the loss about the median after each."""
    tally, scratch, n_rows = work.tally, work.medians, work.tally.n_rows
    for count in range(n_rows + 1):
        scratch.losses[side, count] = 0.0
    for output in range(work.goal.n_slots):
        for place in range(n_rows + 1):
            scratch.sums[place, 0] = scratch.sums[place, 1] = 0
        weight, amount = 0, 0
        for count in range(n_rows):
            position = scratch.order[n_rows - 1 - count if side == _RIGHT else count]
            row_weight, row_amount = (
                tally.amounts[0, position] >> tally.row_bits,
                tally.amounts[1 + output, position],
            )
            weight, amount = weight + row_weight, amount + row_amount
            place = scratch.places[output, position] + 1
            while place <= n_rows:
                scratch.sums[place, 0] += row_weight
                scratch.sums[place, 1] += row_amount
                place += place & -place
            place, weight_below, amount_below = _last_within(scratch, n_rows, (weight - 1) // 2)
            median = scratch.targets[output, place]
            scaled = (median - work.centres[output]) * work.target_scale
            scratch.losses[side, count + 1] += (
                amount - 2 * amount_below - scaled * (weight - 2 * weight_below)
            )
            if work.candidates.direction:
                upper = scratch.targets[output, _last_within(scratch, n_rows, weight // 2)[0]]
                scratch.medians[side, count + 1] = median / 2 + upper / 2


@inline
def _last_within(scratch: Medians, n_rows: int, limit: int) -> tuple[int, int, int]:
    """Descend the Fenwick tree: how many of the lowest places weigh `limit` at most, and their two sums."""
    place, weight, amount = 0, 0, 0
    step = 1 << (bit_length(n_rows) - 1)
    while step:
        probe = min(place + step, n_rows)
        fits = (place + step <= n_rows) & (weight + scratch.sums[probe, 0] <= limit)
        weight += where(fits, scratch.sums[probe, 0], 0)
        amount += where(fits, scratch.sums[probe, 1], 0)
        place, step = where(fits, probe, place), step >> 1
    return place, weight, amount
