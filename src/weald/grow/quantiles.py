"""Weighted quantiles without sorting, for the losses whose leaves take one."""

from __future__ import annotations

import numpy as np

from weald.runtime.arrays import FloatMatrix, Floats
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import (
    WIDTH,
    Lanes,
    counting_from,
    float_bits,
    load,
    maximum,
    minimum,
    splat,
    store_chosen,
    total,
    where,
)
from weald.runtime.random import random_below
from weald.runtime.struct import EMPTY, Struct

# This much of the wanted weight is enough, or the order of adding would decide which side of a tie is taken.
NEARLY_ALL = 1 - 2.0**-33


class Sample(Struct):
    """Values, with their weights if they have any. All the arrays have a vector's width to spare."""

    values: Floats
    weights: Floats = EMPTY
    kept: FloatMatrix
    """The values and weights that may yet be the quantile."""

    @classmethod
    def with_room(cls, count: int, *, is_weighted: bool) -> Sample:
        room = count + WIDTH
        return cls(values=np.empty(room), weights=np.empty(room * is_weighted), kept=np.empty((2, room)))


def weighted_quantile(
    values: Floats, weights: Floats | None, level: float, *, interpolates: bool = True
) -> float:
    """The least value with that share of the weight at or below it. Without weights, it may interpolate."""
    sample = Sample.with_room(len(values), is_weighted=weights is not None)
    sample.values[: len(values)] = values
    if weights is not None:
        sample.weights[: len(values)] = weights
    return quantile_of(sample, 0, len(values), level, interpolates)


@kernel
def quantile_of(sample: Sample, start: int, stop: int, level: float, interpolates: bool) -> float:
    """The `weighted_quantile` of a stretch of the sample."""
    if len(sample.weights) or not interpolates:
        weights = splat(0.0)
        for position in range(start, stop, WIDTH):
            weights += weights_at(sample.weights, position, stop)
        return _select(sample, start, stop, NEARLY_ALL * level * total(weights))[0]
    place = level * (stop - start - 1)
    lower, upper = _select(sample, start, stop, int(place) + 1.0)
    return lower if place == int(place) else lower + (place - int(place)) * (upper - lower)


@inline
def weights_at(weights: Floats, position: int, stop: int) -> Lanes:
    """Ones if there are no weights, and zeros from `stop` on."""
    return where(counting_from(position) < stop, load(weights, position) if len(weights) else splat(1.0), 0.0)


@kernel
def _select(sample: Sample, start: int, stop: int, wanted: float) -> tuple[float, float]:
    """The least value with the wanted weight at or below it, by Hoare's method. Without weights, the next too."""
    values, weights, count = sample.values[start:], sample.weights[start:], stop - start
    kept_values, kept_weights = sample.kept[0], sample.kept[1][: len(sample.weights)]
    ceiling = np.inf
    while True:
        first, second = values[random_below(count, 0, count)], values[random_below(count, 1, count)]
        pivot = maximum(minimum(first, second), minimum(maximum(first, second), values[count >> 1]))
        below = up_to = splat(0.0)
        for position in range(0, count, WIDTH):
            value, weight = load(values, position), weights_at(weights, position, count)
            below, up_to = (
                below + where(value < pivot, weight, 0.0),
                up_to + where(value > pivot, 0.0, weight),
            )
        is_below, n_kept = total(below) >= wanted, 0
        if not is_below and total(up_to) >= wanted:
            return pivot, pivot if total(up_to) > wanted else _least_above(values, count, pivot, ceiling)
        wanted, ceiling = (wanted, pivot) if is_below else (wanted - total(up_to), ceiling)
        for position in range(0, count, WIDTH):
            value = load(values, position)
            keeps = (counting_from(position) < count) & (value < pivot if is_below else value > pivot)
            if len(weights):
                store_chosen(kept_weights.view(np.int64), n_kept, float_bits(load(weights, position)), keeps)
            n_kept += store_chosen(kept_values.view(np.int64), n_kept, float_bits(value), keeps)
        if not n_kept:
            return pivot, pivot
        values, weights, count = kept_values, kept_weights, n_kept


@inline
def _least_above(values: Floats, count: int, floor: float, ceiling: float) -> float:
    for index in range(count):
        ceiling = minimum(ceiling, where(values[index] > floor, values[index], ceiling))
    return ceiling
