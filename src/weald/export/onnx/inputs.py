"""The graph's inputs, and how they become the matrix of numbers and category codes that trees read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from weald.data.schema import Schema
from weald.export.onnx.graph import ML, Graph, Name


class Inputs:
    """One table for all the members of a vote, each of which may have found other categories in it."""

    def __init__(self, graph: Graph, schemas: Sequence[Schema], dtype: np.dtype[Any]) -> None:
        self._graph, self._dtype, self._n_columns = graph, dtype, schemas[0].n_columns
        self._names = schemas[0].column_names
        self._matrices: list[tuple[Any, Name]] = []
        texts = [{column for column, kinds in each.kinds.items() if "text" in kinds} for each in schemas]
        if disputed := set.union(*texts) - set.intersection(*texts):
            raise ValueError(
                f"Cannot export to ONNX: {self._describe(min(disputed))} is text to some members and numbers "
                "to others."
            )
        self._texts = texts[0]
        if not self._texts:
            self._matrix = self._as_doubles(graph.add_input("X", dtype, self._n_columns))
            return
        # All are named first, so that no value inside the graph takes a column's name.
        given = [
            graph.add_input(self._name(column), object if column in self._texts else dtype, 1)
            for column in range(self._n_columns)
        ]
        self._columns = [
            name if column in self._texts else self._as_doubles(name) for column, name in enumerate(given)
        ]

    def matrix_for(self, schema: Schema) -> Name:
        if not (self._texts or schema.categories):
            return self._matrix
        for categories, matrix in self._matrices:
            if categories == schema.categories:
                return matrix
        parts, done = [], 0
        for column, levels in sorted(schema.categories.items()):
            parts += [*self._between(done, column), self._codes(column, levels)]
            done = column + 1
        matrix = self._graph("Concat", *parts, *self._between(done, self._n_columns), axis=1)
        self._matrices.append((schema.categories, matrix))
        return matrix

    def _between(self, start: int, stop: int) -> list[Name]:
        if self._texts:
            return self._columns[start:stop]
        return [self._graph.columns(self._matrix, start, stop)] if start < stop else []

    def _codes(self, column: int, levels: tuple[Any, ...]) -> Name:
        """Each level's code, and NaN for any other value."""
        is_text = column in self._texts
        if not is_text and (lost := [level for level in levels if float(self._dtype.type(level)) != level]):
            raise ValueError(
                f"Cannot export to ONNX: {self._describe(column)} has the category {lost[0]}, which "
                f"{self._dtype} cannot hold exactly. Fit with that column as text."
            )
        # The operator needs at least one key.
        keys = np.array(levels or ["" if is_text else 0], object if is_text else np.float64)
        codes = np.arange(len(levels), dtype=np.float64) if levels else np.array([np.nan])
        return self._graph(
            "LabelEncoder",
            *self._between(column, column + 1),
            domain=ML,
            keys_tensor=keys,
            values_tensor=codes,
            default_tensor=np.array([np.nan]),
        )

    def _as_doubles(self, numbers: Name) -> Name:
        return numbers if self._dtype == np.float64 else self._graph("CastLike", numbers, 0.0)

    def _name(self, column: int) -> str:
        return (self._names and self._names[column]) or f"x{column}"

    def _describe(self, column: int) -> str:
        return f"column {self._names[column]!r}" if self._names else f"column {column}"
