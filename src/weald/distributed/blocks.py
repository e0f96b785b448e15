"""Cut Dask collections into delayed blocks, whose rows stay in step between X, y and the weights.

Dask optimises each collection by itself, so a step that they share may run once for each. A sort, a shuffle
or a query gives its rows in another order every time, and X would then learn the answers of other rows.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import dask.array as da
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

from weald.data.containers import is_partitioned

# Parquet gains the most from reading only the columns asked for, and these steps keep the order of its rows.
_STEADY_STEPS = {"ReadParquet", "Elemwise", "Filter"}
_SHUFFLING_TASKS = ("shuffle-transfer-", "shuffle-partition-", "hash-join-transfer-")


def blocks_of(collection: Any) -> list[Any]:
    """A delayed piece for each run of rows, with all its columns."""
    if not isinstance(collection, da.Array):
        # Optimising in full would also merge partitions.
        frame = collection.simplify() if _is_steady(collection) else collection
        return list(frame.to_delayed(optimize_graph=False))
    if collection.numblocks[1:] not in ((), (1,)):
        collection = collection.rechunk({1: -1})
    return _unfused(collection).to_delayed(optimize_graph=False).ravel().tolist()


def blocks_in_step(given: dict[str, Any]) -> dict[str, list[Any]]:
    """The blocks of those that are on Dask. They must be computed together, and not be optimised."""
    blocks = {name: blocks_of(each) for name, each in given.items() if is_partitioned(each)}
    # An array that was made from a frame has been optimised already.
    if any(isinstance(each, da.Array) for each in given.values()):
        shuffles = {name: _shuffles_before(each[0]) for name, each in blocks.items()}
        for (first, ours), (second, theirs) in combinations(shuffles.items(), 2):
            if ours - theirs and theirs - ours:
                raise ValueError(
                    f"Dask would sort or shuffle {first} and {second} separately, so their rows would not match. "
                    "Pass the data frame's columns, not arrays made from them, or call .persist() on it first."
                )
    return blocks


def _unfused(array: da.Array) -> da.Array:
    """An array made from a frame has the frame's steps fused into its own. Apart, they can be shared again."""
    graph = array.dask
    layers = {
        name: _steps_of(layer) if isinstance(layer, MaterializedLayer) else layer
        for name, layer in graph.layers.items()
    }
    return da.Array(HighLevelGraph(layers, graph.dependencies), array.name, array.chunks, meta=array._meta)


def _steps_of(tasks: Mapping[Any, Any]) -> dict[Any, Any]:
    steps: dict[Any, Any] = {}
    for key, task in tasks.items():
        # A frame's fused steps keep the keys of their partition. An array's have names that all chunks share.
        if getattr(task, "has_subgraph", bool)() and all(isinstance(each, tuple) for each in task.args[0]):
            inner, last = task.args[:2]
            steps |= {key: last} | _steps_of(inner)
        else:
            steps[key] = task
    return steps


def _is_steady(frame: Any) -> bool:
    return all(_STEADY_STEPS & {kind.__name__ for kind in type(step).__mro__} for step in frame.expr.walk())


def _shuffles_before(block: Any) -> set[str]:
    names = {str(key[0] if isinstance(key, tuple) else key) for key in block.dask}
    return {name for name in names if name.startswith(_SHUFFLING_TASKS)}
