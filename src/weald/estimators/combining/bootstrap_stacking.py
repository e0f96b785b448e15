"""Stacking by bootstrap: members are bagged on one part of the rows, and the final estimator learns on the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

from weald.data.targets import read_weights
from weald.estimators.bag_plans import Codes, read_groups
from weald.estimators.base import Seeded, TableLike, all_or_nothing, draw_seeds
from weald.estimators.combining.bagging import BaggingClassifier, BaggingRegressor, OneBase
from weald.estimators.combining.combiner import Lesson
from weald.estimators.combining.folds import Split, make_splits
from weald.estimators.combining.members import is_frozen, seed_member, take_rows
from weald.estimators.combining.meta_learner import FINAL, Stack, StackClassifier, StackRegressor
from weald.estimators.parameters import FRACTION, PROPER_FRACTION, count_from, parameter, with_parameters
from weald.estimators.sklearn_private import HasMethods
from weald.runtime.arrays import FloatMatrix, Floats


@with_parameters
class BootstrapStacking(Stack, Seeded, OneBase):
    n_estimators: int = parameter(10, allows=[count_from(1)], means="The number of members.")
    holdout: Any = parameter(
        0.5,
        allows=[PROPER_FRACTION, HasMethods(["split", "get_n_splits"])],
        means="The share of each class's rows, or of the groups, that is kept for the final estimator; or a "
        "splitter, whose last split is taken.",
    )
    max_samples: float | None = parameter(
        None,
        allows=[count_from(1), FRACTION, None],
        means="How many of the other rows each member draws: a count, a fraction, or None for as many as there are.",
    )

    _attributes: ClassVar = {
        "bagging_": "The members, as a fitted bagging ensemble.",
        "estimators_": "The members.",
        "member_rows_": "The rows of X that they drew from.",
    }
    __metadata_request__fit: ClassVar = {"groups": False}
    _splits_by_group = True

    @all_or_nothing
    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the members and the final estimator. With `groups`, no group is in both parts."""
        bagging_seed, split_seed, final_seed = draw_seeds(self.random_state, 3).tolist()
        bagging, final = self._new_bagging(bagging_seed), self._new_final()
        if is_frozen(bagging._base()):
            raise ValueError(
                "A frozen estimator cannot be fitted on bootstraps. Use stacking with cv='prefit'."
            )
        if self.random_state is not None:
            seed_member(final, final_seed)
        self.stack_method_ = [self._choose_method("estimator", bagging._base())] * self.n_estimators
        lesson = self._learn_lesson(X, y)
        weights, codes = read_weights(sample_weight, len(lesson.y)), read_groups(groups, len(lesson.y))
        self.member_rows_, final_rows = self._split(lesson, weights, codes, split_seed)
        X_drawn, y_drawn, weights_drawn, groups_drawn = (
            None if part is None else take_rows(part, self.member_rows_)
            for part in (lesson.X, lesson.y, weights, codes)
        )
        self.bagging_ = bagging.fit(X_drawn, y_drawn, weights_drawn, groups=groups_drawn)
        answers = self._ask_members(take_rows(lesson.X, final_rows))
        self._fit_final(final, answers, lesson, final_rows, {"sample_weight": weights, "groups": codes})
        return self

    @property
    def estimators_(self) -> Sequence[Any]:
        return self.bagging_.estimators_

    def get_metadata_routing(self) -> MetadataRouter:
        """`predict` passes metadata to the final estimator."""
        mapping = MethodMapping().add(caller="predict", callee="predict")
        return (
            MetadataRouter(owner=self)
            .add_self_request(self)
            .add(**{FINAL: self._final()}, method_mapping=mapping)
        )

    def _new_bagging(self, seed: int | None = None) -> Any:
        return (BaggingClassifier if isinstance(self, StackClassifier) else BaggingRegressor)(
            self.estimator,
            self.n_estimators,
            max_samples=self.max_samples,
            n_jobs=self.n_jobs,
            random_state=seed,
            verbose=self.verbose,
        )

    def _readers(self) -> list[Any]:
        return [self._new_bagging(), *[self._final()] * bool(self.passthrough)]

    def _split(self, lesson: Lesson, weights: Floats | None, groups: Codes | None, seed: int) -> Split:
        """The members' rows and the final estimator's."""
        if hasattr(self.holdout, "split"):
            return make_splits(self.holdout, lesson, groups)[-1]
        rows = np.arange(len(lesson.y)) if weights is None else np.flatnonzero(weights)
        if groups is not None:
            units = np.unique(groups[rows], return_inverse=True)[1]
            is_held = _hold_out(np.zeros(units.max() + 1, np.intp), self.holdout, seed)[units]
        else:
            strata = lesson.answers[rows, 0] if is_classifier(self) else np.zeros(len(rows), np.intp)
            is_held = _hold_out(strata, self.holdout, seed)
        if is_held.all():
            raise ValueError(
                f"Stacking needs rows for the members and others for the final estimator, but X has {len(rows)} "
                "sample(s), and only one to each class or one group in all."
            )
        return rows[~is_held], rows[is_held]

    def _member_names(self) -> list[str]:
        return [f"member{index}{'_' * (width > 1)}" for index, width in enumerate(self.member_widths_)]

    def _ask_members(self, X: TableLike) -> list[FloatMatrix]:
        return list(
            self.bagging_._ask_members(X, self.stack_method_[0], classes=getattr(self, "classes_", None))
        )


def _hold_out(strata: Codes, share: float, seed: int) -> Any:
    """A mask of a share of each stratum: at least one of its units, and not all unless it has just one."""
    order = np.lexsort((np.random.default_rng(seed).random(len(strata)), strata))
    sizes = np.bincount(strata)
    n_held = np.maximum(np.minimum(np.round(share * sizes), sizes - 1), 1)
    places = np.empty(len(strata), np.intp)
    places[order] = np.arange(len(strata)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return places < n_held[strata]


@with_parameters
class BootstrapStackingClassifier(StackClassifier, BootstrapStacking):
    """Copies of a classifier are bagged on one part of the rows, and the other part teaches how to combine them."""


@with_parameters
class BootstrapStackingRegressor(StackRegressor, BootstrapStacking):
    """Copies of a regressor are bagged on one part of the rows, and the other part teaches how to combine them."""
