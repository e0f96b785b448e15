"""Voting, bagging and stacking stand in for scikit-learn's classes of the same name."""

import inspect
import pickle

import numpy as np
import pytest
import sklearn.ensemble
from contract import excused_if
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.datasets import load_wine
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils import estimator_html_repr
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import weald

NAMES = [kind + task for kind in ("Voting", "Bagging", "Stacking") for task in ("Classifier", "Regressor")]


def small(name, library=weald):
    if name.startswith(("Bagging", "Bootstrap")):
        return getattr(library, name)(n_estimators=5)
    tree = weald.DecisionTreeClassifier if name.endswith("Classifier") else weald.DecisionTreeRegressor
    members = [(f"tree{seed}", tree(max_depth=3, random_state=seed)) for seed in range(2)]
    return getattr(library, name)(members, **({"cv": 3} if name.startswith("Stacking") else {}))


@parametrize_with_checks(
    [
        *map(small, [*NAMES, "BootstrapStackingClassifier", "BootstrapStackingRegressor"]),
        # A member judges only the rows of its bag, and one check hides a bad cell in the first row.
        weald.BaggingClassifier(GaussianNB(), 3, random_state=0),
        weald.BaggingRegressor(Ridge(), 3, random_state=0),
        small("VotingClassifier").set_params(voting="soft", weights="greedy", cv=2),
    ],
    expected_failed_checks=excused_if(lambda each: type(each).__name__.startswith(("Bagging", "Bootstrap"))),
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_column_names_are_checked(name):
    check_dataframe_column_names_consistency(name, small(name))


@pytest.mark.parametrize("name", NAMES)
def test_parameters_methods_and_attributes_are_all_there(name):
    ours = inspect.signature(getattr(weald, name)).parameters
    theirs = inspect.signature(getattr(sklearn.ensemble, name)).parameters
    positional = [each for each in theirs if theirs[each].kind is not inspect.Parameter.KEYWORD_ONLY]
    assert list(ours)[: len(positional)] == positional
    for parameter in theirs.values():
        own = ours[parameter.name]
        assert (repr(own.default), own.kind) == (repr(parameter.default), parameter.kind)
        assert f"\n{parameter.name} : " in getattr(weald, name).__doc__

    X, y = load_wine(return_X_y=True, as_frame=True)
    ours, theirs = small(name).fit(X, y), small(name, sklearn.ensemble).fit(X, y)
    public = [each for each in dir(theirs) if not each.startswith("_") and hasattr(theirs, each)]
    assert [each for each in public if not hasattr(ours, each)] in ([], ["estimator_params"])
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), ours.predict(X))
    assert type(ours).__name__ in estimator_html_repr(ours)


def test_members_are_reached_by_name():
    X, y = load_wine(return_X_y=True)
    vote = weald.VotingClassifier([("near", KNeighborsClassifier()), ("bayes", GaussianNB())], weights=[2, 1])
    assert vote.get_params()["near__n_neighbors"] == 5
    search = GridSearchCV(vote, {"near__n_neighbors": [1, 9], "near": [KNeighborsClassifier()]}).fit(X, y)
    assert search.best_estimator_.named_estimators_.near.n_neighbors in (1, 9)
    alone = clone(vote).set_params(near="drop").fit(X, y)
    assert alone.named_estimators_["near"] == "drop" and len(alone.estimators_) == 1
    assert_array_equal(alone.predict(X), GaussianNB().fit(X, y).predict(X))
    assert isinstance(vote.estimators[0][1], KNeighborsClassifier)


class Shifted(RegressorMixin, BaseEstimator):
    """Checks that each row came with its own tag."""

    def fit(self, X, y, tag=None):
        assert_array_equal(tag, X[:, 0])
        self.mean_ = y.mean()
        return self

    def predict(self, X, shift=0):
        return np.full(len(X), self.mean_ + shift)


@config_context(enable_metadata_routing=True)
def test_metadata_is_routed_to_members_splitters_and_the_final_estimator():
    X, y = np.arange(40.0)[:, None], np.arange(40.0) % 7
    member, groups = Shifted().set_fit_request(tag=True).set_predict_request(shift=True), np.arange(40) // 5
    members = [("shifted", member), ("line", LinearRegression())]
    stack = weald.StackingRegressor(members, member, cv=GroupKFold(2))
    with pytest.raises(AssertionError, match="'final_estimator'"):
        stack.fit(X, y, tag=X[:, 0], groups=groups)
    stack.set_params(final_estimator=None).fit(X, y, tag=X[:, 0], groups=groups)
    vote = weald.VotingRegressor(members, weights="greedy", cv=GroupKFold(2))
    cross_validate(vote, X, y, params={"tag": X[:, 0], "groups": groups}, cv=2, error_score="raise")
    bagging = weald.BaggingRegressor(member).fit(X, y, tag=X[:, 0])
    assert_allclose(bagging.predict(X, shift=3), bagging.predict(X) + 3)
    with pytest.raises(UnsetMetadataPassedError):
        vote.set_params(line=Shifted()).fit(X, y, tag=X[:, 0], groups=groups)


@pytest.mark.parametrize("name", ["RandomForestRegressor", "BaggingRegressor"])
@config_context(enable_metadata_routing=True)
def test_groups_for_a_splitter_reach_the_bags_only_on_request(name):
    X, y = np.arange(40.0)[:, None], np.arange(40.0)
    search = {"params": {"groups": np.arange(40) // 5}, "cv": GroupKFold(2), "return_estimator": True}
    for wish in (False, True):
        model = getattr(weald, name)(n_estimators=2)
        fitted = cross_validate(model.set_fit_request(groups=True) if wish else model, X, y, **search)
        assert (fitted["estimator"][0].bags_.stages[0][0].groups is not None) == wish


@pytest.mark.parametrize("name", NAMES)
def test_metadata_needs_routing(name):
    with pytest.raises(ValueError, match=r"\['tag'\].*enable_metadata_routing=True"):
        small(name).fit(*load_wine(return_X_y=True), tag=1)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([], "non-empty list"),
        ([GaussianNB()], "non-empty list"),
        ([("a", GaussianNB()), ("a", GaussianNB())], "not unique: 'a'"),
        ([("a__b", GaussianNB())], "must not contain __"),
        ([("weights", GaussianNB())], "conflict"),
        ([("a", "drop")], "All estimators are dropped"),
        ([("a", Ridge())], r"'a' \(Ridge\) should be a classifier"),
        ([("a", GaussianNB)], "'a' must be an instance"),
    ],
)
def test_a_malformed_list_of_members_is_explained(members, message):
    with pytest.raises((ValueError, TypeError), match=message):
        weald.VotingClassifier(members).fit(*load_wine(return_X_y=True))
