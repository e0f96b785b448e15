"""Walk rows down trees of any depth, in the model's own arrays.

A walker is a row and a tree. A few hundred take one step each, eight to an instruction and with no branch on
the data, so their cache misses overlap. One that reaches a leaf gives its place to the next. A large batch
goes through one tree at a time, and a single row through many.
"""

from __future__ import annotations

import numpy as np

from weald.model.nodes import CATEGORY, FLAG_BITS, LEAF, WIDE, Nodes, category_goes_right, number_goes_right
from weald.model.statistics import add_leaf
from weald.model.trees import CATEGORY_SETS, ENTRY_SLOTS, NODES, Trees
from weald.runtime.arrays import FloatMatrix, Floats, Int32s, IntMatrix, Ints, ReadOnly, Words
from weald.runtime.fetch import fetch, fetch_pairs
from weald.runtime.instructions import prefetch
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import WIDTH, bits, float_bits, load, minimum, splat, store, where
from weald.runtime.masks import BLOCK, list_rows
from weald.runtime.stack import flattened, on_stack
from weald.runtime.struct import EMPTY, Struct, at_address

_N_WALKERS = 256
_LIST_LENGTH = _N_WALKERS + BLOCK
_WALKS_AT_ONCE = 4096
_NODES_IN_A_CACHE_LINE, _NODES_FETCHED_IN_A_STEP = 4, 256
_LOW_HALF = 2**32 - 1
_COLUMN_MASK = _LOW_HALF >> FLAG_BITS


class Walkable(Struct):
    """A model as kernels see it. Never written to, so threads share it."""

    nodes: Nodes
    halves: Floats
    """The nodes again, each as two cells: its number, then its link and tag. Walkers count in these."""
    entry_slots: Words
    entry_values: Floats
    category_sets: Words
    starts: IntMatrix
    tree_weights: Floats
    baseline: Floats
    divisor: float
    votes: bool
    column_places: Floats = EMPTY
    """If rows hold only some of the table's columns, where each lies. Integers, in the floats that lanes fetch."""

    @classmethod
    def of(cls, model: Trees) -> Walkable:
        arrays = model.arrays
        return cls(
            nodes=arrays.nodes,
            halves=arrays.nodes.view(np.float64),
            entry_slots=arrays.entry_slots,
            entry_values=arrays.entry_values,
            category_sets=arrays.category_sets,
            starts=model.starts,
            tree_weights=model.tree_weights,
            baseline=model.baseline,
            divisor=1.0 if model.combine == "sum" else model.tree_weights.sum(),
            votes=model.combine == "vote",
        )


_forest_at = at_address(Walkable)


@kernel
def descend(
    forest_address: int,
    rows: ReadOnly[FloatMatrix],
    scores: FloatMatrix,
    leaves: IntMatrix,
    skipped: ReadOnly[Ints],
    is_whole: bool,
) -> None:
    """Add the rows' leaves to `scores` in tree order, or write which they are to `leaves`.

    With `is_whole`, the scores start from the baseline and end divided by the trees' weight.
    """
    forest = _forest_at(forest_address)
    n_rows, n_trees = len(rows), len(forest.tree_weights)
    if is_whole:
        _start_scores(forest.baseline, scores)
    found = on_stack(_WALKS_AT_ONCE, np.int64)
    trees_at_once = max(_WALKS_AT_ONCE // n_rows, 1)
    for first_tree in range(0, n_trees, trees_at_once):
        trees = first_tree, min(first_tree + trees_at_once, n_trees)
        for first_row in range(0, n_rows, _WALKS_AT_ONCE):
            span = first_row, min(first_row + _WALKS_AT_ONCE, n_rows)
            if len(skipped):
                _mark_gaps(skipped, trees, span, found)
            _find_leaves(forest, rows, len(skipped) > 0, trees, span, found)
            _use_leaves(forest, len(skipped) > 0, trees, span, found, scores, leaves)
    if is_whole and forest.divisor != 1:
        _divide(flattened(scores), forest.divisor)


@inline
def _start_scores(baseline: Floats, scores: FloatMatrix) -> None:
    in_lanes = len(baseline) // WIDTH * WIDTH
    for row in range(len(scores)):
        for first in range(0, in_lanes, WIDTH):
            store(scores[row], first, load(baseline, first))
        for slot in range(in_lanes, len(baseline)):
            scores[row, slot] = baseline[slot]


@inline
def _divide(cells: Floats, divisor: float) -> None:
    in_lanes = len(cells) // WIDTH * WIDTH
    for first in range(0, in_lanes, WIDTH):
        store(cells, first, load(cells, first) / divisor)
    for cell in range(in_lanes, len(cells)):
        cells[cell] /= divisor


@inline
def _mark_gaps(skipped: ReadOnly[Ints], trees: tuple[int, int], span: tuple[int, int], found: Ints) -> None:
    """For each tree and row, write minus the number of rows that are skipped from there on, with none between.

    Skipped rows come in no order, so a jump over them is far quicker than a branch on each.
    """
    ticket = (trees[1] - trees[0]) * (span[1] - span[0])
    for tree in range(trees[1] - 1, trees[0] - 1, -1):
        gap = 0
        for row in range(span[1] - 1, span[0] - 1, -1):
            ticket, gap = ticket - 1, where(skipped[row] >> tree & 1 == 1, gap + 1, 0)
            found[ticket] = -gap


@inline
def _find_leaves(
    forest: Walkable,
    rows: ReadOnly[FloatMatrix],
    has_gaps: bool,
    trees: tuple[int, int],
    span: tuple[int, int],
    found: Ints,
) -> None:
    """Write the leaf of each tree in a range for each row in a range, tree by tree."""
    cells = flattened(rows)
    # For each walker: its node, its tree's root, its row's first cell, its place in `found`, its tree's sets.
    places, roots = on_stack(_N_WALKERS, np.int64), on_stack(_N_WALKERS, np.int64)
    row_starts, tickets = on_stack(_N_WALKERS, np.int64), on_stack(_N_WALKERS, np.int64)
    set_starts = on_stack(_N_WALKERS, np.int64)
    # What its node says, and which cell that asks for.
    numbers, words = on_stack(_N_WALKERS, np.float64), on_stack(_N_WALKERS, np.int64)
    asked = on_stack(_N_WALKERS, np.int64)
    arrived, at_categories = on_stack(_LIST_LENGTH, np.int32), on_stack(_LIST_LENGTH, np.int32)
    # Lanes past the last walker walk too, so they must stand somewhere.
    for first in range(0, _N_WALKERS, WIDTH):
        store(places, first, splat(0))
        store(roots, first, splat(0))
        store(row_starts, first, splat(0))

    tree, row, ticket = trees[0], span[0], 0
    n_walkers = n_arrived = 0
    ahead, last_ahead = _nodes_to_fetch(forest, trees, span, len(rows))
    while True:
        for index in range(n_arrived):
            found[tickets[arrived[index]]] = places[arrived[index]] >> 1
        while tree < trees[1] and (n_arrived or n_walkers < _N_WALKERS):
            if has_gaps:
                row, ticket = row - found[ticket], ticket - found[ticket]
            if row < span[1]:
                if n_arrived:
                    walker, n_arrived = arrived[n_arrived - 1], n_arrived - 1
                else:
                    walker, n_walkers = n_walkers, n_walkers + 1
                places[walker] = roots[walker] = 2 * forest.starts[tree, NODES]
                row_starts[walker], tickets[walker] = row * rows.shape[1], ticket
                set_starts[walker] = forest.starts[tree, CATEGORY_SETS]
                row, ticket = row + 1, ticket + 1
            if row == span[1]:
                tree, row = tree + 1, span[0]
        # With nobody left to start, the last walkers close the gaps.
        for index in range(n_arrived - 1, -1, -1):
            gap, last = arrived[index], n_walkers - 1
            places[gap], roots[gap], row_starts[gap] = places[last], roots[last], row_starts[last]
            tickets[gap], set_starts[gap], n_walkers = tickets[last], set_starts[last], last
        if n_walkers == 0:
            return
        _read_nodes(forest, n_walkers, places, row_starts, numbers, words, asked)
        for node in range(ahead, min(ahead + _NODES_FETCHED_IN_A_STEP, last_ahead), _NODES_IN_A_CACHE_LINE):
            prefetch(forest.nodes, node)
        ahead += _NODES_FETCHED_IN_A_STEP
        n_arrived = _step(cells, n_walkers, places, roots, numbers, words, asked, arrived)
        if len(forest.category_sets):
            for index in range(_list_categories(words, n_walkers, at_categories)):
                walker = at_categories[index]
                start, word = set_starts[walker] + int(numbers[walker]), words[walker]
                goes_right = category_goes_right(
                    cells[asked[walker]], forest.category_sets, start, word >> 32
                )
                places[walker] = roots[walker] + 2 * ((word & _LOW_HALF) + goes_right)


@inline
def _nodes_to_fetch(
    forest: Walkable, trees: tuple[int, int], span: tuple[int, int], n_rows: int
) -> tuple[int, int]:
    """These rows' share of the next tree. Memory gives it up far faster in order than as walkers ask for it."""
    first = forest.starts[trees[1], NODES]
    is_worth_it = trees[1] < len(forest.tree_weights) and 2 * n_rows > _WALKS_AT_ONCE
    size = forest.starts[trees[1] + 1, NODES] - first if is_worth_it else 0
    return first + size * span[0] // n_rows, first + size * span[1] // n_rows


@inline
def _read_nodes(
    forest: Walkable,
    n_walkers: int,
    places: Ints,
    row_starts: Ints,
    numbers: Floats,
    words: Ints,
    asked: Ints,
) -> None:
    for first in range(0, n_walkers, WIDTH):
        number, second_half = fetch_pairs(forest.halves, first, places)
        word = float_bits(second_half)
        column = where(word & LEAF << 32 == 0, word >> 32 + FLAG_BITS & _COLUMN_MASK, 0)
        store(numbers, first, number)
        store(words, first, word)
        if len(forest.column_places):
            store(asked, first, column)
            column = float_bits(fetch(forest.column_places, first, asked))
        store(asked, first, load(row_starts, first) + column)


@inline
def _step(
    cells: ReadOnly[Floats],
    n_walkers: int,
    places: Ints,
    roots: Ints,
    numbers: Floats,
    words: Ints,
    asked: Ints,
    arrived: Int32s,
) -> int:
    """Move the walkers down a level, as if every split were on a number. List and count those at a leaf."""
    n_arrived = 0
    for block in range(0, n_walkers, BLOCK):
        at_leaves = 0
        for first in range(block, min(block + BLOCK, n_walkers), WIDTH):
            value, word = fetch(cells, first, asked), load(words, first)
            goes_right = number_goes_right(value, load(numbers, first), word >> 32)
            left = load(roots, first) + ((word & _LOW_HALF) << 1)
            is_leaf = word & LEAF << 32 != 0
            store(places, first, where(is_leaf, load(places, first), where(goes_right, left + 2, left)))
            at_leaves |= bits(is_leaf) << first - block
        n_arrived += list_rows(arrived, n_arrived, _lowest_bits(at_leaves, n_walkers - block), block)
    return n_arrived


@inline
def _list_categories(words: Ints, n_walkers: int, listed: Int32s) -> int:
    count = 0
    for block in range(0, n_walkers, BLOCK):
        chosen = bits(load(words, block, BLOCK) & (LEAF | CATEGORY) << 32 == CATEGORY << 32)
        count += list_rows(listed, count, _lowest_bits(chosen, n_walkers - block), block)
    return count


@inline
def _lowest_bits(word: int, count: int) -> int:
    return word if count >= BLOCK else word & ~(-1 << count)


@inline
def _use_leaves(
    forest: Walkable,
    has_gaps: bool,
    trees: tuple[int, int],
    span: tuple[int, int],
    found: Ints,
    scores: FloatMatrix,
    leaves: IntMatrix,
) -> None:
    ticket, votes = 0, forest.votes
    for tree in range(trees[0], trees[1]):
        first, weight = forest.starts[tree, ENTRY_SLOTS], forest.tree_weights[tree]
        slots, values = forest.entry_slots[first:], forest.entry_values[first:]
        row = span[0]
        while row < span[1]:
            if has_gaps:
                gap = -minimum(found[ticket], 0)
                row, ticket = row + gap, ticket + gap
                if row == span[1]:
                    break
            node = found[ticket]
            if len(leaves):
                leaves[row, tree] = node - forest.starts[tree, NODES]
            elif votes:
                scores[row, _likeliest_slot(forest.nodes[node], slots, values)] += weight
            else:
                add_leaf(forest.nodes[node], slots, values, weight, scores[row])
            row, ticket = row + 1, ticket + 1


@inline
def _likeliest_slot(leaf: np.void, slots: Words, values: Floats) -> int:
    """Ties go to the first class, as with `argmax`."""
    if not leaf["tag"] & WIDE:
        return int(leaf["link"])
    best = int(leaf["number"])
    for entry in range(best + 1, best + leaf["link"]):
        if values[entry] > values[best] or (values[entry] == values[best] and slots[entry] < slots[best]):
            best = entry
    return int(slots[best])
