"""One tree as text, as a Graphviz graph and as a plot."""

import inspect
import io
import itertools
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from model_zoo import examples, fitted
from sklearn import tree as theirs
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError

import weald

IRIS = load_iris(return_X_y=True)
ODD_NAMES = ['a "quoted" \\N name\\', "<b>&amp; $\\frac$ {x|y}", "키\n(cm)", "_"]


@pytest.fixture(scope="module")
def iris_tree():
    return weald.DecisionTreeClassifier(max_depth=3, random_state=0).fit(*IRIS)


def drawn(tree, **settings):
    ax = Figure((12, 7)).subplots()
    boxes = weald.plot_tree(tree, ax=ax, **settings)
    ax.figure.draw_without_rendering()
    return boxes


def follow(text, row):
    """Apply printed rules to a row as a reader would, and return the leaf's line."""
    depth = 0
    for line in text.splitlines():
        indent, rule = line.split("|--- ")
        if len(indent) != 4 * depth:
            continue
        if rule.startswith(("class", "value")):
            return rule
        column, relation, operand, takes_missing = re.fullmatch(
            r"(\S+) (<=|> |in|not in|is not|is) (.*?)( or missing)?", rule
        ).groups()
        cell = row[column]
        if relation.startswith("is"):
            depth += pd.isna(cell) == (relation == "is")
        elif pd.isna(cell):
            depth += bool(takes_missing)
        elif relation.endswith("in"):
            depth += (cell in operand[1:-1].split(", ")) == (relation == "in")
        else:
            depth += (cell <= float(operand)) == (relation == "<=")
    raise AssertionError(f"No rule takes {row}.")


@pytest.mark.parametrize("seed", range(3))
def test_the_printed_rules_predict_as_the_tree_does(seed):
    X, y = examples("frame label", 300, seed)
    tree = weald.DecisionTreeClassifier(max_depth=7, max_features=2, random_state=seed).fit(X, y)
    text, rows = weald.export_text(tree, decimals=20), examples("frame label", 200, seed=9)[0]
    rows.loc[::7, "town"], rows["age"] = "never seen", rows["age"].where(rows.index % 5 > 0)
    assert " not in {" in text
    said = [follow(text, row) for row in rows.to_dict("records")]
    assert said == [f"class: {label}" for label in tree.predict(rows)]


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
@pytest.mark.parametrize(
    "settings", [{}, {"max_depth": 0}, {"spacing": 1, "decimals": 4, "show_weights": True}]
)
def test_text_is_scikit_learns_but_for_missing_values(kind, settings):
    X, y = np.arange(20.0)[:, None], np.repeat([0, 1, 2, 3], [9, 6, 3, 2])
    ours, other = (getattr(library, f"DecisionTree{kind}")().fit(X, y) for library in (weald, theirs))
    assert weald.export_text(ours, **settings).replace(" or missing", "") == theirs.export_text(
        other, **settings
    )


@pytest.mark.parametrize("name", ["export_text", "export_graphviz", "plot_tree"])
def test_every_parameter_of_scikit_learns_is_there(name):
    ours = inspect.signature(getattr(weald, name)).parameters
    for each in inspect.signature(getattr(theirs, name)).parameters.values():
        assert (ours[each.name].default, ours[each.name].kind) == (each.default, each.kind)


@pytest.mark.parametrize(
    ("X", "rule"),
    [
        (pd.DataFrame({"x": [0, 0, np.nan, np.nan]}), "x is missing"),
        (pd.DataFrame({"x": [1e-8, 1e-8, 3e-8, 3e-8]}), "x <= 2e-08"),
        (pd.DataFrame({"x": pd.to_datetime(["2024-05-01"] * 2 + ["2024-05-03"] * 2)}), "x <= 2024-05-02"),
    ],
)
def test_cuts_read_as_the_column_does(X, rule):
    assert rule in weald.export_text(weald.DecisionTreeClassifier().fit(X, [0, 0, 1, 1]))


SHARED_OPTIONS = [
    ({"max_depth": 0}, "(...)"),
    ({"feature_names": ["a", "b", "length", "length "]}, "length"),
    ({"class_names": ["x", "y", "zed"]}, "class = zed"),
    ({"node_ids": True}, "node #4"),
    ({"node_ids": True, "label": "root"}, "#4"),
    ({"proportion": True}, "samples = 33.3%"),
    ({"precision": 5}, "gini = 0.66667"),
]


@pytest.mark.parametrize(("settings", "expected"), SHARED_OPTIONS)
def test_an_option_shows_in_the_graph_and_the_plot(iris_tree, settings, expected):
    assert expected not in weald.export_graphviz(iris_tree)
    assert expected in weald.export_graphviz(iris_tree, **settings)
    assert any(expected in box.get_text() for box in drawn(iris_tree, **settings))


def test_options_that_leave_out_or_lay_out(iris_tree):
    def graph(**settings):
        return weald.export_graphviz(iris_tree, **settings)

    assert r"if missing: False\ngini = 0.667\nsamples = 150\nvalue = [50, 50, 50]\nclass = 0" in graph()
    assert "gini" not in graph(impurity=False) and "class" not in graph(class_names=False)
    assert graph(label="root").count("samples") == 1 and "samples" not in graph(label="none")
    assert "rankdir=LR" in graph(rotate=True) and "rounded" in graph(rounded=True)
    assert graph(special_characters=True).count("≤") == iris_tree.get_n_leaves() - 1 and graph().isascii()
    assert 'fontname="Times"' in graph(fontname="Times")
    leaves = np.flatnonzero(iris_tree.tree_.children_left < 0)
    ranks = re.findall(r"rank=same ; (.*)}", graph(leaves_parallel=True))
    assert set(leaves) in [set(map(int, rank.split(";"))) for rank in ranks]


def test_fills_show_the_leading_class(iris_tree):
    settings = {"filled": True, "fill_colors": ["red", "#00ff00", (0, 0, 1)]}
    assert re.findall('fillcolor="(.*?)"', weald.export_graphviz(iris_tree, **settings))[:2] == [
        "#ffffff",
        "#ff0000",
    ]
    box = drawn(iris_tree, fontsize=7, rounded=True, **settings)[1]
    assert (box.get_bbox_patch().get_facecolor(), box.get_fontsize()) == ((1, 0, 0, 1), 7)
    assert type(box.get_bbox_patch().get_boxstyle()).__name__ == "Round"


def test_the_graph_goes_to_a_path_or_an_open_file(iris_tree, tmp_path):
    file, graph = io.StringIO(), weald.export_graphviz(iris_tree, feature_names=ODD_NAMES)
    assert weald.export_graphviz(iris_tree, file, feature_names=ODD_NAMES) is None
    weald.export_graphviz(iris_tree, tmp_path / "tree.dot", feature_names=ODD_NAMES)
    assert file.getvalue() == (tmp_path / "tree.dot").read_text("utf-8") == graph


def test_names_cannot_leave_their_quotes(iris_tree):
    graph = weald.export_graphviz(iris_tree, class_names=ODD_NAMES[:3])
    for escaped in (r"a \"quoted\" \\N name\\", r"<b>&amp;amp; $\\frac$ {x|y}", r"키\\n(cm)"):
        assert f'class = {escaped}"]' in graph


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize("has_symbols", [False, True])
def test_graphviz_draws_names_as_they_are(iris_tree, has_symbols):
    graph = weald.export_graphviz(iris_tree, class_names=ODD_NAMES[:3], special_characters=has_symbols)
    picture = ElementTree.fromstring(subprocess.check_output(["dot", "-Tsvg"], input=graph.encode()))
    lines = {element.text for element in picture.iterfind(".//{*}text")}
    assert {f"class = {name}".replace("\n", "\\n") for name in ODD_NAMES[:3]} <= lines


def test_boxes_fit_the_axes_without_touching():
    tree = weald.DecisionTreeClassifier(max_depth=4, random_state=0).fit(*examples("frame label"))
    boxes = drawn(tree, feature_names=["$\\bad{ in $", "age", "town", "colour"])
    frames = [box.get_bbox_patch().get_window_extent() for box in boxes]
    assert len(frames) == tree.tree_.node_count
    assert not any(one.overlaps(other) for one, other in itertools.combinations(frames, 2))
    assert all(
        boxes[0].axes.bbox.padded(1).contains(*corner) for frame in frames for corner in frame.corners()
    )


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize(
    "name",
    ["tree_classifier", "extra_tree_regressor", "forest_of_votes", "classic_classifier", "isolation_forest"],
)
def test_several_outputs_and_members_have_pictures(name):
    model = fitted(name)
    tree = model if hasattr(model, "tree_") else np.ravel(model.estimators_[0])[0]
    assert len(re.findall("class: |value: ", weald.export_text(tree))) == tree.get_n_leaves()
    assert weald.export_graphviz(tree, filled=True).count("->") == tree.tree_.node_count - 1
    assert len(drawn(tree, filled=True, max_depth=0)) == 3


def test_a_lone_leaf_and_a_very_deep_tree():
    leaf = weald.DecisionTreeRegressor().fit([[0], [1]], [5, 5])
    assert weald.export_text(leaf) == "|--- value: [5.00]\n" and len(drawn(leaf, filled=True)) == 1
    chain = weald.DecisionTreeClassifier().fit(np.arange(1200)[:, None], np.arange(1200) % 2)
    assert weald.export_text(chain, max_depth=None).count("class") == 1200 == chain.get_depth() + 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"feature_names": ["a"]}, "feature_names has 1 names, but there are 4 columns"),
        ({"class_names": ["a", "b"]}, "class_names has 2 names, but there are 3 classes"),
        ({"max_depth": -1}, "max_depth must be a whole number from 0"),
        ({"label": "some"}, "label must be"),
        ({"filled": True, "fill_colors": ["red"]}, "fill_colors must list 3"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_lost(iris_tree, settings, message):
    ax = Figure().subplots()
    ax.plot([0, 1])
    with pytest.raises(ValueError, match=message):
        weald.plot_tree(iris_tree, ax=ax, **settings)
    assert len(ax.lines) == 1


def test_only_a_fitted_tree_is_taken():
    with pytest.raises(TypeError, match="pass a member"):
        weald.export_text(fitted("forest_classifier"))
    with pytest.raises(NotFittedError):
        weald.export_graphviz(weald.DecisionTreeClassifier())
