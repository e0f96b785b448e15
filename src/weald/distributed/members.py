"""Spread members, folds and trees over a cluster. The data that they share goes to each worker once."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from distributed import Client, Future

from weald.data.keys import Keys
from weald.data.table import Table
from weald.distributed.cluster import broadcast, count_slots, releasing, stream, submit
from weald.grow.forest import Forest, as_model, grow_forest, prepare_for
from weald.grow.writer import Collector
from weald.model.trees import TreeArrays, Trees
from weald.runtime.arrays import IntMatrix
from weald.runtime.pool import count_threads
from weald.runtime.progress import Advance

Grown = tuple[TreeArrays, IntMatrix]

# Each task sets up a grower of its own, but the last few leave some workers idle.
_TASKS_FOR_A_SLOT = 5
# What weald makes for one fit and never changes, such as the auto ensemble's study, stays for all its calls.
_resident: WeakKeyDictionary[Any, Future] = WeakKeyDictionary()


def run_calls(
    client: Client, calls: Iterable[Callable[[], Any]], run: Callable[[Callable[[], Any]], Any]
) -> Iterator[Any]:
    """`run(call)` for each, in order. Arguments that the first two have in common are taken to serve all."""
    remaining = iter(calls)
    first = list(islice(remaining, 2))
    in_last = set(map(id, _arguments(first[-1])))
    common = [each for each in _arguments(first[0]) if id(each) in in_last and not _is_small(each)]
    with releasing() as held:
        sent = _send(client, common, held)

        def send(call: Callable[[], Any]) -> Future:
            whole = call if isinstance(call, partial) else partial(call)
            arguments = [sent.get(id(each), each) for each in _arguments(whole)]
            return submit(client, _run_call, run, whole.func, tuple(whole.keywords), *arguments)

        yield from stream(map(send, chain(first, remaining)), 4 * count_slots(client))


def _arguments(call: Callable[[], Any]) -> list[Any]:
    return [*call.args, *call.keywords.values()] if isinstance(call, partial) else []


def _is_small(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float)


def _send(client: Client, values: list[Any], held: list[Future]) -> dict[int, Future]:
    sent = {}
    for value in values:
        stays = type(value).__module__.startswith("weald.") and hasattr(value, "__weakref__")
        future = _resident.get(value) if stays else None
        if future is None or future.status != "finished":
            (future,) = broadcast(client, [value])
            if stays:
                _resident[value] = future
            else:
                held.append(future)
        sent[id(value)] = future
    return sent


def _run_call(run: Callable[..., Any], function: Any, names: tuple[str, ...], *arguments: Any) -> Any:
    n_positional = len(arguments) - len(names)
    keywords = dict(zip(names, arguments[n_positional:], strict=True))
    return run(partial(function, *arguments[:n_positional], **keywords))


def grow_forest_on(client: Client, forest: Forest, table: Table, advance: Advance) -> Trees:
    """The very trees that `grow_forest` gives."""
    n_trees, n_slots = len(forest.seeds), count_slots(client)
    size = math.ceil(n_trees / n_slots / _TASKS_FOR_A_SLOT)
    with releasing() as held:
        held += broadcast(client, [_Nursery(forest, table)])
        tasks = (
            submit(client, _Nursery.grow, held[0], slice(first, first + size))
            for first in range(0, n_trees, size)
        )
        return as_model(forest, table, *collect(stream(tasks, 3 * n_slots), n_trees, advance))


def collect(batches: Iterable[Grown], n_trees: int, advance: Advance) -> Grown:
    collector, n_joined = None, 0
    for arrays, starts in batches:
        collector = collector or Collector(n_trees, counts_only=arrays.leaf_weights.dtype == np.uint32)
        collector.add(n_joined, arrays, starts)
        n_joined += len(starts) - 1
        advance(len(starts) - 1)
    assert collector is not None
    return collector.finish()


class _Nursery:
    """A forest and its table on one worker, which prepares the keys once for all its tasks."""

    def __init__(self, forest: Forest, table: Table) -> None:
        self._forest, self._table, self._lock = forest, table, threading.Lock()
        self._keys: Keys | None = None

    def grow(self, members: slice) -> Grown:
        forest = self._forest
        with self._lock:
            self._keys = self._keys or prepare_for(forest, self._table, count_threads(None))
        subsets = None if forest.column_subsets is None else forest.column_subsets[members]
        trees = grow_forest(
            replace(forest, seeds=forest.seeds[members], column_subsets=subsets), self._keys, 1
        )
        return trees.arrays, trees.starts

    def __reduce__(self) -> tuple[Any, ...]:
        return _Nursery, (self._forest, self._table)
