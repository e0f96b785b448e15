"""The 16 bytes of a node, and the category sets that splits point to.

| node           | `number`                   | `link`           | `tag >> 3`    | flags of `tag`          |
|----------------|----------------------------|------------------|---------------|-------------------------|
| number split   | go left if at or below it  | left child       | column        | MISSING_LEFT            |
| category split | where its set starts       | left child       | column        | CATEGORY, MISSING_LEFT  |
| leaf           | its one value              | the value's slot | training rows | LEAF, IMPURE            |
| wide leaf      | where its entries start    | how many         | training rows | LEAF, WIDE, IMPURE      |

A right child follows its sibling, and both come after their parent. Positions count from the start of the
node's own tree, so trees are joined and taken apart by plain copying. A leaf is zero in every slot of the
output that it does not name: a pure leaf among 1,000 classes is still one node.
"""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from weald.runtime.arrays import Ints, ReadOnly, Words
from weald.runtime.kernel import inline
from weald.runtime.lanes import Lanes, minimum, where

NODE = np.dtype([("number", "<f8"), ("link", "<u4"), ("tag", "<u4")], align=True)
Nodes = Annotated[NDArray[Any], NODE, 1]

FLAG_BITS = 3
LEAF = 4
CATEGORY = WIDE = 2
MISSING_LEFT = IMPURE = 1

# A category set holds the levels that go the other way from missing values. Its first word is twice the
# number of words that follow, plus one if those are a bitmap. If not, they are the levels in order.
_IS_BITMAP = 1
_NO_LEVEL = 2.0**40


@inline
def number_goes_right(value: Lanes, threshold: Lanes, tag: Lanes) -> Lanes:
    """For one value or split, or for lanes of them."""
    return (value > threshold) | ((value != value) & (tag & MISSING_LEFT == 0))


@inline
def category_goes_right(code: float, sets: ReadOnly[Words], start: int, tag: int) -> bool:
    return set_contains(sets, start, code) == (tag & MISSING_LEFT != 0)


@inline
def set_contains(sets: ReadOnly[Words], start: int, code: float) -> bool:
    level, length = int(where((code >= 0) & (code < _NO_LEVEL), code, _NO_LEVEL)), np.int64(sets[start] >> 1)
    is_bitmap = sets[start] & _IS_BITMAP != 0
    # Bitmaps and short lists come in no order, so both are read and no branch has to guess which it is.
    if where(is_bitmap, 0, length) <= 2:
        word = np.int64(sets[start + minimum(1 + (level >> 5), length)])
        is_set = (level >> 5 < length) & (word >> (level & 31) & 1 == 1)
        is_listed = (sets[start + minimum(1, length)] == level) | (sets[start + length] == level)
        return where(is_bitmap, is_set, is_listed) != 0
    found = start + 1
    while length > 1:
        half = length >> 1
        found += where(sets[found + half] <= level, half, 0)
        length -= half
    return sets[found] == level


@inline
def write_set(sets: Words, start: int, levels: ReadOnly[Ints]) -> int:
    """Write one or more ascending levels in the shorter form. Returns the words used: `len(levels) + 1` at most."""
    n_words = (levels[len(levels) - 1] >> 5) + 1
    if len(levels) < n_words:
        sets[start] = 2 * len(levels)
        for index in range(len(levels)):
            sets[start + 1 + index] = levels[index]
        return 1 + len(levels)
    sets[start] = 2 * n_words + _IS_BITMAP
    for index in range(n_words):
        sets[start + 1 + index] = 0
    for index in range(len(levels)):
        sets[start + 1 + (levels[index] >> 5)] |= 1 << (levels[index] & 31)
    return 1 + n_words


def read_set(sets: Words, start: int) -> NDArray[np.integer]:
    """The levels in a set."""
    words = sets[start + 1 : start + 1 + (sets[start] >> 1)]
    if sets[start] & _IS_BITMAP:
        return np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little"))
    return words


def highest_levels(sets: Words, starts: Ints) -> Ints:
    """The last level in each of several sets."""
    lengths = (sets[starts] >> 1).astype(np.int64)
    last_words = sets[starts + lengths]
    return np.where(sets[starts] & _IS_BITMAP, 32 * (lengths - 1) + np.frexp(last_words)[1] - 1, last_words)


@inline
def set_size(sets: ReadOnly[Words], start: int) -> int:
    return 1 + (sets[start] >> 1)
