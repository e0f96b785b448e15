"""What a suite is written in: cases, the models that compete in them, and the jobs they are given."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import accuracy_score, log_loss, root_mean_squared_error

from benchmarks.datasets import Split

WEALD, SKLEARN, INTELEX = "weald", "scikit-learn", "scikit-learn-intelex"
MODULES = {WEALD: "weald", SKLEARN: "sklearn.ensemble", INTELEX: "sklearnex.ensemble"}

Builder = Callable[[], Any]


def lazy(module: str, name: str, **settings: Any) -> Builder:
    """Builds `module.name(**settings)` on demand, so that a library left out is never imported."""
    return lambda: getattr(importlib.import_module(module), name)(**settings)


def namesakes(name: str, peers: tuple[str, ...] = (SKLEARN,), **settings: Any) -> dict[str, Builder]:
    """The class called `name` in weald and in each peer, seeded, with the same settings."""
    return {library: lazy(MODULES[library], name, random_state=0, **settings) for library in (WEALD, *peers)}


def fit(model: Any, data: Split) -> None:
    model.fit(data.X_train, data.y_train)


def predict(model: Any, data: Split) -> None:
    model.predict(data.X_test)


def fit_and_predict(model: Any, data: Split) -> None:
    fit(model, data)
    predict(model, data)


def held_out_quality(model: Any, data: Split) -> str:
    """Accuracy and log loss of a classifier, or RMSE of a regressor."""
    predicted = model.predict(data.X_test)
    if not is_classifier(model):
        return f"RMSE {root_mean_squared_error(data.y_test, predicted):.4g}"
    accuracy = f"{accuracy_score(data.y_test, predicted):.2%}"
    if not hasattr(model, "predict_proba"):
        return accuracy
    # The cost of a zero probability depends on the clip, so all libraries get the same one.
    probabilities = np.clip(model.predict_proba(data.X_test).astype(np.float64), 1e-15, None)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return f"{accuracy}, loss {log_loss(data.y_test, probabilities, labels=model.classes_):.4f}"


@dataclass(frozen=True)
class Case:
    """One row of a table. Only `job` is timed, each time on a model fresh from its builder."""

    name: str
    load: Callable[[], Split]
    builders: dict[str, Builder]
    job: Callable[[Any, Split], object] = fit
    quality: Callable[[Any, Split], str] = held_out_quality
    # When given, runs once per library, and every repeat of `job` gets that same model.
    prepare: Callable[[Any, Split], object] | None = None
    # The ratio is the best of the other columns over this one.
    subject: str = WEALD


class Result(NamedTuple):
    """Seconds or bytes, with the test quality. No amount means that `note` says why."""

    amount: float | None
    note: str
