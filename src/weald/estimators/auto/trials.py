"""Fit members on every fold, and score them on the rows that each fold held out."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from weald.estimators.auto.calibration import calibrate
from weald.estimators.auto.clock import Clock, now
from weald.estimators.auto.fitted import FoldBag, Questioner, Terms
from weald.estimators.auto.recipe import Path, Recipe, Task, best_stage
from weald.estimators.auto.study import EVERY_ROW, Study
from weald.estimators.base import threads_for
from weald.estimators.combining.budget import one_blas_thread
from weald.estimators.combining.folds import Candidate, join_folds
from weald.estimators.combining.members import take_rows
from weald.estimators.combining.workers import Job, run_jobs
from weald.runtime.arrays import FloatMatrix
from weald.runtime.pool import Cancelled, map_tasks

FAILED, OUT_OF_TIME = "failed", "ran out of time"


@dataclass
class Trial:
    """How a member fared. Without a `bag`, the `note` says why."""

    recipe: Recipe
    seconds: float = 0.0
    note: str = ""
    bag: FoldBag | None = None
    scores: FloatMatrix = field(default_factory=lambda: np.empty((0, 0)))
    """Out of fold, with NaN for the rows that were never held out."""
    score: float = np.nan
    fold_seconds: float = 0.0
    mean_stages: int = 1
    best_stages: int = 1


class Order(NamedTuple):
    """A member to fit, and the seconds that each of its folds may take."""

    recipe: Recipe
    seconds: float = np.inf


class _Outcome(NamedTuple):
    path: Path | None
    seconds: float
    note: str = ""


@dataclass(frozen=True)
class Trainer:
    """With `refits`, the folds only judge a member, and it is then fitted once on every row."""

    study: Study
    seed: int
    n_jobs: int | None = None
    refits: bool = False

    def run(self, orders: Sequence[Order], clock: Clock, *, takes_any_folds: bool = False) -> list[Trial]:
        """A member whose time ran out before its last fold is dropped, unless `takes_any_folds`."""
        start, n_folds = now(), self.study.n_folds
        outcomes = self._run_jobs(
            [self._job(order, fold, clock) for order in orders for fold in range(n_folds)]
        )
        trials = [
            self._conclude(order, outcomes[index * n_folds : (index + 1) * n_folds], clock, takes_any_folds)
            for index, order in enumerate(orders)
        ]
        seconds, total = now() - start, sum(trial.fold_seconds for trial in trials)
        for trial in trials:
            trial.seconds = seconds * (trial.fold_seconds / total if total else 1 / len(trials))
        return trials

    def _job(self, order: Order, fold: int, clock: Clock, n_stages: int | None = None) -> Job:
        # The seed follows from the name, so that it does not matter which members came before.
        entropy = [self.seed, zlib.crc32(order.recipe.name.encode(errors="replace")), fold + 1]
        seed = int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 1)
        return Job(
            order.recipe.estimator, partial(fit_fold, self.study, order, Task(fold, seed, clock, n_stages))
        )

    def _run_jobs(self, jobs: list[Job]) -> list[_Outcome]:
        return run_jobs(jobs, self.n_jobs, self.study.table.n_rows, lambda steps: None)

    def _conclude(self, order: Order, outcomes: list[_Outcome], clock: Clock, takes_any_folds: bool) -> Trial:
        trial = Trial(order.recipe, fold_seconds=float(np.mean([outcome.seconds for outcome in outcomes])))
        paths = {fold: outcome.path for fold, outcome in enumerate(outcomes) if outcome.path}
        notes = sorted({outcome.note for outcome in outcomes} - {""})
        if notes and not (takes_any_folds and paths and notes == [OUT_OF_TIME]):
            trial.note = notes[0]
            return trial
        try:
            self._bag_up(trial, paths)
        except Exception as error:
            trial.note = describe_failure(error)
        if self.refits and trial.bag:
            (outcome,) = self._run_jobs(
                [self._job(order._replace(seconds=np.inf), EVERY_ROW, clock, trial.best_stages)]
            )
            if outcome.path and len(outcome.path.stages) >= 0.8 * trial.best_stages:
                bag = trial.bag
                trial.bag = FoldBag((outcome.path.stages[-1],), bag.output, bag.scale, bag.shift)
        return trial

    def _bag_up(self, trial: Trial, paths: dict[int, Path]) -> None:
        study, recipe, output = self.study, trial.recipe, trial.recipe.output(self.study)
        splits = [study.splits[fold] for fold in paths]
        best = best_stage(list(paths.values()), [len(test) for _, test in splits])
        trial.best_stages = 1 + int(best * recipe.overshoot)
        trial.mean_stages = round(np.mean([len(path.stages) for path in paths.values()]))
        folds: list[Terms] = [
            path.stages[min(trial.best_stages, len(path.stages)) - 1] for path in paths.values()
        ]
        is_own, n_threads = recipe.estimator is None, threads_for(self.n_jobs)

        def ask(index: int) -> FloatMatrix:
            rows = splits[index][1]
            X = None if is_own else take_rows(study.lesson.X, rows)
            questioner = Questioner(X, study.table.take(rows), study.lesson.classes, n_threads)
            return questioner.ask_fold(recipe.name, folds[index], output)

        with one_blas_thread:
            answers = map_tasks(ask, len(folds), n_threads if is_own else 1)
            scores = join_folds(Candidate(recipe.name, None, {}), study.lesson, splits, answers)
            scale, shift = (
                calibrate(scores, study)
                if recipe.needs_calibration(study)
                else (1.0, np.zeros(study.n_slots))
            )
        trial.bag, trial.scores = FoldBag(tuple(folds), output, scale, shift), scores * scale + shift


def fit_fold(study: Study, order: Order, task: Task) -> _Outcome:
    """One member on one fold, on whichever thread or machine."""
    start = now()
    if not task.clock.left():
        return _Outcome(None, 0.0, OUT_OF_TIME)
    try:
        with one_blas_thread if order.recipe.estimator is None else nullcontext():
            path = order.recipe.fit(study, task._replace(clock=Clock(order.seconds, task.clock)))
    except Cancelled:
        raise
    except Exception as error:
        return _Outcome(None, now() - start, describe_failure(error))
    return _Outcome(path, now() - start)


def describe_failure(error: Exception) -> str:
    return f"{FAILED} with {type(error).__name__}: {error}"
