"""Set rows aside to judge the rounds by."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weald.estimators.bag_plans import read_groups
from weald.grow.boosting.sheet import Lesson
from weald.grow.gradients import draw_rows
from weald.runtime.arrays import Floats
from weald.runtime.masks import pack, unpack

Mask = NDArray[np.bool_]


def whole_lesson(target: Floats, weights: Floats | None) -> Lesson:
    """Train on every row that has a weight."""
    present = np.ones(len(target), bool) if weights is None else weights > 0
    return Lesson(target, weights, present, np.zeros(len(target), bool))


def hold_out(
    lesson: Lesson,
    amount: float,
    seed: int,
    *,
    stratified: bool,
    split: Any = "random",
    groups: ArrayLike | None = None,
) -> Lesson:
    """Move a count or a share of the training rows to validation, or those that a splitter tests on last."""
    present, n_present = lesson.training, int(np.count_nonzero(lesson.training))
    n_held = int(amount) if isinstance(amount, Integral) else math.ceil(amount * n_present)
    training, codes = present, read_groups(groups, len(present))
    if not isinstance(split, str):
        training, held = np.zeros((2, len(present)), bool)
        *_, (kept_rows, held_rows) = split.split(np.empty((len(present), 0)), lesson.target, codes)
        training[kept_rows], held[held_rows] = present[kept_rows], present[held_rows]
    elif codes is not None:
        held = _whole_groups(present, codes, n_held, None if split == "last" else seed)
    elif split == "last" or n_held >= n_present:
        held = present & (np.cumsum(present) > n_present - n_held)
    else:
        held = (
            _by_class(lesson, n_held / n_present, seed) if stratified else draw_among(present, n_held, seed)
        )
    training = training & ~held
    if not (held.any() and training.any()):
        raise ValueError(
            f"Early stopping needs rows both to train and to validate on, but of n_samples={n_present} the split "
            f"leaves {training.sum()} and {held.sum()}. Change validation_fraction={amount}, or turn it off."
        )
    return lesson._replace(training=training, validation=held)


def draw_among(rows: Mask, n_draws: int, seed: int) -> Mask:
    eligible = pack(rows)
    drawn = np.zeros_like(eligible)
    if n_draws:
        draw_rows(eligible, n_draws, seed, drawn)
    return unpack(drawn)[: len(rows)]


def _by_class(lesson: Lesson, share: float, seed: int) -> Mask:
    """Each class gives its share, but never its last row."""
    held, owed = np.zeros(len(lesson.target), bool), 0.0
    for label in range(int(lesson.target.max()) + 1):
        rows = lesson.training & (lesson.target == label)
        n_rows = int(np.count_nonzero(rows))
        owed += share * n_rows
        n_draws = max(min(round(owed), n_rows - 1), 0)
        held |= draw_among(rows, n_draws, seed + label)
        owed -= n_draws
    return held


def _whole_groups(present: Mask, codes: NDArray[np.integer], n_held: int, seed: int | None) -> Mask:
    """Groups at random, or without a seed those that begin last, until there are rows enough."""
    numbers, sizes = np.unique(codes[present], return_counts=True)
    order = (
        np.arange(len(numbers))[::-1]
        if seed is None
        else np.random.default_rng(seed).permutation(len(numbers))
    )
    n_groups = min(int(np.searchsorted(np.cumsum(sizes[order]), n_held)) + 1, len(order) - 1)
    return present & np.isin(codes, numbers[order[:n_groups]])
