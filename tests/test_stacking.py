"""Stacking by folds and by bootstrap, and that neither leaks."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_diabetes, load_iris, make_moons, make_multilabel_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import BayesianRidge, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC

import weald

X, CODES = load_iris(return_X_y=True)
LABELS = np.array(["setosa", "versicolor", "virginica"])[CODES]
DIABETES = load_diabetes(return_X_y=True)
RANDOM = np.random.default_rng(0)
NOISE, COINS = RANDOM.normal(size=(600, 5)), RANDOM.integers(2, size=600)


def classifiers():
    return [("svm", LinearSVC(random_state=0)), ("bayes", GaussianNB()), ("ridge", Ridge())]


def memorisers():
    return [("near", KNeighborsClassifier(1)), ("tree", weald.DecisionTreeClassifier(random_state=0))]


@pytest.mark.parametrize("passthrough", [False, True])
@pytest.mark.parametrize("method", ["auto", "predict"])
@pytest.mark.parametrize("y", [LABELS, CODES == 1], ids=["three classes", "two"])
def test_a_classifier_agrees_with_scikit_learn(y, method, passthrough):
    final = LogisticRegression(max_iter=1000, tol=1e-10)
    ours, theirs = (
        library.StackingClassifier(classifiers(), final, stack_method=method, passthrough=passthrough).fit(
            X, y
        )
        for library in (weald, sklearn.ensemble)
    )
    assert ours.stack_method_ == theirs.stack_method_
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    for answer in ("transform", "predict_proba", "decision_function"):
        assert_allclose(getattr(ours, answer)(X), getattr(theirs, answer)(X), atol=1e-4)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.coo_matrix])
def test_a_regressor_agrees_with_scikit_learn(container):
    X, y = container(DIABETES[0]), DIABETES[1]
    members = [("ridge", Ridge()), ("light", Ridge(0.01))]
    ours, theirs = (
        library.StackingRegressor(members, Ridge(), passthrough=True).fit(
            X, y, sample_weight=np.arange(442) % 3
        )
        for library in (weald, sklearn.ensemble)
    )
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-3)


def test_out_of_fold_predictions_are_kept_in_row_order():
    folds = KFold(4, shuffle=True, random_state=0)
    stack = weald.StackingRegressor([("ridge", Ridge())], BayesianRidge(), cv=folds).fit(*DIABETES)
    assert_allclose(stack.oof_predictions_[:, 0], cross_val_predict(Ridge(), *DIABETES, cv=folds))
    assert len(stack.predict(DIABETES[0], return_std=True)) == 2


@pytest.mark.parametrize(
    "cv",
    [
        TimeSeriesSplit(3),
        ShuffleSplit(3, random_state=0),
        RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
    ],
)
def test_rows_never_predicted_are_left_out_and_repeats_averaged(cv):
    X, y = DIABETES
    stack = weald.StackingRegressor([("ridge", Ridge())], LinearRegression(), cv=cv).fit(X, y)
    folds = [pd.Series(Ridge().fit(X[fit], y[fit]).predict(X[rows]), rows) for fit, rows in cv.split(X)]
    expected = pd.concat(folds).groupby(level=0).mean()
    assert_allclose(stack.oof_predictions_[:, 0], expected.reindex(range(442)))
    assert_allclose(stack.final_estimator_.coef_, np.polyfit(expected, y[expected.index], 1)[0])


@pytest.mark.parametrize(
    "stack",
    [
        weald.StackingClassifier(memorisers()),
        weald.StackingClassifier(memorisers(), cv=TimeSeriesSplit(3), passthrough=True),
        weald.StackingClassifier(memorisers(), weald.StackingClassifier(memorisers())),
        weald.BootstrapStackingClassifier(KNeighborsClassifier(1), random_state=0),
        weald.BootstrapStackingClassifier(random_state=0),
    ],
)
def test_random_labels_cannot_be_learned_from_members_that_memorise_them(stack):
    stack.fit(NOISE, COINS)
    assert all(member.score(NOISE, COINS) > 0.58 for member in stack.estimators_)
    seen = ~np.isnan(stack.oof_predictions_[:, 0])
    hits = stack.oof_predictions_[seen].round() == COINS[seen, None]
    assert seen.sum() >= 299 and abs(hits.mean() - 0.5) < 0.06
    if isinstance(final := stack.final_estimator_, LogisticRegression):
        assert abs(final.coef_).max() < 1


@pytest.mark.parametrize(
    "stack",
    [
        weald.StackingClassifier(memorisers()),
        weald.StackingClassifier(memorisers(), cv=GroupKFold(3)),
        weald.StackingClassifier([("inner", weald.StackingClassifier(memorisers(), cv=GroupKFold(2)))]),
        weald.BootstrapStackingClassifier(random_state=0),
    ],
)
def test_groups_stay_whole(stack):
    groups = np.tile(np.arange(200), 3)
    stack.fit(NOISE[groups], COINS[groups], groups=groups.astype(str))
    seen = ~np.isnan(stack.oof_predictions_[:, 0])
    assert (stack.oof_predictions_[seen].round() == COINS[groups][seen, None]).mean() < 0.62


def test_leaky_folds_and_frozen_members_are_refused():
    with pytest.raises(ValueError, match="50 rows among both"):
        weald.StackingClassifier(classifiers(), cv=[(np.arange(100), np.arange(50, 150))]).fit(X, LABELS)
    with pytest.raises(ValueError, match=r"frozen members 'bayes'.*cv='prefit'"):
        weald.StackingClassifier([("bayes", FrozenEstimator(GaussianNB().fit(X, LABELS)))]).fit(X, LABELS)


def test_prefit_members_are_used_as_they_are():
    bayes = GaussianNB().fit(X[::2], LABELS[::2])
    stack = weald.StackingClassifier([("bayes", bayes)], cv="prefit").fit(X[1::2], LABELS[1::2])
    assert stack.estimators_[0] is bayes and bayes.class_count_.sum() == 75
    assert_allclose(stack.oof_predictions_, bayes.predict_proba(X[1::2]))
    with pytest.raises(ValueError, match=r"Member 'bayes'.*not fitted"):
        stack.set_params(bayes=GaussianNB()).fit(X, LABELS)


def test_classes_absent_from_a_fold_keep_their_columns():
    members = [("line", LogisticRegression(max_iter=500)), ("svm", LinearSVC())]
    stack = weald.StackingClassifier(members, cv=TimeSeriesSplit(5)).fit(X, LABELS)
    # Sorted by class, the rows from 100 on are first predicted by members that have never seen theirs.
    unseen = stack.oof_predictions_[100:125]
    assert_array_equal(unseen[:, 2], 0)
    assert (unseen[:, 5] < unseen[:, 3:5].min(axis=1)).all()
    assert_allclose(stack.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_passthrough_keeps_text_columns_through_two_layers(frame):
    table = frame({"sepal": X[:, 1], "kind": LABELS})
    layer = [("stump", weald.DecisionTreeClassifier(max_depth=1))]
    top = weald.StackingClassifier(layer, weald.DecisionTreeClassifier(), passthrough=True)
    stack = weald.StackingClassifier(layer, top, passthrough=True).fit(table, CODES)
    assert stack.score(table, CODES) == 1
    assert list(stack.final_estimator_.feature_names_in_) == list(stack.get_feature_names_out())


def test_several_labels_a_row():
    X, y = make_multilabel_classification(120, n_classes=3, random_state=0)
    members = [("near", KNeighborsClassifier())]
    ours, theirs = (
        library.StackingClassifier(members, KNeighborsClassifier()).fit(X, y)
        for library in (weald, sklearn.ensemble)
    )
    assert_allclose(ours.transform(X), theirs.transform(X))
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(ours.predict_proba(X) > 0.5, ours.predict(X))


def test_a_precomputed_kernel_is_cut_both_ways():
    by_kernel = weald.StackingClassifier([("svm", SVC(kernel="precomputed"))]).fit(X @ X.T, LABELS)
    by_rows = weald.StackingClassifier([("svm", SVC(kernel="linear"))]).fit(X, LABELS)
    assert_allclose(by_kernel.oof_predictions_, by_rows.oof_predictions_, atol=1e-2)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_bootstrapped_networks_feed_a_network():
    X, y = make_moons(600, noise=0.2, random_state=0)
    network = MLPClassifier((8,), solver="lbfgs", max_iter=60)
    first, second = (
        weald.BootstrapStackingClassifier(network, network, n_estimators=4, holdout=0.4, random_state=0).fit(
            X[:400], y[:400]
        )
        for _ in range(2)
    )
    assert first.score(X[400:], y[400:]) > 0.9
    assert_array_equal(first.predict_proba(X), second.predict_proba(X))
    assert first.transform(X).shape == (600, 4) and len(first.member_rows_) in (239, 240, 241)
    assert_array_equal(np.flatnonzero(np.isnan(first.oof_predictions_[:, 0])), first.member_rows_)


def test_bootstrap_stacking_takes_a_splitter_and_a_class_of_one_row():
    stack = weald.BootstrapStackingRegressor(
        KNeighborsRegressor(), holdout=TimeSeriesSplit(2), random_state=0
    )
    assert_array_equal(stack.fit(*DIABETES).member_rows_, np.arange(295))
    assert stack.score(*DIABETES) > 0.4
    rare = weald.BootstrapStackingClassifier(n_estimators=2, random_state=0).fit(X[:101], LABELS[:101])
    assert rare.transform(X).shape == (150, 6) and rare.predict_proba(X).shape == (150, 3)


def memorising_stack(**settings):
    return weald.StackingClassifier([("near", KNeighborsClassifier(1))], **settings)


@pytest.mark.parametrize("wrap", [lambda stack: stack, make_pipeline], ids=["alone", "in a pipeline"])
def test_a_row_drawn_twice_does_not_leak_in_a_bagged_stack(wrap):
    rng = np.random.default_rng(0)
    table, y = rng.normal(size=(600, 3)), rng.integers(2, size=600)
    base = wrap(memorising_stack(cv=KFold(shuffle=True, random_state=0)))
    bagging = weald.BaggingClassifier(base, 2, random_state=0).fit(table, y)
    for member in bagging:
        stack = member[-1] if hasattr(member, "steps") else member
        assert stack.final_estimator_.coef_[0, 0] < 0.6


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("outer", ["none", "bagging", "vote", "stack"])
def test_groups_reach_the_folds_of_an_inner_stack(outer, routing):
    rng = np.random.default_rng(0)
    groups = rng.permutation(600) % 200
    table, y = rng.normal(size=(200, 3))[groups], rng.integers(2, size=200)[groups]
    model = {
        "none": memorising_stack(),
        "bagging": weald.BaggingClassifier(memorising_stack(), 1, random_state=0),
        "vote": weald.VotingClassifier([("inner", memorising_stack())]),
        "stack": weald.StackingClassifier([("inner", memorising_stack())], cv=GroupKFold(2)),
    }[outer]
    with sklearn.config_context(enable_metadata_routing=routing):
        model.fit(table, y, groups=groups)
    stack = model if outer == "none" else model.estimators_[0]
    assert stack.final_estimator_.coef_[0, 0] < 1


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_splitter_that_cuts_groups_is_refused():
    with pytest.raises(ValueError, match="Split 0 of cv has 10 of the groups among both"):
        memorising_stack(cv=KFold()).fit(X, LABELS, groups=np.arange(150) % 10)
    whole = memorising_stack(cv=KFold()).fit(X, LABELS, groups=np.arange(150) // 10)
    assert not np.isnan(whole.oof_predictions_).any()


def test_one_class_gives_the_constant():
    stack = memorising_stack().fit(X, ["only"] * 150)
    assert_array_equal(stack.predict(X[:2]), ["only", "only"])
    assert_array_equal(stack.predict_proba(X[:2]), [[1], [1]])


def test_passthrough_needs_columns():
    with pytest.raises(ValueError, match="passthrough=True needs a table"):
        memorising_stack(passthrough=True).fit(["some words"] * 150, LABELS)


def test_xgboost_takes_any_labels_as_the_final_estimator_and_in_a_search():
    booster = pytest.importorskip("xgboost").XGBClassifier(n_estimators=2, n_jobs=1)
    search = sklearn.model_selection.GridSearchCV(booster, {"max_depth": [2]}, cv=2)
    stack = weald.StackingClassifier([("search", search)], booster, cv=2).fit(X, LABELS)
    assert stack.score(X, LABELS) > 0.9
    assert stack.named_estimators_.search.best_params_ == {"max_depth": 2}
    assert stack.final_estimator_.feature_importances_.shape == (3,)
