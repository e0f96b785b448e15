"""What trees and forests share as classifiers, and as regressors."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import MultiOutputMixin
from sklearn.utils import Tags

from weald.data.table import Table
from weald.data.targets import (
    Labels,
    checked_weights,
    class_weights,
    encode_labels,
    read_labels,
    read_numbers,
    read_weights,
)
from weald.estimators.base import TableLike, TreeEstimator, predict_with
from weald.estimators.growth import SplitSearch, count_present, read_directions
from weald.estimators.parameters import one_of, parameter, with_parameters
from weald.estimators.scored import ClassifierMixin, RegressorMixin
from weald.grow.deep.rules import Rules, Target
from weald.model.links import likeliest
from weald.model.statistics import column_importances
from weald.runtime.arrays import FloatMatrix, Floats


class Examples(NamedTuple):
    """What a fit learns from. `weights` include the classes', and `answers` are label codes or numbers."""

    table: Table
    target: Target
    weights: Floats | None
    answers: NDArray[Any]


@with_parameters
class Supervised(SplitSearch, MultiOutputMixin, TreeEstimator):
    monotonic_cst: Any = parameter(
        None,
        allows=["array-like", dict, None],
        means="1 or -1 for each column that the prediction must rise or fall with, and 0 for the others; or a "
        "dict of them by name. Needs one output, and at most two classes, of which it binds the second.",
    )

    if TYPE_CHECKING:
        criterion: str = ""

    _attributes: ClassVar = {
        "n_outputs_": "The number of columns in y.",
        "feature_importances_": "Each column's share of the decrease in impurity.",
    }

    @property
    def n_outputs_(self) -> int:
        return len(self._fitted_model().output_widths)

    @property
    def feature_importances_(self) -> Floats:
        return column_importances(self._fitted_model())

    def _read_examples(self, X: TableLike, y: ArrayLike, sample_weight: Any, *, is_lone: bool) -> Examples:
        table = self._learn_table(X)
        return self._read_answers(table, y, read_weights(sample_weight, table.n_rows), warn=not is_lone)

    def _read_answers(self, table: Table, y: ArrayLike, weights: Floats | None, *, warn: bool) -> Examples:
        raise NotImplementedError

    def _rules(self, examples: Examples, *, random_cuts: bool) -> Rules:
        widths, directions = examples.target.output_widths, read_directions(self.monotonic_cst, self.schema_)
        if self.monotonic_cst is not None and (len(widths) > 1 or widths[0] > 2):
            found = f"{len(widths)} outputs" if len(widths) > 1 else f"{widths[0]} classes"
            raise ValueError(f"monotonic_cst needs one output and at most two classes, but y has {found}.")
        return self._search_rules(
            count_present(examples.table.n_rows, examples.weights),
            examples.table.n_columns,
            criterion="entropy" if self.criterion == "log_loss" else self.criterion,
            random_cuts=random_cuts,
            directions=directions,
        )


@with_parameters
class Classifier(ClassifierMixin, Supervised):
    criterion: str = parameter(
        "gini",
        allows=[one_of("gini", "entropy", "log_loss")],
        means="The impurity that splits lower: 'gini', or 'entropy', which 'log_loss' also names.",
    )
    class_weight: Any = parameter(
        None,
        allows=[dict, list, one_of("balanced"), None],
        means="A weight for each label as a dict (a list of dicts for several outputs), or 'balanced' to give "
        "every class the same total. Multiplies sample_weight.",
    )

    _attributes: ClassVar = {
        "classes_": "The labels in order; a list of them for several outputs.",
        "n_classes_": "The number of classes.",
    }

    @property
    def n_classes_(self) -> Any:
        widths = self._fitted_model().output_widths
        return widths[0] if len(widths) == 1 else list(widths)

    def predict(self, X: TableLike) -> NDArray[Any]:
        """The likeliest label of each row, with a column for each output if there are several."""
        return predict_with(self, self._fitted_model(), X, self._labels)

    def predict_proba(self, X: TableLike) -> Any:
        """The probability of each class: rows by `classes_`, or a list of such arrays for several outputs."""
        return self._by_output(predict_with(self, self._fitted_model(), X))

    def predict_log_proba(self, X: TableLike) -> Any:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return self._by_output(predict_with(self, self._fitted_model(), X, np.log))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _read_answers(self, table: Table, y: ArrayLike, weights: Floats | None, *, warn: bool) -> Examples:
        if self.__sklearn_is_fitted__():
            labels = Labels(
                encode_labels(y, table.n_rows, self._classes_by_output()), self._classes_by_output()
            )
        else:
            labels = read_labels(y, table.n_rows, multi_output=True, warn_column_vector=warn)
            self.classes_ = labels.classes[0] if len(labels.classes) == 1 else labels.classes
        if (by_class := self._weigh_classes(labels, weights)) is not None:
            with np.errstate(over="ignore"):
                product = by_class if weights is None else weights * by_class
            weights = checked_weights(product, "class_weight times sample_weight")
        target = Target.of_labels(labels.codes, tuple(map(len, labels.classes)))
        return Examples(table, target, weights, labels.codes)

    def _weigh_classes(self, labels: Labels, weights: Floats | None) -> Floats | None:
        # Like scikit-learn's, a single tree balances its classes by their rows, and a forest by their weights.
        return class_weights(self.class_weight, labels, None if weights is None else np.sign(weights))

    def _classes_by_output(self) -> list[NDArray[Any]]:
        return self.classes_ if isinstance(self.classes_, list) else [self.classes_]

    def _by_output(self, scores: FloatMatrix) -> Any:
        widths = self.model_.output_widths
        if len(widths) == 1:
            return scores
        return [scores[:, start:stop] for start, stop in pairwise(np.cumsum((0, *widths)))]

    def _labels(self, scores: FloatMatrix) -> NDArray[Any]:
        if not isinstance(self.classes_, list):
            return self.classes_[likeliest(scores)]
        labels = [
            classes[codes] for classes, codes in zip(self.classes_, self._likeliest(scores).T, strict=True)
        ]
        if len({column.dtype.kind for column in labels}) > 1:
            labels = [column.astype(object) for column in labels]
        return np.column_stack(labels)

    def _likeliest(self, scores: FloatMatrix) -> NDArray[np.intp]:
        if self.n_outputs_ == 1:
            return scores.argmax(axis=1, keepdims=True)
        return np.column_stack([output.argmax(axis=1) for output in self._by_output(scores)])


@with_parameters
class Regressor(RegressorMixin, Supervised):
    criterion: str = parameter(
        "squared_error",
        allows=[one_of("squared_error", "absolute_error", "poisson")],
        means="The loss that splits lower: 'squared_error', 'poisson' for counts, or 'absolute_error', whose "
        "leaves predict medians.",
    )

    def predict(self, X: TableLike) -> NDArray[np.float64]:
        """A number for each row, with a column for each output if there are several."""
        return squeeze_output(predict_with(self, self._fitted_model(), X))

    def _read_answers(self, table: Table, y: ArrayLike, weights: Floats | None, *, warn: bool) -> Examples:
        numbers = read_numbers(y, table.n_rows, multi_output=True, warn_column_vector=warn)
        check_n_outputs(self, numbers.shape[1])
        if self.criterion == "poisson":
            present = numbers if weights is None else numbers[weights > 0]
            check_poisson_range(present.min(), present.max())
        return Examples(table, Target.of_numbers(numbers), weights, numbers)


def check_n_outputs(estimator: Any, n_given: int) -> None:
    """A warm start needs as many as the trees that it keeps."""
    if hasattr(estimator, "model_") and n_given != (n_fitted := len(estimator.model_.output_widths)):
        raise ValueError(f"y has {n_given} outputs, but the model was fitted on {n_fitted}.")


def check_poisson_range(lowest: float, highest: float) -> None:
    if lowest < 0 or not highest:
        raise ValueError(
            "criterion='poisson' needs y with nothing negative and a positive sum, but y runs from "
            f"{lowest} to {highest}."
        )


def squeeze_output(matrix: NDArray[Any]) -> NDArray[Any]:
    """Drop the last axis, of outputs, if there is just one."""
    return matrix[..., 0] if matrix.shape[-1] == 1 else matrix
