"""`weald.plot` draws the right numbers under the right names."""

import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from model_zoo import examples, fitted
from scipy import sparse
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import weald

pytestmark = pytest.mark.filterwarnings("ignore:.*OOB scores", "ignore:Glyph")
matplotlib.use("agg")


@pytest.fixture
def ax():
    return Figure().subplots()


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (weald.RandomForestClassifier(), "frame label"),
        (weald.BaggingClassifier(combine="majority", max_features=2), "frame label"),
        (weald.BaggingRegressor(Ridge()), "matrix number"),
        (weald.ExtraTreesRegressor(), "frame numbers"),
        (weald.GradientBoostingClassifier(), "frame flag"),
        (weald.AdaBoostRegressor(), "frame number"),
    ],
)
def test_each_point_of_the_curve_is_a_smaller_ensemble(model, kind, ax):
    def of_size(count):
        return clone(model).set_params(n_estimators=count, random_state=0).fit(*examples(kind))

    X, y = examples(kind, seed=1)
    assert weald.plot.error_curve(of_size(5), X, y, ax=ax) is ax
    for count, error in ax.lines[0].get_xydata()[[0, 2, 4]]:
        said = of_size(int(count)).predict(X)
        assert error == pytest.approx(
            np.sqrt(np.mean((said - y) ** 2)) if "number" in kind else np.mean(said != y)
        )


@pytest.mark.parametrize("name", ["soft_vote", "histogram_binary", "extra_trees_classifier"])
def test_the_curve_ends_at_the_models_score(name, ax):
    X, y = examples("frame flag", seed=1)
    weald.plot.error_curve(fitted(name), X, y, "neg_log_loss", ax=ax)
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(-log_loss(y, fitted(name).predict_proba(X)))
    assert ax.get_ylabel() == "neg_log_loss"


@pytest.mark.parametrize("base", [None, Ridge()])
def test_the_out_of_bag_curve_ends_at_the_out_of_bag_error(base, ax):
    X, y = examples("matrix number")
    model = weald.BaggingRegressor(base, 30, oob_score=True, random_state=0).fit(X, y)
    weald.plot.error_curve(model, X, y, out_of_bag=True, label="_out of bag", ax=ax)
    weald.plot.error_curve(model, X, y, label="seen", ax=ax)
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(root_mean_squared_error(y, model.oob_prediction_))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_out of bag", "seen"]
    assert ax.lines[0].get_color() != ax.lines[1].get_color()


def test_members_are_ranked_below_the_ensemble(ax):
    X, y = examples("frame label", seed=1)
    forest = weald.RandomForestClassifier(9, random_state=0).fit(*examples("frame label"))
    comparison = weald.compare(forest, X, y)
    weald.plot.members(forest, X, y, top=2, ax=ax)
    assert (
        row_names(ax)[:2] == ["ensemble", comparison.best_member.name] and row_names(ax)[3] == "the other 7"
    )
    scores = [bar[0].get_xdata()[0] for bar in ax.containers]
    assert scores[:2] == [forest.score(X, y), comparison.best_member.score]
    assert len(weald.plot.members(comparison, ax=Figure().subplots()).containers) == 10


@pytest.mark.parametrize("as_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_boundaries_hold_the_other_columns_at_typical_cells(as_table):
    X, y = examples("frame label", 151)
    X = X.assign(색=X["색"].astype(str)).drop(columns="town").fillna(3)
    X = X.set_index(X.index[::-1] * 2)
    table = X if as_table is pd.DataFrame else as_table(X.to_dict("list"))
    forest = weald.RandomForestClassifier(5, random_state=0).fit(table, y)
    axes = weald.plot.boundaries(
        forest, table, y, features=("age", 0), n_members=2, resolution=9, ax=Figure().subplots(1, 3)
    )
    assert [panel.get_title() for panel in axes] == ["member 0", "member 1", "ensemble"]
    left, right, bottom, top = axes[0].images[0].get_extent()
    age, size = np.meshgrid(np.linspace(left, right, 9), np.linspace(bottom, top, 9))
    grid = pd.DataFrame({"size": size.ravel(), "age": age.ravel(), "색": X["색"].mode()[0]})
    for panel, model in zip(axes, [*forest[:2], forest], strict=True):
        np.testing.assert_array_equal(
            forest.classes_[panel.images[0].get_array().ravel()], model.predict(grid)
        )


def test_importances_of_a_model_a_result_or_numbers():
    model, (X, y) = fitted("histogram_regressor"), examples("frame number")
    result = permutation_importance(model, X, y, n_repeats=2, random_state=0)
    for source, names, sizes in (
        (model, None, model.feature_importances_),
        (result, X.columns, result.importances_mean),
        ([1, 4, 2, 3], X.columns, np.array([1, 4, 2, 3])),
    ):
        ax, order = (
            weald.plot.importances(source, names, top=3, ax=Figure().subplots()),
            np.argsort(-sizes)[:3],
        )
        assert row_names(ax) == list(X.columns[order])
        assert [bar.get_width() for bar in ax.patches] == list(sizes[order])


def test_the_shap_summary_has_a_dot_for_each_row_and_column(ax):
    model, X = fitted("histogram_binary"), examples("frame flag", 50)[0]
    values = weald.shap_values(model, X).values
    dots = weald.plot.shap_summary(model, X, ax=ax).collections[0]
    columns = [X.columns.get_loc(name) for name in row_names(ax)]
    np.testing.assert_array_equal(dots.get_offsets()[:, 0], values[:, columns].T.ravel())
    heights = dict(zip(row_names(ax), np.ma.filled(dots.get_array(), np.nan).reshape(4, 50), strict=True))
    assert np.isnan(heights["town"]).all() and (np.isnan(heights["size"]) == X["size"].isna()).all()
    assert np.nanargmax(heights["size"]) == X["size"].argmax()


def test_the_shap_summary_of_several_classes(ax):
    X = examples("frame label", 50)[0]
    explained = weald.shap_values(fitted("forest_classifier"), X)
    weald.plot.shap_summary(explained, X, ax=ax)
    assert ax.patches[0].get_width() == np.abs(explained.values).mean(axis=(0, 2)).max()
    dots = weald.plot.shap_summary(explained, X, output=2, ax=Figure().subplots()).collections[0]
    assert dots.get_offsets()[:, 0].max() == explained.values[..., 2].max()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_each_plot_makes_its_own_figure_and_takes_a_pipeline(is_sparse):
    X, y = examples("matrix number")
    X = sparse.csr_array(X) if is_sparse else X
    model = make_pipeline(
        StandardScaler(with_mean=False), weald.GradientBoostingRegressor(n_estimators=9)
    ).fit(X, y)
    made = [
        weald.plot.error_curve(model, X, y),
        weald.plot.members(model, X, y),
        weald.plot.boundaries(model, X, resolution=5)[-1],
        weald.plot.importances(model[-1]),
        weald.plot.shap_summary(model, X),
    ]
    pyplot.close("all")
    assert len({ax.figure for ax in made}) == 5 and all(ax.has_data() for ax in made)


def test_dollars_start_no_formula():
    X, y = examples("matrix flag")
    X, y = pd.DataFrame(X, columns=["$\\oops{$", "$^^$"]), np.where(y, "$_$", "_$}$")
    members = [("$\\no$", weald.DecisionTreeClassifier(max_depth=2)), ("b", weald.ExtraTreeClassifier())]
    vote = weald.VotingClassifier(members, voting="soft").fit(X, y)
    axes = Figure().subplots(1, 7)
    weald.plot.boundaries(vote, X, y, resolution=5, ax=axes[:3])
    weald.plot.members(vote, X, y, ax=axes[3])
    weald.plot.importances(vote.estimators_[0], ax=axes[4])
    weald.plot.shap_summary(vote, X, ax=axes[5])
    weald.plot.error_curve(vote, X, y, label="$\\no$", ax=axes[6])
    axes[0].figure.draw_without_rendering()
    assert set(row_names(axes[4])) == set(row_names(axes[5])) == set(X.columns)


def test_what_cannot_be_drawn_is_refused():
    (X, y), forest, plot = examples("frame label"), fitted("forest_classifier"), weald.plot
    for message, draw in {
        "StackingClassifier is not that": lambda: plot.error_curve(fitted("stack_classifier"), X, y),
        "not the table": lambda: plot.error_curve(forest, X[::-1], y, out_of_bag=True),
        "held-out X and y": lambda: plot.members(forest),
        "'town' is not": lambda: plot.boundaries(forest, X, features=("size", "town")),
        "two names or positions": lambda: plot.boundaries(forest, X, features=("size", "sise")),
        "must hold 4 axes": lambda: plot.boundaries(forest, X, resolution=2, ax=Figure().subplots()),
        "no feature_importances_": lambda: plot.importances(fitted("hard_vote")),
        "from 0 to 2": lambda: plot.shap_summary(forest, X, output=3),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            draw()
    assert not pyplot.get_fignums()


def test_matplotlib_is_imported_only_to_draw():
    script = """
import sys, weald
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
tree = weald.DecisionTreeClassifier().fit([[0], [1]], [0, 1])
assert "fillcolor" in weald.export_graphviz(tree, filled=True)
for draw in (weald.plot_tree, weald.plot.importances, lambda tree: weald.report(tree, [[0], [1]], [0, 1], "")):
    try:
        draw(tree)
    except ImportError as error:
        print(error)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).count("'plot' extra") == 3
