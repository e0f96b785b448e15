"""Fit members on some of the rows, and collect what they say about the others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object

from weald.estimators.bag_plans import read_groups
from weald.estimators.combining.combiner import Lesson
from weald.estimators.combining.members import (
    Rows,
    ask_member,
    fit_member,
    is_pairwise,
    take_columns,
    take_params,
    take_rows,
)
from weald.estimators.combining.recoded import Recoded, needs_recoding
from weald.estimators.combining.workers import Job, run_jobs
from weald.estimators.supervised import squeeze_output
from weald.runtime.arrays import FloatMatrix
from weald.runtime.progress import progress

Split = tuple[Rows, Rows]


class Candidate(NamedTuple):
    """An unfitted member. `method` is what `ask_member` asks it in the folds, or None to skip them."""

    name: str | int
    estimator: Any
    params: Mapping[str, Any]
    method: str | None = None


def make_splits(cv: Any, lesson: Lesson, groups: Any = None) -> list[Split]:
    """The rows to fit on and to predict. A number of folds keeps groups whole, and classes in proportion."""
    n_rows, has_labels = len(lesson.y), lesson.classes is not None
    y = squeeze_output(lesson.answers)
    if groups is not None and is_count(cv):
        groups = read_groups(groups, n_rows)
        cv = (StratifiedGroupKFold if has_labels and y.ndim == 1 else GroupKFold)(cv or 5)
    splits: list[Split] = []
    for split in check_cv(cv, y, classifier=has_labels).split(
        lesson.X, lesson.y if hasattr(cv, "split") else y, groups
    ):
        train, test = (np.arange(n_rows)[np.asarray(rows)] if len(rows) else None for rows in split)
        if train is None or test is None:
            raise ValueError(f"Split {len(splits)} of cv has no rows to fit on, or none to predict.")
        is_seen = np.zeros(n_rows, bool)
        is_seen[train] = True
        if n_seen := np.count_nonzero(is_seen[test]):
            raise ValueError(
                f"Split {len(splits)} of cv has {n_seen} rows among both its training and its test rows, so "
                "members would be judged on rows that they have seen. Keep the two apart."
            )
        splits.append((train, test))
    if not splits:
        raise ValueError(f"cv={cv!r:.80} gives no splits. A generator can be used only once: pass a list.")
    if groups is not None and not get_routing_for_object(cv).consumes("split", ["groups"]):
        _check_groups_are_whole(splits, read_groups(groups, n_rows))
    return splits


def is_count(cv: Any) -> bool:
    return cv is None or isinstance(cv, Integral)


def _check_groups_are_whole(splits: Sequence[Split], groups: Any) -> None:
    for index, (train, test) in enumerate(splits):
        if n_cut := len(np.intersect1d(groups[train], groups[test])):
            raise ValueError(
                f"Split {index} of cv has {n_cut} of the groups among both its training and its test rows. "
                "Use a number of folds or a group splitter such as GroupKFold, or fit without groups."
            )


def fit_on_rows(candidate: Candidate, lesson: Lesson, rows: Rows | None, columns: Rows | None = None) -> Any:
    """Fit the candidate's estimator itself. Rows that are all of one class get a member that predicts it."""
    name, member, params, _ = candidate
    is_regression_on_labels = lesson.classes is not None and not is_classifier(member)
    y = take_rows(squeeze_output(lesson.answers) if is_regression_on_labels else lesson.y, rows)
    if rows is not None and y.ndim == 1 and is_classifier(member) and (y == y[0]).all():
        return DummyClassifier().fit(np.zeros((len(y), 1)), y)
    if is_classifier(member) and needs_recoding(member, y):
        member = Recoded(member)
    X = take_columns(take_rows(lesson.X, rows), columns)
    return fit_member(name, member, X, y, **take_params(params, rows, len(lesson.y)))


def fit_with_folds(
    candidates: Sequence[Candidate],
    lesson: Lesson,
    splits: Sequence[Split],
    *,
    n_jobs: int | None,
    verbose: int,
) -> tuple[list[Any], list[FloatMatrix | None]]:
    """Each candidate fitted on every row, and its out-of-fold answers, with NaN for rows never predicted."""
    # The longest jobs go first, so that no worker is left with one at the end.
    jobs = [Job(each.estimator, partial(_fit_on_all, each, lesson)) for each in candidates]
    for each in candidates:
        if each.method is not None:
            jobs += [Job(each.estimator, partial(predict_fold, each, lesson, split)) for split in splits]
    with progress("Members and folds", len(jobs), verbose) as advance:
        results = iter(run_jobs(jobs, n_jobs, len(lesson.y), advance))
    members = [next(results) for _ in candidates]
    return members, [
        None if each.method is None else join_folds(each, lesson, splits, [next(results) for _ in splits])
        for each in candidates
    ]


def _fit_on_all(candidate: Candidate, lesson: Lesson) -> Any:
    return fit_on_rows(candidate._replace(estimator=clone(candidate.estimator)), lesson, None)


def predict_fold(candidate: Candidate, lesson: Lesson, split: Split) -> FloatMatrix:
    train, test = split
    columns = train if is_pairwise(candidate.estimator) else None
    member = fit_on_rows(candidate._replace(estimator=clone(candidate.estimator)), lesson, train, columns)
    X = take_columns(take_rows(lesson.X, test), columns)
    return ask_member(candidate.name, member, X, str(candidate.method), lesson.classes)


def join_folds(
    candidate: Candidate, lesson: Lesson, splits: Sequence[Split], answers: Sequence[FloatMatrix]
) -> FloatMatrix:
    """The answers in the order of the rows. Several for one row are averaged, but of labels the last stands."""
    are_labels = candidate.method == "predict" and is_classifier(candidate.estimator)
    totals, counts = np.zeros((len(lesson.y), answers[0].shape[1])), np.zeros(len(lesson.y))
    for (_, test), answer in zip(splits, answers, strict=True):
        if not np.isfinite(answer).all():
            raise ValueError(
                f"Member {candidate.name!r} predicts NaN or infinity for rows that it has not seen."
            )
        if are_labels:
            totals[test], counts[test] = 0, 0
        totals[test] += answer
        counts[test] += 1
    return totals / np.where(counts > 0, counts, np.nan)[:, None]
