"""Fit of random forests and extra trees, at their default settings."""

from collections.abc import Iterator
from functools import partial

from benchmarks import datasets
from benchmarks.case import INTELEX, SKLEARN, Case, namesakes

FORESTS = {"random forest": "RandomForest", "extra trees": "ExtraTrees"}
TABLES = [
    ("flights", datasets.flights, "Classifier", 100),
    ("diamonds", datasets.diamonds, "Regressor", 100),
    ("Fashion-MNIST", datasets.fashion_mnist, "Classifier", 100),
    ("synthetic 200,000", partial(datasets.synthetic, 200_000), "Classifier", 100),
    ("moons, 500 trees", datasets.moons, "Classifier", 500),
]


def cases(threads: int) -> Iterator[Case]:
    for label, forest in FORESTS.items():
        for table, load, task, n_trees in TABLES:
            builders = namesakes(forest + task, (INTELEX, SKLEARN), n_estimators=n_trees, n_jobs=threads)
            yield Case(f"{label}, {table}", load, builders)
