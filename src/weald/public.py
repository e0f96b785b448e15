"""Every name that `weald` offers. Type checkers follow these imports, and `weald` makes each on first use."""

from weald import plot
from weald.compiling import warm_up
from weald.estimators.adaboost.classifier import AdaBoostClassifier
from weald.estimators.adaboost.regressor import AdaBoostRegressor
from weald.estimators.auto.estimator import AutoEnsembleClassifier, AutoEnsembleRegressor
from weald.estimators.boosting.classic import GradientBoostingClassifier, GradientBoostingRegressor
from weald.estimators.boosting.histogram import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from weald.estimators.combining.bagging import BaggingClassifier, BaggingRegressor
from weald.estimators.combining.blending import blend
from weald.estimators.combining.bootstrap_stacking import (
    BootstrapStackingClassifier,
    BootstrapStackingRegressor,
)
from weald.estimators.combining.stacking import StackingClassifier, StackingRegressor
from weald.estimators.combining.voting import VotingClassifier, VotingRegressor
from weald.estimators.forest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from weald.estimators.quantile import ExtraTreesQuantileRegressor, RandomForestQuantileRegressor
from weald.estimators.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from weald.estimators.unsupervised import IsolationForest, RandomTreesEmbedding
from weald.explain.compare import compare
from weald.explain.importances import oob_permutation_importance
from weald.explain.majority import majority_accuracy
from weald.explain.page.report import report
from weald.explain.plots.tree import plot_tree
from weald.explain.rules.graphviz import export_graphviz
from weald.explain.rules.text import export_text
from weald.explain.shapley.models import shap_values
from weald.export.errors import LibraryVersionWarning, ModelFileError, UntrustedTypesError
from weald.export.file import load, load_notes, save
from weald.export.onnx import to_onnx

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "AutoEnsembleClassifier",
    "AutoEnsembleRegressor",
    "BaggingClassifier",
    "BaggingRegressor",
    "BootstrapStackingClassifier",
    "BootstrapStackingRegressor",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesQuantileRegressor",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "IsolationForest",
    "LibraryVersionWarning",
    "ModelFileError",
    "RandomForestClassifier",
    "RandomForestQuantileRegressor",
    "RandomForestRegressor",
    "RandomTreesEmbedding",
    "StackingClassifier",
    "StackingRegressor",
    "UntrustedTypesError",
    "VotingClassifier",
    "VotingRegressor",
    "blend",
    "compare",
    "export_graphviz",
    "export_text",
    "load",
    "load_notes",
    "majority_accuracy",
    "oob_permutation_importance",
    "plot",
    "plot_tree",
    "report",
    "save",
    "shap_values",
    "to_onnx",
    "warm_up",
]
