"""A small fitted model of every class, and of every form that a class's fitted state can take."""

import warnings
from contextlib import ExitStack
from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import KFold

import weald
from weald.estimators.auto.smooth_members import KernelMachine, Linear, Perceptron
from weald.estimators.auto.tree_members import Booster, Woods

METHODS = ("predict", "predict_proba", "decision_function", "score_samples", "transform")


def table(n_rows=150, seed=0):
    """RandomState's streams never change, so committed files can be judged on these rows for good."""
    draw = np.random.RandomState(seed)
    frame = pd.DataFrame(
        {
            "size": np.where(draw.rand(n_rows) < 0.1, np.nan, draw.randint(100, size=n_rows) / 7),
            "age": draw.randint(9, size=n_rows),
            "town": [f"town {code}" if code else None for code in draw.randint(70, size=n_rows)],
            "색": pd.Categorical(np.array(["red", "green", "blue"])[draw.randint(3, size=n_rows)]),
        }
    )
    signal = frame["size"].fillna(9) / 4 + frame["age"] % 3 + (frame["색"] == "red") + draw.rand(n_rows)
    return frame, signal.to_numpy()


def examples(kind, n_rows=150, seed=0):
    """`kind` is a table, 'frame' or 'matrix', and a target."""
    frame, signal = table(n_rows, seed)
    form, target = kind.split()
    grades = np.digitize(signal, [3, 4.5])
    y = {
        "number": signal,
        "numbers": np.column_stack([signal, -grades]),
        "label": np.array(["low", "mid", "high"])[grades],
        "labels": np.column_stack([grades, signal > 4]),
        "flag": signal > 4,
    }[target]
    return frame if form == "frame" else frame[["size", "age"]].fillna(-1).to_numpy(), y


def own(name, *arguments, **settings):
    estimator = getattr(weald, name)(*arguments, **settings)
    small = {"random_state": 0, "n_estimators": 3, "max_iter": 3, "max_depth": 4, "n_jobs": 1}
    known = estimator.get_params(deep=False)
    return estimator.set_params(**{key: small[key] for key in small if key in known and key not in settings})


def pair(kind):
    return [("forest", own(f"RandomForest{kind}")), ("booster", own(f"HistGradientBoosting{kind}"))]


WEIGHTS = {"sample_weight": np.arange(150) % 4 / 2}
RECIPES = {
    "tree_classifier": (own("DecisionTreeClassifier", class_weight="balanced"), "frame labels"),
    "tree_regressor": (own("DecisionTreeRegressor", criterion="absolute_error"), "frame number"),
    "extra_tree_classifier": (own("ExtraTreeClassifier", criterion="entropy"), "matrix flag"),
    "extra_tree_regressor": (own("ExtraTreeRegressor", categorical_features=[1]), "matrix numbers"),
    "forest_classifier": (own("RandomForestClassifier", oob_score=True), "frame label", WEIGHTS),
    "forest_of_votes": (
        own("RandomForestClassifier", combine="oob_weighted", balanced_bags=True),
        "frame label",
    ),
    "forest_regressor": (
        own("RandomForestRegressor", oob_score=True, random_state=np.random.RandomState(0)),
        "frame number",
        {"groups": np.arange(150) // 5},
    ),
    "extra_trees_classifier": (own("ExtraTreesClassifier", max_depth=None), "frame flag"),
    "extra_trees_regressor": (own("ExtraTreesRegressor", monotonic_cst=[1, 0]), "matrix number"),
    "quantile_forest": (
        own("RandomForestQuantileRegressor", default_quantiles=[0.1, 0.9]),
        "frame number",
        WEIGHTS,
    ),
    "quantile_extra_trees": (own("ExtraTreesQuantileRegressor", calibrate=False), "matrix numbers"),
    "isolation_forest": (own("IsolationForest", max_features=2, max_samples=16), "frame flag"),
    "embedding": (own("RandomTreesEmbedding", sparse_output=False, max_depth=2), "frame flag"),
    "classic_classifier": (own("GradientBoostingClassifier", subsample=0.8), "frame label"),
    "classic_exponential": (own("GradientBoostingClassifier", loss="exponential", init="zero"), "frame flag"),
    "classic_regressor": (own("GradientBoostingRegressor", loss="huber"), "frame number"),
    "classic_from_tree": (own("GradientBoostingRegressor", init=own("ExtraTreeRegressor")), "matrix number"),
    "histogram_classifier": (own("HistGradientBoostingClassifier", early_stopping=True), "frame label"),
    "histogram_binary": (own("HistGradientBoostingClassifier", interaction_cst=[{0, 1}]), "frame flag"),
    "histogram_regressor": (own("HistGradientBoostingRegressor", loss="poisson"), "frame number", WEIGHTS),
    "adaboost_classifier": (own("AdaBoostClassifier"), "frame label"),
    "adaboost_real": (own("AdaBoostClassifier", algorithm="SAMME.R"), "frame flag"),
    "adaboost_regressor": (own("AdaBoostRegressor", n_estimators=4), "frame number"),
    "adaboost_of_forests": (
        own("AdaBoostRegressor", own("ExtraTreesRegressor", n_estimators=1)),
        "matrix number",
    ),
    "bagging_classifier": (own("BaggingClassifier", max_features=3, combine="majority"), "frame label"),
    "bagging_regressor": (
        own("BaggingRegressor", own("DecisionTreeRegressor"), oob_score=True, bootstrap_features=True),
        "frame numbers",
    ),
    "bagging_of_lines": (own("BaggingClassifier", LogisticRegression(max_iter=500)), "matrix label"),
    "hard_vote": (own("VotingClassifier", pair("Classifier"), weights=[0.3, 0.7]), "frame label"),
    "soft_vote": (own("VotingClassifier", pair("Classifier"), voting="soft"), "frame flag"),
    "vote_of_numbers": (own("VotingRegressor", pair("Regressor"), weights="greedy", cv=2), "frame number"),
    "stack_classifier": (
        own("StackingClassifier", pair("Classifier"), cv=KFold(2, shuffle=True, random_state=1)),
        "frame label",
    ),
    "stack_regressor": (
        own("StackingRegressor", [("line", RidgeCV()), *pair("Regressor")], cv=2, passthrough=True),
        "matrix number",
    ),
    "bootstrap_stack_classifier": (own("BootstrapStackingClassifier"), "frame flag"),
    "bootstrap_stack_regressor": (own("BootstrapStackingRegressor"), "matrix number"),
    "auto_classifier": (own("AutoEnsembleClassifier", None, max_members=3, cv=2), "matrix flag"),
    "auto_regressor": (own("AutoEnsembleRegressor", None, max_members=2, cv=2), "frame number"),
}
# Small members of every form, in place of the built-in ones, which are large and may change.
PORTFOLIOS = {
    "auto_classifier": [
        KernelMachine("kernel", n_centres=20),
        Perceptron("network", layers=(4,), n_steps=48),
        Woods("woods", n_trees=2, leaf_rows=10),
    ],
    "auto_regressor": [
        Booster("line + booster", rate=0.9, leaves=3, categories="both", start=Linear("start")),
        Booster("log booster", rate=0.9, leaves=3, power=2),
    ],
}


def blend_all_of(portfolio):
    """An auto ensemble keeps each of these members, whether or not it helps."""
    patches = ExitStack()
    patches.enter_context(patch("weald.estimators.auto.estimator.PORTFOLIO", portfolio))
    patches.enter_context(patch("weald.estimators.auto.selection.select_greedily", equal_weights))
    return patches


def equal_weights(scores, *_):
    return np.ones(len(scores)) / len(scores)


def fit(name):
    estimator, kind, *extras = RECIPES[name]
    with warnings.catch_warnings(), blend_all_of(PORTFOLIOS.get(name, ())):
        warnings.filterwarnings("ignore", ".*OOB scores")
        return clone(estimator).fit(*examples(kind), **dict(*extras))


fitted = cache(fit)


def new_rows(name, n_rows=200):
    return examples(RECIPES[name][1], n_rows, seed=1)[0]


def answers(model, X):
    """Everything that a model says of these rows, as arrays."""
    said = {method: getattr(model, method)(X) for method in METHODS if hasattr(model, method)}
    if is_classifier(model) and isinstance(said.get("predict_proba"), list):
        said["predict_proba"] = np.hstack(said["predict_proba"])
    if hasattr(model, "feature_importances_"):
        said["importances"] = model.feature_importances_
    if hasattr(model, "estimators_samples_"):
        said["first_bag"] = model.estimators_samples_[0]
    return {method: np.asarray(answer) for method, answer in said.items()}


def assert_same_answers(model, other, X):
    expected, found = answers(model, X), answers(other, X)
    assert found.keys() == expected.keys()
    for method in expected:
        np.testing.assert_array_equal(found[method], expected[method], method, strict=True)
