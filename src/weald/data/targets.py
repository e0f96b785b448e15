"""Labels, numeric targets and weights, checked."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from weald.data.containers import NUMBER_KINDS, Column, as_vector, columns_of, is_series, unwrap
from weald.data.values import distinct_objects, is_missing, parse_numbers, quote, read_distinct, read_vector

MAX_CLASSES = 2**16 - 1


class Labels(NamedTuple):
    """Row `i` has the label `classes[output][codes[i, output]]`. Classes are sorted."""

    codes: NDArray[np.int32]
    classes: list[NDArray[Any]]


def read_labels(y: Any, n_rows: int, *, multi_output: bool, warn_column_vector: bool = True) -> Labels:
    outputs = _outputs(y, n_rows, multi_output, warn_column_vector)
    labels = Labels(np.empty((n_rows, len(outputs)), np.int32), [])
    for output, column in enumerate(outputs):
        classes, labels.codes[:, output] = _classes_and_codes(column)
        labels.classes.append(classes)
    return labels


def encode_labels(y: Any, n_rows: int, classes: Sequence[NDArray[Any]]) -> NDArray[np.int32]:
    """The codes of further labels among the classes of an earlier fit."""
    codes, found = read_labels(y, n_rows, multi_output=True)
    if len(found) != len(classes):
        raise ValueError(f"y has {len(found)} outputs, but the model was fitted on {len(classes)}.")
    for output, (present, known) in enumerate(zip(found, classes, strict=True)):
        code_of = {label: code for code, label in enumerate(known.tolist())}
        if unknown := [label for label in present.tolist() if label not in code_of]:
            raise ValueError(
                f"y holds the labels {quote(unknown)}, which are not among the classes {quote(code_of, 20)}."
            )
        codes[:, output] = np.array([code_of[label] for label in present.tolist()])[codes[:, output]]
    return codes


def read_numbers(
    y: Any, n_rows: int, *, multi_output: bool, warn_column_vector: bool = True
) -> NDArray[np.float64]:
    outputs = _outputs(y, n_rows, multi_output, warn_column_vector)
    numbers = np.empty((n_rows, len(outputs)))
    for output, column in enumerate(outputs):
        numbers[:, output] = _finite(column, "y", "To predict labels, use a classifier.")
    return numbers


def read_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64] | None:
    """A weight per row, in a new array that the caller may change."""
    if sample_weight is None:
        return None
    column = sample_weight if is_series(sample_weight) else unwrap(sample_weight)[0]
    shape = (len(column),) if is_series(column) else column.shape
    if shape not in ((), (n_rows,)):
        raise ValueError(
            f"sample_weight has shape {shape}, but must be one number or have shape ({n_rows},)."
        )
    weights = np.empty(n_rows)
    weights[:] = _finite(column if shape else column.reshape(1), "sample_weight", "Give one number per row.")
    if weights.min() < 0:
        row = weights.argmin()
        raise ValueError(
            f"Negative values in sample_weight are not allowed, but row {row} has {weights[row]}."
        )
    return checked_weights(weights, "sample_weight")


def checked_weights(weights: NDArray[np.float64], name: str) -> NDArray[np.float64]:
    if weights.max() > 1e290:
        raise ValueError(f"{name} reaches {weights.max()}, and sums overflow above 1e290. Scale it down.")
    if not weights.any():
        raise ValueError(f"Every {name} is zero. At least one row needs a weight above zero.")
    return weights


def class_weights(
    class_weight: Any, labels: Labels, sample_weight: NDArray[np.float64] | None = None
) -> NDArray[np.float64] | None:
    """Each row's class weight, multiplied over the outputs. `sample_weight` only counts the classes."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and class_weight == "balanced":
        return balanced_weights(labels, sample_weight)
    n_rows, n_outputs = labels.codes.shape
    tables = class_weight if isinstance(class_weight, list | tuple) else [class_weight]
    if len(tables) != n_outputs or not all(isinstance(table, Mapping) for table in tables):
        form = "a dict" if n_outputs == 1 else f"a list of {n_outputs} dicts, one per output"
        raise ValueError(f"class_weight must be None, 'balanced' or {form}, not {class_weight!r}.")
    weights = np.ones(n_rows)
    for table, codes, classes in zip(tables, labels.codes.T, labels.classes, strict=True):
        weights *= _listed(table, classes)[codes]
    if not (weights if sample_weight is None else weights[sample_weight > 0]).any():
        raise ValueError(f"class_weight={class_weight!r} leaves every row with a weight of zero.")
    return weights


def balanced_weights(labels: Labels, sample_weight: NDArray[Any] | None) -> NDArray[np.float64]:
    """The factor for each row that gives every class the same total, multiplied over the outputs."""
    weights = np.ones(len(labels.codes))
    for codes in labels.codes.T:
        totals = np.bincount(codes, sample_weight)
        # A class without weight is absent, as its rows are.
        share = totals.sum() / np.count_nonzero(totals)
        weights *= np.divide(share, totals, out=np.zeros(len(totals)), where=totals > 0)[codes]
    return weights


def _listed(weight_of: Mapping[Any, float], classes: NDArray[Any]) -> NDArray[np.float64]:
    labels = classes.tolist()
    # A fold may lack a listed class, and a class may go unlisted, but both at once suggest a misspelling.
    if (unlisted := [label for label in labels if label not in weight_of]) and set(weight_of) - set(labels):
        raise ValueError(
            f"The classes, [{quote(unlisted)}], are not in class_weight, whose keys are {quote(weight_of)}."
        )
    weights = np.array([weight_of.get(label, 1.0) for label in labels])
    if weights.dtype.kind not in NUMBER_KINDS or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must hold finite numbers, none negative, not {weight_of!r}.")
    return weights


def _outputs(y: Any, n_rows: int, multi_output: bool, warn_column_vector: bool) -> list[Column]:
    """The columns of y."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise ValueError("A sparse y is not supported. Make it dense with y.toarray().")
    cells = y if is_series(y) else unwrap(y)[0]
    shape = (len(y),) if is_series(y) else cells.shape
    if len(shape) not in (1, 2) or shape[1:] == (0,) or not (multi_output or shape[1:] in ((), (1,))):
        wanted = "a 1d array or a table with a column per output" if multi_output else "a 1d array"
        raise ValueError(f"y should be {wanted}, but its shape is {shape}.")
    if shape[0] != n_rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: [{n_rows}, {shape[0]}].")
    if shape[1:] == (1,) and warn_column_vector:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Flatten it with ravel().",
            DataConversionWarning,
            stacklevel=4,
        )
    return [cells] if len(shape) == 1 else columns_of(cells)


def _classes_and_codes(column: Column) -> tuple[NDArray[Any], NDArray[np.integer]]:
    vector = as_vector(column)
    is_numeric = vector is not None and vector.dtype.kind in NUMBER_KINDS
    classes, codes = distinct_objects(vector if is_numeric else column, "y")
    if isinstance(classes, list):
        _refuse("NaN, None or another missing value", np.array(list(map(is_missing, classes))), codes)
        classes, codes = _sort_objects(classes, codes)
    if classes.dtype.kind in "fMm":
        _refuse("NaN", np.isnan(classes), codes)
    if classes.dtype.kind == "f":
        _refuse("infinity", np.isinf(classes), codes)
        if len(fractions := classes[classes != np.floor(classes)]):
            raise ValueError(
                f"Unknown label type: continuous. y holds {quote(fractions[:3].tolist())}, but a classifier "
                "takes whole numbers or text as labels. To predict a quantity, use a regressor."
            )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes):,} classes, and weald takes at most {MAX_CLASSES:,}. "
            "To predict a quantity, use a regressor."
        )
    return classes, codes


def _sort_objects(labels: list[Any], codes: NDArray[np.integer]) -> tuple[NDArray[Any], NDArray[np.integer]]:
    if any(isinstance(label, complex) for label in labels):
        raise ValueError(f"Complex data not supported: y holds {quote(labels)}.")
    try:
        order = sorted(range(len(labels)), key=labels.__getitem__)
    except TypeError as error:
        raise ValueError(f"Unknown label type: y mixes types, in {quote(labels)}. Use one.") from error
    # Numbers get a number dtype, without which scikit-learn's metrics refuse the predictions.
    if all(isinstance(label, Real | Decimal | np.bool_) for label in labels):
        classes = np.array([float(label) if isinstance(label, Decimal) else label for label in labels])
    else:
        classes = np.fromiter(labels, object)
    return classes[order], np.argsort(order)[codes]


def _finite(column: Column, name: str, advice: str) -> NDArray[Any]:
    numbers, kinds = read_vector(column) or parse_numbers(read_distinct(column, name), name, advice)
    if other := kinds - {"numbers"}:
        raise ValueError(f"{name} holds {min(other)}. Convert them to numbers in a unit of your choice.")
    if not np.isfinite(numbers).all():
        _refuse("NaN", np.isnan(numbers), name=name)
        _refuse("infinity", np.isinf(numbers), name=name)
    return numbers


def _refuse(what: str, is_bad: NDArray[np.bool_], codes: Any = slice(None), name: str = "y") -> None:
    if is_bad.any():
        rows = np.flatnonzero(is_bad[codes])
        raise ValueError(
            f"Input {name} contains {what}, in {len(rows):,} row(s), first in row {rows[0]}. "
            "Drop those rows or fill them in."
        )
