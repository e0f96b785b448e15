"""How gradients, hessians and counts lie in a histogram's words, and the instructions that move them.

A cell is two integers, which one vector addition updates: a sum of gradients, and a *tally* that holds a sum
of hessians above a count of rows. A *packed* cell has all three in one word, with room for a few thousand
rows. Integer sums are exact, so they depend neither on the order of the rows nor on who added them, and a
parent less one child is exactly the other.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from weald.data.layout import GROUP_CELLS, PANEL_LANES
from weald.runtime.arrays import Ints
from weald.runtime.instructions import INT, Call, instruction
from weald.runtime.kernel import inline
from weald.runtime.lanes import WIDTH, Lanes, LanesType, convert, load

# The words that one bin of a group takes.
BIN = 2 * WIDTH
# A packed cell adds up to this many rows, whose gradients and hessians are below two to this power.
PACKED_ROWS, PACKED_BITS = 2**12 - 1, 13
_COUNT_BITS = PACKED_ROWS.bit_length()
_HESSIAN_BITS = _COUNT_BITS + PACKED_BITS


def _order(lanes: Any) -> Any:
    return ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))


@instruction(lambda gradients, tallies: LanesType(types.int64, BIN))
def interleave(call: Call, gradients: Any, tallies: Any) -> Any:
    order = _order([lane + side * WIDTH for lane in range(WIDTH) for side in (0, 1)])
    return call.builder.shuffle_vector(gradients, tallies, order)


@instruction(lambda cells: types.UniTuple(LanesType(types.int64), 2))
def _deinterleave(call: Call, cells: Any) -> Any:
    halves = [call.builder.shuffle_vector(cells, cells, _order(range(first, BIN, 2))) for first in (0, 1)]
    return call.context.make_tuple(call.builder, call.result, halves)


@inline
def read_bin(cells: Ints, number: int) -> tuple[Lanes, Lanes]:
    """The gradients and tallies of a group's features in one bin."""
    return _deinterleave(load(cells, number * BIN, BIN))


@inline
def hessians_in(tallies: Lanes, count_bits: int) -> Lanes:
    """Shifted as unsigned numbers, for which more processors have an instruction."""
    return convert(convert(tallies, np.uint64) >> count_bits, np.int64)


@inline
def pack_rows(gradients: Lanes, hessians: Lanes) -> Lanes:
    return (gradients << _HESSIAN_BITS | hessians) << _COUNT_BITS | 1


@inline
def unpack_cells(packed: Lanes, count_bits: int) -> Lanes:
    hessians = packed >> _COUNT_BITS & ((1 << _HESSIAN_BITS) - 1)
    return interleave(packed >> (_HESSIAN_BITS + _COUNT_BITS), hessians << count_bits | packed & PACKED_ROWS)


@instruction(lambda by_row, start, n_lanes, cells, amount: types.none)
def add_row(call: Call, by_row: Any, start: Any, n_lanes: Any, cells: Any, amount: Any) -> None:
    """Add a cell's worth to one bin of each lane of a panel, by jumping into code written out for the widest.

    This is most of a fit, and a loop over the lanes makes it a quarter slower.
    """
    builder, row = call.builder, call.pointer(by_row, start)
    first = builder.bitcast(
        call.context.make_array(call.types[3])(call.context, builder, cells).data, cgutils.voidptr_t
    )
    bin_bytes = WIDTH * call.context.get_abi_sizeof(amount.type)
    steps = [builder.append_basic_block(f"{count}_to_go") for count in range(PANEL_LANES + 1)]
    jump = builder.switch(n_lanes, steps[0])
    for lane in reversed(range(PANEL_LANES)):
        jump.add_case(INT(lane + 1), steps[lane + 1])
        builder.position_at_end(steps[lane + 1])
        number = builder.zext(builder.load(builder.gep(row, [INT(lane)])), INT)
        cells_of_bin = builder.bitcast(
            builder.gep(first, [builder.mul(number, INT(bin_bytes))]), amount.type.as_pointer()
        )
        cell = builder.gep(cells_of_bin, [INT(lane // WIDTH * GROUP_CELLS + lane % WIDTH)])
        builder.store(builder.add(builder.load(cell), amount), cell)
        builder.branch(steps[lane])
    builder.position_at_end(steps[0])
