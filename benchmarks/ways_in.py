"""Fit and prediction through each kind of table, and from a Parquet file through the command line."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from benchmarks.case import SKLEARN, WEALD, Case, namesakes
from benchmarks.datasets import Split
from benchmarks.fitted import Family, batch, case_of, histogram_boosters, row_by_row, table
from benchmarks.forest_options import tree
from benchmarks.odd_tables import WAYS_IN, given_as, made_up

IN_SWEEP = TIME_ONLY = True
COMMAND_LINE = "from weald.cli import main; main()"
FIT_SCRIPT = """
import pickle, pandas as pd
from sklearn.ensemble import RandomForestClassifier
X = pd.read_parquet("train.parquet")
y = X.pop("y")
with open("model.pickle", "wb") as file:
    pickle.dump(RandomForestClassifier(n_estimators=20, n_jobs={threads}).fit(X, y), file)
"""
PREDICT_SCRIPT = """
import pickle, pandas as pd
with open("model.pickle", "rb") as file:
    model = pickle.load(file)
answers = pd.DataFrame(model.predict_proba(pd.read_parquet("test.parquet")), columns=["y_0", "y_1"])
answers.assign(y=model.classes_[answers.to_numpy().argmax(axis=1)]).to_parquet("answers.parquet")
"""


@cache
def folder_of_files() -> tempfile.TemporaryDirectory:
    folder, data = tempfile.TemporaryDirectory(), made_up(550_000, 20)
    frame = WAYS_IN["pandas"](data.X_train)
    frame[:50_000].assign(y=data.y_train[:50_000]).to_parquet(Path(folder.name, "train.parquet"))
    frame[50_000:].to_parquet(Path(folder.name, "test.parquet"))
    return folder


def run_python(arguments: list[str], _: Split) -> None:
    subprocess.run(
        [sys.executable, "-c", *arguments], cwd=folder_of_files().name, check=True, capture_output=True
    )


def command_cases(threads: int) -> Iterator[Case]:
    """Whole processes, imports included."""
    settings = f"--model random-forest --set n_estimators=20 --set n_jobs={threads} --holdout 0"
    fits = {
        WEALD: [COMMAND_LINE, *f"fit train.parquet --target y --out model.weald {settings}".split()],
        SKLEARN: [FIT_SCRIPT.format(threads=threads)],
    }
    predictions = {
        WEALD: [COMMAND_LINE, "predict", "model.weald", "test.parquet", "--out", "answers.parquet"],
        SKLEARN: [PREDICT_SCRIPT],
    }
    case = partial(Case, load=partial(made_up, 10, 2), quality=lambda library, data: "")
    libraries = {library: partial(str, library) for library in fits}

    def fit(library: str, data: Split) -> None:
        run_python(fits[library], data)

    def predict(library: str, data: Split) -> None:
        run_python(predictions[library], data)

    yield case("Parquet: fit 50,000 rows", builders=libraries, job=fit, prepare=lambda *_: folder_of_files())
    yield case("Parquet: predict 500,000 rows", builders=libraries, job=predict, prepare=fit)


def cases(threads: int) -> Iterator[Case]:
    forest = namesakes("RandomForestClassifier", n_estimators=10, n_jobs=threads)
    booster = histogram_boosters("Classifier", 20, threads)
    for way_in in WAYS_IN:
        load = table(given_as(way_in, partial(made_up, 20_000, 20)))
        yield Case(f"{way_in}, forest: fit", load, forest)
        # One tree does the least work on a row, so reading the row counts the most.
        lone = Family(f"{way_in}, tree", load, tree("DecisionTreeClassifier"))
        yield case_of(lone, batch("predict"))
        if way_in in ("int16", "pandas", "Polars"):
            yield Case(f"{way_in}, booster: fit", load, booster)
            yield case_of(Family(f"{way_in}, booster", load, booster), batch("predict_proba"))
        if way_in in ("pandas", "Polars"):
            yield case_of(lone, row_by_row("predict"))
    for way_in in ("pandas", "Polars"):
        load = table(given_as(way_in, partial(made_up, 200, 20_000)))
        wide = Family(f"{way_in}, 20,000 columns, forest", load, forest)
        yield Case(f"{wide.name}: fit", load, forest)
        yield from (case_of(wide, task) for task in (batch("predict"), row_by_row("predict", 3)))
    yield from command_cases(threads)
