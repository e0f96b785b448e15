"""How every member fared, as a dict of columns that prints as a table."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.estimators.auto.trials import Trial

COLUMNS = {"member": object, "score": float, "weight": float, "seconds": float, "note": object}
_LONGEST_NOTE = 70


class Leaderboard(dict[str, NDArray[Any]]):
    """The best member first. `pandas.DataFrame(leaderboard)` gives a frame."""

    def __repr__(self) -> str:
        rows = [tuple(COLUMNS), *map(_spell, *(self[name] for name in COLUMNS))]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), note]).rstrip()
            for name, *numbers, note in rows
        )


def _spell(member: str, score: float, weight: float, seconds: float, note: str) -> tuple[str, ...]:
    note = note.partition("\n")[0]
    return (
        member,
        "" if math.isnan(score) else f"{score:#.5g}".rstrip("."),
        f"{weight:.2f}" if weight else "",
        f"{seconds:.2f}",
        note if len(note) <= _LONGEST_NOTE else note[: _LONGEST_NOTE - 3] + "...",
    )


def tabulate(trials: Sequence[Trial], weights: Mapping[str, float]) -> dict[str, NDArray[Any]]:
    ranked = sorted(trials, key=lambda trial: -trial.score if trial.bag else math.inf)
    rows = [
        (trial.recipe.name, trial.score, weights.get(trial.recipe.name, 0.0), trial.seconds, trial.note)
        for trial in ranked
    ]
    columns = zip(COLUMNS.items(), zip(*rows, strict=True), strict=True)
    return {name: np.array(cells, dtype) for (name, dtype), cells in columns}
