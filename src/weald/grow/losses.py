"""The losses that boosting lowers: their derivatives, and the constants that suit them best."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq

from weald.grow.quantiles import weighted_quantile
from weald.model.links import apply_link, invert_link
from weald.model.trees import Link
from weald.runtime.arrays import FloatMatrix, Floats
from weald.runtime.elementary import log
from weald.runtime.exponential import exp
from weald.runtime.kernel import inline
from weald.runtime.lanes import Lanes, maximum, minimum, splat, where

SQUARED, ABSOLUTE, QUANTILE, HUBER, TWEEDIE, LOGISTIC, EXPONENTIAL, SOFTMAX, CUSTOM = range(9)
# An exponential is a long chain of steps, so several vectors go through it abreast.
LOSS_LANES = 16


@dataclass(frozen=True)
class Loss:
    """A loss of a row's target and scores. A classifier's target is the number of its class."""

    kind: int
    link: Link = "identity"
    n_slots: int = 1
    quantile: float = 0.5
    """The quantile to predict, or for Huber's loss the share of residuals that it squares."""
    delta: float | None = None
    """Where Huber's loss turns from square to straight, if not at that quantile."""
    power: float = 1.0
    """Tweedie's: 1 is Poisson's loss, and 2 the gamma loss."""
    function: Callable[..., Any] | None = None

    @classmethod
    def of_labels(cls, n_classes: int, function: Callable[..., Any] | None = None) -> Loss:
        if n_classes > 2:
            return cls(CUSTOM if function else SOFTMAX, "softmax", n_classes, function=function)
        return cls(CUSTOM if function else LOGISTIC, "logistic", function=function)

    @property
    def has_hessians(self) -> bool:
        return self.kind > HUBER

    @property
    def needs_line_search(self) -> bool:
        """Whether the derivatives say too little about how far a leaf should move."""
        return self.kind in (ABSOLUTE, QUANTILE, HUBER)

    def baseline(self, target: Floats, weights: Floats | None, offsets: FloatMatrix | None = None) -> Floats:
        """The best constant scores, on top of the offsets if there are any."""
        if self.link not in ("identity", "exp"):
            return self._baseline_of_labels(target, weights, offsets)
        shifts = 0.0 if offsets is None else offsets[:, 0]
        if self.kind == SQUARED:
            best: float = np.average(target - shifts, weights=weights)
        elif self.kind == TWEEDIE:
            shifts = np.zeros(len(target)) + shifts
            middle = shifts.mean()
            observed = np.average(target * np.exp((1 - self.power) * (shifts - middle)), weights=weights)
            expected = np.average(np.exp((2 - self.power) * (shifts - middle)), weights=weights)
            best = math.log(observed / expected) - middle
        elif self.kind == CUSTOM:
            return self.baseline_of_function(target, weights, offsets, slice(None))
        else:
            best = weighted_quantile(target - shifts, weights, self.level)
        return np.array([best], np.float64)

    def baseline_of_function(
        self, target: Floats, weights: Floats | None, offsets: FloatMatrix | None, counted: Any
    ) -> Floats:
        """Where the `counted` rows' gradients cancel. The function sees all: it may hold data for each row."""
        scores = np.zeros((len(target), 1)) if offsets is None else offsets
        weights = None if weights is None else weights[counted]

        def slope(shift: float) -> float:
            return np.average(self.call(target, scores + shift)[0][counted, 0], weights=weights)

        return np.array([_find_root(slope)])

    def _baseline_of_labels(
        self, target: Floats, weights: Floats | None, offsets: FloatMatrix | None
    ) -> Floats:
        totals = np.bincount(target.astype(np.intp), weights, max(self.n_slots, 2))
        wanted = baseline = invert_link(self.link, totals[None] / totals.sum())
        if offsets is None:
            return baseline[0]
        for _ in range(50):
            shares = np.average(apply_link(self.link, baseline + offsets), axis=0, weights=weights)
            correction = wanted - invert_link(self.link, shares[None])
            baseline = baseline + correction
            if np.abs(correction).max() < 1e-6:
                break
        return baseline[0]

    @property
    def level(self) -> float:
        """The quantile of its residuals that a leaf moves to, if there is a line search."""
        return self.quantile if self.kind == QUANTILE else 0.5

    def call(self, target: Floats, scores: FloatMatrix) -> list[FloatMatrix]:
        """The user's gradients and hessians, rows by slots, and the losses too if the function gives them."""
        assert self.function is not None
        shape = scores.shape if self.n_slots > 1 else (len(target),)
        answer = self.function(target.copy(), scores.reshape(shape).copy())
        if not isinstance(answer, tuple | list) or len(answer) not in (2, 3):
            raise ValueError(
                "The loss function must return (gradient, hessian) or (gradient, hessian, loss)."
            )
        arrays = [np.asarray(part, np.float64) for part in answer]
        for name, array, wanted in zip(
            ("gradient", "hessian", "loss"), arrays, (shape, shape, shape[:1]), strict=False
        ):
            if array.shape != wanted and (name, array.shape) != ("hessian", ()):
                raise ValueError(f"The loss function returned a {name} of shape {array.shape}, not {wanted}.")
        arrays[1] = np.broadcast_to(np.maximum(arrays[1], 0) if (arrays[1] < 0).any() else arrays[1], shape)
        return [array.reshape(len(target), -1) for array in arrays]


def _find_root(slope: Callable[[float], float]) -> float:
    """Where a rising function crosses zero, or 0 if it never does."""
    at_zero, near = slope(0.0), 0.0
    for exponent in range(64 if at_zero else 0):
        far = -math.copysign(2.0**exponent, at_zero)
        if np.sign(slope(far)) == -np.sign(at_zero):
            return brentq(slope, near, far, xtol=1e-300, rtol=1e-12, disp=False)
        near = far
    return 0.0


@inline
def derivatives(kind: int, parameter: float, target: Lanes, score: Lanes) -> tuple[Lanes, Lanes]:
    """The gradient and hessian of a loss of one score. The parameter is its quantile, delta or power."""
    if kind == LOGISTIC:
        odds = exp(minimum(score, 0.0 - score))
        likelier = 1 / (1 + odds)
        # The chance of the wrong class, found without subtracting from one.
        wrong = where((score >= 0) ^ (target != 0), likelier, odds * likelier)
        return where(target != 0, 0.0 - wrong, wrong), odds * likelier * likelier
    if kind == TWEEDIE:
        expected, observed = _tweedie_terms(parameter, target, score)
        return expected - observed, (2 - parameter) * expected - (1 - parameter) * observed
    if kind == EXPONENTIAL:
        loss = exp((1 - 2 * target) * score)
        return (1 - 2 * target) * loss, loss
    gradient = score - target
    if kind == HUBER:
        gradient = minimum(maximum(gradient, -parameter), parameter)
    elif kind != SQUARED:
        gradient = where(gradient > 0, 1 - parameter, -parameter) * (2 if kind == ABSOLUTE else 1)
    return gradient, splat(1.0, LOSS_LANES)


@inline
def row_losses(kind: int, parameter: float, target: Lanes, score: Lanes, hessian: Lanes) -> Lanes:
    """The loss itself, less any term that the score cannot change."""
    if kind == LOGISTIC:
        return log(1 + exp(minimum(score, 0.0 - score))) + maximum((1 - 2 * target) * score, 0.0)
    if kind == TWEEDIE:
        expected, observed = _tweedie_terms(parameter, target, score)
        first = score if parameter == 2 else expected / (2 - parameter)
        return first - (target * score if parameter == 1 else observed / (1 - parameter))
    if kind == EXPONENTIAL:
        return hessian
    excess = score - target
    size = maximum(excess, 0.0 - excess)
    if kind in (SQUARED, HUBER):
        squared = size if kind == SQUARED else minimum(size, parameter)
        return squared * (size - squared * 0.5)
    return size if kind == ABSOLUTE else size * where(excess > 0, 1 - parameter, parameter)


@inline
def _tweedie_terms(power: float, target: Lanes, score: Lanes) -> tuple[Lanes, Lanes]:
    return exp((2 - power) * score), target * exp((1 - power) * score)
