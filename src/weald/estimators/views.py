"""scikit-learn's `tree_` and `estimators_`, as views of the one model that are made when asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from weald.data.schema import Schema
from weald.estimators.base import TableLike, as_configured
from weald.model.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_LEFT, read_set
from weald.model.statistics import (
    NodeStatistics,
    column_gains,
    column_importances,
    node_depths,
    node_statistics,
)
from weald.model.trees import Trees
from weald.predict.leaves import find_leaves, find_paths
from weald.runtime.arrays import Floats, Ints

Member = TypeVar("Member")
_NO_CHILD, _UNDEFINED = -1, -2


class Members(Sequence[Member], Generic[Member]):
    """A read-only list whose members are made on first use, and not saved."""

    def __init__(self, length: int, make: Callable[[int], Member]) -> None:
        self._length, self._make = length, make
        self._made: dict[int, Member] = {}

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Member: ...
    @overload
    def __getitem__(self, index: slice) -> list[Member]: ...
    def __getitem__(self, index: int | slice) -> Member | list[Member]:
        place = range(self._length)[index]
        if isinstance(place, range):
            return [self[each] for each in place]
        if place not in self._made:
            self._made[place] = self._make(place)
        return self._made[place]

    def __repr__(self) -> str:
        return f"<{self._length} fitted members>"

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)


class TreeView:
    """One tree as parallel arrays, an entry for each node, under the names that scikit-learn gives them.

    The root is node 0, and a right child follows its sibling. A category split has NaN for a threshold:
    see `left_categories`. Changing these arrays does not change the model, so they are read-only.
    """

    def __init__(self, tree: Trees, schema: Schema) -> None:
        self._tree, self._schema, self._nodes = tree, schema.unnamed(), tree.arrays.nodes
        self.node_count = self.capacity = len(self._nodes)
        self.n_leaves = (self.node_count + 1) // 2
        self.n_features, self.n_outputs = tree.n_columns, len(tree.output_widths)
        self.max_n_classes = max(tree.output_widths)

    @cached_property
    def n_classes(self) -> Ints:
        return np.array(self._tree.output_widths)

    @cached_property
    def children_left(self) -> Ints:
        return self._at_splits(self._nodes["link"].astype(np.intp), _NO_CHILD)

    @cached_property
    def children_right(self) -> Ints:
        return self._at_splits(self.children_left + 1, _NO_CHILD)

    @cached_property
    def feature(self) -> Ints:
        return self._at_splits(self._nodes["tag"].astype(np.intp) >> FLAG_BITS, _UNDEFINED)

    @cached_property
    def threshold(self) -> Floats:
        return self._at_splits(
            np.where(self._nodes["tag"] & CATEGORY, np.nan, self._nodes["number"]), _UNDEFINED
        )

    @cached_property
    def missing_go_to_left(self) -> NDArray[np.uint8]:
        return self._at_splits((self._nodes["tag"] & MISSING_LEFT).astype(np.uint8), 0)

    @cached_property
    def split_kind(self) -> NDArray[np.int8]:
        """0 for a number, 1 for a category and -1 for a leaf."""
        return self._at_splits((self._nodes["tag"] & CATEGORY != 0).astype(np.int8), -1)

    @property
    def impurity(self) -> Floats:
        return self._statistics.impurities

    @property
    def n_node_samples(self) -> Ints:
        return self._statistics.rows

    @property
    def weighted_n_node_samples(self) -> Floats:
        return self._statistics.weights

    @cached_property
    def value(self) -> NDArray[np.float64]:
        """Nodes by outputs by classes."""
        if self.n_outputs == 1:
            return self._statistics.values[:, None]
        value = np.zeros((self.node_count, self.n_outputs, self.max_n_classes))
        value[:, np.arange(self.max_n_classes) < self.n_classes[:, None]] = self._statistics.values
        return _read_only(value)

    @cached_property
    def max_depth(self) -> int:
        return int(node_depths(self._tree).max())

    def left_categories(self, node: int) -> list[Any]:
        """The levels that a category split sends left."""
        tag = self._nodes["tag"][node]
        if tag & (LEAF | CATEGORY) != CATEGORY:
            raise ValueError(f"Node {node} does not split on a category.")
        listed = set(read_set(self._tree.arrays.category_sets, int(self._nodes["number"][node])).tolist())
        levels = enumerate(self._schema.levels(int(tag >> FLAG_BITS)))
        return [level for code, level in levels if (code in listed) != bool(tag & MISSING_LEFT)]

    def apply(self, X: TableLike) -> Ints:
        return find_leaves(self._tree, self._schema.read(X, "the tree"), n_threads=1)[:, 0]

    def predict(self, X: TableLike) -> NDArray[np.float64]:
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def decision_path(self, X: TableLike) -> Any:
        return as_configured(find_paths(self._tree, self._schema.read(X, "the tree"), n_threads=1))

    def compute_node_depths(self) -> Ints:
        """Counting the root as 1."""
        return node_depths(self._tree) + 1

    def compute_feature_importances(self, normalize: bool = True) -> Floats:
        if normalize:
            return column_importances(self._tree)
        return column_gains(self._tree) / self.weighted_n_node_samples[0]

    @cached_property
    def _statistics(self) -> NodeStatistics:
        return NodeStatistics(*map(_read_only, node_statistics(self._tree)))

    @cached_property
    def _is_leaf(self) -> NDArray[np.bool_]:
        return self._nodes["tag"] & LEAF != 0

    def _at_splits(self, values: NDArray[Any], at_leaves: int) -> NDArray[Any]:
        return _read_only(np.where(self._is_leaf, at_leaves, values))


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view
