import os
import signal
import threading

import numpy as np
import pytest

from weald.runtime import pool


@pytest.fixture
def many_cores(monkeypatch):
    """Let a test start more threads than the machine has cores."""
    monkeypatch.setattr(pool, "_count_cores", lambda: 8)
    monkeypatch.setattr(pool, "_pool", pool._Pool())
    # Forking later asks for this.
    pool._count_cores.cache_clear = lambda: None


@pytest.fixture(scope="session")
def dask_cluster():
    from clusters import two_workers

    with two_workers() as cluster:
        yield cluster


@pytest.fixture
def client(dask_cluster):
    from distributed import Client

    with Client(dask_cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def pytest_configure():
    # A shell starts background jobs with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def press_ctrl_c():
    """Call it with a delay in seconds."""
    return lambda delay: threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()


@pytest.fixture(autouse=True)
def no_thread_limit(monkeypatch):
    """Starting a Dask cluster leaves this set in the process that started it."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


@pytest.fixture(autouse=True)
def repeatable_draws():
    """`random_state=None` draws from NumPy's global stream. A test must not pass or fail by luck."""
    np.random.seed(int(os.environ.get("WEALD_TEST_SEED", 0)))  # noqa: NPY002
