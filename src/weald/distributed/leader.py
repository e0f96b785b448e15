"""Grow a histogram tree on rows that are elsewhere.

The local grower makes every decision, in its own order. Where it would have a thread quantise rows, divide
them or find their leaves, it calls back into Python, which asks the shards. A leaf's split is known before
its turn, so each round trip also divides the leaves next in line, and their histograms wait here.
"""

from __future__ import annotations

import ctypes
from typing import NamedTuple

import numpy as np

from weald.data.bins import bin_tables
from weald.data.layout import FEW_ROWS
from weald.data.table import Table
from weald.distributed.shard import Brief, Division
from weald.distributed.shards import Shards
from weald.grow.gradients import Gradients
from weald.grow.histogram.grower import HistogramGrower
from weald.grow.histogram.state import NONE
from weald.grow.ledger import Ledger
from weald.runtime.arrays import Ints
from weald.runtime.crew import Crew, addresses_of, call_c_function
from weald.runtime.kernel import address_of, inline, kernel
from weald.runtime.memory import aligned_zeros
from weald.runtime.pool import Cancelled
from weald.runtime.struct import Struct

_QUANTISE, _ADVANCE, _FIND_LEAVES = range(3)
_BYTES_AHEAD = 2**25


class _Relay(Struct):
    """Takes the place of the grower's one shard."""

    callback: int
    is_served: bool = False


class _Ahead(NamedTuple):
    """A leaf that the shards have divided: their number for its first child, and the smaller one's histogram."""

    child: int
    histogram: Ints | None


class Leader:
    def __init__(self, shards: Shards, brief: Brief, n_draws: int, ledger: Ledger) -> None:
        self._shards, self._n_draws, self._is_weighted = shards, n_draws, brief.is_weighted
        # Rows of zeros give the grower the layout that the shards have.
        n_rows, levels = 1 if brief.is_small else FEW_ROWS, brief.edges.n_levels
        bins = bin_tables(brief.edges, [Table(np.zeros((n_rows, len(levels)), np.uint8), levels)], 1)
        rows = Gradients.allocate(
            n_rows,
            brief.loss.n_slots,
            has_hessians=brief.loss.has_hessians,
            weights=np.ones(n_rows) if brief.is_weighted else None,
        )
        self._grower = HistogramGrower(bins, rows, brief.rules, Crew.of(1), ledger, brief.n_rows)
        self._relay, self._work = _Relay(callback=0), self._grower.work
        work = self._work
        work.shards, work.min_rows_by_shards = addresses_of([self._relay]), 0
        work.shard_histograms = aligned_zeros((1, 2 * bins.n_cells), np.int64)
        work.extents.fill(0)
        work.quantise, work.advance_shard, work.find_leaves = map(
            address_of, (_quantise, _advance, _find_leaves)
        )
        self._most_ahead = max(_BYTES_AHEAD // work.shard_histograms.nbytes, 1)
        self._numbers: dict[int, int] = {}
        """The shards' number for each node."""
        self._ahead: dict[int, _Ahead] = {}
        self.owners: list[int] = []
        """For each of the shards' nodes, the node of this tree that holds its rows."""

    def draw_bag(self, seed: int) -> None:
        self._shards.tell("draw_bag", self._n_draws, ~seed)

    def grow(self, seed: int, slot: int) -> None:
        failures: list[BaseException] = []

        @ctypes.CFUNCTYPE(None, ctypes.c_int64)
        def serve(request: int) -> None:
            try:
                (self._plant, self._take_step, self._weigh_leaves)[request]()
                self._relay.is_served = True
            except BaseException as failure:
                failures.append(failure)

        self._relay.callback = ctypes.cast(serve, ctypes.c_void_p).value or 0
        try:
            self._grower.grow(seed, slot)
        except _Unserved:
            # Only Ctrl-C can strike before `serve` is able to catch it.
            raise failures.pop() if failures else KeyboardInterrupt from None

    def _plant(self) -> None:
        work, units = self._work, self._work.units
        answers = self._shards.ask(
            "plant", work.step.slot, (units.gradient_scale, units.hessian_scale, units.is_packed)
        )
        float_sums, integer_sums, histograms = zip(*answers, strict=True)
        work.stripe_sums, work.shard_sums[0] = self._shards.in_order(float_sums), sum(integer_sums)
        work.shard_histograms[0] = sum(histograms)
        self._numbers, self._ahead, self.owners = {0: 0}, {}, [0]

    def _take_step(self) -> None:
        work, node = self._work, self._work.step.divided
        if node == NONE:
            if work.step.filled:
                self._fill_again(work.step.filled)
            return
        if node not in self._ahead:
            self._divide(
                [node, *self._next_in_line()] if work.step.searched else [node], bool(work.step.searched)
            )
        (child, histogram), first = self._ahead.pop(node), int(work.tree.nodes[node]["child"])
        self._numbers[first], self._numbers[first + 1] = child, child + 1
        self.owners[child : child + 2] = first, first + 1
        if histogram is not None:
            work.shard_histograms[0] = histogram

    def _fill_again(self, node: int) -> None:
        """For a leaf that had to give up its histogram."""
        ahead = self._ahead.get(node)
        leaves = [self._numbers[node]] if ahead is None else [ahead.child, ahead.child + 1]
        self._work.shard_histograms[0] = self._shards.total("fill", leaves)

    def _next_in_line(self) -> list[int]:
        """The leaves likely to get their turn and need a histogram. New leaves will take about half the turns left."""
        tree, limits = self._work.tree, self._work.limits
        n_turns = limits.max_leaves - (tree.n_nodes + 1) // 2
        line = tree.frontier[: tree.n_frontier][::-1][: min(n_turns // 2, self._most_ahead)]
        line = line[tree.nodes["depth"][line] + 1 < limits.max_depth]
        return [node for node in line.tolist() if node not in self._ahead][
            : max(self._most_ahead - len(self._ahead), 0)
        ]

    def _divide(self, nodes: list[int], fills: bool) -> None:
        tree, counted, divisions = self._work.tree, 2**self._work.units.count_bits - 1, []
        for node in nodes:
            split, child = tree.splits[node], len(self.owners)
            is_left_larger = 2 * (split["tally"] & counted) > tree.nodes[node]["tally"] & counted
            levels = tree.level_sets[node].copy()
            divisions.append(
                Division(self._numbers[node], split.item(), levels, child, child + int(is_left_larger), fills)
            )
            self.owners += [node, node]
        if fills:
            histograms = self._shards.total("divide", divisions)
        else:
            histograms = [None] * len(nodes)
            self._shards.tell("divide", divisions)
        for node, division, histogram in zip(nodes, divisions, histograms, strict=True):
            self._ahead[node] = _Ahead(division.child, histogram)

    def _weigh_leaves(self) -> None:
        work = self._work
        if not self._is_weighted:
            self._shards.tell("find_leaves", work.units.weight_scale)
            return
        work.leaf_weights[0, : work.tree.n_nodes] = 0
        np.add.at(
            work.leaf_weights[0], self.owners, self._shards.total("find_leaves", work.units.weight_scale)
        )


class _Unserved(Cancelled):
    """Unwinds the grower's kernels when Python has failed."""


@inline
def _ask(relay: _Relay, request: int) -> None:
    relay.is_served = False
    call_c_function(relay.callback, request)
    if not relay.is_served:
        raise _Unserved


@kernel
def _quantise(relay: _Relay) -> None:
    _ask(relay, _QUANTISE)


@kernel
def _advance(relay: _Relay) -> None:
    _ask(relay, _ADVANCE)


@kernel
def _find_leaves(relay: _Relay) -> None:
    _ask(relay, _FIND_LEAVES)
