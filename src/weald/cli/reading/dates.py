"""Dates and times from text. An order of day and month is never guessed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from weald.cli.reading.files import connect

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](\d\d){1,2}|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|\d\d?(st|nd|rd|th|\.)?[-/ ]{_MONTH}[-/, ]+\d{{2,4}}|{_MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}}"
    rf"|\d\d{_MONTH}\d{{4}}|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?|\d\d?\. \d\d?\. \d{{4}}|{_MONTH} +\d\d? \d\d:.* \d{{4}}"
)
_LOOKS_LIKE_A_DATE = re.compile(rf"([a-z]{{3,9}},? )?({_DAY})(,?[ T]\d.*)?", re.IGNORECASE)
_LOOKS_LIKE_A_TIME = r"^(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$"
_DAY_FORMATS = [
    *(order.replace("/", mark) for order in ("%d/%m/%Y", "%m/%d/%Y") for mark in "/-."),
    *("%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
]
_CLOCK_FORMATS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_SAMPLE = 200


class Dates(NamedTuple):
    """Null where a text is no date. `formats` are those that it took, beyond year-month-day."""

    cells: pa.Array
    formats: tuple[str, ...]


def look_like_dates(texts: pa.Array) -> bool:
    sample = _sample(texts).to_pylist()
    return 2 * sum(map(bool, map(_LOOKS_LIKE_A_DATE.fullmatch, sample))) > len(sample)


def fit_formats(texts: pa.Array, formats: Sequence[str]) -> bool:
    """Whether most texts are dates in these formats."""
    return bool(formats) and 2 * _parse(sample := _sample(texts), formats).null_count < len(sample)


def _sample(texts: pa.Array) -> pa.Array:
    texts = texts.drop_null()
    return texts[:: max(len(texts) // _SAMPLE, 1)]


def readings_of(texts: pa.Array, given: Sequence[str], remembered: Sequence[str]) -> list[Dates]:
    """The different ways to read every text as a date. If there is none, the way that reads most of them."""
    best = Dates(_parse(texts, given or remembered), tuple(given or remembered))
    if given or best.cells.null_count == texts.null_count:
        return [best]
    whole: list[Dates] = []
    sample = _sample(texts)
    for day in _DAY_FORMATS:
        formats = tuple(day + clock for clock in _CLOCK_FORMATS)
        # A query takes a while, so a format whose mark is absent is not tried.
        if not pc.any(pc.match_substring(sample, day[2])).as_py():
            continue
        if 2 * _parse(sample, formats, or_year_first=False).null_count >= len(sample):
            continue
        found = Dates(_parse(texts, formats), formats)
        best = min(best, found, key=lambda dates: dates.cells.null_count)
        if found.cells.null_count == texts.null_count and not any(
            found.cells.equals(each.cells) for each in whole
        ):
            whole.append(found)
    return whole or [best]


def first_fitting(text: str, formats: Sequence[str]) -> int:
    """The position of the first format that reads the text."""
    return next(
        index for index, each in enumerate(formats) if not _parse(pa.array([text]), [each]).null_count
    )


def _parse(texts: pa.Array, formats: Sequence[str], *, or_year_first: bool = True) -> pa.Array:
    # DuckDB would take 01/02/03 for a day of the year 1, with a format's %Y as without.
    ways = ["try_strptime(text, $formats)::TIMESTAMP"] if formats else []
    if or_year_first:
        ways.append(r"if(regexp_matches(text, '^\d{4}[-/]'), try_cast(text AS TIMESTAMPTZ)::TIMESTAMP, NULL)")
    query = f"SELECT if(year(found) >= 100, found, NULL) FROM (SELECT coalesce({', '.join(ways)}) found FROM texts)"
    with connect() as database:
        database.register("texts", pa.table({"text": texts}))
        try:
            found = database.sql(
                query, params={"formats": list(formats)} if formats else None
            ).to_arrow_table()
        except duckdb.Error as error:
            cause = str(error).partition("\n")[0].partition(": ")[2]
            raise ValueError(f"--date-format takes codes such as %d/%m/%Y. {cause}") from error
    return found.column(0).combine_chunks()


def parse_times(texts: pa.Array) -> pa.Array:
    """Hours and minutes, with or without seconds, as durations. Null where a text is none."""
    is_time = pc.match_substring_regex(texts, _LOOKS_LIKE_A_TIME)
    with_seconds = pc.binary_join_element_wise(pc.if_else(is_time, texts, None).cast(pa.string()), "0", ":")
    parts = pc.split_pattern(with_seconds, ":")
    hours, minutes, seconds = (pc.list_element(parts, index).cast(pa.float64()) for index in range(3))
    total = pc.add(pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60), seconds)
    return pc.round(pc.multiply(total, 1e6)).cast(pa.int64(), safe=False).cast(pa.duration("us"))


def look_like_times(texts: pa.Array) -> bool:
    sample = _sample(texts)
    return 2 * parse_times(sample).null_count < len(sample)
