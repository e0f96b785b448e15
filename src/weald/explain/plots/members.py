"""What the members add: the error as they join, and each one's score beside the ensemble's."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from weald.estimators.base import TableLike
from weald.estimators.combining.scoring import Scoring
from weald.explain.colours import GREEN, GREY, SLATE
from weald.explain.compare import compare
from weald.explain.comparison import Comparison
from weald.explain.error_curves import measure_curve
from weald.explain.plots.canvas import (
    add_legend,
    axes_or_new,
    height_for,
    name_rows,
    require_matplotlib,
    tidy,
)
from weald.explain.rules.description import check_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEW_POINTS = 12


def error_curve(
    model: Any,
    X: TableLike,
    y: ArrayLike,
    scoring: Scoring | None = None,
    *,
    out_of_bag: bool = False,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The error of the first few members, against their number. Draw several on one `ax` to compare them.

    Parameters
    ----------
    model : a fitted forest, bagging, booster or vote, or a pipeline that ends in one
        A quantile forest is judged by its mean.
    X, y : held-out rows, or with `out_of_bag` those of the fit
    scoring : str or callable, optional
        One of scikit-learn's scorers, in place of the error rate or the root mean squared error.
    out_of_bag : bool, default=False
        Judge each row by the members that never drew it, once there is one.
    label : str, optional
        The curve's name in a legend.
    ax : matplotlib axes, optional
    """
    require_matplotlib()
    from matplotlib.ticker import MaxNLocator

    curve, ax = measure_curve(model, X, y, scoring, out_of_bag=out_of_bag), axes_or_new(ax)
    marker, colour = "o" if len(curve.counts) <= _FEW_POINTS else None, None if ax.lines else GREEN
    ax.plot(curve.counts, curve.errors, color=colour, marker=marker, linewidth=2, label=label)
    ax.set(xlabel=curve.unit, ylabel=f"out-of-bag {curve.measure}" if out_of_bag else curve.measure)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if label is not None:
        named = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
        add_legend(ax, named, [str(line.get_label()) for line in named])
    return tidy(ax)


def members(
    model: Any,
    X: TableLike = None,
    y: ArrayLike | None = None,
    scoring: Scoring | None = None,
    *,
    top: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """The ensemble's score beside its members', with 95% intervals.

    Takes what `weald.compare` takes, or its result alone. Members beyond the best `top` share one row.
    """
    require_matplotlib()
    check_count("top", top, least=1)
    if isinstance(model, Comparison) != (X is None) or (X is None) != (y is None):
        raise TypeError("members takes an ensemble with held-out X and y, or the result of compare alone.")
    if X is None and scoring is not None:
        raise TypeError(f"The comparison is already scored, so pass scoring={scoring!r} to compare instead.")
    comparison = model if y is None else compare(model, X, y, scoring)
    ranked = sorted(
        (each for each in comparison.members if not math.isnan(each.score)), key=lambda each: -each.score
    )
    n_named = top if len(ranked) > top + 1 else len(ranked)
    named, others = [comparison.ensemble, *ranked[:n_named]], [each.score for each in ranked[n_named:]]
    names = [each.name for each in named] + [f"the other {len(others):,}"] * bool(others)

    ax = axes_or_new(ax, height_for(len(names)))
    ax.axvline(comparison.ensemble.score, color=GREEN, linewidth=1, linestyle=(0, (3, 3)))
    for row, each in enumerate(named):
        ax.errorbar(each.score, row, xerr=np.nan_to_num(each.margin), fmt="o", color=GREY if row else GREEN)
    ax.plot(others, np.full(len(others), len(named)), "|", color=SLATE, markersize=9)
    ax.set_xlabel(comparison.scoring)
    ax.locator_params(axis="x", nbins=5)
    return name_rows(ax, names)
