"""The histogram grower, as Python sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weald.data.bins import Bins
from weald.data.layout import FEW_ROWS, GROUP_CELLS, PANEL_LANES
from weald.grow.deep.rules import Rules
from weald.grow.gradients import STRIPE, Gradients, shard_bounds
from weald.grow.histogram import growth, state
from weald.grow.histogram.categories import LEVELS_ABREAST, search_category
from weald.grow.histogram.cells import BIN
from weald.grow.histogram.choice import choose_features
from weald.grow.histogram.fill import ROWS_AHEAD, fill_strip
from weald.grow.histogram.finish import write_tree
from weald.grow.histogram.quantise import quantise
from weald.grow.histogram.rows import divide_listed, find_leaves
from weald.grow.histogram.sharing import cut_strips, fewest_rows_for_shards, share_groups
from weald.grow.ledger import Ledger
from weald.grow.shape import UNLIMITED, TreeShape
from weald.runtime.arrays import Int32s
from weald.runtime.crew import Crew, addresses_of
from weald.runtime.kernel import address_of
from weald.runtime.lanes import WIDTH
from weald.runtime.masks import BLOCK, whole_blocks
from weald.runtime.memory import aligned_empty, aligned_zeros
from weald.runtime.pool import raise_if_cancelled
from weald.runtime.sorting import Pairs

# Past this, leaves give up their histograms and fill them again when their turn comes.
HISTOGRAM_BYTES = 2**28
# Dividing a smaller node, or any node of a smaller table, takes no longer than handing some of it over.
_NODE_WORTH_SHARING, _TABLE_WORTH_SHARING = 2**12, 2**15


@dataclass(frozen=True, eq=False, kw_only=True)
class HistogramRules(TreeShape):
    """How trees grow. Without hessians, a tree fits the negative gradients by weighted least squares."""

    uses_hessians: bool = True
    max_leaves: int | None = 31
    min_hessian: float = 0.0
    min_hessian_share: float = 0.0
    min_gain_share: float = 0.0
    """The least gain, for each unit of the root's hessian."""
    l1: float = 0.0
    l2: float = 0.0
    max_value: float = np.inf
    may_pack: bool = True
    """Whether gradients of like size may be rounded to 13 bits, which is faster."""
    tree_share: float = 1.0
    node_share: float = 1.0
    """The shares of the columns that each tree draws, and of those each node."""
    max_interacting: int | None = None
    interacting: Sequence[Sequence[int]] | None = None
    """The most columns on one branch, or else the sets of columns that may share one."""

    @classmethod
    def least_squares(cls, rules: Rules, n_columns: int) -> HistogramRules:
        """What comes nearest to a deep grower's rules under squared error. There is no pruning."""
        return cls(
            uses_hessians=False,
            max_leaves=rules.max_leaves,
            max_depth=rules.max_depth,
            min_rows_split=rules.min_rows_split,
            min_rows_leaf=rules.min_rows_leaf,
            min_hessian_share=rules.min_weight_fraction,
            min_gain_share=rules.min_impurity_decrease,
            random_cuts=rules.random_cuts,
            node_share=min(rules.max_features / n_columns, 1.0),
            directions=rules.directions,
        )

    @property
    def fewest_cells(self) -> int:
        """What a sparse column must store to matter. One that cannot fill a leaf still takes part in draws."""
        draws = self.random_cuts or min(self.tree_share, self.node_share) < 1
        return 1 if draws else self.min_rows_leaf


class HistogramGrower:
    """Grows trees into a ledger, with the help of the crew for as long as its `lead` is running.

    On a cluster, the bins hold only some of the `n_rows_in_all`.
    """

    def __init__(
        self,
        bins: Bins,
        rows: Gradients,
        rules: HistogramRules,
        crew: Crew,
        ledger: Ledger,
        n_rows_in_all: int = 0,
    ) -> None:
        whole = bins._replace(n_rows=n_rows_in_all or bins.n_rows)
        self._ledger, limits = ledger, _limits(whole, rules, rows)
        n_rows, n_nodes, n_features = whole_blocks(bins.n_rows), 2 * limits.max_leaves, len(bins.features)
        shards = shard_bounds(bins.n_rows, crew.size)
        searchers = share_groups(bins, crew.size)
        min_rows_by_shards = fewest_rows_for_shards(bins, searchers, len(shards))
        crew.size = max(len(shards), len(searchers))
        fills_by_shard = min_rows_by_shards <= bins.n_rows
        max_levels = int((bins.features["n_bins"] * bins.features["is_category"]).max())
        set_words = max(-(-max_levels // BLOCK), WIDTH) if max_levels else 0
        # Only the leaves that are still to be split need a histogram.
        n_histograms = min(limits.max_leaves // 2 + 2, max(HISTOGRAM_BYTES // (16 * bins.n_cells), 3))
        n_entries = max(stop - start for start, stop in shards) // BLOCK * min(limits.max_leaves, 32)
        self._room = n_nodes, limits.max_leaves * (2 + max_levels // 32) if max_levels else 0
        self.work = work = state.Work(
            bins=state.Binned(**bins._asdict()),
            rows=rows,
            limits=limits,
            units=state.Units(
                count_bits=whole.n_rows.bit_length(),
                last_scales=np.tile([0.0, 0.0, limits.may_pack], (len(rows.gradients), 1)),
            ),
            step=state.Step(),
            tree=state.Sapling(
                nodes=np.empty(n_nodes, state.GROWN),
                splits=np.empty(n_nodes, state.SPLIT),
                level_sets=np.empty((n_nodes, set_words), np.int64),
                frontier=np.empty(limits.max_leaves, np.int64),
                spare_histograms=np.empty(n_histograms, np.int64),
                weights=np.empty(n_nodes),
                losses=np.empty(n_nodes),
                marks=np.empty(n_features, np.int64),
                candidates=np.empty(max(n_features, max_levels) + 1, np.int64),
            ),
            writer=ledger.writer,
            crew=crew,
            shards=np.empty(0, np.int64),
            searchers=np.empty(0, np.int64),
            quantised=aligned_empty(2 * n_rows, np.int64),
            stripe_sums=aligned_zeros((-(-n_rows // STRIPE), WIDTH)),
            shard_sums=np.empty((len(shards), 2), np.int64),
            histograms=aligned_empty((n_histograms, 2 * bins.n_cells), np.int64),
            shard_histograms=aligned_empty((len(shards) * fills_by_shard, 2 * bins.n_cells), np.int64),
            min_rows_by_shards=min_rows_by_shards,
            min_rows_to_share=_NODE_WORTH_SHARING if n_rows >= _TABLE_WORTH_SHARING else UNLIMITED,
            entries=np.zeros((len(shards), 2 * n_entries + growth.ENTRIES_SPARE), np.int64),
            extents=np.empty((len(shards), 2 * n_nodes + WIDTH), np.int64),
            listed=np.zeros(n_rows + len(shards) * (BLOCK + ROWS_AHEAD), np.int32),
            listed_extents=aligned_zeros((len(shards), WIDTH), np.int64),
            goes_left=np.empty(n_rows // BLOCK, np.int64),
            leaf_bytes=aligned_empty(n_rows, np.uint8),
            row_leaves=aligned_empty(n_rows, np.int32),
            leaf_weights=np.empty((len(shards), n_nodes + WIDTH), np.int64),
            eligible=np.tile(bins.features["n_bins"] > 0, (4, 1)).astype(np.int64),
            found=aligned_zeros(state.FOUND_SPACING * len(searchers), state.SPLIT),
            found_sets=aligned_zeros((2 * len(searchers), set_words), np.int64),
            grow_nodes=address_of(growth.grow_nodes),
            quantise=address_of(quantise),
            advance_shard=address_of(growth.advance_shard),
            advance_searcher=address_of(growth.advance_searcher),
            fill_strip=address_of(fill_strip),
            find_leaves=address_of(find_leaves),
        )
        # The rest is compiled only for the fits that can reach it.
        if max_levels:
            work.search_category = address_of(search_category)
        if len(bins.row_starts):
            work.divide_listed = address_of(divide_listed)
        if limits.skips_features or rules.node_share < 1:
            work.choose_features = address_of(choose_features)
        panels = cut_strips(bins, 0, len(bins.groups))
        self._shards = [_part(work, number, panels, rows=bounds) for number, bounds in enumerate(shards)]
        self._searchers = [
            _part(work, number, strips, max_levels=max_levels) for number, strips in enumerate(searchers)
        ]
        work.shards, work.searchers = addresses_of(self._shards), addresses_of(self._searchers)
        for number, (start, _) in enumerate(shards):
            work.listed_extents[number, state.LISTED_START] = start + number * (BLOCK + ROWS_AHEAD)
        self.row_leaves: Int32s = work.row_leaves
        """The leaf of every row in the last tree, whether or not it was in the bag."""

    def grow(self, seed: int, slot: int = 0) -> None:
        """Grow a tree on one slot's gradients."""
        work = self.work
        while (status := growth.grow(work, seed, slot)) != growth.DONE:
            raise_if_cancelled()
            if status == growth.NOT_FINITE:
                raise FloatingPointError("The gradients or hessians are not finite.")
            if status == growth.NEEDS_ROOM:
                self.make_room()
        self._ledger.reserve(*self._room)
        write_tree(work)

    def make_room(self) -> None:
        self.work.entries = np.hstack([self.work.entries, np.zeros_like(self.work.entries)])


def _limits(bins: Bins, rules: HistogramRules, rows: Gradients) -> state.Limits:
    columns, most_leaves = bins.features["column"], rules.most_leaves(bins.n_rows)
    directions = (
        np.zeros(len(columns)) if rules.directions is None else rules.directions[columns].astype(float)
    )
    limits = state.Limits(
        uses_hessians=rules.uses_hessians and rows.hessians is not None,
        max_leaves=most_leaves,
        is_best_first=most_leaves < rules.leaves_that_fit(bins.n_rows),
        **rules.node_limits(),
        min_hessian=rules.min_hessian,
        min_hessian_share=rules.min_hessian_share,
        min_gain_share=rules.min_gain_share,
        l1=rules.l1,
        l2=rules.l2,
        max_value=rules.max_value,
        may_pack=rules.may_pack and bins.n_rows >= FEW_ROWS and not len(bins.row_starts),
        random_cuts=rules.random_cuts,
        is_plain=not (rules.l1 or rules.random_cuts or directions.any()),
        directions=np.pad(directions, (0, WIDTH)),
        skips_features=bool(rules.tree_share < 1 or rules.max_interacting or rules.interacting),
        tree_share=rules.tree_share,
        node_share=rules.node_share,
        max_interacting=rules.max_interacting or UNLIMITED,
    )
    if rules.interacting:
        places = np.flatnonzero(bins.features["n_bins"])
        place_of = dict(zip(columns[places].tolist(), places.tolist(), strict=True))
        sets = [
            [place_of[column] for column in set(members) if column in place_of]
            for members in rules.interacting
        ]
        limits.interacting = np.array([place for members in sets for place in members], np.int64)
        limits.interacting_starts = np.cumsum([0, *map(len, sets)])
    return limits


def _part(
    work: state.Work,
    number: int,
    strips: state.Strips,
    rows: tuple[int, int] = (0, 0),
    max_levels: int = 0,
) -> state.Part:
    part = state.Part(
        work=work,
        number=number,
        start=rows[0],
        stop=rows[1],
        strips=strips,
        lanes=aligned_zeros(2 * PANEL_LANES, np.int64),
        packed=aligned_zeros(PANEL_LANES // WIDTH * GROUP_CELLS * work.limits.may_pack, np.int64),
    )
    if max_levels:
        part.levels = Pairs.with_room(max_levels + LEVELS_ABREAST)
        part.ordered = aligned_zeros(max_levels * BIN, np.int64)
    return part
