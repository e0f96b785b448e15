"""The time that is left. It stands still while kernels compile, and Ctrl-C ends it."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event


class _Compiling(event.Listener):
    """Numba compiles under one lock, so its events nest and never overlap."""

    def __init__(self) -> None:
        self._depth, self._spent, self._stopped_at = 0, 0.0, math.inf

    def on_start(self, _: Any) -> None:
        self._depth, self._stopped_at = self._depth + 1, self.now()

    def on_end(self, _: Any) -> None:
        self._depth -= 1
        if not self._depth:
            self._spent, self._stopped_at = time.perf_counter() - self._stopped_at, math.inf

    def now(self) -> float:
        """In seconds, without those spent compiling."""
        return min(self._stopped_at, time.perf_counter() - self._spent)


event.register("numba:compile", _compiling := _Compiling())
now = _compiling.now


class Clock:
    """Runs out after `seconds`, or when the clock that it lies `within` does."""

    def __init__(self, seconds: float = math.inf, within: Clock | None = None) -> None:
        self._end, self._within = now() + seconds, within
        self.is_interrupted = False

    def left(self) -> float:
        own = 0.0 if self.is_interrupted else max(self._end - now(), 0.0)
        return own if self._within is None else min(own, self._within.left())

    def __reduce__(self) -> tuple[Any, ...]:
        # Another machine counts its time from another start.
        return Clock, (self.left(),)

    @contextmanager
    def ended_by_ctrl_c(self) -> Iterator[None]:
        """The first Ctrl-C only ends the time, so that members keep what they have learnt. A second one raises."""

        def interrupt(*_: Any) -> None:
            self.is_interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
