"""The two growers, as the boosting loop uses them: draw a bag, grow a tree into the ledger, find every row's leaf."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from weald.data.bins import Bins
from weald.data.keys import Keys
from weald.grow.bags import Bag, BagPlan
from weald.grow.deep.grower import DeepGrower
from weald.grow.deep.rules import Rules, Target
from weald.grow.gradients import Gradients, draw_rows
from weald.grow.histogram.grower import HistogramGrower, HistogramRules
from weald.grow.histogram.growth import grow_abreast
from weald.grow.ledger import Ledger
from weald.model.trees import Trees
from weald.predict.leaves import find_leaves
from weald.runtime.arrays import Ints
from weald.runtime.crew import Crew, addresses_of
from weald.runtime.masks import pack

# On tables of these sizes threads gain little by sharing a tree, so each takes the tree of another class.
_MOST_ROWS_ABREAST, _CELLS_ABREAST = 2**16, range(2**10, 2**15)


class HistogramLearner:
    def __init__(
        self, bins: Bins, rules: HistogramRules, rows: Gradients, n_draws: int, crew: Crew, ledger: Ledger
    ) -> None:
        self._crew, self._n_slots = crew, len(rows.gradients)
        is_modest = bins.n_rows <= _MOST_ROWS_ABREAST and bins.n_cells in _CELLS_ABREAST
        n_abreast = min(crew.size, self._n_slots) if is_modest else 1
        crews = [Crew.of(1) for _ in range(n_abreast)] if n_abreast > 1 else [crew]
        self._growers = [HistogramGrower(bins, rows, rules, own, ledger) for own in crews]
        self._works = addresses_of([grower.work for grower in self._growers])
        self._in_bag, self._training, self._n_draws = rows.in_bag, rows.in_bag.copy(), n_draws
        self.row_leaves = self._growers[0].row_leaves
        for grower in self._growers:
            grower.work.row_leaves = self.row_leaves

    def draw_bag(self, seed: int) -> None:
        draw_rows(self._training, self._n_draws, ~seed, self._in_bag)

    def grow(self, seed: int, slot: int) -> None:
        """A round's slots come in order, with consecutive seeds."""
        turn = slot % len(self._growers)
        if len(self._growers) > 1 and not turn:
            grow_abreast(self._crew, self._works[: self._n_slots - slot], seed, slot)
        self._growers[turn].grow(seed, slot)


class DeepLearner:
    """Fits the negative gradients by least squares. The loop then gives the leaves their values."""

    def __init__(
        self,
        keys: Keys,
        rules: Rules,
        rows: Gradients,
        training: NDArray[np.bool_],
        n_draws: int,
        ledger: Ledger,
    ) -> None:
        n_rows = keys.table.n_rows
        plan = BagPlan(n_rows, n_draws, False, None if training.all() else training.astype(np.float64))
        self._table, self._rows, self._ledger, self._leaves_rows_out = (
            keys.table,
            rows,
            ledger,
            n_draws < n_rows,
        )
        self._residuals, self._bag = np.zeros((n_rows, 1)), Bag.following(plan)
        weights = None if rows.weights is None else rows.weights[:n_rows]
        self._grower = DeepGrower(keys, Target.of_numbers(self._residuals), weights, rules, plan)
        self._seeds: Ints = np.zeros(1, np.int64)
        self.row_leaves = np.zeros(rows.gradients.shape[1], np.int32)

    def draw_bag(self, seed: int) -> None:
        in_bag = np.zeros(len(self._residuals), bool)
        in_bag[self._bag.draw(seed)[0]] = True
        self._rows.in_bag[:], self._seeds[0] = pack(in_bag), seed

    def grow(self, seed: int, slot: int) -> None:
        n_rows = len(self._residuals)
        np.negative(self._rows.gradients[slot, :n_rows], out=self._residuals[:, 0])
        if not np.isfinite(self._residuals).all():
            raise FloatingPointError("The gradients are not finite.")
        # The grower draws the bag again from its seed, so the trees of one round share theirs if they share a bag.
        if self._bag.size == 0:
            self._seeds[0] = seed
        arrays, starts = self._grower.grow(self._seeds, row_leaves=self.row_leaves)
        if self._leaves_rows_out:
            tree = Trees(
                arrays, starts, np.ones(1), np.zeros(1), self._table.n_columns, (1,), "squared_error"
            )
            self.row_leaves[:n_rows] = find_leaves(tree, self._table, 1)[:, 0]
        self._ledger.add_splits(arrays.nodes, arrays.category_sets)
