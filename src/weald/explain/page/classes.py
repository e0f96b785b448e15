"""How each class fares: figures, confusions, precision against recall, and calibration."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from sklearn.calibration import CalibrationDisplay
from sklearn.metrics import ConfusionMatrixDisplay, PrecisionRecallDisplay, RocCurveDisplay

from weald.estimators.combining.scoring import Predictions
from weald.explain.colours import GREEN, INK, SLATE, class_colours
from weald.explain.names import shortened, width_of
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
    tag,
)
from weald.explain.page.trial import Output, Trial
from weald.explain.plots.canvas import keep_as_text, tidy
from weald.runtime.arrays import Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_LISTED, _MOST_DRAWN, _MOST_WITH_COUNTS = 200, 30, 10
_POINTS_FOR_CURVES = 500_000


def by_class(trial: Trial, output: Output) -> Markup:
    classes, truth, predicted = output.lesson.classes, output.lesson.answers[:, 0], output.predictions
    shape = len(classes), len(classes)
    confusions = sparse.csr_array((np.ones(len(truth), np.int64), (truth, predicted.values)), shape)
    commonest = np.argsort(-confusions.sum(axis=1), kind="stable")
    listed, drawn = np.sort(commonest[:_MOST_LISTED]), np.sort(commonest[:_MOST_DRAWN])
    colours = dict(zip(drawn, class_colours(len(drawn)), strict=True))
    limits = (
        f"Of {len(classes):,} classes, the {len(listed)} commonest are listed and {len(drawn)} are drawn."
    )
    return section(
        f"By class: {output.name}" if output.name else "By class",
        _figures(confusions, classes, listed, colours),
        note(limits) if len(drawn) < len(classes) else None,
        side_by_side(*_curves(trial, output, colours)),
        # With two classes, the table has said it all.
        _confusion(confusions, classes, drawn) if len(classes) > 2 else None,
    )


def _figures(confusions: Any, classes: Any, listed: Ints, colours: dict[int, Any]) -> Markup:
    right, present, called = confusions.diagonal(), confusions.sum(axis=1), confusions.sum(axis=0)
    with np.errstate(invalid="ignore"):
        shares = np.column_stack([right / called, right / present, 2 * right / (called + present)])
    rows = []
    for code in listed:
        wrong = confusions[[code]].toarray()[0] * (np.arange(len(classes)) != code)
        mistake = (
            (shortened(classes[wrong.argmax()]), tag("small", f" ({wrong.max():,})")) if wrong.any() else ()
        )
        levels = " ".join(f"{level:.0%}" for level in colours.get(code, (1, 1, 1)))
        name = tag("span", classes[code], css="swatch", style=f"--colour:rgb({levels})")
        rows.append((name, f"{present[code]:,}", *map(share, shares[code]), tag("span", *mistake)))
    return table(("Class", "Rows", "Precision", "Recall", "F1", "Most often taken for"), rows, "classes")


def _confusion(confusions: Any, classes: Any, drawn: Ints) -> Markup:
    counts = confusions[drawn][:, drawn].toarray()
    shares = counts / np.maximum(confusions.sum(axis=1)[drawn, None], 1)
    names = [shortened(label) for label in classes[drawn]]
    is_numbered = max(map(width_of, names)) * len(names) > 60
    across = [str(place + 1) for place in range(len(names))] if is_numbered else names
    down = [f"{name} · {place}" for name, place in zip(names, across, strict=True)] if is_numbered else names

    def draw(ax: Axes) -> None:
        from matplotlib.colors import LinearSegmentedColormap, PowerNorm

        display = ConfusionMatrixDisplay(shares).plot(
            ax=ax,
            cmap=LinearSegmentedColormap.from_list("shares", ["#f6f9f8", "#8cc5b1", "#0d4f3d"]),
            colorbar=False,
            include_values=len(names) <= _MOST_WITH_COUNTS,
            # Mistakes are few, and would not show on an even scale.
            im_kw={"norm": PowerNorm(0.5, 0, 1), "interpolation": "none", "aspect": "auto"},
        )
        for text, count, part in zip(np.ravel(display.text_), counts.flat, shares.flat, strict=False):
            if text is not None:
                text.set(text=f"{count:,}" if count else "", color="white" if part > 0.45 else "black")
        ax.set(xticklabels=across, yticklabels=down, xlabel="predicted", ylabel="true")
        ax.spines[:].set_visible(False)
        ax.tick_params(length=0, labelcolor=INK)
        keep_as_text([*ax.get_xticklabels(), *ax.get_yticklabels()])

    caption = f"All {confusions.sum():,} rows. The darker a cell, the larger its share of the true class."
    return figure(
        "Confusions", caption, draw, min(3.5 + 0.6 * len(names), FULL), min(1.6 + 0.3 * len(names), 6.4)
    )


def _curves(trial: Trial, output: Output, colours: dict[int, Any]) -> list[Markup]:
    classes = output.lesson.classes
    codes = [1] if len(classes) == 2 else list(colours)
    sample = trial.sample(_POINTS_FOR_CURVES / len(codes) / len(trial.outputs))
    truth, predicted = output.lesson.answers[sample.rows, 0], output.predictions.take(sample.rows)
    scores = predicted.margins if predicted.probabilities is None else predicted.probabilities
    if scores is None or scores.shape[1] not in (1, len(classes)):
        return [note("The model gives only labels, so there are no curves to draw.")]
    if not (codes := [code for code in codes if 0 < np.count_nonzero(truth == code) < len(truth)]):
        return [note("These rows are all of one class, so there are no curves to draw.")]
    which = f"For “{shortened(classes[1])}”" if len(classes) == 2 else "Each class against the rest"
    figures = []
    for title, display, area, labels in (
        ("Precision and recall", PrecisionRecallDisplay, "average_precision", ("recall", "precision")),
        ("ROC", RocCurveDisplay, "roc_auc", ("false positive rate", "true positive rate")),
    ):

        def draw(ax: Axes, display: Any = display, area: str = area, labels: Any = labels) -> None:
            areas = []
            for code in codes:
                curve = display.from_predictions(
                    truth == code, scores[:, min(code, scores.shape[1] - 1)], ax=ax
                )
                curve.line_.set(color=colours[code], linewidth=1.8 if len(codes) < 6 else 0.9, label="_")
                areas.append(getattr(curve, area))
            _square(ax, labels[0], labels[1], f"{'mean ' * (len(codes) > 1)}area {np.mean(areas):.3f}")

        figures.append(figure(title, f"{which}, on {sample.words}.", draw, THIRD, THIRD))
    if predicted.probabilities is not None:
        which = which if len(classes) == 2 else "For the predicted class"
        caption = f"{which}, on {sample.words}. Honest probabilities follow the diagonal."
        figures.append(figure("Calibration", caption, partial(_calibration, truth, predicted), THIRD, THIRD))
    return figures


def _calibration(truth: Ints, predicted: Predictions, ax: Axes) -> None:
    shares: Any = predicted.probabilities
    codes = np.ones_like(truth) if shares.shape[1] == 2 else predicted.values
    came_true, chances = truth == codes, shares[np.arange(len(truth)), codes].clip(0, 1)
    ax.axline((0, 0), slope=1, color=SLATE, linewidth=1, linestyle=(0, (3, 3)))
    curve = CalibrationDisplay.from_predictions(
        came_true, chances, n_bins=10, strategy="quantile", ref_line=False, ax=ax
    )
    curve.line_.set(color=GREEN, marker="o", markersize=4)
    _square(
        ax,
        "predicted probability",
        "share that came true",
        f"Brier score {np.mean((chances - came_true) ** 2):.3f}",
    )


def _square(ax: Axes, across: str, up: str, summary: str) -> None:
    if legend := ax.get_legend():
        legend.remove()
    ax.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="auto")
    ax.set(xticks=(0, 0.25, 0.5, 0.75, 1), yticks=(0, 0.25, 0.5, 0.75, 1))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:g}")
    tidy(ax).set_title(summary, loc="right")
