"""One worker's rows of a boosting fit. It runs the local kernels on them, as the leader orders."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weald.data.bins import bin_tables
from weald.data.edges import Edges
from weald.data.layout import FEW_ROWS
from weald.data.schema import Schema
from weald.distributed.cluster import Parcel
from weald.distributed.partitions import Answers
from weald.distributed.quantiles import SortedGroups
from weald.grow.boosting.sheet import Lesson, Sheet
from weald.grow.gradients import STRIPE, draw_rows
from weald.grow.histogram import state
from weald.grow.histogram.grower import HistogramGrower, HistogramRules
from weald.grow.histogram.growth import ENTRIES_SPARE
from weald.grow.histogram.quantise import LARGEST_GRADIENT
from weald.grow.ledger import Ledger
from weald.grow.losses import HUBER, Loss
from weald.model.nodes import NODE
from weald.model.trees import Trees
from weald.predict.scores import predict_scores
from weald.runtime.arrays import FloatMatrix, Floats, IntMatrix, Ints
from weald.runtime.crew import Crew, share
from weald.runtime.masks import BLOCK, pack, unpack
from weald.runtime.memory import aligned_zeros
from weald.runtime.pool import count_threads


class Roles(NamedTuple):
    """A bit for each row of the whole table."""

    training: Ints
    validation: Ints


def rows_of(mask: Ints, first: int, size: int) -> NDArray[np.bool_]:
    return unpack(mask[first // BLOCK : (first + size) // BLOCK + 1])[first % BLOCK :][:size]


@dataclass(frozen=True, eq=False)
class Brief:
    """What all the shards of a fit have in common. `starts` are the partitions' first rows, and then their end."""

    schema: Schema
    edges: Edges
    loss: Loss
    rules: HistogramRules
    learning_rate: float
    starts: Ints
    earlier: Trees | None
    is_weighted: bool

    @property
    def n_rows(self) -> int:
        return int(self.starts[-1])

    @property
    def is_small(self) -> bool:
        """A small table is laid out differently, and is one shard."""
        return self.n_rows < FEW_ROWS


class Division(NamedTuple):
    """Divide a node between the next two numbers from `child`. Shards number nodes in the order of dividing."""

    node: int
    split: tuple[Any, ...]
    levels: Ints
    child: int
    smaller: int
    fills: bool


class Shard:
    """Each partition begins a stripe, so that sums of floats do not depend on which worker has it."""

    def __init__(
        self,
        brief: Brief,
        roles: Roles,
        numbers: Ints,
        frames: list[Any],
        answers: list[Answers],
        n_threads: int,
    ) -> None:
        self._roles, self._firsts = roles, brief.starts[numbers]
        self._sizes = sizes = brief.starts[numbers + 1] - self._firsts
        padding = np.zeros_like(sizes) if brief.is_small else -sizes % STRIPE
        padding[-1] += 0 if brief.is_small else max(FEW_ROWS - (sizes + padding).sum(), 0)
        self._places, self._n_rows = (
            np.cumsum(sizes + padding) - sizes - padding,
            int((sizes + padding).sum()),
        )
        self._stripes = np.zeros(1, np.intp) if brief.is_small else self._places // STRIPE

        tables, n_threads = (
            [brief.schema.read(frame, "the fit") for frame in frames],
            count_threads(n_threads),
        )
        weights = [
            np.ones(len(each.values)) if each.weights is None else each.weights
            for each in answers
            if brief.is_weighted
        ]
        self._lesson = Lesson(
            self._spread([each.values[:, 0] for each in answers]),
            self._spread(weights) if weights else None,
            self._own_rows(roles.training),
            self._own_rows(roles.validation),
        )
        start = np.zeros((1, brief.loss.n_slots))
        if brief.earlier is not None:
            start = self._spread([predict_scores(brief.earlier, table, n_threads) for table in tables])
        self._ledger, self._crew = Ledger(), Crew.of(n_threads)
        # Huber's delta is for the leader to find.
        loss = replace(brief.loss, delta=brief.loss.delta or 1.0) if brief.loss.kind == HUBER else brief.loss
        self._sheet = Sheet(loss, self._lesson, start, brief.learning_rate, self._ledger.writer, self._crew)

        pairs = zip(tables, padding, strict=True)
        padded = [
            part for table, n in pairs for part in (table, table.take(np.zeros(n, np.intp))) if part.n_rows
        ]
        bins, rules = bin_tables(brief.edges, padded, n_threads), brief.rules
        # Any leaf may be divided ahead of a turn that never comes.
        n_leaves = 2 * (rules.max_leaves or rules.most_leaves(brief.n_rows))
        roomy = HistogramRules(max_leaves=n_leaves, may_pack=rules.may_pack)
        self._grower = HistogramGrower(bins, self._sheet.rows, roomy, self._crew, self._ledger, brief.n_rows)
        self._work = work = self._grower.work
        work.shard_histograms = aligned_zeros((len(work.shards), 2 * bins.n_cells), np.int64)
        self._sheet.state.row_leaves = self._grower.row_leaves

    def obey(self, orders: Parcel) -> Parcel:
        """Call each method named with its arguments, and send back the last one's answer."""
        answers = self._crew.lead(lambda: [getattr(self, name)(*given) for name, given in orders.content])
        return Parcel(answers[-1])

    def start_from(self, baseline: Floats) -> None:
        self._sheet.scores[:] = baseline

    def draw_bag(self, n_draws: int, seed: int) -> None:
        """Every shard draws the whole bag, and keeps its part."""
        drawn = np.zeros_like(self._roles.training)
        draw_rows(self._roles.training.copy(), n_draws, seed, drawn)
        self._sheet.rows.in_bag[:] = pack(self._own_rows(drawn))

    def add_tree(self, values: Floats) -> None:
        """Take the last tree's value for each of this shard's nodes, for the next `update` to add."""
        nodes = np.zeros(len(values), NODE)
        nodes["number"] = values
        self._ledger.writer.take()
        self._ledger.add_splits(nodes, np.empty(0, np.uint32))

    def update(self, slot: int, derives: bool, judges: bool) -> None:
        self._sheet.update(slot, derives=derives, judges=judges)

    def set_deltas(self, delta: float, judging_delta: float) -> None:
        self._sheet.state.parameter, self._sheet.state.judging_parameter = delta, judging_delta

    def sum_losses(self) -> FloatMatrix:
        return np.add.reduceat(self._sheet.state.stripe_sums, self._stripes)

    def plant(self, slot: int, scales: tuple[float, float, bool]) -> tuple[FloatMatrix, Ints, Ints]:
        """Quantise. Returns the sums of floats for each partition, those of integers, and the root's histogram."""
        work = self._work
        work.step.slot = slot
        work.units.gradient_scale, work.units.hessian_scale, work.units.is_packed = scales
        share(self._crew, work.quantise, work.shards)
        sums = np.add.reduceat(work.stripe_sums, self._stripes)
        sums[:, LARGEST_GRADIENT:] = np.maximum.reduceat(
            work.stripe_sums[:, LARGEST_GRADIENT:], self._stripes
        )
        work.tree.n_nodes, work.tree.nodes[0]["child"] = 1, 0
        return sums, work.shard_sums.sum(axis=0), self.fill([0])

    def fill(self, nodes: list[int]) -> Ints:
        """The histogram of these leaves together."""
        histogram = np.zeros_like(self._work.shard_histograms[0])
        for node in nodes:
            self._advance(state.NONE, node, fills=True)
            histogram += self._work.shard_histograms.sum(axis=0)
        return histogram

    def divide(self, divisions: list[Division]) -> IntMatrix:
        """Returns the smaller child's histogram, for each division that asks."""
        work, tree = self._work, self._work.tree
        histograms = np.empty((sum(each.fills for each in divisions), 2 * work.bins.n_cells), np.int64)
        unfilled = iter(histograms)
        for node, split, levels, child, smaller, fills in divisions:
            tree.splits[node], tree.level_sets[node], tree.n_nodes = split, levels, child + 2
            tree.nodes["child"][[node, child, child + 1]] = child, 0, 0
            needed = work.extents[:, 2 * node + 1] - work.extents[:, 2 * node] + ENTRIES_SPARE
            while (work.listed_extents[:, state.ENTRIES_USED] + needed).max() > work.entries.shape[1]:
                self._grower.make_room()
            self._advance(node, smaller, fills=fills)
            if fills:
                work.shard_histograms.sum(axis=0, out=next(unfilled))
        return histograms

    def find_leaves(self, weight_scale: float) -> Ints:
        """Returns each node's weight in integers, if the rows have weights."""
        work = self._work
        work.units.weight_scale = weight_scale
        share(self._crew, work.find_leaves, work.shards)
        return work.leaf_weights[:, : work.tree.n_nodes].sum(axis=0)

    def sort_residuals(self, groups: Ints | None, n_groups: int, absolute: bool) -> Floats:
        """Those in the bag by the group of their leaf, or else those of all training rows. Returns their weights."""
        rows = self._lesson.training if groups is None else self._sheet.in_bag()
        residuals, weights = self._sheet.residuals()[rows], self._lesson.weights
        self._sorted = SortedGroups(
            np.abs(residuals) if absolute else residuals,
            None if weights is None else weights[rows],
            np.zeros(len(residuals), np.intp)
            if groups is None
            else groups[self._grower.row_leaves[: len(rows)][rows]],
            n_groups,
        )
        return self._sorted.totals

    def weigh_up_to(self, groups: Ints, probes: FloatMatrix) -> FloatMatrix:
        return self._sorted.weigh_up_to(groups, probes)

    def sum_clipped(self, centres: Floats, delta: float) -> Floats:
        return self._sorted.sum_clipped(centres, delta)

    def _advance(self, divided: int, filled: int, *, fills: bool) -> None:
        work, step = self._work, self._work.step
        step.divided, step.filled, step.searched, step.filler = divided, filled, int(fills), state.BY_SHARDS
        share(self._crew, work.advance_shard, work.shards)

    def _spread(self, pieces: list[NDArray[Any]], dtype: type = np.float64) -> NDArray[Any]:
        """The partitions' entries in their places, with zeros between."""
        spread: NDArray[Any] = np.zeros((self._n_rows, *pieces[0].shape[1:]), dtype)
        for place, piece in zip(self._places, pieces, strict=True):
            spread[place : place + len(piece)] = piece
        return spread

    def _own_rows(self, mask: Ints) -> NDArray[np.bool_]:
        pieces = [rows_of(mask, first, size) for first, size in zip(self._firsts, self._sizes, strict=True)]
        return self._spread(pieces, np.bool_)
