"""Which rows give the score, and the folds inside the others."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weald.data.targets import read_labels
from weald.estimators.boosting.holdout import hold_out, whole_lesson
from weald.estimators.combining.folds import Split
from weald.runtime.arrays import Ints

_FORWARD_FOLDS = 4


class Ties(NamedTuple):
    """Each row's group and its rank in time, where --group and --time give them. Times are sorted."""

    groups: Ints | None
    times: Ints | None

    def take(self, rows: Any) -> Ties:
        return Ties(*(None if each is None else each[rows] for each in self))


def split_for_score(labels: NDArray[Any] | None, n_rows: int, ties: Ties, share: float, seed: int) -> Split:
    """The rows to learn from, and those to score on. Without ties, each label has its share in both."""
    if ties.times is not None:
        return _forward_splits(ties.times, ties.groups, [1 - share, 1])[0]
    codes = np.zeros(n_rows) if labels is None else _codes(labels)
    try:
        lesson = hold_out(
            whole_lesson(codes, None), share, seed, stratified=labels is not None, groups=ties.groups
        )
    except ValueError:
        found = f"{n_rows} rows are too few" if ties.groups is None else "--group has too few values"
        raise ValueError(
            f"{found} to hold out {share:.0%} for a score. Change --holdout: 0 gives no score."
        ) from None
    return np.flatnonzero(lesson.training), np.flatnonzero(lesson.validation)


def _codes(labels: NDArray[Any]) -> NDArray[np.float64]:
    return read_labels(labels, len(labels), multi_output=False).codes[:, 0].astype(np.float64)


def fit_within_ties(estimator: Any, X: Any, y: NDArray[Any], ties: Ties) -> Any:
    """Fit so that the estimator's own splits keep groups whole and time in order."""
    parameters = estimator.get_params()
    has_folds = type(estimator).__name__.startswith(("Auto", "Stacking"))
    stoppers = [name for name in parameters if name.endswith("validation_split")]
    is_tied = ties.groups is not None or ties.times is not None
    if is_tied and parameters.get("n_iter_no_change") and not stoppers:
        raise ValueError(
            "With n_iter_no_change, this model stops by rows drawn at random, whatever --group and --time say. "
            "Leave that setting out, or use --model hist-gradient-boosting."
        )
    if ties.times is not None:
        estimator.set_params(**dict.fromkeys(stoppers, "last"))
        if has_folds:
            n_folds = parameters["cv"] or _FORWARD_FOLDS
            if not isinstance(n_folds, int):
                raise ValueError(f"With --time, cv must be a number of folds, not {n_folds!r}.")
            estimator.set_params(
                cv=_forward_splits(ties.times, ties.groups, np.linspace(0.4, 1, n_folds + 1))
            )
    if ties.groups is not None and (has_folds or stoppers):
        estimator.fit(X, y, groups=ties.groups)
    else:
        estimator.fit(X, y)
    # The folds' row numbers would only fill the model file.
    return estimator.set_params(cv=parameters["cv"]) if has_folds else estimator


def _forward_splits(times: Ints, groups: Ints | None, shares: Any) -> list[Split]:
    """Each learns from the rows before one share of the table, and is tried on the rows up to the next.

    Rows of one moment stay together. A group that has been learnt from is not tried.
    """
    starts = np.flatnonzero(np.diff(times)) + 1
    if not len(starts):
        raise ValueError("--time needs more different values: no row to learn from is earlier than another.")
    cuts = {starts[np.abs(starts - share * len(times)).argmin()] for share in shares[:-1]}
    splits: list[Split] = []
    for start, stop in pairwise([*sorted(cuts), len(times)]):
        tried = np.arange(start, stop)
        if groups is not None:
            tried = tried[~np.isin(groups[tried], groups[:start])]
        if len(tried):
            splits.append((np.arange(start), tried))
    if not splits:
        raise ValueError(
            "Every --group among the later rows also has earlier ones, so no split keeps both rules. Use --group "
            "alone to score on new groups, or --time alone to score on the future of known ones."
        )
    return splits
