"""Friedman's gradient boosting: least-squares trees on the gradients, with leaves then fitted to the loss."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from weald.data.bins import Bins, bin_tables
from weald.data.edges import MAX_BINS, learn_edges
from weald.data.keys import EXACT_ROWS, Keys, prepare_keys
from weald.data.table import Table
from weald.data.targets import read_weights
from weald.estimators.base import TableLike, all_or_nothing
from weald.estimators.boosting.base import (
    Boosting,
    BoostingClassifier,
    BoostingRegressor,
    joined,
    single_output,
)
from weald.estimators.boosting.holdout import hold_out, whole_lesson
from weald.estimators.combining.members import as_indexable, class_probabilities, fit_member, take_rows
from weald.estimators.growth import SplitSearch
from weald.estimators.parameters import (
    PROPER_FRACTION,
    count_from,
    number_from,
    one_of,
    parameter,
    with_parameters,
)
from weald.estimators.sklearn_private import HasMethods
from weald.estimators.tree import DecisionTreeRegressor
from weald.grow import losses
from weald.grow.boosting.loop import Booster, Recipe
from weald.grow.boosting.sheet import Lesson, MeanLosses
from weald.grow.deep.rules import Rules
from weald.grow.histogram.grower import HistogramRules
from weald.grow.losses import Loss
from weald.model.links import invert_link
from weald.predict.leaves import find_leaves
from weald.runtime.arrays import FloatMatrix, Floats
from weald.runtime.progress import progress

Monitor = Callable[[int, Any, dict[str, Any]], bool | None]
# Below leaves of this many rows on average, histograms cost more than the rows do and blur the cuts.
_ROWS_IN_A_BINNED_LEAF = 64


@with_parameters
class GradientBoosting(SplitSearch, Boosting):
    n_estimators: int = parameter(100, allows=[count_from(1)], means="The most rounds.")
    max_depth: int | None = 3
    init: Any = parameter(
        None,
        allows=[one_of("zero"), HasMethods(["fit", "predict"]), None],
        means="What the first round corrects: an estimator, 'zero', or None for the best constant.",
    )
    n_iter_no_change: int | None = parameter(
        None,
        allows=[count_from(1), None],
        means="Stop when a round's validation loss beats none of this many before it. None never stops early.",
    )
    validation_fraction: float = parameter(
        0.1, allows=[PROPER_FRACTION], means="The share of the rows set aside for early stopping."
    )
    tol: float = parameter(
        1e-4, allows=[number_from(0)], means="The least fall in validation loss that counts."
    )

    _attributes: ClassVar = {
        "n_estimators_": "The number of rounds.",
        "estimators_": "The trees, as an array of rounds by n_trees_per_iteration_.",
        "init_": "The estimator that the first round corrects.",
        "max_features_": "max_features as a count.",
        "train_score_": "The loss after each round, on the rows that it drew.",
        "oob_scores_": "With subsample below 1, the loss on the other rows.",
        "oob_score_": "The last of those.",
        "oob_improvement_": "How far each is below the one before.",
    }

    @property
    def n_estimators_(self) -> int:
        return self._count_rounds()

    @property
    def estimators_(self) -> NDArray[np.object_]:
        return self._view(self._members)

    def __len__(self) -> int:
        return self.n_estimators_

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __bool__(self) -> bool:
        return True

    @all_or_nothing
    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        monitor: Monitor | None = None,
    ) -> Self:
        """Grow the trees in turn. Rows of zero weight are absent.

        After each round, `monitor(round, estimator, details)` may stop the fit by returning true.
        """
        table = self._learn_table(X)
        lesson = whole_lesson(self._read_target(y, table.n_rows), read_weights(sample_weight, table.n_rows))
        loss, n_threads = self._loss(), self._count_threads()
        earlier, rounds = self._resume(loss, "n_estimators")
        if self.n_iter_no_change is not None:
            lesson = hold_out(lesson, self.validation_fraction, self.seed_, stratified=is_classifier(self))
        if earlier is None:
            baseline, start = self._fit_init(X, lesson, loss), None
        else:
            baseline, start = earlier.baseline, self._scores(X)
        data, rules = self._prepare(table, lesson, n_threads)
        recipe = Recipe(loss, rules, self.learning_rate, self.subsample, self.seed_, judges=True)
        booster = Booster(data, lesson, recipe, baseline, n_threads, self._init_scores(X, loss.link), start)
        history, before = [], dict(vars(self))
        recent = np.full(self.n_iter_no_change or 0, np.inf)
        # scikit-learn reports these two as the full squared error and the deviance.
        factor = 2 if loss.kind in (losses.SQUARED, losses.LOGISTIC) else 1

        def watch(n_done: int) -> bool:
            history.append(latest := MeanLosses(*(factor * mean for mean in booster.losses())))
            if n_done == rounds.start:
                return False
            advance(1)
            if monitor is not None:
                self.model_ = joined(earlier, booster)
                self._keep_history(history, before)
                details = {"i": n_done - 1, "X": X, "y": y, "raw_predictions": booster.scores.copy()}
                if monitor(n_done - 1, self, details | {"sample_weight": lesson.weights}):
                    return True
            if len(recent):
                has_stalled = not latest.validation + self.tol < recent.max()
                recent[(n_done - 1) % len(recent)] = latest.validation
                return has_stalled
            return False

        with progress(type(self).__name__, len(rounds), self.verbose) as advance:
            booster.run(rounds, watch)
        self.model_ = joined(earlier, booster)
        self._keep_history(history, before)
        return self

    def apply(self, X: TableLike) -> NDArray[np.int64]:
        """The node where each row ends: rows by rounds, and for a classifier by the trees of a round."""
        leaves = find_leaves(self._fitted_model(), self._read_table(X), self._count_threads())
        return leaves.reshape(len(leaves), -1, self.model_.n_slots) if is_classifier(self) else leaves

    def _loss(self) -> Loss:
        raise NotImplementedError

    def _constant_init(self) -> Any:
        raise NotImplementedError

    def _prepare(
        self, table: Table, lesson: Lesson, n_threads: int
    ) -> tuple[Keys | Bins, Rules | HistogramRules]:
        """Exact splits where the table is small or the trees are deep, and histograms elsewhere."""
        rows = np.flatnonzero(lesson.training)
        rules = self._search_rules(len(rows), table.n_columns, criterion="squared_error")
        self.max_features_ = rules.max_features
        is_deep = rules.most_leaves(len(rows)) * _ROWS_IN_A_BINNED_LEAF > len(rows)
        if len(rows) <= EXACT_ROWS or is_deep or rules.ccp_alpha:
            return prepare_keys(table, ranked=True, also_by_row=is_deep, n_threads=n_threads), rules
        edges = learn_edges(table, MAX_BINS, n_threads, rows)
        binned_rules = HistogramRules.least_squares(rules, table.n_columns)
        return bin_tables(edges, [table], n_threads, rows, binned_rules.fewest_cells), binned_rules

    def _fit_init(self, X: TableLike, lesson: Lesson, loss: Loss) -> Floats:
        """Fit `init_`. Returns the baseline, which stands for it if it is a constant."""
        self.init_: Any = self.init
        target, weights = lesson.target[lesson.training], lesson.of_training(lesson.weights)
        weighing = {} if weights is None else {"sample_weight": weights}
        if self.init is None:
            self.init_ = self._constant_init().fit(
                np.empty((len(target), 0)), self._answers(target), **weighing
            )
            self.init_is_constant_ = True
            return lesson.baseline(loss)
        self.init_is_constant_ = isinstance(self.init, str)
        if not self.init_is_constant_:
            rows = take_rows(
                as_indexable(X), None if lesson.training.all() else np.flatnonzero(lesson.training)
            )
            self.init_ = fit_member(
                "init", clone(self.init, safe=False), rows, self._answers(target), **weighing
            )
        return np.zeros(loss.n_slots)

    def _init_scores(self, X: TableLike, link: Any) -> FloatMatrix | None:
        if self.init_is_constant_:
            return None
        if not is_classifier(self):
            return np.asarray(self.init_.predict(X), np.float64).reshape(-1, 1)
        chances = class_probabilities(self.init_, X, self.classes_)
        return invert_link(link, np.pad(chances, ((0, 0), (0, chances.shape[1] == 1))))

    def _has_own_offsets(self) -> bool:
        return not self.init_is_constant_

    def _offsets(self, X: TableLike, table: Table, offset: ArrayLike | None) -> FloatMatrix | None:
        given, own = super()._offsets(X, table, offset), self._init_scores(X, self.model_.link)
        return own if given is None else given if own is None else own + given

    def _keep_history(self, history: list[MeanLosses], before: dict[str, Any]) -> None:
        """Add this fit's losses, of which the first is from before its first round, to those of earlier fits."""
        _, in_bag, out_of_bag, _ = np.array(history).T
        self.train_score_ = np.append(before.get("train_score_", ()), in_bag[1:])
        if self.subsample < 1 or "oob_scores_" in before:
            unscored = np.zeros(len(before.get("train_score_", ())))
            earlier_scores = before.get("oob_scores_", unscored)
            if "oob_scores_" in before:
                out_of_bag[0] = earlier_scores[-1]
            self.oob_scores_ = np.append(earlier_scores, out_of_bag[1:])
            self.oob_improvement_ = np.append(before.get("oob_improvement_", unscored), -np.diff(out_of_bag))
            self.oob_score_ = self.oob_scores_[-1]

    def _members(self) -> NDArray[np.object_]:
        shared = DecisionTreeRegressor._parameter_constraints.keys()
        template = DecisionTreeRegressor(
            **{k: v for k, v in self.get_params(deep=False).items() if k in shared}
        )
        members = [template._as_member(single_output(tree), self.schema_, self.seed_) for tree in self.model_]
        return np.fromiter(members, object).reshape(-1, self.model_.n_slots)


@with_parameters
class GradientBoostingClassifier(BoostingClassifier, GradientBoosting):
    """Shallow trees, each fitted to the errors of the chances that those before it give."""

    loss: str = parameter(
        "log_loss",
        allows=[one_of("log_loss", "exponential")],
        means="'log_loss', or for two classes 'exponential', which is AdaBoost's.",
    )

    def _loss(self) -> Loss:
        if self.loss == "log_loss":
            return Loss.of_labels(self.n_classes_)
        if self.n_classes_ > 2:
            raise ValueError(
                f"loss='exponential' is only suitable for two classes, but y has {self.n_classes_}. Use 'log_loss'."
            )
        return Loss(losses.EXPONENTIAL, "double_logistic")

    def _constant_init(self) -> Any:
        return DummyClassifier(strategy="prior")


@with_parameters
class GradientBoostingRegressor(BoostingRegressor, GradientBoosting):
    """Shallow trees, each fitted to the residuals of those before it."""

    loss: str = parameter(
        "squared_error",
        allows=[one_of("squared_error", "absolute_error", "huber", "quantile")],
        means="'squared_error', 'absolute_error', 'huber' which blends the two, or 'quantile'.",
    )
    alpha: float = parameter(
        0.9,
        allows=[PROPER_FRACTION],
        means="The quantile that loss='quantile' predicts, or the share of the residuals that 'huber' squares.",
    )

    def _loss(self) -> Loss:
        if self.loss in ("huber", "quantile"):
            return Loss(losses.HUBER if self.loss == "huber" else losses.QUANTILE, quantile=self.alpha)
        return Loss(losses.SQUARED if self.loss == "squared_error" else losses.ABSOLUTE)

    def _constant_init(self) -> Any:
        if self.loss == "squared_error":
            return DummyRegressor()
        return DummyRegressor(strategy="quantile", quantile=self.alpha if self.loss == "quantile" else 0.5)
