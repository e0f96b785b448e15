"""Fit members on bags that are drawn across all partitions.

A bag follows from its seed and the number of rows, as it does locally, so the order of the rows gives no
member a narrower view. Members go in batches: the rows that any of them drew travel to one worker, once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from distributed import Future

from weald.distributed.cluster import count_slots, result_of, results_of, submit
from weald.distributed.partitions import Answers, Partitions, join, take
from weald.grow.bags import Bag, BagPlan
from weald.runtime.arrays import Int32s, Ints

# What the rows of one task may take of the memory for its thread. Their keys and their trees need the rest.
_SHARE_OF_MEMORY = 1 / 16
_MEMORY_IF_UNLIMITED = 2**32
_BYTES_BESIDE_A_ROW = 64
_MOST_MEMBERS_IN_A_BATCH = 64


class Batch(NamedTuple):
    """Some rows of the user's table, and for each member its number, its seed, its rows among them and their counts."""

    X: Any
    answers: Answers
    bags: Iterator[tuple[int, int, Int32s, Int32s]]


def count_rows_that_fit(table: Partitions) -> int:
    """How many rows one task may hold, on the smallest worker."""
    workers = table.client.scheduler_info(n_workers=-1)["workers"].values()
    memory = min(
        ((worker["memory_limit"] or _MEMORY_IF_UNLIMITED) / worker["nthreads"] for worker in workers),
        default=_MEMORY_IF_UNLIMITED,
    )
    row_bytes = sum(results_of(table.map(_count_bytes, table.tables))) / table.sizes.sum()
    return max(int(_SHARE_OF_MEMORY * memory / (row_bytes + _BYTES_BESIDE_A_ROW)), 1)


def _count_bytes(X: Any) -> int:
    return X.nbytes if isinstance(X, np.ndarray) else int(X.memory_usage(index=False, deep=True).sum())


def drop_weightless(
    table: Partitions, answers: list[Future], n_present: Ints
) -> tuple[Partitions, list[Future]]:
    if (n_present == table.sizes).all():
        return table, answers
    kept = np.flatnonzero(n_present)
    frames, answers = [table.tables[number] for number in kept], [answers[number] for number in kept]
    smaller = Partitions(
        table.client, table.map(_present_rows, frames, answers), [], None, n_present[kept], table.held
    )
    return smaller, table.map(_present_answers, answers)


def _present_rows(X: Any, answers: Answers) -> Any:
    return take(X, answers.present)


def _present_answers(answers: Answers) -> Answers:
    return answers.take(answers.present)


def fit_batches(
    table: Partitions,
    answers: list[Future],
    plan: BagPlan,
    seeds: Ints,
    n_fitting: int,
    fit: Callable[[Batch], Any],
) -> Iterator[Any]:
    """`fit(batch)` for each batch, in order. No batch has more than `n_fitting` rows, unless one bag does."""
    n_slots = count_slots(table.client)
    most = _MOST_MEMBERS_IN_A_BATCH if plan.n_rows <= n_fitting else max(n_fitting // plan.max_rows, 1)
    size = math.ceil(len(seeds) / (n_slots * math.ceil(len(seeds) / n_slots / most)))
    running: list[Future] = []
    for first in range(0, len(seeds), size):
        some, n_held = seeds[first : first + size], len(table.held)
        rows = table.run(_rows_of_any, plan, some)
        pieces = table.take(rows), table.take(rows, answers, Answers.take)
        running.append(submit(table.client, _fit_batch, fit, plan, first, some, rows, *pieces))
        # Dask frees each piece as soon as its batch is done.
        table.release(n_held)
        table.held.append(running[-1])
        if len(running) > n_slots:
            yield _finish(running.pop(0))
    yield from map(_finish, running)


def _finish(future: Future) -> Any:
    result = result_of(future)
    future.release()
    return result


def _rows_of_any(plan: BagPlan, seeds: Ints) -> Int32s:
    bag, is_drawn = Bag.following(plan), np.zeros(plan.n_rows, bool)
    for seed in seeds:
        is_drawn[bag.draw(seed)[0]] = True
    return np.flatnonzero(is_drawn).astype(np.int32)


def _fit_batch(
    fit: Callable[[Batch], Any],
    plan: BagPlan,
    first: int,
    seeds: Ints,
    rows: Int32s,
    frames: list[Any],
    answers: list[Answers],
) -> Any:
    def bags() -> Iterator[tuple[int, int, Int32s, Int32s]]:
        bag, places = Bag.following(plan), np.empty(plan.n_rows, np.int32)
        places[rows] = np.arange(len(rows))
        for number, seed in enumerate(seeds, start=first):
            drawn, counts = bag.draw(seed)
            yield number, seed, places[drawn], counts

    values, weights = zip(*answers, strict=True)
    joined = Answers(np.concatenate(values), None if weights[0] is None else np.concatenate(weights))
    return fit(Batch(join(frames), joined, bags()))
