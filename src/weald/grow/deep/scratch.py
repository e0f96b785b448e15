"""Make the parts of one thread's `Work`, each with room for the largest tree that it may meet."""

from __future__ import annotations

import numpy as np

from weald.data.keys import EXACT_ROWS, Keys
from weald.grow.deep import state
from weald.grow.deep.buckets import CELLS_A_ROW, FIRST_BUCKET, HISTOGRAM_SLOTS
from weald.grow.deep.cuts import SPAN_A_ROW
from weald.grow.deep.rows import MOST_ROWS_FOR_BEST_CUTS, MOST_ROWS_FOR_RANDOM_CUTS
from weald.grow.deep.rules import Rules, Target
from weald.grow.deep.split import BATCH, BATCH_KEYS
from weald.grow.shape import UNLIMITED
from weald.grow.writer import Writer
from weald.model.statistics import impurity_scale
from weald.model.trees import TreeArrays
from weald.runtime.arrays import Floats, Ints
from weald.runtime.cells import describe_columns
from weald.runtime.lanes import WIDTH
from weald.runtime.memory import aligned_empty, round_up

_CRITERIA = {
    "gini": state.SQUARED,
    "squared_error": state.SQUARED,
    "entropy": state.ENTROPY,
    "poisson": state.POISSON,
    "absolute_error": state.ABSOLUTE,
}
# What it takes to start on a sparse column, and to survey a row and a value, where reading a value takes 1.
_COLUMN_COST, _ROW_COST, _VALUE_COST = 60, 12, 3


def goal(target: Target, weights: Floats | None, rules: Rules) -> state.Goal:
    wanted = state.Goal(n_slots=sum(target.output_widths))
    if target.values.ndim == 1:
        wanted.labels = target.values
    else:
        wanted.numbers = describe_columns(target.values)
        wanted.tallied = wanted.numbers[1::2].copy() if _are_mirrored(target, rules) else wanted.numbers
    if weights is not None:
        wanted.weights = weights
    return wanted


def _are_mirrored(target: Target, rules: Rules) -> bool:
    """Whether every output is one of two classes, so that either's squared error is half of Gini's."""
    return rules.criterion == "gini" and target.values.ndim > 1 and set(target.output_widths) == {2}


def limits(rules: Rules, target: Target, n_levels: Ints) -> state.Limits:
    scale = impurity_scale(rules.criterion, len(target.output_widths))
    is_apart = (n_levels > 0) & (not rules.random_cuts) | (rules.criterion == "absolute_error")
    if rules.directions is not None:
        is_apart |= rules.directions != 0
    made = state.Limits(
        criterion=_CRITERIA[rules.criterion],
        impurity_scale=scale,
        gain_scale=2 * scale if _are_mirrored(target, rules) else scale,
        random_cuts=rules.random_cuts,
        max_features=min(rules.max_features, UNLIMITED),
        max_leaves=min(rules.max_leaves or UNLIMITED, UNLIMITED),
        is_best_first=rules.max_leaves is not None,
        **rules.node_limits(),
        min_weight_fraction=rules.min_weight_fraction,
        min_impurity_decrease=rules.min_impurity_decrease,
        ccp_alpha=rules.ccp_alpha,
        most_rows_by_lane=MOST_ROWS_FOR_RANDOM_CUTS if rules.random_cuts else MOST_ROWS_FOR_BEST_CUTS,
        describes_every_node=rules.describes_every_node,
        is_scored_apart=is_apart.view(np.uint8),
    )
    if rules.directions is not None:
        made.directions = rules.directions
    return made


def source(keys: Keys, limits: state.Limits) -> state.Source:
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


def sparse(keys: Keys, n_rows: int, n_runs: int, n_listed: int, rules: Rules) -> state.Sparse:
    table, matrix = keys.table, keys.table.by_column
    reading = min(rules.max_features / table.n_columns, 1) * (matrix.nnz + _COLUMN_COST * n_listed)
    return state.Sparse(
        starts=matrix.indptr,
        rows=keys.stored_rows,
        values=matrix.data,
        keys=keys.stored_keys,
        row_starts=table.by_row.indptr,
        row_columns=table.by_row.indices,
        max_rows_surveyed=int(reading / (_VALUE_COST * matrix.nnz / table.n_rows + _ROW_COST)),
        marks=np.zeros(table.n_rows),
        runs=np.empty(n_rows, np.int32),
        run_ends=np.empty(n_runs, np.int64),
        finds=np.empty(n_rows + WIDTH, np.int64),
        stakes=np.empty(n_rows + WIDTH),
        promises=np.zeros(table.n_columns, state.PROMISE),
    )


def sapling(n_rows: int, n_leaves: int, n_columns: int, rules: Rules) -> state.Sapling:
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


def tally(n_rows: int, n_runs: int, n_layers: int, totals: Ints) -> state.Tally:
    return state.Tally(
        keys=aligned_empty(2 * round_up(BATCH_KEYS + n_rows + WIDTH)),
        amounts=aligned_empty((n_layers, round_up(n_rows + WIDTH)), np.int64),
        run_starts=np.zeros(n_runs + 1, np.int64),
        totals=totals,
        n_layers=n_layers,
    )


def candidates(n_rows: int, n_channels: int, rules: Rules) -> state.Candidates:
    most_cuts = 1 if rules.random_cuts else min(CELLS_A_ROW * n_rows, EXACT_ROWS) + 1
    most_slots = FIRST_BUCKET + max(SPAN_A_ROW * min(n_rows, EXACT_ROWS), EXACT_ROWS)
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
        slots_in_use=np.empty((2, most_slots // 64 + 2 * WIDTH), np.int64),
        histograms=histograms,
    )


def writer(n_trees: int, n_leaves: int, n_entries: int, n_slots: int, rules: Rules) -> Writer:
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


def levels(n_levels: int) -> state.Levels:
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


def medians(n_rows: int, n_outputs: int) -> state.Medians:
    # A heap has a leaf for each row, and up to 8/7 as many cells above them.
    heaps = 1 + n_outputs, round_up(n_rows + 8 * n_rows // 7 + WIDTH)
    return state.Medians(
        targets=np.empty((n_outputs, n_rows)),
        places=np.empty((n_outputs, n_rows), np.int64),
        medians=np.zeros(n_outputs),
        weights=aligned_empty(heaps, np.int64),
        distances=aligned_empty(heaps),
        order=np.empty(n_rows, np.int64),
        joiners=np.empty(n_rows + WIDTH, np.int64),
        gains=np.empty(n_rows + WIDTH),
    )
