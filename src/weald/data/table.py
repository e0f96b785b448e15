"""A checked table of numbers, in whatever layout it came."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from weald.runtime.cells import Columns, describe_columns, readable

MAX_ROWS = 2**29 - 1
MAX_COLUMNS = 2**29 - 1


class Table:
    """Rows by columns of numbers, never written to and copied only if kernels cannot read them.

    `cells` is a matrix, a sparse matrix or one array per column. NaN is a missing value. A category column
    holds codes from 0 to its `n_levels` - 1; a number column has `n_levels` 0.
    """

    def __init__(
        self,
        cells: NDArray[Any] | Sequence[NDArray[Any]] | sparse.sparray | sparse.spmatrix,
        n_levels: NDArray[np.int64] | None = None,
    ) -> None:
        is_matrix = isinstance(cells, np.ndarray)
        self.is_sparse: bool = not is_matrix and sparse.issparse(cells)
        self.cells: Any = cells
        if not is_matrix and isinstance(cells, Sequence):
            self.cells = [readable(column) for column in cells]
            self.n_rows, self.n_columns = len(cells[0]), len(cells)
        else:
            self.n_rows, self.n_columns = cast(Any, cells).shape
        check_size(self.n_rows, self.n_columns)
        if isinstance(cells, np.ndarray):
            self.cells = readable(cells)
        self.n_levels = np.zeros(self.n_columns, np.int64) if n_levels is None else n_levels

    @cached_property
    def columns(self) -> Columns:
        """Where kernels find each column of a dense table. Valid while this table lives."""
        return describe_columns([] if self.is_sparse else self.cells)

    @cached_property
    def by_row(self) -> sparse.csr_array:
        return _canonical(convert_sparse(self.cells, sparse.csr_array))

    @cached_property
    def by_column(self) -> sparse.csc_array:
        return _canonical(convert_sparse(self.cells, sparse.csc_array))

    def column(self, index: int) -> NDArray[Any]:
        """One column, dense."""
        if self.is_sparse:
            return self.by_column[:, [index]].toarray().ravel()
        return self.cells[index] if isinstance(self.cells, list) else self.cells[:, index]

    def take(self, rows: NDArray[np.integer] | slice) -> Table:
        if isinstance(self.cells, list):
            return Table([column[rows] for column in self.cells], self.n_levels)
        return Table((self.by_row if self.is_sparse else self.cells)[rows], self.n_levels)

    def __reduce__(self) -> tuple[Any, ...]:
        # Addresses mean nothing in another process.
        return Table, (self.cells, self.n_levels)


def check_size(n_rows: int, n_columns: int) -> None:
    if n_rows > MAX_ROWS or n_columns > MAX_COLUMNS:
        raise ValueError(
            f"X has {n_rows:,} rows and {n_columns:,} columns, and weald takes at most {MAX_ROWS:,} of either. "
            "Use a part of them."
        )


def convert_sparse(matrix: Any, form: Any) -> Any:
    """Check the indices first: SciPy's conversions trust them, as kernels do."""
    if hasattr(matrix, "check_format"):
        # The check tidies up the matrix that it is asked of.
        matrix = copy.copy(matrix)
        try:
            matrix.check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"The sparse matrix X is malformed: {error}") from error
    return form(matrix)


def _canonical(matrix: Any) -> Any:
    """Sorted, free of duplicates, and in the one set of types that kernels are compiled for."""
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    matrix.data = np.ascontiguousarray(matrix.data, np.float64)
    matrix.indices = np.ascontiguousarray(matrix.indices, np.int64)
    matrix.indptr = np.ascontiguousarray(matrix.indptr, np.int64)
    return matrix
