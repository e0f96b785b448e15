"""What both forms of gradient boosting share, as classifiers and as regressors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from weald.data.table import Table
from weald.data.targets import Labels, encode_labels, read_labels, read_numbers
from weald.estimators.base import TableLike, Threaded, TreeEstimator, draw_seeds, predict_with
from weald.estimators.limits import check_room_for_scores
from weald.estimators.parameters import number_above, number_from, parameter, with_parameters
from weald.estimators.scored import ClassifierMixin, RegressorMixin
from weald.grow.boosting.loop import Booster
from weald.grow.losses import Loss
from weald.model.links import apply_link, likeliest
from weald.model.nodes import LEAF
from weald.model.statistics import column_gains
from weald.model.trees import Trees
from weald.predict.batches import in_batches, is_long
from weald.predict.scores import predict_scores
from weald.predict.stages import staged_sums
from weald.runtime.arrays import FloatMatrix, Floats


@with_parameters
class Boosting(Threaded, TreeEstimator):
    learning_rate: float = parameter(
        0.1, allows=[number_from(0)], means="The share of each tree's step that is taken."
    )
    subsample: float = parameter(
        1.0,
        allows=[number_above(0, up_to=1)],
        means="The share of the rows that each round draws to learn from.",
    )
    warm_start: bool = parameter(
        False, allows=["boolean"], means="Keep the rounds of the last fit, and add more to them."
    )

    _attributes: ClassVar = {
        "n_trees_per_iteration_": "One, or with three classes or more, one for each.",
        "feature_importances_": "Each column's share of the gains of all splits.",
    }

    @property
    def n_trees_per_iteration_(self) -> int:
        return self._fitted_model().n_slots

    @property
    def feature_importances_(self) -> Floats:
        gains = column_gains(self._fitted_model())
        return gains / (gains.sum() or 1)

    def _count_rounds(self) -> int:
        return len(self._fitted_model()) // self.model_.n_slots

    def _read_target(self, y: ArrayLike, n_rows: int) -> Floats:
        raise NotImplementedError

    def _answers(self, target: Floats) -> NDArray[Any]:
        """The target as the user gave it."""
        return target

    def _resume(self, loss: Loss, limit_name: str) -> tuple[Trees | None, range]:
        """The model that a warm start adds to, and the rounds still to run."""
        limit = getattr(self, limit_name)
        if not self.__sklearn_is_fitted__():
            self.seed_: int = int(draw_seeds(self.random_state, 1)[0])
            return None, range(limit)
        if limit < self._count_rounds():
            raise ValueError(
                f"{limit_name}={limit} must be larger or equal to the {self._count_rounds()} rounds that "
                "warm_start=True keeps. Raise it, or set warm_start=False."
            )
        if loss.link != self.model_.link:
            raise ValueError(
                "The loss has changed to one whose scores mean something else. Set warm_start=False."
            )
        return self.model_, range(self._count_rounds(), limit)

    def _scores(self, X: TableLike, offset: ArrayLike | None = None) -> FloatMatrix:
        table = self._read_table(X)
        scores, offsets = (
            predict_scores(self.model_, table, self._count_threads()),
            self._offsets(X, table, offset),
        )
        return scores if offsets is None else scores + offsets

    def _predict(
        self, X: TableLike, offset: ArrayLike | None, finish: Callable[[FloatMatrix], NDArray[Any]]
    ) -> NDArray[Any]:
        model = self._fitted_model()
        if offset is None and not self._has_own_offsets():
            return predict_with(self, model, X, finish)

        def answer(rows: TableLike, offsets: ArrayLike | None = None) -> NDArray[Any]:
            return finish(self._scores(rows, offsets))

        if not is_long(X):
            return answer(X, offset)
        offsets = read_offsets(offset, X.shape[0], model.n_slots)
        return in_batches(answer, X, model.n_slots, *([] if offsets is None else [offsets]))

    def _has_own_offsets(self) -> bool:
        return False

    def _staged_scores(self, X: TableLike, offset: ArrayLike | None = None) -> Iterator[FloatMatrix]:
        table = self._read_table(X)
        model, offsets = self.model_, self._offsets(X, table, offset)
        for scores in staged_sums(model, table, self._count_threads(), model.n_slots):
            yield scores if offsets is None else scores + offsets

    def _offsets(self, X: TableLike, table: Table, offset: ArrayLike | None) -> FloatMatrix | None:
        return read_offsets(offset, table.n_rows, self.model_.n_slots)


def joined(earlier: Trees | None, booster: Booster) -> Trees:
    """A model of all the rounds so far that shares no memory with the booster."""
    later = booster.model()
    return (later.part(0, 0) if earlier is None else earlier).followed_by(later)


def single_output(tree: Trees) -> Trees:
    """One of a booster's trees, as a regression tree of its own."""
    nodes = tree.arrays.nodes.copy()
    nodes["link"][nodes["tag"] & LEAF != 0] = 0
    arrays = tree.arrays._replace(nodes=nodes)
    return replace(
        tree,
        arrays=arrays,
        tree_weights=np.ones(1),
        baseline=np.zeros(1),
        output_widths=(1,),
        combine="mean",
        link="identity",
    )


def read_offsets(
    offset: ArrayLike | None, n_rows: int, n_slots: int, name: str = "offset"
) -> FloatMatrix | None:
    if offset is None:
        return None
    try:
        offsets = np.asarray(offset, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from error
    shape = (n_rows, n_slots) if n_slots > 1 else (n_rows,)
    if offsets.shape not in (shape, (n_rows, n_slots)):
        raise ValueError(f"{name} has shape {offsets.shape}, but must have shape {shape}.")
    if not np.isfinite([offsets.min(initial=0), offsets.max(initial=0)]).all():
        row = np.argwhere(~np.isfinite(offsets))[0, 0]
        raise ValueError(f"{name} must be finite, but row {row} has {offsets[row]}.")
    return offsets.reshape(n_rows, n_slots)


@with_parameters
class BoostingClassifier(ClassifierMixin, Boosting):
    """Every method adds `offset`, if given, to the scores: a number for each row, or rows by classes."""

    _attributes: ClassVar = {"classes_": "The labels in order.", "n_classes_": "The number of classes."}

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def decision_function(self, X: TableLike, *, offset: ArrayLike | None = None) -> NDArray[np.float64]:
        """The scores: rows by classes, or with two classes one for each row, in favour of the second."""
        return self._predict(X, offset, self._decisions)

    def predict(self, X: TableLike, *, offset: ArrayLike | None = None) -> NDArray[Any]:
        """The likeliest label of each row."""
        return self._predict(X, offset, self._labels)

    def predict_proba(self, X: TableLike, *, offset: ArrayLike | None = None) -> FloatMatrix:
        """The probability of each class: rows by `classes_`."""
        return self._predict(X, offset, self._chances)

    def predict_log_proba(self, X: TableLike, *, offset: ArrayLike | None = None) -> FloatMatrix:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return self._predict(X, offset, lambda scores: np.log(self._chances(scores)))

    def staged_decision_function(self, X: TableLike, *, offset: ArrayLike | None = None) -> Iterator[Any]:
        """`decision_function` after each round."""
        yield from map(self._decisions, self._staged_scores(X, offset))

    def staged_predict(self, X: TableLike, *, offset: ArrayLike | None = None) -> Iterator[NDArray[Any]]:
        """`predict` after each round."""
        yield from map(self._labels, self._staged_scores(X, offset))

    def staged_predict_proba(self, X: TableLike, *, offset: ArrayLike | None = None) -> Iterator[FloatMatrix]:
        """`predict_proba` after each round."""
        yield from map(self._chances, self._staged_scores(X, offset))

    def _decisions(self, scores: FloatMatrix) -> NDArray[np.float64]:
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _labels(self, scores: FloatMatrix) -> NDArray[Any]:
        codes = likeliest(scores) if scores.shape[1] > 1 else scores[:, 0] > 0.0
        # There may be only one class.
        return self.classes_.take(codes, mode="clip")

    def _chances(self, scores: FloatMatrix) -> FloatMatrix:
        return apply_link(self.model_.link, scores) if len(self.classes_) > 1 else np.ones_like(scores)

    def _read_target(self, y: ArrayLike, n_rows: int) -> Floats:
        if hasattr(self, "classes_"):
            return encode_labels(y, n_rows, [self.classes_])[:, 0].astype(np.float64)
        labels = read_labels(y, n_rows, multi_output=False)
        self.classes_: NDArray[Any] = labels.classes[0]
        check_room_for_scores(n_rows, len(self.classes_), n_copies=3)
        return labels.codes[:, 0].astype(np.float64)

    def _as_labels(self, target: Floats) -> Labels:
        return Labels(target.astype(np.int32)[:, None], [self.classes_])

    def _answers(self, target: Floats) -> NDArray[Any]:
        return self.classes_[target.astype(np.intp)]


@with_parameters
class BoostingRegressor(RegressorMixin, Boosting):
    def predict(self, X: TableLike, *, offset: ArrayLike | None = None) -> Floats:
        """A number for each row. `offset` is added to the scores, which under a log link are logarithms."""
        return self._predict(X, offset, self._numbers)

    def staged_predict(self, X: TableLike, *, offset: ArrayLike | None = None) -> Iterator[Floats]:
        """`predict` after each round."""
        yield from map(self._numbers, self._staged_scores(X, offset))

    def _numbers(self, scores: FloatMatrix) -> Floats:
        return apply_link(self.model_.link, scores)[:, 0]

    def _read_target(self, y: ArrayLike, n_rows: int) -> Floats:
        return read_numbers(y, n_rows, multi_output=False)[:, 0]
