"""Forests and trees away from their defaults, on modest tables. Forests have 30 trees unless stated."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

from benchmarks.case import SKLEARN, WEALD, Builder, Case, fit, lazy, namesakes
from benchmarks.datasets import Split, diamonds, fashion_mnist, flights, hold_out, synthetic
from benchmarks.odd_tables import diamond_sizes, head, made_up, with_gaps, word_counts

IN_SWEEP = True


def several_labels() -> Split:
    """Ten labels, each true of about a third of the rows."""
    data = synthetic(8_000)
    return hold_out(data.X_train[:, 10:], (data.X_train[:, :10] > 1).astype(np.int64))


def fifty_outputs() -> Split:
    data = made_up(5_000, 10, n_classes=0)
    noise = np.random.default_rng(0).standard_normal((len(data.y_train), 50))
    return hold_out(data.X_train, data.y_train[:, None] + noise)


def word_totals() -> Split:
    data = word_counts(2_000, 5_000)
    return data._replace(y_train=data.y_train.astype(np.float64), y_test=data.y_test.astype(np.float64))


def with_outliers() -> Split:
    """One row in fifty is spread half as wide again, and labelled 1."""
    X = synthetic(100_000).X_train
    is_outlier = np.arange(len(X)) % 50 == 0
    X[is_outlier] *= 1.5
    return hold_out(X, is_outlier)


def fit_weighted(model: Any, data: Split) -> None:
    weights = np.random.default_rng(0).lognormal(size=len(data.y_train))
    model.fit(data.X_train, data.y_train, sample_weight=weights)


def fit_in_three_steps(model: Any, data: Split) -> None:
    for n_trees in (10, 20, 30):
        fit(model.set_params(n_estimators=n_trees), data)


def find_pruning_path(model: Any, data: Split) -> None:
    model.cost_complexity_pruning_path(data.X_train, data.y_train)


def fit_unlabelled(model: Any, data: Split) -> None:
    model.fit(data.X_train)


def share_of_right_labels(model: Any, data: Split) -> str:
    return f"{np.mean(model.predict(data.X_test) == data.y_test):.2%}"


def no_quality(model: Any, data: Split) -> str:
    return ""


def outlier_auc(model: Any, data: Split) -> str:
    return f"AUC {roc_auc_score(data.y_test, -model.score_samples(data.X_test)):.3f}"


def leaf_count(model: Any, data: Split) -> str:
    return f"{model.transform(data.X_test).shape[1]:,} leaves"


def tree(name: str, **settings: Any) -> dict[str, Builder]:
    modules = {WEALD: "weald", SKLEARN: "sklearn.tree"}
    return {library: lazy(module, name, random_state=0, **settings) for library, module in modules.items()}


def encoding_for_sklearn(builders: dict[str, Builder]) -> dict[str, Builder]:
    """scikit-learn's forest gets category codes from a pipeline; weald takes the frame as it is."""
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    categories = make_column_selector(dtype_include="category")
    codes = make_column_transformer((encoder, categories), remainder="passthrough")
    return builders | {SKLEARN: lambda: make_pipeline(codes, builders[SKLEARN]())}


def cases(threads: int) -> Iterator[Case]:
    forest = partial(namesakes, n_estimators=30, n_jobs=threads)
    classifier = partial(forest, "RandomForestClassifier")
    regressor = partial(forest, "RandomForestRegressor")
    numbers, delays, prices = partial(synthetic, 10_000), head(flights, 40_000), head(diamonds, 15_000)

    yield Case("entropy", numbers, classifier(criterion="entropy"))
    yield Case("poisson", prices, regressor(criterion="poisson"))
    yield Case("absolute_error", head(diamonds, 5_000), regressor(criterion="absolute_error"))
    extra_medians = forest("ExtraTreesRegressor", criterion="absolute_error")
    yield Case("absolute_error, extra trees", head(diamonds, 5_000), extra_medians)
    yield Case("entropy, extra trees", numbers, forest("ExtraTreesClassifier", criterion="entropy"))
    yield Case("sample weights", delays, classifier(), fit_weighted)
    yield Case("sample weights, extra trees", delays, forest("ExtraTreesClassifier"), fit_weighted)
    yield Case("class_weight", delays, classifier(class_weight="balanced"))
    yield Case("class_weight for each bag", delays, classifier(class_weight="balanced_subsample"))
    yield Case("missing values", with_gaps, classifier())
    yield Case("missing values, extra trees", with_gaps, forest("ExtraTreesClassifier"))
    for name, load, builders in (
        ("flights", flights, classifier()),
        ("diamonds", diamonds, regressor()),
        ("diamonds, extra trees", diamonds, forest("ExtraTreesRegressor")),
    ):
        frame = head(partial(load, as_frame=True), 20_000)
        yield Case(f"frame with categories, {name}", frame, encoding_for_sklearn(builders))
    yield Case("sparse word counts", word_counts, classifier())
    yield Case("sparse word counts, extra trees", word_counts, forest("ExtraTreesClassifier"))
    yield Case("sparse word counts, a number", word_totals, regressor(n_estimators=10))
    yield Case("multi-label", several_labels, classifier(), quality=share_of_right_labels)
    yield Case("multi-output", diamond_sizes, regressor())
    yield Case("50 outputs", fifty_outputs, regressor(n_estimators=10))
    yield Case("50 outputs, extra trees", fifty_outputs, forest("ExtraTreesRegressor", n_estimators=10))
    yield Case("max_leaf_nodes=64", numbers, classifier(max_leaf_nodes=64))
    yield Case("min_samples_leaf=20", delays, classifier(min_samples_leaf=20))
    yield Case("max_depth=6", numbers, classifier(max_depth=6))
    yield Case("ccp_alpha", numbers, classifier(ccp_alpha=1e-3))
    yield Case("monotonic in carat", prices, regressor(monotonic_cst=[1] + [0] * 8))
    yield Case("oob_score", delays, classifier(oob_score=True))
    yield Case("max_samples=0.05", flights, classifier(max_samples=0.05))
    yield Case("warm start", delays, classifier(warm_start=True), fit_in_three_steps)
    yield Case("100 classes", partial(synthetic, 5_000, n_classes=100), classifier())
    yield Case("3,000 rows, 100 trees", partial(synthetic, 3_000), classifier(n_estimators=100))

    yield Case("one tree, classifier", numbers, tree("DecisionTreeClassifier"))
    yield Case("one tree, regressor", diamonds, tree("DecisionTreeRegressor"))
    yield Case("one extra tree", flights, tree("ExtraTreeClassifier"))
    yield Case("one stump", flights, tree("DecisionTreeClassifier", max_depth=1))
    yield Case("one tree, sparse", word_counts, tree("DecisionTreeClassifier"))
    yield Case("pruning path", prices, tree("DecisionTreeRegressor"), find_pruning_path, no_quality)
    cheap = tree("DecisionTreeClassifier", splitter="random", max_features="sqrt", max_depth=8)
    yield Case("one cheap tree, Fashion-MNIST", fashion_mnist, cheap)

    isolation = forest("IsolationForest", n_estimators=100)
    yield Case("IsolationForest, 100 trees", with_outliers, isolation, fit_unlabelled, outlier_auc)
    yield Case("RandomTreesEmbedding", delays, forest("RandomTreesEmbedding"), fit_unlabelled, leaf_count)
