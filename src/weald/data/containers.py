"""Arrays and pandas, Polars or Arrow tables, taken apart by their own libraries' fast operations."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import narwhals as nw
import numpy as np
from narwhals import dependencies as libraries
from numpy.typing import NDArray
from scipy import sparse

Column = Any  # A NumPy vector, a pandas or Polars series, or an Arrow array.
Cells = Any  # A NumPy array, a sparse matrix, or a pandas, Polars or Arrow table.
Factors = tuple[Any, NDArray[np.integer]]
NUMBER_KINDS = "biuf"
CHEAP_TO_COPY = 2**21  # Cells.
# Copying so many cells takes about as long as asking a frame for a column.
_ROWS_WORTH_A_COLUMN = 2**11
# Polars joins any of these in a type that loses nothing more than float64 would.
_PLAIN_POLARS_TYPES = {"Float32", "Float64", "Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32"}


def unwrap(data: Any) -> tuple[Cells, list[Any] | None]:
    """The cells of anything like an array or a table, and their column labels if they have any."""
    if isinstance(data, np.ndarray | list | tuple):
        return _to_numpy(data), None
    if libraries.is_pandas_dataframe(data):
        return data, data.columns.tolist()
    if libraries.is_pyarrow_table(data):
        return data, data.column_names
    if libraries.is_polars_dataframe(data):
        return data, data.columns
    if sparse.issparse(data):
        return data, None
    refuse_partitioned(data)
    if (arrow := libraries.get_pyarrow()) and isinstance(data, arrow.RecordBatch):
        return unwrap(arrow.table(data))
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"A {type(data).__name__} holds no rows yet. Collect it into a table first.")
    if isinstance(frame, nw.DataFrame):
        return unwrap(frame.to_polars() if frame.implementation.is_polars() else frame.to_arrow())
    return _to_numpy(data), None


def is_partitioned(data: Any) -> bool:
    """Whether it is a Dask collection."""
    return _comes_from_dask(data.__class__)


@lru_cache(maxsize=64)
def _comes_from_dask(kind: type) -> bool:
    return any(base.__module__.startswith("dask.") for base in kind.__mro__)


def refuse_partitioned(data: Any) -> None:
    if is_partitioned(data):
        raise TypeError(
            f"This takes no Dask collection, and would have to gather the rows of the {type(data).__name__} "
            "that it was given. Call .compute() if they fit this machine, or work partition by partition."
        )


def _to_numpy(data: Any) -> NDArray[Any]:
    array = np.asarray(data)
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        if array.dtype.kind in "Mm":
            return np.where(data.mask, np.array("NaT", array.dtype), array)
        return np.where(data.mask, np.nan if array.dtype.kind in NUMBER_KINDS else np.array(None), array)
    if array.dtype.kind == "U" and isinstance(data, list | tuple):
        # NumPy spells out the numbers, NaN included, in a list that also holds text.
        objects = np.array(data, object)
        return array if set(map(type, objects.flat)) <= {str, np.str_} else objects
    return array


def is_series(data: Any) -> bool:
    if isinstance(data, np.ndarray | list):
        return False
    return libraries.is_pandas_series(data) or libraries.is_polars_series(data) or _is_arrow(data)


def _is_arrow(column: Column) -> bool:
    arrow = libraries.get_pyarrow()
    return arrow is not None and isinstance(column, arrow.Array | arrow.ChunkedArray)


def as_matrix(cells: Cells) -> Any:
    """The cells as one matrix of numbers, if they are stored as one or are quickest read so. Otherwise None."""
    if isinstance(cells, np.ndarray) or sparse.issparse(cells):
        return cells if cells.dtype.kind in NUMBER_KINDS else None
    is_short = cells.shape[0] <= _ROWS_WORTH_A_COLUMN
    if libraries.is_polars_dataframe(cells):
        is_plain = is_short and _PLAIN_POLARS_TYPES.issuperset(map(str, set(cells.dtypes)))
        return cells.to_numpy() if is_plain else None
    if not libraries.is_pandas_dataframe(cells):
        return None
    dtypes = set(cells.dtypes)
    if any(dtype.kind not in NUMBER_KINDS for dtype in dtypes):
        return None
    if all(getattr(dtype, "fill_value", None) in {0} for dtype in dtypes):
        return cells.sparse.to_coo()
    if not all(isinstance(dtype, np.dtype) for dtype in dtypes):
        return None
    if len(dtypes) > 1:
        return cells.to_numpy(np.float64) if is_short else None
    # pandas copies columns that it stores apart, and one row shows whether it does.
    is_cheap = is_short or cells.size <= CHEAP_TO_COPY
    if is_cheap or np.may_share_memory(cells[:1].to_numpy(), cells[:1].to_numpy()):
        return cells.to_numpy()
    return None


def columns_of(cells: Cells) -> list[Column]:
    if isinstance(cells, np.ndarray):
        return list(cells.T)
    if libraries.is_pandas_dataframe(cells):
        return [column for _, column in cells.items()]
    return cells.get_columns() if libraries.is_polars_dataframe(cells) else cells.columns


def rows_of(cells: Cells) -> Any:
    """Each row as a sequence of Python objects."""
    if isinstance(cells, np.ndarray):
        return cells.tolist()
    if libraries.is_pandas_dataframe(cells):
        return cells.to_numpy(object).tolist()
    if libraries.is_polars_dataframe(cells):
        return cells.rows()
    return zip(*(column.to_pylist() for column in cells.columns), strict=True)


def has_category_dtype(column: Column) -> bool:
    if isinstance(column, np.ndarray):
        return False
    name = str(column.type if _is_arrow(column) else column.dtype)
    return name.lower().startswith(("categor", "enum", "dictionary"))


def as_vector(column: Column) -> NDArray[Any] | None:
    """A column of numbers, dates (in UTC) or durations in NumPy, uncopied if it can be. Otherwise None."""
    if libraries.is_pandas_series(column):
        if hasattr(column.dtype, "pyarrow_dtype"):
            return as_vector(libraries.get_pyarrow().array(column.array))
        if getattr(column.dtype, "tz", None) is not None:
            column = column.dt.tz_convert(None)
        if isinstance(column.dtype, np.dtype):
            column = column.to_numpy()
        elif column.dtype.kind in NUMBER_KINDS:
            column = column.to_numpy(np.float64, na_value=np.nan) if column.hasnans else column.to_numpy()
    elif libraries.is_polars_series(column):
        dtype = str(column.dtype)
        if dtype.startswith(("Decimal", "Int128", "UInt128")):
            # Only by way of text is the result the nearest float.
            column = column.cast(str).cast(float).to_numpy()
        elif dtype == "Time":
            column = column.cast(libraries.get_polars().Duration("ns")).to_numpy()
        elif dtype.startswith(("Int", "UInt", "Float", "Bool", "Date", "Duration")):
            column = column.to_numpy()
    elif _is_arrow(column):
        types = libraries.get_pyarrow().types
        if types.is_decimal(column.type):
            column = column.cast("string").cast("float64")
        elif types.is_time(column.type):
            column = column.cast("time64[ns]").cast("int64").cast("duration[ns]")
        if types.is_primitive(column.type):
            column = column.to_numpy(zero_copy_only=False)
    return column if isinstance(column, np.ndarray) and column.dtype.kind in "biufMm" else None


def factorize(column: Column) -> Factors:
    """The values present in a column, in any order, and each row's position among them.

    The values are an array or a list, and include whatever marks a missing cell. Raises TypeError for cells
    that cannot be hashed.
    """
    if libraries.is_pandas_series(column):
        return _factorize_pandas(column)
    if libraries.is_polars_series(column):
        return _factorize_polars(column)
    return _factorize_arrow(column) if _is_arrow(column) else _factorize_vector(column)


def _factorize_pandas(column: Column) -> Factors:
    if hasattr(column.dtype, "pyarrow_dtype"):
        return _factorize_arrow(libraries.get_pyarrow().array(column.array))
    if hasattr(column.dtype, "categories"):
        present, positions = _factorize_vector(np.add(column.array.codes, 1, dtype=np.intp))
        values = column.dtype.categories.array.take(present[present > 0] - 1).to_numpy(object).tolist()
        return ([None, *values] if present[0] == 0 else values), positions
    positions, index = column.factorize()
    values = index.to_numpy(object).tolist()
    return ([None, *values], positions + 1) if positions.min() < 0 else (values, positions)


def _factorize_polars(column: Column) -> Factors:
    if not str(column.dtype).startswith(("String", "Categorical", "Enum")):
        return _factorize_vector(np.fromiter(column.to_list(), object))
    text = column.cast(str)
    values = text.unique().drop_nulls()
    positions = text.cast(libraries.get_polars().Enum(values)).to_physical().cast(int)
    missing = [None] if column.has_nulls() else []
    return values.to_list() + missing, positions.fill_null(len(values)).to_numpy()


def _factorize_arrow(column: Column) -> Factors:
    arrow, is_coded = libraries.get_pyarrow(), has_category_dtype(column)
    plain = column.type.value_type if is_coded else column.type
    # Arrow cannot decode a dictionary of string views, and encodes a null view as empty text.
    plain = {"string_view": "large_string", "binary_view": "large_binary"}.get(str(plain), plain)
    if is_coded:
        column = column.cast(arrow.dictionary(column.type.index_type, plain))
    try:
        encoded = column.cast(plain).dictionary_encode("encode")
    except NotImplementedError:
        return _factorize_vector(np.fromiter(column.to_pylist(), object))
    encoded = encoded.combine_chunks() if isinstance(encoded, arrow.ChunkedArray) else encoded
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def _factorize_vector(vector: NDArray[Any]) -> Factors:
    if vector.dtype.kind in "biu" and vector.min() >= 0 and vector.max() <= len(vector):
        indices = vector.astype(np.intp, copy=False)
        present = np.bincount(indices) > 0
        return np.flatnonzero(present).astype(vector.dtype), (np.cumsum(present) - 1).take(indices)
    if vector.dtype.kind in "biufMmUS":
        values = np.unique(vector)
        return values, np.searchsorted(values, vector)
    cells = vector.tolist()
    position_of = {value: position for position, value in enumerate(dict.fromkeys(cells))}
    return list(position_of), np.fromiter(map(position_of.__getitem__, cells), np.intp, len(cells))
