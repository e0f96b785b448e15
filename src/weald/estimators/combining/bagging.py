"""Bagging: copies of one estimator, each fitted on its own draw of the rows and columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone, is_classifier
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if

from weald.data.targets import read_weights
from weald.estimators.bag_plans import leaves_rows_out, weighing
from weald.estimators.bagged import Bagged, BaggedClassifier, BaggedRegressor
from weald.estimators.base import TableLike, all_or_nothing, by_partition, predict_with, view_of
from weald.estimators.base_trees import as_own_tree, read_for_trees
from weald.estimators.combining.bag_members import (
    ask_on_bag,
    fit_on_bag,
    has_folds,
    is_quick,
    largest_batch,
    rows_given,
    takes_weights,
)
from weald.estimators.combining.combiner import Combiner, Lesson, is_routing, read_lesson
from weald.estimators.combining.folds import Candidate
from weald.estimators.combining.members import Rows, count_rows, is_frozen, is_pairwise, weighted_sum
from weald.estimators.combining.named import check_kind, passed_on
from weald.estimators.combining.workers import count_workers, in_order, runs_on_the_pool
from weald.estimators.growth import count_features
from weald.estimators.out_of_bag import Answers, mean_of_answers, rows_left_out
from weald.estimators.parameters import FRACTION, count_from, parameter, with_parameters
from weald.estimators.scored import ClassifierMixin, RegressorMixin
from weald.estimators.sklearn_private import HasMethods
from weald.estimators.supervised import squeeze_output
from weald.estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor, SingleTree
from weald.grow.bags import Bag, BagPlan, MemberBags, draw_columns
from weald.grow.forest import Forest
from weald.runtime.arrays import FloatMatrix, Floats, IntMatrix, Ints
from weald.runtime.progress import progress

Finish = Callable[[FloatMatrix], NDArray[Any]]


@with_parameters
class OneBase:
    estimator: Any = parameter(
        None,
        allows=[HasMethods(["fit", "predict"]), None],
        means="What each member is a copy of, from any library; by default a decision tree. A decision tree of "
        "weald's or scikit-learn's is grown as a forest is.",
        kw_only=False,
    )


@with_parameters
class Bagging(Combiner, Bagged, OneBase):
    """Trees are kept as a forest keeps them, in `model_` and `schema_`. Any other members are in `members_`."""

    n_estimators: int = parameter(10, allows=[count_from(1)], means="The number of members.", kw_only=False)
    max_samples: float | None = parameter(
        None,
        allows=[count_from(1), FRACTION, None],
        means="How many rows, or groups, each member draws: a count, a fraction of the total weight, or None "
        "for as many as there are.",
    )
    max_features: float = parameter(
        1.0,
        allows=[count_from(1), FRACTION],
        means="How many columns each member draws: a count or a fraction.",
    )
    bootstrap: bool = parameter(
        True, allows=["boolean"], means="Draw rows with replacement. Without it, this is called pasting."
    )
    bootstrap_features: bool = parameter(False, allows=["boolean"], means="Draw columns with replacement.")

    _default_tree: ClassVar[type[SingleTree]]
    _attributes: ClassVar = {"estimators_features_": "The columns that each member drew, and takes."}

    @all_or_nothing
    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the members. Weights are the rows' chances of being drawn. With `groups`, whole groups are."""
        base, params = self._base(), self._route("fit", "fit", fit_params)
        tree = self._checked_tree(base, params)
        if tree is None:
            params |= passed_on(base, {"groups": groups})
            self._fit_members(Candidate("", base, params), X, y, sample_weight, groups)
        else:
            self._grow_trees(tree, X, y, sample_weight, groups)
        return self

    @property
    def estimators_(self) -> Sequence[Any]:
        return view_of(self.model_, self._members) if hasattr(self, "model_") else self.members_

    def get_metadata_routing(self) -> MetadataRouter:
        """Each method passes metadata to the members' method that it calls."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        mapping.add(caller="decision_function", callee="decision_function")
        for caller in ("predict", "predict_proba", "predict_log_proba"):
            mapping.add(caller=caller, callee=self._member_method())
        return (
            MetadataRouter(owner=self)
            .add_self_request(self)
            .add(estimator=self._base(), method_mapping=mapping)
        )

    def _base(self) -> Any:
        return self._default_tree() if self.estimator is None else self.estimator

    def _checked_tree(self, base: Any, params: dict[str, Any]) -> SingleTree | None:
        """Check the base. Returns it as weald's tree, or None if it is to be fitted as any other member."""
        check_kind("The estimator", base, is_classifier(self) or None)
        if (wish := self._wish_for_rows_left_out()) and is_frozen(base):
            raise ValueError(
                f"A frozen estimator may have seen the rows that are out of bag. Unfreeze it, or drop {wish}."
            )
        # The forest engine has no use for routed metadata, so a tree that asks for some is fitted as any member.
        tree = as_own_tree(base) if is_classifier(base) == is_classifier(self) and not params else None
        if hasattr(self, "bags_") and hasattr(self, "model_") != (tree is not None):
            raise ValueError(
                f"warm_start=True cannot add {type(base).__name__} members to the {type(self.estimator_).__name__} "
                "ones of the last fit. Set warm_start=False."
            )
        return tree

    def _readers(self) -> list[Any]:
        return [as_own_tree(self._base()) or self._base()]

    def _member_method(self) -> str:
        return "predict"

    def _route(self, caller: str, callee: str, params: dict[str, Any]) -> dict[str, Any]:
        self._refuse_unrouted(params, caller)
        return (
            dict(process_routing(self, caller, **params)["estimator"][callee])
            if params and is_routing()
            else {}
        )

    def _plan(
        self, answers: NDArray[Any], weights: Floats | None, groups: Any
    ) -> tuple[BagPlan, Floats | None]:
        plan, carried = self._plan_bags(answers, weights, groups, by_chance=True)
        # Chances change nothing in a bag that takes every row.
        return plan, carried if leaves_rows_out(plan) or plan.strata is not None else weights

    def _draw_columns(self, seeds: Ints) -> IntMatrix | None:
        n_columns = getattr(self, "n_features_in_", 0)
        if not n_columns and (self.max_features != 1 or self.bootstrap_features):
            raise ValueError("max_features and bootstrap_features draw columns, but X has none to draw.")
        n_drawn = count_features(self.max_features, n_columns) if n_columns else 0
        subsets = draw_columns(seeds, n_columns, n_drawn, replace=self.bootstrap_features)
        self._keep_columns([np.arange(n_columns)] * len(seeds) if subsets is None else subsets)
        return subsets

    def _keep_columns(self, drawn: Iterable[Any]) -> None:
        self.estimators_features_: list[Ints] = [*getattr(self, "estimators_features_", []), *drawn]

    def _check_square(self, n_rows: int) -> None:
        if self.n_features_in_ != n_rows or self.max_features != 1 or self.bootstrap_features:
            raise ValueError(
                "With a precomputed kernel or distance, a member's columns are its rows. So X must be square, "
                f"and columns cannot be drawn; X has {n_rows} rows and {self.n_features_in_} features."
            )

    def _grow_trees(
        self, tree: SingleTree, X: TableLike, y: ArrayLike, sample_weight: Any, groups: Any
    ) -> None:
        reader, examples, weights = read_for_trees(
            self, tree, X, y, sample_weight, multi_output=not is_classifier(self)
        )
        # The tree's class weights scale the draws of a row, where sample weights are its chances.
        by_class = None if getattr(tree, "class_weight", None) is None else examples.weights
        if by_class is not None and not by_class.all():
            weights = np.sign(by_class) * (1 if weights is None else weights)
        plan, carried = self._plan(examples.answers, weights, groups)
        if by_class is not None:
            carried = by_class * (1 if carried is None else carried)
        seeds, rules = self._new_seeds(), reader._rules(examples, random_cuts=tree.splitter == "random")
        if (subsets := self._draw_columns(seeds)) is not None:
            rules = replace(rules, max_features=count_features(tree.max_features, subsets.shape[1]))
        forest = Forest(
            examples.target, rules, plan, seeds, column_subsets=subsets, **weighing(carried, plan)
        )
        self._add_trees(forest, examples.table, tree)
        self._judge(examples.table, examples.answers, weights, plan)

    def _fit_members(
        self, base: Candidate, X: TableLike, y: ArrayLike, sample_weight: Any, groups: Any
    ) -> None:
        lesson = self._read_for_members(X, y)
        weights = read_weights(sample_weight, len(lesson.y))
        plan, carried = self._plan(lesson.answers, weights, groups)
        seeds, members = self._new_seeds(), list(getattr(self, "members_", []))
        bag, weighs = Bag.following(plan), takes_weights(base.estimator)
        repeats_would_leak = not weighs and has_folds(base.estimator)

        def draw(seed: int) -> tuple[Rows, Rows]:
            rows, counts = bag.draw(seed)
            return rows.copy(), np.ones_like(counts) if repeats_would_leak else counts.copy()

        if is_pairwise(base.estimator):
            self._check_square(len(lesson.y))
            self._keep_columns(rows_given(*draw(seed), weighs) for seed in seeds)
        else:
            self._draw_columns(seeds)
        calls = (
            partial(
                fit_on_bag,
                base._replace(name=index),
                lesson,
                seed,
                *draw(seed),
                columns=self._columns_of(index),
                carried=carried,
                weighs=weighs,
            )
            for index, seed in enumerate(seeds, start=len(members))
        )
        batch = 1 if self.verbose else largest_batch(plan.n_rows)
        # weald's own members take turns, each with all the threads.
        n_at_once = 1 if runs_on_the_pool(base.estimator) else len(seeds)
        with progress(type(self).__name__, len(seeds), self.verbose) as advance:
            for member in in_order(calls, n_at_once, self.n_jobs, batch):
                members.append(member)
                advance(1)
        self.members_: list[Any] = members
        self.estimator_ = clone(base.estimator)
        self.bags_ = getattr(self, "bags_", MemberBags()).followed_by(plan, seeds)
        self._judge(lesson, lesson.answers, weights, plan)

    def _read_for_members(self, X: TableLike, y: ArrayLike) -> Lesson:
        if not hasattr(self, "members_"):
            return self._learn_lesson(X, y, multi_output=not is_classifier(self))
        lesson = read_lesson(
            self._read_table(X), y, has_labels=is_classifier(self), multi_output=not is_classifier(self)
        )
        return lesson.among(self.classes_) if is_classifier(self) else lesson

    def _columns_of(self, index: int) -> Rows | None:
        columns = self.estimators_features_[index]
        return None if np.array_equal(columns, np.arange(getattr(self, "n_features_in_", 0))) else columns

    def _ask_members(
        self, X: TableLike, method: str, classes: Any, params: Any = None, rows: Iterator[Ints] | None = None
    ) -> Iterator[FloatMatrix]:
        """What each member says of its `rows`, or of all."""
        members, n_rows = self.estimators_, count_rows(X)
        ask = partial(ask_on_bag, X=X, method=method, classes=classes, params=params or {})
        calls = (
            partial(ask, index, member, None if rows is None else next(rows), self._columns_of(index))
            for index, member in enumerate(members)
        )
        stays_here = count_workers(self.n_jobs) == 1 or runs_on_the_pool(self.estimator_)
        if stays_here or is_quick(
            partial(ask, 0, members[0], columns=self._columns_of(0)), n_rows, len(members)
        ):
            return in_order(calls, 1, self.n_jobs)
        return in_order(calls, len(members), self.n_jobs, largest_batch(n_rows))

    def _scores(
        self, X: TableLike, method: str, params: dict[str, Any], finish: Finish = np.asarray
    ) -> NDArray[Any]:
        if hasattr(self, "model_"):
            return predict_with(self, self.model_, X, finish)
        self._check_fitted()
        weights = getattr(self, "estimator_weights_", np.ones(len(self)))

        def answer(rows: TableLike) -> NDArray[Any]:
            answers = self._ask_members(rows, method, getattr(self, "classes_", None), params)
            return finish(weighted_sum(answers, weights) / weights.sum())

        # Parameters may speak of all the rows.
        return answer(self._read_table(X)) if params else self._in_batches(answer, X, 2)

    def _out_of_bag_answers(self, lesson: Lesson, method: str) -> Answers:
        def left_out() -> Iterator[Ints]:
            return (rows_left_out(rows, len(lesson.y)) for rows, _ in self.bags_)

        answers = self._ask_members(lesson.X, method, lesson.classes, rows=left_out())
        return zip(left_out(), answers, strict=True)

    def _out_of_bag_mean(self, data: Any) -> FloatMatrix:
        if not isinstance(data, Lesson):
            return super()._out_of_bag_mean(data)
        n_slots = data.answers.shape[1] if data.classes is None else len(data.classes)
        return mean_of_answers(self._out_of_bag_answers(data, self._question()), len(data.y), n_slots)

    def _question(self) -> str:
        """What `ask_member` is asked for."""
        return "predict"


@with_parameters
class BaggingClassifier(ClassifierMixin, Bagging, BaggedClassifier):
    """Copies of a classifier, each fitted on its own draw of the rows and columns."""

    _default_tree = DecisionTreeClassifier
    _attributes: ClassVar = {
        "classes_": "The labels in order.",
        "n_classes_": "The number of classes.",
        "combine_": "The rule of the last fit, which predictions follow.",
    }

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    @by_partition
    def predict(self, X: TableLike, **params: Any) -> NDArray[Any]:
        """The likeliest label of each row."""
        return self._shares(X, "predict", params, lambda shares: self.classes_[shares.argmax(axis=1)])

    @by_partition
    def predict_proba(self, X: TableLike, **params: Any) -> FloatMatrix:
        """The probability of each class. A member without probabilities gives all to the label that it predicts."""
        return self._shares(X, "predict_proba", params)

    @by_partition
    def predict_log_proba(self, X: TableLike, **params: Any) -> FloatMatrix:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return self._shares(X, "predict_log_proba", params, np.log)

    @available_if(lambda self: self._averages("decision_function"))
    @by_partition
    def decision_function(self, X: TableLike, **params: Any) -> FloatMatrix:
        """The mean of the members' decision functions, if they have one and do not vote."""
        params = self._route("decision_function", "decision_function", params)
        return squeeze_output(self._scores(X, "decision_function", params))

    def _shares(
        self, X: TableLike, caller: str, params: dict[str, Any], finish: Finish = np.asarray
    ) -> NDArray[Any]:
        return self._scores(
            X, self._question(), params and self._route(caller, self._member_method(), params), finish
        )

    def _question(self) -> str:
        return "predict_proba" if getattr(self, "combine_", self.combine) == "mean" else "vote"

    def _averages(self, method: str) -> bool:
        """Whether the members have the method and do not vote. A fit settles both."""
        return self._question() != "vote" and hasattr(getattr(self, "estimator_", self._base()), method)

    def _member_method(self) -> str:
        return "predict_proba" if self._averages("predict_proba") else "predict"

    def _weigh_members(
        self, data: Any, answers: NDArray[Any], weights: Floats | None, plan: BagPlan
    ) -> FloatMatrix | None:
        self.combine_ = self.combine
        return super()._weigh_members(data, answers, weights, plan)

    def _out_of_bag_votes(self, data: Any) -> Answers:
        if not isinstance(data, Lesson):
            return super()._out_of_bag_votes(data)
        return ((rows, votes.argmax(axis=1)) for rows, votes in self._out_of_bag_answers(data, "vote"))


@with_parameters
class BaggingRegressor(RegressorMixin, Bagging, BaggedRegressor):
    """The mean of copies of a regressor, each fitted on its own draw of the rows and columns."""

    _default_tree = DecisionTreeRegressor

    @by_partition
    def predict(self, X: TableLike, **params: Any) -> NDArray[np.float64]:
        """A number for each row, with a column for each output if there are several."""
        return squeeze_output(self._scores(X, "predict", self._route("predict", "predict", params)))
