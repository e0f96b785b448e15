"""Fits on Dask collections. Nothing imports this package until one is met."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any


def fit_on_partitions(
    estimator: Any, fit: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Any:
    """Stands in for an estimator's own `fit`, if it has a way to learn from rows that stay where they are."""
    raise TypeError(
        f"{type(estimator).__name__} cannot be fitted on a Dask collection, whose rows it would have to "
        "gather. Histogram boosting, random forests, extra trees and bagging can. If the data fits one "
        "machine, call .compute() on it."
    )
