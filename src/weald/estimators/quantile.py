"""Forests that predict quantiles, and so intervals."""

from __future__ import annotations

from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weald.estimators.bag_plans import leaves_rows_out
from weald.estimators.base import TableLike, by_partition
from weald.estimators.forest import ForestRegressor
from weald.estimators.parameters import one_of, parameter, with_parameters
from weald.estimators.quantile_leaves import calibrate_levels, fill_leaves, uncalibrated_levels
from weald.estimators.supervised import Examples
from weald.estimators.tree import DecisionTreeRegressor, ExtraTreeRegressor
from weald.grow.forest import Forest
from weald.model.distributions import Distributions
from weald.predict.quantiles import predict_quantiles
from weald.runtime.arrays import FloatMatrix, Floats, Ints


@with_parameters
class QuantileForest(ForestRegressor):
    min_samples_leaf: float = 5
    # Bounds on the leaves' means would not bind their quantiles.
    monotonic_cst: ClassVar = None  # type: ignore[misc]
    default_quantiles: Any = parameter(
        0.5,
        allows=[Real, "array-like", one_of("mean")],
        means="What predict gives when it is not told: a quantile from 0 to 1, a list of them, or 'mean'.",
    )
    calibrate: bool | str = parameter(
        "auto",
        allows=["boolean", one_of("auto")],
        means="Shift the levels so that each quantile has its share of the targets under it, out of bag. 'auto' "
        "does so if the bags leave rows out.",
    )

    _attributes: ClassVar = {
        "levels_": "For each output, the levels that stand for evenly spaced quantiles from 0 to 1.",
        "oob_prediction_": "Out-of-bag predictions of the mean, which oob_score_ judges.",
    }

    @by_partition
    def predict(self, X: TableLike, quantiles: ArrayLike | str | None = None) -> NDArray[np.float64]:
        """Rows by `quantiles`, or a number for each row if that is a number or 'mean'.

        Several outputs get an axis after the rows. A quantile is always one of the training targets, and never
        above a higher quantile.
        """
        wanted = self.default_quantiles if quantiles is None else quantiles
        if isinstance(wanted, str) and wanted == "mean":
            return super().predict(X)
        table, asked = self._read_table(X), _read_quantiles(wanted, "quantiles")
        ascending, places = np.unique(asked, return_inverse=True)
        grid = np.linspace(0, 1, self.levels_.shape[1])
        levels = np.array([np.interp(ascending, grid, output) for output in self.levels_])
        found = predict_quantiles(self.model_, self._distributions(), table, levels, self._count_threads())
        return (found[:, 0] if self.n_outputs_ == 1 else found).take(places.reshape(asked.shape), axis=-1)

    def _wish_for_rows_left_out(self) -> str | None:
        insists = not isinstance(self.calibrate, str) and self.calibrate
        return "calibrate=True" if insists else super()._wish_for_rows_left_out()

    def _read_examples(self, X: TableLike, y: ArrayLike, sample_weight: Any, *, is_lone: bool) -> Examples:
        if not isinstance(self.default_quantiles, str):
            _read_quantiles(self.default_quantiles, "default_quantiles")
        return super()._read_examples(X, y, sample_weight, is_lone=is_lone)

    def _study_leaves(self, examples: Examples, forest: Forest, carried: Floats | None) -> None:
        table, numbers, model, n_threads = (
            examples.table,
            examples.answers,
            self.model_,
            self._count_threads(),
        )
        if not len(forest.seeds):
            return
        n_earlier = len(model) - len(forest.seeds)
        trees = model.part(n_earlier, len(model))
        added = fill_leaves(trees, forest.plan, forest.seeds, table, numbers, carried, n_threads)
        distributions = self._distributions().followed_by(added) if n_earlier else added
        self.leaf_targets_: Floats
        self.leaf_entries_: Ints
        self.leaf_starts_: Ints
        self.leaf_targets_, self.leaf_entries_, self.leaf_starts_ = distributions
        self.levels_: FloatMatrix = (
            calibrate_levels(model, distributions, self.bags_, table, numbers, examples.weights, n_threads)
            if self.calibrate and leaves_rows_out(forest.plan)
            else uncalibrated_levels(model.n_slots)
        )

    def _distributions(self) -> Distributions:
        return Distributions(self.leaf_targets_, self.leaf_entries_, self.leaf_starts_)


def _read_quantiles(quantiles: Any, name: str) -> Floats:
    asked = np.asarray(quantiles)
    if (
        asked.dtype.kind not in "fiu"
        or asked.ndim > 1
        or not asked.size
        or not ((asked >= 0) & (asked <= 1)).all()
    ):
        raise ValueError(
            f"{name} must be a number from 0 to 1, a list of them, or 'mean', but it is {quantiles!r:.80}. "
            "An 80% interval is [0.1, 0.9]."
        )
    return asked.astype(np.float64)


@with_parameters
class RandomForestQuantileRegressor(QuantileForest):
    """A random forest that predicts any quantile of the target, from the training rows that share its leaves."""

    _tree_class = DecisionTreeRegressor


@with_parameters
class ExtraTreesQuantileRegressor(QuantileForest):
    """Extra trees that predict any quantile of the target. They bootstrap by default, so as to be calibrated."""

    _tree_class = ExtraTreeRegressor
