"""Named arrays and numbers that travel to kernels together, as one pointer."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any, ClassVar, dataclass_transform, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    unbox,
)
from numba.np.arrayobj import populate_array
from numba.np.numpy_support import as_dtype

from weald.runtime.arrays import Span, numba_type
from weald.runtime.instructions import instruction

_SLOT = ir.IntType(64)


class StructType(types.Type):
    """A pointer to 8-byte slots: one for a number or struct, and for an array its address and shape."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.fields, self.slots, self.n_slots = fields, {}, 0
        for field, kind in fields.items():
            self.slots[field] = self.n_slots
            self.n_slots += 1 + (kind.ndim if isinstance(kind, Span) else 0)
        super().__init__(f"{name}_{hashlib.sha256(repr(fields).encode()).hexdigest()[:8]}")


@dataclass_transform(kw_only_default=True)
class Struct:
    """Subclass it and annotate the fields: `int`, `float`, `bool`, arrays or other structs.

    Python may set any field between calls. A kernel may set the numbers and write into the arrays. A field
    that is not given is zero or empty; say so to mypy with a default such as `0` or `EMPTY`.
    """

    _numba_type_: ClassVar[StructType]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        fields = {name: numba_type(hint) for name, hint in hints.items() if not name.startswith("_")}
        cls._numba_type_ = layout = StructType(cls.__name__, fields)
        defaults = {name: vars(cls).get(name) for name in fields}
        cls._defaults = {name: value for name, value in defaults.items() if value}
        for name, kind in fields.items():
            setattr(cls, name, _Field(name, kind, layout.slots[name]))

    _defaults: ClassVar[dict[str, Any]]

    def __init__(self, **fields: Any) -> None:
        slots = np.zeros(self._numba_type_.n_slots, np.int64)
        # Python sets a cell of a memoryview several times faster than one of an array.
        self._integers: Any = slots.data
        self._floats: Any = slots.view(np.float64).data
        self._address = slots.ctypes.data
        self._held: dict[str, Any] = {}
        if unknown := fields.keys() - self._numba_type_.fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {unknown.pop()!r}.")
        for name, value in (self._defaults | fields).items():
            if value is not EMPTY:
                setattr(self, name, value)

    def __reduce__(self) -> Any:
        raise TypeError(f"{type(self).__name__} holds addresses, which mean nothing in another process.")


EMPTY: Any = None


def at_address(kind: type[Struct]) -> Callable[[int], Any]:
    """A kernel's way from a struct's `_address` to the struct. Numba takes a number a third of a microsecond sooner."""
    return instruction(lambda address: kind._numba_type_)(
        lambda call, address: call.builder.inttoptr(address, _SLOT.as_pointer())
    )


class _Field:
    """How Python reads and writes one field."""

    def __init__(self, name: str, kind: Any, slot: int) -> None:
        self.name, self.kind, self.slot = name, kind, slot
        self.dtype = as_dtype(kind.dtype) if isinstance(kind, Span) else None
        self.is_float, self.is_struct = kind == types.float64, isinstance(kind, StructType)

    def __get__(self, struct: Struct, owner: type) -> Any:
        if self.dtype is not None or self.is_struct:
            return struct._held.get(self.name)
        return (struct._floats if self.is_float else struct._integers)[self.slot]

    def __set__(self, struct: Struct, value: Any) -> None:
        integers, slot = struct._integers, self.slot
        if self.dtype is not None:
            if value.dtype != self.dtype or value.ndim != self.kind.ndim or not value.flags.c_contiguous:
                raise TypeError(f"{self.name} must be a contiguous {self.kind}, not {value!r}.")
            integers[slot], struct._held[self.name] = value.ctypes.data, value
            for length in value.shape:
                slot += 1
                integers[slot] = length
        elif self.is_struct:
            integers[slot], struct._held[self.name] = value._address, value
        elif self.is_float:
            struct._floats[slot] = float(value)
        else:
            integers[slot] = int(value)


@register_model(StructType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, struct_type: StructType) -> None:
        super().__init__(manager, struct_type, _SLOT.as_pointer())


@unbox(StructType)
def _unbox(struct_type: StructType, struct: Any, context: Any) -> NativeValue:
    address = context.pyapi.object_getattr_string(struct, "_address")
    pointer = context.builder.bitcast(context.pyapi.long_as_voidptr(address), _SLOT.as_pointer())
    context.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _Attributes(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> Any:
        return struct_type.fields.get(name)


def _slot(builder: ir.IRBuilder, struct: Any, slot: int, value_type: ir.Type) -> Any:
    return builder.bitcast(builder.gep(struct, [_SLOT(slot)], inbounds=True), value_type.as_pointer())


@lower_getattr_generic(StructType)
def _get(context: Any, builder: ir.IRBuilder, struct_type: StructType, struct: Any, name: str) -> Any:
    kind, slot = struct_type.fields[name], struct_type.slots[name]

    def load_constant(offset: int, value_type: ir.Type) -> Any:
        value = builder.load(_slot(builder, struct, slot + offset, value_type))
        # No kernel changes these slots, so LLVM may keep them in registers across stores to the arrays.
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    if isinstance(kind, StructType):
        return load_constant(0, _SLOT.as_pointer())
    if kind == types.boolean:
        return builder.trunc(builder.load(_slot(builder, struct, slot, _SLOT)), ir.IntType(1))
    if not isinstance(kind, Span):
        return builder.load(_slot(builder, struct, slot, context.get_value_type(kind)))
    cell = context.get_data_type(kind.dtype)
    shape = [load_constant(1 + axis, _SLOT) for axis in range(kind.ndim)]
    strides = [_SLOT(context.get_abi_sizeof(cell))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(kind)(context, builder)
    populate_array(array, load_constant(0, cell.as_pointer()), shape, strides, strides[-1], meminfo=None)
    return array._getvalue()


@lower_setattr_generic(StructType)
def _set(context: Any, builder: ir.IRBuilder, signature: Any, values: Any, name: str) -> None:
    struct_type, given = signature.args
    kind = struct_type.fields[name]
    if isinstance(kind, Span | StructType):
        raise TypeError(f"A kernel cannot replace the field {name!r}.")
    stored = types.int64 if kind == types.boolean else kind
    value = context.cast(builder, values[1], given, stored)
    builder.store(value, _slot(builder, values[0], struct_type.slots[name], value.type))
