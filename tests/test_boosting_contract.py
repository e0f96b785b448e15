"""Both forms of boosting stand in for scikit-learn's classes, and withstand hard inputs."""

import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn.ensemble
from contract import HARD_PAIRS, column
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_diabetes, load_iris
from sklearn.inspection import partial_dependence
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks
from tree_oracle import assert_same_model

import weald

NAMES = [f"{form}GradientBoosting{task}" for form in ("Hist", "") for task in ("Classifier", "Regressor")]
IRIS, SPECIES = load_iris(return_X_y=True)


def small(name, library=weald, **settings):
    own = {"max_iter": 5, "min_samples_leaf": 1} if name.startswith("Hist") else {"n_estimators": 5}
    return getattr(library, name)(**own | {"random_state": 0} | settings)


@parametrize_with_checks([small(name) for name in NAMES])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_parameters_methods_and_attributes_are_all_there(name):
    check_dataframe_column_names_consistency(name, small(name))
    own = inspect.signature(getattr(weald, name)).parameters
    for parameter in inspect.signature(getattr(sklearn.ensemble, name)).parameters.values():
        if parameter.default != "deprecated":
            assert (own[parameter.name].default, own[parameter.name].kind) == (
                parameter.default,
                parameter.kind,
            )
    X, y = load_iris(return_X_y=True, as_frame=True)
    settings = {} if name.startswith("Hist") else {"subsample": 0.5}
    ours, theirs = (small(name, library, **settings).fit(X, y) for library in (weald, sklearn.ensemble))
    for attribute in (each for each in dir(theirs) if not each.startswith("_") and hasattr(theirs, each)):
        if inspect.ismethod(method := getattr(theirs, attribute)):
            assert {*inspect.signature(method).parameters} <= {
                *inspect.signature(getattr(ours, attribute)).parameters
            }
        elif attribute.endswith("_"):
            assert hasattr(ours, attribute), attribute
    assert np.ptp(partial_dependence(ours, X, [3], grid_resolution=5)["average"]) > 0


@pytest.fixture(params=["Hist", ""], ids=["histogram", "classic"])
def form(request):
    return lambda task="Classifier", **settings: small(f"{request.param}GradientBoosting{task}", **settings)


@pytest.mark.parametrize("pair", HARD_PAIRS, ids=str)
@pytest.mark.parametrize("n_copies", [1, 4_500])
def test_any_two_numbers_are_parted(form, pair, n_copies):
    model = form().fit(np.tile(column(*pair), (n_copies, 1)), [0, 1] * n_copies)
    assert_array_equal(model.predict(column(*pair)), [0, 1])
    assert np.isfinite(model.model_.arrays.nodes["number"]).all()


def test_the_scale_of_the_features_never_matters(form):
    X = np.random.default_rng(0).normal(size=(5_000, 3))
    plain, tiny = (form().fit(X * scale, X.prod(axis=1) > 0).predict_proba(X * scale) for scale in (1, 1e-8))
    assert_array_equal(plain, tiny)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
@pytest.mark.parametrize("scale", [1e-8, 1e-100, 1e100])
def test_predictions_scale_with_the_target(form, loss, scale):
    X, y = load_diabetes(return_X_y=True)
    y = y + np.random.default_rng(0).random(len(y))
    model = form("Regressor", loss=loss, min_samples_leaf=20)
    assert_allclose(model.fit(X, y * scale).predict(X) / scale, model.fit(X, y).predict(X))


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma", "tweedie"])
def test_a_tiny_target_neither_stops_early_nor_blocks_splits(loss):
    X, y = load_diabetes(return_X_y=True)
    model = weald.HistGradientBoostingRegressor(loss, max_iter=15, early_stopping=True, random_state=0)
    assert_allclose(model.fit(X, y * 1e-8).predict(X) * 1e8, model.fit(X, y).predict(X))


@pytest.mark.parametrize("values", [(0, 1, np.inf, np.nan, np.nan), (0, 0, 0, np.nan, np.nan)], ids=str)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_missing_is_apart_from_every_value(form, values, container):
    model = form(learning_rate=1).fit(container(column(*values)), [0, 0, 0, 1, 1])
    assert_array_equal(model.predict(column(*values, 1e9)), [0, 0, 0, 1, 1, 0])


@pytest.mark.parametrize("heavier", [0, 1])
def test_missing_values_unseen_at_fit_take_the_heavier_child(form, heavier):
    weights = [1, 1, 5] if heavier else [3, 3, 5]
    assert form(learning_rate=1).fit(column(0, 0, 1), [0, 0, 1], weights).predict([[np.nan]]) == heavier


def test_a_missing_target_is_an_error(form):
    with pytest.raises(ValueError, match="y contains NaN"):
        form("Regressor").fit(column(0, 1), [1, np.nan])


def test_degenerate_tables_give_the_best_constant(form):
    for X in (np.ones((4, 3)), np.full((4, 3), np.nan), sparse.csr_array((4, 3))):
        assert_allclose(form().fit(X, [0, 1, 1, 1]).predict_proba([[1, 2, 3]]), [[0.25, 0.75]])
    one_class = form().fit(IRIS, ["only"] * 150)
    assert (one_class.predict(IRIS[:1]), one_class.predict_proba(IRIS[:1]).tolist()) == ("only", [[1.0]])
    one_row = form("Regressor").fit([[1, 2]], [0.1])
    assert (one_row.predict([[0, 0]]), one_row.feature_importances_.sum()) == (0.1, 0)


@pytest.mark.parametrize("n_kept", [3, 100])
def test_rows_of_zero_weight_are_absent(form, n_kept):
    kept = np.linspace(0, 149, n_kept).astype(int)
    weights = np.bincount(kept, minlength=150) * 0.3
    y = np.where(weights > 0, IRIS[:, 0] ** 2, 1e300)
    whole, part = (
        form("Regressor").fit(IRIS, y, weights),
        form("Regressor").fit(IRIS[kept], y[kept], weights[kept]),
    )
    assert_allclose(whole.predict(IRIS[kept]), part.predict(IRIS[kept]))


@pytest.mark.parametrize("weight", [1e-250, 1e-8, 1e290])
def test_the_scale_of_the_weights_never_matters(form, weight):
    model = form(min_samples_leaf=10)
    expected = model.fit(IRIS, SPECIES).predict_proba(IRIS)
    assert_allclose(model.fit(IRIS, SPECIES, np.full(150, weight)).predict_proba(IRIS), expected, atol=1e-6)
    assert np.isfinite(model.feature_importances_).all()


@pytest.mark.parametrize("labels", [["b", "a", "c"], [True, False, True], [1, 6, 3], [-1, 1, 1]], ids=str)
def test_labels_are_returned_as_given(form, labels):
    y = np.array(labels)[SPECIES]
    predicted = form(learning_rate=1, max_depth=6).fit(IRIS, y).predict(IRIS)
    assert (predicted.dtype, predicted.tolist()) == (y.dtype, y.tolist())


def test_odd_buffers_give_the_same_model(form):
    X = (IRIS * 10).round()
    X.flags.writeable = False
    expected = form().fit(X, SPECIES)
    for odd in (
        np.asfortranarray(X),
        np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
        X.astype(">f8"),
        X.astype("u1"),
    ):
        assert_same_model(form().fit(odd, SPECIES), expected)


def test_a_sparse_table_is_never_made_dense(form):
    rows = np.arange(20_000)
    X = sparse.csr_array((1.0 + rows % 2, (rows, np.zeros_like(rows))), shape=(20_000, 1_000_000))
    assert form().fit(X, rows % 2).score(X[:100], rows[:100] % 2) == 1


def test_fits_from_several_threads_agree(many_cores):
    X = np.random.default_rng(0).normal(size=(10_000, 4))
    with ThreadPoolExecutor(4) as threads:
        first, *others = threads.map(lambda _: small(NAMES[1], n_jobs=4).fit(X, X.prod(axis=1)), range(8))
    for other in others:
        assert_same_model(first, other)
