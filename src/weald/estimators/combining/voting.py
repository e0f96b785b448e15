"""Voting: every member is fitted on all rows, and their answers are averaged."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.metaestimators import available_if

from weald.data.values import quote
from weald.estimators.base import TableLike, all_or_nothing, by_partition
from weald.estimators.combining.blending import learn_weights
from weald.estimators.combining.budget import budget_of, limited_to
from weald.estimators.combining.combiner import Lesson, read_lesson
from weald.estimators.combining.folds import Candidate, fit_with_folds, make_splits
from weald.estimators.combining.members import as_columns, ask_member, is_frozen, one_hot, weighted_sum
from weald.estimators.combining.named import NamedEnsemble, splits_by_group
from weald.estimators.combining.scoring import Scoring, read_scorer
from weald.estimators.parameters import one_of, parameter, with_parameters
from weald.estimators.scored import ClassifierMixin, RegressorMixin
from weald.estimators.sklearn_private import check_feature_names_in
from weald.runtime.arrays import FloatMatrix, Floats

# With so many bootstraps, one row in a million is in them all.
_ENOUGH_BAGS = 30


@with_parameters
class Voting(NamedEnsemble):
    weights: Any = parameter(
        None,
        allows=["array-like", one_of("oob", "greedy"), None],
        means="Each member's say, or how to learn it: 'oob' for its out-of-bag score, or out-of-fold if it has "
        "none, and 'greedy' for forward selection with replacement on out-of-fold predictions.",
    )
    scoring: Scoring | None = parameter(
        None,
        allows=[str, callable, None],
        means="The score that learned weights go by. By default 'oob' takes accuracy or R², and 'greedy' log "
        "loss, squared error, or accuracy in a hard vote. Under 'oob', a loss gives its inverse as the weight.",
    )
    cv: Any = parameter(
        None,
        allows=["cv_object"],
        means="The folds for learned weights: a number, a splitter, or None for 5.",
    )
    verbose: int = False

    _attributes: ClassVar = {"weights_": "The weight of each of estimators_, given or learned."}

    @all_or_nothing
    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        *,
        X_holdout: TableLike = None,
        y_holdout: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the members. `fit_params` are `sample_weight`, `groups` for the folds, or routed metadata.

        Learned weights come from `X_holdout` and `y_holdout`, if given, in place of folds.
        """
        members = self._check_members()
        if self.scoring is not None:
            read_scorer(self.scoring)
        lesson = self._admit(members, self._learn_lesson(X, y))
        params, groups = self._route(fit_params, len(lesson.y))
        candidates = [Candidate(name, member, params[name]) for name, member in members]
        if (X_holdout is None) != (y_holdout is None):
            raise ValueError("X_holdout and y_holdout go together, but only one of them was given.")
        if not isinstance(self.weights, str):
            uses_groups = self._splits_by_group or any("groups" in each for each in params.values())
            if X_holdout is not None or (groups is not None and not uses_groups):
                given = "groups are" if X_holdout is None else "X_holdout is"
                raise ValueError(f"{given} for learning weights, so set weights='oob' or weights='greedy'.")
            self._given_weights()
            self._fit_members(candidates, lesson)
        elif X_holdout is None:
            scores = self._fit_and_cross_predict(candidates, lesson, groups)
            self.learned_weights_ = self._learn_weights(scores, lesson, fit_params.get("sample_weight"))
        else:
            holdout = self._read_holdout(X_holdout, y_holdout)
            self._fit_members(candidates, lesson)
            self.learned_weights_ = self._learn_weights(
                list(self._ask(holdout.X, self._method)), holdout, None
            )
        return self

    @property
    def weights_(self) -> Floats:
        # Given weights are read afresh, so that others can be tried without fitting again.
        self._check_fitted()
        if not isinstance(self.weights, str):
            return self._given_weights()
        if not hasattr(self, "learned_weights_"):
            raise NotFittedError(
                f"weights={self.weights!r} was set after the last fit. Fit again to learn them."
            )
        return self.learned_weights_

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """The names of the columns of `transform`."""
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}_{name}" for name in self._names_for(input_features)], object)

    def get_metadata_routing(self) -> MetadataRouter:
        """`fit` passes metadata to the members and the splitter that request it."""
        return super().get_metadata_routing().add_self_request(self)

    @property
    def _method(self) -> str:
        """What `ask_member` is asked for."""
        return "predict"

    @property
    def _splits_by_group(self) -> bool:
        return isinstance(self.weights, str) or any(map(splits_by_group, self._readers()))

    def _admit(self, members: list[tuple[str, Any]], lesson: Lesson) -> Lesson:
        return lesson

    def _given_weights(self) -> Floats:
        """Matched by name to the members of the last fit, whatever has been dropped or moved since."""
        if self.weights is None:
            return np.ones(len(self.member_names_))
        given = np.asarray(self.weights)
        if given.shape != (len(self.estimators),):
            raise ValueError(
                f"Number of `estimators` and weights must be equal, but there are {len(self.estimators)} "
                f"estimators and weights has shape {given.shape}."
            )
        by_name = dict(zip(self.named_estimators, given.tolist(), strict=True))
        if gone := [name for name in self.member_names_ if name not in by_name]:
            raise NotFittedError(f"The fitted members {quote(gone)} are no longer in estimators. Fit again.")
        weights = np.array([by_name[name] for name in self.member_names_], np.float64)
        lowest = -np.inf if self._method == "predict" else 0
        if not (np.isfinite(weights).all() and weights.sum() > 0 and weights.min() >= lowest):
            raise ValueError(
                f"weights={self.weights!r} must be finite and add up to more than zero over the members that "
                "are not dropped. In a classifier, none may be negative."
            )
        return weights

    def _fit_members(self, candidates: list[Candidate], lesson: Lesson, splits: Any = ()) -> list[Any]:
        self.estimators_, scores = fit_with_folds(
            candidates, lesson, splits, n_jobs=self.n_jobs, verbose=self.verbose
        )
        return scores

    def _fit_and_cross_predict(self, candidates: list[Candidate], lesson: Lesson, groups: Any) -> list[Any]:
        if frozen := [each.name for each in candidates if is_frozen(each.estimator)]:
            raise ValueError(
                f"weights={self.weights!r} cannot refit the frozen members {quote(frozen)} in folds. Pass "
                "held-out rows that no member has seen: fit(X, y, X_holdout=..., y_holdout=...)."
            )
        # Bags are drawn at random, so they would mix the rows that groups or a splitter keep apart.
        trusts_bags = self.weights == "oob" and groups is None and isinstance(self.cv, int | None)
        for index, each in enumerate(candidates):
            bagged = _scoring_out_of_bag(each.estimator) if trusts_bags else None
            candidates[index] = each._replace(
                **({"method": self._method} if bagged is None else {"estimator": bagged})
            )
        splits = make_splits(self.cv, lesson, groups) if any(each.method for each in candidates) else ()
        scores = self._fit_members(candidates, lesson, splits)
        return [
            self._out_of_bag(member) if own is None else own
            for member, own in zip(self.estimators_, scores, strict=True)
        ]

    def _out_of_bag(self, member: Any) -> FloatMatrix:
        return as_columns(member.oob_prediction_)

    def _read_holdout(self, X: TableLike, y: Any) -> Lesson:
        return read_lesson(self._read_table(X), y, has_labels=False)

    def _learn_weights(self, scores: list[FloatMatrix], lesson: Lesson, row_weights: Floats | None) -> Floats:
        return learn_weights(
            scores, lesson, self.weights, self.scoring, row_weights, is_hard=self._method == "vote"
        )

    def _ask(self, X: TableLike, method: str, weights: Floats | None = None) -> Iterator[FloatMatrix]:
        """Each member's answer, but for those whose weight is zero."""
        budget, classes = budget_of(self.n_jobs), getattr(self, "classes_", None)
        for index, (name, member) in enumerate(zip(self.member_names_, self.estimators_, strict=True)):
            if weights is None or weights[index]:
                with limited_to(budget):
                    answer = ask_member(name, member, X, method, classes)
                yield answer

    def _vote(self, X: TableLike, finish: Callable[[FloatMatrix, float], NDArray[Any]]) -> NDArray[Any]:
        """`finish` the weighted sum of the members' answers, given the sum of the weights."""
        weights = self.weights_

        def answer(rows: TableLike) -> NDArray[Any]:
            total = weighted_sum(self._ask(rows, self._method, weights), weights[weights != 0])
            return finish(total, weights.sum())

        return self._in_batches(answer, X, 2)

    def _tabulate(self, X: TableLike, method: str, join: Callable[..., NDArray[Any]]) -> NDArray[Any]:
        """`join` the members' answers, side by side."""
        self._check_fitted()
        return self._in_batches(lambda rows: join(list(self._ask(rows, method))), X, len(self.estimators_))

    def _names_for(self, input_features: ArrayLike | None) -> list[str]:
        self._check_fitted()
        check_feature_names_in(self, input_features, generate_names=False)
        return self.member_names_


def _scoring_out_of_bag(member: Any) -> Any:
    """The member set to score itself out of bag, or None if it cannot."""
    settings = member.get_params(deep=False)
    if settings.get("oob_score"):
        return member
    if (
        "oob_score" in settings
        and settings.get("bootstrap")
        and settings.get("n_estimators", 0) >= _ENOUGH_BAGS
    ):
        return clone(member).set_params(oob_score=True)
    return None


@with_parameters
class VotingClassifier(ClassifierMixin, Voting):
    """The class that most members predict, or that has the highest mean probability."""

    voting: str = parameter(
        "hard",
        allows=[one_of("hard", "soft")],
        means="Count the members' labels ('hard') or average their probabilities ('soft'). A tie goes to the "
        "first class.",
    )
    flatten_transform: bool = parameter(
        True,
        allows=["boolean"],
        means="In a soft vote, transform gives one matrix. If False, it gives members by rows by classes.",
    )

    _attributes: ClassVar = {
        "classes_": "The labels in order, with any that only a frozen member knows.",
        "le_": "A LabelEncoder for them.",
    }

    @property
    def le_(self) -> LabelEncoder:
        return LabelEncoder().fit(self.classes_)

    @by_partition
    def predict(self, X: TableLike) -> NDArray[Any]:
        """The label that wins the vote."""
        return self._vote(X, lambda total, _: self.classes_[total.argmax(axis=1)])

    @available_if(lambda self: self.voting != "hard")
    @by_partition
    def predict_proba(self, X: TableLike) -> FloatMatrix:
        """The weighted mean of the members' probabilities. Only a soft vote has it."""
        return self._vote(X, np.divide)

    @by_partition
    def transform(self, X: TableLike) -> NDArray[Any]:
        """Each member's probabilities, or in a hard vote its label, as a position in `classes_`."""
        if self.voting == "hard":
            return self._tabulate(X, "predict", lambda answers: np.hstack(answers).astype(np.intp))
        if self.flatten_transform:
            return self._tabulate(X, "predict_proba", np.hstack)
        return self._tabulate(X, "predict_proba", partial(np.stack, axis=1)).swapaxes(0, 1)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    @property
    def _method(self) -> str:
        return "vote" if self.voting == "hard" else "predict_proba"

    def _admit(self, members: list[tuple[str, Any]], lesson: Lesson) -> Lesson:
        for name, member in members:
            if self.voting == "soft" and not hasattr(member, "predict_proba"):
                raise ValueError(
                    f"voting='soft' needs probabilities, but member {name!r} ({type(member).__name__}) has no "
                    "predict_proba. Wrap it in CalibratedClassifierCV, or set voting='hard'."
                )
            if hasattr(member, "classes_") and is_frozen(member):
                self.classes_ = _with_classes_of(name, np.asarray(member.classes_), self.classes_)
        return lesson.among(self.classes_)

    def _out_of_bag(self, member: Any) -> FloatMatrix:
        shares = member.oob_decision_function_
        is_scored = shares.sum(axis=1, keepdims=True) > 0
        scores = one_hot(shares.argmax(axis=1), shares.shape[1]) if self.voting == "hard" else shares
        return np.where(is_scored, scores, np.nan)

    def _read_holdout(self, X: TableLike, y: Any) -> Lesson:
        return read_lesson(self._read_table(X), y, has_labels=True).among(self.classes_)

    def _names_for(self, input_features: ArrayLike | None) -> list[str]:
        names = super()._names_for(input_features)
        if self.voting == "hard":
            return names
        if not self.flatten_transform:
            raise ValueError("get_feature_names_out needs flatten_transform=True in a soft vote.")
        return [f"{name}{code}" for name in names for code in range(len(self.classes_))]


def _with_classes_of(name: str, known: NDArray[Any], classes: NDArray[Any]) -> NDArray[Any]:
    theirs, ours = set(known.tolist()), set(classes.tolist())
    if not theirs & ours:
        raise ValueError(
            f"The frozen member {name!r} predicts {quote(known.tolist())}, but the labels are "
            f"{quote(classes.tolist())}. Members must be fitted on the same labels."
        )
    return classes if theirs <= ours else np.union1d(classes, known)


@with_parameters
class VotingRegressor(RegressorMixin, Voting):
    """The weighted mean of the members' predictions."""

    @by_partition
    def predict(self, X: TableLike) -> Floats:
        """The weighted mean of the members' predictions."""
        return self._vote(X, np.divide)[:, 0]

    @by_partition
    def transform(self, X: TableLike) -> FloatMatrix:
        """Rows by members: what each predicts."""
        return self._tabulate(X, "predict", np.hstack)
