"""The ensemble beside its members: their scores, the error as they are added, and their boundaries."""

from __future__ import annotations

from functools import partial
from typing import Any

from weald.data.schema import learn_schema
from weald.estimators.combining.members import take_rows
from weald.explain.compare import compare
from weald.explain.comparison import Comparison
from weald.explain.error_curves import has_curve
from weald.explain.member_predictions import count_members, is_predicting_ensemble
from weald.explain.page.markup import FULL, HALF, Markup, figure, note, section, side_by_side
from weald.explain.page.trial import Sample, Trial
from weald.explain.plots.boundaries import boundaries
from weald.explain.plots.canvas import height_for
from weald.explain.plots.members import error_curve, members

# Rows times members, for each figure that asks every member.
_ANSWERS, _FEWEST_ROWS, _MOST_ROWS_FOR_SCORERS = 2_000_000, 1_000, 10_000
_MEMBERS_NAMED = 8


def compare_members(trial: Trial) -> tuple[Comparison | Markup | None, Sample]:
    """A note on why, if they cannot be scored. None if the model has no members, or several labels a row."""
    size = _ANSWERS / count_members(trial.model)
    sample = trial.sample(min(size, _MOST_ROWS_FOR_SCORERS) if trial.has_own_scoring else size, _FEWEST_ROWS)
    if not is_predicting_ensemble(trial.model) or isinstance(getattr(trial.model, "classes_", None), list):
        return None, sample
    X, y = take_rows(trial.X, sample.rows), trial.y[sample.rows]
    try:
        return compare(trial.model, X, y, trial.scoring), sample
    except ValueError as error:
        return note(f"No scores for the members from {sample.words}. {error}"), sample


def about_members(trial: Trial, comparison: Comparison | Markup, sample: Sample) -> Markup:
    if not isinstance(comparison, Comparison):
        return section("Members", comparison)
    X, y = take_rows(trial.X, sample.rows), trial.y[sample.rows]
    height = max(height_for(min(len(comparison.members), _MEMBERS_NAMED + 1) + 1), 2.6)
    draw_members = partial(members, comparison, top=_MEMBERS_NAMED)
    caption = f"On {sample.words}, with 95% intervals. {comparison.verdict}"
    figures = [
        figure("The ensemble beside its members", caption, lambda ax: draw_members(ax=ax), HALF, height)
    ]
    if has_curve(trial.model):
        draw_curve = partial(error_curve, trial.model, X, y, trial.scoring if trial.has_own_scoring else None)
        caption = f"On {sample.words}. If the curve has not levelled off, more may help."
        figures.append(figure("As members are added", caption, lambda ax: draw_curve(ax=ax), HALF, height))
    return section("Members", side_by_side(*figures), _boundaries(trial, X, y, len(comparison.members)))


def _boundaries(trial: Trial, X: Any, y: Any, n_members: int) -> Markup | None:
    """Only of two columns of numbers: with more, any one plane could mislead."""
    if getattr(X, "shape", ())[1:] != (2,) or len(trial.outputs) > 1:
        return None
    n_members, caption = min(n_members, 3), "The dots are up to 500 of the rows."
    draw = partial(boundaries, trial.model, X, y, n_members=n_members, resolution=150)
    try:
        schema = learn_schema(X)[0]
        if schema.kinds or schema.categories:
            return None
        return figure("What each predicts", caption, lambda ax: draw(ax=ax), FULL, 2.9, n_members + 1)
    except ValueError as error:
        return note(f"No boundaries. {error}")
