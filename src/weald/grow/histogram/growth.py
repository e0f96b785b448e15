"""Grow one tree. The leader decides; each split then takes two steps that the crew shares.

First each shard divides its rows. Then each searcher completes its features' histogram for the smaller
child, subtracts that from the parent's for the larger one, and searches both.
"""

from __future__ import annotations

import numpy as np

from weald.grow.histogram.fill import complete_group, span_of
from weald.grow.histogram.quantise import quantise_rows
from weald.grow.histogram.rows import divide, gather_root, list_node
from weald.grow.histogram.search import best_value, describe_split, is_better, search_group
from weald.grow.histogram.state import (
    BY_SEARCHERS,
    BY_SHARDS,
    ENTRIES_USED,
    FOUND_SPACING,
    NONE,
    Part,
    Work,
    count_of,
    node_of,
)
from weald.runtime.arrays import Ints, ReadOnly
from weald.runtime.crew import Crew, share
from weald.runtime.kernel import inline, kernel, run
from weald.runtime.struct import at_address

DONE, PAUSED, NEEDS_ROOM, NOT_FINITE = range(4)
# Cells to fill or search before Python has a turn to notice Ctrl-C.
_EFFORT = 2**28
ENTRIES_SPARE = 64
_work_at = at_address(Work)


@kernel
def advance_shard(part: Part) -> None:
    work, step = part.work, part.work.step
    if step.divided != NONE:
        divide(part, step.divided, step.filled)
    elif step.filled == 0:
        gather_root(part)
    if step.divided == NONE or step.searched:
        list_node(part, step.filled)
        for number in range(len(part.strips) if step.filler == BY_SHARDS else 0):
            part.strip = number
            run(work.fill_strip, part)


@kernel
def advance_searcher(part: Part) -> None:
    work, step, groups = part.work, part.work.step, part.work.bins.groups
    found = work.found[FOUND_SPACING * part.number :]
    found[0]["gain"] = found[1]["gain"] = 0.0
    for number in range(len(part.strips)):
        if step.filler == BY_SEARCHERS:
            part.strip = number
            run(work.fill_strip, part)
        strip, following = part.strips[number], part.strips[min(number + 1, len(part.strips) - 1)]
        ahead = span_of(groups[following["first_group"]])[0] - span_of(groups[strip["first_group"]])[0]
        for group in range(strip["first_group"], strip["last_group"]):
            complete_group(work, group)
            for side in range(2):
                if step.searched >> side & 1:
                    search_group(part, group, side, ahead)
    for side in range(2):
        if found[side]["gain"] > 0 and not work.bins.features[found[side]["feature"]]["is_category"]:
            describe_split(work, work.tree.nodes[node_of(step, side)], found[side])


@kernel
def grow(work: Work, seed: int, slot: int) -> int:
    """Start a tree or go on with it, until it is grown or Python is needed."""
    work.step.seed, work.step.slot = seed, slot
    run(work.grow_nodes, work)
    if work.tree.status == DONE:
        share(work.crew, work.find_leaves, work.shards)
    return work.tree.status


@kernel
def grow_abreast(crew: Crew, works: ReadOnly[Ints], seed: int, slot: int) -> None:
    """Start the trees of this slot and the next ones, each on a thread of its own. `grow` completes them."""
    for offset in range(len(works)):
        step = _work_at(works[offset]).step
        step.seed, step.slot = seed + offset, slot + offset
    share(crew, _work_at(works[0]).grow_nodes, works)


@kernel
def grow_nodes(work: Work) -> None:
    work.tree.status = _grow_nodes(work)


@inline
def _grow_nodes(work: Work) -> int:
    tree, effort = work.tree, 0
    if not tree.n_nodes:
        if not quantise_rows(work):
            return NOT_FINITE
        _plant(work)
        _take_step(work, NONE, 0, NONE, int(_may_split(work, 0)))
    while tree.n_frontier and tree.n_nodes < 2 * work.limits.max_leaves - 1:
        node = tree.frontier[tree.n_frontier - 1]
        if effort > _EFFORT:
            return PAUSED
        if not _has_room(work, node):
            return NEEDS_ROOM
        tree.n_frontier -= 1
        smaller, larger = _add_children(work, node)
        searched = _may_split(work, smaller) | _may_split(work, larger) << 1
        if searched and tree.nodes[node]["histogram"] == NONE:
            _take_step(work, NONE, node, NONE, 0)
        tree.nodes[larger]["histogram"], tree.nodes[node]["histogram"] = tree.nodes[node]["histogram"], NONE
        _take_step(work, node, smaller, larger, searched)
        effort += (
            count_of(work.units, tree.nodes[smaller]["tally"]) * len(work.bins.features) + work.bins.n_cells
        )
    return DONE


@inline
def _plant(work: Work) -> None:
    tree, root = work.tree, work.tree.nodes[0]
    root["depth"], root["parent"], root["child"], root["histogram"] = 0, NONE, 0, NONE
    root["lower"], root["upper"] = -np.inf, np.inf
    tree.n_nodes, tree.n_frontier, tree.n_spare = 1, 0, len(work.histograms)
    for number in range(tree.n_spare):
        tree.spare_histograms[number] = tree.n_spare - 1 - number


@inline
def _may_split(work: Work, node: int) -> bool:
    grown, limits = work.tree.nodes[node], work.limits
    has_rows = count_of(work.units, grown["tally"]) >= limits.min_rows_split
    return has_rows and grown["depth"] < limits.max_depth and work.tree.n_nodes < 2 * limits.max_leaves - 1


@inline
def _has_room(work: Work, node: int) -> bool:
    for shard in range(len(work.shards)):
        needed = work.extents[shard, 2 * node + 1] - work.extents[shard, 2 * node] + ENTRIES_SPARE
        if work.listed_extents[shard, ENTRIES_USED] + needed > work.entries.shape[1]:
            return False
    return True


@inline
def _add_children(work: Work, node: int) -> tuple[int, int]:
    """Returns the child with fewer rows, then the other."""
    tree, units = work.tree, work.units
    parent, split, first = tree.nodes[node], tree.splits[node], tree.n_nodes
    parent["child"], tree.n_nodes, middle = first, first + 2, 0.0
    for side in range(2):
        child = tree.nodes[first + side]
        child["gradient"] = parent["gradient"] - split["gradient"] if side else split["gradient"]
        child["tally"] = parent["tally"] - split["tally"] if side else split["tally"]
        child["depth"], child["parent"], child["child"], child["histogram"] = (
            parent["depth"] + 1,
            node,
            0,
            NONE,
        )
        child["lower"], child["upper"] = parent["lower"], parent["upper"]
        middle += value_of(work, child) / 2
    left, right, direction = (
        tree.nodes[first],
        tree.nodes[first + 1],
        work.limits.directions[split["feature"]],
    )
    if direction > 0:
        left["upper"] = right["lower"] = middle
    elif direction < 0:
        left["lower"] = right["upper"] = middle
    is_left_larger = count_of(units, left["tally"]) > count_of(units, right["tally"])
    return first + is_left_larger, first + 1 - is_left_larger


@inline
def value_of(work: Work, node: np.void) -> float:
    units = work.units
    return best_value(units, node, float(node["gradient"]), (node["tally"] >> units.count_bits) + units.l2)[0]


@kernel
def _take_step(work: Work, divided: int, filled: int, derived: int, searched: int) -> None:
    tree, step, fills = work.tree, work.step, divided == NONE or searched != 0
    step.divided, step.filled, step.derived, step.searched = divided, filled, derived, searched
    is_large = fills and count_of(work.units, tree.nodes[filled]["tally"]) >= work.min_rows_by_shards
    step.filler = BY_SHARDS if is_large else BY_SEARCHERS
    if fills:
        tree.nodes[filled]["histogram"] = _claim_histogram(work)
    if fills and work.choose_features:
        run(work.choose_features, work)
    if is_large or count_of(work.units, tree.nodes[max(divided, 0)]["tally"]) >= work.min_rows_to_share:
        share(work.crew, work.advance_shard, work.shards)
    else:
        for shard in range(len(work.shards)):
            run(work.advance_shard, work.shards[shard])
    if fills:
        share(work.crew, work.advance_searcher, work.searchers)
    for side in range(2 if derived != NONE else searched):
        node = node_of(step, side)
        is_queued = searched >> side & 1 and _queue_best_split(work, node, side)
        if not is_queued and tree.nodes[node]["histogram"] != NONE:
            tree.spare_histograms[tree.n_spare], tree.nodes[node]["histogram"] = (
                tree.nodes[node]["histogram"],
                NONE,
            )
            tree.n_spare += 1


@inline
def _claim_histogram(work: Work) -> int:
    """That of a leaf that can no longer get its turn, or a spare one, or that of the last leaf in line."""
    tree = work.tree
    n_hopeless = tree.n_frontier - (work.limits.max_leaves - (tree.n_nodes + 1) // 2)
    for place in range(max(n_hopeless - 2, 0), n_hopeless):
        if tree.nodes[tree.frontier[place]]["histogram"] != NONE:
            return _take_histogram(tree.nodes[tree.frontier[place]])
    if tree.n_spare:
        tree.n_spare -= 1
        return tree.spare_histograms[tree.n_spare]
    place = 0
    while tree.nodes[tree.frontier[place]]["histogram"] == NONE:
        place += 1
    return _take_histogram(tree.nodes[tree.frontier[place]])


@inline
def _take_histogram(node: np.void) -> int:
    number, node["histogram"] = node["histogram"], NONE
    return number


@inline
def _queue_best_split(work: Work, node: int, side: int) -> bool:
    tree, winner = work.tree, 0
    for searcher in range(1, len(work.searchers)):
        found = work.found[FOUND_SPACING * searcher + side]
        if is_better(work, found["gain"], found["feature"], work.found[FOUND_SPACING * winner + side]):
            winner = searcher
    tree.splits[node] = work.found[FOUND_SPACING * winner + side]
    gain = tree.splits[node]["gain"]
    if not (gain > 0 and gain >= work.units.min_gain):
        return False
    if work.bins.features[tree.splits[node]["feature"]]["is_category"]:
        for word in range(tree.level_sets.shape[1]):
            tree.level_sets[node, word] = work.found_sets[2 * winner + side, word]
    place = tree.n_frontier
    # If every split will be made, depth first needs the fewest histograms at a time.
    while place and work.limits.is_best_first and tree.splits[tree.frontier[place - 1]]["gain"] >= gain:
        tree.frontier[place] = tree.frontier[place - 1]
        place -= 1
    tree.frontier[place] = node
    tree.n_frontier += 1
    return True
