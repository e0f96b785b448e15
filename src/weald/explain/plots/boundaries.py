"""What the ensemble and its members predict over the plane of two columns."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from weald.data.schema import learn_schema
from weald.data.table import Table
from weald.estimators.base import TableLike
from weald.estimators.combining.combiner import read_lesson
from weald.estimators.combining.members import as_indexable, label_codes, take_rows
from weald.explain.colours import class_colours
from weald.explain.member_predictions import (
    is_predicting_ensemble,
    is_sum_of_corrections,
    members_of,
    open_up,
    predictions_of,
    with_one_answer,
)
from weald.explain.names import column_names, shortened
from weald.explain.plots.canvas import add_legend, keep_as_text, new_axes, require_matplotlib
from weald.explain.rules.description import check_count
from weald.explain.unseen_labels import among_all, are_unseen
from weald.runtime.arrays import Floats, Ints

_MOST_DOTS, _MOST_IN_A_LEGEND = 500, 10
_PANELS_IN_A_ROW, _PANEL_SIZE = 4, 2.6


def boundaries(
    model: Any,
    X: TableLike,
    y: ArrayLike | None = None,
    *,
    features: Sequence[int | str] = (0, 1),
    n_members: int = 3,
    resolution: int = 200,
    ax: Any = None,
) -> Any:
    """The decision boundaries of the first members, and then the ensemble's. Returns an array of the axes.

    Parameters
    ----------
    model : a fitted ensemble of one output, or a pipeline that ends in one
        A regressor is shown by its predictions, and gradient boosting by itself stopped early.
    X : table
        Gives the extent. Any other columns are held at their median or their commonest level.
    y : array-like, optional
        With it, up to 500 of the rows are drawn as dots.
    features : two names or positions of number columns, default=(0, 1)
    n_members : int, default=3
    resolution : int, default=200
        The points along each side.
    ax : array of matplotlib axes, optional
        One for each member and one for the ensemble.
    """
    require_matplotlib()
    from matplotlib.colors import ListedColormap
    from matplotlib.lines import Line2D

    check_is_fitted(model)
    check_count("n_members", n_members)
    check_count("resolution", resolution, least=2)
    X = as_indexable(X)
    schema, table = learn_schema(X)
    names = column_names(table.n_columns, X, model)
    columns = _find_columns(features, names, set(schema.kinds) | set(schema.categories))
    spans = [_span(table.column(column)) for column in columns]
    mesh = np.meshgrid(*(np.linspace(*span, resolution) for span in spans))
    grid = _grid(X, table, dict(zip(columns, map(np.ravel, mesh), strict=True)))
    ensemble, grid = open_up(model, grid)
    panels = _predict_panels(with_one_answer(ensemble), grid, n_members)

    whole = panels[-1][1]
    scale: dict[str, Any] = {"cmap": "viridis", "vmin": whole.min(), "vmax": whole.max()}
    if is_classifier(ensemble):
        n_classes = len(ensemble.classes_)
        scale = {"cmap": ListedColormap(class_colours(n_classes)), "vmin": -0.5, "vmax": n_classes - 0.5}
    dots = []
    if y is not None:
        rows, answers = _choose_dots(ensemble, X, y)
        dots = [*(table.column(column)[rows] for column in columns), answers]
    axes = _axes_for(len(panels), ax)
    for panel, (name, values) in zip(axes, panels, strict=True):
        picture, extent = values.reshape(resolution, resolution), (*spans[0], *spans[1])
        alpha = 0.28 if is_classifier(ensemble) else 0.75
        image = panel.imshow(
            picture, extent=extent, origin="lower", aspect="auto", alpha=alpha, interpolation="none", **scale
        )
        if dots:
            panel.scatter(
                *dots[:2], c=dots[2], s=11, edgecolors="white", linewidths=0.4, rasterized=True, **scale
            )
        panel.set(xlabel=shortened(names[columns[0]], 26), ylabel=shortened(names[columns[1]], 26))
        panel.set_title(shortened(name, 24), fontweight="bold" if panel is axes[-1] else "normal")
        panel.spines[:].set_visible(False)
        if panel is not axes[0] and (place := panel.get_subplotspec()) and not place.is_first_col():
            panel.set(ylabel="")
            panel.tick_params(labelleft=False, left=False)
        keep_as_text([panel.title, panel.xaxis.label, panel.yaxis.label])
    if not is_classifier(ensemble):
        axes[-1].figure.colorbar(image, ax=list(axes), fraction=0.03, pad=0.02, label="prediction")
    elif n_classes <= _MOST_IN_A_LEGEND:
        keys = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in class_colours(n_classes)]
        labels = [shortened(label, 16) for label in ensemble.classes_]
        add_legend(
            axes[-1], keys, labels, loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0, borderaxespad=0
        )
    return axes


def _choose_dots(ensemble: Any, X: TableLike, y: ArrayLike) -> tuple[Ints, Any]:
    """Some rows, and their numbers or their places among the classes. Other labels have no colour."""
    lesson = read_lesson(X, y, has_labels=is_classifier(ensemble))
    rows = np.random.default_rng(0).permutation(len(lesson.y))[:_MOST_DOTS]
    if lesson.classes is None:
        return rows, lesson.y[rows]
    lesson = among_all(lesson, ensemble.classes_)
    rows = rows[~are_unseen(lesson.y[rows], ensemble.classes_)]
    return rows, label_codes(lesson.y[rows], ensemble.classes_)


def _find_columns(features: Sequence[int | str], names: list[str], others: set[int]) -> list[int]:
    columns: list[Any] = [names.index(each) if each in names else each for each in features]
    if len(set(columns)) != 2 or not all(column in range(len(names)) for column in columns):
        raise ValueError(
            f"features must be two names or positions among X's {len(names)} columns, not {features!r}."
        )
    if unfit := [names[column] for column in columns if column in others]:
        raise ValueError(f"features must be columns of numbers, and {unfit[0]!r} is not. Choose another.")
    return columns


def _span(cells: Any) -> tuple[float, float]:
    finite = cells[np.isfinite(cells)].astype(np.float64)
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    margin = 0.05 * (high - low) or 0.5
    return low - margin, high + margin


def _grid(X: TableLike, table: Table, varied: dict[int, Floats]) -> TableLike:
    """A table of X's kind, with these columns, and each of the others at a typical cell of its own."""
    n_points = len(next(iter(varied.values())))
    typical = [
        _typical_row(table.column(column), table.n_levels[column]) for column in range(table.n_columns)
    ]
    frame = nw.from_native(X, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        is_text = not table.is_sparse and X.dtype.kind in "OUS"
        row = np.array([X[row, column] for column, row in enumerate(typical)], object if is_text else float)
        grid = np.tile(row, (n_points, 1))
        grid[:, list(varied)] = np.column_stack(list(varied.values()))
        return grid
    cells = {
        name: nw.new_series(name, varied[column], backend=frame.implementation)
        if column in varied
        else nw.maybe_reset_index(frame.get_column(name)[np.full(n_points, typical[column])])
        for column, name in enumerate(frame.columns)
    }
    return nw.from_dict(cells, backend=frame.implementation).to_native()


def _typical_row(cells: Any, n_levels: int) -> int:
    present = np.flatnonzero(cells == cells)
    if not len(present):
        return 0
    if n_levels:
        return int(np.argmax(cells == np.bincount(cells[present].astype(np.intp)).argmax()))
    return int(present[np.argsort(cells[present])[len(present) // 2]])


def _predict_panels(ensemble: Any, grid: TableLike, n_members: int) -> list[tuple[str, Any]]:
    if not is_predicting_ensemble(ensemble):
        raise TypeError(
            f"boundaries takes an ensemble that classifies or regresses, and {type(ensemble).__name__} is not "
            "one. Use sklearn.inspection.DecisionBoundaryDisplay."
        )
    if (shape := np.shape(ensemble.predict(take_rows(grid, np.arange(1)))))[1:]:
        raise ValueError(f"boundaries takes a model of one output, but this one has {shape[1]}.")
    whole = predictions_of("ensemble", ensemble, grid, getattr(ensemble, "classes_", None), in_full=False)
    answers = ((name, each.values) for name, each in members_of(ensemble, grid, in_full=False) if each)
    if is_sum_of_corrections(ensemble):
        stages = list(answers)
        places = np.unique(np.linspace(0, len(stages), n_members, endpoint=False).round().astype(int))
        return [*(stages[place] for place in places if place < len(stages)), ("ensemble", whole.values)]
    return [*islice(answers, n_members), ("ensemble", whole.values)]


def _axes_for(n_panels: int, ax: Any) -> Any:
    if ax is None:
        shape = -(-n_panels // _PANELS_IN_A_ROW), min(n_panels, _PANELS_IN_A_ROW)
        ax = new_axes(_PANEL_SIZE * shape[1] + 1.5, _PANEL_SIZE * shape[0] + 0.5, *shape)
    if len(axes := np.ravel(ax)) < n_panels:
        raise ValueError(
            f"ax must hold {n_panels} axes, but it has {len(axes)}. Pass more, or lower n_members."
        )
    for unused in axes[n_panels:]:
        unused.set_axis_off()
    return axes[:n_panels]
