"""Sorting inside kernels, which cannot call NumPy's."""

from __future__ import annotations

import numpy as np

from weald.runtime.arrays import Floats, Ints
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import WIDTH, Lanes, lane, load, splat, store, where
from weald.runtime.struct import Struct

# Up to this many pairs are placed by counting the smaller ones, which never branches on the data.
_RUN = 32


class Pairs(Struct):
    """Keys that are never NaN, each with a number that tells it apart."""

    keys: Floats
    numbers: Ints
    spare_keys: Floats
    spare_numbers: Ints
    count: int = 0

    @classmethod
    def with_room(cls, count: int) -> Pairs:
        keys, numbers = np.empty((2, count + WIDTH)), np.empty((2, count + WIDTH), np.int64)
        return cls(keys=keys[0], numbers=numbers[0], spare_keys=keys[1], spare_numbers=numbers[1])


@inline
def add_pair(pairs: Pairs, key: float, number: int) -> None:
    pairs.keys[pairs.count], pairs.numbers[pairs.count] = key, number
    pairs.count += 1


@inline
def sort_pairs(pairs: Pairs) -> None:
    """Order the pairs by key, and equal keys by number."""
    count = pairs.count
    keys, numbers, merged_keys, merged_numbers = (
        pairs.spare_keys,
        pairs.spare_numbers,
        pairs.keys,
        pairs.numbers,
    )
    for start in range(0, count, _RUN):
        _place_run(pairs, start, min(start + _RUN, count))
    length, is_in_spare = _RUN, True
    while length < count:
        for start in range(0, count, 2 * length):
            middle, stop = min(start + length, count), min(start + 2 * length, count)
            left, right = start, middle
            for position in range(start, stop):
                first = _precedes(keys[left], numbers[left], keys[right], numbers[right])
                from_left = (left < middle) & (first | (right == stop))
                taken = where(from_left, left, right)
                merged_keys[position], merged_numbers[position] = keys[taken], numbers[taken]
                left, right = left + from_left, right + 1 - from_left
        keys, numbers, merged_keys, merged_numbers = merged_keys, merged_numbers, keys, numbers
        length, is_in_spare = 2 * length, not is_in_spare
    if is_in_spare:
        for position in range(0, count, WIDTH):
            store(pairs.keys, position, load(keys, position))
            store(pairs.numbers, position, load(numbers, position))


@kernel
def sort_pairs_apart(pairs: Pairs) -> None:
    """For a kernel that seldom sorts to `run`, which keeps the sort out of its own code."""
    sort_pairs(pairs)


@inline
def _precedes(key: float, number: int, other_key: Lanes, other_number: Lanes) -> Lanes:
    return (key < other_key) | ((key == other_key) & (number < other_number))


@inline
def _place_run(pairs: Pairs, start: int, stop: int) -> None:
    for first in range(start, stop, WIDTH):
        keys, numbers = load(pairs.keys, first), load(pairs.numbers, first)
        places = splat(start)
        for other in range(start, stop):
            places += where(_precedes(pairs.keys[other], pairs.numbers[other], keys, numbers), 1, 0)
        for offset in range(min(WIDTH, stop - first)):
            place = lane(places, offset)
            pairs.spare_keys[place] = pairs.keys[first + offset]
            pairs.spare_numbers[place] = pairs.numbers[first + offset]
