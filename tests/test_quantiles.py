"""Quantile forests: exact against their definition, and honest on real tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from contract import excused_if
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import weald
from weald import ExtraTreesQuantileRegressor, RandomForestQuantileRegressor

KINDS = [RandomForestQuantileRegressor, ExtraTreesQuantileRegressor]
LEVELS = [0, 0.1, 0.25, 0.5, 0.9, 1]


def table(n_rows=300, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 3))
    return X, X[:, 0] + np.exp(X[:, 1] / 2) * random.normal(size=n_rows)


def by_definition(forest, X, lessons, levels=LEVELS):
    """Meinshausen's weights, in full. `lessons` has the X, y and carried weights of each tree's fit."""
    targets, weights = [], []
    for tree, drawn, (X_fit, y, carried) in zip(forest, forest.estimators_samples_, lessons, strict=True):
        shares = (tree.apply(X)[:, None] == tree.apply(X_fit)[drawn]) * carried[drawn]
        targets.append(y[drawn])
        weights.append(shares / shares.sum(axis=1, keepdims=True) / len(forest))
    order = np.argsort(targets := np.concatenate(targets))
    reached = np.hstack(weights)[:, order].cumsum(axis=1)
    return np.column_stack([targets[order][(reached > max(q - 1e-12, 0)).argmax(axis=1)] for q in levels])


@parametrize_with_checks(
    [RandomForestQuantileRegressor(5), ExtraTreesQuantileRegressor(5, bootstrap=False, min_samples_leaf=1)],
    expected_failed_checks=excused_if(lambda each: each.bootstrap),
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_column_names_are_checked(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind(5))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"min_samples_leaf": 1},
        {"max_depth": 1},
        {"bootstrap": False},
        {"max_samples": 40},
        {"ccp_alpha": 0.02},
    ],
    ids=str,
)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_against_the_definition(kind, settings, is_weighted):
    (X, y), (rows, _) = table(), table(40, seed=1)
    X[::7, 1], rows[::5, 1], y[::2] = np.nan, np.nan, y[::2].round(1)
    weights = np.random.default_rng(0).choice([0, 0.3, 1, 7], len(y)) if is_weighted else np.ones(len(y))
    forest = kind(6, calibrate=False, random_state=0, **settings).fit(X, y, weights if is_weighted else None)
    carried = np.ones(len(y)) if forest.bootstrap else weights
    assert_array_equal(forest.predict(rows, LEVELS), by_definition(forest, rows, [(X, y, carried)] * 6))


def test_large_leaves_are_searched_to_the_same_answer():
    (X, y), (rows, _) = table(6000), table(5, seed=1)
    forest = RandomForestQuantileRegressor(3, max_depth=1, calibrate=False, random_state=0).fit(X, y)
    expected = by_definition(forest, rows, [(X, y, np.ones(len(y)))] * 3)
    assert_array_equal(np.column_stack([forest.predict(rows, level) for level in LEVELS]), expected)
    assert_array_equal(forest.predict(rows, [*LEVELS, *np.linspace(0, 1, 99)])[:, : len(LEVELS)], expected)


def test_groups_carry_their_rows_weights():
    X, y = table()
    weights = np.random.default_rng(0).exponential(size=len(y))
    forest = RandomForestQuantileRegressor(4, calibrate=False, random_state=0)
    forest.fit(X, y, weights, groups=np.arange(len(y)) // 10)
    assert_array_equal(forest.predict(X, LEVELS), by_definition(forest, X, [(X, y, weights)] * 4))


def test_shapes_order_and_the_mean():
    X, y = table()
    forest = RandomForestQuantileRegressor(10, random_state=0).fit(X, y)
    every = forest.predict(X, np.linspace(0, 1, 101))
    assert (np.diff(every) >= 0).all()
    assert_array_equal(forest.predict(X, [0.75, 0.25, 0.75]), every[:, [75, 25, 75]])
    assert_array_equal(forest.predict(X), every[:, 50])
    assert_array_equal(forest.set_params(default_quantiles=[0.25]).predict(X), every[:, [25]])
    plain = weald.RandomForestRegressor(10, min_samples_leaf=5, random_state=0).fit(X, y)
    assert_array_equal(forest.predict(X, "mean"), plain.predict(X))
    values, base = weald.shap_values(forest, X)
    assert_allclose(base + values.sum(axis=1), plain.predict(X), atol=1e-12)


def test_each_output_has_its_own_quantiles():
    X, y = table()
    Y = np.column_stack([y, X[:, 2].round()])
    forest = RandomForestQuantileRegressor(5, calibrate=False, random_state=0).fit(X, Y)
    expected = [by_definition(forest, X, [(X, column, np.ones(len(y)))] * 5) for column in Y.T]
    assert_array_equal(forest.predict(X, LEVELS), np.stack(expected, axis=1))
    assert forest.set_params(calibrate=True).fit(X, Y).predict(X).shape == Y.shape


def column_from_the_rest(load, column):
    X = load().data
    return np.delete(X, column, axis=1), X[:, column]


def noise_on_repeated_rows():
    """Leaves that cannot be split are the same in every tree, which makes plain intervals too narrow."""
    random = np.random.default_rng(0)
    X = random.integers(12, size=(1200, 2))
    return X, X[:, 0] + 3 * random.normal(size=1200)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "load",
    [
        lambda: load_diabetes(return_X_y=True),
        lambda: column_from_the_rest(load_breast_cancer, 1),
        lambda: column_from_the_rest(load_breast_cancer, 23),
        lambda: column_from_the_rest(load_wine, 0),
        noise_on_repeated_rows,
    ],
    ids=["diabetes", "tumour texture", "tumour area", "alcohol in wine", "repeated rows"],
)
def test_an_80_percent_interval_covers_about_80_percent(kind, load):
    X, y = load()
    forest = kind(default_quantiles=[0.1, 0.9], random_state=0)
    low, high = cross_val_predict(forest, X, y, cv=KFold(5, shuffle=True, random_state=0)).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.8, abs=0.05)


def test_calibration_follows_the_weights_on_a_large_table():
    random = np.random.default_rng(0)
    X, is_wild = random.normal(size=(12_000, 2)), random.random(12_000) < 0.3
    y = X[:, 0] + random.normal(size=12_000) * np.where(is_wild, 30, 1)
    forest = RandomForestQuantileRegressor(30, random_state=0).fit(X[:9000], y[:9000], ~is_wild[:9000])
    below = y[9000:, None] <= forest.predict(X[9000:], [0.1, 0.5, 0.9])
    assert_allclose(below[~is_wild[9000:]].mean(axis=0), [0.1, 0.5, 0.9], atol=0.03)


def test_a_warm_start_equals_one_fit_and_may_take_other_rows():
    (X, y), (more_X, more_y) = table(), table(120, seed=1)
    forest = RandomForestQuantileRegressor(3, warm_start=True, random_state=0).fit(X, y)
    whole = RandomForestQuantileRegressor(7, random_state=0).fit(X, y)
    assert_array_equal(
        forest.set_params(n_estimators=7).fit(X, y).predict(X, LEVELS), whole.predict(X, LEVELS)
    )
    forest.set_params(n_estimators=8).fit(more_X, more_y)
    forest.set_params(n_estimators=9, calibrate=False).fit(more_X, more_y)
    lessons = [(X, y, np.ones(300))] * 7 + [(more_X, more_y, np.ones(120))] * 2
    assert_array_equal(forest.predict(X, LEVELS), by_definition(forest, X, lessons))


def test_threads_batches_sparse_input_and_pickling_change_nothing(many_cores):
    X, y = table(5000)
    X[X < 0] = 0
    alone, shared = (ExtraTreesQuantileRegressor(30, n_jobs=n, random_state=0).fit(X, y) for n in (1, 3))
    expected = alone.predict(X, LEVELS)
    assert_array_equal(pickle.loads(pickle.dumps(shared)).predict(sparse.csc_array(X), LEVELS), expected)
    assert_array_equal(shared.predict(X[7:8], LEVELS), expected[7:8])
    forest = RandomForestQuantileRegressor(3, calibrate=False).fit(sparse.csr_array(X[:200]), y[:200])
    assert_array_equal(
        forest.predict(X[:9], LEVELS), by_definition(forest, X[:9], [(X[:200], y, np.ones(200))] * 3)
    )


def test_categories_set_the_spread():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"road": random.choice(["calm", "wild"], 2000)})
    y = random.normal(size=2000) * np.where(frame["road"] == "wild", 10, 1)
    forest = RandomForestQuantileRegressor(20, random_state=0).fit(frame, y)
    intervals = forest.predict(pd.DataFrame({"road": ["calm", "wild"]}), [0.1, 0.9])
    assert_allclose(intervals, np.outer([1, 10], [-1.28, 1.28]), rtol=0.15)


@pytest.mark.parametrize("y", [[3.5], [3.5] * 20])
def test_one_row_or_one_value(y):
    X = np.arange(len(y))[:, None]
    assert_array_equal(RandomForestQuantileRegressor(3).fit(X, y).predict(X, LEVELS), 3.5)


def test_storage_is_at_most_an_entry_for_each_row_and_tree():
    X, y = table(2000)
    for settings in ({"max_depth": 1}, {"min_samples_leaf": 1}, {"max_samples": 20.0}):
        assert len(RandomForestQuantileRegressor(4, **settings).fit(X, y).leaf_entries_) <= 4 * 2000


@pytest.mark.parametrize("quantiles", [90, [-0.1, 0.5], [], [[0.5]], np.nan, "median", ["0.5"], True])
def test_bad_quantiles_are_refused(quantiles):
    X, y = table(30)
    with pytest.raises(ValueError, match="quantiles must be a number from 0 to 1"):
        RandomForestQuantileRegressor(2).fit(X, y).predict(X, quantiles)


def test_bad_settings_are_refused():
    X, y = table(30)
    with pytest.raises(ValueError, match="default_quantiles must be"):
        RandomForestQuantileRegressor(default_quantiles=[10, 90]).fit(X, y)
    with pytest.raises(ValueError, match="calibrate=True needs bootstrap=True"):
        ExtraTreesQuantileRegressor(calibrate=True, bootstrap=False).fit(X, y)
    with pytest.raises(TypeError, match="monotonic_cst"):
        RandomForestQuantileRegressor(monotonic_cst=[1, 0, 0])


@pytest.mark.parametrize("mmap", [False, True])
def test_saved_and_loaded(tmp_path, mmap):
    X, y = table()
    forest = ExtraTreesQuantileRegressor(4, default_quantiles=[0.1, 0.9]).fit(X, np.column_stack([y, -y]))
    weald.save(forest, tmp_path / "forest.weald")
    assert_array_equal(weald.load(tmp_path / "forest.weald", mmap=mmap).predict(X), forest.predict(X))


def test_weights_of_any_size():
    X, y = table()
    weights = 10.0 ** np.random.default_rng(0).choice([-100, 0, 100], len(y))
    forest = ExtraTreesQuantileRegressor(4, bootstrap=False, random_state=0).fit(X, y, weights)
    assert_array_equal(
        forest.predict(X, [0.1, 0.9]), by_definition(forest, X, [(X, y, weights)] * 4, [0.1, 0.9])
    )
