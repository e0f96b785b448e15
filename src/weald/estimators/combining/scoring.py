"""Score predictions that are already made, by any of scikit-learn's scorers."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring
from sklearn.utils.metaestimators import available_if

from weald.estimators.combining.combiner import Lesson
from weald.estimators.combining.members import Rows, take_rows
from weald.estimators.supervised import squeeze_output
from weald.runtime.arrays import FloatMatrix, Floats

Scoring = str | Callable[..., float]

_N_BLOCKS = 20
_EPSILON = np.finfo(np.float64).eps


class Predictions(NamedTuple):
    """`values` are numbers, or labels as positions among the classes. Margins are a decision function."""

    values: NDArray[Any]
    probabilities: FloatMatrix | None = None
    margins: FloatMatrix | None = None

    @classmethod
    def of_scores(cls, scores: FloatMatrix, *, are_shares: bool) -> Predictions:
        return cls(scores.argmax(axis=1), scores) if are_shares else cls(squeeze_output(scores))

    def take(self, rows: Rows) -> Predictions:
        return Predictions(self.values[rows], *(None if part is None else part[rows] for part in self[1:]))


class _Averaged(NamedTuple):
    """A score that is a function of some means over the rows."""

    terms: Callable[[NDArray[Any], Predictions], tuple[NDArray[Any], ...]]
    finish: Callable[..., Any]


def _log_likelihoods(codes: NDArray[Any], predicted: Predictions) -> tuple[Floats]:
    if predicted.probabilities is None:
        raise AttributeError("It has no predict_proba.")
    return (np.log(np.clip(predicted.probabilities[np.arange(len(codes)), codes], _EPSILON, 1 - _EPSILON)),)


def _squared_errors(y: Floats, predicted: Predictions) -> tuple[Floats]:
    return ((y - predicted.values) ** 2,)


def _errors_and_spread(y: Floats, predicted: Predictions) -> tuple[Floats, ...]:
    centred = y - y.mean()
    return (y - predicted.values) ** 2, centred, centred**2


_FOR_LABELS = {
    "accuracy": _Averaged(lambda codes, predicted: (codes == predicted.values,), lambda mean: mean),
    "neg_log_loss": _Averaged(_log_likelihoods, lambda mean: mean),
}
_FOR_NUMBERS = {
    "neg_mean_squared_error": _Averaged(_squared_errors, np.negative),
    "neg_root_mean_squared_error": _Averaged(_squared_errors, lambda mean: -np.sqrt(np.abs(mean))),
    "neg_mean_absolute_error": _Averaged(lambda y, predicted: (np.abs(y - predicted.values),), np.negative),
    "r2": _Averaged(_errors_and_spread, lambda error, mean, square: 1 - error / (square - mean**2)),
}


def read_scorer(scoring: Scoring) -> Callable[..., float]:
    if callable(scoring):
        try:
            inspect.signature(scoring).bind("estimator", "X", "y")
        except TypeError:
            raise ValueError(
                f"scoring={scoring!r} must take (estimator, X, y). Wrap a metric in sklearn.metrics.make_scorer."
            ) from None
    return check_scoring(None, scoring)


class Judge:
    """Scores predictions for the rows of a lesson; higher is better. The commonest scores skip the scorer."""

    def __init__(self, scoring: Scoring, lesson: Lesson, weights: Floats | None = None) -> None:
        self.lesson, self.weights = lesson, weights
        self._scorer, self._answers = read_scorer(scoring), squeeze_output(lesson.answers)
        self._reads_table = not isinstance(scoring, str)
        self._averaged = None
        # R² has a convention of its own for a target without spread.
        may_be_flat = scoring == "r2" and len(np.unique(self._answers)) <= 2
        if isinstance(scoring, str) and self._answers.ndim == 1 and not may_be_flat:
            self._averaged = (_FOR_NUMBERS if lesson.classes is None else _FOR_LABELS).get(scoring)

    @property
    def is_quick(self) -> bool:
        return self._averaged is not None

    def score(self, predicted: Predictions) -> float:
        if self._averaged is None:
            return self._ask_scorer(predicted, None)
        terms = self._averaged.terms(self._answers, predicted)
        return float(self._averaged.finish(*(np.average(term, weights=self.weights) for term in terms)))

    def jackknife(self, predicted: Predictions) -> Floats:
        """The score without each row in turn, or without each of a few blocks of rows if it is slow."""
        n_rows = len(self._answers)
        if self._averaged is not None:
            weights = np.ones(n_rows) if self.weights is None else self.weights
            terms = (weights * term for term in self._averaged.terms(self._answers, predicted))
            return self._averaged.finish(*((term.sum() - term) / (weights.sum() - weights) for term in terms))
        n_blocks = min(_N_BLOCKS, n_rows)
        blocks = np.random.default_rng(0).permutation(n_rows) % n_blocks
        return np.array(
            [self._ask_scorer(predicted, np.flatnonzero(blocks != each)) for each in range(n_blocks)]
        )

    def _ask_scorer(self, predicted: Predictions, rows: Rows | None) -> float:
        lesson, predicted = self.lesson, predicted if rows is None else predicted.take(rows)
        model = _Numbers(predicted) if lesson.classes is None else _Labels(predicted, lesson.classes)
        X = take_rows(lesson.X, rows) if self._reads_table else None
        weights = {} if self.weights is None else {"sample_weight": take_rows(self.weights, rows)}
        return float(self._scorer(model, X, take_rows(lesson.y, rows), **weights))


def standard_error(jackknifed: Floats) -> float:
    return math.sqrt((len(jackknifed) - 1) * jackknifed.var())


class _Numbers(RegressorMixin, BaseEstimator):
    """Stands in for a fitted model, to hand its predictions to a scorer."""

    def __init__(self, predicted: Predictions) -> None:
        self.predicted = predicted

    def predict(self, X: Any) -> NDArray[Any]:
        return self.predicted.values


class _Labels(ClassifierMixin, BaseEstimator):
    def __init__(self, predicted: Predictions, classes: NDArray[Any]) -> None:
        self.predicted, self.classes_ = predicted, classes

    def predict(self, X: Any) -> NDArray[Any]:
        return self.classes_[self.predicted.values]

    @available_if(lambda self: self.predicted.probabilities is not None)
    def predict_proba(self, X: Any) -> Any:
        return self.predicted.probabilities

    @available_if(lambda self: self.predicted.margins is not None)
    def decision_function(self, X: Any) -> Any:
        return squeeze_output(np.asarray(self.predicted.margins))
