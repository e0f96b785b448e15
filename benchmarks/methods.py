"""Each family's ways to predict, for a batch of 10,000 rows or more and row by row."""

import warnings
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB

from benchmarks.case import Case, namesakes
from benchmarks.combiners import in_both
from benchmarks.datasets import diamonds, synthetic
from benchmarks.fitted import Family, batch, case_of, histogram_boosters, row_by_row, staged, table
from benchmarks.forest_options import tree
from benchmarks.odd_tables import head

IN_SWEEP = TIME_ONLY = True
LABELS, FEW_LABELS, FIVE_CLASSES = (
    table(synthetic, 10_000),
    table(synthetic, 1_000),
    table(synthetic, 1_000, 5),
)
PRICES = table(head(diamonds, 5_000))


def own_members(library: Any, task: str) -> list[tuple[str, Any]]:
    return [
        ("tree", getattr(library, f"DecisionTree{task}")(max_depth=8, random_state=0)),
        ("forest", getattr(library, f"RandomForest{task}")(10, random_state=0)),
        ("booster", getattr(library, f"HistGradientBoosting{task}")(max_iter=20, random_state=0)),
    ]


def families(threads: int) -> SimpleNamespace:
    threaded = partial(namesakes, n_jobs=threads)
    foreign = [
        ("line", LogisticRegression()),
        ("bayes", GaussianNB()),
        ("fisher", LinearDiscriminantAnalysis()),
    ]

    def combined(name: str, task: str, **settings: Any) -> dict[str, Any]:
        return in_both(lambda library: getattr(library, name + task)(own_members(library, task), **settings))

    return SimpleNamespace(
        tree=Family("tree", LABELS, tree("DecisionTreeClassifier")),
        regression_tree=Family("regression tree", PRICES, tree("DecisionTreeRegressor")),
        forest=Family("forest", LABELS, threaded("RandomForestClassifier", n_estimators=50)),
        regression_forest=Family(
            "regression forest", PRICES, threaded("ExtraTreesRegressor", n_estimators=50)
        ),
        isolation=Family("isolation forest", LABELS, threaded("IsolationForest")),
        embedding=Family("embedding", LABELS, threaded("RandomTreesEmbedding")),
        histogram=Family("histogram booster", LABELS, histogram_boosters("Classifier", 100, threads)),
        classic=Family("classic booster", FEW_LABELS, namesakes("GradientBoostingClassifier")),
        regression_classic=Family("classic regressor", PRICES, namesakes("GradientBoostingRegressor")),
        adaboost=Family("AdaBoost", FEW_LABELS, namesakes("AdaBoostClassifier")),
        adaboost_five=Family("AdaBoost, 5 classes", FIVE_CLASSES, namesakes("AdaBoostClassifier")),
        adaboost_r2=Family("AdaBoost.R2", PRICES, namesakes("AdaBoostRegressor")),
        bagging=Family("bagged trees", FEW_LABELS, namesakes("BaggingClassifier", n_estimators=30)),
        bagged_lines=Family("bagged lines", PRICES, namesakes("BaggingRegressor", estimator=Ridge())),
        hard_vote=Family("hard vote", FEW_LABELS, combined("Voting", "Classifier")),
        soft_vote=Family("soft vote", FEW_LABELS, combined("Voting", "Classifier", voting="soft")),
        mean_vote=Family("vote of numbers", PRICES, combined("Voting", "Regressor")),
        foreign_vote=Family(
            "vote of scikit-learn's members",
            FEW_LABELS,
            in_both(lambda library: library.VotingClassifier(foreign, voting="soft")),
        ),
        stack=Family("stack", FEW_LABELS, combined("Stacking", "Classifier", cv=2)),
        foreign_stack=Family(
            "stack of scikit-learn's members",
            FEW_LABELS,
            in_both(lambda library: library.StackingClassifier(foreign)),
        ),
    )


def cases(threads: int) -> Iterator[Case]:
    warnings.filterwarnings("ignore", "divide by zero encountered in log")
    the = families(threads)
    labels = [batch("predict"), row_by_row("predict")]
    chances = [batch("predict_proba"), row_by_row("predict_proba")]
    tasks = {
        the.tree: [*labels, batch("predict_proba")],
        the.regression_tree: labels,
        the.forest: [batch("predict"), batch("predict_log_proba"), row_by_row("predict_proba", 10)],
        the.regression_forest: [batch("predict")],
        the.isolation: [batch("score_samples"), row_by_row("predict", 10)],
        the.embedding: [batch("transform"), row_by_row("transform", 10)],
        the.histogram: [*chances, staged("predict_proba")],
        the.classic: [batch("decision_function"), row_by_row("predict_proba"), staged("predict")],
        the.regression_classic: [batch("predict"), staged("predict")],
        the.adaboost: [*labels, staged("predict")],
        the.adaboost_five: [batch("predict_log_proba"), staged("predict_proba")],
        the.adaboost_r2: [*labels, staged("predict")],
        the.bagging: chances,
        the.bagged_lines: labels,
        the.hard_vote: labels,
        the.soft_vote: [*chances, batch("transform")],
        the.mean_vote: [batch("predict")],
        the.foreign_vote: chances,
        the.stack: chances,
        the.foreign_stack: labels,
    }
    return (case_of(family, task) for family, own in tasks.items() for task in own)
