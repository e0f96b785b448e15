"""AdaBoost against scikit-learn, its definition, and hard inputs."""

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
import sklearn.tree
from contract import excused_if
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits, load_iris, make_classification, make_friedman1
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks
from tree_oracle import assert_same_model

import weald

IRIS, SPECIES = load_iris(return_X_y=True)
ALGORITHMS = ["SAMME", "SAMME.R"]


class ForeignClassifier(weald.DecisionTreeClassifier):
    """A subclass goes the way of any other estimator."""


class ForeignRegressor(weald.DecisionTreeRegressor):
    pass


def labelled(n_rows, n_classes):
    X, y = make_classification(n_rows, n_features=6, n_informative=4, n_classes=n_classes, random_state=0)
    return X.astype(np.float32), y


@parametrize_with_checks(
    [
        weald.AdaBoostClassifier(n_estimators=5),
        weald.AdaBoostClassifier(n_estimators=5, algorithm="SAMME.R"),
        weald.AdaBoostClassifier(LogisticRegression(C=1e3), n_estimators=2),
        weald.AdaBoostRegressor(n_estimators=5),
    ],
    expected_failed_checks=excused_if(lambda each: isinstance(each, weald.AdaBoostRegressor)),
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "base",
    [None, sklearn.tree.DecisionTreeClassifier(max_depth=2, min_samples_leaf=40), RidgeClassifier(1e-3)],
    ids=str,
)
def test_discrete_adaboost_equals_scikit_learns(base, n_classes):
    X, y = labelled(600, n_classes)
    weights = np.random.default_rng(0).lognormal(size=600)
    ours, theirs = (
        library.AdaBoostClassifier(base, n_estimators=20, learning_rate=0.7, random_state=0).fit(
            X, y, weights
        )
        for library in (weald, sklearn.ensemble)
    )
    assert hasattr(ours, "model_") != isinstance(base, RidgeClassifier)
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, rtol=1e-5)
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_, rtol=1e-4)
    for method in ("decision_function", "predict_proba", "predict_log_proba", "predict"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-5)
    for method in ("staged_decision_function", "staged_predict_proba", "staged_predict"):
        assert_allclose(list(getattr(ours, method)(X)), list(getattr(theirs, method)(X)), atol=1e-5)
    assert list(ours.staged_score(X, y)) == list(theirs.staged_score(X, y))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_real_adaboost_follows_its_definition(n_classes):
    X, y = labelled(400, n_classes)
    coding = np.where(np.eye(n_classes)[y] == 1, 1, -1 / (n_classes - 1))
    weights, decision = np.ones(400), 0
    for _ in range(15):
        stump = sklearn.tree.DecisionTreeClassifier(max_depth=1, min_samples_leaf=80).fit(X, y, weights)
        logarithms = np.log(np.maximum(stump.predict_proba(X), np.finfo(float).eps))
        decision += (n_classes - 1) * (logarithms - logarithms.mean(axis=1, keepdims=True)) / 15
        weights = weights * np.exp(-0.5 * (n_classes - 1) / n_classes * (coding * logarithms).sum(axis=1))
    model = weald.AdaBoostClassifier(stump, n_estimators=15, learning_rate=0.5, algorithm="SAMME.R").fit(X, y)
    assert_allclose(model.decision_function(X), decision if n_classes > 2 else decision @ [-1, 1], atol=1e-9)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_trees_on_the_engine_equal_trees_fitted_one_by_one(algorithm):
    X, y = labelled(500, 3)
    frame = pd.DataFrame(X).add_prefix("x").assign(x0=lambda f: f.x0.round().astype(str) + " stars")
    frame = frame.assign(x1=frame.x1.mask(frame.x2 > 1))
    labels, settings = (
        np.array(list("cab"))[y],
        {"max_depth": 2, "min_samples_leaf": 40, "class_weight": {"a": 2}},
    )
    fast, plain = (
        weald.AdaBoostClassifier(kind(**settings), n_estimators=8, algorithm=algorithm).fit(frame, labels)
        for kind in (weald.DecisionTreeClassifier, ForeignClassifier)
    )
    assert_allclose(fast.predict_proba(frame), plain.predict_proba(frame))
    assert_allclose(fast.feature_importances_, plain.feature_importances_)
    assert_array_equal(fast[3].predict(frame), plain[3].predict(frame))
    assert_allclose(list(fast.staged_predict_proba(frame))[-1], fast.predict_proba(frame))


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_regression_follows_its_definition(loss):
    X, y = make_friedman1(300, noise=1, random_state=0)
    model = weald.AdaBoostRegressor(n_estimators=12, learning_rate=0.8, loss=loss, random_state=0).fit(X, y)
    answers, weights = np.array([member.predict(X) for member in model]), np.full(300, 1 / 300)
    for answer, say, error in zip(answers, model.estimator_weights_, model.estimator_errors_, strict=True):
        share = abs(answer - y) / abs(answer - y).max()
        losses = {"linear": share, "square": share**2, "exponential": 1 - np.exp(-share)}[loss]
        assert (error, say) == pytest.approx((weights @ losses, 0.8 * np.log(1 / error - 1)))
        weights = weights * (error / (1 - error)) ** (0.8 * (1 - losses))
        weights /= weights.sum()
    says = np.broadcast_to(model.estimator_weights_[:, None], answers.shape)
    assert_array_equal(
        model.predict(X), np.quantile(answers, 0.5, axis=0, weights=says, method="inverted_cdf")
    )
    assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))


@pytest.mark.parametrize("base", [None, ForeignRegressor(max_depth=3), LinearRegression()], ids=str)
def test_regression_scores_as_scikit_learns_does(base):
    X, y = make_friedman1(2000, noise=1, random_state=0)
    ours, theirs = (
        np.mean(
            [
                library.AdaBoostRegressor(base, n_estimators=20, random_state=seed)
                .fit(X[:500], y[:500])
                .score(X[500:], y[500:])
                for seed in range(5)
            ]
        )
        for library in (weald, sklearn.ensemble)
    )
    assert ours == pytest.approx(theirs, abs=0.015)


def test_a_large_table_loses_nothing_to_scikit_learn():
    X, y = labelled(16_000, 2)
    ours, theirs = (
        library.AdaBoostClassifier(random_state=0).fit(X[:8000], y[:8000]).predict_log_proba(X[8000:])
        for library in (weald, sklearn.ensemble)
    )
    truth = np.arange(8000), y[8000:]
    assert ours[truth].mean() == pytest.approx(theirs[truth].mean(), rel=0.01)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("learning_rate", [3, 1000])
def test_a_large_learning_rate_stays_finite(algorithm, learning_rate):
    model = weald.AdaBoostClassifier(learning_rate=learning_rate, algorithm=algorithm).fit(IRIS, SPECIES)
    for values in (model.estimator_weights_, model.feature_importances_, model.predict_proba(IRIS)):
        assert np.isfinite(values).all()
    assert np.isfinite(
        weald.AdaBoostRegressor(learning_rate=learning_rate).fit(IRIS, SPECIES).predict(IRIS)
    ).all()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_predict_is_the_likeliest_class_on_digits(algorithm):
    X, y = load_digits(return_X_y=True)
    model = weald.AdaBoostClassifier(algorithm=algorithm, random_state=0).fit(sparse.csr_array(X), y + 1)
    assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1) + 1)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_degenerate_tables_give_the_best_constant(algorithm):
    model = weald.AdaBoostClassifier(algorithm=algorithm)
    assert model.fit(np.ones((4, 2)), [0, 1, 1, 1]).predict([[0, 0]]) == 1
    assert model.fit(np.ones((4, 2)), [0, 1, 0, 1]).predict([[0, 0]]) == 0
    assert_array_equal(model.fit([[1], [2]], ["a", "a"]).predict_proba([[0]]), [[1]])
    assert weald.AdaBoostRegressor().fit([[1]], [2.5]).predict([[0]]) == 2.5


def test_a_perfect_member_ends_the_boosting():
    model = weald.AdaBoostClassifier(n_estimators=3).fit(IRIS, SPECIES == 0)
    assert (len(model), model.estimator_weights_.tolist(), model.estimator_errors_.tolist()) == (
        1,
        [1, 0, 0],
        [0, 1, 1],
    )


@pytest.mark.parametrize("kind", [weald.AdaBoostClassifier, weald.AdaBoostRegressor])
def test_rows_of_zero_weight_are_absent(kind):
    kept = np.arange(150) % 3 > 0
    whole, part = (
        kind(n_estimators=6, random_state=0).fit(IRIS, SPECIES, kept * 1.0),
        kind(n_estimators=6, random_state=0),
    )
    assert_allclose(whole.predict(IRIS), part.fit(IRIS[kept], SPECIES[kept]).predict(IRIS))
    assert_allclose(whole.estimator_weights_, part.estimator_weights_)


def test_one_seed_gives_one_model_at_any_thread_count(many_cores):
    X, y = make_friedman1(20_000, random_state=0)
    assert_same_model(
        *(weald.AdaBoostRegressor(n_estimators=5, n_jobs=n, random_state=0).fit(X, y) for n in (1, 4))
    )


def test_an_unfit_base_is_named():
    with pytest.raises(ValueError, match="KNeighborsClassifier doesn't support sample_weight"):
        weald.AdaBoostClassifier(KNeighborsClassifier()).fit(IRIS, SPECIES)
    with pytest.raises(TypeError, match="predict_proba, which RidgeClassifier lacks"):
        weald.AdaBoostClassifier(RidgeClassifier(), algorithm="SAMME.R").fit(IRIS, SPECIES)
    with pytest.raises(ValueError, match="worse than random"):
        weald.AdaBoostClassifier(DummyClassifier(strategy="constant", constant=True)).fit(IRIS, SPECIES == 0)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_class_of_zero_weight_is_absent(algorithm):
    model = weald.AdaBoostClassifier(n_estimators=5, algorithm=algorithm, random_state=0)
    errors = model.fit(IRIS, SPECIES, SPECIES > 0).estimator_errors_
    assert_allclose(errors, model.fit(IRIS[50:], SPECIES[50:]).estimator_errors_)
