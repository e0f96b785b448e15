"""From a model's scores to what it predicts, and back."""

from __future__ import annotations

import numpy as np
from scipy.special import expit, softmax

from weald.model.trees import Link
from weald.runtime.arrays import FloatMatrix

_SMALLEST_CHANCE = np.finfo(np.float64).eps


def apply_link(link: Link, scores: FloatMatrix) -> FloatMatrix:
    """Rows by slots, as numbers or as the chances of the classes. One logistic score gives two chances."""
    if link == "identity":
        return scores
    if link == "exp":
        return np.exp(scores)
    if link == "softmax":
        return softmax(scores, axis=1)
    return expit(scores * ((-1, 1) if link == "logistic" else (-2, 2)))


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
