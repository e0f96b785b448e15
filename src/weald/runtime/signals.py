"""Let Ctrl-C into a kernel that cannot return to Python for a while."""

from __future__ import annotations

from llvmlite import ir
from numba import types
from numba.core import cgutils

from weald.runtime.instructions import Call, instruction


@instruction(lambda: types.none)
def check_signals(call: Call) -> None:
    """Run Python's signal handlers, and leave the kernel if one raises. Takes the GIL, so call it rarely."""
    builder, python = call.builder, call.context.get_python_api(call.builder)
    function_type = ir.FunctionType(ir.IntType(32), [])
    held = python.gil_ensure()
    status = builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, "PyErr_CheckSignals"), []
    )
    python.gil_release(held)
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, status)):
        call.context.call_conv.return_exc(builder)
