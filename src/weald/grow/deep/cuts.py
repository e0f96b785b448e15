"""Propose cuts in a column whose keys have been read, each with the sums that it sends left."""

from __future__ import annotations

import numpy as np

from weald.grow.deep.state import Candidates, Tally, Work, channel_rows, count_channels
from weald.model.nodes import FLAG_BITS, MISSING_LEFT
from weald.runtime.arrays import Ints
from weald.runtime.instructions import bit_length
from weald.runtime.kernel import inline, kernel, run
from weald.runtime.lanes import (
    WIDTH,
    Lanes,
    convert,
    counting_from,
    highest,
    lane,
    load,
    lowest,
    maximum,
    minimum,
    running_total,
    splat,
    store,
    to_float,
    to_int,
    total,
    where,
)
from weald.runtime.random import random_bits, random_fraction
from weald.runtime.sorting import add_pair, sort_pairs

EXACT_ROWS = 4096
"""Trees of up to this many rows try every cut. No column gets more buckets than this."""
_MIN_BUCKETS, _MAX_BUCKETS = 64, 2048
_PAIRWISE_ROWS, _EXACT_PAIRWISE_ROWS = 32, 96

# A histogram begins with a slot a lane for missing values, and the same for the lowest key, which is often
# most of a column. Adding to one slot time after time would make each add wait for the last.
_LOWEST_SLOTS, _FIRST_BUCKET = WIDTH, 2 * WIDTH
HISTOGRAM_SLOTS = _FIRST_BUCKET + EXACT_ROWS + 2 * WIDTH


@inline
def propose_best_cuts(work: Work, tally: Tally) -> None:
    """Every cut of a small node, and the edges of buckets in a large one."""
    candidates, n_rows, is_exact = work.candidates, tally.n_rows, work.tree.is_exact
    start, span = candidates.count, tally.highest_key - tally.lowest_key
    has_integer_keys = work.source.has_integer_keys or work.source.n_levels[work.column] > 0
    few_keys = has_integer_keys and span < 2 * n_rows
    if n_rows <= (
        _EXACT_PAIRWISE_ROWS if (is_exact or not has_integer_keys) and not few_keys else _PAIRWISE_ROWS
    ):
        _cut_at_every_row(candidates, tally)
    else:
        if has_integer_keys and not is_exact:
            n_buckets = min(max(n_rows // count_channels(tally), _MIN_BUCKETS), _MAX_BUCKETS)
            _bucket_evenly(candidates, tally, bit_length(int(span) // n_buckets))
        elif has_integer_keys and span <= min(16 * n_rows, EXACT_ROWS):
            _bucket_evenly(candidates, tally, 0)
        else:
            run(work.bucket_by_sorting, work)
        _sum_buckets(candidates, tally, start)
    _close_segment(candidates, start, work.column << FLAG_BITS)
    if tally.has_missing:
        _repeat_with_missing_left(candidates, tally, start)


@inline
def propose_random_cut(work: Work, tally: Tally, seed: int) -> None:
    """One cut, uniform over the values. Missing values take a side at random."""
    candidates, low, high = work.candidates, tally.lowest_key, tally.highest_key
    start = candidates.count
    missing_left = tally.has_missing & (low < high) & (random_bits(seed, 1) < 0)
    cut = low
    if low == -np.inf or high == np.inf:
        low, high = _finite_range(tally)
    if low < high:
        fraction = random_fraction(seed, 0)
        cut = max(low * (1 - fraction) + high * fraction, low)
        cut = where(cut < high, cut, low)
    for channel in range(count_channels(tally)):
        candidates.left[channel, start] = tally.totals[channel] - _sum_beyond(
            tally, channel, cut, missing_left
        )
    candidates.cuts[start], candidates.segments[start] = cut, start
    candidates.tags[start] = work.column << FLAG_BITS | missing_left
    candidates.count = start + 1


@inline
def _finite_range(tally: Tally) -> tuple[float, float]:
    lows, highs = splat(np.inf), splat(-np.inf)
    for position in range(0, tally.n_rows, WIDTH):
        key = load(tally.keys, position)
        finite = where(key - key == 0, key, np.nan)
        lows, highs = minimum(lows, finite), maximum(highs, finite)
    return lowest(lows), highest(highs)


@inline
def _sum_beyond(tally: Tally, channel: int, cut: float, missing_left: bool) -> int:
    """A channel's sum over the rows that a cut sends right."""
    start, stop, amounts = channel_rows(tally, channel)
    keys, sums = tally.keys, splat(0)
    for position in range(start, stop, WIDTH):
        key = load(keys, position)
        goes_right = (key > cut) | ((key != key) & (not missing_left))
        sums += where(goes_right & (counting_from(position) < stop), load(amounts, position), 0)
    return total(sums)


@inline
def _cut_at_every_row(candidates: Candidates, tally: Tally) -> None:
    """Compare all pairs of rows. For few rows that beats any sorting, since nothing branches on a key."""
    keys, first = tally.keys, candidates.count
    for offset in range(0, tally.n_rows, WIDTH):
        cuts = load(keys, offset)
        store(candidates.cuts, first + offset, cuts)
        for channel in range(count_channels(tally)):
            start, stop, amounts = channel_rows(tally, channel)
            sums = splat(0)
            for position in range(start, stop):
                sums += where(keys[position] <= cuts, amounts[position], 0)
            store(candidates.left[channel], first + offset, sums)
    candidates.count = first + tally.n_rows


@inline
def _bucket_evenly(candidates: Candidates, tally: Tally, shift: int) -> None:
    """The lowest key gets a bucket to itself, and each `2**shift` keys above it share one."""
    keys, slots, low, first = tally.keys, candidates.slots, tally.lowest_key, candidates.count
    round_up = (1 << shift) - 1
    for position in range(0, tally.n_rows, WIDTH):
        key = load(keys, position)
        bucket = (to_int(key - low) + round_up) >> shift
        spread = counting_from(0) + where(key == low, _LOWEST_SLOTS, 0)
        store(slots, position, convert(where(key > low, _FIRST_BUCKET + bucket, spread), np.int32))
    n_buckets = 1 + ((int(tally.highest_key - low) + round_up) >> shift)
    for bucket in range(0, n_buckets, WIDTH):
        store(candidates.cuts, first + bucket, to_float(counting_from(bucket) << shift) + low)
    candidates.count = first + n_buckets


@kernel
def bucket_by_sorting(work: Work) -> None:
    """Give each distinct key a bucket, or if there are too many, each few."""
    is_lumped = len(work.source.sparse_starts) > 0 and not work.wants_every_key
    tally, candidates, pairs = work.nonzeros if is_lumped else work.tally, work.candidates, work.pairs
    pairs.count = 0
    for position in range(tally.n_rows):
        candidates.slots[position] = position % WIDTH
        if tally.keys[position] == tally.keys[position]:
            add_pair(pairs, tally.keys[position], position)
    sort_pairs(pairs)
    n_distinct = 1
    for place in range(1, pairs.count):
        n_distinct += pairs.keys[place] != pairs.keys[place - 1]
    shift, rank, bucket = bit_length((n_distinct - 1) // EXACT_ROWS), 0, 0
    for place in range(pairs.count):
        rank += pairs.keys[place] != pairs.keys[max(place - 1, 0)]
        bucket = (rank + (1 << shift) - 1) >> shift
        candidates.slots[pairs.numbers[place]] = _FIRST_BUCKET + bucket
        candidates.cuts[candidates.count + bucket] = pairs.keys[place]
    candidates.count += bucket + 1


@inline
def _sum_buckets(candidates: Candidates, tally: Tally, first: int) -> None:
    slots, histogram, n_buckets = candidates.slots, candidates.histogram, candidates.count - first
    for channel in range(count_channels(tally)):
        start, stop, amounts = channel_rows(tally, channel)
        for position in range(start, stop):
            histogram[slots[position]] += amounts[position]
        _drain(histogram, 0)
        left, carried = candidates.left[channel], splat(total(_drain(histogram, _LOWEST_SLOTS)))
        for bucket in range(0, n_buckets, WIDTH):
            sums = running_total(_drain(histogram, _FIRST_BUCKET + bucket))
            store(left, first + bucket, sums + carried)
            carried += lane(sums, WIDTH - 1)


@inline
def _drain(histogram: Ints, slot: int) -> Lanes:
    sums = load(histogram, slot)
    store(histogram, slot, splat(0))
    return sums


@inline
def _close_segment(candidates: Candidates, start: int, tag: int) -> None:
    candidates.tags[start] = tag
    for index in range(start, candidates.count, WIDTH):
        store(candidates.segments, index, splat(start))


@inline
def _repeat_with_missing_left(candidates: Candidates, tally: Tally, start: int) -> None:
    stop = candidates.count
    for channel in range(count_channels(tally)):
        left, missing = candidates.left[channel], _sum_beyond(tally, channel, np.inf, False)
        for offset in range(0, stop - start, WIDTH):
            cuts = load(candidates.cuts, start + offset)
            store(candidates.cuts, stop + offset, cuts)
            store(left, stop + offset, where(cuts == cuts, load(left, start + offset) + missing, 0))
    candidates.count = 2 * stop - start
    _close_segment(candidates, stop, candidates.tags[start] | MISSING_LEFT)
