"""A tree as indented rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from weald.explain.rules.description import Description, Visit, check_count, spell_number


def export_text(
    decision_tree: Any,
    *,
    feature_names: Any = None,
    class_names: Any = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int = 2,
    show_weights: bool = False,
) -> str:
    """The rules of a fitted tree, with every category level and the way that missing values go.

    Parameters
    ----------
    decision_tree : a single tree, or one member of an ensemble
    feature_names, class_names : list of str, optional
        By default, the names and labels of the fit.
    max_depth : int or None, default=10
        Splits below this depth are only counted. The root's depth is 0.
    spacing : int, default=3
        How far each level is indented.
    decimals : int, default=2
        How many are shown of each number.
    show_weights : bool, default=False
        Give the weight of each class at the leaves.
    """
    check_count("spacing", spacing, least=1)
    check_count("decimals", decimals)
    tree = Description(decision_tree, feature_names, class_names, max_depth, unnamed="feature_{}")
    heights = _heights(tree)

    def indented(depth: int, text: str) -> str:
        return f"{('|' + ' ' * spacing) * depth}|{'-' * spacing} {text}\n"

    lines = []
    for visit in tree:
        if visit.depth:
            lines.append(indented(visit.depth - 1, _condition(tree, visit, decimals)))
        if tree.is_leaf(visit.node):
            lines.append(indented(visit.depth, _answer(tree, visit.node, decimals, show_weights)))
        elif visit.is_cut:
            lines.append(indented(visit.depth, f"truncated branch of depth {heights[visit.node]}"))
    return "".join(lines)


def _condition(tree: Description, visit: Visit, decimals: int) -> str:
    question = tree.question(visit.parent, decimals)
    condition = question.spell(is_left=visit.is_left)
    return f"{condition} or missing" if question.missing_go_left == visit.is_left else condition


def _answer(tree: Description, node: int, decimals: int, show_weights: bool) -> str:
    def listed(numbers: Any) -> str:
        return f"[{', '.join(spell_number(number, decimals) for number in numbers)}]"

    if not tree.classes:
        return f"value: {listed(np.concatenate(tree.values(node)))}"
    weights = f"weights: {', '.join(map(listed, tree.values(node)))} " if show_weights else ""
    return f"{weights}class: {', '.join(tree.labels(node))}"


def _heights(tree: Description) -> list[int]:
    """The nodes on the longest way down from each node. Children come after their parent."""
    heights = [1] * tree.tree.node_count
    for node, left in reversed(list(enumerate(tree.tree.children_left.tolist()))):
        if left >= 0:
            heights[node] = 1 + max(heights[left], heights[left + 1])
    return heights
