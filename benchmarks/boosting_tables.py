"""Histogram boosting on sorted rows, gaps, categories and sparse cells: 100 rounds of 31 leaves unless stated."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.boosting import boosters
from benchmarks.case import Case
from benchmarks.datasets import Split, flights, hold_out
from benchmarks.odd_tables import made_up, with_gaps, word_counts

IN_SWEEP = True


def with_levels(n_levels: int, n_rows: int = 60_000) -> Split:
    """Four columns of numbers, and four categories whose levels each shift the target."""
    numbers, random = made_up(n_rows, 4, n_classes=0), np.random.default_rng(1)
    X, y = pd.DataFrame(numbers.X_train).add_prefix("x"), numbers.y_train
    for name in "abcd":
        codes = (n_levels * random.random(n_rows) ** 2).astype(int)
        X[name], y = pd.Categorical(codes), y + random.normal(0, 0.5, n_levels)[codes]
    return hold_out(X, y)


def by_departure() -> Split:
    """Rows come in order of time, as they often do, so that a node's rows lie close together."""
    data = flights()
    order = np.argsort(data.X_train[:, 3], kind="stable")
    return data._replace(X_train=data.X_train[order], y_train=data.y_train[order])


def cases(threads: int) -> Iterator[Case]:
    classifier, regressor = (partial(boosters, task, 100, threads) for task in ("Classifier", "Regressor"))

    yield Case("sorted rows", by_departure, classifier())
    yield Case("missing values", with_gaps, classifier())
    yield Case("categories of 200 levels", partial(with_levels, 200), regressor())
    yield Case("categories of 5,000 levels", partial(with_levels, 5_000), regressor(in_sklearn=False))
    yield Case(
        "sparse word counts, 10 rounds", word_counts, boosters("Classifier", 10, threads, in_sklearn=False)
    )
