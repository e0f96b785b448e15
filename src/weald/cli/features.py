"""The columns that a model reads: chosen at fit, and found again in later tables."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from weald.cli.options import Reading, Spelling
from weald.cli.reading.columns import NO_VALUE, Kind, Typed, chosen_kinds, read_column
from weald.cli.reading.sheet import Column, Sheet, tidy
from weald.cli.saved import Expected, Memory
from weald.cli.terminal import counted, note, shows_progress
from weald.data.values import quote
from weald.runtime.progress import progress

_FEW_LEVELS = 32
_LEVELS_TO_COMPARE = 10_000


def learn_features(
    sheet: Sheet, left_out: Collection[str], spelling: Spelling, kinds: Mapping[str, Kind]
) -> dict[str, Typed]:
    names = [column.name for column in sheet.columns if column.name not in left_out]
    features = {}
    with progress("Columns", len(names), shows_progress()) as advance:
        for name in names:
            features[name] = read_column(sheet.find(name, "the model"), spelling, kinds.get(name))
            advance(1)
    for name, typed in features.items():
        if typed.kind == "categories":
            _point_out_twins(name, typed.cells.dictionary)
    if sheet.n_unnamed:
        note(f"Left out {counted(sheet.n_unnamed, 'column')} without a name.")
    if empty := [name for name, typed in features.items() if typed.kind == "nothing"]:
        note(f"Left out {quote(empty)}, with no value in any row.")
    if len(empty) == len(features):
        raise ValueError(f"{sheet.path} has no column left to learn from, besides the target.")
    return {name: typed for name, typed in features.items() if name not in empty}


def _point_out_twins(name: str, levels: pa.Array) -> None:
    """Levels that differ only in case, width or a full stop are often slips, but not always: mW is not MW."""
    first_spelt: dict[str, str] = {}
    for level in levels[:_LEVELS_TO_COMPARE].to_pylist():
        twin = first_spelt.setdefault(unicodedata.normalize("NFKC", level).casefold().rstrip("."), level)
        if twin != level:
            note(f"{twin!r} and {level!r} count as different categories of {name!r}.")
            return


def find_features(
    sheet: Sheet, expected: Sequence[Expected], memory: Memory, reading: Reading, extras: Collection[str]
) -> Any:
    """The model's columns in its order. One fitted without names takes all but the `extras`, by position."""
    spelling, kinds, arrays = reading.spelling.over(memory.spelling), chosen_kinds(sheet, reading), []
    for column, (name, kind, levels) in zip(_match(sheet, expected, extras), expected, strict=True):
        if kind and kinds.get(column.name, kind) != kind:
            raise ValueError(
                f"The model reads {column} as {kind}, so it cannot be in --{kinds[column.name]}."
            )
        typed = read_column(
            column, spelling, kind or kinds.get(column.name), memory.date_formats.get(name or "", ())
        )
        arrays.append(_as_levels(typed.cells, levels, column) if typed.kind == "categories" else typed.cells)
    if expected[0].name is not None:
        return pa.table(arrays, [each.name for each in expected])
    if all(pa.types.is_floating(each.type) or pa.types.is_integer(each.type) for each in arrays):
        return np.column_stack([each.to_numpy(zero_copy_only=False) for each in arrays])
    return np.array([each.to_pylist() for each in arrays], object).T


def _match(sheet: Sheet, expected: Sequence[Expected], extras: Collection[str]) -> list[Column]:
    if names := [each.name for each in expected if each.name is not None]:
        if len(missing := [name for name in names if not sheet.has(name)]) > 1:
            raise ValueError(
                f"{sheet.path} lacks the model's columns {quote(missing, 8)}. Its own are "
                f"{quote([column.name for column in sheet.columns], 8)}."
            )
        return [sheet.find(name, "the model") for name in names]
    columns = sheet.columns
    if len(columns) != len(expected):
        columns = [column for column in columns if column.name not in extras]
    if len(columns) != len(expected):
        raise ValueError(
            f"The model was fitted without column names, so it takes its {len(expected)} columns by position, "
            f"but {sheet.path} has {len(columns)} besides --target and --keep."
        )
    return columns


def _as_levels(cells: pa.Array, levels: Sequence[Any], column: Column) -> pa.Array:
    """Plain text, spelt as the model knows it: Python's readers do not tidy what they fit on."""
    known, found = {tidy(level): level for level in levels}, cells.dictionary.to_pylist()
    unseen = [text for text in found if text not in known and text.lower() not in NO_VALUE]
    # A column with many levels is expected to bring some new ones.
    if known and unseen and (len(known) <= _FEW_LEVELS or len(unseen) == len(found)):
        note(f"The model never saw {quote(unseen, 3)} in {column}, and takes that as missing.")
    return pc.take(pa.array([known.get(text, text) for text in found], pa.string()), cells.indices)
