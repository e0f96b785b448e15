"""What a fitted member is, and its scores: numbers, log-odds of the second class, or logarithms for each class.

Built-in members are plain arrays, whichever library found their values.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from weald.data.table import Table
from weald.estimators.auto.encoding import Encoding
from weald.estimators.base import TableLike
from weald.estimators.combining.members import ask_member
from weald.model.links import apply_link, invert_link
from weald.model.trees import Link, Trees
from weald.predict.scores import predict_scores
from weald.runtime.arrays import FloatMatrix, Floats

Matrix = NDArray[np.floating]
Output = Literal["scores", "logarithms", "shares", "chances"]

_CELLS_AT_ONCE = 2**20
# A forest's share of 0 means "rarely", and another library's chance of 0 must still have a logarithm.
_DOUBT = {"shares": 1e-2, "chances": 1e-6}


@dataclass(frozen=True, eq=False)
class Network:
    """Layers with a rectifier between each and the next. One layer alone is a linear model."""

    slopes: tuple[Matrix, ...]
    intercepts: tuple[Matrix, ...]

    def __call__(self, matrix: Matrix) -> Matrix:
        for layer, (slopes, intercepts) in enumerate(zip(self.slopes, self.intercepts, strict=True)):
            matrix = (np.maximum(matrix, 0) if layer else matrix) @ slopes + intercepts
        return matrix


@dataclass(frozen=True, eq=False)
class Kernel:
    """Each centre adds its coefficients, times `exp(-distance)` after rows are multiplied by `metric`."""

    metric: Matrix
    centres: Matrix
    coefficients: Matrix
    intercepts: Floats

    def __call__(self, matrix: Matrix) -> Matrix:
        points, centres = matrix @ self.metric, self.centres.astype(matrix.dtype, copy=False)
        blocks = np.array_split(points, max(len(points) * len(centres) // _CELLS_AT_ONCE, 1))
        sums = [np.exp(-distances(block, centres)) @ self.coefficients for block in blocks]
        return np.concatenate(sums) + self.intercepts


def distances(points: Matrix, centres: Matrix) -> Matrix:
    squares = points @ (-2 * centres.T)
    squares += (points**2).sum(axis=1)[:, None]
    squares += (centres**2).sum(axis=1)
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


@dataclass(frozen=True, eq=False)
class Term:
    """`Trees`, a `Network` or a `Kernel` with the columns that it reads, or an estimator of the user's."""

    model: Any
    encoding: Encoding | None = None


Terms = tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class FoldBag:
    """One member. Each fold's terms add up to its `output`; their scores are averaged, scaled and shifted."""

    folds: tuple[Terms, ...]
    output: Output
    scale: float
    shift: Floats


def link_for(classes: NDArray[Any] | None) -> Link:
    return "identity" if classes is None else "softmax" if len(classes) > 2 else "logistic"


class Questioner:
    """Asks members about some rows, and encodes those once for all the members that share a design."""

    def __init__(self, X: TableLike, table: Table, classes: NDArray[Any] | None, n_threads: int) -> None:
        self._X, self._table, self._classes, self._n_threads = X, table, classes, n_threads
        self._matrices: dict[Encoding, FloatMatrix] = {}

    def ask_bag(self, name: str, bag: FoldBag) -> FloatMatrix:
        total = sum(self.ask_fold(name, terms, bag.output) for terms in bag.folds)
        return total * (bag.scale / len(bag.folds)) + bag.shift

    def ask_fold(self, name: str, terms: Terms, output: Output) -> FloatMatrix:
        total: Any = sum(self._ask_term(name, term) for term in terms)
        if output in _DOUBT:
            chances = total + _DOUBT[output] * (1 / total.shape[1] - total)
            return invert_link(link_for(self._classes), chances)
        return apply_link("exp", total) if output == "logarithms" else total

    def _ask_term(self, name: str, term: Term) -> FloatMatrix:
        model, encoding = term.model, term.encoding
        if isinstance(model, Trees):
            table = self._table if encoding is None else encoding.table(self._table)
            return predict_scores(model, table, self._n_threads)
        if encoding is None:
            method = "predict" if self._classes is None else "predict_proba"
            return ask_member(name, model, self._X, method, self._classes)
        if encoding not in self._matrices:
            self._matrices[encoding] = encoding.matrix(self._table)
        return model(self._matrices[encoding])
