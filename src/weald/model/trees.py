"""The one model behind every tree estimator."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from weald.model.nodes import FLAG_BITS, LEAF, NODE, Nodes
from weald.runtime.arrays import Floats, IntMatrix, Ints, Words

Criterion = Literal["squared_error", "absolute_error", "poisson", "gini", "entropy"]
Combine = Literal["mean", "sum", "vote", "median"]
Link = Literal["identity", "exp", "logistic", "double_logistic", "softmax"]
Derived = TypeVar("Derived")

_derived: WeakKeyDictionary[Trees, dict[Any, Any]] = WeakKeyDictionary()


class TreeArrays(NamedTuple):
    """The arrays of one tree, or of many end to end. Inner nodes' statistics follow from the leaves'."""

    nodes: Nodes
    entry_slots: Words
    entry_values: Floats
    category_sets: Words
    leaf_weights: NDArray[Any]
    """In node order. Unsigned integers, as narrow as one byte, where the weights are only counts."""
    leaf_impurities: Floats
    """For the leaves flagged IMPURE. The others' is zero."""
    node_values: Floats
    """Nodes by slots. Empty unless the leaves do not determine them, as with medians."""
    node_impurities: Floats
    """One for each node. Likewise."""

    @classmethod
    def allocate(cls, **lengths: int) -> TreeArrays:
        dtypes = {"nodes": NODE, "entry_slots": np.uint32, "category_sets": np.uint32}
        return cls(*(np.empty(lengths.get(name, 0), dtypes.get(name, np.float64)) for name in cls._fields))


(
    NODES,
    ENTRY_SLOTS,
    ENTRY_VALUES,
    CATEGORY_SETS,
    LEAF_WEIGHTS,
    LEAF_IMPURITIES,
    NODE_VALUES,
    NODE_IMPURITIES,
) = range(len(TreeArrays._fields))


@dataclass(frozen=True, eq=False)
class Trees:
    """A row's score is `baseline` plus its leaves, weighted by `tree_weights` and joined by `combine`.

    The score has one slot for each class of each output, or for each numeric output. "vote" is a mean in
    which a leaf counts as 1 for its likeliest class. "median" has one slot, and takes the lowest value at
    which the trees' weights, added in order of value, reach half their total.
    """

    arrays: TreeArrays
    starts: IntMatrix
    """Where each tree starts in each of the `arrays`, and in a last row where they end."""
    tree_weights: Floats
    baseline: Floats
    n_columns: int
    output_widths: tuple[int, ...]
    criterion: Criterion
    combine: Combine = "mean"
    link: Link = "identity"

    def __len__(self) -> int:
        return len(self.tree_weights)

    def __iter__(self) -> Iterator[Trees]:
        return (self.part(index, index + 1) for index in range(len(self)))

    @property
    def n_slots(self) -> int:
        return len(self.baseline)

    def derived(self, make: Callable[[Trees], Derived], name: str | None = None) -> Derived:
        """`make(self)`, made once and kept outside the model, so nothing saves it. It must not hold the model.

        It is known by its `name`, or else by `make` itself.
        """
        try:
            return _derived[self][name or make]
        except KeyError:
            return _derived.setdefault(self, {}).setdefault(name or make, make(self))

    def part(self, first: int, last: int) -> Trees:
        """The trees from `first` up to `last`, sharing this model's memory."""
        starts = self.starts[first : last + 1]
        bounds: Any = zip(self.arrays, starts[0].tolist(), self.starts[last].tolist(), strict=True)
        own = {
            "arrays": TreeArrays._make([array[start:stop] for array, start, stop in bounds]),
            "starts": starts - starts[0],
            "tree_weights": self.tree_weights[first:last],
        }
        # This is done for each of thousands of members, and `replace` would double its time.
        return Trees(**vars(self) | own)

    def on_columns(self, columns: Ints) -> Trees:
        """The same trees for the table `X[:, columns]`, which must hold every column that they split on."""
        places = np.zeros(self.n_columns, np.uint32)
        places[columns] = np.arange(len(columns))
        nodes = self.arrays.nodes.copy()
        tags = nodes["tag"]
        is_split = tags & LEAF == 0
        tags[is_split] = places[tags[is_split] >> FLAG_BITS] << FLAG_BITS | tags[is_split] % 2**FLAG_BITS
        return replace(self, arrays=self.arrays._replace(nodes=nodes), n_columns=len(columns))

    def followed_by(self, later: Trees) -> Trees:
        pairs: Any = zip(self.arrays, later.arrays, strict=True)
        return replace(
            later,
            arrays=TreeArrays(*map(np.concatenate, pairs)),
            starts=np.concatenate([self.starts[:-1], later.starts + self.starts[-1]]),
            tree_weights=np.concatenate([self.tree_weights, later.tree_weights]),
        )

    def compact(self) -> Trees:
        """The same trees, with their leaves' weights in the narrowest type that loses nothing."""
        weights = self.arrays.leaf_weights
        if not (len(weights) and weights.min() >= 0 and weights.max() < 2**32):
            return self
        narrow = weights.astype(np.min_scalar_type(int(weights.max())), copy=False)
        is_same = np.array_equal(narrow, weights)
        return replace(self, arrays=self.arrays._replace(leaf_weights=narrow)) if is_same else self

    def __reduce__(self) -> tuple[Any, ...]:
        compact = self.compact()
        return Trees, tuple(getattr(compact, each.name) for each in fields(self))
