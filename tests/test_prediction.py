"""Every way of predicting gives the bits of a plain walk down each tree in turn."""

import gc
import os
import pickle
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import weald
from weald.data.table import Table
from weald.model.links import apply_link
from weald.model.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_LEFT, WIDE, read_set
from weald.predict import batches
from weald.predict.descent import Walkable
from weald.predict.leaves import find_leaves
from weald.predict.replay import replay
from weald.predict.scores import predict_scores
from weald.predict.script import write_script
from weald.predict.walk import walk

N_NUMBERS = 3


def plain_leaves(tree, X):
    leaves = np.zeros(len(X), int)
    for index, (number, link, tag) in enumerate(tree.arrays.nodes.tolist()):
        if not tag & LEAF:
            here = np.flatnonzero(leaves == index)
            values, missing_left = X[here, tag >> FLAG_BITS], bool(tag & MISSING_LEFT)
            if tag & CATEGORY:
                right = np.isin(values, read_set(tree.arrays.category_sets, int(number))) == missing_left
            else:
                right = np.where(np.isnan(values), not missing_left, values > number)
            leaves[here] = link + right
    return leaves


def plain_values(tree, X):
    values = np.zeros((len(tree.arrays.nodes), tree.n_slots))
    for index, (number, link, tag) in enumerate(tree.arrays.nodes.tolist()):
        if tag & (LEAF | WIDE) == LEAF | WIDE:
            entries = slice(int(number), int(number) + link)
            values[index, tree.arrays.entry_slots[entries]] = tree.arrays.entry_values[entries]
        elif tag & LEAF:
            values[index, link] = number
    if tree.combine == "vote":
        values = np.eye(tree.n_slots)[values.argmax(axis=1)]
    return values[plain_leaves(tree, X)]


def plain_scores(model, X):
    scores = np.tile(model.baseline, (len(X), 1))
    for tree in model:
        scores += tree.tree_weights * plain_values(tree, X)
    return scores if model.combine == "sum" else scores / model.tree_weights.sum()


def examples(n_rows=1500, levels=(5, 200)):
    random = np.random.default_rng(0)
    codes = random.integers(levels, size=(n_rows, len(levels)))
    X = np.column_stack([random.normal(size=(n_rows, N_NUMBERS)), codes])
    y = X[:, 0] + np.sin(3 * X[:, 1]) + (codes % 3).sum(axis=1) + random.normal(size=n_rows)
    X[random.random(X.shape) < 0.05] = np.nan
    X[:20, 2] = np.inf
    return X, y + 2 * np.isnan(X[:, 2])


def awkward_rows(model, X, n_rows=777):
    """Rows on thresholds and either side of them, with infinities, missing values and unknown levels."""
    random, nodes = np.random.default_rng(1), model.arrays.nodes
    rows = X[random.integers(len(X), size=n_rows)]
    for column in range(N_NUMBERS):
        cuts = nodes["number"][(nodes["tag"] & LEAF == 0) & (nodes["tag"] >> FLAG_BITS == column)]
        odd = np.tile([np.nan, np.inf, -np.inf, -0.0], len(cuts) // 20 + 1)
        with np.errstate(over="ignore"):
            near = [cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf), odd]
        rows[:, column] = random.choice(np.concatenate(near), n_rows)
    rows[:50, N_NUMBERS:] = random.choice([-1, 254, 255, 256, 1e6, np.inf], rows[:50, N_NUMBERS:].shape)
    return rows


def fitted(name, n_classes=0, levels=(5, 200), combine=None, **settings):
    X, y = examples(levels=levels)
    categories = list(range(N_NUMBERS, X.shape[1])) or None
    estimator = getattr(weald, name)(random_state=0, categorical_features=categories, **settings)
    model = estimator.fit(X, (2 * y).astype(int) % n_classes if n_classes else y).model_
    if combine:
        model = replace(model, combine=combine, tree_weights=np.linspace(0.1, 3, len(model)))
    return model, awkward_rows(model, X)


SMALL = {
    "booster": lambda: fitted("HistGradientBoostingRegressor", max_iter=20),
    "booster of classes": lambda: fitted("HistGradientBoostingClassifier", 3, max_iter=4),
    "stumps": lambda: fitted("ExtraTreesRegressor", n_estimators=300, max_depth=1),
    "no splits": lambda: fitted("RandomForestRegressor", n_estimators=3, min_samples_split=10**6),
    "the most leaves": lambda: fitted("ExtraTreesRegressor", n_estimators=12, max_leaf_nodes=256),
    "only numbers": lambda: fitted("ExtraTreesRegressor", levels=(), n_estimators=9, max_leaf_nodes=100),
    "mixed leaves": lambda: fitted("RandomForestClassifier", 5, combine="mean", n_estimators=9, max_depth=6),
    "votes": lambda: fitted("RandomForestClassifier", 5, combine="vote", n_estimators=9, max_depth=6),
}
LARGE = {
    "one leaf too many": lambda: fitted("ExtraTreesRegressor", n_estimators=2, max_leaf_nodes=257),
    "many levels": lambda: fitted("RandomForestRegressor", levels=(400,), n_estimators=5, max_depth=7),
    "deep": lambda: fitted("RandomForestClassifier", 4, n_estimators=7),
}


@pytest.mark.parametrize("name", SMALL | LARGE)
def test_kernels_match_a_plain_walk(name, many_cores):
    model, X = (SMALL | LARGE)[name]()
    expected, script = plain_scores(model, X), write_script(model)
    assert (script is not None) == (name in SMALL)
    assert_array_equal(find_leaves(model, Table(X), 3).T, [plain_leaves(tree, X) for tree in model])
    for n_rows in (1, 7, 8, 33, 256, 257, len(X)):
        for cells in (
            X[:n_rows],
            np.asfortranarray(X)[:n_rows],
            list(X[:n_rows].T),
            sparse.csr_array(X[:n_rows]),
        ):
            table = Table(cells)
            assert_array_equal(predict_scores(model, table, 3), expected[:n_rows])
            if script and not table.is_sparse:
                replay(script, Walkable.of(model), table, 1, scores := np.empty((n_rows, model.n_slots)))
                assert_array_equal(scores, expected[:n_rows])


@pytest.mark.parametrize("name", ["booster", "deep"])
def test_kernels_give_long_tables_the_same_bits_on_any_threads(name, many_cores):
    model, X = (SMALL | LARGE)[name]()
    expected, table = np.tile(plain_scores(model, X), (60, 1)), Table(np.tile(X, (60, 1)))
    for n_threads in (1, 2, 5):
        assert_array_equal(predict_scores(model, table, n_threads), expected)


def test_kernels_leave_out_skipped_trees():
    model, X = LARGE["deep"]()
    skipped, scores = np.random.default_rng(0).integers(2 ** len(model), size=len(X)), np.zeros((len(X), 4))
    walk(model, Table(X), 1, scores=scores, skipped=skipped)
    kept = [plain_values(tree, X) * (skipped >> index & 1 == 0)[:, None] for index, tree in enumerate(model)]
    assert_array_equal(scores, sum(kept))


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", ">f8", "i8", "?"])
def test_kernels_read_any_number_type(dtype):
    model, X = SMALL["only numbers"]()
    X = np.abs(np.nan_to_num(X).clip(-9, 9)).astype(dtype)
    X.flags.writeable = False
    for n_rows in [3, 100, *[len(X)] * 12]:
        rows = X[:n_rows][::-1]
        assert_array_equal(predict_scores(model, Table(rows), 1), plain_scores(model, rows.astype(float)))


@pytest.mark.parametrize("processor", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["this processor", "any"])
def test_no_kernel_leaves_its_arrays(processor):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"} | processor
    source = "import pickle, sys, test_prediction; test_prediction.check_all(pickle.load(sys.stdin.buffer))"
    cases = pickle.dumps([build() for build in (SMALL | LARGE).values()])
    folder = os.path.dirname(__file__)
    subprocess.run([sys.executable, "-c", source], input=cases, env=environment, cwd=folder, check=True)


def check_all(cases):
    for model, X in cases:
        expected = plain_scores(model, X)
        walk(model, Table(list(X.T)), 1, scores=(scores := np.empty_like(expected)), is_whole=True)
        assert_array_equal(scores, expected)
        if script := write_script(model):
            for cells in [X] if len(script.bitmaps) else [X, sparse.csr_array(X)]:
                replay(script, Walkable.of(model), Table(cells), 1, scores := np.empty_like(expected))
                assert_array_equal(scores, expected)
        wide = Table(sparse.csr_array(np.pad(X, ((0, 0), (0, 200)))))
        assert_array_equal(predict_scores(replace(model, n_columns=wide.n_columns), wide, 1), expected)


def test_the_median_is_the_lowest_value_that_reaches_half_the_weight():
    model, X = fitted("RandomForestRegressor", n_estimators=6, max_depth=4)
    weights = np.array([1, 3, 2, 1, 1, 2])
    votes = np.sort(np.hstack([plain_values(tree, X) for tree in model]).repeat(weights, axis=1))
    model = replace(model, combine="median", tree_weights=weights.astype(float))
    assert_array_equal(predict_scores(model, Table(np.tile(X, (40, 1))), 2)[:, 0], np.tile(votes[:, 4], 40))


def test_links_match_scipy():
    scores = np.random.default_rng(0).normal(size=(300, 3)) * [30, 1, 200]
    assert_allclose(apply_link("softmax", scores), special.softmax(scores, axis=1), 1e-14, 1e-300)
    assert_allclose(apply_link("logistic", scores[:, :1]), special.expit(scores[:, :1] * [-1, 1]), 1e-14)
    assert_allclose(
        apply_link("double_logistic", scores[:, :1]), special.expit(scores[:, :1] * [-2, 2]), 1e-14
    )


ESTIMATORS = {
    "forest": lambda: weald.RandomForestClassifier(10, random_state=0),
    "booster": lambda: weald.HistGradientBoostingClassifier(max_iter=30, random_state=0),
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_threads_at_once_get_the_answers_of_one_batch(name):
    X, y = examples()
    estimator = ESTIMATORS[name]().fit(X, y > 2)
    expected = pickle.loads(pickle.dumps(estimator)).predict_proba(X)
    spans = [slice(start, start + size) for start in range(100) for size in (1, 10, 1000)]
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda span: estimator.predict_proba(X[span]), spans))
    for span, answer in zip(spans, answers, strict=True):
        assert_array_equal(answer, expected[span])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_predicting_neither_adds_to_a_model_nor_keeps_it_alive(name):
    X, y = examples()
    estimator = ESTIMATORS[name]().fit(X, y > 2)
    before, model = pickle.dumps(estimator.model_), weakref.ref(estimator.model_)
    estimator.predict(np.tile(X, (10, 1)))
    assert pickle.dumps(estimator.model_) == before
    del estimator
    gc.collect()
    assert model() is None


def as_frame(X):
    return pd.DataFrame(X[:, :3], columns=list("abc")).assign(d=pd.Categorical(X[:, 3].astype(str)))


CONTAINERS = {
    "half floats": lambda X: X.astype(np.float16),
    "sparse": sparse.csr_matrix,
    "pandas": lambda X: as_frame(X).set_axis(np.arange(len(X))[::-1] / 2),
    "Polars": lambda X: pl.from_pandas(as_frame(X)),
    "Arrow": lambda X: pa.table(as_frame(X)),
}


SLICED = ESTIMATORS | {
    "bagging": lambda: weald.BaggingClassifier(random_state=0),
    "own init": lambda: weald.GradientBoostingClassifier(
        n_estimators=3, init=weald.DecisionTreeClassifier(max_depth=2), random_state=0
    ),
}


@pytest.fixture
def short_batches(monkeypatch):
    monkeypatch.setattr(batches, "_FEWEST_ROWS", 10)
    monkeypatch.setattr(batches, "_MOST_ROWS", 1900)
    # Each thread has scratch memory of its own.
    monkeypatch.setenv("OMP_NUM_THREADS", "2")


def with_peak(predict, *arguments, **keywords):
    """The answer, and the most bytes that were taken beyond it."""
    tracemalloc.start()
    answer = predict(*arguments, **keywords)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return answer, peak - answer.nbytes


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("name", SLICED)
def test_memory_beyond_the_answer_stays_small(name, container, short_batches):
    X, y = examples(500)
    few, many = CONTAINERS[container](X), CONTAINERS[container](np.tile(X, (200, 1)))
    estimator = SLICED[name]().fit(few, (y.astype(int) % 4).astype(np.uint8))
    assert_array_equal(estimator.predict_proba(many), np.tile(estimator.predict_proba(few), (200, 1)))
    labels, peak = with_peak(estimator.predict, many)
    assert_array_equal(labels, np.tile(estimator.predict(few), 200))
    assert peak < 8 * len(labels)


def test_offsets_are_sliced_with_their_rows(short_batches):
    X, y = examples(500)
    booster, offset = (
        ESTIMATORS["booster"]().fit(X, y.astype(int) % 4),
        np.random.default_rng(0).random((500, 4)),
    )
    many, offsets = np.tile(X, (200, 1)), np.tile(offset, (200, 1))
    assert_array_equal(booster.predict(many, offset=offsets), np.tile(booster.predict(X, offset=offset), 200))
    assert with_peak(booster.predict, many, offset=offsets)[1] < 8 * len(many)
    with pytest.raises(ValueError, match=r"must have shape \(100000, 4\)"):
        booster.predict(many, offset=offsets[1:])
    offsets[54321] = np.nan
    with pytest.raises(ValueError, match="row 54321"):
        booster.predict(many, offset=offsets)


@pytest.mark.parametrize("form", [sparse.csc_matrix, sparse.coo_array])
def test_other_sparse_forms_cost_one_copy_whatever_the_classes(form, short_batches):
    X = np.eye(500, 60)
    forest, many = ESTIMATORS["forest"]().fit(X, np.arange(500) % 50), form(np.tile(X, (200, 1)))
    assert_array_equal(forest.predict(many), np.tile(forest.predict(X), 200))
    assert with_peak(forest.predict, many)[1] < 50 * many.shape[0]


@pytest.mark.parametrize("n_rows", [5, 20_000])
@pytest.mark.parametrize("form", [sparse.csc_array, sparse.csr_array])
def test_sparse_indices_are_checked_before_anything_follows_them(form, n_rows):
    X = form(np.eye(n_rows, 5))
    forest = ESTIMATORS["forest"]().fit(np.eye(5), np.arange(5) % 2)
    X.indices[-1] = 2**30
    for use in (forest.predict, lambda X: forest.fit(X, np.arange(n_rows) % 2)):
        with pytest.raises(ValueError, match="malformed"):
            use(X)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_memory_mapped_model_is_walked_where_it_lies(name, tmp_path):
    X, y = examples()
    estimator = ESTIMATORS[name]().fit(X, y > 2)
    joblib.dump(estimator.model_, tmp_path / "model")
    mapped, table = joblib.load(tmp_path / "model", mmap_mode="r"), Table(np.tile(X, (5, 1)))
    assert not mapped.arrays.nodes.flags.writeable
    assert_array_equal(predict_scores(mapped, table, 2), predict_scores(estimator.model_, table, 1))
    assert np.shares_memory(mapped.derived(Walkable.of).halves, mapped.arrays.nodes)
