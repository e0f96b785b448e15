"""Labels, numeric targets and weights go in as they are."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight

from weald.data.targets import class_weights, encode_labels, read_labels, read_numbers, read_weights

CONTAINERS = {
    "list": list,
    "array": np.array,
    "objects": lambda values: np.array(values, object),
    "pandas": lambda values: pd.Series(values, index=range(len(values), 0, -1)),
    "pandas nullable": lambda values: pd.Series(values).convert_dtypes(),
    "pandas array": pd.array,
    "pandas category": lambda values: pd.Series(values, dtype="category"),
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow in chunks": lambda values: pa.chunked_array([pa.array(values)[:1], pa.array(values)[1:]]),
}


@pytest.fixture(params=CONTAINERS.values(), ids=CONTAINERS)
def container(request):
    return request.param


def labels_of(y):
    return read_labels(y, len(y), multi_output=True)


@pytest.mark.parametrize(
    "values", [["b", "a", "c", "b"], [True, False, True], [1, -1, 1], [3, 1, 3, 1], [2**60 + 1, 2**60]]
)
def test_labels_come_back_as_given(container, values):
    codes, (classes,) = labels_of(container(values))
    assert (codes.dtype, codes.flags.c_contiguous) == (np.int32, True)
    assert classes.tolist() == sorted(set(values))
    assert repr(classes[codes[:, 0]].tolist()) == repr(values)


@pytest.mark.parametrize("dtype", ["u1", "i1", ">i4", "u8", "f4", "U3", "S3", "M8[D]"])
def test_labels_match_numpy(dtype):
    y = np.random.default_rng(0).integers(0, 128, 300).astype(dtype)
    codes, (classes,) = labels_of(y)
    assert classes.dtype.kind == y.dtype.kind
    assert_array_equal(classes, np.unique(y))
    assert_array_equal(classes[codes[:, 0]], y)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_each_output_has_its_own_classes(frame):
    y = frame({"a": ["x", "y", "x"], "b": [7, 7, 2]})
    codes, classes = labels_of(y)
    assert codes.tolist() == [[0, 1], [1, 1], [0, 0]]
    assert [each.tolist() for each in classes] == [["x", "y"], [2, 7]]
    assert encode_labels([["y", 2.0]], 1, classes).tolist() == [[1, 0]]


@pytest.mark.parametrize("values", [["a", None, "b"], [1, None, 2], [1.0, np.nan, 2.0], [True, None, False]])
def test_missing_labels_are_refused(container, values):
    with pytest.raises(ValueError, match=r"y contains NaN.*first in row 1"):
        labels_of(container(values))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.5, 1], "Unknown label type: continuous"),
        (np.array([0.5, 1], object), "Unknown label type: continuous"),
        ([Decimal("0.5"), Decimal(1)], "Unknown label type: continuous"),
        ([1, np.inf], "infinity"),
        (["a", np.nan], "NaN"),
        (np.ma.array([1, 2], mask=[0, 1]), "NaN"),
        (["a", 1], "mixes types"),
        ([1j, 2], "Complex data not supported"),
        (np.arange(65_536), "65,536 classes"),
    ],
)
def test_what_is_no_label_is_refused(y, message):
    with pytest.raises(ValueError, match=message):
        labels_of(y)


@pytest.mark.parametrize("reader", [read_labels, read_numbers])
def test_the_shape_of_y_is_checked(reader):
    for y, message in [
        (None, "requires y to be passed, but the target y is None"),
        (sparse.eye(3), "sparse y"),
        ([1, 2], r"inconsistent numbers of samples: \[3, 2\]"),
        (np.eye(3), "y should be a 1d array"),
        ("label", "y should be a 1d array"),
    ]:
        with pytest.raises(ValueError, match=message):
            reader(y, 3, multi_output=False)
    with pytest.warns(DataConversionWarning, match="A column-vector y was passed") as caught:
        reader([[1], [2]], 2, multi_output=False)
        reader([[1], [2]], 2, multi_output=True, warn_column_vector=False)
    assert len(caught) == 1


def test_later_labels_are_encoded_by_value(container):
    classes = labels_of(["a", "b", "c"]).classes
    assert encode_labels(container(["c", "b"]), 2, classes).tolist() == [[2], [1]]
    with pytest.raises(ValueError, match="labels 'd', which are not among the classes 'a', 'b', 'c'"):
        encode_labels(container(["c", "d"]), 2, classes)
    with pytest.raises(ValueError, match="2 outputs"):
        encode_labels([["a", "b"]], 1, classes)


def test_numeric_targets_keep_their_precision(container):
    numbers = read_numbers(container([0.1, 1e-300]), 2, multi_output=False)
    assert numbers.tolist() == [[0.1], [1e-300]]
    for value, message in (None, "NaN"), (np.nan, "NaN"), (np.inf, "infinity"):
        with pytest.raises(ValueError, match=f"y contains {message}"):
            read_numbers(container([0.5, value]), 2, multi_output=False)
    for values, message in (["a", "b"], "y holds the text 'a'"), ([date(2020, 1, 1)] * 2, "y holds dates"):
        with pytest.raises(ValueError, match=message):
            read_numbers(container(values), 2, multi_output=False)


def test_weights_are_a_new_vector(container):
    given = container([0.5, 0.0])
    weights = read_weights(given, 2)
    assert weights.tolist() == [0.5, 0]
    weights += 1
    assert read_weights(given, 2).tolist() == [0.5, 0]
    assert read_weights(3, 2).tolist() == [3, 3]
    assert read_weights(None, 2) is None


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "Negative values"),
        ([1, np.nan], "contains NaN"),
        (np.inf, "contains infinity"),
        ([0, 0], "weight is zero"),
        ([1], r"shape \(1,\)"),
        (np.ones((2, 1)), r"shape \(2, 1\)"),
        ("balanced", "the text 'balanced'"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        read_weights(weights, 2)


def test_class_weights_match_scikit_learn():
    rng = np.random.default_rng(0)
    y, weights = rng.integers(1, 4, (60, 2)), rng.random(60)
    for target, class_weight in [
        (y, "balanced"),
        (y, [{1: 2}, {2: 0.5, 3: 0}]),
        (y[:, 0], {1: 3.0}),
        (y[:, 0], {1: 1, 2: 2, 3: 3, 4: 4}),
    ]:
        assert_allclose(
            class_weights(class_weight, labels_of(target)), compute_sample_weight(class_weight, target)
        )
    by_class = compute_class_weight("balanced", classes=np.arange(1, 4), y=y[:, 0], sample_weight=weights)
    assert_allclose(class_weights("balanced", labels_of(y[:, 0]), weights), by_class[y[:, 0] - 1])
    assert class_weights(None, labels_of(y)) is None


def test_a_class_without_weight_is_absent_from_the_balance():
    weights = class_weights("balanced", labels_of(["a", "a", "b", "c"]), np.array([1.0, 1, 1, 0]))
    assert weights.tolist() == [0.75, 0.75, 1.5, 0]


@pytest.mark.parametrize(
    "class_weight", ["even", [{}, {}], {"A": 2}, {"a": -1}, {"a": np.nan}, {"a": "2"}, {"a": 0, "b": 0}]
)
def test_bad_class_weights_are_refused(class_weight):
    with pytest.raises(ValueError, match="class_weight"):
        class_weights(class_weight, labels_of(["a", "b"]))
