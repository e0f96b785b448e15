"""Run tasks on a Dask cluster, and wait for them without hanging on workers that are gone."""

from __future__ import annotations

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, KilledWorker, get_client

from weald.runtime.pool import raise_if_cancelled

POLL_SECONDS = 0.5
SECONDS_WITHOUT_WORKERS = 60.0


class WorkerLost(RuntimeError):
    def __init__(self, cause: object) -> None:
        super().__init__(
            f"The fit lost a Dask worker, or its tasks were cancelled: {cause}. The estimator is unchanged. "
            "If the worker ran out of memory, add workers or memory; then fit again."
        )


@dataclass(frozen=True, eq=False)
class Parcel:
    """Dask takes tuples, lists and partial functions apart, looking for its keys. It leaves this whole."""

    content: Any


def current_client() -> Client:
    try:
        return get_client()
    except ValueError:
        raise ValueError(
            "Fitting on a Dask collection needs a cluster. Start or join one with dask.distributed.Client(), "
            "or call .compute() on data that fits this machine."
        ) from None


def submit(client: Client, function: Callable[..., Any], *arguments: Any, **options: Any) -> Future:
    """Call a function on a worker. Futures among the arguments, alone or in a list, become their results."""
    wrapped = [each if _holds_futures(each) else Parcel(each) for each in arguments]
    key = getattr(function, "__name__", "call").strip("_")
    return client.submit(
        _call, Parcel(function), *wrapped, key=f"weald-{key}-{uuid.uuid4().hex}", pure=False, **options
    )


def _holds_futures(argument: Any) -> bool:
    return isinstance(argument, Future) or (type(argument) is list and Future in map(type, argument))


def _call(function: Parcel, *arguments: Any) -> Any:
    return function.content(*(each.content if isinstance(each, Parcel) else each for each in arguments))


def broadcast(client: Client, values: Sequence[Any]) -> list[Future]:
    """Send each value to every worker, once. `submit` hands them on as they were."""
    return client.scatter(list(map(Parcel, values)), broadcast=True, hash=False) if values else []


def result_of(future: Future) -> Any:
    """Dask runs a lost task again, but would wait for ever for a worker to run it on."""
    last_seen = time.monotonic()
    while not future.done():
        with suppress(Exception):
            future.exception(POLL_SECONDS)
        raise_if_cancelled()
        if future.done() or future.client.nthreads():
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > SECONDS_WITHOUT_WORKERS:
            raise WorkerLost(f"the cluster has had no workers for {SECONDS_WITHOUT_WORKERS:g} seconds")
    try:
        return future.result()
    except (CancelledError, KilledWorker) as error:
        raise WorkerLost(error) from error


def results_of(futures: Sequence[Future]) -> list[Any]:
    """The results of tasks that are needed no further."""
    with releasing() as held:
        held += [*futures, submit(futures[0].client, list, list(futures))]
        return result_of(held[-1])


def stream(futures: Iterable[Future], n_ahead: int) -> Iterator[Any]:
    """The results in order. Futures are drawn only so far ahead, so that few results wait on the workers."""
    waiting: deque[Future] = deque()
    try:
        for future in futures:
            waiting.append(future)
            if len(waiting) >= n_ahead:
                yield result_of(waiting[0])
                waiting.popleft().release()
        while waiting:
            yield result_of(waiting[0])
            waiting.popleft().release()
    finally:
        _release(waiting)


@contextmanager
def releasing() -> Iterator[list[Future]]:
    """Free the futures put in the list, even while a traceback keeps them alive."""
    held: list[Future] = []
    try:
        yield held
    finally:
        _release(held)


def _release(futures: Iterable[Future]) -> None:
    for future in futures:
        future.release()


def count_slots(client: Client) -> int:
    """How many tasks the cluster runs at once."""
    return max(sum(client.nthreads().values()), 1)
