"""Each estimator's `predict` and `predict_proba`, said again in ONNX."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from weald.data.schema import Schema
from weald.data.values import quote
from weald.estimators import forest, tree
from weald.estimators.adaboost.classifier import AdaBoostClassifier
from weald.estimators.adaboost.regressor import AdaBoostRegressor
from weald.estimators.auto.as_trees import sums_of_trees
from weald.estimators.auto.estimator import AutoEnsemble, AutoEnsembleClassifier, AutoEnsembleRegressor
from weald.estimators.boosting import classic, histogram
from weald.estimators.combining.bagging import BaggingClassifier, BaggingRegressor
from weald.estimators.combining.members import label_codes
from weald.estimators.combining.voting import Voting, VotingClassifier, VotingRegressor
from weald.export.onnx.graph import Graph, Name
from weald.export.onnx.inputs import Inputs
from weald.export.onnx.trees import tree_scores
from weald.model.trees import Link, Trees

_MOST_BYTES = 2**31 - 1
_FEWEST_BYTES_IN_A_NODE = 20


class Answer(NamedTuple):
    """Rows by classes or by outputs. A classifier's label is the class that is highest in `ranking`."""

    values: Name
    ranking: Name = ""


def convert(model: Any, dtype: np.dtype[Any]) -> ModelProto:
    model, members = _thawed(model), list(_tree_models(model, ""))
    _check_size(sum(len(trees.arrays.nodes) for _, trees in members) * _FEWEST_BYTES_IN_A_NODE)
    graph = Graph(type(model).__name__)
    answer = _answer(graph, Inputs(graph, [schema for schema, _ in members], dtype), model)
    if is_classifier(model):
        _add_labels(graph, answer, model.classes_ if isinstance(model.classes_, list) else [model.classes_])
    elif (n_outputs := members[0][1].n_slots) > 1:
        graph.add_output("prediction", answer.values, np.float64, [n_outputs])
    else:
        graph.add_output("prediction", graph("Squeeze", answer.values, [1]), np.float64)
    _check_size(sum(node.ByteSize() for node in graph.model.graph.node))
    return graph.model


def _check_size(n_bytes: int) -> None:
    if n_bytes > _MOST_BYTES:
        raise ValueError(
            f"Cannot export to ONNX: the trees would take at least {n_bytes / 2**30:.1f} GiB, and a graph holds "
            "2. Fit fewer or smaller trees, or use weald.save."
        )


def _thawed(model: Any) -> Any:
    return _thawed(model.estimator) if isinstance(model, FrozenEstimator) else model


def _tree_models(model: Any, role: str) -> Iterator[tuple[Schema, Trees]]:
    """The trees that have a say, having refused by name whatever cannot be exported."""
    model = _thawed(model)
    refusal = f"Cannot export {role}{type(model).__name__} to ONNX"
    if type(model) not in CONVERTERS:
        raise TypeError(
            f"{refusal}. Only weald's own trees, forests, bagged trees, gradient boosters, AdaBoost and votes of "
            "these can be. Use weald.save for the others."
        )
    check_is_fitted(model)
    if isinstance(model, Voting):
        for name, member, _ in _voters(model):
            yield from _tree_models(member, f"{role}member {name!r}, ")
        return
    if isinstance(model, AutoEnsemble):
        yield from ((model.schema_, trees) for trees in sums_of_trees(model))
        return
    if not hasattr(model, "model_"):
        raise TypeError(f"{refusal}, because its members are {type(model.estimator_).__name__}, not trees.")
    if not getattr(model, "init_is_constant_", True):
        raise TypeError(
            f"{refusal}, because it starts from init={type(model.init_).__name__}, not a constant."
        )
    yield model.schema_, model.model_


def _voters(vote: Any) -> list[tuple[str, Any, float]]:
    members = zip(vote.member_names_, vote.estimators_, vote.weights_, strict=True)
    return [(name, _thawed(member), weight) for name, member, weight in members if weight]


def _answer(graph: Graph, inputs: Inputs, model: Any) -> Answer:
    return CONVERTERS[type(model)](graph, inputs, model)


def _of_trees(graph: Graph, inputs: Inputs, model: Any) -> Answer:
    scores = tree_scores(graph, inputs.matrix_for(model.schema_), model.model_, can_tie=is_classifier(model))
    return Answer(scores, scores)


def _of_booster(graph: Graph, inputs: Inputs, model: Any) -> Answer:
    scores = tree_scores(graph, inputs.matrix_for(model.schema_), model.model_)
    return _linked(graph, scores, model.model_.link, model)


def _of_blend(graph: Graph, inputs: Inputs, model: Any) -> Answer:
    members, matrix = list(sums_of_trees(model)), inputs.matrix_for(model.schema_)
    scores = reduce(partial(graph, "Add"), [tree_scores(graph, matrix, trees) for trees in members])
    return _linked(graph, scores, members[0].link, model)


def _linked(graph: Graph, scores: Name, link: Link, model: Any) -> Answer:
    if not is_classifier(model):
        return Answer(graph("Exp", scores) if link == "exp" else scores)
    if link != "softmax":
        # The chances are those of a softmax over 0 and the log-odds. A lone class needs only the 0.
        scores = graph("Mul", scores, [0.0, 1.0 if link == "logistic" else 2.0][: len(model.classes_)])
    return Answer(graph("Softmax", scores), scores)


def _of_adaboost(graph: Graph, inputs: Inputs, model: Any) -> Answer:
    margins = tree_scores(graph, inputs.matrix_for(model.schema_), model._decision_trees(), can_tie=True)
    if model.n_classes_ == 2:
        logits = graph("Mul", margins, [-0.5, 0.5])
    else:
        logits = graph("Div", margins, max(model.n_classes_ - 1.0, 1.0))
    chances = graph("Softmax", logits)
    return Answer(chances, chances)


def _of_vote(graph: Graph, inputs: Inputs, vote: Any) -> Answer:
    def say(member: Any, weight: float) -> Name:
        answer = _answer(graph, inputs, member)
        if not is_classifier(vote):
            return graph("Mul", answer.values, weight)
        # A frozen member may know only some of the classes.
        codes, n_classes = label_codes(member.classes_, vote.classes_), len(vote.classes_)
        if vote.voting == "hard":
            chosen = graph("Gather", codes, graph("ArgMax", answer.ranking, axis=1))
            return graph("Where", graph("Equal", chosen, np.arange(n_classes)), weight, 0.0)
        places, weights = np.zeros(n_classes, np.int64), np.zeros(n_classes)
        places[codes], weights[codes] = np.arange(len(codes)), weight
        return graph("Mul", graph("Gather", answer.values, places, axis=1), weights)

    says = [say(member, weight) for _, member, weight in _voters(vote)]
    total = reduce(lambda so_far, part: graph("Add", so_far, part), says)
    return Answer(graph("Div", total, vote.weights_.sum()), total)


CONVERTERS: dict[type, Callable[[Graph, Inputs, Any], Answer]] = {
    tree.DecisionTreeClassifier: _of_trees,
    tree.DecisionTreeRegressor: _of_trees,
    tree.ExtraTreeClassifier: _of_trees,
    tree.ExtraTreeRegressor: _of_trees,
    forest.RandomForestClassifier: _of_trees,
    forest.RandomForestRegressor: _of_trees,
    forest.ExtraTreesClassifier: _of_trees,
    forest.ExtraTreesRegressor: _of_trees,
    BaggingClassifier: _of_trees,
    BaggingRegressor: _of_trees,
    AdaBoostClassifier: _of_adaboost,
    AdaBoostRegressor: _of_trees,
    classic.GradientBoostingClassifier: _of_booster,
    classic.GradientBoostingRegressor: _of_booster,
    histogram.HistGradientBoostingClassifier: _of_booster,
    histogram.HistGradientBoostingRegressor: _of_booster,
    VotingClassifier: _of_vote,
    VotingRegressor: _of_vote,
    AutoEnsembleClassifier: _of_blend,
    AutoEnsembleRegressor: _of_blend,
}
"""By exact class, since a subclass may predict in its own way."""


def _add_labels(graph: Graph, answer: Answer, outputs: list[NDArray[Any]]) -> None:
    """With several outputs, `label` has a column for each, and each has probabilities of its own."""
    tables, bounds = list(map(_label_table, outputs)), list(pairwise([0, *accumulate(map(len, outputs))]))
    if len({table.dtype for table in tables}) > 1:
        raise TypeError("Cannot export to ONNX: the outputs have labels of different types. Use one type.")
    if len(outputs) == 1:
        likeliest = graph("ArgMax", answer.ranking, axis=1, keepdims=0)
        graph.add_output("label", graph("Gather", tables[0], likeliest), tables[0].dtype)
        graph.add_output("probabilities", answer.values, np.float64, [len(tables[0])])
        return
    labels = [
        graph("Gather", table, graph("ArgMax", graph.columns(answer.ranking, *bound), axis=1))
        for table, bound in zip(tables, bounds, strict=True)
    ]
    graph.add_output("label", graph("Concat", *labels, axis=1), tables[0].dtype, [len(outputs)])
    for output, (start, stop) in enumerate(bounds):
        chances = graph.columns(answer.values, start, stop)
        graph.add_output(f"probabilities_{output}", chances, np.float64, [stop - start])


def _label_table(classes: NDArray[Any]) -> NDArray[Any]:
    if all(isinstance(label, str) for label in classes):
        return classes.astype(object)
    if classes.dtype.kind not in "biuf":
        raise TypeError(f"Cannot export to ONNX: the labels {quote(classes)} are neither numbers nor text.")
    if classes.dtype.kind == "b" or classes.dtype == np.uint64:
        return classes
    return classes.astype(np.float64 if classes.dtype.kind == "f" else np.int64)
