"""Answer a long table a slice at a time, so that what is made on the way to the answer stays small."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from narwhals import dependencies as libraries
from numpy.typing import NDArray
from scipy import sparse

from weald.data.table import convert_sparse

_FEWEST_ROWS, _MOST_ROWS, _CELLS_IN_A_BATCH = 2**13, 2**18, 2**22


def is_long(X: Any) -> bool:
    """Whether `in_batches` may slice it."""
    return _can_slice(X) and len(X.shape) == 2 and X.shape[0] > _FEWEST_ROWS


def in_batches(
    answer: Callable[..., NDArray[Any]], X: Any, n_slots: int, *beside: NDArray[Any], in_place: bool = False
) -> NDArray[Any]:
    """`answer(X, *beside)`, for a function that takes each row by itself and works out `n_slots` scores for it.

    `in_place`, the answer is those scores, and the function can write them to its `out`.
    """
    if not is_long(X):
        return answer(X, *beside)
    if sparse.issparse(X) and X.format != "csr":
        # Any other form would be read from end to end for each slice.
        X = convert_sparse(X, sparse.csr_array)
    shape = X.shape
    row_cells = n_slots + (len(X.data) // shape[0] if sparse.issparse(X) else shape[1])
    n_batches = -(-shape[0] // min(max(_CELLS_IN_A_BATCH // row_cells, _FEWEST_ROWS), _MOST_ROWS))
    if n_batches == 1:
        return answer(X, *beside)
    size = -(-shape[0] // n_batches)
    whole = np.empty((shape[0] if in_place else 0, n_slots))
    for start in range(0, shape[0], size):
        arguments = [_slice(each, start, start + size) for each in (X, *beside)]
        if in_place:
            answer(*arguments, out=whole[start : start + size])
            continue
        part = answer(*arguments)
        if start == 0:
            whole = np.empty((shape[0], *part.shape[1:]), part.dtype)
        whole[start : start + size] = part
    return whole


def _can_slice(X: Any) -> bool:
    return (
        isinstance(X, np.ndarray)
        or libraries.is_pandas_dataframe(X)
        or libraries.is_polars_dataframe(X)
        or libraries.is_pyarrow_table(X)
        or sparse.issparse(X)
    )


def _slice(X: Any, start: int, stop: int) -> Any:
    if not sparse.issparse(X):
        return (X.iloc if libraries.is_pandas_dataframe(X) else X)[start:stop]
    # SciPy's own slicing trusts the indices, which have not been checked yet.
    starts = X.indptr[start : stop + 1]
    stored = slice(starts[0], starts[-1])
    return type(X)((X.data[stored], X.indices[stored], starts - starts[0]), (len(starts) - 1, X.shape[1]))
