"""Real clusters of processes on loopback."""

import gc
import logging
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest

dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")


@contextmanager
def two_workers():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    # Even without a dashboard, a scheduler answers health checks, by default on a fixed port.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    # A worker cannot answer while it imports, which on a busy machine takes longer than a connection waits.
    options["preload"] = ["weald.public"]
    with (
        # Dask would try for 30 seconds to reach a worker that a test has killed.
        dask.config.set({"distributed.comm.timeouts.connect": "5s"}),
        # Every 2 seconds it drops copies that no task is waiting for, which would make counts of them vary.
        dask.config.set({"distributed.scheduler.active-memory-manager.start": False}),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
    ):
        yield cluster


def becomes_empty(client):
    """Whether the scheduler forgets every task, and the workers all data, in the end. A worker may be compiling."""
    for attempt in range(2400):
        # A worker that was just killed is still asked.
        with suppress(OSError):
            held = client.run(lambda dask_worker: len(dask_worker.data) + len(dask_worker.state.actors))
            n_tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
            if not any(held.values()) and not n_tasks:
                return True
        if attempt == 20:
            gc.collect()
        time.sleep(0.05)
    return False


def assert_same_trees(found, expected):
    for name, ours, theirs in zip(
        found.model_.arrays._fields, found.model_.arrays, expected.model_.arrays, strict=True
    ):
        assert ours.dtype == theirs.dtype, name
        np.testing.assert_array_equal(ours, theirs, err_msg=name)
    np.testing.assert_array_equal(found.model_.baseline, expected.model_.baseline)
