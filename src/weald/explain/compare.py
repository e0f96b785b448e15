"""Is the ensemble worth it? Score it and each member on the same held-out rows."""

from __future__ import annotations

import heapq
import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from weald.data.targets import read_weights
from weald.estimators.base import TableLike
from weald.estimators.combining.combiner import Lesson, read_lesson
from weald.estimators.combining.scoring import Judge, Predictions, Scoring, standard_error
from weald.explain.comparison import Comparison, Standing
from weald.explain.member_predictions import (
    is_predicting_ensemble,
    members_of,
    open_up,
    predictions_of,
    with_one_answer,
)
from weald.explain.unseen_labels import among_all, count_unseen, widened
from weald.runtime.arrays import Floats

# An interval costs twenty calls of a scorer, so in a large ensemble only the best members get one.
_MOST_SLOW_INTERVALS = 10
_RISK = 0.05


def compare(
    ensemble: Any,
    X: TableLike,
    y: ArrayLike,
    scoring: Scoring | None = None,
    *,
    sample_weight: ArrayLike | None = None,
) -> Comparison:
    """Score a fitted ensemble and each of its members on rows that none of them has seen.

    The ensemble may be inside a pipeline or a search. Gradient boosting's trees predict nothing alone, so it
    is compared with itself stopped early. `scoring` is as in scikit-learn, and by default accuracy or R².
    A label that the fit never saw counts as wrong. The result prints as a table with a verdict.
    """
    check_is_fitted(ensemble)
    ensemble, X = open_up(ensemble, X)
    ensemble = with_one_answer(ensemble)
    lesson = _read_held_out(ensemble, X, y)
    known = None if lesson.classes is None else ensemble.classes_
    scoring = scoring or ("r2" if lesson.classes is None else "accuracy")
    judge = Judge(scoring, lesson, read_weights(sample_weight, len(lesson.y)))
    in_full = scoring != "accuracy"
    own = predictions_of("ensemble", ensemble, X, known, in_full=in_full)
    whole = _Baseline(judge, widened(own, known, lesson.classes))

    standings: list[Standing] = []
    leaders: list[tuple[float, int, Predictions]] = []
    spread = _Spread(lesson)
    for index, (name, answers) in enumerate(members_of(ensemble, X, in_full=in_full)):
        predictions = answers and widened(answers, known, lesson.classes)
        standings.append(whole.measure(name, predictions))
        if predictions is not None:
            spread.add(predictions)
        if predictions is None or math.isnan(standings[-1].score):
            continue
        if judge.is_quick:
            standings[index] = whole.with_margins(standings[index], predictions)
        else:
            leaders = heapq.nlargest(
                _MOST_SLOW_INTERVALS, [*leaders, (standings[-1].score, -index, predictions)]
            )
    for _, place, predictions in leaders:
        standings[-place] = whole.with_margins(standings[-place], predictions)

    scored = [each for each in standings if not math.isnan(each.score)]
    if not scored:
        raise ValueError(
            f"No member can be scored alone by scoring={scoring!r}. Try one that needs only labels."
        )
    return Comparison(
        scoring=scoring if isinstance(scoring, str) else "score",
        n_rows=len(lesson.y),
        ensemble=whole.standing,
        members=tuple(standings),
        disagreement=spread.between_pairs(judge.weights),
        has_labels=lesson.classes is not None,
        is_clear=whole.is_clear(max(scored, key=lambda each: each.score), len(scored)),
        n_unseen=count_unseen(lesson, known),
    )


def _read_held_out(ensemble: Any, X: TableLike, y: ArrayLike) -> Lesson:
    if not is_predicting_ensemble(ensemble):
        raise TypeError(
            f"compare takes an ensemble that classifies or regresses, and {type(ensemble).__name__} is not one."
        )
    if is_regressor(ensemble):
        lesson = read_lesson(X, y, has_labels=False, multi_output=True)
    elif isinstance(ensemble.classes_, list):
        raise ValueError(
            f"compare takes a classifier of one output, but this one has {len(ensemble.classes_)}."
        )
    else:
        lesson = among_all(read_lesson(X, y, has_labels=True), ensemble.classes_)
    if len(lesson.y) < 2:
        raise ValueError("compare needs at least 2 rows to say how certain a score is, but X has 1.")
    return lesson


class _Baseline:
    """The ensemble's own result, which each member is measured against."""

    def __init__(self, judge: Judge, predictions: Predictions) -> None:
        self._judge, self._predictions = judge, predictions
        try:
            self._score = judge.score(predictions)
        except AttributeError as error:
            raise ValueError(
                "This scoring needs probabilities or a decision function, which the ensemble lacks. Use one that "
                "needs only labels, or voting='soft'."
            ) from error
        self._jackknifed = self._jackknife(predictions)
        self.standing = Standing("ensemble", self._score, self._margin(self._jackknifed), 0.0, 0.0, 0.0)

    def measure(self, name: str, predictions: Predictions | None) -> Standing:
        score = disagreement = math.nan
        if predictions is not None:
            # A member may lack the probabilities that the scorer asks for.
            with suppress(AttributeError):
                score = self._judge.score(predictions)
            own, whole = predictions.values, self._predictions.values
            if self._judge.lesson.classes is None:
                disagreement = math.sqrt(_mean_of_rows((own - whole) ** 2, self._judge.weights))
            else:
                disagreement = _mean_of_rows(own != whole, self._judge.weights)
        # The same predictions, summed in another order, are still a tie.
        lead = 0.0 if math.isclose(score, self._score, rel_tol=1e-12) else score - self._score
        return Standing(name, score, math.nan, lead, math.nan, disagreement)

    def with_margins(self, standing: Standing, predictions: Predictions) -> Standing:
        jackknifed = self._jackknife(predictions)
        return standing._replace(
            margin=self._margin(jackknifed), lead_margin=self._margin(jackknifed - self._jackknifed)
        )

    def is_clear(self, best: Standing, n_members: int) -> bool:
        """Among many members one leads by luck, so a member's win must pass a stricter test."""
        risk = _RISK / n_members if best.lead > 0 else _RISK
        return abs(best.lead) > best.lead_margin * self._quantile(risk) / self._quantile(_RISK)

    def _jackknife(self, predictions: Predictions) -> Floats:
        try:
            return self._judge.jackknife(predictions)
        except ValueError:
            # Without some of the rows, a class that the score needs may be gone.
            return np.full(1, np.nan)

    def _margin(self, jackknifed: Floats) -> float:
        return self._quantile(_RISK) * standard_error(jackknifed)

    def _quantile(self, risk: float) -> float:
        return float(stdtrit(len(self._jackknifed) - 1, 1 - risk / 2))


class _Spread:
    """How much pairs of members disagree, from running sums rather than from every pair."""

    def __init__(self, lesson: Lesson) -> None:
        self._has_labels, self._n_members = lesson.classes is not None, 0
        shape = (len(lesson.y), len(lesson.classes)) if self._has_labels else lesson.y.shape
        self._votes, self._mean, self._squares = np.zeros((3, *shape))

    def add(self, predictions: Predictions) -> None:
        self._n_members += 1
        if self._has_labels:
            self._votes[np.arange(len(self._votes)), predictions.values] += 1
            return
        step = predictions.values - self._mean
        self._mean += step / self._n_members
        self._squares += step * (predictions.values - self._mean)

    def between_pairs(self, weights: Floats | None) -> float:
        if (n := self._n_members) < 2:
            return math.nan
        if self._has_labels:
            return _mean_of_rows(n**2 - (self._votes**2).sum(axis=1), weights) / (n * (n - 1))
        return math.sqrt(2 * _mean_of_rows(self._squares, weights) / (n - 1))


def _mean_of_rows(values: Any, weights: Floats | None) -> float:
    return float(np.average(values, axis=0, weights=weights).mean())
