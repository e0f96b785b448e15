"""Time and peak memory of a case's job."""

import ctypes
import gc
import importlib
import logging
import re
import statistics
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks.case import WEALD, Case, Result
from benchmarks.datasets import Split

SECONDS_PER_LIBRARY = 2.0
MIN_REPEATS, MAX_REPEATS = 3, 31
WARM_UP_ROWS = 500
FAILED = "failed"


class FellBack(Exception):
    """scikit-learn-intelex handed the work to scikit-learn."""


class _RaiseOnFallback(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if "fallback to original" in record.getMessage():
            raise FellBack


@contextmanager
def level_field(threads: int) -> Iterator[None]:
    """Limit the OpenMP and BLAS pools loaded so far, and refuse a fallback, which intelex only logs."""
    logger = logging.getLogger("sklearnex")
    logger.setLevel(logging.INFO)
    logger.handlers = [_RaiseOnFallback()]
    with threadpool_limits(threads):
        yield


def _no_result(error: Exception) -> Result:
    """One library's failure costs one cell, not the rest of the suite."""
    if isinstance(error, FellBack):
        return Result(None, "falls back to scikit-learn")
    traceback.print_exception(error)
    return Result(None, FAILED)


def wait_until_idle() -> None:
    """OpenMP and TBB workers spin after their job ends, and would take a core from the next library."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def _runs(case: Case, library: str, data: Split, threads: int) -> Iterator[tuple[float, Any]]:
    """Do the job again and again, yielding the seconds it took and the model."""
    model = case.builders[library]()
    if case.prepare:
        with level_field(threads):
            case.prepare(model, data)
    while True:
        with level_field(threads):
            wait_until_idle()
            start = time.perf_counter()
            case.job(model, data)
            seconds = time.perf_counter() - start
        yield seconds, model
        if not case.prepare:
            model = case.builders[library]()


def _enough(times: list[float], repeats: int | None) -> bool:
    if repeats:
        return len(times) >= repeats
    if len(times) < MIN_REPEATS:
        return sum(times) > 5 * SECONDS_PER_LIBRARY
    return sum(times) > SECONDS_PER_LIBRARY or len(times) >= MAX_REPEATS


def median_seconds(case: Case, threads: int, repeats: int | None) -> dict[str, Result]:
    """The libraries take turns, so that a drift in the machine's speed touches them alike."""
    data = case.load()
    results, runs, times = {}, {}, {}
    for library in case.builders:
        run = _runs(case, library, data, threads)
        try:
            seconds, model = next(run)
            results[library] = Result(None, case.quality(model, data))
        except Exception as error:
            results[library] = _no_result(error)
            continue
        runs[library] = run
        # The first run is a warm-up, at full size so that it compiles the right kernels.
        # A slow peer has nothing to compile, so its first run counts.
        counts = not library.startswith(WEALD) and seconds > SECONDS_PER_LIBRARY
        times[library] = [seconds] if counts else []
    while waiting := [library for library in runs if not _enough(times[library], repeats)]:
        for library in waiting:
            times[library].append(next(runs[library])[0])
    for library, seconds in times.items():
        results[library] = results[library]._replace(amount=statistics.median(seconds))
    return results


def peak_bytes(suite: str, case: Case, threads: int) -> dict[str, Result]:
    """Peak resident memory above the level just before the job, each library in a fresh process."""
    results = {}
    for library in case.builders:
        # The first process fills the kernel cache, or the compiler's memory would count.
        for _ in range(2 if library.startswith(WEALD) else 1):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                results[library] = process.submit(_peak_here, suite, case.name, library, threads).result()
    return results


def _peak_here(suite: str, name: str, library: str, threads: int) -> Result:
    # Cases hold closures, which do not pickle, so the new process finds its case by name.
    case = next(case for case in importlib.import_module(suite).cases(threads) if case.name == name)
    data = case.load()
    try:
        next(_runs(case, library, Split(*(part[:WARM_UP_ROWS] for part in data)), threads))
        model = case.builders[library]()
        with level_field(threads):
            if case.prepare:
                case.prepare(model, data)
            before = _reset_peak()
            case.job(model, data)
            return Result(_peak() - before, case.quality(model, data))
    except Exception as error:
        return _no_result(error)


def _reset_peak() -> int:
    """Hand freed memory back, so that the job cannot reuse it unseen, and restart Linux's high-water mark."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _peak()


def _peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])
