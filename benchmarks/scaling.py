"""What ten times the rows cost weald."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.case import WEALD, Builder, Case, lazy
from benchmarks.forests import FORESTS

RATIO_HEADING = "all rows / a tenth"
TENTH, ALL = f"{WEALD}, a tenth of the rows", f"{WEALD}, all rows"


class OnATenth:
    """A model that fits on the first tenth of its rows, so that both sizes pose the same problem."""

    def __init__(self, build: Builder) -> None:
        self.model = build()

    def fit(self, X: np.ndarray, y: np.ndarray) -> None:
        self.model.fit(X[: len(y) // 10], y[: len(y) // 10])

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name)


def cases(threads: int) -> Iterator[Case]:
    for label, forest in FORESTS.items():
        build = lazy(WEALD, f"{forest}Classifier", random_state=0, n_jobs=threads)
        for n_rows in (200_000, 1_000_000):
            yield Case(
                f"{label}, {n_rows // 10:,} to {n_rows:,} rows",
                partial(datasets.synthetic, n_rows),
                {TENTH: partial(OnATenth, build), ALL: build},
                subject=TENTH,
            )
