"""The parameters that shape a deep tree, and the grower's rules that they come to."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from weald.data.schema import Schema
from weald.estimators.parameters import (
    FRACTION,
    PROPER_FRACTION,
    count_from,
    number_from,
    one_of,
    parameter,
    with_parameters,
)
from weald.grow.deep.rules import Rules
from weald.runtime.arrays import Floats, Ints


@with_parameters
class SizeLimits:
    max_depth: int | None = parameter(
        None, allows=[count_from(1), None], means="The most splits between the root and a leaf, or None."
    )
    min_samples_split: float = parameter(
        2,
        allows=[count_from(2), FRACTION],
        means="The fewest rows in a node that splits: a count or a fraction.",
    )
    min_samples_leaf: float = parameter(
        1, allows=[count_from(1), PROPER_FRACTION], means="The fewest rows in a leaf: a count or a fraction."
    )
    min_weight_fraction_leaf: float = parameter(
        0.0, allows=[number_from(0, up_to=0.5)], means="The least share of the total weight in a leaf."
    )
    max_leaf_nodes: int | None = parameter(
        None, allows=[count_from(2), None], means="Grow the most useful splits first, up to this many leaves."
    )
    min_impurity_decrease: float = parameter(
        0.0,
        allows=[number_from(0)],
        means="The least by which a split must lower the tree's weighted impurity.",
    )

    def _size_limits(self, n_rows: int) -> dict[str, Any]:
        def rows(amount: float) -> int:
            return int(amount) if isinstance(amount, Integral) else math.ceil(amount * n_rows)

        return {
            "max_depth": self.max_depth and int(self.max_depth),
            "max_leaves": self.max_leaf_nodes and int(self.max_leaf_nodes),
            "min_rows_split": rows(self.min_samples_split),
            "min_rows_leaf": rows(self.min_samples_leaf),
            "min_weight_fraction": self.min_weight_fraction_leaf,
            "min_impurity_decrease": self.min_impurity_decrease,
        }


@with_parameters
class SplitSearch(SizeLimits):
    max_features: float | str | None = parameter(
        None,
        allows=[count_from(1), FRACTION, one_of("sqrt", "log2"), None],
        means="How many columns each split draws: a count, a fraction, 'sqrt', 'log2', or None for all. More "
        "are drawn while all are constant.",
    )
    ccp_alpha: float = parameter(
        0.0, allows=[number_from(0)], means="Prune the branches that lower impurity by at most this per leaf."
    )

    def _search_rules(self, n_rows: int, n_columns: int, **others: Any) -> Rules:
        max_features = count_features(self.max_features, n_columns)
        return Rules(
            max_features=max_features, ccp_alpha=self.ccp_alpha, **self._size_limits(n_rows), **others
        )


def count_features(max_features: float | str | None, n_columns: int) -> int:
    if isinstance(max_features, str):
        return max(int(math.sqrt(n_columns) if max_features == "sqrt" else math.log2(n_columns)), 1)
    if max_features is None:
        return n_columns
    return int(max_features) if isinstance(max_features, Integral) else max(int(max_features * n_columns), 1)


def count_present(n_rows: int, weights: Floats | None) -> int:
    """Rows of zero weight are absent, so fractions of the table leave them out."""
    return n_rows if weights is None else int(np.count_nonzero(weights))


def read_directions(monotonic_cst: Any, schema: Schema) -> Ints | None:
    """1, 0 or -1 for each column, or None if nothing is constrained."""
    if monotonic_cst is None:
        return None
    if isinstance(monotonic_cst, Mapping):
        names = schema.column_names or ()
        if unknown := [name for name in monotonic_cst if name not in names]:
            raise ValueError(f"monotonic_cst names {unknown}, which are not among the column names of X.")
        monotonic_cst = [monotonic_cst.get(name, 0) for name in names] or [0] * schema.n_columns
    directions = np.asarray(monotonic_cst)
    if directions.shape != (schema.n_columns,):
        raise ValueError(
            f"monotonic_cst has shape {directions.shape}, but X has {schema.n_columns} features."
        )
    if not (is_valid := np.isin(directions, (-1, 0, 1))).all():
        raise ValueError(f"monotonic_cst may hold -1, 0 and 1, but not {directions[~is_valid][0]!r}.")
    if unordered := [column for column in schema.categories if directions[column]]:
        name = schema.column_names[unordered[0]] if schema.column_names else unordered[0]
        raise ValueError(
            f"monotonic_cst constrains column {name!r}, whose categories have no order. Set it to 0."
        )
    return directions.astype(np.int64) if directions.any() else None
