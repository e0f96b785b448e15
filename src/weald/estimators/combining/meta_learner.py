"""The last layer of a stack: an estimator that learns from the members' predictions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import narwhals as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import TransformerMixin, clone, is_classifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.metaestimators import available_if

from weald.estimators.base import TableLike, by_partition
from weald.estimators.combining.budget import budget_of, limited_to
from weald.estimators.combining.combiner import Combiner, Lesson, is_routing
from weald.estimators.combining.folds import Candidate, fit_on_rows
from weald.estimators.combining.members import Rows, ask_member, blaming, take_params, take_rows
from weald.estimators.combining.named import check_kind, passed_on
from weald.estimators.parameters import one_of, parameter, with_parameters
from weald.estimators.scored import ClassifierMixin, RegressorMixin
from weald.estimators.sklearn_private import HasMethods, check_feature_names_in
from weald.estimators.supervised import squeeze_output
from weald.runtime.arrays import FloatMatrix

FINAL = "final_estimator"
_METHODS = ("predict_proba", "decision_function", "predict")


def _final_has(method: str) -> Callable[[Any], bool]:
    return lambda stack: hasattr(stack._final(), method)


@with_parameters
class Stack(TransformerMixin, Combiner):
    final_estimator: Any = parameter(
        None,
        allows=[HasMethods("fit"), None],
        means="What learns from the members' predictions: by default logistic or ridge regression. Another "
        "stack here adds a layer.",
        kw_only=False,
    )
    passthrough: bool = parameter(
        False,
        allows=["boolean"],
        means="Give the final estimator the columns of X too, after the predictions.",
    )

    _attributes: ClassVar = {
        "final_estimator_": "The fitted final estimator.",
        "stack_method_": "The method that each member is asked.",
        "member_widths_": "How many columns each member gives the final estimator.",
        "passes_frame_": "Whether those come in a data frame, to pass through columns that are not numbers.",
        "oof_predictions_": "What the final estimator learned from, in the order of the rows of X: predictions "
        "of members that had not seen the row. NaN for a row that was never predicted.",
    }

    @by_partition
    def transform(self, X: TableLike) -> TableLike:
        """The table that the final estimator reads: the members' predictions, and X under `passthrough`."""
        self._check_fitted()
        if self.passthrough and (self.passes_frame_ or sparse.issparse(X)):
            return self._meta_table(self._read_table(X))
        return self._finish_in_batches(X, np.asarray)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """The names of the columns of `transform`."""
        self._check_fitted()
        passed = check_feature_names_in(self, input_features, generate_names=self.passthrough)
        return np.array([*self._prediction_names(), *(passed if self.passthrough else ())], object)

    @available_if(_final_has("predict"))
    @by_partition
    def predict(self, X: TableLike, **predict_params: Any) -> Any:
        """What the final estimator predicts. `predict_params`, such as `return_std`, go to it."""
        if is_routing():
            predict_params = process_routing(self, "predict", **predict_params)[FINAL]["predict"]

        def ask_final(table: TableLike) -> Any:
            with limited_to(budget_of(self.n_jobs)), blaming(FINAL, self.final_estimator_):
                return self.final_estimator_.predict(table, **predict_params)

        # Parameters may speak of all the rows, or change the form of the answer.
        if predict_params:
            return ask_final(self._meta_table(self._read_table(X)))
        return self._finish_in_batches(X, ask_final)

    def _final(self) -> Any:
        if (final := getattr(self, "final_estimator_", self.final_estimator)) is not None:
            return final
        return LogisticRegression() if isinstance(self, ClassifierMixin) else RidgeCV()

    def _new_final(self) -> Any:
        check_kind("'final_estimator'", self._final(), is_classifier(self))
        return clone(self._final())

    def _choose_method(self, name: str, member: Any) -> str:
        wish = getattr(self, "stack_method", "predict")
        for method in _METHODS if wish == "auto" else (wish,):
            if hasattr(member, method):
                return method
        raise ValueError(
            f"Member {name!r} ({type(member).__name__}) does not implement the method {wish}. "
            "Set stack_method='auto' to take what each member has."
        )

    def _member_names(self) -> Iterable[Any]:
        raise NotImplementedError

    def _ask_members(self, X: TableLike) -> list[FloatMatrix]:
        raise NotImplementedError

    def _fit_final(
        self,
        final: Any,
        answers: list[FloatMatrix],
        lesson: Lesson,
        rows: Rows | None,
        params: dict[str, Any],
    ) -> None:
        """Learn from the members' answers for `rows`, which none of them has seen. None is every row."""
        answers = self._without_complements(answers)
        self.member_widths_ = [answer.shape[1] for answer in answers]
        self.passes_frame_ = bool(self.passthrough) and _needs_a_frame(lesson.X)
        self.oof_predictions_ = np.full((len(lesson.y), sum(self.member_widths_)), np.nan)
        self.oof_predictions_[slice(None) if rows is None else rows] = predictions = np.hstack(answers)
        table = self._join(predictions, take_rows(lesson.X, rows) if self.passthrough else None)
        params = take_params(passed_on(final, params), rows, len(lesson.y))
        taught = Lesson(table, take_rows(lesson.y, rows), take_rows(lesson.answers, rows), lesson.classes)
        with limited_to(budget_of(self.n_jobs)):
            self.final_estimator_ = fit_on_rows(
                Candidate(FINAL, final, params), taught, np.arange(len(taught.y))
            )

    def _learn_columns(self, X: TableLike) -> None:
        super()._learn_columns(X)
        if self.passthrough and not hasattr(self, "n_features_in_"):
            raise ValueError(
                "passthrough=True needs a table of columns, but X has one dimension. Set it to False."
            )

    def _finish_in_batches(self, X: TableLike, finish: Callable[[TableLike], Any]) -> Any:
        self._check_fitted()
        return self._in_batches(lambda rows: finish(self._meta_table(rows)), X, 2 * len(self.member_widths_))

    def _meta_table(self, X: TableLike) -> TableLike:
        return self._join(np.hstack(self._without_complements(self._ask_members(X))), X)

    def _without_complements(self, answers: list[FloatMatrix]) -> list[FloatMatrix]:
        """Of two probabilities, the first only repeats the second."""
        self.stack_method_: list[str]
        has_one_output = not isinstance(getattr(self, "classes_", None), list)
        return [
            answer[:, 1:] if method == "predict_proba" and answer.shape[1] == 2 and has_one_output else answer
            for answer, method in zip(answers, self.stack_method_, strict=True)
        ]

    def _join(self, predictions: FloatMatrix, X: TableLike) -> TableLike:
        if not self.passthrough:
            return predictions
        if sparse.issparse(X):
            return sparse.hstack([predictions, X], format=X.format)
        if not self.passes_frame_:
            return np.hstack([predictions, np.asarray(X)])
        if isinstance(X, np.ndarray):
            raise ValueError(
                "X was a data frame at fit, and passthrough=True needs one now too, not an array."
            )
        frame, names = nw.from_native(X, eager_only=True), self._prediction_names()
        frame = frame.rename({name: f"x{name}" for name in frame.columns if not isinstance(name, str)})
        # A lower layer's columns may have the same names.
        while not set(names).isdisjoint(frame.columns):
            names = [f"{name}_" for name in names]
        added = [
            nw.new_series(name, column, backend=frame.implementation)
            for name, column in zip(names, predictions.T, strict=True)
        ]
        return frame.with_columns(added).select([*names, *frame.columns]).to_native()

    def _prediction_names(self) -> list[str]:
        prefix = type(self).__name__.lower()
        return [
            f"{prefix}_{name}{column if width > 1 else ''}"
            for name, width in zip(self._member_names(), self.member_widths_, strict=True)
            for column in range(width)
        ]


def _needs_a_frame(X: TableLike) -> bool:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return False
    # Nullable numbers in pandas would make an array of objects.
    holds_objects = np.asarray(frame.head(1).to_native()).dtype == object
    return holds_objects or not all(dtype.is_numeric() for dtype in frame.schema.dtypes())


@with_parameters
class StackClassifier(ClassifierMixin, Stack):
    stack_method: str = parameter(
        "auto",
        allows=[one_of("auto", *_METHODS)],
        means="What the members are asked. 'auto' takes the first that each has of 'predict_proba', "
        "'decision_function' and 'predict', which gives a label as its position in classes_.",
    )

    _attributes: ClassVar = {"classes_": "The labels in order; a list of them if rows have several."}

    @available_if(_final_has("predict_proba"))
    @by_partition
    def predict_proba(self, X: TableLike) -> FloatMatrix:
        """The probability of each class, as rows by `classes_`, or of each label if rows have several."""
        return self._ask_final(X, "predict_proba")

    @available_if(_final_has("decision_function"))
    @by_partition
    def decision_function(self, X: TableLike) -> FloatMatrix:
        """The final estimator's decision function."""
        return squeeze_output(self._ask_final(X, "decision_function"))

    def _ask_final(self, X: TableLike, method: str) -> FloatMatrix:
        def ask(table: TableLike) -> FloatMatrix:
            with limited_to(budget_of(self.n_jobs)):
                return ask_member(FINAL, self.final_estimator_, table, method, self.classes_)

        return self._finish_in_batches(X, ask)


@with_parameters
class StackRegressor(RegressorMixin, Stack):
    stack_method: ClassVar = "predict"
