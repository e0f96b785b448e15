"""How an ensemble's error changes as members are added."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from weald.estimators.bagged import Bagged
from weald.estimators.base import TableLike, threads_for
from weald.estimators.combining.combiner import Lesson, read_lesson
from weald.estimators.combining.members import as_columns
from weald.estimators.combining.scoring import Judge, Predictions, Scoring
from weald.estimators.combining.voting import Voting
from weald.estimators.out_of_bag import batches_with_bags
from weald.explain.importances import check_training_rows, read_training_lesson
from weald.explain.member_predictions import count_members, open_up, staged_predictions
from weald.explain.unseen_labels import among_all, widened
from weald.predict.walk import NONE_SKIPPED, walk
from weald.runtime.arrays import FloatMatrix, Floats, Ints

_N_POINTS = 40

Sums = Iterator[tuple[FloatMatrix, Floats]]
"""After each member: the weighted answers so far for each row, and their weight."""


class Curve(NamedTuple):
    counts: Ints
    errors: Floats
    measure: str
    unit: str
    """What is counted: members or rounds."""


def has_curve(model: Any) -> bool:
    """Whether the first few members make an ensemble of their own, with one kind of answer."""
    adds_members = isinstance(model, Bagged | Voting) or hasattr(model, "staged_predict")
    has_one_answer = is_regressor(model) or not isinstance(getattr(model, "classes_", []), list)
    return adds_members and has_one_answer


def measure_curve(
    model: Any, X: TableLike, y: ArrayLike, scoring: Scoring | None, *, out_of_bag: bool = False
) -> Curve:
    """Without `scoring`, the error rate or the root mean squared error."""
    check_is_fitted(model)
    model, X = open_up(model, X)
    if not has_curve(model):
        raise TypeError(
            f"An error curve needs a forest, bagging, boosting or a vote, with one label a row or numbers, and "
            f"this {type(model).__name__} is not that. weald.plot.members shows any ensemble."
        )
    if out_of_bag:
        lesson = read_training_lesson(model, X, y)
    else:
        lesson = read_lesson(X, y, has_labels=is_classifier(model), multi_output=is_regressor(model))
        lesson = among_all(lesson, model.classes_) if is_classifier(model) else lesson
    known = None if lesson.classes is None else model.classes_
    is_staged = hasattr(model, "staged_predict")
    n_members = count_members(model)
    spacings = np.geomspace(1, n_members, _N_POINTS // 2), np.linspace(1, n_members, _N_POINTS // 2)
    counts = np.unique(np.round(spacings)).astype(np.int64)
    stages: Iterator[tuple[Lesson, Predictions] | None]
    if is_staged:
        stages = zip(
            repeat(lesson), staged_predictions(model, lesson.X, counts.tolist(), in_full=scoring is not None)
        )
    else:
        add_up = _sums_of_trees if hasattr(model, "model_") else _sums_of_members
        stages = _averaged(add_up(model, lesson._replace(classes=known), out_of_bag), lesson, counts)
    errors = np.array([np.nan if stage is None else _error(*stage, known, scoring) for stage in stages])
    default = "error rate" if is_classifier(model) else "root mean squared error"
    measure = default if scoring is None else scoring if isinstance(scoring, str) else "score"
    return Curve(counts, errors, measure, "rounds" if is_staged else "members")


def _error(lesson: Lesson, predictions: Predictions, known: Any, scoring: Scoring | None) -> float:
    predictions = widened(predictions, known, lesson.classes)
    if scoring is not None:
        return Judge(scoring, lesson).score(predictions)
    wrong = as_columns(predictions.values) - lesson.answers
    return float(np.sqrt(np.mean(wrong**2)) if lesson.classes is None else np.mean(wrong != 0))


def _averaged(sums: Sums, lesson: Lesson, counts: Ints) -> Iterator[tuple[Lesson, Predictions] | None]:
    """Only the rows that some member has answered count. None if there are none yet."""
    for count, (scores, weights) in enumerate(sums, start=1):
        if count not in counts:
            continue
        if not len(rows := np.flatnonzero(weights)):
            yield None
            continue
        judged, means = lesson, scores[rows] / weights[rows, None]
        if len(rows) < len(weights):
            judged = lesson.take(rows)
        yield judged, Predictions.of_scores(means, are_shares=lesson.classes is not None)


def _sums_of_trees(model: Any, lesson: Lesson, out_of_bag: bool) -> Sums:
    trees, table = model.model_, model.schema_.read(lesson.X, type(model).__name__)
    n_threads = threads_for(model.n_jobs)
    if trees.n_slots != _count_slots(lesson):
        raise ValueError(f"y has {_count_slots(lesson)} outputs, but the model has {trees.n_slots}.")
    turns: Any = zip(trees, repeat(NONE_SKIPPED))
    if out_of_bag:
        check_training_rows(model, table, n_threads)
        # Weights that were learned out of bag would favour the trees that happen to get a row right.
        turns = batches_with_bags(
            replace(trees, tree_weights=np.ones(len(trees))), model.bags_, table.n_rows, 1
        )
    scores, weights = np.zeros((table.n_rows, trees.n_slots)), np.zeros(table.n_rows)
    for tree, in_bag in turns:
        walk(tree, table, n_threads, scores=scores, skipped=in_bag)
        weights += 1 - in_bag if out_of_bag else tree.tree_weights[0]
        yield scores, weights


def _sums_of_members(model: Any, lesson: Lesson, out_of_bag: bool) -> Sums:
    X = model._read_table(lesson.X)
    says: Any = repeat(1.0)
    if out_of_bag:
        answers = model._out_of_bag_answers(lesson._replace(X=X), model._question())
    elif isinstance(model, Voting):
        answers, says = zip(repeat(slice(None)), model._ask(X, model._method)), model.weights_
    else:
        answers = zip(repeat(slice(None)), model._ask_members(X, model._question(), lesson.classes))
        says = getattr(model, "estimator_weights_", says)
    scores, weights = np.zeros((len(lesson.y), _count_slots(lesson))), np.zeros(len(lesson.y))
    for (rows, answer), say in zip(answers, says, strict=False):
        scores[rows] += say * answer
        weights[rows] += say
        yield scores, weights


def _count_slots(lesson: Lesson) -> int:
    return lesson.answers.shape[1] if lesson.classes is None else len(lesson.classes)
