"""A small script from launch to exit: with scikit-learn, on weald's first run ever, and on later runs."""

import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from tempfile import TemporaryDirectory

from benchmarks.case import MODULES, SKLEARN, WEALD, Case

TIME_ONLY = True
COLD, WARM = f"{WEALD}, empty cache", f"{WEALD}, warm cache"
SOURCE = """
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from {module} import {name}

X_train, X_test, y_train, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
model = {name}(random_state=0)
if "n_jobs" in model.get_params():
    model.set_params(n_jobs={threads})
print(model.fit(X_train, y_train).score(X_test, y_test))
"""


@dataclass
class Script:
    name: str
    library: str
    threads: int
    cache: TemporaryDirectory
    accuracy: float | None = None

    def run(self) -> None:
        source = SOURCE.format(module=MODULES[self.library], name=self.name, threads=self.threads)
        environment = os.environ | {"NUMBA_CACHE_DIR": self.cache.name}
        self.accuracy = float(subprocess.check_output([sys.executable, "-c", source], env=environment))


def cases(threads: int) -> Iterator[Case]:
    for name in ("RandomForestClassifier", "HistGradientBoostingClassifier", "GradientBoostingClassifier"):
        yield case_of(name, threads)


def case_of(name: str, threads: int) -> Case:
    kept = TemporaryDirectory()
    return Case(
        f"fit and score a {name} on 569 rows",
        load=lambda: None,
        builders={
            COLD: lambda: Script(name, WEALD, threads, TemporaryDirectory()),
            WARM: lambda: Script(name, WEALD, threads, kept),  # the warm-up run fills it
            SKLEARN: lambda: Script(name, SKLEARN, threads, kept),
        },
        job=lambda script, _: script.run(),
        quality=lambda script, _: f"{script.accuracy:.2%}",
        subject=WARM,
    )
