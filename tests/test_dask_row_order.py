"""X, y and the weights stay in step, whatever Dask did to their rows before."""

import numpy as np
import pandas as pd
import pytest
from clusters import becomes_empty

import weald

dd = pytest.importorskip("dask.dataframe")

random = np.random.default_rng(0)
FRAME = pd.DataFrame(random.normal(size=(2000, 3)), columns=list("abc"))
FRAME = FRAME.assign(day=random.integers(0, 20, 2000), y=FRAME.a > 0, weight=random.random(2000))
COLUMNS = ["a", "b"]


def as_array(frame):
    return frame.to_dask_array(lengths=True)


@pytest.mark.parametrize(
    "reorder",
    [
        lambda frame: frame.sort_values("day"),
        lambda frame: frame.set_index("day"),
        lambda frame: frame.map_partitions(lambda rows: rows.sample(frac=1)),
    ],
    ids=["sorted", "indexed", "mixed anew each time"],
)
def test_reordered_rows_keep_their_answers(client, reorder):
    frame = reorder(dd.from_pandas(FRAME, 6))
    model = weald.HistGradientBoostingClassifier(max_iter=3).fit(frame[COLUMNS], frame.y, frame.weight)
    expected = model.score(FRAME[COLUMNS], FRAME.y, FRAME.weight)
    assert expected > 0.98
    assert model.score(frame[COLUMNS], frame.y, frame.weight) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("as_X", "as_y"),
    [(as_array, as_array), (as_array, lambda column: column), (lambda columns: columns, as_array)],
    ids=["both", "X", "y"],
)
def test_arrays_of_a_frame_that_mixes_its_rows_keep_their_answers(client, as_X, as_y):
    frame = dd.from_pandas(FRAME, 6).map_partitions(lambda rows: rows.sample(frac=1))
    X, y = as_X(frame[COLUMNS]), as_y(frame.y)
    model = weald.HistGradientBoostingClassifier(max_iter=3).fit(X, y)
    assert model.score(X, y) > 0.98
    assert becomes_empty(client)


def test_arrays_that_would_be_sorted_separately_are_refused(client):
    frame = dd.from_pandas(FRAME, 6).sort_values("day")
    with pytest.raises(ValueError, match="shuffle X and y separately"):
        weald.RandomForestClassifier(2).fit(frame[COLUMNS].values, frame.y.values)
    assert becomes_empty(client)


def test_parquet_gives_a_chunk_for_each_partition_and_a_score(tmp_path):
    dd.from_pandas(FRAME, 6).to_parquet(tmp_path)
    frame, rows = dd.read_parquet(tmp_path), FRAME[FRAME.b > 0]
    frame, model = frame[frame.b > 0], weald.RandomForestRegressor(2).fit(FRAME[["a"]], FRAME.c)
    assert model.predict(frame[["a"]]).numblocks == (6,)
    expected = model.score(rows[["a"]], rows.c)
    assert model.score(frame[["a"]], frame.c) == model.score(frame[["a"]], rows.c) == expected
