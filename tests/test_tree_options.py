"""Each option of a tree means what it means in scikit-learn."""

import numpy as np
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import weald

rng = np.random.default_rng(0)
# scikit-learn rounds X to float32, breaks ties at random, and splits pure nodes if sums of weights round.
# So these values are float32, the leaves are large, and the weights add up exactly.
X, X_NEW = rng.normal(size=(2, 400, 4)).astype(np.float32)
NUMBERS = np.exp(X[:, 0] / 2) + np.sin(2 * X[:, 1]) ** 2 + rng.random(400)
LABELS = np.digitize(NUMBERS, [1.6, 2.3])
WEIGHTS = np.round(rng.lognormal(sigma=0.5, size=400) * 2**20) / 2**20


def fit_both(y, **settings):
    name = "DecisionTreeRegressor" if y.dtype.kind == "f" else "DecisionTreeClassifier"
    settings = {"min_samples_leaf": 12, "random_state": 0} | settings
    return [getattr(library, name)(**settings).fit(X, y, WEIGHTS) for library in (weald, sklearn.tree)]


def output(model, table):
    return getattr(model, "predict_proba", model.predict)(table)


@pytest.mark.parametrize("y", [NUMBERS, LABELS], ids=["numbers", "labels"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_depth": 3},
        {"max_leaf_nodes": 9},
        {"max_leaf_nodes": 7, "max_depth": 3},
        {"min_samples_split": 70},
        {"min_samples_split": 0.2, "min_samples_leaf": 0.05},
        {"min_weight_fraction_leaf": 0.08},
        {"min_impurity_decrease": 0.008},
        {"ccp_alpha": 0.008},
    ],
    ids=str,
)
def test_limits_give_scikit_learns_tree(y, settings):
    ours, theirs = fit_both(y, **settings)
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    assert_allclose(output(ours, X_NEW), output(theirs, X_NEW))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-12)


@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (LABELS, {"criterion": "entropy"}),
        (LABELS, {"criterion": "log_loss", "class_weight": "balanced", "min_impurity_decrease": 1e-9}),
        (LABELS, {"class_weight": {0: 3, 2: 0.5}}),
        (np.column_stack([LABELS, X[:, 2] > NUMBERS - 2]), {}),
        (np.column_stack([LABELS, X[:, 2] > NUMBERS - 2]), {"criterion": "entropy"}),
        (NUMBERS, {"criterion": "poisson"}),
        (NUMBERS, {"criterion": "absolute_error"}),
        (np.column_stack([NUMBERS, X[:, 2]]), {}),
        (np.column_stack([NUMBERS, X[:, 2]]), {"criterion": "absolute_error"}),
        (NUMBERS, {"monotonic_cst": [1, -1, 0, 0]}),
        (NUMBERS, {"monotonic_cst": [1, 1, 0, 0], "criterion": "poisson"}),
        (NUMBERS, {"monotonic_cst": [1, 1, 0, 0], "criterion": "absolute_error"}),
        (LABELS // 2, {"monotonic_cst": [1, -1, 0, 0]}),
    ],
)
def test_tree_arrays_equal_scikit_learns(y, settings):
    ours, theirs = (model.tree_ for model in fit_both(y, max_depth=3, **settings))

    def in_preorder(tree, node=0):
        children = [tree.children_left[node], tree.children_right[node]] if tree.feature[node] >= 0 else []
        return [node, *(below for child in children for below in in_preorder(tree, child))]

    for name in ["feature", "threshold", "value", "impurity", "n_node_samples", "weighted_n_node_samples"]:
        assert_allclose(
            getattr(ours, name)[in_preorder(ours)], getattr(theirs, name), atol=1e-7, err_msg=name
        )
    assert_array_equal(ours.compute_node_depths()[in_preorder(ours)], theirs.compute_node_depths())
    assert_allclose(ours.predict(X_NEW), theirs.predict(X_NEW), atol=1e-12)
    assert_allclose(
        ours.compute_feature_importances(False), theirs.compute_feature_importances(False), atol=1e-12
    )


@pytest.mark.parametrize("y", [NUMBERS, LABELS], ids=["numbers", "labels"])
def test_pruning_path_equals_scikit_learns_and_each_alpha_prunes_a_branch(y):
    ours, theirs = fit_both(y, min_samples_leaf=8)
    path, expected = (model.cost_complexity_pruning_path(X, y, WEIGHTS) for model in (ours, theirs))
    assert_allclose(path.ccp_alphas, expected.ccp_alphas, atol=1e-12)
    assert_allclose(path.impurities, expected.impurities)
    for alpha, impurity in zip(path.ccp_alphas, path.impurities, strict=True):
        tree = clone(ours).set_params(ccp_alpha=alpha).fit(X, y, WEIGHTS).tree_
        leaves = tree.feature < 0
        assert tree.impurity[leaves] @ tree.weighted_n_node_samples[leaves] / WEIGHTS.sum() == pytest.approx(
            impurity
        )
    assert tree.node_count == 1


@pytest.mark.parametrize("kind", [weald.RandomForestRegressor, weald.ExtraTreesClassifier])
@pytest.mark.parametrize("settings", [{}, {"max_leaf_nodes": 40}, {"ccp_alpha": 1e-3}], ids=str)
def test_predictions_follow_monotonic_constraints_everywhere(kind, settings):
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    y = NUMBERS if kind is weald.RandomForestRegressor else LABELS // 2
    model = kind(5, monotonic_cst=[1, -1, 0, 0], random_state=0, **settings).fit(holed, y, WEIGHTS)
    for column, direction in [(0, 1), (1, -1)]:
        sweep = np.repeat(holed[:50], 60, axis=0)
        sweep[:, column] = np.tile(np.linspace(-3, 3, 60), 50)
        curves = output(model, sweep).reshape(50, 60, -1)[..., -1]
        assert (direction * np.diff(curves) >= 0).all()
    assert np.ptp(curves) > 0


def test_apply_and_decision_path_agree_with_the_arrays():
    model = weald.DecisionTreeRegressor(max_depth=5, random_state=0).fit(X, NUMBERS)
    tree, paths, leaves = model.tree_, model.decision_path(X).toarray(), model.apply(X)
    assert_array_equal(paths.sum(axis=0), tree.n_node_samples)
    assert_array_equal(leaves, [np.flatnonzero(path).max() for path in paths])
    assert_array_equal(model.predict(X), tree.value[leaves, 0, 0])


@pytest.mark.parametrize(("max_features", "count"), [("sqrt", 4), ("log2", 4), (0.3, 6), (7, 7), (None, 20)])
def test_max_features_is_how_many_columns_a_split_draws(max_features, count):
    wide = np.random.default_rng(0).normal(size=(60, 20))
    forest = weald.RandomForestClassifier(600, max_features=max_features, max_depth=1, random_state=0)
    forest.fit(wide, wide[:, 0] > 0)
    assert forest[0].max_features_ == count
    assert np.mean([member.tree_.feature[0] == 0 for member in forest]) == pytest.approx(count / 20, abs=0.06)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"max_depth": 0}, LABELS, "max_depth"),
        ({"max_features": "auto"}, LABELS, "max_features"),
        ({"monotonic_cst": [1, 0, 0, 0]}, LABELS, "3 classes"),
        ({"monotonic_cst": [1, 0]}, NUMBERS, "4 features"),
        ({"monotonic_cst": [2, 0, 0, 0]}, NUMBERS, "-1, 0 and 1"),
        ({"monotonic_cst": {"age": 1}}, NUMBERS, "age"),
        ({"criterion": "poisson"}, NUMBERS - 2, "negative"),
    ],
)
def test_bad_settings_are_named(settings, y, message):
    kind = weald.DecisionTreeRegressor if y.dtype.kind == "f" else weald.DecisionTreeClassifier
    with pytest.raises(ValueError, match=message):
        kind(**settings).fit(X, y)
