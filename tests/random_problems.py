"""Random tables, targets and weights, of the shapes and oddities at which kernels change their ways.

`WEALD_TEST_ROUNDS=50` runs fifty times as many rounds, and `WEALD_TEST_SEED` picks other ones.
"""

import os
import zlib
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy import sparse, stats

from weald.data.keys import EXACT_ROWS

SHAPES = {
    "tiny": lambda draw: (draw.between(1, 12), draw.between(1, 4)),
    "small": lambda draw: (draw.between(13, 300), draw.between(1, 12)),
    "medium": lambda draw: (draw.between(300, EXACT_ROWS), draw.between(1, 40)),
    "round": lambda draw: (2 ** draw.between(3, 13) + draw.between(-1, 1), 8 + draw.between(-1, 1)),
    "tall": lambda draw: (draw.between(EXACT_ROWS, 20_000), draw.one_of(2, 5, 13, 35)),
    "wide": lambda draw: (draw.between(20, 300), draw.between(60, 700)),
    "long": lambda draw: (draw.between(65_000, 70_000), draw.between(1, 3)),
}
COLUMNS = {
    "smooth": lambda draw, n: draw.normal(size=n),
    "tied": lambda draw, n: draw.normal(size=n).round(draw.between(0, 2)),
    "counts": lambda draw, n: draw.integers(draw.one_of(1, 2, 3, 17, 255, 256, 257, 1000), size=n),
    "mostly zero": lambda draw, n: draw.normal(size=n) * (draw.random(n) < draw.one_of(0.01, 0.2)),
    "long tail": lambda draw, n: draw.lognormal(0, 6, n),
    "sorted": lambda draw, n: np.arange(n) * draw.one_of(1, -1),
    "adjacent": lambda draw, n: 1 + draw.integers(9, size=n) * 2.0**-52,
    "extreme": lambda draw, n: draw.uniform(-1, 1, n) * draw.one_of(1.7e308, 1e-300, 1e-320),
    "infinite": lambda draw, n: draw.choice([-np.inf, -1, 0, 2, np.inf], n),
}
WEIGHTS = {
    "none": lambda draw, n: None,
    "counts": lambda draw, n: draw.integers(4, size=n) + (np.arange(n) == 0) * 1.0,
    "smooth": lambda draw, n: draw.lognormal(size=n) * draw.one_of(1, 1e-30, 1e30),
    "extreme": lambda draw, n: 10 ** draw.uniform(-12, 12, n),
    "one heavy": lambda draw, n: np.where(np.arange(n) == draw.integers(n), 1e10, 1.0),
}


class Draw(np.random.Generator):
    def one_of(self, *options):
        return options[self.integers(len(options))]

    def between(self, lowest, highest):
        return int(self.integers(lowest, highest + 1))

    def chance(self, probability):
        return bool(self.random() < probability)

    def some_of(self, probability=0.25, **options):
        """Each setting with that probability, at one of its listed values."""
        return {name: self.one_of(*values) for name, values in options.items() if self.chance(probability)}


def rounds(n_rounds):
    """Run a test so many times, each with a `draw` of its own."""

    def parametrise(test):
        key = [int(os.environ.get("WEALD_TEST_SEED", 0)), zlib.crc32(test.__name__.encode())]
        numbers = range(n_rounds * int(os.environ.get("WEALD_TEST_ROUNDS", 1)))
        draws = [Draw(np.random.PCG64([*key, number])) for number in numbers]
        return pytest.mark.parametrize("draw", draws, ids=numbers)(test)

    return parametrise


@dataclass
class Problem:
    """`X` is what the oracles read. Estimators get `given`, and `new_X` has values that they never saw."""

    X: np.ndarray = field(repr=False)
    new_X: np.ndarray = field(repr=False)
    y: np.ndarray = field(repr=False)
    weights: np.ndarray | None = field(repr=False)
    shape: tuple
    categories: list
    is_sparse: bool
    weighing: str
    n_classes: int
    n_outputs: int

    @property
    def given(self):
        return sparse.csr_array(self.X) if self.is_sparse else self.X

    @property
    def row_weights(self):
        return np.ones(len(self.X)) if self.weights is None else self.weights

    def fit(self, estimator, table=None):
        return estimator.fit(self.given if table is None else table, self.y, sample_weight=self.weights)


def random_problem(draw, *, labels, shapes=None, outputs=(1,), classes=(1, 2, 2, 2, 3, 7, 40), **choices):
    """Numbers to predict are never negative. `choices` narrow the `columns`, `weights` or `forms` to draw from."""
    shape = draw.one_of(*shapes or [*SHAPES, *list(SHAPES)[:-1] * 2, "small"])
    n_rows, n_columns = SHAPES[shape](draw)
    n_all = n_rows + draw.one_of(1, 31, 70, 600)
    kinds = draw.choice(choices.get("columns", list(COLUMNS)), draw.one_of(1, 3, 9))
    X = np.column_stack([COLUMNS[draw.one_of(*kinds)](draw, n_all) for _ in range(n_columns)]).astype(float)
    form, categories = draw.one_of(*choices.get("forms", ["dense", "dense", "sparse", "categories"])), []
    if form == "categories":
        categories = sorted(set(draw.integers(n_columns, size=2).tolist()))
        for column in categories:
            X[:, column] = draw.integers(draw.one_of(2, 9, 33, 70, 300, n_all), size=n_all)
    if form == "sparse":
        X[draw.random(X.shape) < draw.one_of(0.3, 0.9, 0.99)] = 0
    if draw.chance(0.5):
        X[draw.random(X.shape) < draw.choice([0, 0, 0.02, 0.3, 0.9, 1], n_columns)] = np.nan
    X += 0.0  # No negative zero, which a sparse matrix would drop.

    n_outputs, n_classes = draw.one_of(*outputs), draw.one_of(*classes) if labels else 0
    n_classes = min(n_classes, 1_000_000 // (n_rows * n_outputs))
    y = np.column_stack([_target(draw, X[:n_rows], n_classes) for _ in range(n_outputs)])
    weighing = draw.one_of(*choices.get("weights", ["none", "none", *WEIGHTS]))
    weights = WEIGHTS[weighing](draw, n_rows)
    y = y[:, 0] if n_outputs == 1 else y
    facts = (n_rows, n_columns), categories, form == "sparse", weighing, n_classes, n_outputs
    print(problem := Problem(X[:n_rows], X[n_rows:], y, weights, *facts), kinds)
    return problem


def _target(draw, X, n_classes):
    telling = np.nan_to_num(X[:, draw.integers(X.shape[1], size=3)], nan=0.5)
    waves = np.sin(stats.rankdata(telling, axis=0) / len(X) * draw.uniform(1, 9, 3))
    signal = waves @ draw.normal(size=3) + draw.one_of(0, 0.1, 1) * draw.normal(size=len(X))
    if n_classes:
        return np.digitize(signal, np.quantile(signal, np.sort(draw.random(n_classes - 1)))) * 3 - 1
    numbers = draw.one_of(np.exp(signal), np.floor(np.exp(signal)), 1000 + signal, np.exp(3 * signal))
    numbers[0] = numbers[0] or 1
    return numbers * draw.one_of(1, 1, 1e-8, 1e8)


def random_limits(draw, problem):
    """Settings that every kind of deep tree takes."""
    return {"categorical_features": problem.categories or None} | draw.some_of(
        max_depth=[1, 2, 5, 9, 10**12],
        min_samples_leaf=[2, 5, 64, 0.1],
        min_samples_split=[3, 10, 0.3],
        max_leaf_nodes=[2, 7, 64, 300, 10**12],
        min_weight_fraction_leaf=[0.0, 0.01, 0.2],
        min_impurity_decrease=[0.0, 1e-3],
    )


def random_directions(draw, problem):
    """A `monotonic_cst` for one problem in three of those that allow it."""
    if problem.n_outputs > 1 or problem.n_classes > 2 or draw.chance(2 / 3):
        return None
    directions = draw.integers(-1, 2, problem.shape[1])
    directions[problem.categories] = 0
    return directions
