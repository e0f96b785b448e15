"""The quick ways to stages, medians, paths, importances and wide tables, against plain ones."""

import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from test_prediction import (
    LARGE,
    SMALL,
    examples,
    fitted,
    plain_leaves,
    plain_scores,
    plain_values,
    short_batches,  # noqa: F401
    with_peak,
)

import weald
from weald.data.table import Table
from weald.model import statistics
from weald.model.links import apply_link, likeliest
from weald.predict import replay, stages, walk
from weald.predict.descent import Walkable
from weald.predict.leaves import find_leaves, find_paths
from weald.predict.medians import running_medians, weighted_medians
from weald.predict.scores import predict_scores
from weald.predict.script import write_script


@pytest.mark.parametrize("name", ["booster", "booster of classes", "no splits", "mixed leaves", "deep"])
@pytest.mark.parametrize("n_rows", [1, 256, 777])
def test_stages_are_the_running_sums_of_the_trees(name, n_rows, monkeypatch, many_cores):
    monkeypatch.setattr(replay, "_LABELS_AT_ONCE", 1)
    monkeypatch.setattr(replay, "_FEWEST_TREES_AT_ONCE", 7)
    monkeypatch.setattr(replay, "_WORK_WORTH_A_THREAD", 1)
    monkeypatch.setattr(stages, "_LEAVES_AT_ONCE", 1500)
    model, X = (SMALL | LARGE)[name]()
    X, step = X[:n_rows], 3 if name == "booster of classes" else 1
    terms = [
        np.tile(model.baseline, (n_rows, 1)),
        *(tree.tree_weights * plain_values(tree, X) for tree in model),
    ]
    expected = np.cumsum(terms, axis=0)[step::step]
    ways = [stages.staged_sums(model, Table(cells), 3, step) for cells in (X, sparse.csr_array(X))]
    if script := write_script(model):
        ways.append(replay.replay_stages(script, model.baseline, Table(X), 3, step))
    for way in ways:
        for stage, sums in zip(way, expected, strict=True):
            assert_array_equal(stage, sums)
            stage[:] = np.nan


def plain_median(values, weights):
    pairs = sorted(zip(values, weights, strict=True), key=lambda pair: pair[0])
    reached = np.cumsum([weight for _, weight in pairs])
    return next(value for (value, _), so_far in zip(pairs, reached, strict=True) if so_far >= reached[-1] / 2)


@pytest.mark.parametrize("weights", [np.ones(6), np.full(8, 0.1), np.random.default_rng(0).random(9)])
@pytest.mark.parametrize("most_nodes", [0, 1000])
def test_medians_match_a_plain_sort_among_ties(weights, most_nodes, monkeypatch):
    monkeypatch.setattr("weald.predict.medians._MOST_NODES_TO_RANK", most_nodes)
    values = np.random.default_rng(1).integers(5, size=(60, len(weights))).astype(float)
    expected = [
        [plain_median(row[:count], weights[:count]) for row in values] for count in range(1, len(weights) + 1)
    ]
    assert_array_equal(list(running_medians(values, weights)), expected)
    assert_array_equal(weighted_medians(np.asfortranarray(values), weights), expected[-1])

    model, X = fitted("RandomForestRegressor", n_estimators=len(weights), max_depth=3)
    model = replace(model, combine="median", tree_weights=weights)
    expected = [
        plain_median(row, weights) for row in np.hstack([plain_values(tree, X[:60]) for tree in model])
    ]
    for n_rows in (1, 60):
        assert_array_equal(predict_scores(model, Table(X[:n_rows]), 1)[:, 0], expected[:n_rows])


@pytest.mark.parametrize("name", ["no splits", "deep"])
def test_a_path_leads_from_the_root_to_the_leaf(name, many_cores):
    model, X = (SMALL | LARGE)[name]()
    paths = find_paths(model, Table(np.tile(X, (3, 1))), 3)
    assert paths.has_sorted_indices
    for tree, (first, last) in zip(model, pairwise(model.starts[:, 0]), strict=True):
        passed = np.eye(last - first, dtype=bool)[plain_leaves(tree, X)]
        for node, (_, left, tag) in reversed(list(enumerate(tree.arrays.nodes.tolist()))):
            if not tag & 4:
                passed[:, node] = passed[:, left] | passed[:, left + 1]
        assert_array_equal(paths[:, first:last].toarray(), np.tile(passed, (3, 1)))


@pytest.mark.parametrize("model", [weald.DecisionTreeRegressor(), weald.RandomForestRegressor(3)])
def test_paths_have_the_indices_that_scikit_learns_estimators_take(model):
    X, y = examples(100)
    paths = model.fit(X, y).decision_path(X)
    paths = paths[0] if isinstance(paths, tuple) else paths
    assert paths.indices.dtype == paths.indptr.dtype == np.int32


@pytest.mark.parametrize("n_nodes_at_once", [1, 2000, 10**7])
@pytest.mark.parametrize(
    "criteria", [("squared_error",) * 2, ("absolute_error", "poisson"), ("entropy", "gini")]
)
def test_importances_follow_from_each_trees_arrays(criteria, n_nodes_at_once, monkeypatch):
    monkeypatch.setattr(statistics, "_CELLS_IN_CACHE", n_nodes_at_once)
    X, y = examples(300)
    kind = weald.RandomForestClassifier if "gini" in criteria else weald.RandomForestRegressor
    forest = kind(max_depth=5, warm_start=True, random_state=0)
    for count, criterion in enumerate(criteria, start=1):
        forest.set_params(n_estimators=4 * count, criterion=criterion).fit(X, np.abs(y).astype(int) % 5)
    shares = []
    for tree in (member.tree_ for member in forest):
        losses, is_split = tree.impurity * tree.weighted_n_node_samples, tree.feature >= 0
        gains = losses - losses[tree.children_left] - losses[tree.children_right]
        shares.append(np.bincount(tree.feature[is_split], gains[is_split], 5) / gains[is_split].sum())
    assert_allclose(forest.feature_importances_, np.mean(shares, axis=0), atol=1e-12)


@pytest.mark.parametrize("n_slots", [1, 2, 7, 33, 600])
def test_links_and_labels_do_not_depend_on_the_batch(n_slots):
    scores = np.random.default_rng(0).normal(size=(1100 // n_slots + 9, n_slots)).round(1)
    assert_array_equal(likeliest(scores), scores.argmax(axis=1))
    link = "softmax" if n_slots > 1 else "logistic"
    assert_array_equal(apply_link(link, scores), np.vstack([apply_link(link, row[None]) for row in scores]))


WIDE = {
    "in place": np.asarray,
    "float32": lambda X: X.astype(np.float32),
    "Fortran": np.asfortranarray,
    "columns": lambda X: list(X.T),
    "sparse": sparse.csr_array,
}


@pytest.mark.parametrize("depth", [0, 2, None])
@pytest.mark.parametrize("layout", WIDE)
def test_wide_tables_are_read_only_where_the_trees_look(layout, depth, monkeypatch, many_cores):
    monkeypatch.setattr(walk, "_MOST_CELLS_IN_A_BLOCK", 2000)
    monkeypatch.setattr(walk, "_STEPS_WORTH_A_THREAD", 1)
    random = np.random.default_rng(0)
    X = random.choice([0, 1, 2, 3, np.nan], (400, 300), p=[0.8, 0.05, 0.05, 0.05, 0.05])
    limit = {"min_samples_split": 1000} if depth == 0 else {"max_depth": depth}
    forest = weald.ExtraTreesClassifier(6, categorical_features=np.arange(0, 300, 3), random_state=0, **limit)
    model, table = forest.fit(X, random.integers(3, size=400)).model_, Table(WIDE[layout](X))
    assert bool(len(walk._narrowed(model)[1].places)) == (depth is not None)
    assert_array_equal(predict_scores(model, table, 3), plain_scores(model, X))
    assert_array_equal(find_leaves(model, table, 3).T, [plain_leaves(tree, X) for tree in model])


def test_members_that_read_a_wide_table_keep_nothing_for_each_column():
    X = sparse.hstack([np.eye(20), sparse.csr_array((20, 2**17))], format="csr")
    forest = weald.RandomForestRegressor(10, max_features=None, random_state=0).fit(X, np.arange(20))
    forest[0].predict(X)
    tracemalloc.start()
    try:
        mean = np.mean([member.predict(X) for member in forest], axis=0)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_allclose(mean, forest.predict(X))
    assert kept < 8 * X.shape[1]


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("dtypes", ["f4 i2 u1", "f4 i4", "i8 u4 i1", "f8 ? u8", "i1 u1"])
def test_a_short_frame_of_mixed_numbers_is_read_like_a_long_one(library, dtypes):
    random = np.random.default_rng(0)
    columns = {dtype: random.integers(-(2**30), 2**30, 100).astype(dtype) for dtype in dtypes.split()}
    short = library.DataFrame(columns)
    if library is pl:
        short = short.with_columns(pl.when(pl.int_range(100) > 3).then(pl.nth(1)).name.keep())
    schema = weald.DecisionTreeRegressor().fit(short, np.arange(100)).schema_
    tables = [schema.read(frame, "test") for frame in (short, library.concat([short] * 30))]
    for index in range(len(columns)):
        assert_array_equal(*(table.column(index)[:100].astype(float) for table in tables))


LINE, TREE = (
    ("line", LogisticRegression()),
    ("tree", weald.DecisionTreeClassifier(max_depth=4, random_state=0)),
)
RIDGES = [("weak", Ridge()), ("strong", Ridge(1000))]
COMBINERS = {
    "hard vote": weald.VotingClassifier([LINE, TREE]),
    "soft vote": weald.VotingClassifier([LINE, TREE], voting="soft", weights=[1, 2]),
    "vote of numbers": weald.VotingRegressor(RIDGES),
    "stack": weald.StackingClassifier([LINE, TREE], cv=2),
    "stack of numbers": weald.StackingRegressor(RIDGES, cv=2, passthrough=True),
    "bootstrap stack": weald.BootstrapStackingClassifier(n_estimators=3, random_state=0),
    "bagged lines": weald.BaggingClassifier(LogisticRegression(), 3, max_features=2, random_state=0),
    "boosted lines": weald.AdaBoostClassifier(LogisticRegression(), n_estimators=3, random_state=0),
    "boosted ridges": weald.AdaBoostRegressor(Ridge(), n_estimators=3, random_state=0),
}


@pytest.mark.usefixtures("short_batches")
@pytest.mark.parametrize(
    ("name", "container"),
    [
        *((name, np.asarray) for name in COMBINERS),
        ("soft vote", pd.DataFrame),
        ("stack of numbers", sparse.csr_matrix),
    ],
)
def test_combiners_need_little_memory_beyond_the_answer(name, container):
    X = np.random.default_rng(0).normal(size=(500, 3))
    few, many = container(X), container(np.tile(X, (300, 1)))
    model = COMBINERS[name].fit(few, np.digitize(X[:, 0], [-1, 0, 1]).astype(np.uint8))
    for method in ("predict", "predict_proba", "decision_function", "transform"):
        if hasattr(model, method) and not sparse.issparse(expected := getattr(model, method)(few)):
            answer, peak = with_peak(getattr(model, method), many)
            assert_allclose(answer, np.concatenate([expected] * 300), atol=1e-12)
            assert peak < 8 * len(answer)


@pytest.mark.usefixtures("short_batches")
def test_members_that_compare_rows_get_the_whole_table():
    X = np.random.default_rng(0).normal(size=(5000, 2))
    y = np.roll(X[:, 0], 1)
    lag = make_pipeline(FunctionTransformer(lambda rows: np.roll(rows, 1, axis=0)), Ridge()).fit(X, y)
    for member in (lag, FrozenEstimator(lag), weald.VotingRegressor([("lag", lag)])):
        assert_allclose(weald.VotingRegressor([("own", member)]).fit(X, y).predict(X), lag.predict(X))
    stack = weald.StackingRegressor([("lag", lag)], cv="prefit").fit(X, y)
    assert_allclose(stack.transform(X)[:, 0], lag.predict(X))


class YesOrNo(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict(self, X):
        return np.array(["yes" if chance > 0.5 else "no" for chance in X[:, 0]])


@pytest.mark.usefixtures("short_batches")
def test_a_label_that_first_comes_late_in_a_long_table_is_not_cut_short():
    X = np.arange(5000.0)[:, None]
    y = np.where(X[:, 0] > 4000, "yes", "no")
    assert_array_equal(weald.StackingClassifier([TREE], YesOrNo(), cv=2).fit(X, y).predict(X), y)


@pytest.mark.usefixtures("short_batches")
def test_a_long_unflattened_transform_keeps_its_axes():
    X, y = np.random.default_rng(0).normal(size=(500, 3)), np.arange(500) % 3
    vote = weald.VotingClassifier([LINE, TREE], voting="soft", flatten_transform=False).fit(X, y)
    many = np.tile(X, (10, 1))
    assert_allclose(vote.transform(many), [member.predict_proba(many) for member in vote.estimators_])


@pytest.mark.parametrize("gap", [None, pd.NA, np.nan])
@pytest.mark.parametrize("container", [list, pd.Series, pd.array])
@pytest.mark.parametrize(
    ("y", "good", "bad"),
    [
        ([0.5, 1.5, 2.5, 3.5], [0.5, 1.5, 2.5], [3.0, 1.0, 0.0, 3.5]),
        ([0, 1, 0, 1], [0.1, 0.9, 0.2], [0.9, 0.2, 0.8, 1.0]),
        ([0, 1, 2, 1], [0, 1, 2], [1, 0, 0, 1]),
        ([False, True, True, False], [False, True, True], [True, False, False, False]),
        (list("abca"), list("abc"), list("baaa")),
    ],
)
def test_blend_leaves_out_rows_without_a_prediction(y, good, bad, container, gap):
    assert_array_equal(weald.blend([container([*good, gap]), bad], y), [1, 0])


def test_explaining_names_a_bad_number_of_threads():
    X, y = examples(100)
    forest = weald.RandomForestRegressor(3, random_state=0).fit(X, y)
    with pytest.raises(ValueError, match=r"n_jobs must be a whole number .* 'a'"):
        weald.shap_values(forest, X, n_jobs="a")
    with pytest.raises(ValueError, match=r"n_jobs must be a whole number .* 1\.5"):
        weald.oob_permutation_importance(forest, X, y, n_jobs=1.5)


@pytest.mark.parametrize("n_rows", [40, 256, 777])
def test_sparse_rows_are_replayed_to_the_same_bits(n_rows):
    X, y = examples(levels=())
    X[np.random.default_rng(0).random(X.shape) < 0.3] = 0
    X = np.column_stack([np.ones(len(X)), X])
    model = weald.ExtraTreesRegressor(30, max_leaf_nodes=100, random_state=0).fit(X, y).model_
    rows, script = X[:n_rows], write_script(model)
    assert script.windows[:, 0].any()
    table, expected = Table(sparse.csr_array(rows)), plain_scores(model, rows)
    replay.replay(script, Walkable.of(model), table, 1, scores := np.empty_like(expected))
    assert_array_equal(scores, expected)
    assert_array_equal(list(replay.replay_stages(script, model.baseline, table, 1, 10))[-1] / 30, expected)


@pytest.mark.usefixtures("short_batches")
@pytest.mark.parametrize(
    "model",
    [
        weald.DecisionTreeClassifier(max_depth=4),
        weald.RandomForestClassifier(3, max_depth=4),
        weald.AdaBoostClassifier(n_estimators=1),
    ],
)
def test_many_classes_get_the_same_answers_in_a_long_table_as_row_by_row(model):
    X, y = examples(200)
    model.set_params(random_state=0).fit(X, (3 * y).astype(int).astype(str))
    for method in (model.predict, model.predict_proba, model.predict_log_proba):
        expected = np.concatenate([method(row[None]) for row in X])
        assert_array_equal(method(X), expected)
        assert_array_equal(method(np.tile(X, (20, 1))), np.concatenate([expected] * 20))
