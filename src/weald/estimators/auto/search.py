"""Go down the portfolio, admitting each member by the time and memory that it should need."""

from __future__ import annotations

import math
import warnings
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from sklearn.exceptions import ConvergenceWarning

from weald.estimators.auto.clock import Clock, now
from weald.estimators.auto.recipe import Recipe
from weald.estimators.auto.selection import N_ROUNDS, Selector
from weald.estimators.auto.tree_members import Booster, Constant
from weald.estimators.auto.trials import FAILED, Order, Trainer, Trial, describe_failure
from weald.estimators.auto.user_members import UserMember
from weald.estimators.base import threads_for
from weald.estimators.combining.scoring import Scoring
from weald.estimators.combining.workers import count_workers, runs_on_the_pool
from weald.runtime.arrays import Floats
from weald.runtime.memory import memory_limit
from weald.runtime.progress import Advance

PATIENCE = 8
"""The search ends when this many members in a row have not helped."""
# Of the whole time: what one member should take, and what choosing the blend may.
_SHARE_FOR_A_MEMBER, _SHARE_FOR_SELECTION = 0.3, 0.15
# A member that overruns is cut short, which wastes most of its time, so it gets some more than it should need.
_SLACK, _SLACK_OF_THE_FIRST = 1.6, 2.6


class Search:
    def __init__(self, trainer: Trainer, scoring: Scoring | None, clock: Clock, seconds: float) -> None:
        self._trainer, self._study, self._scoring = trainer, trainer.study, scoring
        self._clock, self._seconds, self._is_timed = clock, seconds, math.isfinite(seconds)
        self._pace: dict[type, float] = {}
        """For each kind of member, how many times its guess it has been seen to take."""
        self._distance: float | None = None
        self._n_unhelpful = self._per_cent_shown = 0
        self.trials: list[Trial] = []
        self.stop_reason = "portfolio"

    @property
    def fitted(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.bag]

    def run(self, recipes: Sequence[Recipe], max_members: int | None, advance: Advance) -> None:
        """`advance` is told of each per cent of the work."""
        self._begin()
        waiting = deque(recipes)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                while waiting and not self._must_stop(max_members):
                    for trial in self._fit(self._next_orders(waiting)):
                        # More threads fit more members at once, which must not change where the search ends.
                        if not self._has_enough(max_members):
                            self._record(trial)
                    tried = max(
                        1 - len(waiting) / len(recipes), (len(self.fitted) - 1) / (max_members or math.inf)
                    )
                    self._show(
                        max(tried, 1 - self._clock.left() / self._seconds if self._is_timed else 0), advance
                    )
        except KeyboardInterrupt:
            self._clock.is_interrupted = True
        self._show(1.0, advance)
        if self._clock.is_interrupted:
            self.stop_reason = "interrupted"
        if recipes and len(self.fitted) == 1:
            self._complain()

    def weigh(self) -> tuple[Floats, Selector]:
        """A weight for each of the `fitted`."""
        seconds = 1.0 if self._clock.is_interrupted else self._clock.left() + 0.02 * self._seconds
        with self._clock.ended_by_ctrl_c():
            return self._selector.weigh([trial.scores for trial in self.fitted], seconds), self._selector

    def _begin(self) -> None:
        """The constant comes first whatever the time, and finds any fault in the scoring."""
        (trial,) = self._trainer.run([Order(Constant("constant"))], Clock())
        if not trial.bag:
            raise ValueError(f"Even a constant model {trial.note}")
        self._selector = Selector(self._study, self._scoring, trial.scores)
        trial.score = self._selector.score(trial.scores)
        self.trials.append(trial)

    def _show(self, share: float, advance: Advance) -> None:
        advance(steps := max(int(100 * share) - self._per_cent_shown, 0))
        self._per_cent_shown += steps

    def _complain(self) -> None:
        """About having nothing but the constant."""
        if (tried := self.trials[1:]) and all(trial.note.startswith(FAILED) for trial in tried):
            raise ValueError(f"Every member failed. {tried[0].recipe.name!r} {tried[0].note}")
        warnings.warn(
            "No member could be fitted in time, so the model predicts a constant. Raise time_limit, or see "
            "leaderboard_.",
            stacklevel=5,
        )

    def _has_enough(self, max_members: int | None) -> bool:
        if max_members and len(self.fitted) > max_members:
            self.stop_reason = "max_members"
        elif self._n_unhelpful >= PATIENCE:
            self.stop_reason = "no_gain"
        return self.stop_reason in ("max_members", "no_gain")

    def _must_stop(self, max_members: int | None) -> bool:
        if self._has_enough(max_members):
            return True
        if not self._time_left():
            self.stop_reason = "time_limit"
        return not self._time_left()

    def _time_left(self) -> float:
        selecting = N_ROUNDS * (len(self.fitted) + 1) * self._selector.seconds_a_score
        return max(self._clock.left() - min(selecting, _SHARE_FOR_SELECTION * self._seconds), 0.0)

    def _next_orders(self, waiting: deque[Recipe]) -> list[Order]:
        """As many members as keep the threads busy. The first goes alone, and shows how fast this machine is."""
        n_folds, orders = self._study.n_folds, list[Order]()
        room = self._count_workers(waiting[0]) // n_folds if n_folds > 1 and self._pace else 1
        while waiting and len(orders) < max(room, 1) and not (orders and waiting[0].estimator is not None):
            recipe = waiting.popleft()
            if order := self._admit(recipe):
                orders.append(order)
            if recipe.estimator is not None:
                break
        return orders

    def _admit(self, recipe: Recipe) -> Order | None:
        start, is_first = now(), len(self.fitted) == 1
        n_workers = min(self._count_workers(recipe), self._study.n_folds)
        # Scoring the held-out rows takes some time too, and a fit on every row more than any fold.
        turns = 1.1 * math.ceil(self._study.n_folds / n_workers) + 2 * self._trainer.refits
        most = self._time_left() / turns
        share = 1.0 if self._study.n_folds == 1 or recipe.estimator is not None else _SHARE_FOR_A_MEMBER
        fair = min(most / (1.2 if recipe.estimator is None else 1), share * self._seconds / turns)
        if isinstance(recipe, UserMember):
            recipe = recipe.tried_out(self._study, fair)
            fair = self._time_left() / turns
        if isinstance(recipe, Booster) and self._distance:
            recipe = replace(recipe, distance=self._distance)
        seconds, n_bytes = recipe.cost(self._study)
        seconds *= self._pace_of(recipe)
        if n_bytes * n_workers > memory_limit() / 2 and not (is_first and isinstance(recipe, Booster)):
            note = f"skipped: would need about {n_bytes * n_workers / 2**30:,.1f} GiB"
        elif quick := recipe if seconds <= fair else self._hurry(recipe, seconds / max(fair, 1e-9), is_first):
            return Order(quick, min(most, fair * (_SLACK_OF_THE_FIRST if is_first else _SLACK)))
        else:
            note, self.stop_reason = f"skipped: would need about {seconds * turns:,.2g} s", "time_limit"
        self.trials.append(Trial(recipe, now() - start, note))
        return None

    def _hurry(self, recipe: Recipe, factor: float, is_first: bool) -> Recipe | None:
        if is_first and isinstance(recipe, Booster):
            return recipe.at_any_cost(factor)
        return recipe.hurried(self._study, factor)

    def _count_workers(self, recipe: Recipe) -> int:
        n_jobs = self._trainer.n_jobs
        return threads_for(n_jobs) if runs_on_the_pool(recipe.estimator) else count_workers(n_jobs)

    def _pace_of(self, recipe: Recipe) -> float:
        if isinstance(recipe, Booster) and self._study.n_folds == 1 and Booster not in self._pace:
            return threads_for(self._trainer.n_jobs) ** -0.8
        return self._pace.get(type(recipe), 1.0)

    def _fit(self, orders: list[Order]) -> list[Trial]:
        if not orders:
            return []
        watches_the_clock = orders[0].recipe.estimator is None and runs_on_the_pool(None)
        with self._clock.ended_by_ctrl_c() if watches_the_clock else nullcontext():
            clock = Clock(self._time_left(), self._clock)
            return self._trainer.run(
                orders, clock, takes_any_folds=len(self.fitted) == 1 and len(orders) == 1
            )

    def _record(self, trial: Trial) -> None:
        if trial.bag:
            self._learn_pace(trial)
            try:
                self._judge(trial)
            except ValueError as error:
                trial.bag, trial.note = None, describe_failure(error)
        self.trials.append(trial)

    def _judge(self, trial: Trial) -> None:
        if len(self.fitted) == 1:
            # The first member may have had time for only some of the folds, whose rows then judge all.
            constant = self.trials[0]
            self._selector = Selector(self._study, self._scoring, constant.scores + 0 * trial.scores)
            constant.score = self._selector.score(constant.scores)
        trial.score = self._selector.score(trial.scores)
        has_helped = self._selector.is_helped_by(trial.scores)
        self._n_unhelpful = 0 if has_helped else self._n_unhelpful + (trial.recipe.estimator is None)

    def _learn_pace(self, trial: Trial) -> None:
        recipe = trial.recipe
        if recipe.estimator is None and (guess := recipe.cost(self._study, trial.mean_stages).seconds):
            self._pace[type(recipe)] = trial.fold_seconds / guess
        if isinstance(recipe, Booster):
            distance = recipe.rate * trial.best_stages / (recipe.slowness * recipe.overshoot)
            self._distance = math.sqrt(distance * (self._distance or distance))
