"""The work of one bagged member that is not a tree. It depends on its arguments alone, so it can run anywhere."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from weald.estimators.base import TableLike
from weald.estimators.combining.combiner import Lesson, is_routing
from weald.estimators.combining.folds import Candidate, fit_on_rows
from weald.estimators.combining.members import (
    Rows,
    ask_member,
    count_rows,
    seed_member,
    take_columns,
    take_params,
    take_rows,
)
from weald.estimators.combining.named import splits_by_group
from weald.runtime.arrays import FloatMatrix, Floats

_SECONDS_WORTH_A_WORKER = 0.1
_ROWS_IN_A_BATCH = 2**21


def takes_weights(estimator: Any) -> bool:
    if is_routing():
        return bool(get_routing_for_object(estimator).consumes("fit", ["sample_weight"]))
    return has_fit_parameter(estimator, "sample_weight")


def has_folds(estimator: Any) -> bool:
    """Whether it is or holds a stack or the like, which would be tested on copies of its training rows."""
    return any(map(splits_by_group, [estimator, *estimator.get_params(deep=True).values()]))


def fit_on_bag(
    base: Candidate,
    lesson: Lesson,
    seed: int,
    rows: Rows,
    counts: Rows,
    *,
    columns: Rows | None,
    carried: Floats | None,
    weighs: bool,
) -> Any:
    """A row drawn twice counts double if the member `weighs` rows, and is repeated if not."""
    params, is_plain = base.params, carried is None or (not weighs and np.ptp(carried[rows]) == 0)
    if not is_plain or (weighs and counts.max() > 1):
        weights = np.bincount(rows, counts if weighs else None, len(lesson.y))
        params = {**params, "sample_weight": weights * (1.0 if carried is None else carried)}
    member = Candidate(base.name, seed_member(clone(base.estimator), seed), params)
    return fit_on_rows(member, lesson, rows_given(rows, counts, weighs), columns)


def rows_given(rows: Rows, counts: Rows, weighs: bool) -> Rows:
    return rows.copy() if weighs else np.repeat(rows, counts)


def ask_on_bag(
    index: int,
    member: Any,
    rows: Rows | None,
    columns: Rows | None,
    *,
    X: TableLike,
    method: str,
    classes: Any,
    params: dict[str, Any],
) -> FloatMatrix:
    if rows is not None and not len(rows):
        return np.empty((0, 1))
    table = take_columns(take_rows(X, rows), columns)
    return ask_member(index, member, table, method, classes, **take_params(params, rows, count_rows(X)))


def is_quick(ask_one: Callable[[Rows], Any], n_rows: int, n_members: int) -> bool:
    """Whether all members would answer sooner here than in other processes, going by one on a few rows."""
    n_tried = max(n_rows // 8, 1)
    start = time.perf_counter()
    ask_one(np.arange(n_tried))
    return (time.perf_counter() - start) * n_rows / n_tried * n_members < _SECONDS_WORTH_A_WORKER


def largest_batch(n_rows: int) -> int:
    """How many members' bags or answers may travel together."""
    return max(_ROWS_IN_A_BATCH // n_rows, 1)
