"""Bagging, voting and stacking, over trees and over other libraries' members."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier

from benchmarks import datasets
from benchmarks.case import MODULES, SKLEARN, WEALD, Builder, Case, fit_and_predict, namesakes

RANDOM_TREE = {"splitter": "random", "max_features": 3, "random_state": 0}
GRID = {"max_leaf_nodes": range(2, 100), "min_samples_split": [2, 3, 4]}


def in_both(build: Callable[[Any], Any]) -> dict[str, Builder]:
    """`build` is given each library's trees and ensembles in turn."""

    def in_library(library: str) -> Any:
        if library == WEALD:
            return build(import_module(WEALD))
        names = vars(import_module("sklearn.tree")) | vars(import_module(MODULES[library]))
        return build(SimpleNamespace(**names))

    return {library: partial(in_library, library) for library in (WEALD, SKLEARN)}


def cases(threads: int) -> Iterator[Case]:
    warnings.filterwarnings("ignore", "Stochastic Optimizer")
    yield from tree_cases(threads)
    yield from foreign_cases(threads)


def tree_cases(threads: int) -> Iterator[Case]:
    for n_jobs in dict.fromkeys([1, threads, 3, -1]):
        bagging = namesakes(
            "BaggingClassifier", n_estimators=500, max_samples=100, oob_score=True, n_jobs=n_jobs
        )
        yield Case(f"500 bagged trees and their OOB score, moons, n_jobs={n_jobs}", datasets.moons, bagging)
    bagging = namesakes("BaggingRegressor", n_estimators=100, n_jobs=threads)
    yield Case("100 bagged trees, diamonds", datasets.diamonds, bagging)

    def pasted(library: Any) -> Any:
        tree = library.DecisionTreeClassifier(max_leaf_nodes=99, **RANDOM_TREE)
        return library.BaggingClassifier(
            tree, 1000, max_samples=100, bootstrap=False, n_jobs=threads, random_state=0
        )

    def search(library: Any) -> Any:
        return GridSearchCV(library.DecisionTreeClassifier(**RANDOM_TREE), GRID, cv=3, n_jobs=threads)

    def stack(library: Any) -> Any:
        forest = library.RandomForestClassifier(min_samples_leaf=5, n_jobs=threads, random_state=0)
        booster = library.HistGradientBoostingClassifier(early_stopping=False, random_state=0)
        return library.StackingClassifier([("forest", forest), ("booster", booster)], n_jobs=threads)

    images = datasets.fashion_mnist
    yield Case(
        "1,000 pasted random trees, fit and predict, Fashion-MNIST", images, in_both(pasted), fit_and_predict
    )
    yield Case("grid search of 882 random trees, Fashion-MNIST", images, in_both(search))
    yield Case("stack of a forest and a booster, flights", datasets.flights, in_both(stack))


def foreign_cases(threads: int) -> Iterator[Case]:
    """Only scikit-learn's members, in both columns. The network's small batches hold the GIL."""
    network = MLPClassifier((16,), batch_size=32, max_iter=20, random_state=0)
    members = [
        ("line", LogisticRegression()),
        ("bayes", GaussianNB()),
        ("near", KNeighborsClassifier()),
        ("net", network),
    ]
    ensembles = {
        "vote of four": lambda library, **jobs: library.VotingClassifier(members, voting="soft", **jobs),
        "stack of four": lambda library, **jobs: library.StackingClassifier(members, **jobs),
        "10 bagged networks": lambda library, **jobs: library.BaggingClassifier(
            network, random_state=0, **jobs
        ),
        "50 bagged lines": lambda library, **jobs: library.BaggingClassifier(
            LogisticRegression(), 50, random_state=0, **jobs
        ),
    }
    tables = {"moons": datasets.moons, "synthetic 5,000": partial(datasets.synthetic, 5_000)}
    for table, load in tables.items():
        for label, build in ensembles.items():
            for n_jobs in (None, threads):
                name = f"foreign: {label}, fit and predict, {table}, n_jobs={n_jobs}"
                yield Case(name, load, in_both(partial(build, n_jobs=n_jobs)), fit_and_predict)
