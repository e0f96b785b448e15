"""Cases that ask something of a fitted model. Each library's model is fitted once, for all its cases."""

import pickle
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from benchmarks.boosting import boosters
from benchmarks.case import WEALD, Builder, Case
from benchmarks.datasets import Split

Job = Callable[[Any, Split], object]
N_LONE_ROWS = 50


class Family:
    """One kind of model in each library, and the table that it learns from."""

    def __init__(self, name: str, load: Callable[[], Split], builders: dict[str, Builder]) -> None:
        self.name, self.load, self.builders = name, load, builders
        self._models: dict[str, Any] = {}

    def fit(self, library: str) -> Any:
        data = self.load()
        return self.builders[library]().fit(data.X_train, data.y_train)

    def model(self, library: str) -> Any:
        """weald's is a new copy each time, so that no repeat finds what an earlier one worked out and kept."""
        if library not in self._models:
            self._models[library] = self.fit(library)
        return (
            pickle.loads(pickle.dumps(self._models[library])) if library == WEALD else self._models[library]
        )


class Task(NamedTuple):
    """`others` has the job of each library that spells it differently, or None where it has no such method."""

    name: str
    job: Job
    others: dict[str, Job | None] = {}  # noqa: RUF012


def case_of(family: Family, task: Task) -> Case:
    def build(library: str) -> Callable[[Split], object]:
        return partial(task.others.get(library) or task.job, family.model(library))

    libraries = [library for library in family.builders if task.others.get(library, task.job)]
    return Case(
        f"{family.name}: {task.name}",
        family.load,
        {library: partial(build, library) for library in libraries},
        job=lambda ask, data: ask(data),
        quality=lambda ask, data: "",
    )


def batch(method: str, **others: Job | None) -> Task:
    return Task(method, lambda model, data: getattr(model, method)(data.X_test), others)


def row_by_row(method: str, n_rows: int = N_LONE_ROWS) -> Task:
    def job(model: Any, data: Split) -> None:
        for row in range(n_rows):
            getattr(model, method)(data.X_test[row : row + 1])

    return Task(f"{method}, {n_rows} x 1 row", job)


def staged(method: str) -> Task:
    def job(model: Any, data: Split) -> None:
        for _ in getattr(model, f"staged_{method}")(data.X_test):
            pass

    return Task(f"staged_{method}", job, dict.fromkeys(["LightGBM", "XGBoost"]))


def attribute(name: str, **others: Job | None) -> Task:
    return Task(name, lambda model, data: getattr(model, name), others)


def histogram_boosters(task: str, rounds: int, threads: int) -> dict[str, Builder]:
    """How LightGBM rounds its gradients makes no difference to a fitted model's speed."""
    return {name: build for name, build in boosters(task, rounds, threads).items() if "quantized" not in name}


def table(load: Callable[..., Split], *arguments: Any) -> Callable[[], Split]:
    """Made once, when first needed."""
    return cache(partial(load, *arguments))
