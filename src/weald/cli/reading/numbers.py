"""Numbers from text, and text that is meant as numbers but cannot be read as them."""

from __future__ import annotations

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from weald.cli.options import Spelling
from weald.data.categories import MAX_GRADES, text_is_category
from weald.data.values import NUMBER, read_distinct

_MARKS = {".": r"\.", ",": ",", " ": "[ \u00a0\u202f]", "'": "['\u2019]"}
_DRESSED_NUMBER = re.compile(
    r"(?P<before>[^\w#]*?|[A-Z]{3} |R\$ ?|(kr|Rs|Rp|Fr)\.? )"
    r"(?P<digits>(\d+((,\d\d)+,\d{3}|([.,'\u2019 ]\d{3})*)|(?=[.,]\d))(?P<fraction>[.,]\d+)?([Ee][-+]?\d+)?)"
    r"(?P<after>[^\w]*[^\W\d]{0,8}([/.][^\W\d]{0,4})?[23]?\W*)"
)
_SAMPLE = 2000


def parse_numbers(texts: pa.Array, spelling: Spelling) -> pa.Array:
    """Null where a text is no number in that spelling."""
    decimal = spelling.decimal or ("," if spelling.thousands == "." else ".")
    if spelling.thousands == decimal:
        raise ValueError(f"--decimal and --thousands are both {decimal!r}. They must differ.")
    texts = pc.replace_substring(texts, "\N{MINUS SIGN}", "-")
    if spelling.thousands:
        mark = _MARKS[spelling.thousands]
        is_grouped = pc.match_substring_regex(
            texts, rf"^[-+]?[1-9]\d?\d?({mark}\d{{3}})+({_MARKS[decimal]}\d*)?$"
        )
        texts = pc.if_else(is_grouped, pc.replace_substring_regex(texts, mark, ""), texts)
    if decimal == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    is_number = pc.match_substring_regex(texts, f"^{NUMBER.pattern}$", ignore_case=True)
    return pc.if_else(is_number, texts, None).cast(pa.float64())


def are_codes(texts: pa.Array) -> bool:
    """Whether these are strings of digits, some of which have zeros in front that a number would lose."""
    return bool(pc.any(pc.starts_with(texts, "0")).as_py()) and bool(
        pc.all(pc.ascii_is_decimal(texts)).as_py()
        and pc.any(pc.match_substring_regex(texts, r"^0\d")).as_py()
    )


def are_spoilt_numbers(texts: pa.Array, numbers: pa.Array) -> bool:
    """Whether a column, some of which is no number, holds quantities all the same."""
    texts, numbers = texts.drop_null(), numbers.filter(texts.is_valid())
    step = max(len(texts) // _SAMPLE, 1)
    sample = texts[::step].to_pylist()
    # One word for "unknown" may fill most of the rows, so each value is also counted just once.
    distinct = list(set(sample))
    if _are_dressed_numbers(sample) or (len(distinct) > MAX_GRADES and _are_dressed_numbers(distinct)):
        return True
    if numbers.null_count == len(numbers):
        return False
    # The library's rule knows the decimal point alone.
    plain = pc.if_else(pc.match_substring_regex(texts, r"^\d+$"), texts, numbers.cast(pa.string()))
    try:
        text_is_category(read_distinct(pc.coalesce(plain, texts), ""), "", digits_are_codes=True)
    except ValueError:
        return True
    return False


def _are_dressed_numbers(texts: list[str]) -> bool:
    """With units, currency signs, brackets, or marks of another spelling."""
    matches = (_DRESSED_NUMBER.fullmatch(unicodedata.normalize("NFKC", text)) for text in texts)
    found = [match for match in matches if match]
    if 3 * len(found) < 2 * len(texts):
        return False
    values = {match["digits"] for match in found}
    units = {match["before"].strip("+-") + match["after"].lower() for match in found}
    if any(re.fullmatch(r"0\d+", value) for value in values) and not any(each["fraction"] for each in found):
        return False
    has_marks = not all(map(str.isdigit, values))
    has_one_unit = len(units) == 1 and units != {""} and len(values) >= 3
    is_a_scale = len(values) > MAX_GRADES and len(units) <= 3 and len(found) == len(texts)
    return has_marks or has_one_unit or is_a_scale


def better_spelling(texts: pa.Array, spelling: Spelling) -> str:
    """A sentence with the options under which every text is a number, if there are any."""
    fitting = []
    for decimal in ".,":
        for thousands in (None, *(mark for mark in _MARKS if mark != decimal)):
            if parse_numbers(texts, Spelling(decimal, thousands)).null_count == texts.null_count:
                options = [f'--decimal "{decimal}"'] * (decimal != (spelling.decimal or ".") or not thousands)
                fitting.append(" ".join(options + [f'--thousands "{thousands}"'] * bool(thousands)))
                break
    return f"Pass {' or '.join(fitting)}" if fitting else ""
