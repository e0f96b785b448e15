"""The trees of a booster, written one after another by whichever grower it uses."""

from __future__ import annotations

import numpy as np

from weald.grow.writer import Writer, claim, end_tree, write_node
from weald.model.nodes import Nodes
from weald.model.trees import CATEGORY_SETS, LEAF_WEIGHTS, NODE_IMPURITIES, NODES, TreeArrays
from weald.runtime.arrays import IntMatrix, ReadOnly, Words
from weald.runtime.kernel import kernel


class Ledger:
    """A writer that grows as needed. Its trees have leaves of one value, and an impurity for every node."""

    def __init__(self) -> None:
        self.writer = Writer.into(TreeArrays.allocate(), 0)

    def reserve(self, n_nodes: int, n_set_words: int) -> None:
        """Make room for one more tree."""
        writer = self.writer
        if not _has_room(writer, n_nodes, n_set_words):
            for name in ("nodes", "leaf_weights", "node_impurities"):
                self._extend(name, writer.used[NODES] + n_nodes)
            self._extend("category_sets", writer.used[CATEGORY_SETS] + n_set_words)
            self._extend("starts", writer.n_trees + 2)

    def add_splits(self, nodes: Nodes, category_sets: Words) -> None:
        """Copy a tree's shape. Its leaves, their weights and the impurities are for the caller to fill in."""
        self.reserve(len(nodes), len(category_sets))
        _copy_splits(self.writer, nodes, category_sets)

    def last_nodes(self) -> Nodes:
        writer = self.writer
        return writer.nodes[writer.starts[writer.n_trees - 1, NODES] : writer.used[NODES]]

    def contents(self) -> tuple[TreeArrays, IntMatrix]:
        """Views of the trees so far, and their starts. Later trees leave them as they are."""
        writer = self.writer
        filled = zip(TreeArrays._fields, writer.used.tolist(), strict=True)
        arrays = TreeArrays(*(getattr(writer, name)[:used] for name, used in filled))
        return arrays, writer.starts[: writer.n_trees + 1]

    def _extend(self, name: str, length: int) -> None:
        array = getattr(self.writer, name)
        if length > len(array):
            longer = np.zeros((2 * length + 128, *array.shape[1:]), array.dtype)
            longer[: len(array)].view(np.uint8)[:] = array.view(np.uint8)
            setattr(self.writer, name, longer)


@kernel
def _has_room(writer: Writer, n_nodes: int, n_set_words: int) -> bool:
    has_nodes = writer.used[NODES] + n_nodes <= len(writer.nodes)
    has_sets = writer.used[CATEGORY_SETS] + n_set_words <= len(writer.category_sets)
    return has_nodes and has_sets and writer.n_trees + 2 <= len(writer.starts)


@kernel
def _copy_splits(writer: Writer, nodes: ReadOnly[Nodes], category_sets: ReadOnly[Words]) -> None:
    for index in range(len(nodes)):
        write_node(writer, nodes[index]["number"], nodes[index]["link"], nodes[index]["tag"])
    start = claim(writer, CATEGORY_SETS, len(category_sets))
    for index in range(len(category_sets)):
        writer.category_sets[start + index] = category_sets[index]
    claim(writer, LEAF_WEIGHTS, (len(nodes) + 1) // 2)
    claim(writer, NODE_IMPURITIES, len(nodes))
    end_tree(writer)
