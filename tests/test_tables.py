"""Tables go in as they are: arrays, sparse matrices, and pandas, Polars or Arrow frames."""

import dataclasses
import json
import pickle
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from weald.data import categories
from weald.data.schema import learn_schema

nan = np.nan
LIBRARIES = {
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "pandas nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas on arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "arrow batch": pa.record_batch,
    "arrow in chunks": lambda columns: pa.Table.from_batches(pa.table(columns).to_batches(2)),
    "arrow from polars": lambda columns: pa.table(pl.DataFrame(columns)),
}
SHOP = {
    "price": [1.5, None, np.inf, 0.1],
    "count": [3, 20180131, None, -1],
    "city": ["Oslo", "Bern", None, "Oslo"],
    "open": [True, None, False, True],
    "cost": [Decimal("0.30"), Decimal("1234567.89"), Decimal("2.00"), None],
    "day": [date(1970, 1, 2), None, date(1969, 12, 31), date(1970, 1, 1)],
    "moment": [datetime(1970, 1, 1, 0, 0, 1, 500_000), None, datetime(1970, 1, 2), datetime(1970, 1, 1)],
    "wait": [timedelta(minutes=1), timedelta(0), None, timedelta(milliseconds=-250)],
    "hour": [time(1), time(0, 0, 2), time(0), None],
}
SHOP_CELLS = [
    [1.5, 3, 1, 1, 0.3, 86400, 1.5, 60, 3600],
    [nan, 20180131, 0, nan, 1234567.89, nan, nan, 0, 2],
    [np.inf, nan, nan, 0, 2, -86400, 86400, nan, 0],
    [0.1, -1, 1, 1, nan, 0, 0, -0.25, nan],
]


@pytest.fixture(params=LIBRARIES.values(), ids=LIBRARIES)
def frame(request):
    return request.param


def cells(table):
    return np.column_stack([table.column(index) for index in range(table.n_columns)]).astype(float)


def learnt(X, categorical_features="from_dtype"):
    return learn_schema(X, categorical_features)[0]


def read(schema, X):
    return cells(schema.read(X, "Model"))


def test_every_library_gives_the_same_schema_and_cells(frame):
    schema, table = learn_schema(frame(SHOP))
    assert schema == learnt(pl.DataFrame(SHOP))
    assert_array_equal(cells(table), SHOP_CELLS)
    assert_array_equal(read(schema, frame(SHOP)), SHOP_CELLS)
    assert schema.names.tolist() == list(SHOP)
    assert schema.names[schema.is_categorical].tolist() == ["city"]
    assert schema.levels(2) == ("Bern", "Oslo")
    assert table.n_levels.tolist() == [0, 0, 2, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("n_columns", [5, 9])
def test_a_row_alone_reads_as_in_its_table(frame, n_columns):
    columns = dict(list(SHOP.items())[:n_columns])
    schema = learnt(pl.DataFrame(columns))
    for row, expected in enumerate(SHOP_CELLS):
        alone = frame({name: [values[row]] for name, values in columns.items()})
        assert_array_equal(read(schema, alone), [expected[:n_columns]])
    assert np.isnan(read(schema, frame({name: [None] for name in columns}))).all()


@pytest.mark.parametrize("n_rows", [1, 7, 300])
def test_codes_match_a_plain_lookup(frame, n_rows):
    rng = np.random.default_rng(n_rows)
    words = np.array([None, "", "é", "B", *(f"w{number}" for number in range(30))], object)
    train, test = rng.choice(words[:25], 400).tolist(), rng.choice(words, n_rows).tolist()
    levels = sorted(set(train) - {None})
    schema = learnt(frame({"word": train}))
    assert schema.levels(0) == tuple(levels)
    expected = [[levels.index(word) if word in levels else nan] for word in test]
    assert_array_equal(read(schema, frame({"word": test})), expected)


def category_columns(values, levels):
    enum = pl.DataFrame({"c": pl.Series(values, dtype=pl.Enum(levels))})
    ordered = pd.DataFrame({"c": pd.Categorical(values, levels, ordered=True)})
    chunks = [pa.array(part, pa.string()).dictionary_encode() for part in (values[:1], values[1:])]
    plain = pl.DataFrame({"c": pl.Series(values, dtype=pl.Categorical)})
    return [
        enum,
        plain,
        ordered,
        pa.table(enum),
        pa.table(ordered),
        pa.table({"c": pa.chunked_array(chunks)}),
    ]


def test_category_dtypes_are_encoded_by_value():
    for train in category_columns(["z", None, "1.5", "m"], ["z", "unused", "m", "1.5"]):
        schema = learnt(train)
        assert schema.levels(0) == ("1.5", "m", "z")
        for test in category_columns(["m", "new", None, "z"] * 5, ["new", "m", "z"]):
            assert_array_equal(read(schema, test).ravel(), [1, nan, nan, 2] * 5)


@pytest.mark.parametrize("repeats", [1, 10])
def test_equal_numbers_are_one_level(frame, repeats):
    schema = learnt(frame({"c": [7, -1, 1]}), ["c"])
    for values in [1, -1, 2], [1.0, -1.0, 1.5], [Decimal(1), Decimal(-1), None]:
        assert_array_equal(read(schema, frame({"c": values * repeats})).ravel(), [1, 0, nan] * repeats)


def test_long_integer_levels_stay_apart():
    values = [2**60, 2**60 + 1, None]
    for X in pl.DataFrame({"c": values}), pa.table({"c": values}), pd.DataFrame({"c": values}, dtype="Int64"):
        assert learnt(X, [0]).levels(0) == (2**60, 2**60 + 1)


def test_a_number_among_text_is_the_level_that_spells_it():
    schema, table = learn_schema(pd.DataFrame({"c": [1, "A", "1", "B", 2.0]}))
    assert schema.levels(0) == ("1", "2", "A", "B")
    assert_array_equal(cells(table).ravel(), [0, 2, 0, 3, 1])
    assert_array_equal(read(schema, pd.DataFrame({"c": [2, 1]})), [[1], [0]])


def test_intervals_and_dates_can_be_levels():
    days = pd.to_datetime(["2020-01-02", "2020-01-01"])
    X = pd.DataFrame({"band": pd.cut([1, 7], [0, 5, 10]), "day": pd.Categorical(days)})
    schema, table = learn_schema(X)
    assert_array_equal(cells(table), [[0, 1], [1, 0]])
    assert_array_equal(read(schema, X.assign(day=days.as_unit("ns"))), cells(table))


def test_many_levels_are_kept_and_identifiers_are_not():
    names = [f"id{number}" for number in range(20_000)]
    schema, table = learn_schema(pl.DataFrame({"shop": names[:10_000] * 2, "id": names}))
    assert (len(schema.levels(0)), schema.levels(1)) == (10_000, ())
    assert len(np.unique(table.column(0))) == 10_000
    assert np.isnan(table.column(1)).all()
    assert schema.is_categorical.all()
    assert len(learnt(pl.DataFrame({"c": ["a", "a", *names[:32]]})).levels(0)) == 33
    assert learnt(pl.DataFrame({"c": ["a", "a", *names[:33]]})).levels(0) == ("a",)


def test_too_many_levels_are_refused(monkeypatch):
    monkeypatch.setattr(categories, "MAX_LEVELS", 2)
    with pytest.raises(ValueError, match="3 categories in column 'c'"):
        learn_schema(pl.DataFrame({"c": ["a", "b", "c"]}))


COUNTS = [str(number) for number in range(100)]


@pytest.mark.parametrize(
    ("values", "odd"),
    [
        ([*COUNTS, " "], " "),
        ([*COUNTS, *["unknown"] * 200], "unknown"),
        ([*COUNTS, "1O", "12kg"], "12kg"),
        ([*COUNTS, *(f"1,{number:03}" for number in range(500))], "1,000"),
        ([f"{number},5" for number in range(50)], "0,5"),
        (["1", "2", "1", ""], ""),
        (["0", "1", "N/A", "N/A"], "N/A"),
        (["10", "20", "oops", "30"], "oops"),
        (["1.5", "2.5", "3.5", "<0.1", "<0.1"], "<0.1"),
        ([1.5, 2, None, "?"], "?"),
    ],
)
def test_numbers_spoilt_by_odd_cells_are_refused(values, odd):
    X = pd.DataFrame({"size": values})
    with pytest.raises(ValueError, match=r"column 'size' look like numbers.*categorical_features") as error:
        learn_schema(X)
    assert repr(odd) in str(error.value)
    with pytest.raises(ValueError, match="column 0 look like numbers"):
        learn_schema(X.to_numpy())
    assert learnt(X, ["size"]).is_categorical.all()
    assert learnt(X.astype("category")).is_categorical.all()


@pytest.mark.parametrize(
    "values",
    [
        ["90210", "10001", "60601"],
        ["02134", "10001", "60601", ""],
        COUNTS,
        ["1", "2", "3", "5+"],
        ["1", "2", "3", "more", "more"],
        [*COUNTS, *(f"A/{number}" for number in range(30))],
        [*COUNTS, "207a", "c118"],
        ["yes", "no", ""],
        ["1_1", "1_2", "11"],
    ],
)
def test_codes_and_grades_are_categories(values):
    assert learnt(pl.DataFrame({"c": values * 2})).levels(0) == tuple(sorted(set(values)))
    assert learnt(pl.DataFrame({"c": values})).is_categorical.all()


def test_numbers_written_as_text_are_numbers(frame):
    schema, table = learn_schema(frame({"x": ["1.5", "-2", None, "1e3"]}))
    assert schema.is_categorical is None
    assert_array_equal(cells(table).ravel(), [1.5, -2, nan, 1000])


@pytest.mark.parametrize("dtype", [None, object, str, bytes, np.dtypes.StringDType()])
def test_arrays_with_text_are_read_column_by_column(dtype):
    rows = [[1.5, "b", 10], [nan, "a", 9]]
    X = rows if dtype is None else np.array(rows, dtype)
    schema, table = learn_schema(X)
    assert schema.is_categorical.tolist() == [False, True, False]
    assert_array_equal(cells(table), [[1.5, 1, 10], [nan, 0, 9]])
    assert_array_equal(read(schema, X), cells(table))


def test_equal_instants_are_equal_floats():
    ticks = np.random.default_rng(0).integers(-(2 * 10**12), 4 * 10**12, 50)
    moments = pd.Series(ticks.astype("M8[ms]"))
    zoned = moments.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")
    epoch = datetime(1970, 1, 1, tzinfo=UTC).astimezone(timezone(timedelta(hours=-7)))
    objects = pd.Series([epoch + timedelta(milliseconds=int(tick)) for tick in ticks], dtype=object)
    schema, table = learn_schema(pd.DataFrame({"t": moments}))
    np.testing.assert_allclose(table.column(0), ticks / 1000, rtol=1e-15)
    for column in moments.dt.as_unit("ns"), zoned.dt.as_unit("us"), zoned.astype(object), objects:
        X = pd.DataFrame({"t": column})
        for same in X, pl.from_pandas(X), pa.table(X):
            assert_array_equal(read(schema, same), cells(table))
    for months in (
        np.array([["1970-02"]], ">M8[M]"),
        pd.DataFrame(pd.period_range("1970-02", periods=1, freq="M")),
    ):
        assert learn_schema(months)[1].column(0) == 31 * 86400


@pytest.mark.parametrize("repeats", [1, 20])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("price", "cheap"),
        ("price", date(2020, 1, 1)),
        ("city", 1),
        ("city", True),
        ("day", 20200101),
        ("day", "2020-01-01"),
        ("wait", date(2020, 1, 1)),
    ],
)
def test_another_type_at_prediction_is_refused(frame, name, value, repeats):
    schema = learnt(frame({name: SHOP[name]}))
    with pytest.raises(ValueError, match=f"column '{name}'.*at fit"):
        read(schema, frame({name: [value] * repeats}))


def test_a_column_that_was_empty_takes_anything():
    schema = learnt(pd.DataFrame({"note": [None, None]}))
    assert np.isnan(read(schema, pd.DataFrame({"note": ["late"]}))).all()


@pytest.mark.parametrize("choice", [[1], ["b"], [False, True], np.array([1]), pd.Index(["b"]), ("b",)])
def test_categories_can_be_chosen(choice):
    schema, table = learn_schema(pd.DataFrame({"a": pd.Categorical([30, 5]), "b": [9.0, -1.0]}), choice)
    assert schema.is_categorical.tolist() == [False, True]
    assert_array_equal(cells(table), [[30, 1], [5, 0]])


@pytest.mark.parametrize("choice", [[2], [-1], ["c"], [True], [0.5], [0, "a"], "a", 1, [[0]]])
def test_a_bad_choice_of_categories_is_refused(choice):
    with pytest.raises(ValueError, match="categorical_features"):
        learn_schema(pd.DataFrame({"a": [1], "b": [2]}), choice)


@pytest.mark.parametrize("choice", [None, [], ["price"]])
def test_text_that_is_not_chosen_is_refused(frame, choice):
    with pytest.raises(ValueError, match="column 'city' holds the text 'Bern', 'Oslo'"):
        learn_schema(frame(SHOP), choice)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("bac", "same order as they were in fit.\n- b is where a was\n- a is where b was\n"),
        ("ac", "now missing:\n- b\n"),
        ("abcd", "unseen at fit time:\n- d\n"),
        ("abcc", "repeated:\n- c\n"),
    ],
)
def test_other_columns_are_refused_by_name(names, message):
    schema = learnt(pd.DataFrame(np.eye(3), columns=list("abc")))
    with pytest.raises(ValueError, match=message):
        read(schema, pd.DataFrame(np.eye(len(names)), columns=list(names)))


@pytest.mark.filterwarnings("error")
def test_names_on_one_side_only_warn_unless_unnamed():
    array, named = np.eye(2), pl.DataFrame({"a": [1, 0], "b": [0, 1]})
    with pytest.warns(UserWarning, match="does not have valid feature names, but Model was fitted with "):
        read(learnt(named), array)
    with pytest.warns(UserWarning, match="X has feature names, but Model was fitted without"):
        read(learnt(array), named)
    for X in array, named:
        assert_array_equal(read(learnt(named).unnamed(), X), array)
    assert learnt(pd.DataFrame(array)).names is None
    with pytest.raises(ValueError, match="X has 3 features, but Model is expecting 2 features as input"):
        read(learnt(array), np.eye(3))


def test_a_selection_is_the_schema_of_those_columns():
    X = pd.DataFrame(SHOP)
    for columns in [5, 2, 0], [-7], np.arange(9) % 2 == 0:
        assert learnt(X).select(columns) == learnt(X.iloc[:, columns])


def test_a_schema_is_small_plain_data():
    schema = learnt(pd.DataFrame(SHOP), ["city", "count", "cost", "day", "open"])
    assert pickle.loads(pickle.dumps(schema)) == schema
    assert json.loads(json.dumps(dataclasses.asdict(schema)))["categories"]["2"] == ["Bern", "Oslo"]
    wide = sparse.csr_array((2, 1_000_000))
    schema = learnt(wide)
    assert schema.read(wide, "Model").is_sparse
    assert len(pickle.dumps(schema)) < 200


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8", "i8", "?"])
def test_numbers_are_not_copied(dtype):
    X = np.ones((2**20, 6), dtype)[:, ::2]
    X.flags.writeable = False
    apart = pd.DataFrame(dict(enumerate(X.T)), copy=False)
    for source in X, pd.DataFrame(X, copy=False), apart:
        schema, table = learn_schema(source)
        assert np.may_share_memory(table.column(1), X)
        assert np.may_share_memory(schema.read(source, "Model").column(1), X)


def test_unusual_buffers_read_as_plain_arrays(tmp_path):
    class Wrapped:
        def __array__(self, dtype=None, copy=None):
            return X

    X = np.array([[0.1, 5], [np.nextafter(0.1, 1), 3], [-np.inf, 5]])
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for same in X.astype(">f8"), np.asfortranarray(X), X.view(np.matrix), mapped, X.tolist(), Wrapped():
        assert_array_equal(cells(learn_schema(same)[1]), X)
        assert_array_equal(read(learnt(X), same), X)
        assert_array_equal(learn_schema(same, [1])[1].column(1), [1, 0, 1])


@pytest.mark.parametrize("dtype", ["i8", "f4", "U1", "O", "M8[s]"])
def test_masked_cells_are_missing(dtype):
    X = np.ma.array(np.array([[1, 2], [3, 4]]).astype(dtype), mask=[[0, 1], [0, 0]])
    schema, table = learn_schema(X)
    assert_array_equal(cells(table), [[1, nan], [3, 4]])
    assert_array_equal(read(schema, X), cells(table))
    assert X.data[0, 1] == np.array(2).astype(dtype)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr", "pandas"])
def test_sparse_stays_sparse(layout):
    dense = np.array([[0, 1.5], [2, 0]])
    if layout == "pandas":
        X = pd.DataFrame(dense).astype(pd.SparseDtype(float, 0))
    else:
        X = sparse.csr_array(dense).asformat(layout)
        with pytest.raises(ValueError, match="sparse matrix cannot hold categories"):
            learn_schema(X, [0])
    table = learn_schema(X)[1]
    assert table.is_sparse
    assert_array_equal(cells(table), dense)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.ones(3), ValueError, "Reshape your data"),
        (pl.Series([1, 2]), ValueError, "Reshape your data"),
        (None, ValueError, "it is a NoneType"),
        (np.ones((2, 2, 2)), ValueError, "3D array"),
        (np.ones((0, 3)), ValueError, r"0 sample\(s\)"),
        (
            np.ones((12, 0)),
            ValueError,
            r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required.",
        ),
        (np.ones((2, 2), complex), ValueError, "Complex data not supported"),
        (pd.DataFrame({"z": [1j]}), ValueError, "Complex data not supported: column 'z'"),
        (np.array([[{}, 1]], object), TypeError, "argument must be .* string.* number.*column 0"),
        (pd.DataFrame({"z": [object()]}), TypeError, "column 'z' holds <object"),
        (pl.DataFrame({"z": [[1]]}), TypeError, "column 'z' holds a collection"),
        (pa.table({"z": [[1]]}), TypeError, "column 'z' holds a collection"),
        (pd.DataFrame({"z": [1, date(2020, 1, 1)]}), ValueError, "mixes dates and numbers in column 'z'"),
        (pd.DataFrame({"z": [1], 0: [1]}), TypeError, "only supported if all are strings"),
        (pd.DataFrame([[1, 2]], columns=["z", "z"]), ValueError, "several columns named 'z'"),
        (pl.LazyFrame({"z": [1]}), TypeError, "Collect it"),
    ],
)
def test_what_is_no_table_is_refused(X, error, message):
    with pytest.raises(error, match=message):
        learn_schema(X)


def test_polars_needs_neither_pandas_nor_arrow():
    script = """
import sys
sys.modules["pandas"] = sys.modules["pyarrow"] = None
from weald.data.schema import learn_schema
assert "polars" not in sys.modules
import polars as pl
X = pl.DataFrame({"a": ["x", None] * 10, "b": [True, None] * 10}).with_columns(c=pl.date(2020, 1, 1))
print(learn_schema(X)[0].read(X, "Model").n_levels)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[1 0 0]"
