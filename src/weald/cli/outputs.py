"""Write tables whole or not at all, and never over an input."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from weald.cli.reading.files import OTHER_SUFFIXES, PARQUET_SUFFIXES
from weald.runtime.files import replacing

_FORMULA = r"^(\s*[-+=@\x{FF0B}\x{FF0D}\x{FF1D}\x{FF20}]|[\t\r])"
_SIGNED_NUMBER = r"^ *([-+][\d.,]+([eE][-+]?\d+)?%?|-) *$"


def check_outputs(outputs: Mapping[str, Path | None], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, what could not be written or would replace another of the command's files."""
    taken = {f"the input {path}": path for path in inputs}
    for option, path in outputs.items():
        if path is None:
            continue
        real = Path(os.path.realpath(path))
        for role, other in taken.items():
            if real == other or (real.exists() and other.exists() and real.samefile(other)):
                raise ValueError(f"{option} {path} would overwrite {role}. Choose another name.")
        if not real.parent.is_dir():
            raise ValueError(f"{option} {path} is in a folder that does not exist.")
        if not os.access(real.parent, os.W_OK) or (real.exists() and not real.is_file()):
            raise ValueError(
                f"{option} {path} cannot be written. Name a plain file in a folder that you may change."
            )
        taken[option] = real


def check_table_format(path: Path | None) -> None:
    if path and path.suffix.lower() in OTHER_SUFFIXES:
        raise ValueError(f"--out cannot write {path.suffix} files. End it in .csv, .tsv or .parquet.")


def write_table(table: pa.Table, path: Path | None) -> None:
    if path is None:
        _write_text(table, sys.stdout.buffer, ",")
        sys.stdout.buffer.flush()
        return
    suffix = path.suffix.lower()
    with replacing(path) as draft, open(draft, "wb") as file:
        if suffix in PARQUET_SUFFIXES:
            from pyarrow import parquet

            parquet.write_table(table, file)
        else:
            _write_text(table, file, "\t" if suffix in (".tsv", ".tab") else ",")
        file.flush()
        os.fsync(file.fileno())


def _write_text(table: pa.Table, file: BinaryIO, delimiter: str) -> None:
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        is_text = not (pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type))
        try:
            columns.append(_defused(column.cast(pa.string())) if is_text else column)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise ValueError(
                f"CSV cannot hold column {name!r}, of type {column.type}. End --out in .parquet."
            ) from error
    names = _defused(pa.array(table.column_names)).to_pylist()
    csv.write_csv(pa.table(columns, names), file, csv.WriteOptions(delimiter=delimiter))


def _defused(texts: pa.Array) -> pa.Array:
    """With an apostrophe before whatever a spreadsheet would run as a formula."""
    is_formula = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _SIGNED_NUMBER)
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
