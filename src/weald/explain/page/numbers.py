"""How far off the numbers are, and how a forest's intervals and outlier scores come out."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from sklearn.metrics import PredictionErrorDisplay

from weald.estimators.combining.members import take_rows
from weald.explain.colours import AMBER, GREEN, GREY
from weald.explain.names import four_digits
from weald.explain.page.markup import (
    FULL,
    THIRD,
    Markup,
    figure,
    note,
    section,
    share,
    side_by_side,
    table,
    tiles,
)
from weald.explain.page.trial import Output, Trial
from weald.explain.plots.canvas import tidy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DOTS, _ROWS_FOR_INTERVALS, _N_BINS = 3_000, 10_000, 50
_COVERAGES = np.array([0.5, 0.8, 0.9])


def residuals(trial: Trial, output: Output) -> Markup:
    truth, predicted = output.lesson.y, output.predictions.values
    errors, sample = truth - predicted, trial.sample(_MOST_DOTS)
    figures = {
        "Root mean squared error": np.sqrt(np.mean(errors**2)),
        "Mean absolute error": np.mean(np.abs(errors)),
        "Median absolute error": np.median(np.abs(errors)),
        "Mean residual": np.mean(errors),
    }

    def scatter(title: str, kind: str, up: str) -> Markup:
        def draw(ax: Axes) -> None:
            PredictionErrorDisplay(y_true=truth[sample.rows], y_pred=predicted[sample.rows]).plot(
                ax=ax,
                kind=kind,
                scatter_kwargs={"color": GREEN, "s": 7, "alpha": 0.4, "linewidths": 0, "rasterized": True},
                line_kwargs={"color": GREY, "linewidth": 1},
            )
            ax.set(xlabel="predicted", ylabel=up, aspect="auto", adjustable="box")
            _with_few_ticks(ax)

        return figure(title, f"On {sample.words}.", draw, THIRD, THIRD)

    def histogram(ax: Axes) -> None:
        low, high = np.quantile(errors, [0.005, 0.995])
        ax.hist(
            errors,
            np.linspace(low, high if high > low else low + 1, _N_BINS).tolist(),
            color=GREEN,
            histtype="stepfilled",
        )
        ax.set(xlabel="actual less predicted", ylabel="rows")
        _with_few_ticks(ax)

    return section(
        f"Residuals: {output.name}" if output.name else "Residuals",
        tiles({name: format(value, four_digits(np.std(errors))) for name, value in figures.items()}),
        side_by_side(
            scatter("Actual against predicted", "actual_vs_predicted", "actual"),
            scatter("Residual against predicted", "residual_vs_predicted", "actual less predicted"),
            figure("Spread", f"The middle 99% of all {trial.n_rows:,} rows.", histogram, THIRD, THIRD),
        ),
    )


def _with_few_ticks(ax: Axes) -> None:
    from matplotlib.ticker import MaxNLocator

    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    tidy(ax)


def intervals(trial: Trial) -> Markup:
    sample = trial.sample(_ROWS_FOR_INTERVALS)
    levels = np.concatenate([1 - _COVERAGES, 1 + _COVERAGES]) / 2
    ends = trial.model.predict(take_rows(trial.X, sample.rows), quantiles=levels)
    low, high = np.split(ends.reshape(len(ends), len(trial.outputs), -1), 2, axis=2)
    rows = []
    for index, output in enumerate(trial.outputs):
        truth = output.lesson.y[sample.rows, None]
        covered = np.mean((low[:, index] <= truth) & (truth <= high[:, index]), axis=0)
        widths = np.median(high[:, index] - low[:, index], axis=0)
        rows += [
            (f"{output.name} {wanted:.0%}", share(found), format(width, four_digits(width)))
            for wanted, found, width in zip(_COVERAGES, covered, widths, strict=True)
        ]
    judged = trial.model.default_quantiles
    by = "mean" if isinstance(judged, str) else "median" if judged == 0.5 else f"{judged:g} quantile"
    return section(
        "Intervals",
        table(("Central interval", "Share of rows inside", "Median width"), rows),
        note(f"On {sample.words}. The score and the residuals above are of the {by}."),
    )


def outliers(trial: Trial) -> Markup:
    scores = trial.model.decision_function(trial.X)
    n_outliers = np.count_nonzero(scores < 0)

    def draw(ax: Axes) -> None:
        ax.hist([scores[scores < 0], scores[scores >= 0]], 2 * _N_BINS, color=[AMBER, GREEN], stacked=True)
        tidy(ax, "y").set(xlabel="decision function", ylabel="rows")

    return section(
        f"The model calls {n_outliers:,} of {trial.n_rows:,} rows outliers: {n_outliers / trial.n_rows:.1%}.",
        figure("Scores", "Outliers are below zero.", draw, FULL, 2.8),
    )
