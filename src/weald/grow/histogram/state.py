"""What the kernels of the histogram grower share."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from weald.data.layout import Features, Groups, Panels
from weald.grow.gradients import Gradients
from weald.grow.writer import Writer
from weald.runtime.arrays import Bytes, FloatMatrix, Floats, Int32s, IntMatrix, Ints
from weald.runtime.crew import Crew
from weald.runtime.kernel import inline
from weald.runtime.sorting import Pairs
from weald.runtime.struct import EMPTY, Struct

NONE = -1
# Who fills a histogram.
BY_SHARDS, BY_SEARCHERS = range(2)


def _record(integers: str, floats: str = "") -> np.dtype[Any]:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype(fields, align=True)


# A node's value lies between `lower` and `upper`. `histogram` is the number of its histogram, if it has one.
GROWN = _record("gradient tally depth parent child histogram", "lower upper")
# Bins from 1 to `cut` go left. `gradient` and `tally` are those of the left child.
SPLIT = _record("feature cut missing_left gradient tally", "gain")
# A panel, or some of its groups. Its lanes are the panel's from `first_lane`, whose byte of row 0 is at `start`.
STRIP = _record("first_group last_group first_lane n_lanes start row_bytes")
GrownNodes = Annotated[NDArray[Any], GROWN, 1]
Splits = Annotated[NDArray[Any], SPLIT, 1]
Strips = Annotated[NDArray[Any], STRIP, 1]


class Binned(Struct):
    """The fields of `Bins`."""

    n_rows: int
    n_cells: int
    cuts: Floats
    cut_starts: Ints
    features: Features
    groups: Groups
    panels: Panels
    by_column: Bytes
    by_row: Bytes
    listed_rows: Int32s
    listed_bins: Int32s
    row_starts: Ints
    row_cells: Ints


class Limits(Struct):
    uses_hessians: bool
    max_leaves: int
    is_best_first: bool
    max_depth: int
    min_rows_split: int
    min_rows_leaf: int
    min_hessian: float
    min_hessian_share: float
    min_gain_share: float
    l1: float
    l2: float
    max_value: float
    may_pack: bool
    random_cuts: bool
    is_plain: bool
    """Whether gains need no L1 term, bounds or random cuts."""
    directions: Floats
    """For each feature: 1 if predictions must rise with it, -1 if they must fall, or else 0."""
    skips_features: bool
    """Whether whole branches go without some features, which then need no histograms."""
    tree_share: float
    node_share: float
    max_interacting: int
    interacting: Ints = EMPTY
    """Sets of features that may share a branch, end to end."""
    interacting_starts: Ints = EMPTY


class Units(Struct):
    """The scales of one tree's integers, and the limits in those units."""

    count_bits: int
    is_packed: bool = False
    gradient_scale: float = 1.0
    hessian_scale: float = 1.0
    weight_scale: float = 1.0
    last_scales: FloatMatrix
    """Each slot's two scales for its last tree, and whether it packed: nearly always right for the next."""
    l1: float = 0.0
    l2: float = 0.0
    min_hessian: float = 0.0
    min_gain: float = 0.0
    noise: float = 0.0
    """What a split gains on average if it has nothing to do with the gradients."""


class Step(Struct):
    """What the leader asks of the other threads."""

    seed: int = 0
    slot: int = 0
    divided: int = NONE
    """The node whose rows are to be divided between its children."""
    filled: int = NONE
    """The node whose histogram is to be filled from its rows."""
    derived: int = NONE
    """The node that inherits its parent's histogram, less that of `filled`."""
    searched: int = 0
    """Bit 0 asks for the best split of `filled`, bit 1 for that of `derived`."""
    filler: int = BY_SHARDS


class Sapling(Struct):
    nodes: GrownNodes
    splits: Splits
    level_sets: IntMatrix
    """For each node that splits a category, a bit for each bin that goes the other way from missing values."""
    frontier: Ints
    """The leaves that have a split, the next to be made last."""
    spare_histograms: Ints
    weights: Floats
    losses: Floats
    # These change at every split, so they keep clear of the cache line that the other threads read.
    n_nodes: int = 0
    n_frontier: int = 0
    n_spare: int = 0
    status: int = 0
    marks: Ints
    candidates: Ints


class Work(Struct):
    bins: Binned
    rows: Gradients
    limits: Limits
    units: Units
    step: Step
    tree: Sapling
    writer: Writer
    crew: Crew
    shards: Ints
    searchers: Ints
    """The parts that share the rows, and those that share the features, as the crew takes them."""

    quantised: Ints
    """Each row as a cell, packed or not."""
    stripe_sums: FloatMatrix
    shard_sums: IntMatrix
    histograms: IntMatrix
    shard_histograms: IntMatrix
    """Empty if the searchers always fill."""
    min_rows_by_shards: int
    min_rows_to_share: int

    entries: IntMatrix
    """For each shard, the rows of its nodes, as pairs of a block and a mask that is not empty."""
    extents: IntMatrix
    """For each shard and node, where its entries start and stop."""
    listed: Int32s
    listed_extents: IntMatrix
    """Where each shard has listed its rows of the node to be filled, and how many entries it has used."""
    goes_left: Ints
    leaf_bytes: Bytes
    row_leaves: Int32s
    leaf_weights: IntMatrix

    eligible: IntMatrix
    """Whether each feature may be split: in the two nodes of a step, at or below them, and in the whole tree."""
    found: Splits
    found_sets: IntMatrix
    """Each searcher's best splits of the two nodes."""

    grow_nodes: int
    quantise: int
    advance_shard: int
    advance_searcher: int
    fill_strip: int
    find_leaves: int
    search_category: int = 0
    choose_features: int = 0
    divide_listed: int = 0


class Part(Struct):
    """One thread's share of the work, and its scratch."""

    work: Work
    number: int
    start: int
    stop: int
    strips: Strips
    lanes: Ints
    packed: Ints
    """A panel of packed cells, all zero between uses."""

    # Arguments for the kernels that are called by address.
    strip: int = 0
    side: int = 0
    feature: int = 0

    levels: Pairs = EMPTY
    ordered: Ints = EMPTY
    """The cells of a category's levels, in order, as the first feature of a group."""


# Cells of `listed_extents`, and how far apart searchers keep their finds: on cache lines of their own.
LISTED_START, LISTED_STOP, ENTRIES_USED = range(3)
FOUND_SPACING = 4
# Rows of `eligible`.
BELOW, WHOLE_TREE = 2, 3


@inline
def count_of(units: Units, tally: int) -> int:
    return tally & ((1 << units.count_bits) - 1)


@inline
def node_of(step: Step, side: int) -> int:
    return step.derived if side else step.filled
