"""A tree in Graphviz's DOT language."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import Any

from weald.explain.names import shown
from weald.explain.rules.boxes import Boxes
from weald.runtime.files import write_text


def export_graphviz(
    decision_tree: Any,
    out_file: Any = None,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: str = "all",
    filled: bool = False,
    leaves_parallel: bool = False,
    impurity: bool = True,
    node_ids: bool = False,
    proportion: bool = False,
    rotate: bool = False,
    rounded: bool = False,
    special_characters: bool = False,
    precision: int = 3,
    fontname: str = "helvetica",
    fill_colors: Any = None,
) -> str | None:
    """A fitted tree as a graph for `dot` to draw, with category levels and the way that missing values go.

    Parameters
    ----------
    decision_tree : a single tree, or one member of an ensemble
    out_file : path or open text file, optional
        Where to write the graph. Without it, the graph is returned.
    max_depth : int, optional
        Leave out the nodes below this depth. The root's is 0.
    feature_names, class_names : list of str, optional
        By default, the names and labels of the fit. `class_names=False` leaves the class out.
    label : 'all', 'root' or 'none', default='all'
        Which nodes say what their figures are.
    filled : bool, default=False
        Colour a node by its class and how clearly that leads, by its number, or for several outputs by purity.
    leaves_parallel : bool, default=False
        Line up the leaves at the far end.
    impurity, node_ids : bool, default=True, False
        Show each node's impurity, and its index in `tree_`.
    proportion : bool, default=False
        Give rows and classes as shares instead of counts.
    rotate : bool, default=False
        Grow from left to right.
    rounded : bool, default=False
        Round the corners.
    special_characters : bool, default=False
        Write ≤ and ∈, which PostScript lacks.
    precision : int, default=3
        The number of decimals.
    fontname : str, default='helvetica'
        The font of nodes and edges.
    fill_colors : list of matplotlib colours, optional
        One for each class, or one for a regressor, if `filled`.
    """
    boxes = Boxes(
        decision_tree=decision_tree,
        max_depth=max_depth,
        feature_names=feature_names,
        class_names=class_names,
        label=label,
        filled=filled,
        impurity=impurity,
        node_ids=node_ids,
        proportion=proportion,
        precision=precision,
        fill_colors=fill_colors,
        has_symbols=special_characters,
    )
    styles = [style for style, is_wanted in (("filled", filled), ("rounded", rounded)) if is_wanted]
    font = f"fontname={_quoted([shown(fontname)])}"
    statements = [f'node [shape=box, style="{", ".join(styles)}", {font}]', f"edge [{font}]"]
    if rotate:
        statements.append("rankdir=LR")
    ranks = defaultdict(list)
    for box in boxes:
        node, parent, depth, is_left, is_cut = box.visit
        fill = f', fillcolor="{box.colour}"' if filled else ""
        statements.append(f"{node} [label={_quoted(box.lines)}{fill}]")
        if depth:
            statements.append(f"{parent} -> {node}" + (f' [label=" {is_left} "]' if depth == 1 else ""))
        ranks[-1 if is_cut or boxes.description.is_leaf(node) else depth].append(str(node))
    if leaves_parallel:
        statements += (f"{{rank=same ; {' ; '.join(nodes)}}}" for nodes in ranks.values())
    graph = "digraph Tree {\n" + "".join(f"{statement} ;\n" for statement in statements) + "}"
    if out_file is None:
        return graph
    if isinstance(out_file, str | os.PathLike):
        write_text(out_file, graph)
    else:
        out_file.write(graph)
    return None


def _quoted(lines: list[str]) -> str:
    """Graphviz reads backslash escapes and HTML entities even between quotes."""
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
