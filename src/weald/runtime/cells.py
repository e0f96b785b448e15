"""Columns of any number type and stride, read by kernels through one signature."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

CELL_TYPES = tuple(map(np.dtype, ("u1", "u2", "f4", "f8", "i4", "i8")))
COLUMN = np.dtype([("address", "i8"), ("stride", "i8"), ("cell_type", "i8")], align=True)
Columns = Annotated[NDArray[Any], COLUMN, 1]


def readable(array: NDArray[Any]) -> NDArray[Any]:
    """The array itself if kernels can read its cells, or else the narrowest copy that they can."""
    if array.dtype in CELL_TYPES:
        return array
    if array.dtype == np.bool_:
        return array.view(np.uint8)
    return array.astype(next((dtype for dtype in CELL_TYPES if np.can_cast(array.dtype, dtype)), np.float64))


def describe_columns(cells: NDArray[Any] | Sequence[NDArray[Any]]) -> Columns:
    """Locate the columns of a readable matrix, or some readable vectors. The caller keeps them alive."""
    if not isinstance(cells, np.ndarray):
        return np.array([(c.ctypes.data, c.strides[0], CELL_TYPES.index(c.dtype)) for c in cells], COLUMN)
    columns = np.empty(cells.shape[1], COLUMN)
    columns["address"] = cells.ctypes.data + np.arange(cells.shape[1]) * cells.strides[1]
    columns["stride"] = cells.strides[0]
    columns["cell_type"] = CELL_TYPES.index(cells.dtype)
    return columns
