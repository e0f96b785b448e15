"""What each member of any fitted ensemble predicts, in terms of the ensemble's own classes."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from weald.estimators.base import TableLike
from weald.estimators.combining.members import (
    as_columns,
    as_indexable,
    ask_member,
    label_codes,
    take_columns,
)
from weald.estimators.combining.scoring import Predictions
from weald.estimators.quantile import QuantileForest
from weald.estimators.supervised import squeeze_output

_N_STAGES = 8


class Member(NamedTuple):
    """`predictions` is None for a regressor inside a classifier, which cannot be scored alone."""

    name: str
    predictions: Predictions | None


def open_up(model: Any, X: TableLike) -> tuple[Any, TableLike]:
    """The ensemble inside a pipeline, a search or a frozen estimator, and the table as it reaches it."""
    if isinstance(model, FrozenEstimator):
        return open_up(model.estimator, X)
    if isinstance(model, Pipeline):
        return open_up(model[-1], model[:-1].transform(X) if len(model) > 1 else X)
    if hasattr(model, "best_estimator_"):
        return open_up(model.best_estimator_, X)
    return model, as_indexable(X)


def with_one_answer(model: Any) -> Any:
    """A forest that predicts several quantiles is judged by its median."""
    if isinstance(model, QuantileForest) and np.ndim(model.default_quantiles):
        return copy(model).set_params(default_quantiles=0.5)
    return model


def is_predicting_ensemble(model: Any) -> bool:
    has_members = hasattr(model, "estimators_") or is_sum_of_corrections(model)
    return has_members and (is_classifier(model) or is_regressor(model))


def is_sum_of_corrections(ensemble: Any) -> bool:
    """In gradient boosting, a tree only corrects those before it, and predicts nothing by itself."""
    return hasattr(ensemble, "staged_predict") and not hasattr(ensemble, "estimator_errors_")


def predictions_of(name: str, model: Any, X: TableLike, classes: Any, *, in_full: bool) -> Predictions:
    """The model's labels or numbers, and if `in_full`, whatever else a scorer may ask it for."""
    values = squeeze_output(ask_member(name, model, X, "predict", classes))
    if classes is None:
        return Predictions(values)
    others = (
        ask_member(name, model, X, method, classes) if in_full and hasattr(model, method) else None
        for method in ("predict_proba", "decision_function")
    )
    return Predictions(values.astype(np.intp), *others)


def members_of(ensemble: Any, X: TableLike, *, in_full: bool) -> Iterator[Member]:
    """One member after another, so that a thousand need no more memory than one."""
    classes = ensemble.classes_ if is_classifier(ensemble) else None
    if is_sum_of_corrections(ensemble):
        yield from _stopped_early(ensemble, X, in_full)
        return
    if (
        classes is not None
        and type(ensemble).__module__.startswith("sklearn.")
        and not hasattr(ensemble, "estimator_errors_")
    ):
        # scikit-learn's ensembles teach their members the positions of the labels.
        classes = np.arange(len(classes))
    named = getattr(ensemble, "named_estimators_", None)
    names = [name for name, member in named.items() if not isinstance(member, str)] if named else None
    subsets = getattr(ensemble, "estimators_features_", None)
    for index, member in enumerate(ensemble.estimators_):
        name = names[index] if names else f"member {index}"
        if classes is not None and not is_classifier(member):
            yield Member(name, None)
            continue
        takes_all = subsets is None or np.array_equal(
            subsets[index], np.arange(getattr(ensemble, "n_features_in_", 0))
        )
        table = X if takes_all or subsets is None else take_columns(X, subsets[index])
        yield Member(name, predictions_of(name, member, table, classes, in_full=in_full))


def count_members(model: Any) -> int:
    """The rounds of a booster, the members of another ensemble, and 1 for any other model."""
    return (
        len(model.estimators_) if hasattr(model, "estimators_") else int(np.max(getattr(model, "n_iter_", 1)))
    )


def staged_predictions(
    booster: Any, X: TableLike, counts: Collection[int], *, in_full: bool
) -> Iterator[Predictions]:
    """After each of these numbers of rounds, in rising order."""
    with_shares = in_full and is_classifier(booster)
    stages = booster.staged_predict_proba(X) if with_shares else booster.staged_predict(X)
    for count, stage in zip(range(1, max(counts) + 1), stages, strict=False):
        if count not in counts:
            continue
        if with_shares or not is_classifier(booster):
            yield Predictions.of_scores(as_columns(stage), are_shares=with_shares)
        else:
            yield Predictions(label_codes(stage, booster.classes_))


def _stopped_early(booster: Any, X: TableLike, in_full: bool) -> Iterator[Member]:
    """The booster at a few numbers of rounds."""
    n_rounds = count_members(booster)
    counts = set(np.geomspace(1, n_rounds, _N_STAGES + 1).round().astype(int).tolist()) - {n_rounds} or {1}
    names = ("first round" if count == 1 else f"first {count} rounds" for count in sorted(counts))
    return map(Member, names, staged_predictions(booster, X, counts, in_full=in_full))
