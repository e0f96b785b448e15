"""Learn how much say each member gets, from its predictions for rows that it has not seen."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weald.data.containers import NUMBER_KINDS, columns_of, unwrap
from weald.data.targets import read_weights
from weald.data.values import is_missing
from weald.estimators.combining.combiner import Lesson, read_lesson
from weald.estimators.combining.members import count_rows, label_codes, one_hot
from weald.estimators.combining.scoring import Judge, Predictions, Scoring
from weald.model.links import apply_link
from weald.model.trees import Link
from weald.runtime.arrays import FloatMatrix, Floats

N_ROUNDS = 50
_REGRESSION_SCORES = (
    "r2",
    "explained_variance",
    "d2_absolute",
    "neg_max",
    "neg_mean",
    "neg_median",
    "neg_root",
)


def blend(
    predictions: Any,
    y: ArrayLike,
    scoring: Scoring | None = None,
    *,
    method: Literal["greedy", "oob"] = "greedy",
    sample_weight: ArrayLike | None = None,
) -> Floats:
    """The weights that `VotingClassifier` or `VotingRegressor` would learn from these predictions.

    Parameters
    ----------
    predictions : list, dict or table
        Each model's predictions for rows that it has not seen: numbers, labels, probabilities of the second
        of two classes, or a matrix with a column for each class in sorted order. A table has a column for each
        model. Rows where a model has NaN, None or NA are left out.
    y : array-like
        The true labels or numbers.
    scoring : str or scorer, optional
        As in scikit-learn. By default, 'greedy' goes by log loss for probabilities, accuracy for labels and
        squared error for numbers, and 'oob' by accuracy or R².
    method : 'greedy' or 'oob'
        Forward selection with replacement, whose weights add up to 1, or each model's own score.
    sample_weight : array-like, optional
        How much each row counts.

    Returns
    -------
    A weight for each model, for `np.average(predictions, axis=0, weights=weights)`.
    """
    if method not in ("greedy", "oob"):
        raise ValueError(f"method must be 'greedy' or 'oob', not {method!r}.")
    truth = unwrap(y)[0]
    n_rows = count_rows(truth)
    arrays = _by_model(predictions, n_rows)
    lesson = read_lesson(np.empty((n_rows, 0)), y, has_labels=_has_labels(arrays, np.asarray(truth), scoring))
    is_hard = lesson.classes is not None and all(_are_labels(array, lesson.classes) for array in arrays)
    scores = [_as_scores(index, array, lesson, is_hard) for index, array in enumerate(arrays)]
    return learn_weights(
        scores, lesson, method, scoring, read_weights(sample_weight, n_rows), is_hard=is_hard
    )


def learn_weights(
    scores: Sequence[FloatMatrix],
    lesson: Lesson,
    method: str,
    scoring: Scoring | None,
    row_weights: Floats | None,
    *,
    is_hard: bool = False,
) -> Floats:
    """`scores` has each member's probabilities, votes or numbers, with NaN for the rows it did not predict."""
    has_labels = lesson.classes is not None
    if method == "greedy":
        default = "neg_mean_squared_error" if not has_labels else "accuracy" if is_hard else "neg_log_loss"
        judge, scores = judge_where_predicted(scores, scoring or default, lesson, row_weights)
        return select_greedily(scores, judge)
    scoring = scoring or ("accuracy" if has_labels else "r2")
    merits = np.zeros(len(scores))
    for index, own in enumerate(scores):
        judge, (own,) = judge_where_predicted([own], scoring, lesson, row_weights)
        merits[index] = checked_score(judge, own)
    is_loss = (scoring if isinstance(scoring, str) else repr(scoring)).startswith("neg_")
    if is_loss or "greater_is_better=False" in repr(scoring):
        # The smaller its loss, the more say a member has. One without any takes all.
        return 1 / -merits if merits.all() else (merits == 0).astype(np.float64)
    return np.maximum(merits, 0) if merits.max() > 0 else np.ones(len(merits))


def judge_where_predicted(
    scores: Sequence[FloatMatrix], scoring: Scoring, lesson: Lesson, row_weights: Floats | None
) -> tuple[Judge, Sequence[FloatMatrix]]:
    """A judge of the rows that count and that every member predicted, and the scores for those rows."""
    counts = np.ones(len(lesson.y), bool) if row_weights is None else row_weights > 0
    for own in scores:
        counts &= ~np.isnan(own).any(axis=1)
    if not counts.any():
        raise ValueError(
            "No row has a prediction from every member, so there is nothing to learn weights from."
        )
    if not counts.all():
        rows = np.flatnonzero(counts)
        lesson = lesson.take(rows)
        scores, row_weights = (
            [own[rows] for own in scores],
            None if row_weights is None else row_weights[rows],
        )
    return Judge(scoring, lesson, row_weights), scores


def select_greedily(
    scores: Sequence[FloatMatrix], judge: Judge, n_rounds: int = N_ROUNDS, link: Link = "identity"
) -> Floats:
    """Add to an average, again and again, the member that leaves it best. Returns the best average's shares.

    `link` turns an average of scores into what is judged.
    """
    lesson = judge.lesson
    truth = lesson.answers if lesson.classes is None else one_hot(lesson.answers[:, 0], len(lesson.classes))

    def closeness(mean: FloatMatrix) -> float:
        return -np.average(((apply_link(link, mean) - truth) ** 2).sum(axis=1), weights=judge.weights)

    total, counts = np.zeros(scores[0].shape), np.zeros(len(scores))
    best, best_counts = (-np.inf, -np.inf), counts
    for size in range(1, n_rounds + 1):
        merits = np.array([checked_score(judge, apply_link(link, (total + own) / size)) for own in scores])
        # Scores like accuracy are flat almost everywhere, so squared error settles their ties.
        tied = {
            index: closeness((total + scores[index]) / size)
            for index in np.flatnonzero(merits == merits.max()).tolist()
        }
        chosen = max(tied, key=tied.__getitem__)
        total += scores[chosen]
        counts[chosen] += 1
        if (reached := (merits[chosen], tied[chosen])) > best:
            best, best_counts = reached, counts.copy()
    return best_counts / best_counts.sum()


def checked_score(judge: Judge, scores: FloatMatrix) -> float:
    score = judge.score(Predictions.of_scores(scores, are_shares=judge.lesson.classes is not None))
    if not np.isfinite(score):
        raise ValueError(
            f"The score is {score} on these rows, so it cannot rank members. Use another scoring."
        )
    return score


def _by_model(predictions: Any, n_rows: int) -> list[NDArray[Any]]:
    models = predictions.values() if isinstance(predictions, Mapping) else predictions
    if not isinstance(predictions, Mapping | list | tuple):
        cells, names = unwrap(predictions)
        is_table = names is not None or (len(cells.shape) == 2 and cells.shape[0] == n_rows)
        models = columns_of(cells) if is_table else np.atleast_1d(cells)
    arrays = [_with_nan_for_missing(each) for each in models]
    if not arrays:
        raise ValueError("predictions is empty. Give it each model's predictions, in a list.")
    for index, array in enumerate(arrays):
        if array.ndim not in (1, 2) or len(array) != n_rows:
            raise ValueError(
                f"The predictions of model {index} have shape {array.shape}, but y has {n_rows} rows. "
                "Give each model's predictions for those rows, in a list."
            )
    return [array[:, 0] if array.shape[1:] == (1,) else array for array in arrays]


def _with_nan_for_missing(predictions: Any) -> NDArray[Any]:
    """An array, of floats if it held numbers as objects. None and pandas' NA become NaN."""
    array = np.asarray(unwrap(predictions)[0] if isinstance(predictions, list | tuple) else predictions)
    if array.dtype != object or not array.ndim:
        return array
    cells = [np.nan if is_missing(cell) else cell for cell in array.flat]
    are_numbers = all(isinstance(cell, Real | np.bool_) for cell in cells)
    return np.array(cells, np.float64 if are_numbers else object).reshape(array.shape)


def _has_labels(arrays: list[NDArray[Any]], y: NDArray[Any], scoring: Scoring | None) -> bool:
    if y.dtype.kind not in NUMBER_KINDS or any(array.ndim == 2 for array in arrays):
        return True
    if isinstance(scoring, str):
        return not scoring.startswith(_REGRESSION_SCORES)
    classes = np.unique(y)
    are_chances = len(classes) == 2 and all(
        array.dtype.kind == "f" and not ((array < 0) | (array > 1)).any() for array in arrays
    )
    is_whole = y.dtype.kind != "f" or bool((classes % 1 == 0).all())
    return is_whole and (are_chances or all(_are_labels(array, classes) for array in arrays))


def _are_labels(array: NDArray[Any], classes: NDArray[Any]) -> bool:
    if array.dtype.kind not in NUMBER_KINDS:
        return True
    return array.ndim == 1 and bool(np.isin(array[~np.isnan(array)], classes).all())


def _as_scores(index: int, array: NDArray[Any], lesson: Lesson, is_hard: bool) -> FloatMatrix:
    classes = lesson.classes
    if classes is not None and (is_hard or array.dtype.kind != "f") and array.ndim == 1:
        votes, is_predicted = np.full((len(array), len(classes)), np.nan), array == array
        votes[is_predicted] = one_hot(label_codes(array[is_predicted], classes), len(classes))
        return votes
    numbers = array.astype(np.float64)
    if np.isinf(numbers).any():
        raise ValueError(f"The predictions of model {index} contain infinity.")
    if classes is None:
        return numbers[:, None]
    shares = np.column_stack([1 - numbers, numbers]) if numbers.ndim == 1 else numbers
    if (
        shares.shape[1] != len(classes)
        or (shares < -1e-6).any()
        or (abs(shares.sum(axis=1) - 1) > 1e-3).any()
    ):
        raise ValueError(
            f"The predictions of model {index}, of shape {array.shape}, are neither labels of y nor probabilities "
            f"of its {len(classes)} classes. For numbers, name a regression score such as scoring='r2'."
        )
    return shares
