"""Looking inside a fitted model, and storing it."""

import pickle
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import weald
from benchmarks.case import WEALD, Case
from benchmarks.datasets import Split
from benchmarks.fitted import Task, attribute, batch, case_of, row_by_row
from benchmarks.methods import families

IN_SWEEP = TIME_ONLY = True
IMPORTANCES = attribute("feature_importances_")


def members_of(model: Any) -> Any:
    """Classic boosting has rounds by classes."""
    members = getattr(model, "estimators_", [model])
    return members.ravel() if isinstance(members, np.ndarray) else members


def ask_members(model: Any, data: Split) -> None:
    for member in members_of(model):
        member.predict(data.X_test[:1_000])


def read_trees(model: Any, data: Split) -> None:
    for tree in (member.tree_ for member in members_of(model)):
        _ = tree.children_left, tree.children_right, tree.feature, tree.threshold, tree.value, tree.impurity


def through_a_pickle(model: Any, data: Split) -> None:
    with tempfile.TemporaryFile() as file:
        pickle.dump(model, file, protocol=5)
        file.seek(0)
        pickle.load(file)


def through_a_file(model: Any, data: Split) -> None:
    with tempfile.TemporaryDirectory() as folder:
        weald.save(model, Path(folder, "model.weald"))
        weald.load(Path(folder, "model.weald"))


MEMBERS = Task("each member's predict, 1,000 rows", ask_members)
ARRAYS = Task("six arrays of each tree_", read_trees)
DEPTHS = Task("each get_depth", lambda model, data: [member.get_depth() for member in members_of(model)])
PICKLE = Task("pickle and unpickle", through_a_pickle)
FILE = Task("save and load, against a pickle", through_a_pickle, {WEALD: through_a_file})


def cases(threads: int) -> Iterator[Case]:
    the = families(threads)
    gains = attribute("feature_importances_", **{"scikit-learn": None})
    tasks = {
        the.tree: [
            batch("apply"),
            batch("decision_path"),
            row_by_row("apply"),
            row_by_row("decision_path"),
            IMPORTANCES,
            ARRAYS,
            PICKLE,
        ],
        the.forest: [
            batch("apply"),
            batch("decision_path"),
            row_by_row("decision_path", 10),
            IMPORTANCES,
            attribute("estimators_samples_"),
            MEMBERS,
            ARRAYS,
            DEPTHS,
            PICKLE,
            FILE,
        ],
        the.regression_forest: [IMPORTANCES, PICKLE, FILE],
        the.isolation: [attribute("estimators_samples_"), MEMBERS, PICKLE],
        the.histogram: [gains, PICKLE, FILE],
        the.classic: [batch("apply"), IMPORTANCES, MEMBERS, PICKLE],
        the.adaboost: [IMPORTANCES, MEMBERS, FILE],
        the.bagging: [attribute("estimators_samples_"), MEMBERS],
        the.stack: [PICKLE, FILE],
    }
    return (case_of(family, task) for family, own in tasks.items() for task in own)
