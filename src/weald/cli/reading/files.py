"""The cells of a CSV, TSV or Parquet file. Those of a text file stay text, exactly as they were written."""

from __future__ import annotations

import glob
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weald.cli.options import Reading
from weald.cli.reading.sheet import Sheet, folded, tidy
from weald.cli.terminal import counted, note
from weald.data.values import NUMBER

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
OTHER_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".json", ".jsonl", ".feather", ".zip", ".gz", ".weald")
_MOST_TITLE_LINES = 100
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_COMPLAINTS = {"TOO MANY COLUMNS": "has more cells than", "MISSING COLUMNS": "has fewer cells than"}


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    """A database in memory that fetches no extension, and whose results do not depend on the time zone."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    )
    try:
        with database:
            yield database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    except RuntimeError as error:
        # That is what DuckDB makes of Ctrl-C.
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise


def read_sheet(path: Path, reading: Reading, wanted: Collection[str]) -> Sheet:
    """The `wanted` column names tell the header from any titles above it."""
    if (suffix := path.suffix.lower()) in OTHER_SUFFIXES:
        raise ValueError(f"{path} is a {suffix} file, but the table must be CSV, TSV or Parquet.")
    sheet = _read_parquet(path) if suffix in PARQUET_SUFFIXES else _read_text(path, reading, wanted)
    if not sheet.n_rows:
        raise ValueError(f"{path} has column names, but no rows below them.")
    return sheet


def _read_parquet(path: Path) -> Sheet:
    from pyarrow.parquet import ParquetFile

    try:
        with open(path, "rb") as file:
            table = ParquetFile(file).read()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from error
    # That is how pandas stores an index without a name.
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    return Sheet(path, names, table.columns, is_typed=True)


def _read_text(path: Path, reading: Reading, wanted: Collection[str]) -> Sheet:
    # DuckDB reads a plain copy: it knows few encodings, trips on mixed line ends, and takes some paths for URLs.
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "table.csv")
        n_skipped = _copy_from_header(path, copy, reading, wanted)
        cells = _split_into_cells(copy, path, n_skipped)
        if cells.num_columns == 1:
            cells = cells.slice(0, len(cells) - _count_blank_last_lines(copy))
    names = [name or "" for name in (column[0].as_py() for column in cells.columns)]
    _check_names(names, path, n_skipped)
    # When no separator fits every line, the sniffer settles for one column.
    if len(names) == 1 and re.search("[,;\t|]", names[0]) and folded(names[0]) not in map(folded, wanted):
        raise _cannot_split(path)
    if n_skipped and reading.skip is None:
        note(f"The column names of {path} are on line {n_skipped + 1}. What is above them is left out.")
    # In a file of one column, an empty row is a missing value, and later rows must keep their places.
    rows = cells.slice(1) if len(names) == 1 else _without_empty_rows(cells.slice(1), path)
    _refuse_totals(rows, path)
    return Sheet(path, names, rows.columns, is_typed=False)


def _copy_from_header(path: Path, copy: Path, reading: Reading, wanted: Collection[str]) -> int:
    """Returns the number of lines left out."""
    try:
        with (
            open(path, encoding=reading.encoding) as source,
            open(copy, "w", encoding="utf-8", newline="") as to,
        ):
            top = [line.lstrip("\ufeff") for line in islice(source, (reading.skip or 0) + _MOST_TITLE_LINES)]
            n_skipped = _count_titles(top, wanted) if reading.skip is None else reading.skip
            if not "".join(top[n_skipped:]).strip():
                raise ValueError(f"{path} is empty{f' below line {n_skipped}' if n_skipped else ''}.")
            to.writelines(top[n_skipped:])
            shutil.copyfileobj(source, to)
    except LookupError:
        raise ValueError(f"--encoding {reading.encoding!r} is unknown. Try cp1252 or utf-16.") from None
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {reading.encoding} text. Save it as UTF-8, or pass its --encoding: Excel on Windows "
            "writes cp1252 for CSV, and utf-16 for Unicode text."
        ) from error
    return n_skipped


def _count_titles(lines: list[str], wanted: Collection[str]) -> int:
    """The header is the first line that names a wanted column, and is fuller than each line above it."""
    names, fullest, first_with_several = set(map(folded, wanted)), 1, None
    for index, line in enumerate(lines):
        pieces = re.split("[;\t]" if re.search("[;\t]", line) else "[,|]", line.replace('"', ""))
        cells = list(filter(None, map(folded, pieces)))
        if len(cells) > fullest:
            if not names.isdisjoint(cells):
                return index
            fullest = len(cells)
            first_with_several = index if first_with_several is None else first_with_several
    is_one_column = bool(lines) and folded(lines[0].replace('"', "")) in names
    return 0 if is_one_column else first_with_several or 0


def _split_into_cells(copy: Path, path: Path, n_skipped: int) -> pa.Table:
    with connect() as database:
        try:
            # Without store_rejects, one ragged row can make the sniffer drop the rows above it in silence.
            cells = database.read_csv(
                glob.escape(str(copy)),
                header=False,
                all_varchar=True,
                quotechar='"',
                escapechar='"',
                comment="",
                hive_partitioning=False,
                store_rejects=True,
            ).to_arrow_table()
        except duckdb.Error as error:
            raise _cannot_split(path) from error
        rejected = database.sql(
            r"""SELECT line, error_type, trim(csv_line, chr(10)) FROM reject_errors
            WHERE NOT regexp_full_match(csv_line, '[\s,;|\x1a]*') ORDER BY line LIMIT 1"""
        ).fetchall()
    if rejected:
        line, kind, text = rejected[0]
        complaint = _COMPLAINTS.get(kind, f"({kind.lower()}) does not fit")
        raise ValueError(
            f"Line {line + n_skipped} of {path} {complaint} the column names on line {n_skipped + 1}: "
            f"{text[:60]!r}. Correct it, or pass --skip if the names are further down."
        )
    return cells


def _count_blank_last_lines(copy: Path) -> int:
    text = copy.read_bytes()
    return len(text[len(text.rstrip()) :].splitlines()[1:])


def _cannot_split(path: Path) -> ValueError:
    return ValueError(
        f'{path} cannot be split into rows and cells. Look for a " that is never closed, and check its --encoding.'
    )


def _check_names(names: list[str], path: Path, n_skipped: int) -> None:
    if "\0" in "".join(names):
        raise ValueError(f"{path} holds NUL characters. If it is text at all, pass --encoding utf-16.")
    given = [name for name in map(tidy, names) if name]
    if all(map(NUMBER.fullmatch, given)) and given != [str(index) for index in range(len(given))]:
        raise ValueError(
            f"Line {n_skipped + 1} of {path} holds numbers. Add a line of column names above it."
        )


def _without_empty_rows(rows: pa.Table, path: Path) -> pa.Table:
    empty = np.arange(len(rows))
    for column in rows.columns:
        if len(empty):
            is_blank = pc.equal(pc.utf8_trim_whitespace(column.take(empty)), "").fill_null(True)
            empty = empty[is_blank.to_numpy()]
    if not len(empty):
        return rows
    note(f"Left out {counted(len(empty), 'empty row')} of {path}.")
    return rows.filter(~np.isin(np.arange(len(rows)), empty))


def _refuse_totals(rows: pa.Table, path: Path) -> None:
    for column in rows.columns if len(rows) > 1 else ():
        if cell := column[-1].as_py():
            if _TOTAL.fullmatch(cell.strip()) and column.index(cell).as_py() == len(rows) - 1:
                raise ValueError(f"The last row of {path} begins with {cell!r}. Remove that row of totals.")
            return
