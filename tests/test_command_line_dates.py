"""Months and times of day, as people write them."""

from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest
from command_line import QUICK, predictions, printed, write

from weald.cli.options import Spelling
from weald.cli.reading.columns import read_column
from weald.cli.reading.sheet import Column

MONTHS = [datetime(2023, 1, 1), datetime(2023, 5, 1), datetime(2024, 11, 1)]


def read(cells):
    return read_column(Column("x", pa.chunked_array([cells]), Path("t.csv"), False), Spelling())


@pytest.mark.parametrize("spelling", ["%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%b %Y", "%B %Y", "%b-%Y"])
def test_a_month_is_its_first_day(spelling):
    assert read([f"{month:{spelling}}" for month in MONTHS] + [""]).cells.to_pylist() == [*MONTHS, None]


def test_twelve_hour_times_count_from_midnight():
    cells = ["12:05 AM", "7:00 AM", "7am", "12:00 PM", "1:45:30\N{NARROW NO-BREAK SPACE}p.m.", "23:10"]
    minutes = [5, 420, 420, 720, 825.5, 1390]
    assert read(cells).cells.to_pylist() == [timedelta(minutes=each) for each in minutes]


@pytest.mark.parametrize(
    "cells",
    [
        ["2008-09", "2009-10", "2010-11"],
        [f"2023-{week:02}" for week in range(1, 20)],
        ["1234-01", "5678-02", "4321-03"],
        ["AM", "PM"],
    ],
    ids=["seasons", "weeks", "part numbers", "halves"],
)
def test_what_only_resembles_them_stays_categories(cells):
    assert read(cells).kind == "categories"


@pytest.mark.parametrize("cells", [["2023-01", "2023-02", "2023-13"], ["7:00 AM", "8:00 PM", "13:00 PM"]])
def test_an_impossible_one_is_named(cells):
    with pytest.raises(ValueError, match=f"data row 3 has '{cells[2]}'"):
        read(cells)


def test_months_and_times_that_the_fit_never_saw_fall_in_order(tmp_path):
    months = [f"{year}-{month:02}" for year in (2022, 2023) for month in range(1, 13)]
    hours = [f"{hour}:00 {half}" for half in ("AM", "PM") for hour in (12, *range(1, 12))]
    for seen, unseen in (months, ["2021-07", "2024-02"]), (hours, ["12:30 AM", "9:15 PM"]):
        table = write(tmp_path / "t.csv", {"x": seen * 3, "y": (["early"] * 12 + ["late"] * 12) * 3})
        printed("fit", table, "--target", "y", *QUICK, "--out", tmp_path / "m.weald")
        rows = predictions(tmp_path / "m.weald", write(tmp_path / "new.csv", {"x": unseen}))
        assert [row["y"] for row in rows] == ["early", "late"]
