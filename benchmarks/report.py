"""`weald.report` on 100,000 held-out rows. The target is 10 s, and no peer does the same job."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification, make_friedman1

import weald
from benchmarks import datasets
from benchmarks.case import WEALD, Case, fit, lazy
from benchmarks.datasets import Split, hold_out

N_ROWS = 100_000


def flights() -> Split:
    parts = datasets.flights(as_frame=True)
    return hold_out(pd.concat(parts[:2]), np.concatenate(parts[2:]), N_ROWS)


def letters() -> Split:
    X, y = make_classification(
        N_ROWS + 20_000, 16, n_informative=12, n_classes=26, class_sep=2, random_state=0
    )
    return hold_out(X, np.array(list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"), object)[y], N_ROWS)


def friedman() -> Split:
    return hold_out(*make_friedman1(N_ROWS + 50_000, noise=1, random_state=0), N_ROWS)


def write_report(model: Any, data: Split, scoring: str | None) -> None:
    with TemporaryDirectory() as folder:
        weald.report(model, data.X_test, data.y_test, Path(folder, "report.html"), scoring)


TASKS = [
    ("flights", flights, "Classifier", None),
    ("flights, by ROC AUC", flights, "Classifier", "roc_auc"),
    ("26 classes", letters, "Classifier", None),
    ("regression", friedman, "Regressor", None),
]


def cases(threads: int) -> Iterator[Case]:
    for label, family in (("random forest", "RandomForest"), ("boosting", "HistGradientBoosting")):
        for table, load, task, scoring in TASKS:
            builders = {WEALD: lazy(WEALD, family + task, random_state=0, n_jobs=threads)}
            yield Case(
                f"{label}, {table}", load, builders, partial(write_report, scoring=scoring), prepare=fit
            )
