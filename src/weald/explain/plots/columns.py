"""Which columns matter: importances, and a summary of SHAP values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.utils.validation import check_is_fitted

from weald.data.containers import unwrap
from weald.data.values import read_vector
from weald.estimators.base import TableLike
from weald.estimators.combining.members import as_indexable, take_columns
from weald.explain.colours import AMBER, BLUE, GREEN, GREY, INK, SLATE
from weald.explain.member_predictions import open_up
from weald.explain.names import column_names, names_from_steps
from weald.explain.plots.canvas import axes_or_new, height_for, name_rows, note_rest, require_matplotlib
from weald.explain.rules.description import check_count
from weald.explain.shapley.models import ShapValues, shap_values
from weald.runtime.arrays import Floats, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SWARM_BINS = 60


def importances(source: Any, feature_names: Any = None, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """The `top` columns by importance, as bars.

    Parameters
    ----------
    source : result of a permutation importance, fitted model, or a number for each column
        A result, weald's or scikit-learn's, is shown with the standard deviation of its repeats. A model gives
        its `feature_importances_`, which favour columns of many values.
    feature_names : list of str, optional
        By default the model's.
    top : int, default=20
    ax : matplotlib axes, optional
    """
    require_matplotlib()
    spread, measure = None, "importance"
    if isinstance(source, Mapping):
        if "importances_mean" not in source:
            raise ValueError(f"The result is for several scorers, {list(source)}. Pass one of its values.")
        sizes, spread, measure = (
            source["importances_mean"],
            source["importances_std"],
            "fall in score when shuffled",
        )
    elif hasattr(source, "fit"):
        check_is_fitted(source)
        if not hasattr(source, "feature_importances_"):
            raise TypeError(
                f"{type(source).__name__} has no feature_importances_. Pass the tree model inside it, or the "
                "result of sklearn.inspection.permutation_importance."
            )
        sizes, measure = source.feature_importances_, "share of the decrease in impurity"
    elif (sizes := np.asarray(source, np.float64)).ndim != 1:
        raise ValueError(f"source must have one number for each column, but its shape is {sizes.shape}.")
    return _bars(sizes, spread, column_names(len(sizes), source, given=feature_names), measure, top, ax)


def shap_summary(
    source: Any,
    X: TableLike,
    feature_names: Any = None,
    *,
    output: int | None = None,
    top: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Each row's SHAP value for the `top` columns, coloured by how high its cell is.

    Parameters
    ----------
    source : the result of `weald.shap_values` for X, or a fitted model or pipeline to explain
    X : table
        Categories and missing cells are grey.
    feature_names : list of str, optional
        By default those of the table that the model reads.
    output : int, optional
        The position of a class in `classes_`, or of an output. Of two that mirror each other, the default is
        the second; of several, each column gets a bar for its mean size over all of them.
    top : int, default=20
    ax : matplotlib axes, optional
    """
    require_matplotlib()
    from matplotlib.colors import LinearSegmentedColormap

    steps = names_from_steps(source)
    if not isinstance(source, ShapValues):
        source, X = open_up(source, X)
    X = as_indexable(X)
    values = np.atleast_3d((source if isinstance(source, ShapValues) else shap_values(source, X)).values)
    if tuple(X.shape) != values.shape[:2]:
        raise ValueError(f"X has shape {X.shape}, but the rows explained had {values.shape[:2]}.")
    names, n_outputs = column_names(X.shape[1], X, source, *steps, given=feature_names), values.shape[2]
    if output is None:
        if n_outputs > 2 or (n_outputs == 2 and not _are_mirrored(values)):
            measure = f"mean |SHAP|, over {n_outputs} outputs"
            return _bars(np.abs(values).mean(axis=(0, 2)), None, names, measure, top, ax)
        output = n_outputs - 1
    if output not in range(n_outputs):
        raise ValueError(f"output must be a position from 0 to {n_outputs - 1}, but it is {output!r}.")

    columns = _leading(np.abs(values[..., output]).mean(axis=0), top)
    ax = axes_or_new(ax, height_for(len(columns)) + 0.6)
    ax.axvline(0, color=SLATE, linewidth=1)
    credits = values[:, columns, output].T
    colours = LinearSegmentedColormap.from_list("cells", [BLUE, "#b58fb8", AMBER]).with_extremes(bad=SLATE)
    dots = ax.scatter(
        credits,
        [row + _swarm(credit, credits.min(), credits.max()) for row, credit in enumerate(credits)],
        c=np.concatenate([_ranks(source, X, column) for column in columns]),
        cmap=colours,
        vmin=0,
        vmax=1,
        plotnonfinite=True,
        s=9,
        linewidths=0,
        rasterized=True,
    )
    scale = ax.figure.colorbar(dots, ax=ax, aspect=40, fraction=0.04, pad=0.02)
    scale.set_ticks([0, 1], labels=["low", "high"])
    scale.set_label("cell", color=GREY, labelpad=-16)
    scale.ax.spines[:].set_visible(False)
    ax.set_xlabel("SHAP value")
    note_rest(ax, len(columns), len(names))
    return name_rows(ax, [names[column] for column in columns])


def _are_mirrored(values: Any) -> bool:
    return bool(np.abs(values.sum(axis=2)).max() <= 1e-9 * np.abs(values).max())


def _leading(sizes: Floats, top: int) -> Ints:
    check_count("top", top, least=1)
    return np.argsort(-sizes, kind="stable")[:top]


def _bars(sizes: Floats, spread: Any, names: list[str], measure: str, top: int, ax: Axes | None) -> Axes:
    columns = _leading(sizes, top)
    ax = axes_or_new(ax, height_for(len(columns)))
    whiskers = None if spread is None else spread[columns]
    pen = {"ecolor": INK, "linewidth": 1}
    ax.barh(range(len(columns)), sizes[columns], height=0.62, color=GREEN, xerr=whiskers, error_kw=pen)
    ax.set_xlabel(measure)
    ax.locator_params(axis="x", nbins=5)
    note_rest(ax, len(columns), len(names))
    return name_rows(ax, [names[column] for column in columns])


def _swarm(credits: Floats, lowest: float, highest: float) -> Floats:
    """Offsets from a row's line that spread the dots as widely as they are dense."""
    bins = ((credits - lowest) / (highest - lowest or 1) * _SWARM_BINS).astype(np.intp)
    crowds = np.sqrt(np.bincount(bins)[bins])
    return np.random.default_rng(0).uniform(-0.4, 0.4, len(credits)) * crowds / crowds.max()


def _ranks(model: Any, X: TableLike, column: int) -> Floats:
    """Each cell's place in its column from 0 to 1, or NaN if it has none."""
    cells, labels = unwrap(take_columns(X, np.array([column])))
    cells = cells.toarray() if sparse.issparse(cells) else cells
    cells = cells[:, 0] if labels is None else cells[labels[0]]
    is_category = getattr(model, "is_categorical_", None)
    try:
        numbers = cells.astype(np.float64) if labels is None else getattr(read_vector(cells), "cells", None)
    except (TypeError, ValueError):
        numbers = None
    if numbers is None or (is_category is not None and is_category[column]):
        return np.full(X.shape[0], np.nan)
    return (rankdata(numbers, nan_policy="omit") - 0.5) / max(np.count_nonzero(numbers == numbers), 1)
