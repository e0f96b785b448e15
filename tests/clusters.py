"""Real clusters of processes on loopback."""

import gc
import logging
import time

import numpy as np
import pytest

distributed = pytest.importorskip("distributed")


def two_workers():
    return distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        silence_logs=logging.CRITICAL,
    )


def becomes_empty(client):
    """Whether the scheduler forgets every task, and the workers all data, within a few seconds."""
    for attempt in range(60):
        held = client.run(lambda dask_worker: len(dask_worker.data) + len(dask_worker.state.actors))
        if not any(held.values()) and not client.run_on_scheduler(
            lambda dask_scheduler: len(dask_scheduler.tasks)
        ):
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
