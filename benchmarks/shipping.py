"""What shipping a model costs: its file, a server's memory, the wait for a first prediction, and ONNX.

    python -m benchmarks.shipping FOLDER files workers start onnx

Models are fitted once and kept in FOLDER, which needs about 3 GB. `workers` needs Linux.
"""

import argparse
import os
import pickle
import re
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import weald
from benchmarks import datasets
from benchmarks.case import SKLEARN, WEALD, namesakes

THREADS, N_WORKERS = 2, 4
CLASSIFIER, REGRESSOR = "RandomForestClassifier", "RandomForestRegressor"
MODELS = {
    "flights": (datasets.flights, CLASSIFIER, {}),
    "diamonds": (datasets.diamonds, REGRESSOR, {}),
    "10 classes": (partial(datasets.synthetic, 20_000, 10), CLASSIFIER, {}),
    "flights, leaves of 5": (datasets.flights, CLASSIFIER, {"min_samples_leaf": 5}),
    "diamonds, leaves of 5": (datasets.diamonds, REGRESSOR, {"min_samples_leaf": 5}),
    "flights, boosted": (datasets.flights, "HistGradientBoostingClassifier", {"early_stopping": False}),
}
WORKER = """
import sys, time
import numpy as np, weald
rows, start = np.load(sys.argv[2])[: int(sys.argv[3])], time.perf_counter()
if sys.argv[4] != "no model":
    model = weald.load(sys.argv[1], mmap=sys.argv[4] == "mmap=True")
    model.predict_proba(rows)
print(time.perf_counter() - start, flush=True)
sys.stdin.read()
"""


def kept(folder: Path, name: str, library: str = WEALD) -> Path:
    """The file of a model of 100 trees, with its test rows beside it."""
    path = folder / f"{name}.{'weald' if library == WEALD else 'pickle'}"
    if not path.exists():
        load, estimator, settings = MODELS[name]
        data = load()
        model = namesakes(estimator, n_jobs=THREADS, **settings)[library]().fit(data.X_train, data.y_train)
        np.save(path.with_suffix(".npy"), data.X_test)
        weald.save(model, path) if library == WEALD else path.write_bytes(pickle.dumps(model, protocol=5))
    return path


def seconds(job: Callable[[], object], repeats: int = 3) -> float:
    job()
    return statistics.median(timeit.repeat(job, number=1, repeat=repeats))


def unpickle(path: Path) -> object:
    with path.open("rb") as file:
        return pickle.load(file)


def start_worker(path: Path, n_rows: int, mode: str, **environment: str) -> subprocess.Popen:
    command = [sys.executable, "-c", WORKER, path, path.with_suffix(".npy"), str(n_rows), mode]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | environment
    )


def files(folder: Path) -> None:
    print(
        "| forest | file | scikit-learn's pickle | share | load | with mmap | unpickle |\n" + "|---" * 7 + "|"
    )
    for name in [name for name in MODELS if "boosted" not in name]:
        ours, theirs = kept(folder, name), kept(folder, name, SKLEARN)
        size, their_size = ours.stat().st_size / 1e6, theirs.stat().st_size / 1e6
        jobs = partial(weald.load, ours), partial(weald.load, ours, mmap=True), partial(unpickle, theirs)
        times = " | ".join(f"{1000 * seconds(job):.0f} ms" for job in jobs)
        print(f"| {name} | {size:.1f} MB | {their_size:.1f} MB | {size / their_size:.3f} | {times} |")


def workers(folder: Path) -> None:
    # Compiling takes memory too, so one worker goes ahead and does it.
    start_worker(kept(folder, "flights"), 10_000, "mmap=True").communicate()
    print(f"| each of {N_WORKERS} workers | private memory |\n|---|---|")
    for mode in ("no model", "mmap=False", "mmap=True"):
        running = [start_worker(kept(folder, "flights"), 10_000, mode) for _ in range(N_WORKERS)]
        for worker in running:
            worker.stdout.readline()
        reports = "".join(Path(f"/proc/{worker.pid}/smaps_rollup").read_text() for worker in running)
        kibibytes = sum(map(int, re.findall(r"Private_(?:Clean|Dirty): +(\d+)", reports)))
        print(f"| {mode} | {kibibytes * 1024 / N_WORKERS / 1e6:.0f} MB |")
        for worker in running:
            worker.communicate()


def start(folder: Path) -> None:
    """A cache that holds no kernel for this processor is as good as empty."""
    cache = {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", "import weald; weald.warm_up()"], env=os.environ | cache, check=True
    )
    print(f"warm_up: {time.perf_counter() - began:.0f} s\n")
    print("| load and predict one row | warmed up | nothing cached, nothing writable |\n|---|---|---|")
    for name in ("flights, boosted", "flights"):
        waits = [
            [
                float(start_worker(kept(folder, name), 1, "mmap=True", **each).communicate()[0])
                for _ in range(3)
            ]
            for each in (cache, {"NUMBA_CACHE_DIR": os.devnull})
        ]
        print(f"| {name} |", *(f"{statistics.median(wait):.2f} s |" for wait in waits))


def onnx(folder: Path) -> None:
    import onnxruntime

    print("| model | export | graph | rows | other labels | largest difference |\n" + "|---" * 6 + "|")
    for name in ("flights, boosted", "flights, leaves of 5", "10 classes"):
        model, X = weald.load(path := kept(folder, name)), np.load(path.with_suffix(".npy"))
        began = time.perf_counter()
        graph = weald.to_onnx(model).SerializeToString()
        took = time.perf_counter() - began
        labels, chances = onnxruntime.InferenceSession(graph).run(None, {"X": X})
        n_wrong, gap = (
            np.count_nonzero(labels != model.predict(X)),
            np.abs(chances - model.predict_proba(X)).max(),
        )
        print(f"| {name} | {took:.2f} s | {len(graph) / 1e6:.1f} MB | {len(X):,} | {n_wrong} | {gap:.0e} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (files, workers, start, onnx)}
    parser = argparse.ArgumentParser("python -m benchmarks.shipping", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="+", choices=parts)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for part in arguments.parts:
        parts[part](arguments.folder)
        print()
