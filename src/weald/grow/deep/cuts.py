"""Propose cuts in a column whose keys have been read, each with the sums that it sends left."""

from __future__ import annotations

import numpy as np

from weald.data.thresholds import threshold_between
from weald.grow.deep.buckets import FIRST_BUCKET, bucket_evenly, sum_buckets
from weald.grow.deep.state import Candidates, Tally, Work, channel_rows, count_channels
from weald.model.nodes import FLAG_BITS, MISSING_LEFT
from weald.runtime.arrays import Floats
from weald.runtime.instructions import bit_length
from weald.runtime.kernel import inline, run
from weald.runtime.lanes import (
    WIDTH,
    Lanes,
    convert,
    counting_from,
    highest,
    load,
    lowest,
    maximum,
    minimum,
    splat,
    store,
    to_float,
    total,
    where,
)

_MIN_BUCKET_BITS, _MAX_BUCKET_BITS = 6, 11
_PAIRWISE_ROWS, _PAIRWISE_ROWS_OR_SORT = 32, 96
SPAN_A_ROW = 256
"""Keys that lie further apart than this on average are sorted."""
# The bit of a column's luck that sends missing values left: too low to sway the cut.
_COIN = 2**32


@inline
def propose_best_cuts(work: Work, tally: Tally) -> None:
    """Every cut of a small node, and the edges of buckets in a large one."""
    candidates, n_rows, start = work.candidates, tally.n_rows, work.candidates.count
    are_integers = work.source.has_integer_keys or work.source.n_levels[work.column] != 0
    span = int(tally.highest_key - tally.lowest_key) if are_integers else 0
    shift = max(bit_length(span) - work.bucket_bits, 0)
    # Comparing pairs takes rows squared, buckets the span of the keys, and sorting rows times their logarithm.
    is_dense = are_integers & (span >> shift <= SPAN_A_ROW * n_rows)
    if not shift and n_rows <= where(is_dense, _PAIRWISE_ROWS, _PAIRWISE_ROWS_OR_SORT):
        _cut_at_every_row(candidates, tally)
    else:
        if is_dense or shift:
            bucket_evenly(candidates, tally, shift)
        else:
            run(work.bucket_by_sorting, work)
        sum_buckets(candidates, tally, start)
    _close_segment(candidates, start, work.column << FLAG_BITS)
    if tally.has_missing:
        _repeat_with_missing_left(candidates, tally, start)


@inline
def count_bucket_bits(work: Work) -> int:
    """How many of the leading bits of a key's distance from the lowest the node tells apart."""
    n_rows = work.tally.n_rows
    rows_a_channel = max(bit_length(n_rows) - bit_length(count_channels(work.tally)), 8 * (n_rows > 1024))
    n_bits = min(max(rows_a_channel, _MIN_BUCKET_BITS), _MAX_BUCKET_BITS)
    return where(work.tree.is_exact | (n_rows <= _PAIRWISE_ROWS), 64, n_bits)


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
        store(candidates.cuts, first + offset, load(keys, offset))
        store(candidates.slots, offset, convert(counting_from(FIRST_BUCKET + offset), np.int32))
        sum_up_to(candidates, first + offset, tally, keys, False)
    candidates.count = first + tally.n_rows


@inline
def sum_up_to(candidates: Candidates, index: int, tally: Tally, keys: Floats, has_key_a_lane: bool) -> None:
    """Give the lanes of candidates from `index` their sums. A row has one key, or else one for each lane."""
    cuts = load(candidates.cuts, index)
    for channel in range(count_channels(tally)):
        start, stop, amounts = channel_rows(tally, channel)
        sums = splat(0)
        for position in range(start, stop):
            key = load(keys, position * WIDTH) if has_key_a_lane else splat(keys[position])
            sums += where(key <= cuts, amounts[position], 0)
        store(candidates.left[channel], index, sums)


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
