"""How the auto ensemble spends its time, on a clock that the tests turn, and when it stops."""

import pickle
import signal

import joblib
import numpy as np
import pytest
from auto_tables import houses, quick
from numba.core import event
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression

from weald import AutoEnsembleClassifier, AutoEnsembleRegressor
from weald.estimators.auto import clock, estimator, planning, search
from weald.grow.boosting.loop import Booster


class Time:
    """Passes only when told to."""

    seconds = 0.0

    @classmethod
    def perf_counter(cls):
        return cls.seconds


@pytest.fixture(autouse=True)
def still_time(monkeypatch):
    monkeypatch.setattr(clock, "time", Time)
    monkeypatch.setattr(clock._compiling, "_spent", 0.0)
    Time.seconds = 0.0


def after_each_round(monkeypatch, action):
    losses = Booster.losses
    monkeypatch.setattr(Booster, "losses", lambda self: (action(), losses(self))[1])


def wait(seconds):
    Time.seconds += seconds


def notes(model):
    return dict(zip(model.leaderboard_["member"], model.leaderboard_["note"], strict=True))


class Costly(RegressorMixin, BaseEstimator):
    """Takes time and memory by the square of its rows."""

    def __init__(self, seconds=0.0, n_bytes=0, interrupts=False):
        self.seconds, self.n_bytes, self.interrupts = seconds, n_bytes, interrupts

    def fit(self, X, y):
        if self.interrupts:
            signal.raise_signal(signal.SIGINT)
        wait(self.seconds * len(y) ** 2)
        self.zero_ = np.zeros(self.n_bytes * len(y) ** 2 + 1, np.uint8)[0]
        return self

    def predict(self, X):
        return np.full(len(X), self.zero_)


@pytest.mark.parametrize("seconds_a_round", [0.001, 0.05])
def test_boosters_share_out_the_time_and_end_with_it(seconds_a_round, monkeypatch):
    after_each_round(monkeypatch, lambda: wait(seconds_a_round))
    X, y = houses("number")
    model = quick(AutoEnsembleRegressor, time_limit=3, max_members=None, portfolio="trees", n_jobs=1).fit(
        X, y
    )
    assert 1.5 < Time.seconds < 3.3
    assert model.stop_reason_ == "time_limit"
    assert not np.isnan(model.oof_predictions_).any()
    assert model.score(X, y) > 0.4


def test_members_that_cannot_be_stopped_are_admitted_by_their_estimates(monkeypatch):
    monkeypatch.setattr(search, "memory_limit", lambda: 40e6)
    added = [("slow", Costly(seconds=1e-5)), ("large", Costly(n_bytes=8)), ("modest", Costly(1e-7, 1))]
    model = quick(AutoEnsembleRegressor, time_limit=60, max_members=2, estimators=added)
    found = notes(model.fit(*houses("number", 3000)))
    assert found["slow"].startswith("skipped: would need about 1") and found["slow"].endswith(" s")
    assert found["large"].startswith("skipped") and found["large"].endswith("GiB")
    assert found["modest"] == ""
    assert Time.seconds < 20


def test_a_table_too_large_for_the_time_gets_one_holdout_of_a_sample(monkeypatch):
    monkeypatch.setattr(planning, "_ROWS_TO_STRATIFY", 1000)
    monkeypatch.setattr(planning, "seconds_for_a_tree", lambda table, n_leaves: 0.1)
    X, y = houses("flag", 4000)
    model = quick(AutoEnsembleClassifier, time_limit=4, cv=None, max_members=1, n_jobs=1).fit(X, y)
    assert np.mean(~np.isnan(model.oof_predictions_)) == pytest.approx(0.1 * 4 / 30, abs=0.004)
    assert model.score(*houses("flag", seed=1)) > 0.85


def test_rows_left_out_of_the_sample_take_none_of_the_members_time(monkeypatch):
    monkeypatch.setattr(planning, "_ROWS_TO_STRATIFY", 1000)
    monkeypatch.setattr(planning, "seconds_for_a_tree", lambda table, n_leaves: 0.1)
    monkeypatch.setattr(estimator, "_SECONDS_TO_REPORT_A_ROW", 5e-4)
    model = quick(AutoEnsembleClassifier, time_limit=4, cv=None, max_members=1, n_jobs=1)
    assert model.fit(*houses("grade", 4000)).member_names_ != ["constant"]


def test_ctrl_c_keeps_what_the_first_member_has_learnt(monkeypatch):
    rounds = iter(range(10**6))
    after_each_round(monkeypatch, lambda: next(rounds) == 40 and signal.raise_signal(signal.SIGINT))
    X, y = houses("number")
    model = quick(AutoEnsembleRegressor, n_jobs=1).fit(X, y)
    assert (model.stop_reason_, next(rounds)) == ("interrupted", 41)
    assert model.score(X, y) > 0.6
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_leaves_a_member_of_the_users_at_once():
    X, y = houses("number", 100)
    model = quick(AutoEnsembleRegressor, estimators=[("endless", Costly(interrupts=True))]).fit(X, y)
    assert model.stop_reason_ == "interrupted"
    assert model.score(X, y) > 0.6


def test_with_no_time_at_all_it_says_that_it_is_a_constant(monkeypatch):
    monkeypatch.setattr(clock.Clock, "left", lambda self: 0.0 if np.isfinite(self._end) else np.inf)
    with pytest.warns(UserWarning, match="predicts a constant"):
        model = quick(AutoEnsembleRegressor, time_limit=1).fit(*houses("number"))
    assert model.member_names_ == ["constant"]


def test_it_stops_when_nothing_more_helps(capsys):
    X = np.random.default_rng(0).normal(size=(100, 2))
    settings = {"max_members": None, "estimators": [("line", LinearRegression())], "verbose": 1}
    model = quick(AutoEnsembleRegressor, **settings).fit(X, (X[:, 0] + 9).round(9))
    assert model.stop_reason_ == "no_gain"
    assert "100/100" in capsys.readouterr().err


def test_compiling_takes_none_of_the_time():
    timer = clock.Clock(10)
    with event.trigger_event("numba:compile"):
        with event.trigger_event("numba:compile"):
            wait(30)
        assert timer.left() == 10
    wait(4)
    assert timer.left() == pickle.loads(pickle.dumps(timer)).left() == 6


class Pickling(joblib.parallel.ThreadingBackend):
    """Sends each job and its result through pickle, as a cluster does."""

    n_jobs_sent = 0

    def submit(self, func, callback=None):
        Pickling.n_jobs_sent += 1
        sent = pickle.dumps(func.items)
        work = lambda: pickle.loads(pickle.dumps([job(*a, **k) for job, a, k in pickle.loads(sent)]))  # noqa: E731
        return (getattr(super(), "submit", None) or super().apply_async)(work, callback)

    apply_async = submit  # Its name before joblib 1.5.


def test_folds_sent_to_other_workers_give_the_same_model(many_cores):
    X, y = houses("grade", 200)
    local = quick(AutoEnsembleClassifier, max_members=6, cv=2).fit(X, y)
    with joblib.parallel_config(Pickling(), n_jobs=2):
        sent = quick(AutoEnsembleClassifier, max_members=6, cv=2).fit(X, y)
    assert Pickling.n_jobs_sent >= 12
    np.testing.assert_array_equal(sent.predict_proba(X), local.predict_proba(X))
