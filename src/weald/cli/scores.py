"""How well a model answers, in the terminal or on a page."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from weald.cli.terminal import counted, note, say, say_table, working
from weald.data.values import quote

_MOST_CLASSES_IN_A_MATRIX = 20


def print_scores(model: Any, X: Any, y: NDArray[Any]) -> None:
    if (predicted := np.asarray(model.predict(X))).size != len(y):
        raise ValueError("The model gives several answers a row, and only one can be scored here.")
    if hasattr(model, "classes_"):
        _print_label_scores(model, X, y.tolist(), predicted.ravel().tolist())
        return
    say(f"RMSE: {metrics.root_mean_squared_error(y, predicted):.6g} (a constant: {y.std():.6g})")
    say(f"Mean absolute error: {metrics.mean_absolute_error(y, predicted):.6g}")
    if np.ptp(y):
        say(f"R²: {metrics.r2_score(y, predicted):.4f}")


def _print_label_scores(model: Any, X: Any, answers: list[Any], guesses: list[Any]) -> None:
    classes = model.classes_.tolist()
    unseen = sorted(set(answers).difference(classes))
    code_of = {label: code for code, label in enumerate(classes + unseen)}
    true, predicted = (np.fromiter(map(code_of.__getitem__, each), np.intp) for each in (answers, guesses))
    counts = np.bincount(true, minlength=len(code_of))
    usual = f"always {list(code_of)[counts.argmax()]!r}: {counts.max() / len(true):.4f}"
    say(f"Accuracy: {np.mean(true == predicted):.4f} ({usual})")
    if unseen:
        n_rows = int(counts[len(classes) :].sum())
        note(f"The model never saw {quote(unseen)}, so it is wrong on {counted(n_rows, 'row')}.")
    elif hasattr(model, "predict_proba") and len(classes) > 1:
        chances = model.predict_proba(X)
        say(f"Log loss: {metrics.log_loss(true, chances, labels=range(len(classes))):.4f}")
        if len(classes) == 2 and counts.all():
            say(f"ROC AUC: {metrics.roc_auc_score(true, chances[:, 1]):.4f}")
    if len(code_of) <= _MOST_CLASSES_IN_A_MATRIX:
        matrix = np.zeros((len(code_of), len(classes)), np.int64)
        np.add.at(matrix, (true, predicted), 1)
        say("Confusion matrix (a row for each true class, a column for each predicted one):")
        rows = [[f"  {label}", *map(str, row)] for label, row in zip(code_of, matrix, strict=True)]
        say_table([["", *map(str, classes)], *rows])


def write_report(model: Any, X: Any, y: NDArray[Any], path: Path) -> None:
    from weald.explain.page.report import report

    with working("Writing the report"):
        report(model, X, y, path)
    say(f"Wrote the report to {path}")
