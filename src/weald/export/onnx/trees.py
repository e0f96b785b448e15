"""The tree model as `TreeEnsemble` operators, whose leaves each give one number to one slot."""

from __future__ import annotations

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weald.export.onnx.graph import ML, Graph, Name
from weald.model.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_LEFT, WIDE, read_set
from weald.model.trees import CATEGORY_SETS, ENTRY_SLOTS, NODES, Trees
from weald.runtime.arrays import Floats, Ints

_AT_MOST, _MEMBER = 0, 6
# NaN ends a set, and no row has the code -1. Without it, ONNX Runtime 1.32 turns a set of small codes into a
# chain of comparisons, and some rows then get the class of a neighbouring leaf.
_END_OF_SET = (-1, np.nan)


class _Gifts(NamedTuple):
    """What the leaves add to the score: node `i` has `counts[i]` slots and values, from `firsts[i]` on."""

    firsts: Ints
    counts: Ints
    slots: Ints
    values: Floats


def tree_scores(graph: Graph, matrix: Name, trees: Trees, *, can_tie: bool = False) -> Name:
    """Rows by slots, before the link. With `can_tie`, the last bit of a sum may decide a label."""
    if trees.combine == "median":
        return graph("Add", _weighted_median(graph, matrix, trees), trees.baseline)
    gifts = _gifts(trees)
    # A runtime adds trees in any order that suits its threads. That is exact for whole votes, halves and the
    # like. For other shares, an operator for each tree makes it round as weald does.
    if can_tie and (gifts.values * 2**20 % 1).any():
        parts = [_ensemble(graph, matrix, tree, _gifts(tree), trees.n_slots) for tree in trees]
    else:
        parts = [_ensemble(graph, matrix, trees, gifts, trees.n_slots)]
    first = graph("Add", parts[0], trees.baseline) if trees.baseline.any() else parts[0]
    total = reduce(lambda so_far, part: graph("Add", so_far, part), parts[1:], first)
    return total if trees.combine == "sum" else graph("Div", total, trees.tree_weights.sum())


def _weighted_median(graph: Graph, matrix: Name, trees: Trees) -> Name:
    nodes = trees.arrays.nodes
    is_leaf = (nodes["tag"] & LEAF != 0).astype(np.int64)
    own_slots = _Gifts(np.arange(len(nodes)), is_leaf, _tree_of_each_node(trees), nodes["number"])
    answers = _ensemble(graph, matrix, trees, own_slots, len(trees))
    ascending, order = graph.several(2, "TopK", answers, [len(trees)], axis=1, largest=0)
    reached = graph("CumSum", graph("Gather", trees.tree_weights, order), 1)
    half = graph("Div", graph.columns(reached, len(trees) - 1, len(trees)), 2.0)
    middle = graph("ArgMax", graph("CastLike", graph("GreaterOrEqual", reached, half), 0.0), axis=1)
    return graph("GatherElements", ascending, middle, axis=1)


def _tree_of_each_node(trees: Trees) -> Ints:
    return np.repeat(np.arange(len(trees)), np.diff(trees.starts[:, NODES]))


def _gifts(trees: Trees) -> _Gifts:
    arrays, tree_of = trees.arrays, _tree_of_each_node(trees)
    nodes = arrays.nodes
    is_leaf, is_wide = nodes["tag"] & LEAF != 0, nodes["tag"] & (LEAF | WIDE) == LEAF | WIDE
    counts = np.where(is_wide, nodes["link"], is_leaf).astype(np.int64)
    owners = np.repeat(np.arange(len(nodes)), counts)
    firsts = np.cumsum(counts) - counts
    slots, values, is_entry = nodes["link"][owners].astype(np.int64), nodes["number"][owners], is_wide[owners]
    wide = owners[is_entry]
    entries = trees.starts[tree_of[wide], ENTRY_SLOTS] + values[is_entry].astype(np.int64)
    entries += np.flatnonzero(is_entry) - firsts[wide]
    slots[is_entry], values[is_entry] = arrays.entry_slots[entries], arrays.entry_values[entries]
    if trees.combine == "vote":
        slots = slots[np.lexsort((slots, -values, owners))]
        values, counts = np.ones(len(values)), np.minimum(counts, 1)
    # A leaf that names no slot gives the zero at the end.
    firsts[counts == 0] = len(values)
    values = np.append(values * trees.tree_weights[tree_of[owners]], 0)
    return _Gifts(firsts, np.maximum(counts, is_leaf), np.append(slots, 0), values)


def _ensemble(graph: Graph, matrix: Name, trees: Trees, gifts: _Gifts, n_slots: int) -> Name:
    """A tree whose leaves have several values becomes several: the nth holds each leaf's nth value.

    Each keeps only the branches that lead to such a value, so a few mixed leaves cost a few paths.
    """
    nodes, roots, tree_of = trees.arrays.nodes, trees.starts[:-1, NODES], _tree_of_each_node(trees)
    is_split = nodes["tag"] & LEAF == 0
    lefts = roots[tree_of] + nodes["link"]
    most_below = _most_below(gifts.counts, roots, lefts, is_split)
    table = _Table()
    for rank in range(gifts.counts.max()):
        is_kept = is_split & (most_below > rank)
        # A tree that is one leaf is written as a split whose two sides agree.
        tops = roots[most_below[roots] > rank]
        splits = np.union1d(np.flatnonzero(is_kept), tops)
        tags = np.where(is_split[splits], nodes["tag"][splits], 0).astype(np.int64)
        is_set, missing_left = tags & CATEGORY != 0, tags & MISSING_LEFT != 0
        # A set holds the levels that go the other way from missing values.
        true_is_right = is_set & missing_left
        table.add(tree_roots=table.length("nodes_splits") + np.searchsorted(splits, tops))
        for side, is_right in {"true": true_is_right, "false": ~true_is_right}.items():
            children = np.where(is_split[splits], lefts[splits] + is_right, splits)
            is_end = ~is_kept[children]
            as_leaf = table.length("leaf_weights") + np.cumsum(is_end) - 1
            as_split = table.length("nodes_splits") + np.searchsorted(splits, children)
            table.add(**{f"nodes_{side}leafs": is_end.astype(np.int64)})
            table.add(**{f"nodes_{side}nodeids": np.where(is_end, as_leaf, as_split)})
            gives = gifts.counts[children[is_end]] > rank
            places = np.where(gives, gifts.firsts[children[is_end]] + rank, 0)
            table.add(
                leaf_targetids=gifts.slots[places], leaf_weights=np.where(gives, gifts.values[places], 0)
            )
        for node in splits[is_set]:
            start = trees.starts[tree_of[node], CATEGORY_SETS] + int(nodes["number"][node])
            table.add(membership_values=np.append(read_set(trees.arrays.category_sets, start), _END_OF_SET))
        table.add(
            nodes_featureids=tags >> FLAG_BITS,
            nodes_modes=np.where(is_set, _MEMBER, _AT_MOST).astype(np.uint8),
            nodes_missing_value_tracks_true=(missing_left & ~is_set).astype(np.int64),
            nodes_splits=np.where(is_set, 0.0, nodes["number"][splits]),
        )
    return graph("TreeEnsemble", matrix, domain=ML, n_targets=n_slots, **table.joined())


def _most_below(counts: Ints, roots: Ints, lefts: Ints, is_split: NDArray[np.bool_]) -> Ints:
    """For each node, the most values that any leaf at or below it has."""
    levels = [roots[is_split[roots]]]
    while len(levels[-1]):
        children = np.concatenate([lefts[levels[-1]], lefts[levels[-1]] + 1])
        levels.append(children[is_split[children]])
    most = counts.copy()
    for splits in reversed(levels):
        most[splits] = np.maximum(most[lefts[splits]], most[lefts[splits] + 1])
    return most


class _Table:
    """An operator's attributes, gathered a piece at a time."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[NDArray[Any]]] = {}

    def add(self, **pieces: NDArray[Any]) -> None:
        for name, piece in pieces.items():
            self._pieces.setdefault(name, []).append(piece)

    def length(self, name: str) -> int:
        return sum(map(len, self._pieces.get(name, ())))

    def joined(self) -> dict[str, Any]:
        return {name: np.concatenate(pieces) for name, pieces in self._pieces.items()}
