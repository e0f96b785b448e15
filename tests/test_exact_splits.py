"""Every split is the best there is, and every statistic is that of the node's rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from tree_oracle import assert_same_model, loss, lowest_loss, rows_by_node

import weald

CRITERIA = ["gini", "entropy", "squared_error", "poisson", "absolute_error"]


def tree_for(criterion, **settings):
    kind = weald.DecisionTreeClassifier if criterion in CRITERIA[:2] else weald.DecisionTreeRegressor
    return kind(criterion=criterion, **settings)


def random_problem(seed, criterion, n_rows):
    """Continuous, tied, mostly zero and partly missing columns; sometimes weights and two outputs."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    signal = X @ rng.normal(size=(4, 1 + (seed % 4 == 3))) + rng.normal(size=(n_rows, 1))
    X[:, 1] = X[:, 1].round()
    X[rng.random(n_rows) < 0.8, 2] = 0
    X[rng.random(n_rows) < 0.2, 3] = np.nan
    X[rng.random(n_rows) < 0.05, 3] = rng.choice([np.inf, -np.inf])
    if criterion in CRITERIA[:2]:
        y = np.digitize(signal, np.linspace(-1, 1, 1 + seed % 5))
    else:
        y = rng.poisson(np.exp(signal / 3)).astype(float) if criterion == "poisson" else 1000 + signal
    weights = [np.ones(n_rows), rng.integers(1, 4, n_rows).astype(float), rng.lognormal(size=n_rows)][
        seed % 3
    ]
    return X, y.squeeze(), weights


def check_tree(tree, X, y, weights, criterion, min_rows=1, is_best=True, rows=None):
    reached = rows_by_node(tree, X, rows)
    losses = np.array([loss(y[reached[n]], weights[reached[n]], criterion) for n in range(tree.node_count)])
    assert_allclose(tree.impurity * tree.weighted_n_node_samples, losses, rtol=1e-7, atol=1e-8)
    for node, rows in reached.items():
        assert tree.n_node_samples[node] == len(rows) >= min_rows
        assert tree.weighted_n_node_samples[node] == pytest.approx(weights[rows].sum())
        if not is_best:
            continue
        best = lowest_loss(X[rows], y[rows], weights[rows], criterion, min_rows)
        if tree.children_left[node] < 0:
            assert best == np.inf or losses[node] < 1e-9
        else:
            found = losses[tree.children_left[node]] + losses[tree.children_right[node]]
            assert found == pytest.approx(best, rel=1e-8, abs=1e-8)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(8))
def test_each_split_is_the_true_best(criterion, seed):
    X, y, weights = random_problem(seed, criterion, n_rows=[12, 45, 130][seed % 3])
    min_rows = 1 + 2 * (seed % 2)
    given = sparse.csr_array(X) if seed >= 5 else X
    model = tree_for(criterion, min_samples_leaf=min_rows, random_state=seed)
    check_tree(model.fit(given, y, weights if seed % 3 else None).tree_, X, y, weights, criterion, min_rows)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("seed", range(4))
def test_random_cuts_part_the_rows_as_their_thresholds_say(criterion, seed):
    X, y, weights = random_problem(seed, criterion, n_rows=150)
    given = sparse.csc_array(X) if seed % 2 else X
    model = tree_for(criterion, splitter="random", random_state=seed).fit(given, y, weights)
    check_tree(model.tree_, X, y, weights, criterion, is_best=False)


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_a_table_of_4096_rows_is_exact_at_every_node(criterion):
    X, y, weights = random_problem(0, criterion, n_rows=4096)
    X = X[:, [0, 3]]
    tree = tree_for(criterion, random_state=0).fit(X, y).tree_
    reached = rows_by_node(tree, X)
    splits = np.flatnonzero(tree.children_left >= 0)
    by_size = splits[np.argsort(-tree.n_node_samples[splits])]
    for node in by_size[[0, 5, 10, 20, 40, 60, 90, 150, 300]]:
        rows, children = reached[node], [tree.children_left[node], tree.children_right[node]]
        found = tree.impurity[children] @ tree.weighted_n_node_samples[children]
        assert found == pytest.approx(lowest_loss(X[rows], y[rows], weights[rows], criterion), rel=1e-8)


def test_a_forests_trees_are_exact_on_their_bags():
    X, y, _ = random_problem(0, "gini", n_rows=150)
    forest = weald.RandomForestClassifier(3, max_features=None, random_state=0).fit(X, y)
    for member, bag in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        check_tree(member.tree_, X, y, np.bincount(bag, minlength=len(X)) * 1.0, "gini", rows=np.unique(bag))


@pytest.mark.parametrize("splitter", ["best", "random"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_a_full_tree_on_a_large_table_separates_every_row(splitter, form):
    rng = np.random.default_rng(0)
    X = np.column_stack([1 + rng.permutation(70_000) * 2.0**-52, rng.integers(0, 2, 70_000)])
    y = rng.integers(0, 3, len(X))
    model = weald.DecisionTreeClassifier(splitter=splitter, max_features=1, random_state=0)
    assert_array_equal(model.fit(form(X), y).predict(form(X)), y)


@pytest.mark.parametrize("n_rows", [60, 6000])
def test_thresholds_lie_midway_between_the_nodes_own_values(n_rows):
    X, y, _ = random_problem(0, "gini", n_rows)
    tree = weald.DecisionTreeClassifier(random_state=0).fit(X[:, :3], y).tree_
    for node, rows in rows_by_node(tree, X).items():
        if tree.feature[node] >= 0:
            values, threshold = X[rows, tree.feature[node]], tree.threshold[node]
            assert threshold == (values[values <= threshold].max() + values[values > threshold].min()) / 2


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_the_order_of_rows_never_matters(criterion, splitter):
    X, y, weights = random_problem(2, criterion, n_rows=500 if criterion == "absolute_error" else 5000)
    order = np.random.default_rng(0).permutation(len(X))
    first, second = (
        tree_for(criterion, splitter=splitter, random_state=0).fit(X[rows], y[rows], weights[rows]).tree_
        for rows in (np.arange(len(X)), order)
    )
    assert_array_equal(first.feature, second.feature)
    assert_array_equal(first.threshold, second.threshold)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_sparse_and_dense_tables_give_one_tree(criterion, splitter):
    X, y, weights = random_problem(1, criterion, n_rows=700)
    X[np.random.default_rng(0).random(X.shape) < 0.7] = 0
    dense, from_sparse = (
        tree_for(criterion, splitter=splitter, max_features=2, random_state=0).fit(table, y, weights)
        for table in (X, sparse.coo_array(X))
    )
    assert_array_equal(dense.tree_.threshold, from_sparse.tree_.threshold)
    assert_array_equal(dense.predict(X), from_sparse.predict(sparse.csr_array(X)))


def test_random_cuts_are_uniform_over_values_and_not_ranks():
    X, y = np.array([[0.0], [1], [2], [100]]), [0, 1, 2, 3]
    forest = weald.ExtraTreesRegressor(400, max_depth=1, random_state=0).fit(X, y)
    cuts = [member.tree_.threshold[0] for member in forest]
    assert_allclose(np.quantile(cuts, [0.1, 0.5, 0.9]), [10, 50, 90], atol=7)


@pytest.mark.parametrize("criterion", CRITERIA[:4])
def test_reading_by_row_gives_the_tree_that_reading_by_column_does(criterion):
    X, y, weights = random_problem(2, criterion, n_rows=900)
    X = np.hstack([np.random.default_rng(0).integers(0, 9, (900, 9)), X])
    by_row, by_column = (
        tree_for(criterion, splitter="random", max_features=11, random_state=0).fit(table, y, weights)
        for table in (X, sparse.csc_array(X))
    )
    assert_same_model(by_row, by_column)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_common_values_in_a_large_table_are_never_bucketed_with_their_neighbours(form):
    rng = np.random.default_rng(0)
    x = np.where(rng.random(30_000) < 0.6, rng.choice([-1e-9, 0, 1e-9], 30_000), rng.normal(size=30_000))
    X, y = form(x[:, None]), x == 0
    assert weald.DecisionTreeClassifier(max_depth=2).fit(X, y).score(X, y) == 1
    assert weald.AdaBoostClassifier(n_estimators=10).fit(X, y).score(X, y) == 1
