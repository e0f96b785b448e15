"""Trees on category columns."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import weald


def levels(codes):
    return np.char.add("level ", codes.astype(str))


@pytest.mark.parametrize("criterion", ["squared_error", "poisson", "absolute_error"])
def test_one_split_parts_any_subset_of_levels(criterion):
    rng = np.random.default_rng(0)
    codes, is_high = rng.integers(0, 40, 1500), rng.random(40) < 0.5
    X, y = pd.DataFrame({"kind": levels(codes)}), 1.0 + is_high[codes]
    stump = weald.DecisionTreeRegressor(criterion=criterion, max_depth=1).fit(X, y)
    assert_array_equal(stump.predict(X), y)
    assert set(stump.tree_.left_categories(0)) == set(levels(np.flatnonzero(~is_high)))
    assert stump.tree_.split_kind.tolist() == [1, -1, -1]


@pytest.mark.parametrize("kind", [weald.RandomForestClassifier, weald.ExtraTreesClassifier])
def test_ten_thousand_levels_of_five_classes_are_learned(kind):
    rng = np.random.default_rng(0)
    codes, class_of = np.repeat(np.arange(10_000), 5), rng.integers(0, 5, 10_000)
    forest = kind(5, random_state=0).fit(pl.DataFrame({"shop": levels(codes)}), class_of[codes])
    assert forest.score(pl.DataFrame({"shop": levels(np.arange(10_000))}), class_of) > 0.99


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_training_rows_reach_the_leaves_that_counted_them(splitter):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(0, 3, 3000), rng.integers(0, 700, 3000), rng.normal(size=3000)])
    X[rng.random(X.shape) < 0.1] = np.nan
    y = np.nan_to_num(X[:, 1] % 3 + X[:, 0]) + rng.normal(size=3000)
    model = weald.DecisionTreeRegressor(splitter=splitter, categorical_features=[0, 1], random_state=0).fit(
        X, y
    )
    assert_array_equal(model.decision_path(X).sum(axis=0).A1, model.tree_.n_node_samples)


def test_tiny_tables_and_exclusive_or_are_fitted():
    X = pd.DataFrame({"first": list("aabb"), "second": list("cdcd")})
    assert weald.DecisionTreeClassifier().fit(X, [0, 1, 1, 0]).score(X, [0, 1, 1, 0]) == 1
    X = pd.DataFrame({"name": list("abcdef")})
    assert weald.DecisionTreeClassifier().fit(X, [0, 1, 2, 0, 1, 2]).score(X, [0, 1, 2, 0, 1, 2]) == 1


def test_an_unseen_level_goes_as_missing():
    X = pd.DataFrame({"colour": ["red"] * 5 + ["blue"] * 9 + [None] * 3})
    new = pd.DataFrame({"colour": pd.Categorical(["green", None, "blue"], ["green", "red", "blue"])})
    y = np.repeat([0, 1, 2], [5, 9, 3])
    assert_array_equal(weald.DecisionTreeClassifier().fit(X, y).predict(new), [2, 2, 1])
    assert_array_equal(weald.DecisionTreeClassifier().fit(X[:14], y[:14]).predict(new), [1, 1, 1])


@pytest.mark.parametrize("kind", [weald.RandomForestClassifier, weald.ExtraTreesClassifier])
@pytest.mark.parametrize("rows_per_id", [1, 2, 5])
def test_an_id_column_does_not_wreck_accuracy(kind, rows_per_id):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(6000, 3)), columns=list("abc"))
    y = X.a + X.b * X.c + rng.normal(size=6000) > 0
    with_id = X.assign(customer=levels(np.arange(6000) // rows_per_id))
    plain, burdened = (
        log_loss(
            y[3000:],
            kind(60, max_features=2, min_samples_leaf=3, random_state=0)
            .fit(table[:3000], y[:3000])
            .predict_proba(table[3000:]),
        )
        for table in (X, with_id)
    )
    assert burdened < 1.03 * plain


def test_every_frame_library_gives_one_model():
    rng = np.random.default_rng(0)
    columns = {
        "text": levels(rng.integers(0, 6, 300)).tolist(),
        "flag": [None if draw < 0.1 else draw < 0.5 for draw in rng.random(300).tolist()],
        "count": [None if count == 0 else count for count in rng.integers(0, 9, 300).tolist()],
        "day": (np.datetime64("2020-01-01") + rng.integers(0, 400, 300)).tolist(),
    }
    frames, y = [pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns)], rng.normal(size=300)
    forests = [weald.RandomForestRegressor(5, random_state=0).fit(frame, y) for frame in frames]
    assert forests[0].is_categorical_.tolist() == [True, False, False, False]
    assert forests[0].feature_importances_.all()
    for forest in forests:
        for frame in frames:
            assert_allclose(forest.predict(frame), forests[0].predict(frames[0]), rtol=0)


def test_a_category_cannot_be_monotonic():
    with pytest.raises(ValueError, match="'colour'"):
        weald.DecisionTreeRegressor(monotonic_cst={"colour": 1}).fit(
            pd.DataFrame({"colour": ["a", "b"]}), [0, 1]
        )


def test_pruning_goes_by_a_category_splits_true_gain():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 40, 400)
    X, y = pd.DataFrame({"kind": levels(codes)}), rng.normal(size=40)[codes] / 2 + rng.normal(size=400)
    path = weald.DecisionTreeRegressor().cost_complexity_pruning_path(X, y)
    for alpha, impurity in zip(path.ccp_alphas, path.impurities, strict=True):
        fitted = weald.DecisionTreeRegressor(ccp_alpha=alpha).fit(X, y).predict(X)
        assert np.mean((fitted - y) ** 2) == pytest.approx(impurity)
