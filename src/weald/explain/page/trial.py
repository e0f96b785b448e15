"""A model tried on held-out rows: what it predicts for each output, and how that scores."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier, is_outlier_detector, is_regressor
from sklearn.utils.validation import check_is_fitted

from weald.estimators.base import TableLike
from weald.estimators.combining.combiner import Lesson, read_lesson
from weald.estimators.combining.members import as_columns, as_indexable, count_rows, label_codes, take_rows
from weald.estimators.combining.scoring import Judge, Predictions, Scoring
from weald.explain.member_predictions import open_up, with_one_answer
from weald.explain.names import column_names, names_from_steps
from weald.explain.unseen_labels import among_all, count_unseen, widened
from weald.runtime.arrays import Ints

_OUTLIER_AND_INLIER = np.array([-1, 1])


class Output(NamedTuple):
    """One column of y. Its name is empty if it is the only one."""

    name: str
    lesson: Lesson
    predictions: Predictions
    known: Any
    """The classes of the fit. The lesson's may be more."""


class Sample(NamedTuple):
    rows: Ints
    words: str
    """Which rows they are, to say under a figure."""


class Trial:
    """`whole` is what the user passed, and reads `whole_X`. `model` is the estimator inside, and reads `X`."""

    def __init__(self, whole: Any, X: TableLike, y: ArrayLike | None, scoring: Scoring | None) -> None:
        if isinstance(whole, type) or not hasattr(whole, "fit"):
            raise TypeError(f"report takes a fitted model first, but got {whole!r:.80}.")
        check_is_fitted(whole)
        self.whole, self.whole_X = whole, as_indexable(X)
        self.n_rows = count_rows(self.whole_X)
        if self.n_rows < 2:
            raise ValueError("report needs at least 2 rows to say how certain a score is, but X has 1.")
        self.fitted, self.X = open_up(whole, self.whole_X)
        self.model = model = with_one_answer(self.fitted)
        self.has_own_scoring = scoring is not None
        self.scoring: Scoring = ("r2" if is_regressor(model) else "accuracy") if scoring is None else scoring
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise TypeError(
                f"scoring must be the name of one scorer, or a function, but it is {scoring!r:.80}."
            )
        self.outputs: list[Output] = []
        if is_classifier(model) or is_regressor(model) or (is_outlier_detector(model) and y is not None):
            self._read_outputs(y)
        elif y is not None:
            raise ValueError(f"{type(model).__name__} predicts nothing that y could judge. Pass y=None.")
        elif scoring is not None:
            raise ValueError(
                f"scoring={scoring!r} needs labels to predict, and this {type(model).__name__} has none."
            )

    @property
    def measure(self) -> str:
        if not isinstance(self.scoring, str):
            return "score"
        return {"r2": "R²"}.get(self.scoring, self.scoring)

    @property
    def n_unseen(self) -> int:
        return max(count_unseen(output.lesson, output.known) for output in self.outputs)

    @cached_property
    def column_names(self) -> list[str]:
        """Of the table that reaches the model."""
        return column_names(self.X.shape[1], self.X, self.model, *names_from_steps(self.whole))

    def sample(self, size: float, least: int = 2) -> Sample:
        """The same rows whenever the size is the same."""
        if (count := max(int(float(f"{size:.2g}")), least)) >= self.n_rows:
            return Sample(np.arange(self.n_rows), f"all {self.n_rows:,} rows")
        rows = np.sort(np.random.default_rng(0).choice(self.n_rows, count, replace=False))
        return Sample(rows, f"a sample of {count:,} of the {self.n_rows:,} rows")

    def judges(self, rows: Ints | None = None) -> list[Judge]:
        """One for each output. The model's score is the mean of theirs."""
        X = take_rows(self.whole_X, rows)
        return [
            Judge(
                self.scoring,
                Lesson(X, take_rows(lesson.y, rows), take_rows(lesson.answers, rows), lesson.classes),
            )
            for _, lesson, _, _ in self.outputs
        ]

    def predict(self, X: TableLike, *, in_full: bool) -> list[Predictions]:
        """For each output. Labels come with their probabilities and margins if `in_full`."""
        pairs = zip(self._ask(X, in_full=in_full), self.outputs, strict=True)
        return [widened(predicted, output.known, output.lesson.classes) for predicted, output in pairs]

    def _ask(self, X: TableLike, *, in_full: bool) -> list[Predictions]:
        model, answers = self.model, np.asarray(self.model.predict(X))
        columns = answers.reshape(len(answers), -1).T
        if (by_output := self._classes()) is None:
            return [Predictions(column) for column in columns.astype(np.float64)]
        shares: Sequence[Any] = [None] * len(columns)
        margins = None
        if in_full and hasattr(model, "predict_proba"):
            shares = _by_output(model.predict_proba(X), len(columns))
        wants_margins = in_full and len(columns) == 1 and (self.has_own_scoring or shares[0] is None)
        if wants_margins and hasattr(model, "decision_function"):
            margins = as_columns(model.decision_function(X))
        return [
            Predictions(label_codes(column, classes), chances, margins)
            for column, classes, chances in zip(columns, by_output, shares, strict=True)
        ]

    def _classes(self) -> list[Any] | None:
        if is_regressor(self.model):
            return None
        classes = getattr(self.model, "classes_", _OUTLIER_AND_INLIER)
        return classes if isinstance(classes, list) else [classes]

    def _read_outputs(self, y: Any) -> None:
        by_output = self._classes()
        lesson = read_lesson(self.whole_X, y, has_labels=by_output is not None, multi_output=True)
        self.y, predictions = lesson.y, self._ask(self.X, in_full=True)
        if len(predictions) != (n_outputs := lesson.answers.shape[1]):
            raise ValueError(f"y has {n_outputs} outputs, but the model predicts {len(predictions)}.")
        names = column_names(n_outputs, y, unnamed="output {}") if n_outputs > 1 else [""]
        for index, answers in enumerate(lesson.answers.T):
            own, known = Lesson(lesson.X, answers, answers[:, None]), None
            if by_output is not None:
                found = lesson.classes if n_outputs == 1 else lesson.classes[index]
                own, known = own._replace(y=found[answers], classes=found), by_output[index]
                # For an outlier detector, any other label means that y is coded another way.
                own = among_all(own, known) if is_classifier(self.model) else own.among(known)
            predicted = widened(predictions[index], known, own.classes)
            self.outputs.append(Output(names[index], own, predicted, known))


def _by_output(shares: Any, n_outputs: int) -> Sequence[Any]:
    if isinstance(shares, list):
        return shares
    # A stack of yes-or-no labels gives one column for each.
    return [shares] if n_outputs == 1 else [np.column_stack([1 - yes, yes]) for yes in shares.T]
