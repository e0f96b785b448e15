"""Random forests and extra trees."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import r2_score

from weald.data.targets import Labels, balanced_weights, class_weights
from weald.estimators.base import TableLike, all_or_nothing
from weald.estimators.ensemble import LeafFinder
from weald.estimators.growth import count_present
from weald.estimators.out_of_bag import out_of_bag_scores
from weald.estimators.parameters import count_from, one_of, parameter, with_parameters
from weald.estimators.sklearn_private import Interval, RealNotInt
from weald.estimators.supervised import Classifier, Examples, Regressor, Supervised, squeeze_output
from weald.estimators.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
    SingleTree,
)
from weald.grow.bags import BagPlan
from weald.grow.forest import Forest
from weald.runtime.arrays import FloatMatrix, Floats, Int32s


@with_parameters
class SupervisedForest(LeafFinder, Supervised):
    bootstrap: bool = parameter(
        True,
        allows=["boolean"],
        means="Grow each tree on rows drawn with replacement, their weights being their chances. If False, "
        "each tree gets every row.",
    )
    max_samples: float | None = parameter(
        None,
        allows=[count_from(1), Interval(RealNotInt, 0, None, closed="neither"), None],
        means="How many rows a bootstrap draws: a count, a fraction of the total weight, or None for as many "
        "as there are.",
    )
    oob_score: bool | Callable[..., float] = parameter(
        False,
        allows=["boolean", callable],
        means="Score each row with the trees that never drew it: by accuracy or R², or by a function of the "
        "true and predicted values, which gets labels as their positions in classes_.",
    )

    _tree_class: ClassVar[type[SingleTree]]
    _attributes: ClassVar = {"oob_score_": "The out-of-bag score, if asked for."}

    @all_or_nothing
    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Grow the trees. Rows of zero weight are absent."""
        examples = self._read_examples(X, y, sample_weight, is_lone=False)
        template = self._template(self._tree_class)
        forest = Forest(
            examples.target,
            self._rules(examples, random_cuts=template.splitter == "random"),
            self._plan_bags(examples),
            self._new_seeds(),
            weights=None if self.bootstrap else examples.weights,
            weigh_bag=self._bag_weigher(examples),
        )
        self._add_trees(forest, examples.table, template)
        self._score_out_of_bag(examples)
        return self

    def _plan_bags(self, examples: Examples) -> BagPlan:
        n_rows, weights = examples.table.n_rows, examples.weights
        if self.bootstrap:
            return BagPlan(
                n_rows, count_draws(self.max_samples, n_rows, weights), replace=True, chances=weights
            )
        if self.max_samples is not None or self.oob_score:
            name = "oob_score" if self.oob_score else "max_samples"
            raise ValueError(
                f"{name}={getattr(self, name)!r} needs bootstrap=True: without it, trees get every row."
            )
        return BagPlan.everything(n_rows, weights)

    def _bag_weigher(self, examples: Examples) -> Callable[[Int32s, Int32s], Floats] | None:
        return None

    def _score_out_of_bag(self, examples: Examples) -> None:
        if not self.oob_score:
            # After a warm start, the last fit's scores would describe another model.
            for name in ("oob_score_", "oob_decision_function_", "oob_prediction_"):
                self.__dict__.pop(name, None)
            return
        scores = out_of_bag_scores(self.model_, self.bags_, examples.table, self._count_threads())
        is_scored = ~np.isnan(scores[:, 0]) & (examples.weights is None or examples.weights > 0)
        predictions = squeeze_output(self._keep_out_of_bag(scores)[is_scored])
        metric = self.oob_score if callable(self.oob_score) else self._default_metric
        self.oob_score_ = (
            metric(squeeze_output(examples.answers[is_scored]), predictions) if is_scored.any() else np.nan
        )

    def _keep_out_of_bag(self, scores: FloatMatrix) -> NDArray[Any]:
        """Store the out-of-bag scores, and return the predictions that they make."""
        raise NotImplementedError

    @staticmethod
    def _default_metric(answers: NDArray[Any], predictions: NDArray[Any]) -> float:
        raise NotImplementedError


def count_draws(max_samples: float | None, n_rows: int, weights: Floats | None) -> int:
    if max_samples is None:
        return count_present(n_rows, weights)
    if isinstance(max_samples, Integral):
        return int(max_samples)
    total = n_rows if weights is None else weights.sum()
    n_draws = max(int(max_samples * total), 1)
    if n_draws < max(10, n_rows ** (1 / 3)):
        warnings.warn(
            f"max_samples={max_samples} of a total weight of {total:g} draws only {n_draws} rows for each "
            "member. Give it as a count to draw more.",
            stacklevel=5,
        )
    return n_draws


@with_parameters
class ForestClassifier(SupervisedForest, Classifier):
    max_features: float | str | None = "sqrt"
    class_weight: Any = parameter(
        None,
        allows=[dict, list, one_of("balanced", "balanced_subsample"), None],
        means="A weight for each label as a dict (a list of dicts for several outputs), 'balanced' to give every "
        "class the same total, or 'balanced_subsample' to do so within each bag. Multiplies sample_weight.",
    )

    _attributes: ClassVar = {
        "oob_decision_function_": "Out-of-bag probabilities: rows by classes, and by outputs if there are "
        "several. NaN for a row that every tree drew."
    }

    def _weigh_classes(self, labels: Labels, weights: Floats | None) -> Floats | None:
        if self.class_weight != "balanced_subsample":
            return class_weights(self.class_weight, labels, weights)
        return None if self.bootstrap else balanced_weights(labels, weights)

    def _bag_weigher(self, examples: Examples) -> Callable[[Int32s, Int32s], Floats] | None:
        if self.class_weight != "balanced_subsample" or not self.bootstrap:
            return None
        codes, classes = examples.answers, self._classes_by_output()

        def balance(rows: Int32s, counts: Int32s) -> Floats:
            return counts * balanced_weights(Labels(codes[rows], classes), counts)

        return balance

    def _keep_out_of_bag(self, scores: FloatMatrix) -> NDArray[Any]:
        self.oob_decision_function_ = scores
        if self.n_outputs_ > 1:
            self.oob_decision_function_ = np.zeros((len(scores), max(self.n_classes_), self.n_outputs_))
            for output, probabilities in enumerate(self._by_output(scores)):
                self.oob_decision_function_[:, : probabilities.shape[1], output] = probabilities
        return self._likeliest(scores)

    @staticmethod
    def _default_metric(answers: NDArray[Any], predictions: NDArray[Any]) -> float:
        return float((answers == predictions).reshape(len(answers), -1).all(axis=1).mean())


@with_parameters
class ForestRegressor(SupervisedForest, Regressor):
    max_features: float | str | None = 1.0

    _attributes: ClassVar = {"oob_prediction_": "Out-of-bag predictions. NaN for a row that every tree drew."}
    _default_metric = staticmethod(r2_score)

    def _keep_out_of_bag(self, scores: FloatMatrix) -> NDArray[Any]:
        self.oob_prediction_ = squeeze_output(scores)
        return scores


@with_parameters
class RandomForestClassifier(ForestClassifier):
    """The mean probabilities of many deep trees, each grown on a bootstrap with a few columns to a split."""

    _tree_class = DecisionTreeClassifier


@with_parameters
class RandomForestRegressor(ForestRegressor):
    """The mean of many deep trees, each grown on a bootstrap of the rows."""

    _tree_class = DecisionTreeRegressor


@with_parameters
class ExtraTreesClassifier(ForestClassifier):
    """The mean probabilities of many deep trees, each split being the best of a few random cuts."""

    bootstrap: bool = False
    _tree_class = ExtraTreeClassifier


@with_parameters
class ExtraTreesRegressor(ForestRegressor):
    """The mean of many deep trees, each split being the best of one random cut in each column."""

    bootstrap: bool = False
    _tree_class = ExtraTreeRegressor
