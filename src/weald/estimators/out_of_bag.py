"""Score each training row with the members that never saw it."""

from __future__ import annotations

import warnings
from itertools import islice

import numpy as np

from weald.data.table import Table
from weald.grow.bags import MemberBags
from weald.model.trees import Trees
from weald.predict.walk import walk
from weald.runtime.arrays import FloatMatrix, Floats, Int32s, Ints, ReadOnly
from weald.runtime.kernel import kernel

_TREES_AT_ONCE = 64


def out_of_bag_scores(model: Trees, bags: MemberBags, table: Table, n_threads: int) -> FloatMatrix:
    """Rows by slots. NaN for a row that is in every bag."""
    if earlier := [plan.n_rows for plan, _ in bags.stages if plan.n_rows != table.n_rows]:
        raise ValueError(
            f"Out-of-bag scores need the rows that the trees were grown on, but some were grown on {earlier[0]} "
            f"rows and X has {table.n_rows}. Set oob_score=False to warm start on other rows."
        )
    scores, weights = np.zeros((table.n_rows, model.n_slots)), np.zeros(table.n_rows)
    remaining = iter(bags)
    for first in range(0, len(model), _TREES_AT_ONCE):
        trees = model.part(first, min(first + _TREES_AT_ONCE, len(model)))
        in_bags = np.zeros(table.n_rows, np.int64)
        for index, (rows, _) in enumerate(islice(remaining, len(trees))):
            _mark(in_bags, rows, index)
        _add_weights(in_bags, trees.tree_weights, weights)
        walk(trees, table, n_threads, scores=scores, skipped=in_bags)
    if not weights.all():
        warnings.warn(
            f"{np.count_nonzero(weights == 0)} of {table.n_rows} rows are in every bag, so they do not have OOB "
            "scores: theirs are NaN, and oob_score_ covers the rest. More members would leave every row out.",
            stacklevel=5,
        )
    return scores / np.where(weights > 0, weights, np.nan)[:, None]


@kernel
def _mark(in_bags: Ints, rows: ReadOnly[Int32s], tree: int) -> None:
    for index in range(len(rows)):
        in_bags[rows[index]] |= 1 << tree


@kernel
def _add_weights(in_bags: ReadOnly[Ints], tree_weights: ReadOnly[Floats], weights: Floats) -> None:
    for tree in range(len(tree_weights)):
        for row in range(len(in_bags)):
            weights[row] += (1 - (in_bags[row] >> tree & 1)) * tree_weights[tree]
