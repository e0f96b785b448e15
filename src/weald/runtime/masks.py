"""Sets of rows as one bit a row, and the instructions that handle 64 rows at once."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

from weald.runtime.arrays import Ints
from weald.runtime.instructions import BIT, INT, Call, instruction
from weald.runtime.lanes import LanesType

BLOCK = 64
_BYTE, _INT32 = ir.IntType(8), ir.IntType(32)


def whole_blocks(n_rows: int) -> int:
    return -(-n_rows // BLOCK) * BLOCK


def pack(chosen: NDArray[np.bool_]) -> Ints:
    packed = np.zeros(whole_blocks(len(chosen)) // 8, np.uint8)
    packed[: -(-len(chosen) // 8)] = np.packbits(chosen, bitorder="little")
    return packed.view(np.int64)


def unpack(mask: Ints) -> NDArray[np.bool_]:
    return np.unpackbits(mask.view(np.uint8), bitorder="little").view(np.bool_)


@instruction(
    lambda word, width: (
        LanesType(types.boolean, width.literal_value) if isinstance(width, types.IntegerLiteral) else None
    )
)
def chosen_by(call: Call, word: Any, width: Any) -> Any:
    """The inverse of `lanes.bits`, for the lowest `width` bits."""
    count = call.result.width
    return call.builder.bitcast(call.builder.trunc(word, ir.IntType(count)), ir.VectorType(BIT, count))


@instruction(lambda table, places: places)
def look_up(call: Call, table: Any, places: Any) -> Any:
    """`table[places]` for lanes of one width. LLVM makes it one permutation where the processor has one."""
    builder, found = call.builder, places.type(None)
    for lane in map(INT, range(places.type.count)):
        place = builder.zext(builder.extract_element(places, lane), INT)
        found = builder.insert_element(found, builder.extract_element(table, place), lane)
    return found


@instruction(lambda rows, position, word, first: types.int64)
def list_rows(call: Call, rows: Any, position: Any, word: Any, first: Any) -> Any:
    """Store `first` plus the number of each set bit, and count them. Spoils up to a block of cells."""
    builder, pointer = call.builder, call.pointer(rows, position, BLOCK)
    count, first = builder.ctpop(word), builder.trunc(first, _INT32)
    if "+avx512vbmi2" in call.context.codegen().magic_tuple()[2]:
        _list_by_compressing(call, pointer, word, first, count)
        return count
    rest = cgutils.alloca_once_value(builder, word)
    # Eight at a time, needed or not, so that the number of turns is easy to predict.
    with cgutils.for_range_slice(builder, INT(0), count, INT(8)) as (start, _):
        for offset in range(8):
            word = builder.load(rest)
            row = builder.add(first, builder.trunc(builder.cttz(word, BIT(0)), _INT32))
            builder.store(row, builder.gep(pointer, [builder.add(start, INT(offset))]))
            builder.store(builder.and_(word, builder.sub(word, INT(1))), rest)
    return count


def _list_by_compressing(call: Call, pointer: Any, word: Any, first: Any, count: Any) -> None:
    builder, block, quarter = call.builder, ir.VectorType(_BYTE, BLOCK), ir.VectorType(_INT32, 16)
    chosen = builder.bitcast(word, ir.VectorType(BIT, BLOCK))
    numbers = call.llvm(
        "experimental.vector.compress.v64i8", block, block(list(range(BLOCK))), chosen, block(None)
    )
    firsts = builder.shuffle_vector(
        builder.insert_element(quarter(None), first, INT(0)), quarter(None), quarter(None)
    )

    def store_quarter(start: int) -> None:
        part = builder.shuffle_vector(numbers, numbers, quarter(list(range(start, start + 16))))
        target = builder.bitcast(builder.gep(pointer, [INT(start)]), quarter.as_pointer())
        builder.store(builder.add(firsts, builder.zext(part, quarter)), target, align=1)

    store_quarter(0)
    with builder.if_then(builder.icmp_signed(">", count, INT(16))):
        for start in (16, 32, 48):
            store_quarter(start)
