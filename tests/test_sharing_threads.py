"""Members and folds share one budget of threads, and the model does not depend on it."""

import os
import threading

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge, SGDRegressor
from threadpoolctl import threadpool_info

import weald
from weald.estimators.base import threads_for

X, Y = load_diabetes(return_X_y=True)
pytestmark = pytest.mark.usefixtures("many_cores")


def witness(n_jobs=None):
    # Defined in here so that worker processes get the class itself, not a name to import.
    class Witness(RegressorMixin, BaseEstimator):
        """Remembers where it was fitted, and with how many threads."""

        def __init__(self, n_jobs=None):
            self.n_jobs = n_jobs

        def fit(self, X, y):
            self.place_ = os.getpid(), threading.get_ident()
            self.threads_ = (
                self.n_jobs,
                threads_for(None),
                max(pool["num_threads"] for pool in threadpool_info()),
            )
            return self

        def predict(self, X):
            return np.full(len(X), self.n_jobs or 0)

    return Witness(n_jobs)


def ensembles(member):
    members = [("a", member), ("b", member)]
    return [
        weald.VotingRegressor(members),
        weald.StackingRegressor(members),
        weald.BaggingRegressor(member, 2),
    ]


@pytest.mark.parametrize("ensemble", ensembles(witness(-1)))
def test_other_libraries_members_run_here_unless_asked(ensemble):
    here = os.getpid(), threading.get_ident()
    assert {(each.place_, each.threads_[0]) for each in clone(ensemble).fit(X, Y).estimators_} == {(here, -1)}
    with joblib.parallel_config(backend="threading", n_jobs=2):
        for member in clone(ensemble).fit(X, Y).estimators_:
            assert member.place_[0] == here[0] and member.place_ != here


@pytest.mark.parametrize("ensemble", ensembles(witness(8)))
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_members_with_threads_of_their_own_keep_to_their_share(ensemble, n_jobs):
    pools = threadpool_info()
    for member in clone(ensemble).set_params(n_jobs=n_jobs).fit(X, Y).estimators_:
        assert member.threads_ == (1, 1, 1) and member.n_jobs == 8
        assert (member.place_[0] == os.getpid()) == (n_jobs == 1)
    assert threadpool_info() == pools


def test_the_budget_holds_for_prediction_too():
    assert_array_equal(weald.VotingRegressor([("a", witness(8))], n_jobs=1).fit(X, Y).predict(X), 1)


FOREST = weald.RandomForestRegressor(5, random_state=0)


@pytest.mark.parametrize(
    "ensemble",
    [
        weald.BaggingRegressor(n_estimators=40, max_features=0.5, random_state=0),
        weald.BaggingRegressor(SGDRegressor(max_iter=5, tol=None), 20, random_state=0),
        weald.VotingRegressor([("forest", FOREST), ("ridge", Ridge())], weights="greedy"),
        weald.StackingRegressor([("forest", FOREST), ("ridge", Ridge())]),
        weald.BootstrapStackingRegressor(FOREST, n_estimators=3, random_state=0),
    ],
)
def test_one_seed_gives_one_model_at_any_n_jobs(ensemble):
    alone, *others = (clone(ensemble).set_params(n_jobs=n).fit(X, Y).predict(X) for n in (1, 2, None))
    for predictions in others:
        assert_array_equal(predictions, alone)


def test_an_error_in_a_worker_names_its_member():
    with pytest.raises(ValueError, match=r"Member 'bad' \(Ridge\) failed"):
        weald.StackingRegressor([("good", Ridge()), ("bad", Ridge(-1))], n_jobs=2).fit(X, Y)


def test_verbose_counts_members_and_folds(capsys):
    weald.StackingRegressor([("forest", FOREST), ("ridge", Ridge())], cv=2, verbose=1).fit(X, Y)
    assert "6/6" in capsys.readouterr().err
