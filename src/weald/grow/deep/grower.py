"""One thread's deep grower, as Python sees it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weald.data.keys import EXACT_ROWS, Keys
from weald.data.table import Table
from weald.grow.bags import Bag, BagPlan
from weald.grow.deep import state
from weald.grow.deep.buckets import CELLS_A_ROW, HISTOGRAM_SLOTS, bucket_by_sorting
from weald.grow.deep.categories import order_levels, shuffle_levels, write_levels
from weald.grow.deep.cuts import SPAN_A_ROW
from weald.grow.deep.finish import write_tree
from weald.grow.deep.growth import DONE, NEEDS_ROOM, grow_batch, plant
from weald.grow.deep.medians import score_medians, summarise_medians
from weald.grow.deep.rows import MOST_ROWS_FOR_BEST_CUTS, MOST_ROWS_FOR_RANDOM_CUTS
from weald.grow.deep.sparse import enter_sparse, lump_sparse, spread_sparse
from weald.grow.deep.split import BATCH, BATCH_KEYS, split_node
from weald.grow.deep.summary import summarise
from weald.grow.writer import Writer
from weald.model.statistics import impurity_scale
from weald.model.trees import Criterion, TreeArrays
from weald.runtime.arrays import Floats, Int32s, IntMatrix, Ints
from weald.runtime.cells import describe_columns
from weald.runtime.kernel import address_of
from weald.runtime.lanes import WIDTH
from weald.runtime.memory import aligned_empty, round_up
from weald.runtime.pool import raise_if_cancelled
from weald.runtime.sorting import Pairs

_CRITERIA = {
    "gini": state.SQUARED,
    "squared_error": state.SQUARED,
    "entropy": state.ENTROPY,
    "poisson": state.POISSON,
    "absolute_error": state.ABSOLUTE,
}
_UNLIMITED = 2**31


@dataclass(frozen=True, eq=False)
class Rules:
    """How trees grow: scikit-learn's parameters, with fractions of the table resolved to counts."""

    criterion: Criterion
    max_features: int
    random_cuts: bool = False
    max_depth: int | None = None
    max_leaves: int | None = None
    min_rows_split: int = 2
    min_rows_leaf: int = 1
    min_weight_fraction: float = 0.0
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    directions: Ints | None = None

    @property
    def describes_every_node(self) -> bool:
        """Medians, and values held within bounds, do not add up to their parent's."""
        return self.criterion == "absolute_error" or self.directions is not None

    def most_leaves(self, n_rows: int) -> int:
        by_depth = 2 ** min(self.max_depth or 31, 31)
        return max(min(n_rows // self.min_rows_leaf, self.max_leaves or n_rows, by_depth), 1)


class Target(NamedTuple):
    """Labels of one output as a vector of codes, or else a matrix with a column for each slot."""

    values: NDArray[Any]
    output_widths: tuple[int, ...]

    @classmethod
    def of_numbers(cls, numbers: NDArray[np.float64]) -> Target:
        return cls(numbers, (1,) * numbers.shape[1])

    @classmethod
    def of_labels(cls, codes: NDArray[np.int32], n_classes: tuple[int, ...]) -> Target:
        if len(n_classes) == 1:
            return cls(np.ascontiguousarray(codes[:, 0]), n_classes)
        indicators = np.zeros((len(codes), sum(n_classes)), np.uint8)
        np.put_along_axis(indicators, codes + np.cumsum((0, *n_classes[:-1])), 1, axis=1)
        return cls(indicators, n_classes)


class DeepGrower:
    """Grows batches of up to `max_trees` trees on prepared keys.

    The target and weights are read afresh for each batch, so a booster may rewrite them in place. Weights
    replace the counts of a bag, whose rows must all weigh more than zero.
    """

    def __init__(
        self,
        keys: Keys,
        target: Target,
        weights: Floats | None,
        rules: Rules,
        plan: BagPlan,
        max_trees: int = 1,
    ) -> None:
        self._alive = keys, target
        table, n_rows, n_slots = keys.table, plan.max_rows, sum(target.output_widths)
        has_labels = target.values.ndim == 1
        goal = state.Goal(n_slots=n_slots)
        if has_labels:
            goal.labels = target.values
        else:
            goal.numbers = describe_columns(target.values)
            goal.tallied = goal.numbers[1::2].copy() if _are_mirrored(target, rules) else goal.numbers
        if weights is not None:
            goal.weights = weights
        n_runs, n_layers = (min(n_slots, n_rows), 1) if has_labels else (1, 1 + len(goal.tallied))
        n_leaves, max_levels = rules.most_leaves(n_rows), int(table.n_levels.max())
        limits = _limits(rules, target, table.n_levels)
        sorts = rules.criterion == "absolute_error" or not (
            keys.are_integers or rules.random_cuts or table.is_sparse
        )
        limits.steps_a_cell = n_layers * (100 if sorts else 1)
        self._work = work = state.Work(
            column_subsets=_columns_worth_drawing(table)[None],
            limits=limits,
            source=_source(keys, limits),
            goal=goal,
            bag=Bag.following(plan),
            tree=_sapling(n_rows, n_leaves, table.n_columns, rules),
            tally=_tally(n_rows, n_runs, n_layers, np.empty(n_runs + n_layers, np.int64)),
            candidates=_candidates(n_rows, n_runs + n_layers - 1, rules),
            split=state.Split(),
            summary=state.Summary(
                slots=np.empty(n_slots + 1, np.int64),
                values=np.empty(n_slots + 1),
                class_weights=np.zeros(n_slots),
            ),
            pairs=Pairs.with_room(n_rows),
            writer=_writer(max_trees, n_leaves, n_rows if has_labels else n_leaves * n_slots, n_slots, rules),
            rows=aligned_empty(n_rows + WIDTH, np.int32),
            block=aligned_empty(int(limits.most_rows_by_lane[WIDTH]) * WIDTH),
            centres=np.zeros(n_slots),
            plant=address_of(plant),
            split_node=address_of(split_node),
            summarise=address_of(summarise),
            write_tree=address_of(write_tree),
        )
        # The rest is compiled only for the fits that can reach it.
        if not rules.random_cuts and (not keys.are_integers or table.n_rows > EXACT_ROWS):
            work.bucket_by_sorting = address_of(bucket_by_sorting)
        if table.is_sparse:
            work.sparse = _sparse(keys, n_rows, n_runs, rules)
            work.enter_sparse, work.spread_sparse = address_of(enter_sparse), address_of(spread_sparse)
        if table.is_sparse and rules.criterion != "absolute_error":
            work.nonzeros = _tally(n_rows, n_runs, n_layers, work.tally.totals)
            work.lump_sparse = address_of(lump_sparse)
        if max_levels:
            work.levels, work.set_room = _levels(max_levels), 2 * (2 + max_levels // 32)
            work.order_levels = address_of(shuffle_levels if rules.random_cuts else order_levels)
            work.write_levels = address_of(write_levels)
        if rules.criterion == "absolute_error":
            work.medians = _medians(n_rows, n_slots)
            work.score_medians, work.summarise_medians = (
                address_of(score_medians),
                address_of(summarise_medians),
            )

    def draw_from(self, plan: BagPlan) -> None:
        """Follow another plan from now on, whose bags hold no more distinct rows than the first's could."""
        self._work.bag = Bag.following(plan)

    def grow(
        self, seeds: Ints, column_subsets: IntMatrix | None = None, row_leaves: Int32s | None = None
    ) -> tuple[TreeArrays, IntMatrix]:
        """A tree for each seed, on its row of `column_subsets` if given. The result lasts until the next call.

        `row_leaves` receives the leaf of each row in the last tree's bag.
        """
        work = self._work
        work.seeds, work.member = seeds, 0
        if column_subsets is not None:
            work.column_subsets = column_subsets
        if row_leaves is not None:
            work.row_leaves = row_leaves
        while (status := grow_batch(work)) != DONE:
            raise_if_cancelled()
            if status == NEEDS_ROOM:
                n_words = 2 * len(work.tree.category_sets) + work.set_room + 4096
                work.tree.category_sets = np.resize(work.tree.category_sets, n_words)
                work.writer.category_sets = np.resize(work.writer.category_sets, n_words)
        return work.writer.take()


def _columns_worth_drawing(table: Table) -> Ints:
    """An ID column has no level left, and would only take a draw from the others."""
    is_worth = np.ones(table.n_columns, bool)
    for column in np.flatnonzero(table.n_levels == 1).tolist():
        is_worth[column] = not np.isnan(table.column(column)).all()
    return np.flatnonzero(is_worth)


def _are_mirrored(target: Target, rules: Rules) -> bool:
    """Whether every output is one of two classes, so that either's squared error is half of Gini's."""
    return rules.criterion == "gini" and target.values.ndim > 1 and set(target.output_widths) == {2}


def _limits(rules: Rules, target: Target, n_levels: Ints) -> state.Limits:
    scale = impurity_scale(rules.criterion, len(target.output_widths))
    is_apart = (n_levels > 0) & (not rules.random_cuts) | (rules.criterion == "absolute_error")
    if rules.directions is not None:
        is_apart |= rules.directions != 0
    limits = state.Limits(
        criterion=_CRITERIA[rules.criterion],
        impurity_scale=scale,
        gain_scale=2 * scale if _are_mirrored(target, rules) else scale,
        random_cuts=rules.random_cuts,
        max_features=min(rules.max_features, _UNLIMITED),
        max_depth=min(rules.max_depth or _UNLIMITED, _UNLIMITED),
        max_leaves=min(rules.max_leaves or _UNLIMITED, _UNLIMITED),
        is_best_first=rules.max_leaves is not None,
        min_rows_split=min(max(rules.min_rows_split, 2 * rules.min_rows_leaf), _UNLIMITED),
        min_rows_leaf=min(rules.min_rows_leaf, _UNLIMITED),
        min_weight_fraction=rules.min_weight_fraction,
        min_impurity_decrease=rules.min_impurity_decrease,
        ccp_alpha=rules.ccp_alpha,
        most_rows_by_lane=MOST_ROWS_FOR_RANDOM_CUTS if rules.random_cuts else MOST_ROWS_FOR_BEST_CUTS,
        describes_every_node=rules.describes_every_node,
        is_scored_apart=is_apart.view(np.uint8),
    )
    if rules.directions is not None:
        limits.directions = rules.directions
    return limits


def _source(keys: Keys, limits: state.Limits) -> state.Source:
    has_rows = isinstance(keys.by_row.cells, np.ndarray)
    is_plain = (limits.is_scored_apart == 0) & (keys.table.n_levels == 0) & has_rows
    return state.Source(
        values=keys.table.columns,
        keys_by_column=keys.by_column.columns,
        keys_by_row=keys.by_row.columns,
        max_rows_by_row=keys.max_rows_by_row,
        column_stride=keys.by_row.cells.strides[1] if has_rows else 0,
        is_plain=is_plain.view(np.uint8),
        are_all_plain=is_plain.all(),
        has_integer_keys=keys.are_integers,
        n_levels=keys.table.n_levels,
        is_sparse=keys.table.is_sparse,
    )


def _sparse(keys: Keys, n_rows: int, n_runs: int, rules: Rules) -> state.Sparse:
    table, matrix = keys.table, keys.table.by_column
    # A survey visits each value in the node. Reading a column visits each of its own, and costs some to start.
    reading = min(rules.max_features, table.n_columns) * (matrix.nnz / table.n_columns + 60)
    return state.Sparse(
        starts=matrix.indptr,
        rows=keys.stored_rows,
        values=matrix.data,
        keys=keys.stored_keys,
        row_starts=table.by_row.indptr,
        row_columns=table.by_row.indices,
        max_rows_surveyed=int(reading / (3 * matrix.nnz / table.n_rows + 12)),
        marks=np.zeros(table.n_rows),
        runs=np.empty(n_rows, np.int32),
        run_ends=np.empty(n_runs, np.int64),
        finds=np.empty(n_rows + WIDTH, np.int64),
        stakes=np.empty(n_rows + WIDTH),
        promises=np.zeros((table.n_columns, 2)),
    )


def _sapling(n_rows: int, n_leaves: int, n_columns: int, rules: Rules) -> state.Sapling:
    return state.Sapling(
        nodes=np.empty(2 * n_leaves, state.GROWN),
        bounds=np.empty((0 if rules.directions is None else 2 * n_leaves, 2)),
        samples=np.empty(n_rows + 2 * WIDTH, np.int64),
        spill=np.empty(n_rows + 2 * WIDTH, np.int64),
        frontier=np.empty(n_leaves, np.int32),
        columns=np.zeros(n_columns + WIDTH, np.int32),
        luck=np.empty(n_columns + WIDTH, np.int64),
        constant_in=np.zeros((n_columns, 2), np.int64),
        category_sets=np.empty(0, np.uint32),
    )


def _tally(n_rows: int, n_runs: int, n_layers: int, totals: Ints) -> state.Tally:
    return state.Tally(
        keys=aligned_empty(2 * round_up(BATCH_KEYS + n_rows + WIDTH)),
        amounts=aligned_empty((n_layers, round_up(n_rows + WIDTH)), np.int64),
        run_starts=np.zeros(n_runs + 1, np.int64),
        totals=totals,
        n_layers=n_layers,
    )


def _candidates(n_rows: int, n_channels: int, rules: Rules) -> state.Candidates:
    most_cuts = 1 if rules.random_cuts else min(CELLS_A_ROW * n_rows, EXACT_ROWS) + 1
    room = round_up(BATCH + 2 * most_cuts + 3 * WIDTH)
    cuts, gains = aligned_empty((2, room))
    segments, tags, key_starts, left_weights = aligned_empty((4, room), np.int64)
    histograms = aligned_empty((2, HISTOGRAM_SLOTS), np.int64)
    histograms.fill(0)
    return state.Candidates(
        cuts=cuts,
        left=aligned_empty((n_channels, room), np.int64),
        segments=segments,
        tags=tags,
        key_starts=key_starts,
        left_weights=left_weights,
        gains=gains,
        slots=aligned_empty(n_rows + WIDTH, np.int32),
        slots_in_use=np.empty((2, SPAN_A_ROW * min(n_rows, EXACT_ROWS) // 64 + 64), np.int64),
        histograms=histograms,
    )


def _writer(n_trees: int, n_leaves: int, n_entries: int, n_slots: int, rules: Rules) -> Writer:
    n_described = 2 * n_leaves * n_trees if rules.describes_every_node else 0
    room = TreeArrays.allocate(
        nodes=2 * n_leaves * n_trees,
        entry_slots=(n_entries + n_leaves) * n_trees,
        entry_values=(n_entries + n_leaves) * n_trees,
        leaf_weights=n_leaves * n_trees,
        leaf_impurities=n_leaves * n_trees,
        node_values=n_described * n_slots,
        node_impurities=n_described,
    )
    return Writer.into(room, n_trees)


def _levels(n_levels: int) -> state.Levels:
    weights, sums, present = np.zeros((3, n_levels + 1), np.int64)
    squared_weights, squares, scores = np.zeros((3, n_levels))
    return state.Levels(
        weights=weights,
        squared_weights=squared_weights,
        sums=sums,
        squares=squares,
        scores=scores,
        present=present,
    )


def _medians(n_rows: int, n_outputs: int) -> state.Medians:
    weights, amounts = aligned_empty((2, 1 + n_outputs, round_up(9 * n_rows // 4 + WIDTH)), np.int64)
    return state.Medians(
        targets=np.empty((n_outputs, n_rows)),
        places=np.empty((n_outputs, n_rows), np.int64),
        weights=weights,
        amounts=amounts,
        order=np.empty(n_rows, np.int64),
        joiners=np.empty(n_rows + WIDTH, np.int64),
        losses=np.empty(n_rows + WIDTH),
    )
