"""Inputs that have broken tree libraries, given to trees and forests."""

import numpy as np
import pytest
from contract import HARD_PAIRS, LARGEST, column
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_diabetes, load_iris
from tree_oracle import assert_same_model

import weald

IRIS, SPECIES = load_iris(return_X_y=True)
CLASSIFIERS = {
    "tree": lambda: weald.DecisionTreeClassifier(random_state=0),
    "random tree": lambda: weald.ExtraTreeClassifier(random_state=0),
    "forest": lambda: weald.RandomForestClassifier(4, bootstrap=False, random_state=0),
    "extra trees": lambda: weald.ExtraTreesClassifier(4, random_state=0),
}


@pytest.fixture(params=CLASSIFIERS)
def classifier(request):
    return CLASSIFIERS[request.param]


@pytest.mark.parametrize("pair", HARD_PAIRS, ids=str)
@pytest.mark.parametrize("n_copies", [1, 3000])
def test_any_two_numbers_are_parted_by_a_finite_threshold(classifier, pair, n_copies):
    model = classifier().fit(np.tile(column(*pair), (n_copies, 1)), [0, 1] * n_copies)
    assert_array_equal(model.predict_proba(column(*pair)), np.eye(2))
    assert np.isfinite(getattr(model, "estimators_", [model])[0].tree_.threshold).all()


def test_the_scale_of_the_features_never_matters(classifier):
    new = IRIS + np.random.default_rng(0).normal(scale=0.3, size=IRIS.shape)
    plain, tiny = (classifier().fit(IRIS * scale, SPECIES).predict_proba(new * scale) for scale in (1, 1e-8))
    assert_array_equal(plain, tiny)


@pytest.mark.parametrize("criterion", ["squared_error", "poisson", "absolute_error"])
@pytest.mark.parametrize("scale", [1e-8, 1e-100, 1e100])
def test_predictions_scale_with_the_target(criterion, scale):
    X, y = load_diabetes(return_X_y=True)
    forest = weald.RandomForestRegressor(3, criterion=criterion, max_leaf_nodes=150, random_state=0)
    plain, importances = forest.fit(X[:300], y[:300]).predict(X), forest.feature_importances_
    assert_allclose(forest.fit(X[:300], y[:300] * scale).predict(X) / scale, plain)
    if scale == 1e-8:
        assert_allclose(forest.feature_importances_, importances)


def test_targets_of_every_size_are_fitted_exactly():
    y = np.array([-LARGEST, -1e9, 0, 1e-300, 2e-300, 1, 1 + 1e-15, 1e18, LARGEST])
    X = np.arange(len(y))[:, None]
    assert_array_equal(weald.DecisionTreeRegressor().fit(X, y).predict(X), y)


@pytest.mark.parametrize("values", [(0, 1, np.inf, np.nan, np.nan), (0, 0, 0, np.nan, np.nan)], ids=str)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_missing_is_apart_from_every_value(classifier, values, form):
    X, y = form(column(*values)), [0, 0, 0, 1, 1]
    assert_array_equal(classifier().fit(X, y).predict_proba(X)[:, 1], y)


@pytest.mark.parametrize("heavier", [0, 1])
def test_missing_values_unseen_at_fit_take_the_heavier_child(classifier, heavier):
    weights = [1, 1, 5] if heavier else [3, 3, 5]
    assert classifier().fit(column(0, 0, 1), [0, 0, 1], weights).predict([[np.nan]]) == heavier


def test_a_missing_target_is_an_error():
    with pytest.raises(ValueError, match="y contains NaN"):
        weald.RandomForestRegressor().fit(column(0, 1), [1, np.nan])


def test_degenerate_tables_give_the_best_constant(classifier):
    assert_allclose(
        classifier().fit(np.ones((4, 3)), [0, 1, 1, 1]).predict_proba([[1, 2, 3]]), [[0.25, 0.75]]
    )
    assert_allclose(
        classifier().fit(np.full((4, 1), np.nan), [0, 1, 1, 1]).predict_proba([[1]]), [[0.25, 0.75]]
    )
    assert classifier().fit(IRIS, ["only"] * 150).predict(IRIS[:1]) == "only"
    one_row = classifier().fit([[1, 2]], [7])
    assert (one_row.predict([[0, 0]]), one_row.feature_importances_.sum()) == (7, 0)
    assert weald.RandomForestRegressor(3).fit([[1]], [0.1]).predict([[5]]) == pytest.approx(0.1)
    assert_array_equal(weald.IsolationForest(n_estimators=3).fit([[1]]).predict([[1], [9]]), 1)
    assert_array_equal(weald.IsolationForest(random_state=0).fit_predict(np.ones((100, 2))), 1)


@pytest.mark.parametrize(
    "name",
    [
        "DecisionTreeRegressor",
        "RandomForestClassifier",
        "ExtraTreesRegressor",
        "IsolationForest",
        "RandomTreesEmbedding",
    ],
)
@pytest.mark.parametrize("n_kept", [3, 100])
def test_rows_of_zero_weight_are_absent(name, n_kept):
    kept = np.linspace(0, 149, n_kept).astype(int)
    weights = np.bincount(kept, minlength=150) * 0.3
    settings = {"random_state": 0} | ({} if name == "IsolationForest" else {"min_samples_leaf": 0.02})
    whole = getattr(weald, name)(**settings).fit(IRIS, SPECIES, weights)
    assert_same_model(whole, getattr(weald, name)(**settings).fit(IRIS[kept], SPECIES[kept], weights[kept]))


@pytest.mark.parametrize("weights", [np.logspace(-150, 150, 150), np.full(150, 1e-310), np.full(150, 1e290)])
def test_extreme_weights_lose_no_row(classifier, weights):
    model = classifier().fit(IRIS, SPECIES, weights)
    assert model.score(IRIS, SPECIES) == 1
    assert np.isfinite(model.feature_importances_).all()


@pytest.mark.parametrize("labels", [["b", "a", "c"], [True, False, True], [1, 6, 3], [-1, 1, 1]], ids=str)
def test_labels_are_returned_as_given(classifier, labels):
    y = np.array(labels)[SPECIES]
    predicted = classifier().fit(IRIS, y).predict(IRIS)
    assert (predicted.dtype, predicted.tolist()) == (y.dtype, y.tolist())


def test_a_class_absent_from_a_bag_keeps_its_column():
    y = np.where(np.arange(150) == 0, "a rare one", SPECIES.astype(str))
    forest = weald.RandomForestClassifier(20, random_state=0).fit(IRIS, y)
    for member, bag in zip(forest, forest.estimators_samples_, strict=True):
        assert_array_equal(member.predict(IRIS[bag]), y[bag])
        assert member.predict_proba(IRIS[:1])[0, 3] == (0 in bag)


def test_rows_in_every_bag_have_no_out_of_bag_score():
    with pytest.warns(UserWarning, match="in every bag"):
        forest = weald.RandomForestClassifier(2, oob_score=True, random_state=0).fit(IRIS, SPECIES)
    unscored = np.isnan(forest.oob_decision_function_).all(axis=1)
    assert_array_equal(np.flatnonzero(unscored), np.intersect1d(*forest.estimators_samples_))
    assert forest.oob_score_ == np.mean(
        forest.oob_decision_function_[~unscored].argmax(axis=1) == SPECIES[~unscored]
    )


def unsorted_sparse(X):
    matrix = sparse.csr_array(X[:, ::-1])
    parts = matrix.data, (3 - matrix.indices).astype(np.int64), matrix.indptr.astype(np.int64)
    return sparse.csr_array(parts, shape=X.shape)


def test_odd_buffers_give_the_same_model_and_stay_unchanged(classifier, tmp_path):
    X = (IRIS * 10).round()
    np.save(tmp_path / "X.npy", X)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)
    forms = [np.load(tmp_path / "X.npy", mmap_mode="r"), unaligned, np.asfortranarray(X), unsorted_sparse(X)]
    forms += [
        np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
        *(X.astype(kind) for kind in (">f8", "f2", "i1", "u2", "u8")),
    ]
    expected = classifier().fit(X, SPECIES)
    for form in forms:
        before = [part.copy() for part in ((form.data, form.indices) if sparse.issparse(form) else [form])]
        model = classifier().fit(form, SPECIES)
        assert_same_model(model, expected)
        assert_array_equal(model.apply(form), expected.apply(X))
        assert_array_equal(before, [form.data, form.indices] if sparse.issparse(form) else [form])


def test_a_sparse_table_is_never_made_dense():
    rows = np.arange(20_000)
    X = sparse.csr_array((1.0 + rows % 2, (rows, np.zeros_like(rows))), shape=(20_000, 2_000_000))
    assert weald.ExtraTreeClassifier(max_features=None).fit(X, rows % 2).score(X, rows % 2) == 1


@pytest.mark.parametrize(("weight", "message"), [(1e200, "overflow"), (1e-200, "is zero")])
def test_class_and_sample_weights_are_checked_together(weight, message):
    with pytest.raises(ValueError, match=message):
        weald.DecisionTreeClassifier(class_weight={0: weight, 1: weight}).fit(column(0, 1), [0, 1], weight)


@pytest.mark.parametrize("outlier", [1e13, -1e13, 1e100])
def test_a_far_target_does_not_blunt_absolute_error(outlier):
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 5))
    X[0], y = 0, np.sign(X[:, 3]) + 0.1 * random.normal(size=500)
    y[0] = outlier
    stump = weald.DecisionTreeRegressor(criterion="absolute_error", max_depth=1).fit(X, y)
    assert np.abs(stump.predict(X) - y)[1:].mean() < 0.1
