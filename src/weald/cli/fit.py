"""`weald fit`: one fit that is scored on rows it never saw, and one on every row that is saved."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sklearn.base import clone

from weald.cli.families import make_estimator
from weald.cli.features import learn_features
from weald.cli.options import FitOptions, Reading, Spelling
from weald.cli.outputs import check_outputs
from weald.cli.reading.columns import Kind, Typed, chosen_kinds, read_column
from weald.cli.reading.files import read_sheet
from weald.cli.reading.sheet import Column
from weald.cli.reading.target import learn_target
from weald.cli.saved import Memory, save_model
from weald.cli.scores import print_scores, write_report
from weald.cli.splits import Ties, fit_within_ties, split_for_score
from weald.cli.terminal import counted, note, say, working
from weald.data.values import quote
from weald.estimators.auto import clock
from weald.runtime.arrays import Ints

_SHARE_OF_TIME_FOR_THE_SCORE = 0.4


class LabelledRows(NamedTuple):
    X: pa.Table
    y: NDArray[Any]
    ties: Ties

    def take(self, rows: Any) -> LabelledRows:
        return LabelledRows(self.X.take(rows), self.y[rows], self.ties.take(rows))


def fit_table(options: FitOptions, reading: Reading) -> None:
    check_outputs({"--out": options.out, "--report": options.report}, [options.table])
    if not options.holdout and (options.report or not options.out):
        raise ValueError("--holdout 0 leaves no rows for a score or a --report. Use it with --out alone.")
    examples, memory, classifies = _read_examples(options, reading)
    estimator = make_estimator(options, classifies=classifies)
    if not options.out:
        note("Without --out, the model is scored but not saved.")
    if options.holdout:
        model = _score_and_refit(estimator, examples, options, classifies)
    else:
        model, _ = _fit(estimator, examples, "all ")
    if options.out:
        save_model(model, memory, options.out)
        say(f"Saved the model to {options.out}")


def _read_examples(options: FitOptions, reading: Reading) -> tuple[LabelledRows, Memory, bool]:
    with working("Reading"):
        sheet, spelling = read_sheet(options.table, reading, [options.target]), reading.spelling
    target, kinds = sheet.find(options.target, "--target"), chosen_kinds(sheet, reading)
    group = sheet.find(options.group, "--group") if options.group is not None else None
    moment = sheet.find(options.time, "--time") if options.time is not None else None
    dropped = sheet.names_in(options.drop, "--drop")
    if target.name in [*dropped, *(column.name for column in (group, moment) if column)]:
        raise ValueError(f"{target.name!r} is the target, so it cannot be in --drop, --group or --time.")
    features = learn_features(
        sheet, [target.name, *dropped, *([group.name] if group else [])], spelling, kinds
    )
    y, task = learn_target(target, spelling, kinds.get(target.name), options.task)
    ties = Ties(
        None if group is None else _ranks(group, read_column(group, spelling, "categories"), "--group"),
        None if moment is None else _times(moment, spelling, kinds.get(moment.name)),
    )
    examples = LabelledRows(pa.table({name: typed.cells for name, typed in features.items()}), y, ties)
    if ties.times is not None:
        examples = examples.take(np.argsort(ties.times, kind="stable"))
    _describe(features, y, target.name, task, is_chosen=options.task is not None)
    formats = {name: typed.date_formats for name, typed in features.items() if typed.date_formats}
    return examples, Memory(target.name, spelling, formats), task == "classification"


def _times(column: Column, spelling: Spelling, kind: Kind | None) -> Ints:
    typed = read_column(column, spelling, "numbers" if kind == "numbers" else None)
    if typed.kind == "categories":
        example = quote(typed.cells.dictionary.to_pylist()[:1])
        raise ValueError(
            f"--time needs dates or numbers, but {column} holds text such as {example}. "
            "If those are dates, pass their --date-format, and if numbers, list the column in --numbers."
        )
    return _ranks(column, typed, "--time")


def _ranks(column: Column, typed: Typed, option: str) -> Ints:
    is_missing = pc.is_null(typed.cells, nan_is_null=True)
    if (row := pc.index(is_missing, True).as_py()) >= 0:
        raise ValueError(
            f"{option} needs a value in every row, but data row {row + 1:,} has none in {column}."
        )
    values = typed.cells.indices if typed.kind == "categories" else typed.cells
    return pc.rank(values, tiebreaker="dense").to_numpy().astype(np.int64)


def _describe(
    features: Mapping[str, Typed], y: NDArray[Any], target: str, task: str, *, is_chosen: bool
) -> None:
    say(f"Read {counted(len(y), 'row')}, and {counted(len(features), 'column')} to learn from:")
    for kind in get_args(Kind):
        if names := [name for name, typed in features.items() if typed.kind == kind]:
            say(f"  {kind}: {quote(names, 8 if kind == 'numbers' else 30)}")
    if task == "regression":
        say(f"Task: regression of {target!r}, from {y.min():.6g} to {y.max():.6g}")
        return
    hint = " (--task regression would treat them as amounts)" if y.dtype.kind == "i" and not is_chosen else ""
    classes = sorted(set(y.tolist()))
    say(f"Task: classification of {target!r} into {quote(classes, 10)}{hint * (len(classes) > 2)}")


def _score_and_refit(estimator: Any, examples: LabelledRows, options: FitOptions, classifies: bool) -> Any:
    """The model to save: one of every row, unless Ctrl-C leaves the scored one as the best so far."""
    labels, seconds = examples.y if classifies else None, getattr(estimator, "time_limit", None)
    learnt, tried = split_for_score(labels, len(examples.y), examples.ties, options.holdout, options.seed)
    share = _SHARE_OF_TIME_FOR_THE_SCORE if options.out else 1
    scored, spent = _fit(_limited(estimator, seconds, share), examples.take(learnt))
    try:
        _score(scored, examples.take(tried), options)
        if not options.out:
            return scored
        if not _was_interrupted(scored):
            share = max(1 - spent / seconds, (1 - share) / 2) if seconds else 1
            model, _ = _fit(_limited(estimator, seconds, share), examples, "all ")
            if not _was_interrupted(model) or model.oof_score_ > scored.oof_score_:
                return model
    except KeyboardInterrupt:
        if not options.out or options.model != "auto":
            raise
    note("Interrupted, so the scored model is saved. It has not learnt from the held-out rows.")
    return scored


def _limited(estimator: Any, seconds: Any, share: float) -> Any:
    """A time limit that is no number is left for the estimator to refuse."""
    is_timed = isinstance(seconds, int | float)
    return clone(estimator).set_params(time_limit=seconds * share) if is_timed else clone(estimator)


def _was_interrupted(model: Any) -> bool:
    return getattr(model, "stop_reason_", None) == "interrupted"


def _score(model: Any, held_out: LabelledRows, options: FitOptions) -> None:
    X, y, _ = held_out
    which = ", the latest" * bool(options.time) + ", of groups that it never saw" * bool(options.group)
    say(f"Scored on {counted(len(y), 'held-out row')}{which}:")
    print_scores(model, X, y)
    if options.report:
        write_report(model, X, y, options.report)


def _fit(estimator: Any, examples: LabelledRows, which: str = "") -> tuple[Any, float]:
    """The model, and the seconds that it took besides compiling."""
    start, start_of_work = time.perf_counter(), clock.now()
    model = fit_within_ties(estimator, *examples)
    seconds = clock.now() - start_of_work
    compiling = time.perf_counter() - start - seconds
    once = f", after {compiling:.0f} s of compiling that later runs are spared" if compiling >= 1 else ""
    say(f"Fitted {type(model).__name__} on {which}{counted(len(examples.y), 'row')} in {seconds:.2f} s{once}")
    if hasattr(model, "member_names_") and hasattr(model, "stop_reason_"):
        blend = sorted(zip(model.weights_, model.member_names_, strict=True), reverse=True)
        say(f"  blend: {', '.join(f'{weight:.0%} {name}' for weight, name in blend)}")
    return model, seconds
