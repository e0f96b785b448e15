"""Run suites and print a Markdown table of each: every library's median time (or peak memory) and test quality.

A suite is any module of this package with a function `cases(threads)`, and `sweep` stands for all those that
leave the usual path. The last column is the best of the other columns over weald's, so above 1 means that weald
wins. The run ends with the cases where that ratio is lowest.
"""

import argparse
import dataclasses
import importlib
import pkgutil
import re
import statistics
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import NamedTuple

import benchmarks
from benchmarks.case import SKLEARN, Case, Result
from benchmarks.measure import FAILED, median_seconds, peak_bytes

SWEEP = "sweep"


class Standing(NamedTuple):
    """How many times better weald did in one case. None where there was nobody to compare with."""

    suite: str
    case: str
    over_best: float | None
    over_sklearn: float | None
    failed: bool


def find_suites() -> dict[str, ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
    modules = {name: importlib.import_module(f"benchmarks.{name}") for name in names}
    return {name: module for name, module in modules.items() if hasattr(module, "cases")}


def select_suites(names: list[str]) -> dict[str, ModuleType]:
    return {
        name: suite
        for name, suite in find_suites().items()
        if name in names or (SWEEP in names and getattr(suite, "IN_SWEEP", False))
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="+", choices=[*find_suites(), SWEEP])
    parser.add_argument("--case", metavar="PATTERN", default="", help="a regular expression for case names")
    parser.add_argument("--only", metavar="LIBRARY", nargs="+", help="run these libraries and no others")
    parser.add_argument("--repeats", type=int, help="default: from 1 for the slowest jobs to 31")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    parser.add_argument("--worst", type=int, default=10, help="how many cases to rank; default: 10")
    parser.add_argument("--memory", action="store_true", help="measure peak memory, not time (Linux only)")
    return parser.parse_args()


def select_cases(suite: ModuleType, arguments: argparse.Namespace) -> Iterable[Case]:
    for case in suite.cases(arguments.threads):
        # A column is named "library" or "library, variant".
        builders = {
            column: builder
            for column, builder in case.builders.items()
            if not arguments.only or column.split(",")[0] in arguments.only
        }
        if builders and re.search(arguments.case, case.name, re.IGNORECASE):
            yield dataclasses.replace(case, builders=builders)


def ratio_to_best(results: dict[str, Result], subject: str) -> float | None:
    amounts = {column: result.amount for column, result in results.items() if result.amount}
    own = amounts.pop(subject, None)
    return min(amounts.values()) / own if own and amounts else None


def format_cell(result: Result | None, memory: bool) -> str:
    if result is None:
        return ""
    if result.amount is None:
        return result.note
    if memory:
        amount = f"{result.amount / 1e6:,.1f} MB"
    else:
        amount = f"{result.amount:.2f} s" if result.amount >= 0.9995 else f"{result.amount * 1e3:.3g} ms"
    return f"{amount} ({result.note})" if result.note else amount


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def format_ratio(ratio: float | None) -> str:
    return f"{ratio:.2f}" if ratio else ""


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def format_mean(ratios: Iterable[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio]
    return f"**{statistics.geometric_mean(known):.2f}** in {len(known)} cases" if known else ""


def run_suite(name: str, suite: ModuleType, arguments: argparse.Namespace) -> list[Standing]:
    cases, standings = list(select_cases(suite, arguments)), []
    if not cases:
        return []
    columns = list(dict.fromkeys(column for case in cases for column in case.builders))
    print_header(name, *columns, getattr(suite, "RATIO_HEADING", "best peer / weald"))
    for case in cases:
        if arguments.memory:
            results = peak_bytes(suite.__name__, case, arguments.threads)
        else:
            results = median_seconds(case, arguments.threads, arguments.repeats)
        pair = {column: results[column] for column in (case.subject, SKLEARN) if column in results}
        over_best, over_sklearn = (ratio_to_best(among, case.subject) for among in (results, pair))
        failed = any(result.note == FAILED for result in results.values())
        standings.append(Standing(name, case.name, over_best, over_sklearn, failed))
        cells = [format_cell(results.get(column), arguments.memory) for column in columns]
        print_row(case.name, *cells, format_ratio(over_best))
    if len(standings) > 1:
        print_row(
            "**geometric mean**", *[""] * len(columns), format_mean(each.over_best for each in standings)
        )
    return standings


def print_worst(standings: list[Standing], how_many: int) -> None:
    ranked = sorted((each for each in standings if each.over_best), key=lambda each: each.over_best)
    if len(ranked) <= how_many:
        return
    print_header("lowest ratios", "suite", "best peer / weald", "scikit-learn / weald")
    for each in ranked[:how_many]:
        print_row(each.case, each.suite, format_ratio(each.over_best), format_ratio(each.over_sklearn))
    means = (
        format_mean(each.over_best for each in ranked),
        format_mean(each.over_sklearn for each in ranked),
    )
    print_row("**geometric mean of all**", "", *means)


def main() -> None:
    arguments = parse_arguments()
    suites = select_suites(arguments.suites)
    for name, suite in suites.items():
        if arguments.memory and getattr(suite, "TIME_ONLY", False):
            sys.exit(f"The suite {name} measures time only: leave out --memory.")
    standings = [each for name, suite in suites.items() for each in run_suite(name, suite, arguments)]
    if not standings:
        names = "; ".join(case.name for suite in suites.values() for case in suite.cases(arguments.threads))
        sys.exit(f"Nothing matches --case and --only. The cases are: {names}")
    print_worst(standings, arguments.worst)
    sys.exit(int(any(each.failed for each in standings)))


if __name__ == "__main__":
    main()
