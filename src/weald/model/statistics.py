"""Every node's weight, value and impurity, worked out from what is stored at the leaves."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from weald.model.nodes import FLAG_BITS, IMPURE, LEAF, WIDE, Nodes
from weald.model.trees import (
    ENTRY_SLOTS,
    ENTRY_VALUES,
    LEAF_IMPURITIES,
    LEAF_WEIGHTS,
    NODE_IMPURITIES,
    NODE_VALUES,
    NODES,
    Trees,
)
from weald.runtime.arrays import Bytes, FloatMatrix, Floats, IntMatrix, Ints, ReadOnly, Words
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import where

_CELLS_IN_CACHE = 2**16


class NodeStatistics(NamedTuple):
    rows: Ints
    weights: Floats
    values: FloatMatrix
    impurities: Floats
    gains: Floats
    """By how much each split lowers weight times impurity. Zero at leaves."""


def impurity_scale(criterion: str, n_outputs: int) -> float:
    """Impurity is summed over the slots, then scaled: to a mean over the outputs, and entropy to bits."""
    return 1 / (n_outputs * (math.log(2) if criterion == "entropy" else 1))


def node_statistics(tree: Trees) -> NodeStatistics:
    """The statistics of a model that holds one tree."""
    statistics, stored = _merge_upward(tree, leaf_values(tree)), tree.arrays.node_values
    return statistics._replace(values=stored.reshape(statistics.values.shape)) if len(stored) else statistics


def _merge_upward(trees: Trees, values: FloatMatrix) -> NodeStatistics:
    """The splits' rows of `values` are filled in. Trees that store their impurities can do without any slots."""
    arrays, n_nodes = trees.arrays, len(trees.arrays.nodes)
    rows, (weights, impurities, gains) = np.empty(n_nodes, np.int64), np.empty((3, n_nodes))
    _merge_children(
        arrays.nodes,
        trees.starts,
        np.asarray(arrays.leaf_weights, np.float64),
        arrays.leaf_impurities,
        arrays.node_impurities,
        rows,
        weights,
        values,
        impurities,
        gains,
        trees.criterion in ("entropy", "poisson"),
        impurity_scale(trees.criterion, len(trees.output_widths)),
    )
    return NodeStatistics(rows, weights, values, impurities, gains)


def leaf_values(trees: Trees) -> FloatMatrix:
    """Nodes by slots, with zeros at the splits."""
    arrays = trees.arrays
    values = np.zeros((len(arrays.nodes), trees.n_slots))
    _spread_leaves(arrays.nodes, trees.starts, arrays.entry_slots, arrays.entry_values, values)
    return values


def with_leaves_mapped(trees: Trees, function: Callable[[FloatMatrix], FloatMatrix]) -> Trees:
    """The same splits and weights, with each leaf's row of values replaced by `function` of it."""
    nodes, starts = trees.arrays.nodes.copy(), trees.starts.copy()
    is_leaf = nodes["tag"] & LEAF != 0
    values = function(leaf_values(trees)[is_leaf])
    width, first_leaves = values.shape[1], starts[:, LEAF_WEIGHTS]
    n_entries = width if width > 1 else 0
    places = np.arange(len(values)) - np.repeat(first_leaves[:-1], np.diff(first_leaves))
    nodes["number"][is_leaf] = places * width if n_entries else values[:, 0]
    nodes["link"][is_leaf] = n_entries
    nodes["tag"][is_leaf] = (nodes["tag"][is_leaf] | WIDE) ^ (0 if n_entries else WIDE)
    starts[:, ENTRY_SLOTS] = starts[:, ENTRY_VALUES] = first_leaves * n_entries
    starts[:, NODE_VALUES] = 0
    arrays = trees.arrays._replace(
        nodes=nodes,
        entry_slots=np.tile(np.arange(n_entries, dtype=np.uint32), len(values)),
        entry_values=values[:, :n_entries].ravel(),
        node_values=np.empty(0),
    )
    return replace(trees, arrays=arrays, starts=starts, baseline=np.zeros(width), output_widths=(width,))


def column_gains(trees: Trees, *, as_shares: bool = False) -> Floats:
    """The gains of all splits, summed for each column. `as_shares`, each tree's add up to its weight."""
    totals, n_nodes = np.zeros(trees.n_columns), len(trees.arrays.nodes)
    n_slots = 0 if len(trees.arrays.node_impurities) == n_nodes else trees.n_slots
    for part in _parts_of_size(trees, _CELLS_IN_CACHE // (n_slots + len(NodeStatistics._fields))):
        values = leaf_values(part) if n_slots else np.empty((len(part.arrays.nodes), 0))
        gains = _merge_upward(part, values).gains
        _add_by_column(part.arrays.nodes, part.starts, gains, part.tree_weights, as_shares, totals)
    return totals


def _parts_of_size(trees: Trees, n_nodes: int) -> Iterable[Trees]:
    """Runs of whole trees, of about so many nodes."""
    if len(trees) == 1 or len(trees.arrays.nodes) <= n_nodes:
        return [trees]
    firsts = np.flatnonzero(np.diff(trees.starts[:-1, NODES] // max(n_nodes, 1), prepend=-1))
    return (trees.part(*span) for span in pairwise([*firsts.tolist(), len(trees)]))


def column_importances(trees: Trees) -> Floats:
    """Each column's share of a tree's gains, averaged over the trees that gain anything."""
    importances = column_gains(trees, as_shares=True)
    return importances / (importances.sum() or 1)


def used_columns(trees: Trees) -> Ints:
    """Those that some node splits on, in order."""
    is_used = np.zeros(trees.n_columns, np.uint8)
    _mark_columns(trees.arrays.nodes, is_used)
    return np.flatnonzero(is_used.view(np.bool_))


def with_impurities_stored(trees: Trees) -> Trees:
    """The same trees, no longer relying on `criterion`, so that trees grown by another may join them."""
    impurities = np.concatenate([node_statistics(tree).impurities for tree in trees])
    starts = trees.starts.copy()
    starts[:, NODE_IMPURITIES] = starts[:, NODES]
    return replace(trees, arrays=trees.arrays._replace(node_impurities=impurities), starts=starts)


def leaf_entries(trees: Trees) -> tuple[Ints, Ints, Floats]:
    """The node, slot and value of everything that the leaves store."""
    nodes, arrays = trees.arrays.nodes, trees.arrays
    plain, wide = (np.flatnonzero(nodes["tag"] & (LEAF | WIDE) == kind) for kind in (LEAF, LEAF | WIDE))
    lengths = nodes["link"][wide].astype(np.int64)
    owners = np.searchsorted(trees.starts[:, NODES], wide, side="right") - 1
    firsts = trees.starts[owners, ENTRY_SLOTS] + nodes["number"][wide].astype(np.int64)
    entries = np.repeat(firsts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
    return (
        np.concatenate([plain, np.repeat(wide, lengths)]),
        np.concatenate([nodes["link"][plain], arrays.entry_slots[entries]], dtype=np.int64),
        np.concatenate([nodes["number"][plain], arrays.entry_values[entries]]),
    )


def node_depths(trees: Trees) -> Ints:
    """The number of splits above each node of each tree."""
    depths = np.zeros(len(trees.arrays.nodes), np.int64)
    _count_depths(trees.arrays.nodes, np.ascontiguousarray(trees.starts[:, NODES]), depths)
    return depths


@kernel
def _count_depths(nodes: ReadOnly[Nodes], roots: ReadOnly[Ints], depths: Ints) -> None:
    for tree in range(len(roots) - 1):
        for node in range(roots[tree], roots[tree + 1]):
            if not nodes[node]["tag"] & LEAF:
                left = roots[tree] + nodes[node]["link"]
                depths[left] = depths[left + 1] = depths[node] + 1


@kernel
def _mark_columns(nodes: ReadOnly[Nodes], is_used: Bytes) -> None:
    for node in range(len(nodes)):
        is_split = nodes[node]["tag"] & LEAF == 0
        is_used[where(is_split, nodes[node]["tag"] >> FLAG_BITS, 0)] |= is_split


@kernel
def _add_by_column(
    nodes: ReadOnly[Nodes],
    starts: ReadOnly[IntMatrix],
    gains: ReadOnly[Floats],
    tree_weights: ReadOnly[Floats],
    as_shares: bool,
    totals: Floats,
) -> None:
    for tree in range(len(tree_weights)):
        whole, weight = 0.0, tree_weights[tree] if as_shares else 1.0
        for node in range(starts[tree, NODES], starts[tree + 1, NODES] if as_shares else 0):
            whole += gains[node]
        for node in range(starts[tree, NODES], starts[tree + 1, NODES]):
            # A leaf gains nothing, so any column may have that.
            column = where(nodes[node]["tag"] & LEAF == 0, nodes[node]["tag"] >> FLAG_BITS, 0)
            totals[column] += weight * (gains[node] / (whole if whole else 1.0))


@kernel
def _spread_leaves(
    nodes: ReadOnly[Nodes],
    starts: ReadOnly[IntMatrix],
    entry_slots: ReadOnly[Words],
    entry_values: ReadOnly[Floats],
    values: FloatMatrix,
) -> None:
    for tree in range(len(starts) - 1):
        first = starts[tree, ENTRY_SLOTS]
        for node in range(starts[tree, NODES], starts[tree + 1, NODES]):
            if nodes[node]["tag"] & LEAF:
                add_leaf(nodes[node], entry_slots[first:], entry_values[first:], 1.0, values[node])


@inline
def add_leaf(
    leaf: np.void, entry_slots: ReadOnly[Words], entry_values: ReadOnly[Floats], weight: float, score: Floats
) -> None:
    if leaf["tag"] & WIDE:
        for entry in range(int(leaf["number"]), int(leaf["number"]) + leaf["link"]):
            score[entry_slots[entry]] += weight * entry_values[entry]
    else:
        score[leaf["link"]] += weight * leaf["number"]


@kernel
def _merge_children(
    nodes: ReadOnly[Nodes],
    starts: ReadOnly[IntMatrix],
    leaf_weights: ReadOnly[Floats],
    leaf_impurities: ReadOnly[Floats],
    node_impurities: ReadOnly[Floats],
    rows: Ints,
    weights: Floats,
    values: FloatMatrix,
    impurities: Floats,
    gains: Floats,
    is_logarithmic: bool,
    scale: float,
) -> None:
    """A parent's loss is its children's, plus the loss of predicting its mean in place of theirs."""
    for tree in range(len(starts) - 1):
        root, ends = starts[tree, NODES], starts[tree + 1]
        stored = node_impurities[starts[tree, NODE_IMPURITIES] : ends[NODE_IMPURITIES]]
        leaf, impure_leaf = ends[LEAF_WEIGHTS], ends[LEAF_IMPURITIES]
        for node in range(ends[NODES] - 1, root - 1, -1):
            tag, left = nodes[node]["tag"], root + nodes[node]["link"]
            if tag & LEAF:
                leaf, impure_leaf = leaf - 1, impure_leaf - (tag & IMPURE)
                rows[node], weights[node], gains[node] = tag >> FLAG_BITS, leaf_weights[leaf], 0.0
                own = leaf_impurities[impure_leaf] if tag & IMPURE else 0.0
                impurities[node] = stored[node - root] if len(stored) else own
                continue
            rows[node], weights[node] = rows[left] + rows[left + 1], weights[left] + weights[left + 1]
            gain = _merge_values(weights, values, node, left, is_logarithmic and not len(stored))
            left_loss, right_loss = weights[left] * impurities[left], weights[left + 1] * impurities[left + 1]
            if len(stored):
                impurities[node] = stored[node - root]
                gains[node] = max(weights[node] * impurities[node] - left_loss - right_loss, 0.0)
            else:
                gains[node] = max(gain * scale, 0.0)
                impurities[node] = (left_loss + right_loss + gains[node]) / weights[node]


@inline
def _merge_values(weights: Floats, values: FloatMatrix, node: int, left: int, is_logarithmic: bool) -> float:
    """Write a split's mean, and return how far its children's are from it."""
    right = left + 1
    share, gain = weights[right] / weights[node], 0.0
    for slot in range(values.shape[1]):
        mean = values[left, slot] + share * (values[right, slot] - values[left, slot])
        values[node, slot] = mean
        gain += weights[left] * _divergence(values[left, slot], mean, is_logarithmic)
        gain += weights[right] * _divergence(values[right, slot], mean, is_logarithmic)
    return gain


@inline
def _divergence(value: float, mean: float, is_logarithmic: bool) -> float:
    if not is_logarithmic:
        return (value - mean) * (value - mean)
    return value * math.log(value / mean) if value > 0 and mean > 0 else 0.0
