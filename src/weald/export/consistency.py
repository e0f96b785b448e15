"""Whether an estimator's fitted attributes agree with each other, as its methods and kernels assume."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from weald.data.schema import Schema
from weald.data.table import MAX_COLUMNS, MAX_ROWS
from weald.estimators.adaboost.base import AdaBoost
from weald.estimators.boosting.base import Boosting
from weald.estimators.tree import SingleTree
from weald.export.blends import check_blend
from weald.export.layouts import Layout
from weald.grow.bags import MAX_DRAWS, BagPlan, MemberBags
from weald.model.check import check_distributions, check_schema, check_trees, is_array, is_count, require
from weald.model.nodes import FLAG_BITS, LEAF
from weald.model.trees import Trees

State = dict[str, Any]
Test = Callable[[Any], Any]


def _is(kind: Any) -> Test:
    return lambda value: isinstance(value, kind)


def _list_of(test: Test) -> Test:
    return lambda value: isinstance(value, list) and value and all(map(test, value))


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "fit")


def _is_floats(value: Any) -> bool:
    return is_array(value, np.float64, None)


def _is_positions(value: Any) -> bool:
    return is_array(value, "iu", None) and (value >= 0).all()


def _is_labels(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1 and 0 < len(set(value.tolist())) == len(value)


def _count_from(lowest: int, highest: int = 2**63 - 1) -> Test:
    return lambda value: is_count(value, lowest, highest)


_KINDS: dict[str, Test] = {
    "schema_": _is(Schema),
    "model_": _is(Trees),
    "bags_": _is(MemberBags),
    "classes_": lambda value: _is_labels(value) or _list_of(_is_labels)(value),
    "n_features_in_": _count_from(0, MAX_COLUMNS),
    "feature_names_in_": lambda value: is_array(value, "O", None),
    "algorithm_": lambda value: value in ("SAMME", "SAMME.R"),
    "combine_": lambda value: value in ("mean", "majority", "oob_weighted"),
    "init_": lambda value: _is_estimator(value) or value == "zero",
    "member_names_": _list_of(_is(str)),
    "member_widths_": _list_of(_count_from(1)),
    "stack_method_": _list_of(lambda value: value in ("predict", "predict_proba", "decision_function")),
    "estimators_features_": _list_of(_is_positions),
    "seed_": _count_from(0),
    "seeds_": lambda value: is_array(value, np.int64, None),
    "member_rows_": _is_positions,
    **dict.fromkeys(["max_features_", "max_samples_", "n_outputs_"], _count_from(1)),
    **dict.fromkeys(["estimator_", "final_estimator_", "bagging_"], _is_estimator),
    **dict.fromkeys(["estimators_", "members_"], _list_of(_is_estimator)),
    **dict.fromkeys(["init_is_constant_", "do_early_stopping_", "passes_frame_"], _is(bool | np.bool_)),
    **dict.fromkeys(["learned_weights_", "estimator_weights_", "estimator_errors_"], _is_floats),
    **dict.fromkeys(
        ["train_score_", "validation_score_", "oob_scores_", "oob_improvement_"], _is(np.ndarray)
    ),
    **dict.fromkeys(["oob_decision_function_", "oob_prediction_", "oof_predictions_"], _is(np.ndarray)),
    "offset_": _is(Real),
}


def check_estimator(estimator: Any, layout: Layout) -> None:
    state = {name: value for name, value in vars(estimator).items() if name in layout.attributes}
    if not state:
        return
    forms = [set(form.split()) for form in layout.either if not state.keys().isdisjoint(form.split())]
    require(len(forms) == min(len(layout.either), 1), "it has no members, or members in two forms")
    absent = set(layout.always.split()).union(*forms) - state.keys()
    require(not absent, f"it lacks {', '.join(sorted(absent))}")
    for name in sorted(state.keys() & _KINDS.keys()):
        require(_KINDS[name](state[name]), f"its {name} is malformed")
    if "bags_" in state:
        _check_bags(state["bags_"])
    if "model_" in state:
        check_schema(state["schema_"])
        check_trees(state["model_"], state["schema_"])
        _check_scores(estimator, state["model_"], state.get("classes_"))
    if "leaf_targets_" in state:
        check_distributions(estimator._distributions(), state["model_"])
        _check_levels(state["levels_"], state["model_"].n_slots)
    if "fold_bags_" in state:
        check_blend(state)
    _check_members(estimator, state)
    _check_columns(state)


def check_line(state: State) -> None:
    """The fitted attributes of a linear model of scikit-learn's."""
    *outputs, n_columns = state["coef_"].shape
    require(n_columns == state["n_features_in_"], "a linear model lacks a slope for each column")
    if (classes := state.get("classes_")) is not None:
        require(
            _is_labels(classes) and len(classes) > 1 and outputs == [len(classes) if len(classes) > 2 else 1],
            "a linear model lacks slopes for each class",
        )


def _check_scores(estimator: Any, model: Trees, classes: Any) -> None:
    """The trees give what this kind of estimator reads from them, and what a warm start adds to."""
    outputs = classes if isinstance(classes, list) else [classes]
    widths = (1,) * len(model.output_widths) if classes is None else tuple(map(len, outputs))
    rules, links = ["mean", "vote"][: 1 + is_classifier(estimator)], ["identity"]
    if isinstance(estimator, Boosting):
        rules, widths = ["sum"], (widths[0] if widths[0] > 2 else 1,)
        links = ["softmax"] if widths[0] > 1 else ["logistic", "double_logistic"]
        links = ["identity", "exp"] if classes is None else links
        require(len(model) % model.n_slots == 0, "its last round lacks trees")
        require(not len(model.arrays.entry_slots), "a leaf of its trees has several values")
    elif isinstance(estimator, AdaBoost):
        rules = [estimator._combine]
    require(model.output_widths == widths, "its trees do not have a slot for each class or output")
    require(model.combine in rules, f"its trees are combined by {model.combine!r}")
    require(model.link in links, f"its trees have the link {model.link!r}")


def _check_levels(levels: Any, n_outputs: int) -> None:
    require(
        is_array(levels, np.float64, n_outputs, None)
        and levels.shape[1] > 1
        and (np.diff(levels, prepend=0, append=1) >= -1e-9).all(),
        "its levels_ do not rise from 0 to 1 for each output",
    )


def _check_members(estimator: Any, state: State) -> None:
    """Whatever has an entry for each member has equally many."""
    listed = (
        "model_ members_ estimators_ member_names_ learned_weights_ seeds_ estimators_features_ "
        "estimator_weights_ stack_method_ member_widths_ bagging_ fold_bags_"
    )
    counts = {name: len(state[name]) for name in listed.split() if name in state}
    if "bags_" in state:
        counts["bags_"] = len(state["bags_"].seeds)
    if isinstance(estimator, AdaBoost):
        counts["estimator_weights_"] = len(estimator._says())
    if isinstance(estimator, SingleTree):
        counts["a tree"] = 1
    require(len(set(counts.values())) == 1, f"its members are counted differently: {counts}")
    if "model_" in state and "estimator_" in state:
        require(isinstance(state["estimator_"], SingleTree), "its estimator_ is not a tree")


def _check_columns(state: State) -> None:
    n_columns = state["schema_"].n_columns if "schema_" in state else state.get("n_features_in_", 0)
    require(state.get("n_features_in_", n_columns) == n_columns, "n_features_in_ differs from the schema")
    if "feature_names_in_" in state:
        require(len(state["feature_names_in_"]) == n_columns, "it does not have a name for each column")
    for index, columns in enumerate(state.get("estimators_features_", ())):
        require((columns < n_columns).all(), f"member {index} drew a column that there is not")
        if "model_" in state and len(np.unique(columns)) < n_columns:
            tags = state["model_"].part(index, index + 1).arrays.nodes["tag"]
            used = tags[tags & LEAF == 0] >> FLAG_BITS
            require(
                len(columns) and np.isin(used, columns).all(), f"tree {index} uses a column it did not draw"
            )


def _check_bags(bags: MemberBags) -> None:
    require(isinstance(bags.stages, tuple) and bags.stages, "it has no bags")
    for plan, seeds in bags.stages:
        require(isinstance(plan, BagPlan) and is_array(seeds, np.int64, None), "a bag lacks a plan or a seed")
        require(
            is_count(plan.n_rows, 1, MAX_ROWS) and is_count(plan.n_draws, 1, MAX_DRAWS),
            "a bag has no rows to draw, or too many",
        )
        require(isinstance(plan.replace, bool | np.bool_), "a bag does not say how it is drawn")
        require(plan.strata is None or plan.groups is None, "a bag is drawn both by class and by group")
        chances = plan.chances
        require(
            chances is None
            or (
                is_array(chances, np.float64, plan.n_rows)
                and chances.min() >= 0
                and 0 < chances.max() < np.inf
            ),
            "a bag does not give each row a chance",
        )
        for codes in (plan.strata, plan.groups):
            require(
                codes is None
                or (is_array(codes, "i", plan.n_rows) and codes.min() >= 0 and codes.max() < MAX_ROWS),
                "a bag does not give each row a class or a group",
            )
