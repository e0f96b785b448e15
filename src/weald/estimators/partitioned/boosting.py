"""Histogram boosting on a Dask collection."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np
from distributed import Future

from weald.data.containers import is_partitioned
from weald.distributed.boosting import ClusterBooster, agree_on_edges, assign_roles
from weald.distributed.cluster import results_of
from weald.distributed.partitions import Answers, Partitions, Tally
from weald.distributed.shard import Brief, Roles, rows_of
from weald.distributed.shards import Shards
from weald.estimators.boosting.histogram import check_validation
from weald.estimators.boosting.holdout import whole_lesson
from weald.estimators.boosting.referee import Referee
from weald.estimators.partitioned.reading import read_classes, read_columns, refuse, weigh_classes
from weald.grow.boosting.loop import Recipe
from weald.grow.losses import Loss
from weald.runtime.arrays import Floats


def fit_booster(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    callback: Any = None,
    **others: Any,
) -> None:
    refuse(
        model,
        {name: value is not None for name, value in others.items()}
        | {
            "a loss function of your own": callable(model.loss),
            "any scoring but 'loss'": model.scoring != "loss" and (model.early_stopping or callback),
            "a splitter as validation_split": not isinstance(model.validation_split, str),
        },
    )
    check_validation(X_val, y_val, sample_weight_val, None, None, bool(model.early_stopping or callback))
    if X_val is not None and not is_partitioned(X_val):
        raise TypeError(f"X is a Dask collection, so X_val must be one too, not a {type(X_val).__name__}.")
    with ExitStack() as stack:
        table = stack.enter_context(Partitions.of(X, y, sample_weight))
        read_columns(model, table, model.categorical_features)
        answers, tally, by_class = _read_answers(model, table)
        loss = model._loss(whole_lesson(np.array([tally.lowest, tally.highest], np.float64), None))
        earlier, rounds = model._resume(loss, "max_iter")
        n_given, is_weighted = int(table.sizes.sum()), sample_weight is not None or by_class is not None
        if X_val is not None:
            later = stack.enter_context(Partitions.of(X_val, y_val, sample_weight_val))
            answers += later.read_answers(getattr(model, "classes_", None), by_class)
            table, is_weighted = table.followed_by(later), is_weighted or sample_weight_val is not None
        table.check_columns(model.schema_, type(model).__name__)

        n_present = int(tally.counts.sum())
        model.do_early_stopping_ = model._wants_to_stop_early(n_present, has_validation=X_val is not None)
        split = model._inner_split(groups=None) if X_val is None else None
        roles = assign_roles(table, answers, n_given, split)
        n_classes, starts = len(getattr(model, "classes_", ())), table.starts
        tallies = table.map(_tally_training, answers, starts[:-1], shared=[roles, n_classes])
        training = Tally.joined(results_of(tallies))
        baseline = _baseline(loss, training, n_classes) if earlier is None else earlier.baseline
        n_training = int(training.counts.sum())
        average_row = whole_lesson(np.zeros(1), np.array([training.totals.sum() / n_training]))
        rules, is_judged = (
            model._rules(average_row, loss, baseline),
            bool(model.do_early_stopping_ or callback),
        )

        edges = agree_on_edges(table, roles, model.schema_, model.max_bins)
        brief = Brief(model.schema_, edges, loss, rules, model.learning_rate, starts, earlier, is_weighted)
        shards = stack.enter_context(
            Shards.started(table.client, brief, roles, table.tables, answers, model.n_jobs)
        )
        table.release()
        recipe = Recipe(loss, rules, model.learning_rate, model.subsample, model.seed_, is_judged)
        booster = ClusterBooster(shards, brief, recipe, baseline, n_training)
        # Of the rows, a referee that watches the loss needs to know only whether any validate.
        lesson = average_row._replace(validation=np.array([X_val is not None or split is not None]))
        referee = Referee(model, booster, lesson, (X, X_val), earlier, callback)
        model._boost(booster, rounds, earlier, referee, is_judged)


def _read_answers(model: Any, table: Partitions) -> tuple[list[Future], Tally, Floats | None]:
    """Each partition's answers, their tally, and the class weights that they include."""
    classes = read_classes(model, table)
    answers, by_class = table.read_answers(classes), None
    tally = Tally.joined(table.tally(answers, classes))
    if tally.n_outputs > 1:
        raise ValueError(f"y should be a 1d array, but it has {tally.n_outputs} columns.")
    if getattr(model, "class_weight", None) is not None:
        by_class = weigh_classes(model.class_weight, classes, tally.counts)
        answers = table.read_answers(classes, by_class)
        tally = Tally.joined(table.tally(answers, classes))
    return answers, tally, by_class


def _tally_training(answers: Answers, start: int, roles: Roles, n_classes: int) -> Tally:
    return Tally.of(answers, n_classes, rows_of(roles.training, start, len(answers.values)))


def _baseline(loss: Loss, tally: Tally, n_classes: int) -> Floats | None:
    """From a row for each class, or one with the mean. None if it takes a quantile."""
    if n_classes:
        return loss.baseline(np.arange(n_classes, dtype=np.float64), tally.totals)
    return None if loss.needs_line_search else loss.baseline(np.array([tally.mean]), None)
