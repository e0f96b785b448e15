"""Boosters on random tables with random settings, against the naive oracle."""

from itertools import islice

import numpy as np
import pytest
from boosting_oracle import boosted_scores
from invariants import check_directions, check_everything, check_shap_adds_up
from numpy.testing import assert_allclose, assert_array_equal
from random_problems import random_directions, random_limits, random_problem, rounds
from sklearn.base import clone, is_classifier
from tree_oracle import assert_same_model, plain_apply, visits

import weald
from weald.estimators.boosting.base import single_output
from weald.estimators.views import TreeView
from weald.model.links import apply_link

pytestmark = pytest.mark.usefixtures("many_cores")


def trees_of(model):
    return [TreeView(single_output(tree), model.schema_) for tree in model.model_]


def check_booster(draw, model, problem, limit_name, folder):
    """Its scores are the sum of its trees, its stages end with them, and a warm start gets there too."""
    X, trees, n_slots = problem.new_X, trees_of(model), model.n_trees_per_iteration_
    steps = np.array([tree.value[plain_apply(tree, X), 0, 0] for tree in trees]) * model.learning_rate
    expected = model.model_.baseline + steps.reshape(-1, n_slots, len(X)).sum(axis=0).T
    noise = 1e-12 * (np.abs(steps).max() + np.abs(model.model_.baseline).max())
    if is_classifier(model):
        score, stages = model.decision_function, model.staged_decision_function(X)
    else:
        score, stages, expected = (
            model.predict,
            model.staged_predict(X),
            apply_link(model.model_.link, expected),
        )
    assert_allclose(score(X).reshape(expected.shape), expected, atol=noise)
    assert_array_equal(list(stages)[-1], score(X))
    for tree in trees:
        assert tree.max_depth <= (model.max_depth or np.inf) and tree.n_leaves <= (
            model.max_leaf_nodes or np.inf
        )
    check_everything(draw, model, problem, folder)
    if is_classifier(model) or model.model_.link == "identity":
        check_shap_adds_up(draw, model, problem, score)
    if len(trees) == getattr(model, limit_name) * n_slots:
        warm = problem.fit(clone(model).set_params(warm_start=True, **{limit_name: 1}))
        assert_same_model(problem.fit(warm.set_params(**{limit_name: getattr(model, limit_name)})), model)
    return score


def can_hold_out(problem):
    present = problem.y[problem.row_weights > 0]
    return len(present) > 50 and (
        not problem.n_classes or np.unique(present, return_counts=True)[1].min() > 20
    )


@rounds(50)
def test_histogram_boosting(draw, tmp_path):
    problem = random_problem(draw, labels=draw.chance(0.5))
    settings = draw.some_of(
        learning_rate=[0.01, 1.0],
        max_leaf_nodes=[2, 7, 64, 300, None, 10**12],
        max_depth=[1, 3, 10**12],
        min_hessian_leaf=[0.0, 5.0],
        l1_regularization=[0.5],
        l2_regularization=[1e-3, 10.0],
        max_features=[0.01, 0.5],
        max_features_per_tree=[0.01, 0.5],
        subsample=[0.05, 0.7],
        splitter=["best", "random"],
        max_bins=[2, 3, 16, 100],
        interaction_cst=["pairwise", "no_interactions", [[0]]],
    )
    if problem.n_classes:
        model = weald.HistGradientBoostingClassifier(**draw.some_of(class_weight=["balanced"]))
    else:
        losses = ["squared_error"] * 3 + ["absolute_error", "quantile", "huber", "poisson", "tweedie"]
        model = weald.HistGradientBoostingRegressor(draw.one_of(*losses, *["gamma"] * int(problem.y.all())))
        model.set_params(quantile=0.8)
    model.set_params(
        max_iter=draw.one_of(1, 3, 12 if problem.n_classes < 7 else 2),
        min_samples_leaf=draw.one_of(1, 3, 20),
        early_stopping=can_hold_out(problem) and draw.chance(0.25),
        categorical_features=problem.categories or None,
        monotonic_cst=random_directions(draw, problem),
        random_state=draw.between(0, 2**31),
        n_jobs=1,
        **settings,
    )
    print(model.get_params())
    score = check_booster(draw, problem.fit(model), problem, "max_iter", tmp_path)
    check_directions(draw, model, problem, score)
    tree = draw.one_of(*trees_of(model))
    rows, nodes = visits(tree, problem.X[problem.row_weights > 0])
    assert (tree.n_node_samples[1:] >= model.min_samples_leaf).all()
    if model.subsample == 1 and not model.early_stopping:
        assert_array_equal(tree.n_node_samples, np.bincount(nodes))
    if isinstance(model.interaction_cst, str):
        is_split = tree.feature[nodes] >= 0
        pairs = np.unique([rows[is_split], tree.feature[nodes[is_split]]], axis=1)
        assert np.bincount(pairs[0]).max(initial=0) <= 1 + (model.interaction_cst == "pairwise")


@rounds(20)
def test_histogram_trees_leave_the_loss_that_the_oracles_do(draw):
    """Cuts that tie may differ, so the trees are judged by their loss. From 8,192 rows gradients are rounded."""
    shapes, weights = ["small", "medium", "round", "tall"], ["none", "smooth"]
    problem = random_problem(draw, labels=False, shapes=shapes, forms=["dense"], weights=weights)
    X, y, weights = problem.X, problem.y + draw.normal(size=len(problem.y)) * problem.y.std(), problem.weights
    n_leaves, min_rows = draw.one_of(2, 5, 12), draw.one_of(1, 7, 40)
    l2 = draw.one_of(0, 5) * problem.row_weights.mean()
    settings = {"max_leaf_nodes": n_leaves, "min_samples_leaf": min_rows, "l2_regularization": l2}
    model = weald.HistGradientBoostingRegressor(
        max_iter=1, early_stopping=False, min_hessian_leaf=0, **settings
    )
    ours = model.set_params(learning_rate=1).fit(X, y, weights).predict(X)
    theirs = boosted_scores(X, y, weights, n_leaves=n_leaves, rate=1, min_rows=min_rows, l2=l2, min_hessian=0)
    found, expected = (np.average((scores - y) ** 2, weights=weights) for scores in (ours, theirs))
    assert found == pytest.approx(expected, rel=1e-6 if len(X) < 8192 else 1e-3, abs=1e-20 * y.max() ** 2)


@rounds(24)
def test_classic_boosting(draw, tmp_path):
    problem = random_problem(draw, labels=draw.chance(0.5), classes=(1, 2, 2, 3, 7))
    if problem.n_classes:
        loss = draw.one_of("log_loss", "exponential" if problem.n_classes <= 2 else "log_loss")
        model = weald.GradientBoostingClassifier(loss=loss)
    else:
        model = weald.GradientBoostingRegressor(
            loss=draw.one_of("squared_error", "absolute_error", "huber", "quantile")
        )
    settings = random_limits(draw, problem) | draw.some_of(
        learning_rate=[0.01, 1.0],
        subsample=[0.05, 0.7],
        max_features=[1, 0.5],
        ccp_alpha=[0.0, 1e-3],
        init=["zero"],
        n_iter_no_change=[5 if can_hold_out(problem) else None],
    )
    print(model.set_params(n_estimators=draw.one_of(1, 4), random_state=0, n_jobs=1, **settings))
    check_booster(draw, problem.fit(model), problem, "n_estimators", tmp_path)
    leaves = model.apply(problem.new_X).reshape(len(problem.new_X), -1)
    assert_array_equal(
        leaves.T, [plain_apply(member.tree_, problem.new_X) for member in model.estimators_.flat]
    )


@rounds(24)
def test_adaboost(draw, tmp_path):
    problem = random_problem(draw, labels=draw.chance(0.6))
    kind = "Classifier" if problem.n_classes else "Regressor"
    limits = {"max_depth": draw.one_of(1, 3)} | random_limits(draw, problem)
    model = getattr(weald, f"AdaBoost{kind}")(
        getattr(weald, draw.one_of("DecisionTree", "DecisionTree", "ExtraTree") + kind)(**limits),
        n_estimators=draw.one_of(1, 4, 9),
        learning_rate=draw.one_of(0.1, 1, 1, 5),
        random_state=0,
        n_jobs=1,
    )
    option = {"algorithm": ["SAMME.R"]} if problem.n_classes else {"loss": ["square", "exponential"]}
    print(model.set_params(**draw.some_of(0.4, **option)))
    X, says = problem.new_X, problem.fit(model).estimator_weights_[: len(model)]
    assert np.isfinite(says).all() and (says > 0).all()
    assert_array_equal(next(islice(model.staged_predict(X), len(model) - 1, None)), model.predict(X))
    leaves = np.array([member.tree_.value[plain_apply(member.tree_, X), 0] for member in model])
    if not problem.n_classes:
        # The weighted median has at most half the weight on either side.
        for side in (np.less, np.greater):
            assert (says @ side(leaves[..., 0], model.predict(X)) <= says.sum() * (0.5 + 1e-12)).all()
    elif model.algorithm == "SAMME":
        votes = np.tensordot(says, np.eye(len(model.classes_))[leaves.argmax(axis=2)], 1)
        assert_allclose(
            votes[np.arange(len(X)), np.searchsorted(model.classes_, model.predict(X))], votes.max(axis=1)
        )
    check_everything(draw, model, problem, tmp_path)
