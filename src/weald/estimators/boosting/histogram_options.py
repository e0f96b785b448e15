"""The parameters of histogram boosting, and the grower's rules that they come to."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any

import numpy as np

from weald.data.edges import MAX_BINS
from weald.estimators.boosting.base import Boosting
from weald.estimators.growth import read_directions
from weald.estimators.parameters import (
    FRACTION,
    PROPER_FRACTION,
    count_from,
    number_above,
    number_from,
    one_of,
    parameter,
    with_parameters,
)
from weald.estimators.sklearn_private import HasMethods, Interval
from weald.grow.boosting.sheet import Lesson
from weald.grow.histogram.grower import HistogramRules
from weald.grow.losses import TWEEDIE, Loss
from weald.runtime.arrays import Floats

LEAST_HESSIAN = 1e-3
# Newton's method overshoots wildly where a loss is nearly flat, as it is for a rare class. So no tree may
# move log-odds or a logarithm by more than this.
LONGEST_STEP = 3.0
_COLUMNS_ON_A_BRANCH = {"no_interactions": 1, "pairwise": 2}


@with_parameters
class HistogramOptions(Boosting):
    learning_rate: float = parameter(
        0.1, allows=[number_above(0)], means="The share of each tree's step that is taken."
    )
    max_iter: int = parameter(100, allows=[count_from(1)], means="The most rounds.")
    max_leaf_nodes: int | None = parameter(
        31, allows=[count_from(2), None], means="Grow the most useful splits first, up to this many leaves."
    )
    max_depth: int | None = parameter(
        None, allows=[count_from(1), None], means="The most splits between the root and a leaf, or None."
    )
    min_samples_leaf: int = parameter(20, allows=[count_from(1)], means="The fewest rows in a leaf.")
    min_hessian_leaf: float | None = parameter(
        None,
        allows=[number_from(0), None],
        means="The least sum of weighted hessians in a leaf. None is 0.001, lowered in proportion where the "
        "weights or a log-linked target are small.",
    )
    l1_regularization: float = parameter(
        0.0, allows=[number_from(0)], means="Taken off the size of each leaf's sum of gradients."
    )
    l2_regularization: float = parameter(
        0.0, allows=[number_from(0)], means="Added to each leaf's sum of hessians."
    )
    max_features: float = parameter(
        1.0, allows=[FRACTION], means="The share of its tree's columns that each split draws."
    )
    max_features_per_tree: float = parameter(
        1.0, allows=[FRACTION], means="The share of the columns that each tree draws."
    )
    splitter: str = parameter(
        "best",
        allows=[one_of("best", "random")],
        means="In each column, try every cut ('best') or one at random ('random').",
    )
    max_bins: int = parameter(
        MAX_BINS,
        allows=[Interval(Integral, 2, MAX_BINS, closed="both")],
        means="The most bins for a column of numbers, besides that for missing values.",
    )
    monotonic_cst: Any = parameter(
        None,
        allows=["array-like", dict, None],
        means="1 or -1 for each column that the score must rise or fall with, and 0 for the others; or a dict "
        "of them by name. Needs at most two classes.",
    )
    interaction_cst: Any = parameter(
        None,
        allows=[list, tuple, one_of(*_COLUMNS_ON_A_BRANCH), None],
        means="The sets of columns, by position or name, that may share a branch; those left out form one more. "
        "Or 'pairwise', or 'no_interactions'.",
    )
    early_stopping: Any = parameter(
        "auto",
        allows=[one_of("auto"), "boolean"],
        means="Stop when the score no longer improves. 'auto' does so above 10,000 rows, or given X_val.",
    )
    scoring: Any = parameter(
        "loss",
        allows=[str, callable, None],
        means="What early stopping watches: 'loss', a scikit-learn scorer or its name, or None for `score`.",
    )
    validation_fraction: float | None = parameter(
        0.1,
        allows=[PROPER_FRACTION, count_from(1), None],
        means="The share or count of rows set aside for early stopping. None watches the training rows.",
    )
    validation_split: Any = parameter(
        "random",
        allows=[one_of("random", "last"), HasMethods(["split"])],
        means="Which rows are set aside: 'random', 'last' for rows in time order, or those of the last split of "
        "a scikit-learn splitter.",
    )
    n_iter_no_change: int = parameter(
        10,
        allows=[count_from(1)],
        means="Stop early after this many rounds that do not beat the one before them.",
    )
    tol: float = parameter(
        1e-7,
        allows=[number_from(0)],
        means="The least improvement that counts. For a regressor whose loss starts below 1, a share of that.",
    )

    def _rules(self, lesson: Lesson, loss: Loss, baseline: Floats) -> HistogramRules:
        is_named = isinstance(self.interaction_cst, str)
        return HistogramRules(
            max_leaves=self.max_leaf_nodes and int(self.max_leaf_nodes),
            max_depth=self.max_depth and int(self.max_depth),
            min_rows_leaf=int(self.min_samples_leaf),
            min_hessian=self._least_hessian(lesson, loss, baseline),
            l1=self.l1_regularization,
            l2=self.l2_regularization,
            max_value=np.inf if loss.link == "identity" else LONGEST_STEP / (self.learning_rate or 1),
            random_cuts=self.splitter == "random",
            tree_share=self.max_features_per_tree,
            node_share=self.max_features,
            directions=read_directions(self.monotonic_cst, self.schema_),
            max_interacting=_COLUMNS_ON_A_BRANCH[self.interaction_cst] if is_named else None,
            interacting=None if is_named or self.interaction_cst is None else self._interacting_sets(),
        )

    def _least_hessian(self, lesson: Lesson, loss: Loss, baseline: Floats) -> float:
        if self.min_hessian_leaf is not None:
            return self.min_hessian_leaf
        weight = 1.0 if lesson.weights is None else np.mean(lesson.weights[lesson.training])
        curvature = math.exp(min((2 - loss.power) * baseline[0], 0)) if loss.kind == TWEEDIE else 1.0
        return LEAST_HESSIAN * min(weight, 1.0) * curvature

    def _interacting_sets(self) -> list[list[int]]:
        n_columns = self.schema_.n_columns
        sets: list[list[Any]] = []
        position_of = {name: index for index, name in enumerate(self.schema_.column_names or ())}
        for members in self.interaction_cst:
            if isinstance(members, str) or not np.iterable(members):
                raise ValueError(
                    f"interaction_cst must be a sequence of sets of columns, but it holds {members!r}."
                )
            sets.append(
                [position_of.get(column, column) if isinstance(column, str) else column for column in members]
            )
            for column in sets[-1]:
                if not (isinstance(column, Integral) and 0 <= int(column) < n_columns):
                    raise ValueError(
                        f"interaction_cst holds {column!r}, which is neither a column name of X nor a position "
                        f"from 0 to {n_columns - 1}."
                    )
        return [*sets, sorted(set(range(n_columns)).difference(*sets))]
