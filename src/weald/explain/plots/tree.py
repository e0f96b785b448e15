"""A tree drawn by matplotlib."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from weald.explain.colours import GREY, INK
from weald.explain.names import width_of
from weald.explain.plots.canvas import keep_as_text, require_matplotlib
from weald.explain.rules.boxes import Boxes
from weald.explain.rules.description import Visit
from weald.runtime.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Annotation

# As multiples of the font size.
_LETTER, _LINE, _GAP_BESIDE, _GAP_BELOW = 0.6, 1.25, 2.0, 3.5
_SMALLEST_FONT, _LARGEST_FONT = 1.0, 14.0


def plot_tree(
    decision_tree: Any,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = False,
    precision: int = 3,
    ax: Axes | None = None,
    fontsize: float | None = None,
    fill_colors: Any = None,
) -> list[Annotation]:
    """Draw a fitted tree in place of what is on `ax`, or on the current axes. Returns a box for each node.

    Without a `fontsize`, the text is as large as fits. The other parameters are those of `export_graphviz`.
    """
    require_matplotlib()
    from matplotlib import pyplot

    boxes = list(
        Boxes(
            decision_tree=decision_tree,
            max_depth=max_depth,
            feature_names=feature_names,
            class_names=class_names,
            label=label,
            filled=filled,
            impurity=impurity,
            node_ids=node_ids,
            proportion=proportion,
            precision=precision,
            fill_colors=fill_colors,
            has_symbols=True,
        )
    )
    visits = [box.visit for box in boxes]
    widths = np.array([max(map(width_of, box.lines)) * _LETTER + _GAP_BESIDE for box in boxes])
    heights = np.array([len(box.lines) * _LINE + _GAP_BELOW for box in boxes])
    (across, width), (down, height) = _spread(visits, widths), _stack(visits, heights)
    ax = pyplot.gca() if ax is None else ax
    ax.clear()
    ax.set(xlim=(0, width), ylim=(height, 0))
    ax.set_axis_off()
    if fontsize is None:
        points = np.multiply(ax.get_window_extent().size, 72) / ax.figure.dpi
        fontsize = float(np.clip(min(points / (width, height)), _SMALLEST_FONT, _LARGEST_FONT))

    style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": fontsize}
    pen = {"edgecolor": GREY, "linewidth": min(fontsize / 10, 1)}
    drawn: dict[int, Annotation] = {}
    for (visit, lines, colour), place in zip(boxes, zip(across, down, strict=True), strict=True):
        frame = pen | {"boxstyle": f"{'round' if rounded else 'square'},pad=0.45", "facecolor": colour}
        # An arrow runs backwards from a box to the foot of its parent's.
        link: dict[str, Any] = {"xy": place}
        if visit.depth:
            arrow = pen | {"arrowstyle": "<-", "relpos": (0.5, 1), "shrinkA": 0, "shrinkB": 0}
            foot = {"xy": (0.5, 0), "xycoords": partial(_frame_of, drawn[visit.parent])}
            link = foot | {"arrowprops": arrow, "annotation_clip": False}
        drawn[visit.node] = ax.annotate(
            "\n".join(lines),
            xytext=place,
            textcoords="data",
            bbox=frame,
            color=INK,
            zorder=3 + 1 / (1 + visit.depth),
            in_layout=False,
            **link,
            **style,
        )
        if visit.depth == 1:
            middle = (place[0] + across[0]) / 2, heights[0]
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            ax.text(*middle, str(visit.is_left), color=GREY, bbox=backing, zorder=5, **style)
    keep_as_text(drawn.values())
    return list(drawn.values())


def _frame_of(box: Annotation, renderer: Any) -> Any:
    """The extent of the text alone: an annotation's own takes in its arrow."""
    from matplotlib.text import Text

    return Text.get_window_extent(box, renderer)


def _spread(visits: list[Visit], widths: Floats) -> tuple[Floats, float]:
    """Where each box's middle lies across, and the whole width. Subtrees are pushed together until they touch."""
    places = {visit.node: place for place, visit in enumerate(visits)}
    offsets = np.zeros(len(visits))
    # For each finished subtree: its left and right edge at each depth, measured from its root.
    outlines: list[tuple[int, Any]] = []
    for place in reversed(range(len(visits))):
        outline = np.array([[-0.5, 0.5]]) * widths[place]
        if outlines and visits[outlines[-1][0]].parent == visits[place].node:
            (left, left_edges), (right, right_edges) = outlines.pop(), outlines.pop()
            shared = min(len(left_edges), len(right_edges))
            half = (left_edges[:shared, 1] - right_edges[:shared, 0]).max() / 2
            offsets[[left, right]] = -half, half
            left_edges, right_edges = left_edges - half, right_edges + half
            both = np.column_stack([left_edges[:shared, 0], right_edges[:shared, 1]])
            outline = np.concatenate([outline, both, left_edges[shared:], right_edges[shared:]])
        outlines.append((place, outline))
    offsets[0] = -outline.min()
    for place, visit in enumerate(visits[1:], start=1):
        offsets[place] += offsets[places[visit.parent]]
    return offsets, float(np.ptp(outline))


def _stack(visits: list[Visit], heights: Floats) -> tuple[Floats, float]:
    """Where each box's middle lies from the top, and the whole height."""
    depths = np.array([visit.depth for visit in visits])
    tallest = np.zeros(depths.max() + 1)
    np.maximum.at(tallest, depths, heights)
    return (tallest.cumsum() - tallest)[depths] + heights / 2, float(tallest.sum())
