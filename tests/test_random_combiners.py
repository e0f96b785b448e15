"""Ensembles of other estimators on random tables with random settings, against their members' own answers."""

import numpy as np
import pytest
from invariants import check_answers, check_copies, check_everything
from model_zoo import assert_same_answers
from numpy.testing import assert_allclose
from random_problems import random_limits, random_problem, rounds
from sklearn.base import clone

import weald

pytestmark = [
    pytest.mark.usefixtures("many_cores"),
    pytest.mark.filterwarnings("ignore:.*(OOB scores|draws only|not well-defined|least populated)"),
]
SHAPES = ["small", "medium", "round", "wide"]


def kind_of(problem):
    return "Classifier" if problem.n_classes else "Regressor"


def random_member(draw, problem):
    name, settings = draw.one_of(
        ("DecisionTree", random_limits(draw, problem)),
        ("ExtraTrees", {"n_estimators": 3}),
        ("RandomForest", {"n_estimators": 3}),
        ("HistGradientBoosting", {"max_iter": 2}),
        ("GradientBoosting", {"n_estimators": 2}),
    )
    settings |= {"categorical_features": problem.categories or None, "random_state": 0}
    return getattr(weald, name + kind_of(problem))(**settings)


def said(member, X, classes):
    """Numbers, or chances for all the classes, of which a member may have seen only some."""
    if classes is None:
        return member.predict(X)
    chances = np.zeros((len(X), len(classes)))
    chances[:, np.searchsorted(classes, member.classes_)] = member.predict_proba(X)
    return chances


def enough_for_folds(draw, **choices):
    while True:
        problem = random_problem(draw, labels=draw.chance(0.5), shapes=SHAPES, classes=(2, 3, 7), **choices)
        counts = np.unique(problem.y[problem.row_weights > 0], return_counts=True)[1]
        if counts.sum() >= 30 and len(counts) > 1 and (not problem.n_classes or counts.min() >= 6):
            return problem


@rounds(24)
def test_bagging(draw, tmp_path):
    problem = random_problem(
        draw, labels=draw.chance(0.5), shapes=["tiny", "tall", *SHAPES], classes=(1, 2, 7)
    )
    settings = draw.some_of(0.4, max_features=[1, 0.5], bootstrap_features=[True], max_samples=[1, 0.5])
    if problem.weighing not in ("none", "counts"):
        settings.pop("max_samples", None)  # A share of the total weight.
    member = random_member(draw, problem)
    if problem.categories and not isinstance(
        member, weald.DecisionTreeClassifier | weald.DecisionTreeRegressor
    ):
        member.set_params(categorical_features=None)
    settings |= draw.one_of({}, {"oob_score": True}, {"bootstrap": False})
    model = getattr(weald, "Bagging" + kind_of(problem))(member, draw.one_of(1, 4), random_state=0, n_jobs=1)
    print(model.set_params(**settings))
    X, classes = problem.new_X, getattr(problem.fit(model), "classes_", None)
    members = zip(model, model.estimators_features_, strict=True)
    expected = np.mean([said(member, X[:, columns], classes) for member, columns in members], axis=0)
    assert_allclose(said(model, X, classes), expected)
    assert all(problem.row_weights[bag].all() for bag in model.estimators_samples_)
    check_everything(draw, model, problem, tmp_path)


@rounds(8)
def test_voting(draw, tmp_path):
    problem = random_problem(draw, labels=draw.chance(0.5), shapes=["tiny", *SHAPES], classes=(1, 2, 7))
    members = [(name, random_member(draw, problem)) for name in "abc"[: draw.between(1, 3)]]
    weights = draw.one_of(None, draw.random(len(members)).tolist())
    options = {"voting": "soft"} if problem.n_classes else {}
    print(model := getattr(weald, "Voting" + kind_of(problem))(members, weights=weights, n_jobs=1, **options))
    X, classes = problem.new_X, getattr(problem.fit(model), "classes_", None)
    expected = np.average([said(member, X, classes) for member in model.estimators_], axis=0, weights=weights)
    assert_allclose(said(model, X, classes), expected)
    check_everything(draw, model, problem, tmp_path)


@rounds(8)
def test_stacking(draw, tmp_path):
    problem = enough_for_folds(draw)
    member, final = (
        random_member(draw, problem),
        random_member(draw, problem).set_params(categorical_features=None),
    )
    if draw.chance(0.5):
        members = [("a", member), ("b", random_member(draw, problem))]
        model = getattr(weald, "Stacking" + kind_of(problem))(members, final, cv=draw.between(2, 3))
    else:
        model = getattr(weald, "BootstrapStacking" + kind_of(problem))(
            member, final, n_estimators=3, random_state=0
        )
    print(model.set_params(n_jobs=1))
    X = problem.new_X
    assert_allclose(problem.fit(model).predict(X), model.final_estimator_.predict(model.transform(X)))
    check_everything(draw, model, problem, tmp_path)


@rounds(2)
def test_an_auto_ensemble(draw, tmp_path):
    problem = enough_for_folds(draw)
    model = getattr(weald, "AutoEnsemble" + kind_of(problem))(
        None, max_members=draw.between(1, 4), cv=2, categorical_features=problem.categories or None
    )
    problem.fit(model.set_params(random_state=0, n_jobs=1))
    assert sum(model.weights_) == pytest.approx(1)
    assert not [note for note in model.leaderboard_["note"] if note.startswith("failed")]
    # Some members multiply matrices, whose rounding depends on the number of rows.
    check_answers(draw, model, problem, noise=1e-5)
    check_copies(draw, model, problem, tmp_path)
    assert_same_answers(model, problem.fit(clone(model).set_params(n_jobs=3)), problem.new_X)
