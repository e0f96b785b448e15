"""What the user asked for."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple


class Spelling(NamedTuple):
    """How a file writes numbers and dates."""

    decimal: str | None = None
    thousands: str | None = None
    date_formats: tuple[str, ...] = ()

    def over(self, remembered: Spelling) -> Spelling:
        """With what was left unsaid taken from the fit. The two marks go together, since they can swap."""
        marks = self if self.decimal or self.thousands else remembered
        return marks._replace(date_formats=self.date_formats or remembered.date_formats)


class Reading(NamedTuple):
    spelling: Spelling
    encoding: str
    skip: int | None
    categories: tuple[str, ...]
    numbers: tuple[str, ...]


class FitOptions(NamedTuple):
    table: Path
    target: str
    out: Path | None
    report: Path | None
    task: str | None
    model: str
    settings: tuple[str, ...]
    time_limit: float | None
    drop: tuple[str, ...]
    group: str | None
    time: str | None
    holdout: float
    seed: int
