"""Out-of-bag permutation importances."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import (
    accuracy_score,
    log_loss,
    make_scorer,
    mean_absolute_error,
    r2_score,
    roc_auc_score,
)

import weald
from weald import oob_permutation_importance
from weald.predict import leaves


def table(n_rows=200):
    """A strong column, a weak one with two values, noise with many, and a constant."""
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=n_rows), random.integers(2, size=n_rows), random.random(n_rows)])
    return np.column_stack([X, np.ones(n_rows)]), 2 * X[:, 0] + 1.5 * X[:, 1] + random.normal(size=n_rows)


def member_by_member(model, X, y, metric, n_repeats=2):
    def score(X):
        sums, counts = 0, np.zeros(len(X))
        columns = getattr(model, "estimators_features_", [slice(None)] * len(model))
        for member, drawn, own in zip(model, model.estimators_samples_, columns, strict=True):
            answers = member.predict_proba(X[:, own]) if is_classifier(model) else member.predict(X[:, own])
            answers = answers.reshape(len(X), -1)
            if getattr(model, "combine", "mean") != "mean":
                answers = np.eye(answers.shape[1])[answers.argmax(axis=1)]
            is_out = ~np.isin(np.arange(len(X)), drawn)
            sums, counts = sums + answers * is_out[:, None], counts + is_out
        return metric(y[counts > 0], sums[counts > 0] / counts[counts > 0, None])

    random, falls = np.random.RandomState(0), np.zeros((X.shape[1], n_repeats))
    for repeat in range(n_repeats):
        order = random.permutation(len(X))
        for column in range(X.shape[1]):
            falls[column, repeat] = score(X) - score(np.where(np.arange(X.shape[1]) == column, X[order], X))
    return falls


def accuracy(y, shares):
    return accuracy_score(y, np.unique(y)[shares.argmax(axis=1)])


@pytest.mark.parametrize(
    ("model", "scoring", "metric"),
    [
        (weald.RandomForestRegressor(70), None, r2_score),
        (weald.RandomForestQuantileRegressor(4), None, r2_score),
        (weald.RandomForestClassifier(4), None, accuracy),
        (weald.RandomForestClassifier(9, max_depth=3, combine="oob_weighted"), None, accuracy),
        (
            weald.ExtraTreesClassifier(9, bootstrap=True),
            "roc_auc",
            lambda y, shares: roc_auc_score(y, shares[:, 1]),
        ),
        (weald.BaggingRegressor(max_features=2, max_samples=0.5, bootstrap=False), None, r2_score),
        (
            weald.BaggingClassifier(LogisticRegression(), 3),
            "neg_log_loss",
            lambda y, shares: -log_loss(y, shares),
        ),
        (
            weald.BaggingRegressor(Ridge(), 3, max_features=3),
            make_scorer(mean_absolute_error),
            mean_absolute_error,
        ),
    ],
)
def test_against_asking_each_member(model, scoring, metric):
    X, y = table()
    y = np.where(y > 1, "high", "low") if is_classifier(model) else y
    model.set_params(random_state=0).fit(X, y)
    result = oob_permutation_importance(model, X, y, scoring=scoring, n_repeats=2, random_state=0)
    assert_allclose(result.importances, member_by_member(model, X, y, metric), atol=1e-12)
    assert_array_equal(result.importances_mean, result.importances.mean(axis=1))
    assert_array_equal(result.importances_std, result.importances.std(axis=1))
    assert_array_equal(X, table()[0])


@pytest.mark.parametrize("kind", [weald.RandomForestRegressor, weald.RandomForestClassifier])
def test_noise_with_many_values_scores_about_zero(kind):
    X, y = table(2000)
    frame = pd.DataFrame(X[:, :3]).add_prefix("x").assign(shop=[f"shop {row % 300}" for row in range(2000)])
    y = y > 1 if is_classifier(kind()) else y
    forest = kind(60, random_state=0).fit(frame, y)
    strong, weak, *noise = oob_permutation_importance(forest, frame, y, random_state=0).importances_mean
    assert strong > weak > 0.03
    assert_allclose(noise, 0, atol=0.01)
    assert forest.feature_importances_[2] > 0.05


@pytest.mark.parametrize(
    "model", [weald.RandomForestRegressor(20), weald.BaggingRegressor(Ridge(solver="lsqr"), 3)]
)
@pytest.mark.parametrize(
    "convert",
    [sparse.csr_array, pl.DataFrame, lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1])],
    ids=["sparse", "Polars", "pandas"],
)
def test_any_kind_of_table(model, convert):
    X, y = table()
    X[X < 0] = 0
    model.set_params(random_state=0).fit(convert(X), y)
    result = oob_permutation_importance(model, convert(X), y, random_state=0)
    expected = oob_permutation_importance(model.fit(X, y), X, y, random_state=0)
    assert_allclose(result.importances, expected.importances, atol=0.02)


def test_threads_change_nothing_and_scorers_may_be_several(many_cores):
    X, y = table(3000)
    forest = weald.RandomForestRegressor(20).fit(X, y)
    both = oob_permutation_importance(forest, X, y, scoring=["r2", "neg_max_error"], n_jobs=3, random_state=1)
    assert list(both) == ["r2", "neg_max_error"]
    alone = oob_permutation_importance(forest, X, y, n_jobs=1, random_state=1)
    assert_array_equal(both["r2"].importances, alone.importances)


def test_absent_rows_do_not_count_and_weights_do():
    X, y = table(600)
    is_present = np.arange(600) % 3 > 0
    forest = weald.RandomForestRegressor(20, random_state=0).fit(X, y, is_present)
    plain = oob_permutation_importance(forest, X, y, random_state=0).importances
    X[~is_present], y[~is_present] = 99, -99
    assert_array_equal(oob_permutation_importance(forest, X, y, random_state=0).importances, plain)
    weighted = oob_permutation_importance(
        forest, X, y, random_state=0, sample_weight=np.exp(-np.abs(X[:, 0]) * 4)
    )
    assert weighted.importances_mean[1] > 2 * plain[1].mean()


@pytest.mark.parametrize("kind", [weald.RandomForestRegressor, weald.RandomForestClassifier])
def test_several_outputs(kind):
    X = table()[0]
    Y = np.column_stack([np.digitize(X[:, 0], [-1, 1]), X[:, 1] + 5])
    result = oob_permutation_importance(kind(20, random_state=0).fit(X, Y), X, Y, random_state=0)
    assert_array_equal(result.importances_mean > 0.2, [True, True, False, False])


def test_what_cannot_be_judged_is_refused():
    X, y = table()
    forest = weald.RandomForestRegressor(3, random_state=0).fit(X, y)
    for reason, arguments in {
        "X has 100 rows, but .* 200": (forest, X[:100], y[:100]),
        "not the table that .* was fitted on": (forest, X[::-1], y[::-1]),
        "y has 2 outputs": (forest, X, np.column_stack([y, y])),
        "Set bootstrap=True": (weald.ExtraTreesRegressor(3).fit(X, y), X, y),
        "Every row is in every bag": (weald.RandomForestRegressor(3).fit(X[:1], y[:1]), X[:1], y[:1]),
        "not among the classes": (
            weald.RandomForestClassifier(3).fit(X, y > 0),
            X,
            np.where(y > 0, "a", "b"),
        ),
        "need a forest or bagging": (weald.GradientBoostingRegressor(), X, y),
    }.items():
        with pytest.raises((ValueError, TypeError), match=reason):
            oob_permutation_importance(*arguments)
    with pytest.raises(ValueError, match="n_repeats must be"):
        oob_permutation_importance(forest, X, y, n_repeats=0)
    with pytest.raises(NotFittedError):
        oob_permutation_importance(weald.RandomForestRegressor(), X, y)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_trees_and_columns_may_come_in_several_batches(container, monkeypatch):
    monkeypatch.setattr(leaves, "_LEAVES_AT_ONCE", 400)
    X = np.random.default_rng(0).random((40, 70))
    forest = weald.RandomForestRegressor(66, max_features=1, max_depth=3, random_state=0).fit(X, y := X[:, 0])
    found = oob_permutation_importance(forest, container(X), y, n_repeats=1, random_state=0)
    assert np.count_nonzero(found.importances) > 64
    assert_allclose(found.importances, member_by_member(forest, X, y, r2_score, 1), atol=1e-12)
