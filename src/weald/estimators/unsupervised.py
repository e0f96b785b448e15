"""Forests of wholly random trees, which need no target."""

from __future__ import annotations

import math
import warnings
from functools import lru_cache
from itertools import pairwise
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin, OutlierMixin, TransformerMixin
from sklearn.preprocessing import OneHotEncoder

from weald.data.targets import read_weights
from weald.estimators.base import TableLike, all_or_nothing, as_configured, predict_with
from weald.estimators.ensemble import LeafFinder, TreeEnsemble
from weald.estimators.growth import SizeLimits, count_features, count_present
from weald.estimators.parameters import FRACTION, count_from, number_above, one_of, parameter, with_parameters
from weald.estimators.tree import ExtraTreeRegressor
from weald.grow.bags import BagPlan, draw_columns
from weald.grow.deep.rules import Rules, Target
from weald.grow.forest import Forest
from weald.model.nodes import FLAG_BITS, LEAF
from weald.model.statistics import column_importances, node_depths
from weald.model.trees import NODES, Trees
from weald.predict.leaves import index_type
from weald.predict.scores import predict_scores
from weald.runtime.arrays import FloatMatrix, Floats, Ints


def _noise(n_rows: int, weights: Floats | None) -> Target:
    """A target that differs in every row keeps nodes splitting, and with one cut to try it steers nothing."""
    noise = np.zeros((n_rows, 1))
    present = slice(None) if weights is None else weights > 0
    noise[present] = np.random.default_rng(0).random((count_present(n_rows, weights), 1))
    return Target.of_numbers(noise)


def _expected_depth(n_rows: ArrayLike) -> Floats:
    """How many random splits it takes on average to isolate one of so many rows."""
    others = np.maximum(np.asarray(n_rows, np.float64) - 1, 1)
    estimate = 2 * (np.log(others) + np.euler_gamma - others / (others + 1))
    return np.where(others > 1, estimate, np.equal(n_rows, 2))


_typical_depth = lru_cache(_expected_depth)


@with_parameters
class IsolationForest(OutlierMixin, TreeEnsemble):
    """Finds outliers: the rows that a few random cuts are enough to set apart."""

    n_estimators: int = 100
    max_samples: float | str = parameter(
        "auto",
        allows=[one_of("auto"), count_from(1), FRACTION],
        means="How many rows each tree draws: a count, a fraction, or 'auto' for up to 256.",
    )
    contamination: float | str = parameter(
        "auto",
        allows=[one_of("auto"), number_above(0, up_to=0.5)],
        means="The share of training rows to call outliers, or 'auto' for those that score below -0.5.",
    )
    max_features: float = parameter(
        1.0,
        allows=[count_from(1), FRACTION],
        means="How many columns each tree draws: a count or a fraction.",
    )
    bootstrap: bool = parameter(False, allows=["boolean"], means="Draw the rows with replacement.")

    _attributes: ClassVar = {
        "estimators_features_": "The columns that each tree drew, which are the ones that it takes.",
        "max_samples_": "max_samples as a count.",
        "offset_": "The score below which a row is an outlier.",
    }

    @all_or_nothing
    def fit(self, X: TableLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Grow the trees. Weights are the rows' chances of being drawn."""
        table = self._learn_table(X)
        weights, seeds = read_weights(sample_weight, table.n_rows), self._new_seeds()
        self.max_samples_ = self._count_draws(count_present(table.n_rows, weights))
        depth = math.ceil(math.log2(max(self.max_samples_, 2)))
        subsets = draw_columns(seeds, table.n_columns, count_features(self.max_features, table.n_columns))
        forest = Forest(
            _noise(table.n_rows, weights),
            Rules("squared_error", max_features=1, random_cuts=True, max_depth=depth),
            BagPlan(table.n_rows, self.max_samples_, replace=self.bootstrap, chances=weights),
            seeds,
            column_subsets=subsets,
        )
        self._add_trees(forest, table, self._template(ExtraTreeRegressor, max_features=1, max_depth=depth))
        drawn = [np.arange(table.n_columns)] * len(seeds) if subsets is None else subsets
        self.estimators_features_: list[Ints] = [*getattr(self, "estimators_features_", []), *drawn]
        self.offset_ = -0.5
        if not isinstance(self.contamination, str):
            scores = self._score_depths(predict_scores(self.model_, table, self._count_threads()))
            self.offset_ = float(
                np.quantile(scores if weights is None else scores[weights > 0], self.contamination)
            )
        return self

    def score_samples(self, X: TableLike) -> Floats:
        """From -1 to 0: the lower, the sooner a row is isolated."""
        return predict_with(self, self._fitted_model(), X, self._score_depths)

    def decision_function(self, X: TableLike) -> Floats:
        """`score_samples` less `offset_`, and so negative for outliers."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: TableLike) -> Ints:
        """-1 for outliers and 1 for the other rows."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _count_draws(self, n_rows: int) -> int:
        if isinstance(self.max_samples, str):
            return min(256, n_rows)
        if not isinstance(self.max_samples, Integral):
            return max(int(self.max_samples * n_rows), 1)
        if self.max_samples > n_rows:
            warnings.warn(
                f"max_samples={self.max_samples} is more than the {n_rows} rows, so trees draw {n_rows}.",
                stacklevel=4,
            )
        return min(int(self.max_samples), n_rows)

    def _finish_trees(self, trees: Trees) -> Trees:
        """A leaf predicts its depth, and the further splits that its rows would take."""
        nodes = trees.arrays.nodes
        is_leaf = nodes["tag"] & LEAF != 0
        nodes["number"][is_leaf] = node_depths(trees)[is_leaf] + _expected_depth(
            nodes["tag"][is_leaf] >> FLAG_BITS
        )
        return trees

    def _score_depths(self, depths: FloatMatrix) -> Floats:
        if self.max_samples_ == 1:
            return np.full(len(depths), -0.5)
        return -np.exp2(depths[:, 0] / -_typical_depth(self.max_samples_))


@with_parameters
class RandomTreesEmbedding(TransformerMixin, SizeLimits, LeafFinder):
    """Codes each row by the leaves that it reaches in random trees, as features for a linear model."""

    max_depth: int | None = 5
    sparse_output: bool = parameter(True, allows=["boolean"], means="Return a sparse matrix, not an array.")

    _attributes: ClassVar = {
        "feature_importances_": "Each column's share of the decrease in the impurity of a random target.",
        "n_outputs_": "Always 1.",
        "one_hot_encoder_": "An encoder that turns the result of apply into that of transform.",
    }

    @all_or_nothing
    def fit(self, X: TableLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Grow the trees. Rows of zero weight are absent."""
        table = self._learn_table(X)
        weights = read_weights(sample_weight, table.n_rows)
        limits = self._size_limits(count_present(table.n_rows, weights))
        rules = Rules("squared_error", max_features=1, random_cuts=True, **limits)
        plan = BagPlan.everything(table.n_rows, weights)
        forest = Forest(_noise(table.n_rows, weights), rules, plan, self._new_seeds(), weights)
        self._add_trees(forest, table, self._template(ExtraTreeRegressor, max_features=1))
        self.n_outputs_ = 1
        return self

    def fit_transform(self, X: TableLike, y: None = None, sample_weight: ArrayLike | None = None) -> Any:
        """`fit`, then `transform` of the same rows."""
        return self.fit(X, y, sample_weight).transform(X)

    def transform(self, X: TableLike) -> Any:
        """Rows by the leaves of all trees, with a 1 for the leaf that the row reaches in each."""
        nodes = self.apply(X)
        nodes += self.model_.starts[:-1, NODES]
        leaf_numbers = np.cumsum(self.model_.arrays.nodes["tag"] & LEAF != 0) - 1
        dtype = index_type(nodes.size, len(leaf_numbers))
        row_starts = np.arange(0, nodes.size + 1, nodes.shape[1], dtype=dtype)
        cells = np.ones(nodes.size), leaf_numbers.astype(dtype)[nodes.ravel()], row_starts
        coded = sparse.csr_array(cells, shape=(len(nodes), leaf_numbers[-1] + 1))
        return as_configured(coded) if self.sparse_output else coded.toarray()

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """`randomtreesembedding_<tree>_<node>` for each leaf. `input_features` is only checked."""
        leaves = self._leaves_by_tree()
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return np.array(
            [
                f"randomtreesembedding_{tree}_{leaf}"
                for tree, nodes in enumerate(leaves)
                for leaf in nodes.tolist()
            ],
            object,
        )

    @property
    def feature_importances_(self) -> Floats:
        return column_importances(self._fitted_model())

    @property
    def one_hot_encoder_(self) -> OneHotEncoder:
        leaves = self._leaves_by_tree()
        return OneHotEncoder(categories=leaves, sparse_output=self.sparse_output).fit(
            [[nodes[0] for nodes in leaves]]
        )

    def _leaves_by_tree(self) -> list[Ints]:
        is_leaf = self._fitted_model().arrays.nodes["tag"] & LEAF != 0
        return [is_leaf[start:stop].nonzero()[0] for start, stop in pairwise(self.model_.starts[:, NODES])]
