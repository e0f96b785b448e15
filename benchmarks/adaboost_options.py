"""AdaBoost away from its defaults: 100 rounds unless stated."""

from collections.abc import Iterator
from functools import partial

from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.case import WEALD, Case
from benchmarks.classic_boosting_options import with_own_threads
from benchmarks.datasets import diamonds, flights
from benchmarks.forest_options import fit_weighted
from benchmarks.odd_tables import head, made_up, word_counts

IN_SWEEP = True


def cases(threads: int) -> Iterator[Case]:
    classifier = partial(with_own_threads, "AdaBoostClassifier", threads)
    regressor = partial(with_own_threads, "AdaBoostRegressor", threads)
    delays, prices = head(flights, 20_000), head(diamonds, 10_000)

    # scikit-learn has dropped SAMME.R, so the yardstick is its SAMME, whose log loss is on another scale.
    yield Case("SAMME.R", delays, classifier() | {WEALD: classifier(algorithm="SAMME.R")[WEALD]})
    yield Case("sample weights", delays, classifier(), fit_weighted)
    yield Case(
        "depth 8, 30 rounds",
        delays,
        classifier(estimator=DecisionTreeClassifier(max_depth=8), n_estimators=30),
    )
    for loss in ("square", "exponential"):
        yield Case(f"{loss} loss", prices, regressor(loss=loss))
    deep = regressor(estimator=DecisionTreeRegressor(max_depth=10), n_estimators=30)
    yield Case("regressor of depth 10, 30 rounds", prices, deep)
    yield Case("sparse word counts, 30 rounds", word_counts, classifier(n_estimators=30))
    yield Case("100 rows", partial(made_up, 100, 10), classifier())
    yield Case("100 rows, regressor", partial(made_up, 100, 10, 0), regressor())
    yield Case("1,000,000 rows x 4, 3 rounds", partial(made_up, 1_000_000, 4), classifier(n_estimators=3))
    yield Case("20,000 columns, 10 rounds", partial(made_up, 100, 20_000), classifier(n_estimators=10))
    yield Case("200 classes, 30 rounds", partial(made_up, 10_000, 10, 200), classifier(n_estimators=30))
    yield Case("2,000 rounds, 500 rows", partial(made_up, 500, 5), classifier(n_estimators=2_000))
