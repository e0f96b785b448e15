"""Prediction of probabilities or numbers, by boosters of 100 trees of 31 leaves and by fully grown forests.

Each peer gets its rows already in the type and layout that suit it best. weald gets them as they are.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import root_mean_squared_error

from benchmarks import datasets
from benchmarks.boosting import boosters
from benchmarks.case import INTELEX, WEALD, Case, lazy, namesakes
from benchmarks.datasets import Split

TIME_ONLY = True
BOOSTER, FOREST = "booster", "forest"
ROWS_AND_CALLS = [(1, 1_000), (10, 1_000), (1_000, 10), (10_000, 1), (60_000, 1)]


class Problem(NamedTuple):
    name: str
    load: Callable[[], Split]
    task: str
    n_forest_trees: int
    is_frame: bool = False


PROBLEMS = [
    # ONNX Runtime needs gigabytes to load 100 of these trees.
    Problem("flights", cache(datasets.flights), "Classifier", 30),
    Problem("flights, categories", cache(partial(datasets.flights, as_frame=True)), "Classifier", 30, True),
    Problem("diamonds", cache(datasets.diamonds), "Regressor", 100),
    Problem("synthetic 50,000", cache(partial(datasets.synthetic, 50_000)), "Classifier", 100),
]


class Server(NamedTuple):
    """A fitted model's way to predict, and the conversion of rows that is left out of the time."""

    predict: Callable[[Any], Any]
    convert: Callable[[Any], Any] = lambda rows: rows


def as_float32(rows: Any) -> Any:
    return rows if isinstance(rows, pd.DataFrame) else np.ascontiguousarray(rows, np.float32)


def as_columns(rows: Any) -> dict[str, np.ndarray]:
    return {
        f"x{name}": column.to_numpy("S" if column.dtype == "category" else np.float32)
        for name, column in pd.DataFrame(rows).items()
    }


@cache
def fit(library: str, kind: str, problem: Problem, threads: int) -> Any:
    task, n_trees, data = problem.task, problem.n_forest_trees, problem.load()
    if library == "YDF":
        return fit_ydf(kind, problem, threads)
    if kind == BOOSTER:
        build = boosters(task, 100, threads)[library]
    elif library == "XGBoost":
        share = 1 if task == "Regressor" else data.X_train.shape[1] ** -0.5
        grown = {"max_depth": 0, "min_child_weight": 0, "subsample": 0.632, "colsample_bynode": share}
        build = lazy("xgboost", f"XGBRF{task}", n_estimators=n_trees, n_jobs=threads, **grown)
    else:
        build = namesakes(f"RandomForest{task}", (INTELEX,), n_estimators=n_trees, n_jobs=threads)[library]
    return build().fit(as_float32(data.X_train) if library == INTELEX else data.X_train, data.y_train)


def fit_ydf(kind: str, problem: Problem, threads: int) -> Any:
    import ydf

    task = ydf.Task.REGRESSION if problem.task == "Regressor" else ydf.Task.CLASSIFICATION
    shared = {"label": "y", "task": task, "max_depth": -1, "num_threads": threads}
    if kind == BOOSTER:
        leaf_wise = {"growing_strategy": "BEST_FIRST_GLOBAL", "max_num_nodes": 31}
        learner = ydf.GradientBoostedTreesLearner(num_trees=100, validation_ratio=0.0, **leaf_wise, **shared)
    else:
        grown = {"min_examples": 1, "winner_take_all": False, "compute_oob_performances": False}
        learner = ydf.RandomForestLearner(num_trees=problem.n_forest_trees, **grown, **shared)
    data = problem.load()
    return learner.train(as_columns(data.X_train) | {"y": data.y_train}, verbose=0)


def onnx_session(model: Any, threads: int) -> Any:
    """weald's own trees in float32, with one output: the least that the runtime could do."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    from weald.model.nodes import FLAG_BITS, LEAF
    from weald.model.statistics import node_statistics
    from weald.model.trees import NODES

    trees = model.model_
    nodes, roots = trees.arrays.nodes, trees.starts[:, NODES]
    is_leaf = nodes["tag"] & LEAF != 0
    numbers = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    splits, left = nodes[~is_leaf], (nodes["link"] + np.repeat(roots[:-1], np.diff(roots)))[~is_leaf]
    values = np.concatenate([node_statistics(tree).values[:, -1] * tree.tree_weights for tree in trees])
    values = values[is_leaf] + trees.baseline[-1] / len(trees)
    ensemble = helper.make_node(
        "TreeEnsemble",
        ["rows"],
        ["scores"],
        domain="ai.onnx.ml",
        n_targets=1,
        aggregate_function=int(trees.combine == "sum"),
        tree_roots=numbers[roots[:-1]].tolist(),
        nodes_modes=numpy_helper.from_array(np.zeros(len(splits), np.uint8)),
        nodes_featureids=(splits["tag"] >> FLAG_BITS).tolist(),
        nodes_splits=numpy_helper.from_array(splits["number"].astype(np.float32)),
        nodes_truenodeids=numbers[left].tolist(),
        nodes_trueleafs=is_leaf[left].astype(int).tolist(),
        nodes_falsenodeids=numbers[left + 1].tolist(),
        nodes_falseleafs=is_leaf[left + 1].astype(int).tolist(),
        leaf_targetids=[0] * len(values),
        leaf_weights=numpy_helper.from_array(values.astype(np.float32)),
    )
    is_linked = trees.link == "logistic"
    operators = [ensemble, helper.make_node("Sigmoid", ["scores"], ["chances"])][: 1 + is_linked]
    rows, scores = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])
        for name, width in (("rows", trees.n_columns), (operators[-1].output[0], 1))
    )
    graph = helper.make_graph(operators, "trees", [rows], [scores])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    versions = [helper.make_opsetid("ai.onnx.ml", 5), helper.make_opsetid("", 21)]
    exported = helper.make_model(graph, opset_imports=versions, ir_version=10)
    return onnxruntime.InferenceSession(exported.SerializeToString(), options)


@cache
def serve(library: str, kind: str, problem: Problem, threads: int) -> Server:
    if library == "ONNX Runtime":
        session = onnx_session(fit(WEALD, kind, problem, threads), threads)
        return Server(lambda rows: session.run(None, {"rows": rows})[0], as_float32)
    if library == INTELEX and kind == BOOSTER:
        from daal4py.mb import convert_model

        model = convert_model(fit("XGBoost", kind, problem, threads))
    else:
        model = fit(library, kind, problem, threads)
    if library == "YDF":
        return Server(partial(model.predict, num_threads=threads), as_columns)
    predict = model.predict if problem.task == "Regressor" else model.predict_proba
    return Server(predict) if library == WEALD else Server(predict, as_float32)


class Client:
    """Asks a server about the first test rows, in one or more calls with different rows."""

    def __init__(self, server: Server, n_rows: int, n_calls: int, data: Split) -> None:
        self.server = server
        starts = np.arange(n_calls) * n_rows % (len(data.y_test) - n_rows + 1)
        self.batches = [server.convert(data.X_test[start : start + n_rows]) for start in starts]

    def ask(self, _: Split) -> None:
        for batch in self.batches:
            self.server.predict(batch)

    def quality(self, data: Split) -> str:
        answers = self.server.predict(self.server.convert(data.X_test)).reshape(len(data.y_test), -1)
        return f"RMSE {root_mean_squared_error(data.y_test, answers[:, -1]):.4g}"


def client(library: str, kind: str, problem: Problem, threads: int, n_rows: int, n_calls: int) -> Client:
    return Client(serve(library, kind, problem, threads), n_rows, n_calls, problem.load())


def cases(threads: int) -> Iterator[Case]:
    for kind in (BOOSTER, FOREST):
        for problem in PROBLEMS:
            libraries = [WEALD, "YDF", "XGBoost"]
            libraries += [] if problem.is_frame else [INTELEX, "ONNX Runtime"]
            libraries += ["LightGBM"] if kind == BOOSTER else []
            for n_rows, n_calls in ROWS_AND_CALLS[: None if problem.name.startswith("flights") else -1]:
                builders = {
                    library: partial(client, library, kind, problem, threads, n_rows, n_calls)
                    for library in libraries
                }
                name = f"{kind}, {problem.name}, {n_calls:,} x {n_rows:,} rows"
                yield Case(name, problem.load, builders, Client.ask, Client.quality)
