"""Exact quantiles of numbers that stay on their workers, found by asking how much weight lies below a guess."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from weald.grow.quantiles import NEARLY_ALL
from weald.runtime.arrays import FloatMatrix, Floats, Ints

# Each round trip settles eight of a float's 64 bits.
_PROBES = 256
_SIGN = np.uint64(1 << 63)

Scales = Callable[[Ints, FloatMatrix], FloatMatrix]
"""`SortedGroups.weigh_up_to`, summed over the workers."""


class SortedGroups:
    """One worker's numbers, in order within each group."""

    def __init__(self, values: Floats, weights: Floats | None, groups: Ints, n_groups: int) -> None:
        order = np.argsort(groups.astype(np.min_scalar_type(n_groups)), kind="stable")
        self._values: list[Floats] = []
        self._weights: list[Floats] = []
        for rows in np.split(order, np.cumsum(np.bincount(groups, minlength=n_groups))[:-1]):
            if weights is None:
                self._values.append(np.sort(values[rows]))
                self._weights.append(np.ones(len(rows)))
            else:
                rows = rows[np.argsort(values[rows])]
                self._values.append(values[rows])
                self._weights.append(weights[rows])
        self._below = [np.append(0, np.cumsum(each)) for each in self._weights]
        self.totals = np.array([below[-1] for below in self._below])

    def weigh_up_to(self, groups: Ints, probes: FloatMatrix) -> FloatMatrix:
        """For each of the groups, the weight at or below each of its probes."""
        pairs = zip(groups, probes, strict=True)
        return np.array(
            [self._below[group][self._values[group].searchsorted(own, "right")] for group, own in pairs]
        )

    def sum_clipped(self, centres: Floats, delta: float) -> Floats:
        triples = zip(self._values, self._weights, centres, strict=True)
        return np.array(
            [(np.clip(values - centre, -delta, delta) * weights).sum() for values, weights, centre in triples]
        )


def find_quantiles(weigh: Scales, totals: Floats, level: float, *, interpolates: bool) -> Floats:
    """Each group's `weighted_quantile`. Only counts can be interpolated."""
    groups = np.arange(len(totals))
    if not interpolates:
        return _least_with(weigh, groups, NEARLY_ALL * level * totals)
    places = level * (totals - 1)
    ranks = np.floor(places)
    wanted = np.append(ranks + 1, np.minimum(ranks + 2, totals))
    lower, upper = _least_with(weigh, np.tile(groups, 2), wanted).reshape(2, -1)
    return lower + (places - ranks) * (upper - lower)


def _least_with(weigh: Scales, groups: Ints, wanted: Floats) -> Floats:
    """The least number of each group that has the wanted weight at or below it."""
    lowest, each = np.zeros(len(groups), np.uint64), np.arange(_PROBES, dtype=np.uint64)
    for shift in range(56, -1, -8):
        ends = lowest[:, None] + (each << np.uint64(shift)) + np.uint64(2**shift - 1)
        is_short = weigh(groups, _in_order(ends)) < wanted[:, None]
        lowest += is_short[:, :-1].sum(axis=1).astype(np.uint64) << np.uint64(shift)
    return _in_order(lowest) + 0.0


def _in_order(keys: np.ndarray) -> np.ndarray:
    """The floats that unsigned integers stand for, when both are in rising order. Beyond them is infinity."""
    is_positive = keys >= _SIGN
    floats = np.where(is_positive, keys ^ _SIGN, ~keys).view(np.float64)
    return np.where(np.isnan(floats), np.where(is_positive, np.inf, -np.inf), floats)
