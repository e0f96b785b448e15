"""A model that is dropped, and a fit that fails, leave nothing behind. benchmarks/leaks.py measures the bytes."""

import gc
import os
import threading
import warnings
import weakref
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from model_zoo import RECIPES, answers, examples, fit
from sklearn.base import clone

import weald
from weald.grow.boosting.loop import Booster
from weald.grow.deep.grower import DeepGrower
from weald.runtime import pool

N_CYCLES = 2


def census():
    """Live objects by type, with threads and open files. Arrays hide from the collector, so their holders are asked."""
    gc.collect()
    tracked = gc.get_objects()
    arrays = {id(each) for each in gc.get_referents(*tracked) if type(each) is np.ndarray}
    counts = Counter(map(type, tracked))
    counts.update(arrays=len(arrays), threads=threading.active_count(), files=len(os.listdir("/dev/fd")))
    return counts


def left_by(cycle):
    """What there is more of for each cycle, stretch after stretch. A cache or another thread adds only now and then."""
    with warnings.catch_warnings(action="ignore"):
        cycle()
        # Leaving out what is there already makes a census quick.
        gc.collect(), gc.freeze()
        try:
            before, growth = census(), None
            for _ in range(4):
                for _ in range(N_CYCLES):
                    cycle()
                gained, before = (after := census()) - before, after
                growth = gained if growth is None else growth & gained
                if not (left := {kind: count for kind, count in growth.items() if count >= N_CYCLES}):
                    break
            return left
        finally:
            gc.unfreeze()


@pytest.mark.skipif(os.name != "posix", reason="counts files in /dev/fd")
@pytest.mark.parametrize("name", RECIPES)
def test_the_life_of_a_model_leaves_nothing(name, tmp_path):
    def cycle():
        model, (X, y) = fit(name), examples(RECIPES[name][1])
        answers(model, X), getattr(model, "estimators_", None)
        with suppress(TypeError, ValueError):
            weald.shap_values(model, X[:2])
        with pytest.raises(ValueError):
            model.fit(X, y, sample_weight=np.full(len(y), np.nan))
        # skops would take seconds.
        if name not in ("bagging_of_lines", "stack_regressor"):
            weald.save(model, tmp_path / "model.weald")
            weald.load(tmp_path / "model.weald", mmap=True)

    assert left_by(cycle) == {}


def test_a_leak_is_seen():
    kept = []
    assert "arrays" in left_by(lambda: kept.append([np.ones(1)]))


LARGE = [
    weald.RandomForestRegressor(8, max_depth=6),
    weald.HistGradientBoostingRegressor(max_iter=3),
    weald.GradientBoostingRegressor(n_estimators=3),
    weald.AdaBoostRegressor(n_estimators=3),
    weald.RandomForestQuantileRegressor(8, max_depth=6),
    weald.IsolationForest(),
    weald.BaggingRegressor(weald.HistGradientBoostingRegressor(max_iter=2), 3),
    weald.StackingRegressor([("forest", weald.RandomForestRegressor(8, max_depth=6))], cv=2),
]


@pytest.fixture
def no_collector():
    """Memory that waits for the collector of cycles can pile up over many fits: it counts objects, not bytes."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("template", LARGE, ids=lambda model: type(model).__name__)
def test_a_table_and_a_model_are_freed_at_once_and_threads_are_reused(template, many_cores, no_collector):
    n_threads = threading.active_count()
    for n_jobs in (1, 3, None, 100):
        X = np.random.default_rng(0).normal(size=(20_000, 8))
        model = clone(template).set_params(n_jobs=n_jobs).fit(X, X[:, 0])
        model.predict(X), list(getattr(model, "estimators_", ()))
        table, X = weakref.ref(X), None
        assert table() is None
        held, model = weakref.ref(getattr(model, "model_", model)), None
        assert held() is None
    assert threading.active_count() <= n_threads + 7


@pytest.mark.parametrize("template", LARGE, ids=lambda model: type(model).__name__)
def test_a_fit_that_fails_midway_frees_its_table_and_its_threads(template, many_cores, monkeypatch):
    def fail(*_, **__):
        raise MemoryError

    monkeypatch.setattr(DeepGrower, "grow", fail)
    monkeypatch.setattr(Booster, "_grow_tree", fail)
    X = np.random.default_rng(0).normal(size=(20_000, 8))
    try:
        clone(template).fit(X, X[:, 0])
    except MemoryError:
        table, X = weakref.ref(X), None
    assert table() is None
    assert len(pool._pool._idle) == pool._pool._size
