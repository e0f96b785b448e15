"""What the search needs to know of any member: whether it suits the table, what it costs, and how to fit a fold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from weald.estimators.auto.clock import Clock
from weald.estimators.auto.fitted import Output, Terms
from weald.estimators.auto.study import Study
from weald.runtime.pool import raise_if_cancelled


class Path(NamedTuple):
    """One fold's models from the simplest on, such as a booster after each round, and their held-out losses."""

    stages: Sequence[Terms]
    losses: Sequence[float] = (0.0,)


class Task(NamedTuple):
    """With `n_stages`, no rows are held out, and the fit goes as far as the folds found best."""

    fold: int
    seed: int
    clock: Clock
    n_stages: int | None = None


class Cost(NamedTuple):
    """Of one fold, on one core."""

    seconds: float
    n_bytes: float = 0.0


@dataclass(frozen=True)
class Recipe:
    name: str

    overshoot: ClassVar = 1.0
    """How far the bag goes, against the stage that is best for one model."""

    @property
    def estimator(self) -> Any:
        """The user's estimator that does the work, if it is not weald's."""
        return None

    def suits(self, study: Study) -> bool:
        return True

    def output(self, study: Study) -> Output:
        return "scores"

    def adds_up_as_trees(self, study: Study) -> bool:
        """Whether its scores are a sum of trees, as SHAP and ONNX need."""
        return False

    def needs_calibration(self, study: Study) -> bool:
        """Whether out-of-fold rows must set the scale of its scores, as when they only rank the classes."""
        return False

    def cost(self, study: Study, n_stages: int | None = None) -> Cost:
        """A rough guess, for a path of this length or of the usual one. The search corrects it as it goes."""
        return Cost(0.0)

    def hurried(self, study: Study, factor: float) -> Self | None:
        """A form of this recipe that is `factor` times as quick, if there is one worth fitting."""
        return None

    def fit(self, study: Study, task: Task) -> Path:
        """A pure function of its arguments, but for stopping when the clock runs out."""
        raise NotImplementedError


def follow(stages: Iterable[tuple[Terms, float]], task: Task, patience: int) -> Path:
    """Take stages and their losses, until `patience` of them in a row have been no better."""
    models, losses = [], []
    for terms, loss in stages:
        models.append(terms)
        losses.append(loss)
        raise_if_cancelled()
        is_done = (
            len(losses) == task.n_stages if task.n_stages else len(losses) > np.argmin(losses) + patience
        )
        if is_done or not task.clock.left():
            break
    return Path(models, losses)


def best_stage(paths: Sequence[Path], sizes: Sequence[int]) -> int:
    """The one stage that is best for all folds together: a choice by each fold would flatter its own rows."""
    length = max(len(path.losses) for path in paths)
    padded = [np.pad(path.losses, (0, length - len(path.losses)), "edge") for path in paths]
    return int(np.average(padded, axis=0, weights=sizes).argmin())
