"""Round after round, grow a tree on each slot's gradients and add it to the scores."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from weald.data.bins import Bins
from weald.data.keys import Keys
from weald.grow.boosting.learners import DeepLearner, HistogramLearner
from weald.grow.boosting.leaves import gather_residuals, restore_directions, search_lines, take_newton_steps
from weald.grow.boosting.sheet import Lesson, MeanLosses, Sheet
from weald.grow.deep.rules import Rules
from weald.grow.histogram.grower import HistogramRules
from weald.grow.ledger import Ledger
from weald.grow.losses import HUBER, Loss
from weald.grow.quantiles import Sample
from weald.model.trees import Trees
from weald.runtime.arrays import FloatMatrix, Floats
from weald.runtime.crew import Crew
from weald.runtime.pool import raise_if_cancelled


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to boost. `Rules` go with keys, and `HistogramRules` with bins."""

    loss: Loss
    rules: Rules | HistogramRules
    learning_rate: float = 0.1
    subsample: float = 1.0
    seed: int = 0
    judges: bool = False
    """Whether to work out `Booster.losses` after each round."""

    @property
    def is_classic(self) -> bool:
        """Friedman's form: splits fit the gradients by least squares, and only the leaves use hessians."""
        return not (isinstance(self.rules, HistogramRules) and self.rules.uses_hessians)


class Booster:
    """One fit. A row's scores begin as the baseline plus its offsets, or as `start` if rounds came before."""

    def __init__(
        self,
        data: Bins | Keys,
        lesson: Lesson,
        recipe: Recipe,
        baseline: Floats,
        n_threads: int,
        offsets: FloatMatrix | None = None,
        start: FloatMatrix | None = None,
    ) -> None:
        self._recipe, self._baseline = recipe, baseline
        self._ledger, self._crew = Ledger(), Crew.of(n_threads if isinstance(data, Bins) else 1)
        first = baseline[None] if offsets is None else baseline + offsets
        self._sheet = sheet = Sheet(
            recipe.loss, lesson, first, recipe.learning_rate, self._ledger.writer, self._crew
        )
        if recipe.loss.kind == HUBER and not recipe.loss.delta:
            # Losses can be compared between rounds only under one delta.
            sheet.state.judging_parameter = sheet.huber_delta(sheet.residuals())
        self.scores = sheet.scores
        """Rows by slots, for every row, trained on or not."""
        if start is not None:
            self.scores[:] = start
        n_draws = max(int(recipe.subsample * np.count_nonzero(lesson.training)), 1)
        if recipe.loss.needs_line_search:
            self._residuals = Sample.with_room(n_draws, is_weighted=lesson.weights is not None)
        self._learner: HistogramLearner | DeepLearner
        if isinstance(data, Bins) and isinstance(recipe.rules, HistogramRules):
            self._learner = HistogramLearner(
                data, recipe.rules, sheet.rows, n_draws, self._crew, self._ledger
            )
            self._n_columns = len(data.cut_starts) - 1
        else:
            assert isinstance(data, Keys) and isinstance(recipe.rules, Rules)
            self._learner = DeepLearner(
                data, recipe.rules, sheet.rows, lesson.training, n_draws, self._ledger
            )
            self._n_columns = data.table.n_columns
        sheet.state.row_leaves = self._learner.row_leaves

    def run(self, rounds: range, watch: Callable[[int], bool]) -> None:
        """Call `watch(n_rounds_done)` before the first round and after each, and stop if it returns true."""
        self._crew.lead(lambda: self._run(rounds, watch))

    def losses(self) -> MeanLosses:
        return self._sheet.mean_losses()

    def model(self) -> Trees:
        """The trees of this fit so far."""
        (arrays, starts), loss = self._ledger.contents(), self._recipe.loss
        weights = np.full(len(starts) - 1, float(self._recipe.learning_rate))
        return Trees(
            arrays,
            starts,
            weights,
            self._baseline,
            self._n_columns,
            (loss.n_slots,),
            "squared_error",
            "sum",
            loss.link,
        )

    def _run(self, rounds: range, watch: Callable[[int], bool]) -> None:
        recipe, sheet, n_slots = self._recipe, self._sheet, self._recipe.loss.n_slots
        self._draw_bag(rounds.start)
        sheet.update(-1, derives=True, judges=recipe.judges)
        if watch(rounds.start):
            return
        for number in rounds:
            if number > rounds.start:
                self._draw_bag(number)
            for slot in range(n_slots):
                raise_if_cancelled()
                self._grow_tree(number, slot)
                sheet.update(slot, derives=slot == n_slots - 1, judges=recipe.judges)
            if watch(number + 1):
                return

    def _seed(self, number: int, slot: int = 0) -> int:
        return (self._recipe.seed << 32) + number * self._recipe.loss.n_slots + slot

    def _draw_bag(self, number: int) -> None:
        if self._recipe.subsample < 1:
            self._learner.draw_bag(self._seed(number))

    def _grow_tree(self, number: int, slot: int) -> None:
        recipe, sheet, loss = self._recipe, self._sheet, self._recipe.loss
        try:
            self._learner.grow(self._seed(number, slot), slot)
        except FloatingPointError as error:
            cause = (
                "Check the loss function, or lower" if loss.function else "Rescale y or the weights, or lower"
            )
            raise ValueError(
                f"The gradients of round {number + 1} are not finite. {cause} learning_rate={recipe.learning_rate}."
            ) from error
        if recipe.is_classic:
            damping, sums = 1 - 1 / loss.n_slots or 1.0, np.zeros((len(self._ledger.last_nodes()), 4))
            take_newton_steps(self._ledger.writer, sheet.rows, self._learner.row_leaves, slot, damping, sums)
            sheet.state.judging_parameter = sheet.state.parameter
        if loss.needs_line_search:
            self._search_lines()

    def _search_lines(self) -> None:
        recipe, sheet, nodes, sample = self._recipe, self._sheet, self._ledger.last_nodes(), self._residuals
        state, stops = sheet.state, np.empty(len(nodes), np.int64)
        gather_residuals(nodes, sheet.rows, state.row_leaves, state.target, state.scores[0], sample, stops)
        delta = state.parameter if recipe.loss.kind == HUBER else 0.0
        search_lines(nodes, sample, stops, recipe.loss.level, not recipe.is_classic, delta)
        if recipe.rules.directions is not None:
            restore_directions(nodes, recipe.rules.directions, np.empty((4, len(nodes))))
