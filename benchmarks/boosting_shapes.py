"""Histogram boosting on tables of extreme shape, in trees of 31 leaves."""

from collections.abc import Iterator
from functools import partial

from benchmarks.boosting import boosters
from benchmarks.case import Case
from benchmarks.odd_tables import made_up

IN_SWEEP = True

# Rows, columns, classes (0 for a number) and rounds.
SHAPES = {
    "100 rows": (100, 10, 2, 100),
    "5,000,000 rows x 8, 10 rounds": (5_000_000, 8, 2, 10),
    "20,000 columns x 300 rows, 3 rounds": (300, 20_000, 2, 3),
    "500 columns x 10,000 rows, 10 rounds": (10_000, 500, 2, 10),
    "5 classes, 5,000 rows, 30 rounds": (5_000, 20, 5, 30),
    "200 classes, 2 rounds": (20_000, 10, 200, 2),
    "5,000 rounds, 500 rows": (500, 5, 0, 5_000),
}


def cases(threads: int) -> Iterator[Case]:
    for name, (n_rows, n_columns, n_classes, rounds) in SHAPES.items():
        builders = boosters("Classifier" if n_classes else "Regressor", rounds, threads)
        yield Case(name, partial(made_up, n_rows, n_columns, n_classes), builders)
