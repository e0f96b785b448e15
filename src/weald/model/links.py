"""From a model's scores to what it predicts, and back."""

from __future__ import annotations

import numpy as np

from weald.model.trees import Link
from weald.runtime.arrays import FloatMatrix, ReadOnly
from weald.runtime.exponential import exp
from weald.runtime.kernel import kernel
from weald.runtime.lanes import maximum, where

_SMALLEST_CHANCE = np.finfo(np.float64).eps


def apply_link(link: Link, scores: FloatMatrix) -> FloatMatrix:
    """Rows by slots, as numbers or as the chances of the classes. One logistic score gives two chances."""
    if link == "identity":
        return scores
    if link == "exp":
        return np.exp(scores)
    scores = np.ascontiguousarray(scores, np.float64)
    if link == "softmax":
        _softmax(scores, chances := np.empty(scores.shape))
    else:
        _logistic(scores, 1.0 if link == "logistic" else 2.0, chances := np.empty((len(scores), 2)))
    return chances


@kernel
def _logistic(scores: ReadOnly[FloatMatrix], scale: float, chances: FloatMatrix) -> None:
    for row in range(len(scores)):
        score = scale * scores[row, 0]
        odds = exp(-abs(score))
        larger = 1 / (1 + odds)
        chances[row, 0] = where(score > 0, odds * larger, larger)
        chances[row, 1] = where(score > 0, larger, odds * larger)


@kernel
def _softmax(scores: ReadOnly[FloatMatrix], chances: FloatMatrix) -> None:
    for row in range(len(scores)):
        highest, total = -np.inf, 0.0
        for slot in range(scores.shape[1]):
            highest = maximum(highest, scores[row, slot])
        for slot in range(scores.shape[1]):
            chances[row, slot] = exp(scores[row, slot] - highest)
            total += chances[row, slot]
        for slot in range(scores.shape[1]):
            chances[row, slot] /= total


def invert_link(link: Link, predictions: FloatMatrix) -> FloatMatrix:
    """Finite scores that give these predictions, or very nearly."""
    if link == "identity":
        return predictions
    if link == "exp":
        return np.log(predictions)
    logs = np.log(np.maximum(predictions, _SMALLEST_CHANCE))
    if link == "softmax":
        return logs - logs.mean(axis=1, keepdims=True)
    return np.diff(logs) / (1 if link == "logistic" else 2)
