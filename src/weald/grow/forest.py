"""Grow independent trees on the pool. Each is a pure function of the data and its seed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from weald.data.keys import EXACT_ROWS, Keys, plain_keys, prepare_keys
from weald.data.table import Table
from weald.grow.bags import Bag, BagPlan
from weald.grow.deep.grower import DeepGrower
from weald.grow.deep.rules import Rules, Target
from weald.grow.deep.state import MAX_COUNT
from weald.grow.writer import Collector
from weald.model.trees import TreeArrays, Trees
from weald.runtime.arrays import Floats, Int32s, IntMatrix, Ints
from weald.runtime.pool import share_tasks
from weald.runtime.progress import Advance

# About half a millisecond of work: less is not worth a call from Python, nor three times that a thread.
_STEPS_IN_A_BATCH = 400_000


@dataclass(frozen=True, eq=False)
class Forest:
    """A forest to be grown.

    Rows weigh their count in the bag, unless `weights` says otherwise, or `weigh_bag` does for each bag
    from its rows and counts.
    """

    target: Target
    rules: Rules
    plan: BagPlan
    seeds: Ints
    weights: Floats | None = None
    weigh_bag: Callable[[Int32s, Int32s], Floats] | None = None
    column_subsets: IntMatrix | None = None


def prepare_for(forest: Forest, table: Table, n_threads: int, *, is_lone: bool = False) -> Keys:
    """Rank or rearrange the table only if the trees will read enough of it to repay that."""
    rules, n_rows = forest.rules, forest.plan.max_rows
    share_of_columns = min(rules.max_features / table.n_columns, 1)
    passes = len(forest.seeds) * _visits_per_tree(forest) / table.n_rows * share_of_columns
    # Large trees cut ranks a little differently from values, and must not depend on how many are grown.
    must_rank = not rules.random_cuts and n_rows > EXACT_ROWS and not is_lone
    is_brief = passes * table.n_rows * table.n_columns < _STEPS_IN_A_BATCH / 16
    if (is_brief or passes < (8 if rules.random_cuts else 1)) and not must_rank:
        return plain_keys(table)
    return prepare_keys(table, ranked=not rules.random_cuts, also_by_row=passes > 32, n_threads=n_threads)


def grow_forest(forest: Forest, keys: Keys, n_threads: int, advance: Advance = lambda steps: None) -> Trees:
    n_trees, weigh_bag = len(forest.seeds), forest.weigh_bag
    if weigh_bag is None and _may_draw_a_row_too_often(forest.plan):
        weigh_bag = _counts_as_weights
    # Tallying and parting a row cost about as much as reading two of its cells.
    steps = _visits_per_tree(forest) * (min(forest.rules.max_features, keys.table.n_columns) + 2)
    batch = 1 if weigh_bag else min(math.ceil(_STEPS_IN_A_BATCH / steps), n_trees)
    collector = Collector(n_trees, counts_only=forest.weights is None and weigh_bag is None)

    def grow_batches(numbers: Iterator[int]) -> None:
        weights = np.zeros(keys.table.n_rows) if weigh_bag else forest.weights
        grower = DeepGrower(keys, forest.target, weights, forest.rules, forest.plan, batch)
        bag = Bag.following(forest.plan) if weigh_bag else None
        for number in numbers:
            members = slice(number * batch, (number + 1) * batch)
            if weigh_bag and bag and weights is not None:
                rows, counts = bag.draw(forest.seeds[number])
                weights[rows] = weigh_bag(rows, counts)
            subsets = None if forest.column_subsets is None else forest.column_subsets[members]
            arrays, starts = grower.grow(forest.seeds[members], subsets)
            collector.add(members.start, arrays, starts)
            advance(len(starts) - 1)

    n_batches = math.ceil(n_trees / batch)
    share_tasks(grow_batches, n_batches, n_threads if n_trees * steps > 3 * _STEPS_IN_A_BATCH else 1)
    return as_model(forest, keys.table, *collector.finish())


def as_model(forest: Forest, table: Table, arrays: TreeArrays, starts: IntMatrix) -> Trees:
    """The mean of some of a forest's trees."""
    widths, tree_weights = forest.target.output_widths, np.ones(len(starts) - 1)
    return Trees(
        arrays, starts, tree_weights, np.zeros(sum(widths)), table.n_columns, widths, forest.rules.criterion
    )


def _visits_per_tree(forest: Forest) -> float:
    """Roughly how many rows all of a tree's nodes hold together."""
    n_rows = forest.plan.max_rows
    return n_rows * (1 + math.log2(forest.rules.most_leaves(n_rows)))


def _may_draw_a_row_too_often(plan: BagPlan) -> bool:
    """Whether a count might not fit its sample. At half the limit on average, the chance is below 1e-20000."""
    if not plan.replace or plan.n_draws <= MAX_COUNT:
        return False
    bag = Bag.following(plan)
    likeliest = (
        1 / np.diff(bag.stratum_starts).min()
        if bag.cumulative is None
        else np.diff(bag.cumulative, prepend=0).max()
    )
    return likeliest * bag.stratum_draws.max() > MAX_COUNT / 2


def _counts_as_weights(rows: Int32s, counts: Int32s) -> Floats:
    return counts.astype(np.float64)
