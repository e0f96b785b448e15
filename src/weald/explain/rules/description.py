"""What a tree asks and answers at each node, in words that every format shares."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from weald.estimators.tree import SingleTree
from weald.explain.names import checked_names, column_names, shortened, shown

_FEW_LEVELS, _SHORT_LEVEL = 4, 16
_SYMBOLS = {"<=": "≤", "in": "∈", "not in": "∉"}


class Visit(NamedTuple):
    """A node on the way down. The root's parent is -1."""

    node: int
    parent: int
    depth: int
    is_left: bool
    is_cut: bool
    """It lies beyond `max_depth`, and stands for everything below it."""


class Question(NamedTuple):
    """`relations` of the column to the `operand` hold for the rows that go left, and for those that go right."""

    column: str
    relations: tuple[str, str]
    operand: str
    missing_go_left: bool | None
    """None if being missing is the very question."""

    def spell(self, *, is_left: bool, has_symbols: bool = False) -> str:
        relation = self.relations[not is_left]
        return f"{self.column} {_SYMBOLS.get(relation, relation) if has_symbols else relation} {self.operand}"


def check_count(parameter: str, value: Any, least: int = 0) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{parameter} must be a whole number from {least}, but it is {value!r}.")


class Description:
    """`class_names` is a list, or None for the labels themselves."""

    def __init__(
        self, model: Any, feature_names: Any, class_names: Any, max_depth: int | None, unnamed: str = "x[{}]"
    ) -> None:
        if not isinstance(model, SingleTree):
            raise TypeError(
                f"decision_tree must be one of weald's single trees, but it is a {type(model).__module__}."
                f"{type(model).__name__}. Of an ensemble, pass a member, such as forest.estimators_[0]."
            )
        check_is_fitted(model)
        if max_depth is not None:
            check_count("max_depth", max_depth)
        self.model, self.tree, self.max_depth = model, model.tree_, max_depth
        self.columns = column_names(self.tree.n_features, model, given=feature_names, unnamed=unnamed)
        self.classes: list[list[str]] = []
        """The names of each output's classes. A regressor has none."""
        if is_classifier(model):
            by_output = model.classes_ if isinstance(model.classes_, list) else [model.classes_]
            self.classes = [list(map(shown, labels)) for labels in by_output]
        if class_names is not None and len(self.classes) == 1:
            self.classes = [checked_names("class_names", class_names, len(self.classes[0]), "classes")]

    def __iter__(self) -> Iterator[Visit]:
        """Depth first, and left before right."""
        waiting = [Visit(0, -1, 0, True, False)]
        while waiting:
            yield (visit := waiting.pop())
            node, depth = visit.node, visit.depth + 1
            if not (visit.is_cut or self.is_leaf(node)):
                left, is_cut = int(self.tree.children_left[node]), visit.depth == self.max_depth
                waiting += Visit(left + 1, node, depth, False, is_cut), Visit(left, node, depth, True, is_cut)

    def is_leaf(self, node: int) -> bool:
        return self.tree.children_left[node] < 0

    def question(self, node: int, decimals: int, *, is_brief: bool = False) -> Question:
        """A brief one fits in a box: it lists only a few levels, and drops zeros that end a number."""
        column, missing_go_left = int(self.tree.feature[node]), bool(self.tree.missing_go_to_left[node])
        name = shortened(self.columns[column]) if is_brief else self.columns[column]
        if self.tree.split_kind[node]:
            levels = self._spell_levels(node, column, missing_go_left, is_brief)
            relations = ("not in", "in") if missing_go_left else ("in", "not in")
            return Question(name, relations, f"{{{levels}}}", missing_go_left)
        if (threshold := float(self.tree.threshold[node])) == np.inf and not missing_go_left:
            return Question(name, ("is not", "is"), "missing", None)
        cut = self._spell_time(column, threshold) or spell_number(threshold, decimals, is_brief=is_brief)
        return Question(name, ("<=", "> "), cut, missing_go_left)

    def values(self, node: int, *, as_shares: bool = False) -> list[Any]:
        """For each output, the weight of each class, or else the number predicted."""
        scale = 1 if as_shares or not self.classes else self.tree.weighted_n_node_samples[node]
        outputs = zip(self.tree.value[node], self.tree.n_classes, strict=True)
        return [output[:width] * scale for output, width in outputs]

    def labels(self, node: int) -> list[str]:
        """Each output's likeliest class."""
        return [
            names[shares.argmax()] for names, shares in zip(self.classes, self.tree.value[node], strict=True)
        ]

    def _spell_levels(self, node: int, column: int, missing_go_left: bool, is_brief: bool) -> str:
        """The levels on the other side from missing values, so that "not in" is true of unseen levels too."""
        left = set(self.tree.left_categories(node))
        levels = [
            self._spell_time(column, level) or shown(level)
            for level in self.model.schema_.levels(column)
            if (level in left) != missing_go_left
        ]
        if not is_brief:
            return ", ".join(repr(level) if "," in level or not level else level for level in levels)
        if len(levels) > _FEW_LEVELS:
            levels[_FEW_LEVELS - 1 :] = [f"{len(levels) - _FEW_LEVELS + 1:,} more"]
        return ", ".join(shortened(level, _SHORT_LEVEL) for level in levels)

    def _spell_time(self, column: int, seconds: Any) -> str | None:
        kinds = self.model.schema_.kinds.get(column)
        try:
            if kinds == ("dates",):
                return str(datetime(1970, 1, 1) + timedelta(seconds=seconds)).removesuffix(" 00:00:00")
            return str(timedelta(seconds=seconds)) if kinds == ("durations",) else None
        except OverflowError:
            return None


def spell_number(number: float, decimals: int, *, is_brief: bool = False) -> str:
    """With an exponent if it would otherwise pass for zero, or fill a line."""
    rounded = round(float(number), decimals)
    if abs(number) >= 1e16 or (number and not rounded and decimals):
        return f"{number:.{max(decimals, 1)}g}"
    return str(rounded + 0.0) if is_brief else f"{number:.{decimals}f}"
