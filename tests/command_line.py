"""Run the weald command in this process, on a small table of every kind of column."""

import csv
import io
from contextlib import redirect_stderr, redirect_stdout
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from weald.cli import main

QUICK = ("--model", "random-forest", "--set", "n_estimators=8")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        status = main(list(map(str, arguments)))
    return Outcome(status, out.buffer.getvalue().decode(), err.getvalue())


def printed(*arguments):
    outcome = run(*arguments)
    assert outcome.status == 0, outcome.err
    return outcome.out


def refusal(*arguments):
    outcome = run(*arguments)
    lines = [line for line in outcome.err.splitlines() if not line.startswith("Note: ")]
    assert outcome.status and len(lines) == 1 and lines[0].startswith("Error: "), outcome
    return lines[0]


def predictions(*arguments):
    return list(csv.DictReader(io.StringIO(printed("predict", *arguments))))


def customers(n_rows=80):
    random = np.random.default_rng(0)
    amount, days = random.uniform(-200, 2500, n_rows).round(2), random.integers(300, size=n_rows)
    city = random.choice(["Zürich", "Köln, Süd", "Paris"], n_rows)
    return {
        "zip": random.choice(["01234", "20095", "00501"], n_rows).tolist(),
        "signup": [date(2024, 1, 15) + timedelta(day) for day in days.tolist()],
        "city": city.tolist(),
        "amount": amount.tolist(),
        "active": random.choice([True, False], n_rows).tolist(),
        "churn": np.where(amount / 2500 + days / 300 + 0.3 * (city == "Paris") > 1, "yes", "no").tolist(),
    }


def as_text(columns, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(
        [columns, *zip(*columns.values(), strict=True)]
    )
    return text.getvalue()


def write(path, table, encoding="utf-8"):
    path.write_bytes((table if isinstance(table, str) else as_text(table)).encode(encoding))
    return path
