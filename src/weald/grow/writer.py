"""How growers write trees down, and how batches of trees from several threads become one model."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.model.nodes import FLAG_BITS, IMPURE, LEAF, WIDE, Nodes
from weald.model.trees import ENTRY_SLOTS, ENTRY_VALUES, LEAF_IMPURITIES, LEAF_WEIGHTS, NODES, TreeArrays
from weald.runtime.arrays import Floats, IntMatrix, Ints, ReadOnly, Words
from weald.runtime.kernel import inline
from weald.runtime.struct import Struct


class Writer(Struct):
    """Room for a batch of trees. The grower sizes it for the worst case: untouched pages cost nothing."""

    nodes: Nodes
    entry_slots: Words
    entry_values: Floats
    category_sets: Words
    leaf_weights: Floats
    leaf_impurities: Floats
    node_values: Floats
    node_impurities: Floats
    starts: IntMatrix
    used: Ints
    """How much of each array is filled, in the order of `TreeArrays`."""
    n_trees: int = 0

    @classmethod
    def into(cls, room: TreeArrays, max_trees: int) -> Writer:
        starts = np.zeros((max_trees + 1, len(room)), np.int64)
        return cls(**room._asdict(), starts=starts, used=np.zeros(len(room), np.int64))

    def take(self) -> tuple[TreeArrays, IntMatrix]:
        """Views of the trees written, and their starts. Writing then begins again, over them."""
        filled = zip(TreeArrays._fields, self.used.tolist(), strict=True)
        batch = (
            TreeArrays(*(getattr(self, name)[:used] for name, used in filled)),
            self.starts[: self.n_trees + 1],
        )
        self.used[:], self.n_trees = 0, 0
        return batch


@inline
def claim(writer: Writer, array: int, length: int) -> int:
    """Take the next cells of one array. Returns where they begin."""
    start = writer.used[array]
    writer.used[array] = start + length
    return start


@inline
def in_tree(writer: Writer, array: int, position: int) -> int:
    """A position as nodes hold it: counted from the start of the tree being written."""
    return position - writer.starts[writer.n_trees, array]


@inline
def write_node(writer: Writer, number: float, link: int, tag: int) -> None:
    node = writer.nodes[claim(writer, NODES, 1)]
    node["number"], node["link"], node["tag"] = number, link, tag


@inline
def write_leaf(
    writer: Writer,
    slots: ReadOnly[Ints],
    values: ReadOnly[Floats],
    n_rows: int,
    weight: float,
    impurity: float,
) -> None:
    tag = n_rows << FLAG_BITS | LEAF
    writer.leaf_weights[claim(writer, LEAF_WEIGHTS, 1)] = weight
    if impurity > 0:
        writer.leaf_impurities[claim(writer, LEAF_IMPURITIES, 1)] = impurity
        tag |= IMPURE
    if len(slots) == 1:
        write_node(writer, values[0], slots[0], tag)
        return
    start = claim(writer, ENTRY_SLOTS, len(slots))
    claim(writer, ENTRY_VALUES, len(slots))
    for entry in range(len(slots)):
        writer.entry_slots[start + entry] = slots[entry]
        writer.entry_values[start + entry] = values[entry]
    write_node(writer, in_tree(writer, ENTRY_SLOTS, start), len(slots), tag | WIDE)


@inline
def end_tree(writer: Writer) -> None:
    writer.n_trees += 1
    for array in range(len(writer.used)):
        writer.starts[writer.n_trees, array] = writer.used[array]


class Collector:
    """Joins numbered batches in order as they arrive, so that the model is never in memory twice."""

    def __init__(self, n_trees: int, *, counts_only: bool) -> None:
        empty = TreeArrays.allocate()
        self._arrays = list(empty._replace(leaf_weights=np.empty(0, np.uint32)) if counts_only else empty)
        self._starts = np.zeros((n_trees + 1, len(empty)), np.int64)
        self._n_joined = 0
        self._early: dict[int, tuple[TreeArrays, IntMatrix]] = {}
        self._lock = threading.Lock()

    def add(self, first_tree: int, arrays: TreeArrays, starts: IntMatrix) -> None:
        with self._lock:
            if first_tree != self._n_joined:
                copies: list[Any] = [_plain(array).copy().view(array.dtype) for array in arrays]
                self._early[first_tree] = TreeArrays(*copies), starts.copy()
                return
            self._join(arrays, starts)
            while self._n_joined in self._early:
                self._join(*self._early.pop(self._n_joined))

    def finish(self) -> tuple[TreeArrays, IntMatrix]:
        for array, length in zip(self._arrays, self._starts[self._n_joined], strict=True):
            array.resize(length, refcheck=False)
        return TreeArrays(*self._arrays), self._starts[: self._n_joined + 1]

    def _join(self, arrays: TreeArrays, starts: IntMatrix) -> None:
        first, last = self._n_joined, self._n_joined + len(starts) - 1
        self._starts[first : last + 1] = self._starts[first] + starts
        bounds: Any = zip(arrays, self._starts[first].tolist(), self._starts[last].tolist(), strict=True)
        for index, (batch, start, stop) in enumerate(bounds):
            joined = self._arrays[index]
            if stop > len(joined):
                n_later = len(self._starts) - 1 - last
                larger = np.empty(stop + int(1.5 * stop * n_later / last), joined.dtype)
                _plain(larger[:start])[:] = _plain(joined[:start])
                self._arrays[index] = joined = larger
            if stop > start:
                _plain(joined[start:stop])[:] = _plain(batch)
        self._n_joined = last


def _plain(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy copies records field by field, and bytes at the speed of memory."""
    return array.view(np.uint8) if array.dtype.names else array
