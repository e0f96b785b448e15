"""Small trees rewritten as a list of steps on bytes, for `replay`.

A *channel* is a byte for each row, worked out from one column. For numbers it is the rank of the row's value
among the column's thresholds, so comparing bytes decides exactly as comparing the values would. A column has
one channel for each 255 thresholds and each way that missing values go.
"""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from weald.model.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_LEFT, highest_levels, set_contains
from weald.model.statistics import leaf_entries
from weald.model.trees import CATEGORY_SETS, NODES, Trees
from weald.runtime.arrays import Bytes, Floats, Int32s, IntMatrix, Ints, ReadOnly, Words
from weald.runtime.fetch import PAGE
from weald.runtime.kernel import kernel
from weald.runtime.struct import EMPTY, Struct

LAST_BYTE = 255
BITMAP_BYTES = 32
# Past these, walking is quicker, or the tables would no longer be small.
_MOST_NODES, _MOST_VALUES = 2**20, 2**21
_MOST_SLOTS_IN_A_TREE, _MOST_VALUES_IN_A_TREE = 32, 2**10

STEP = np.dtype([("channel", "u4"), ("cut", "u1"), ("parent", "u1"), ("child", "u1")], align=True)
Steps = Annotated[NDArray[Any], STEP, 1]


class Script(Struct):
    """Never written to, so threads share it.

    A row starts each tree with the label 0. A step gives its `child` label to the rows that have its `parent`
    label and a channel above its `cut`: those that go right. The rest keep theirs.
    """

    searches: IntMatrix = EMPTY
    """For each number column: which it is, where its thresholds start, their depth, and its channels' range."""
    search_numbers: Int32s = EMPTY
    """For each column of the table, its place among those, counted from 1. Zero for the others."""
    thresholds: Floats = EMPTY
    """A complete binary search tree for each column, level by level from place 1."""
    windows: IntMatrix = EMPTY
    """For each number channel: the rank that is its 0, and its byte for missing values."""
    category_columns: Ints = EMPTY
    """Each has two channels after those: which byte of a bitmap holds the row's level, and which bit."""
    bitmaps: Bytes = EMPTY
    """For each category split, the levels that go right. Its answer is a channel while its tree is replayed."""
    bitmap_channels: Ints = EMPTY
    first_answer: int = 0
    n_channels: int = 0

    steps: Steps = EMPTY
    outputs: IntMatrix = EMPTY
    """For each slot that a tree adds to: which it is, and where its values by label start."""
    values: Floats = EMPTY
    tree_starts: IntMatrix = EMPTY
    """Where each tree starts among the steps, the bitmaps and the outputs, and in a last row where they end."""


def write_script(model: Trees) -> Script | None:
    """None if bytes cannot express the model."""
    nodes, roots = model.arrays.nodes, model.starts[:, NODES]
    sizes = np.diff(roots)
    if not 0 < len(nodes) <= _MOST_NODES or sizes.max() > 2 * LAST_BYTE + 1:
        return None
    trees, is_split = np.repeat(np.arange(len(model)), sizes), nodes["tag"] & LEAF == 0
    splits, split_trees = nodes[is_split], trees[is_split]
    is_category = splits["tag"] & CATEGORY != 0
    category_trees = split_trees[is_category]
    sets = model.starts[category_trees, CATEGORY_SETS] + splits["number"][is_category].astype(np.int64)
    if (highest_levels(model.arrays.category_sets, sets) >= LAST_BYTE).any():
        return None

    script, steps = Script(), np.zeros(len(splits), STEP)
    steps["child"] = _number_within(split_trees) + 1
    labels = _label_nodes(is_split, splits["link"] + roots[split_trees], steps["child"])
    steps["parent"] = labels[is_split]
    if (output_trees := _tabulate_leaves(script, model, trees, labels)) is None:
        return None
    steps["channel"][~is_category], steps["cut"][~is_category] = _rank_thresholds(
        script, splits[~is_category]
    )
    script.search_numbers = np.zeros(model.n_columns, np.int32)
    script.search_numbers[script.searches[:, 0]] = np.arange(len(script.searches)) + 1
    _tabulate_sets(script, splits[is_category], model.arrays.category_sets, sets)
    answers = script.first_answer + _number_within(category_trees)
    steps["channel"][is_category] = answers
    script.steps, script.n_channels = steps, int(answers.max(initial=script.first_answer)) + 1
    every_tree = np.arange(len(model) + 1)
    owners = (split_trees, category_trees, output_trees)
    script.tree_starts = np.column_stack([np.searchsorted(owner, every_tree) for owner in owners])
    return script


def _number_within(groups: Ints) -> Ints:
    """Count from 0 in each run of a sorted array."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def _label_nodes(is_split: NDArray[np.bool_], left: Ints, child_labels: Bytes) -> Bytes:
    labels, namesakes = np.zeros(len(is_split), np.uint8), np.arange(len(is_split))
    labels[left + 1], namesakes[left] = child_labels, np.flatnonzero(is_split)
    for _ in range(LAST_BYTE.bit_length()):
        namesakes = namesakes[namesakes]
    return labels[namesakes]


def _tabulate_leaves(script: Script, model: Trees, trees: Ints, labels: Bytes) -> Ints | None:
    """Returns the tree of each output, or None if there are too many."""
    nodes, slots, values = leaf_entries(model)
    if model.combine == "vote":
        order = np.lexsort((slots, -values, nodes))
        likeliest = order[_number_within(nodes[order]) == 0]
        nodes, slots, values = nodes[likeliest], slots[likeliest], np.ones(len(likeliest))
    outputs, output_of_entry = np.unique(trees[nodes] * model.n_slots + slots, return_inverse=True)
    output_trees, output_slots = np.divmod(outputs, model.n_slots)
    lengths = (np.diff(model.starts[:, NODES])[output_trees] + 1) // 2
    most_values = min(_MOST_VALUES, _MOST_VALUES_IN_A_TREE * len(model))
    if lengths.sum() > most_values or len(outputs) > _MOST_SLOTS_IN_A_TREE * len(model):
        return None
    starts = np.cumsum(lengths) - lengths
    script.outputs, script.values = np.column_stack([output_slots, starts]), np.zeros(lengths.sum() + PAGE)
    script.values[starts[output_of_entry] + labels[nodes]] = model.tree_weights[trees[nodes]] * values
    return output_trees


def _rank_thresholds(script: Script, splits: NDArray[Any]) -> tuple[Ints, Ints]:
    """Returns each split's channel and cut."""
    columns, owners = np.unique(splits["tag"] >> FLAG_BITS, return_inverse=True)
    numbers, number_ranks = np.unique(splits["number"], return_inverse=True)
    distinct, which = np.unique(owners * len(numbers) + number_ranks, return_inverse=True)
    distinct_owners, number_ranks = np.divmod(distinct, max(len(numbers), 1))
    ranks = _number_within(distinct_owners)

    depths = np.frexp(np.bincount(distinct_owners))[1].astype(np.int64)
    starts = np.cumsum(2**depths) - 2**depths
    # Counted in order from the tree's size, a node's place is what is left above its lowest set bit.
    counted = 2 ** depths[distinct_owners] + ranks + 1
    script.thresholds = np.full((2**depths).sum() + PAGE, np.inf)
    script.thresholds[starts[distinct_owners] + counted // (counted & -counted) // 2] = numbers[number_ranks]

    windows, cuts = np.divmod(ranks[which], LAST_BYTE)
    shape = (len(columns), windows.max(initial=0) + 1, 2)
    kinds = np.ravel_multi_index((owners, windows, splits["tag"] & MISSING_LEFT == 0), shape)
    kinds, channels = np.unique(kinds, return_inverse=True)
    channel_owners, windows, missing_goes_right = np.unravel_index(kinds, shape)
    script.windows = np.column_stack([windows, missing_goes_right]) * LAST_BYTE
    bounds = np.searchsorted(channel_owners, np.arange(len(columns) + 1))
    script.searches = np.column_stack([columns, starts, depths, bounds[:-1], bounds[1:]])
    return channels, cuts


def _tabulate_sets(script: Script, splits: NDArray[Any], sets: Words, starts: Ints) -> None:
    columns, owners = np.unique(splits["tag"] >> FLAG_BITS, return_inverse=True)
    script.category_columns, script.bitmap_channels = (
        columns.astype(np.int64),
        len(script.windows) + 2 * owners,
    )
    script.first_answer = len(script.windows) + 2 * len(columns)
    script.bitmaps = np.repeat(
        np.where(splits["tag"] & MISSING_LEFT, 0, LAST_BYTE).astype(np.uint8), BITMAP_BYTES
    )
    if len(splits):
        _flip_members(sets, starts, highest_levels(sets, starts), script.bitmaps)


@kernel
def _flip_members(
    sets: ReadOnly[Words], starts: ReadOnly[Ints], highest: ReadOnly[Ints], bitmaps: Bytes
) -> None:
    for split in range(len(starts)):
        for level in range(highest[split] + 1):
            bitmaps[split * BITMAP_BYTES + (level >> 3)] ^= set_contains(sets, starts[split], level) << (
                level & 7
            )
