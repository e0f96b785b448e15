"""Turn a grown tree's bins and integers into thresholds and values, and write it down."""

from __future__ import annotations

import numpy as np

from weald.grow.histogram.growth import value_of
from weald.grow.histogram.state import Work, count_of
from weald.grow.writer import claim, end_tree, in_tree, write_node
from weald.model.nodes import CATEGORY, FLAG_BITS, LEAF, MISSING_LEFT, write_set
from weald.model.trees import CATEGORY_SETS, LEAF_WEIGHTS, NODE_IMPURITIES
from weald.runtime.instructions import lowest_bit
from weald.runtime.kernel import inline, kernel


@kernel
def write_tree(work: Work) -> None:
    tree, writer, units, bins = work.tree, work.writer, work.units, work.bins
    per_value, largest = units.hessian_scale / units.gradient_scale, work.limits.max_value
    _weigh_nodes(work)
    for index in range(tree.n_nodes):
        node, split = tree.nodes[index], tree.splits[index]
        writer.node_impurities[claim(writer, NODE_IMPURITIES, 1)] = tree.losses[index] / tree.weights[index]
        if not node["child"]:
            value = min(max(value_of(work, node) * per_value, -largest), largest)
            write_node(writer, value, work.step.slot, count_of(units, node["tally"]) << FLAG_BITS | LEAF)
            writer.leaf_weights[claim(writer, LEAF_WEIGHTS, 1)] = tree.weights[index]
            continue
        feature, threshold = bins.features[split["feature"]], np.inf
        tag = feature["column"] << FLAG_BITS | MISSING_LEFT * split["missing_left"]
        if feature["is_category"]:
            threshold, tag = _write_levels(work, index), tag | CATEGORY
        elif split["cut"] < feature["n_bins"] - 1:
            threshold = bins.cuts[bins.cut_starts[feature["column"]] + split["cut"] - 1]
        write_node(writer, threshold, node["child"], tag)
    end_tree(writer)
    tree.n_nodes = 0


@inline
def _weigh_nodes(work: Work) -> None:
    """A node's loss is taken as the gains at and below it, so that impurities give the gains back."""
    tree, units = work.tree, work.units
    per_gain = units.hessian_scale / units.gradient_scale / units.gradient_scale
    for index in range(tree.n_nodes - 1, -1, -1):
        left = tree.nodes[index]["child"]
        if left:
            tree.weights[index] = tree.weights[left] + tree.weights[left + 1]
            tree.losses[index] = (
                tree.splits[index]["gain"] * per_gain + tree.losses[left] + tree.losses[left + 1]
            )
            continue
        tree.weights[index], tree.losses[index] = count_of(units, tree.nodes[index]["tally"]), 0.0
        if len(work.rows.weights):
            weight = 0
            for shard in range(len(work.shards)):
                weight += work.leaf_weights[shard, index]
            tree.weights[index] = weight / units.weight_scale


@inline
def _write_levels(work: Work, node: int) -> int:
    writer, words, levels, count = work.writer, work.tree.level_sets[node], work.tree.candidates, 0
    for index in range(len(words)):
        word = words[index]
        while word:
            levels[count] = 64 * index + lowest_bit(word) - 1
            word, count = word & (word - 1), count + 1
    start = writer.used[CATEGORY_SETS]
    claim(writer, CATEGORY_SETS, write_set(writer.category_sets, start, levels[:count]))
    return in_tree(writer, CATEGORY_SETS, start)
