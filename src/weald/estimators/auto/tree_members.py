"""The members that are sums of trees: a constant, boosters and forests."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from weald.data.table import Table
from weald.estimators.auto.fitted import Output, Term, Terms
from weald.estimators.auto.recipe import Cost, Path, Recipe, Task
from weald.estimators.auto.smooth_members import Linear
from weald.estimators.auto.study import Categories, Study
from weald.estimators.bag_plans import weighing
from weald.estimators.base import draw_seeds, threads_for
from weald.estimators.boosting.histogram_options import LEAST_HESSIAN, LONGEST_STEP
from weald.grow import losses
from weald.grow.bags import BagPlan
from weald.grow.boosting import loop
from weald.grow.boosting.sheet import Lesson
from weald.grow.deep.rules import Rules, Target
from weald.grow.forest import Forest, grow_forest, prepare_for
from weald.grow.histogram.grower import HistogramRules
from weald.grow.losses import Loss
from weald.model.nodes import FLAG_BITS, LEAF, NODE
from weald.model.trees import NODE_IMPURITIES, TreeArrays, Trees

_HIGHEST_RATE = 0.5
_MOST_ROUNDS = 3000
_TREES_AT_ONCE = 8


def seconds_for_a_tree(table: Table, n_leaves: float) -> float:
    """Roughly, in a booster on one core."""
    n_cells = 4 * table.cells.nnz if table.is_sparse else table.n_rows * table.n_columns
    searching = n_leaves * (2e-6 + 0.35e-6 * min(table.n_columns, n_cells))
    return 20e-6 + searching + (table.n_rows * 2e-9 + n_cells * 0.2e-9) * math.log2(n_leaves)


@dataclass(frozen=True)
class Constant(Recipe):
    """The mean, or the classes' shares. It wins on noise, and it is there whatever else fails."""

    def adds_up_as_trees(self, study: Study) -> bool:
        return True

    def fit(self, study: Study, task: Task) -> Path:
        rows = study.split(task.fold)[0]
        leaf = np.array([(0.0, 0, len(rows) << FLAG_BITS | LEAF)], NODE)
        arrays = TreeArrays.allocate()._replace(nodes=leaf, leaf_weights=np.ones(1))
        starts = np.array([[0] * len(arrays), list(map(len, arrays))])
        shape = study.table.n_columns, (study.n_slots,)
        trees = Trees(
            arrays, starts, np.ones(1), study.baseline(rows), *shape, "squared_error", "sum", study.link
        )
        return Path([(Term(trees),)])


@dataclass(frozen=True)
class Booster(Recipe):
    rate: float = 0.05
    leaves: int = 31
    depth: int | None = None
    leaf_rows: int = 20
    l2: float = 1.0
    row_share: float = 0.8
    column_share: float = 0.5
    random_cuts: bool = False
    categories: Categories = "sets"
    power: float | None = None
    """Boost the logarithm of a positive target, under the Tweedie loss of this power."""
    start: Linear | None = None
    """Correct this model, whose slopes trees could only imitate in steps."""
    distance: float = 20.0
    """The rate times the rounds that an ordinary booster is expected to need on this table."""

    # Averaging the folds removes much of the noise that later rounds add.
    overshoot: ClassVar = 1.25

    def suits(self, study: Study) -> bool:
        if self.power and (study.n_classes or study.target.min() < 0 or not np.median(study.target) > 0):
            return False
        return self.start is None or self.start.suits(study)

    def output(self, study: Study) -> Output:
        return "logarithms" if self.power else "scores"

    def adds_up_as_trees(self, study: Study) -> bool:
        return not (self.power or self.start)

    @property
    def slowness(self) -> float:
        """How many times the rounds of an ordinary booster it needs at the same rate."""
        return math.sqrt(31 / self.leaves) * (2 if self.random_cuts else 1)

    def cost(self, study: Study, n_stages: int | None = None) -> Cost:
        n_rounds = n_stages or min(self._last_round(self.distance * self.slowness / self.rate), _MOST_ROUNDS)
        n_leaves = min(self.leaves, max(study.n_training_rows / (2 * self.leaf_rows), 2))
        seconds = n_rounds * study.n_slots * seconds_for_a_tree(study.table, n_leaves)
        n_bytes = study.table.n_rows * (48 + 24 * study.n_slots) + 64 * n_leaves * n_rounds * study.n_slots
        start = self._cost_of_start(study)
        return Cost(seconds + start.seconds, n_bytes + start.n_bytes)

    def hurried(self, study: Study, factor: float) -> Self | None:
        seconds, fixed = self.cost(study).seconds, self._cost_of_start(study).seconds
        if (spare := seconds / factor - fixed) <= fixed:
            return None
        rate = self.rate * (seconds - fixed) / spare
        return replace(self, rate=rate) if rate <= _HIGHEST_RATE / 2 else None

    def at_any_cost(self, factor: float) -> Self:
        return replace(self, rate=min(self.rate * factor, _HIGHEST_RATE))

    def fit(self, study: Study, task: Task) -> Path:
        start = self.start.fit_once(study, task.fold) if self.start else None
        booster, unit = self._prepare(study, task, start)
        held_out: list[float] = []
        best = 0

        def watch(n_done: int) -> bool:
            nonlocal best
            if not n_done:
                return False
            held_out.append(booster.losses().validation)
            best = n_done - 1 if held_out[-1] < held_out[best] else best
            return not task.clock.left() or (not task.n_stages and n_done > self._last_round(best))

        booster.run(range(task.n_stages or _MOST_ROUNDS), watch)
        trees = booster.model()
        trees = replace(trees, baseline=trees.baseline + (0 if start else math.log(unit)))
        encoding = study.for_trees(self.categories, task.fold)[0]
        return Path(_Rounds(Term(trees, encoding), (start,) if start else ()), held_out)

    def _cost_of_start(self, study: Study) -> Cost:
        return self.start.cost(study, n_stages=1) if self.start else Cost(0.0)

    def _last_round(self, best: float) -> float:
        """A fold goes on well past its own best round, since the other folds have a say."""
        return self.overshoot * best + 2 / self.rate

    def _prepare(self, study: Study, task: Task, start: Term | None) -> tuple[loop.Booster, float]:
        """The booster, and the unit of its target: under a log link, hessians would grow with the target."""
        (train, test), unit = study.split(task.fold), 1.0
        masks = np.zeros((2, study.table.n_rows), bool)
        masks[0, train] = masks[1, test] = True
        loss = Loss.of_labels(study.n_classes) if study.n_classes else Loss(losses.SQUARED)
        baseline, offsets = study.baseline(train), None
        if self.power:
            loss, unit, baseline = Loss(losses.TWEEDIE, "exp", power=self.power), baseline[0], np.zeros(1)
        if self.start and start:
            offsets = start.model(study.matrix(self.start.shape)) - math.log(unit)
            baseline = np.zeros(study.n_slots)
        rules = HistogramRules(
            max_leaves=self.leaves,
            max_depth=self.depth,
            min_rows_leaf=min(self.leaf_rows, max(len(train) // 12, 1)),
            min_hessian=LEAST_HESSIAN,
            l2=self.l2,
            max_value=np.inf if loss.link == "identity" else LONGEST_STEP / self.rate,
            random_cuts=self.random_cuts,
            node_share=self.column_share,
        )
        recipe = loop.Recipe(loss, rules, self.rate, self.row_share, task.seed, judges=True)
        lesson = Lesson(study.target / unit, study.weights, *masks)
        bins = study.bins(self.categories, task.fold)
        return loop.Booster(bins, lesson, recipe, baseline, threads_for(None), offsets), unit


@dataclass(frozen=True)
class _Rounds(Sequence[Terms]):
    """A booster after each of its rounds."""

    whole: Term
    start: Terms

    def __len__(self) -> int:
        return len(self.whole.model) // self.whole.model.n_slots

    def __getitem__(self, index: Any) -> Any:
        trees = self.whole.model
        kept = trees.part(0, (range(len(self))[index] + 1) * trees.n_slots)
        # A copy lets go of the later rounds. Impurities would take a third of it, and nothing reads them.
        kept = kept.part(0, 0).followed_by(kept).compact()
        kept.starts[:, NODE_IMPURITIES] = 0
        kept = replace(kept, arrays=kept.arrays._replace(node_impurities=np.empty(0)))
        return (*self.start, replace(self.whole, model=kept))


@dataclass(frozen=True)
class Woods(Recipe):
    """A random forest, or with random cuts, extra trees. `n_trees` are shared out among the folds."""

    random_cuts: bool = False
    column_share: float = 0.4
    leaf_rows: int = 1
    categories: Categories = "statistics"
    n_trees: int = 320

    def output(self, study: Study) -> Output:
        return "shares" if study.n_classes else "scores"

    def adds_up_as_trees(self, study: Study) -> bool:
        return not study.n_classes

    def needs_calibration(self, study: Study) -> bool:
        return bool(study.n_classes)

    def cost(self, study: Study, n_stages: int | None = None) -> Cost:
        n_rows, n_trees = study.n_training_rows, self._count_trees(study)
        steps = n_rows * math.log2(n_rows + 1) * (self.column_share * study.table.n_columns + 8)
        n_bytes = n_trees * 64 * n_rows / self._leaf_rows(study) + 8 * n_rows * study.table.n_columns
        return Cost(n_trees * steps * 2e-9, n_bytes)

    def fit(self, study: Study, task: Task) -> Path:
        encoding, table = study.for_trees(self.categories, task.fold)
        rows, n_threads = study.split(task.fold)[0], threads_for(None)
        table, answers = table.take(rows), study.lesson.answers[rows]
        target = (
            Target.of_labels(answers, (study.n_classes,)) if study.n_classes else Target.of_numbers(answers)
        )
        rules = Rules(
            "entropy" if study.n_classes else "squared_error",
            math.ceil(self.column_share * table.n_columns),
            random_cuts=self.random_cuts,
            min_rows_leaf=self._leaf_rows(study),
        )
        plan = BagPlan(len(rows), len(rows), replace=not self.random_cuts)
        seeds = draw_seeds(task.seed, self._count_trees(study))
        forest = Forest(target, rules, plan, seeds, **weighing(study.weights_of(rows), plan))
        keys, trees = prepare_for(forest, table, n_threads), None
        for some in np.array_split(seeds, max(len(seeds) // max(_TREES_AT_ONCE, n_threads), 1)):
            more = grow_forest(replace(forest, seeds=some), keys, n_threads)
            trees = more if trees is None else trees.followed_by(more)
            if not task.clock.left():
                break
        return Path([(Term(trees, encoding),)])

    def _count_trees(self, study: Study) -> int:
        return max(self.n_trees // study.n_folds, _TREES_AT_ONCE)

    def _leaf_rows(self, study: Study) -> int:
        """Leaves grow with the table, or the trees would outweigh it."""
        return max(self.leaf_rows, study.n_training_rows // 4000)
