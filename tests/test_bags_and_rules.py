"""Combining rules, balanced bags and bags by group, which forests and bagging share."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine, make_classification
from sklearn.metrics import balanced_accuracy_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import weald

X, Y = load_wine(return_X_y=True)
ENSEMBLES = {
    "forest": partial(weald.RandomForestClassifier, random_state=0),
    "extra trees": partial(weald.ExtraTreesClassifier, bootstrap=True, random_state=0),
    "bagged trees": partial(weald.BaggingClassifier, random_state=0),
    "bagged neighbours": partial(weald.BaggingClassifier, KNeighborsClassifier(1), random_state=0),
}
every_ensemble = pytest.mark.parametrize("make", ENSEMBLES.values(), ids=ENSEMBLES)


@pytest.mark.parametrize("combine", ["mean", "majority", "oob_weighted"])
@pytest.mark.parametrize(
    "model",
    [
        weald.RandomForestClassifier(70, max_depth=1),
        weald.BaggingClassifier(
            weald.DecisionTreeClassifier(max_depth=1), 70, max_samples=50, bootstrap=False
        ),
        weald.BaggingClassifier(GaussianNB(), 30),
    ],
)
def test_rules_and_their_out_of_bag_scores_match_a_plain_loop(model, combine):
    model.set_params(combine=combine, oob_score=True, random_state=0).fit(X[:, :3], Y)
    labels = np.array([member.predict(X[:, :3]) for member in model])
    says = (
        np.array([member.predict_proba(X[:, :3]) for member in model])
        if combine == "mean"
        else np.eye(3)[labels]
    )
    is_out = np.array([~np.isin(np.arange(len(X)), rows) for rows in model.estimators_samples_])
    weights, weights_by_row = np.ones(len(model)), is_out * 1.0
    if combine == "oob_weighted":
        is_right = (labels == Y) & is_out
        right, total = is_right.sum(axis=1, keepdims=True), is_out.sum(axis=1, keepdims=True)
        weights, weights_by_row = (right / total)[:, 0], is_out * (right - is_right) / (total - 1)
    assert_allclose(model.estimator_weights_, weights)
    assert_allclose(model.predict_proba(X[:, :3]), np.average(says, axis=0, weights=weights))
    out_of_bag = np.einsum("mr,mrc->rc", weights_by_row, says) / weights_by_row.sum(axis=0)[:, None]
    assert_allclose(model.oob_decision_function_, out_of_bag)
    assert model.oob_score_ == (model.oob_decision_function_.argmax(axis=1) == Y).mean()


def test_weighted_votes_score_chance_on_random_labels():
    scores = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        forest = weald.RandomForestClassifier(200, combine="oob_weighted", oob_score=True, random_state=seed)
        scores.append(forest.fit(random.normal(size=(30, 50)), np.arange(30) % 2).oob_score_)
    assert np.mean(scores) < 0.52


@every_ensemble
def test_balanced_bags_find_a_rare_class_and_score_it_honestly(make):
    X, y = make_classification(
        6000, 6, n_informative=4, weights=[0.96], flip_y=0, class_sep=0.7, random_state=1
    )
    settings = {"n_estimators": 40, "oob_score": balanced_accuracy_score}
    plain, balanced = (make(balanced_bags=wish, **settings).fit(X[:3000], y[:3000]) for wish in (False, True))
    for rows in balanced.estimators_samples_:
        assert np.bincount(y[rows]).tolist() == [y[:3000].sum()] * 2
    before, after = (balanced_accuracy_score(y[3000:], each.predict(X[3000:])) for each in (plain, balanced))
    assert after > before + 0.05 and balanced.oob_score_ == pytest.approx(after, abs=0.05)


@pytest.mark.parametrize(("max_samples", "each"), [(None, 48), (0.5, 24), (30, 10)])
def test_balanced_pasting(max_samples, each):
    bagging = weald.BaggingClassifier(balanced_bags=True, bootstrap=False, max_samples=max_samples).fit(X, Y)
    for rows in bagging.estimators_samples_:
        assert np.bincount(Y[np.unique(rows)]).tolist() == [each] * 3


@every_ensemble
@pytest.mark.parametrize("combine", ["mean", "oob_weighted"])
def test_bags_by_group_end_the_leak_between_a_groups_rows(make, combine):
    random = np.random.default_rng(0)
    groups = random.permutation(np.repeat(np.arange(80), 5))
    X, y = random.normal(size=(80, 4))[groups], random.integers(2, size=80)[groups]
    model = make(n_estimators=40, oob_score=True, combine=combine)
    assert model.fit(X, y).oob_score_ > 0.95
    assert model.fit(X, y, groups=[f"patient {group}" for group in groups]).oob_score_ < 0.65
    for rows in model.estimators_samples_:
        drawn = np.bincount(rows, minlength=400)
        assert len(rows) == 400 and all(np.ptp(drawn[groups == group]) == 0 for group in range(80))
    by_name = model.oob_decision_function_
    assert_array_equal(model.fit(X, y, groups=groups).oob_decision_function_, by_name)


@pytest.mark.parametrize("kind", [weald.RandomForestRegressor, weald.BaggingRegressor])
def test_rows_keep_their_weights_within_a_group(kind):
    y, groups = np.tile([0.0, 10.0, 99.0], 10), np.repeat(np.arange(10), 3)
    model = kind(n_estimators=3, max_samples=0.5).fit(
        np.zeros((30, 1)), y, np.tile([3, 1, 0], 10), groups=groups
    )
    assert_allclose(model.predict([[0]]), 2.5)
    assert {len(rows) for rows in model.estimators_samples_} == {10}


@every_ensemble
def test_rows_in_every_bag_have_no_score(make):
    with pytest.warns(UserWarning, match="rows are in every bag"):
        model = make(n_estimators=2, oob_score=True, combine="oob_weighted").fit(X, Y)
    in_both = np.intersect1d(*model.estimators_samples_)
    assert_array_equal(np.flatnonzero(np.isnan(model.oob_decision_function_[:, 0])), in_both)
    assert model.oob_score_ > 0.6


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"balanced_bags": True}, {"groups": Y}, "by class or by group, not both"),
        ({"balanced_bags": True, "class_weight": "balanced"}, {}, "Drop class_weight"),
        ({"balanced_bags": True, "bootstrap": False, "oob_score": True}, {}, "every row of the rarest class"),
        ({"combine": "oob_weighted", "bootstrap": False}, {}, "combine='oob_weighted' needs bootstrap=True"),
        ({"combine": "majority"}, {"y": np.column_stack([Y, Y])}, "needs one output"),
        ({"bootstrap": False}, {"groups": Y}, "groups would have no effect"),
        ({}, {"groups": Y[1:]}, r"groups has shape \(177,\)"),
        ({}, {"groups": np.where(Y, Y, np.nan)}, "groups contains NaN"),
    ],
)
def test_impossible_bags_are_explained(settings, arguments, message):
    with pytest.raises(ValueError, match=message):
        weald.RandomForestClassifier(3, **settings).fit(X, **{"y": Y} | arguments)


@every_ensemble
def test_a_warm_start_cannot_score_by_groups_that_earlier_members_cut(make):
    groups, settings = np.arange(len(Y)) % 30, {"n_estimators": 25, "oob_score": True, "warm_start": True}
    with pytest.raises(ValueError, match="other groups or none"):
        make(**settings).fit(X, Y).set_params(n_estimators=26).fit(X, Y, groups=groups)
    model = make(**settings).fit(X, Y, groups=groups).set_params(n_estimators=26).fit(X, Y, groups=groups)
    assert len(model) == 26
