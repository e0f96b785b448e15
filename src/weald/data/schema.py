"""What a model remembers of its training table, so that it reads every later table the same way."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from weald.data.categories import chosen_columns, encode, learn_levels, text_is_category
from weald.data.containers import (
    NUMBER_KINDS,
    Cells,
    Column,
    as_matrix,
    columns_of,
    has_category_dtype,
    rows_of,
    unwrap,
)
from weald.data.table import Table
from weald.data.values import (
    PLAIN_NUMBERS,
    Distinct,
    Numbers,
    Value,
    parse_numbers,
    quote,
    read_distinct,
    read_vector,
)

FEW_ROWS = 16
NUMBERS = ("numbers",)


@dataclass(frozen=True)
class Schema:
    """The columns of a table. Those of plain numbers take no space."""

    n_columns: int
    column_names: tuple[str, ...] | None = None
    kinds: dict[int, tuple[str, ...]] = field(default_factory=dict)  # What a column holds, if not numbers.
    categories: dict[int, tuple[Value, ...]] = field(default_factory=dict)
    checks_names: bool = True

    @cached_property
    def names(self) -> NDArray[np.object_] | None:
        return None if self.column_names is None else np.array(self.column_names, object)

    @cached_property
    def is_categorical(self) -> NDArray[np.bool_] | None:
        return self._n_levels > 0 if self.categories else None

    def levels(self, column: int) -> tuple[Value, ...]:
        """A category column's values in the order of their codes. A number column has none."""
        return self.categories.get(column, ())

    def select(self, columns: ArrayLike) -> Schema:
        """The schema of `X[:, columns]`."""
        picked = np.asarray(columns)
        indices = (np.flatnonzero(picked) if picked.dtype == bool else picked % self.n_columns).tolist()
        return replace(
            self,
            n_columns=len(indices),
            column_names=self.column_names and tuple(self.column_names[old] for old in indices),
            kinds={new: self.kinds[old] for new, old in enumerate(indices) if old in self.kinds},
            categories={new: self.levels(old) for new, old in enumerate(indices) if old in self.categories},
        )

    def unnamed(self) -> Schema:
        """The same columns, taken by position from arrays and frames alike, without a warning."""
        return self._unnamed if self.checks_names else self

    @cached_property
    def _unnamed(self) -> Schema:
        return replace(self, column_names=None, checks_names=False)

    def is_ready(self, X: Any) -> bool:
        """Whether X is a matrix of numbers that `read` would take as it is."""
        return (
            type(X) is np.ndarray
            and X.shape[1:] == self._plain_row_shape
            and X.dtype.kind in NUMBER_KINDS
            and len(X) > 0
        )

    def read(self, X: Any, owner: str) -> Table:
        """Check X against the training table and encode it alike. `owner` names the estimator in messages."""
        if self.is_ready(X):
            return Table(X, self._n_levels)
        cells, names = open_table(X)
        if self.checks_names and names != self.column_names:
            report_names(names, self.column_names, owner)
        if cells.shape[1] != self.n_columns:
            raise ValueError(
                f"X has {cells.shape[1]} features, but {owner} is expecting {self.n_columns} features "
                "as input."
            )
        if (matrix := self._read_few_rows(cells)) is not None:
            return Table(matrix, self._n_levels)
        if not (self.kinds or self.categories) and (matrix := as_matrix(cells)) is not None:
            return Table(matrix, self._n_levels)
        columns = enumerate(_dense_columns(cells))
        return Table([self._read_column(index, column, names) for index, column in columns], self._n_levels)

    def _read_few_rows(self, cells: Cells) -> NDArray[np.float64] | None:
        """Read a few rows cell by cell, which beats any work per column. None if a cell needs more care."""
        if cells.shape[0] > FEW_ROWS or self._has_times or sparse.issparse(cells):
            return None
        if isinstance(cells, np.ndarray) and (cells.dtype.kind in "Mm" or not self.categories):
            return None
        rows = [list(row) for row in rows_of(cells)]
        for row in rows:
            for index, code_of in self._codes.items():
                cell = row[index]
                is_text = type(cell) is str and "text" in self.kinds.get(index, NUMBERS)
                is_number = type(cell) in (int, float) and (cell in code_of or cell != cell)
                if not (is_text or is_number or cell is None):
                    return None
                row[index] = code_of.get(cell)
            if not PLAIN_NUMBERS.issuperset(map(type, row)):
                return None
        return np.array(rows, np.float64)

    def _read_column(self, index: int, column: Column, names: tuple[str, ...] | None) -> NDArray[Any]:
        name, expected = _describe(index, names or self.column_names), self.kinds.get(index, NUMBERS)
        advice = "Convert it to the type that it had at fit."
        if index in self.categories:
            found = read_distinct(column, name, any_object=True)
            cells = encode(found.as_text() if "text" in expected else found, self._codes[index])
            kinds = found.kinds
        else:
            cells, kinds = _read_numbers(column, name, advice)
        # A column without values, at fit or now, has no type to speak of.
        if (
            expected
            and not kinds.issubset(expected)
            and (index in self.categories or not np.isnan(cells).all())
        ):
            raise ValueError(
                f"At fit {name} held {_join(expected)}, but now it holds {_join(kinds)}. {advice}"
            )
        return cells

    @cached_property
    def _n_levels(self) -> NDArray[np.int64]:
        n_levels = np.zeros(self.n_columns, np.int64)
        # A category column is still one when no level is left.
        n_levels[list(self.categories)] = [max(len(levels), 1) for levels in self.categories.values()]
        return n_levels

    @cached_property
    def _codes(self) -> dict[int, dict[Value, int]]:
        return {
            index: {level: code for code, level in enumerate(levels)}
            for index, levels in self.categories.items()
        }

    @cached_property
    def _has_times(self) -> bool:
        return not {"numbers", "text"}.issuperset(kind for kinds in self.kinds.values() for kind in kinds)

    @cached_property
    def _plain_row_shape(self) -> tuple[int] | None:
        """The shape of a row in those number arrays that need no further look, if there are any."""
        return None if self.kinds or self.categories or self.column_names else (self.n_columns,)

    def __reduce__(self) -> tuple[Any, ...]:
        # What is cached stays behind.
        return Schema, tuple(getattr(self, each.name) for each in fields(self))


def learn_schema(X: Any, categorical_features: Any = "from_dtype") -> tuple[Schema, Table]:
    """Find out what the columns of X hold, and encode them."""
    cells, names = open_table(X)
    _, chosen = _read_choice(categorical_features, cells.shape[1], names)
    if not chosen and (matrix := as_matrix(cells)) is not None:
        return Schema(cells.shape[1], names), Table(matrix)
    schema, columns = learn_columns(_dense_columns(cells), names, categorical_features)
    encoded = [
        encode(column, schema._codes[index]) if isinstance(column, Distinct) else column.cells
        for index, column in enumerate(columns)
    ]
    return schema, Table(encoded, schema._n_levels)


def _read_choice(
    categorical_features: Any, n_columns: int, names: tuple[str, ...] | None
) -> tuple[bool, set[int]]:
    """Whether categories are to be inferred, and otherwise which columns they are."""
    if names and len(set(names)) < n_columns:
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"X has several columns named {quote(repeated)}. Rename or drop them.")
    infers = isinstance(categorical_features, str) and categorical_features == "from_dtype"
    return infers, set() if infers else chosen_columns(categorical_features, n_columns, names)


def learn_columns(
    given: list[Column], names: tuple[str, ...] | None, categorical_features: Any
) -> tuple[Schema, list[Numbers | Distinct]]:
    """The schema of columns of any lengths, and what each holds."""
    infers, chosen = _read_choice(categorical_features, len(given), names)
    kinds, categories, columns = {}, {}, []
    for index, column in enumerate(given):
        name = _describe(index, names)
        found: Numbers | Distinct
        if index in chosen or (infers and has_category_dtype(column)):
            found = read_distinct(column, name, any_object=True)
        elif infers:
            found = read_vector(column) or _infer(column, name)
        else:
            advice = "List it in categorical_features, or set that to 'from_dtype'."
            found = _read_numbers(column, name, advice)
        if len(found.kinds) > 1 and found.kinds != {"numbers", "text"}:
            raise ValueError(f"X mixes {_join(found.kinds)} in {name}. Convert it to one type.")
        if isinstance(found, Distinct):
            found = found.as_text() if "text" in found.kinds else found
            categories[index] = learn_levels(found, name)
        if found.kinds != {"numbers"} and (found.kinds or index in categories):
            kinds[index] = tuple(sorted(found.kinds))
        columns.append(found)
    return Schema(len(given), names, kinds, categories), columns


def _infer(column: Column, name: str) -> Numbers | Distinct:
    found = read_distinct(column, name)
    # A frame's column is text by choice. An array has one type for all, so digits there are numbers.
    in_frame = not isinstance(column, np.ndarray)
    if not found.kinds or (
        "text" in found.kinds and text_is_category(found, name, digits_are_codes=in_frame)
    ):
        return found
    return parse_numbers(found, name, "")


def _read_numbers(column: Column, name: str, advice: str) -> Numbers:
    return read_vector(column) or parse_numbers(read_distinct(column, name), name, advice)


def open_table(X: Any) -> tuple[Cells, tuple[str, ...] | None]:
    """The cells of X, checked to be a table that is not empty, and its column names."""
    cells, labels = unwrap(X)
    shape = cells.shape
    if len(shape) != 2:
        found = f"a {len(shape)}D array of shape {shape}" if shape else f"a {type(X).__name__}"
        raise ValueError(
            f"X must be a 2D table of rows by columns, but it is {found}. Reshape your data with "
            "reshape(-1, 1) if it is a single column, or reshape(1, -1) if it is a single row."
        )
    if 0 in shape:
        lacking = "feature" if shape[0] else "sample"
        raise ValueError(f"X has 0 {lacking}(s) (shape={shape}) while a minimum of 1 is required.")
    if labels is None:
        if cells.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: X has dtype {cells.dtype}.")
        return cells, None
    unnamed = [label for label in labels if not isinstance(label, str)]
    if 0 < len(unnamed) < len(labels):
        raise TypeError(
            f"Feature names are only supported if all are strings, but X also has {quote(unnamed)}. "
            "Convert them with X.columns = X.columns.astype(str)."
        )
    return cells, None if unnamed else tuple(map(str, labels))


def _dense_columns(cells: Cells) -> list[Column]:
    if sparse.issparse(cells):
        raise ValueError(
            "X is sparse, and a sparse matrix cannot hold categories or dates. "
            "Pass a dense table, or fit on numbers alone with categorical_features=None."
        )
    return columns_of(cells)


def _describe(index: int, names: tuple[str, ...] | None) -> str:
    return f"column {names[index]!r}" if names else f"column {index}"


def _join(kinds: Iterable[str]) -> str:
    return " and ".join(sorted(kinds))


def report_names(found: tuple[str, ...] | None, fitted: tuple[str, ...] | None, owner: str) -> None:
    """Warn if only one table has names, and raise if they differ, in the words that tools look for."""
    if found is None or fitted is None:
        has, had = ("has", "without") if fitted is None else ("does not have valid", "with")
        warnings.warn(f"X {has} feature names, but {owner} was fitted {had} feature names", stacklevel=4)
        return
    sections = {
        "Feature names unseen at fit time:": sorted(set(found) - set(fitted)),
        "Feature names seen at fit time, yet now missing:": sorted(set(fitted) - set(found)),
    }
    if not any(sections.values()):
        if len(found) != len(fitted):
            sections = {"Feature names repeated:": sorted(Counter(found) - Counter(fitted))}
        else:
            moved = [
                f"{now} is where {then} was" for now, then in zip(found, fitted, strict=True) if now != then
            ]
            sections = {"Feature names must be in the same order as they were in fit.": moved}
    lines = ["The feature names should match those that were passed during fit."]
    for heading, names in sections.items():
        if names:
            lines += [heading, *(f"- {name}" for name in names[:10]), *["- ..."][: len(names) > 10]]
    raise ValueError("\n".join(lines) + "\n")
