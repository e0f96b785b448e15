"""Random forests and extra trees."""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weald.data.targets import Labels, balanced_weights, class_weights
from weald.estimators.bag_plans import weighing
from weald.estimators.bagged import Bagged, BaggedClassifier, BaggedRegressor
from weald.estimators.base import TableLike, all_or_nothing
from weald.estimators.ensemble import LeafFinder
from weald.estimators.parameters import count_from, one_of, parameter, with_parameters
from weald.estimators.sklearn_private import Interval, RealNotInt
from weald.estimators.supervised import Classifier, Examples, Regressor, Supervised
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
class SupervisedForest(Bagged, LeafFinder, Supervised):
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

    _tree_class: ClassVar[type[SingleTree]]

    @all_or_nothing
    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Grow the trees. Rows of zero weight are absent. With `groups`, a bootstrap draws whole groups."""
        examples = self._read_examples(X, y, sample_weight, is_lone=False)
        self._check_max_samples()
        plan, carried = self._plan_bags(examples.answers, examples.weights, groups, by_chance=self.bootstrap)
        template = self._template(self._tree_class)
        rules = self._rules(examples, random_cuts=template.splitter == "random")
        forest = Forest(
            examples.target, rules, plan, self._new_seeds(), **self._weighing(examples, carried, plan)
        )
        self._add_trees(forest, examples.table, template)
        self._study_leaves(examples, forest, carried)
        self._judge(examples.table, examples.answers, examples.weights, plan)
        return self

    def _check_max_samples(self) -> None:
        if not self.bootstrap and self.max_samples is not None:
            raise ValueError(
                f"max_samples={self.max_samples!r} needs bootstrap=True: without it, trees get every row."
            )

    def _study_leaves(self, examples: Examples, forest: Forest, carried: Floats | None) -> None:
        """Learn whatever else the new trees need. `carried` are the rows' weights in them, beyond their counts."""

    def _weighing(self, examples: Examples, carried: Floats | None, plan: BagPlan) -> dict[str, Any]:
        return weighing(carried, plan)


@with_parameters
class ForestClassifier(BaggedClassifier, SupervisedForest, Classifier):
    max_features: float | str | None = "sqrt"
    class_weight: Any = parameter(
        None,
        allows=[dict, list, one_of("balanced", "balanced_subsample"), None],
        means="A weight for each label as a dict (a list of dicts for several outputs), 'balanced' to give every "
        "class the same total, or 'balanced_subsample' to do so within each bag. Multiplies sample_weight.",
    )

    def _weigh_classes(self, labels: Labels, weights: Floats | None) -> Floats | None:
        if self.balanced_bags and self.class_weight is not None:
            raise ValueError(
                f"balanced_bags=True already makes the classes equal. Drop class_weight={self.class_weight!r}."
            )
        if self.class_weight != "balanced_subsample":
            return class_weights(self.class_weight, labels, weights)
        return None if self.bootstrap else balanced_weights(labels, weights)

    def _weighing(self, examples: Examples, carried: Floats | None, plan: BagPlan) -> dict[str, Any]:
        if self.class_weight != "balanced_subsample" or not self.bootstrap:
            return weighing(carried, plan)
        return {
            "weigh_bag": partial(balance_bag, Labels(examples.answers, self._classes_by_output()), carried)
        }

    def _keep_out_of_bag(self, scores: FloatMatrix) -> NDArray[Any]:
        self.oob_decision_function_ = scores
        if self.n_outputs_ > 1:
            self.oob_decision_function_ = np.zeros((len(scores), max(self.n_classes_), self.n_outputs_))
            for output, probabilities in enumerate(self._by_output(scores)):
                self.oob_decision_function_[:, : probabilities.shape[1], output] = probabilities
        return self._likeliest(scores)


def balance_bag(labels: Labels, carried: Floats | None, rows: Int32s, counts: Int32s) -> Floats:
    weights = counts if carried is None else counts * carried[rows]
    return weights * balanced_weights(Labels(labels.codes[rows], labels.classes), weights)


@with_parameters
class ForestRegressor(BaggedRegressor, SupervisedForest, Regressor):
    max_features: float | str | None = 1.0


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
