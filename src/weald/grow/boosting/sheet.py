"""Every row's scores as boosting goes on, with their derivatives and losses."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from weald.grow import losses
from weald.grow.gradients import STRIPE, Gradients, padded, shard_bounds
from weald.grow.losses import LOSS_LANES, SOFTMAX, Loss, derivatives, row_losses
from weald.grow.quantiles import weighted_quantile
from weald.grow.writer import Writer
from weald.model.trees import NODES
from weald.runtime.arrays import FloatMatrix, Floats, Int32s, Ints
from weald.runtime.crew import Crew, addresses_of, share
from weald.runtime.elementary import log
from weald.runtime.exponential import exp
from weald.runtime.instructions import prefetch
from weald.runtime.kernel import address_of, inline, kernel
from weald.runtime.lanes import WIDTH, Lanes, load, maximum, splat, store, total, where
from weald.runtime.masks import BLOCK, chosen_by, pack, unpack
from weald.runtime.memory import aligned_empty, aligned_zeros
from weald.runtime.struct import EMPTY, Struct


class Lesson(NamedTuple):
    """What a booster learns from. A row in neither `training` nor `validation` is scored but never judged."""

    target: Floats
    weights: Floats | None
    training: NDArray[np.bool_]
    validation: NDArray[np.bool_]

    def of_training(self, values: NDArray[np.float64] | None) -> NDArray[np.float64] | None:
        return values if values is None or self.training.all() else values[self.training]

    def baseline(self, loss: Loss, offsets: FloatMatrix | None = None) -> Floats:
        if loss.function and loss.link == "identity":
            return loss.baseline_of_function(self.target, self.weights, offsets, self.training)
        return loss.baseline(
            self.target[self.training], self.of_training(self.weights), self.of_training(offsets)
        )


class MeanLosses(NamedTuple):
    """NaN where there is no such row."""

    training: float
    in_bag: float
    out_of_bag: float
    validation: float

    @classmethod
    def of(cls, stripe_sums: FloatMatrix) -> MeanLosses:
        sums = stripe_sums.sum(axis=0).tolist()
        pairs = [(sums[0] + sums[1], sums[3] + sums[4]), *zip(sums[:3], sums[3:6], strict=True)]
        return cls(*(loss / weight if weight else np.nan for loss, weight in pairs))


class _Sheet(Struct):
    kind: int
    parameter: float
    judging_parameter: float
    target: Floats
    last_targets: Floats
    """Those of the last block, padded, so that the others need no copy."""
    scores: FloatMatrix
    rows: Gradients
    training: Ints
    validation: Ints
    given_losses: Floats = EMPTY
    stripe_sums: FloatMatrix
    """The weighted losses in the bag, out of it and in validation, then the weights of the three."""
    writer: Writer
    row_leaves: Int32s = EMPTY

    learning_rate: float
    new_slot: int = -1
    """The slot that the last tree is yet to be added to."""
    derives: bool = False
    judges: bool = False


class _Shard(Struct):
    sheet: _Sheet
    start: int
    stop: int


class Sheet:
    def __init__(
        self, loss: Loss, lesson: Lesson, start: FloatMatrix, learning_rate: float, writer: Writer, crew: Crew
    ) -> None:
        n_rows = len(lesson.target)
        self._loss, self._lesson, self._crew = loss, lesson, crew
        self.rows = Gradients.allocate(
            n_rows, loss.n_slots, has_hessians=loss.has_hessians, weights=lesson.weights
        )
        self.training = pack(lesson.training)
        self.rows.in_bag[:] = self.training
        parameter = loss.power if loss.kind == losses.TWEEDIE else loss.delta or loss.quantile
        self.state = state = _Sheet(
            kind=loss.kind,
            parameter=parameter,
            judging_parameter=parameter,
            target=np.ascontiguousarray(lesson.target),
            last_targets=padded(lesson.target[(n_rows - 1) & -BLOCK :]),
            scores=aligned_empty(self.rows.gradients.shape),
            rows=self.rows,
            training=self.training,
            validation=pack(lesson.validation),
            stripe_sums=aligned_zeros((-(-n_rows // STRIPE), WIDTH)),
            writer=writer,
            learning_rate=learning_rate,
        )
        self.scores = state.scores[:, :n_rows].T
        """Rows by slots."""
        self.scores[:], state.scores[:, n_rows:] = start, 0.0
        self._shards = [
            _Shard(sheet=state, start=first, stop=last) for first, last in shard_bounds(n_rows, crew.size)
        ]
        self._parts, self._routine = addresses_of(self._shards), address_of(_update)

    def residuals(self) -> Floats:
        return self._lesson.target - self.scores[:, 0]

    def in_bag(self) -> NDArray[np.bool_]:
        return unpack(self.rows.in_bag)[: len(self.scores)]

    def huber_delta(self, residuals: Floats) -> float:
        lesson, sizes = self._lesson, np.abs(residuals[self._lesson.training])
        return weighted_quantile(
            sizes, lesson.of_training(lesson.weights), self._loss.quantile, interpolates=False
        )

    def update(self, new_slot: int, *, derives: bool, judges: bool = False) -> None:
        """Add the ledger's last tree to a slot, unless that is -1. Then find the derivatives, and the losses."""
        loss, state = self._loss, self.state
        if derives and (loss.function or (loss.kind == losses.HUBER and not loss.delta)):
            self.update(new_slot, derives=False)
            new_slot = -1
            if not loss.function:
                state.parameter = self.huber_delta(self.residuals())
            elif judges:
                state.given_losses = padded(self._ask_user())
            else:
                self._ask_user()
                return
        _share_update(state, self._crew, self._routine, self._parts, new_slot, derives, judges)

    def mean_losses(self) -> MeanLosses:
        """As of the last update that judged."""
        return MeanLosses.of(self.state.stripe_sums)

    def _ask_user(self) -> Floats:
        """Take the derivatives from the user's function. Returns the losses, which are NaN if it gives none."""
        gradients, hessians, *given = self._loss.call(self._lesson.target, self.scores)
        self.rows.gradients[:, : len(gradients)], self.rows.hessians[:, : len(gradients)] = (
            gradients.T,
            hessians.T,
        )
        return given[0][:, 0] if given else np.broadcast_to(np.nan, len(gradients))


@kernel
def _share_update(
    sheet: _Sheet, crew: Crew, routine: int, parts: Ints, new_slot: int, derives: bool, judges: bool
) -> None:
    sheet.new_slot, sheet.derives, sheet.judges = new_slot, derives, judges
    share(crew, routine, parts)


@kernel
def _update(shard: _Shard) -> None:
    sheet = shard.sheet
    for start in range(shard.start, shard.stop, STRIPE):
        stop = min(start + STRIPE, shard.stop)
        if sheet.new_slot >= 0:
            _add_last_tree(sheet, start, stop)
        if sheet.derives:
            _derive(sheet, start, stop)


@inline
def _add_last_tree(sheet: _Sheet, start: int, stop: int) -> None:
    nodes = sheet.writer.nodes[sheet.writer.starts[sheet.writer.n_trees - 1, NODES] :]
    scores, rate = sheet.scores[sheet.new_slot], sheet.learning_rate
    for row in range(start, stop):
        scores[row] += rate * nodes[sheet.row_leaves[row]]["number"]


@inline
def _derive(sheet: _Sheet, start: int, stop: int) -> None:
    rows, kind, parameter, judges = sheet.rows, sheet.kind, sheet.parameter, sheet.judges
    in_bag = out_of_bag = validation = (splat(0.0, LOSS_LANES), splat(0.0, LOSS_LANES))
    for row in range(start, stop, LOSS_LANES):
        targets, place = (
            (sheet.target, row) if row + LOSS_LANES <= len(sheet.target) else (sheet.last_targets, row & 63)
        )
        # The next stripe arrives while the arithmetic goes on.
        prefetch(sheet.row_leaves, row + STRIPE)
        for offset in range(0, LOSS_LANES, WIDTH):
            prefetch(sheet.scores[0], row + STRIPE + offset)
        target, loss = load(targets, place, LOSS_LANES), splat(0.0, LOSS_LANES)
        if kind == losses.CUSTOM:
            loss = load(sheet.given_losses, row, LOSS_LANES)
        elif kind == SOFTMAX:
            loss = _derive_softmax(sheet, row, target)
        else:
            score = load(sheet.scores[0], row, LOSS_LANES)
            gradient, hessian = derivatives(kind, parameter, target, score)
            store(rows.gradients[0], row, gradient)
            if len(rows.hessians):
                store(rows.hessians[0], row, hessian)
            if judges:
                loss = row_losses(kind, sheet.judging_parameter, target, score, hessian)
        if judges:
            weight, block, shift = (
                load(rows.weights, row, LOSS_LANES) if len(rows.weights) else splat(1.0, LOSS_LANES),
                row >> 6,
                row & 63,
            )
            in_bag = _count_in(in_bag, rows.in_bag[block] >> shift, loss, weight)
            out_of_bag = _count_in(
                out_of_bag, (sheet.training[block] ^ rows.in_bag[block]) >> shift, loss, weight
            )
            validation = _count_in(validation, sheet.validation[block] >> shift, loss, weight)
    sums = sheet.stripe_sums[start // STRIPE]
    sums[0], sums[1], sums[2] = total(in_bag[0]), total(out_of_bag[0]), total(validation[0])
    sums[3], sums[4], sums[5] = total(in_bag[1]), total(out_of_bag[1]), total(validation[1])


@inline
def _count_in(sums: tuple[Lanes, Lanes], mask: int, loss: Lanes, weight: Lanes) -> tuple[Lanes, Lanes]:
    chosen = chosen_by(mask, LOSS_LANES)
    return where(chosen, sums[0] + loss * weight, sums[0]), where(chosen, sums[1] + weight, sums[1])


@inline
def _derive_softmax(sheet: _Sheet, row: int, target: Lanes) -> Lanes:
    scores, gradients, hessians = sheet.scores, sheet.rows.gradients, sheet.rows.hessians
    largest, own, divisor = load(scores[0], row, LOSS_LANES), splat(0.0, LOSS_LANES), splat(0.0, LOSS_LANES)
    for slot in range(len(scores)):
        largest = maximum(largest, load(scores[slot], row, LOSS_LANES))
        own = where(target == slot, load(scores[slot], row, LOSS_LANES), own)
    for slot in range(len(scores)):
        odds = exp(load(scores[slot], row, LOSS_LANES) - largest)
        store(gradients[slot], row, odds)
        divisor += odds
    for slot in range(len(scores)):
        chance = load(gradients[slot], row, LOSS_LANES) / divisor
        store(gradients[slot], row, where(target == slot, chance - 1, chance))
        store(hessians[slot], row, chance * (1 - chance))
    return log(divisor) + (largest - own)
