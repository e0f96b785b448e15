"""Users' names, labels and numbers, made fit to show. Escaping them is left to whoever knows the format."""

from __future__ import annotations

import math
import re
import unicodedata
from contextlib import suppress
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

from sklearn.pipeline import Pipeline

from weald.data.containers import unwrap

# Controls, line breaks, marks that turn the text after them around, and what UTF-8 or XML cannot hold.
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def shown(value: Any) -> str:
    """The value as one line of text."""
    return _UNSHOWABLE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def width_of(text: str) -> int:
    """In Latin letters, two of which are as wide as a Chinese or Korean one."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def shortened(value: Any, width: int = 32) -> str:
    """Without its middle if it is too wide, since long names tend to differ at an end."""
    if width_of(text := shown(value)) <= width:
        return text

    def count_fitting(letters: str, room: int) -> int:
        return sum(used <= room for used in accumulate(map(width_of, letters[:room])))

    tail = width // 3
    head = text[: count_fitting(text, width - tail - 1)]
    return f"{head}…{text[len(text) - count_fitting(text[::-1], tail) :]}"


def four_digits(number: float) -> str:
    """The format that gives this number four digits, or all those before its point."""
    size = abs(number) or 1
    return f",.{max(3 - math.floor(math.log10(size)), 0)}f" if 1e-4 < size < 1e9 else ".3e"


def column_names(n_columns: int, *sources: Any, given: Any = None, unnamed: str = "x[{}]") -> list[str]:
    """The names `given`, or those of the first model or table among the `sources` that has any."""
    if given is not None:
        return checked_names("feature_names", given, n_columns, "columns")
    for source in sources:
        is_frame = hasattr(source, "columns")
        names = unwrap(source)[1] if is_frame else getattr(source, "feature_names_in_", None)
        if names is not None and len(names) == n_columns:
            return [shown(name) for name in names]
    return [unnamed.format(column) for column in range(n_columns)]


def names_from_steps(model: Any) -> list[Any]:
    """As a source for `column_names`: what a pipeline calls the columns that reach its last step, if it can."""
    pipeline = getattr(model, "best_estimator_", model)
    if isinstance(pipeline, Pipeline) and len(pipeline) > 1:
        with suppress(AttributeError, ValueError):
            return [SimpleNamespace(feature_names_in_=pipeline[:-1].get_feature_names_out())]
    return []


def checked_names(parameter: str, names: Any, count: int, what: str) -> list[str]:
    if isinstance(names, str) or not hasattr(names, "__len__"):
        raise TypeError(f"{parameter} must be a list of names, but it is {names!r:.80}.")
    if len(names) != count:
        raise ValueError(
            f"{parameter} has {len(names)} names, but there are {count} {what}. Give one for each."
        )
    return [shown(name) for name in names]
