"""What the deep grower's kernels work on."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from weald.grow.bags import Bag
from weald.grow.writer import Writer
from weald.runtime.arrays import Bytes, FloatMatrix, Floats, Int32s, IntMatrix, Ints, Words
from weald.runtime.cells import Columns
from weald.runtime.kernel import inline
from weald.runtime.lanes import Lanes
from weald.runtime.sorting import Pairs
from weald.runtime.struct import EMPTY, Struct

# Gini impurity is the squared error of class indicators, and entropy their Poisson deviance.
SQUARED, ENTROPY, POISSON, ABSOLUTE = range(4)

# About 50 ms of work, a step being the reading of one cell.
STEPS_BETWEEN_PAUSES = 2**25

# A sample is a row, its label and its count in the bag, in one word.
LABEL_SHIFT, COUNT_SHIFT = 29, 45
MAX_COUNT = 2 ** (63 - COUNT_SHIFT) - 1


@inline
def row_of(sample: Lanes) -> Lanes:
    return sample & (2**LABEL_SHIFT - 1)


@inline
def label_of(sample: Lanes) -> Lanes:
    return (sample >> LABEL_SHIFT) & (2 ** (COUNT_SHIFT - LABEL_SHIFT) - 1)


class Limits(Struct):
    """When a node may split."""

    criterion: int
    impurity_scale: float
    gain_scale: float
    random_cuts: bool
    max_features: int
    max_depth: int
    max_leaves: int
    is_best_first: bool
    min_rows_split: int
    min_rows_leaf: int
    min_weight_fraction: float
    min_impurity_decrease: float
    ccp_alpha: float
    steps_a_cell: int = 1
    most_rows_by_lane: Ints
    describes_every_node: bool
    """Whether inner nodes' values are written, since the leaves' would not add up to them."""
    is_scored_apart: Bytes
    """For each column, whether its gains are adjusted, so that its candidates cannot share a batch."""
    directions: Ints = EMPTY
    """For each column, 1 or -1 if the prediction must rise or fall with it."""


class Source(Struct):
    """The table. Splits are sought on keys, which are in the order of the values: ranks, or the values."""

    values: Columns
    keys_by_column: Columns
    keys_by_row: Columns
    """The same keys with each row's side by side, for nodes of up to `max_rows_by_row` rows."""
    max_rows_by_row: int
    column_stride: int
    is_plain: Bytes
    """For each column, whether it may be read along a row: numbers, none missing or infinite so far."""
    are_all_plain: bool
    has_integer_keys: bool
    n_levels: Ints
    is_sparse: bool


PROMISE = np.dtype([("mark", "i8"), ("gain", "f8")], align=True)
"""The `first_mark` of the last node whose survey met a column, and the most that the column could gain there."""


class Sparse(Struct):
    """A sparse table column by column, its pattern row by row, and scratch for reading it."""

    starts: Ints
    rows: Int32s
    """Followed by a spare lane's worth."""
    values: Floats
    keys: Floats
    row_starts: Ints = EMPTY
    row_columns: Ints = EMPTY
    max_rows_surveyed: int = 0
    marks: Floats
    """For each row of the node, `first_mark` plus its position. Every other row has a lower mark."""
    first_mark: int = 0
    next_mark: int = 1
    runs: Int32s
    run_ends: Ints
    finds: Ints
    stakes: Floats = EMPTY
    promises: Annotated[NDArray[Any], PROMISE, 1] = EMPTY


class Goal(Struct):
    """What the tree predicts: a label for each row, or columns of numbers."""

    n_slots: int
    labels: Int32s = EMPTY
    numbers: Columns = EMPTY
    tallied: Columns = EMPTY
    """Those of the numbers that splits are scored by."""
    weights: Floats = EMPTY
    """If given, these replace the rows' counts in the bag."""


class Tally(Struct):
    """The rows of one node, as integers that add up exactly in any order.

    Labels come as runs of one class over one layer of amounts, the weights. Numbers come as one run over
    the weights and a layer of weight times target for each output. Either way a *channel* is one run of one
    layer, and a split is scored from each channel's sum on its left. A weight's low `row_bits` count its row.
    """

    keys: Floats
    """Room for several columns' keys. The one being read begins at `key_start`, and its last fills whole lanes."""
    amounts: IntMatrix
    run_starts: Ints
    totals: Ints
    n_layers: int
    key_start: int = 0
    n_runs: int = 0
    n_rows: int = 0
    row_bits: int = 0
    weight: float = 0.0
    lowest_key: float = 0.0
    highest_key: float = 0.0
    has_missing: bool = False


@inline
def count_channels(tally: Tally) -> int:
    return tally.n_runs + tally.n_layers - 1


@inline
def channel_rows(tally: Tally, channel: int) -> tuple[int, int, Ints]:
    """Where a channel starts and stops, and its layer of amounts."""
    layer = min(channel, tally.n_layers - 1)
    run = channel - layer
    return tally.run_starts[run], tally.run_starts[run + 1], tally.amounts[layer]


class Candidates(Struct):
    """Cuts that wait to be scored together, in segments of one column and one way for missing values."""

    cuts: Floats
    left: IntMatrix
    """For each channel, the sum over the rows that each cut sends left."""
    segments: Ints
    """Where each candidate's segment begins."""
    tags: Ints
    key_starts: Ints
    """At the beginning of a segment, the tag of the node that its cuts would make, and where its keys are."""
    left_weights: Ints
    gains: Floats
    slots: Int32s
    slots_in_use: IntMatrix
    histograms: IntMatrix
    count: int = 0
    direction: int = 0
    credibility: float = 1.0


class Split(Struct):
    """The best split of the node so far, in the units of its tally."""

    gain: float = 0.0
    merit: float = 0.0
    """The gain times its column's credibility, by which splits are compared."""
    cut: float = 0.0
    tag: int = 0
    key_start: int = 0
    left_weight: int = 0


GROWN = np.dtype(
    [
        *((name, "i4") for name in ("start", "middle", "stop", "depth", "child", "tag", "below", "above")),
        *((name, "f8") for name in ("number", "gain")),
    ],
    align=True,
)
"""A node's samples run from `start` to `stop`, the right child's from `middle`. `child` is 0 in a leaf.
`below` and `above` are the rows on either side of a threshold that is yet to be looked up."""


class Sapling(Struct):
    """The tree that is growing."""

    nodes: Annotated[NDArray[Any], GROWN, 1]
    bounds: FloatMatrix = EMPTY
    """The lowest and highest prediction that monotonic constraints allow each node."""
    samples: Ints
    """Sorted by label within each node."""
    spill: Ints
    frontier: Int32s
    """Nodes with a split but no children yet: a stack, or for best-first growth a heap."""
    columns: Int32s
    """Shuffled as nodes draw from the front, and followed by a spare lane's worth."""
    luck: Ints
    """Random bits for each of the node's draws."""
    constant_in: IntMatrix
    """For each column, the samples of the last node where it was constant."""
    category_sets: Words
    n_nodes: int = 0
    n_frontier: int = 0
    n_set_words: int = 0
    seed: int = 0
    weight: float = 0.0
    is_exact: bool = False


class Summary(Struct):
    """What some samples would predict as a leaf."""

    slots: Ints
    values: Floats
    class_weights: Floats
    start: int = 0
    stop: int = 0
    n_entries: int = 0
    weight: float = 0.0
    impurity: float = 0.0


class Levels(Struct):
    """Sums for each level of the category column being read, all zero between uses."""

    weights: Ints
    squared_weights: Floats
    sums: Ints
    squares: Floats
    scores: Floats
    present: Ints
    count: int = 0


class Medians(Struct):
    """Scratch for absolute error."""

    targets: FloatMatrix
    """Each output's targets in order, and the place there of each of the node's rows."""
    places: IntMatrix
    medians: Floats
    weights: IntMatrix
    distances: FloatMatrix
    """Heaps of sums over the places, whose last level begins at `first_leaf`."""
    order: Ints
    joiners: Ints
    gains: Floats
    """For each size of the left side, how many rows it has beyond the next smaller one, and the cut's gain."""
    first_leaf: int = 0
    node: int = -1


class Work(Struct):
    """Everything one thread needs. Fields named for an action hold the `address_of` a kernel that takes this."""

    limits: Limits
    source: Source
    goal: Goal
    bag: Bag
    tree: Sapling
    tally: Tally
    candidates: Candidates
    split: Split
    summary: Summary
    pairs: Pairs
    writer: Writer
    levels: Levels = EMPTY
    medians: Medians = EMPTY
    sparse: Sparse = EMPTY
    nonzeros: Tally = EMPTY
    """A sparse column's view of the tally: its stored rows, and one row a run for all the zeros."""
    row_leaves: Int32s = EMPTY
    """If given, receives the leaf of each row in the last tree's bag."""

    seeds: Ints = EMPTY
    column_subsets: IntMatrix
    """The columns that each member may draw, or one row for all."""
    n_blank_columns: int = 0
    """Columns of zeros that are not listed there, but use up draws all the same."""
    member: int = 0
    set_room: int = 0

    node: int = 0
    node_seed: int = 0
    rows: Int32s
    """The node's rows, the last repeated to fill whole lanes."""
    block: Floats
    centres: Floats
    weight_scale: float = 0.0
    target_scale: float = 0.0
    column: int = 0
    n_drawn: int = 0
    bucket_bits: int = 0
    is_surveyed: bool = False

    plant: int = 0
    split_node: int = 0
    write_tree: int = 0
    summarise: int = 0
    enter_sparse: int = 0
    lump_sparse: int = 0
    spread_sparse: int = 0
    order_levels: int = 0
    write_levels: int = 0
    bucket_by_sorting: int = 0
    score_medians: int = 0
    summarise_medians: int = 0
