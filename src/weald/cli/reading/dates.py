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
_YEAR, _MONTH_NUMBER = r"(19|20)\d\d", r"(0?[1-9]|1[0-2])"
_WHOLE_MONTH = rf"{_YEAR}[-/]{_MONTH_NUMBER}|{_MONTH_NUMBER}[-/]{_YEAR}|{_MONTH}[- ]{_YEAR}"
_LOOKS_LIKE_A_DATE = re.compile(rf"([a-z]{{3,9}},? )?({_DAY})(,?[ T]\d.*)?|{_WHOLE_MONTH}", re.IGNORECASE)
_YEAR_AND_PART = re.compile(r"(\d{4})[-/](\d\d?)")
_MONTH_FORMATS = ["%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%b %Y", "%B %Y", "%b-%Y"]
_TIME = (
    r"^(?P<hours>\d+)(?::(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?)?"
    r"(?:[ \x{a0}\x{202f}]?(?P<half>[ap])\.?m\.?)?$"
)
_DAY_FORMATS = [
    *(order.replace("/", mark) for order in ("%d/%m/%Y", "%m/%d/%Y") for mark in "/-."),
    *("%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
]
_CLOCK_FORMATS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_FORMATS = [
    *(tuple(day + clock for clock in _CLOCK_FORMATS) for day in _DAY_FORMATS),
    *((month,) for month in _MONTH_FORMATS),
]
_SAMPLE = 200


class Dates(NamedTuple):
    """Null where a text is no date. `formats` are those that it took, beyond year-month-day."""

    cells: pa.Array
    formats: tuple[str, ...]


def look_like_dates(texts: pa.Array) -> bool:
    sample = _sample(texts).to_pylist()
    n_alike = sum(map(bool, map(_LOOKS_LIKE_A_DATE.fullmatch, sample)))
    return 2 * n_alike > len(sample) and not _are_periods(sample)


def _are_periods(texts: list[str]) -> bool:
    """Weeks such as 2023-37, or seasons such as 2009-10, of which some could pass for months."""
    found = [(int(each[1]), int(each[2])) for each in map(_YEAR_AND_PART.fullmatch, set(texts)) if each]
    are_seasons = len(found) > 1 and all((year + 1) % 100 == part for year, part in found)
    return are_seasons or len({part for _, part in found if part > 12}) > 2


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
    for formats in _FORMATS:
        # A query takes a while, so a format whose mark is absent is not tried.
        if not pc.any(pc.match_substring(sample, formats[0][2])).as_py():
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
    """Times such as 13:45, 13:45:10, 1:45 PM and 1pm, as durations. Null where a text is none."""
    parts = pc.extract_regex(pc.ascii_lower(texts), _TIME)
    *digits, half = parts.flatten()
    hours, minutes, seconds = (pc.utf8_lpad(each, 1, "0").cast(pa.float64()) for each in digits)
    of_half = pc.add(pc.if_else(pc.equal(hours, 12), 0, hours), pc.if_else(pc.equal(half, "p"), 12, 0))
    # Without AM or PM it needs minutes, or any whole number would be a time.
    hours = pc.if_else(
        pc.equal(half, ""),
        pc.if_else(pc.equal(digits[1], ""), None, hours),
        pc.if_else(pc.less_equal(hours, 12), of_half, None),
    )
    total = pc.add(pc.multiply(pc.add(pc.multiply(hours, 60), minutes), 60), seconds)
    return pc.round(pc.multiply(total, 1e6)).cast(pa.int64(), safe=False).cast(pa.duration("us"))


def look_like_times(texts: pa.Array) -> bool:
    sample = _sample(texts)
    return 2 * parse_times(sample).null_count < len(sample)
