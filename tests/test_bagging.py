"""Bagging of trees and of any other estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.ensemble
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris, load_wine
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import weald

X, CODES = load_wine(return_X_y=True)
LABELS = np.array(["barolo", "grignolino", "barbera"])[CODES]
DIABETES = load_diabetes(return_X_y=True)
BASES = [None, GaussianNB(), KNeighborsClassifier(3)]


def members_on(bagging, X):
    return [
        (member, X[:, columns]) for member, columns in zip(bagging, bagging.estimators_features_, strict=True)
    ]


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("bootstrap", [True, False])
@pytest.mark.parametrize("columns", [{}, {"max_features": 0.4}, {"bootstrap_features": True}])
def test_members_are_fitted_on_their_rows_and_columns_and_averaged(base, bootstrap, columns):
    bagging = weald.BaggingClassifier(base, 5, max_samples=60, bootstrap=bootstrap, random_state=0, **columns)
    bagging.fit(X, LABELS)
    for (member, own), rows in zip(members_on(bagging, X), bagging.estimators_samples_, strict=True):
        assert len(rows) == 60 and (len(set(rows)) < 60) == bootstrap
        assert own.shape[1] == (5 if "max_features" in columns else 13)
        if base is None:
            assert (
                member.score(own[rows], LABELS[rows]) == 1 and member.tree_.weighted_n_node_samples[0] == 60
            )
        else:
            again = clone(base).fit(own[rows], LABELS[rows])
            assert_allclose(member.predict_proba(own), again.predict_proba(own), atol=1e-2)
    expected = np.mean([member.predict_proba(own) for member, own in members_on(bagging, X)], axis=0)
    assert_allclose(bagging.predict_proba(X), expected)
    assert_allclose(np.exp(bagging.predict_log_proba(X)), expected)


@pytest.mark.parametrize("base", [None, Ridge(0.1), KNeighborsRegressor()])
def test_out_of_bag_scores_agree_with_scikit_learn(base):
    ours, theirs = (
        library.BaggingRegressor(base, 60, max_features=0.7, oob_score=True, random_state=0).fit(*DIABETES)
        for library in (weald, sklearn.ensemble)
    )
    assert ours.oob_score_ == pytest.approx(theirs.oob_score_, abs=0.04)


def test_either_librarys_tree_runs_on_the_forest_engine_but_a_subclass_runs_itself():
    class Contrary(sklearn.tree.DecisionTreeClassifier):
        def predict_proba(self, X):
            return super().predict_proba(X)[:, ::-1]

    settings = {"max_depth": 3, "max_features": 0.5, "splitter": "random", "criterion": "entropy"}
    ours, theirs, contrary = (
        weald.BaggingClassifier(tree(**settings), random_state=0).fit(X, LABELS)
        for tree in (weald.DecisionTreeClassifier, sklearn.tree.DecisionTreeClassifier, Contrary)
    )
    assert isinstance(theirs[0], weald.DecisionTreeClassifier) and theirs[0].get_depth() == 3
    assert_array_equal(ours.predict_proba(X), theirs.predict_proba(X))
    assert isinstance(contrary[0], Contrary) and contrary.score(X, LABELS) < 0.6
    with pytest.raises(ValueError, match="'max_depth' parameter of DecisionTreeClassifier"):
        theirs.set_params(estimator__max_depth=0).fit(X, LABELS)


def test_a_trees_class_weights_scale_its_draws():
    weight_of = {"barolo": 5, "grignolino": 1, "barbera": 0}
    bagging = weald.BaggingClassifier(weald.DecisionTreeClassifier(class_weight=weight_of), 3, random_state=0)
    for member, rows in zip(bagging.fit(X, LABELS), bagging.estimators_samples_, strict=True):
        assert member.tree_.weighted_n_node_samples[0] == sum(map(weight_of.get, LABELS[rows]))
    assert "barbera" not in bagging.predict(X)


@pytest.mark.parametrize("base", BASES)
def test_a_warm_start_equals_one_larger_fit(base):
    whole = weald.BaggingClassifier(base, 30, max_features=5, oob_score=True, random_state=0)
    grown = clone(whole).set_params(n_estimators=4, oob_score=False, warm_start=True).fit(X, LABELS)
    grown.set_params(n_estimators=30, oob_score=True).fit(X, LABELS)
    assert_array_equal(grown.predict_proba(X), whole.fit(X, LABELS).predict_proba(X))
    assert_array_equal(grown.oob_decision_function_, whole.oob_decision_function_)
    with pytest.raises(ValueError, match="cannot add"):
        grown.set_params(n_estimators=31, estimator=GaussianNB() if base is None else None).fit(X, LABELS)


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize("settings", [{}, {"bootstrap": False}, {"bootstrap": False, "max_samples": 0.5}])
def test_rows_of_zero_weight_are_absent(base, settings):
    kept = np.arange(len(X)) % 3 > 0
    bagging = weald.BaggingClassifier(base, random_state=0, **settings)
    weighted = clone(bagging).fit(X, np.where(kept, LABELS, "barolo"), sample_weight=kept)
    assert_allclose(weighted.predict_proba(X), bagging.fit(X[kept], LABELS[kept]).predict_proba(X))


def test_weights_are_chances_unless_a_bag_takes_every_row():
    X, y = DIABETES
    weights = np.where(np.arange(442) < 221, 3.0, 1.0)
    rows = np.concatenate(
        weald.BaggingRegressor(Ridge(), random_state=0).fit(X, y, weights).estimators_samples_
    )
    assert (rows < 221).mean() == pytest.approx(0.75, abs=0.03)
    whole = weald.BaggingRegressor(Ridge(), 2, bootstrap=False).fit(X, y, weights)
    assert_allclose(whole.predict(X), Ridge().fit(X, y, weights).predict(X))


@pytest.mark.parametrize("base", [None, LogisticRegression(), RidgeClassifier(), KNeighborsClassifier(1)])
def test_bags_that_lack_a_class_or_have_only_one(base):
    X, y = np.array([[0.0]] * 2 + [[5.0]] * 12 + [[10.0]] * 2), np.array([*"aa", *"b" * 12, *"cc"])
    bagging = weald.BaggingClassifier(base, 60, max_samples=5, oob_score=True, random_state=0).fit(X, y)
    assert {len(set(y[rows])) for rows in bagging.estimators_samples_} == {1, 2, 3}
    shares = bagging.predict_proba([[0.0], [10.0]])
    assert_allclose(shares.sum(axis=1), 1)
    assert shares[0, 0] > 0.2 > 0.02 > shares[0, 2] and shares[1, 2] > 0.2 > 0.02 > shares[1, 0]
    if hasattr(bagging, "decision_function"):
        assert bagging.decision_function(X).shape == (16, 3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("base", [None, weald.RandomForestClassifier(3)])
def test_members_draw_from_the_users_frame(frame, base):
    table = frame({"alcohol": X[:, 0], "proline": X[:, 12], "kind": LABELS})
    bagging = weald.BaggingClassifier(base, 30, bootstrap_features=True, oob_score=True, random_state=0)
    assert bagging.fit(table, CODES).score(table, CODES) == 1 and bagging.oob_score_ > 0.95
    assert weald.compare(bagging, table, CODES).best_member.score == 1


def test_documents_sparse_matrices_kernels_and_several_outputs():
    reviews, verdicts = ["good film", "bad film", "good play", "bad play"] * 5, ["yes", "no"] * 10
    reader = weald.BaggingClassifier(make_pipeline(CountVectorizer(), MultinomialNB()), random_state=0)
    assert reader.fit(reviews, verdicts).predict(["bad", "good"]).tolist() == ["no", "yes"]

    X, y = load_iris(return_X_y=True)
    for base in (None, MultinomialNB()):
        dense = weald.BaggingClassifier(base, max_features=3, random_state=0)
        from_sparse = clone(dense).fit(sparse.coo_array(X), y).predict_proba(sparse.csc_matrix(X))
        assert_allclose(from_sparse, dense.fit(X, y).predict_proba(X))
    assert (
        weald.BaggingClassifier(SVC(kernel="precomputed"), random_state=0).fit(X @ X.T, y).score(X @ X.T, y)
        > 0.95
    )
    for base in (None, Ridge()):
        both = weald.BaggingRegressor(base, 30, oob_score=True, random_state=0).fit(X[:, :3], X[:, 2:])
        assert (
            both.predict(X[:, :3]).shape == both.oob_prediction_.shape == (150, 2) and both.oob_score_ > 0.9
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_samples": 200, "bootstrap": False}, "max_samples=200 must be <= the 178 rows"),
        ({"max_features": 14}, "max_features=14 is more than the 13"),
        ({"oob_score": True, "bootstrap": False}, "oob_score=True needs bootstrap=True"),
        ({"estimator": Ridge()}, "should be a classifier"),
        ({"estimator": KNeighborsClassifier(-1)}, r"Member 0 \(KNeighborsClassifier\) failed"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    bagging = weald.BaggingClassifier(**settings)
    with pytest.raises(ValueError, match=message):
        bagging.fit(X, LABELS)
    assert not [name for name in vars(bagging) if name.endswith("_")]


@pytest.mark.parametrize("base", [weald.DecisionTreeClassifier(max_depth=1), GaussianNB()])
def test_settings_changed_after_a_fit_wait_for_the_next(base):
    model = weald.BaggingClassifier(base, combine="oob_weighted").fit(X, LABELS)
    before = model.predict_proba(X)
    model.set_params(combine="mean", estimator=RidgeClassifier())
    assert_array_equal(model.predict_proba(X), before)
    assert not hasattr(model, "decision_function")


def test_a_frozen_base_has_no_out_of_bag_score():
    frozen = FrozenEstimator(KNeighborsClassifier(1).fit(X, LABELS))
    with pytest.raises(ValueError, match=r"frozen estimator.*drop oob_score=True"):
        weald.BaggingClassifier(frozen, oob_score=True).fit(X, LABELS)


def test_metadata_routed_to_a_tree_reaches_it():
    with sklearn.config_context(enable_metadata_routing=True):
        tree = sklearn.tree.DecisionTreeClassifier().set_fit_request(sample_weight="trust")
        model = weald.BaggingClassifier(tree, 3).fit(X, LABELS, trust=1.0 * (LABELS == "barolo"))
        assert set(model.predict(X)) == {"barolo"}
