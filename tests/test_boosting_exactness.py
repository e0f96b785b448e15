"""Histogram boosting makes the splits that float64 sums would, on any number of threads."""

import ctypes
import platform

import numpy as np
import pytest
from boosting_oracle import bin_numbers, boosted_scores
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss
from tree_oracle import assert_same_model

import weald
from weald import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from weald.data.bins import bin_tables
from weald.data.edges import learn_edges
from weald.data.table import Table
from weald.grow.boosting.loop import Booster, Recipe
from weald.grow.boosting.sheet import Lesson
from weald.grow.gradients import draw_rows
from weald.grow.histogram import grower, state
from weald.grow.losses import Loss
from weald.grow.quantiles import weighted_quantile
from weald.predict.scores import predict_scores
from weald.runtime.masks import pack, unpack


def table(n_rows, n_columns=5, seed=0, missing=0.0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_columns))
    X[:, 1::3] = X[:, 1::3].round()
    signal = X[:, 0] * X[:, -1] + np.sin(2 * X[:, 1 % n_columns]) + X.mean(axis=1)
    X[random.random(X.shape) < missing] = np.nan
    return X, signal, random


def regressor(**settings):
    return HistGradientBoostingRegressor(**{"early_stopping": False, "random_state": 0} | settings)


@pytest.mark.parametrize("seed", range(12))
def test_trees_are_those_of_the_oracle(seed):
    X, y, random = table(100 + 150 * seed, [1, 3, 8, 9, 13, 35][seed % 6], seed, missing=0.1 * (seed % 3))
    y, weights = y + random.normal(size=len(y)), random.uniform(0.5, 2, len(y)) if seed % 2 else None
    l1, l2, min_hessian, min_rows = [(0, 0, 0, 5), (0, 3, 0, 1), (2, 1, 0, 9), (0, 0, 25, 2)][seed % 4]
    model = regressor(
        max_iter=3,
        max_leaf_nodes=9,
        min_samples_leaf=min_rows,
        l1_regularization=l1,
        l2_regularization=l2,
        min_hessian_leaf=min_hessian,
    )
    rules = {"min_rows": min_rows, "l1": l1, "l2": l2, "min_hessian": min_hessian}
    assert_allclose(
        model.fit(X, y, weights).predict(X),
        boosted_scores(X, y, weights, rounds=3, n_leaves=9, **rules),
        atol=1e-9,
    )


@pytest.mark.parametrize("n_columns", [3, 28, 37])
def test_packed_gradients_give_the_oracles_tree_to_13_bits(n_columns):
    X, y, _ = table(9_000, n_columns, missing=0.05)
    predicted = regressor(max_iter=1, max_leaf_nodes=6, learning_rate=1).fit(X, y).predict(X)
    assert_allclose(predicted, boosted_scores(X, y, n_leaves=6, rate=1), atol=np.abs(y).max() / 2**13)


@pytest.mark.parametrize("n_columns", [12, 300])
def test_columns_that_share_a_byte_split_as_the_oracles_do(n_columns):
    random = np.random.default_rng(0)
    X = random.integers(np.resize([1, 2, 2, 3, 7, 40, 200], n_columns), size=(8_200, n_columns)).astype(float)
    y = (X / (1 + X.max(axis=0))) @ random.normal(size=n_columns)
    X[random.random(X.shape) < 0.05], weights = np.nan, np.append(1e4, np.ones(len(y) - 1))
    predicted = regressor(max_iter=1, max_leaf_nodes=12).fit(X, y, weights).predict(X)
    assert_allclose(predicted, boosted_scores(X, y, weights, n_leaves=12))


def test_skipping_the_columns_that_a_tree_did_not_draw_changes_nothing():
    X, y, _ = table(9_000, 45)
    X[:, 2::3] = X[:, 2::3] > 0
    model = regressor(max_iter=1, max_leaf_nodes=6, learning_rate=1, max_features_per_tree=0.3).fit(X, y)
    used = np.flatnonzero(model.feature_importances_)
    expected = boosted_scores(X[:, used], y, n_leaves=6, rate=1)
    assert len(used) > 1
    assert_allclose(model.predict(X), expected, atol=np.abs(y).max() / 2**13)


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_skipping_the_columns_that_may_not_join_a_branch_changes_nothing(many_cores, n_jobs):
    X, _, _ = table(9_000, 30)
    allowed = [3, 12, 20, 28]
    y = 3 * (X[:, 3] > 0) + X[:, allowed].sum(axis=1) + X[:, 0]
    model = regressor(max_iter=1, max_leaf_nodes=9, learning_rate=1, interaction_cst=[allowed], n_jobs=n_jobs)
    expected = boosted_scores(X[:, allowed], y, n_leaves=9, rate=1)
    assert_allclose(model.fit(X, y).predict(X), expected, atol=np.abs(y).max() / 2**13)


def test_a_packed_cell_holds_the_largest_gradients_in_one_bin():
    X = np.repeat([0.0, 1.0], 20_000)[:, None]
    y = (2 * X[:, 0] - 1) * 0.998
    assert_allclose(regressor(max_iter=1, learning_rate=1).fit(X, y).predict(X), y, rtol=1e-4)


def test_rare_positives_train_as_with_floats():
    X, signal, random = table(60_000, 3)
    chances = expit(signal - 7.8)
    y = random.random(30_000) < chances[:30_000]
    assert 0.0005 < y.mean() < 0.002
    model = HistGradientBoostingClassifier(
        max_iter=15, max_leaf_nodes=4, l2_regularization=1, early_stopping=False
    )
    ours = model.fit(X[:30_000], y).decision_function(X[30_000:])
    floats = boosted_scores(X[:30_000], y, new_X=X[30_000:], logistic=True, rounds=15, n_leaves=4, l2=1)
    expected = [np.mean(np.logaddexp(0, scores) - chances[30_000:] * scores) for scores in (ours, floats)]
    assert expected[0] == pytest.approx(expected[1], rel=1e-3)


@pytest.mark.parametrize(
    "hardship", ["heavy tails", "mild tails", "gross outliers", "extreme weights", "one huge weight"]
)
def test_skewed_rows_train_as_with_floats(hardship):
    X, signal, random = table(12_000, 3)
    y, weights, ordinary = signal + random.normal(size=len(X)), np.ones(len(X)), np.ones(len(X), bool)
    if hardship.endswith("tails"):
        y = signal + random.standard_t(1.2 if hardship == "heavy tails" else 3.5, len(X))
    elif hardship == "gross outliers":
        X[:2], y[:2], ordinary[:2] = 0, (1e10, -1e10), False
    else:
        weights = (
            10 ** random.uniform(-6, 6, len(X))
            if hardship == "extreme weights"
            else np.append(1e10, weights[1:])
        )
    ours = regressor(max_iter=15, max_leaf_nodes=8, learning_rate=0.3).fit(X, y, weights).predict(X)
    floats = boosted_scores(X, y, weights, rounds=15, n_leaves=8, rate=0.3)
    errors = [np.mean((scores - signal)[ordinary] ** 2) for scores in (ours, floats)]
    assert errors[0] == pytest.approx(errors[1], rel=5e-3)


def test_2000_rounds_train_as_with_floats():
    X, signal, random = table(9_000, 2)
    X, y = X.round(1), random.random(len(X)) < expit(4 * signal)
    model = HistGradientBoostingClassifier(max_iter=2_000, max_leaf_nodes=2, early_stopping=False).fit(X, y)
    floats = boosted_scores(X, y, logistic=True, rounds=2_000, n_leaves=2)
    assert log_loss(y, model.predict_proba(X)) == pytest.approx(log_loss(y, expit(floats)), rel=1e-4)


def test_an_exact_fit_is_approached_to_the_last_digits():
    X = np.random.default_rng(0).integers(8, size=(10_000, 1))
    y = np.sqrt(X[:, 0])
    assert_allclose(regressor(learning_rate=0.5, max_iter=60).fit(X, y).predict(X), y, atol=1e-14)


SHAPES = {
    "small": (700, 30),
    "tall": (20_000, 11),
    "wide": (8_300, 260),
    "sparse": (9_000, 40),
    "levels": (9_000, 4),
    "narrow": (20_000, 3),
    "shared bytes": (40_000, 36),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("class_bounds", [[0.5], [0.3, 0.6]], ids=["2 classes", "3 classes"])
def test_the_model_is_the_same_on_any_number_of_threads(many_cores, shape, class_bounds):
    X, y, random = table(*SHAPES[shape], missing=0.02)
    settings = {
        "max_iter": 3,
        "subsample": 0.7,
        "max_features": 0.8,
        "early_stopping": True,
        "random_state": 1,
    }
    if shape == "sparse":
        X = sparse.csr_array(np.where(np.abs(X) < 1, 0, X))
    if shape == "shared bytes":
        X[:, 20:] = X[:, 20:] > 0
    if shape == "levels":
        X[:, :2], settings["categorical_features"] = random.integers([400, 9], size=(len(X), 2)), [0, 1]
        y += X[:, 0] % 3 + X[:, 1] % 2
    labels, weights = np.digitize(y, np.quantile(y, class_bounds)), random.uniform(1, 2, len(y))
    one, *others = (
        HistGradientBoostingClassifier(n_jobs=n, **settings).fit(X, labels, weights) for n in (1, 2, 5)
    )
    for other in others:
        assert_same_model(one, other)
        assert_array_equal(one.validation_score_, other.validation_score_)


@pytest.mark.parametrize("n_rows", [500, 9_000])
def test_classic_boosting_is_the_same_on_any_number_of_threads(many_cores, n_rows):
    X, y, _ = table(n_rows)
    settings = {"n_estimators": 5, "subsample": 0.5, "loss": "huber", "random_state": 0}
    assert_same_model(*(weald.GradientBoostingRegressor(n_jobs=n, **settings).fit(X, y) for n in (1, 3)))


def test_trees_grown_abreast_may_outgrow_their_room(many_cores):
    X, _, random = table(6_000)
    labels, settings = random.integers(3, size=len(X)), {"max_leaf_nodes": None, "min_samples_leaf": 2}
    assert_same_model(
        *(HistGradientBoostingClassifier(max_iter=2, n_jobs=n, **settings).fit(X, labels) for n in (1, 2))
    )


def test_the_order_of_the_rows_is_irrelevant():
    X, y, random = table(10_000)
    order = random.permutation(len(y))
    first, second = (
        HistGradientBoostingClassifier(max_iter=5, early_stopping=False).fit(X[rows], y[rows] > 0)
        for rows in (order, slice(None))
    )
    assert_same_model(first, second)


@pytest.mark.parametrize(("max_leaves", "interactions"), [(None, None), (400, None), (400, "pairwise")])
def test_leaves_that_gave_up_their_histograms_fill_them_again(monkeypatch, max_leaves, interactions):
    X, y, _ = table(9_000)
    model = regressor(max_iter=2, max_leaf_nodes=max_leaves, min_samples_leaf=3, interaction_cst=interactions)
    roomy = weald.HistGradientBoostingRegressor(**model.get_params()).fit(X, y)
    monkeypatch.setattr(grower, "HISTOGRAM_BYTES", 0)
    assert_same_model(model.fit(X, y), roomy)


@pytest.mark.parametrize("form", ["dense", "sparse", "levels"])
@pytest.mark.parametrize("max_leaves", [31, None])
def test_rows_outside_the_bag_are_scored_as_predict_scores_them(form, max_leaves):
    X, y, random = table(9_000, missing=0.1)
    n_levels = np.array([0, 0, 0, 12, 700] if form == "levels" else [0] * 5)
    if form == "levels":
        X[:, 3:] = np.where(np.isnan(X[:, 3:]), np.nan, random.integers(n_levels[3:], size=(len(X), 2)))
        y += np.nan_to_num(X[:, 3:] % 3).sum(axis=1)
    cells = Table(sparse.csr_array(np.where(np.abs(X) < 1, 0, X)) if form == "sparse" else X, n_levels)
    training = random.random(len(y)) < 0.7
    bins = bin_tables(learn_edges(cells, 255, 1, np.flatnonzero(training)), [cells], 1)
    recipe = Recipe(
        Loss.of_labels(2), grower.HistogramRules(max_leaves=max_leaves, min_rows_leaf=2), subsample=0.8
    )
    booster = Booster(
        bins, Lesson(1.0 * (y > 1), None, training, ~training), recipe, np.zeros(1), n_threads=2
    )
    booster.run(range(3), lambda n_done: False)
    assert_array_equal(booster.scores, predict_scores(booster.model(), cells, 1))


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_sparse_table_gives_the_dense_model(form):
    X, y, _ = table(2_000, 20, missing=0.02)
    X[np.abs(X) < 0.8], X[:, 5], X[:, 6] = 0, 0, -np.abs(X[:, 6])
    assert_same_model(regressor(max_iter=5).fit(form(X), y), regressor(max_iter=5).fit(X, y))


@pytest.mark.parametrize("max_bins", [2, 17, 255])
def test_bins_are_used_up_and_no_common_value_shares_one(max_bins):
    random = np.random.default_rng(0)
    X = np.column_stack(
        [random.normal(size=5_000), random.lognormal(0, 3, 5_000), random.integers(max_bins, size=5_000)]
    )
    X[:3_000, 1], X[:3, 0] = 1.0, (np.inf, -np.inf, 1e300)
    bins = bin_numbers(X, X, max_bins)
    assert all(0.95 * max_bins <= len(np.unique(column)) <= max_bins for column in bins.T)
    assert np.bincount(bins[:, 0]).max() <= 1.5 * len(X) / max_bins
    assert max_bins < 255 or np.count_nonzero(bins[:, 1] == bins[0, 1]) <= 3_010


def test_a_sparse_column_that_just_fills_a_leaf_is_split():
    X = np.zeros((200, 3))
    X[:, 0], X[:20, 1], X[20:39, 2] = np.arange(200) % 7, 1, 1
    y = X[:, 1] + 5 * X[:, 2]
    model = regressor(max_iter=3).fit(sparse.csr_array(X), y)
    assert model.feature_importances_[1] > 0
    assert_same_model(model, regressor(max_iter=3).fit(X, y))


DRAWS = [{"max_features": 0.3}, {"max_features_per_tree": 0.3}, {"splitter": "random"}]


def with_rare_columns(n_rows):
    """Four columns of few values, and twenty that store twelve cells each."""
    random = np.random.default_rng(0)
    X = np.hstack([random.integers(6, size=(n_rows, 4)), np.zeros((n_rows, 20))])
    X[:12, 4:] = random.permuted(np.tile(np.arange(12.0) // 2 + 1, (20, 1)), axis=1).T
    return X, np.sin(X[:, :4]).sum(axis=1) + random.normal(size=n_rows)


@pytest.mark.parametrize("draws", DRAWS)
def test_rare_sparse_columns_are_drawn_as_dense_ones_are(draws):
    X, y = with_rare_columns(500)
    assert_same_model(*(regressor(max_iter=5, **draws).fit(cells, y) for cells in (X, sparse.csr_array(X))))


def test_classic_boosting_draws_rare_sparse_columns_too():
    X, y = with_rare_columns(5_000)
    settings = {"n_estimators": 5, "max_features": 6, "min_samples_leaf": 20, "random_state": 0}
    assert_same_model(
        *(weald.GradientBoostingRegressor(**settings).fit(cells, y) for cells in (X, sparse.csr_array(X)))
    )


@pytest.mark.parametrize("draws", DRAWS[:2])
def test_sparse_cells_outside_the_training_rows_change_no_draw(draws):
    X, y = with_rare_columns(500)
    X[:, 14:] = 0
    X, others, zeros = sparse.csr_array(X), sparse.csr_array(np.ones((30, 24))), np.zeros(30)
    alone, watched, weighted = (regressor(max_iter=5, **draws) for _ in range(3))
    watched.fit(X, y, X_val=others, y_val=zeros, callback=lambda latest: False)
    weighted.fit(sparse.vstack([X, others]), np.append(y, zeros), np.append(np.ones(500), zeros))
    assert_same_model(alone.fit(X, y), watched)
    assert_allclose(weighted.predict(X), alone.predict(X))


def test_negative_hessians_are_zero_even_if_an_absent_row_has_none():
    X, y, _ = table(500)
    hessians, weights = np.resize([1.0, -1.0], 500), np.append(0.0, np.ones(499))
    hessians[0] = np.nan
    given, clipped = (
        regressor(loss=lambda y, scores, own=own: (scores - y, own), max_iter=2).fit(X, y, weights)
        for own in (hessians, np.maximum(hessians, 0))
    )
    assert_same_model(given, clipped)


@pytest.mark.parametrize("l1", [0, 1])
@pytest.mark.parametrize("n_rows", [100, 10_000])
def test_l2_alone_sets_the_step_when_every_hessian_is_zero(n_rows, l1):
    X = np.arange(n_rows)[:, None] % 2
    y, settings = 2.0 * X[:, 0] - 1, {"l1_regularization": l1, "l2_regularization": 4, "min_hessian_leaf": 0}
    model = regressor(loss=lambda y, scores: (-y, 0.0), max_iter=1, learning_rate=1, **settings).fit(X, y)
    assert_allclose(model.predict(X), y * (n_rows / 2 - l1) / 4)


@pytest.mark.parametrize("weight", [0.1, 1 / 3, 0.7])
def test_rounding_does_not_move_a_quantile_of_equal_weights(weight):
    for n_values in range(4, 400, 4):
        values = np.random.default_rng(n_values).permutation(n_values)
        assert weighted_quantile(values, np.full(n_values, weight), 0.75) == 0.75 * n_values - 1


@pytest.mark.skipif(
    (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"), reason="sets a register of x86"
)
def test_levels_keep_their_order_when_the_processor_flushes_tiny_floats():
    codes = np.arange(4_000)[:, None] % 40
    y = np.repeat([1.0, -1.0, 0.0, 0.0], 10)[codes[:, 0]]
    model = regressor(max_iter=1, learning_rate=1, categorical_features=[0], n_jobs=1)
    expected = model.fit(codes, y).predict(codes)
    library, usual = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    library.fegetenv(usual)
    # The last word is MXCSR, as a library built with -ffast-math leaves it.
    library.fesetenv((ctypes.c_uint32 * 8)(*usual[:7], usual[7] | 0x8040))
    try:
        model.fit(codes, y)
    finally:
        library.fesetenv(usual)
    assert_array_equal(model.predict(codes), expected)


@pytest.mark.parametrize("n_values", [1, 2, 7, 8, 9, 100, 3_000])
@pytest.mark.parametrize("level", [0.01, 0.5, 0.75, 0.999])
def test_quantiles_are_numpys(n_values, level):
    random = np.random.default_rng(n_values)
    for values in (
        random.normal(size=n_values),
        random.integers(3, size=n_values) * 1.0,
        np.arange(n_values),
    ):
        assert weighted_quantile(values, None, level) == pytest.approx(np.quantile(values, level))
        for weights in (None, random.lognormal(0, 3, n_values), random.integers(1, 3, n_values) * 1.0):
            expected = np.quantile(values, level, weights=weights, method="inverted_cdf")
            assert weighted_quantile(values, weights, level, interpolates=False) == expected


def test_a_bag_has_its_exact_size_and_favours_no_row():
    eligible = np.arange(1_000) % 3 > 0
    drawn, times = pack(eligible), np.zeros(1_000)
    for seed in range(400):
        draw_rows(pack(eligible), 200, seed, drawn)
        assert unpack(drawn).sum() == 200
        times += unpack(drawn)[:1_000]
    assert not times[~eligible].any()
    assert times[eligible].std() == pytest.approx(np.sqrt(400 * 0.3 * 0.7), rel=0.1)


@pytest.mark.parametrize("kind", ["light", "quiet"])
def test_rows_whose_gradients_are_tiny_beside_the_others_still_learn(kind):
    random = np.random.default_rng(0)
    X = random.integers(2, size=(10_000, 1)).astype(float)
    is_tiny = X[:, 0] == 0
    y = np.where(is_tiny, 5.0, random.normal(size=len(X)) * (1e5 if kind == "quiet" else 1))
    weights = np.where(is_tiny, 1e-4, 1.0) if kind == "light" else None
    model = regressor(max_iter=40, learning_rate=0.5).fit(X, y, weights)
    assert model.predict([[0.0]]) == pytest.approx(5.0, rel=1e-5)


def test_hessians_do_not_overflow_when_the_count_of_rows_needs_many_bits(monkeypatch):
    X, y, _ = table(9_000)
    expected, units = boosted_scores(X, y, n_leaves=4), state.Units
    monkeypatch.setattr(state, "Units", lambda count_bits, **rest: units(count_bits=40, **rest))
    assert_allclose(regressor(max_iter=1, max_leaf_nodes=4).fit(X, y).predict(X), expected, atol=1e-9)


def test_a_model_without_trees_predicts_its_baseline():
    X, y, _ = table(1_000)
    model = regressor(max_iter=1).fit(X, y).model_.part(0, 0)
    for cells in (X[:3], X, np.tile(X, (70, 1)), sparse.csr_array(X)):
        assert_allclose(predict_scores(model, Table(cells), 2), y.mean())


@pytest.mark.parametrize("n_levels", [3, 33, 250, 400])
def test_a_category_is_cut_at_the_best_place_in_the_order_of_its_means(n_levels):
    random = np.random.default_rng(0)
    codes, means = np.arange(20 * n_levels) % n_levels, random.normal(size=n_levels)
    model = regressor(max_iter=1, max_leaf_nodes=2, learning_rate=1, categorical_features=[0])
    errors = model.fit(codes[:, None], means[codes]).predict(np.arange(n_levels)[:, None]) - means
    sides = (np.split(np.sort(means), [cut]) for cut in range(1, n_levels))
    least = min(len(low) * low.var() + len(high) * high.var() for low, high in sides)
    assert errors @ errors == pytest.approx(least)
