"""The public classes."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from weald.data.targets import read_weights
from weald.data.values import quote
from weald.estimators.auto.clock import Clock
from weald.estimators.auto.fitted import FoldBag, Questioner, link_for
from weald.estimators.auto.leaderboard import Leaderboard, tabulate
from weald.estimators.auto.planning import Material, plan_study
from weald.estimators.auto.portfolio import PORTFOLIO
from weald.estimators.auto.recipe import Recipe
from weald.estimators.auto.search import Search
from weald.estimators.auto.study import Study
from weald.estimators.auto.trials import Trainer
from weald.estimators.auto.user_members import UserMember
from weald.estimators.base import TableLike, Threaded, TreeEstimator, all_or_nothing, by_partition, draw_seeds
from weald.estimators.combining.budget import budget_of, limited_to, one_blas_thread
from weald.estimators.combining.combiner import read_lesson
from weald.estimators.combining.members import Rows, as_indexable, is_frozen, weighted_sum
from weald.estimators.combining.named import check_kind
from weald.estimators.limits import check_room_for_scores
from weald.estimators.parameters import count_from, number_above, one_of, parameter, with_parameters
from weald.estimators.scored import ClassifierMixin, RegressorMixin
from weald.estimators.sklearn_private import HasMethods
from weald.model.links import apply_link
from weald.predict.batches import in_batches
from weald.runtime.arrays import FloatMatrix, Floats
from weald.runtime.progress import progress

# A design is wider than its table, so rows are taken as if each had this many more cells.
_CELLS_OF_A_DESIGN = 256
_SECONDS_TO_REPORT_A_ROW = 30e-9


@with_parameters
class AutoEnsemble(Threaded, TreeEstimator):
    time_limit: float | None = parameter(
        60,
        allows=[number_above(0), None],
        means="The most seconds to take, not counting the first compilation. With None, the model depends on "
        "random_state alone.",
        kw_only=False,
    )
    scoring: Any = parameter(
        None,
        allows=[str, callable, None],
        means="What the blend is chosen by: a scikit-learn scorer or its name. None is log loss or RMSE.",
    )
    cv: Any = parameter(
        None,
        allows=[count_from(2), HasMethods(["split", "get_n_splits"]), list, tuple, None],
        means="The folds: a number, any splitter, or a list of splits. None takes up to 8, as the time allows, "
        "and one holdout if it is very short for the table.",
    )
    max_members: int | None = parameter(
        None, allows=[count_from(1), None], means="The most members to fit, besides the constant."
    )
    portfolio: str | None = parameter(
        "all",
        allows=[one_of("all", "trees"), None],
        means="The built-in members: 'all', None, or 'trees' for those that shap_values and to_onnx can take.",
    )
    estimators: Any = parameter(
        None,
        allows=[list, None],
        means="More members, from any library, as (name, estimator) pairs. They get X as it is, and their turn "
        "after the first built-in member.",
    )

    _splits_by_group = True
    _attributes: ClassVar = {
        "leaderboard_": "Each member's name, out-of-fold score (higher is better), weight and seconds, and a "
        "note if it failed or was skipped: a dict of columns that prints as a table.",
        "oof_predictions_": "The blend's out-of-fold probabilities or numbers. NaN for rows never held out.",
        "oof_score_": "Their score. Those rows chose the blend, so it flatters, by much on a few dozen rows.",
        "stop_reason_": "'time_limit', 'max_members', 'no_gain', 'interrupted', or the end of the 'portfolio'.",
        "member_names_": "The members in the blend.",
        "weights_": "Their weights, which add up to 1.",
        "estimators_": "Each of them as a model of its own.",
        "named_estimators_": "The same by name.",
    }

    @property
    def leaderboard_(self) -> Leaderboard:
        check_is_fitted(self)
        return Leaderboard(self.standings_)

    @property
    def estimators_(self) -> list[Self]:
        check_is_fitted(self)
        return [self._alone(name, bag) for name, bag in zip(self.member_names_, self.fold_bags_, strict=True)]

    @property
    def named_estimators_(self) -> Bunch:
        return Bunch(**{member.member_names_[0]: member for member in self.estimators_})

    def __sklearn_is_fitted__(self) -> bool:
        return "fold_bags_" in vars(self)

    @all_or_nothing
    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit members until the time is up or Ctrl-C is pressed, and blend them.

        Rows of zero weight are absent. No split parts the rows of one of the `groups`.
        """
        seconds = self.time_limit or math.inf
        clock, added, table = Clock(seconds), self._added_members(), self._learn_table(X)
        lesson = read_lesson(X, y, has_labels=is_classifier(self))
        if lesson.classes is not None:
            self.classes_: NDArray[Any] = lesson.classes
            check_room_for_scores(table.n_rows, len(self.classes_), n_copies=2)
        given = Material(lesson, table, read_weights(sample_weight, table.n_rows), groups)
        # Filled before the time is shared out: on millions of rows, fresh memory can take most of a second.
        shape = (table.n_rows,) if lesson.classes is None else (table.n_rows, len(lesson.classes))
        self.oof_predictions_ = np.full(shape, np.nan)
        seed = int(draw_seeds(self.random_state, 1)[0])
        study, rows = plan_study(given, self.cv, clock.left(), self._count_threads(), seed)
        clock = Clock(clock.left() - len(rows) * study.n_slots * _SECONDS_TO_REPORT_A_ROW)
        search = Search(
            Trainer(study, seed, self.n_jobs, self._must_refit(study)), self.scoring, clock, seconds
        )
        recipes = self._recipes(study, added)
        with limited_to(budget_of(self.n_jobs)), progress("Members, per cent", 100, self.verbose) as advance:
            search.run(recipes, self.max_members, advance)
        self._keep_blend(search, rows)
        return self

    def _added_members(self) -> list[Recipe]:
        pairs = self.estimators or []
        if not all(
            isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs
        ):
            raise ValueError(f"estimators must be a list of (name, estimator) pairs, not {pairs!r:.200}.")
        if self.portfolio == "trees" and pairs:
            raise ValueError(
                "portfolio='trees' promises SHAP and ONNX, so it takes no estimators. Use 'all'."
            )
        if self.portfolio is None and not pairs:
            raise ValueError("portfolio=None leaves no members. Give some as estimators, or use 'all'.")
        names = Counter(["constant", *(recipe.name for recipe in PORTFOLIO if self.portfolio), *dict(pairs)])
        names.update(name for name, count in Counter(name for name, _ in pairs).items() if count > 1)
        if taken := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"Other members already have the names {quote(taken)}. Rename those estimators.")
        for name, member in pairs:
            check_kind(f"Member {name!r}", member, is_classifier(self))
            if is_frozen(member):
                raise ValueError(
                    f"Member {name!r} is frozen, so it may have seen the rows that would judge it. Give it unfitted."
                )
        return [UserMember(name, member) for name, member in pairs]

    def _recipes(self, study: Study, added: list[Recipe]) -> list[Recipe]:
        if (study.target == study.target[0]).all():
            return []
        built_in = [
            recipe
            for recipe in PORTFOLIO
            if recipe.suits(study)
            and (self.portfolio == "all" or (self.portfolio and recipe.adds_up_as_trees(study)))
        ]
        return [*built_in[:1], *added, *built_in[1:]]

    def _must_refit(self, study: Study) -> bool:
        """Whether the user's splits keep some rows from every fold, as those in time order do with the latest."""
        if self.cv is None or isinstance(self.cv, Integral):
            return False
        is_learnt = np.zeros(study.table.n_rows, bool)
        for train, _ in study.splits:
            is_learnt[train] = True
        return not is_learnt.all()

    def _keep_blend(self, search: Search, rows: Rows) -> None:
        weights, selector = search.weigh()
        chosen = [trial for trial, weight in zip(search.fitted, weights, strict=True) if weight]
        self.member_names_: list[str] = [trial.recipe.name for trial in chosen]
        self.weights_: Floats = weights[weights > 0]
        self.fold_bags_: list[Any] = [trial.bag for trial in chosen]
        self.standings_ = tabulate(search.trials, dict(zip(self.member_names_, self.weights_, strict=True)))
        scores = weighted_sum((trial.scores for trial in chosen), self.weights_)
        self.oof_score_, self.stop_reason_ = selector.score(scores), search.stop_reason
        is_held_out = ~np.isnan(scores[:, 0])
        self.oof_predictions_[rows[is_held_out]] = self._predictions(scores[is_held_out])

    def _alone(self, name: str, bag: FoldBag) -> Self:
        member = copy.copy(self)
        member.member_names_, member.fold_bags_, member.weights_ = [name], [bag], np.ones(1)
        return member

    def _predictions(self, scores: FloatMatrix) -> NDArray[np.float64]:
        raise NotImplementedError

    @by_partition
    def _predict(self, X: TableLike, finish: Callable[[FloatMatrix], NDArray[Any]]) -> NDArray[Any]:
        check_is_fitted(self)
        with one_blas_thread:
            return in_batches(partial(self._predict_batch, finish), X, _CELLS_OF_A_DESIGN)

    def _predict_batch(self, finish: Callable[[FloatMatrix], NDArray[Any]], X: TableLike) -> NDArray[Any]:
        table, classes = self.schema_.read(X, type(self).__name__), getattr(self, "classes_", None)
        questioner = Questioner(as_indexable(X), table, classes, self._count_threads())
        return finish(
            weighted_sum(map(questioner.ask_bag, self.member_names_, self.fold_bags_), self.weights_)
        )


@with_parameters
class AutoEnsembleClassifier(ClassifierMixin, AutoEnsemble):
    """Fits boosters, forests and other models on a table as it is, and blends the log-odds of those that help."""

    _attributes: ClassVar = {"classes_": "The labels in order."}

    def decision_function(self, X: TableLike) -> NDArray[np.float64]:
        """The blend's scores: rows by classes, or with two classes the log-odds of the second."""
        return self._predict(X, lambda scores: scores[:, 0] if scores.shape[1] == 1 else scores)

    def predict(self, X: TableLike) -> NDArray[Any]:
        """The likeliest label of each row."""
        return self._predict(X, lambda scores: self.classes_[self._predictions(scores).argmax(axis=1)])

    def predict_proba(self, X: TableLike) -> FloatMatrix:
        """The probability of each class: rows by `classes_`."""
        return self._predict(X, self._predictions)

    def _predictions(self, scores: FloatMatrix) -> FloatMatrix:
        return apply_link(link_for(self.classes_), scores) if len(self.classes_) > 1 else np.ones_like(scores)


@with_parameters
class AutoEnsembleRegressor(RegressorMixin, AutoEnsemble):
    """Fits boosters, forests and other models on a table as it is, and blends those that help."""

    def predict(self, X: TableLike) -> Floats:
        """A number for each row."""
        return self._predict(X, self._predictions)

    def _predictions(self, scores: FloatMatrix) -> Floats:
        return scores[:, 0]
