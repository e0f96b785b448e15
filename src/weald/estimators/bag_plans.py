"""From an ensemble's parameters to the rows that its members draw, and what those rows weigh."""

from __future__ import annotations

import warnings
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.data.containers import factorize, is_series, unwrap
from weald.data.values import is_missing
from weald.estimators.growth import count_present
from weald.grow.bags import BagPlan
from weald.runtime.arrays import Floats, Int32s

Codes = NDArray[np.integer]


def read_groups(groups: Any, n_rows: int) -> Codes | None:
    """Each row's group, numbered in order of first appearance, so that the groups' names do not matter."""
    if groups is None:
        return None
    column = groups if is_series(groups) else unwrap(groups)[0]
    if (shape := (len(column),) if is_series(column) else column.shape) != (n_rows,):
        raise ValueError(f"groups has shape {shape}, but must have one value for each of the {n_rows} rows.")
    names, codes = factorize(column)
    if any(map(is_missing, names if isinstance(names, list) else names.tolist())):
        raise ValueError("groups contains NaN, None or another missing value. Give every row a group.")
    first_rows = np.unique(codes, return_index=True)[1]
    return np.argsort(np.argsort(first_rows))[codes]


def plan_bags(
    n_rows: int,
    max_samples: float | None,
    *,
    replace: bool,
    chances: Floats | None,
    strata: Codes | None = None,
    groups: Codes | None = None,
) -> BagPlan:
    """A full bag draws as many rows as there are, as many groups, or the smallest stratum from each."""
    present = slice(None) if chances is None else chances > 0
    if groups is not None and strata is not None:
        raise ValueError("A bag is drawn by class or by group, not both. Drop groups, or balanced_bags=True.")
    if groups is not None:
        full, unit = len(np.unique(groups[present])), "groups"
    elif strata is not None:
        sizes = np.unique(strata[present], return_counts=True)[1]
        full, unit = len(sizes) * int(sizes.min()), "rows that a balanced bag can hold"
    else:
        full, unit = count_present(n_rows, chances), "rows"

    if max_samples is None or isinstance(max_samples, Integral):
        n_draws = max_samples or full
        if n_draws > full and not replace:
            raise ValueError(
                f"max_samples={max_samples} must be <= the {full} {unit}, to draw without replacement. "
                "Lower it, or set bootstrap=True."
            )
    elif groups is None and strata is None:
        n_draws = _share_of_weight(max_samples, n_rows, chances)
    else:
        n_draws = max(int(max_samples * full), 1)
    plan = BagPlan(n_rows, int(n_draws if replace else min(n_draws, full)), replace, chances, strata, groups)
    if groups is not None and not leaves_rows_out(plan):
        raise ValueError(
            f"groups would have no effect, since every member gets all {full} of them. Set bootstrap=True."
        )
    return plan


def _share_of_weight(fraction: float, n_rows: int, weights: Floats | None) -> int:
    total = n_rows if weights is None else weights.sum()
    n_draws = max(int(fraction * total), 1)
    if n_draws < max(10, n_rows ** (1 / 3)):
        warnings.warn(
            f"max_samples={fraction} of a total weight of {total:g} draws only {n_draws} rows for each "
            "member. Give it as a count to draw more.",
            stacklevel=6,
        )
    return n_draws


def leaves_rows_out(plan: BagPlan) -> bool:
    """Whether a row of any class can stay out of a bag."""
    if plan.replace:
        return True
    present = slice(None) if plan.chances is None else plan.chances > 0
    if plan.groups is not None:
        return plan.n_draws < len(np.unique(plan.groups[present]))
    if plan.strata is not None:
        sizes = np.unique(plan.strata[present], return_counts=True)[1]
        return plan.n_draws // len(sizes) < sizes.min()
    return plan.n_draws < count_present(plan.n_rows, plan.chances)


def presence(weights: Floats | None) -> Floats | None:
    """Equal chances for the rows that have any weight."""
    return None if weights is None or weights.all() else np.sign(weights)


def weighing(weights: Floats | None, plan: BagPlan) -> dict[str, Any]:
    """The fields of a `Forest` that make each draw of a row count with the row's weight."""
    if weights is None or not plan.replace:
        return {"weights": weights}
    return {"weigh_bag": partial(_weigh_draws, weights)}


def _weigh_draws(weights: Floats, rows: Int32s, counts: Int32s) -> Floats:
    return counts * weights[rows]
