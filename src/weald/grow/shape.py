"""The rules that both growers follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from weald.runtime.arrays import Ints

UNLIMITED = 2**31


@dataclass(frozen=True, eq=False, kw_only=True)
class TreeShape:
    max_depth: int | None = None
    max_leaves: int | None = None
    min_rows_split: int = 2
    min_rows_leaf: int = 1
    random_cuts: bool = False
    directions: Ints | None = None

    def leaves_that_fit(self, n_rows: int) -> int:
        """By the rows and the depth alone."""
        return max(min(n_rows // self.min_rows_leaf, 2 ** min(self.max_depth or 31, 31)), 1)

    def most_leaves(self, n_rows: int) -> int:
        return min(self.leaves_that_fit(n_rows), self.max_leaves or UNLIMITED)

    def node_limits(self) -> dict[str, Any]:
        """As a kernel's `Limits` hold them."""
        return {
            "max_depth": min(self.max_depth or UNLIMITED, UNLIMITED),
            "min_rows_split": min(max(self.min_rows_split, 2 * self.min_rows_leaf), UNLIMITED),
            "min_rows_leaf": min(self.min_rows_leaf, UNLIMITED),
        }
