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
