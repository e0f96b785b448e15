"""A file as people save it gives the clean file's result, or a message that names the cause."""

import csv
import unicodedata
from pathlib import Path

import pyarrow as pa
import pytest
from command_line import QUICK, as_text, customers, predictions, printed, refusal, run, write
from pyarrow import parquet

import weald
from weald.cli.reading.files import connect

TABLE = customers()
CLEAN = as_text(TABLE)
LINES = CLEAN.splitlines(keepends=True)


def respelt(name, spell, **dialect):
    return as_text(TABLE | {name: list(map(spell, TABLE[name]))}, **dialect)


def with_cell(name, cell):
    return as_text(TABLE | {name: [*TABLE[name][:4], cell, *TABLE[name][5:]]})


def with_line(line):
    return "".join([*LINES[:5], line, *LINES[5:]])


DECIMAL_COMMAS = respelt("amount", lambda amount: str(amount).replace(".", ","), delimiter=";")
GROUPED = respelt("amount", lambda amount: f"{amount:,}".translate({44: ".", 46: ","}), delimiter=";")
SAME = {
    "semicolons": (as_text(TABLE, delimiter=";"),),
    "tabs": (as_text(TABLE, delimiter="\t"),),
    "quotes": (as_text(TABLE, quoting=csv.QUOTE_ALL),),
    "byte-order mark and mixed line ends": ("\ufeff" + CLEAN.replace("\n", "\r\n", 9),),
    "titles": ("churn\nMade by: us, today\n\n" + CLEAN,),
    "padded titles": ("Report on churn,,,,,\n,,,,,\n" + CLEAN,),
    "skipped lines": ("a,b,c,d,e,f,g\n" + CLEAN, "--skip", 1),
    "empty rows": (with_line("\n   \n,,,,,\n") + ",,,,,\n\n",),
    "empty last column": (CLEAN.replace("\n", ",\n"),),
    "spaces": (respelt("city", " {} ".format).replace("amount", " amount "),),
    "no-break spaces": (CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),),
    "separate accents": (unicodedata.normalize("NFD", CLEAN),),
    "capitals": (respelt("active", lambda truth: str(truth).upper()),),
    "day first": (respelt("signup", "{:%d.%m.%Y}".format),),
    "month first": (respelt("signup", "{0.month}/{0.day}/{0.year} 0:00".format),),
    "month names": (respelt("signup", "{:%d %b %Y}".format),),
    "zones": (respelt("signup", "{}T02:00:00+02:00".format),),
    "own dates": (respelt("signup", "{:%y_%m_%d}".format), "--date-format", "%y_%m_%d"),
    "dates as digits": (respelt("signup", "{:%d%m%Y}".format), "--date-format", "%d%m%Y"),
    "decimal commas": (DECIMAL_COMMAS, "--decimal", ","),
    "thousands": (GROUPED, "--decimal", ",", "--thousands", "."),
}
REFUSED = {
    "decimal commas": (DECIMAL_COMMAS, 'Pass --decimal ","'),
    "thousands": (GROUPED, '--decimal "," --thousands "."'),
    "units": (respelt("amount", "{} kg".format), "Expected numbers in column 'amount'"),
    "whole units": (respelt("amount", lambda amount: f"{amount // 500:.0f}kg"), "column 'amount'"),
    "money": (respelt("amount", "${:,.0f}".format), "column 'amount'"),
    "brackets": (respelt("amount", lambda amount: f"({abs(amount)})"), "column 'amount'"),
    "crowns": (respelt("amount", "kr {}".format), "column 'amount'"),
    "lakhs": (respelt("amount", lambda amount: f"1,20,{abs(amount) % 900:03.0f}"), "column 'amount'"),
    "comma and exponent": (respelt("amount", lambda amount: f"{amount:e}".replace(".", ",")), "--decimal"),
    "comma first": (respelt("amount", lambda amount: f",{abs(amount):.0f}"), "--decimal"),
    "commas among words": (
        respelt("amount", lambda amount: str(amount).replace(".", ",") if amount > 1200 else "k.A."),
        "column 'amount'",
    ),
    "accounts": (respelt("amount", lambda amount: f"${amount}" if amount > 1200 else "$ -"), "'amount'"),
    **{
        spelling: (respelt("signup", f"{{:{spelling}}}".format), "--date-format")
        for spelling in ("%d%b%Y", "%d/%b/%Y", "%Y-%b-%d", "%d. %m. %Y", "%a %b %d %H:%M:%S %Y")
    },
    "one stray": (with_cell("amount", "#DIV/0!"), "data row 5 has '#DIV/0!'"),
    "no such day": (with_cell("signup", "2024-02-30"), "data row 5 has '2024-02-30'"),
    "either order": (respelt("signup", "01/{:%m/%Y}".format), '--date-format "%d/%m/%Y" or "%m/%d/%Y"'),
    "short years": (respelt("signup", "{:%d/%m/%y}".format), "--date-format"),
    "long row": (with_line("1,2,3,4,5,6,7\n"), "Line 6 of"),
    "short row": ("Title\n" + with_line("1,2\n"), "Line 7 of"),
    "open quote": (with_line('1,2,3,4,5,"6\n').replace('"Köln, Süd"', "Köln"), "never closed"),
    "totals": (CLEAN + "Total,,,9.5,,\n", "row of totals"),
    "twice": (CLEAN.replace("active", "city"), "2 columns named 'city'"),
    "no rows": (LINES[0], "no rows"),
    "nothing": ("", "is empty"),
    "no names": ("1,2\n3,4\n", "Add a line of column names"),
}


def fit(table, out, *options):
    return "fit", table, "--target", "churn", *QUICK, "--out", out, *options


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    """The clean table, its model, and that model's predictions for it."""
    folder = tmp_path_factory.mktemp("clean")
    table, model = write(folder / "clean.csv", CLEAN), folder / "clean.weald"
    printed(*fit(table, model))
    return table, model, predictions(model, table)


@pytest.mark.parametrize("case", SAME)
def test_another_spelling_gives_the_same_result(clean, tmp_path, case):
    (text, *options), (_, model, expected) = SAME[case], clean
    table = write(tmp_path / "t.csv", text)
    assert predictions(model, table, *options) == expected
    printed(*fit(table, tmp_path / "m.weald", *options))
    # The model remembers how numbers and dates were spelt.
    assert predictions(tmp_path / "m.weald", table, *(options if "--skip" in options else [])) == expected


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_read_is_named(clean, tmp_path, case):
    table, words = write(tmp_path / "t.csv", REFUSED[case][0]), REFUSED[case][1]
    assert words in refusal(*fit(table, tmp_path / "m.weald"))
    assert words in refusal("predict", clean[1], table)


def test_the_order_of_day_and_month_is_remembered_and_can_be_overruled(clean, tmp_path):
    model = tmp_path / "m.weald"
    printed(*fit(write(tmp_path / "t.csv", respelt("signup", "{:%d/%m/%Y}".format)), model))
    expected = predictions(clean[1], write(tmp_path / "a.csv", respelt("signup", "{:%Y-%m}-01".format)))
    assert predictions(model, tmp_path / "a.csv") == expected
    assert predictions(model, write(tmp_path / "b.csv", respelt("signup", "01/{:%m/%Y}".format))) == expected
    american = write(tmp_path / "c.csv", respelt("signup", "{:%m/01/%Y}".format))
    assert predictions(model, american, "--date-format", "%m/%d/%Y") == expected


def test_semicolons_part_columns_that_all_have_decimal_commas(tmp_path):
    table = write(tmp_path / "t.csv", "a;b;churn\n" + "".join(f"{row},5;2,5;{row},25\n" for row in range(20)))
    assert "from 0.25 to 19.25" in printed(*fit(table, tmp_path / "m.weald", "--decimal", ","))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(clean, tmp_path, encoding):
    table = write(tmp_path / "t.csv", CLEAN, encoding)
    assert "--encoding" in refusal("predict", clean[1], table)
    assert predictions(clean[1], table, "--encoding", encoding) == clean[2]


def test_parquet_gives_the_same_result(clean, tmp_path):
    table, model = tmp_path / "t.PARQUET", tmp_path / "m.weald"
    parquet.write_table(pa.table(TABLE | {"city": pa.array(TABLE["city"]).dictionary_encode()}), table)
    printed(*fit(table, model))
    assert predictions(clean[1], table) == predictions(model, clean[0]) == clean[2]
    assert predictions(model, table, "--keep", "signup,city")[0]["signup"] == str(TABLE["signup"][0])


@pytest.mark.parametrize(
    ("cells", "options", "kind"),
    [
        (["1.5", "NA", "", "?", "\N{MINUS SIGN}2", "1e3"], (), "numbers"),
        (["007", "120"], (), "categories"),
        (["007", "120"], ("--numbers", "x"), "numbers"),
        (["1", "2", "3"], ("--categories", "x"), "categories"),
        (["1", "2", "3", "5+"], (), "categories"),
        (["1st", "2nd", "3rd"], (), "categories"),
        (["18-24", "25-34", "65+"], (), "categories"),
        (["NA", "DE", "FR"], (), "categories"),
        (["10.0.0.1", "10.0.0.2"], (), "categories"),
        (["9:30", "13:45:10"], (), "durations"),
    ],
)
def test_a_column_is_read_as_what_it_looks_like(tmp_path, cells, options, kind):
    table = write(tmp_path / "t.csv", {"x": cells * 10, "churn": [0, 1] * 5 * len(cells)})
    assert f"  {kind}: 'x'" in printed(*fit(table, tmp_path / "m.weald", *options))
    assert len(predictions(tmp_path / "m.weald", table)) == 10 * len(cells)


@pytest.mark.parametrize(
    ("text", "n_rows"), [("x\n1\n\n29", 3), ("x\r\n1\r\n\r\n29\r\n\r\n \r\n", 3), ('x\n1\n""\n29\n""\n', 4)]
)
def test_a_missing_value_in_a_file_of_one_column_keeps_its_row(tmp_path, text, n_rows):
    table = write(tmp_path / "t.csv", {"x": range(30), "churn": ["no"] * 15 + ["yes"] * 15})
    printed(*fit(table, tmp_path / "m.weald"))
    rows = predictions(tmp_path / "m.weald", write(tmp_path / "new.csv", text))
    assert len(rows) == n_rows and (rows[0]["churn"], rows[2]["churn"]) == ("no", "yes")


def test_ctrl_c_inside_a_query_is_an_interruption(press_ctrl_c):
    def keep_querying(database):
        # Not one endless query: DuckDB may see Ctrl-C only between tasks, and a range is one task.
        while True:
            database.sql("SELECT sum(hash(range)) FROM range(50_000_000)").fetchall()

    press_ctrl_c(inside="keep_querying")
    with pytest.raises(KeyboardInterrupt), connect() as database:
        keep_querying(database)


def test_a_late_stray_is_found(tmp_path):
    table = write(tmp_path / "t.csv", {"x": [*range(50_000), "oops"], "churn": [0, 1, 0] * 16_667})
    assert "data row 50,001 has 'oops'" in refusal(*fit(table, tmp_path / "m.weald"))


def test_missing_answers_and_columns_are_named(clean, tmp_path):
    table = write(tmp_path / "t.csv", with_cell("churn", ""))
    assert "first in data row 5" in refusal(*fit(table, tmp_path / "m.weald"))
    assert "no column 'amount'" in refusal("predict", clean[1], write(table, CLEAN.replace("amount", "sum")))


def test_levels_that_differ_only_in_case_are_pointed_out(tmp_path):
    table = write(tmp_path / "t.csv", CLEAN.replace("Paris", "PARIS", 1))
    assert "'PARIS' and 'Paris'" in run(*fit(table, tmp_path / "m.weald")).err


def test_codes_that_lost_their_zeros_are_pointed_out(clean, tmp_path):
    assert "'501'" in run("predict", clean[1], write(tmp_path / "t.csv", respelt("zip", int))).err


@pytest.mark.parametrize("name", ["t[1].csv", "s3:/bucket/t.csv", "year=2024/t.csv", "it's.csv"])
def test_a_path_is_one_local_file(clean, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write(Path("t1.csv"), "other\n1\n")
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    printed(*fit(write(Path(name), CLEAN), "m.weald"))
    assert list(weald.load("m.weald").feature_names_in_) == list(TABLE)[:-1]


def test_no_extension_can_be_fetched():
    query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    with connect() as database:
        assert database.sql(query).fetchall() == [("false",), ("false",)]
