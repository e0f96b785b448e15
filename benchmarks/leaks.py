"""Resident memory over many fits, each family in a process of its own: `python -m benchmarks.leaks [NAME...]`.

A cycle fits a fresh table on one thread or all, predicts, and has a second fit refused.
"""

import argparse
import gc
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
from sklearn.base import clone

import weald

MEMBERS = [
    ("forest", weald.RandomForestClassifier(3)),
    ("booster", weald.HistGradientBoostingClassifier(max_iter=3)),
]
FAMILIES = {
    "tree": weald.DecisionTreeClassifier(),
    "forest": weald.RandomForestClassifier(20, oob_score=True),
    "extra-trees": weald.ExtraTreesRegressor(10),
    "quantiles": weald.RandomForestQuantileRegressor(10),
    "isolation": weald.IsolationForest(n_estimators=20),
    "histogram": weald.HistGradientBoostingClassifier(max_iter=5, early_stopping=True),
    "classic": weald.GradientBoostingClassifier(n_estimators=5),
    "adaboost": weald.AdaBoostClassifier(n_estimators=5),
    "bagging": weald.BaggingClassifier(),
    "voting": weald.VotingClassifier(MEMBERS, voting="soft"),
    "stacking": weald.StackingClassifier(MEMBERS, cv=2),
    "auto": weald.AutoEnsembleClassifier(time_limit=0.03, cv=2),
}
WARM_UP = 100


def cycle(template, number):
    draw = np.random.default_rng(number)
    X = draw.normal(size=(draw.integers(500, 1500), 8))
    y = X[:, 0] * X[:, 1] > 0
    if number % 3 == 0:
        X = pd.DataFrame(X).assign(town=draw.choice(list("abcdef"), len(y))).rename(columns=str)
    model = clone(template)
    if "n_jobs" in model.get_params():
        model.set_params(n_jobs=[1, None][number % 2])
    model.fit(X, y).predict(X)
    model.predict(X[:1])
    with suppress(ValueError):
        model.fit(X, y, sample_weight=-np.ones(len(y)))


def resident_megabytes():
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def measure(name, n_fits):
    start, readings = time.perf_counter(), []
    for number in range(WARM_UP + n_fits + 1):
        if number >= WARM_UP and (number - WARM_UP) % (n_fits // 4) == 0:
            readings.append(resident_megabytes())
        cycle(FAMILIES[name], number)
    cells = "".join(f"{reading:9.1f}" for reading in readings)
    print(f"{name:12}{cells}{readings[-1] - readings[0]:+9.1f}{time.perf_counter() - start:9.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(FAMILIES))
    parser.add_argument("--fits", type=int, default=1000)
    parser.add_argument("--here", action="store_true", help="measure in this process")
    options = parser.parse_args()
    if not options.here:
        print(
            f"Resident MB after {WARM_UP} cycles and each further quarter of {options.fits}; growth; seconds"
        )
    for name in options.names or FAMILIES:
        if options.here:
            measure(name, options.fits)
        else:
            command = [sys.executable, "-W", "ignore", "-m", "benchmarks.leaks", name, "--here"]
            subprocess.run([*command, "--fits", str(options.fits)], check=True)


if __name__ == "__main__":
    main()
