"""The methods of fitted models, on tables and ensembles of unusual shape."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from benchmarks.case import Case, namesakes
from benchmarks.datasets import Split
from benchmarks.fitted import Family, batch, case_of, histogram_boosters, row_by_row, staged, table
from benchmarks.forest_options import tree
from benchmarks.inspection import DEPTHS, FILE, IMPORTANCES, PICKLE
from benchmarks.odd_tables import diamond_sizes, made_up, word_counts

IN_SWEEP = TIME_ONLY = True


def asking(n_asked: int, n_rows: int, n_columns: int, n_classes: int = 2) -> Split:
    """A made-up table with this many test rows."""
    X = np.random.default_rng(1).standard_normal((n_asked, n_columns))
    return made_up(n_rows, n_columns, n_classes)._replace(X_test=X, y_test=np.zeros(n_asked))


def word_matrix() -> Split:
    """LightGBM would copy a sparse array into a sparse matrix."""
    data = word_counts()
    return data._replace(X_train=sparse.csr_matrix(data.X_train), X_test=sparse.csr_matrix(data.X_test))


def with_three_labels() -> Split:
    data = made_up(5_000, 20, 8)
    return data._replace(y_train=data.y_train[:, None] >> np.arange(3) & 1)


def cases(threads: int) -> Iterator[Case]:
    def forest(n_trees: int, task: str = "Classifier") -> dict:
        return namesakes(f"RandomForest{task}", n_estimators=n_trees, n_jobs=threads)

    def booster(rounds: int, *, takes_sparse: bool = False) -> dict:
        builders = histogram_boosters("Classifier", rounds, threads)
        return {name: build for name, build in builders.items() if not takes_sparse or name != "scikit-learn"}

    lone, classic = partial(tree, "DecisionTreeClassifier"), partial(namesakes, "GradientBoostingClassifier")
    short, long = table(asking, 100, 100, 10), table(asking, 5_000_000, 5_000, 8)
    wide, words, classes = table(made_up, 200, 20_000), table(word_matrix), table(made_up, 4_000, 10, 200)
    small = table(asking, 1_000, 300, 10)
    predict, chances, one_row = batch("predict"), batch("predict_proba"), row_by_row("predict", 10)
    tasks = {
        Family("100 rows, tree", short, lone()): [predict, batch("decision_path")],
        Family("100 rows, forest", short, forest(100)): [chances],
        Family("100 rows, histogram booster", short, booster(100)): [chances],
        Family("100 rows, classic booster", short, classic()): [chances, staged("predict_proba")],
        Family("5,000,000 rows, tree", long, lone()): [predict, batch("apply")],
        Family("5,000,000 rows, stump", long, lone(max_depth=1)): [chances],
        Family("5,000,000 rows, 4 trees", long, forest(4)): [chances],
        Family("5,000,000 rows, 5 rounds", long, booster(5)): [predict],
        Family("20,000 columns, tree", wide, lone(max_features=500)): [predict, one_row],
        Family("20,000 columns, forest", wide, forest(100)): [chances, IMPORTANCES],
        Family("20,000 columns, 3 rounds", wide, booster(3)): [chances, one_row],
        Family("sparse words, tree", words, lone()): [predict, one_row],
        Family("sparse words, forest", words, forest(20)): [chances, one_row, batch("apply")],
        Family("sparse words, 30 rounds", words, booster(30, takes_sparse=True)): [chances, one_row],
        Family("sparse words, classic booster", words, classic(n_estimators=5)): [chances, staged("predict")],
        Family("200 classes, tree", classes, lone()): [predict, chances, IMPORTANCES],
        Family("200 classes, forest", classes, forest(10)): [chances, IMPORTANCES],
        Family("200 classes, 2 rounds", classes, booster(2)): [chances, one_row],
        Family("three outputs, forest", table(diamond_sizes), forest(10, "Regressor")): [predict],
        Family("three labels, forest", table(with_three_labels), forest(10)): [predict],
        Family("5,000 trees, forest", small, forest(5_000)): [chances, IMPORTANCES, DEPTHS, PICKLE, FILE],
        Family("5,000 rounds, classic booster", small, classic(n_estimators=5_000, max_features=2)): [
            chances,
            one_row,
            staged("predict"),
        ],
    }
    return (case_of(family, task) for family, own in tasks.items() for task in own)
