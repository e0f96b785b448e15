"""Prune a grown tree, turn its cuts into real thresholds, and write it down."""

from __future__ import annotations

import numpy as np

from weald.data.thresholds import threshold_between
from weald.grow.deep.gains import TIE
from weald.grow.deep.sparse import sparse_cell
from weald.grow.deep.state import Sapling, Work, row_of
from weald.grow.deep.summary import predicted_value, summarise_node
from weald.grow.writer import claim, end_tree, in_tree, write_leaf, write_node
from weald.model.nodes import CATEGORY, FLAG_BITS, set_size
from weald.model.trees import CATEGORY_SETS, NODE_IMPURITIES, NODE_VALUES
from weald.runtime.cells import cell, locate
from weald.runtime.instructions import prefetch_address
from weald.runtime.kernel import inline, kernel

_DROPPED = -1
_NODES_AHEAD = 16


@kernel
def write_tree(work: Work) -> None:
    tree, writer = work.tree, work.writer
    if work.limits.ccp_alpha > 0:
        _prune(tree, work.limits.ccp_alpha)
    if not work.limits.random_cuts:
        _look_up_thresholds(work)
    # Pruning drops pairs of children, so each pair's new place is counted before its parent is written.
    places, n_kept = tree.frontier, 1
    for index in range(1, tree.n_nodes, 2):
        places[index >> 1] = n_kept
        n_kept += 2 * (tree.nodes[index]["depth"] != _DROPPED)
    for index in range(tree.n_nodes):
        node = tree.nodes[index]
        _prefetch_target(work, min(index + _NODES_AHEAD, tree.n_nodes - 1))
        if node["depth"] == _DROPPED:
            continue
        if not node["child"] or work.limits.describes_every_node:
            _summarise_within_bounds(work, index)
        if not node["child"]:
            _write_leaf(work, node, places[(index - 1) >> 1] + (index - 1 & 1) if index else 0)
        elif node["tag"] & CATEGORY:
            write_node(writer, _copy_set(work, int(node["number"])), places[node["child"] >> 1], node["tag"])
        else:
            write_node(writer, node["number"], places[node["child"] >> 1], node["tag"])
    end_tree(writer)


@inline
def _prefetch_target(work: Work, index: int) -> None:
    """Most leaves have one row, and would each wait for its number to come from memory."""
    if len(work.goal.numbers):
        address, stride, _ = locate(work.goal.numbers, 0)
        prefetch_address(address + stride * row_of(work.tree.samples[work.tree.nodes[index]["start"]]))


@inline
def _prune(tree: Sapling, alpha: float) -> None:
    """Keep a split only if, with the best of what is below it, it gains more than `alpha` a leaf."""
    for index in range(tree.n_nodes - 1, -1, -1):
        node = tree.nodes[index]
        profit = 0.0
        if node["child"]:
            below = tree.nodes[node["child"]]["gain"] + tree.nodes[node["child"] + 1]["gain"]
            # An alpha taken from the pruning path must prune, whatever the rounding.
            profit = node["gain"] + below - alpha * (1 + 16 * TIE)
        node["gain"] = max(profit, 0.0)
    for index in range(tree.n_nodes):
        node = tree.nodes[index]
        if node["child"] and (node["gain"] == 0 or node["depth"] == _DROPPED):
            tree.nodes[node["child"]]["depth"] = tree.nodes[node["child"] + 1]["depth"] = _DROPPED
            node["child"] = 0


@inline
def _look_up_thresholds(work: Work) -> None:
    """In a pass of their own, these reads from all over the table overlap."""
    source, nodes, splits, n_splits = work.source, work.tree.nodes, work.tree.frontier, 0
    for index in range(work.tree.n_nodes):
        splits[n_splits] = index
        n_splits += (nodes[index]["child"] != 0) & (nodes[index]["tag"] & CATEGORY == 0)
    for index in range(n_splits):
        node = nodes[splits[index]]
        column = node["tag"] >> FLAG_BITS
        if node["above"] < 0:
            node["number"] = np.inf
        elif source.is_sparse:
            below, above = (
                sparse_cell(work.sparse, node["below"], column),
                sparse_cell(work.sparse, node["above"], column),
            )
            node["number"] = threshold_between(below, above)
        else:
            located = locate(source.values, column)
            node["number"] = threshold_between(cell(node["below"], located), cell(node["above"], located))


@inline
def _summarise_within_bounds(work: Work, index: int) -> None:
    tree, summary, writer, n_slots = work.tree, work.summary, work.writer, work.goal.n_slots
    if len(tree.bounds):
        value = predicted_value(work, tree.nodes[index])
        bounded = min(max(value, tree.bounds[index, 0]), tree.bounds[index, 1])
        if bounded != value:
            summary.n_entries, summary.slots[0], summary.values[0] = n_slots, 0, 1 - bounded
            summary.slots[n_slots - 1], summary.values[n_slots - 1] = n_slots - 1, bounded
    else:
        summarise_node(work, tree.nodes[index])
    if work.limits.describes_every_node:
        writer.node_impurities[claim(writer, NODE_IMPURITIES, 1)] = summary.impurity
        values = writer.node_values[claim(writer, NODE_VALUES, n_slots) :]
        for slot in range(n_slots):
            values[slot] = 0.0
        for entry in range(summary.n_entries):
            values[summary.slots[entry]] = summary.values[entry]


@inline
def _write_leaf(work: Work, node: np.void, place: int) -> None:
    summary = work.summary
    slots, values = summary.slots[: summary.n_entries], summary.values[: summary.n_entries]
    write_leaf(work.writer, slots, values, node["stop"] - node["start"], summary.weight, summary.impurity)
    if len(work.row_leaves):
        for position in range(node["start"], node["stop"]):
            work.row_leaves[row_of(work.tree.samples[position])] = place


@inline
def _copy_set(work: Work, start: int) -> int:
    grown, writer = work.tree.category_sets, work.writer
    size = set_size(grown, start)
    target = claim(writer, CATEGORY_SETS, size)
    for offset in range(size):
        writer.category_sets[target + offset] = grown[start + offset]
    return in_tree(writer, CATEGORY_SETS, target)
