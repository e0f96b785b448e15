"""What a column holds, and its cells as that."""

from __future__ import annotations

import contextlib
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from weald.cli.options import Reading, Spelling
from weald.cli.reading import dates
from weald.cli.reading.numbers import are_codes, are_spoilt_numbers, better_spelling, parse_numbers
from weald.cli.reading.sheet import Column, Sheet, tidy
from weald.data.values import quote

Kind = Literal["numbers", "categories", "dates", "durations", "nothing"]
NO_VALUE = ["na", "n/a", "nan", "nat", "null", "none", "#n/a", "<na>", "\\n", "?", "-", "."]
_TRUTHS = pa.array(["false", "true"])


class Typed(NamedTuple):
    kind: Kind
    cells: pa.Array
    date_formats: tuple[str, ...] = ()


def chosen_kinds(sheet: Sheet, reading: Reading) -> dict[str, Kind]:
    """What --categories and --numbers say."""
    kinds: dict[str, Kind] = dict.fromkeys(sheet.names_in(reading.categories, "--categories"), "categories")
    for name in sheet.names_in(reading.numbers, "--numbers"):
        if kinds.setdefault(name, "numbers") != "numbers":
            raise ValueError(f"Column {name!r} is in both --categories and --numbers. Choose one.")
    return kinds


def read_column(
    column: Column, spelling: Spelling, kind: Kind | None = None, date_formats: tuple[str, ...] = ()
) -> Typed:
    """The cells as `kind`, or else as what they look like. `date_formats` are those that the column had at fit."""
    if kind == "nothing":
        return Typed(kind, pa.nulls(len(column.cells), pa.float64()))
    if column.is_typed:
        column = _decoded(column)
        if (stored := _read_stored(column, kind)) is not None:
            return stored
    if kind == "categories":
        return Typed(kind, as_categories(column))
    if kind in (None, "numbers") and (plain := _read_plain_numbers(column, spelling, kind)) is not None:
        return plain
    texts = _present_texts(column)
    if kind is None and texts.null_count == len(texts):
        return read_column(column, spelling, "nothing")
    if kind == "dates" or (kind is None and _holds_dates(texts, spelling)):
        return _read_dates(column, texts, spelling, date_formats, is_known=bool(kind))
    if kind == "durations" or (kind is None and dates.look_like_times(texts)):
        found = dates.parse_times(texts)
        _refuse_gaps(column, texts, found, "times such as 13:45", "Correct such cells", is_known=bool(kind))
        return Typed("durations", found)
    return _read_numbers(column, texts, spelling, is_known=bool(kind))


def _decoded(column: Column) -> Column:
    """With a dictionary of anything but text replaced by its values."""
    stored = column.cells.type
    if pa.types.is_dictionary(stored) and not _is_text(stored.value_type):
        return column._replace(cells=column.cells.cast(stored.value_type))
    return column


def _is_text(stored: pa.DataType) -> bool:
    return stored in (pa.string(), pa.large_string(), pa.string_view())


def _read_stored(column: Column, kind: Kind | None) -> Typed | None:
    """The cells by the file's own type. None if they must be read from their text."""
    cells, stored, types = column.cells, column.cells.type, pa.types
    found: Kind
    if cells.null_count == len(cells) or _is_text(stored):
        return None
    if types.is_dictionary(stored):
        return None if kind else Typed("categories", as_categories(column))
    if types.is_date(stored) or types.is_timestamp(stored):
        found = "dates"
    elif types.is_time(stored) or types.is_duration(stored):
        found = "durations"
    elif types.is_primitive(stored) or types.is_decimal(stored):
        found = "numbers"
    else:
        raise ValueError(
            f"The cells of {column} are of type {stored}. Convert it, or leave it out by --drop."
        )
    if kind == "categories":
        return None
    if kind not in (None, found):
        raise ValueError(f"Expected {kind} in {column}, but it holds {found}. Convert it.")
    # Arrow can hardly compute with half floats.
    return Typed(found, (cells.cast(pa.float32()) if types.is_float16(stored) else cells).combine_chunks())


def as_categories(column: Column) -> pa.Array:
    """Tidied text in a dictionary. Only an empty cell is missing, since NA can be a country."""
    coded = column.cells.cast(pa.large_string()).combine_chunks().dictionary_encode()
    texts = pc.utf8_trim_whitespace(coded.dictionary)
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pa.array(map(tidy, texts.to_pylist()), texts.type)
    return pc.if_else(pc.equal(texts, ""), None, texts).dictionary_encode().take(coded.indices)


def _read_plain_numbers(column: Column, spelling: Spelling, kind: Kind | None) -> Typed | None:
    """The quick way for the usual column, in which Arrow can read every cell."""
    if spelling == Spelling(spelling.decimal) and spelling.decimal != "," and not column.is_typed:
        with contextlib.suppress(pa.ArrowInvalid):
            # Arrow reads to the end before it complains, which takes long for a column of words.
            column.cells[:16].cast(pa.float64())
            numbers = column.cells.cast(pa.float64()).combine_chunks()
            if kind or (pc.any(pc.is_finite(numbers)).as_py() and not are_codes(column.cells)):
                return Typed("numbers", numbers)
    return None


def _present_texts(column: Column) -> pa.Array:
    texts = pc.utf8_trim_whitespace(column.cells.cast(pa.large_string()).combine_chunks())
    return pc.if_else(pc.is_in(pc.ascii_lower(texts), pa.array(["", *NO_VALUE])), None, texts)


def _read_numbers(column: Column, texts: pa.Array, spelling: Spelling, *, is_known: bool) -> Typed:
    truths = pc.index_in(pc.ascii_lower(texts), _TRUTHS)
    if truths.null_count == texts.null_count < len(texts):
        return Typed("numbers", truths.cast(pa.bool_()))
    numbers = parse_numbers(texts, spelling)
    are_all_numbers = numbers.null_count == texts.null_count
    if not is_known:
        is_text_by_choice = column.is_typed and pc.all(pc.ascii_is_decimal(texts)).as_py()
        if (
            is_text_by_choice
            or are_codes(texts)
            or not (are_all_numbers or are_spoilt_numbers(texts, numbers))
        ):
            return Typed("categories", as_categories(column))
    if not are_all_numbers:
        advice = better_spelling(texts, spelling) or "Write plain numbers or leave such cells empty"
        _refuse_gaps(column, texts, numbers, "numbers", advice, is_known=is_known)
    return Typed("numbers", numbers)


def _holds_dates(texts: pa.Array, spelling: Spelling) -> bool:
    return dates.look_like_dates(texts) or dates.fit_formats(texts, spelling.date_formats)


def _read_dates(
    column: Column, texts: pa.Array, spelling: Spelling, remembered: tuple[str, ...], *, is_known: bool
) -> Typed:
    found, *others = dates.readings_of(texts, spelling.date_formats, remembered)
    if others:
        row = pc.index(pc.equal(found.cells, others[0].cells), False).as_py()
        clock = dates.first_fitting(texts[row].as_py(), found.formats)
        raise ValueError(
            f"In {column}, {texts[row].as_py()!r} can be day first or month first. Pass --date-format "
            f'"{found.formats[clock]}" or "{others[0].formats[clock]}".'
        )
    advice = 'Correct such cells, or pass a --date-format such as "%d/%m/%y"'
    _refuse_gaps(column, texts, found.cells, "dates", advice, is_known=is_known)
    return Typed("dates", *found)


def _refuse_gaps(
    column: Column, texts: pa.Array, found: pa.Array, expected: str, advice: str, *, is_known: bool
) -> None:
    """Refuse the column if some text gave no value."""
    if found.null_count == texts.null_count:
        return
    is_odd = pc.and_(found.is_null(), texts.is_valid())
    row, odd = pc.index(is_odd, True).as_py(), texts.filter(is_odd).unique().to_pylist()
    more = f" (others have {quote(odd[1:], 2)})" if len(odd) > 1 else ""
    otherwise = "" if is_known else " If it holds categories, list it in --categories."
    raise ValueError(
        f"Expected {expected} in {column}, but data row {row + 1:,} has {quote(odd[:1])}{more}. {advice}.{otherwise}"
    )
