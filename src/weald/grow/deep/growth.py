"""Grow a batch of trees, depth first or best first, pausing now and then for Python to look up."""

from __future__ import annotations

import numpy as np

from weald.data.keys import EXACT_ROWS
from weald.grow.bags import draw_bag
from weald.grow.deep.gains import TIE
from weald.grow.deep.state import (
    ABSOLUTE,
    COUNT_SHIFT,
    LABEL_SHIFT,
    MAX_COUNT,
    STEPS_BETWEEN_PAUSES,
    Sapling,
    Work,
    label_of,
)
from weald.grow.deep.summary import predicted_value
from weald.model.nodes import FLAG_BITS
from weald.model.trees import CATEGORY_SETS
from weald.runtime.kernel import inline, kernel, run
from weald.runtime.random import random_bits

DONE, PAUSED, NEEDS_ROOM = range(3)


@kernel
def grow_batch(work: Work) -> int:
    """Grow and write a tree for each seed from `work.member` on. Call again until this returns DONE."""
    tree, limits = work.tree, work.limits
    n_cells = 0
    while work.member < len(work.seeds):
        if n_cells * limits.steps_a_cell > STEPS_BETWEEN_PAUSES:
            return PAUSED
        if work.writer.used[CATEGORY_SETS] + tree.n_set_words + work.set_room > len(tree.category_sets):
            return NEEDS_ROOM
        first = tree.n_nodes
        if not first:
            run(work.plant, work)
        elif tree.n_frontier and (tree.n_nodes + 1) // 2 < limits.max_leaves:
            _add_children(work, _pop(tree, limits.is_best_first))
        else:
            run(work.write_tree, work)
            tree.n_nodes = 0
            work.member += 1
        for index in range(first, tree.n_nodes):
            node = tree.nodes[index]
            node["middle"] = node["child"] = 0
            if _may_split(work, node):
                work.node, work.n_drawn = index, 0
                run(work.split_node, work)
                n_cells += (node["stop"] - node["start"] + 8) * (max(work.n_drawn, limits.max_features) + 2)
                if node["middle"]:
                    _push(tree, index, limits.is_best_first)
    return DONE


@kernel
def plant(work: Work) -> None:
    """Draw the member's bag, and make its samples the root."""
    tree, bag, goal = work.tree, work.bag, work.goal
    seed = work.seeds[work.member]
    draw_bag(bag, seed)
    weight = 0.0
    listed = tree.spill if len(goal.labels) else tree.samples
    for index in range(bag.size):
        row, count = bag.rows[index], bag.counts[index]
        label = goal.labels[row] if len(goal.labels) else 0
        listed[index] = row | label << LABEL_SHIFT | min(count, MAX_COUNT) << COUNT_SHIFT
        weight += goal.weights[row] if len(goal.weights) else count
    if len(goal.labels):
        _sort_by_label(work)

    columns = work.column_subsets[min(work.member, len(work.column_subsets) - 1)]
    for place in range(len(columns)):
        tree.columns[place], tree.constant_in[columns[place], 1] = columns[place], 0
    root = tree.nodes[0]
    root["start"], root["stop"], root["depth"] = 0, bag.size, 0
    tree.seed, tree.weight, tree.is_exact = random_bits(seed, 0), weight, bag.size <= EXACT_ROWS
    tree.n_nodes, tree.n_frontier, tree.n_set_words = 1, 0, 0
    if work.limits.criterion == ABSOLUTE:
        work.medians.node = -1
    if len(tree.bounds):
        tree.bounds[0, 0], tree.bounds[0, 1] = -np.inf, np.inf


@inline
def _sort_by_label(work: Work) -> None:
    listed, class_starts, n_classes = work.tree.spill, work.summary.slots, work.goal.n_slots
    for label in range(n_classes + 1):
        class_starts[label] = 0
    for index in range(work.bag.size):
        class_starts[label_of(listed[index]) + 1] += 1
    for label in range(n_classes):
        class_starts[label + 1] += class_starts[label]
    for index in range(work.bag.size):
        label = label_of(listed[index])
        work.tree.samples[class_starts[label]] = listed[index]
        class_starts[label] += 1


@inline
def _may_split(work: Work, node: np.void) -> bool:
    samples, limits = work.tree.samples, work.limits
    is_mixed = (len(work.goal.labels) == 0) | (
        label_of(samples[node["start"]] ^ samples[node["stop"] - 1]) != 0
    )
    return (
        is_mixed
        & (node["stop"] - node["start"] >= limits.min_rows_split)
        & (node["depth"] < limits.max_depth)
    )


@inline
def _add_children(work: Work, index: int) -> None:
    tree, first = work.tree, work.tree.n_nodes
    parent, left, right = tree.nodes[index], tree.nodes[first], tree.nodes[first + 1]
    parent["child"], tree.n_nodes = first, first + 2
    left["start"], right["stop"] = parent["start"], parent["stop"]
    left["stop"] = right["start"] = parent["middle"]
    left["depth"] = right["depth"] = parent["depth"] + 1
    if not len(tree.bounds):
        return
    bounds, direction = tree.bounds, work.limits.directions[parent["tag"] >> FLAG_BITS]
    bounds[first, 0] = bounds[first + 1, 0] = bounds[index, 0]
    bounds[first, 1] = bounds[first + 1, 1] = bounds[index, 1]
    if direction:
        between = predicted_value(work, left) / 2 + predicted_value(work, right) / 2
        lower_child = first + (direction < 0)
        upper_child = first + (direction > 0)
        bounds[lower_child, 1] = bounds[upper_child, 0] = min(
            max(between, bounds[index, 0]), bounds[index, 1]
        )


@inline
def _push(tree: Sapling, index: int, is_heap: bool) -> None:
    place = tree.n_frontier
    tree.n_frontier += 1
    while is_heap and place and _comes_first(tree, index, tree.frontier[(place - 1) // 2]):
        tree.frontier[place] = tree.frontier[(place - 1) // 2]
        place = (place - 1) // 2
    tree.frontier[place] = index


@inline
def _pop(tree: Sapling, is_heap: bool) -> int:
    tree.n_frontier -= 1
    heap, size = tree.frontier, tree.n_frontier
    if not is_heap:
        return heap[size]
    top, last, place = heap[0], heap[size], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += child + 1 < size and _comes_first(tree, heap[child + 1], heap[child])
        if _comes_first(tree, last, heap[child]):
            break
        heap[place], place = heap[child], child
    heap[place] = last
    return top


@inline
def _comes_first(tree: Sapling, index: int, other: int) -> bool:
    """The larger gain, or where they differ by rounding alone, the older node."""
    gain, other_gain = tree.nodes[index]["gain"], tree.nodes[other]["gain"]
    return index < other if abs(gain - other_gain) <= TIE * gain else gain > other_gain
