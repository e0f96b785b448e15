"""One thread's deep grower, as Python sees it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from weald.data.keys import EXACT_ROWS, Keys
from weald.data.table import Table
from weald.grow.bags import Bag, BagPlan
from weald.grow.deep import scratch, state
from weald.grow.deep.buckets import bucket_by_sorting
from weald.grow.deep.categories import order_levels, shuffle_levels, write_levels
from weald.grow.deep.finish import write_tree
from weald.grow.deep.growth import DONE, NEEDS_ROOM, grow_batch, plant
from weald.grow.deep.medians import score_medians, summarise_medians
from weald.grow.deep.rules import Rules, Target
from weald.grow.deep.sparse import enter_sparse, lump_sparse, spread_sparse
from weald.grow.deep.split import split_node
from weald.grow.deep.summary import summarise
from weald.model.trees import TreeArrays
from weald.runtime.arrays import Floats, Int32s, IntMatrix, Ints
from weald.runtime.kernel import address_of
from weald.runtime.lanes import WIDTH
from weald.runtime.memory import aligned_empty
from weald.runtime.pool import raise_if_cancelled
from weald.runtime.sorting import Pairs

_MANY_COLUMNS = 1024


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
        goal = scratch.goal(target, weights, rules)
        columns, n_blank = _columns_worth_drawing(table)
        n_runs, n_layers = (min(n_slots, n_rows), 1) if has_labels else (1, 1 + len(goal.tallied))
        n_leaves, max_levels = rules.most_leaves(n_rows), int(table.n_levels.max())
        limits = scratch.limits(rules, target, table.n_levels)
        sorts = rules.criterion == "absolute_error" or not (
            keys.are_integers or rules.random_cuts or table.is_sparse
        )
        limits.steps_a_cell = n_layers * (100 if sorts else 1)
        self._work = work = state.Work(
            column_subsets=columns[None],
            n_blank_columns=n_blank,
            limits=limits,
            source=scratch.source(keys, limits),
            goal=goal,
            bag=Bag.following(plan),
            tree=scratch.sapling(n_rows, n_leaves, table.n_columns, rules),
            tally=scratch.tally(n_rows, n_runs, n_layers, np.empty(n_runs + n_layers, np.int64)),
            candidates=scratch.candidates(n_rows, n_runs + n_layers - 1, rules),
            split=state.Split(),
            summary=state.Summary(
                slots=np.empty(n_slots + 1, np.int64),
                values=np.empty(n_slots + 1),
                class_weights=np.zeros(n_slots),
            ),
            pairs=Pairs.with_room(n_rows),
            writer=scratch.writer(
                max_trees, n_leaves, n_rows if has_labels else n_leaves * n_slots, n_slots, rules
            ),
            rows=aligned_empty(n_rows + WIDTH, np.int32),
            block=aligned_empty(int(limits.most_rows_by_lane[WIDTH]) * WIDTH),
            centres=np.zeros(n_slots),
            plant=address_of(plant),
            split_node=address_of(split_node),
            summarise=address_of(summarise),
            write_tree=address_of(write_tree),
        )
        # The rest is compiled only for the fits that can reach it. A small table's ranks are never far enough
        # apart to be sorted.
        if not rules.random_cuts and (not keys.are_integers or table.n_rows > EXACT_ROWS):
            work.bucket_by_sorting = address_of(bucket_by_sorting)
        if table.is_sparse:
            work.sparse = scratch.sparse(keys, n_rows, n_runs, len(columns), rules)
            work.enter_sparse, work.spread_sparse = address_of(enter_sparse), address_of(spread_sparse)
        if table.is_sparse and rules.criterion != "absolute_error":
            work.nonzeros = scratch.tally(n_rows, n_runs, n_layers, work.tally.totals)
            work.lump_sparse = address_of(lump_sparse)
        if max_levels:
            work.levels, work.set_room = scratch.levels(max_levels), 2 * (2 + max_levels // 32)
            work.order_levels = address_of(shuffle_levels if rules.random_cuts else order_levels)
            work.write_levels = address_of(write_levels)
        if rules.criterion == "absolute_error":
            work.medians = scratch.medians(n_rows, n_slots)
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
            work.column_subsets, work.n_blank_columns = column_subsets, 0
        if row_leaves is not None:
            work.row_leaves = row_leaves
        while (status := grow_batch(work)) != DONE:
            raise_if_cancelled()
            if status == NEEDS_ROOM:
                n_words = 2 * len(work.tree.category_sets) + work.set_room + 4096
                work.tree.category_sets = np.resize(work.tree.category_sets, n_words)
                work.writer.category_sets = np.resize(work.writer.category_sets, n_words)
        return work.writer.take()


def _columns_worth_drawing(table: Table) -> tuple[Ints, int]:
    """Also returns how many were left out for being all zeros, as most of a table of hashed words is.

    An ID column has no level left, and would only take a draw from the others.
    """
    is_worth = np.ones(table.n_columns, bool) if table.n_columns < _MANY_COLUMNS else _has_nonzeros(table)
    n_blank = table.n_columns - int(np.count_nonzero(is_worth))
    for column in np.flatnonzero(table.n_levels == 1).tolist():
        is_worth[column] &= not np.isnan(table.column(column)).all()
    return np.flatnonzero(is_worth), n_blank


def _has_nonzeros(table: Table) -> NDArray[np.bool_]:
    if table.is_sparse:
        return np.bincount(table.by_row.indices[table.by_row.data != 0], minlength=table.n_columns) > 0
    if isinstance(table.cells, list):
        return np.array([column[0] != 0 or column.any() for column in table.cells])
    near_top = table.cells[:16].any(axis=0)
    return near_top if near_top.all() else table.cells.any(axis=0)
