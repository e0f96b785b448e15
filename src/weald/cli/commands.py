"""The commands and their options. Each imports its work only when it runs, so that help is quick."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from weald import __version__
from weald.cli.families import FAMILIES
from weald.cli.options import FitOptions, Reading, Spelling
from weald.cli.terminal import say, shows_progress

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, readable=False, path_type=Path)
Command = Callable[..., None]


def _columns_option(name: str, purpose: str) -> Callable[[Command], Command]:
    return click.option(name, multiple=True, metavar="COLUMNS", help=f"{purpose} Repeat it, or list a,b,c.")


def _reading_options(command: Command) -> Command:
    options = [
        click.option("--decimal", type=click.Choice([".", ","]), metavar="[.,]", help="The decimal mark."),
        click.option(
            "--thousands", type=click.Choice([",", ".", " ", "'"]), metavar="MARK", help="The mark in 1,000."
        ),
        click.option(
            "--date-format", multiple=True, metavar="FORMAT", help="Such as %d/%m/%Y. It can be repeated."
        ),
        click.option("--encoding", default="utf-8", help="Such as cp1252 or utf-16, if it is not UTF-8."),
        click.option("--skip", type=click.IntRange(0), metavar="N", help="The lines above the column names."),
        _columns_option("--categories", "Read these as categories, whatever they look like."),
        _columns_option("--numbers", "Read these as numbers, leading zeros and all."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _take_reading(given: dict[str, Any]) -> Reading:
    spelling = Spelling(given.pop("decimal"), given.pop("thousands"), given.pop("date_format"))
    return Reading(spelling, *map(given.pop, Reading._fields[1:]))


_trust_option = click.option(
    "--trust", multiple=True, metavar="TYPE", help="A type from another library that the model may hold."
)
_report_option = click.option("--report", type=OUTPUT, help="Write an HTML page about the scored rows.")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def weald() -> None:
    """Fit and use ensembles on CSV, TSV and Parquet files."""


@weald.command()
@click.argument("table", type=INPUT)
@click.option("--target", required=True, metavar="COLUMN", help="The column to predict.")
@click.option("--out", type=OUTPUT, help="Fit again on every row, and save that model here.")
@_report_option
@click.option(
    "--task", type=click.Choice(["classification", "regression"]), help="By default the target decides."
)
@click.option(
    "--model",
    type=click.Choice(list(FAMILIES)),
    default="auto",
    metavar="FAMILY",
    help=f"One of {', '.join(FAMILIES)}. The default is auto.",
)
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="A parameter of the model.")
@click.option(
    "--time-limit",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="For all of auto's fitting. The default is 60.",
)
@_columns_option("--drop", "Leave these out.")
@click.option("--group", metavar="COLUMN", help="Never part rows that share this value.")
@click.option("--time", metavar="COLUMN", help="Learn from earlier rows, and score on later ones.")
@click.option(
    "--holdout",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.2,
    metavar="SHARE",
    help="The share of rows to score on, 0.2 by default. With 0 there is no score.",
)
@click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0, metavar="N", help="The default is 0.")
@_reading_options
def fit(**given: Any) -> None:
    """Learn to predict a column of TABLE, and score on held-out rows."""
    from weald.cli.fit import fit_table

    reading = _take_reading(given)
    fit_table(FitOptions(**given), reading)


@weald.command()
@click.argument("model", type=INPUT)
@click.argument("table", type=INPUT)
@click.option("--out", type=OUTPUT, help="A CSV, TSV or Parquet file. The default is CSV on standard output.")
@_columns_option("--keep", "Copy these to the output.")
@click.option("--target", metavar="NAME", help="The prediction's name. The default is the target's at fit.")
@_trust_option
@_reading_options
def predict(**given: Any) -> None:
    """Write MODEL's prediction for each row of TABLE."""
    from weald.cli.predict import predict_table

    predict_table(reading=_take_reading(given), **given)


@weald.command()
@click.argument("model", type=INPUT)
@click.argument("table", type=INPUT)
@click.option("--target", metavar="COLUMN", help="The true answers. The default is the target at fit.")
@_report_option
@_trust_option
@_reading_options
def evaluate(**given: Any) -> None:
    """Score MODEL on TABLE, which holds the true answers."""
    from weald.cli.evaluate import evaluate_table

    evaluate_table(reading=_take_reading(given), **given)


@weald.command("warm-up")
def warm_up() -> None:
    """Compile everything now, so that no later command waits."""
    from weald import compiling

    start = time.perf_counter()
    compiling.warm_up(verbose=shows_progress())
    say(f"Everything is compiled. That took {time.perf_counter() - start:.1f} s.")
