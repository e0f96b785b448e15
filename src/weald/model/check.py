"""Kernels check no index, so a model from outside is checked once, for everything that they rely on."""

from __future__ import annotations

from typing import Any, get_args

import numpy as np

from weald.data.categories import MAX_LEVELS
from weald.data.schema import Schema
from weald.data.table import MAX_COLUMNS
from weald.model.distributions import RANK_SHIFT, SHARE_MASK, WHOLE, Distributions
from weald.model.nodes import CATEGORY, FLAG_BITS, IMPURE, LEAF, NODE, WIDE, Nodes
from weald.model.trees import (
    CATEGORY_SETS,
    ENTRY_SLOTS,
    ENTRY_VALUES,
    LEAF_IMPURITIES,
    LEAF_WEIGHTS,
    NODE_IMPURITIES,
    NODE_VALUES,
    NODES,
    Combine,
    Criterion,
    Link,
    TreeArrays,
    Trees,
)
from weald.runtime.arrays import Bytes, IntMatrix, Ints, Words
from weald.runtime.kernel import inline, kernel
from weald.runtime.struct import Struct

_FLAWS = (
    "",
    "has children that are not a pair of later nodes of its tree",
    "shares its children with another node",
    "splits on a column that the model lacks",
    "has no threshold",
    "splits on the categories of a number column",
    "has a category set that is out of place",
    "names categories that its column lacks, or lists them out of order",
    "has entries that are out of place",
    "gives to a slot that the output lacks",
    "ends a tree whose arrays hold more or less than its nodes use",
)
_SOUND, _CHILDREN, _SHARED, _COLUMN, _THRESHOLD, _KIND, _SET, _LEVELS, _ENTRIES, _SLOT, _LENGTHS = range(11)


class Inconsistent(ValueError):
    """The parts of a model do not fit together."""


def require(condition: Any, flaw: str) -> None:
    if not condition:
        raise Inconsistent(flaw)


def is_count(value: Any, lowest: int, highest: int) -> bool:
    return isinstance(value, int | np.integer) and type(value) is not bool and lowest <= int(value) <= highest


def is_array(value: Any, dtype: Any, *shape: int | None) -> bool:
    """Whether it is contiguous, of this dtype or kind of dtype, and of this shape, where None is any length."""
    return (
        isinstance(value, np.ndarray)
        and not np.ma.isMaskedArray(value)
        and (value.dtype.kind in dtype if isinstance(dtype, str) else value.dtype == dtype)
        and value.flags.c_contiguous
        and value.ndim == len(shape)
        and all(wanted in (None, found) for wanted, found in zip(shape, value.shape, strict=True))
    )


def check_schema(schema: Schema) -> None:
    n_columns, names = schema.n_columns, schema.column_names
    require(is_count(n_columns, 1, MAX_COLUMNS), f"the schema has {n_columns!r:.40} columns")
    require(
        names is None or (_is_tuple_of(names, str) and len(names) == n_columns),
        "the schema does not have a name for each column",
    )
    for table, entry_type in ((schema.kinds, str), (schema.categories, str | int | float)):
        require(isinstance(table, dict), "the schema does not say what its columns hold")
        for column, entries in table.items():
            require(is_count(column, 0, n_columns - 1), f"the schema describes a column {column!r:.40}")
            require(
                _is_tuple_of(entries, entry_type) and len(set(entries)) == len(entries) <= MAX_LEVELS,
                f"the kinds or levels of column {column} are not distinct plain values",
            )


def check_trees(trees: Trees, schema: Schema) -> None:
    """Every index is in range, and every walk ends, since children come after their only parent."""
    require(
        is_count(trees.n_columns, schema.n_columns, schema.n_columns), "trees and schema differ in columns"
    )
    _check_output(trees)
    _check_arrays(trees)
    n_levels = np.zeros(schema.n_columns, np.int64)
    n_levels[list(schema.categories)] = [max(len(levels), 1) for levels in schema.categories.values()]
    inspection = _Inspection(
        nodes=trees.arrays.nodes,
        entry_slots=trees.arrays.entry_slots,
        category_sets=trees.arrays.category_sets,
        starts=trees.starts,
        n_levels=n_levels,
        n_slots=trees.n_slots,
        allows_empty=len(trees.output_widths) > 1,
        has_parent=np.empty(np.diff(trees.starts[:, NODES]).max(), np.uint8),
    )
    flaw = _inspect(inspection)
    require(flaw == _SOUND, f"node {inspection.node} of tree {inspection.tree} {_FLAWS[flaw]}")


def check_distributions(distributions: Distributions, trees: Trees) -> None:
    """For trees that have been checked: every leaf lists known targets in order, with all of its weight."""
    targets, entries, starts = distributions
    require(
        is_array(targets, np.float64, None)
        and is_array(entries, np.int64, None)
        and is_array(starts, np.int64, len(trees.arrays.nodes) * trees.n_slots + 1),
        "the leaves' targets are not arrays of their type and length",
    )
    require((targets[:-1] < targets[1:]).all(), "the leaves' targets are out of order")
    is_leaf = np.concatenate([np.tile(tree.arrays.nodes["tag"] & LEAF != 0, trees.n_slots) for tree in trees])
    require(
        starts[0] == 0
        and starts[-1] == len(entries)
        and np.where(is_leaf, starts[:-1] < starts[1:], starts[:-1] == starts[1:]).all(),
        "the leaves do not divide up their targets",
    )
    require(
        entries.min() >= 0 and entries.max() >> RANK_SHIFT < len(targets), "a leaf names an unknown target"
    )
    shares, lasts = (entries & SHARE_MASK).astype(np.uint32), starts[1:][is_leaf] - 1
    rises = (entries[:-1] < entries[1:]) & (shares[:-1] < shares[1:])
    rises[lasts[:-1]] = True
    require(rises.all() and (shares[lasts] == WHOLE).all(), "a leaf's shares do not rise to the whole")


def _is_tuple_of(values: Any, kind: Any) -> bool:
    return isinstance(values, tuple) and all(issubclass(found, kind) for found in set(map(type, values)))


def _check_output(trees: Trees) -> None:
    for name, known in {"criterion": Criterion, "combine": Combine, "link": Link}.items():
        value = getattr(trees, name)
        require(isinstance(value, str) and value in get_args(known), f"the trees' {name} is {value!r:.40}")
    widths, weights = trees.output_widths, trees.tree_weights
    require(
        _is_tuple_of(widths, int | np.integer) and widths and min(widths) > 0,
        "the trees' outputs have no widths",
    )
    require(
        is_array(trees.baseline, np.float64, sum(widths)), "the baseline does not have a number for each slot"
    )
    require(
        is_array(weights, np.float64, None)
        and len(weights)
        and weights.min() >= 0
        and weights.max() < np.inf,
        "the trees' weights are absent, negative or not finite",
    )
    require(trees.combine == "sum" or weights.any(), "the trees' weights are all zero")
    require(trees.combine != "vote" or len(widths) == 1, "the trees vote on several outputs")
    require(trees.combine != "median" or trees.n_slots == 1, "the trees take a median of several slots")


def _check_arrays(trees: Trees) -> None:
    dtypes = {"nodes": NODE, "entry_slots": np.uint32, "category_sets": np.uint32, "leaf_weights": "uf"}
    for name, array in trees.arrays._asdict().items():
        require(is_array(array, dtypes.get(name, np.float64), None), f"{name} is not an array of its type")
    starts = trees.starts
    require(is_array(starts, np.int64, len(trees) + 1, len(TreeArrays._fields)), "starts has the wrong shape")
    require(
        not starts[0].any()
        and (starts[:-1] <= starts[1:]).all()
        and starts[-1].tolist() == list(map(len, trees.arrays)),
        "the trees' starts do not divide up their arrays",
    )
    lengths = np.diff(starts, axis=0).T
    n_nodes = lengths[NODES]
    for array, is_right in {
        NODES: n_nodes % 2 == 1,
        ENTRY_VALUES: lengths[ENTRY_VALUES] == lengths[ENTRY_SLOTS],
        LEAF_WEIGHTS: lengths[LEAF_WEIGHTS] == (n_nodes + 1) // 2,
        NODE_VALUES: (lengths[NODE_VALUES] == 0) | (lengths[NODE_VALUES] == n_nodes * trees.n_slots),
        NODE_IMPURITIES: (lengths[NODE_IMPURITIES] == 0) | (lengths[NODE_IMPURITIES] == n_nodes),
    }.items():
        require(
            is_right.all(), f"tree {is_right.argmin()} has the wrong number of {TreeArrays._fields[array]}"
        )


class _Inspection(Struct):
    nodes: Nodes
    entry_slots: Words
    category_sets: Words
    starts: IntMatrix
    n_levels: Ints
    n_slots: int
    allows_empty: bool
    """Whether a leaf may name no slot, as when all of several targets are zero."""
    has_parent: Bytes

    tree: int = 0
    node: int = 0
    # Entries and sets lie end to end in the order of their nodes, so each is read only once.
    next_entry: int = 0
    next_set: int = 0


@kernel
def _inspect(state: _Inspection) -> int:
    """The first flaw, with `tree` and `node` left on it."""
    for tree in range(len(state.starts) - 1):
        state.tree, state.next_entry, state.next_set = tree, 0, 0
        root, n_nodes, n_leaves, n_impure = state.starts[tree, NODES], _length(state, NODES), 0, 0
        for index in range(n_nodes):
            state.has_parent[index] = 0
        for index in range(n_nodes):
            state.node, node = index, state.nodes[root + index]
            if node["tag"] & LEAF:
                n_leaves, n_impure = n_leaves + 1, n_impure + (node["tag"] & IMPURE)
                flaw = _inspect_leaf(state, node)
            else:
                flaw = _inspect_split(state, node, n_nodes)
            if flaw:
                return flaw
        if (
            n_leaves != _length(state, LEAF_WEIGHTS)
            or n_impure != _length(state, LEAF_IMPURITIES)
            or state.next_entry != _length(state, ENTRY_SLOTS)
            or state.next_set != _length(state, CATEGORY_SETS)
        ):
            return _LENGTHS
    return _SOUND


@inline
def _length(state: _Inspection, array: int) -> int:
    return state.starts[state.tree + 1, array] - state.starts[state.tree, array]


@inline
def _inspect_split(state: _Inspection, node: np.void, n_nodes: int) -> int:
    left, column = np.int64(node["link"]), node["tag"] >> FLAG_BITS
    if left <= state.node or left + 1 >= n_nodes or left % 2 == 0:
        return _CHILDREN
    if state.has_parent[left]:
        return _SHARED
    state.has_parent[left] = 1
    if column >= len(state.n_levels):
        return _COLUMN
    if node["number"] != node["number"]:
        return _THRESHOLD
    if not node["tag"] & CATEGORY:
        return _SOUND
    if not state.n_levels[column]:
        return _KIND
    return _inspect_set(state, node["number"], state.n_levels[column])


@inline
def _inspect_set(state: _Inspection, claimed_start: float, n_levels: int) -> int:
    if claimed_start != state.next_set or state.next_set >= _length(state, CATEGORY_SETS):
        return _SET
    sets, start = state.category_sets, state.starts[state.tree, CATEGORY_SETS] + state.next_set
    n_words, is_bitmap = int(sets[start]) >> 1, sets[start] & 1
    state.next_set += 1 + n_words
    if not n_words or state.next_set > _length(state, CATEGORY_SETS):
        return _SET
    last = int(sets[start + n_words])
    if is_bitmap:
        n_bits = min(n_levels - 32 * (n_words - 1), 32)
        return _LEVELS if n_bits <= 0 or not last or last >> n_bits else _SOUND
    for word in range(start + 1, start + n_words):
        if sets[word] >= sets[word + 1]:
            return _LEVELS
    return _LEVELS if last >= n_levels else _SOUND


@inline
def _inspect_leaf(state: _Inspection, node: np.void) -> int:
    if not node["tag"] & WIDE:
        return _SLOT if node["link"] >= state.n_slots else _SOUND
    start, n_entries = state.next_entry, int(node["link"])
    state.next_entry += n_entries
    if node["number"] != start or not (
        2 <= n_entries <= state.n_slots or (state.allows_empty and not n_entries)
    ):
        return _ENTRIES
    if state.next_entry > _length(state, ENTRY_SLOTS):
        return _ENTRIES
    start += state.starts[state.tree, ENTRY_SLOTS]
    for entry in range(start, start + n_entries):
        if state.entry_slots[entry] >= state.n_slots:
            return _SLOT
    return _SOUND
