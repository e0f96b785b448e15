"""scikit-learn's mixins, with a `score` that also takes Dask collections."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sklearn import base
from sklearn.metrics import accuracy_score, r2_score

from weald.data.containers import is_partitioned


class ClassifierMixin(base.ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows whose labels are all predicted right."""
        return _score(accuracy_score, self, X, y, sample_weight)


class RegressorMixin(base.RegressorMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²: the share of the variance of y that the predictions explain, averaged over the outputs."""
        return _score(r2_score, self, X, y, sample_weight)


def _score(metric: Callable[..., float], model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    predicted = model.predict(X)
    if is_partitioned(X):
        from weald.distributed.prediction import gather_answers

        predicted, y, sample_weight = gather_answers(predicted, X, y, sample_weight)
    return metric(y, predicted, sample_weight=sample_weight)
