"""Fit and question one member from any library, on the user's own table and labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

from weald.data.containers import refuse_partitioned, unwrap
from weald.data.values import quote
from weald.estimators.base import TableLike
from weald.estimators.combining.budget import curbed, curbed_copy
from weald.estimators.sklearn_private import safe_indexing
from weald.runtime.arrays import FloatMatrix, Floats

Rows = NDArray[np.integer]
_KNOWN_LIBRARIES = ("weald", "sklearn", "lightgbm", "xgboost", "catboost")


@contextmanager
def blaming(name: str | int, member: Any) -> Iterator[None]:
    """Put the member's name into any error, which keeps its type and traceback."""
    try:
        yield
    except Exception as error:
        culprit = f"Member {name!r} ({type(member).__name__}) failed"
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (f"{culprit}: {error.args[0]}",)
        if culprit not in str(error):
            error.add_note(f"{culprit}.")
        raise


def fit_member(name: str | int, member: Any, X: TableLike, y: Any, **params: Any) -> Any:
    """Fit `member` itself, not a clone, and return it."""
    with blaming(name, member), curbed(member):
        try:
            member.fit(X, y, **params)
        except TypeError as error:
            if "unexpected keyword argument 'sample_weight'" not in str(error):
                raise
            raise TypeError("It does not support sample weights. Drop it, or fit without them.") from error
    return member


def parameters_named(member: Any, name: str) -> dict[str, Any]:
    """The parameters called `name`, of the member and of the estimators inside it."""
    parameters = member.get_params(deep=True)
    return {path: parameters[path] for path in sorted(parameters) if path.rpartition("__")[2] == name}


def seed_member(member: Any, seed: int) -> Any:
    """Give each `random_state` in the member a seed of its own that follows from `seed`, and return it."""
    if paths := parameters_named(member, "random_state"):
        seeds = np.random.SeedSequence(int(seed)).generate_state(len(paths)) >> 1
        member.set_params(**dict(zip(paths, seeds.tolist(), strict=True)))
    return member


def is_frozen(member: Any) -> bool:
    """Whether the member is, or holds, a predictor that was fitted earlier on rows that we cannot know."""
    parts = [member, *member.get_params(deep=True).values()]
    return any(
        isinstance(part, FrozenEstimator) and (is_classifier(part) or is_regressor(part)) for part in parts
    )


def is_pairwise(member: Any) -> bool:
    """Whether the member's columns stand for training rows, as in a precomputed kernel."""
    return hasattr(member, "__sklearn_tags__") and get_tags(member).input_tags.pairwise


def takes_rows_alone(part: Any) -> bool:
    """Whether a row's answer cannot depend on the other rows, as it may in users' own code: a lag, or a rank."""
    if isinstance(part, list | tuple):
        return all(map(takes_rows_alone, part))
    if not hasattr(type(part), "fit"):
        return True
    if isinstance(part, FunctionTransformer) and not isinstance(part.func, np.ufunc | None):
        return False
    is_known = type(part).__module__.partition(".")[0] in _KNOWN_LIBRARIES
    return is_known and all(map(takes_rows_alone, vars(part).values()))


def as_indexable(X: TableLike) -> TableLike:
    """X in a form whose rows can be taken. Frames, arrays and lists of documents stay as they are."""
    refuse_partitioned(X)
    if sparse.issparse(X):
        return X if X.format in ("csr", "csc") else X.tocsr()
    if hasattr(X, "shape") and hasattr(X, "__getitem__"):
        return X
    if isinstance(X, list | tuple):
        widths = {len(row) if isinstance(row, list | tuple | np.ndarray) else None for row in X}
        if len(widths) > 1 or widths == {None}:
            return X
    return unwrap(X)[0]


def count_rows(X: TableLike) -> int:
    if not (shape := getattr(X, "shape", None) or (len(X) if isinstance(X, list | tuple) else 0,))[0]:
        raise ValueError(f"X has 0 sample(s) while a minimum of 1 is required: it is {X!r:.80}.")
    return int(shape[0])


def take_rows(X: TableLike, rows: Rows | None) -> TableLike:
    """Some rows of an `as_indexable` table, in the same kind of table. None takes them all."""
    if rows is None:
        return X
    return X[rows] if isinstance(X, np.ndarray) else safe_indexing(X, rows)


def take_columns(X: TableLike, columns: Rows | None) -> TableLike:
    """Some columns, by position. In a frame, a column taken again gets a name of its own."""
    if columns is None:
        return X
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return X[:, columns]
    names = unwrap(X)[1] or []
    if len(set(columns.tolist())) == len(columns) or not isinstance(names[0], str):
        taken = safe_indexing(X, columns, axis=1)
        return taken if isinstance(names[0], str) else taken.set_axis(range(len(columns)), axis=1)
    seen: Counter[str] = Counter()
    picked = []
    for name in (names[column] for column in columns):
        seen[name] += 1
        picked.append(nw.col(name).alias(name if seen[name] == 1 else f"{name}__{seen[name]}"))
    return nw.from_native(X).select(picked).to_native()


def take_params(params: Mapping[str, Any], rows: Rows | None, n_rows: int) -> dict[str, Any]:
    """Fit parameters for some rows: those with an entry for each row are cut down, and the rest kept."""

    def has_rows(value: Any) -> bool:
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
        return shape[:1] == (n_rows,)

    return {name: take_rows(value, rows) if has_rows(value) else value for name, value in params.items()}


def label_codes(labels: Any, classes: NDArray[Any]) -> NDArray[np.intp]:
    """The position of each label among the sorted `classes`."""
    labels = np.asarray(labels).ravel()
    if labels.dtype.kind == "O" or classes.dtype.kind == "O":
        code_of = {label: code for code, label in enumerate(classes.tolist())}
        codes = np.fromiter((code_of.get(label, -1) for label in labels.tolist()), np.intp, len(labels))
        is_known = codes >= 0
    else:
        codes = np.minimum(np.searchsorted(classes, labels), len(classes) - 1)
        is_known = classes[codes] == labels
    if not is_known.all():
        raise ValueError(
            f"The labels {quote(dict.fromkeys(labels[~is_known].tolist()))} are not among the classes "
            f"{quote(classes.tolist(), 20)}."
        )
    return codes


def one_hot(codes: NDArray[np.integer], n_classes: int) -> FloatMatrix:
    votes = np.zeros((len(codes), n_classes))
    votes[np.arange(len(codes)), codes] = 1
    return votes


def align_columns(scores: Any, known: Any, classes: NDArray[Any], absent: Any = 0.0) -> FloatMatrix:
    """Spread a member's columns, one for each class `known` to it, over all the `classes`."""
    scores = np.asarray(scores, np.float64)
    if scores.shape[1] == len(classes) and np.asarray(known).tolist() == classes.tolist():
        return scores
    codes, aligned = label_codes(known, classes), np.empty((len(scores), len(classes)))
    aligned[:] = absent
    # LightGBM gives two columns even when it has seen one class.
    aligned[:, codes] = scores[:, : len(codes)]
    return aligned


def class_probabilities(member: Any, X: TableLike, classes: NDArray[Any], **params: Any) -> FloatMatrix:
    """Rows by `classes`. A member without probabilities gives all to the label that it predicts."""
    if not hasattr(member, "predict_proba"):
        return class_votes(member, X, classes, **params)
    return align_columns(member.predict_proba(X, **params), getattr(member, "classes_", classes), classes)


def class_votes(member: Any, X: TableLike, classes: NDArray[Any], **params: Any) -> FloatMatrix:
    return one_hot(label_codes(member.predict(X, **params), classes), len(classes))


def class_margins(member: Any, X: TableLike, classes: NDArray[Any], **params: Any) -> FloatMatrix:
    """The decision function: one column for two classes. A class that the member never saw comes last."""
    known = getattr(member, "classes_", classes)
    if len(known) == 1:
        votes = 2 * class_votes(member, X, classes) - 1
        return votes[:, 1:] if len(classes) == 2 else votes
    margins = as_columns(member.decision_function(X, **params))
    if len(known) == len(classes):
        return margins
    if margins.shape[1] == 1:
        margins = np.hstack([-margins, margins])
    if margins.shape[1] != len(known):
        raise ValueError(
            f"It saw {len(known)} of the {len(classes)} classes, and its decision function has "
            f"{margins.shape[1]} columns, which cannot be matched to them. Make it one column for each class."
        )
    return align_columns(margins, known, classes, absent=margins.min(axis=1, keepdims=True) - 1)


def as_columns(predictions: Any) -> FloatMatrix:
    numbers = np.asarray(predictions, np.float64)
    return numbers.reshape(len(numbers), -1)


def weighted_sum(answers: Iterable[FloatMatrix], weights: Floats) -> FloatMatrix:
    """Added in the members' order, and one at a time, so that many need no more memory than one."""
    terms = (
        answer if weight == 1 else weight * answer for weight, answer in zip(weights, answers, strict=True)
    )
    return reduce(np.add, terms)


def ask_member(
    name: str | int, member: Any, X: TableLike, method: str, classes: Any = None, **params: Any
) -> FloatMatrix:
    """A member's answer as a matrix whose columns mean the same for every member.

    `method` is one of the member's, or "vote" for a 1 in the column of the predicted class. A predicted label
    is given as its position in `classes`, which is None for regression and a list for several labels a row.
    """
    with blaming(name, member):
        member = curbed_copy(member)
        if isinstance(classes, list):
            return _ask_about_labels(member, X, method, classes)
        if classes is None or (method == "predict" and not is_classifier(member)):
            return as_columns(getattr(member, method)(X, **params))
        if method == "predict":
            return as_columns(label_codes(member.predict(X, **params), classes))
        ask = {"vote": class_votes, "predict_proba": class_probabilities, "decision_function": class_margins}
        return ask[method](member, X, classes, **params)


def _ask_about_labels(member: Any, X: TableLike, method: str, classes: list[NDArray[Any]]) -> FloatMatrix:
    """A column for each yes-or-no label, about its being there."""
    answer = getattr(member, method)(X)
    if not isinstance(answer, list):
        return as_columns(answer.toarray() if sparse.issparse(answer) else answer)
    outputs = zip(answer, member.classes_, classes, strict=True)
    return np.column_stack([align_columns(scores, known, every)[:, -1] for scores, known, every in outputs])
