"""What every estimator shares: reading tables, seeds, threads, and a fit that is all or nothing."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from numbers import Integral
from typing import Any, ClassVar, TypeVar, cast

import joblib
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from weald.data.containers import is_partitioned, refuse_partitioned
from weald.data.schema import Schema, learn_schema
from weald.data.table import Table
from weald.estimators.limits import check_counts, check_shape
from weald.estimators.parameters import one_of, parameter, with_parameters
from weald.estimators.sklearn_private import validate_parameter_constraints
from weald.estimators.unsaved import ask_for_unsaved
from weald.model.trees import Trees
from weald.predict.batches import in_batches
from weald.predict.scores import FEW_ROWS, finish_scores, predict_scores, score_few_rows
from weald.runtime.arrays import FloatMatrix, Ints
from weald.runtime.pool import count_threads

TableLike = Any
"""An array, a sparse matrix, or a pandas, Polars or Arrow table."""
Fit = TypeVar("Fit", bound=Callable[..., Any])
View = TypeVar("View")

thread_budget: ContextVar[int | None] = ContextVar("thread_budget", default=None)
"""How many threads the ensemble at work allows each of its members."""


def all_or_nothing(fit: Fit) -> Fit:
    """Check the parameters, forget the last fit unless warm starting, and put it back if this one fails.

    So `fit` must replace fitted attributes, and never change them in place.
    """

    @wraps(fit)
    def checked_fit(self: Any, *arguments: Any, **keywords: Any) -> Any:
        parameters = self.get_params(deep=False)
        ask_for_unsaved(parameters)
        validate_parameter_constraints(self._parameter_constraints, parameters, type(self).__name__)
        check_counts(parameters)
        before = dict(vars(self))
        try:
            if not getattr(self, "warm_start", False):
                for name in filter(_is_fitted_attribute, before):
                    delattr(self, name)
            if any(map(is_partitioned, (*arguments, *keywords.values()))):
                from weald.estimators.partitioned import fit_on_partitions

                return fit_on_partitions(self, fit, arguments, keywords)
            check_shape(arguments[0] if arguments else keywords.get("X"))
            return fit(self, *arguments, **keywords)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Fit, checked_fit)


def by_partition(method: Fit) -> Fit:
    """Give a Dask collection a lazy array, from a method that takes each row of X by itself."""

    @wraps(method)
    def lazy_method(self: Any, X: TableLike, *arguments: Any, **keywords: Any) -> Any:
        if not is_partitioned(X):
            return method(self, X, *arguments, **keywords)
        from weald.distributed.prediction import answer_lazily

        for argument in (*arguments, *keywords.values()):
            refuse_partitioned(argument)
        return answer_lazily(lambda block: lazy_method(self, block, *arguments, **keywords), X)

    return cast(Fit, lazy_method)


def joblib_cluster() -> Any:
    """The client of joblib's Dask backend, if that is the one in use."""
    backend = joblib.parallel.get_active_backend()[0]
    return backend.client if type(backend).__name__ == "DaskDistributedBackend" else None


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("__")


def draw_seeds(random_state: Any, n_members: int) -> Ints:
    """The first seeds are the same however many are drawn, so a warm start equals one larger fit."""
    return check_random_state(random_state).randint(2**31 - 1, size=int(n_members)).astype(np.int64)


def threads_for(n_jobs: int | None) -> int:
    """The threads that an estimator may use: those it asks for, within its ensemble's budget."""
    if n_jobs is not None and not isinstance(n_jobs, Integral):
        raise ValueError(f"n_jobs must be a whole number of threads or None, but it is {n_jobs!r}.")
    wanted = count_threads(n_jobs)
    return min(wanted, thread_budget.get() or wanted)


def predict_with(
    estimator: Any, model: Trees, X: TableLike, finish: Callable[[FloatMatrix], NDArray[Any]] = np.asarray
) -> NDArray[Any]:
    """Read X by an estimator's schema, and `finish` the model's scores for it."""
    if estimator.schema_.is_ready(X) and len(X) <= FEW_ROWS:
        return finish(score_few_rows(model, X))
    if is_partitioned(X):
        from weald.distributed.prediction import answer_lazily

        return answer_lazily(partial(predict_with, estimator, model, finish=finish), X)  # type: ignore[return-value]
    return in_batches(
        partial(_predict_batch, estimator, model, finish), X, model.n_slots, in_place=finish is np.asarray
    )


def _predict_batch(
    estimator: Any, model: Trees, finish: Callable[[FloatMatrix], NDArray[Any]], X: TableLike, out: Any = None
) -> NDArray[Any]:
    table = estimator.schema_.read(X, type(estimator).__name__)
    # Counting the threads would take as long as predicting a few rows.
    n_threads = 1 if table.n_rows <= FEW_ROWS else threads_for(getattr(estimator, "n_jobs", None))
    if out is not None:
        return predict_scores(model, table, n_threads, out)
    return finish_scores(model, table, n_threads, finish)


def view_of(model: Trees, make: Callable[[], View]) -> View:
    """An estimator's `tree_` or `estimators_`, made once for each fit."""
    return model.derived(lambda _: make(), "view")


def as_configured(matrix: sparse.csr_array) -> Any:
    """A sparse array or matrix, whichever scikit-learn is set to return."""
    return matrix if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix(matrix)


@with_parameters
class Seeded:
    random_state: Any = parameter(
        None,
        allows=["random_state"],
        means="A seed or a RandomState. One seed gives one model, at any n_jobs.",
    )


@with_parameters
class Threaded:
    n_jobs: int | None = parameter(
        None,
        allows=[Integral, None],
        means="The number of threads. None and -1 take every core that the process may use, -2 all but one.",
    )
    verbose: int = parameter(0, allows=["verbose"], means="Above 0, show a progress bar with the time left.")


@with_parameters
class TreeEstimator(Seeded, BaseEstimator):
    """An estimator whose fit is a `Trees` model over the columns of a `Schema`."""

    categorical_features: Any = parameter(
        "from_dtype",
        allows=["array-like", one_of("from_dtype"), None],
        means="Which columns are categories: those of text or a category type, none, or the ones given by a "
        "mask, positions or names.",
    )

    _attributes: ClassVar = {
        "n_features_in_": "The number of columns at fit.",
        "feature_names_in_": "Their names, if they had any.",
        "is_categorical_": "A mask of the category columns, or None if there are none.",
    }

    @property
    def n_features_in_(self) -> int:
        return self.schema_.n_columns

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        if self.schema_.names is None:
            raise AttributeError(f"{type(self).__name__} was fitted without feature_names_in_.")
        return self.schema_.names

    @property
    def is_categorical_(self) -> NDArray[np.bool_] | None:
        return self.schema_.is_categorical

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _learn_table(self, X: TableLike) -> Table:
        """Read the table of a fit. A warm start reads it as the first fit did."""
        if self.__sklearn_is_fitted__():
            return self._read_table(X)
        self.schema_: Schema
        self.schema_, table = learn_schema(X, self.categorical_features)
        return table

    def _read_table(self, X: TableLike) -> Table:
        self._fitted_model()
        return self.schema_.read(X, type(self).__name__)

    def _fitted_model(self) -> Trees:
        if "model_" not in self.__dict__:
            check_is_fitted(self)
        self.model_: Trees
        return self.model_

    def _count_threads(self) -> int:
        return threads_for(getattr(self, "n_jobs", None))

    def _view(self, make: Callable[[], View]) -> View:
        return view_of(self._fitted_model(), make)
