import pytest

from weald.runtime import pool


@pytest.fixture
def many_cores(monkeypatch):
    """Let a test start more threads than the machine has cores."""
    monkeypatch.setattr(pool, "_count_cores", lambda: 8)
    monkeypatch.setattr(pool, "_pool", pool._Pool())
    # Forking later asks for this.
    pool._count_cores.cache_clear = lambda: None
