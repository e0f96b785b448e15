"""Classic gradient boosting away from its defaults: 100 rounds of depth 3 unless stated."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from sklearn.linear_model import LinearRegression

from benchmarks.boosting_losses import QUANTILE, absolute_error, pinball_loss
from benchmarks.boosting_options import fit_in_ten_stages
from benchmarks.case import MODULES, SKLEARN, WEALD, Builder, Case, lazy
from benchmarks.datasets import diamonds, flights
from benchmarks.forest_options import fit_weighted
from benchmarks.odd_tables import head, made_up, word_counts

IN_SWEEP = True


def with_own_threads(name: str, threads: int, **settings: Any) -> dict[str, Builder]:
    """For the classes to which only weald gives `n_jobs`."""
    builder = partial(lazy, name=name, random_state=0, **{"n_estimators": 100} | settings)
    return {WEALD: builder(WEALD, n_jobs=threads), SKLEARN: builder(MODULES[SKLEARN])}


def cases(threads: int) -> Iterator[Case]:
    classifier = partial(with_own_threads, "GradientBoostingClassifier", threads)
    regressor = partial(with_own_threads, "GradientBoostingRegressor", threads)
    delays, few_prices, prices = head(flights, 3_000), head(diamonds, 3_000), head(diamonds, 10_000)

    yield Case("absolute error", few_prices, regressor(loss="absolute_error"), quality=absolute_error)
    yield Case("quantile", prices, regressor(loss="quantile", alpha=QUANTILE), quality=pinball_loss)
    yield Case("Huber, sample weights", prices, regressor(loss="huber"), fit_weighted, absolute_error)
    yield Case("exponential", delays, classifier(loss="exponential"))
    yield Case("sample weights", delays, classifier(), fit_weighted)
    yield Case("subsample and out-of-bag scores", few_prices, regressor(subsample=0.5))
    yield Case("max_features='sqrt'", delays, classifier(max_features="sqrt"))
    yield Case("init", few_prices, regressor(init=LinearRegression()))
    yield Case("ccp_alpha", prices, regressor(ccp_alpha=100.0))
    yield Case("early stopping", delays, classifier(n_iter_no_change=10))
    yield Case("warm start, 10 stages", few_prices, regressor(), fit_in_ten_stages)
    yield Case("stumps", delays, classifier(max_depth=1))
    yield Case("depth 10, 30 rounds", prices, regressor(max_depth=10, n_estimators=30))
    yield Case("sparse word counts, 3 rounds", word_counts, classifier(n_estimators=3))
    yield Case("sparse, 2,000 rows, 10 rounds", partial(word_counts, 2_500), classifier(n_estimators=10))
    yield Case("100 rows", partial(made_up, 100, 10), classifier())
    yield Case("20,000 columns, 3 rounds", partial(made_up, 100, 20_000), classifier(n_estimators=3))
    yield Case("200 classes, 1 round", partial(made_up, 2_000, 5, 200), classifier(n_estimators=1))
    yield Case("5,000 rounds, 200 rows", partial(made_up, 200, 5, 0), regressor(n_estimators=5_000))
