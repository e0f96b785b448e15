"""ONNX Runtime agrees with weald on every row."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from model_zoo import RECIPES, examples, fitted, new_rows, own, pair
from random_problems import random_problem, rounds
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import weald
from weald.export.onnx import estimators
from weald.model.nodes import CATEGORY, FLAG_BITS, LEAF

REFUSED = {
    "isolation_forest": "IsolationForest",
    "embedding": "RandomTreesEmbedding",
    "classic_from_tree": "init=ExtraTreeRegressor",
    "adaboost_of_forests": "members are ExtraTreesRegressor",
    "bagging_of_lines": "members are LogisticRegression",
    **{name: "QuantileRegressor" for name in RECIPES if "quantile" in name},
    **{name: "no sums of trees" for name in RECIPES if "auto" in name},
    **{name: "Stacking" for name in RECIPES if "stack" in name},
}
FAMILIES = ["DecisionTree", "RandomForest", "ExtraTrees", "Bagging", "AdaBoost", "GradientBoosting"]
FAMILIES.append("HistGradientBoosting")


def run(graph, X, dtype=np.float64):
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    inputs = session.get_inputs()
    if [each.name for each in inputs] == ["X"]:
        return session.run(None, {"X": np.asarray(X, dtype)})
    return session.run(
        None,
        {
            each.name: X[[name]].astype(object).fillna("").to_numpy()
            if each.type == "tensor(string)"
            else X[[name]].to_numpy(dtype)
            for each, name in zip(inputs, X, strict=True)
        },
    )


def assert_agrees(model, X, dtype=np.float64):
    first, *chances = run(weald.to_onnx(model, dtype=dtype), X, dtype)
    assert first.shape == model.predict(X).shape
    if not is_classifier(model):
        return np.testing.assert_allclose(first, model.predict(X), rtol=1e-12, atol=1e-12)
    np.testing.assert_array_equal(first, model.predict(X))
    if hasattr(model, "predict_proba"):
        expected = model.predict_proba(X)
        for found, wanted in zip(
            chances, expected if isinstance(expected, list) else [expected], strict=True
        ):
            np.testing.assert_allclose(found, wanted, rtol=1e-12, atol=1e-14, strict=True)


@pytest.mark.parametrize("name", RECIPES)
def test_every_model_agrees_or_is_refused_by_name(name):
    if name not in REFUSED:
        assert_agrees(fitted(name), new_rows(name, 1000))
        return assert_agrees(fitted(name), new_rows(name, 1))
    with pytest.raises((TypeError, ValueError), match=REFUSED[name]):
        weald.to_onnx(fitted(name))


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
@pytest.mark.parametrize("family", FAMILIES)
def test_thresholds_missing_values_and_sets_of_any_size(family, kind):
    draw = np.random.default_rng(0)
    X = np.column_stack(
        [draw.normal(size=(3000, 2)) + 1e6, draw.integers([2, 7, 31, 33, 300], size=(3000, 5))]
    )
    y = X[:, 0] - X[:, 1] + np.sin(X[:, 2:] * 99).sum(axis=1)
    X[draw.random(X.shape) < 0.05] = np.nan
    settings = {"categorical_features": [2, 3, 4, 5, 6]}
    if family in ("Bagging", "AdaBoost"):
        settings = {"estimator": own(f"DecisionTree{kind}", max_depth=7, **settings)}
    else:
        settings["max_depth"] = 9
    model = own(family + kind, **settings).fit(X, y if kind == "Regressor" else np.digitize(y, [-1, 0, 1]))
    nodes = model.model_.arrays.nodes
    splits = nodes[nodes["tag"] & (LEAF | CATEGORY) == 0]
    for column in (0, 1):
        cuts = splits["number"][splits["tag"] >> FLAG_BITS == column]
        edges = [*cuts, *np.nextafter(cuts, np.inf), *np.nextafter(cuts, -np.inf), np.nan, np.inf, -np.inf]
        X[:, column] = draw.choice(edges, len(X))
    X[:400, 2:] = draw.choice([-1, 0.5, 1000, np.inf, -0.0, 1], (400, 5))
    assert_agrees(model, X)


@pytest.mark.parametrize("settings", [{}, {"combine": "majority"}, {"combine": "oob_weighted"}])
@pytest.mark.parametrize("n_trees", [6, 90])
def test_ties_fall_the_same_way(n_trees, settings):
    draw = np.random.default_rng(0)
    X, y = draw.integers(8, size=(3000, 3)), draw.integers(3, size=3000)
    assert_agrees(weald.RandomForestClassifier(n_trees, random_state=0, **settings).fit(X, y), X)


@pytest.mark.parametrize("family", FAMILIES)
def test_trees_of_one_leaf_and_a_lone_class(family):
    X = np.ones((9, 2))
    assert_agrees(own(f"{family}Regressor").fit(X, np.arange(9)), X)
    for y in (np.zeros(9), np.arange(9) % 2, np.arange(9) % 4):
        assert_agrees(own(f"{family}Classifier").fit(X, y), X)


def test_leaves_that_are_zero_in_every_output():
    X = examples("matrix flag")[0]
    for y in (np.zeros((150, 3)), np.eye(150, 3)):
        assert_agrees(own("RandomForestRegressor").fit(X, y), X)


def test_single_precision_rows_are_judged_by_the_same_thresholds():
    X, y = examples("matrix label")
    assert_agrees(own("ExtraTreesClassifier", max_depth=None).fit(X, y), X.astype(np.float32), np.float32)
    with pytest.raises(ValueError, match="float64 or float32"):
        weald.to_onnx(fitted("hard_vote"), dtype=int)


def test_inputs_and_outputs_are_named():
    def names(model):
        graph = weald.to_onnx(model).graph
        return [each.name for each in (*graph.input, *graph.output)]

    assert names(fitted("extra_tree_classifier")) == ["X", "label", "probabilities"]
    assert names(fitted("tree_regressor")) == ["size", "age", "town", "색", "prediction"]
    X, y = examples("frame flag")
    X = X.set_axis(["label", "Concat_3", "", "b"], axis=1).assign(id=[f"row {row}" for row in range(150)])
    model = own("RandomForestClassifier").fit(X, y)
    assert names(model)[-2:] == ["label_", "probabilities"]
    assert_agrees(model, X)


@pytest.mark.parametrize("voting", ["hard", "soft"])
def test_votes_nest_and_take_members_with_other_classes_and_categories(voting):
    X, y = examples("frame label")
    partial = own("RandomForestClassifier").fit(X[y != "low"], y[y != "low"])
    members = [
        ("frozen", FrozenEstimator(partial)),
        ("inner", own("VotingClassifier", pair("Classifier"), voting=voting)),
        ("ages", own("GradientBoostingClassifier", categorical_features=["age", "town", "색"])),
        ("dropped", "drop"),
        ("silent", own("StackingClassifier", pair("Classifier"), cv=2)),
    ]
    vote = own("VotingClassifier", members, voting=voting, weights=[0.1, 0.2, 0.3, 1, 0]).fit(X, y)
    assert_agrees(vote, new_rows("hard_vote", 1000))


def test_what_cannot_be_exported_is_refused_by_name(monkeypatch):
    X, y = examples("matrix flag")
    tree = own("DecisionTreeClassifier")
    with pytest.raises(NotFittedError):
        weald.to_onnx(tree)
    with pytest.raises(TypeError, match="member 'bayes', GaussianNB"):
        weald.to_onnx(own("VotingClassifier", [("tree", tree), ("bayes", GaussianNB())]).fit(X, y))
    with pytest.raises(TypeError, match="Pipeline"):
        weald.to_onnx(make_pipeline(tree).fit(X, y))
    with pytest.raises(TypeError, match="neither numbers nor text"):
        weald.to_onnx(tree.fit(X, y.astype("M8[D]")))
    with pytest.raises(ValueError, match=f"column 'id' has the category {2**60 + 1}"):
        weald.to_onnx(tree.fit(pd.DataFrame({"id": pd.Categorical(2**60 + y)}), y))
    monkeypatch.setattr(estimators, "_MOST_BYTES", 100)
    with pytest.raises(ValueError, match="GiB"):
        weald.to_onnx(tree.fit(X, y))


@rounds(20)
def test_a_random_model_agrees(draw):
    problem = random_problem(
        draw, labels=draw.chance(0.5), shapes=["tiny", "small", "medium"], classes=(1, 2, 3, 7)
    )
    name = draw.one_of(*FAMILIES) + ("Classifier" if problem.n_classes else "Regressor")
    model = own(
        name,
        **{} if name.startswith(("Bagging", "Ada")) else {"categorical_features": problem.categories or None},
    )
    assert_agrees(problem.fit(model), np.vstack([problem.new_X, problem.X[:200]]))
