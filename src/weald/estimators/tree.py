"""Single trees."""

from __future__ import annotations

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import UNUSED

from weald.data.schema import Schema
from weald.estimators.base import TableLike, all_or_nothing, as_configured, draw_seeds
from weald.estimators.growth import count_features
from weald.estimators.parameters import one_of, parameter, with_parameters
from weald.estimators.supervised import Classifier, Regressor, Supervised
from weald.estimators.views import TreeView
from weald.grow.bags import BagPlan
from weald.grow.forest import Forest, grow_forest, prepare_for
from weald.model.pruning import pruning_path
from weald.model.trees import Trees
from weald.predict.leaves import find_leaves, find_paths
from weald.runtime.arrays import Ints


@with_parameters
class SingleTree(Supervised):
    """`check_input` is there for scikit-learn's callers. Kernels trust their input, so it is always checked."""

    splitter: str = parameter(
        "best",
        allows=[one_of("best", "random")],
        means="In each column drawn, try every cut ('best') or one at random ('random').",
    )

    _attributes: ClassVar = {
        "tree_": "The nodes, as arrays under scikit-learn's names: children_left, feature, threshold and so on.",
        "max_features_": "max_features as a count.",
    }
    # Named as scikit-learn's metadata routing looks for them in every base class.
    __metadata_request__fit: ClassVar = {"check_input": UNUSED}
    __metadata_request__predict: ClassVar = {"check_input": UNUSED}

    @all_or_nothing
    def fit(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None, check_input: bool = True
    ) -> Self:
        """Grow the tree. Rows of zero weight are absent. Input is checked whatever `check_input` says."""
        table, target, weights, _ = examples = self._read_examples(X, y, sample_weight, is_lone=True)
        rules = self._rules(examples, random_cuts=self.splitter == "random")
        forest = Forest(target, rules, BagPlan.everything(table.n_rows, weights), self._seeds(), weights)
        keys = prepare_for(forest, table, self._count_threads(), is_lone=True)
        self.model_, self.max_features_ = grow_forest(forest, keys, n_threads=1), rules.max_features
        return self

    @property
    def tree_(self) -> TreeView:
        return self._view(lambda: TreeView(self.model_.part(0, 1), self.schema_))

    def get_depth(self) -> int:
        """The most splits between the root and a leaf."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """The number of leaves."""
        return self.tree_.n_leaves

    def apply(self, X: TableLike, check_input: bool = True) -> Ints:
        """The node where each row ends."""
        return find_leaves(self._fitted_model(), self._read_table(X), self._count_threads())[:, 0]

    def decision_path(self, X: TableLike, check_input: bool = True) -> Any:
        """A sparse matrix of rows by nodes, with a 1 where the row passes."""
        return as_configured(find_paths(self._fitted_model(), self._read_table(X), self._count_threads()))

    def cost_complexity_pruning_path(
        self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Bunch:
        """The `ccp_alphas` at which a tree grown on these rows loses a branch, and its `impurities` then."""
        unpruned = clone(self).set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        alphas, impurities = pruning_path(unpruned.model_)
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def _seeds(self) -> Ints:
        # An ensemble's member has its seed as `random_state`, and fitting it again gives the same tree.
        if isinstance(self.random_state, Integral):
            return np.array([self.random_state], np.int64)
        return draw_seeds(self.random_state, 1)

    def _as_member(self, tree: Trees, schema: Schema, seed: int, classes: Any = None) -> Self:
        """A copy of this unfitted estimator that holds one tree of an ensemble."""
        member = object.__new__(type(self))
        member.__dict__ = {**vars(self), "random_state": int(seed)}
        member.model_, member.schema_ = tree, schema.unnamed()
        member.max_features_ = count_features(self.max_features, schema.n_columns)
        if classes is not None:
            member.classes_ = classes
        return member


@with_parameters
class DecisionTreeClassifier(SingleTree, Classifier):
    """One tree of questions about the columns, with the classes' shares at its leaves."""

    __metadata_request__predict_proba: ClassVar = {"check_input": UNUSED}

    def predict(self, X: TableLike, check_input: bool = True) -> NDArray[Any]:
        return super().predict(X)

    def predict_proba(self, X: TableLike, check_input: bool = True) -> Any:
        return super().predict_proba(X)


@with_parameters
class DecisionTreeRegressor(SingleTree, Regressor):
    """One tree of questions about the columns, with a number at each leaf."""

    def predict(self, X: TableLike, check_input: bool = True) -> NDArray[np.float64]:
        return super().predict(X)


@with_parameters
class ExtraTreeClassifier(DecisionTreeClassifier):
    """A classification tree that cuts at random: weak alone, but quick and varied in an ensemble."""

    splitter: str = "random"
    max_features: float | str | None = "sqrt"


@with_parameters
class ExtraTreeRegressor(DecisionTreeRegressor):
    """A regression tree that cuts at random: weak alone, but quick and varied in an ensemble."""

    splitter: str = "random"
    max_features: float | str | None = 1.0
