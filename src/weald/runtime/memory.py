"""Scratch arrays whose lanes each lie within one cache line."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from weald.runtime.lanes import WIDTH

_CACHE_LINE = 64


def aligned_empty(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    n_bytes = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.empty(n_bytes + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, offset=-buffer.ctypes.data % _CACHE_LINE)


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array


def round_up(length: int) -> int:
    """To whole lanes."""
    return -(-int(length) // WIDTH) * WIDTH
