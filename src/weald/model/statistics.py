"""Every node's weight, value and impurity, worked out from what is stored at the leaves."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weald.model.nodes import FLAG_BITS, IMPURE, LEAF, WIDE, Nodes
from weald.model.trees import (
    ENTRY_SLOTS,
    ENTRY_VALUES,
    LEAF_WEIGHTS,
    NODE_IMPURITIES,
    NODE_VALUES,
    NODES,
    Trees,
)
from weald.runtime.arrays import FloatMatrix, Floats, Ints, ReadOnly, Words
from weald.runtime.kernel import inline, kernel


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
    arrays, n_nodes = tree.arrays, len(tree.arrays.nodes)
    tags = arrays.nodes["tag"]
    is_leaf = tags & LEAF != 0
    rows = (tags >> FLAG_BITS).astype(np.int64)
    weights, impurities, gains = np.zeros((3, n_nodes))
    weights[is_leaf] = arrays.leaf_weights
    impurities[is_leaf & (tags & IMPURE != 0)] = arrays.leaf_impurities
    values = leaf_values(tree)
    is_logarithmic = tree.criterion in ("entropy", "poisson") and not len(arrays.node_impurities)
    scale = impurity_scale(tree.criterion, len(tree.output_widths))
    _merge_children(arrays.nodes, rows, weights, values, impurities, gains, is_logarithmic, scale)
    if len(arrays.node_values):
        values = arrays.node_values.reshape(values.shape)
    if len(arrays.node_impurities):
        impurities, left = arrays.node_impurities, arrays.nodes["link"][~is_leaf]
        losses = weights * impurities
        gains[~is_leaf] = np.maximum(losses[~is_leaf] - losses[left] - losses[left + 1], 0)
    return NodeStatistics(rows, weights, values, impurities, gains)


def leaf_values(tree: Trees) -> FloatMatrix:
    """Nodes by slots for one tree, with zeros at the splits."""
    arrays = tree.arrays
    values = np.zeros((len(arrays.nodes), tree.n_slots))
    _spread_leaves(arrays.nodes, arrays.entry_slots, arrays.entry_values, values)
    return values


def with_leaves_mapped(trees: Trees, function: Callable[[FloatMatrix], FloatMatrix]) -> Trees:
    """The same splits and weights, with each leaf's row of values replaced by `function` of it."""
    nodes, starts = trees.arrays.nodes.copy(), trees.starts.copy()
    is_leaf = nodes["tag"] & LEAF != 0
    values = function(np.concatenate([leaf_values(tree) for tree in trees])[is_leaf])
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


def column_gains(tree: Trees) -> Floats:
    """The gains of one tree's splits, summed for each column."""
    tags = tree.arrays.nodes["tag"]
    is_split = tags & LEAF == 0
    gains = np.bincount(tags[is_split] >> FLAG_BITS, node_statistics(tree).gains[is_split], tree.n_columns)
    return gains.astype(np.float64, copy=False)


def column_importances(trees: Trees) -> Floats:
    """Each column's share of a tree's gains, averaged over the trees that gain anything."""
    importances = np.zeros(trees.n_columns)
    for tree, weight in zip(trees, trees.tree_weights, strict=True):
        gains = column_gains(tree)
        importances += weight * gains / (gains.sum() or 1)
    return importances / (importances.sum() or 1)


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
def _spread_leaves(
    nodes: ReadOnly[Nodes], entry_slots: ReadOnly[Words], entry_values: ReadOnly[Floats], values: FloatMatrix
) -> None:
    for index in range(len(nodes)):
        if nodes[index]["tag"] & LEAF:
            add_leaf(nodes[index], entry_slots, entry_values, 1.0, values[index])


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
    rows: Ints,
    weights: Floats,
    values: FloatMatrix,
    impurities: Floats,
    gains: Floats,
    is_logarithmic: bool,
    scale: float,
) -> None:
    """A parent's loss is its children's, plus the loss of predicting its mean in place of theirs."""
    for node in range(len(nodes) - 1, -1, -1):
        if nodes[node]["tag"] & LEAF:
            continue
        left = np.int64(nodes[node]["link"])
        right = left + 1
        rows[node] = rows[left] + rows[right]
        weights[node] = weights[left] + weights[right]
        share, gain = weights[right] / weights[node], 0.0
        for slot in range(values.shape[1]):
            mean = values[left, slot] + share * (values[right, slot] - values[left, slot])
            values[node, slot] = mean
            gain += weights[left] * _divergence(values[left, slot], mean, is_logarithmic)
            gain += weights[right] * _divergence(values[right, slot], mean, is_logarithmic)
        gains[node] = max(gain * scale, 0.0)
        below = weights[left] * impurities[left] + weights[right] * impurities[right]
        impurities[node] = (below + gains[node]) / weights[node]


@inline
def _divergence(value: float, mean: float, is_logarithmic: bool) -> float:
    if not is_logarithmic:
        return (value - mean) * (value - mean)
    return value * math.log(value / mean) if value > 0 and mean > 0 else 0.0
