"""Forests: bags, weights, out-of-bag scores, warm starts, members and accuracy."""

import gc
import pickle
import weakref

import numpy as np
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_wine, make_classification, make_friedman1
from sklearn.exceptions import NotFittedError
from sklearn.metrics import f1_score, log_loss, mean_squared_error, r2_score
from tree_oracle import assert_same_model

import weald

WINE, DIABETES = load_wine(return_X_y=True), load_diabetes(return_X_y=True)
FORESTS = [
    (weald.RandomForestClassifier, WINE),
    (weald.ExtraTreesClassifier, WINE),
    (weald.RandomForestRegressor, DIABETES),
    (weald.ExtraTreesRegressor, DIABETES),
]


def output(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize(("kind", "data"), FORESTS)
def test_a_forest_is_the_mean_of_its_members(kind, data):
    X, y = data
    forest = kind(7, min_samples_leaf=3, random_state=0).fit(X, y)
    assert_allclose(output(forest, X), np.mean([output(member, X) for member in forest.estimators_], axis=0))
    assert_allclose(
        forest.feature_importances_, np.mean([member.feature_importances_ for member in forest], axis=0)
    )
    assert_array_equal(forest.apply(X), np.column_stack([member.apply(X) for member in forest]))
    paths, starts = forest.decision_path(X)
    assert (paths != sparse.hstack([member.decision_path(X) for member in forest])).nnz == 0
    assert_array_equal(np.diff(starts), [member.tree_.node_count for member in forest])


@pytest.mark.parametrize(("kind", "data"), FORESTS)
def test_a_member_is_its_template_fitted_on_its_bag(kind, data):
    X, y = data
    forest = kind(3, max_depth=6, random_state=0).fit(X, y)
    member, bag = forest.estimators_[-1], forest.estimators_samples_[-1]
    again = clone(member).fit(X, y, sample_weight=np.bincount(bag, minlength=len(X)))
    assert_allclose(output(again, X), output(member, X))


@pytest.mark.parametrize("name", ["RandomForestClassifier", "ExtraTreesRegressor", "IsolationForest"])
def test_one_seed_gives_one_model_at_any_thread_count(name, many_cores):
    X, y = make_classification(6000, random_state=0)
    X[::7, 0] = np.nan
    first, *others = (
        getattr(weald, name)(n_estimators=9, n_jobs=n, random_state=0).fit(X, y) for n in (1, 2, 5)
    )
    for other in others:
        assert_same_model(first, other)
        assert_array_equal(output(first, X), output(other, X))
    assert (
        first.model_.arrays.nodes.tobytes()
        != clone(first).set_params(random_state=1).fit(X, y).model_.arrays.nodes.tobytes()
    )


def test_a_rows_answer_does_not_depend_on_its_batch():
    X, y = DIABETES
    forest = weald.RandomForestRegressor(600, max_depth=4, random_state=0).fit(X, y)
    assert_array_equal([forest.predict(row[None])[0] for row in X[:20]], forest.predict(X)[:20])


@pytest.mark.parametrize("name", ["RandomForestClassifier", "ExtraTreesRegressor", "IsolationForest"])
@pytest.mark.parametrize("n_rows", [300, 9000])
def test_a_warm_start_equals_one_larger_fit(name, n_rows):
    X, y = make_classification(n_rows, n_features=30, random_state=0)
    settings = {"random_state": 0} | (
        {} if name == "IsolationForest" else {"max_depth": 2, "max_features": 1}
    )
    warm = getattr(weald, name)(n_estimators=1, warm_start=True, **settings).fit(X, y)
    whole = getattr(weald, name)(n_estimators=60, **settings).fit(X, y)
    assert_same_model(warm.set_params(n_estimators=60).fit(X, y), whole)
    assert_array_equal(warm.estimators_samples_, whole.estimators_samples_)


def test_a_warm_start_keeps_its_trees_when_settings_and_data_change():
    X, y = WINE
    forest = weald.RandomForestClassifier(3, warm_start=True, oob_score=False, random_state=0).fit(X, y)
    impurities = forest[0].tree_.impurity
    forest.set_params(n_estimators=6, criterion="entropy", max_depth=1).fit(X[y > 0], y[y > 0])
    assert_allclose(forest[0].tree_.impurity, impurities)
    assert [member.get_depth() == 1 for member in forest] == [False] * 3 + [True] * 3
    assert_array_equal(forest[5].predict_proba(X)[:, 0], 0)
    with pytest.warns(UserWarning, match="adds no"):
        forest.fit(X, y)
    with pytest.raises(ValueError, match="n_estimators=2"):
        forest.set_params(n_estimators=2).fit(X, y)
    with pytest.raises(ValueError, match="not among the classes"):
        forest.set_params(n_estimators=8).fit(X, y + 1)
    assert len(forest) == 6


def test_a_failed_fit_leaves_the_estimator_as_it_was():
    X, y = WINE
    forest = weald.RandomForestClassifier(30, random_state=0, oob_score=lambda y, guess: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        forest.fit(X, y)
    with pytest.raises(NotFittedError):
        forest.predict(X)
    before = forest.set_params(oob_score=False).fit(X, y).predict_proba(X)
    with pytest.raises(ValueError, match="NaN"):
        forest.fit(X[:, :2], np.where(y, y, np.nan))
    assert_array_equal(forest.predict_proba(X), before)


@pytest.mark.parametrize(("kind", "data"), FORESTS[1:3])
def test_out_of_bag_scores_come_from_the_trees_that_missed_the_row(kind, data):
    X, y = data
    forest = kind(70, bootstrap=True, oob_score=True, random_state=0).fit(X, y)
    missed = np.array([~np.isin(np.arange(len(X)), bag) for bag in forest.estimators_samples_])
    outputs = np.array([output(member, X).reshape(len(X), -1) for member in forest])
    expected = (outputs * missed[..., None]).sum(axis=0) / missed.sum(axis=0)[:, None]
    if data is WINE:
        assert_allclose(forest.oob_decision_function_, expected)
        assert forest.oob_score_ == np.mean(expected.argmax(axis=1) == y)
    else:
        assert_allclose(forest.oob_prediction_, expected[:, 0])
        assert forest.oob_score_ == pytest.approx(r2_score(y, expected))
    assert missed.mean() == pytest.approx(0.368, abs=0.01)


def test_out_of_bag_scores_take_a_metric_and_several_outputs():
    X, y = WINE
    labels = np.column_stack([y == 0, y == 1])
    forest = weald.RandomForestClassifier(40, oob_score=lambda *pair: f1_score(*pair, average="macro"))
    forest.set_params(random_state=0).fit(X, labels)
    assert forest.oob_decision_function_.shape == (len(X), 2, 2)
    assert (
        forest.oob_score_
        == f1_score(labels, forest.oob_decision_function_.argmax(axis=1), average="macro")
        > 0.9
    )


@pytest.mark.parametrize(("max_samples", "n_draws"), [(None, 300), (50, 50), (0.5, 300), (1.5, 900)])
def test_weights_are_chances_of_being_drawn(max_samples, n_draws):
    X, y = DIABETES[0][:400], DIABETES[1][:400]
    weights = np.tile([0, 1, 2, 3], 100)
    forest = weald.RandomForestRegressor(200, max_depth=1, max_samples=max_samples, random_state=0)
    draws = np.array(forest.fit(X, y, weights).estimators_samples_)
    assert draws.shape == (200, n_draws)
    assert_allclose(np.bincount(draws.ravel() % 4) / draws.size, np.array([0, 1, 2, 3]) / 6, atol=0.015)
    assert forest[0].tree_.weighted_n_node_samples[0] == n_draws


def test_a_row_may_be_drawn_a_million_times():
    forest = weald.RandomForestRegressor(2, max_samples=10**6, random_state=0).fit([[0], [0]], [0, 1], [9, 1])
    assert forest[0].tree_.weighted_n_node_samples[0] == 10**6
    assert forest.predict([[0]]) == pytest.approx(0.1, abs=0.002)


@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("class_weight", ["balanced", "balanced_subsample", {0: 1, 1: 9}])
def test_class_weights_even_out_the_roots(class_weight, bootstrap):
    X, y = np.random.default_rng(0).normal(size=(500, 2)), np.arange(500) % 10 == 0
    forest = weald.RandomForestClassifier(40, class_weight=class_weight, bootstrap=bootstrap, random_state=0)
    roots = np.array([member.tree_.value[0, 0, 1] for member in forest.fit(X, y)])
    is_drawn = bootstrap and class_weight != "balanced_subsample"
    assert_allclose(roots.mean() if is_drawn else roots, 0.5, atol=0.015 if is_drawn else 1e-12)


@pytest.mark.parametrize("name", ["RandomForest", "ExtraTrees"])
def test_test_loss_on_large_tables_is_scikit_learns(name):
    X, y = make_classification(22_000, n_features=8, n_informative=5, n_classes=3, flip_y=0.1, random_state=0)
    X_numbers, numbers = make_friedman1(22_000, n_features=5, noise=1, random_state=0)
    losses = []
    for library in (weald, sklearn.ensemble):
        settings = {"n_estimators": 40, "random_state": 0, "n_jobs": 2}
        classifier = getattr(library, name + "Classifier")(**settings).fit(X[:8000], y[:8000])
        regressor = getattr(library, name + "Regressor")(**settings).fit(X_numbers[:8000], numbers[:8000])
        probabilities = classifier.predict_proba(X[8000:]) * 0.97 + 0.01
        error = mean_squared_error(numbers[8000:], regressor.predict(X_numbers[8000:])) ** 0.5
        losses.append([log_loss(y[8000:], probabilities), error])
    assert_allclose(*losses, rtol=0.015)


def test_views_are_neither_saved_nor_kept_past_their_model():
    forest = weald.RandomForestClassifier(20, random_state=0).fit(*WINE)
    size = len(pickle.dumps(forest))
    assert forest[3].tree_ is forest.estimators_[3].tree_
    assert len(pickle.dumps(forest)) == size
    model = weakref.ref(forest.model_)
    del forest
    gc.collect()
    assert model() is None


def test_a_fit_is_silent_unless_verbose(capsys):
    weald.RandomForestClassifier(12).fit(*WINE)
    assert capsys.readouterr() == ("", "")
    weald.RandomForestClassifier(12, verbose=1).fit(*WINE)
    assert "12/12 0:00:00" in capsys.readouterr().err
