"""Recognise a decision tree given as an ensemble's base, and read the data for it on weald's own engine."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike
from sklearn.base import clone

from weald.data.targets import read_weights
from weald.estimators.bag_plans import presence
from weald.estimators.base import TableLike
from weald.estimators.sklearn_private import validate_parameter_constraints
from weald.estimators.supervised import Examples
from weald.estimators.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
    SingleTree,
)
from weald.runtime.arrays import Floats

_OWN_TREES = {
    tree.__name__: tree
    for tree in (DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeClassifier, ExtraTreeRegressor)
}


def as_own_tree(estimator: Any) -> SingleTree | None:
    """An unfitted weald tree with the checked parameters of `estimator`, a tree of ours or scikit-learn's.

    None for any other estimator. That includes subclasses, which may fit or predict in their own way.
    """
    kind = type(estimator)
    own = _OWN_TREES.get(kind.__name__)
    if own is None or not (kind is own or kind.__module__.startswith("sklearn.tree.")):
        return None
    parameters = estimator.get_params(deep=False)
    if kind is not own:
        # Under scikit-learn's default, a table with text columns would be refused.
        if parameters.get("categorical_features") is None:
            parameters["categorical_features"] = "from_dtype"
        if parameters["criterion"] == "friedman_mse":
            parameters["criterion"] = "squared_error"
    if not parameters.keys() <= own._parameter_constraints.keys():
        return None
    validate_parameter_constraints(own._parameter_constraints, parameters, kind.__name__)
    return own(**parameters)


def read_for_trees(
    ensemble: Any,
    tree: SingleTree,
    X: TableLike,
    y: ArrayLike,
    sample_weight: Any,
    *,
    multi_output: bool = False,
) -> tuple[SingleTree, Examples, Floats | None]:
    """A copy of the tree reads the data, and the ensemble keeps the columns and classes that it found.

    A warm start reads as the first fit did. The examples carry class weights only: sample weights come apart.
    """
    reader = clone(tree)
    kept = ("schema_", "classes_", "model_")
    vars(reader).update({name: vars(ensemble)[name] for name in kept if name in vars(ensemble)})
    table = reader._learn_table(X)
    weights = read_weights(sample_weight, table.n_rows)
    examples = reader._read_answers(table, y, presence(weights), warn=True)
    if examples.answers.shape[1] > 1 and not multi_output:
        raise ValueError(f"y should be a 1d array, but its shape is {examples.answers.shape}.")
    for name in (*kept, "n_features_in_", "feature_names_in_"):
        if hasattr(reader, name):
            setattr(ensemble, name, getattr(reader, name))
    return reader, examples, weights
