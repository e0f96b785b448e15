"""What a fit refuses before it spends any time or memory."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from weald.data.table import MAX_ROWS, check_size
from weald.runtime.memory import memory_limit

MAX_MEMBERS = 10_000_000
# Nothing is set aside for a histogram booster's rounds, so with early stopping a huge max_iter is no limit.
_HIGHEST_COUNTS = {
    "n_estimators": MAX_MEMBERS,
    "max_members": MAX_MEMBERS,
    "n_iter_no_change": MAX_MEMBERS,
    "max_iter": 2**31 - 1,
    "cv": MAX_ROWS,
}
# Asking how much memory there is takes as long as a small fit.
_BYTES_THAT_ALWAYS_FIT = 2**27


def check_counts(parameters: Mapping[str, Any]) -> None:
    for name, highest in _HIGHEST_COUNTS.items():
        if isinstance(count := parameters.get(name), Integral) and int(count) > highest:
            raise ValueError(f"{name}={count} is more than the {highest:,} that weald takes. Lower it.")


def check_shape(X: Any) -> None:
    """Converting a table, or copying rows of it for a member, comes before it is a `Table`."""
    match getattr(X, "shape", None):
        case (int(n_rows), int(n_columns)):
            check_size(n_rows, n_columns)


def check_room_for_scores(n_rows: int, n_classes: int, n_copies: int = 1) -> None:
    """For fits that hold numbers for each row and class. The system would grant the memory, then kill them."""
    n_bytes = 8 * n_copies * n_rows * n_classes
    if n_bytes > _BYTES_THAT_ALWAYS_FIT and n_bytes > (available := memory_limit()):
        raise ValueError(
            f"y has {n_classes:,} classes. Their scores for {n_rows:,} rows would take {n_bytes / 2**30:,.1f} GiB, "
            f"and this machine has {available / 2**30:,.1f}. To predict a quantity, use a regressor. Otherwise "
            "merge rare classes, or fit on fewer rows."
        )
