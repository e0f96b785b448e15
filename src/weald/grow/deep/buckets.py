"""Give each row of a tally a slot in a histogram, and each bucket a cut and the sums up to it."""

from __future__ import annotations

import numpy as np

from weald.data.keys import EXACT_ROWS
from weald.grow.deep.keys import tally_read
from weald.grow.deep.state import Candidates, Tally, Work, channel_rows, count_channels
from weald.runtime.arrays import Ints
from weald.runtime.instructions import count_ones
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import (
    WIDTH,
    Lanes,
    convert,
    counting_from,
    lane,
    load,
    running_total,
    splat,
    store,
    to_float,
    to_int,
    total,
    where,
)
from weald.runtime.sorting import add_pair, sort_pairs

# A histogram begins with a slot a lane for missing values, and the same for the lowest key, which is often
# most of a column. Adding to one slot time after time would make each add wait for the last.
_LOWEST_SLOTS, FIRST_BUCKET = WIDTH, 2 * WIDTH
HISTOGRAM_SLOTS = FIRST_BUCKET + EXACT_ROWS + 32 * WIDTH
CELLS_A_ROW = 4
"""Empty buckets are dropped once the histograms would have more cells than this for each row."""


@inline
def bucket_evenly(candidates: Candidates, tally: Tally, shift: int) -> None:
    """The lowest key gets a bucket to itself, and each `2**shift` keys above it share one."""
    keys, low, first = tally.keys[tally.key_start :], tally.lowest_key, candidates.count
    round_up = (1 << shift) - 1
    for position in range(0, tally.n_rows, WIDTH):
        key = load(keys, position)
        bucket = (to_int(key - low) + round_up) >> shift
        spread = counting_from(0) + where(key == low, _LOWEST_SLOTS, 0)
        store(candidates.slots, position, convert(where(key > low, FIRST_BUCKET + bucket, spread), np.int32))
    n_buckets = 1 + ((int(tally.highest_key - low) + round_up) >> shift)
    if n_buckets > EXACT_ROWS or n_buckets * count_channels(tally) > CELLS_A_ROW * tally.n_rows:
        candidates.count = first + _drop_empty_buckets(candidates, tally, n_buckets, shift)
        return
    for bucket in range(0, n_buckets, WIDTH):
        store(candidates.cuts, first + bucket, to_float(counting_from(bucket) << shift) + low)
    candidates.count = first + n_buckets


@inline
def _drop_empty_buckets(candidates: Candidates, tally: Tally, n_buckets: int, shift: int) -> int:
    """Set a bit for each slot in use. A slot's new number is the count of bits before it. Returns how many stay."""
    slots, in_use, n_before = candidates.slots, candidates.slots_in_use[0], candidates.slots_in_use[1]
    n_words, n_slots = (FIRST_BUCKET + n_buckets + 63) >> 6, 0
    for word in range(0, n_words, WIDTH):
        store(in_use, word, splat(0))
    in_use[0] = 2 ** (FIRST_BUCKET + 1) - 1
    for position in range(tally.n_rows):
        slot = np.int64(slots[position])
        in_use[slot >> 6] |= 1 << (slot & 63)
    for word in range(n_words):
        n_before[word], n_slots = n_slots, n_slots + count_ones(in_use[word])
    cuts, low = candidates.cuts[candidates.count :], tally.lowest_key
    for position in range(tally.n_rows):
        slot = np.int64(slots[position])
        kept = slots[position] = n_before[slot >> 6] + count_ones(in_use[slot >> 6] & ~(-1 << (slot & 63)))
        cuts[max(kept - FIRST_BUCKET, 0)] = low + ((slot - FIRST_BUCKET) << shift)
    cuts[0] = low
    return n_slots - FIRST_BUCKET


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
            candidates.slots[pairs.numbers[place]] = FIRST_BUCKET + bucket
        first = last
    candidates.count += bucket + 1


@inline
def sum_buckets(candidates: Candidates, tally: Tally, first: int) -> None:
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
            sums = running_total(_drain(histogram, FIRST_BUCKET + bucket))
            store(left, first + bucket, sums + carried)
            carried += lane(sums, WIDTH - 1)


@inline
def _drain(histogram: Ints, slot: int) -> Lanes:
    sums = load(histogram, slot)
    store(histogram, slot, splat(0))
    return sums
