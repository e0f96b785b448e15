"""Share out steps of a few microseconds, which is less than it takes to wake a thread.

Helpers wait for work inside a kernel. The leader posts a part for each, does its own, and then takes back
any part that its helper has not begun. So a helper that has lost its core to another process holds nobody
up, as it would at a barrier, and the work is the same with any number of helpers, or none.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types

from weald.runtime.arrays import Ints, ReadOnly
from weald.runtime.instructions import INT, Call, instruction
from weald.runtime.kernel import inline, kernel, run
from weald.runtime.pool import Cancelled, Team, run_team
from weald.runtime.struct import Struct

Result = TypeVar("Result")

# Each helper has a mailbox, two cache lines from the next.
_MAILBOX = 16
_STATE, _ROUTINE, _PART = range(3)
_IDLE, _POSTED, _TAKEN = range(3)
# A waiting thread spins for some 20 microseconds, then offers its core to others, and at last sleeps.
_SPINS, _YIELDS = 1_000, 5_000


class Crew(Struct):
    size: int
    mailboxes: Ints
    stop_flag: Ints
    yield_core: int
    sleep: int
    shortest_sleep: int

    @classmethod
    def of(cls, size: int) -> Crew:
        if sys.platform == "win32":
            yield_core, sleep, shortest = (
                ctypes.windll.kernel32.SwitchToThread,
                ctypes.windll.kernel32.Sleep,
                1,
            )
        else:
            library = ctypes.CDLL(None)
            yield_core, sleep, shortest = library.sched_yield, library.usleep, 50
        return cls(
            size=size,
            mailboxes=np.zeros(size * _MAILBOX, np.int64),
            stop_flag=np.zeros(1, np.int64),
            yield_core=ctypes.cast(yield_core, ctypes.c_void_p).value or 0,
            sleep=ctypes.cast(sleep, ctypes.c_void_p).value or 0,
            shortest_sleep=shortest,
        )

    def lead(self, work: Callable[[], Result]) -> Result:
        """Call `work()` while the pool's free threads stand by to help with whatever it shares."""
        results: list[Result] = []
        self.stop_flag[0] = 0

        def play(team: Team, rank: int) -> None:
            try:
                if rank:
                    _serve(self, rank * _MAILBOX)
                else:
                    results.append(work())
            finally:
                self.stop_flag[0] = 1

        if self.size > 1:
            _serve.compile(_serve._declared)  # type: ignore[attr-defined]
        run_team(play, self.size)
        self.stop_flag[0] = 0
        return results[0]


def addresses_of(parts: Sequence[Struct]) -> Ints:
    """Parts as `share` takes them. The caller keeps the structs alive."""
    return np.array([part._address for part in parts], np.int64)


@kernel
def share(crew: Crew, routine: int, parts: ReadOnly[Ints]) -> None:
    """Run the kernel at an `address_of` once on each part. There are no more parts than the crew's size."""
    mail = crew.mailboxes
    for number in range(1, len(parts)):
        box = number * _MAILBOX
        mail[box + _ROUTINE], mail[box + _PART] = routine, parts[number]
        _publish(mail, box + _STATE, _POSTED)
    run(routine, parts[0])
    for number in range(1, len(parts)):
        _take_if_posted(mail, number * _MAILBOX)
    for number in range(1, len(parts)):
        waited = 0
        while _observe(mail, number * _MAILBOX + _STATE) != _IDLE:
            if _observe(crew.stop_flag, 0):
                raise Cancelled
            waited = _wait(crew, waited)


@kernel
def _serve(crew: Crew, box: int) -> None:
    waited = 0
    while not _observe(crew.stop_flag, 0):
        waited = 0 if _take_if_posted(crew.mailboxes, box) else _wait(crew, waited)


@inline
def _take_if_posted(mail: Ints, box: int) -> bool:
    if _observe(mail, box + _STATE) != _POSTED or not _exchange(mail, box + _STATE, _POSTED, _TAKEN):
        return False
    run(mail[box + _ROUTINE], mail[box + _PART])
    _publish(mail, box + _STATE, _IDLE)
    return True


@inline
def _wait(crew: Crew, waited: int) -> int:
    if waited < _SPINS:
        _pause()
    else:
        call_c_function(crew.yield_core if waited < _SPINS + _YIELDS else crew.sleep, crew.shortest_sleep)
    return waited + 1


@instruction(lambda array, index: types.int64)
def _observe(call: Call, array: Any, index: Any) -> Any:
    return call.builder.load_atomic(call.pointer(array, index), "acquire", 8)


@instruction(lambda array, index, value: types.none)
def _publish(call: Call, array: Any, index: Any, value: Any) -> None:
    call.builder.store_atomic(value, call.pointer(array, index), "release", 8)


@instruction(lambda array, index, expected, value: types.boolean)
def _exchange(call: Call, array: Any, index: Any, expected: Any, value: Any) -> Any:
    outcome = call.builder.cmpxchg(call.pointer(array, index), expected, value, "acquire", "acquire")
    return call.builder.extract_value(outcome, 1)


@instruction(lambda: types.none)
def _pause(call: Call) -> None:
    triple = call.context.codegen().magic_tuple()[0]
    if triple.startswith("x86"):
        call.llvm("x86.sse2.pause", ir.VoidType())
    elif triple.startswith(("aarch64", "arm64")):
        call.llvm("aarch64.isb", ir.VoidType(), ir.IntType(32)(15))


@instruction(lambda address, argument: types.none)
def call_c_function(call: Call, address: Any, argument: Any) -> None:
    function = call.builder.inttoptr(address, ir.FunctionType(ir.VoidType(), [INT]).as_pointer())
    call.builder.call(function, [argument])
