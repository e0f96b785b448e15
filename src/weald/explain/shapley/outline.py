"""A tree as one slot of the score sees it: the splits that can change that slot, in depth-first order.

A subtree whose leaves all give the slot one value counts as a leaf. So each class of a forest costs only the
paths to its own leaves, and the kernels that explain know of one output alone.

The root is at level 1. The edges out of the path's split at a level are `2 * level`, to the left, and the next.
Edge 0 leads into the root. A row *keeps to* an edge if it would take that edge and all above on the same column.
"""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from weald.model.nodes import (
    CATEGORY,
    FLAG_BITS,
    LEAF,
    WIDE,
    Nodes,
    category_goes_right,
    number_goes_right,
)
from weald.model.trees import CATEGORY_SETS, ENTRY_SLOTS, LEAF_WEIGHTS, NODES, Trees
from weald.runtime.arrays import Bytes, Floats, IntMatrix, Ints, ReadOnly, Words
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import bits, load, maximum, to_int, where
from weald.runtime.masks import BLOCK
from weald.runtime.struct import EMPTY, Struct, at_address

SPLIT = np.dtype(
    [
        ("node", "u4"),
        ("column", "u4"),
        ("level", "u4"),
        ("entry", "u4"),  # The edge that leads here.
        ("previous", "u4"),  # The last edge above on the same column, or 0.
        ("place", "u4"),  # Of the column among the distinct ones on the path.
        ("n_places", "u4"),
        ("inner", "u4"),  # A bit for each side that leads to another split.
        ("left_share", "f8"),  # Of the training weight that arrives here.
        ("cover", "f8"),  # The product of the shares of the edges above on the same column.
        ("left_value", "f8"),
        ("right_value", "f8"),
    ],
    align=True,
)
Splits = Annotated[NDArray[Any], SPLIT, 1]
LEFT_INNER, RIGHT_INNER, BOTH_INNER = 1, 2, 3
_MOST_SPLITS_TO_REMEMBER = 2**16


class Outline(Struct):
    """Goes through the trees from `tree` up to `last_tree`, and through each one's slots from `first_slot`."""

    nodes: Nodes
    entry_slots: Words
    entry_values: Floats
    category_sets: Words
    leaf_weights: Floats
    starts: IntMatrix
    tree_weights: Floats

    n_levels: Ints = EMPTY
    first_slot: int = 0
    tree: int = 0
    last_tree: int = 0
    root: int = 0
    end: int = 0
    slot: int = 0
    last_slot: int = 0
    splits: Splits
    first_split: int = 0
    last_split: int = 0
    most_places: int = 0
    mean: Floats
    """For each slot, the sum of the trees so far, averaged over their training rows."""

    records: IntMatrix
    """Empty, unless `splits` has room for all outlines. Then, for each: its tree, slot, end and most places."""
    n_records: int = 0
    is_recorded: bool = False
    next_record: int = 0

    node_weights: Floats
    node_means: Floats
    node_varies: Bytes
    path: Ints
    """The split at each level."""
    waiting: IntMatrix
    edge_covers: Floats
    last_edges: Ints
    """For each column, its last edge on the path."""

    @classmethod
    def of(cls, trees: Trees, leaf_weights: Floats, depth: int, *, is_kept: bool) -> Outline:
        """One that `is_kept` for later rows remembers its outlines, if they are few."""
        arrays, n_nodes = trees.arrays, int(np.diff(trees.starts[:, NODES]).max())
        most_splits = len(arrays.nodes) // 2 * trees.n_slots
        remembers = is_kept and most_splits <= _MOST_SPLITS_TO_REMEMBER
        return cls(
            nodes=arrays.nodes,
            entry_slots=arrays.entry_slots,
            entry_values=arrays.entry_values,
            category_sets=arrays.category_sets,
            leaf_weights=leaf_weights,
            starts=trees.starts,
            tree_weights=trees.tree_weights / (1 if trees.combine == "sum" else trees.tree_weights.sum()),
            splits=np.empty(most_splits if remembers else n_nodes // 2, SPLIT),
            records=np.empty((len(trees) * trees.n_slots if remembers else 0, 4), np.int64),
            mean=np.zeros(trees.n_slots),
            node_weights=np.empty(n_nodes),
            node_means=np.empty(n_nodes),
            node_varies=np.empty(n_nodes, np.uint8),
            path=np.empty(depth + 1, np.int64),
            waiting=np.empty((depth + 2, 2), np.int64),
            edge_covers=np.ones(2 * depth + 2),
            last_edges=np.zeros(trees.n_columns, np.int64),
        )

    def start(self, first_tree: int, last_tree: int) -> None:
        """The trees are gone through in order, from the first, in one or more stretches."""
        _start(self._address, first_tree, last_tree)


_outline_at = at_address(Outline)


@kernel
def _start(outline_address: int, first_tree: int, last_tree: int) -> None:
    outline = _outline_at(outline_address)
    outline.tree, outline.last_tree, outline.slot, outline.last_slot = first_tree - 1, last_tree, 0, 0
    if first_tree == 0:
        outline.is_recorded, outline.next_record, outline.last_split = outline.n_records > 0, 0, 0
        for slot in range(0 if outline.is_recorded else len(outline.mean)):
            outline.mean[slot] = 0


@kernel
def advance(outline: Outline) -> bool:
    """Outline the next slot, of this tree or of the next. False when none is left."""
    outline.first_split = outline.last_split if len(outline.records) else 0
    if outline.is_recorded:
        return _recall(outline)
    outline.slot += 1
    while outline.slot >= outline.last_slot:
        outline.tree += 1
        if outline.tree == outline.last_tree:
            return False
        outline.root, outline.end = (
            outline.starts[outline.tree, NODES],
            outline.starts[outline.tree + 1, NODES],
        )
        _weigh_nodes(outline)
    _average_nodes(outline)
    outline.mean[outline.slot] += outline.node_means[0]
    _list_splits(outline)
    if len(outline.records):
        record, outline.n_records = outline.records[outline.n_records], outline.n_records + 1
        record[0], record[1], record[2], record[3] = (
            outline.tree,
            outline.slot,
            outline.last_split,
            outline.most_places,
        )
    return True


@inline
def _recall(outline: Outline) -> bool:
    if (
        outline.next_record == outline.n_records
        or outline.records[outline.next_record, 0] >= outline.last_tree
    ):
        return False
    record, outline.next_record = outline.records[outline.next_record], outline.next_record + 1
    outline.tree, outline.slot, outline.last_split, outline.most_places = (
        record[0],
        record[1],
        record[2],
        record[3],
    )
    outline.root = outline.starts[outline.tree, NODES]
    return True


@inline
def _weigh_nodes(outline: Outline) -> None:
    """Also finds the range of slots that the leaves name: a booster's tree has just one."""
    nodes, weights, n_slots = (
        outline.nodes[outline.root : outline.end],
        outline.node_weights,
        len(outline.mean),
    )
    leaf, lowest, highest = outline.starts[outline.tree + 1, LEAF_WEIGHTS], n_slots, 0
    for index in range(len(nodes) - 1, -1, -1):
        tag, link = nodes[index]["tag"], int(nodes[index]["link"])
        if tag & LEAF:
            leaf -= 1
            weights[index] = outline.leaf_weights[leaf]
            lowest = min(lowest, 0 if tag & WIDE else link)
            highest = max(highest, n_slots - 1 if tag & WIDE else link)
        else:
            weights[index] = weights[link] + weights[link + 1]
    outline.slot, outline.last_slot = max(lowest, outline.first_slot), highest + 1


@inline
def _average_nodes(outline: Outline) -> None:
    nodes, means, varies = outline.nodes[outline.root : outline.end], outline.node_means, outline.node_varies
    for index in range(len(nodes) - 1, -1, -1):
        if nodes[index]["tag"] & LEAF:
            means[index] = outline.tree_weights[outline.tree] * _leaf_value(outline, nodes[index])
            varies[index] = 0
        else:
            left = int(nodes[index]["link"])
            gap = means[left] - means[left + 1]
            means[index] = means[left + 1] + _left_share(outline, index, left) * gap
            varies[index] = varies[left] | varies[left + 1] | (gap != 0)


@inline
def _leaf_value(outline: Outline, leaf: np.void) -> float:
    if not leaf["tag"] & WIDE:
        return leaf["number"] * (leaf["link"] == outline.slot)
    first = outline.starts[outline.tree, ENTRY_SLOTS] + int(leaf["number"])
    for entry in range(first, first + leaf["link"]):
        if outline.entry_slots[entry] == outline.slot:
            return outline.entry_values[entry]
    return 0.0


@inline
def _left_share(outline: Outline, index: int, left: int) -> float:
    weight = outline.node_weights[index]
    return outline.node_weights[left] / weight if weight > 0 else 0.5


@inline
def _list_splits(outline: Outline) -> None:
    nodes, splits, waiting = outline.nodes[outline.root : outline.end], outline.splits, outline.waiting
    most_places = level = waiting[0, 0] = waiting[0, 1] = 0
    number, n_waiting = outline.first_split, int(outline.node_varies[0])
    while n_waiting:
        n_waiting -= 1
        index, entry = waiting[n_waiting, 0], waiting[n_waiting, 1]
        _climb(outline, level, entry >> 1)
        level, n_places = (entry >> 1) + 1, 0
        if entry:
            parent = splits[outline.path[level - 1]]
            outline.last_edges[parent["column"]], n_places = entry, parent["n_places"]
        split, left = splits[number], int(nodes[index]["link"])
        split["node"], split["level"], split["entry"] = index, level, entry
        split["column"] = nodes[index]["tag"] >> FLAG_BITS
        split["previous"] = previous = outline.last_edges[split["column"]]
        split["place"] = splits[outline.path[previous >> 1]]["place"] if previous else n_places
        split["n_places"] = n_places + (previous == 0)
        split["inner"] = outline.node_varies[left] * LEFT_INNER + outline.node_varies[left + 1] * RIGHT_INNER
        split["left_share"], split["cover"] = _left_share(outline, index, left), outline.edge_covers[previous]
        split["left_value"], split["right_value"] = outline.node_means[left], outline.node_means[left + 1]
        for side in range(1, -1, -1):
            outline.edge_covers[2 * level + side] = split["cover"] * share_of(split, side)
            waiting[n_waiting, 0], waiting[n_waiting, 1] = left + side, 2 * level + side
            n_waiting += outline.node_varies[left + side]
        outline.path[level] = number
        number, most_places = number + 1, max(most_places, split["n_places"])
    _climb(outline, level, 0)
    outline.last_split, outline.most_places = number, most_places


@inline
def _climb(outline: Outline, level: int, up_to: int) -> None:
    for left_behind in range(level, up_to, -1):
        split = outline.splits[outline.path[left_behind]]
        outline.last_edges[split["column"]] = split["previous"]


@inline
def share_of(split: np.void, side: int) -> float:
    return side + (1 - 2 * side) * split["left_share"]


@inline
def send_rows(outline: Outline, split: np.void, block: ReadOnly[Floats], n_rows: int, keepers: Ints) -> None:
    """Note which rows of a block, given column by column, keep to each of the split's edges: a bit for each."""
    node, first = outline.nodes[outline.root + split["node"]], split["column"] * BLOCK
    if node["tag"] & CATEGORY:
        go_right = _send_by_category(outline, node, block[first:], n_rows)
    else:
        go_right = bits(number_goes_right(load(block, first, BLOCK), node["number"], node["tag"]))
    arrived, left = keepers[split["previous"]], 2 * split["level"]
    keepers[left], keepers[left + 1] = arrived & ~go_right, arrived & go_right


@inline
def _send_by_category(outline: Outline, node: np.void, codes: ReadOnly[Floats], n_rows: int) -> int:
    """Ask the set about each level, if there are fewer of those than rows."""
    sets, tag = outline.category_sets, node["tag"]
    start = outline.starts[outline.tree, CATEGORY_SETS] + int(node["number"])
    n_levels, answers = outline.n_levels[tag >> FLAG_BITS], 0
    if n_levels >= n_rows:
        for row in range(n_rows):
            answers |= where(category_goes_right(codes[row], sets, start, tag), 1 << row, 0)
        return answers
    for level in range(-1, n_levels):
        answers |= where(category_goes_right(level, sets, start, tag), 1 << level + 1, 0)
    places = to_int(maximum(-1.0, load(codes, 0, BLOCK))) + 1
    return bits(answers >> places & 1 != 0)
