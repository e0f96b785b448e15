"""scikit-learn's inspection tools work on every model, on frames with categories too."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from model_zoo import RECIPES, examples, fitted
from sklearn.base import clone, is_classifier
from sklearn.inspection import (
    DecisionBoundaryDisplay,
    PartialDependenceDisplay,
    partial_dependence,
    permutation_importance,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*OOB scores")
# scikit-learn's tools refuse classifiers of several outputs, and models that predict nothing.
NAMES = [name for name in RECIPES if name not in ("tree_classifier", "isolation_forest", "embedding")]
ONE_OUTPUT = [name for name in NAMES if not RECIPES[name][1].endswith("s")]


def with_one_answer(name):
    if name == "quantile_forest":
        return clone(fitted(name)).set_params(default_quantiles=0.5).fit(*examples(RECIPES[name][1]))
    return fitted(name)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "hard_vote"])
def test_partial_dependence_is_the_mean_answer_with_the_column_set(name):
    model, (X, _) = with_one_answer(name), examples(RECIPES[name][1], 40, seed=1)
    for column in ["size", "색"] if hasattr(X, "columns") else [0]:
        categories = ["색"] if column == "색" else None
        values = None if categories else {column: [1.0, 8.0]}
        found = partial_dependence(model, X, [column], categorical_features=categories, custom_values=values)
        for place, value in enumerate(found["grid_values"][0]):
            changed = X.copy()
            changed[column if hasattr(X, "columns") else (..., column)] = value
            answers = model.predict_proba(changed) if is_classifier(model) else model.predict(changed)
            means = np.atleast_1d(answers.mean(axis=0))
            np.testing.assert_allclose(found["average"][:, place], means[-len(found["average"]) :])


def test_partial_dependence_is_drawn_for_numbers_and_categories():
    X = examples("frame number")[0].dropna()
    display = PartialDependenceDisplay.from_estimator(
        fitted("histogram_regressor"),
        X,
        ["size", "색"],
        categorical_features=["색"],
        grid_resolution=5,
        ax=Figure().subplots(1, 2),
    )
    assert [label.get_text() for label in display.axes_[1].get_xticklabels()] == ["blue", "green", "red"]


@pytest.mark.parametrize("name", [*NAMES, "tree_classifier"])
def test_permutation_importance_finds_a_column_that_matters(name):
    X, y = examples(RECIPES[name][1])
    scoring = (lambda model, X, y: np.mean(model.predict(X) == y)) if name == "tree_classifier" else None
    found = permutation_importance(with_one_answer(name), X, y, scoring=scoring, n_repeats=2, random_state=0)
    assert found.importances.shape == (X.shape[1], 2) and found.importances_mean.max() > 0


@pytest.mark.parametrize("name", [*ONE_OUTPUT, "isolation_forest"])
def test_decision_boundaries_show_what_the_model_predicts(name):
    X, y = examples(RECIPES[name][1])
    X = X[["size", "age"]].fillna(0) if hasattr(X, "columns") else X
    model = clone(with_one_answer(name))
    model.set_params(**{"max_features": 1} if name == "bagging_classifier" else {}).fit(X, y)
    display = DecisionBoundaryDisplay.from_estimator(
        model, X, grid_resolution=6, response_method="predict", ax=Figure().subplots()
    )
    grid = np.column_stack([display.xx0.ravel(), display.xx1.ravel()])
    expected = model.predict(type(X)(grid, columns=X.columns) if hasattr(X, "columns") else grid)
    expected = np.searchsorted(model.classes_, expected) if is_classifier(model) else expected
    np.testing.assert_array_equal(display.response.ravel(), expected)
    by_default = DecisionBoundaryDisplay.from_estimator(model, X, grid_resolution=6, ax=display.ax_)
    assert np.isfinite(by_default.response).all()
