"""`shap_values`, and how each kind of estimator comes down to sums of trees."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from weald.data.containers import unwrap
from weald.estimators.adaboost.classifier import AdaBoostClassifier
from weald.estimators.adaboost.regressor import AdaBoostRegressor
from weald.estimators.auto.as_trees import sums_of_trees
from weald.estimators.auto.estimator import AutoEnsemble
from weald.estimators.base import TableLike, threads_for
from weald.estimators.boosting.base import Boosting
from weald.estimators.combining.bagging import Bagging
from weald.estimators.combining.members import as_columns, blaming, label_codes, one_hot, take_columns
from weald.estimators.combining.meta_learner import Stack
from weald.estimators.combining.voting import Voting
from weald.estimators.quantile import QuantileForest
from weald.estimators.supervised import Supervised, squeeze_output
from weald.estimators.unsupervised import IsolationForest
from weald.explain.shapley.for_shap import numbers_and_words
from weald.explain.shapley.trees import explain_trees
from weald.model.statistics import with_leaves_mapped
from weald.runtime.arrays import FloatMatrix, Ints

PROBABILITY, DECISION, PREDICTION = "predict_proba", "decision_function", "predict"
_EXPLAIN_MEMBERS = "Explain its members one by one, or use sklearn.inspection.permutation_importance."
_KNOWN = (
    Supervised,
    Boosting,
    Bagging,
    Voting,
    Stack,
    AutoEnsemble,
    AdaBoostClassifier,
    AdaBoostRegressor,
    IsolationForest,
)


class ShapValues(NamedTuple):
    """`base + values.sum(axis=1)` is the model's raw score."""

    values: NDArray[np.float64]
    """Rows by features, and by outputs where there are several."""
    base: Any
    """The score when no feature is known: a number, or one for each output."""

    def to_shap(self, X: TableLike = None, output_names: Any = None) -> Any:
        """A `shap.Explanation`, for that package's plots. The rows that were explained give names and colours."""
        try:
            import shap
        except ImportError as error:
            raise ImportError("to_shap needs the shap package: pip install shap.") from error
        data, words, names = None, None, None
        if X is not None:
            names, (data, words) = unwrap(X)[1], numbers_and_words(X)
            if data.shape != self.values.shape[:2]:
                raise ValueError(
                    f"X has shape {data.shape}, but the rows explained had {self.values.shape[:2]}."
                )
        return shap.Explanation(
            self.values,
            base_values=np.full((len(self.values), *np.shape(self.base)), self.base),
            data=data,
            display_data=words,
            feature_names=list(map(str, names or (f"x[{index}]" for index in range(self.values.shape[1])))),
            output_names=None if output_names is None else [str(name) for name in output_names],
        )


def shap_values(
    model: Any, X: TableLike, *, background: TableLike = None, n_jobs: int | None = None
) -> ShapValues:
    """Each feature's exact Shapley value in each row's score.

    Parameters
    ----------
    model : a fitted weald estimator
        A tree, forest or booster, bagged trees, an AdaBoost classifier, or a soft vote or linear stack of them.
    X : table
        The rows to explain.
    background : table, default=None
        Rows that an unknown feature takes its values from; time grows with their number. Without them, an
        unknown feature sends a row down both sides of a split, in the shares of the training weight.
    n_jobs : int, default=None
        The number of threads, if not the model's own. The result does not depend on it.

    Returns
    -------
    ShapValues
        `(values, base)`. They add up to `predict_proba` for trees, forests, bagging and votes; to
        `decision_function` for boosted and stacked classifiers; to `predict` for regressors, or its logarithm
        under a log link; to the mean for a quantile forest; and to the mean path length for an isolation
        forest.
    """
    n_threads = threads_for(getattr(model, "n_jobs", None) if n_jobs is None else n_jobs)
    values, base = _explain(model, _Question(X, background, n_threads))
    return ShapValues(squeeze_output(values), base if len(base) > 1 else float(base[0]))


class _Question(NamedTuple):
    X: TableLike
    background: TableLike
    n_threads: int

    def read_by(self, read: Any) -> _Question:
        return _Question(
            read(self.X), None if self.background is None else read(self.background), self.n_threads
        )


def _explain(model: Any, question: _Question, method: str | None = None) -> ShapValues:
    """With an axis for the outputs even if there is one. They must be those of `method`, if that is given."""
    while isinstance(model, FrozenEstimator):
        model = model.estimator
    name = type(model).__name__
    if not isinstance(model, _KNOWN):
        raise TypeError(
            f"shap_values explains weald's tree models, but this is a {type(model).__module__}.{name}. Of a "
            "pipeline or a search, pass the tree model inside, with the rows that it reads."
        )
    if not hasattr(model, "model_"):
        check_is_fitted(model)
    if isinstance(model, AdaBoostRegressor):
        raise ValueError(
            f"{name} predicts a weighted median, which is no sum of its members. {_EXPLAIN_MEMBERS}"
        )
    if isinstance(model, Bagging) and not hasattr(model, "model_"):
        return _explain_bagging(model, question.read_by(model._read_table), method)
    if method not in (None, additive := _additive_method(model)):
        raise ValueError(
            f"The {method} of {name} is no sum of trees: only its {additive} is. "
            + (
                "A stack can take that, with stack_method='decision_function'. "
                if additive == DECISION
                else ""
            )
            + "Explain this member by itself."
        )
    if isinstance(model, Voting):
        return _explain_vote(model, question.read_by(model._read_table))
    if isinstance(model, Stack):
        return _explain_stack(model, question.read_by(model._read_table))
    if isinstance(model, AutoEnsemble):
        return _explain_blend(model, question.read_by(lambda X: model.schema_.read(X, name)))
    if not hasattr(model, "model_"):
        raise ValueError(f"{name} has {type(model.estimator_).__name__} members, and needs decision trees.")
    explained = _explain_trees(model, question)
    return explained if getattr(model, "init_is_constant_", True) else _with_init(explained, model, question)


def _additive_method(model: Any) -> str:
    if isinstance(model, ClassifierMixin):
        return (
            DECISION
            if isinstance(model, Boosting | AdaBoostClassifier | Stack | AutoEnsemble)
            else PROBABILITY
        )
    if isinstance(model, QuantileForest):
        return PREDICTION if isinstance(model.default_quantiles, str) else "mean"
    if isinstance(model, IsolationForest):
        return "mean path length"
    return "logarithm" if isinstance(model, Boosting) and model.model_.link == "exp" else PREDICTION


def _explain_trees(model: Any, question: _Question) -> ShapValues:
    trees = model._decision_trees() if isinstance(model, AdaBoostClassifier) else model.model_
    if trees.combine == "vote":
        votes = with_leaves_mapped(trees, lambda leaves: one_hot(leaves.argmax(axis=1), leaves.shape[1]))
        trees = replace(votes, combine="mean")
    tables = question.read_by(lambda X: model.schema_.read(X, type(model).__name__))
    # Of two probabilities, the first only mirrors the second.
    is_mirrored = trees.output_widths == (2,) and _additive_method(model) == PROBABILITY
    values, base = explain_trees(trees, tables.X, tables.background, question.n_threads, int(is_mirrored))
    if is_mirrored:
        values[..., 0], base[0] = 0 - values[..., 1], 1 - base[1]
    return ShapValues(values, base)


def _explain_blend(model: AutoEnsemble, tables: _Question) -> ShapValues:
    parts = (
        explain_trees(each, tables.X, tables.background, tables.n_threads, 0) for each in sums_of_trees(model)
    )
    return ShapValues(*reduce(lambda total, part: (total[0] + part[0], total[1] + part[1]), parts))


def _with_init(explained: ShapValues, model: Any, question: _Question) -> ShapValues:
    init = model.init_
    if isinstance(init, DummyRegressor | DummyClassifier) and init.strategy != "stratified":
        return explained._replace(base=explained.base + model._init_scores(question.X, model.model_.link)[0])
    if is_classifier(model):
        raise ValueError(
            f"The scores start from the logarithm of the probabilities of init={type(init).__name__}, which is "
            "no sum of trees. Fit without init."
        )
    with blaming("init", init):
        start = _explain(init, question, PREDICTION)
    return ShapValues(explained.values + start.values, explained.base + start.base)


class _Sum:
    """Of members' explanations, added one at a time so that many need no more memory than one."""

    def __init__(self, model: Any, question: _Question, base: Any) -> None:
        self.model, self.question = model, question
        self.base = np.array(base, np.float64)
        self.values = np.zeros((*question.X.shape, len(self.base)))

    def add(self, name: Any, member: Any, method: str, mix: FloatMatrix, columns: Ints | None = None) -> None:
        """`mix` is the member's outputs, or the ensemble's classes, by the sum's outputs."""
        if not mix.any():
            return
        with blaming(name, member):
            values, base = _explain(member, self.question.read_by(lambda X: take_columns(X, columns)), method)
            if len(base) != len(mix) and method == PROBABILITY:
                mix = mix[label_codes(member.classes_, self.model.classes_)]
            if len(base) != len(mix):
                raise ValueError(
                    "It has not seen every class, so its scores do not line up with the others'."
                )
        self.values[:, slice(None) if columns is None else columns] += np.tensordot(values, mix, 1)
        self.base += base @ mix

    def result(self) -> ShapValues:
        return ShapValues(self.values, self.base)


def _explain_vote(model: Any, question: _Question) -> ShapValues:
    if model._method == "vote":
        raise ValueError(
            "A hard vote counts its members' labels, which are no sums of trees. Set voting='soft'."
        )
    identity = np.eye(len(model.classes_) if is_classifier(model) else 1)
    total = _Sum(model, question, np.zeros(len(identity)))
    for name, member, weight in zip(model.member_names_, model.estimators_, model.weights_, strict=True):
        total.add(name, member, model._method, identity * weight / model.weights_.sum())
    return total.result()


def _explain_bagging(model: Any, question: _Question, method: str | None) -> ShapValues:
    """Members that are not single trees, such as boosters."""
    if model._question() == "vote" or (method == PREDICTION and is_classifier(model)):
        raise ValueError(f"Its members' labels are no sums of trees. {_EXPLAIN_MEMBERS}")
    if any(len(np.unique(columns)) < len(columns) for columns in model.estimators_features_):
        raise ValueError("Some members take a column twice, as two features. Set bootstrap_features=False.")
    method = method or (DECISION if hasattr(model, DECISION) else model._question())
    n_outputs = model._scores(question.X[:1], method, {}).shape[1]
    total = _Sum(model, question, np.zeros(n_outputs))
    for index, member in enumerate(model.estimators_):
        total.add(index, member, method, np.eye(n_outputs) / len(model), model._columns_of(index))
    return total.result()


def _explain_stack(model: Any, question: _Question) -> ShapValues:
    slopes, intercepts = _linear_final(model)
    total, first = _Sum(model, question, intercepts), 0
    members = zip(
        model._member_names(), model.estimators_, model.stack_method_, model.member_widths_, strict=True
    )
    for name, member, method, width in members:
        mix, first = slopes[first : first + width], first + width
        if method == PROBABILITY and width == 1:
            mix = np.vstack([np.zeros_like(mix), mix])
        total.add(name, member, method, mix)
    if model.passthrough:
        if question.background is None:
            raise ValueError(
                "With passthrough=True the final estimator reads the columns themselves, and no tree says what "
                "they are on average. Pass some rows as background."
            )
        numbers = question.read_by(lambda X: X.toarray() if sparse.issparse(X) else as_columns(X))
        means = numbers.background.mean(axis=0)
        total.values += (numbers.X - means)[:, :, None] * slopes[first:]
        total.base += means @ slopes[first:]
    return total.result()


def _linear_final(model: Any) -> tuple[FloatMatrix, Any]:
    """The final estimator's slopes, inputs by outputs, and intercepts. Having coef_ does not make it linear."""
    final, method = model.final_estimator_, _additive_method(model)
    if all(hasattr(final, name) for name in ("coef_", "intercept_", method)) and not model.passes_frame_:
        slopes = np.atleast_2d(final.coef_.toarray() if sparse.issparse(final.coef_) else final.coef_).T
        probes = np.random.default_rng(0).random((8, len(slopes)))
        answers = as_columns(getattr(final, method)(probes))
        if answers.shape[1] == slopes.shape[1] and np.allclose(answers, probes @ slopes + final.intercept_):
            return slopes, np.broadcast_to(final.intercept_, slopes.shape[1])
    raise ValueError(
        f"The final estimator, a {type(final).__name__}, is not linear in the members' predictions, so their "
        f"values do not add up to its {method}. {_EXPLAIN_MEMBERS}"
    )
