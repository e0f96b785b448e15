"""Stacking: a final estimator learns from the members' out-of-fold predictions."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import check_is_fitted

from weald.data.values import quote
from weald.estimators.base import TableLike, all_or_nothing
from weald.estimators.combining.budget import budget_of, limited_to
from weald.estimators.combining.combiner import Lesson
from weald.estimators.combining.folds import Candidate, fit_with_folds, make_splits
from weald.estimators.combining.members import ask_member, blaming, is_frozen
from weald.estimators.combining.meta_learner import FINAL, Stack, StackClassifier, StackRegressor
from weald.estimators.combining.named import NamedEnsemble
from weald.estimators.parameters import one_of, parameter, with_parameters
from weald.estimators.sklearn_private import VisualBlock
from weald.runtime.arrays import FloatMatrix


@with_parameters
class Stacking(Stack, NamedEnsemble):
    cv: Any = parameter(
        None,
        allows=["cv_object", one_of("prefit")],
        means="The folds: a number, None for 5, any splitter, or a list of splits. With 'prefit' the members "
        "are already fitted, and X must be rows that they have not seen.",
    )

    _splits_by_group = True

    @all_or_nothing
    def fit(self, X: TableLike, y: ArrayLike, **fit_params: Any) -> Self:
        """Fit the members and the final estimator.

        `fit_params` are `sample_weight`, `groups` for the folds, or routed metadata.
        """
        members, final = self._check_members(any_kind=is_classifier(self)), self._new_final()
        self.stack_method_ = [self._choose_method(name, member) for name, member in members]
        lesson = self._learn_lesson(X, y, multi_output=is_classifier(self))
        if isinstance(lesson.classes, list) and max(map(len, lesson.classes)) > 2:
            raise ValueError("With several columns, y must say yes or no in each, but one has more classes.")
        params, groups = self._route(fit_params, len(lesson.y))
        if isinstance(self.cv, str):
            self._adopt(members)
            self._fit_final(final, self._ask_members(lesson.X), lesson, None, fit_params)
            return self
        answers = self._fit_and_cross_predict(members, params, lesson, groups)
        rows = np.flatnonzero(~np.isnan(answers[0][:, 0]))
        self._fit_final(final, [answer[rows] for answer in answers], lesson, rows, fit_params)
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """`fit` passes metadata to the members and the splitter, and `predict` to the final estimator."""
        mapping = MethodMapping().add(caller="predict", callee="predict")
        return super().get_metadata_routing().add(**{FINAL: self._final()}, method_mapping=mapping)

    def _adopt(self, members: list[tuple[str, Any]]) -> None:
        for name, member in members:
            with blaming(name, member):
                check_is_fitted(member)
        self.estimators_ = [member for _, member in members]

    def _fit_and_cross_predict(
        self, members: list[tuple[str, Any]], params: dict[str, Any], lesson: Lesson, groups: Any
    ) -> list[Any]:
        if frozen := [name for name, member in members if is_frozen(member)]:
            raise ValueError(
                f"The frozen members {quote(frozen)} cannot be refitted in folds, so they may have seen the rows "
                "that they predict. Set cv='prefit', and fit the stack on rows that no member has seen."
            )
        candidates = [
            Candidate(name, member, params[name], method)
            for (name, member), method in zip(members, self.stack_method_, strict=True)
        ]
        self.estimators_, answers = fit_with_folds(
            candidates, lesson, make_splits(self.cv, lesson, groups), n_jobs=self.n_jobs, verbose=self.verbose
        )
        return answers

    def _member_names(self) -> list[str]:
        return self.member_names_

    def _ask_members(self, X: TableLike) -> list[FloatMatrix]:
        members = zip(self.member_names_, self.estimators_, self.stack_method_, strict=True)
        with limited_to(budget_of(self.n_jobs)):
            return [
                ask_member(name, member, X, method, self._classes_for(member))
                for name, member, method in members
            ]

    def _classes_for(self, member: Any) -> Any:
        """A member fitted earlier may know labels that y lacks, and then keeps its own columns."""
        classes, known = getattr(self, "classes_", None), getattr(member, "classes_", None)
        if not isinstance(classes, np.ndarray) or not isinstance(known, np.ndarray):
            return classes
        return classes if set(known.tolist()) <= set(classes.tolist()) else np.sort(known)

    def _sk_visual_block_(self) -> Any:
        members = super()._sk_visual_block_()
        members.dash_wrapped = False
        final = VisualBlock("parallel", [self._final()], names=[FINAL], dash_wrapped=False)
        return VisualBlock("serial", (members, final), dash_wrapped=False)


@with_parameters
class StackingClassifier(StackClassifier, Stacking):
    """A classifier that learns how to combine its members, from their predictions for rows they have not seen."""


@with_parameters
class StackingRegressor(StackRegressor, Stacking):
    """A regressor that learns how to combine its members, from their predictions for rows they have not seen."""
