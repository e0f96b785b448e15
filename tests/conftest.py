"""No test may pass or fail by luck, by its place in the run, or by the speed of the machine."""

import itertools
import os
import signal
import sys
import threading
import traceback
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from weald.estimators.auto import clock
from weald.runtime import pool

SEED = int(os.environ.get("WEALD_TEST_SEED", 0))


def seed_draws():
    """`random_state=None` draws from NumPy's global stream."""
    np.random.seed(SEED)  # noqa: NPY002


def pytest_configure():
    # A shell starts background jobs with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collectstart():
    seed_draws()


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup():
    # Every test has fixtures, so this also comes before each test.
    seed_draws()


@pytest.fixture(autouse=True)
def steady_clock(monkeypatch):
    """An auto ensemble's time passes by a step whenever it looks, so a time limit is an amount of work."""
    ticks = itertools.count(step=0.002)
    monkeypatch.setattr(clock, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))
    monkeypatch.setattr(clock._compiling, "_spent", 0.0)


@pytest.fixture(autouse=True)
def no_thread_limit(monkeypatch):
    """Starting a Dask cluster sets this in the process that starts it."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.fixture
def many_cores(monkeypatch):
    """Eight cores, whatever the machine has."""
    monkeypatch.setattr(pool, "_count_cores", lambda: 8)
    monkeypatch.setattr(pool, "_pool", pool._Pool())
    # Forking later asks for this.
    pool._count_cores.cache_clear = lambda: None


@pytest.fixture
def press_ctrl_c():
    """Call it with a function's name. Ctrl-C comes once the test has been seen in that function, or never."""
    is_over, tester = threading.Event(), threading.get_ident()

    def watch(function):
        n_sightings = 0
        while n_sightings < 10:
            if is_over.wait(0.02):
                return
            stack = traceback.walk_stack(sys._current_frames()[tester])
            n_sightings += any(frame.f_code.co_name == function for frame, _ in stack)
        signal.pthread_kill(tester, signal.SIGINT)

    yield lambda *, inside: threading.Thread(target=watch, args=[inside], daemon=True).start()
    is_over.set()


@pytest.fixture(scope="module")
def dask_cluster():
    """Its threads, settings and killed workers end with the file that asked for it."""
    from clusters import two_workers

    with patch.dict(os.environ), two_workers() as cluster:
        yield cluster


@pytest.fixture
def client(dask_cluster):
    from distributed import Client

    with Client(dask_cluster) as client:
        client.wait_for_workers(2, timeout=600)
        yield client
