"""SHAP values, quantile forests and permutation importances."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.inspection import permutation_importance
from sklearn.metrics import mean_pinball_loss

import weald
from benchmarks import datasets
from benchmarks.case import SKLEARN, WEALD, Case, fit, lazy, namesakes
from benchmarks.datasets import Split

SHAP, QUANTILE_FOREST = "shap", "quantile-forest"
QUANTILES = [0.1, 0.5, 0.9]
FLIGHTS, DIAMONDS = ("flights", datasets.flights), ("diamonds", datasets.diamonds)
SYNTHETIC = ("synthetic 20,000", partial(datasets.synthetic, 20_000))
TEN_CLASSES = ("synthetic 20,000, 10 classes", partial(datasets.synthetic, 20_000, 10))


def library_of(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


def explain(n_rows: int, n_background: int, model: Any, data: Split) -> None:
    X, background = data.X_test[:n_rows], data.X_train[:n_background] if n_background else None
    if library_of(model) == "weald":
        weald.shap_values(model, X, background=background)
    elif library_of(model) == "xgboost" and background is None:
        import xgboost

        model.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)
    else:
        import shap

        # The explainer is built once, outside the time: only the first of the repeats would pay for it.
        if not hasattr(model, "explainer"):
            model.explainer = shap.TreeExplainer(model, background)
        model.explainer.shap_values(X, check_additivity=False)


def fit_for_shap(n_background: int, model: Any, data: Split) -> None:
    fit(model, data)
    explain(1, n_background, model, data)


def shap_case(
    name: str, load: Callable[[], Split], builders: Any, n_rows: int, n_background: int = 0
) -> Case:
    label = f"SHAP, {name}, {n_rows:,} rows" + (f" against {n_background}" if n_background else "")
    return Case(
        label,
        load,
        builders,
        partial(explain, n_rows, n_background),
        prepare=partial(fit_for_shap, n_background),
    )


def boosters(task: str, threads: int, peer: str) -> dict[str, Any]:
    """100 trees of 31 leaves."""
    return {
        WEALD: lazy(
            "weald", f"HistGradientBoosting{task}", early_stopping=False, n_jobs=threads, random_state=0
        ),
        peer: lazy(
            "xgboost",
            f"XGB{task}",
            n_estimators=100,
            learning_rate=0.1,
            max_leaves=31,
            max_depth=0,
            grow_policy="lossguide",
            n_jobs=threads,
        ),
    }


def forests(task: str, n_trees: int, threads: int, peer: str) -> dict[str, Any]:
    builders = namesakes(f"RandomForest{task}", n_estimators=n_trees, n_jobs=threads)
    return {WEALD: builders[WEALD], peer: builders[SKLEARN]}


def shap_cases(threads: int) -> Iterator[Case]:
    for (name, load), task in [(FLIGHTS, "Classifier"), (DIAMONDS, "Regressor"), (SYNTHETIC, "Classifier")]:
        for n_rows in (1, 10_000):
            yield shap_case(f"booster, {name}", load, boosters(task, threads, "XGBoost"), n_rows)
        yield shap_case(f"booster, {name}", load, boosters(task, threads, SHAP), 500, 100)
    for (name, load), task in [
        (DIAMONDS, "Regressor"),
        (SYNTHETIC, "Classifier"),
        (TEN_CLASSES, "Classifier"),
    ]:
        for sizes in [(1,), (100,), (100, 100)]:
            yield shap_case(f"20 grown trees, {name}", load, forests(task, 20, threads, SHAP), *sizes)


def predict_quantiles(model: Any, data: Split) -> Any:
    return model.predict(data.X_test, quantiles=QUANTILES)


def interval_quality(model: Any, data: Split) -> str:
    predicted = predict_quantiles(model, data).T
    covered = np.mean((predicted[0] <= data.y_test) & (data.y_test <= predicted[-1]))
    losses = [
        mean_pinball_loss(data.y_test, each, alpha=q) for each, q in zip(predicted, QUANTILES, strict=True)
    ]
    return f"covers {covered:.1%}, pinball {np.mean(losses):.4g}"


def quantile_cases(threads: int) -> Iterator[Case]:
    for label, kind in {"random forest": "RandomForest", "extra trees": "ExtraTrees"}.items():
        # Leaves of 5 and a bootstrap are weald's defaults. The peer keeps one row of each leaf by default.
        for leaf_size in (5, 1):
            settings = {
                "min_samples_leaf": leaf_size,
                "bootstrap": True,
                "n_jobs": threads,
                "random_state": 0,
            }
            builders = {
                library: lazy(library.replace("-", "_"), f"{kind}QuantileRegressor", **settings)
                for library in (WEALD, QUANTILE_FOREST)
            }
            name = f"{label}, diamonds, leaves of {leaf_size}"
            case = partial(Case, load=datasets.diamonds, builders=builders, quality=interval_quality)
            yield case(f"quantile fit, {name}")
            yield case(f"quantile predict, {name}", job=predict_quantiles, prepare=fit)


def importances(model: Any, data: Split) -> None:
    """Both on the training rows, with the threads in the forest."""
    measure = weald.oob_permutation_importance if library_of(model) == "weald" else permutation_importance
    measure(model, data.X_train, data.y_train, n_repeats=5, random_state=0)


def cases(threads: int) -> Iterator[Case]:
    yield from shap_cases(threads)
    yield from quantile_cases(threads)
    small = ("moons", datasets.moons)
    for (name, load), task in [(small, "Classifier"), (DIAMONDS, "Regressor"), (SYNTHETIC, "Classifier")]:
        yield Case(
            f"importances, {name}", load, forests(task, 100, threads, SKLEARN), importances, prepare=fit
        )
