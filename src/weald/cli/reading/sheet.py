"""A file's columns, found by the names that people type."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from weald.cli.terminal import nearest
from weald.data.values import quote


def tidy(text: str) -> str:
    """Without the differences that nobody can see: spaces around it, no-break spaces, and split accents."""
    return unicodedata.normalize("NFC", text.strip().replace("\N{NO-BREAK SPACE}", " "))


def folded(name: str) -> str:
    return tidy(name).casefold()


class Column(NamedTuple):
    """Its cells are as in the file. `is_typed` says that the file has types, so text is text by choice."""

    name: str
    cells: pa.ChunkedArray
    path: Path
    is_typed: bool

    def __str__(self) -> str:
        return f"column {self.name!r} of {self.path}"


class Sheet:
    def __init__(
        self, path: Path, names: Sequence[str], cells: Sequence[pa.ChunkedArray], *, is_typed: bool
    ) -> None:
        every = [Column(tidy(name), each, path, is_typed) for name, each in zip(names, cells, strict=True)]
        self.path, self.n_rows = path, len(cells[0]) if cells else 0
        self.columns = [column for column in every if column.name]
        self.n_unnamed = sum(not column.name and column.cells.null_count < self.n_rows for column in every)
        self._by_folded_name: dict[str, list[Column]] = defaultdict(list)
        for column in self.columns:
            self._by_folded_name[folded(column.name)].append(column)

    def has(self, name: str) -> bool:
        return folded(name) in self._by_folded_name

    def find(self, name: str, purpose: str) -> Column:
        """The column of that name, in another letter case if need be. `purpose` says who asks."""
        if not self.has(name):
            names = [column.name for column in self.columns]
            way_out = nearest(name, names) or f"Its columns are {quote(names, 12)}."
            raise ValueError(f"{self.path} has no column {name!r} for {purpose}. {way_out}")
        alike = self._by_folded_name[folded(name)]
        found = [column for column in alike if column.name == tidy(name)] or alike
        if len(found) > 1:
            raise ValueError(
                f"{self.path} has {len(found)} columns named {name!r}. Rename or remove all but one."
            )
        return found[0]

    def names_in(self, lists: Iterable[str], option: str) -> list[str]:
        """The columns that an option lists. A comma parts names, unless a column has it in its own."""
        names = [name for each in lists for name in ([each] if self.has(each) else each.split(","))]
        return list(dict.fromkeys(self.find(name, option).name for name in names))
