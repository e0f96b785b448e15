"""Machine instructions that Python has no word for, in generic LLVM so that they run on any processor."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

INT, BIT = ir.IntType(64), ir.IntType(1)


class Call:
    """The call that an instruction is being generated for."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any) -> None:
        self.context, self.builder = context, builder
        self.types, self.result = signature.args, signature.return_type

    def llvm(self, name: str, result: ir.Type, *operands: Any) -> Any:
        function_type = ir.FunctionType(result, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, f"llvm.{name}")
        return self.builder.call(function, operands)

    def pointer(self, array: Any, index: Any, n_cells: int = 1) -> Any:
        """The address of `n_cells` cells, where the call's first two arguments are a vector and an index."""
        array = self.context.make_array(self.types[0])(self.context, self.builder, array)
        index = self.context.cast(self.builder, index, self.types[1], types.int64)
        if self.context.enable_boundscheck and n_cells:
            for end in (index, self.builder.add(index, INT(n_cells - 1))):
                cgutils.do_boundscheck(self.context, self.builder, end, array.nitems)
        return self.builder.gep(array.data, [index], inbounds=True)


def instruction(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Define a function for kernels by the LLVM that it emits. `result` maps argument types to its type.

    Unlike Numba's `intrinsic`, this costs no compiler pass per use.
    """

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        type_callable(emit)(lambda context: result)

        @lower_builtin(emit, types.VarArg(types.Any))
        def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
            value = emit(Call(context, builder, signature), *values)
            return context.get_dummy_value() if value is None else value

        return emit

    return define


@instruction(lambda word: types.int64)
def count_ones(call: Call, word: Any) -> Any:
    return call.builder.ctpop(word)


@instruction(lambda word: types.int64)
def lowest_bit(call: Call, word: Any) -> Any:
    """The number of the lowest bit that is set, or 64."""
    return call.builder.cttz(word, BIT(0))


@instruction(lambda word: types.int64)
def bit_length(call: Call, word: Any) -> Any:
    return call.builder.sub(INT(64), call.builder.ctlz(word, BIT(0)))


@instruction(lambda word, places: types.int64)
def shift_in_zeros(call: Call, word: Any, places: Any) -> Any:
    """`word >> places`, as if the word had no sign."""
    return call.builder.lshr(word, places)


@instruction(lambda first, second: types.int64)
def high_product(call: Call, first: Any, second: Any) -> Any:
    """The upper 64 bits of an unsigned product."""
    builder, wide = call.builder, ir.IntType(128)
    product = builder.mul(builder.zext(first, wide), builder.zext(second, wide))
    return builder.trunc(builder.lshr(product, wide(64)), INT)


@instruction(lambda first, second: types.int64)
def wrapping_add(call: Call, first: Any, second: Any) -> Any:
    """Numba lets LLVM assume that `+` and `*` never overflow. Hashes must."""
    return call.builder.add(first, second)


@instruction(lambda first, second: types.int64)
def wrapping_multiply(call: Call, first: Any, second: Any) -> Any:
    return call.builder.mul(first, second)


@instruction(lambda array, index: types.none)
def prefetch(call: Call, array: Any, index: Any) -> None:
    """Start fetching a cell into the cache. The index may be out of bounds."""
    _prefetch(call, call.builder.bitcast(call.pointer(array, index, n_cells=0), cgutils.voidptr_t))


@instruction(lambda address: types.none)
def prefetch_address(call: Call, address: Any) -> None:
    _prefetch(call, call.builder.inttoptr(address, cgutils.voidptr_t))


def _prefetch(call: Call, pointer: Any) -> None:
    for_reading, keep, of_data = map(ir.IntType(32), (0, 3, 1))
    call.llvm("prefetch.p0", ir.VoidType(), pointer, for_reading, keep, of_data)
