"""The boosting loop, with its scores and gradients on the workers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from distributed import Future
from numpy.typing import NDArray

from weald.data.edges import Edges, evenly_spread, learn_edges
from weald.data.schema import Schema
from weald.distributed.cluster import result_of
from weald.distributed.leader import Leader
from weald.distributed.partitions import Answers, Partitions, join
from weald.distributed.quantiles import find_quantiles
from weald.distributed.shard import Brief, Roles
from weald.distributed.shards import Shards
from weald.grow.boosting.leaves import restore_directions
from weald.grow.boosting.loop import Booster, Recipe
from weald.grow.boosting.sheet import Lesson, MeanLosses
from weald.grow.ledger import Ledger
from weald.grow.losses import HUBER
from weald.model.nodes import LEAF
from weald.runtime.arrays import Floats, Ints
from weald.runtime.crew import Crew
from weald.runtime.masks import pack, unpack


def assign_roles(
    table: Partitions, answers: list[Future], n_given: int, hold_out: Callable[[Lesson], Lesson] | None
) -> Future:
    """The `Roles` of a local fit. Rows from `n_given` on are for validation, or else those that are held out."""
    return table.run(_assign_roles, table.map(_as_codes, answers), n_given, hold_out)


def _as_codes(answers: Answers) -> NDArray[np.unsignedinteger]:
    """A byte or two for each row: 0 if it has no weight, or else one more than its class."""
    codes = answers.present * (1 + answers.values[:, 0] if answers.values.dtype.kind == "i" else np.uint8(1))
    return codes.astype(np.min_scalar_type(codes.max()))


def _assign_roles(
    pieces: list[NDArray[Any]], n_given: int, hold_out: Callable[[Lesson], Lesson] | None
) -> Roles:
    codes = np.concatenate(pieces)
    training, validation = codes > 0, codes > 0
    training[n_given:], validation[:n_given] = False, False
    lesson = Lesson(np.maximum(codes, 1) - 1, None, training, validation)
    lesson = lesson if hold_out is None else hold_out(lesson)
    return Roles(pack(lesson.training), pack(lesson.validation))


def agree_on_edges(table: Partitions, roles: Future, schema: Schema, max_bins: int) -> Edges:
    """The bins of a local fit, from the same sample of the training rows."""
    pieces = table.take(table.run(_sample_rows, roles))
    return result_of(table.run(_learn_edges, pieces, schema, max_bins))


def _sample_rows(roles: Roles) -> Ints:
    return evenly_spread(np.flatnonzero(unpack(roles.training)))


def _learn_edges(pieces: list[Any], schema: Schema, max_bins: int) -> Edges:
    return learn_edges(schema.read(join(pieces), "the fit"), max_bins, 1)


class ClusterBooster(Booster):
    """Without a `baseline`, it is a quantile of the target, which the shards find."""

    def __init__(
        self, shards: Shards, brief: Brief, recipe: Recipe, baseline: Floats | None, n_training: int
    ) -> None:
        self._recipe, self._n_columns = recipe, brief.schema.n_columns
        self._ledger, self._crew = Ledger(), Crew.of(1)
        self._learner: Any = Leader(shards, brief, max(int(recipe.subsample * n_training), 1), self._ledger)
        self._sheet: Any = _ClusterSheet(shards, brief, self._learner, self._ledger)
        self._baseline = self._sheet.best_steps(None, 1, refines=False) if baseline is None else baseline
        if brief.earlier is None:
            shards.tell("start_from", self._baseline)

    def _search_lines(self) -> None:
        nodes, directions = self._ledger.last_nodes(), self._recipe.rules.directions
        is_leaf = nodes["tag"] & LEAF != 0
        groups = (np.cumsum(is_leaf) - 1)[self._learner.owners]
        nodes["number"][is_leaf] = self._sheet.best_steps(groups, int(is_leaf.sum()), refines=True)
        if directions is not None:
            restore_directions(nodes, directions, np.empty((4, len(nodes))))


class _ClusterSheet:
    """What the loop asks of a `Sheet`, passed on to the shards'."""

    def __init__(self, shards: Shards, brief: Brief, leader: Leader, ledger: Ledger) -> None:
        self._shards, self._leader, self._ledger = shards, leader, ledger
        self._loss, self._is_weighted = brief.loss, brief.is_weighted
        self._delta, self._first_delta = brief.loss.delta, None

    def update(self, new_slot: int, *, derives: bool, judges: bool) -> None:
        shards = self._shards
        if new_slot >= 0:
            shards.tell("add_tree", self._ledger.last_nodes()["number"][self._leader.owners])
        if self._loss.kind == HUBER and not self._loss.delta:
            shards.tell("update", new_slot, False, False)
            totals, new_slot = shards.total("sort_residuals", None, 1, True), -1
            (self._delta,) = self._quantiles(totals, self._loss.quantile, interpolates=False)
            self._first_delta = self._delta if self._first_delta is None else self._first_delta
            shards.tell("set_deltas", self._delta, self._first_delta)
        shards.tell("update", new_slot, derives, judges)

    def mean_losses(self) -> MeanLosses:
        return MeanLosses.of(self._shards.in_order(self._shards.ask("sum_losses")))

    def best_steps(self, groups: Ints | None, n_groups: int, *, refines: bool) -> Floats:
        """What `search_lines` gives each group of leaves, or for all the training rows."""
        totals = self._shards.total("sort_residuals", groups, n_groups, False)
        steps = self._quantiles(totals, self._loss.level, interpolates=not self._is_weighted)
        if refines and self._loss.kind == HUBER:
            steps += self._shards.total("sum_clipped", steps, self._delta) / totals
        return steps

    def _quantiles(self, totals: Floats, level: float, *, interpolates: bool) -> Floats:
        weigh = partial(self._shards.total, "weigh_up_to")
        return find_quantiles(weigh, totals, level, interpolates=interpolates)
