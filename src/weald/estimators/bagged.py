"""What forests and bagging share: how bags are drawn, how members are combined, and out-of-bag scores."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import r2_score

from weald.estimators.bag_plans import Codes, leaves_rows_out, plan_bags, presence, read_groups
from weald.estimators.base import threads_for
from weald.estimators.ensemble import Ensemble
from weald.estimators.limits import check_room_for_scores
from weald.estimators.out_of_bag import Answers, mean_of_trees, votes_of_trees, weigh_by_accuracy
from weald.estimators.parameters import one_of, parameter, with_parameters
from weald.estimators.supervised import squeeze_output
from weald.grow.bags import BagPlan
from weald.runtime.arrays import FloatMatrix, Floats


@with_parameters
class Bagged(Ensemble):
    """`answers` are label codes or numbers, a column for each output. `data` is what the members read."""

    oob_score: bool | Callable[..., float] = parameter(
        False,
        allows=["boolean", callable],
        means="Score each row with the members that never drew it: by accuracy or R², or by a function of the "
        "true and predicted values, which gets labels as their positions in classes_.",
    )

    if TYPE_CHECKING:
        bootstrap: bool = True
        max_samples: float | None = None

    _attributes: ClassVar = {"oob_score_": "The out-of-bag score, if asked for."}
    # Groups that are routed to a splitter are not meant for the bags, unless the user says so.
    __metadata_request__fit: ClassVar = {"groups": False}

    def _plan_bags(
        self, answers: NDArray[Any], weights: Floats | None, groups: Any, *, by_chance: bool
    ) -> tuple[BagPlan, Floats | None]:
        """The plan, and the weights that members must carry, because they could not become chances."""
        by_chance = by_chance and groups is None
        plan = plan_bags(
            len(answers),
            self.max_samples,
            replace=self.bootstrap,
            chances=weights if by_chance else presence(weights),
            strata=self._strata(answers),
            groups=read_groups(groups, len(answers)),
        )
        if wish := self._wish_for_rows_left_out():
            self._check_rows_left_out(wish, plan)
            check_room_for_scores(len(answers), len(getattr(self, "classes_", ())))
        return plan, None if by_chance else weights

    def _strata(self, answers: NDArray[Any]) -> Codes | None:
        return None

    def _wish_for_rows_left_out(self) -> str | None:
        return f"oob_score={self.oob_score!r}" if self.oob_score else None

    def _check_rows_left_out(self, wish: str, plan: BagPlan) -> None:
        if not leaves_rows_out(plan):
            rows = "every row" if plan.strata is None else "every row of the rarest class"
            raise ValueError(f"{wish} needs bootstrap=True: with these settings, each member gets {rows}.")
        for earlier, _ in self.bags_.stages if hasattr(self, "bags_") else ():
            if earlier.n_rows != plan.n_rows:
                raise ValueError(
                    f"Out-of-bag scores need the rows that the members were fitted on, but some were fitted on "
                    f"{earlier.n_rows} rows and X has {plan.n_rows}. Drop {wish} to warm start on other rows."
                )
            if plan.groups is not None and not np.array_equal(plan.groups, cast(Any, earlier.groups)):
                raise ValueError(
                    "Out-of-bag scores by group need members that drew those groups whole, but the last fit had "
                    f"other groups or none. Set warm_start=False, or drop {wish}."
                )

    def _judge(self, data: Any, answers: NDArray[Any], weights: Floats | None, plan: BagPlan) -> None:
        """Settle how the members combine, and score them out of bag."""
        # After a warm start, the last fit's scores would describe another model.
        for name in ("oob_score_", "oob_decision_function_", "oob_prediction_"):
            self.__dict__.pop(name, None)
        scores = self._weigh_members(data, answers, weights, plan)
        if not self.oob_score:
            return
        scores = self._out_of_bag_mean(data) if scores is None else scores
        if n_unscored := np.count_nonzero(is_unscored := np.isnan(scores[:, 0])):
            warnings.warn(
                f"{n_unscored} of {len(scores)} rows are in every bag, so they do not have OOB scores: theirs "
                "are NaN, and oob_score_ covers the rest. More members would leave every row out.",
                stacklevel=4,
            )
        is_scored = ~is_unscored & (weights is None or weights > 0)
        predictions = squeeze_output(self._keep_out_of_bag(scores)[is_scored])
        metric = self.oob_score if callable(self.oob_score) else self._default_metric
        self.oob_score_ = (
            metric(squeeze_output(answers[is_scored]), predictions) if is_scored.any() else np.nan
        )

    def _weigh_members(
        self, data: Any, answers: NDArray[Any], weights: Floats | None, plan: BagPlan
    ) -> FloatMatrix | None:
        """Returns the out-of-bag scores, if they come of it."""
        return None

    def _out_of_bag_mean(self, data: Any) -> FloatMatrix:
        return mean_of_trees(self.model_, self.bags_, data, threads_for(self.n_jobs))

    def _keep_out_of_bag(self, scores: FloatMatrix) -> NDArray[Any]:
        """Store the out-of-bag scores, and return the predictions that they make."""
        raise NotImplementedError

    @staticmethod
    def _default_metric(answers: NDArray[Any], predictions: NDArray[Any]) -> float:
        raise NotImplementedError


@with_parameters
class BaggedClassifier(Bagged):
    combine: str = parameter(
        "mean",
        allows=[one_of("mean", "majority", "oob_weighted")],
        means="The 'mean' of the members' probabilities, a 'majority' of their votes, or votes weighted by each "
        "member's out-of-bag accuracy ('oob_weighted'). With votes, the probabilities are shares of the vote.",
    )
    balanced_bags: bool = parameter(
        False,
        allows=["boolean"],
        means="Draw equally many rows from each class: as many as the rarest has, a fraction max_samples of "
        "that, or a count max_samples in all.",
    )

    _attributes: ClassVar = {
        "estimator_weights_": "Each member's say: its out-of-bag accuracy under 'oob_weighted', or else 1.",
        "oob_decision_function_": "Out-of-bag probabilities: rows by classes, and by outputs if there are "
        "several. NaN for a row that every member drew.",
    }

    def _strata(self, answers: NDArray[Any]) -> Codes | None:
        if answers.shape[1] > 1 and (self.balanced_bags or self.combine != "mean"):
            wish = "balanced_bags=True" if self.balanced_bags else f"combine={self.combine!r}"
            raise ValueError(f"{wish} needs one output, but y has {answers.shape[1]}.")
        return answers[:, 0] if self.balanced_bags else None

    def _wish_for_rows_left_out(self) -> str | None:
        is_weighted = self.combine == "oob_weighted"
        return "combine='oob_weighted'" if is_weighted else super()._wish_for_rows_left_out()

    def _weigh_members(
        self, data: Any, answers: NDArray[Any], weights: Floats | None, plan: BagPlan
    ) -> FloatMatrix | None:
        self.classes_: Any
        self.estimator_weights_, scores = np.ones(self.n_estimators), None
        if self.combine == "oob_weighted":
            self.estimator_weights_, scores = weigh_by_accuracy(
                self._out_of_bag_votes(data), answers[:, 0], len(self.classes_), weights, plan.groups
            )
        if hasattr(self, "model_"):
            rule: Any = "mean" if self.combine == "mean" else "vote"
            self.model_ = replace(self.model_, combine=rule, tree_weights=self.estimator_weights_)
        return scores

    def _out_of_bag_votes(self, data: Any) -> Answers:
        return votes_of_trees(self.model_, self.bags_, data, threads_for(self.n_jobs))

    def _keep_out_of_bag(self, scores: FloatMatrix) -> NDArray[Any]:
        self.oob_decision_function_ = scores
        return scores.argmax(axis=1, keepdims=True)

    @staticmethod
    def _default_metric(answers: NDArray[Any], predictions: NDArray[Any]) -> float:
        return float((answers == predictions).reshape(len(answers), -1).all(axis=1).mean())


@with_parameters
class BaggedRegressor(Bagged):
    _attributes: ClassVar = {
        "oob_prediction_": "Out-of-bag predictions. NaN for a row that every member drew."
    }
    _default_metric = staticmethod(r2_score)

    def _keep_out_of_bag(self, scores: FloatMatrix) -> NDArray[Any]:
        self.oob_prediction_ = squeeze_output(scores)
        return scores
