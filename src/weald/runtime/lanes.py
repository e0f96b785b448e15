"""Short vectors for kernels: one instruction works on every lane.

Lanes take Python's arithmetic, comparison and bit operators, with a scalar on either side. LLVM maps them
to whatever registers the processor has, and results are the same on all. `where`, `minimum`, `maximum`
and the casts take scalars too, and never branch.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from weald.runtime.instructions import INT, Call, instruction

WIDTH = 8
Lanes = Any

_LANE_NUMBER = ir.IntType(32)
# Adding this to a number below 2**51 leaves it, rounded, in the low bits of the mantissa.
_ROUNDER = 1.5 * 2**52


class LanesType(types.Type):
    def __init__(self, dtype: Any, width: int = WIDTH) -> None:
        self.dtype, self.width = types.unliteral(dtype), width
        super().__init__(f"lanes({self.dtype}, {width})")


@register_model(LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager[lanes.dtype].get_value_type(), lanes.width))


def _like(shape: Any, dtype: Any) -> Any:
    return LanesType(dtype, shape.width) if isinstance(shape, LanesType) else dtype


def _common(*kinds: Any) -> Any:
    """The type that operands take: that of the lanes among them, or else of the widest scalar."""
    lanes = {kind for kind in kinds if isinstance(kind, LanesType)}
    if lanes:
        return lanes.pop() if len(lanes) == 1 else None
    return types.float64 if types.float64 in kinds else types.int64


def _shuffle(builder: ir.IRBuilder, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_LANE_NUMBER, len(order))(order))


def _to(call: Call, value: Any, source: Any, target: Any) -> Any:
    if not isinstance(target, LanesType):
        return call.context.cast(call.builder, value, source, target)
    if isinstance(source, LanesType):
        return value
    blank = call.context.get_value_type(target)(None)
    single = call.builder.insert_element(blank, _to(call, value, source, target.dtype), _LANE_NUMBER(0))
    return _shuffle(call.builder, single, blank, [0] * target.width)


def _compare(builder: ir.IRBuilder, dtype: Any, symbol: str, left: Any, right: Any) -> Any:
    if isinstance(dtype, types.Float):
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, left, right)
    signed = getattr(dtype, "signed", False)
    return (builder.icmp_signed if signed else builder.icmp_unsigned)(symbol, left, right)


def _define_operator(function: Any, emit: Callable[..., Any], *, compares: bool = False) -> None:
    def result(left: Any, right: Any) -> Any:
        kind = _common(left, right)
        if not isinstance(kind, LanesType):
            return None
        return _like(kind, types.boolean) if compares else kind

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        call, kind = Call(context, builder, signature), _common(*signature.args)
        operands = [_to(call, value, source, kind) for value, source in zip(values, call.types, strict=True)]
        return emit(builder, kind.dtype, *operands)

    type_callable(function)(lambda context: result)
    scalars = (types.Number, types.Boolean)
    for pair in [
        (LanesType, LanesType),
        *((LanesType, s) for s in scalars),
        *((s, LanesType) for s in scalars),
    ]:
        lower_builtin(function, *pair)(lower)


def _arithmetic(signed: str, unsigned: str, floating: str) -> Callable[..., Any]:
    def emit(builder: ir.IRBuilder, dtype: Any, left: Any, right: Any) -> Any:
        integer = signed if getattr(dtype, "signed", False) else unsigned
        return getattr(builder, floating if isinstance(dtype, types.Float) else integer)(left, right)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, dtype, left, right: _compare(builder, dtype, symbol, left, right)


def _smaller_or_larger(symbol: str) -> Callable[..., Any]:
    return lambda builder, dtype, kept, other: builder.select(
        _compare(builder, dtype, symbol, other, kept), other, kept
    )


_ADD, _SMALLER, _LARGER = _arithmetic("add", "add", "fadd"), _smaller_or_larger("<"), _smaller_or_larger(">")
for _name, _emit in {
    "add": _ADD,
    "sub": _arithmetic("sub", "sub", "fsub"),
    "mul": _arithmetic("mul", "mul", "fmul"),
    "truediv": _arithmetic("", "", "fdiv"),
    "and": _arithmetic("and_", "and_", ""),
    "or": _arithmetic("or_", "or_", ""),
    "xor": _arithmetic("xor", "xor", ""),
    "lshift": _arithmetic("shl", "shl", ""),
    "rshift": _arithmetic("ashr", "lshr", ""),
}.items():
    _define_operator(getattr(operator, f"__{_name}__"), _emit)
    _define_operator(getattr(operator, f"__i{_name}__"), _emit)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator(getattr(operator, _name), _comparison(_symbol), compares=True)


def _load(call: Call, array: Any, index: Any, width: Any = None) -> Any:
    vector = call.context.get_value_type(call.result)
    pointer = call.builder.bitcast(call.pointer(array, index, vector.count), vector.as_pointer())
    return call.builder.load(pointer, align=1)


def _lanes_of(dtype: Any, width: Any) -> LanesType | None:
    if width is None:
        return LanesType(dtype)
    return LanesType(dtype, width.literal_value) if isinstance(width, types.IntegerLiteral) else None


load = instruction(lambda array, index, width=None: _lanes_of(array.dtype, width))(_load)
"""`load(array, index, width=WIDTH)`: consecutive cells of a vector, all of which must exist."""


@instruction(lambda array, index, lanes: types.none if lanes.dtype == array.dtype else None)
def store(call: Call, array: Any, index: Any, lanes: Any) -> None:
    pointer = call.builder.bitcast(call.pointer(array, index, lanes.type.count), lanes.type.as_pointer())
    call.builder.store(lanes, pointer, align=1)


@instruction(lambda array, index, lanes, chosen: types.int64)
def store_chosen(call: Call, array: Any, index: Any, lanes: Any, chosen: Any) -> Any:
    """Store the chosen lanes side by side, and count them. Spoils the cells after them, up to a full width."""
    builder, width = call.builder, lanes.type.count
    pointer = call.pointer(array, index, width)
    if "+avx512f" in call.context.codegen().magic_tuple()[2] and lanes.type.element == INT:
        packed = call.llvm(
            f"experimental.vector.compress.v{width}i64", lanes.type, lanes, chosen, lanes.type(None)
        )
        builder.store(packed, builder.bitcast(pointer, lanes.type.as_pointer()), align=1)
    else:
        for lane in map(_LANE_NUMBER, range(width)):
            builder.store(builder.extract_element(lanes, lane), pointer)
            pointer = builder.gep(pointer, [builder.zext(builder.extract_element(chosen, lane), INT)])
    return builder.ctpop(_bits(call, chosen))


@instruction(lambda value, width=None: _lanes_of(value, width))
def splat(call: Call, value: Any, width: Any = None) -> Any:
    """The value in every lane."""
    return _to(call, value, call.types[0], call.result)


@instruction(lambda start: LanesType(types.int64))
def counting_from(call: Call, start: Any) -> Any:
    steps = ir.VectorType(INT, WIDTH)(list(range(WIDTH)))
    return call.builder.add(_to(call, start, call.types[0], call.result), steps)


@instruction(lambda lanes, number: lanes.dtype)
def lane(call: Call, lanes: Any, number: Any) -> Any:
    return call.builder.extract_element(lanes, number)


@instruction(lambda mask, yes, no: _common(yes, no) if mask == types.boolean else _like(mask, _cell(yes, no)))
def where(call: Call, mask: Any, yes: Any, no: Any) -> Any:
    yes, no = _to(call, yes, call.types[1], call.result), _to(call, no, call.types[2], call.result)
    choice = call.builder.select(mask, yes, no)
    choice.set_metadata("unpredictable", call.builder.module.add_metadata([]))
    return choice


def _cell(*kinds: Any) -> Any:
    kind = _common(*kinds)
    return getattr(kind, "dtype", kind)


def _pairwise(emit: Callable[..., Any]) -> Callable[..., Any]:
    def apply(call: Call, kept: Any, other: Any) -> Any:
        kept, other = (
            _to(call, kept, call.types[0], call.result),
            _to(call, other, call.types[1], call.result),
        )
        return emit(call.builder, _cell(call.result), kept, other)

    return instruction(lambda kept, other: _common(kept, other))(apply)


def _across_lanes(emit: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(call: Call, lanes: Any) -> Any:
        while half := lanes.type.count // 2:
            halves = [_shuffle(call.builder, lanes, lanes, list(range(at, at + half))) for at in (0, half)]
            lanes = emit(call.builder, call.result, *halves)
        return call.builder.extract_element(lanes, _LANE_NUMBER(0))

    return instruction(lambda lanes: lanes.dtype)(reduce)


# `minimum(kept, other)` and `maximum` return `kept` where `other` is NaN.
minimum, maximum = _pairwise(_SMALLER), _pairwise(_LARGER)
lowest, highest, total = _across_lanes(_SMALLER), _across_lanes(_LARGER), _across_lanes(_ADD)


@instruction(lambda lanes: lanes)
def running_total(call: Call, lanes: Any) -> Any:
    width, step = lanes.type.count, 1
    while step < width:
        order = [number - step if number >= step else width for number in range(width)]
        earlier = _shuffle(call.builder, lanes, lanes.type(None), order)
        lanes, step = _ADD(call.builder, call.result.dtype, lanes, earlier), step * 2
    return lanes


def _bits(call: Call, mask: Any) -> Any:
    return call.builder.zext(call.builder.bitcast(mask, ir.IntType(mask.type.count)), INT)


bits = instruction(lambda mask: types.int64)(_bits)
"""`bits(mask)`: an integer with one bit for each lane."""


def convert_to(call: Call, lanes: Any, source: Any, target: LanesType) -> Any:
    """Emit the conversion of lanes of the type `source`."""
    builder, vector = call.builder, call.context.get_value_type(target)
    signed, floats = getattr(source, "signed", False), isinstance(source, types.Float)
    wider = target.dtype.bitwidth > getattr(source, "bitwidth", 1)
    if isinstance(target.dtype, types.Float):
        if floats:
            return (builder.fpext if wider else builder.fptrunc)(lanes, vector)
        return (builder.sitofp if signed else builder.uitofp)(lanes, vector)
    if floats:
        return builder.fptosi(lanes, vector)
    return ((builder.sext if signed else builder.zext) if wider else builder.trunc)(lanes, vector)


@instruction(lambda lanes, dtype: LanesType(dtype.instance_type, lanes.width))
def convert(call: Call, lanes: Any, dtype: Any) -> Any:
    """`convert(lanes, np.int32)`, like NumPy's `astype`."""
    return convert_to(call, lanes, call.types[0].dtype, call.result)


@instruction(lambda number: _like(number, types.int64))
def float_bits(call: Call, number: Any) -> Any:
    return call.builder.bitcast(number, call.context.get_value_type(call.result))


@instruction(lambda word: _like(word, types.float64))
def from_bits(call: Call, word: Any) -> Any:
    return call.builder.bitcast(word, call.context.get_value_type(call.result))


def _rounder(call: Call, floats: Any) -> Any:
    return _to(call, ir.DoubleType()(_ROUNDER), types.float64, floats)


@instruction(lambda number: _like(number, types.int64))
def to_int(call: Call, number: Any) -> Any:
    """The nearest integer to a float64 below 2**51. Quick even without 64-bit vector conversions."""
    builder, rounder, ints = (
        call.builder,
        _rounder(call, call.types[0]),
        call.context.get_value_type(call.result),
    )
    return builder.sub(builder.bitcast(builder.fadd(number, rounder), ints), builder.bitcast(rounder, ints))


@instruction(lambda integer: _like(integer, types.float64))
def to_float(call: Call, integer: Any) -> Any:
    """The inverse of `to_int`."""
    builder, rounder = call.builder, _rounder(call, call.result)
    shifted = builder.add(integer, builder.bitcast(rounder, integer.type))
    return builder.fsub(builder.bitcast(shifted, rounder.type), rounder)
