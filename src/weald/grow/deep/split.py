"""Split one node: draw columns, find the best cut among them, and part the samples by it."""

from __future__ import annotations

import numpy as np

from weald.grow.deep.categories import NO_CREDIBILITY
from weald.grow.deep.cuts import propose_best_cuts, propose_random_cut
from weald.grow.deep.gains import FORBIDDEN, TIE, score_candidates
from weald.grow.deep.keys import read_keys, varies
from weald.grow.deep.state import ABSOLUTE, SQUARED, Work, row_of
from weald.grow.deep.tally import tally_node
from weald.model.nodes import CATEGORY, FLAG_BITS, MISSING_LEFT
from weald.runtime.kernel import inline, kernel, run
from weald.runtime.lanes import (
    WIDTH,
    counting_from,
    highest,
    load,
    lowest,
    splat,
    store,
    store_chosen,
    where,
)
from weald.runtime.random import random_below, random_bits

BATCH = 256
"""Candidates are scored once there are this many, which is while they are still in the nearest cache."""


@kernel
def split_node(work: Work) -> None:
    """Give `work.node` a split and a `middle`, if the limits allow one."""
    tree, limits, split = work.tree, work.limits, work.split
    node = tree.nodes[work.node]
    if not tally_node(work, tree.samples[node["start"] :], node["stop"] - node["start"]):
        return
    work.node_seed = random_bits(tree.seed, work.node)
    _search(work, node["start"], node["stop"])
    if split.gain < 0:
        return
    gain = split.gain / work.weight_scale / work.target_scale
    if limits.criterion == SQUARED:
        gain /= work.target_scale
    node["gain"] = gain * limits.impurity_scale / tree.weight
    if node["gain"] >= limits.min_impurity_decrease * (1 - TIE):
        _apply_split(work, node)


@inline
def _search(work: Work, start: int, stop: int) -> None:
    """Try `max_features` columns, and further ones for as long as none has been of any use."""
    tree, limits, candidates = work.tree, work.limits, work.candidates
    n_columns, is_absolute = len(tree.columns), limits.criterion == ABSOLUTE
    is_constrained = len(limits.directions) > 0
    work.split.gain = FORBIDDEN
    n_drawn, n_wanted = 0, min(limits.max_features, n_columns)
    draw, found = 0, False
    while draw < n_wanted or candidates.count:
        while n_drawn < n_wanted:
            other = n_drawn + random_below(work.node_seed, n_drawn, n_columns - n_drawn)
            tree.columns[n_drawn], tree.columns[other] = tree.columns[other], tree.columns[n_drawn]
            n_drawn += 1
        # A column whose gains are adjusted is scored apart from the others.
        column = tree.columns[min(draw, n_columns - 1)]
        is_apart = is_constrained or is_absolute or work.source.n_levels[column] > 0
        if draw < n_wanted and not (is_apart and candidates.count):
            candidates.credibility = 1.0
            candidates.direction = limits.directions[column] if is_constrained else 0
            found |= _propose(work, column, draw, start, stop) and candidates.credibility > NO_CREDIBILITY
            draw += 1
            if found and stop - start == 2 and not is_constrained:
                # Every cut parts two rows alike, and a tie goes to the first.
                draw = n_wanted
            n_wanted += not found and draw == n_wanted < n_columns
        if candidates.count and (is_apart or draw == n_wanted or candidates.count >= BATCH):
            score_candidates(work)


@inline
def _propose(work: Work, column: int, draw: int, start: int, stop: int) -> bool:
    """Add a column's candidates. Returns False if it is constant here, which the node's subtree then knows."""
    constant_in = work.tree.constant_in
    if (constant_in[column, 0] <= start) & (stop <= constant_in[column, 1]):
        return False
    tally = read_keys(work, column, work.limits.criterion == ABSOLUTE)
    if not varies(tally):
        constant_in[column, 0], constant_in[column, 1] = start, stop
        return False
    if work.limits.random_cuts:
        propose_random_cut(work, tally, random_bits(work.node_seed, -1 - draw))
    else:
        propose_best_cuts(work, tally)
    return True


@inline
def _apply_split(work: Work, node: np.void) -> None:
    split, tally = work.split, work.tally
    column = split.tag >> FLAG_BITS
    read_keys(work, column, True)
    node["tag"], node["number"] = split.tag, split.cut
    if not tally.has_missing and 2 * (split.left_weight >> tally.row_bits) > tally.weight:
        node["tag"] |= MISSING_LEFT
    _partition(work, node)
    if work.source.n_levels[column]:
        node["tag"] |= CATEGORY
        run(work.write_levels, work)


@inline
def _partition(work: Work, node: np.void) -> None:
    """Move the samples that go left to the front, in order, and note the rows on either side of the cut."""
    samples, spill, keys = work.tree.samples[node["start"] :], work.tree.spill, work.tally.keys
    n_rows, cut, missing_left = work.tally.n_rows, work.split.cut, node["tag"] & MISSING_LEFT != 0
    # Whole lanes are written, so the samples that follow the node must be put back.
    following = load(samples, n_rows)
    below_keys, above_keys, below, above = splat(-np.inf), splat(np.inf), splat(-1), splat(-1)
    n_left, n_right = 0, 0
    for position in range(0, n_rows, WIDTH):
        key, sample = load(keys, position), load(samples, position)
        inside = counting_from(position) < n_rows
        goes_left = inside & ((key <= cut) | ((key != key) & missing_left))
        n_left += store_chosen(samples, n_left, sample, goes_left)
        n_right += store_chosen(spill, n_right, sample, inside ^ goes_left)
        nearer = inside & (key <= cut) & (key >= below_keys)
        below_keys, below = where(nearer, key, below_keys), where(nearer, sample, below)
        nearer = inside & (key > cut) & (key <= above_keys)
        above_keys, above = where(nearer, key, above_keys), where(nearer, sample, above)
    for position in range(0, n_right, WIDTH):
        store(samples, n_left + position, load(spill, position))
    store(samples, n_rows, following)
    node["middle"] = node["start"] + n_left
    below_sample = highest(where(below_keys == highest(below_keys), below, -1))
    above_sample = highest(where(above_keys == lowest(above_keys), above, -1))
    node["below"], node["above"] = row_of(below_sample), where(above_sample < 0, -1, row_of(above_sample))
