"""Voting, given and learned weights, and `blend`."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes, load_iris, make_moons
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import GroupKFold, TimeSeriesSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

import weald

X, CODES = load_iris(return_X_y=True)
LABELS = np.array(["setosa", "versicolor", "virginica"])[CODES]
MOONS = make_moons(300, noise=0.3, random_state=0)
DIABETES = load_diabetes(return_X_y=True)


def classifiers():
    return [
        ("line", LogisticRegression(max_iter=500)),
        ("bayes", GaussianNB()),
        ("near", KNeighborsClassifier()),
    ]


def regressors():
    return [("ridge", Ridge(0.1)), ("near", KNeighborsRegressor()), ("mean", DummyRegressor())]


@pytest.mark.parametrize("weights", [None, [1, 1, 2], [0.2, 0, 3]])
@pytest.mark.parametrize("voting", ["hard", "soft"])
def test_votes_agree_with_scikit_learn(voting, weights):
    ours, theirs = (
        library.VotingClassifier(classifiers(), voting=voting, weights=weights).fit(X[:, :2], LABELS)
        for library in (weald, sklearn.ensemble)
    )
    assert_array_equal(ours.predict(X[:, :2]), theirs.predict(X[:, :2]))
    assert_allclose(ours.transform(X[:, :2]), theirs.transform(X[:, :2]))
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    assert hasattr(ours, "predict_proba") == (voting == "soft")
    if voting == "soft":
        assert_allclose(ours.predict_proba(X[:, :2]), theirs.predict_proba(X[:, :2]))
        assert ours.set_params(flatten_transform=False).transform(X[:, :2]).shape == (3, 150, 3)


def test_given_weights_can_be_changed_without_fitting_again():
    vote = weald.VotingClassifier(classifiers(), voting="soft").fit(X, LABELS).set_params(weights=[0, 1, 0])
    assert_allclose(vote.predict_proba(X), vote.named_estimators_.bayes.predict_proba(X))


def test_boosters_from_other_libraries_take_any_labels():
    lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
    members = [
        ("light", lightgbm.LGBMClassifier(n_estimators=5, verbose=-1)),
        ("extreme", xgboost.XGBClassifier(n_estimators=5)),
    ]
    vote = weald.VotingClassifier(members, voting="soft", weights="oob", n_jobs=1).fit(X, LABELS)
    assert min(vote.weights_) > 0.9 and all(member.score(X, LABELS) > 0.9 for member in vote.estimators_)


def test_the_mean_agrees_with_scikit_learn():
    row_weights = np.arange(442) % 3
    ours, theirs = (
        library.VotingRegressor(regressors(), weights=[3, 2, 1])
        .set_params(near="drop")
        .fit(*DIABETES, sample_weight=row_weights)
        for library in (weald, sklearn.ensemble)
    )
    assert_allclose(ours.predict(DIABETES[0]), theirs.predict(DIABETES[0]))
    assert_array_equal(ours.weights_, [3, 1])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_members_get_the_frame_and_the_labels(frame):
    table = frame({"petal": X[:, 2], "size": np.where(X[:, 3] > 1.7, "large", "small")})
    encoder = make_column_transformer((OneHotEncoder(), ["size"]), remainder="passthrough")
    line = make_pipeline(
        encoder, LogisticRegression(class_weight={"setosa": 1, "versicolor": 2, "virginica": 1})
    )
    members = [("line", line), ("forest", weald.RandomForestClassifier(10, random_state=0))]
    vote = weald.VotingClassifier(members, voting="soft", weights="greedy").fit(table, LABELS)
    assert vote.score(table, LABELS) > 0.95
    assert all(set(member.predict(table)) == set(LABELS) for member in vote.estimators_)
    with pytest.raises(ValueError, match="size is where petal was"):
        vote.predict(table[["size", "petal"]])


def test_frozen_members_are_aligned_by_class():
    early, late = (
        FrozenEstimator(GaussianNB().fit(X[rows], LABELS[rows])) for rows in (CODES < 2, CODES > 0)
    )
    vote = weald.VotingClassifier([("early", early), ("late", late)], voting="soft").fit(X[:60], LABELS[:60])
    expected = np.pad(early.predict_proba(X), [(0, 0), (0, 1)]) + np.pad(
        late.predict_proba(X), [(0, 0), (1, 0)]
    )
    assert_allclose(vote.predict_proba(X), expected / 2)
    with pytest.raises(ValueError, match=r"'early' predicts 'setosa'.*same labels"):
        vote.fit(X, CODES)


@pytest.mark.parametrize("weights", ["oob", "greedy"])
def test_frozen_members_need_held_out_rows_to_learn_weights(weights):
    X, y = MOONS
    members = [(name, FrozenEstimator(member.fit(X[:150], y[:150]))) for name, member in classifiers()]
    vote = weald.VotingClassifier(members, voting="soft", weights=weights)
    with pytest.raises(ValueError, match=r"frozen members 'line'.*X_holdout"):
        vote.fit(X, y)
    vote.fit(X[:150], y[:150], X_holdout=X[150:], y_holdout=y[150:])
    held_out = [member.predict_proba(X[150:]) for _, member in members]
    assert_allclose(vote.weights_, weald.blend(held_out, y[150:], method=weights))


def test_oob_weights_are_out_of_bag_scores_or_else_out_of_fold():
    forest = weald.RandomForestClassifier(40, random_state=0)
    vote = weald.VotingClassifier([("forest", forest), ("bayes", GaussianNB())], weights="oob").fit(*MOONS)
    out_of_fold = cross_val_predict(GaussianNB(), *MOONS) == MOONS[1]
    assert_allclose(
        vote.weights_, [forest.set_params(oob_score=True).fit(*MOONS).oob_score_, out_of_fold.mean()]
    )


def test_oob_weights_keep_groups_apart():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(100), 4)
    X, y = random.normal(size=(100, 3))[groups], random.integers(2, size=100)[groups]
    vote = weald.VotingClassifier(
        [("forest", weald.RandomForestClassifier(30, random_state=0))], weights="oob"
    )
    assert vote.fit(X, y).weights_[0] > 0.95
    assert vote.fit(X, y, groups=groups).weights_[0] < 0.65
    assert vote.set_params(cv=GroupKFold(3)).fit(X, y, groups=groups).weights_[0] < 0.65


def test_a_member_no_better_than_the_mean_gets_no_say_and_a_loss_gives_its_inverse():
    vote = weald.VotingRegressor(regressors(), weights="oob", cv=TimeSeriesSplit(3)).fit(*DIABETES)
    assert vote.weights_[0] > vote.weights_[1] > vote.weights_[2] == 0
    y = np.arange(10.0)
    assert_allclose(weald.blend([y + 1, y - 2], y, "neg_mean_squared_error", method="oob"), [1, 1 / 4])


@pytest.mark.parametrize("scoring", [None, "accuracy", "roc_auc", get_scorer("neg_brier_score")])
def test_greedy_weights_are_the_blend_of_out_of_fold_predictions(scoring):
    members = [*classifiers(), ("coin", DummyClassifier(strategy="stratified", random_state=0))][::-1][:3]
    vote = weald.VotingClassifier(members, voting="soft", weights="greedy", scoring=scoring).fit(*MOONS)
    predictions = [cross_val_predict(member, *MOONS, method="predict_proba") for _, member in members]
    assert_allclose(vote.weights_, weald.blend(predictions, MOONS[1], scoring))
    assert vote.weights_.sum() == pytest.approx(1) and vote.weights_[0] < 0.1


def test_greedy_weights_in_a_hard_vote_and_a_mean():
    for vote, (X, y) in [
        (weald.VotingClassifier(classifiers(), weights="greedy"), MOONS),
        (weald.VotingRegressor(regressors(), weights="greedy"), DIABETES),
    ]:
        predictions = {name: cross_val_predict(member, X, y) for name, member in vote.estimators}
        assert_allclose(vote.fit(X, y).weights_, weald.blend(predictions, y))


@pytest.mark.parametrize("seed", range(5))
def test_a_blend_is_never_worse_than_its_best_member(seed):
    random = np.random.default_rng(seed)
    y = random.integers(3, size=200)
    logits = np.exp(random.normal(size=(4, 200, 3)) + random.random((4, 1, 1)) * 2 * np.eye(3)[y])
    shares = logits / logits.sum(axis=2, keepdims=True)
    blended = np.average(shares, axis=0, weights=weald.blend(shares, y))
    assert log_loss(y, blended) <= min(log_loss(y, each) for each in shares)


def test_blend_finds_known_weights_in_any_layout():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 500))
    y = 0.75 * a + 0.25 * b
    table = np.column_stack([a, b, noise])
    table[:20, 0] = np.nan
    for predictions in (list(table.T), table, table.T, pd.DataFrame(table), pl.DataFrame(table)):
        assert_allclose(weald.blend(predictions, y), [0.75, 0.25, 0])
    assert_allclose(weald.blend([a, b], np.where(noise > 0, a, b), sample_weight=noise > 0), [1, 0])
    chances = [1 / (1 + np.exp(-each)) for each in (5 * a, b)]
    assert_array_equal(weald.blend(chances, np.where(a > 0, "yes", "no"), "roc_auc"), [1, 0])


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([], "empty"),
        ([np.zeros(3)], r"model 0 have shape \(3,\)"),
        ([np.full((4, 3), 1 / 3)], "probabilities of its 2 classes"),
        ([np.full(4, np.nan)], "No row has a prediction"),
    ],
)
def test_blend_explains_bad_predictions(predictions, message):
    with pytest.raises(ValueError, match=message):
        weald.blend(predictions, [0, 1, 0, 1])


@pytest.mark.parametrize(
    ("settings", "params", "message"),
    [
        ({"voting": "soft", "bayes": LinearSVC()}, {}, r"'bayes' \(LinearSVC\) has no predict_proba"),
        ({"line__C": -1}, {}, r"Member 'line' \(LogisticRegression\) failed: The 'C' parameter"),
        ({}, {"sample_weight": np.ones(150)}, "'near'.*does not support sample weights"),
        ({"weights": "oob", "scoring": log_loss}, {}, "make_scorer"),
        ({"weights": [1, 2]}, {}, "3 estimators"),
        ({"weights": [0, 0, 0]}, {}, "more than zero"),
        ({"weights": [2, -1, 0]}, {}, "negative"),
        ({}, {"X_holdout": X, "y_holdout": LABELS}, "X_holdout is for learning weights"),
        ({"weights": "oob"}, {"X_holdout": X}, "go together"),
    ],
)
def test_a_failed_fit_names_its_cause_and_keeps_the_last_model(settings, params, message):
    vote = weald.VotingClassifier(classifiers()).fit(X, LABELS)
    members = vote.estimators_
    with pytest.raises((ValueError, TypeError), match=message):
        vote.set_params(**settings).fit(X, LABELS, **params)
    assert vote.estimators_ is members


def test_members_changed_after_a_fit_never_get_each_others_weights():
    members = [("bayes", GaussianNB()), ("near", KNeighborsClassifier()), ("prior", DummyClassifier())]
    vote = weald.VotingClassifier(members, voting="soft", weights=[1, 2, 3]).fit(X, LABELS)
    before = vote.predict_proba(X)
    assert_array_equal(vote.set_params(near="drop").predict_proba(X), before)
    assert_array_equal(vote.set_params(estimators=members[::-1], weights=[3, 2, 1]).predict_proba(X), before)
    with pytest.raises(ValueError, match="'prior' are no longer in estimators"):
        vote.set_params(estimators=members[:2], weights=[1, 2]).predict(X)
    with pytest.raises(ValueError, match="'greedy' was set after the last fit"):
        vote.set_params(weights="greedy").predict(X)
