"""What a cell means: equal values become the same plain number or text, whichever library held them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from numbers import Complex, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weald.data.containers import Column, Factors, as_vector, factorize

Value = str | int | float | None
PLAIN_NUMBERS = frozenset({float, int, bool, type(None), Decimal, np.float64, np.float32, np.int64, np.bool_})
NUMBER = re.compile(r"\s*[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)\s*", re.ASCII | re.IGNORECASE)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Numbers(NamedTuple):
    """A column as numbers. Its `kinds` say what they stand for: numbers, dates or durations."""

    cells: NDArray[Any]
    kinds: frozenset[str]


class Distinct(NamedTuple):
    """A column whose row `i` holds `values[positions[i]]`. None is missing, and a value may repeat."""

    values: list[Value]
    positions: NDArray[np.integer]
    kinds: frozenset[str]

    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.positions, minlength=len(self.values))

    def as_text(self) -> Distinct:
        """With numbers spelt out: among text, CSV readers give 1 in one place and "1" in another."""
        if "numbers" not in self.kinds:
            return self
        return self._replace(values=[None if value is None else str(value) for value in self.values])


def read_vector(column: Column) -> Numbers | None:
    """The column as numbers, if its type says that it holds nothing else."""
    vector = as_vector(column)
    if vector is None:
        is_objects = getattr(column, "dtype", None).__class__ is np.dtypes.ObjectDType
        if not is_objects or not PLAIN_NUMBERS.issuperset(map(type, objects := np.asarray(column))):
            return None
        vector = objects.astype(np.float64)
        if np.isnan(vector).all():
            return None
    if vector.dtype.kind not in "Mm":
        return Numbers(vector, frozenset({"numbers"}))
    # Whole seconds and their fraction are each exact, so their sum does not depend on the unit.
    whole = vector.astype(f"{vector.dtype.kind}8[s]")
    seconds = whole.view(np.int64) + (vector - whole) / np.timedelta64(1, "s")
    return Numbers(seconds, frozenset({"dates" if vector.dtype.kind == "M" else "durations"}))


def read_distinct(column: Column, name: str, *, any_object: bool = False) -> Distinct:
    """The column's values. With `any_object`, what is neither number, date nor text stands for its text."""
    kinds = frozenset({"numbers"})
    vector = as_vector(column)
    if vector is not None and vector.dtype.kind in "Mm" and (instants := read_vector(vector)):
        column, kinds = instants
    values, positions = distinct_objects(column, name)
    values = values.tolist() if isinstance(values, np.ndarray) else values
    types = set(map(type, values)) - {type(None)}
    if types == {str}:
        return Distinct(values, positions, frozenset({"text"}))
    meanings = [_meaning(value, name, any_object) for value in values]
    found = frozenset(kind for value, kind in meanings if value is not None)
    return Distinct([value for value, _ in meanings], positions, kinds if found == {"numbers"} else found)


def distinct_objects(column: Column, name: str) -> Factors:
    try:
        return factorize(column)
    except TypeError as error:
        raise _not_a_cell(name, f"a collection ({error})") from error


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _meaning(value: Any, name: str, any_object: bool) -> tuple[Value, str]:
    if isinstance(value, str | bytes):
        return str.__str__(value) if isinstance(value, str) else value.decode(
            errors="backslashreplace"
        ), "text"
    if is_missing(value):
        return None, ""
    if isinstance(value, np.datetime64 | np.timedelta64) and (instant := read_vector(np.array([value]))):
        return instant.cells.item(), min(instant.kinds)
    if isinstance(value, bool | np.bool_):
        return bool(value), "numbers"
    if isinstance(value, Real | Decimal):
        number: Any = value
        return int(number) if float(number).is_integer() else float(number), "numbers"
    if isinstance(value, Complex):
        raise ValueError(f"Complex data not supported: {name} holds {value!r}.")
    if type(value).__name__ == "Period":
        value = value.start_time
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        return _seconds((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH), "dates"
    if isinstance(value, time):
        return _seconds(datetime.combine(EPOCH, value, value.tzinfo or UTC) - EPOCH), "durations"
    if isinstance(value, timedelta):
        return _seconds(value), "durations"
    if any_object:
        return str(value), "text"
    raise _not_a_cell(name, repr(value))


def _seconds(span: timedelta) -> float:
    nanoseconds = span.microseconds * 1000 + getattr(span, "nanoseconds", 0)
    return span.days * 86_400 + span.seconds + nanoseconds / 1e9


def _not_a_cell(name: str, found: str) -> TypeError:
    return TypeError(
        f"Each cell of this argument must be a string, a number or a date, but {name} holds {found}. "
        "Convert it to text or numbers, or leave it out."
    )


def parse_numbers(column: Distinct, name: str, advice: str) -> Numbers:
    """The column as numbers, those written as text included."""
    if odd := [value for value in column.values if isinstance(value, str) and not NUMBER.fullmatch(value)]:
        raise ValueError(f"Expected numbers, but {name} holds the text {quote(sorted(odd))}. {advice}")
    kinds = frozenset("numbers" if kind == "text" else kind for kind in column.kinds)
    return Numbers(np.array(column.values, object).astype(np.float64)[column.positions], kinds)


def quote(values: Iterable[Any], limit: int = 5) -> str:
    """The first few values, for a message."""
    values = list(values)
    shown = ", ".join(repr(value)[:80] for value in values[:limit])
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"
