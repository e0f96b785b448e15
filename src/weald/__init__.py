"""Fast ensemble learning with scikit-learn's interface."""

from weald.estimators.boosting.classic import GradientBoostingClassifier, GradientBoostingRegressor
from weald.estimators.boosting.histogram import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from weald.estimators.forest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from weald.estimators.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)
from weald.estimators.unsupervised import IsolationForest, RandomTreesEmbedding

__version__ = "0.1.0"
__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRegressor",
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "IsolationForest",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomTreesEmbedding",
]
