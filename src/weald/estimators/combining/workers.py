"""Where members' work runs: weald's on its thread pool, other libraries' in turn or on joblib's workers.

Other libraries get processes, because many hold the GIL or share one random generator between threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

import joblib
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

from weald.estimators.base import joblib_cluster, thread_budget, threads_for
from weald.estimators.base_trees import as_own_tree
from weald.estimators.combining.budget import budget_of, limited_to
from weald.runtime.pool import map_tasks, raise_if_cancelled
from weald.runtime.progress import Advance

Result = TypeVar("Result")

# From here on, one of weald's ensembles keeps every thread busy by itself.
_ROWS_TO_FILL_THE_POOL = 20_000


class Job(NamedTuple):
    """A picklable call, and the unfitted estimator that does its work: None for one that is safe on threads."""

    estimator: Any
    call: Callable[[], Any]


def run_jobs(jobs: Sequence[Job], n_jobs: int | None, n_rows: int, advance: Advance) -> list[Any]:
    """The results of the jobs, in their order."""
    own: list[int] = []
    foreign: list[int] = []
    for index, job in enumerate(jobs):
        (own if runs_on_the_pool(job.estimator) else foreign).append(index)
    # Other libraries' members go first: they are the likelier to refuse the table.
    results, calls = {}, (jobs[index].call for index in foreign)
    for index, result in zip(foreign, in_order(calls, len(foreign), n_jobs), strict=True):
        results[index] = result
        advance(1)
    results |= zip(own, _on_the_pool([jobs[index] for index in own], n_jobs, n_rows, advance), strict=True)
    return [results[index] for index in range(len(jobs))]


def in_order(
    calls: Iterable[Callable[[], Result]], n_calls: int, n_jobs: int | None, largest_batch: int = 1
) -> Iterator[Result]:
    """Each call's result, one call at a time unless `n_jobs` or a joblib backend asks for more.

    Calls that take equally long are best sent in large batches, which pickle the table once.
    """
    budget, n_workers = budget_of(n_jobs), count_workers(n_jobs)
    if n_calls > 1 and (client := joblib_cluster()):
        from weald.distributed.members import run_calls

        return run_calls(client, calls, partial(_call_on_worker, get_config()))
    if min(n_workers, n_calls) <= 1:
        return (_call_all([call], budget)[0] for call in calls)
    share = budget and max(budget // min(n_workers, n_calls), 1)
    size, remaining = (
        math.ceil(n_calls / n_workers / math.ceil(n_calls / n_workers / largest_batch)),
        iter(calls),
    )
    batches = iter(lambda: list(islice(remaining, size)), [])
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    workers = Parallel(n_workers, return_as="generator" if streams else "list")
    return chain.from_iterable(workers(delayed(_call_all)(batch, share) for batch in batches))


def count_workers(n_jobs: int | None) -> int:
    n_workers = joblib.effective_n_jobs(n_jobs)
    return min(n_workers, thread_budget.get() or n_workers)


def _call_all(calls: list[Callable[[], Result]], n_threads: int | None) -> list[Result]:
    raise_if_cancelled()
    with limited_to(n_threads):
        return [call() for call in calls]


def _call_on_worker(settings: dict[str, Any], call: Callable[[], Result]) -> Result:
    with config_context(**settings):
        return _call_all([call], 1)[0]


def _on_the_pool(jobs: Sequence[Job], n_jobs: int | None, n_rows: int, advance: Advance) -> list[Any]:
    if not jobs:
        return []
    n_threads, settings = threads_for(n_jobs), get_config()
    are_many_and_small = len(jobs) >= 2 * n_threads and n_rows < _ROWS_TO_FILL_THE_POOL
    side_by_side = are_many_and_small or not any(hasattr(job.estimator, "n_jobs") for job in jobs)

    def work(index: int) -> Any:
        # scikit-learn keeps its settings for each thread.
        with config_context(**settings):
            result = jobs[index].call()
        advance(1)
        return result

    with limited_to(budget_of(n_jobs)):
        return map_tasks(work, len(jobs), n_threads if side_by_side else 1)


def runs_on_the_pool(estimator: Any) -> bool:
    """Whether weald's kernels do all its work, as they do for any base tree, and no cluster is waiting for it."""
    if not type(joblib.parallel.get_active_backend()[0]).__module__.startswith("joblib._parallel_backends"):
        return False
    if estimator is None:
        return True
    if not type(estimator).__module__.startswith("weald.") or hasattr(estimator, "final_estimator"):
        return False
    return all(
        type(part).__module__.startswith("weald.")
        or (path.endswith("estimator") and as_own_tree(part) is not None)
        for path, part in estimator.get_params(deep=True).items()
        if hasattr(part, "fit")
    )
