"""`weald evaluate`: a saved model's score on a table with answers."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from sklearn.base import is_classifier, is_regressor

from weald.cli.features import find_features
from weald.cli.options import Reading
from weald.cli.outputs import check_outputs
from weald.cli.reading.files import read_sheet
from weald.cli.reading.target import read_target
from weald.cli.saved import expected_columns, load_model
from weald.cli.scores import print_scores, write_report
from weald.cli.terminal import counted, say, working


def evaluate_table(
    model: Path, table: Path, target: str | None, report: Path | None, trust: Sequence[str], reading: Reading
) -> None:
    check_outputs({"--report": report}, [model, table])
    estimator, memory = load_model(model, trust)
    classes = estimator.classes_ if is_classifier(estimator) else None
    if isinstance(classes, list) or not (is_classifier(estimator) or is_regressor(estimator)):
        raise ValueError(
            f"{model} does not predict one column of labels or numbers, so it cannot be scored here."
        )
    if (name := target or memory.target) is None:
        raise ValueError(f"{model} was saved from Python, so it does not know its target. Pass --target.")
    expected = expected_columns(estimator)
    with working("Reading"):
        sheet = read_sheet(table, reading, [name, *(each.name for each in expected if each.name)])
    answers = sheet.find(name, "the true answers")
    X = find_features(sheet, expected, memory, reading, [answers.name])
    y = read_target(answers, reading.spelling.over(memory.spelling), classes)
    say(f"Scored {type(estimator).__name__} on {counted(len(y), 'row')}:")
    print_scores(estimator, X, y)
    if report:
        write_report(estimator, X, y, report)
