"""What all ensembles over other estimators share: the table goes to the members as it is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from weald.data.containers import unwrap
from weald.data.schema import report_names
from weald.data.targets import read_labels, read_numbers
from weald.estimators.base import TableLike, Threaded
from weald.estimators.combining.members import (
    Rows,
    as_indexable,
    count_rows,
    label_codes,
    take_rows,
    takes_rows_alone,
)
from weald.estimators.parameters import parameter, with_parameters
from weald.estimators.supervised import squeeze_output
from weald.predict.batches import in_batches, is_long


class Lesson(NamedTuple):
    """What members learn from: the user's table, and its labels or numbers as `y`.

    `answers` has a column for each output, with each label's position in `classes`, or else the numbers.
    """

    X: TableLike
    y: NDArray[Any]
    answers: NDArray[Any]
    classes: Any = None

    def take(self, rows: Rows) -> Lesson:
        return Lesson(take_rows(self.X, rows), self.y[rows], self.answers[rows], self.classes)

    def among(self, classes: NDArray[Any]) -> Lesson:
        """The same lesson, with its labels coded among `classes`, which must hold them all."""
        return self._replace(answers=label_codes(self.classes, classes)[self.answers], classes=classes)


def read_lesson(X: TableLike, y: ArrayLike, *, has_labels: bool, multi_output: bool = False) -> Lesson:
    X = as_indexable(X)
    if not has_labels:
        numbers = read_numbers(y, count_rows(X), multi_output=multi_output)
        return Lesson(X, squeeze_output(numbers), numbers)
    codes, classes = read_labels(y, count_rows(X), multi_output=multi_output)
    if len(classes) == 1:
        return Lesson(X, classes[0][codes[:, 0]], codes, classes[0])
    labels = [known[column] for known, column in zip(classes, codes.T, strict=True)]
    return Lesson(X, np.column_stack(labels), codes, classes)


def is_routing() -> bool:
    return get_config()["enable_metadata_routing"]


@with_parameters
class Combiner(Threaded, MetaEstimatorMixin, BaseEstimator):
    n_jobs: int | None = parameter(
        None,
        allows=Threaded._parameter_constraints["n_jobs"],  # type: ignore[attr-defined]
        means="The threads that all members and folds share; -1 takes every core. With None, weald's members "
        "use every core, and other libraries' members are fitted one at a time.",
    )

    _attributes: ClassVar = {
        "n_features_in_": "The number of columns at fit.",
        "feature_names_in_": "Their names, if they had any.",
    }

    def _learn_lesson(self, X: TableLike, y: ArrayLike, *, multi_output: bool = False) -> Lesson:
        lesson = read_lesson(X, y, has_labels=is_classifier(self), multi_output=multi_output)
        self._learn_columns(lesson.X)
        if lesson.classes is not None:
            self.classes_ = lesson.classes
        return lesson

    def _learn_columns(self, X: TableLike) -> None:
        """A list of documents has no columns to remember."""
        if len(shape := _shape(X)) > 1:
            self.n_features_in_ = shape[1]
            if (names := _column_names(X)) is not None:
                self.feature_names_in_ = np.array(names, object)

    def _read_table(self, X: TableLike) -> TableLike:
        """Check the columns here, since some libraries' members would take them in any order."""
        self._check_fitted()
        X, owner = as_indexable(X), type(self).__name__
        if hasattr(self, "feature_names_in_") and (names := _column_names(X)) is not None:
            fitted = tuple(self.feature_names_in_)
            if names != fitted:
                report_names(names, fitted, owner)
        if hasattr(self, "n_features_in_"):
            if len(shape := _shape(X)) < 2:
                raise ValueError(
                    f"X must be a 2D table of rows by columns, as it was when {owner} was fitted. Reshape your "
                    "data with reshape(1, -1) if it is a single row."
                )
            if shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X has {shape[1]} features, but {owner} is expecting {self.n_features_in_} features as input."
                )
        return X

    def _check_fitted(self) -> None:
        # scikit-learn's check gathers the tags of all members, which takes longer than they do to predict a row.
        if "n_features_in_" not in vars(self):
            check_is_fitted(self)

    def _in_batches(self, answer: Callable[[TableLike], Any], X: TableLike, n_answers: int) -> Any:
        """Check X and `answer` it, in slices if that is safe. It takes `n_answers` from members for each row."""
        X = self._read_table(X)
        if not (is_long(X) and takes_rows_alone(list(vars(self).values()))):
            return answer(X)
        return in_batches(answer, X, n_answers * len(getattr(self, "classes_", [None])))

    def _refuse_unrouted(self, params: Mapping[str, Any], method: str, allowed: Iterable[str] = ()) -> None:
        if not is_routing() and (extra := sorted(params.keys() - set(allowed))):
            raise ValueError(
                f"{type(self).__name__}.{method} got {extra}, and passing them on is only supported if "
                "enable_metadata_routing=True. Turn that on with sklearn.set_config."
            )

    def _readers(self) -> list[Any]:
        """The unfitted estimators that will be given the table."""
        raise NotImplementedError

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        try:
            inputs = [get_tags(reader).input_tags for reader in self._readers()]
        except (AttributeError, TypeError, ValueError):
            # Tags are read before `fit` has had its chance to explain what is wrong with the parameters.
            return tags
        tags.input_tags.allow_nan = all(each.allow_nan for each in inputs)
        tags.input_tags.sparse = all(each.sparse for each in inputs)
        tags.input_tags.pairwise = bool(inputs) and all(each.pairwise for each in inputs)
        return tags


def _shape(X: TableLike) -> tuple[int, ...]:
    return getattr(X, "shape", ())


def _column_names(X: TableLike) -> tuple[str, ...] | None:
    labels = unwrap(X)[1]
    return tuple(map(str, labels)) if labels and all(isinstance(label, str) for label in labels) else None
