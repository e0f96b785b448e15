"""The one decorator that compiles Python for the machine."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, cast

from llvmlite import binding, ir
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from weald.runtime.arrays import numba_type
from weald.runtime.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Without reference counts, slices and calls are free. The price is that a kernel cannot allocate.
_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock._lock.acquire,
        after_in_parent=global_compiler_lock._lock.release,
        after_in_child=global_compiler_lock._lock._at_fork_reinit,
    )


def kernel(function: Function) -> Function:
    """Compile on first use, for the annotated types only. The result is cached on disk and frees the GIL."""
    dispatcher = _Annotated(
        function, targetoptions={**_OPTIONS, "nogil": True}, pipeline_class=_KernelCompiler
    )
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """A piece of a kernel: compiled into each caller, and not callable from Python."""
    options = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
    return cast(Function, _Piece(function, targetoptions=options, pipeline_class=_PieceCompiler))


def address_of(routine: Callable[..., None]) -> int:
    """Compile a kernel that returns nothing, and say where `run` finds it.

    A kernel reached by address stays out of its caller's code. So an option is compiled only for the users
    who choose it, and its caller only once for all options.
    """
    return cast(_Annotated, routine).address


@intrinsic
def _run(typing_context: Any, address: Any, argument: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        convention = context.call_conv
        function_type = convention.get_function_type(types.none, [argument])
        function = builder.inttoptr(values[0], function_type.as_pointer())
        status, _ = convention.call_function(builder, function, types.none, [argument], values[1:])
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, argument), generate


run: Callable[[int, Any], None] = _run
"""`run(address, argument)` calls the kernel at an `address_of`."""


class _Annotated(CPUDispatcher):
    """Converts arguments to the annotated types, where Numba would compile again for each variation."""

    @cached_property
    def _declared(self) -> tuple[Any, ...]:
        parameters = inspect.signature(self.py_func, eval_str=True).parameters.values()
        return tuple(numba_type(parameter.annotation) for parameter in parameters)

    @cached_property
    def address(self) -> int:
        self.compile(self._declared)
        result = self.overloads[self._declared]
        return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        _, arguments = self._compiler.fold_argument_types(arguments, keywords)
        pairs = zip(self._declared, arguments, strict=True)
        return super().get_call_template(
            [declared or types.unliteral(given) for declared, given in pairs], {}
        )

    def _compile_for_args(self, *arguments: Any) -> Any:
        if None in self._declared:
            return super()._compile_for_args(*arguments)
        with global_compiler_lock:
            if self._can_compile:
                self.compile(self._declared)
                self.disable_compile()
        return self

    def compile(self, signature: Any) -> Any:
        known = self.overloads.get(tuple(signature))
        return known.entry_point if known else super().compile(signature)


class _Piece(_Annotated):
    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.py_func.__name__} is inlined into kernels, and cannot be called from Python.")

    def add_overload(self, result: Any) -> None:
        # With no entry point from Python, callers need some other name to find the code by.
        named = result._replace(entry_point=object())
        self.targetctx.insert_user_function(named.entry_point, named.fndesc, [named.library])
        self.overloads[named.signature.args] = named


class _KernelLibrary(JITCodeLibrary):
    """Optimises once, where Numba does three times, and leaves loops as they are written.

    Most loops here are short, so unrolling them only adds branches to mispredict. Vectors are `lanes`.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = binding.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
        tuning.loop_interleaving = False
        passes = binding.create_pass_builder(self._codegen._tm, tuning)
        passes.getModulePassManager().run(self._final_module, passes)


class _PieceLibrary(_KernelLibrary):
    """Code that is only ever linked into a caller, so that optimising and assembling it alone is wasted."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _KernelCompiler(Compiler):
    def __init__(self, typing_context: Any, context: Any, library: Any, *rest: Any) -> None:
        library = _KernelLibrary(context.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing_context, context, library, *rest)


class _PieceCompiler(Compiler):
    def __init__(self, typing_context: Any, context: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing_context, context, _PieceLibrary(context.codegen(), "piece"), *rest)
        self.state.flags.no_compile = True
