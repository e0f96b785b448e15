"""AdaBoost for numbers: AdaBoost.R2 (Drucker, 1997)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.estimators.adaboost.base import AdaBoost, Referee, Verdict
from weald.estimators.adaboost.learners import Opinion
from weald.estimators.base import TableLike, by_partition, predict_with
from weald.estimators.parameters import one_of, parameter, with_parameters
from weald.estimators.scored import RegressorMixin
from weald.estimators.tree import DecisionTreeRegressor
from weald.predict.medians import running_medians, weighted_medians
from weald.runtime.arrays import Floats

_LOSSES: dict[str, Any] = {
    "linear": lambda share: share,
    "square": np.square,
    "exponential": lambda share: -np.expm1(-share),
}


@with_parameters
class AdaBoostRegressor(RegressorMixin, AdaBoost):
    """The weighted median of regressors, each fitted on a bootstrap that favours the rows with large errors."""

    loss: str = parameter(
        "linear",
        allows=[one_of(*_LOSSES)],
        means="How a row's error, as a share of the largest, counts: 'linear', 'square' or 'exponential'.",
    )

    _combine = "median"

    @by_partition
    def predict(self, X: TableLike) -> Floats:
        """The members' weighted median for each row."""
        if hasattr(self, "model_"):
            return predict_with(self, self.model_, X)[:, 0]
        self._check_fitted()
        says = self._says()
        return self._in_batches(
            lambda rows: weighted_medians(np.hstack(list(self._ask_each(rows))), says), X, 3 * len(says)
        )

    def staged_predict(self, X: TableLike) -> Iterator[Floats]:
        """`predict` after each member."""
        return running_medians(np.hstack(list(self._ask_each(X))), self._says())

    def _base(self) -> Any:
        return DecisionTreeRegressor(max_depth=3) if self.estimator is None else self.estimator

    def _referee(self, answers: NDArray[Any], is_present: NDArray[np.bool_]) -> Referee:
        return partial(self._judge, answers, is_present)

    def _judge(
        self, answers: Floats, is_present: NDArray[np.bool_], opinion: Opinion, weights: Floats
    ) -> Verdict:
        errors = np.abs(opinion.values[:, 0][opinion.choices] - answers) * is_present
        losses = _LOSSES[self.loss](errors / (errors.max() or 1))
        error = float((weights * losses).sum())
        if error == 0:
            return Verdict(0, 1)
        if error >= 0.5:
            return Verdict(error, 0)
        say = self.learning_rate * math.log((1 - error) / error)
        return Verdict(error, say, np.exp(say * (losses - losses.max())))
