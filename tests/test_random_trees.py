"""Trees and forests on random tables with random settings, against the naive oracle."""

import math

import numpy as np
import pytest
from invariants import check_directions, check_everything, check_shap_adds_up
from numpy.testing import assert_allclose, assert_array_equal
from random_problems import random_directions, random_limits, random_problem, rounds
from shap_oracle import by_blending, by_covers
from sklearn.base import clone, is_classifier
from tree_oracle import assert_same_model, loss, lowest_loss, plain_apply, visits

import weald
from weald.data.keys import EXACT_ROWS

pytestmark = [
    pytest.mark.usefixtures("many_cores"),
    pytest.mark.filterwarnings("ignore:.*(OOB scores|draws only|not well-defined)"),
]


def random_model(draw, names, *, settings=lambda problem: {}, **choices):
    labels = draw.chance(0.5)
    choices = {"outputs": (1, 1, 1, 3), "classes": (1, 2, 2, 2, 3, 7, 40, 300)} | choices
    problem = random_problem(draw, labels=labels, **choices)
    criteria = (
        ["gini", "entropy"] if labels else ["squared_error", "squared_error", "poisson", "absolute_error"]
    )
    model = getattr(weald, draw.one_of(*names) + ("Classifier" if labels else "Regressor"))(
        criterion=draw.one_of(*criteria[: 3 if problem.X.size > 50_000 else 4]),
        monotonic_cst=random_directions(draw, problem),
        random_state=draw.between(0, 2**31),
        **random_limits(draw, problem),
        **draw.some_of(0.4, max_features=[1, 0.5, "sqrt", None], ccp_alpha=[0.0, 0.0, 1e-3]),
    )
    print(model.set_params(**settings(problem)).get_params())
    return problem.fit(model), problem


def as_rows(amount, n_rows):
    return amount if isinstance(amount, int) else math.ceil(amount * n_rows)


def scores_of(model, X):
    scores = model.predict_proba(X) if is_classifier(model) else model.predict(X)
    return np.hstack(scores) if isinstance(scores, list) else scores


def plain_scores(member, X):
    tree = member.tree_
    return tree.value[plain_apply(tree, X)][:, np.arange(tree.max_n_classes) < tree.n_classes[:, None]]


def check_tree(draw, member, problem, weights, n_present):
    """The tree keeps to its limits, and describes the rows that reach each node, which have these `weights`."""
    tree, is_in = member.tree_, weights > 0
    X, y, weights = problem.X[is_in], problem.y[is_in].reshape(is_in.sum(), -1), weights[is_in]
    if is_classifier(member):
        classes = member.classes_ if problem.n_outputs > 1 else [member.classes_]
        y = np.column_stack([np.searchsorted(*pair) for pair in zip(classes, y.T, strict=True)])
    rows, nodes = visits(tree, X)
    assert_array_equal(tree.n_node_samples, np.bincount(nodes))
    assert_allclose(tree.weighted_n_node_samples, np.bincount(nodes, weights[rows]), rtol=1e-9)

    is_split, min_rows = tree.children_left >= 0, as_rows(member.min_samples_leaf, n_present)
    min_rows_split = as_rows(member.min_samples_split, n_present)
    assert tree.max_depth <= (member.max_depth or np.inf) and tree.n_leaves <= (
        member.max_leaf_nodes or np.inf
    )
    assert (tree.n_node_samples[1:] >= min_rows).all() and (
        tree.n_node_samples[is_split] >= min_rows_split
    ).all()
    assert tree.weighted_n_node_samples.min() >= member.min_weight_fraction_leaf * weights.sum() * (1 - 1e-9)

    is_free = member.monotonic_cst is None and not member.min_weight_fraction_leaf and not problem.categories
    is_best = (
        is_free and member.splitter == "best" and member.max_features_ >= X.shape[1] and len(X) <= EXACT_ROWS
    )
    may_stop = member.max_depth or member.max_leaf_nodes or member.ccp_alpha or member.min_impurity_decrease
    for node in draw.integers(tree.node_count, size=5):
        here = rows[nodes == node]
        if member.criterion == "absolute_error" and len(here) > 500:
            continue
        own = loss(y[here], weights[here], member.criterion)
        if own == np.inf:  # Counts that are all zero.
            continue
        noise = 1e-9 * weights[here].sum() * spread(y[here], member.criterion)
        if member.monotonic_cst is None:
            assert tree.impurity[node] * weights[here].sum() == pytest.approx(own, rel=1e-7, abs=noise)
            check_value(tree.value[node], y[here], weights[here], member.criterion)
        if is_best and X[here].size <= 150 and len(here) >= min_rows_split:
            best = lowest_loss(X[here], y[here], weights[here], member.criterion, min_rows)
            if is_split[node]:
                sides = [rows[nodes == tree.children_left[node] + side] for side in (0, 1)]
                assert sum(loss(y[side], weights[side], member.criterion) for side in sides) <= best + noise
            elif not may_stop:
                assert best >= own - noise


def spread(y, criterion):
    """The size of one row's loss."""
    if criterion in ("gini", "entropy"):
        return 1
    width = np.ptp(y, axis=0).max() + 1e-6 * y.max()
    return {"squared_error": width**2, "absolute_error": width, "poisson": y.max()}[criterion]


def check_value(value, y, weights, criterion):
    for found, column in zip(value, y.T, strict=True):
        if criterion in ("gini", "entropy"):
            assert_allclose(found, np.bincount(column, weights, len(found)) / weights.sum(), atol=1e-9)
        elif criterion == "absolute_error":
            lighter_side = (weights[column < found].sum(), weights[column > found].sum())
            assert max(lighter_side) <= weights.sum() * (0.5 + 1e-9)
        else:
            assert_allclose(
                found, np.average(column, weights=weights), atol=1e-9 * np.ptp(column), rtol=1e-12
            )


def check_as_a_whole(draw, model, problem, folder):
    def last_score(X):
        return scores_of(model, X).reshape(len(X), -1)[:, -1]

    check_everything(draw, model, problem, folder)
    check_directions(draw, model, problem, last_score)
    if problem.n_outputs == 1:
        check_shap_adds_up(draw, model, problem, lambda X: scores_of(model, X))


@rounds(60)
def test_a_tree(draw, tmp_path):
    model, problem = random_model(draw, ["DecisionTree", "DecisionTree", "ExtraTree"])
    check_tree(draw, model, problem, problem.row_weights, np.count_nonzero(problem.row_weights))
    X = problem.new_X
    assert_array_equal(model.apply(X), plain_apply(model.tree_, X))
    assert_array_equal(scores_of(model, X).reshape(len(X), -1), plain_scores(model, X))
    assert set(zip(*model.decision_path(X).nonzero(), strict=True)) == set(
        zip(*visits(model.tree_, X), strict=True)
    )
    check_as_a_whole(draw, model, problem, tmp_path)


@rounds(40)
def test_a_forest(draw, tmp_path):
    def settings(problem):
        bags = draw.some_of(0.5, max_samples=[1, 50, 2 * len(problem.X)], oob_score=[True])
        n_trees = draw.one_of(1, 3, 9, 70 if problem.X.size < 3000 else 2)
        return {"n_estimators": n_trees, "n_jobs": 1} | draw.one_of(
            {"bootstrap": False}, {"bootstrap": True} | bags
        )

    model, problem = random_model(draw, ["RandomForest", "ExtraTrees"], settings=settings)
    counts = np.array([np.bincount(bag, minlength=len(problem.X)) for bag in model.estimators_samples_])
    assert not counts[:, problem.row_weights == 0].any()
    index = draw.integers(len(model))
    weights = counts[index] * (1.0 if model.bootstrap else problem.row_weights)
    check_tree(draw, model[index], problem, weights, np.count_nonzero(problem.row_weights))

    X, size = problem.X[:300], np.abs(problem.y).max() if not is_classifier(model) else 1
    each = np.array([plain_scores(member, X) for member in model])
    assert_allclose(scores_of(model, X).reshape(len(X), -1), each.mean(axis=0), atol=1e-12 * size)
    assert_array_equal(model.apply(X)[:, index], plain_apply(model[index].tree_, X))
    if model.oob_score and problem.n_outputs == 1:
        is_out = (counts[:, :300] == 0)[..., None]
        with np.errstate(invalid="ignore"):
            expected = (each * is_out).sum(axis=0) / is_out.sum(axis=0)
        found = model.oob_decision_function_ if is_classifier(model) else model.oob_prediction_[:, None]
        assert_allclose(found[:300], expected, atol=1e-12 * size)
    check_as_a_whole(draw, model, problem, tmp_path)

    warm = problem.fit(clone(model).set_params(n_estimators=1, warm_start=True))
    if len(model) > 1:
        assert_same_model(problem.fit(warm.set_params(n_estimators=len(model))), model)


@rounds(12)
def test_shap_values_are_the_oracles(draw):
    model, problem = random_model(draw, ["DecisionTree", "ExtraTree"], shapes=["tiny", "small"], outputs=[1])
    columns = slice(draw.between(1, 5))
    problem.X, X = problem.X[:, columns], problem.new_X[:6, columns]
    categories = [column for column in problem.categories if column < X.shape[1]]
    problem.fit(model.set_params(categorical_features=categories or None, monotonic_cst=None))
    for column in categories:
        X[~np.isin(X[:, column], model.schema_.levels(column)), column] = np.nan
    background, size = problem.X[:4], np.abs(model.tree_.value).max()
    leaves = model.tree_.value[:, 0]
    for given, (expected, _) in [
        (None, by_covers(model.tree_, X, leaves)),
        (background, by_blending(lambda X: scores_of(model, X), X, background)),
    ]:
        found = weald.shap_values(model, X, background=given).values
        assert_allclose(found.reshape(expected.shape), expected, atol=1e-9 * size)


@rounds(12)
def test_a_quantile_forest(draw, tmp_path):
    problem = random_problem(draw, labels=False, outputs=(1, 1, 2))
    kind = draw.one_of(weald.RandomForestQuantileRegressor, weald.ExtraTreesQuantileRegressor)
    settings = random_limits(draw, problem) | draw.some_of(0.4, bootstrap=[False], calibrate=[False])
    print(model := kind(draw.one_of(1, 4, 9), random_state=0, n_jobs=1, **settings))
    quantiles = problem.fit(model).predict(problem.new_X, [0, 0.1, 0.5, 0.77, 1])
    present = problem.y[problem.row_weights > 0]
    assert (np.diff(quantiles) >= 0).all()
    assert (quantiles[..., 0] >= present.min(axis=0)).all() and (
        quantiles[..., -1] <= present.max(axis=0)
    ).all()
    check_everything(draw, model, problem, tmp_path)


@rounds(16)
def test_a_forest_without_a_target(draw, tmp_path):
    problem = random_problem(draw, labels=False)
    if draw.chance(0.5):
        settings = draw.some_of(0.4, max_samples=[1, 0.5, 1.0], max_features=[1, 0.5], bootstrap=[True])
        model = weald.IsolationForest(categorical_features=problem.categories or None, **settings)
    else:
        model = weald.RandomTreesEmbedding(
            sparse_output=False, **random_limits(draw, problem) | {"max_depth": 6}
        )
    print(model.set_params(n_estimators=draw.one_of(1, 4, 20), random_state=0, n_jobs=1))
    X = problem.new_X
    if isinstance(problem.fit(model), weald.IsolationForest):
        members = zip(model, model.estimators_features_, strict=True)
        depths = np.mean([plain_scores(member, X[:, columns])[:, 0] for member, columns in members], axis=0)
        order = np.argsort(depths)
        assert (np.diff(model.score_samples(X)[order]) >= -1e-12).all()
    else:
        assert_array_equal(model.apply(X).T, [plain_apply(member.tree_, X) for member in model])
        assert (model.transform(X).sum(axis=1) == len(model)).all()
    check_everything(draw, model, problem, tmp_path)


@rounds(12)
def test_rows_without_weight_are_absent(draw):
    model, problem = random_model(
        draw,
        ["DecisionTree", "ExtraTree"],
        weights=["counts"],
        forms=["dense", "sparse"],
        shapes=["tiny", "small", "medium", "wide"],
        outputs=[1],
    )
    kept = problem.weights > 0
    without = (
        clone(model)
        .set_params(monotonic_cst=None)
        .fit(problem.given[kept], problem.y[kept], problem.weights[kept])
    )
    problem.fit(model.set_params(monotonic_cst=None))
    assert_array_equal(model.tree_.feature, without.tree_.feature)
    assert_array_equal(model.tree_.threshold, without.tree_.threshold)


@rounds(16)
def test_a_forest_that_weighs_its_classes_or_votes(draw, tmp_path):
    problem = random_problem(draw, labels=True)
    settings = draw.one_of(
        {"balanced_bags": True}, {"class_weight": "balanced"}, {"class_weight": "balanced_subsample"}
    )
    combine = draw.one_of("mean", "majority", "oob_weighted")
    model = weald.RandomForestClassifier(
        draw.one_of(1, 5), combine=combine, random_state=0, n_jobs=1, **settings
    )
    print(model.set_params(**random_limits(draw, problem)))
    X = problem.new_X
    each = np.array([plain_scores(member, X) for member in problem.fit(model)])
    each = each if combine == "mean" else np.eye(model.n_classes_)[each.argmax(axis=2)]
    assert_allclose(
        model.predict_proba(X), np.average(each, axis=0, weights=model.estimator_weights_), atol=1e-12
    )
    if model.balanced_bags:
        assert np.ptp(np.unique(problem.y[model.estimators_samples_[0]], return_counts=True)[1]) == 0
    check_everything(draw, model, problem, tmp_path)
