"""Propose cuts in a column whose keys have been read, each with the sums that it sends left."""

from __future__ import annotations

import numpy as np

from weald.data.keys import EXACT_ROWS
from weald.data.thresholds import threshold_between
from weald.grow.deep.keys import tally_read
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
from weald.runtime.sorting import add_pair, sort_pairs

_MIN_BUCKET_BITS, _MAX_BUCKET_BITS = 6, 11
_PAIRWISE_ROWS, _EXACT_PAIRWISE_ROWS = 32, 96
SPAN_A_ROW = 16
MOST_ROWS_UNSORTED = SPAN_A_ROW * _EXACT_PAIRWISE_ROWS
"""The ranks of a table of up to this many rows are never worth sorting."""
# The bit of a column's luck that sends missing values left: too low to sway the cut.
_COIN = 2**32

# A histogram begins with a slot a lane for missing values, and the same for the lowest key, which is often
# most of a column. Adding to one slot time after time would make each add wait for the last.
_LOWEST_SLOTS, _FIRST_BUCKET = WIDTH, 2 * WIDTH
HISTOGRAM_SLOTS = _FIRST_BUCKET + EXACT_ROWS + 32 * WIDTH


@inline
def propose_best_cuts(work: Work, tally: Tally) -> None:
    """Every cut of a small node, and the edges of buckets in a large one."""
    candidates, n_rows, is_exact = work.candidates, tally.n_rows, work.tree.is_exact
    start, span = candidates.count, tally.highest_key - tally.lowest_key
    if not work.source.has_integer_keys and not work.source.n_levels[work.column]:
        span = np.inf
    # Comparing pairs takes rows squared, buckets the span of the keys, and sorting rows times their logarithm.
    if n_rows <= _PAIRWISE_ROWS or (n_rows <= _EXACT_PAIRWISE_ROWS and is_exact and span > n_rows**2 // 16):
        _cut_at_every_row(candidates, tally)
    else:
        if span < np.inf and not is_exact:
            rows_a_channel = max(bit_length(n_rows) - bit_length(count_channels(tally)), 8 * (n_rows > 1024))
            bucket_bits = min(max(rows_a_channel, _MIN_BUCKET_BITS), _MAX_BUCKET_BITS)
            _bucket_evenly(candidates, tally, max(bit_length(int(span)) - bucket_bits, 0))
        elif span <= min(SPAN_A_ROW * n_rows, EXACT_ROWS):
            _bucket_evenly(candidates, tally, 0)
        else:
            run(work.bucket_by_sorting, work)
        _sum_buckets(candidates, tally, start)
    _close_segment(candidates, start, work.column << FLAG_BITS)
    if tally.has_missing:
        _repeat_with_missing_left(candidates, tally, start)


@inline
def propose_random_cut(work: Work, tally: Tally, luck: int) -> None:
    """One cut, uniform over the values. Missing values take a side at random."""
    candidates, low, high = work.candidates, tally.lowest_key, tally.highest_key
    start = candidates.count
    missing_left = tally.has_missing & (low < high) & (luck & _COIN != 0)
    if not 0 < high - low < np.inf:
        low, high = _range_to_cut(tally)
    cut = random_cut(low, high, luck)
    for channel in range(count_channels(tally)):
        right = _sum_beyond(tally, channel, cut, missing_left)
        candidates.left[channel, start] = tally.totals[channel] - right
    candidates.cuts[start], candidates.segments[start] = cut, start
    candidates.tags[start] = work.column << FLAG_BITS | missing_left
    candidates.count = start + 1


@inline
def random_cut(low: Lanes, high: Lanes, luck: Lanes) -> Lanes:
    """Uniform from `low` up to but not including `high`, by the upper bits of `luck`."""
    fraction = to_float((luck >> 14) & (2**50 - 1)) * 2.0**-50
    cut = low * (1 - fraction) + high * fraction
    return where((low <= cut) & (cut < high), cut, low)


@inline
def _range_to_cut(tally: Tally) -> tuple[float, float]:
    """That of the finite keys if they differ, or else the one cut that parts them from the rest."""
    lows, highs = splat(np.inf), splat(-np.inf)
    for position in range(0, tally.n_rows, WIDTH):
        key = load(tally.keys[tally.key_start :], position)
        finite = where((key - key == 0) & (counting_from(position) < tally.n_rows), key, np.nan)
        lows, highs = minimum(lows, finite), maximum(highs, finite)
    low, high = lowest(lows), highest(highs)
    if low < high:
        return low, high
    if tally.lowest_key == tally.highest_key:
        return np.inf, np.inf
    cut = threshold_between(tally.lowest_key, low if low > tally.lowest_key else tally.highest_key)
    return cut, cut


@inline
def _sum_beyond(tally: Tally, channel: int, cut: float, missing_left: bool) -> int:
    """A channel's sum over the rows that a cut sends right."""
    start, stop, amounts = channel_rows(tally, channel)
    keys, sums = tally.keys[tally.key_start :], splat(0)
    for position in range(start, stop, WIDTH):
        key = load(keys, position)
        goes_right = (key > cut) | ((key != key) & (not missing_left))
        sums += where(goes_right & (counting_from(position) < stop), load(amounts, position), 0)
    return total(sums)


@inline
def _cut_at_every_row(candidates: Candidates, tally: Tally) -> None:
    """Compare all pairs of rows. For few rows that beats any sorting, since nothing branches on a key."""
    keys, first = tally.keys[tally.key_start :], candidates.count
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
    keys, slots, low, first = (
        tally.keys[tally.key_start :],
        candidates.slots,
        tally.lowest_key,
        candidates.count,
    )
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
    """Give each distinct key a bucket, or if there are too many, each few rare ones."""
    tally, candidates, pairs = tally_read(work), work.candidates, work.pairs
    keys, pairs.count = tally.keys[tally.key_start :], 0
    for position in range(tally.n_rows):
        candidates.slots[position] = position % WIDTH
        if keys[position] == keys[position]:
            add_pair(pairs, keys[position], position)
    sort_pairs(pairs)
    n_distinct = 1
    for place in range(1, pairs.count):
        n_distinct += pairs.keys[place] != pairs.keys[place - 1]
    # A bucket ends once it holds its share of the rows, and before a key that holds as many by itself.
    share = 1 if n_distinct <= EXACT_ROWS else 2 * work.tally.n_rows // EXACT_ROWS + 1
    row_mask, first, bucket, n_held = (1 << work.tally.row_bits) - 1, 0, -1, share
    while first < pairs.count:
        last, n_rows = first, 0
        while last < pairs.count and pairs.keys[last] == pairs.keys[first]:
            n_rows, last = n_rows + (tally.amounts[0, pairs.numbers[last]] & row_mask), last + 1
        opens = (n_held >= share) | (n_rows >= share)
        bucket, n_held = bucket + opens, where(opens, n_rows, n_held + n_rows)
        candidates.cuts[candidates.count + bucket] = pairs.keys[first]
        for place in range(first, last):
            candidates.slots[pairs.numbers[place]] = _FIRST_BUCKET + bucket
        first = last
    candidates.count += bucket + 1


@inline
def _sum_buckets(candidates: Candidates, tally: Tally, first: int) -> None:
    slots, n_buckets, n_channels = candidates.slots, candidates.count - first, count_channels(tally)
    for channel in range(n_channels):
        start, stop, amounts = channel_rows(tally, channel)
        histogram = candidates.histograms[channel & 1]
        if tally.n_layers == 1 or (channel == n_channels - 1 and not channel & 1):
            for position in range(start, stop):
                histogram[slots[position]] += amounts[position]
        elif not channel & 1:
            # Two layers at once, so that one's add proceeds while the other's waits.
            next_histogram, next_amounts = candidates.histograms[1], tally.amounts[channel + 1]
            for position in range(start, stop):
                slot = slots[position]
                histogram[slot] += amounts[position]
                next_histogram[slot] += next_amounts[position]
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
    candidates.count, candidates.key_starts[stop] = 2 * stop - start, candidates.key_starts[start]
    _close_segment(candidates, stop, candidates.tags[start] | MISSING_LEFT)
