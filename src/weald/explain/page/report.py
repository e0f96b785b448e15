"""The sections of the report, in their order."""

from __future__ import annotations

import os
from collections.abc import Iterator
from importlib import resources
from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import is_outlier_detector

import weald
from weald.estimators.base import TableLike
from weald.estimators.combining.scoring import Scoring
from weald.estimators.quantile import QuantileForest
from weald.explain.comparison import Comparison
from weald.explain.page.classes import by_class
from weald.explain.page.columns import about_columns
from weald.explain.page.markup import Markup, note, page_style, section, tag
from weald.explain.page.members import about_members, compare_members
from weald.explain.page.numbers import intervals, outliers, residuals
from weald.explain.page.settings import size_and_settings
from weald.explain.page.trial import Trial
from weald.explain.page.verdict import verdict
from weald.explain.plots.canvas import require_matplotlib
from weald.runtime.files import write_text

_MOST_OUTPUTS = 6
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; """
    'img-src data:">'
)


def report(
    model: Any,
    X: TableLike,
    y: ArrayLike | None,
    path: str | os.PathLike[str],
    scoring: Scoring | None = None,
) -> None:
    """Write one HTML page, which needs no other file, about how a model does on rows that it has not seen.

    The verdict comes first: the score against a constant's and the best member's. It is from all the rows, and
    each figure says whether it is from a sample. The path holds either the old file or the new one, whole.

    Parameters
    ----------
    model : a fitted estimator, or a pipeline or search around one
    X, y : held-out rows
        For an isolation forest, y is -1 for an outlier and 1 otherwise, or None. For an embedding it is None.
    path : str or path
    scoring : str or callable, optional
        One of scikit-learn's scorers. By default accuracy or R².
    """
    require_matplotlib()
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must name the HTML file to write, but it is {path!r:.80}.")
    trial = Trial(model, X, y, scoring)
    name, style = (
        type(trial.model).__name__,
        resources.files(__package__).joinpath("style.css").read_text("utf-8"),
    )
    around = "" if trial.fitted is model else f"in a {type(model).__name__}, "
    header = tag("header", tag("h1", name), tag("p", f"{around}on {trial.n_rows:,} held-out rows"))
    with page_style():
        body = tag("main", header, *_sections(trial), tag("footer", f"Made by weald {weald.__version__}"))
    head = tag("head", _HEAD, tag("title", f"{name} report"), tag("style", Markup(style)))
    write_text(path, f'<!DOCTYPE html>\n<html lang="en">{head}{tag("body", body)}</html>\n')


def _sections(trial: Trial) -> Iterator[Markup | None]:
    comparison = None
    if trial.outputs:
        comparison, sample = compare_members(trial)
        yield verdict(trial, comparison if isinstance(comparison, Comparison) else None, sample)
    elif not is_outlier_detector(trial.model):
        yield section(
            "The model predicts nothing, so it has no score.", note("Report on a pipeline that uses it.")
        )
    if is_outlier_detector(trial.model):
        yield outliers(trial)
    for output in trial.outputs[:_MOST_OUTPUTS]:
        yield residuals(trial, output) if output.lesson.classes is None else by_class(trial, output)
    if len(trial.outputs) > _MOST_OUTPUTS:
        yield note(f"Those are the first {_MOST_OUTPUTS} of {len(trial.outputs):,} outputs.")
    if isinstance(trial.model, QuantileForest):
        yield intervals(trial)
    if comparison is not None:
        yield about_members(trial, comparison, sample)
    yield about_columns(trial)
    yield size_and_settings(trial)
