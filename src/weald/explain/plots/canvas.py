"""What all plots share: matplotlib on demand, plain axes, and users' names that stay text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from weald.explain.colours import FAINT, GREY, SLATE
from weald.explain.names import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

WIDTH = 7.0
"""Of a new figure, in inches."""
# The Chinese, Japanese and Korean fonts that come with Linux, macOS and Windows.
_FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK KR", "Noto Sans CJK SC", "NanumGothic", "WenQuanYi Zen Hei"),
    *("Apple SD Gothic Neo", "Hiragino Sans GB", "Arial Unicode MS"),
    *("Malgun Gothic", "Microsoft YaHei", "Yu Gothic"),
)


def require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "weald's plots and report need matplotlib, which its 'plot' extra brings: pip install matplotlib."
        ) from error


def new_axes(width: float, height: float, *grid: int) -> Any:
    require_matplotlib()
    from matplotlib import pyplot

    return pyplot.subplots(*grid, figsize=(width, height), layout="constrained")[1]


def axes_or_new(ax: Axes | None, height: float = 4.0) -> Axes:
    return new_axes(WIDTH, height) if ax is None else ax


def height_for(n_rows: int) -> float:
    """In inches, of a plot with so many named rows."""
    return 0.8 + 0.27 * n_rows


def tidy(ax: Axes, grid: Any = "both") -> Axes:
    """Leave the ink to the data."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(SLATE)
    ax.tick_params(color=SLATE)
    ax.grid(axis=grid, color=FAINT)
    ax.set_axisbelow(True)
    keep_as_text([ax.xaxis.label, ax.yaxis.label])
    return ax


def name_rows(ax: Axes, names: Sequence[str]) -> Axes:
    """Label the rows of a plot, from the top down."""
    ax.set_yticks(range(len(names)), [shortened(name) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0, labelcolor=ax.title.get_color())
    keep_as_text(ax.get_yticklabels())
    return tidy(ax, "x")


def note_rest(ax: Axes, n_shown: int, n_all: int) -> None:
    if n_shown < n_all:
        ax.set_title(f"the top {n_shown} of {n_all:,} columns", loc="right", color=GREY, fontsize="small")


def add_legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **settings: Any) -> None:
    # Named afterwards, since matplotlib drops a name that starts with an underscore.
    legend = ax.legend(handles, [""] * len(handles), frameon=False, **settings)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)
    keep_as_text(legend.get_texts())


def keep_as_text(texts: Iterable[Text]) -> None:
    """`$` must not start a formula, and letters that the font lacks are taken from any that has them."""
    for text in texts:
        text.set_parse_math(False)
        text.set_usetex(False)
        if not text.get_text().isascii():
            text.set_fontfamily([*dict.fromkeys([*text.get_fontfamily(), *_installed_fallbacks()])])


@cache
def _installed_fallbacks() -> list[str]:
    from matplotlib.font_manager import get_font_names

    return sorted(set(_FALLBACK_FONTS).intersection(get_font_names()), key=_FALLBACK_FONTS.index)
