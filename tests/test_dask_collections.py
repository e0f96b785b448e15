"""Fits on Dask arrays and frames, whose rows stay on the workers."""

import contextlib
import os
import signal
from itertools import pairwise

import joblib
import numpy as np
import pandas as pd
import pytest
from clusters import assert_same_trees, becomes_empty
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import weald
from weald.data.schema import learn_schema
from weald.distributed import bags, cluster, shards
from weald.distributed.partitions import Partitions
from weald.grow.histogram import grower

da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")

N = 14_000
BOUNDS = [0, 0, 1, 5000, 5000, 13_900, N]
random = np.random.default_rng(0)
X = random.normal(size=(N, 5))
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + random.normal(size=N) / 4
X[::7, 3], X[:, 4] = np.nan, X[:, 4].round()
LABELS, NUMBERS = (SIGNAL > 0).astype(int), SIGNAL.round(2)
WEIGHTS = random.integers(0, 4, N) * (np.arange(N) < 13_900) / 2
Classifier, Regressor = weald.HistGradientBoostingClassifier, weald.HistGradientBoostingRegressor


def uneven(data, bounds=BOUNDS):
    """In partitions of very different sizes, some empty."""
    if isinstance(data, np.ndarray):
        return da.from_array(data, (tuple(np.diff(bounds)), *data.shape[1:]))
    return dd.from_map(lambda rows: data.iloc[slice(*rows)], list(pairwise(bounds)), meta=data.iloc[:0])


def mixed_frame():
    """Its last partition alone has one town and one class, and a level that occurs once in each of two."""
    towns = np.where(SIGNAL > 1, "Ely", np.where(X[:, 4] > 0, "Rye", "Wells")).astype(object)
    labels = np.where(LABELS, "yes", "no").astype(object)
    towns[-60:], labels[-40:], towns[1:5000] = "Deal", "maybe", None
    codes = np.array([f"c{code}" for code in np.arange(N) % 300], object)
    codes[100:150], codes[[0, -1]] = [f"once{index}" for index in range(50)], "twice"
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(N) % 500, "D")
    frame = pd.DataFrame(X, columns=list("abcde")).assign(town=towns, code=codes, day=days)
    return frame.astype({"e": "category"}), pd.Series(labels)


@pytest.mark.parametrize(
    ("model", "y", "weights"),
    [
        (Classifier(), LABELS, None),
        (
            Classifier(subsample=0.5, max_features=0.5, max_features_per_tree=0.7, splitter="random"),
            LABELS,
            WEIGHTS,
        ),
        (
            Classifier(max_leaf_nodes=None, max_depth=4, class_weight={0: 2}),
            np.digitize(SIGNAL, [-1, 1]),
            None,
        ),
        (
            Regressor("quantile", quantile=0.8, monotonic_cst=[1, 0, 0, 0, 0], early_stopping=False),
            NUMBERS,
            None,
        ),
        (Regressor("absolute_error", validation_split="last"), NUMBERS, WEIGHTS),
        (Regressor("absolute_error"), NUMBERS, np.full(N, 0.1)),
    ],
)
def test_boosting_equals_the_local_model(client, model, y, weights):
    model = clone(model).set_params(max_iter=3, random_state=0)
    expected = clone(model).fit(X, y, weights)
    found = model.fit(uneven(X), da.from_array(y, 6000), weights)
    assert_same_trees(found, expected)
    np.testing.assert_allclose(found.validation_score_, expected.validation_score_, rtol=1e-12)
    assert becomes_empty(client)


def test_shards_of_several_threads_give_the_same_model(client, monkeypatch):
    threads = dict.fromkeys(client.nthreads(), 2)
    monkeypatch.setattr(client, "nthreads", lambda: threads)
    model = Classifier(max_iter=3, random_state=0)
    assert_same_trees(clone(model).fit(uneven(X), LABELS, WEIGHTS), model.fit(X, LABELS, WEIGHTS))


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "huber"])
def test_means_differ_from_local_ones_by_rounding_at_most(client, loss):
    model, y = Regressor(loss, max_iter=2, random_state=0), np.abs(NUMBERS)
    found, expected = clone(model).fit(uneven(X, [0, 9000, N]), y), model.fit(X, y)
    np.testing.assert_allclose(found.predict(X), expected.predict(X), rtol=1e-10)
    np.testing.assert_allclose(found.train_score_, expected.train_score_, rtol=1e-10)


def test_a_class_or_category_in_one_partition_is_known_to_all(client, tmp_path):
    (frame, labels), model = mixed_frame(), Classifier(max_iter=2, random_state=0)
    found, expected = clone(model).fit(uneven(frame), uneven(labels)), model.fit(frame, labels)
    assert found.schema_ == expected.schema_ and "twice" in found.schema_.levels(6)
    assert found.classes_.tolist() == ["maybe", "no", "yes"]
    weald.save(found, tmp_path / "model.weald")
    lazy = weald.load(tmp_path / "model.weald").predict_proba(uneven(frame))
    np.testing.assert_array_equal(lazy.compute(), expected.predict_proba(frame))


def test_partitions_may_know_different_levels_and_types(client):
    pieces = [
        pd.DataFrame({"size": pd.Categorical([1, 2]), "price": [1.5, 2.5]}),
        pd.DataFrame({"size": pd.Categorical([3, 2]), "price": np.array([3.5, None], object)}),
    ]
    frame = dd.from_map(lambda index: pieces[index], [0, 1], meta=pieces[0], enforce_metadata=False)
    with Partitions.of(frame, np.arange(4), None) as table:
        assert (
            table.learn_schema("from_dtype")
            == learn_schema(pd.concat(pieces).astype({"size": "category"}))[0]
        )


def test_validation_rows_callbacks_and_warm_starts_on_a_small_table(client):
    def fit(wrap):
        model, seen = Classifier(max_iter=2, warm_start=True, random_state=0), []
        data = wrap(X[:900]), LABELS[:900]
        given = {"X_val": wrap(X[-300:]), "y_val": LABELS[-300:], "callback": seen.append}
        return model.fit(*data, **given).set_params(max_iter=4).fit(*data, **given), seen

    (found, rounds), (expected, local_rounds) = fit(lambda X: da.from_array(X, (500, 2))), fit(np.asarray)
    assert_same_trees(found, expected)
    assert rounds == local_rounds and len(rounds) == 4


def test_leaves_are_divided_ahead_and_may_give_up_their_histograms(client, monkeypatch):
    asked, ask = [], shards.Shards.ask
    monkeypatch.setattr(
        shards.Shards, "ask", lambda self, *order: asked.append(order[0]) or ask(self, *order)
    )
    model = Classifier(max_iter=2, early_stopping=False, random_state=0)
    expected = clone(model).fit(X, LABELS)
    model.fit(uneven(X, [0, 9000, N]), LABELS)
    assert asked.count("divide") <= 2 * 15, "each tree has 30 splits"
    monkeypatch.setattr(grower, "HISTOGRAM_BYTES", 0)
    assert_same_trees(model.fit(uneven(X, [0, 9000, N]), LABELS), expected)
    assert "fill" in asked


@pytest.mark.parametrize(
    "model",
    [
        weald.RandomForestClassifier(10, class_weight="balanced_subsample"),
        weald.ExtraTreesClassifier(10, max_features=None, combine="majority"),
        weald.BaggingClassifier(LogisticRegression(), 3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_rows_sorted_by_label_do_as_well_as_shuffled_ones(client, monkeypatch, model):
    monkeypatch.setattr(
        bags,
        "_SHARE_OF_MEMORY",
        2000 * 88 / min(w["memory_limit"] for w in client.scheduler_info()["workers"].values()),
    )
    table, order = X[:, :3], np.argsort(LABELS[:12_000], kind="stable")
    model = clone(model).set_params(random_state=0)
    with pytest.warns(UserWarning, match=r"draws (2,000|1,999) of the 12,000 rows"):
        found = clone(model).fit(da.from_array(table[order], 3000), LABELS[order])
    expected = model.set_params(bootstrap=True, max_samples=2000).fit(table[:12_000], LABELS[:12_000])
    assert (
        found.score(table[12_000:], LABELS[12_000:]) > expected.score(table[12_000:], LABELS[12_000:]) - 0.02
    )
    assert all(0.4 < LABELS[order][rows].mean() < 0.6 for rows in found.estimators_samples_)
    assert becomes_empty(client)


@pytest.mark.parametrize(
    "model", [weald.RandomForestClassifier(3), weald.BaggingClassifier(n_estimators=3, max_features=0.8)]
)
def test_small_bags_give_the_local_trees(client, model, tmp_path):
    (frame, labels), model = mixed_frame(), clone(model).set_params(max_samples=3000, random_state=0)
    found, expected = clone(model).fit(uneven(frame), uneven(labels)), model.fit(frame, labels)
    weald.save(found, tmp_path / "model.weald")
    found = weald.load(tmp_path / "model.weald")
    np.testing.assert_array_equal(found.estimators_samples_, expected.estimators_samples_)
    np.testing.assert_allclose(found.predict_proba(frame), expected.predict_proba(frame))


def test_rows_without_weight_are_absent_from_bags(client):
    y = np.where(WEIGHTS[:, None] > 0, np.c_[NUMBERS, -NUMBERS], 1e6)
    forest = weald.RandomForestRegressor(2, warm_start=True, random_state=0).fit(
        uneven(X), y, uneven(WEIGHTS)
    )
    forest.set_params(n_estimators=4).fit(uneven(X), y, WEIGHTS)
    assert len(forest) == 4 and np.abs(forest.predict(X)).max() < 20
    assert forest.score(X[WEIGHTS > 0], y[WEIGHTS > 0]) > 0.9


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (Classifier(), {"y": LABELS[:-1]}, "inconsistent numbers of samples"),
        (Classifier(), {"y": NUMBERS}, "Unknown label type"),
        (Classifier(), {"sample_weight": np.zeros(N)}, "Every sample_weight is zero"),
        (Classifier(), {"offset": NUMBERS}, "does not support offset"),
        (Classifier(scoring="accuracy"), {}, "does not support any scoring but 'loss'"),
        (Classifier(), {"X_val": da.ones((5, 2)), "y_val": np.ones(5)}, "X has 2 features"),
        (Regressor(), {"y": X[:, 3]}, "contains NaN"),
        (weald.RandomForestClassifier(oob_score=True), {}, "does not support oob_score=True"),
        (weald.BaggingClassifier(), {"groups": LABELS}, "does not support groups"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing_behind(client, model, given, message):
    with pytest.raises(ValueError, match=message):
        model.fit(uneven(X, [0, 9000, N]), **{"y": LABELS} | given)
    assert not hasattr(model, "schema_") and becomes_empty(client)


def test_a_fit_needs_a_cluster():
    with pytest.raises(ValueError, match="needs a cluster"):
        Classifier().fit(uneven(X), LABELS)


@pytest.mark.parametrize(
    "model", [Classifier(max_iter=10**6, early_stopping=False), weald.RandomForestClassifier(200)]
)
def test_ctrl_c_frees_the_workers(client, model, monkeypatch):
    @contextlib.contextmanager
    def interrupt_at_the_first_step(*_):
        yield lambda steps: steps and signal.raise_signal(signal.SIGINT)

    for module in ("boosting.histogram", "partitioned.bagged"):
        monkeypatch.setattr(f"weald.estimators.{module}.progress", interrupt_at_the_first_step)
    with pytest.raises(KeyboardInterrupt):
        model.fit(uneven(X, [0, 9000, N]), LABELS)
    assert not hasattr(model, "model_") and becomes_empty(client)


def test_a_fit_gives_up_when_no_worker_comes(client, monkeypatch):
    monkeypatch.setattr(cluster, "SECONDS_WITHOUT_WORKERS", 0.1)
    monkeypatch.setattr(client, "nthreads", dict)
    with pytest.raises(RuntimeError, match="no workers"):
        cluster.result_of(cluster.submit(client, int, resources={"none has this": 1}))


def a_worker(client):
    return min(client.run(os.getpid).values())


def test_boosting_fails_clearly_if_a_worker_is_killed(client):
    victim, model = a_worker(client), Classifier(max_iter=2).fit(X, LABELS)
    before = model.model_
    with pytest.raises(RuntimeError, match="lost a Dask worker"):
        model.set_params(max_iter=50).fit(
            uneven(X, [0, 7000, N]),
            LABELS,
            callback=lambda latest: latest.n_iter == 2 and os.kill(victim, signal.SIGKILL),
        )
    assert model.model_ is before and becomes_empty(client)


@pytest.mark.parametrize("on_partitions", [True, False])
def test_a_forest_outlives_a_killed_worker(client, monkeypatch, on_partitions):
    model, table = (
        weald.RandomForestClassifier(200, max_samples=300, random_state=0),
        uneven(X) if on_partitions else X,
    )
    labels = uneven(LABELS) if on_partitions else LABELS
    expected, victims = clone(model).fit(table, labels), [a_worker(client)]

    @contextlib.contextmanager
    def kill_after_the_first_batch(*_):
        yield lambda steps: victims and os.kill(victims.pop(), signal.SIGKILL)

    for module in ("ensemble", "partitioned.bagged"):
        monkeypatch.setattr(f"weald.estimators.{module}.progress", kill_after_the_first_batch)
    with joblib.parallel_config(backend="dask"):
        assert_same_trees(model.fit(table, labels), expected)
    assert not victims and becomes_empty(client)
