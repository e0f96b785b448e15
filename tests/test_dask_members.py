"""Members spread over joblib's Dask backend, and lazy prediction."""

import os
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
from clusters import assert_same_trees, becomes_empty
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import weald

da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

X, y = make_classification(5000, 8, n_informative=5, n_classes=3, random_state=0)
FOREST = weald.RandomForestClassifier(7, random_state=0)
MEMBERS = [
    ("forest", FOREST),
    ("bayes", GaussianNB()),
    ("boost", weald.HistGradientBoostingClassifier(max_iter=5)),
]


def fit_on_cluster(model, *data):
    with joblib.parallel_config(backend="dask"):
        return clone(model).fit(*data)


def count_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize(
    "model",
    [
        weald.RandomForestClassifier(23, oob_score=True, class_weight="balanced_subsample"),
        weald.ExtraTreesRegressor(11, max_depth=8),
        weald.BaggingClassifier(n_estimators=5, max_features=0.5),
        weald.IsolationForest(n_estimators=30),
    ],
    ids=lambda model: type(model).__name__,
)
def test_trees_grow_on_the_workers_and_equal_the_local_ones(client, model):
    model, before = clone(model).set_params(random_state=0), count_tasks(client)
    assert_same_trees(fit_on_cluster(model, X, y), clone(model).fit(X, y))
    assert count_tasks(client) >= before + 5
    assert becomes_empty(client)


@pytest.mark.parametrize(
    "model",
    [
        weald.VotingClassifier(MEMBERS, voting="soft"),
        weald.StackingClassifier(MEMBERS, cv=2),
        weald.BaggingClassifier(LogisticRegression(), 4, random_state=0),
        weald.AutoEnsembleClassifier(time_limit=None, max_members=2, cv=2, portfolio="trees", random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_members_and_folds_run_on_the_workers_and_equal_the_local_ones(client, model):
    before = count_tasks(client)
    found = fit_on_cluster(model, X[:600], y[:600])
    assert count_tasks(client) >= before + 3
    expected = clone(model).fit(X[:600], y[:600]).predict_proba(X)
    np.testing.assert_array_equal(found.predict_proba(X), expected)
    assert becomes_empty(client)
    np.testing.assert_array_equal(found.predict_proba(da.from_array(X, (3000, 5))).compute(), expected)


def test_the_table_reaches_each_worker_once(client):
    class Witness(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            # Holding the table keeps its address from being used again.
            vars(os).setdefault("tables_seen", []).append(X)
            self.copy_, self.classes_ = (os.getpid(), id(X)), np.unique(y)
            return self

        def predict(self, X):
            return self.classes_[[0] * len(X)]

    vote = fit_on_cluster(weald.VotingClassifier([(f"m{index}", Witness()) for index in range(12)]), X, y)
    client.run(lambda: vars(os).pop("tables_seen", None) and None)
    copies = {member.copy_ for member in vote.estimators_}
    assert len(copies) == len(dict(copies)) and os.getpid() not in dict(copies)


def test_a_failing_member_is_named_and_leaves_nothing_behind(client):
    vote = weald.VotingClassifier([("forest", FOREST), ("line", LogisticRegression(C=-1))])
    with pytest.raises(ValueError, match="Member 'line'"):
        fit_on_cluster(vote, X, y)
    assert becomes_empty(client)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (FOREST, "predict"),
        (FOREST, "predict_log_proba"),
        (weald.GradientBoostingClassifier(n_estimators=3), "decision_function"),
        (weald.AdaBoostClassifier(n_estimators=3), "predict"),
        (weald.BaggingClassifier(), "predict"),
        (weald.IsolationForest(n_estimators=3), "predict"),
        (weald.RandomForestQuantileRegressor(3, default_quantiles=[0.1, 0.9], calibrate=False), "predict"),
    ],
)
def test_prediction_is_lazy_and_equal_with_empty_partitions(model, method):
    frame = pd.DataFrame(X[:300], columns=list("abcdefgh")).assign(h=np.array(["x", "y", "z"])[y[:300]])
    model, reads = clone(model).fit(frame, y[:300]), []

    def read(rows):
        reads.append(rows)
        return frame[rows[0] : rows[1]]

    lazy = getattr(model, method)(dd.from_map(read, [(0, 0), (0, 299), (299, 300)], meta=frame[:0]))
    assert isinstance(lazy, da.Array) and not reads
    expected = getattr(model, method)(frame)
    model.fit(frame[:50], y[50:100])
    np.testing.assert_array_equal(lazy.compute(scheduler="sync"), expected)
    assert lazy.dtype == expected.dtype


def test_several_outputs_stay_lazy_and_wrong_columns_are_refused_at_once():
    model = clone(FOREST).fit(X[:200], np.c_[y, y % 2][:200])
    for lazy, expected in zip(
        model.predict_proba(da.from_array(X, 2000)), model.predict_proba(X), strict=True
    ):
        np.testing.assert_array_equal(lazy.compute(scheduler="sync"), expected)
    with pytest.raises(ValueError, match="X has 3 features"):
        model.predict(da.from_array(X[:, :3]))


@pytest.mark.parametrize(
    "model",
    [
        weald.DecisionTreeClassifier(),
        weald.GradientBoostingClassifier(),
        weald.AdaBoostClassifier(),
        weald.IsolationForest(),
        weald.RandomForestQuantileRegressor(),
        weald.VotingClassifier(MEMBERS),
        weald.StackingClassifier(MEMBERS),
        weald.AutoEnsembleClassifier(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_other_estimators_refuse_a_collection(model):
    for data in [(da.from_array(X), y), (dd.from_array(X), y), (X, da.from_array(y))]:
        with pytest.raises(TypeError, match=f"{type(model).__name__} cannot be fitted on a Dask collection"):
            model.fit(*data)


def test_nothing_else_gathers_a_collection():
    model = clone(FOREST).fit(X[:100], y[:100])
    for call in (model.apply, model.decision_path, lambda X: weald.shap_values(model, X)):
        with pytest.raises(TypeError, match="takes no Dask collection"):
            call(da.from_array(X))


def test_a_local_fit_does_not_import_dask():
    code = "import sys, weald; weald.BaggingRegressor().fit([[0], [1]], [0, 1]); assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
