"""The auto ensemble learns, says how, and takes any table and any folds."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from auto_tables import houses, quick
from contract import excused_if
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, mean_absolute_error, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import GroupKFold, TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

import weald
from weald import AutoEnsembleClassifier, AutoEnsembleRegressor
from weald.estimators.auto import search
from weald.estimators.auto.portfolio import PORTFOLIO


@parametrize_with_checks(
    [quick(kind, max_members=1, cv=2) for kind in (AutoEnsembleClassifier, AutoEnsembleRegressor)],
    expected_failed_checks=excused_if(lambda each: True),
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("target", ["number", "flag", "grade"])
def test_every_built_in_member_learns(target, monkeypatch):
    monkeypatch.setattr(search, "PATIENCE", 100)
    kind = AutoEnsembleRegressor if target == "number" else AutoEnsembleClassifier
    model = quick(kind, max_members=None, cv=2).fit(*houses(target, 300))
    board = pd.DataFrame(model.leaderboard_).set_index("member")
    assert model.stop_reason_ == "portfolio"
    assert list(board["note"].unique()) == [""]
    assert board.index[-1] == "constant"
    assert len(board) > 0.7 * len(PORTFOLIO)
    assert model.oof_score_ >= board["score"].max()


def test_the_blend_beats_a_default_booster_and_knows_its_score():
    (X, y), (X_new, y_new) = houses("number"), houses("number", 2000, seed=1)
    model = quick(AutoEnsembleRegressor).fit(X, y)
    loss = root_mean_squared_error(y_new, model.predict(X_new))
    assert loss < root_mean_squared_error(
        y_new, weald.HistGradientBoostingRegressor().fit(X, y).predict(X_new)
    )
    assert model.oof_score_ == pytest.approx(-root_mean_squared_error(y, model.oof_predictions_))
    assert -model.oof_score_ == pytest.approx(loss, rel=0.25)


def test_unused_members_are_dropped_and_the_rest_add_up():
    X, y = houses("grade")
    model = quick(AutoEnsembleClassifier).fit(X, y)
    board = pd.DataFrame(model.leaderboard_)
    assert board["score"].is_monotonic_decreasing
    assert (board["seconds"] > 0).all()
    assert dict(board[board["weight"] > 0][["member", "weight"]].to_numpy()) == dict(
        zip(model.named_estimators_, model.weights_, strict=True)
    )
    assert len(model.estimators_) < len(board)
    scores = [member.decision_function(X) for member in model.estimators_]
    np.testing.assert_allclose(np.tensordot(model.weights_, scores, 1), model.decision_function(X))
    assert model.oof_score_ == pytest.approx(-log_loss(y, model.oof_predictions_))
    assert repr(model.leaderboard_).splitlines()[1].startswith(board["member"][0])


def test_scoring_chooses_the_blend():
    X, y = houses("flag")
    model = quick(AutoEnsembleClassifier, scoring="roc_auc", max_members=2).fit(X, y)
    assert model.oof_score_ == pytest.approx(roc_auc_score(y, model.oof_predictions_[:, 1]))
    X, y = houses("number")
    model = quick(AutoEnsembleRegressor, scoring="neg_mean_absolute_error").fit(X, y)
    assert model.oof_score_ == pytest.approx(-mean_absolute_error(y, model.oof_predictions_))


def test_one_seed_gives_one_model_on_any_threads_and_in_any_frame(many_cores):
    X, y = houses("grade", 200)
    first = quick(AutoEnsembleClassifier, max_members=5, cv=2, n_jobs=1).fit(X, y)
    second = quick(AutoEnsembleClassifier, max_members=5, cv=2, n_jobs=8).fit(pl.from_pandas(X), y)
    assert len(first.leaderboard_["member"]) == 6
    np.testing.assert_array_equal(first.leaderboard_["score"], second.leaderboard_["score"])
    np.testing.assert_array_equal(first.predict_proba(X), pickle.loads(pickle.dumps(second)).predict_proba(X))


def test_ids_and_many_levels_teach_nothing_about_random_labels():
    draw = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "id": [f"row {row}" for row in range(900)],
            "number": np.arange(900),
            "pair": [f"pair {code}" for code in draw.permutation(900) // 2],
            "shop": [f"shop {code}" for code in draw.integers(60, size=900)],
        }
    )
    model = quick(AutoEnsembleClassifier, max_members=6).fit(X, draw.random(900) < 0.5)
    assert model.oof_score_ == pytest.approx(-np.log(2), abs=0.01)
    assert np.abs(model.predict_proba(X) - 0.5).mean() < 0.1


@pytest.mark.parametrize("n_rare", [1, 2])
def test_thirty_rows_with_a_rare_class(n_rare):
    X, y = houses("flag", 30)
    y = np.where(np.arange(30) < n_rare, "rare", y.astype(str))
    model = quick(AutoEnsembleClassifier, cv=None, max_members=6).fit(X, y)
    assert model.classes_.tolist() == ["False", "True", "rare"]
    assert (model.oof_predictions_ > 0).all()
    assert not any(model.leaderboard_["note"])
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_degenerate_tables_give_the_best_constant():
    X, y = houses("number", 40)
    assert quick(AutoEnsembleRegressor).fit(np.ones((40, 2)), y).predict([[1, 1]]) == pytest.approx(
        y.mean(), 0.02
    )
    assert quick(AutoEnsembleRegressor).fit(X[:1], y[:1]).predict(X) == pytest.approx(y[0])
    lone = quick(AutoEnsembleClassifier).fit(X, ["a"] * 40)
    assert (lone.predict(X) == "a").all()
    assert lone.predict_proba(X).tolist() == [[1.0]] * 40


def test_scale_and_extreme_cells_do_not_matter():
    X, y = houses("number", 200)
    X.loc[:3, "area"] = [np.inf, -np.inf, np.nan, np.nan]
    X["vast"] = np.where(X["age"] > 20, 1.7e308, -1.7e308)
    usual, tiny = (quick(AutoEnsembleRegressor, max_members=6).fit(X, y * unit) for unit in (1, 2.0**-30))
    assert not any(usual.leaderboard_["note"])
    np.testing.assert_allclose(tiny.predict(X) * 2**30, usual.predict(X), rtol=1e-3)


def test_rows_without_weight_are_absent():
    X, y = houses("number", 200)
    X, weights = X[["area", "age"]].to_numpy(), np.tile([0.0, 1.0, 3.0, 0.5], 50)
    spoilt = quick(AutoEnsembleRegressor, max_members=6).fit(X, np.where(weights > 0, y, 1e9), weights)
    without = quick(AutoEnsembleRegressor, max_members=6).fit(
        *(each[weights > 0] for each in (X, y, weights))
    )
    np.testing.assert_array_equal(spoilt.predict(X), without.predict(X))
    np.testing.assert_array_equal(np.isnan(spoilt.oof_predictions_), weights == 0)
    assert not any(spoilt.leaderboard_["note"])


def test_sparse_tables():
    X = sparse.random_array((200, 12), density=0.3, random_state=0, format="csr")
    y = X[:, [0]].toarray().ravel()
    model = quick(AutoEnsembleRegressor, max_members=6).fit(X, y)
    assert not any(model.leaderboard_["note"])
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
def test_groups_keep_their_secrets(cv):
    draw, groups = np.random.default_rng(0), np.arange(600) // 10
    X, y = pd.DataFrame({"patient": [f"no. {group}" for group in groups]}), draw.normal(size=60)[groups]
    assert -quick(AutoEnsembleRegressor).fit(X, y).oof_score_ < 0.3 * y.std()
    assert -quick(AutoEnsembleRegressor, cv=cv).fit(X, y, groups=groups).oof_score_ > 0.95 * y.std()


def test_the_future_never_reaches_the_past_and_the_latest_rows_are_learnt():
    X, y = houses("number", 400)
    X["day"], later = np.arange(400), y + 1000 * (np.arange(400) >= 300)
    models = [quick(AutoEnsembleRegressor, cv=TimeSeriesSplit(3)).fit(X, each) for each in (y, later)]
    assert np.isnan(models[0].oof_predictions_).tolist() == [True] * 100 + [False] * 300
    assert np.nanmax(models[1].oof_predictions_) < 2 * y.max()
    assert (models[1].predict(X[-20:]) > models[0].predict(X[-20:]) + 100).all()


class Broken(RegressorMixin, BaseEstimator):
    def __init__(self, when="fit"):
        self.when = when

    def fit(self, X, y):
        if self.when == "fit":
            raise RuntimeError("out of cheese")
        return self

    def predict(self, X):
        return np.full(len(X), np.nan)


def test_the_users_members_join_and_those_that_fail_are_recorded():
    X = np.random.default_rng(0).normal(size=(300, 3))
    added = [("line", LinearRegression()), ("raises", Broken()), ("blank", Broken("predict"))]
    model = quick(AutoEnsembleRegressor, estimators=added).fit(X, X @ [1, 2, 3])
    notes = dict(zip(model.leaderboard_["member"], model.leaderboard_["note"], strict=True))
    assert model.member_names_ == ["line"]
    assert model.predict([[100, 0, 0]]) == pytest.approx(100)
    assert "RuntimeError" in notes["raises"] and "out of cheese" in notes["raises"]
    assert "NaN" in notes["blank"]


def test_the_users_classifiers_alone_with_their_own_labels():
    X, y = houses("grade")
    added = [("logistic", LogisticRegression(max_iter=1000, class_weight={"high": 2, "low": 1, "mid": 1}))]
    model = quick(AutoEnsembleClassifier, portfolio=None, estimators=added).fit(X[["age", "rooms"]], y)
    assert model.leaderboard_["member"].tolist() == ["logistic", "constant"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time_limit": 0}, "time_limit"),
        ({"cv": 1}, "cv"),
        ({"scoring": "acuracy"}, "acuracy"),
        ({"portfolio": None}, "leaves no members"),
        ({"portfolio": "trees", "estimators": [("a", LinearRegression())]}, "takes no estimators"),
        ({"estimators": [LinearRegression()]}, "pairs"),
        ({"estimators": [("a", LinearRegression())] * 2}, "names 'a'"),
        ({"estimators": [("constant", LinearRegression())]}, "names 'constant'"),
        ({"estimators": [("a", LogisticRegression())]}, "should be a regressor"),
        ({"estimators": [("a", FrozenEstimator(LinearRegression().fit([[0]], [0])))]}, "frozen"),
        ({"portfolio": None, "estimators": [("a", Broken())]}, "Every member failed.*out of cheese"),
    ],
)
def test_mistakes_are_named_and_leave_nothing_behind(settings, message):
    model = quick(AutoEnsembleRegressor, **settings)
    with pytest.raises(ValueError, match=message):
        model.fit(*houses("number", 50))
    assert not [name for name in vars(model) if name.endswith("_")]
