"""Annotations that tell both mypy and Numba what a kernel takes."""

from __future__ import annotations

import operator
from typing import Annotated, Any, TypeVar, get_args

import numpy as np
from numba import from_dtype, types
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model
from numpy.typing import NDArray

Bytes = Annotated[NDArray[np.uint8], np.uint8, 1]
Int32s = Annotated[NDArray[np.int32], np.int32, 1]
Ints = Annotated[NDArray[np.int64], np.int64, 1]
Words = Annotated[NDArray[np.uint32], np.uint32, 1]
Floats = Annotated[NDArray[np.float64], np.float64, 1]
IntMatrix = Annotated[NDArray[np.int64], np.int64, 2]
FloatMatrix = Annotated[NDArray[np.float64], np.float64, 2]

_Array = TypeVar("_Array")
ReadOnly = Annotated[_Array, "read-only"]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


class Span(types.Array):
    """An array that takes no negative index, so that indexing with a plain `int` costs nothing extra."""

    def __init__(self, dtype: Any, ndim: int, layout: str = "C", readonly: bool = False) -> None:
        name = f"span({dtype}, {ndim}d, {layout}, readonly={readonly})"
        super().__init__(dtype, ndim, layout, readonly=readonly, name=name)

    def copy(self, dtype: Any = None, ndim: Any = None, layout: Any = None, readonly: Any = None) -> Span:
        plain = super().copy(dtype, ndim, layout, readonly)
        return Span(plain.dtype, plain.ndim, plain.layout, not plain.mutable)

    def can_convert_from(self, context: Any, other: Any) -> Conversion | None:
        if not isinstance(other, types.Array) or (self.mutable and not other.mutable):
            return None
        same = (other.dtype, other.ndim, other.layout) == (self.dtype, self.ndim, self.layout)
        return Conversion.safe if same else None


register_model(Span)(models.ArrayModel)


@lower_cast(types.Array, Span)
def _as_span(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return value


def _unsigned(index: Any) -> Any:
    if isinstance(index, types.BaseTuple):
        return types.Tuple([_unsigned(part) for part in index])
    return types.uint64 if isinstance(index, types.Integer) else index


def _index_unsigned(operation: Any, *rest: Any) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        span, index, *others = signature.args
        position = context.cast(builder, values[1], index, _unsigned(index))
        plain = signature.return_type(types.Array.copy(span), _unsigned(index), *others)
        return context.get_function(operation, plain)(builder, [values[0], position, *values[2:]])

    for index_kind in (types.Integer, types.BaseTuple):
        lower_builtin(operation, Span, index_kind, *rest)(lower)


_index_unsigned(operator.getitem)
_index_unsigned(operator.setitem, types.Any)


def numba_type(annotation: Any) -> Any:
    """The Numba type that an annotation stands for, or None if it leaves the type open."""
    if hasattr(annotation, "__metadata__"):
        _, dtype, ndim, *marks = get_args(annotation)
        return Span(from_dtype(np.dtype(dtype)), ndim, readonly="read-only" in marks)
    return _SCALARS.get(annotation) or getattr(annotation, "_numba_type_", None)
