"""The answers: labels or numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from weald.cli.options import Spelling
from weald.cli.reading.columns import Kind, Typed, as_categories, read_column
from weald.cli.reading.sheet import Column, tidy
from weald.cli.terminal import counted, note
from weald.data.values import quote

_MOST_NUMBERED_CLASSES = 10
_LARGEST_EXACT = 2**53


def learn_target(
    column: Column, spelling: Spelling, kind: Kind | None, task: str | None
) -> tuple[NDArray[Any], str]:
    """The answers, and the task. Text and truths are labels, and so are a few whole numbers that recur."""
    typed = read_column(column, spelling, "numbers" if task == "regression" else kind)
    if typed.kind in ("dates", "durations") and task is None:
        raise ValueError(f"The target, {column}, holds {typed.kind}. Convert them to numbers.")
    _refuse_missing(typed, column)
    if len(values := typed.cells.unique()) < 2:
        raise ValueError(f"The target, {column}, is {values[0].as_py()!r} in every row. It must vary.")
    if typed.kind != "numbers":
        return _text_labels(column, is_chosen=task is not None), "classification"
    numbers = _as_floats(typed)
    are_whole = bool((np.abs(numbers) < _LARGEST_EXACT).all() and (numbers % 1 == 0).all())
    are_few = len(values) <= max(min(_MOST_NUMBERED_CLASSES, len(numbers) // 2), 2)
    if task == "regression" or (task is None and not (are_whole and are_few)):
        return numbers, "regression"
    if pa.types.is_boolean(typed.cells.type):
        return numbers.astype(bool), "classification"
    return numbers.astype(np.int64) if are_whole else _text_labels(column, is_chosen=True), "classification"


def read_target(column: Column, spelling: Spelling, classes: NDArray[Any] | None) -> NDArray[Any]:
    """The answers as a fitted model gives them: like its `classes`, or as numbers if it has none."""
    are_text = classes is not None and isinstance(classes.tolist()[0], str)
    typed = read_column(column, spelling, "categories" if are_text else "numbers")
    _refuse_missing(typed, column)
    if classes is None:
        return _as_floats(typed)
    known = {tidy(label) if are_text else label: label for label in classes.tolist()}
    coded = typed.cells if are_text else pa.array(_as_floats(typed)).dictionary_encode()
    found = coded.dictionary.to_pylist()
    if known.keys().isdisjoint(found):
        raise ValueError(f"The labels in {column} are {quote(found)}, but the model predicts {quote(known)}.")
    return np.array([known.get(label, label) for label in found])[coded.indices.to_numpy()]


def _as_floats(typed: Typed) -> NDArray[np.float64]:
    return typed.cells.cast(pa.float64(), safe=False).to_numpy()


def _text_labels(column: Column, *, is_chosen: bool) -> NDArray[np.object_]:
    coded = as_categories(column)
    labels = coded.dictionary.to_pylist()
    if not is_chosen and len(labels) > max(len(coded) // 2, 2 * _MOST_NUMBERED_CLASSES):
        raise ValueError(
            f"The target, {column}, has {len(labels):,} different texts in {len(coded):,} rows, such as "
            f"{labels[0]!r}. If those are its classes, pass --task classification."
        )
    if marks := [label for label in labels if label.lower() in ("na", "n/a", "nan", "null", "#n/a", "?")]:
        note(f"{quote(marks)} in {column} counts as a class. If it means no answer, remove those rows.")
    return np.array(labels, object)[coded.indices.to_numpy()]


def _refuse_missing(typed: Typed, column: Column) -> None:
    is_missing = pc.is_null(typed.cells, nan_is_null=True)
    if pa.types.is_floating(typed.cells.type):
        is_missing = pc.or_kleene(is_missing, pc.is_inf(typed.cells))
    if n_missing := pc.sum(is_missing).as_py():
        raise ValueError(
            f"The target, {column}, is missing or infinite in {counted(n_missing, 'row')}, first in data row "
            f"{pc.index(is_missing, True).as_py() + 1:,}. Fill in the answers, or remove those rows."
        )
