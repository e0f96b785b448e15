"""Scratch arrays whose lanes each lie within one cache line, and how much memory there is."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from pathlib import Path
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


def memory_limit() -> float:
    """The bytes of the machine or of its container, whichever are fewer. Infinite where neither can be known."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ValueError, OSError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)
