"""Ranks keep the order of values, and a sparse table gets those of its dense form."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.stats import rankdata

import weald
from weald.data.ranks import rank_dense, rank_sparse
from weald.data.table import Table


def awkward_columns(n_rows):
    random = np.random.default_rng(n_rows)
    normal = random.standard_normal(n_rows)
    odd = [-np.inf, np.inf, np.nan, -np.nan, 0.0, -0.0, 5e-324, -5e-324, 1.7e308]
    return np.column_stack(
        [
            normal,
            normal.round(2) * (random.random(n_rows) < 0.3),
            random.choice(odd, n_rows),
            # These differ only in the digits that sorting leaves out: all of them, and a few at a time.
            1 + random.permutation(n_rows) * 2.0**-52,
            random.integers(n_rows // 2 + 1, size=n_rows) * (1 + random.integers(3, size=n_rows) * 2.0**-52),
            np.where(random.random(n_rows) < 0.1, np.nan, np.rint(normal * n_rows / 20)),
            2.0**53 + 2 * random.integers(9, size=n_rows),
            np.full(n_rows, np.inf),
            np.full(n_rows, np.nan),
            np.zeros(n_rows),
        ]
    )


def as_matrix(table):
    return np.column_stack([table.column(index) for index in range(table.n_columns)]).astype(float)


@pytest.mark.parametrize("n_rows", [1, 2, 255, 256, 257, 9_000, 70_000])
def test_ranks_are_scipys(n_rows):
    X = awkward_columns(n_rows)
    expected = rankdata(X, "dense", axis=0, nan_policy="omit") - 1
    assert_array_equal(as_matrix(rank_dense(Table(X), 2, spaced=False)), expected)
    spaced = as_matrix(rank_dense(Table(X), 2, spaced=True))
    assert_array_equal(rankdata(spaced, "dense", axis=0, nan_policy="omit") - 1, expected)


@pytest.mark.parametrize("spaced", [False, True])
def test_sparse_ranks_are_the_dense_ones_less_that_of_zero(spaced):
    X = awkward_columns(20_000)
    table, dense = Table(sparse.csr_array(X)), as_matrix(rank_dense(Table(X), 2, spaced=spaced))
    ranked = table.by_column.copy()
    ranked.data = rank_sparse(table, 2, spaced=spaced)
    assert not ranked.toarray()[X == 0].any()
    assert_array_equal(ranked.toarray() - np.fmin.reduce(ranked.toarray()), dense - np.fmin.reduce(dense))


@pytest.mark.parametrize("n_rows", [300, 8_000])
@pytest.mark.parametrize(
    "model",
    [
        weald.RandomForestClassifier(2),
        weald.ExtraTreesClassifier(2, criterion="entropy"),
        weald.DecisionTreeClassifier(class_weight={0: 1e-6, 1: 1, 2: 1e6}),
        weald.RandomForestRegressor(2, max_leaf_nodes=200),
        weald.DecisionTreeRegressor(criterion="absolute_error", max_depth=6),
    ],
    ids=repr,
)
def test_a_sparse_table_gives_the_model_of_its_dense_form(model, n_rows):
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, 120)) * (random.random((n_rows, 120)) < 1 / np.arange(1, 121))
    y = np.digitize(X @ random.random(120) + random.standard_normal(n_rows), [-0.5, 0.5])
    dense = model.set_params(random_state=0).fit(X, y).model_
    assert_array_equal(model.fit(sparse.csr_array(X), y).model_.arrays.nodes, dense.arrays.nodes)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_columns_of_zeros_still_use_up_draws(form):
    """The root takes the perfect column if that is drawn, or if nothing of use is and it comes up first."""
    random = np.random.default_rng(0)
    X, y = np.zeros((40, 2000)), np.arange(40) % 2
    X[:, 7], X[:, 1500] = y, random.random(40)
    forest = weald.RandomForestClassifier(2000, max_features=0.5, max_depth=1, random_state=0).fit(form(X), y)
    assert forest.feature_importances_[7] == pytest.approx(0.5 + 0.25 / 2, abs=0.04)
