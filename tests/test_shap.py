"""SHAP values are the Shapley values of the model's raw score."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from shap_oracle import by_blending, by_covers
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.naive_bayes import GaussianNB

import weald
from weald.explain.shapley import path_dependent

CATEGORY = {"categorical_features": [3]}


def table(n_rows=240, seed=0, missing=True):
    """Four number columns, one of them constant, and a category."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 5))
    X[:, 3], X[:, 4] = random.integers(7, size=n_rows), 1
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] % 3 + random.normal(0, 0.3, n_rows)
    if missing:
        X[:, :4][random.random((n_rows, 4)) < 0.1] = np.nan
    return X, y


def fitted(model, n_classes, missing=True, **params):
    X, y = table(missing=missing)
    target = (
        np.digitize(y, np.quantile(y, np.arange(1, n_classes) / n_classes)) if n_classes else np.exp(y / 3)
    )
    model = clone(model)
    model.set_params(**{name: 0 for name in model.get_params() if name.endswith("random_state")})
    return model.fit(X, target, **params)


def assert_matches(explained, expected):
    values, base = expected
    assert_allclose(explained.values, values if values.shape[2] > 1 else values[..., 0], atol=1e-11)
    assert_allclose(explained.base, base if len(base) > 1 else base[0], atol=1e-11)


def forest(kind="Regressor"):
    return getattr(weald, f"RandomForest{kind}")(3, max_depth=5, **CATEGORY)


def booster(kind="Regressor", **settings):
    return getattr(weald, f"HistGradientBoosting{kind}")(
        max_iter=4, min_samples_leaf=5, **CATEGORY, **settings
    )


def pair(kind="Regressor"):
    return [("forest", forest(kind)), ("extra", getattr(weald, f"ExtraTrees{kind}")(2, max_depth=4))]


BOOSTED = [("hist", booster("Classifier")), ("ada", weald.AdaBoostClassifier(n_estimators=4))]
SMALL_TREE = weald.DecisionTreeClassifier(max_depth=3, **CATEGORY)
MODELS = {
    "tree": (weald.DecisionTreeRegressor(**CATEGORY), 0, "predict"),
    "tree of medians": (weald.DecisionTreeRegressor(criterion="absolute_error", max_depth=4), 0, "predict"),
    "forest, 2 classes": (forest("Classifier"), 2, "predict_proba"),
    "monotonic forest": (weald.RandomForestClassifier(3, monotonic_cst=[1, 0, 0, 0, 0]), 2, "predict_proba"),
    "grown forest, 4 classes": (weald.ExtraTreesClassifier(3, **CATEGORY), 4, "predict_proba"),
    "voting forest": (forest("Classifier").set_params(combine="oob_weighted"), 3, "predict_proba"),
    "booster": (booster(), 0, "predict"),
    "booster, log link": (booster(loss="poisson"), 0, "log"),
    "booster, 2 classes": (booster("Classifier"), 2, "decision_function"),
    "classic, 3 classes": (weald.GradientBoostingClassifier(n_estimators=3), 3, "decision_function"),
    "classic after a forest": (weald.GradientBoostingRegressor(n_estimators=3, init=forest()), 0, "predict"),
    "classic after a constant": (
        weald.GradientBoostingRegressor(n_estimators=3, init=DummyRegressor()),
        0,
        "predict",
    ),
    "bagged trees": (weald.BaggingClassifier(max_features=3, bootstrap_features=True), 3, "predict_proba"),
    "bagged boosters": (
        weald.BaggingClassifier(weald.GradientBoostingClassifier(n_estimators=2), 2, max_features=3),
        2,
        "decision_function",
    ),
    "AdaBoost": (weald.AdaBoostClassifier(SMALL_TREE, n_estimators=5), 2, "decision_function"),
    "real AdaBoost": (
        weald.AdaBoostClassifier(SMALL_TREE, n_estimators=3, algorithm="SAMME.R"),
        3,
        "decision_function",
    ),
    "vote": (weald.VotingRegressor([*pair(), ("booster", booster())], weights=[1, -1, 3]), 0, "predict"),
    "soft vote": (weald.VotingClassifier(pair("Classifier"), voting="soft"), 3, "predict_proba"),
    "stack": (
        weald.StackingRegressor([("vote", weald.VotingRegressor(pair())), *pair()], cv=2),
        0,
        "predict",
    ),
    "stack, 2 classes": (weald.StackingClassifier(pair("Classifier"), cv=2), 2, "decision_function"),
    "stack of boosters": (
        weald.StackingClassifier(BOOSTED, cv=2, stack_method="decision_function"),
        3,
        "decision_function",
    ),
    "bootstrap stack": (weald.BootstrapStackingClassifier(n_estimators=3), 3, "decision_function"),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_kind_of_model(name):
    model, n_classes, method = MODELS[name]
    model, (X, _), (background, _) = fitted(model, n_classes), table(70, seed=1), table(67, seed=2)
    score = (lambda X: np.log(model.predict(X))) if method == "log" else getattr(model, method)
    values, base = weald.shap_values(model, X)
    assert_allclose(base + values.sum(axis=1), score(X), atol=1e-11)
    assert not values[:, 4].any()
    assert_matches(weald.shap_values(model, X, background=background), by_blending(score, X, background))


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("max_depth", [1, 4, None])
def test_a_tree_against_every_coalition(n_classes, max_depth):
    kind = weald.DecisionTreeClassifier if n_classes else weald.DecisionTreeRegressor
    weights = np.random.default_rng(0).exponential(size=240)
    tree, (X, _) = (
        fitted(kind(max_depth=max_depth, **CATEGORY), n_classes, sample_weight=weights),
        table(70, seed=1),
    )
    X[0, 0], X[1, 1] = np.inf, -np.inf
    assert_matches(weald.shap_values(tree, X), by_covers(tree.tree_, X))


def test_a_forest_is_the_mean_of_its_trees_and_may_have_several_outputs():
    (X, y), (rows, _) = table(), table(9, seed=1)
    model = forest().fit(X, np.column_stack([y, y**2]))
    values, bases = zip(*(by_covers(tree.tree_, rows) for tree in model), strict=True)
    assert_matches(weald.shap_values(model, rows), (np.mean(values, axis=0), np.mean(bases, axis=0)))


@pytest.mark.parametrize("name", ["booster", "booster, 2 classes", "classic, 3 classes"])
def test_a_boosters_base_is_its_mean_training_score(name):
    model, n_classes, method = MODELS[name]
    model, (X, _) = fitted(model, n_classes), table()
    assert_allclose(weald.shap_values(model, X).base, getattr(model, method)(X).mean(axis=0), atol=1e-9)


def test_isolation_forest_explains_its_path_length():
    X = table(missing=False)[0]
    X[0, 2] = 40
    model = weald.IsolationForest(n_estimators=20, random_state=0).fit(X)
    values, base = weald.shap_values(model, X)
    assert values[0].argmin() == 2
    assert np.corrcoef(base + values.sum(axis=1), np.log(-model.score_samples(X)))[0, 1] == pytest.approx(-1)


def chain(n_columns):
    """A tree that peels off one row with each column."""
    X, y = np.eye(n_columns + 1, n_columns), np.random.default_rng(0).normal(size=n_columns + 1)
    tree = weald.DecisionTreeRegressor().fit(X, y)
    assert tree.get_depth() == n_columns
    return tree, np.vstack(
        [X[-3:], np.random.default_rng(0).random((5, n_columns)) < 0.01, np.ones(n_columns)]
    )


@pytest.mark.parametrize("has_background", [False, True])
def test_values_add_up_at_great_depth(has_background):
    tree, X = chain(600)
    values, base = weald.shap_values(tree, X, background=X[::-2] if has_background else None)
    assert_allclose(base + values.sum(axis=1), tree.predict(X), atol=1e-11, rtol=0)


def test_fewer_points_on_long_paths_lose_nothing(monkeypatch):
    tree, X = chain(200)
    values = weald.shap_values(tree, X).values
    monkeypatch.setattr(path_dependent, "_count_points", lambda n_places: n_places // 2 + 1)
    monkeypatch.setattr(path_dependent, "_tabulate_points", path_dependent._tabulate_points.__wrapped__)
    assert_allclose(values, weald.shap_values(tree, X).values, atol=1e-13, rtol=0)


@pytest.mark.parametrize("n_background", [0, 70])
def test_a_rows_values_depend_on_neither_batch_nor_threads(many_cores, n_background):
    model, (X, _) = fitted(weald.RandomForestRegressor(4, **CATEGORY), 0), table(2500, seed=1)
    background = X[:n_background] if n_background else None
    alone = weald.shap_values(model, X, background=background, n_jobs=1)
    for rows, n_jobs in [(slice(None), 3), (slice(77, 78), 1), (slice(5, 90), 4)]:
        values, base = weald.shap_values(model, X[rows], background=background, n_jobs=n_jobs)
        assert_array_equal(values, alone.values[rows])
        assert base == alone.base


def test_frames_sparse_matrices_and_unseen_levels():
    X, y = table(missing=False)
    X[X < 0] = 0
    model = weald.RandomForestRegressor(3).fit(X, y)
    for same in (sparse.csc_array(X), np.asfortranarray(X), X.tolist()):
        assert_array_equal(weald.shap_values(model, same).values, weald.shap_values(model, X).values)
    frame = pd.DataFrame({"size": X[:, 0], "town": [f"town {code}" for code in np.arange(240) % 80]})
    model = weald.RandomForestRegressor(3).fit(frame, y + np.arange(240) % 80 % 3)
    frame.loc[:5, "town"] = "elsewhere"
    values, base = weald.shap_values(model, frame)
    assert_allclose(base + values.sum(axis=1), model.predict(frame), atol=1e-11)
    with pytest.raises(ValueError, match="town"):
        weald.shap_values(model, frame, background=frame[["size"]])


def test_a_model_without_splits_has_only_a_base():
    X = np.ones((5, 2))
    for background in (None, X):
        values, base = weald.shap_values(
            weald.DecisionTreeRegressor().fit(X, range(5)), X, background=background
        )
        assert (base, values.shape, values.any()) == (2, (5, 2), False)


def test_a_frozen_member_that_lacks_a_class_lines_up():
    X, y = table()
    labels = np.digitize(y, [0, 1])
    members = [
        ("old", FrozenEstimator(forest("Classifier").fit(X[y > 0], labels[y > 0]))),
        *pair("Classifier"),
    ]
    vote = weald.VotingClassifier(members, voting="soft").fit(X, labels)
    values, base = weald.shap_values(vote, X)
    assert_allclose(base + values.sum(axis=1), vote.predict_proba(X), atol=1e-11)


def test_passthrough_needs_a_background():
    stack = fitted(
        weald.StackingRegressor(pair(), LinearRegression(), cv=2, passthrough=True), 0, missing=False
    )
    X = table(20, seed=1, missing=False)[0]
    assert_matches(weald.shap_values(stack, X, background=X[:7]), by_blending(stack.predict, X, X[:7]))
    with pytest.raises(ValueError, match="Pass some rows as background"):
        weald.shap_values(stack, X)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (weald.AdaBoostRegressor(n_estimators=2), "weighted median"),
        (weald.AdaBoostClassifier(GaussianNB(), n_estimators=2), "GaussianNB members"),
        (weald.VotingClassifier(pair("Classifier")), "hard vote"),
        (weald.VotingClassifier(BOOSTED, voting="soft"), "'hist'.*only its decision_function"),
        (weald.VotingRegressor([("counts", booster(loss="poisson"))]), "'counts'.*only its logarithm"),
        (weald.VotingRegressor([*pair(), ("line", LinearRegression())]), "'line'.*weald's tree models"),
        (weald.StackingClassifier(BOOSTED, cv=2), "stack_method='decision_function'"),
        (weald.StackingRegressor(pair(), weald.DecisionTreeRegressor(), cv=2), "not linear"),
        (weald.StackingRegressor(pair(), PoissonRegressor(), cv=2), "not linear"),
        (weald.BaggingClassifier(forest("Classifier"), 2, combine="majority"), "labels are no sums"),
        (weald.BaggingRegressor(weald.ExtraTreesRegressor(2), 4, bootstrap_features=True), "a column twice"),
        (
            weald.GradientBoostingClassifier(n_estimators=2, init=LogisticRegression()),
            "init=LogisticRegression",
        ),
        (LinearRegression(), "weald's tree models"),
    ],
)
def test_what_does_not_add_up_is_refused(model, reason):
    model = fitted(model, 2 * is_classifier(model), missing=False)
    with pytest.raises((ValueError, TypeError), match=reason):
        weald.shap_values(model, table(missing=False)[0])


def test_an_unfitted_model_is_refused():
    with pytest.raises(NotFittedError):
        weald.shap_values(forest(), table()[0])


def test_the_shap_package_draws_the_result():
    shap, pyplot = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    X, y = table()
    frame = pd.DataFrame({"size": X[:, 0], "town": pd.Categorical(np.where(y > 1, "Ayr", "Ely"))})
    model = weald.RandomForestClassifier(3).fit(frame, np.where(y + X[:, 4] > 1, "yes", "no"))
    explained = weald.shap_values(model, frame)
    explanation = explained.to_shap(frame, model.classes_)[:, :, "yes"]
    assert explanation.feature_names == ["size", "town"]
    assert_array_equal(explanation.values, explained.values[..., 1])
    assert_array_equal(explanation.base_values, explained.base[1])
    shap.plots.beeswarm(explanation, show=False)
    shap.plots.waterfall(explanation[0], show=False)
    pyplot.close("all")


@pytest.mark.parametrize("kind", ["pandas", "polars", "array"])
def test_the_shap_packages_plots_take_any_table(kind):
    shap, pyplot = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    X, y = table(60)
    if kind != "array":
        X = pd.DataFrame({"rooms": pd.array(X[:, 3], "Int64"), "day": pd.date_range("2020", periods=60)})
        X["town"] = pd.Categorical(np.where(y > 2, None, np.where(y > 1, "Ayr", "Ely")))
        X = pytest.importorskip("polars").from_pandas(X) if kind == "polars" else X
    explanation = weald.shap_values(weald.RandomForestRegressor(3).fit(X, y), X).to_shap(X)
    assert explanation.data.dtype == np.float64
    if kind != "array":
        assert set(explanation.display_data[:, 2]) == {"Ayr", "Ely", "missing"}
        assert explanation.display_data[0, 1].startswith("2020-01-01")
    shap.plots.bar(explanation[0], show=False)
    shap.plots.scatter(explanation[:, 2], color=explanation, show=False)
    shap.plots.heatmap(explanation, show=False)
    shap.plots.violin(explanation, show=False)
    pyplot.close("all")


def test_a_quantile_forest_that_predicts_its_mean_may_vote():
    member = weald.RandomForestQuantileRegressor(3, default_quantiles="mean")
    vote, (X, _) = fitted(weald.VotingRegressor([("mean", member), *pair()]), 0), table(9, seed=1)
    values, base = weald.shap_values(vote, X)
    assert_allclose(base + values.sum(axis=1), vote.predict(X), atol=1e-11)


def test_kept_scratch_serves_many_threads_and_goes_with_the_model():
    model, (X, _) = fitted(forest("Classifier"), 2), table(100, seed=1)
    expected = weald.shap_values(model, X).values
    with ThreadPoolExecutor(3) as pool:
        rows = list(pool.map(lambda row: weald.shap_values(model, row[None]).values[0], X))
    assert_array_equal(rows, expected)
    trees = weakref.ref(model.model_)
    model = None
    gc.collect()
    assert trees() is None


@pytest.mark.parametrize(
    "model",
    [
        weald.HistGradientBoostingClassifier(max_iter=5),
        weald.RandomForestClassifier(5, max_depth=5),
        weald.BaggingRegressor(weald.DecisionTreeRegressor(min_samples_split=1000)),
    ],
)
def test_remembered_outlines_give_the_bits_of_new_ones(model, monkeypatch):
    X = np.random.default_rng(0).normal(size=(200, 4))
    model.set_params(random_state=0).fit(X, np.digitize(X[:, 0] + X[:, 1], [-1, 1]))
    for n_rows, work in [(3, 1), (70, 2**25), (1, 1)]:
        monkeypatch.setattr("weald.explain.shapley.trees._WORK_IN_A_CALL", work)
        again, first = (weald.shap_values(each, X[:n_rows]) for each in (model, copy.deepcopy(model)))
        np.testing.assert_array_equal(again.values, first.values)
        np.testing.assert_array_equal(again.base, first.base)
