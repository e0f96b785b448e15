"""Histogram boosting away from its defaults: 100 rounds of 31 leaves unless stated."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.boosting import boosters
from benchmarks.case import SKLEARN, WEALD, Case, fit
from benchmarks.datasets import Split, diamonds, flights, hold_out, synthetic
from benchmarks.odd_tables import head

IN_SWEEP = True


def fit_watching(model: Any, data: Split) -> None:
    """Each library scores the last tenth of the rows after every round."""
    X, X_val, y, y_val = hold_out(data.X_train, data.y_train, 0.1)
    if hasattr(model, "max_iter"):
        model.fit(X, y, X_val=X_val, y_val=y_val)
    elif hasattr(model, "get_booster"):
        model.fit(X, y, eval_set=[(X_val, y_val)], verbose=False)
    else:
        model.fit(X, y, eval_X=X_val, eval_y=y_val)


def fit_in_ten_stages(model: Any, data: Split) -> None:
    name = "max_iter" if hasattr(model, "max_iter") else "n_estimators"
    for rounds in np.linspace(0, getattr(model, name), 11, dtype=int)[1:]:
        fit(model.set_params(warm_start=True, **{name: rounds}), data)


def cases(threads: int) -> Iterator[Case]:
    classifier, regressor = (partial(boosters, task, 100, threads) for task in ("Classifier", "Regressor"))
    numbers, delays = partial(synthetic, 50_000), head(flights, 100_000)

    rising = (1,) + (0,) * 8
    monotone = {"monotone_constraints": rising}
    yield Case("monotonic", diamonds, regressor(monotonic_cst=rising, lightgbm=monotone, xgboost=monotone))
    sets = [list(range(first, first + 7)) for first in range(0, 28, 7)]
    in_sets = {
        "lightgbm": {"interaction_constraints": sets},
        "xgboost": {"interaction_constraints": str(sets)},
    }
    yield Case("interaction sets", numbers, classifier(interaction_cst=sets, **in_sets))
    by_node = {"lightgbm": {"feature_fraction_bynode": 0.3}, "xgboost": {"colsample_bynode": 0.3}}
    yield Case("max_features=0.3", numbers, classifier(max_features=0.3, **by_node))
    share, drawing = {"colsample_bytree": 0.3}, {"max_features_per_tree": 0.3, "in_sklearn": False}
    # LightGBM 4.7 fails a check of its own here with quantized gradients.
    by_tree = classifier(lightgbm=share, xgboost=share, quantizes=False, **drawing)
    yield Case("max_features_per_tree=0.3", numbers, by_tree)
    halves = {"lightgbm": {"subsample": 0.5, "subsample_freq": 1}, "xgboost": {"subsample": 0.5}}
    yield Case("subsample=0.5", numbers, classifier(subsample=0.5, in_sklearn=False, **halves))

    patience = {peer: {"early_stopping_rounds": 10} for peer in ("lightgbm", "xgboost")}
    yield Case("early stopping", delays, classifier(early_stopping=True, **patience), fit_watching)
    alone = {library: classifier()[library] for library in (WEALD, SKLEARN)}
    yield Case("warm start, 10 stages", delays, alone, fit_in_ten_stages)

    for depth, rounds in ((1, 500), (6, 100)):
        by_depth = {
            "lightgbm": {"max_depth": depth, "num_leaves": 2**depth},
            "xgboost": {"max_depth": depth, "max_leaves": 0, "grow_policy": "depthwise"},
        }
        builders = boosters("Classifier", rounds, threads, max_depth=depth, max_leaf_nodes=None, **by_depth)
        yield Case(f"depth {depth}, {rounds} rounds", numbers, builders)
    bushy = {"max_leaf_nodes": 1000, "lightgbm": {"num_leaves": 1000}, "xgboost": {"max_leaves": 1000}}
    yield Case("1,000 leaves, 20 rounds", diamonds, boosters("Regressor", 20, threads, **bushy))
