"""Columns of any number type and stride, read by kernels through one signature."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numpy.typing import NDArray

from weald.runtime.arrays import Floats, ReadOnly
from weald.runtime.instructions import INT, Call, instruction
from weald.runtime.kernel import inline
from weald.runtime.lanes import WIDTH, LanesType, convert_to

CELL_TYPES = tuple(map(np.dtype, ("u1", "u2", "f4", "f8", "i4", "i8")))
_FLOAT64 = CELL_TYPES.index(np.dtype(np.float64))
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


def _read_cells(call: Call, column: Any, numbers: list[Any]) -> Any:
    builder, result = call.builder, LanesType(types.float64, len(numbers))
    address, stride, cell_type = cgutils.unpack_tuple(builder, column)
    base = builder.inttoptr(address, ir.IntType(8).as_pointer())
    cells = [builder.gep(base, [builder.mul(number, stride)]) for number in numbers]

    def read(dtype: np.dtype[Any]) -> Any:
        kind = from_dtype(dtype)
        lanes = call.context.get_value_type(LanesType(kind, result.width))(None)
        for lane, pointer in enumerate(cells):
            value = builder.load(builder.bitcast(pointer, lanes.type.element.as_pointer()), align=1)
            lanes = builder.insert_element(lanes, value, INT(lane))
        return convert_to(call, lanes, kind, result)

    cases = [builder.append_basic_block(dtype.name) for dtype in CELL_TYPES]
    done, switch = builder.append_basic_block("gathered"), builder.switch(cell_type, cases[-1])
    with builder.goto_block(done):
        gathered = builder.phi(call.context.get_value_type(result))
    for number, (dtype, case) in enumerate(zip(CELL_TYPES, cases, strict=True)):
        switch.add_case(INT(number), case)
        with builder.goto_block(case):
            gathered.add_incoming(read(dtype), case)
            builder.branch(done)
    builder.position_at_end(done)
    return gathered


@instruction(lambda rows, position, column: LanesType(types.float64))
def gather(call: Call, rows: Any, position: Any, column: Any) -> Any:
    """The cells of a located column in the `WIDTH` rows listed from a position, as float64."""
    builder, first = call.builder, call.pointer(rows, position, WIDTH)
    numbers = [builder.zext(builder.load(builder.gep(first, [INT(lane)])), INT) for lane in range(WIDTH)]
    return _read_cells(call, column, numbers)


@instruction(lambda row, column: types.float64)
def cell(call: Call, row: Any, column: Any) -> Any:
    """One cell of a located column, as float64."""
    number = call.context.cast(call.builder, row, call.types[0], types.int64)
    return call.builder.extract_element(_read_cells(call, column, [number]), INT(0))


@inline
def locate(columns: ReadOnly[Columns], index: int) -> tuple[int, int, int]:
    """A column's record in registers, where a loop's stores cannot force it to be read again."""
    column = columns[index]
    return column["address"], column["stride"], column["cell_type"]


@inline
def locate_floats(vector: ReadOnly[Floats]) -> tuple[int, int, int]:
    return np.int64(vector.ctypes.data), np.int64(8), np.int64(_FLOAT64)  # type: ignore[return-value]
