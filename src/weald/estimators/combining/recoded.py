"""Let a classifier that insists on the labels 0, 1, 2 and so on be a member, whatever the labels are."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator

from weald.estimators.base import TableLike


def needs_recoding(member: Any, y: NDArray[Any]) -> bool:
    """XGBoost refuses text labels, and also numbers with a gap, as in a fold that lacks a class."""
    if y.ndim > 1 or not _ends_in_xgboost(member):
        return False
    classes = np.unique(y).tolist()
    return classes != list(range(len(classes)))


def _ends_in_xgboost(member: Any) -> bool:
    """Through pipelines, searches and other wrappers. weald's ensembles see to their own members."""
    library = type(member).__module__.partition(".")[0]
    if member is None or library in ("xgboost", "weald") or isinstance(member, FrozenEstimator):
        return library == "xgboost"
    return _ends_in_xgboost(
        member.steps[-1][1] if hasattr(member, "steps") else getattr(member, "estimator", None)
    )


class Recoded(ClassifierMixin, BaseEstimator):
    """Fits `estimator` itself on the labels' positions in `classes_`, and predicts the labels."""

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def __getattr__(self, name: str) -> Any:
        """What it learned, such as `feature_importances_`."""
        if name.startswith("_") or not name.endswith("_"):
            raise AttributeError(f"Recoded has no attribute {name!r}. Look for it in its estimator.")
        return getattr(self.estimator, name)

    def fit(self, X: TableLike, y: NDArray[Any], **params: Any) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.estimator.fit(X, codes, **params)
        return self

    def predict(self, X: TableLike, **params: Any) -> NDArray[Any]:
        return self.classes_[self.estimator.predict(X, **params)]

    def predict_proba(self, X: TableLike, **params: Any) -> NDArray[Any]:
        return self.estimator.predict_proba(X, **params)
