"""Hold members to their share of the threads, whichever library they come from."""

from __future__ import annotations

import copy
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

from weald.estimators.base import thread_budget, threads_for
from weald.runtime.pool import count_threads


def budget_of(n_jobs: int | None) -> int | None:
    """The threads that an ensemble's members share, or None if nobody has set a limit."""
    if n_jobs is None and thread_budget.get() is None and joblib.parallel.get_active_backend()[1] is None:
        return None
    return threads_for(n_jobs)


def limited_to(n_threads: int | None) -> AbstractContextManager[None]:
    """Limit weald's estimators, OpenMP and BLAS, for the work that this thread starts."""
    return nullcontext() if n_threads is None or n_threads == thread_budget.get() else _limited_to(n_threads)


@contextmanager
def _limited_to(n_threads: int) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(thread_budget.reset, thread_budget.set(n_threads))
        if n_threads < count_threads(sys.maxsize):
            # BLAS has one limit for the process, which several threads would restore in the wrong order.
            is_main = threading.current_thread() is threading.main_thread()
            pools = _native_pools(len(sys.modules))
            stack.enter_context(pools.limit(limits=n_threads, user_api=None if is_main else "openmp"))
        yield


class _OneBlasThread:
    """Sums by BLAS round differently on several threads. Its limit is the process's, so users are counted."""

    def __init__(self) -> None:
        self._lock, self._n_users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._n_users:
                self._undo.enter_context(_native_pools(len(sys.modules)).limit(limits=1, user_api="blas"))
            self._n_users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_users -= 1
            if not self._n_users:
                self._undo.close()


one_blas_thread = _OneBlasThread()


@lru_cache(maxsize=1)
def _native_pools(n_modules: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so it is done again only after an import."""
    return ThreadpoolController()


@contextmanager
def curbed(member: Any) -> Iterator[None]:
    """Lower the `n_jobs` of a member and of the estimators inside it, for as long as it is being fitted."""
    budget = thread_budget.get()
    parts = [member, *member.get_params(deep=True).values()] if budget else []
    greedy = [(part, part.n_jobs) for part in parts if _exceeds(part, budget)]
    for part, _ in greedy:
        part.set_params(n_jobs=budget)
    try:
        yield
    finally:
        for part, n_jobs in greedy:
            part.set_params(n_jobs=n_jobs)


def curbed_copy(member: Any) -> Any:
    """A fitted member that predicts within the budget. Other threads may be using the original."""
    if not _exceeds(member, budget := thread_budget.get()):
        return member
    member = copy.copy(member)
    member.n_jobs = budget
    return member


def _exceeds(estimator: Any, budget: int | None) -> bool:
    if budget is None or "n_jobs" not in getattr(estimator, "__dict__", ()):
        return False
    library, n_jobs = type(estimator).__module__.partition(".")[0], estimator.n_jobs
    if library == "weald" or not hasattr(estimator, "set_params"):
        return False
    if n_jobs is None:
        # One thread in scikit-learn, and every core in LightGBM and XGBoost.
        return library in ("lightgbm", "xgboost") and budget < joblib.cpu_count()
    return isinstance(n_jobs, int) and (n_jobs if n_jobs > 0 else joblib.cpu_count()) > budget
