"""Which columns are categories, which levels they have, and their codes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import compress, repeat
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.data.values import NUMBER, Distinct, Value, quote

MAX_LEVELS = 2**24  # Codes are float32.
MAX_SINGLETONS = 32
MAX_GRADES = 20  # More distinct numbers than this are no short list of grades or sizes.

ZERO_PADDED = re.compile(r"0\d+")
LETTERED_CODE = re.compile(r"[a-z]\d+|\d+[a-f]", re.IGNORECASE)
NO_VALUE = re.compile(r"\W*|n/?a|#.*[!?]|#n/a|<na>|null|none|missing|\\n", re.IGNORECASE)
FORMATTED_NUMBER = re.compile(r"-?[$€£¥]?(\d{1,3}([,.' ]\d{3})+|\d+)([.,]\d+)?\s?[%€]?")


def chosen_columns(choice: Any, n_columns: int, names: Sequence[str] | None) -> set[int]:
    """The columns that a mask, or a list of indices or names, picks as categories."""
    if choice is None:
        return set()
    items = np.asarray(choice, object).tolist()
    if isinstance(items, list):
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            if len(items) != n_columns:
                raise ValueError(
                    f"categorical_features is a mask of length {len(items)}, but X has {n_columns} columns."
                )
            return set(compress(range(n_columns), items))
        if all(isinstance(item, Integral) for item in items):
            if outside := [item for item in items if not 0 <= item < n_columns]:
                raise ValueError(
                    f"categorical_features holds {quote(outside)}, but X has columns 0 to {n_columns - 1}."
                )
            return set(map(int, items))
        if all(isinstance(item, str) for item in items):
            index_of = {name: index for index, name in enumerate(names or ())}
            if unknown := [item for item in items if item not in index_of]:
                found = f"the columns {quote(names, 20)}" if names else "no column names: give indices"
                raise ValueError(f"categorical_features names {quote(unknown)}, but X has {found}.")
            return {index_of[item] for item in items}
    raise ValueError(
        "categorical_features must be 'from_dtype', None, a boolean mask, or a list of column indices or "
        f"of column names, not {choice!r}."
    )


def text_is_category(column: Distinct, name: str, *, digits_are_codes: bool) -> bool:
    """Whether a column with text holds categories, or numbers. Refuses numbers spoilt by a few odd cells."""
    texts = [value for value in column.values if isinstance(value, str)]
    numbers = [value for value in column.values if isinstance(value, int | float)]
    spelt = list(filter(NUMBER.fullmatch, texts))
    if any(map(ZERO_PADDED.fullmatch, spelt)):
        return True
    if len(spelt) == len(texts):
        return digits_are_codes and not numbers and all(map(str.isdigit, texts))
    if not (numbers or spelt or any(map(FORMATTED_NUMBER.fullmatch, texts))):
        return True
    odd = sorted(set(texts).difference(spelt))
    if _are_strays(odd, {*numbers, *map(float, spelt)}, column):
        raise ValueError(
            f"The values of {name} look like numbers, except for the text {quote(odd)}. Correct those "
            "cells or make them missing, and convert the column to numbers. If it does hold categories, "
            "give it a category dtype or list it in categorical_features."
        )
    return True


def _are_strays(odd: list[str], numbers: set[float], column: Distinct) -> bool:
    words = [text for text in odd if not NO_VALUE.fullmatch(text.strip())]
    if not words:
        return len(numbers) >= 2
    n_fractions = sum(number % 1 > 0 for number in numbers)
    if len(words) > 1 and not n_fractions and all(map(LETTERED_CODE.fullmatch, words)):
        return False
    n_formatted = sum(map(bool, map(FORMATTED_NUMBER.fullmatch, words)))
    n_numbers, n_words = len(numbers) + n_formatted, len(words) - n_formatted
    if (n_numbers > MAX_GRADES and n_numbers >= 10 * n_words) or n_fractions > 2 * len(words):
        return True
    # Among few whole numbers, "5+" or a word that recurs is one more grade, but a lone word is a slip.
    is_lone = len(words) == 1 and column.counts()[column.values.index(words[0])] == 1
    return is_lone and len(numbers) >= 3 and not any(map(str.isdigit, words[0]))


def learn_levels(column: Distinct, name: str) -> tuple[Value, ...]:
    """The values present, sorted. Values that occur once are left out when they are many."""
    totals: dict[Any, int] = dict(zip(column.values, column.counts().tolist(), strict=True))
    if len(totals) < len(column.values):
        totals = Counter()
        for value, count in zip(column.values, column.counts().tolist(), strict=True):
            totals[value] += count
    totals.pop(None, None)
    recurring = [value for value, count in totals.items() if count > 1]
    levels = recurring if len(totals) - len(recurring) > MAX_SINGLETONS else list(totals)
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"There are {len(levels):,} categories in {name}, and weald takes at most {MAX_LEVELS:,}. "
            "Group them, or leave the column out."
        )
    return tuple(sorted(levels))


def encode(column: Distinct, code_of: Mapping[Value, float]) -> NDArray[np.float32]:
    codes = np.fromiter(map(code_of.get, column.values, repeat(np.nan)), np.float32, len(column.values))
    return codes.take(column.positions)
