"""Fits on Dask collections. Nothing imports this package until one is met."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from weald.data.containers import is_partitioned
from weald.estimators.boosting.histogram import HistGradientBoosting
from weald.estimators.combining.bagging import Bagging
from weald.estimators.forest import SupervisedForest
from weald.estimators.partitioned.bagged import fit_bagging, fit_forest
from weald.estimators.partitioned.boosting import fit_booster
from weald.estimators.quantile import QuantileForest

_FITS: dict[type, Callable[..., None]] = {
    HistGradientBoosting: fit_booster,
    SupervisedForest: fit_forest,
    Bagging: fit_bagging,
}


def fit_on_partitions(
    estimator: Any, fit: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Stands in for an estimator's own `fit`, if it has a way to learn from rows that stay where they are."""
    name, ways = type(estimator).__name__, [way for kind, way in _FITS.items() if isinstance(estimator, kind)]
    if not ways or isinstance(estimator, QuantileForest):
        raise TypeError(
            f"{name} cannot be fitted on a Dask collection, whose rows it would have to gather. Histogram "
            "boosting, random forests, extra trees and bagging can. If the data fits one machine, call "
            ".compute() on it."
        )
    X = inspect.signature(fit).bind(estimator, *arguments, **keywords).arguments["X"]
    if not is_partitioned(X):
        raise TypeError(
            f"{name} got a Dask collection beside an X of type {type(X).__name__}. Make X one too, or call "
            ".compute() on the others."
        )
    ways[0](estimator, *arguments, **keywords)
    return estimator
