"""GradientBoostingClassifier and GradientBoostingRegressor give scikit-learn's results."""

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer, make_moons
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import confusion_matrix, mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from tree_oracle import assert_same_model

from weald import GradientBoostingClassifier, GradientBoostingRegressor


def table(n_rows):
    """Few enough distinct values for bins to be exact, and none that float32 would round."""
    random = np.random.default_rng(0)
    X = random.integers(-64, 64, size=(n_rows, 4)) / 32
    return (
        X,
        X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + random.normal(size=n_rows),
        random.uniform(0.5, 2, n_rows),
    )


def both(name, X, y, weights, **settings):
    ours = GradientBoostingRegressor if name == "Regressor" else GradientBoostingClassifier
    kinds = ours, getattr(sklearn.ensemble, f"GradientBoosting{name}")
    return [
        kind(**{"n_estimators": 4, "min_samples_leaf": 15} | settings).fit(X, y, weights) for kind in kinds
    ]


@pytest.mark.parametrize("n_rows", [600, 5_000], ids=["exact", "binned"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "absolute_error"},
        {"loss": "huber", "alpha": 0.7},
        {"loss": "quantile", "alpha": 0.2, "max_depth": 2},
        {"max_leaf_nodes": 6, "max_depth": None, "learning_rate": 0.7},
        {"min_impurity_decrease": 0.01, "max_depth": 5},
        {"min_weight_fraction_leaf": 0.1, "min_samples_split": 0.3},
        {"ccp_alpha": 0.02, "max_depth": 5},
        {"init": "zero"},
        {"init": LinearRegression()},
    ],
    ids=str,
)
def test_regressors_match_scikit_learn(n_rows, settings):
    X, y, weights = table(n_rows)
    ours, theirs = both("Regressor", X, y, weights, **settings)
    assert_allclose(list(ours.staged_predict(X)), list(theirs.staged_predict(X)), atol=1e-6)
    assert_allclose(ours.train_score_, theirs.train_score_, rtol=1e-6)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-6)


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile"])
def test_quantiles_without_weights_match_scikit_learn(loss):
    X, y, _ = table(600)
    ours, theirs = both("Regressor", X, y, None, loss=loss, max_depth=1)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.init_.constant_, ours.model_.baseline[None])


@pytest.mark.parametrize("n_rows", [600, 5_000], ids=["exact", "binned"])
@pytest.mark.parametrize(
    ("cuts", "settings"),
    [
        ([0], {}),
        ([-1, 1], {}),
        ([0], {"loss": "exponential"}),
        ([-1, 1], {"init": LogisticRegression(tol=1e-9)}),
    ],
    ids=str,
)
def test_classifiers_match_scikit_learn(n_rows, cuts, settings):
    X, y, weights = table(n_rows)
    ours, theirs = both("Classifier", X, np.digitize(y, cuts), weights, **settings)
    tolerance = 1e-3 if "init" in settings else 1e-9
    for method in ("decision_function", "predict_proba", "predict_log_proba"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=tolerance)
    assert_allclose(ours.train_score_, theirs.train_score_, atol=tolerance)
    assert (ours.apply(X).shape, ours.estimators_.shape) == (theirs.apply(X).shape, theirs.estimators_.shape)
    own, their = ours.estimators_[-1, -1], theirs.estimators_[-1, -1]
    assert_allclose(own.predict(X), their.predict(X), atol=10 * tolerance)
    assert_allclose(np.sort(own.tree_.impurity), np.sort(their.tree_.impurity), atol=tolerance)
    assert_array_equal(own.apply(X), ours.apply(X)[:, -1, -1])


def test_binning_a_long_tail_costs_little():
    random = np.random.default_rng(0)
    X = random.lognormal(size=(26_000, 2))
    y = X[:, 0] + np.sqrt(X[:, 1]) + random.normal(size=len(X))
    ours, theirs = both("Regressor", X[:6_000], y[:6_000], None, n_estimators=40, min_samples_leaf=1)
    errors = [mean_squared_error(y[6_000:], model.predict(X[6_000:])) for model in (ours, theirs)]
    assert errors[0] < 1.01 * errors[1]


def test_textbook_results():
    X_train, X_test, y_train, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
    scaler = StandardScaler().fit(X_train)
    model = GradientBoostingClassifier(max_depth=2, learning_rate=0.01, random_state=0)
    predicted = model.fit(scaler.transform(X_train), y_train).predict(scaler.transform(X_test))
    assert confusion_matrix(y_test, predicted).tolist() == [[49, 4], [1, 89]]
    X_train, X_test, y_train, y_test = train_test_split(
        *make_moons(500, noise=0.3, random_state=42), random_state=42
    )
    model = GradientBoostingClassifier(max_depth=2, n_estimators=30, random_state=0)
    assert model.fit(X_train, y_train).score(X_test, y_test) == 0.912


@pytest.mark.parametrize("n_rows", [600, 5_000], ids=["exact", "binned"])
def test_out_of_bag_losses_are_those_of_the_rows_left_out(n_rows):
    X, y, _ = table(n_rows)
    model = GradientBoostingRegressor(n_estimators=8, subsample=0.25, random_state=0).fit(X, y)
    overall = [mean_squared_error(y, predicted) for predicted in model.staged_predict(X)]
    assert_allclose(0.25 * model.train_score_ + 0.75 * model.oob_scores_, overall)
    assert_allclose(model.oob_improvement_[1:], -np.diff(model.oob_scores_))
    assert model.oob_score_ == model.oob_scores_[-1] and model.oob_improvement_[0] > 0
    assert model[3, 0].tree_.n_node_samples[0] == n_rows / 4
    assert not hasattr(model.set_params(subsample=1.0).fit(X, y), "oob_score_")


@pytest.mark.parametrize("n_rows", [600, 5_000], ids=["exact", "binned"])
def test_a_warm_start_equals_one_longer_fit(n_rows):
    X, y, _ = table(n_rows)
    settings, labels = {"subsample": 0.6, "max_features": 2, "random_state": 0}, np.digitize(y, [-1, 1])
    warm = GradientBoostingClassifier(n_estimators=2, warm_start=True, **settings).fit(X, labels)
    cold = GradientBoostingClassifier(n_estimators=5, **settings).fit(X, labels)
    assert_same_model(warm.set_params(n_estimators=5).fit(X, labels), cold)
    assert_array_equal([warm.train_score_, warm.oob_improvement_], [cold.train_score_, cold.oob_improvement_])


def test_a_monitor_sees_the_model_so_far_and_can_stop():
    X, y, _ = table(600)

    def monitor(number, model, details):
        assert len(model.train_score_) == len(model.estimators_) == number + 1
        assert_allclose(model.predict(X), details["raw_predictions"][:, 0])
        return number == 2

    assert GradientBoostingRegressor().fit(X, y, monitor=monitor).n_estimators_ == 3


def test_early_stopping_ends_a_long_fit():
    X, y, _ = table(600)
    rounds = [
        GradientBoostingRegressor(n_estimators=5_000, n_iter_no_change=5, tol=tol, random_state=0)
        .fit(X, y)
        .n_estimators_
        for tol in (100, 1e-4)
    ]
    assert rounds[0] == 6 and 20 < rounds[1] < 500


@pytest.mark.parametrize("n_rows", [600, 5_000], ids=["exact", "binned"])
def test_categories_missing_values_and_sparse_tables(n_rows):
    X, y, _ = table(n_rows)
    frame = pd.DataFrame(
        {"letter": np.resize(list("abcdef"), n_rows), "number": np.where(X[:, 0] > 1, np.nan, X[:, 1])}
    )
    exact = frame.letter.isin(["a", "d", "e"]) + 2.0 * frame.number.isna()
    model = GradientBoostingRegressor(n_estimators=1, learning_rate=1, max_depth=2)
    assert_allclose(model.fit(frame, exact).predict(frame), exact, atol=1e-9)
    X[np.abs(X) < 1] = 0
    assert_allclose(model.fit(sparse.csr_array(X), y).predict(X), model.fit(X, y).predict(X))
