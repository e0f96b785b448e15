"""Held-out rows may have a label that the fit never saw. As in `score`, the model gets them wrong."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.estimators.combining.combiner import Lesson
from weald.estimators.combining.members import align_columns, label_codes
from weald.estimators.combining.scoring import Predictions


def are_unseen(labels: Any, known: Any) -> NDArray[np.bool_]:
    seen = set(known.tolist())
    return np.array([label not in seen for label in labels.tolist()])


def among_all(lesson: Lesson, known: Any) -> Lesson:
    """Coded among the `known` classes and its own. If they share none, y is the wrong one, and is refused."""
    is_new = are_unseen(lesson.classes, known)
    return lesson.among(np.union1d(known, lesson.classes) if is_new.any() and not is_new.all() else known)


def count_unseen(lesson: Lesson, known: Any) -> int:
    """How many rows have such a label."""
    return 0 if lesson.classes is None else int(are_unseen(lesson.classes, known)[lesson.answers].sum())


def spell_unseen(n_rows: int) -> str:
    return f"Labels that the fit never saw count as wrong, and are on {n_rows:,} of the rows."


def widened(predicted: Predictions, known: Any, classes: Any) -> Predictions:
    """From among the `known` classes to all. The others get no probability, and the lowest margin."""
    if classes is None or len(classes) == len(known):
        return predicted
    codes, shares, margins = predicted
    if margins is not None:
        margins = np.hstack([-margins, margins]) if (margins.shape[1], len(known)) == (1, 2) else margins
        margins = align_columns(margins, known, classes, absent=margins.min() - 1)
    shares = None if shares is None else align_columns(shares, known, classes)
    return Predictions(label_codes(known, classes)[codes], shares, margins)
