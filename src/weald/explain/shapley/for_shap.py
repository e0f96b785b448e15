"""A table as the shap package's plots want it: numbers to place and colour by, and words to print."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from weald.data.containers import unwrap
from weald.data.values import read_distinct, read_vector
from weald.estimators.base import TableLike
from weald.runtime.arrays import FloatMatrix, Floats


def numbers_and_words(X: TableLike) -> tuple[FloatMatrix, NDArray[np.object_] | None]:
    """A category's number is its level's place. The words keep number cells, and are None if all are such."""
    cells, labels = unwrap(X.toarray() if sparse.issparse(X) else X)
    if labels is None and cells.dtype.kind in "fiub":
        return np.asarray(cells, np.float64), None
    columns = cells.T if labels is None else (cells[label] for label in labels)
    numbers, words = zip(*map(_read_column, columns), strict=True)
    if all(each is None for each in words):
        return np.column_stack(numbers), None
    printed = [plain if spelt is None else spelt for plain, spelt in zip(numbers, words, strict=True)]
    return np.column_stack(numbers), np.array(printed, object).T


def _read_column(column: Any) -> tuple[Floats, list[str] | None]:
    if (vector := read_vector(column)) is not None:
        words = None if "numbers" in vector.kinds else [str(cell) for cell in column]
        return vector.cells.astype(np.float64), words
    values, positions, _ = read_distinct(column, "A column of X", any_object=True)
    levels = np.array(["missing" if value is None else str(value) for value in values])
    return np.unique(levels, return_inverse=True)[1][positions].astype(np.float64), levels[positions].tolist()
