"""Input beyond a limit is refused before it costs anything, and input within it takes no more than it needs."""

import pickle
import re
import sys
from numbers import Integral
from pathlib import Path

import numpy as np
import pytest
from file_fuzzer import take_apart
from model_zoo import own, pair
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier

import weald
from weald.data import categories
from weald.data.table import MAX_COLUMNS, MAX_ROWS
from weald.data.targets import MAX_CLASSES
from weald.estimators import limits
from weald.export.container import write_file
from weald.model.statistics import node_depths

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")


@pytest.fixture(autouse=True)
def memory_cap(monkeypatch):
    """Asking for another 1 GiB fails, whether or not it is touched."""
    import resource

    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    held = 1024 * int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (held + 2**30, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)


def small(name):
    if name.startswith(("Voting", "Stacking")):
        return own(name, pair("Classifier" if name.endswith("Classifier") else "Regressor"))
    return own(name, None, max_members=1, cv=2) if name.startswith("Auto") else own(name)


CLASSES = [each for name in weald.__all__ if isinstance(each := getattr(weald, name), type)]
ESTIMATORS = {each.__name__: small(each.__name__) for each in CLASSES if issubclass(each, BaseEstimator)}
CLASSIFIERS = [name for name, estimator in ESTIMATORS.items() if is_classifier(estimator)]
X = np.random.default_rng(0).normal(size=(60, 3))
Y = np.arange(60) % 2
TOO_LARGE = {
    "rows": np.broadcast_to(X[0], (MAX_ROWS + 1, 3)),
    "rows to convert": np.broadcast_to(X[0].astype(">f2"), (MAX_ROWS + 1, 3)),
    "rows of text": np.broadcast_to(np.array(["a", "b"], object), (MAX_ROWS + 1, 2)),
    "sparse rows": sparse.coo_array((MAX_ROWS + 1, 3)),
    "columns": np.broadcast_to(X[:, :1], (60, MAX_COLUMNS + 1)),
    "columns of text": np.broadcast_to(np.array("a", object), (60, MAX_COLUMNS + 1)),
    "sparse columns": sparse.coo_array((60, MAX_COLUMNS + 1)),
}


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("table", TOO_LARGE)
def test_too_many_rows_or_columns_are_refused(name, table):
    X = TOO_LARGE[table]
    with pytest.raises(ValueError, match="at most 536,870,911"):
        clone(ESTIMATORS[name]).fit(X, Y if X.shape[0] == len(Y) else np.broadcast_to(1, X.shape[0]))


def counts_of(estimator):
    """The parameters that take whole numbers."""
    for name, allowed in estimator._parameter_constraints.items():
        if any(
            each in (Integral, "cv_object") or getattr(each, "type", None) is Integral for each in allowed
        ):
            yield name


@pytest.mark.filterwarnings("ignore:max_samples=")
@pytest.mark.parametrize("count", [10**12, 10**30])
@pytest.mark.parametrize(
    ("name", "parameter"), [(name, each) for name in ESTIMATORS for each in counts_of(ESTIMATORS[name])]
)
def test_a_huge_count_costs_nothing_or_is_refused_by_name(name, parameter, count):
    estimator = clone(ESTIMATORS[name]).set_params(**{parameter: count})
    try:
        estimator.fit(X, Y)
    except ValueError as error:
        assert not parameter.startswith(("max_depth", "max_leaf", "min_"))
        assert re.search(rf"{parameter}|n_splits", str(error)) and str(count) in str(error).replace(",", "")
        assert not [attribute for attribute in vars(estimator) if attribute.endswith("_")]
    else:
        assert parameter not in ("n_estimators", "max_iter")
        assert len(getattr(estimator, "predict", getattr(estimator, "apply", None))(X)) == len(X)


@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("step", [1, 0.37], ids=["whole", "fractional"])
def test_a_quantity_given_to_a_classifier_is_refused(name, step):
    y = np.arange(MAX_CLASSES + 1) * step
    with pytest.raises(ValueError, match="use a regressor"):
        clone(ESTIMATORS[name]).fit(y[:, None], y)


@pytest.mark.parametrize(
    "name", ["HistGradientBoosting", "GradientBoosting", "AutoEnsemble", "RandomForest", "Bagging"]
)
def test_scores_for_each_row_and_class_must_fit_the_memory(name, monkeypatch):
    monkeypatch.setattr(limits, "memory_limit", lambda: 16 * 2**30)
    model, y = clone(ESTIMATORS[f"{name}Classifier"]), np.arange(120_000) % 30_000
    if "oob_score" in model.get_params():
        model.set_params(oob_score=True)
    with pytest.raises(ValueError, match=r"30,000 classes.*has 16\.0.*use a regressor"):
        model.fit(y[:, None], y)


@pytest.mark.parametrize(("name", "n_classes"), [("DecisionTree", 10_000), ("ExtraTree", MAX_CLASSES)])
def test_a_tree_holds_no_score_for_each_row_and_class(name, n_classes):
    y = np.arange(MAX_CLASSES) * n_classes // MAX_CLASSES
    model = own(f"{name}Classifier", max_depth=None, criterion="entropy").fit(y[:, None], y)
    assert_array_equal(model.predict(y[::500, None]), y[::500])


def test_too_many_levels_are_refused(monkeypatch):
    monkeypatch.setattr(categories, "MAX_LEVELS", 29)
    with pytest.raises(ValueError, match="at most 29"):
        weald.DecisionTreeClassifier(categorical_features=[0]).fit(np.arange(60)[:, None] // 2, Y)


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if "Auto" not in name])
def test_a_wide_sparse_table_is_never_made_dense(name):
    rows = np.arange(2000)
    X = sparse.csr_array((rows + 1.0, (rows, rows % 2 * 99_999)))
    model = clone(ESTIMATORS[name]).fit(X, rows % 2)
    assert len(getattr(model, "predict", getattr(model, "apply", None))(X)) == len(rows)


@pytest.mark.parametrize("labels", [["a", "b"], [b"a", b"b"]])
def test_a_file_cannot_ask_for_memory_by_the_width_of_its_text(labels, tmp_path):
    path, y = tmp_path / "model.weald", np.array(labels)[Y]
    document, tensors = take_apart(weald.DecisionTreeClassifier().fit(X, y), path)
    state = document["objects"][-1]["state"]
    state["classes_"]["items"][0] = y.dtype.str[:2] + "999999"
    write_file(path, document, tensors)
    model = weald.load(path)
    assert model.classes_.nbytes < 100
    assert_array_equal(model.predict(X), y)

    dtype, _, items = state["classes_"]["items"]
    state["classes_"]["items"] = [dtype, [2000], items * 1000]
    write_file(path, document, tensors)
    with pytest.raises(weald.ModelFileError):
        weald.load(path)


DEPTH = 2000


@pytest.fixture(scope="module", params=["one column", "a column a level"])
def chain(request):
    """Every split parts one row from the rest."""
    rows = np.arange(DEPTH + 1)
    X = (
        rows[:, None] * 1.0
        if request.param == "one column"
        else sparse.eye_array(DEPTH + 1, DEPTH, format="csr")
    )
    y = rows % 2 * 1.0 if request.param == "one column" else (-1.01) ** -rows
    tree = weald.DecisionTreeRegressor(random_state=0).fit(X, y)
    assert tree.get_depth() == DEPTH > sys.getrecursionlimit()
    return tree, X, y


def test_a_deep_chain_predicts_and_is_pruned(chain):
    tree, X, y = chain
    assert_array_equal(tree.predict(X), y)
    assert_array_equal(tree.tree_.value[tree.apply(sparse.csr_array(X)), 0, 0], y)
    assert tree.decision_path(X).sum(axis=1).max() == DEPTH + 1
    assert tree.feature_importances_.sum() == pytest.approx(1)
    alphas = tree.cost_complexity_pruning_path(X, y).ccp_alphas
    assert clone(tree).set_params(ccp_alpha=1.01 * alphas[-1]).fit(X, y).get_depth() == 0


def test_a_deep_chain_is_explained(chain):
    tree, X, y = chain
    rows = [0, DEPTH // 2, DEPTH]
    for background in (None, X[-3:]):
        values, base = weald.shap_values(tree, X[rows], background=background)
        assert_allclose(base + values.sum(axis=1), y[rows], atol=1e-9)
    assert weald.export_text(tree, max_depth=DEPTH).count("value") == DEPTH + 1
    assert weald.export_graphviz(tree).count("->") == 2 * DEPTH


def test_a_deep_chain_is_shipped(chain, tmp_path):
    tree, X, y = chain
    weald.save(tree, tmp_path / "chain.weald")
    for copy in (weald.load(tmp_path / "chain.weald"), pickle.loads(pickle.dumps(tree))):
        assert_array_equal(copy.predict(X), y)
    session = pytest.importorskip("onnxruntime").InferenceSession(weald.to_onnx(tree).SerializeToString())
    assert_allclose(
        session.run(None, {session.get_inputs()[0].name: sparse.csr_array(X)[::50].toarray()})[0].ravel(),
        y[::50],
    )


@pytest.mark.parametrize(
    "model",
    [
        weald.HistGradientBoostingRegressor(
            max_iter=1, learning_rate=1, max_leaf_nodes=None, min_samples_leaf=1
        ),
        weald.GradientBoostingRegressor(n_estimators=1, learning_rate=1, max_depth=None),
        weald.ExtraTreesQuantileRegressor(1, min_samples_leaf=1, bootstrap=False),
    ],
    ids=lambda model: type(model).__name__,
)
def test_ensembles_grow_deep_chains_too(model):
    X, y = sparse.eye_array(1501, 1500, format="csr"), (-1.001) ** -np.arange(1501)
    assert_allclose(model.fit(X, y).predict(X), y, atol=1e-9)
    assert node_depths(model.model_).max() == 1500
