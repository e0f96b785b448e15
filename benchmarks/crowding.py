"""Histogram boosting alone, and in two processes at once that each take every thread."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

from benchmarks import datasets
from benchmarks.boosting import boosters
from benchmarks.case import WEALD, Case, fit

TIME_ONLY = True
RATIO_HEADING = "two at once / one alone"
ALONE, TOGETHER = f"{WEALD}, alone", f"{WEALD}, two at once"
SIZES, FITS = (1_000, 30_000, 200_000), 5

load = cache(datasets.synthetic)


def fit_repeatedly(n_rows: int, threads: int) -> None:
    for _ in range(FITS):
        fit(boosters("Classifier", 100, threads)[WEALD](), load(n_rows))


def cases(threads: int) -> Iterator[Case]:
    # The warm-up run starts these and loads their tables.
    processes = [ProcessPoolExecutor(1, get_context("spawn")) for _ in range(2)]

    def run(n_rows: int, n_processes: int, _: None) -> None:
        for job in [process.submit(fit_repeatedly, n_rows, threads) for process in processes[:n_processes]]:
            job.result()

    for n_rows in SIZES:
        yield Case(
            f"{FITS} fits, synthetic {n_rows:,}",
            load=lambda: None,
            builders={ALONE: lambda: 1, TOGETHER: lambda: 2},
            job=partial(run, n_rows),
            quality=lambda *_: "",
            subject=ALONE,
        )
