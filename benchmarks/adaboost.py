"""AdaBoost against scikit-learn, 100 rounds."""

from collections.abc import Iterator
from functools import partial

from sklearn.tree import DecisionTreeClassifier

from benchmarks import datasets
from benchmarks.case import SKLEARN, WEALD, Case, lazy


def cases(threads: int) -> Iterator[Case]:
    def builders(name: str, **settings: object) -> dict:
        settings |= {"n_estimators": 100, "random_state": 0}
        return {
            WEALD: lazy(WEALD, name, n_jobs=threads, **settings),
            SKLEARN: lazy("sklearn.ensemble", name, **settings),
        }

    deeper = builders("AdaBoostClassifier", estimator=DecisionTreeClassifier(max_depth=3))
    yield Case(
        "stumps, synthetic 50,000", partial(datasets.synthetic, 50_000), builders("AdaBoostClassifier")
    )
    yield Case("stumps, moons", datasets.moons, builders("AdaBoostClassifier"))
    yield Case("depth 3, 5 classes, synthetic 10,000", partial(datasets.synthetic, 10_000, 5), deeper)
    yield Case("regressor, diamonds", datasets.diamonds, builders("AdaBoostRegressor"))
