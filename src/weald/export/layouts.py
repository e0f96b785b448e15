"""What the file holds of each class, and under which name.

Files outlive releases. Whoever changes a name here, or what it stands for, adds to `UPGRADES`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn import model_selection
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV

from weald.estimators import forest, quantile, tree, unsupervised
from weald.estimators.adaboost.classifier import AdaBoostClassifier
from weald.estimators.adaboost.regressor import AdaBoostRegressor
from weald.estimators.auto.estimator import AutoEnsembleClassifier, AutoEnsembleRegressor
from weald.estimators.boosting import classic, histogram
from weald.estimators.combining import bagging, bootstrap_stacking, stacking, voting
from weald.export.container import Document, Tensors

UPGRADES: list[Callable[[Document, Tensors], None]] = []
"""The first rewrites a file of version 1, in memory, as one of version 2; the next makes that 3, and so on."""


def current_version() -> int:
    return len(UPGRADES) + 1


class Layout(NamedTuple):
    """Fitted attributes, in words apart: those of every fit, those of some, and sets of which a fit has one."""

    cls: type
    always: str
    sometimes: str = ""
    either: tuple[str, ...] = ()

    @property
    def attributes(self) -> set[str]:
        return set(" ".join([self.always, self.sometimes, *self.either]).split())


_TREES = "schema_ model_"
_TREE = f"{_TREES} max_features_"
_FOREST = f"{_TREES} estimator_ bags_"
_QUANTILES = f"{_FOREST} leaf_targets_ leaf_entries_ leaf_starts_ levels_"
_VOTES = "classes_ estimator_weights_"
_OOB_LABELS, _OOB_NUMBERS = "oob_score_ oob_decision_function_", "oob_score_ oob_prediction_"
_CLASSIC = f"{_TREES} seed_ max_features_ init_ init_is_constant_ train_score_"
_OOB_LOSSES = "oob_score_ oob_scores_ oob_improvement_"
_HISTOGRAM = f"{_TREES} seed_ do_early_stopping_ train_score_ validation_score_"
_COLUMNS = "n_features_in_ feature_names_in_"
_BAGGING, _BAGGED = "estimator_ bags_ estimators_features_", (_TREES, "members_")
_ADABOOST, _BOOSTED = "estimator_ estimator_weights_ estimator_errors_", (f"{_TREES} seeds_", "members_")
_NAMED = "estimators_ member_names_"
_STACK = "final_estimator_ stack_method_ member_widths_ passes_frame_ oof_predictions_"
_AUTO = "schema_ fold_bags_ member_names_ weights_ standings_ oof_predictions_ oof_score_ stop_reason_"

ESTIMATORS = {
    "DecisionTreeClassifier": Layout(tree.DecisionTreeClassifier, f"{_TREE} classes_"),
    "DecisionTreeRegressor": Layout(tree.DecisionTreeRegressor, _TREE),
    "ExtraTreeClassifier": Layout(tree.ExtraTreeClassifier, f"{_TREE} classes_"),
    "ExtraTreeRegressor": Layout(tree.ExtraTreeRegressor, _TREE),
    "RandomForestClassifier": Layout(forest.RandomForestClassifier, f"{_FOREST} {_VOTES}", _OOB_LABELS),
    "RandomForestRegressor": Layout(forest.RandomForestRegressor, _FOREST, _OOB_NUMBERS),
    "ExtraTreesClassifier": Layout(forest.ExtraTreesClassifier, f"{_FOREST} {_VOTES}", _OOB_LABELS),
    "ExtraTreesRegressor": Layout(forest.ExtraTreesRegressor, _FOREST, _OOB_NUMBERS),
    "RandomForestQuantileRegressor": Layout(quantile.RandomForestQuantileRegressor, _QUANTILES, _OOB_NUMBERS),
    "ExtraTreesQuantileRegressor": Layout(quantile.ExtraTreesQuantileRegressor, _QUANTILES, _OOB_NUMBERS),
    "IsolationForest": Layout(
        unsupervised.IsolationForest, f"{_FOREST} estimators_features_ max_samples_ offset_"
    ),
    "RandomTreesEmbedding": Layout(unsupervised.RandomTreesEmbedding, f"{_FOREST} n_outputs_"),
    "GradientBoostingClassifier": Layout(
        classic.GradientBoostingClassifier, f"{_CLASSIC} classes_", _OOB_LOSSES
    ),
    "GradientBoostingRegressor": Layout(classic.GradientBoostingRegressor, _CLASSIC, _OOB_LOSSES),
    "HistGradientBoostingClassifier": Layout(
        histogram.HistGradientBoostingClassifier, f"{_HISTOGRAM} classes_"
    ),
    "HistGradientBoostingRegressor": Layout(histogram.HistGradientBoostingRegressor, _HISTOGRAM),
    "AdaBoostClassifier": Layout(AdaBoostClassifier, f"{_ADABOOST} classes_ algorithm_", _COLUMNS, _BOOSTED),
    "AdaBoostRegressor": Layout(AdaBoostRegressor, _ADABOOST, _COLUMNS, _BOOSTED),
    "BaggingClassifier": Layout(
        bagging.BaggingClassifier, f"{_BAGGING} {_VOTES} combine_", f"{_COLUMNS} {_OOB_LABELS}", _BAGGED
    ),
    "BaggingRegressor": Layout(bagging.BaggingRegressor, _BAGGING, f"{_COLUMNS} {_OOB_NUMBERS}", _BAGGED),
    "VotingClassifier": Layout(voting.VotingClassifier, f"{_NAMED} classes_", f"{_COLUMNS} learned_weights_"),
    "VotingRegressor": Layout(voting.VotingRegressor, _NAMED, f"{_COLUMNS} learned_weights_"),
    "StackingClassifier": Layout(stacking.StackingClassifier, f"{_NAMED} {_STACK} classes_", _COLUMNS),
    "StackingRegressor": Layout(stacking.StackingRegressor, f"{_NAMED} {_STACK}", _COLUMNS),
    "BootstrapStackingClassifier": Layout(
        bootstrap_stacking.BootstrapStackingClassifier, f"{_STACK} bagging_ member_rows_ classes_", _COLUMNS
    ),
    "BootstrapStackingRegressor": Layout(
        bootstrap_stacking.BootstrapStackingRegressor, f"{_STACK} bagging_ member_rows_", _COLUMNS
    ),
    "AutoEnsembleClassifier": Layout(AutoEnsembleClassifier, f"{_AUTO} classes_"),
    "AutoEnsembleRegressor": Layout(AutoEnsembleRegressor, _AUTO),
}


class Borrowed(NamedTuple):
    """An estimator of scikit-learn's that weald fits unasked, and so must keep loading under any version.

    It is stored as its public attributes. One with others, or with other `parameters` set, goes through skops.
    """

    cls: type
    parameters: str
    attributes: str
    derived: str = ""
    """Attributes that depend on the parameters alone. A fit on one row brings them back."""


BORROWED = {
    "LogisticRegression": Borrowed(
        LogisticRegression, "max_iter random_state", f"{_COLUMNS} classes_ coef_ intercept_ n_iter_ solver_"
    ),
    "RidgeCV": Borrowed(RidgeCV, "alphas", f"{_COLUMNS} coef_ intercept_ alpha_ best_score_"),
    "DummyClassifier": Borrowed(
        DummyClassifier,
        "",
        "n_features_in_ n_outputs_ classes_ n_classes_ class_prior_ sparse_output_",
        derived="_strategy",
    ),
    "DummyRegressor": Borrowed(DummyRegressor, "strategy quantile", "n_features_in_ n_outputs_ constant_"),
}

_SPLITTER_NAMES = """
    KFold GroupKFold StratifiedKFold StratifiedGroupKFold RepeatedKFold RepeatedStratifiedKFold
    ShuffleSplit GroupShuffleSplit StratifiedShuffleSplit PredefinedSplit TimeSeriesSplit
    LeaveOneOut LeavePOut LeaveOneGroupOut LeavePGroupsOut
"""
SPLITTERS = {name: getattr(model_selection, name) for name in _SPLITTER_NAMES.split()}
"""These are stored as their constructors' arguments."""


def nearest_layout(estimator: Any) -> str | None:
    """The name of its class, or of the nearest that it inherits from, if that is one of weald's."""
    names = {layout.cls: name for name, layout in ESTIMATORS.items()}
    return next((names[cls] for cls in type(estimator).__mro__ if cls in names), None)
