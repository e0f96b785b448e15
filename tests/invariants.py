"""What holds for a fitted model whatever its table and settings."""

import pickle

import numpy as np
import pandas as pd
from model_zoo import METHODS, answers, assert_same_answers
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from tree_oracle import assert_same_model

import weald
from weald.data.keys import EXACT_ROWS
from weald.model.check import check_trees
from weald.model.nodes import LEAF


def check_everything(draw, model, problem, folder):
    if hasattr(model, "model_"):
        check_trees(model.model_, model.schema_)
    check_answers(draw, model, problem)
    check_refit(draw, model, problem)
    check_copies(draw, model, problem, folder)


def check_copies(draw, model, problem, folder):
    weald.save(model, folder / "model.weald")
    for copy in (
        weald.load(folder / "model.weald", mmap=draw.chance(0.5)),
        pickle.loads(pickle.dumps(model)),
    ):
        assert_same_answers(model, copy, problem.new_X)


def relaid(draw, X, *, may_be_sparse):
    """The same numbers, in another container, order or type."""
    with np.errstate(all="ignore"):
        narrow = [
            each for kind in ("f4", "i8", "i2", "u1") if np.array_equal(each := X.astype(kind), X, True)
        ]
    X = draw.one_of(X, *narrow)
    forms = [np.array, np.asfortranarray, pd.DataFrame, lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2]]
    return draw.one_of(*forms, *[sparse.csc_array, sparse.csr_matrix] * may_be_sparse)(X)


def check_answers(draw, model, problem, noise=0):
    """A row's answer is finite, and the same in any container and company."""
    X = np.vstack([problem.new_X, problem.X[:2000]])
    for name in (name for name in METHODS if hasattr(model, name)):
        method = getattr(model, name)

        def answer(rows, method=method):
            return np.hstack(found) if isinstance(found := method(rows), list) else found

        expected = answer(X)
        assert np.isfinite(expected).all(), name
        rows = draw.integers(len(X), size=draw.one_of(1, 5, 33, 700))
        found = answer(relaid(draw, X[rows], may_be_sparse=not problem.categories))
        assert_allclose(found, expected[rows], rtol=0, atol=noise * np.abs(expected).max())
    if is_classifier(model) and problem.n_outputs == 1 and hasattr(model, "predict_proba"):
        chances = model.predict_proba(X)
        assert chances.min() >= 0
        assert_allclose(chances.sum(axis=1), 1)
        chosen = chances[np.arange(len(X)), np.searchsorted(model.classes_, model.predict(X))]
        assert_allclose(chosen, chances.max(axis=1))
    if hasattr(model, "feature_importances_"):
        assert np.isfinite(model.feature_importances_).all()


def check_refit(draw, model, problem):
    """Neither the threads nor the container change the model."""
    again = clone(model)
    if "n_jobs" in again.get_params():
        again.set_params(n_jobs=draw.one_of(2, 3, 8))
    is_sparse = problem.is_sparse != (draw.chance(0.4) and sparse_equals_dense(model, problem))
    table = sparse.coo_array(problem.X) if is_sparse else relaid(draw, problem.X, may_be_sparse=False)
    print("again on", type(table), np.asarray(table.data if is_sparse else table).dtype)
    problem.fit(again, table)
    if is_sparse == problem.is_sparse:
        if hasattr(model, "model_"):
            assert_same_model(again, model)
        assert_same_answers(model, again, problem.new_X)
        return
    # A leaf adds up its rows in another order.
    ours, theirs = model.model_.arrays.nodes, again.model_.arrays.nodes
    assert_array_equal(ours[ours["tag"] & LEAF == 0], theirs[theirs["tag"] & LEAF == 0])
    found = answers(again, problem.new_X)
    for name, expected in answers(model, problem.new_X).items():
        if name != "importances" and not (name == "predict" and is_classifier(model)):
            assert_allclose(found[name], expected, atol=1e-12 * np.abs(expected).max())


def sparse_equals_dense(model, problem):
    """Large sparse tables are cut in their own way, and a histogram tree never draws a column that stores nothing."""
    draws = hasattr(model, "max_features_per_tree") and (
        min(model.max_features, model.max_features_per_tree) < 1 or model.splitter == "random"
    )
    return hasattr(model, "model_") and len(problem.X) <= EXACT_ROWS and not problem.categories and not draws


def check_directions(draw, model, problem, score):
    """Along a constrained column, `score` goes one way only."""
    if model.monotonic_cst is None:
        return
    used = [column for column in np.flatnonzero(model.monotonic_cst) if model.feature_importances_[column]]
    for column in draw.permutation(used)[:3].astype(int):
        values = problem.X[:, column]
        steps = np.unique(draw.choice(values[~np.isnan(values)], 60))
        X = np.repeat(problem.X[draw.integers(len(problem.X), size=40)], len(steps), axis=0)
        X[:, column] = np.tile(steps, 40)
        scores = score(X).reshape(40, -1)
        assert (np.diff(scores) * model.monotonic_cst[column]).min(initial=0) >= -1e-12 * np.abs(scores).max()


def check_shap_adds_up(draw, model, problem, score):
    X = problem.new_X[:9]
    background = draw.one_of(None, problem.X[:5])
    values, base = weald.shap_values(model, X, background=background)
    expected = score(X).reshape(values.sum(axis=1).shape)
    assert_allclose(
        base + values.sum(axis=1), expected, atol=1e-9 * (np.abs(values).max() + np.abs(base).max())
    )
