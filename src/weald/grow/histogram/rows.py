"""Which rows each node has.

Rows are never moved. A node holds a mask for each block of 64 rows in which it has any, so that a split
compares a whole block with one instruction, and rows outside the bag find their leaves for free.
"""

from __future__ import annotations

import numpy as np

from weald.grow.histogram.state import ENTRIES_USED, LISTED_START, LISTED_STOP, Part
from weald.runtime.arrays import Bytes, Ints, ReadOnly
from weald.runtime.instructions import bit_length, prefetch
from weald.runtime.kernel import inline, kernel, run
from weald.runtime.lanes import WIDTH, bits, convert, load, splat, store, where
from weald.runtime.masks import BLOCK, chosen_by, list_rows, look_up

_BY_CUT, _BY_SET, _BY_MASK = range(3)
_ENTRIES_AHEAD = 2 * 24
# A set of levels fits half a block of bytes, and AVX2 can look up no more at once.
_HALF = BLOCK // 2
_BIT_VALUES = np.array([1 << (number & 7) for number in range(_HALF)], np.uint8)


@inline
def gather_root(part: Part) -> None:
    work = part.work
    entries, stop = work.entries[part.number], 0
    for row in range(part.start, part.stop, BLOCK):
        entries[stop], entries[stop + 1] = row >> 6, -1
        stop += 2
    work.extents[part.number, 0], work.extents[part.number, 1] = 0, stop
    work.listed_extents[part.number, ENTRIES_USED] = stop


@inline
def divide(part: Part, node: int, smaller: int) -> None:
    """The larger child keeps its parent's entries. The smaller one's go after all those in use."""
    work = part.work
    tree, entries, extents = work.tree, work.entries[part.number], work.extents[part.number]
    split, left = tree.splits[node], tree.nodes[node]["child"]
    feature = work.bins.features[split["feature"]]
    column, test, flip = work.bins.by_column[feature["start"] :], _BY_CUT, 0 if smaller == left else -1
    # Less one, the missing bin wraps round to be the highest.
    shift = np.uint8(1 - split["missing_left"])
    cut, levels = np.uint8(split["cut"] - shift), splat(np.uint8(0), _HALF)
    if feature["default_bin"] >= 0:
        run(work.divide_listed, part)
        test = _BY_MASK
    elif feature["is_category"]:
        levels = load(tree.level_sets[node].view(np.uint8), 0, _HALF)
        test, flip = _BY_SET, flip ^ -split["missing_left"]
    bit_values = load(_BIT_VALUES, 0, _HALF)
    start, stop = extents[2 * node], extents[2 * node + 1]
    kept = start
    first = moved = work.listed_extents[part.number, ENTRIES_USED]
    for entry in range(start, stop, 2):
        block, mask = entries[entry], entries[entry + 1]
        if test == _BY_MASK:
            chosen = work.goes_left[block]
        else:
            prefetch(column, entries[entry + _ENTRIES_AHEAD] * BLOCK)
            if test == _BY_CUT:
                chosen = bits(load(column, block * BLOCK, BLOCK) - shift <= cut)
            else:
                chosen = 0
                for half in range(0, BLOCK, _HALF):
                    bins = load(column, block * BLOCK + half, _HALF)
                    chosen |= bits(look_up(levels, bins >> 3) & look_up(bit_values, bins & 7) != 0) << half
        leaving = (chosen ^ flip) & mask
        # Write to both sides and advance those that got a row: a branch here would be mispredicted.
        entries[kept], entries[kept + 1] = block, mask ^ leaving
        entries[moved], entries[moved + 1] = block, leaving
        kept += 2 * (leaving != mask)
        moved += 2 * (leaving != 0)
    larger = 2 * left + 1 - smaller
    extents[2 * larger], extents[2 * larger + 1] = start, kept
    extents[2 * smaller], extents[2 * smaller + 1] = first, moved
    work.listed_extents[part.number, ENTRIES_USED] = moved


@kernel
def divide_listed(part: Part) -> None:
    """Mark which of this shard's rows go left at a split of a listed feature."""
    work = part.work
    bins, node = work.bins, work.step.divided
    split, levels = work.tree.splits[node], work.tree.level_sets[node]
    feature = bins.features[split["feature"]]
    by_default = _goes_left(split, feature["is_category"], levels, feature["default_bin"])
    for block in range(part.start >> 6, part.stop >> 6):
        work.goes_left[block] = -by_default
    start, stop = feature["start"], feature["stop"]
    while start < stop:
        middle = (start + stop) >> 1
        start, stop = (middle + 1, stop) if bins.listed_rows[middle] < part.start else (start, middle)
    for index in range(start, feature["stop"]):
        row = np.int64(bins.listed_rows[index])
        if row >= part.stop:
            break
        goes_left = _goes_left(split, feature["is_category"], levels, bins.listed_bins[index])
        work.goes_left[row >> 6] ^= (goes_left ^ by_default) << (row & 63)


@inline
def _goes_left(split: np.void, is_category: int, levels: ReadOnly[Ints], number: int) -> int:
    if is_category:
        return (levels[number >> 6] >> (number & 63) & 1) ^ split["missing_left"]
    return where(number == 0, split["missing_left"], np.int64(number <= split["cut"]))


@inline
def list_node(part: Part, node: int) -> None:
    """List this shard's rows of a node, those in the bag only."""
    work = part.work
    entries, extents = work.entries[part.number], work.extents[part.number]
    position = work.listed_extents[part.number, LISTED_START]
    for entry in range(extents[2 * node], extents[2 * node + 1], 2):
        block = entries[entry]
        position += list_rows(
            work.listed, position, entries[entry + 1] & work.rows.in_bag[block], block * BLOCK
        )
    work.listed_extents[part.number, LISTED_STOP] = position


@kernel
def find_leaves(part: Part) -> None:
    """Write down each row's leaf, a byte of its number at a time, and weigh the leaves."""
    work = part.work
    n_nodes, row_leaves = work.tree.n_nodes, work.row_leaves
    highest = max(bit_length(n_nodes - 1) - 1, 0) & -8
    for shift in range(highest, -1, -8):
        _stamp_leaves(part, shift, work.leaf_bytes)
        for row in range(part.start, part.stop, 2 * WIDTH):
            leaves = convert(load(work.leaf_bytes, row, 16), np.int32)
            store(row_leaves, row, leaves if shift == highest else load(row_leaves, row, 16) << 8 | leaves)
    weights, sums, scale = work.rows.weights, work.leaf_weights[part.number], work.units.weight_scale
    if len(weights):
        for node in range(n_nodes):
            sums[node] = 0
        for row in range(part.start, part.stop):
            in_bag = work.rows.in_bag[row >> 6] >> (row & 63) & 1
            sums[row_leaves[row]] += where(in_bag != 0, max(int(weights[row] * scale), 1), 0)


@inline
def _stamp_leaves(part: Part, shift: int, stamps: Bytes) -> None:
    work = part.work
    entries, extents = work.entries[part.number], work.extents[part.number]
    for node in range(work.tree.n_nodes):
        if not work.tree.nodes[node]["child"]:
            stamp = splat(np.uint8(node >> shift), BLOCK)
            for entry in range(extents[2 * node], extents[2 * node + 1], 2):
                row = entries[entry] * BLOCK
                store(
                    stamps, row, where(chosen_by(entries[entry + 1], BLOCK), stamp, load(stamps, row, BLOCK))
                )
