"""Fit of classic gradient boosting, 100 rounds of depth 3."""

from collections.abc import Iterator
from functools import partial

from benchmarks import datasets
from benchmarks.case import MODULES, SKLEARN, WEALD, Case, lazy

TABLES = [
    ("synthetic 50,000", partial(datasets.synthetic, 50_000), "Classifier", {}),
    ("synthetic 4,000", partial(datasets.synthetic, 4_000), "Classifier", {}),
    ("moons", datasets.moons, "Classifier", {}),
    ("diamonds", datasets.diamonds, "Regressor", {}),
    ("diamonds, Huber loss", datasets.diamonds, "Regressor", {"loss": "huber"}),
]


def cases(threads: int) -> Iterator[Case]:
    for table, load, task, settings in TABLES:
        builder = partial(lazy, name=f"GradientBoosting{task}", random_state=0, **settings)
        yield Case(table, load, {WEALD: builder(WEALD, n_jobs=threads), SKLEARN: builder(MODULES[SKLEARN])})
