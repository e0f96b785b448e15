"""Make a category column ordered, for one node, so that a cut in it is a subset of its levels."""

from __future__ import annotations

from weald.grow.deep.gains import TIE
from weald.grow.deep.keys import fill_last_lanes
from weald.grow.deep.state import Work, channel_rows, count_channels, row_of
from weald.model.nodes import MISSING_LEFT, write_set
from weald.runtime.cells import cell, locate
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import maximum, minimum
from weald.runtime.random import random_fraction
from weald.runtime.sorting import add_pair, sort_pairs

# Each level's mean is taken as if this many rows of the node's mean had joined it.
_SMOOTHING_ROWS = 4.0
NO_CREDIBILITY = 2.0**-20


@kernel
def shuffle_levels(work: Work) -> None:
    """Replace the codes among the keys by a random number for each level."""
    tally, seed = work.tally, work.node_seed + 1 + work.column
    keys, low, high = tally.keys[tally.key_start :], 1.0, 0.0
    for position in range(tally.n_rows):
        if keys[position] >= 0:
            key = keys[position] = random_fraction(seed, int(keys[position]))
            low, high = minimum(low, key), maximum(high, key)
    fill_last_lanes(tally)
    tally.lowest_key, tally.highest_key = low, high


@kernel
def order_levels(work: Work) -> None:
    """Replace the codes among the keys by the places of their levels in the order of their scores."""
    tally, levels, pairs = work.tally, work.levels, work.pairs
    _weigh_levels(work)
    _score_levels(work)
    present = levels.present[: levels.count]
    pairs.count = 0
    for index in range(len(present)):
        level = present[index]
        add_pair(pairs, levels.scores[level], level)
        levels.weights[level], levels.squared_weights[level] = 0, 0.0
    sort_pairs(pairs)
    for place in range(len(present)):
        levels.scores[pairs.numbers[place]] = place
    keys = tally.keys[tally.key_start :]
    for position in range(tally.n_rows):
        if keys[position] >= 0:
            keys[position] = levels.scores[int(keys[position])]
    fill_last_lanes(tally)
    tally.lowest_key, tally.highest_key = 0.0, len(present) - 1


@kernel
def write_levels(work: Work) -> None:
    """Point a node that was just parted to the set of levels that went the other way from missing values."""
    tree, pairs, is_listed = work.tree, work.pairs, work.levels.weights
    node, column = tree.nodes[work.node], locate(work.source.keys_by_row, work.column)
    side = (node["middle"], node["stop"]) if node["tag"] & MISSING_LEFT else (node["start"], node["middle"])
    count = 0
    for position in range(side[0], side[1]):
        level = int(cell(row_of(tree.samples[position]), column))
        pairs.keys[count], pairs.numbers[count] = level, level
        count += not is_listed[level]
        is_listed[level] = 1
    pairs.count = count
    sort_pairs(pairs)
    for index in range(count):
        is_listed[pairs.numbers[index]] = 0
    node["number"] = tree.n_set_words
    tree.n_set_words += write_set(tree.category_sets, tree.n_set_words, pairs.numbers[:count])


@inline
def _weigh_levels(work: Work) -> None:
    tally, levels = work.tally, work.levels
    keys, count = tally.keys[tally.key_start :], 0
    for position in range(tally.n_rows):
        if keys[position] >= 0:
            level = levels.present[count] = int(keys[position])
            weight = tally.amounts[0, position] >> tally.row_bits
            count += levels.weights[level] == 0
            levels.weights[level] += weight
            levels.squared_weights[level] += float(weight) * weight
    levels.count = count


@inline
def _score_levels(work: Work) -> None:
    """Score levels by their smoothed mean in the channel that they tell most about.

    Ordering many levels by the target finds a gain in pure noise. So gains are multiplied by a credibility:
    the share of the spread between levels that is not just each row agreeing with itself.
    """
    tally, levels = work.tally, work.levels
    present, shift = levels.present[: levels.count], tally.row_bits if tally.n_layers == 1 else 0
    smoothing = _SMOOTHING_ROWS * tally.weight / tally.n_rows
    keys, spread, noise, widest = tally.keys[tally.key_start :], 0.0, 0.0, -1.0
    # Of two classes, either says all.
    for channel in range(tally.n_layers > 1 or tally.n_runs == 2, count_channels(tally)):
        start, stop, amounts = channel_rows(tally, channel)
        mean = (tally.totals[channel] >> shift) / tally.weight
        for position in range(start, stop):
            if keys[position] >= 0:
                level, amount = int(keys[position]), amounts[position] >> shift
                levels.sums[level] += amount
                levels.squares[level] += amount * (
                    amount - 2 * mean * (tally.amounts[0, position] >> tally.row_bits)
                )
        channel_spread = 0.0
        for index in range(len(present)):
            level = present[index]
            surplus = levels.sums[level] - mean * levels.weights[level]
            channel_spread += surplus * surplus / levels.weights[level]
            noise += (levels.squares[level] + mean * mean * levels.squared_weights[level]) / levels.weights[
                level
            ]
        is_widest = channel_spread > widest * (1 + TIE)
        for index in range(len(present)):
            level = present[index]
            if is_widest:
                surplus = levels.sums[level] - mean * levels.weights[level]
                levels.scores[level] = surplus / (levels.weights[level] + smoothing)
            levels.sums[level], levels.squares[level] = 0, 0.0
        spread, widest = spread + channel_spread, channel_spread if is_widest else widest
    if len(present) > 2 and spread > 0:
        freedom = (len(present) - 2) / len(present)
        work.candidates.credibility = max(1 - freedom * noise / spread, NO_CREDIBILITY)
