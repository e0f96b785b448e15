"""Gradient boosting on binned tables, with splits and leaves chosen by Newton's method."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import is_classifier

from weald.data.bins import Bins, bin_tables
from weald.data.edges import learn_edges
from weald.data.table import Table
from weald.data.targets import class_weights, read_weights
from weald.estimators.base import TableLike, all_or_nothing
from weald.estimators.boosting.base import BoostingClassifier, BoostingRegressor, joined, read_offsets
from weald.estimators.boosting.histogram_options import HistogramOptions
from weald.estimators.boosting.holdout import hold_out, whole_lesson
from weald.estimators.boosting.referee import Referee, Round
from weald.estimators.parameters import (
    PROPER_FRACTION,
    number_above,
    number_from,
    one_of,
    parameter,
    with_parameters,
)
from weald.grow import losses
from weald.grow.boosting.loop import Booster, Recipe
from weald.grow.boosting.sheet import Lesson
from weald.grow.losses import Loss
from weald.model.trees import Trees
from weald.predict.scores import predict_scores
from weald.runtime.arrays import Ints
from weald.runtime.progress import progress

ROWS_TO_STOP_EARLY = 10_000
_CUSTOM_LOSS = (
    "or a function of (y, scores) that returns each row's gradient and hessian, and optionally its loss"
)


@with_parameters
class HistGradientBoosting(HistogramOptions):
    _stops_by_group = True
    _attributes: ClassVar = {
        "n_iter_": "The number of rounds.",
        "do_early_stopping_": "Whether early stopping was on.",
        "train_score_": "The training score before the first round and after each, higher being better. Empty "
        "without early stopping or a callback.",
        "validation_score_": "Likewise for the validation rows, if there were any.",
    }

    @property
    def n_iter_(self) -> int:
        return self._count_rounds()

    @all_or_nothing
    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: TableLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        offset_val: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        callback: Callable[[Round], bool | None] | None = None,
    ) -> Self:
        """Grow the trees in turn. Rows of zero weight are absent.

        `X_val` and `y_val` replace the inner validation split, which keeps each of the `groups` whole.
        `offset` is added to each row's scores. After each round, `callback` gets an object with `n_iter`,
        `train_score` and `validation_score`, and stops the fit by returning true.
        """
        tables = [self._learn_table(X)]
        lesson = self._read_lesson(tables[0], y, sample_weight)
        loss = self._loss(lesson)
        offsets = read_offsets(offset, tables[0].n_rows, loss.n_slots)
        earlier, rounds = self._resume(loss, "max_iter")
        check_validation(
            X_val, y_val, sample_weight_val, offset, offset_val, bool(self.early_stopping or callback)
        )
        if X_val is not None and y_val is not None:
            tables.append(_in_form_of(tables[0], self.schema_.read(X_val, type(self).__name__)))
            lesson = _followed_by(lesson, self._read_lesson(tables[1], y_val, sample_weight_val, lesson))
            later_offsets = read_offsets(offset_val, tables[1].n_rows, loss.n_slots, "offset_val")
            offsets = (
                None if offsets is None or later_offsets is None else np.vstack([offsets, later_offsets])
            )
        self.do_early_stopping_ = self._stops_early(lesson, loss, has_validation=X_val is not None)
        if X_val is None and (split := self._inner_split(groups)):
            lesson = split(lesson)

        n_threads, is_judged = self._count_threads(), bool(self.do_early_stopping_ or callback)
        start = None
        if earlier is None:
            baseline = lesson.baseline(loss, offsets)
        else:
            baseline, start = (
                earlier.baseline,
                np.vstack([predict_scores(earlier, t, n_threads) for t in tables]),
            )
            start += 0 if offsets is None else offsets
        rules, judges = self._rules(lesson, loss, baseline), is_judged and self.scoring == "loss"
        recipe = Recipe(loss, rules, self.learning_rate, self.subsample, self.seed_, judges)
        bins = self._bin(tables, np.flatnonzero(lesson.training), rules.fewest_cells, n_threads)
        booster = Booster(bins, lesson, recipe, baseline, n_threads, offsets, start)
        referee = Referee(self, booster, lesson, (X, X_val), earlier, callback)
        self._boost(booster, rounds, earlier, referee, is_judged)
        return self

    def _bin(self, tables: list[Table], rows: Ints, fewest_cells: int, n_threads: int) -> Bins:
        edges = learn_edges(tables[0], self.max_bins, n_threads, rows)
        return bin_tables(edges, tables, n_threads, rows, fewest_cells)

    def _boost(
        self, booster: Booster, rounds: range, earlier: Trees | None, referee: Referee, is_judged: bool
    ) -> None:
        with progress(type(self).__name__, len(rounds), self.verbose) as advance:

            def watch(n_done: int) -> bool:
                advance(n_done > rounds.start)
                return is_judged and referee.should_stop(n_done, is_new=n_done > rounds.start)

            booster.run(rounds, watch)
        self.model_ = joined(earlier, booster)
        self.train_score_, self.validation_score_ = map(np.array, (referee.training, referee.validation))

    def _loss(self, lesson: Lesson) -> Loss:
        raise NotImplementedError

    def _read_lesson(
        self, table: Table, y: ArrayLike, sample_weight: Any, training: Lesson | None = None
    ) -> Lesson:
        return whole_lesson(self._read_target(y, table.n_rows), read_weights(sample_weight, table.n_rows))

    def _inner_split(self, groups: ArrayLike | None) -> Callable[[Lesson], Lesson] | None:
        """How to hold rows out for early stopping, if any are."""
        if not self.do_early_stopping_ or self.validation_fraction is None:
            return None
        how = {"stratified": is_classifier(self), "split": self.validation_split, "groups": groups}
        return partial(hold_out, amount=self.validation_fraction, seed=self.seed_, **how)

    def _wants_to_stop_early(self, n_rows: int, *, has_validation: bool) -> bool:
        if isinstance(self.early_stopping, str):
            return has_validation or n_rows > ROWS_TO_STOP_EARLY
        return bool(self.early_stopping)

    def _stops_early(self, lesson: Lesson, loss: Loss, *, has_validation: bool) -> bool:
        if not self._wants_to_stop_early(
            int(np.count_nonzero(lesson.training)), has_validation=has_validation
        ):
            return False
        if not loss.function or self.scoring != "loss":
            return True
        if len(loss.call(lesson.target, np.zeros((len(lesson.target), loss.n_slots)))) == 3:
            return True
        if isinstance(self.early_stopping, str) and not has_validation:
            return False
        raise ValueError(
            "Early stopping with scoring='loss' needs the loss function to return each row's loss, after its "
            "gradient and hessian. Return that too, or choose another scoring."
        )


def check_validation(
    X_val: Any, y_val: Any, weights: Any, offset: Any, offset_val: Any, is_used: bool
) -> None:
    given = {"X_val": X_val, "y_val": y_val, "sample_weight_val": weights, "offset_val": offset_val}
    if not (names := [name for name, value in given.items() if value is not None]):
        return
    for name in ("X_val", "y_val", *(() if offset is None else ("offset_val",))):
        if given[name] is None:
            raise ValueError(f"{names[0]} is provided, but {name} was not provided.")
    if offset is None and offset_val is not None:
        raise ValueError("offset_val is provided, but offset was not provided.")
    if not is_used:
        raise ValueError(
            "X_val and y_val are passed to fit while early_stopping is False. Set it to True or 'auto', or pass "
            "a callback."
        )


def _in_form_of(first: Table, second: Table) -> Table:
    """The second table, sparse if the first is, and dense if not."""
    if first.is_sparse == second.is_sparse:
        return second
    if second.is_sparse:
        return Table(second.by_row.toarray(), second.n_levels)
    return Table(sparse.csr_array(np.column_stack([second.column(i) for i in range(second.n_columns)])))


def _followed_by(training: Lesson, validation: Lesson) -> Lesson:
    parts, weights = (training, validation), None
    if training.weights is not None or validation.weights is not None:
        weights = np.concatenate(
            [part.training.astype(np.float64) if part.weights is None else part.weights for part in parts]
        )
    return Lesson(
        np.append(training.target, validation.target),
        weights,
        np.append(training.training, validation.validation),
        np.append(training.validation, validation.training),
    )


@with_parameters
class HistGradientBoostingClassifier(BoostingClassifier, HistGradientBoosting):
    """Small trees on binned columns, each correcting the log-odds that those before it give."""

    loss: Any = parameter(
        "log_loss",
        allows=[one_of("log_loss"), callable],
        means=f"'log_loss', {_CUSTOM_LOSS}. Its y numbers the classes from 0.",
        kw_only=False,
    )
    class_weight: Any = parameter(
        None,
        allows=[dict, one_of("balanced"), None],
        means="A weight for each label, or 'balanced' to give every class the same total. Multiplies sample_weight.",
    )

    def _loss(self, lesson: Lesson) -> Loss:
        if self.monotonic_cst is not None and self.n_classes_ > 2:
            raise ValueError(f"monotonic_cst needs at most two classes, but y has {self.n_classes_} classes.")
        return Loss.of_labels(self.n_classes_, self.loss if callable(self.loss) else None)

    def _read_lesson(
        self, table: Table, y: ArrayLike, sample_weight: Any, training: Lesson | None = None
    ) -> Lesson:
        lesson = super()._read_lesson(table, y, sample_weight)
        if self.class_weight is None:
            return lesson
        # Validation rows weigh as their classes do in training.
        counted = training or lesson
        labels = self._as_labels(counted.target)
        by_class = np.zeros(self.n_classes_)
        by_class[labels.codes[:, 0]] = class_weights(
            self.class_weight, labels, counted.training.astype(np.float64)
        )
        weights = by_class[lesson.target.astype(np.intp)]
        return whole_lesson(lesson.target, weights if lesson.weights is None else weights * lesson.weights)


@with_parameters
class HistGradientBoostingRegressor(BoostingRegressor, HistGradientBoosting):
    """Small trees on binned columns, each correcting the sum of those before it."""

    loss: Any = parameter(
        "squared_error",
        allows=[
            one_of("squared_error", "absolute_error", "quantile", "huber", "poisson", "gamma", "tweedie"),
            callable,
        ],
        means="'squared_error', 'absolute_error', 'quantile' or 'huber'; 'poisson', 'gamma' or 'tweedie', whose "
        f"scores are logarithms; {_CUSTOM_LOSS}.",
        kw_only=False,
    )
    quantile: float | None = parameter(
        None,
        allows=[PROPER_FRACTION, None],
        means="The quantile that loss='quantile' predicts. For 'huber', the share of the residuals that are "
        "squared in each round: 0.9 if None.",
    )
    huber_delta: float | None = parameter(
        None,
        allows=[number_above(0), None],
        means="For loss='huber', the largest residual that is squared, in place of a quantile.",
    )
    tweedie_power: float = parameter(
        1.5, allows=[number_from(1, up_to=2)], means="For loss='tweedie': from 1, Poisson, to 2, gamma."
    )

    def _loss(self, lesson: Lesson) -> Loss:
        if callable(self.loss):
            return Loss(losses.CUSTOM, function=self.loss)
        if self.loss in ("squared_error", "absolute_error"):
            return Loss(losses.SQUARED if self.loss == "squared_error" else losses.ABSOLUTE)
        if self.loss == "huber":
            return Loss(losses.HUBER, quantile=self.quantile or 0.9, delta=self.huber_delta)
        if self.loss == "quantile":
            if self.quantile is None:
                raise ValueError("loss='quantile' needs a quantile between 0 and 1, but quantile is None.")
            return Loss(losses.QUANTILE, quantile=self.quantile)
        power = {"poisson": 1.0, "gamma": 2.0}.get(self.loss, self.tweedie_power)
        present = lesson.target[lesson.training]
        if present.min() < 0 or not (present.all() if power == 2 else present.any()):
            needed = "strictly positive y" if power == 2 else "non-negative y and sum(y) > 0"
            raise ValueError(
                f"loss={self.loss!r} requires {needed}, but y runs from {present.min()} to {present.max()}."
            )
        return Loss(losses.TWEEDIE, "exp", power=power)
