"""Answer a Dask collection lazily, partition by partition."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import cloudpickle
import dask
import dask.array as da
import numpy as np
from numpy.typing import NDArray

from weald.distributed.blocks import blocks_in_step, blocks_of
from weald.distributed.partitions import check_table, join

Answer = Callable[[Any], NDArray[Any]]
_NO_ROWS = "X has 0 sample(s) while a minimum of 1 is required."


def answer_lazily(answer: Answer, X: Any) -> da.Array:
    """An array with a chunk for each of X's, for a function that takes each row by itself."""
    check_table(X)
    blocks = blocks_of(X)
    empty = _example(answer, X, blocks)[:0]
    # Pickled now, the model is in the graph once, and a later fit does not change the answers.
    sent = dask.delayed(cloudpickle.loads)(dask.delayed(cloudpickle.dumps(answer)))
    lengths = X.chunks[0] if isinstance(X, da.Array) else [np.nan] * len(blocks)
    ask = dask.delayed(partial(_answer_block, empty))
    return da.concatenate(
        [
            da.from_delayed(ask(sent, block), (length, *empty.shape[1:]), empty.dtype)
            for block, length in zip(blocks, lengths, strict=True)
        ]
    )


def gather_answers(predicted: da.Array, X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """The predictions for X, y and the weights, row for row, on the client."""
    given = {"X": X, "y": y, "sample_weight": sample_weight}
    (pieces,) = dask.compute(blocks_in_step(given) | {"X": blocks_of(predicted)}, optimize_graph=False)
    if not any(map(len, pieces["X"])):
        raise ValueError(_NO_ROWS)
    return [join(pieces[name]) if name in pieces else each for name, each in given.items()]


def _example(answer: Answer, X: Any, blocks: list[Any]) -> NDArray[Any]:
    """The answer for one row: a made-up one, or if the model refuses that, the first."""
    with suppress(Exception), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        made_up = np.ones((1, X.shape[1]), X.dtype) if isinstance(X, da.Array) else X._meta_nonempty
        return _as_array(answer(made_up))
    for block in blocks:
        if len(row := block[:1].compute()):
            return _as_array(answer(row))
    raise ValueError(_NO_ROWS)


def _as_array(answers: Any) -> NDArray[Any]:
    if not isinstance(answers, np.ndarray):
        raise TypeError(
            f"This method gives a {type(answers).__name__}, which no Dask array can hold. Call it on each "
            "partition yourself, with X.map_partitions or X.map_blocks."
        )
    return answers


def _answer_block(empty: NDArray[Any], answer: Answer, block: Any) -> NDArray[Any]:
    with np.errstate(divide="ignore"):
        return answer(block) if len(block) else empty
