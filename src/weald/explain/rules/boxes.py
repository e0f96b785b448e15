"""The lines and the colour of each node's box, for Graphviz and matplotlib alike."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from weald.explain.colours import AMBER, FAINT, as_rgb, class_colours
from weald.explain.names import shortened
from weald.explain.plots.canvas import require_matplotlib
from weald.explain.rules.description import Description, Visit, check_count, spell_number
from weald.runtime.arrays import FloatMatrix, Floats

_NUMBERS_IN_A_LINE = 6
# Any stronger, and black text would be hard to read.
_STRONGEST_FILL = 0.65


class Box(NamedTuple):
    visit: Visit
    lines: list[str]
    colour: str


@dataclass
class Boxes:
    """The parameters are those of `export_graphviz`."""

    decision_tree: Any
    max_depth: int | None
    feature_names: Any
    class_names: Any
    label: str
    filled: bool
    impurity: bool
    node_ids: bool
    proportion: bool
    precision: int
    fill_colors: Any
    has_symbols: bool

    def __post_init__(self) -> None:
        if self.label not in ("all", "root", "none"):
            raise ValueError(f"label must be 'all', 'root' or 'none', but it is {self.label!r}.")
        check_count("precision", self.precision)
        class_names = None if isinstance(self.class_names, bool) else self.class_names
        self.description = Description(self.decision_tree, self.feature_names, class_names, self.max_depth)
        self.tree = self.description.tree

    def __iter__(self) -> Iterator[Box]:
        for visit in self.description:
            if visit.is_cut:
                yield Box(visit, ["(...)"], FAINT)
                continue
            colour = self._colour(visit.node) if self.filled else "#ffffff"
            yield Box(visit, self._lines(visit.node), colour)

    def _lines(self, node: int) -> list[str]:
        is_labelled = self.label == "all" or (self.label == "root" and node == 0)
        lines = [f"node #{node}" if is_labelled else f"#{node}"] if self.node_ids else []
        if not self.description.is_leaf(node):
            question = self.description.question(node, self.precision, is_brief=True)
            lines.append(question.spell(is_left=True, has_symbols=self.has_symbols))
            if question.missing_go_left is not None:
                lines.append(f"if missing: {question.missing_go_left}")
        for name, text in self._facts(node):
            lines += (f"{name} = {text}" if is_labelled else text).split("\n")
        return lines

    def _facts(self, node: int) -> Iterator[tuple[str, str]]:
        if self.impurity:
            yield self.decision_tree.criterion, self._spell(self.tree.impurity[node])
        rows = self.tree.n_node_samples
        yield "samples", f"{rows[node] / rows[0]:.1%}" if self.proportion else str(rows[node])
        yield "value", self._spell_values(node)
        if self.description.classes and self.class_names is not False:
            yield "class", ", ".join(map(shortened, self.description.labels(node)))

    def _spell(self, number: float) -> str:
        return spell_number(number, self.precision, is_brief=True)

    def _spell_values(self, node: int) -> str:
        outputs = self.description.values(node, as_shares=self.proportion)
        if self.description.classes:
            return "\n".join(self._spell_list(output, are_weights=not self.proportion) for output in outputs)
        return self._spell(outputs[0][0]) if len(outputs) == 1 else self._spell_list(np.concatenate(outputs))

    def _spell_list(self, numbers: Floats, are_weights: bool = False) -> str:
        words = [self._spell(number).removesuffix(".0" if are_weights else "") for number in numbers]
        starts = range(0, len(words), _NUMBERS_IN_A_LINE)
        return (
            "[" + ",\n".join(", ".join(words[start : start + _NUMBERS_IN_A_LINE]) for start in starts) + "]"
        )

    def _colour(self, node: int) -> str:
        is_by_class = len(self.description.classes) == 1
        hue = self._palette[self.tree.value[node, 0].argmax() if is_by_class else 0]
        blend = 1 - (1 - hue) * self._strengths[node] * (_STRONGEST_FILL if self.fill_colors is None else 1)
        return "#" + bytes(np.round(255 * blend).astype(np.uint8)).hex()

    @cached_property
    def _strengths(self) -> Floats:
        """From 0 to 1: the likeliest class's lead, how high the number is, or for several outputs the purity."""
        if len(self.description.classes) == 1:
            shares = np.sort(np.pad(self.tree.value[:, 0], [(0, 0), (1, 0)]), axis=1)
            return (shares[:, -1] - shares[:, -2]) / (1 - shares[:, -2])
        measure = self.tree.value[:, 0, 0] if self.tree.n_outputs == 1 else -self.tree.impurity
        return np.nan_to_num((measure - measure.min()) / (np.ptp(measure) or 1))

    @cached_property
    def _palette(self) -> FloatMatrix:
        n_colours = int(self.tree.n_classes[0])
        if self.fill_colors is None:
            return class_colours(n_colours) if self.description.classes else np.array([as_rgb(AMBER)])
        if isinstance(self.fill_colors, str) or len(self.fill_colors) != n_colours:
            raise ValueError(
                f"fill_colors must list {n_colours} colours, one for each class or one for a regressor, but it "
                f"is {self.fill_colors!r:.80}."
            )
        return np.array([_read_colour(colour) for colour in self.fill_colors])


def _read_colour(colour: Any) -> tuple[float, ...]:
    if isinstance(colour, str) and re.fullmatch("#[0-9a-fA-F]{6}", colour):
        return as_rgb(colour)
    require_matplotlib()
    from matplotlib.colors import to_rgb

    return to_rgb(colour)
