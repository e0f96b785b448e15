"""Which rows each member sees. A bag is never stored: it is drawn again from its seed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.runtime.arrays import Floats, Int32s, IntMatrix, Ints
from weald.runtime.instructions import lowest_bit
from weald.runtime.kernel import address_of, inline, kernel, run
from weald.runtime.random import random_below, random_bits, random_fraction
from weald.runtime.signals import check_signals
from weald.runtime.sorting import Pairs, add_pair, sort_pairs_apart
from weald.runtime.struct import EMPTY, Struct

MAX_DRAWS = 2**31 - 1
# The counter of a member's seed that its bag is drawn from. Its splits use others.
_BAG_STREAM = -1
_DRAWS_BETWEEN_CHECKS = 2**22


@dataclass(frozen=True, eq=False)
class BagPlan:
    """Draw `n_draws` of `n_rows` rows, with chances in proportion to `chances` if given.

    A row of no chance is absent. With `strata`, a number from 0 for each row, every stratum gives an equal
    share of the draws. With `groups`, likewise numbered, `n_draws` counts whole groups, each with the mean
    chance of its rows.
    """

    n_rows: int
    n_draws: int
    replace: bool
    chances: Floats | None = None
    strata: NDArray[np.integer] | None = None
    groups: NDArray[np.integer] | None = None

    def __post_init__(self) -> None:
        if self.n_draws > MAX_DRAWS:
            raise ValueError(f"max_samples asks for {self.n_draws:,} draws, and the limit is {MAX_DRAWS:,}.")

    @classmethod
    def everything(cls, n_rows: int, weights: Floats | None = None) -> BagPlan:
        """Each row once, unless its weight is zero."""
        is_complete = weights is None or weights.all()
        return cls(n_rows, n_rows, False, None if weights is None or is_complete else np.sign(weights))

    @property
    def max_rows(self) -> int:
        """No bag holds more distinct rows."""
        if self.groups is not None:
            return self.n_rows
        return min(self.n_rows, max(self.n_draws, 0 if self.strata is None else int(self.strata.max()) + 1))


class Bag(Struct):
    """Draws the bags of one plan, on one thread. Units are rows or groups, listed stratum by stratum."""

    stratum_starts: Ints
    stratum_draws: Ints
    unit_rows: Int32s
    unit_starts: Ints = EMPTY
    """Where each group's rows begin in `unit_rows`."""
    replace: bool = False
    takes_all: bool = False
    chances: Floats = EMPTY
    cumulative: Floats = EMPTY
    """The chances summed within each stratum, up to 1."""
    guide: Int32s = EMPTY
    """For evenly spaced fractions, the first unit that `cumulative` could give."""
    times_drawn: Int32s
    drawn: Ints
    """A bit for each unit, so that a small bag from a large table does not visit every row."""
    race: Pairs = EMPTY
    sort_race: int = 0

    rows: Int32s
    counts: Int32s
    size: int = 0

    @classmethod
    def following(cls, plan: BagPlan) -> Bag:
        rows = np.arange(plan.n_rows) if plan.chances is None else np.flatnonzero(plan.chances)
        chances = None if plan.chances is None else plan.chances[rows] / plan.chances.max()
        fields: dict[str, Any] = {}
        stratum_starts = np.array([0, len(rows)])
        if (sorted_by := plan.groups if plan.groups is not None else plan.strata) is not None:
            order = np.argsort(sorted_by[rows], kind="stable")
            rows, chances = rows[order], None if chances is None else chances[order]
            starts = np.append(np.flatnonzero(np.diff(sorted_by[rows], prepend=-1)), len(rows))
            if plan.groups is None:
                stratum_starts = starts
            else:
                fields["unit_starts"], stratum_starts = starts, np.array([0, len(starts) - 1])
                chances = None if chances is None else np.add.reduceat(chances, starts[:-1]) / np.diff(starts)
        sizes, n_units = np.diff(stratum_starts), int(stratum_starts[-1])
        share = max(plan.n_draws // len(sizes), 1)
        if chances is not None and chances.min() < chances.max():
            fields |= _weighted_draws(chances, stratum_starts)
            if not plan.replace:
                fields |= {"race": Pairs.with_room(n_units), "sort_race": address_of(sort_pairs_apart)}
        return cls(
            stratum_starts=stratum_starts,
            stratum_draws=np.full(len(sizes), share if plan.replace else min(share, sizes.min())),
            unit_rows=rows.astype(np.int32),
            replace=plan.replace,
            takes_all=not plan.replace and sizes.max() <= min(share, sizes.min()),
            times_drawn=np.zeros(n_units, np.int32),
            drawn=np.zeros(n_units // 64 + 1, np.int64),
            rows=np.empty(plan.max_rows, np.int32),
            counts=np.empty(plan.max_rows, np.int32),
            **fields,
        )

    def draw(self, seed: int) -> tuple[Int32s, Int32s]:
        """The distinct rows of a bag and how often each was drawn, valid until the next draw."""
        draw_bag(self, int(seed))
        return self.rows[: self.size], self.counts[: self.size]


@dataclass(frozen=True, eq=False)
class MemberBags:
    """The bags of an ensemble: for each fit that added members, its plan and their seeds."""

    stages: tuple[tuple[BagPlan, Ints], ...] = ()

    def followed_by(self, plan: BagPlan, seeds: Ints) -> MemberBags:
        return MemberBags((*self.stages, (plan, seeds)))

    @property
    def seeds(self) -> Ints:
        return np.concatenate([seeds for _, seeds in self.stages])

    def __iter__(self) -> Iterator[tuple[Int32s, Int32s]]:
        """Each member's rows and counts, valid until the next member's."""
        for plan, seeds in self.stages:
            yield from map(Bag.following(plan).draw, seeds)


def _weighted_draws(chances: Floats, stratum_starts: Ints) -> dict[str, Any]:
    cumulative, guide = np.empty(len(chances)), np.empty(len(chances), np.int32)
    for start, stop in pairwise(stratum_starts):
        sums = np.cumsum(chances[start:stop])
        cumulative[start:stop] = sums / sums[-1]
        guide[start:stop] = start + np.searchsorted(
            cumulative[start:stop], np.arange(stop - start) / (stop - start)
        )
    return {"chances": chances, "cumulative": cumulative, "guide": guide}


@kernel
def draw_bag(bag: Bag, member_seed: int) -> None:
    if bag.takes_all and bag.size:
        return
    for stratum in range(len(bag.stratum_draws)):
        seed = random_bits(random_bits(member_seed, _BAG_STREAM), stratum)
        start, stop = bag.stratum_starts[stratum], bag.stratum_starts[stratum + 1]
        n_draws = bag.stratum_draws[stratum]
        if bag.replace:
            for draw in range(n_draws):
                _take(bag, _pick(bag, start, stop, seed, draw))
                if not (draw + 1) % _DRAWS_BETWEEN_CHECKS:
                    check_signals()
        elif n_draws == stop - start:
            for unit in range(start, stop):
                _take(bag, unit)
        else:
            _take_distinct(bag, start, stop, n_draws, seed)
    _list_rows(bag)


@inline
def _pick(bag: Bag, start: int, stop: int, seed: int, draw: int) -> int:
    unit = start + random_below(seed, draw, stop - start)
    if len(bag.cumulative):
        # The same random bits again: the fraction lies in the stretch that this guide entry begins.
        fraction, unit = random_fraction(seed, draw), int(bag.guide[unit])
        while bag.cumulative[unit] <= fraction:
            unit += 1
    return unit


@inline
def _take(bag: Bag, unit: int) -> None:
    bag.times_drawn[unit] += 1
    bag.drawn[unit >> 6] |= 1 << (unit & 63)


@inline
def _take_distinct(bag: Bag, start: int, stop: int, n_draws: int, seed: int) -> None:
    """Draw again on a repeat. If heavy units make that slow, the rest race on exponential clocks."""
    attempt, patience = 0, 16 * n_draws
    while n_draws and (attempt < patience or not len(bag.chances)):
        unit = _pick(bag, start, stop, seed, attempt)
        attempt += 1
        if not bag.times_drawn[unit]:
            _take(bag, unit)
            n_draws -= 1
    if n_draws:
        race = bag.race
        race.count = 0
        for unit in range(start, stop):
            if not bag.times_drawn[unit]:
                clock = 2.0**-53 - math.log(1 - random_fraction(seed, attempt + unit))
                add_pair(race, clock / bag.chances[unit], unit)
        run(bag.sort_race, race)
        for place in range(n_draws):
            _take(bag, race.numbers[place])


@inline
def _list_rows(bag: Bag) -> None:
    size = 0
    for index in range(len(bag.drawn)):
        word, bag.drawn[index] = bag.drawn[index], 0
        while word:
            unit = 64 * index + lowest_bit(word)
            word &= word - 1
            if len(bag.unit_starts):
                for position in range(bag.unit_starts[unit], bag.unit_starts[unit + 1]):
                    bag.rows[size], bag.counts[size] = bag.unit_rows[position], bag.times_drawn[unit]
                    size += 1
            else:
                bag.rows[size], bag.counts[size] = bag.unit_rows[unit], bag.times_drawn[unit]
                size += 1
            bag.times_drawn[unit] = 0
    bag.size = size


def draw_columns(seeds: Ints, n_columns: int, n_drawn: int, *, replace: bool = False) -> IntMatrix | None:
    """Each member's columns, in order, or None if all get every column."""
    if n_drawn > n_columns:
        raise ValueError(f"max_features={n_drawn} is more than the {n_columns} features of X.")
    if n_drawn == n_columns and not replace:
        return None
    bag, subsets = (
        Bag.following(BagPlan(n_columns, n_drawn, replace)),
        np.empty((len(seeds), n_drawn), np.int64),
    )
    for subset, seed in zip(subsets, seeds, strict=True):
        # No member has a negative seed, so the columns are independent of the rows.
        subset[:] = np.repeat(*bag.draw(~seed))
    return subsets
