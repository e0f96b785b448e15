"""Fit of histogram gradient boosting, binning included: trees of 31 leaves, 255 bins, no early stopping."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks import datasets
from benchmarks.case import MODULES, SKLEARN, WEALD, Builder, Case, lazy

Settings = dict[str, Any] | None
USUAL: Settings = {}

TABLES = [
    ("flights, codes", datasets.flights, "Classifier", 100),
    ("flights, categories", partial(datasets.flights, as_frame=True), "Classifier", 100),
    ("diamonds", datasets.diamonds, "Regressor", 100),
    ("synthetic 200,000", partial(datasets.synthetic, 200_000), "Classifier", 100),
    ("synthetic 1,000,000", partial(datasets.synthetic, 1_000_000), "Classifier", 100),
    ("Fashion-MNIST, 20 rounds", datasets.fashion_mnist, "Classifier", 20),
    ("synthetic 1,000", partial(datasets.synthetic, 1_000), "Classifier", 100),
]


def boosters(
    task: str,
    rounds: int,
    threads: int,
    *,
    lightgbm: Settings = USUAL,
    xgboost: Settings = USUAL,
    in_sklearn: bool = True,
    quantizes: bool = True,
    **settings: Any,
) -> dict[str, Builder]:
    """`settings` are weald's and scikit-learn's. The others get their own words for them, or None to stay out."""
    shared = {"learning_rate": 0.1, "random_state": 0}
    histogram = shared | {"max_iter": rounds, "max_leaf_nodes": 31, "early_stopping": False} | settings
    peer = shared | {"n_estimators": rounds, "max_bin": 255, "reg_lambda": 0, "n_jobs": threads}
    builders = {WEALD: lazy(WEALD, f"HistGradientBoosting{task}", n_jobs=threads, **histogram)}
    if lightgbm is not None:
        plain = partial(
            lazy, "lightgbm", f"LGBM{task}", **peer | {"num_leaves": 31, "verbose": -1} | lightgbm
        )
        builders["LightGBM"] = plain()
        if quantizes:
            builders["LightGBM, quantized"] = plain(use_quantized_grad=True, force_row_wise=True)
    if xgboost is not None:
        own = {"grow_policy": "lossguide", "max_leaves": 31, "max_depth": 0, "enable_categorical": True}
        # XGBoost has no least number of rows in a leaf; under squared error a row's hessian is 1.
        own["min_child_weight"] = 20 if task == "Regressor" else 1
        builders["XGBoost"] = lazy("xgboost", f"XGB{task}", **peer | own | xgboost)
    if in_sklearn:
        builders[SKLEARN] = lazy(MODULES[SKLEARN], f"HistGradientBoosting{task}", **histogram)
    return builders


def cases(threads: int) -> Iterator[Case]:
    for table, load, task, rounds in TABLES:
        yield Case(table, load, boosters(task, rounds, threads))
