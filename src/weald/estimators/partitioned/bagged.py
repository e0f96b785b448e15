"""Forests and bagging on a Dask collection."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from distributed import Future
from sklearn.base import clone

from weald.data.keys import prepare_keys
from weald.data.schema import Schema
from weald.data.targets import Labels
from weald.distributed.bags import Batch, count_rows_that_fit, drop_weightless, fit_batches
from weald.distributed.members import Grown, collect
from weald.distributed.partitions import Partitions, Tally
from weald.estimators.bag_plans import plan_bags
from weald.estimators.combining.bag_members import fit_on_bag, has_folds, takes_weights
from weald.estimators.combining.combiner import Lesson
from weald.estimators.combining.folds import Candidate
from weald.estimators.combining.members import is_pairwise
from weald.estimators.forest import balance_bag
from weald.estimators.growth import count_features
from weald.estimators.partitioned.reading import read_classes, read_columns, refuse, weigh_classes
from weald.estimators.supervised import Examples, check_n_outputs, check_poisson_range, squeeze_output
from weald.grow.bags import BagPlan, MemberBags
from weald.grow.deep.rules import Rules, Target
from weald.grow.forest import Forest, as_model, grow_forest
from weald.runtime.arrays import IntMatrix, Ints
from weald.runtime.progress import progress


class _Draw(NamedTuple):
    """The rows that have weight, and the bags to be drawn from them."""

    table: Partitions
    answers: list[Future]
    tally: Tally
    plan: BagPlan
    seeds: Ints
    n_fitting: int

    def fit(self, fit: Callable[[Batch], Any]) -> Iterator[Any]:
        return fit_batches(self.table, self.answers, self.plan, self.seeds, self.n_fitting, fit)


def fit_forest(model: Any, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> None:
    _check_wishes(model, groups)
    model._check_max_samples()
    class_weight = getattr(model, "class_weight", None)
    by_bag = class_weight == "balanced_subsample"
    with Partitions.of(X, y, sample_weight) as table:
        read_columns(model, table, model.categorical_features)
        draw = _plan(model, table, None if by_bag else class_weight)
        _grow_trees(model, model, model._template(model._tree_class), draw, None, balances=by_bag)


def fit_bagging(
    model: Any, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, **params: Any
) -> None:
    base = model._base()
    _check_wishes(model, groups, {"a precomputed kernel": is_pairwise(base)} | dict.fromkeys(params, True))
    tree = model._checked_tree(base, params)
    with Partitions.of(X, y, sample_weight) as table:
        without_rows = X._meta if hasattr(X, "columns") else np.empty((0, X.shape[1]))
        if hasattr(model, "bags_"):
            model._read_table(without_rows)
        else:
            model._learn_columns(without_rows)
        if tree is None:
            _fit_members(model, base, _plan(model, table, None))
            return
        read_columns(model, table, tree.categorical_features)
        draw, reader = _plan(model, table, getattr(tree, "class_weight", None)), clone(tree)
        reader.schema_ = model.schema_
        _grow_trees(model, reader, tree, draw, model._draw_columns(draw.seeds), balances=False)


def _check_wishes(model: Any, groups: Any, others: dict[str, bool] | None = None) -> None:
    wishes = {
        "groups": groups is not None,
        "balanced_bags=True": getattr(model, "balanced_bags", False),
        str(wish := model._wish_for_rows_left_out()): wish,
    }
    refuse(model, wishes | (others or {}))


def _plan(model: Any, table: Partitions, class_weight: Any) -> _Draw:
    if hasattr(model, "schema_"):
        table.check_columns(model.schema_, type(model).__name__)
    classes = read_classes(model, table)
    answers = table.read_answers(classes)
    if class_weight is not None:
        totals = Tally.joined(table.tally(answers, classes)).totals
        answers = table.read_answers(classes, weigh_classes(class_weight, classes, totals))
    tallies = table.tally(answers, classes)
    tally = Tally.joined(tallies)
    table, answers = drop_weightless(table, answers, np.array([each.counts.sum() for each in tallies]))
    n_rows, n_fitting = int(table.sizes.sum()), count_rows_that_fit(table)
    plan = plan_bags(n_rows, model.max_samples, replace=model.bootstrap, chances=None)
    if model.max_samples is None and n_rows > n_fitting:
        advice = (
            "max_samples"
            if model.bootstrap or hasattr(model, "estimator")
            else "bootstrap=True and max_samples"
        )
        warnings.warn(
            f"Each member draws {n_fitting:,} of the {n_rows:,} rows, which is what fits a worker. For a model "
            f"that does not depend on the workers' memory, set {advice}.",
            stacklevel=6,
        )
        plan = replace(plan, n_draws=n_fitting)
    elif plan.max_rows > 4 * n_fitting:
        raise ValueError(
            f"max_samples={model.max_samples!r} draws {plan.n_draws:,} rows for each member, and a worker has room "
            f"for about {4 * n_fitting:,}. Lower it, or give the workers more memory for each thread."
        )
    return _Draw(table, answers, tally, plan, model._new_seeds(), n_fitting)


@dataclass(frozen=True, eq=False)
class _Planting:
    """How the trees of a batch grow. Each draw of a row counts with the row's weight."""

    schema: Schema
    classes: Any
    rules: Rules
    subsets: IntMatrix | None
    balances: bool

    def __call__(self, batch: Batch) -> Grown:
        table, (values, carried) = self.schema.read(batch.X, "the fit"), batch.answers
        target = _as_target(values, self.classes)
        keys = prepare_keys(table, ranked=not self.rules.random_cuts, also_by_row=True, n_threads=1)
        grown = []
        for number, seed, rows, counts in batch.bags:
            weights = np.zeros(table.n_rows)
            weights[rows] = counts if carried is None else counts * carried[rows]
            if self.balances:
                weights[rows] = balance_bag(Labels(values, [self.classes]), carried, rows, counts)
            subset = None if self.subsets is None else self.subsets[number : number + 1]
            plan = BagPlan(table.n_rows, len(rows), False, np.sign(weights))
            tree = grow_forest(
                Forest(target, self.rules, plan, np.array([seed]), weights, None, subset), keys, 1
            )
            grown.append((tree.arrays, tree.starts))
        return collect(grown, len(grown), lambda steps: None)


def _as_target(values: Any, classes: Any) -> Target:
    return Target.of_numbers(values) if classes is None else Target.of_labels(values, (len(classes),))


def _grow_trees(
    model: Any, reader: Any, template: Any, draw: _Draw, subsets: IntMatrix | None, *, balances: bool
) -> None:
    """`reader` is the estimator whose parameters shape the trees."""
    classes, tally, schema = getattr(model, "classes_", None), draw.tally, model.schema_
    check_n_outputs(model, tally.n_outputs)
    if reader.criterion == "poisson":
        check_poisson_range(tally.lowest, tally.highest)
    # The rules depend on the table's shape alone.
    values = np.zeros((1, tally.n_outputs), np.float64 if classes is None else np.int32)
    shape: Any = _Shape(draw.plan.n_rows, schema.n_columns)
    target = _as_target(values, classes)
    rules = reader._rules(Examples(shape, target, None, values), random_cuts=template.splitter == "random")
    if subsets is not None:
        rules = replace(rules, max_features=count_features(template.max_features, subsets.shape[1]))
    if len(draw.seeds):
        with progress(type(model).__name__, len(draw.seeds), model.verbose) as advance:
            grown = collect(
                draw.fit(_Planting(schema, classes, rules, subsets, balances)), len(draw.seeds), advance
            )
        trees = as_model(Forest(target, rules, draw.plan, draw.seeds), shape, *grown).compact()
        model._keep_trees(trees, draw.plan, draw.seeds, template)
    model._judge(None, values, None, draw.plan)


class _Shape(NamedTuple):
    n_rows: int
    n_columns: int


def _fit_members(model: Any, base: Any, draw: _Draw) -> None:
    members, classes = list(getattr(model, "members_", [])), getattr(model, "classes_", None)
    subsets, weighs = model._draw_columns(draw.seeds), takes_weights(base)
    with progress(type(model).__name__, len(draw.seeds), model.verbose) as advance:
        for fitted in (
            draw.fit(partial(_fit_batch, base, classes, subsets, weighs)) if len(draw.seeds) else ()
        ):
            members += fitted
            advance(len(fitted))
    model.members_, model.estimator_ = members, clone(base)
    model.bags_ = getattr(model, "bags_", MemberBags()).followed_by(draw.plan, draw.seeds)
    model._judge(None, np.empty((0, 1)), None, draw.plan)


def _fit_batch(base: Any, classes: Any, subsets: IntMatrix | None, weighs: bool, batch: Batch) -> list[Any]:
    values, carried = batch.answers
    lesson = Lesson(
        batch.X, squeeze_output(values) if classes is None else classes[values[:, 0]], values, classes
    )
    repeats_would_leak = not weighs and has_folds(base)
    return [
        fit_on_bag(
            Candidate(number, base, {}),
            lesson,
            seed,
            rows,
            np.ones_like(counts) if repeats_would_leak else counts,
            columns=None if subsets is None else subsets[number],
            carried=carried,
            weighs=weighs,
        )
        for number, seed, rows, counts in batch.bags
    ]
