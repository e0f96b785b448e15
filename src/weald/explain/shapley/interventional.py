"""Shapley values where an unknown column takes its value from a background row.

A blend of a row and a background row reaches a leaf if, on each column of the path, one of the two keeps to it.
Say that `a` columns need the row and `b` need the background. The leaf's value, over `a + b` choose `a`, is then
shared out as a gain among the former and as a loss among the latter.

A block of rows meets a block of background rows, with a bit for each. Background rows that keep to the same
columns of a leaf's path are handled as one, and a subtree that no blend reaches is skipped.
"""

from __future__ import annotations

import numpy as np

from weald.explain.shapley.outline import Outline, advance, send_rows
from weald.runtime.arrays import FloatMatrix, Floats, IntMatrix, Ints, ReadOnly
from weald.runtime.fetch import PAGE, take
from weald.runtime.instructions import count_ones, lowest_bit, shift_in_zeros
from weald.runtime.kernel import inline, kernel
from weald.runtime.lanes import bits, load, maximum, splat, store, to_float, where
from weald.runtime.masks import BLOCK, chosen_by
from weald.runtime.memory import aligned_empty
from weald.runtime.struct import Struct


class Blends(Struct):
    outline: Outline
    background: FloatMatrix
    n_background: int
    inverse_binomials: FloatMatrix

    keepers: Ints
    background_keepers: Ints
    partners: IntMatrix
    """For each edge and background row, the rows with which it has a blend that gets there."""
    place_cells: Ints
    place_keepers: Ints
    place_background_keepers: Ints
    gaining_cells: Ints
    n_losing: Ints
    """For each row, on how many columns it leaves the path."""
    losses: Floats

    @classmethod
    def over(
        cls, outline: Outline, depth: int, n_places: int, background: FloatMatrix, n_background: int
    ) -> Blends:
        cells, keepers, background_keepers, gaining_cells = np.empty((4, n_places + 1), np.int64)
        return cls(
            outline=outline,
            background=background,
            n_background=n_background,
            inverse_binomials=_inverse_binomials(n_places),
            keepers=np.full(2 * depth + 2, -1),
            background_keepers=np.full(2 * depth + 2, -1),
            partners=aligned_empty((2 * depth + 2, BLOCK), np.int64),
            place_cells=cells,
            place_keepers=keepers,
            place_background_keepers=background_keepers,
            gaining_cells=gaining_cells,
            n_losing=aligned_empty(BLOCK, np.int64),
            losses=aligned_empty(BLOCK),
        )


def _inverse_binomials(n_places: int) -> FloatMatrix:
    """At `[a, b]`, one over `a + b` choose `a`."""
    a, b = np.ogrid[: n_places + 1, 1 : n_places + PAGE]
    table = np.ones((n_places + 1, n_places + PAGE))
    np.cumprod(b / (a + b), axis=1, out=table[:, 1:])
    return table


@kernel
def add_interventional(
    state: Blends, blocks: ReadOnly[FloatMatrix], n_rows: int, credits: FloatMatrix
) -> None:
    """`credits` holds, slot after slot, blocks like those of the rows."""
    outline = state.outline
    while advance(outline):
        for block in range(len(blocks)):
            size = min(BLOCK, n_rows - block * BLOCK)
            for other in range(len(state.background)):
                _explain_block(state, blocks[block], size, other, credits[outline.slot * len(blocks) + block])


@inline
def _explain_block(state: Blends, block: ReadOnly[Floats], n_rows: int, other: int, credits: Floats) -> None:
    outline, n_others = state.outline, min(BLOCK, state.n_background - other * BLOCK)
    for row in range(BLOCK):
        state.partners[0, row] = shift_in_zeros(-1, BLOCK - n_rows) if row < n_others else 0
    unreached_level = len(outline.path)
    for number in range(outline.first_split, outline.last_split):
        split = outline.splits[number]
        level = int(split["level"])
        if level > unreached_level:
            continue
        if not _with_partners(state, split["entry"]):
            unreached_level = level
            continue
        outline.path[level], unreached_level = number, len(outline.path)
        send_rows(outline, split, block, n_rows, state.keepers)
        send_rows(outline, split, state.background[other], n_others, state.background_keepers)
        for side in range(2):
            edge, value = 2 * level + side, split["right_value"] if side else split["left_value"]
            kept = where(chosen_by(state.background_keepers[edge], BLOCK), -1, state.keepers[edge])
            store(state.partners[edge], 0, load(state.partners[split["entry"]], 0, BLOCK) & kept)
            if value != 0 and not split["inner"] >> side & 1 and _with_partners(state, edge):
                _list_places(state, edge)
                _credit_leaf(state, edge, split["n_places"], value / state.n_background, credits)


@inline
def _with_partners(state: Blends, edge: int) -> int:
    return bits(load(state.partners[edge], 0, BLOCK) != 0)


@inline
def _list_places(state: Blends, last_edge: int) -> None:
    """Who keeps to the path on each of its columns. A column's last edge has the last word."""
    splits, path, last_level = state.outline.splits, state.outline.path, last_edge >> 1
    for level in range(1, last_level + 1):
        split = splits[path[level]]
        edge = int(splits[path[level + 1]]["entry"]) if level < last_level else last_edge
        state.place_cells[split["place"]] = split["column"] * BLOCK
        state.place_keepers[split["place"]] = state.keepers[edge]
        state.place_background_keepers[split["place"]] = state.background_keepers[edge]


@inline
def _credit_leaf(state: Blends, edge: int, n_places: int, value: float, credits: Floats) -> None:
    n_losing = splat(0, BLOCK)
    for place in range(n_places):
        n_losing += where(chosen_by(state.place_keepers[place], BLOCK), 0, 1)
    store(state.n_losing, 0, n_losing)
    store(state.losses, 0, splat(0.0, BLOCK))
    others = _with_partners(state, edge)
    while others:
        other, alike, n_gaining = lowest_bit(others), others, 0
        for place in range(n_places):
            keeps = state.place_background_keepers[place] >> other & 1
            alike &= state.place_background_keepers[place] ^ (keeps - 1)
            state.gaining_cells[n_gaining] = state.place_cells[place]
            n_gaining += 1 - keeps
        others ^= alike
        _credit_gains(
            state, state.partners[edge, other], n_gaining, n_places, value * count_ones(alike), credits
        )
    losses = load(state.losses, 0, BLOCK) / to_float(maximum(load(state.n_losing, 0, BLOCK), 1))
    for place in range(n_places):
        cell, keeps = state.place_cells[place], chosen_by(state.place_keepers[place], BLOCK)
        store(credits, cell, load(credits, cell, BLOCK) - where(keeps, 0.0, losses))


@inline
def _credit_gains(
    state: Blends, rows: int, n_gaining: int, n_places: int, value: float, credits: Floats
) -> None:
    inverses = take(state.inverse_binomials[n_gaining], 0, n_places + 1, load(state.n_losing, 0, BLOCK))
    stakes = where(chosen_by(rows, BLOCK), inverses * value, 0.0)
    store(state.losses, 0, load(state.losses, 0, BLOCK) + stakes)
    gains = stakes * (1 / max(n_gaining, 1))
    for index in range(n_gaining):
        cell = state.gaining_cells[index]
        store(credits, cell, load(credits, cell, BLOCK) + gains)
