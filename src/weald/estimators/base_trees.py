"""Recognise a decision tree given as an ensemble's base, so that it can run on weald's own engine."""

from __future__ import annotations

from typing import Any

from weald.estimators.sklearn_private import validate_parameter_constraints
from weald.estimators.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
    SingleTree,
)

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
