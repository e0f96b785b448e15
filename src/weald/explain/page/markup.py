"""HTML in which every string is text unless it was made here, and figures as inline SVG."""

from __future__ import annotations

import html
import io
import math
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from weald.explain.colours import GREY, INK
from weald.explain.names import shown

FULL, HALF, THIRD = 9.6, 4.7, 3.15
"""The widths of figures, in inches."""
# Letters stay letters, so the browser draws them with its own fonts, and they can be searched and copied.
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "weald",
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.labelcolor": GREY,
    "text.color": INK,
    "xtick.labelcolor": GREY,
    "ytick.labelcolor": GREY,
}
# What would clash between figures in one page, or only takes room.
_CLUTTER = re.compile(r'<style.*?</style>| id="[\w.]+_\d+"(?=[^<>]*>)|(?<=>)\n\s*', re.DOTALL)
_drawing = threading.RLock()


class Markup(str):
    """Text that is HTML already."""


def tag(name: str, *children: Any, css: str = "", style: str = "") -> Markup:
    """Children that are None are left out."""
    attributes = "".join(
        f' {key}="{html.escape(value)}"' for key, value in (("class", css), ("style", style)) if value
    )
    inside = "".join(
        child if isinstance(child, Markup) else html.escape(shown(child))
        for child in children
        if child is not None
    )
    return Markup(f"<{name}{attributes}>{inside}</{name}>")


def section(title: str, *children: Any) -> Markup:
    return tag("section", tag("h2", title), *children)


def note(text: str) -> Markup:
    return tag("p", text, css="note")


def side_by_side(*children: Markup | None) -> Markup:
    return tag("div", *children, css="row")


def tiles(figures: dict[str, str]) -> Markup:
    return tag(
        "dl", *(tag("div", tag("dt", name), tag("dd", text)) for name, text in figures.items()), css="tiles"
    )


def table(headings: Iterable[str], rows: Iterable[Iterable[Any]], css: str = "") -> Markup:
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body, css=css), css="scroll")


def share(value: float) -> Markup:
    """A number from 0 to 1, with a bar."""
    if math.isnan(value):
        return tag("span", "n/a", css="none")
    return tag("span", f"{value:.3f}", css="share", style=f"--share:{value:.0%}")


@contextmanager
def page_style() -> Iterator[None]:
    """matplotlib's settings are global, so pages take turns. The letters that its fonts lack are no loss here."""
    from matplotlib import style

    with _drawing, style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def figure(
    title: str, caption: str, draw: Callable[[Any], object], width: float, height: float, n_panels: int = 1
) -> Markup:
    """What `draw` puts on fresh axes, under `page_style`. pyplot never learns of the figure."""
    from matplotlib.figure import Figure

    canvas, text = Figure((width, height), layout="constrained"), io.StringIO()
    draw(canvas.subplots(1, n_panels, sharey=True))
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    canvas.savefig(text, format="svg", dpi=200, transparent=True, metadata=metadata)
    svg = _CLUTTER.sub("", text.getvalue()[text.getvalue().index("<svg") :])
    return tag("figure", tag("h3", title), Markup(svg), tag("figcaption", caption), style=f"--inches:{width}")
