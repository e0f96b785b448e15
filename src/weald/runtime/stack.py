"""Scratch on the calling thread's stack, which costs nothing to get and is never shared."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from weald.runtime.arrays import Span
from weald.runtime.instructions import INT, Call, instruction


@instruction(
    lambda length, dtype: Span(dtype.instance_type, 1) if isinstance(length, types.Literal) else None
)
def on_stack(call: Call, length: Any, dtype: Any) -> Any:
    """Like `np.empty` for a constant length, until the kernel returns. Some threads have only 128 KiB."""
    context, builder, count = call.context, call.builder, call.types[0].literal_value
    cell = context.get_data_type(call.result.dtype)
    cells = cgutils.alloca_once(builder, cell, count)
    cells.align = 64
    return _vector(call, cells, INT(count))


@instruction(lambda matrix: matrix.copy(ndim=1))
def flattened(call: Call, matrix: Any) -> Any:
    """Like `ravel`, which kernels cannot call because it may allocate."""
    array = call.context.make_array(call.types[0])(call.context, call.builder, matrix)
    return _vector(call, array.data, array.nitems)


def _vector(call: Call, cells: Any, count: Any) -> Any:
    array = call.context.make_array(call.result)(call.context, call.builder)
    size = INT(call.context.get_abi_sizeof(call.context.get_data_type(call.result.dtype)))
    populate_array(array, cells, [count], [size], size, meminfo=None)
    return array._getvalue()
