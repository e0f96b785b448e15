"""A blend of tree members as plain trees on the table's own columns, which is what SHAP and ONNX read.

A cut in a target statistic parts the levels of its category, so it is written again as a split into sets.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from weald.data.values import quote
from weald.estimators.auto.encoding import Encoding
from weald.estimators.auto.fitted import FoldBag, Term, link_for
from weald.model.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_LEFT, Nodes, write_set
from weald.model.trees import CATEGORY_SETS, NODES, Trees
from weald.runtime.arrays import Floats, IntMatrix, Ints, ReadOnly, Words
from weald.runtime.kernel import kernel


def sums_of_trees(ensemble: Any) -> Iterator[Trees]:
    """One for each member of a fitted auto ensemble. Their scores add up to its own."""
    bags, link = ensemble.fold_bags_, link_for(getattr(ensemble, "classes_", None))
    if others := [name for name, bag in zip(ensemble.member_names_, bags, strict=True) if not _is_trees(bag)]:
        raise ValueError(
            f"The members {quote(others)} of {type(ensemble).__name__} are no sums of trees, as SHAP and ONNX "
            "need. Fit it with portfolio='trees'."
        )
    for bag, weight in zip(bags, ensemble.weights_, strict=True):
        share = weight * bag.scale / len(bag.folds)
        folds = [_as_sum(term, share, ensemble.n_features_in_) for terms in bag.folds for term in terms]
        baseline = sum(fold.baseline for fold in folds) + weight * bag.shift
        yield replace(reduce(Trees.followed_by, folds), baseline=baseline, link=link)


def _is_trees(bag: FoldBag) -> bool:
    return bag.output == "scores" and all(
        isinstance(term.model, Trees) for terms in bag.folds for term in terms
    )


def _as_sum(term: Term, share: float, n_columns: int) -> Trees:
    trees = term.model if term.encoding is None else _on_sources(term.model, term.encoding, n_columns)
    weights = trees.tree_weights * (share if trees.combine == "sum" else share / trees.tree_weights.sum())
    return replace(trees, tree_weights=weights, baseline=share * trees.baseline, combine="sum")


def _on_sources(trees: Trees, encoding: Encoding, n_columns: int) -> Trees:
    nodes, starts, n_levels = trees.arrays.nodes.copy(), trees.starts.copy(), np.diff(encoding.starts)
    splits = np.flatnonzero(nodes["tag"] & LEAF == 0)
    columns = (nodes["tag"][splits] >> FLAG_BITS).astype(np.int64)
    curves = np.full(len(nodes), -1)
    curves[splits] = columns - len(encoding.kept)
    sources = np.append(encoding.kept, encoding.sources)[columns]
    nodes["tag"][splits] = sources << FLAG_BITS | nodes["tag"][splits] % 2**FLAG_BITS
    old_sets, scratch = trees.arrays.category_sets, np.empty(n_levels.max(initial=0) + 1, np.int64)
    sets = np.empty(len(old_sets) + (n_levels[curves[curves >= 0]] // 32 + 2).sum(), np.uint32)
    _cuts_to_sets(
        nodes, starts, curves, old_sets, encoding.starts, encoding.values, encoding.if_missing, scratch, sets
    )
    arrays = trees.arrays._replace(nodes=nodes, category_sets=sets[: starts[-1, CATEGORY_SETS]])
    return replace(trees, arrays=arrays, starts=starts, n_columns=n_columns)


@kernel
def _cuts_to_sets(
    nodes: Nodes,
    starts: IntMatrix,
    curves: ReadOnly[Ints],
    old_sets: ReadOnly[Words],
    curve_starts: ReadOnly[Ints],
    values: ReadOnly[Floats],
    if_missing: ReadOnly[Floats],
    levels: Ints,
    sets: Words,
) -> None:
    n_words = 0
    for tree in range(len(starts) - 1):
        first_word = n_words
        for word in range(starts[tree, CATEGORY_SETS], starts[tree + 1, CATEGORY_SETS]):
            sets[n_words] = old_sets[word]
            n_words += 1
        starts[tree, CATEGORY_SETS] = first_word
        for index in range(starts[tree, NODES], starts[tree + 1, NODES]):
            node, curve, count = nodes[index], curves[index], 0
            if curve < 0:
                continue
            first, n_levels = curve_starts[curve], curve_starts[curve + 1] - curve_starts[curve]
            missing_left = if_missing[curve] <= node["number"]
            for level in range(n_levels):
                levels[count] = level
                count += (values[first + level] <= node["number"]) != missing_left
            # A set cannot be empty, so if every level goes one way it holds a code that no row has.
            levels[count] = n_levels
            node["tag"] = node["tag"] >> FLAG_BITS << FLAG_BITS | CATEGORY | MISSING_LEFT * missing_left
            node["number"] = n_words - first_word
            n_words += write_set(sets, n_words, levels[: max(count, 1)])
    starts[len(starts) - 1, CATEGORY_SETS] = n_words
