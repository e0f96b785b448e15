"""Split one node: draw columns, find the best cut among them, and part the samples by it."""

from __future__ import annotations

import numpy as np

from weald.grow.deep.categories import NO_CREDIBILITY
from weald.grow.deep.cuts import count_bucket_bits, propose_best_cuts, propose_random_cut
from weald.grow.deep.gains import FORBIDDEN, TIE, score_candidates
from weald.grow.deep.keys import gather_keys, read_keys, varies
from weald.grow.deep.rows import KEYS_NOT_KEPT, count_columns_by_row, propose_by_row
from weald.grow.deep.sparse import skip_hopeless
from weald.grow.deep.state import SQUARED, STEPS_BETWEEN_PAUSES, Work
from weald.grow.deep.tally import tally_node
from weald.model.nodes import CATEGORY, FLAG_BITS, MISSING_LEFT
from weald.runtime.arrays import Ints
from weald.runtime.instructions import high_product, lowest_bit, wrapping_multiply
from weald.runtime.kernel import inline, kernel, run
from weald.runtime.lanes import (
    WIDTH,
    bits,
    counting_from,
    highest,
    load,
    lowest,
    maximum,
    minimum,
    splat,
    store,
    store_chosen,
    where,
)
from weald.runtime.random import random_below, random_bits
from weald.runtime.signals import check_signals

# Candidates are scored once they or their keys are this many, which is while both are in the nearest cache.
BATCH, BATCH_KEYS = 256, 1024


@kernel
def split_node(work: Work) -> None:
    """Give `work.node` a split and a `middle`, if the limits allow one."""
    tree, limits, split = work.tree, work.limits, work.split
    node = tree.nodes[work.node]
    if not tally_node(work, tree.samples[node["start"] :], node["stop"] - node["start"]):
        return
    work.node_seed, work.bucket_bits = random_bits(tree.seed, work.node), count_bucket_bits(work)
    if work.source.is_sparse:
        run(work.enter_sparse, work)
    _search(work, node["start"], node["stop"])
    if split.gain < 0:
        return
    gain = split.gain / work.weight_scale / work.target_scale
    if limits.criterion == SQUARED:
        gain /= work.target_scale
    node["gain"] = gain * limits.gain_scale / tree.weight
    if node["gain"] >= limits.min_impurity_decrease * (1 - TIE):
        _apply_split(work, node)


@inline
def _search(work: Work, start: int, stop: int) -> None:
    """Try `max_features` columns, and further ones for as long as none has been of any use."""
    candidates, split, n_columns = work.candidates, work.split, work.column_subsets.shape[1]
    split.gain, split.merit, split.key_start = FORBIDDEN, FORBIDDEN, 0
    draw, n_wanted, found = 0, _count_draws(work), False
    steps, n_steps = (stop - start) * work.limits.steps_a_cell, 0
    while draw < n_wanted:
        n_steps += steps
        if n_steps > STEPS_BETWEEN_PAUSES:
            n_steps = 0
            check_signals()
        _draw_columns(work, work.n_drawn, n_wanted)
        work.n_drawn = n_wanted
        draw = _propose_batch(work, draw, n_wanted, start, stop)
        if candidates.count:
            found |= candidates.credibility > NO_CREDIBILITY
            score_candidates(work)
        if stop - start == 2 and split.gain > 0:
            # Every cut parts two rows alike, and a tie goes to the first.
            return
        n_wanted += not found and draw == n_wanted < n_columns


@inline
def _count_draws(work: Work) -> int:
    """How many of `max_features` draws fall on columns that are not blank. The search needs at least one."""
    n_columns, max_features = work.column_subsets.shape[1], work.limits.max_features
    if not work.n_blank_columns or max_features >= n_columns + work.n_blank_columns:
        return min(max_features, n_columns)
    n_left = n_columns
    for draw in range(max_features):
        n_left -= random_below(~work.node_seed, draw, n_columns + work.n_blank_columns - draw) < n_left
    return min(max(n_columns - n_left, 1), n_columns)


@inline
def _draw_columns(work: Work, first: int, last: int) -> None:
    columns, seed, n_columns = work.tree.columns, work.node_seed, work.column_subsets.shape[1]
    for draw in range(first, last):
        # The upper half of the product picks a column, and the lower half is still random.
        word, n_left = random_bits(seed, draw), n_columns - draw
        other, work.tree.luck[draw] = draw + high_product(word, n_left), wrapping_multiply(word, n_left)
        columns[draw], columns[other] = columns[other], columns[draw]


@inline
def _propose_batch(work: Work, draw: int, n_wanted: int, start: int, stop: int) -> int:
    """Add the candidates of the next few columns that are drawn. Returns the draw to go on from."""
    candidates, limits, constant_in = work.candidates, work.limits, work.tree.constant_in
    candidates.credibility, candidates.direction = 1.0, 0
    # The keys of the best split so far stay in their half, for the partition.
    half = len(work.tally.keys) // 2
    first_key = key_start = where(work.split.key_start < half, half, 0)
    most_keys = 1 if stop - start == 2 else BATCH_KEYS
    while draw < n_wanted and candidates.count < BATCH and key_start - first_key < most_keys:
        if work.is_surveyed:
            draw = skip_hopeless(work, draw, n_wanted)
            if draw == n_wanted:
                break
        width = count_columns_by_row(work, draw, n_wanted)
        if width:
            if propose_by_row(work, draw, width):
                draw, key_start = draw + width, key_start + WIDTH
            continue
        column = work.tree.columns[draw]
        is_apart = limits.is_scored_apart[column]
        if is_apart and candidates.count:
            break
        draw += 1
        if (constant_in[column, 0] <= start) & (stop <= constant_in[column, 1]):
            continue
        work.tally.key_start = candidates.key_starts[candidates.count] = key_start
        tally = read_keys(work, column)
        if not varies(tally):
            constant_in[column, 0], constant_in[column, 1] = start, stop
            continue
        if limits.random_cuts:
            propose_random_cut(work, tally, work.tree.luck[draw - 1])
        else:
            propose_best_cuts(work, tally)
        key_start += (tally.n_rows + WIDTH - 1) & -WIDTH
        if is_apart:
            candidates.direction = limits.directions[column] if len(limits.directions) else 0
            break
    return draw


@inline
def _apply_split(work: Work, node: np.void) -> None:
    split, tally = work.split, work.tally
    work.column, tally.key_start = split.tag >> FLAG_BITS, split.key_start
    if work.source.is_sparse:
        run(work.spread_sparse, work)
    elif split.key_start == KEYS_NOT_KEPT:
        tally.key_start = 0
        gather_keys(work)
    node["tag"], node["number"] = split.tag, split.cut
    samples = work.tree.samples[node["start"] :]
    if not work.limits.random_cuts:
        node["below"], node["above"] = _rows_beside_cut(work)
    n_left, has_missing = _partition(work, samples)
    node["middle"] = node["start"] + n_left
    left_is_heavier = 2 * (split.left_weight >> tally.row_bits) > tally.weight
    node["tag"] |= where(left_is_heavier & (not has_missing), MISSING_LEFT, 0)
    if work.source.n_levels[work.column]:
        node["tag"] |= CATEGORY
        run(work.write_levels, work)


@inline
def _rows_beside_cut(work: Work) -> tuple[int, int]:
    """A row with the highest key at or below the cut, and one with the lowest above it, or -1."""
    keys, cut = work.tally.keys[work.tally.key_start :], work.split.cut
    below, above, any_above = splat(-np.inf), splat(np.inf), splat(False)
    for position in range(0, work.tally.n_rows, WIDTH):
        key = load(keys, position)
        below = maximum(below, where(key <= cut, key, -np.inf))
        above, any_above = minimum(above, where(key > cut, key, np.inf)), any_above | (key > cut)
    return _row_with(work, highest(below)), _row_with(work, lowest(above)) if bits(any_above) else -1


@inline
def _row_with(work: Work, key: float) -> int:
    keys, position = work.tally.keys[work.tally.key_start :], 0
    while not bits(load(keys, position) == key):
        position += WIDTH
    return work.rows[position + lowest_bit(bits(load(keys, position) == key))]


@inline
def _partition(work: Work, samples: Ints) -> tuple[int, bool]:
    """Move the samples that go left to the front, in order. Returns how many, and if any key was missing."""
    spill, keys, n_rows = work.tree.spill, work.tally.keys[work.tally.key_start :], work.tally.n_rows
    cut, missing_left = work.split.cut, work.split.tag & MISSING_LEFT != 0
    # Whole lanes are written, so the samples that follow the node must be put back.
    following = load(samples, n_rows)
    n_left, n_right, any_missing = 0, 0, splat(False)
    for position in range(0, n_rows, WIDTH):
        key, sample = load(keys, position), load(samples, position)
        inside = counting_from(position) < n_rows
        missing = inside & (key != key)
        goes_left = (inside & (key <= cut)) | (missing & missing_left)
        n_left += store_chosen(samples, n_left, sample, goes_left)
        n_right += store_chosen(spill, n_right, sample, inside ^ goes_left)
        any_missing |= missing
    for position in range(0, n_right, WIDTH):
        store(samples, n_left + position, load(spill, position))
    store(samples, n_rows, following)
    return n_left, bits(any_missing) != 0
