"""Fit one member after another under changing weights: trees on data prepared once, or any other estimator."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from weald.estimators.combining.combiner import Lesson
from weald.estimators.combining.members import ask_member, fit_member, seed_member, take_rows
from weald.estimators.supervised import Examples
from weald.estimators.tree import SingleTree
from weald.grow.bags import Bag, BagPlan
from weald.grow.deep.grower import DeepGrower
from weald.grow.forest import Forest, as_model, prepare_for
from weald.grow.writer import Collector
from weald.model.statistics import leaf_values
from weald.model.trees import Trees
from weald.predict.leaves import find_leaves
from weald.runtime.arrays import FloatMatrix, Floats, Ints


class Opinion(NamedTuple):
    """What a new member says of the training rows: row `i` gets `values[choices[i]]`."""

    values: FloatMatrix
    choices: NDArray[np.integer]


def _bootstrap(weights: Floats) -> BagPlan:
    return BagPlan(len(weights), int(np.count_nonzero(weights)), replace=True, chances=weights)


class TreeLearner:
    """With `resamples`, weights are the chances in a bootstrap. Otherwise the tree weighs its rows by them."""

    def __init__(
        self, tree: SingleTree, examples: Examples, seeds: Ints, *, resamples: bool, n_threads: int
    ) -> None:
        self._table, self._n_threads, self._resamples = examples.table, n_threads, resamples
        # These are 1 for a row that is present, times the tree's own class weights.
        self._factors = np.ones(self._table.n_rows) if examples.weights is None else examples.weights
        rules = tree._rules(examples, random_cuts=tree.splitter == "random")
        self._forest = Forest(
            examples.target, rules, BagPlan.everything(len(self._factors), self._factors), seeds
        )
        keys = prepare_for(self._forest, self._table, n_threads)
        self._weights, self._leaves = self._factors.copy(), np.zeros(len(self._factors), np.int32)
        self._grower = DeepGrower(
            keys, examples.target, None if resamples else self._weights, rules, self._forest.plan
        )
        self._collector, self._n_kept = Collector(len(seeds), counts_only=resamples), 0

    def learn(self, seed: int, weights: Floats) -> Opinion:
        if self._resamples:
            self._grower.draw_from(_bootstrap(weights))
        else:
            # A row in the bag must weigh something, however small the product.
            np.maximum(weights * self._factors, sys.float_info.min, out=self._weights)
        self._last = self._grower.grow(np.array([seed]), row_leaves=self._leaves)
        tree = as_model(self._forest, self._table, *self._last)
        if self._resamples or not self._factors.all():
            return Opinion(leaf_values(tree), find_leaves(tree, self._table, self._n_threads)[:, 0])
        return Opinion(leaf_values(tree), self._leaves)

    def keep(self) -> None:
        self._collector.add(self._n_kept, *self._last)
        self._n_kept += 1

    def finish(self) -> Trees:
        return as_model(self._forest, self._table, *self._collector.finish())


class MemberLearner:
    """The same for an estimator of any kind, which gets the user's own table and labels."""

    def __init__(self, base: Any, lesson: Lesson, question: str, *, resamples: bool) -> None:
        self._base, self._lesson, self._question, self._resamples = base, lesson, question, resamples
        self.members: list[Any] = []

    def learn(self, seed: int, weights: Floats) -> Opinion:
        X, y, _, classes = self._lesson
        member, name = seed_member(clone(self._base), seed), len(self.members)
        if self._resamples:
            rows = np.repeat(*Bag.following(_bootstrap(weights)).draw(seed))
            self._last = fit_member(name, member, take_rows(X, rows), y[rows])
        else:
            self._last = fit_member(name, member, X, y, sample_weight=weights.copy())
        return Opinion(ask_member(name, self._last, X, self._question, classes), np.arange(len(y)))

    def keep(self) -> None:
        self.members.append(self._last)
