"""The one thread pool. It hands out whole teams of the threads that are free, so that nobody waits for one."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextvars import copy_context
from functools import cache
from queue import SimpleQueue
from typing import TypeVar

import joblib
import numpy as np

Result = TypeVar("Result")


class Cancelled(Exception):
    """Unwinds a thread whose team has failed or been interrupted."""


class Team:
    """Threads that all run the same function at once, the caller among them."""

    def __init__(self, size: int, parent: Team | None) -> None:
        self.size = size
        # Work nested in a team stops with it. An array, so that kernels can watch it too.
        self.stop_flag = np.zeros(1, np.int64)
        self._parent = parent

    def raise_if_cancelled(self) -> None:
        if self.stop_flag[0]:
            raise Cancelled
        if self._parent is not None:
            self._parent.raise_if_cancelled()


def count_threads(n_jobs: int | None) -> int:
    """How many threads `n_jobs` asks for, never more than there are cores to run them."""
    cores = _count_cores()
    if n_jobs is None:
        n_jobs = joblib.parallel.get_active_backend()[1]
    if n_jobs == 0:
        raise ValueError("n_jobs=0 asks for no thread at all. Use None for every core, or 1 for one.")
    if n_jobs is not None and n_jobs > 0:
        return min(n_jobs, cores)
    # joblib and Dask tell their worker processes how many cores are theirs through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if share.isdecimal() and int(share) > 0:
        cores = min(cores, int(share))
    return cores if n_jobs is None else max(cores + 1 + n_jobs, 1)


def run_team(work: Callable[[Team, int], None], n_threads: int) -> None:
    """Call `work(team, rank)` on up to `n_threads` threads at once, and raise the first failure."""
    parent = getattr(_thread, "team", None)
    # A team of several has taken its user's share of the cores, so what it starts runs inline.
    inline = n_threads <= 1 or getattr(_thread, "is_shared", False)
    pool = _pool
    helpers = [] if inline else pool.borrow(n_threads - 1)
    team = Team(1 + len(helpers), parent)
    failures: list[BaseException] = []
    finished: SimpleQueue[None] = SimpleQueue()

    def play(rank: int) -> None:
        outer = getattr(_thread, "team", None), getattr(_thread, "is_shared", False)
        _thread.team, _thread.is_shared = team, outer[1] or team.size > 1
        try:
            work(team, rank)
        except BaseException as failure:
            failures.append(failure)
            team.stop_flag[0] = 1
        finally:
            _thread.team, _thread.is_shared = outer

    for rank, helper in enumerate(helpers, start=1):
        helper.put((copy_context(), play, rank, finished))
    try:
        play(0)
        if failures and isinstance(failures[0], KeyboardInterrupt):
            raise failures[0]
        for _ in helpers:
            finished.get()
        if failures:
            raise failures[0]
    finally:
        team.stop_flag[0] = 1
        # A failure's traceback leads back to this list, which would keep the job's data alive.
        failures.clear()


def share_tasks(work: Callable[[Iterator[int]], None], n_tasks: int, n_threads: int) -> None:
    """Call `work(tasks)` once on each thread. Between them, the iterators yield each task number once."""
    numbers, lock = iter(range(n_tasks)), threading.Lock()

    def claim(team: Team) -> Iterator[int]:
        while True:
            team.raise_if_cancelled()
            with lock:
                number = next(numbers, None)
            if number is None:
                return
            yield number

    run_team(lambda team, rank: work(claim(team)), min(n_threads, n_tasks))


def map_tasks(task: Callable[[int], Result], n_tasks: int, n_threads: int) -> list[Result]:
    """`[task(number) for number in range(n_tasks)]`, on several threads."""
    results: dict[int, Result] = {}
    share_tasks(
        lambda numbers: results.update((number, task(number)) for number in numbers), n_tasks, n_threads
    )
    return [results[number] for number in range(n_tasks)]


def raise_if_cancelled() -> None:
    """Long work calls this now and then, to stop when its team has."""
    if (team := getattr(_thread, "team", None)) is not None:
        team.raise_if_cancelled()


class _Pool:
    """At most one helper thread for each core but the caller's. A helper is known by its inbox."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue] = []
        self._size = 0

    def borrow(self, wanted: int) -> list[SimpleQueue]:
        with self._lock:
            while len(self._idle) < wanted and self._size < _count_cores() - 1:
                inbox: SimpleQueue = SimpleQueue()
                threading.Thread(target=self._serve, args=(inbox,), name="weald", daemon=True).start()
                self._idle.append(inbox)
                self._size += 1
            return [self._idle.pop() for _ in range(min(wanted, len(self._idle)))]

    def _serve(self, inbox: SimpleQueue) -> None:
        while True:
            context, play, rank, finished = inbox.get()
            context.run(play, rank)
            # An idle thread must not keep its last job's data alive.
            del context, play
            with self._lock:
                self._idle.append(inbox)
            finished.put(None)


@cache
def _count_cores() -> int:
    return joblib.cpu_count()


def _start_afresh() -> None:
    global _pool, _thread
    _pool, _thread = _Pool(), threading.local()
    _count_cores.cache_clear()


_pool, _thread = _Pool(), threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
