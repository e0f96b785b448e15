"""From a model's scores to what it predicts, and back."""

from __future__ import annotations

import numpy as np

from weald.model.trees import Link
from weald.runtime.arrays import FloatMatrix, Floats, Ints, ReadOnly
from weald.runtime.exponential import exp
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import WIDTH, load, maximum, store, where
from weald.runtime.stack import flattened, on_stack

_SMALLEST_CHANCE = np.finfo(np.float64).eps
_CELLS_AT_ONCE, _MOST_SLOTS_TO_SCAN = 512, 32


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
    cells = on_stack(_CELLS_AT_ONCE, np.float64)
    for first in range(0, len(scores), _CELLS_AT_ONCE):
        odds = cells[: len(scores) - first]
        for index in range(len(odds)):
            odds[index] = -abs(scale * scores[first + index, 0])
        _exponentiate(odds)
        for index in range(len(odds)):
            row, larger = first + index, 1 / (1 + odds[index])
            chances[row, 0] = where(scores[row, 0] > 0, odds[index] * larger, larger)
            chances[row, 1] = where(scores[row, 0] > 0, larger, odds[index] * larger)


@kernel
def _softmax(scores: ReadOnly[FloatMatrix], chances: FloatMatrix) -> None:
    size = _CELLS_AT_ONCE // scores.shape[1] + 1
    for first in range(0, len(scores), size):
        last = min(first + size, len(scores))
        for row in range(first, last):
            highest = -np.inf
            for slot in range(scores.shape[1]):
                highest = maximum(highest, scores[row, slot])
            for slot in range(scores.shape[1]):
                chances[row, slot] = scores[row, slot] - highest
        _exponentiate(flattened(chances)[first * scores.shape[1] : last * scores.shape[1]])
        for row in range(first, last):
            total = 0.0
            for slot in range(scores.shape[1]):
                total += chances[row, slot]
            for slot in range(scores.shape[1]):
                chances[row, slot] /= total


@inline
def _exponentiate(cells: Floats) -> None:
    in_lanes = len(cells) // WIDTH * WIDTH
    for first in range(0, in_lanes, WIDTH):
        store(cells, first, exp(load(cells, first)))
    for cell in range(in_lanes, len(cells)):
        cells[cell] = exp(cells[cell])


def likeliest(scores: FloatMatrix) -> Ints:
    """`scores.argmax(axis=1)`, which is slow on many short rows, for scores without NaN."""
    if scores.shape[1] > _MOST_SLOTS_TO_SCAN:
        return scores.argmax(axis=1)
    _find_highest(np.ascontiguousarray(scores), slots := np.empty(len(scores), np.int64))
    return slots


@kernel
def _find_highest(scores: ReadOnly[FloatMatrix], slots: Ints) -> None:
    for row in range(len(scores)):
        best, highest = 0, scores[row, 0]
        for slot in range(1, scores.shape[1]):
            best, highest = (
                where(scores[row, slot] > highest, slot, best),
                maximum(highest, scores[row, slot]),
            )
        slots[row] = best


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
