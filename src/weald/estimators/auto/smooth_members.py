"""The members that trees imitate badly: linear, kernel and network models, fitted by scikit-learn."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import logsumexp
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier, MLPRegressor

from weald.estimators.auto.encoding import MOST_INDICATORS, N_RAMPS, Shape
from weald.estimators.auto.fitted import Kernel, Matrix, Network, Output, Term, Terms, distances
from weald.estimators.auto.recipe import Cost, Path, Recipe, Task, follow
from weald.estimators.auto.study import Study
from weald.estimators.combining.members import Rows
from weald.runtime.arrays import Floats

_WIDEST_DESIGN = 2000
_ROWS_FOR_A_METRIC = 1000
_FEWEST_CENTRES = 1000
_LOG_ODDS_IF_ABSENT = -10.0


class _Fold:
    """The rows of one fold as a matrix, with outcomes of mean 0 and spread 1."""

    def __init__(self, study: Study, recipe: _Smooth, fold: int, rows: Rows | None = None) -> None:
        (train, self._test), matrix = study.split(fold), study.matrix(recipe.shape)
        rows = train if rows is None else rows
        self._study, self._design, self._held_out = study, study.design(recipe.shape), matrix[self._test]
        self.matrix, self.weights, self.codes = (
            matrix[rows],
            study.weights_of(rows),
            study.lesson.answers[rows, 0],
        )
        self._takes_logs = recipe.takes_logs
        outcomes = np.log(study.outcomes[rows]) if recipe.takes_logs else study.outcomes[rows]
        self.mean = np.average(outcomes, axis=0, weights=self.weights)
        self.spread = float((outcomes - self.mean).std()) or 1.0
        self.outcomes = ((outcomes - self.mean) / self.spread).astype(np.float32)

    def in_units(self, slopes: list[Matrix], intercepts: list[Matrix]) -> Network:
        """The network that predicts the target, from one that predicts the outcomes."""
        last = slopes[-1].astype(np.float64) * self.spread, intercepts[-1].astype(np.float64) * self.spread
        return Network((*slopes[:-1], last[0]), (*intercepts[:-1], last[1] + self.mean))

    def judged(self, model: Any, *, by_squares: bool = False) -> tuple[Terms, float]:
        terms = (Term(model, self._design),)
        if not len(self._test):
            return terms, 0.0
        scores, outcomes = model(self._held_out), self._study.outcomes[self._test]
        if by_squares or not self._study.n_classes:
            losses = (((np.exp(scores) if self._takes_logs else scores) - outcomes) ** 2).sum(axis=1)
        else:
            totals = logsumexp(scores, axis=1) if scores.shape[1] > 1 else np.logaddexp(0, scores[:, 0])
            losses = totals - (scores * outcomes).sum(axis=1)
        return terms, float(np.average(losses, weights=self._study.weights_of(self._test)))


@dataclass(frozen=True)
class _Smooth(Recipe):
    shape: Shape = "straight"
    takes_logs: bool = False
    """Learn the logarithm of a positive target, whose causes tend to multiply."""

    def suits(self, study: Study) -> bool:
        has_logs = not study.n_classes and bool(study.target.min() > 0)
        return self._width(study) <= _WIDEST_DESIGN and (has_logs or not self.takes_logs)

    def output(self, study: Study) -> Output:
        return "logarithms" if self.takes_logs else "scores"

    def needs_calibration(self, study: Study) -> bool:
        return self.takes_logs

    def _width(self, study: Study) -> int:
        """At most about how many columns the design will have."""
        n_levels, per_number = study.table.n_levels, 1 + N_RAMPS * (self.shape == "ramps")
        return int(np.where(n_levels > 0, np.minimum(n_levels, MOST_INDICATORS), per_number).sum())

    def _cost(self, study: Study, seconds: float, n_bytes: float = 0.0) -> Cost:
        """With that of making the design, and of copying a fold from it."""
        n_cells = study.table.n_rows * self._width(study)
        return Cost(seconds + n_cells * (2e-9 + 60e-9 / study.n_folds), n_bytes + 16 * n_cells)


@dataclass(frozen=True)
class Linear(_Smooth):
    """Ridge or logistic regression, less and less penalised."""

    _PENALTIES: ClassVar = (1000.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.1, 0.001)
    _FIRST_GUESS: ClassVar = 10.0

    def cost(self, study: Study, n_stages: int | None = None) -> Cost:
        width = self._width(study)
        passes = 60 * math.sqrt(study.n_slots) if study.n_classes else 4 + width / 40
        seconds = (4e-3 if study.n_classes else 1e-3) + study.n_training_rows * (width + 30) * passes * 0.5e-9
        return self._cost(study, (n_stages or 5) * seconds)

    def fit(self, study: Study, task: Task) -> Path:
        fold = _Fold(study, self, task.fold)
        return follow(map(fold.judged, self._networks(study, fold, self._PENALTIES)), task, patience=1)

    def fit_once(self, study: Study, fold: int) -> Term:
        """One model, for a booster to start from."""
        (network,) = self._networks(study, _Fold(study, self, fold), [self._FIRST_GUESS])
        return Term(network, study.design(self.shape))

    def _networks(self, study: Study, fold: _Fold, penalties: Any) -> Iterator[Network]:
        logistic = LogisticRegression(warm_start=True, tol=1e-3)
        for penalty in penalties:
            if not study.n_classes:
                ridge = Ridge(penalty).fit(fold.matrix.astype(np.float64), fold.outcomes[:, 0], fold.weights)
                yield fold.in_units([ridge.coef_[:, None]], [np.atleast_1d(ridge.intercept_)])
                continue
            # scikit-learn 1.10 gave the penalty a new name.
            logistic.set_params(**({"alpha": penalty} if hasattr(logistic, "alpha") else {"C": 1 / penalty}))
            logistic.fit(fold.matrix, fold.codes, fold.weights)
            slopes = np.zeros((fold.matrix.shape[1], study.n_slots))
            intercepts = np.full(study.n_slots, _LOG_ODDS_IF_ABSENT)
            # Of two classes, scikit-learn scores only the second. A fold may have two of the table's three.
            seen = logistic.classes_[-len(logistic.coef_) :] if study.n_slots > 1 else [0]
            intercepts[logistic.classes_[0] if study.n_slots > 1 else 0] = 0.0
            slopes[:, seen], intercepts[seen] = logistic.coef_.T, logistic.intercept_
            yield Network((slopes,), (intercepts,))


@dataclass(frozen=True)
class KernelMachine(_Smooth):
    """Kernel ridge regression that learns its own distance: directions count as much as the fit changes in them.

    This is the recursive feature machine of Radhakrishnan and others (2024).
    """

    n_passes: int = 2
    rotates: bool = False
    """Whether any direction may be stretched, or only the columns."""
    sharpness: float = 0.5
    width: float = 2.0
    n_centres: int = 3000

    _PENALTIES: ClassVar = (1.0, 0.2, 0.04, 0.004)

    def needs_calibration(self, study: Study) -> bool:
        return self.takes_logs or bool(study.n_classes)

    def cost(self, study: Study, n_stages: int | None = None) -> Cost:
        def solving(n_rows: int) -> float:
            return 1e-3 + n_rows**2 * (12e-9 + n_rows * 6e-12 + self._width(study) * 3e-11)

        n_centres, n_held_out = min(self.n_centres, study.n_training_rows), len(study.splits[0][1])
        seconds = self.n_passes * solving(min(n_centres, _ROWS_FOR_A_METRIC)) * (1 + study.n_slots / 4)
        seconds += (n_stages or 3) * solving(n_centres) + (
            (n_stages or 3) + 3
        ) * n_held_out * n_centres * 4e-9
        width = self._width(study)
        seconds += width**2 * (n_centres * (4 + study.n_slots) * 3e-11 + self.rotates * width * 3e-10)
        return self._cost(study, seconds, 16 * (n_centres**2 + width**2))

    def hurried(self, study: Study, factor: float) -> Self | None:
        n_centres = int(min(self.n_centres, study.n_training_rows) / math.sqrt(factor))
        return replace(self, n_centres=n_centres) if n_centres >= _FEWEST_CENTRES else None

    def fit(self, study: Study, task: Task) -> Path:
        rows = np.random.default_rng(task.seed).permutation(study.split(task.fold)[0])[: self.n_centres]
        fold = _Fold(study, self, task.fold, rows)
        metric = self._learn_metric(fold)
        centres = fold.matrix @ metric
        likeness = np.exp(-distances(centres, centres))
        solutions = (_solve(likeness, fold.outcomes, fold.weights, each) for each in self._PENALTIES)
        kernels = (
            Kernel(metric, centres, each.astype(np.float64) * fold.spread, fold.mean) for each in solutions
        )
        return follow((fold.judged(kernel, by_squares=True) for kernel in kernels), task, patience=1)

    def _learn_metric(self, fold: _Fold) -> Matrix:
        matrix, outcomes = fold.matrix[:_ROWS_FOR_A_METRIC], fold.outcomes[:_ROWS_FOR_A_METRIC]
        weights = None if fold.weights is None else fold.weights[:_ROWS_FOR_A_METRIC]
        metric = self._scaled(np.eye(matrix.shape[1], dtype=np.float32), matrix)
        for _ in range(self.n_passes):
            apart = distances(points := matrix @ metric, points)
            coefficients = _solve(likeness := np.exp(-apart), outcomes, weights, 0.1)
            pull = np.divide(likeness, apart, out=np.zeros_like(apart), where=apart > 1e-2)
            changes = np.zeros_like(metric)
            for own in coefficients.T:
                slopes = (pull @ (own[:, None] * points) - (pull @ own)[:, None] * points) @ metric.T
                changes += slopes.T @ slopes
            if not changes.any():
                break
            sizes, directions = np.linalg.eigh(changes) if self.rotates else (changes.diagonal(), None)
            roots = np.maximum(sizes, 0) ** self.sharpness
            metric = self._scaled(np.diag(roots) if directions is None else directions * roots, matrix)
        return metric

    def _scaled(self, metric: Matrix, matrix: Matrix) -> Matrix:
        """So that two rows are typically 1 / `width` apart."""
        typical = math.sqrt(2 * (matrix @ metric).var(axis=0).sum())
        return np.ascontiguousarray(metric / (self.width * typical or 1.0), np.float32)


def _solve(likeness: Matrix, outcomes: Matrix, weights: Floats | None, penalty: float) -> Matrix:
    ridge = KernelRidge(penalty, kernel="precomputed").fit(likeness, outcomes, weights)
    return np.ascontiguousarray(ridge.dual_coef_, np.float32)


@dataclass(frozen=True)
class Perceptron(_Smooth):
    """A small network. Each stage is the mean of its weights over the latest steps, which evens out their noise."""

    layers: tuple[int, ...] = (128, 64)
    rate: float = 3e-3
    decay: float = 0.01
    n_steps: int = 2000

    _STEPS_IN_A_CALL: ClassVar = 24
    _CALLS_IN_A_STAGE: ClassVar = 2

    def cost(self, study: Study, n_stages: int | None = None) -> Cost:
        n_steps = n_stages * self._STEPS_IN_A_CALL * self._CALLS_IN_A_STAGE if n_stages else self.n_steps / 2
        sizes = np.array([self._width(study), *self.layers, study.n_slots])
        n_weights = int(sizes[:-1] @ sizes[1:])
        return self._cost(study, n_steps * (250e-6 + n_weights * (8e-9 + self._batch(study) * 0.1e-9)))

    def fit(self, study: Study, task: Task) -> Path:
        fold = _Fold(study, self, task.fold)
        return follow(map(fold.judged, self._networks(study, fold, task.seed)), task, patience=5)

    def _batch(self, study: Study) -> int:
        return int(np.clip(study.n_training_rows // 16, 16, 256))

    def _networks(self, study: Study, fold: _Fold, seed: int) -> Iterator[Network]:
        batch, random = self._batch(study), np.random.default_rng(seed)
        settings = {
            "alpha": self.decay,
            "batch_size": batch,
            "learning_rate_init": self.rate,
            "shuffle": False,
        }
        model = (MLPClassifier if study.n_classes else MLPRegressor)(
            hidden_layer_sizes=self.layers, random_state=seed, **settings
        )
        target = fold.codes if study.n_classes else fold.outcomes[:, 0]
        classes = {"classes": np.arange(study.n_classes)} if study.n_classes else {}
        means: list[Matrix] = []
        for call in range(1, self.n_steps // self._STEPS_IN_A_CALL + 1):
            rows = random.integers(len(target), size=batch * self._STEPS_IN_A_CALL)
            weights = None if fold.weights is None else fold.weights[rows]
            model.partial_fit(fold.matrix[rows], target[rows], sample_weight=weights, **classes)
            latest, share = [*model.coefs_, *model.intercepts_], np.float32(4 / (call + 3))
            means = [mean + share * (now - mean) for mean, now in zip(means or latest, latest, strict=True)]
            if call % self._CALLS_IN_A_STAGE == 0:
                slopes, intercepts = means[: len(model.coefs_)], means[len(model.coefs_) :]
                yield (
                    Network(tuple(slopes), tuple(intercepts))
                    if study.n_classes
                    else fold.in_units(slopes, intercepts)
                )
