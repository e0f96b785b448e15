"""Lanes read from scattered cells. Processors' own gather instructions are slower than separate loads."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from weald.runtime.instructions import INT, Call, instruction
from weald.runtime.lanes import WIDTH, LanesType

PAGE = 2 * WIDTH
"""`take` reads whole pages, so its table needs this many spare cells at the end."""
_MOST_CELLS_TO_PERMUTE = 8 * PAGE
_FLOATS = LanesType(types.float64)


def _shuffle(builder: ir.IRBuilder, first: Any, second: Any, order: range) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(order))(list(order)))


def _join(builder: ir.IRBuilder, parts: list[Any]) -> Any:
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [_shuffle(builder, parts[at], parts[at + 1], both) for at in range(0, len(parts), 2)]
    return parts[0]


def _load_run(call: Call, array: Any, place: Any, length: int) -> Any:
    pointer, run = call.pointer(array, place, length), ir.VectorType(ir.DoubleType(), length)
    return call.builder.load(call.builder.bitcast(pointer, run.as_pointer()), align=1)


def _load_cells(call: Call, array: Any, places: list[Any]) -> Any:
    lanes = ir.VectorType(ir.DoubleType(), len(places))(None)
    for lane, place in enumerate(places):
        lanes = call.builder.insert_element(
            lanes, call.builder.load(call.pointer(array, place), align=1), INT(lane)
        )
    return lanes


def _listed(call: Call, position: Any, places: Any) -> list[Any]:
    builder = call.builder
    first = builder.gep(
        call.context.make_array(call.types[2])(call.context, builder, places).data, [position]
    )
    return [builder.load(builder.gep(first, [INT(lane)])) for lane in range(WIDTH)]


@instruction(lambda array, position, places: _FLOATS)
def fetch(call: Call, array: Any, position: Any, places: Any) -> Any:
    """`array[places[position : position + WIDTH]]`, of floats."""
    return _load_cells(call, array, _listed(call, position, places))


@instruction(lambda array, position, places: types.UniTuple(_FLOATS, 2))
def fetch_pairs(call: Call, array: Any, position: Any, places: Any) -> Any:
    """The cells that `fetch` gives, and the cell after each, for as many loads."""
    pairs = [_load_run(call, array, place, 2) for place in _listed(call, position, places)]
    cells = _join(call.builder, pairs)
    halves = [_shuffle(call.builder, cells, cells, range(half, 2 * WIDTH, 2)) for half in (0, 1)]
    return call.context.make_tuple(call.builder, call.result, halves)


@instruction(lambda array, start, size, places: LanesType(types.float64, places.width))
def take(call: Call, array: Any, start: Any, size: Any, places: Any) -> Any:
    """`array[start + places]`, of floats, for lanes of places below `size`."""
    builder, width = call.builder, places.type.count

    def load_each() -> Any:
        offsets = [builder.extract_element(places, INT(lane)) for lane in range(width)]
        return _load_cells(call, array, [builder.add(start, offset) for offset in offsets])

    if "+avx512f" not in call.context.codegen().magic_tuple()[2]:
        return load_each()

    def permute_page(first: Any) -> Any:
        low, high = (_load_run(call, array, builder.add(first, INT(at)), WIDTH) for at in (0, WIDTH))
        parts = [_shuffle(builder, places, places, range(at, at + WIDTH)) for at in range(0, width, WIDTH)]
        return _join(
            builder, [call.llvm("x86.avx512.vpermi2var.pd.512", low.type, low, p, high) for p in parts]
        )

    taken = cgutils.alloca_once(builder, call.context.get_value_type(call.result))
    with builder.if_else(builder.icmp_signed(">", size, INT(_MOST_CELLS_TO_PERMUTE))) as (large, small):
        with large:
            builder.store(load_each(), taken)
        with small:
            builder.store(permute_page(start), taken)
            with cgutils.for_range_slice(builder, INT(PAGE), size, INT(PAGE)) as (offset, _):
                offsets = builder.insert_element(places.type(None), offset, INT(0))
                offsets = builder.shuffle_vector(offsets, offsets, ir.VectorType(ir.IntType(32), width)(None))
                is_here = builder.icmp_signed(">=", places, offsets)
                page = permute_page(builder.add(start, offset))
                builder.store(builder.select(is_here, page, builder.load(taken)), taken)
    return builder.load(taken)
