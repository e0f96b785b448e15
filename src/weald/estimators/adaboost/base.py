"""The loop that both kinds of AdaBoost run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from weald.data.schema import Schema
from weald.data.table import Table
from weald.data.targets import read_weights
from weald.estimators.adaboost.learners import MemberLearner, Opinion, TreeLearner
from weald.estimators.base import (
    Seeded,
    TableLike,
    Threaded,
    all_or_nothing,
    draw_seeds,
    threads_for,
    view_of,
)
from weald.estimators.base_trees import as_own_tree, read_for_trees
from weald.estimators.combining.combiner import Combiner
from weald.estimators.combining.members import ask_member
from weald.estimators.combining.named import check_kind
from weald.estimators.ensemble import MemberSequence, tree_members
from weald.estimators.parameters import count_from, number_above, parameter, with_parameters
from weald.estimators.sklearn_private import HasMethods
from weald.estimators.tree import SingleTree
from weald.model.statistics import column_importances
from weald.model.trees import Combine, Trees
from weald.predict.scores import predict_scores
from weald.runtime.arrays import FloatMatrix, Floats, Ints
from weald.runtime.pool import raise_if_cancelled
from weald.runtime.progress import progress

EPSILON = float(np.finfo(np.float64).eps)


class Verdict(NamedTuple):
    """On a new member. Each row's weight is to be multiplied by its factor; None ends the boosting."""

    error: float
    weight: float
    factors: Floats | None = None


Referee = Callable[[Opinion, Floats], Verdict]
"""Judges a member's opinion under the rows' weights."""


@with_parameters
class AdaBoost(MemberSequence, Combiner, Seeded):
    """Trees are kept as a forest keeps them, in `model_` and `schema_`. Any other members are in `members_`."""

    estimator: Any = parameter(
        None,
        allows=[HasMethods(["fit", "predict"]), None],
        means="What each member is a copy of, from any library; by default a tree of depth 1 for labels and 3 "
        "for numbers. A decision tree of weald's or scikit-learn's is grown on data that is prepared once.",
        kw_only=False,
    )
    n_estimators: int = parameter(
        50,
        allows=[count_from(1)],
        means="The most members. A perfect member, or a useless one, ends it sooner.",
    )
    learning_rate: float = parameter(
        1.0,
        allows=[number_above(0, up_to=1e100)],
        means="How strongly each member changes the weights of the rows.",
    )
    n_jobs: int | None = parameter(
        None,
        allows=Threaded._parameter_constraints["n_jobs"],  # type: ignore[attr-defined]
        means="The threads that prepare the table for trees, and predict with them. None takes every core.",
    )

    _combine: ClassVar[Combine]
    _attributes: ClassVar = {
        "estimator_": "An unfitted estimator with the members' parameters.",
        "estimators_": "The members, as a read-only sequence of estimators.",
        "estimator_weights_": "Each member's say, and 0 for the rounds that were not run.",
        "estimator_errors_": "Each member's weighted error, and 1 for the rounds that were not run.",
        "feature_importances_": "The members' importances, averaged by their weights.",
    }

    @all_or_nothing
    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the members in turn. Rows of zero weight are absent."""
        base, seeds = self._base(), draw_seeds(self.random_state, self.n_estimators)
        check_kind("The estimator", base, is_classifier(self))
        self._remember_settings()
        if (tree := as_own_tree(base)) is not None:
            self._boost_trees(tree, X, y, sample_weight, seeds)
            return self
        self._check_base(base)
        lesson = self._learn_lesson(X, y)
        learner = MemberLearner(base, lesson, self._question(), resamples=not is_classifier(self))
        self._boost(learner, lesson.answers[:, 0], read_weights(sample_weight, len(lesson.y)), seeds)
        self.estimator_, self.members_ = clone(base), learner.members
        return self

    @property
    def estimators_(self) -> Sequence[Any]:
        return view_of(self.model_, self._tree_members) if hasattr(self, "model_") else self.members_

    @property
    def feature_importances_(self) -> Floats:
        check_is_fitted(self)
        if hasattr(self, "model_"):
            return column_importances(self.model_)
        return np.average(
            [member.feature_importances_ for member in self.members_], axis=0, weights=self._says()
        )

    def staged_predict(self, X: TableLike) -> Iterator[NDArray[Any]]:
        raise NotImplementedError

    def staged_score(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Iterator[float]:
        """`score` after each member."""
        metric = accuracy_score if is_classifier(self) else r2_score
        return (metric(y, stage, sample_weight=sample_weight) for stage in self.staged_predict(X))

    def _boost_trees(
        self, tree: SingleTree, X: TableLike, y: ArrayLike, sample_weight: Any, seeds: Ints
    ) -> None:
        self.schema_: Schema
        reader, examples, weights = read_for_trees(self, tree, X, y, sample_weight)
        resamples, n_threads = not is_classifier(self), threads_for(self.n_jobs)
        learner = TreeLearner(reader, examples, seeds, resamples=resamples, n_threads=n_threads)
        self._boost(learner, examples.answers[:, 0], weights, seeds)
        self.model_: Trees = replace(learner.finish(), tree_weights=self._says(), combine=self._combine)
        self.estimator_, self.seeds_ = tree, seeds[: len(self.model_)]

    def _boost(
        self, learner: TreeLearner | MemberLearner, answers: NDArray[Any], weights: Floats | None, seeds: Ints
    ) -> None:
        weights = np.ones(len(answers)) if weights is None else weights
        # No row that is present ever fades away altogether.
        floor = EPSILON * (weights > 0)
        judge = self._referee(answers, weights > 0)
        self.estimator_weights_, self.estimator_errors_ = np.zeros(len(seeds)), np.ones(len(seeds))
        with progress(type(self).__name__, len(seeds), self.verbose) as advance:
            for index, seed in enumerate(seeds.tolist()):
                raise_if_cancelled()
                weights = np.maximum(weights / weights.sum(), floor)
                verdict = judge(learner.learn(seed, weights), weights)
                if verdict.weight == 0 and index:
                    break
                learner.keep()
                # A useless first member is still the best answer there is, as on a constant table.
                self.estimator_weights_[index], self.estimator_errors_[index] = (
                    verdict.weight or 1,
                    verdict.error,
                )
                advance(1)
                if verdict.factors is None:
                    break
                weights *= verdict.factors

    def _says(self) -> Floats:
        """The weights of the members that there are."""
        return self.estimator_weights_[self.estimator_weights_ > 0]

    def _tree_members(self) -> Sequence[SingleTree]:
        return tree_members(
            self.model_, self.schema_, self.estimator_, self.seeds_, getattr(self, "classes_", None)
        )

    def _read_for_trees(self, X: TableLike) -> Table:
        return self.schema_.read(X, type(self).__name__)

    def _ask_each(self, X: TableLike) -> Iterator[FloatMatrix]:
        """What each member in turn answers to `_question`, or for trees their values."""
        check_is_fitted(self)
        if hasattr(self, "model_"):
            table, n_threads = self._read_for_trees(X), threads_for(self.n_jobs)
            return (predict_scores(member.model_, table, n_threads) for member in self.estimators_)
        X, classes = self._read_table(X), getattr(self, "classes_", None)
        return (ask_member(*numbered, X, self._question(), classes) for numbered in enumerate(self.members_))

    def _base(self) -> Any:
        raise NotImplementedError

    def _readers(self) -> list[Any]:
        return [as_own_tree(self._base()) or self._base()]

    def _remember_settings(self) -> None:
        """Keep what predictions depend on, which `set_params` must not change under a fitted model."""

    def _check_base(self, base: Any) -> None:
        pass

    def _question(self) -> str:
        return "predict"

    def _referee(self, answers: NDArray[Any], is_present: NDArray[np.bool_]) -> Referee:
        raise NotImplementedError
