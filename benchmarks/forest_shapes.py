"""Fit of forests and single trees on very small, long, wide and many-classed tables."""

from collections.abc import Iterator
from functools import partial

from benchmarks.case import INTELEX, SKLEARN, Case, namesakes
from benchmarks.forest_options import fit_unlabelled, leaf_count, no_quality, tree
from benchmarks.odd_tables import made_up

IN_SWEEP = True

# Rows, columns, classes (0 for a number) and trees.
SHAPES = {
    "100 rows": (100, 10, 2, 100),
    "100 rows, a number": (100, 10, 0, 100),
    "5,000 trees": (300, 10, 3, 5_000),
    "20,000 columns": (1_000, 20_000, 2, 50),
    "20,000 columns, a number": (200, 20_000, 0, 2),
    "200 classes": (10_000, 20, 200, 10),
    "5,000,000 rows": (5_000_000, 4, 2, 2),
}
LONE_TREE_SHAPES = {
    "100 rows": (100, 10, 2),
    "20,000 columns": (300, 20_000, 2),
    "200 classes": (5_000, 20, 200),
    "1,000,000 rows, a number": (1_000_000, 4, 0),
}


def task(n_classes: int) -> str:
    return "Classifier" if n_classes else "Regressor"


def cases(threads: int) -> Iterator[Case]:
    for shape, (n_rows, n_columns, n_classes, n_trees) in SHAPES.items():
        load = partial(made_up, n_rows, n_columns, n_classes)
        for forest in ("RandomForest", "ExtraTrees"):
            name = forest + task(n_classes)
            builders = namesakes(name, (INTELEX, SKLEARN), n_estimators=n_trees, n_jobs=threads)
            yield Case(f"{forest}, {shape}", load, builders)
    for shape, (n_rows, n_columns, n_classes) in LONE_TREE_SHAPES.items():
        load = partial(made_up, n_rows, n_columns, n_classes)
        for kind in ("DecisionTree", "ExtraTree"):
            yield Case(f"one {kind}, {shape}", load, tree(kind + task(n_classes)))
    for shape in ("100 rows", "20,000 columns", "5,000,000 rows"):
        load = partial(made_up, *SHAPES[shape][:2])
        isolation = namesakes("IsolationForest", n_jobs=threads)
        yield Case(f"IsolationForest, {shape}", load, isolation, fit_unlabelled, no_quality)
    embedding = namesakes("RandomTreesEmbedding", n_estimators=10, n_jobs=threads)
    for shape, load in (
        ("100 rows", partial(made_up, 100, 10)),
        ("1,000,000 rows", partial(made_up, 10**6, 4)),
    ):
        yield Case(f"RandomTreesEmbedding, {shape}", load, embedding, fit_unlabelled, leaf_count)
