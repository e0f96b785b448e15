"""Why ensembles work: the accuracy of a majority of independent members."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc


def majority_accuracy(n_members: ArrayLike, accuracy: ArrayLike) -> Any:
    """The chance that most of `n_members` are right, if each is with chance `accuracy`, independently.

    A tie counts half. Arrays give an array. Real members err together, so real ensembles gain less.
    """
    counts, chances = np.asarray(n_members), np.asarray(accuracy)
    if counts.dtype.kind not in "iu" or (counts < 1).any():
        raise ValueError(f"n_members must be a whole number from 1 up, not {n_members!r}.")
    if chances.dtype.kind not in "iuf" or not ((chances >= 0) & (chances <= 1)).all():
        raise ValueError(f"accuracy must be a number from 0 to 1, not {accuracy!r}.")
    # With ties settled by a coin, an even number of members does exactly as well as one fewer.
    needed = (counts - 1) // 2 + 1.0
    result = betainc(needed, needed, chances.astype(np.float64))
    return float(result) if result.ndim == 0 else result
