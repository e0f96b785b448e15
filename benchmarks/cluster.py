"""Fits on a Dask cluster of single-threaded processes on this machine. `--memory` measures the client."""

import atexit
import logging
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from benchmarks import datasets
from benchmarks.boosting import boosters
from benchmarks.case import WEALD, Builder, Case, fit, lazy
from benchmarks.datasets import Split

RATIO_HEADING = "best of the others / weald"
LOCAL, VIA_SCHEDULER = "weald, local threads", "weald, through the scheduler"
ROWS_IN_A_FILE = 250_000


@cache
def start_cluster(n_workers: int) -> Any:
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    cluster = LocalCluster(n_workers=n_workers, threads_per_worker=1, **options)
    atexit.register(cluster.close)
    return cluster


@cache
def connect(n_workers: int, is_direct: bool) -> Any:
    from distributed import Client

    client = Client(start_cluster(n_workers), direct_to_workers=is_direct)
    atexit.register(client.close)
    return client


def on_cluster(build: Builder, n_workers: int, is_direct: bool = True) -> Builder:
    def build_with_client() -> Any:
        model = build()
        model.benchmark_client = connect(n_workers, is_direct)
        return model

    return build_with_client


def in_parquet(n_rows: int) -> Split:
    """The synthetic table in float32, written once. `X_train` lists the files, whose column `y` has the labels."""
    folder = Path(tempfile.gettempdir(), "weald-benchmarks", f"synthetic-{n_rows}")
    if not (folder / "test.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        data = datasets.synthetic(n_rows)
        for start in range(0, n_rows, ROWS_IN_A_FILE):
            rows = slice(start, start + ROWS_IN_A_FILE)
            _as_frame(data.X_train[rows], data.y_train[rows]).to_parquet(
                folder / f"train-{start:010}.parquet"
            )
        _as_frame(data.X_test, data.y_test).to_parquet(folder / "test.parquet")
    test = pd.read_parquet(folder / "test.parquet")
    files = sorted(map(str, folder.glob("train-*.parquet")))
    return Split(files, test.drop(columns="y"), np.empty(0), test["y"].to_numpy())


def _as_frame(X: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(X.astype(np.float32)).add_prefix("x").assign(y=y)


def fit_from_parquet(model: Any, data: Split) -> None:
    import dask.dataframe as dd

    with vars(model).pop("benchmark_client").as_current():
        # Otherwise Dask gives the lone column fewer partitions, which LightGBM and XGBoost refuse.
        frame = dd.read_parquet(data.X_train).persist()
        model.fit(frame.drop(columns="y"), frame["y"])


def fit_with_backend(model: Any, data: Split) -> None:
    if (client := vars(model).pop("benchmark_client", None)) is None:
        return fit(model, data)
    with joblib.parallel_config(backend="dask", client=client):
        return fit(model, data)


def accuracy(model: Any, data: Split) -> str:
    if hasattr(model, "get_booster"):
        predicted = model.get_booster().inplace_predict(data.X_test) > 0.5
    else:
        predicted = (model.to_local() if hasattr(model, "to_local") else model).predict(data.X_test)
    return f"{np.mean(predicted == data.y_test):.2%}"


def _dask_lightgbm(build: Builder) -> Any:
    return lazy("lightgbm", "DaskLGBMClassifier", **build().get_params())()


def _dask_xgboost(build: Builder) -> Any:
    from xgboost.collective import Config

    on_loopback = Config(tracker_host_ip="127.0.0.1")
    return lazy("xgboost.dask", "DaskXGBClassifier", coll_cfg=on_loopback, **build().get_params())()


def cases(threads: int) -> Iterator[Case]:
    forest = lazy(WEALD, "RandomForestClassifier", random_state=0, n_jobs=threads)
    for table, load in [
        ("flights", datasets.flights),
        ("synthetic 200,000", partial(datasets.synthetic, 200_000)),
    ]:
        builders = {WEALD: on_cluster(forest, threads), LOCAL: forest}
        yield Case(f"random forest, {table}", load, builders, fit_with_backend, accuracy)

    local = boosters("Classifier", 100, threads=1)
    builders = {
        WEALD: on_cluster(local[WEALD], threads),
        VIA_SCHEDULER: on_cluster(local[WEALD], threads, is_direct=False),
        # With quantized gradients, LightGBM 4.7 fails one of its own checks on Dask.
        "LightGBM": on_cluster(partial(_dask_lightgbm, local["LightGBM"]), threads),
        "XGBoost": on_cluster(partial(_dask_xgboost, local["XGBoost"]), threads),
    }
    for n_rows in (500_000, 5_000_000):
        yield Case(
            f"boosting, {n_rows:,} from Parquet",
            partial(in_parquet, n_rows),
            builders,
            fit_from_parquet,
            accuracy,
        )
