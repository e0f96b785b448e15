"""Test loss of the auto ensemble on eight real tables, beside boosters at their defaults.

Each cell gives the time of one fit, the log loss or RMSE, and its ratio to AutoGluon's recorded loss.
Run it with `--repeats 1`.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks import datasets
from benchmarks.case import WEALD, Case, lazy
from benchmarks.datasets import Split

TIME_ONLY = True
TIME_LIMITS = (3, 20)


class Task(NamedTuple):
    package: str
    name: str
    target: str
    kind: str
    autogluon: float
    """One run of AutoGluon 1.6.3 on 2 cores: `best_quality` for 60 s, bagged but not stacked, without fastai."""
    dropped: tuple[str, ...] = ()


TASKS = [
    Task("modeldata", "credit_data", "Status", "Classifier", 0.42858),
    Task("modeldata", "mlc_churn", "churn", "Classifier", 0.1246),
    Task("modeldata", "hpc_data", "class", "Classifier", 0.43833),
    Task("modeldata", "cells", "class", "Classifier", 0.38641, ("case",)),
    Task("modeldata", "ames", "Sale_Price", "Regressor", 25523),
    Task("modeldata", "concrete", "compressive_strength", "Regressor", 3.9473),
    Task("modeldata", "hotel_rates", "avg_price_per_room", "Regressor", 12.069, ("arrival_date",)),
    Task("ggplot2", "diamonds", "price", "Regressor", 534.71),
]


def cases(threads: int) -> Iterator[Case]:
    for task in TASKS:
        own = partial(lazy, WEALD, f"AutoEnsemble{task.kind}", n_jobs=threads, random_state=0)
        builders = {f"{WEALD}, {seconds} s": own(time_limit=seconds) for seconds in TIME_LIMITS}
        builders["CatBoost"] = lazy(
            "catboost", f"CatBoost{task.kind}", thread_count=threads, verbose=0, allow_writing_files=False
        )
        builders["ChimeraBoost"] = lazy(
            "chimeraboost", f"ChimeraBoost{task.kind}", thread_count=threads, random_state=0
        )
        load = partial(datasets.as_published, task.package, task.name, task.target, task.dropped)
        yield Case(task.name, load, builders, _fit, partial(_loss, task), subject=next(iter(builders)))


def _fit(model: Any, data: Split) -> None:
    categories = data.X_train.select_dtypes("category").columns.tolist()
    is_told = categories and not type(model).__module__.startswith(WEALD)
    model.fit(data.X_train, data.y_train, **({"cat_features": categories} if is_told else {}))


def _loss(task: Task, model: Any, data: Split) -> str:
    if task.kind == "Classifier":
        loss = log_loss(data.y_test, model.predict_proba(data.X_test))
    else:
        loss = root_mean_squared_error(data.y_test, model.predict(data.X_test))
    return f"{loss:.5g}, {loss / task.autogluon:.3f}"
