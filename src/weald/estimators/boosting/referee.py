"""Score the rounds of histogram boosting, and say when to stop."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_regressor
from sklearn.metrics import check_scoring

from weald.estimators.base import TableLike
from weald.estimators.boosting.base import joined
from weald.estimators.boosting.holdout import draw_among
from weald.estimators.combining.members import as_indexable, count_rows, take_rows
from weald.grow.boosting.loop import Booster
from weald.grow.boosting.sheet import Lesson
from weald.model.trees import Trees
from weald.runtime.arrays import FloatMatrix

_TRAINING_ROWS_SCORED = 10_000


class Round(NamedTuple):
    """What a callback learns after each round. Scores follow `scoring`, and higher is better."""

    n_iter: int
    train_score: float
    validation_score: float | None


class Referee:
    def __init__(
        self,
        estimator: Any,
        booster: Booster,
        lesson: Lesson,
        tables: tuple[TableLike, TableLike | None],
        earlier: Trees | None,
        callback: Callable[[Round], bool | None] | None,
    ) -> None:
        self._estimator, self._booster, self._lesson = estimator, booster, lesson
        self._tables, self._earlier, self._callback = tables, earlier, callback
        self._validates = lesson.validation.any()
        self._samples: list[tuple[NDArray[np.intp], TableLike]] = []
        self.training: list[float] = list(getattr(estimator, "train_score_", ()))
        self.validation: list[float] = list(getattr(estimator, "validation_score_", ()))

    def should_stop(self, n_done: int, *, is_new: bool) -> bool:
        if is_new or not self.training or (self._validates and not self.validation):
            scores = self._mean_losses() if self._estimator.scoring == "loss" else self._ask_scorer()
            if is_new or not self.training:
                self.training.append(scores[0])
            if self._validates:
                self.validation.append(scores[1])
        if not is_new:
            return False
        latest = Round(n_done, self.training[-1], self.validation[-1] if self._validates else None)
        is_told_to = bool(self._callback and self._callback(latest))
        return is_told_to or (self._estimator.do_early_stopping_ and self._has_stalled())

    def _has_stalled(self) -> bool:
        estimator, scores = self._estimator, self.validation if self._validates else self.training
        patience, tolerance = estimator.n_iter_no_change, estimator.tol
        # A regressor's loss is in the units of its target, which must not matter.
        if estimator.scoring == "loss" and is_regressor(estimator):
            tolerance *= min(abs(scores[0]), 1.0)
        return len(scores) > patience and not max(scores[-patience:]) > scores[-patience - 1] + tolerance

    def _mean_losses(self) -> list[float]:
        losses = self._booster.losses()
        return [-losses.training, -losses.validation]

    def _ask_scorer(self) -> list[float]:
        """The scorer sees a copy of the estimator as it is now, which knows its scores for these rows already."""
        lesson, stand_in, results = self._lesson, copy.copy(self._estimator), []
        if not self._samples:
            self._samples, self._scorer = self._take_samples(), check_scoring(stand_in, stand_in.scoring)
        stand_in.model_ = (
            joined(self._earlier, self._booster) if callable(stand_in.scoring) else self._booster.model()
        )
        known, predict_anew = {id(X): rows for rows, X in self._samples}, copy.copy(stand_in)._predict

        def predict(X: TableLike, offset: Any, finish: Callable[[FloatMatrix], NDArray[Any]]) -> NDArray[Any]:
            if id(X) in known and offset is None:
                return finish(self._booster.scores[known[id(X)]])
            return predict_anew(X, offset, finish)

        stand_in._predict = predict
        for rows, X in self._samples:
            weights = {} if lesson.weights is None else {"sample_weight": lesson.weights[rows]}
            results.append(
                float(self._scorer(stand_in, X, stand_in._answers(lesson.target[rows]), **weights))
            )
        return results

    def _take_samples(self) -> list[tuple[NDArray[np.intp], TableLike]]:
        (X, X_val), training = self._tables, self._lesson.training
        n_scored = min(int(np.count_nonzero(training)), _TRAINING_ROWS_SCORED)
        rows = np.flatnonzero(draw_among(training, n_scored, self._estimator.seed_))
        samples = [(rows, take_rows(as_indexable(X), rows))]
        if self._validates:
            rows = np.flatnonzero(self._lesson.validation)
            source, first = (X, 0) if X_val is None else (X_val, count_rows(as_indexable(X)))
            samples.append((rows, take_rows(as_indexable(source), rows - first)))
        return samples
