"""What all ensembles of independently fitted members share."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from weald.data.schema import Schema
from weald.data.table import Table
from weald.estimators.base import (
    Seeded,
    TableLike,
    Threaded,
    TreeEstimator,
    as_configured,
    draw_seeds,
    joblib_cluster,
    threads_for,
)
from weald.estimators.parameters import count_from, parameter, with_parameters
from weald.estimators.tree import SingleTree
from weald.estimators.views import Members
from weald.grow.bags import BagPlan, MemberBags
from weald.grow.forest import Forest, grow_forest, prepare_for
from weald.model.statistics import with_impurities_stored
from weald.model.trees import NODES, Trees
from weald.predict.leaves import find_leaves, find_paths
from weald.runtime.arrays import Int32s, IntMatrix, Ints
from weald.runtime.progress import progress


class MemberSequence:
    """An ensemble can be indexed and iterated as its `estimators_` are."""

    if TYPE_CHECKING:

        @property
        def estimators_(self) -> Sequence[Any]: ...

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        # `estimator or default` must not ask an unfitted ensemble for its length.
        return True


@with_parameters
class Ensemble(MemberSequence, Threaded, Seeded):
    """Members that each follow from a seed. If they are trees, they are kept as one `model_`."""

    n_estimators: int = parameter(100, allows=[count_from(1)], means="The number of members.", kw_only=False)
    warm_start: bool = parameter(
        False, allows=["boolean"], means="Keep the members of the last fit, and add more up to n_estimators."
    )

    _attributes: ClassVar = {
        "estimator_": "An unfitted estimator with the members' parameters.",
        "estimators_": "The members, as a read-only sequence of estimators.",
        "estimators_samples_": "The rows that each member drew.",
    }

    @property
    def estimators_samples_(self) -> list[Int32s]:
        return [np.repeat(rows, counts) for rows, counts in self.bags_]

    def _new_seeds(self) -> Ints:
        """A seed for each member that this fit is to add."""
        n_grown = len(self.bags_.seeds) if hasattr(self, "bags_") else 0
        if self.n_estimators < n_grown:
            raise ValueError(
                f"n_estimators={self.n_estimators} is below the {n_grown} members that warm_start=True keeps. "
                "Raise it, or set warm_start=False."
            )
        if self.n_estimators == n_grown:
            kind = "trees" if hasattr(self, "model_") else "members"
            warnings.warn(f"Warm-start fitting without increasing n_estimators adds no {kind}.", stacklevel=4)
        return draw_seeds(self.random_state, self.n_estimators)[n_grown:]

    def _add_trees(self, forest: Forest, table: Table, template: SingleTree) -> None:
        if not len(forest.seeds):
            return
        n_threads = threads_for(self.n_jobs)
        with progress(type(self).__name__, len(forest.seeds), self.verbose) as advance:
            if client := joblib_cluster():
                from weald.distributed.members import grow_forest_on

                trees = grow_forest_on(client, forest, table, advance)
            else:
                trees = grow_forest(forest, prepare_for(forest, table, n_threads), n_threads, advance)
        self._keep_trees(self._finish_trees(trees), forest.plan, forest.seeds, template)

    def _keep_trees(self, trees: Trees, plan: BagPlan, seeds: Ints, template: SingleTree) -> None:
        bags = MemberBags()
        self.model_: Trees
        if hasattr(self, "bags_"):
            earlier = (
                self.model_
                if self.model_.criterion == trees.criterion
                else with_impurities_stored(self.model_)
            )
            trees, bags = earlier.followed_by(trees), self.bags_
        self.model_ = trees
        self.estimator_: Any = template
        self.bags_: MemberBags = bags.followed_by(plan, seeds)

    def _finish_trees(self, trees: Trees) -> Trees:
        return trees

    def _members(self) -> Members[SingleTree]:
        self.schema_: Schema
        classes, subsets = getattr(self, "classes_", None), getattr(self, "estimators_features_", None)
        return tree_members(self.model_, self.schema_, self.estimator_, self.bags_.seeds, classes, subsets)


def tree_members(
    model: Trees, schema: Schema, template: SingleTree, seeds: Ints, classes: Any, subsets: Any = None
) -> Members[SingleTree]:
    """The trees of a model as estimators, each on its own columns if there are `subsets`."""
    model = replace(model, combine="mean", tree_weights=np.ones(len(model)))

    def member(index: int) -> SingleTree:
        tree = model.part(index, index + 1)
        if subsets is None or np.array_equal(subsets[index], np.arange(schema.n_columns)):
            return template._as_member(tree, schema, seeds[index], classes)
        columns = subsets[index]
        return template._as_member(tree.on_columns(columns), schema.select(columns), seeds[index], classes)

    return Members(len(model), member)


@with_parameters
class TreeEnsemble(Ensemble, TreeEstimator):
    @property
    def estimators_(self) -> Members[SingleTree]:
        return self._view(self._members)

    def _template(self, tree_class: type[SingleTree], **settings: Any) -> SingleTree:
        """An unfitted tree with the parameters that it shares with this ensemble."""
        shared = tree_class._parameter_constraints.keys() - {"class_weight", "random_state"}
        own = {name: value for name, value in self.get_params(deep=False).items() if name in shared}
        return tree_class(**own | settings)


class LeafFinder(TreeEnsemble):
    def apply(self, X: TableLike) -> IntMatrix:
        """Rows by trees: the node where each row ends."""
        return find_leaves(self._fitted_model(), self._read_table(X), self._count_threads())

    def decision_path(self, X: TableLike) -> tuple[Any, Ints]:
        """A sparse matrix of rows by all trees' nodes, with a 1 where the row passes, and where each tree starts."""
        paths = find_paths(self._fitted_model(), self._read_table(X), self._count_threads())
        return as_configured(paths), self.model_.starts[:, NODES].copy()
