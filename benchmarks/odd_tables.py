"""Tables of unusual shape, type or content, for the sweep."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.datasets import Split, diamonds, hold_out, synthetic


def head(load: Callable[[], Split], n_rows: int) -> Callable[[], Split]:
    def load_head() -> Split:
        data = load()
        return data._replace(X_train=data.X_train[:n_rows], y_train=data.y_train[:n_rows])

    return load_head


def with_gaps() -> Split:
    """A tenth of the values are missing."""
    data, random = synthetic(10_000), np.random.default_rng(0)
    for X in (data.X_train, data.X_test):
        X[random.random(X.shape) < 0.1] = np.nan
    return data


def word_counts(n_rows: int = 10_000, n_words: int = 20_000, length: int = 60) -> Split:
    """Documents on four topics. Words follow Zipf's law, and a topic shifts a tenth of them."""
    random = np.random.default_rng(0)
    topics = random.integers(4, size=n_rows)
    words = random.zipf(1.2, (n_rows, length))
    words += (random.random(words.shape) < 0.1) * 500 * (topics[:, None] + 1)
    rows = np.repeat(np.arange(n_rows, dtype=np.int32), length)
    columns = (words.ravel() % n_words).astype(np.int32)
    return hold_out(sparse.csr_array((np.ones(rows.size), (rows, columns)), (n_rows, n_words)), topics)


def diamond_sizes() -> Split:
    """Three outputs, a diamond's length, width and depth, from its other columns."""
    X, sizes = diamonds().X_train[:25_000], [3, 4, 5]
    return hold_out(np.delete(X, sizes, axis=1), X[:, sizes])


def made_up(n_rows: int, n_columns: int, n_classes: int = 2) -> Split:
    """Quick to make at any size. Up to ten columns bear on the target, a number if `n_classes` is 0."""
    random, n_test = np.random.default_rng(0), min(max(n_rows, 1_000), 20_000, 20_000_000 // n_columns)
    X = random.standard_normal((n_rows + n_test, n_columns))
    causes = X[:, :10]
    signal = np.sin(2 * causes[:, 0]) + causes[:, 1] * causes[:, -1] + causes @ random.random(causes.shape[1])
    y = signal + 0.3 * random.standard_normal(len(X))
    if n_classes:
        y = np.searchsorted(np.quantile(y, np.linspace(0, 1, n_classes + 1)[1:-1]), y)
    return Split(X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:])


def _named(X: np.ndarray) -> dict[str, np.ndarray]:
    return {f"x{index}": column for index, column in enumerate(X.T)}


def _polars(X: np.ndarray) -> Any:
    import polars

    return polars.DataFrame(_named(X))


WAYS_IN: dict[str, Callable[[np.ndarray], Any]] = {
    "float64": np.ascontiguousarray,
    "float32": partial(np.ascontiguousarray, dtype=np.float32),
    "Fortran float64": np.asfortranarray,
    "Fortran float32": partial(np.asfortranarray, dtype=np.float32),
    "int64": lambda X: np.rint(X * 100).astype(np.int64),
    "int16": lambda X: np.rint(X * 100).astype(np.int16),
    "pandas": lambda X: pd.DataFrame(_named(X)),
    "Polars": _polars,
}


def given_as(way_in: str, load: Callable[[], Split]) -> Callable[[], Split]:
    def load_converted() -> Split:
        data, convert = load(), WAYS_IN[way_in]
        return data._replace(X_train=convert(data.X_train), X_test=convert(data.X_test))

    return load_converted
