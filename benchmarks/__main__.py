"""Run a suite and print a Markdown table: each library's median time (or peak memory) and test quality.

A suite is any module of this package with a function `cases(threads)`. The last column is the best of the
other columns over weald's, so above 1 means that weald wins.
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

import benchmarks
from benchmarks.case import Case, Result
from benchmarks.measure import FAILED, median_seconds, peak_bytes


def find_suites() -> list[str]:
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
    return [name for name in names if hasattr(importlib.import_module(f"benchmarks.{name}"), "cases")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suite", choices=find_suites())
    parser.add_argument("--case", metavar="PATTERN", default="", help="a regular expression for case names")
    parser.add_argument("--only", metavar="LIBRARY", nargs="+", help="run these libraries and no others")
    parser.add_argument("--repeats", type=int, help="default: from 1 for the slowest jobs to 31")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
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


def main() -> None:
    arguments = parse_arguments()
    suite = importlib.import_module(f"benchmarks.{arguments.suite}")
    if arguments.memory and getattr(suite, "TIME_ONLY", False):
        sys.exit(f"The suite {arguments.suite} measures time only: leave out --memory.")
    cases = list(select_cases(suite, arguments))
    if not cases:
        names = "; ".join(case.name for case in suite.cases(arguments.threads))
        sys.exit(f"Nothing matches --case and --only. The cases are: {names}")

    columns = list(dict.fromkeys(column for case in cases for column in case.builders))
    print_row("case", *columns, getattr(suite, "RATIO_HEADING", "best peer / weald"))
    print_row(*["---"] * (len(columns) + 2))
    ratios, failed = [], False
    for case in cases:
        if arguments.memory:
            results = peak_bytes(suite.__name__, case, arguments.threads)
        else:
            results = median_seconds(case, arguments.threads, arguments.repeats)
        if ratio := ratio_to_best(results, case.subject):
            ratios.append(ratio)
        failed |= any(result.note == FAILED for result in results.values())
        cells = [format_cell(results.get(column), arguments.memory) for column in columns]
        print_row(case.name, *cells, f"{ratio:.2f}" if ratio else "")
    if len(ratios) > 1:
        label = "geometric mean" if len(ratios) == len(cases) else f"geometric mean of {len(ratios)} cases"
        print_row(f"**{label}**", *[""] * len(columns), f"**{statistics.geometric_mean(ratios):.2f}**")
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
