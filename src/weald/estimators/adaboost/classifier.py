"""AdaBoost for labels: SAMME on members' votes, and SAMME.R on their probabilities (Zhu and others, 2009)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.utils.validation import has_fit_parameter

from weald.estimators.adaboost.base import EPSILON, AdaBoost, Referee, Verdict
from weald.estimators.adaboost.learners import Opinion
from weald.estimators.base import TableLike, by_partition, predict_with, threads_for
from weald.estimators.combining.members import one_hot, weighted_sum
from weald.estimators.parameters import one_of, parameter, with_parameters
from weald.estimators.scored import ClassifierMixin
from weald.estimators.tree import DecisionTreeClassifier
from weald.model.links import apply_link, likeliest
from weald.model.statistics import with_leaves_mapped
from weald.model.trees import Trees
from weald.predict.stages import staged_sums
from weald.runtime.arrays import FloatMatrix, Floats


@with_parameters
class AdaBoostClassifier(ClassifierMixin, AdaBoost):
    """Weak classifiers in turn, each fitted with more weight on the rows that the earlier ones got wrong."""

    algorithm: str = parameter(
        "SAMME",
        allows=[one_of("SAMME", "SAMME.R")],
        means="'SAMME' adds up the members' votes, weighted by their accuracy. 'SAMME.R' adds up the logarithms "
        "of their probabilities, and often needs fewer members.",
    )

    _combine = "mean"
    _attributes: ClassVar = {"classes_": "The labels in order.", "n_classes_": "The number of classes."}

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def decision_function(self, X: TableLike) -> NDArray[np.float64]:
        """The members' mean margin for each class. For two classes, that of the second over the first."""
        return self._predict(X, self._squeezed)

    def predict_proba(self, X: TableLike) -> FloatMatrix:
        """The probability of each class: rows by `classes_`."""
        return self._predict(X, self._chances)

    def predict_log_proba(self, X: TableLike) -> FloatMatrix:
        """The logarithm of `predict_proba`."""
        return self._predict(X, lambda margins: log_softmax(self._logits(margins), axis=1))

    def predict(self, X: TableLike) -> NDArray[Any]:
        """The likeliest label of each row."""
        return self._predict(X, self._likeliest)

    def staged_decision_function(self, X: TableLike) -> Iterator[NDArray[np.float64]]:
        """`decision_function` after each member."""
        return map(self._squeezed, self._staged_margins(X))

    def staged_predict_proba(self, X: TableLike) -> Iterator[FloatMatrix]:
        """`predict_proba` after each member."""
        return map(self._chances, self._staged_margins(X))

    def staged_predict(self, X: TableLike) -> Iterator[NDArray[Any]]:
        """`predict` after each member."""
        return map(self._likeliest, self._staged_margins(X))

    def _base(self) -> Any:
        return DecisionTreeClassifier(max_depth=1) if self.estimator is None else self.estimator

    def _remember_settings(self) -> None:
        self.algorithm_ = self.algorithm

    def _check_base(self, base: Any) -> None:
        if not has_fit_parameter(base, "sample_weight"):
            raise ValueError(
                f"{type(base).__name__} doesn't support sample_weight, which AdaBoost works through."
            )
        if self.algorithm == "SAMME.R" and not hasattr(base, "predict_proba"):
            raise TypeError(
                f"algorithm='SAMME.R' needs predict_proba, which {type(base).__name__} lacks. Use 'SAMME'."
            )

    def _question(self) -> str:
        return "predict_proba" if self.algorithm_ == "SAMME.R" else "vote"

    def _referee(self, answers: NDArray[Any], is_present: NDArray[np.bool_]) -> Referee:
        # A class whose rows all weigh nothing is absent with them.
        return partial(self._judge, answers, np.bincount(answers, is_present, self.n_classes_) > 0)

    def _judge(
        self, answers: NDArray[Any], has_rows: NDArray[np.bool_], opinion: Opinion, weights: Floats
    ) -> Verdict:
        is_wrong = opinion.values.argmax(axis=1).astype(answers.dtype)[opinion.choices] != answers
        error = float((weights * is_wrong).sum() / weights.sum())
        if error == 0:
            return Verdict(0, 1)
        if self.algorithm_ == "SAMME.R":
            logarithms = np.zeros(opinion.values.shape)
            logarithms[:, has_rows] = _centred_logarithms(opinion.values[:, has_rows])
            exponents = -self.learning_rate * logarithms[opinion.choices, answers]
            return Verdict(error, 1, np.exp(np.minimum(exponents - exponents[weights > 0].max(), 0)))
        n_classes = np.count_nonzero(has_rows)
        chance = 1 - 1 / n_classes
        if error > chance + 1e-9 and not self.estimator_weights_.any():
            raise ValueError(
                f"The first member is worse than random, with an error of {error:.3f} where guessing has "
                f"{chance:.3f}, so there is nothing to boost. Choose a stronger estimator."
            )
        if error >= chance - 1e-12:
            return Verdict(error, 0)
        say = self.learning_rate * math.log((1 - error) / error * (n_classes - 1))
        # Shrinking the right rows, in place of swelling the wrong ones, cannot overflow.
        return Verdict(error, say, np.array([math.exp(-say), 1.0]).take(is_wrong))

    def _margins_of(self, probabilities: FloatMatrix) -> FloatMatrix:
        """One member's part in the decision function: a column for each class, or one for two classes."""
        n_classes = self.n_classes_
        if self.algorithm_ == "SAMME.R":
            margins = (n_classes - 1) * _centred_logarithms(probabilities)
        else:
            margins = (n_classes * one_hot(probabilities.argmax(axis=1), n_classes) - 1) / max(
                n_classes - 1, 1
            )
        return margins[:, 1:] - margins[:, :1] if n_classes == 2 else margins

    def _decision_trees(self) -> Trees:
        """The trees with margins at their leaves, whose score is the decision function."""
        return self.model_.derived(lambda model: with_leaves_mapped(model, self._margins_of), "margins")

    @by_partition
    def _predict(self, X: TableLike, finish: Callable[[FloatMatrix], NDArray[Any]]) -> NDArray[Any]:
        if hasattr(self, "model_"):
            return predict_with(self, self._decision_trees(), X, finish)

        def answer(rows: TableLike) -> NDArray[Any]:
            margins = map(self._margins_of, self._ask_each(rows))
            return finish(weighted_sum(margins, self._says()) / self._says().sum())

        return self._in_batches(answer, X, 2)

    def _staged_margins(self, X: TableLike) -> Iterator[FloatMatrix]:
        if hasattr(self, "model_"):
            sums = staged_sums(self._decision_trees(), self._read_for_trees(X), threads_for(self.n_jobs))
        else:
            margins = map(self._margins_of, self._ask_each(X))
            sums = accumulate(map(np.multiply, self._says(), margins))
        says = self._says()
        yield from (total / says[:count].sum() for count, total in enumerate(sums, start=1))

    def _logits(self, margins: FloatMatrix) -> FloatMatrix:
        if self.n_classes_ == 2:
            return np.hstack([-margins, margins]) / 2
        return margins / max(self.n_classes_ - 1, 1)

    def _squeezed(self, margins: FloatMatrix) -> NDArray[np.float64]:
        return margins[:, 0] if self.n_classes_ == 2 else margins

    def _chances(self, margins: FloatMatrix) -> FloatMatrix:
        return apply_link("softmax", self._logits(margins))

    def _likeliest(self, margins: FloatMatrix) -> NDArray[Any]:
        return self.classes_[likeliest(self._chances(margins))]


def _centred_logarithms(probabilities: FloatMatrix) -> FloatMatrix:
    logarithms = np.log(np.maximum(probabilities, EPSILON))
    return logarithms - logarithms.mean(axis=1, keepdims=True)
