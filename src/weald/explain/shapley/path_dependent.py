"""Shapley values where an unknown column sends a row both ways, in the shares of the training weight.

Let each column be known with chance t. A column's Shapley value is the integral, over t from 0 to 1, of how
fast the expected score rises with that column's chance alone (Owen, 1972). At a split, a row takes an edge with

    chance = share + pull * t / mix,  which rises at the rate  pull * cover / mix**2.

Here `mix = t + cover * (1 - t)`. The pull is `1 - share` on the row's own way and `-share` on the other, or 0
if the row has left the path on this column before. So a split adds to its column the integral of

    (chance of arriving) * (rate) * (difference between the two sides' expected scores).

Summed over the tree, that is a polynomial of a lower degree than the most columns on a path, and Gauss-Legendre
points integrate it exactly. Only chances and means are carried along, so rounding errors do not grow with depth.
Lanes are rows: all do the same arithmetic, and differ only in their pulls.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from scipy.special import roots_legendre

from weald.explain.shapley.outline import BOTH_INNER, RIGHT_INNER, Outline, advance, send_rows, share_of
from weald.runtime.arrays import FloatMatrix, Floats, Ints, ReadOnly
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import WIDTH, Lanes, load, splat, store, where
from weald.runtime.masks import BLOCK, chosen_by
from weald.runtime.memory import aligned_empty, round_up
from weald.runtime.struct import Struct

_STRIDE = 16


class Quadrature(Struct):
    outline: Outline
    point_counts: Ints
    """By the most columns on a path."""
    points: FloatMatrix
    point_weights: FloatMatrix
    """Both have a row for each number of points."""
    n_points: int = 0

    keepers: Ints
    leverages: FloatMatrix
    """Levels by points: `t / mix`."""
    rates: FloatMatrix
    """Levels by points: `cover / mix**2`, times the point's weight."""
    arrivals: Floats
    """For each level, row and point, the chance of arriving."""
    expectations: Floats
    """A stack of the finished subtrees' expected scores, for each row and point."""

    @classmethod
    def over(cls, outline: Outline, depth: int, n_places: int) -> Quadrature:
        counts, points, point_weights = _tabulate_points(n_places)
        leverages, rates = aligned_empty((2, depth + 1, points.shape[1]))
        arrivals, expectations = aligned_empty((2, (depth + 1) * BLOCK * int(counts[-1])))
        return cls(
            outline=outline,
            point_counts=counts,
            points=points,
            point_weights=point_weights,
            keepers=np.full(2 * depth + 2, -1),
            leverages=leverages,
            rates=rates,
            arrivals=arrivals,
            expectations=expectations,
        )


def _count_points(n_places: int) -> int:
    # The error with q points falls as exp(-2 q² / n), so past 80 columns rounding hides it before it is zero.
    return max(math.ceil(min(n_places / 2, 4.5 * math.sqrt(n_places))), 1)


@lru_cache(maxsize=16)
def _tabulate_points(n_places: int) -> tuple[Ints, FloatMatrix, FloatMatrix]:
    counts = np.array([_count_points(count) for count in range(n_places + 1)])
    points, weights = np.ones((2, counts[-1] + 1, round_up(counts[-1])))
    for count in range(1, counts[-1] + 1):
        points[count, :count], weights[count, :count] = roots_legendre(count)
    return counts, (points + 1) / 2, weights / 2


@kernel
def add_path_dependent(
    state: Quadrature, blocks: ReadOnly[FloatMatrix], n_rows: int, credits: FloatMatrix
) -> None:
    """`credits` holds, slot after slot, blocks like those of the rows."""
    outline = state.outline
    while advance(outline):
        state.n_points = state.point_counts[outline.most_places]
        for block in range(len(blocks)):
            size = min(BLOCK, n_rows - block * BLOCK)
            _explain_block(state, blocks[block], size, credits[outline.slot * len(blocks) + block])


@inline
def _explain_block(state: Quadrature, block: ReadOnly[Floats], n_rows: int, credits: Floats) -> None:
    outline, height = state.outline, 0
    splits, path = outline.splits, outline.path
    for number in range(outline.first_split, outline.last_split):
        split = splits[number]
        level = int(split["level"])
        path[level] = number
        send_rows(outline, split, block, n_rows, state.keepers)
        _weigh_points(state, split)
        _arrive(state, split, n_rows)
        if split["inner"]:
            continue
        _leave(state, split, n_rows, height, credits, False, False)
        next_level = int(splits[number + 1]["level"] if number + 1 < outline.last_split else 1)
        for finished in range(level - 1, next_level - 1, -1):
            split = splits[path[finished]]
            if split["inner"] == BOTH_INNER:
                height -= 1
                _leave(state, split, n_rows, height, credits, True, True)
            else:
                _leave(state, split, n_rows, height, credits, True, False)
        height += 1


@inline
def _weigh_points(state: Quadrature, split: np.void) -> None:
    for first in range(0, state.n_points, WIDTH):
        t, weights = (
            load(state.points[state.n_points], first),
            load(state.point_weights[state.n_points], first),
        )
        inverse = 1.0 / (t + split["cover"] * (1.0 - t))
        store(state.leverages[split["level"]], first, t * inverse)
        store(state.rates[split["level"]], first, weights * split["cover"] * inverse * inverse)


@inline
def _pulls(state: Quadrature, edge: int, share: float, row: int) -> Lanes:
    takes, shuns = (
        chosen_by(state.keepers[edge] >> row, _STRIDE),
        chosen_by(state.keepers[edge ^ 1] >> row, _STRIDE),
    )
    return where(takes, 1.0 - share, where(shuns, -share, 0.0))


@inline
def _arrive(state: Quadrature, split: np.void, n_rows: int) -> None:
    n_points, edge = state.n_points, int(split["entry"])
    size, above = n_points * BLOCK, edge >> 1
    arrivals, leverages = state.arrivals[above * size :], state.leverages[above]
    if not edge:
        for cell in range(size, 2 * size, _STRIDE):
            store(arrivals, cell, splat(1.0, _STRIDE))
        return
    share, cell = share_of(state.outline.splits[state.outline.path[above]], edge & 1), 0
    for row in range(0, n_rows, _STRIDE):
        pulls = _pulls(state, edge, share, row)
        for point in range(n_points):
            store(arrivals, size + cell, load(arrivals, cell, _STRIDE) * (share + pulls * leverages[point]))
            cell += _STRIDE


@inline
def _leave(
    state: Quadrature,
    split: np.void,
    n_rows: int,
    height: int,
    credits: Floats,
    near_is_inner: bool,
    far_is_inner: bool,
) -> None:
    """Credit the split's column, and put its expected scores on the stack in place of its inner children's."""
    n_points, level, side = state.n_points, int(split["level"]), int(split["inner"] == RIGHT_INNER)
    size, share, cell = n_points * BLOCK, share_of(split, side), 0
    arrivals, stack = state.arrivals[level * size :], state.expectations[height * size :]
    leverages, rates = state.leverages[level], state.rates[level]
    near_leaf = splat(split["left_value"], _STRIDE)
    far_leaf = splat(where(side == 1, split["left_value"], split["right_value"]), _STRIDE)
    for row in range(0, n_rows, _STRIDE):
        pulls, integral = _pulls(state, 2 * level + side, share, row), splat(0.0, _STRIDE)
        for point in range(n_points):
            far = load(stack, size + cell, _STRIDE) if far_is_inner else far_leaf
            gap = (load(stack, cell, _STRIDE) if near_is_inner else near_leaf) - far
            integral += load(arrivals, cell, _STRIDE) * rates[point] * gap
            store(stack, cell, far + (share + pulls * leverages[point]) * gap)
            cell += _STRIDE
        place = split["column"] * BLOCK + row
        store(credits, place, load(credits, place, _STRIDE) + pulls * integral)
