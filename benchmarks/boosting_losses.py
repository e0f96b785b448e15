"""Histogram boosting under each loss and kind of weight: 100 rounds of 31 leaves."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import mean_absolute_error, mean_pinball_loss

from benchmarks.boosting import boosters
from benchmarks.case import Case
from benchmarks.datasets import Split, diamonds, flights
from benchmarks.forest_options import fit_weighted
from benchmarks.odd_tables import head

IN_SWEEP = True
QUANTILE = 0.9


def absolute_error(model: Any, data: Split) -> str:
    return f"MAE {mean_absolute_error(data.y_test, model.predict(data.X_test)):.4g}"


def pinball_loss(model: Any, data: Split) -> str:
    return f"pinball {mean_pinball_loss(data.y_test, model.predict(data.X_test), alpha=QUANTILE):.4g}"


def shortfalls_cost_more(y: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cost = 1 + (scores < y)
    return cost * (scores - y), cost


def cases(threads: int) -> Iterator[Case]:
    def regressor(loss: Any, lightgbm: Any, xgboost: Any, peers: dict | None = None, **settings: Any) -> dict:
        own = {"lightgbm": {"objective": lightgbm}, "xgboost": xgboost and {"objective": xgboost}}
        for library, more in (peers or {}).items():
            own[library] |= more
        return boosters("Regressor", 100, threads, loss=loss, **own, **settings)

    medians = regressor("absolute_error", "l1", "reg:absoluteerror")
    yield Case("absolute error", diamonds, medians, quality=absolute_error)
    yield Case("absolute error, sample weights", diamonds, medians, fit_weighted, absolute_error)
    levels = {"lightgbm": {"alpha": QUANTILE}, "xgboost": {"quantile_alpha": QUANTILE}}
    quantiles = regressor("quantile", "quantile", "reg:quantileerror", levels, quantile=QUANTILE)
    yield Case("quantile", diamonds, quantiles, quality=pinball_loss)
    huber = regressor(
        "huber", "huber", None, {"lightgbm": {"alpha": 1000}}, huber_delta=1000, in_sklearn=False
    )
    yield Case("Huber", diamonds, huber, quality=absolute_error)
    yield Case("Poisson", diamonds, regressor("poisson", "poisson", "count:poisson"))
    yield Case("gamma", diamonds, regressor("gamma", "gamma", "reg:gamma"))
    yield Case("Tweedie", diamonds, regressor("tweedie", "tweedie", "reg:tweedie", in_sklearn=False))
    yield Case("a Python function", diamonds, regressor(*[shortfalls_cost_more] * 3, in_sklearn=False))

    classifier, delays = partial(boosters, "Classifier", 100, threads), head(flights, 100_000)
    yield Case("sample weights", delays, classifier(), fit_weighted)
    balanced = {"class_weight": "balanced"}
    yield Case("class weights", delays, classifier(lightgbm=balanced, xgboost=None, **balanced))
