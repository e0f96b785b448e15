"""`weald predict`: a row of answers for each row of a table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from weald.cli.features import find_features
from weald.cli.options import Reading
from weald.cli.outputs import check_outputs, check_table_format, write_table
from weald.cli.reading.files import read_sheet
from weald.cli.saved import expected_columns, load_model
from weald.cli.terminal import counted, say, shows_progress, working
from weald.data.values import quote
from weald.runtime.progress import progress

_ROWS_A_STEP = 2**17


def predict_table(
    model: Path,
    table: Path,
    out: Path | None,
    keep: Sequence[str],
    target: str | None,
    trust: Sequence[str],
    reading: Reading,
) -> None:
    check_outputs({"--out": out}, [model, table])
    check_table_format(out)
    with working("Reading"):
        estimator, memory = load_model(model, trust)
        expected = expected_columns(estimator)
        sheet = read_sheet(table, reading, [each.name for each in expected if each.name])
    kept, name = sheet.names_in(keep, "--keep"), target or memory.target or "prediction"
    X = find_features(sheet, expected, memory, reading, [*kept, name])
    steps = []
    with progress("Rows", sheet.n_rows, shows_progress()) as advance:
        for start in range(0, sheet.n_rows, _ROWS_A_STEP):
            steps.append(_answers(estimator, X[start : start + _ROWS_A_STEP], name))
            advance(len(steps[-1]))
    answers = pa.concat_tables(steps)
    names = [*kept, *answers.column_names]
    if twice := [each for each, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"--keep {quote(twice)} has the name of a prediction. Rename those by --target NAME."
        )
    write_table(
        pa.table([*(sheet.find(each, "--keep").cells for each in kept), *answers.columns], names), out
    )
    if out:
        say(f"Wrote {counted(sheet.n_rows, 'prediction')} to {out}")


def _answers(model: Any, X: Any, name: str) -> pa.Table:
    """The prediction, and each class's probability. Several outputs are numbered."""
    outputs = np.asarray(model.predict(X)).reshape(len(X), -1).T
    names = [name] if len(outputs) == 1 else [f"{name}_{index}" for index in range(len(outputs))]
    columns = dict(zip(names, outputs, strict=True))
    if hasattr(model, "predict_proba"):
        classes, chances = model.classes_, model.predict_proba(X)
        if len(outputs) == 1:
            classes, chances = [classes], [chances]
        elif not isinstance(chances, list):
            # A stack of yes-or-no labels gives one column for each.
            classes, chances = [[1]] * len(outputs), chances.T[:, :, None]
        for output, labels, shares in zip(names, classes, chances, strict=True):
            columns |= {f"{output}_{label}": share for label, share in zip(labels, shares.T, strict=True)}
    return pa.table(columns)
