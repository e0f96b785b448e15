"""The report says the right things, of every kind of model, and nothing that a user wrote becomes markup."""

import re
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from model_zoo import RECIPES, examples, fitted, own
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, precision_recall_fscore_support, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import weald

pytestmark = pytest.mark.filterwarnings("error")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.texts, self.tags, self.attributes = path.read_text("utf-8"), [], set(), []
        self.feed(self.source)
        self.text = "|".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)

    def score(self, card):
        return float(self.texts[self.texts.index(card) + 1].replace(",", ""))


@pytest.fixture
def page_of(tmp_path):
    def write(model, X, y, **settings):
        weald.report(model, X, y, tmp_path / "report.html", **settings)
        return Page(tmp_path / "report.html")

    return write


def test_the_verdict_and_the_classes_have_the_right_figures(page_of):
    model, (X, y) = fitted("forest_classifier"), examples("frame label", 400, seed=1)
    page = page_of(model, X, y)
    assert page.score("This model") == pytest.approx(model.score(X, y), abs=1e-4)
    assert page.score("A constant") == pytest.approx(pd.Series(y).value_counts().max() / 400, abs=1e-4)
    assert page.score("Its best member") == pytest.approx(max(tree.score(X, y) for tree in model), abs=1e-4)
    for label, *shares, count in zip(
        model.classes_, *precision_recall_fscore_support(y, model.predict(X), average=None), strict=True
    ):
        assert "|".join([label, str(count), *(f"{share:.3f}" for share in shares)]) in page.text
    assert f"mean area {roc_auc_score(y, model.predict_proba(X), multi_class='ovr'):.3f}" in page.texts
    titles = [
        "This model",
        "By class",
        "Calibration",
        "Confusions",
        "Members",
        "SHAP values",
        "Size and settings",
    ]
    assert sorted(titles, key=page.texts.index) == titles
    assert f"Trees|3|Leaves|{sum(tree.get_n_leaves() for tree in model)}|" in page.text


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tree_classifier", "By class: output 1"),
        ("bagging_regressor", "Residuals: output 1"),
        ("quantile_forest", "residuals above are of the median"),
        ("quantile_extra_trees", "output 1 80%"),
        ("histogram_binary", "Its best shorter run"),
        ("adaboost_regressor", "No SHAP values"),
        ("bagging_of_lines", "What each predicts"),
        ("hard_vote", "gives only labels"),
        ("stack_regressor", "The ensemble beside its members"),
        ("bootstrap_stack_classifier", "Calibration"),
        ("embedding", "predicts nothing"),
        ("isolation_forest", "rows outliers"),
    ],
)
def test_every_kind_of_model_has_a_report(page_of, name, expected):
    X, y = examples(RECIPES[name][1], seed=1)
    page = page_of(fitted(name), X, None if name in ("embedding", "isolation_forest") else y)
    assert expected in page.text and "svg" in page.tags and "Size and settings" in page.texts


@pytest.mark.parametrize(
    ("name", "scoring", "constant"),
    [
        ("isolation_forest", "roc_auc", lambda y: 0.5),
        ("histogram_regressor", "neg_mean_absolute_error", lambda y: -np.abs(y - np.median(y)).mean()),
        ("soft_vote", lambda model, X, y: np.mean(model.predict(X)[y]), lambda y: 1),
    ],
)
def test_any_scoring_judges_the_model_and_its_best_constant(page_of, name, scoring, constant):
    model, (X, y) = fitted(name), examples(RECIPES[name][1], seed=1)
    y = np.where(y, 1, -1) if name == "isolation_forest" else y
    page = page_of(model, X, y, scoring=scoring)
    own_score = (
        roc_auc_score(y, model.decision_function(X))
        if scoring == "roc_auc"
        else get_scorer(scoring)(model, X, y)
    )
    assert page.score("This model") == pytest.approx(own_score, abs=1e-3)
    assert page.score("A constant") == pytest.approx(constant(y), abs=1e-3)


def test_a_useless_model_is_called_one(page_of):
    X, y = examples("frame number")
    assert "The model does no better than a constant." in page_of(fitted("tree_regressor"), X, y[::-1]).texts


def test_a_pipeline_is_explained_by_the_users_own_columns(page_of):
    X, y = examples("frame number")
    X = pl.DataFrame({"size": X["size"].to_numpy(), "colour": X["색"].tolist()})
    encoder = make_column_transformer((OneHotEncoder(), ["colour"]), remainder="passthrough")
    search = GridSearchCV(make_pipeline(encoder, own("RandomForestRegressor")), {}, cv=2).fit(X, y)
    page = page_of(search, X, y)
    assert page.score("This model") == pytest.approx(search.score(X, y), abs=1e-4)
    assert {"colour", "ColumnTransformer", "Its best member"} <= set(page.texts)


def test_documents_and_their_wide_sparse_table(page_of):
    words = np.random.default_rng(0).integers(400, size=(100, 9))
    documents = [f"{'spam' * (row % 2)} " + " ".join(f"w{word}" for word in words[row]) for row in range(100)]
    model = make_pipeline(CountVectorizer(), own("AdaBoostClassifier")).fit(documents, np.arange(100) % 2)
    assert sparse.issparse(model[0].transform(documents))
    page = page_of(model, documents, np.arange(100) % 2)
    assert "Each of the 40 columns" in page.text and "spam" in page.texts


def test_names_stay_text_and_the_page_needs_nothing_else(page_of):
    names = ["</text></svg><script>x()", '$\\frac$ id="a_1" &amp;', "키 身高", "<style>a</style>"]
    X, y = examples("frame label")
    X, y = (
        X.set_axis(names, axis=1),
        pd.Series(y).map({"low": "<img src=x>", "mid": "$^$\x00", "high": "서울"}),
    )
    vote = weald.VotingClassifier([("<i>$^$", own("DecisionTreeClassifier"))], voting="soft").fit(X, y)
    with matplotlib.rc_context({"text.usetex": True, "svg.image_inline": False}):
        page = page_of(vote, X, y)
        assert matplotlib.rcParams["text.usetex"]
    assert {*names, "<img src=x>", "$^$\\x00", "서울", "<i>$^$"} <= set(page.texts)
    assert not page.tags & {"script", "img", "i", "link"}
    assert all(
        value.startswith(("#", "data:")) for key, value in page.attributes if key.endswith(("href", "src"))
    )
    ids = {value for key, value in page.attributes if key == "id"}
    assert set(re.findall(r'(?:href="|url\()#(\w+)', page.source)) <= ids


def test_a_sample_is_declared_and_the_page_is_repeatable(page_of, monkeypatch):
    monkeypatch.setattr("weald.explain.page.members._ANSWERS", 3_000)
    model, (X, y) = fitted("forest_regressor"), examples("frame number", 1_500, seed=1)
    page = page_of(model, X, y)
    assert "members are scored on a sample of 1,000 of the 1,500 rows" in page.text
    assert page.score("This model") == pytest.approx(model.score(X, y), abs=1e-4)
    assert page_of(model, X, y).source == page.source


def test_rows_of_one_class(page_of):
    X, y = examples("frame label")
    page = page_of(fitted("adaboost_classifier"), X[y == "mid"], y[y == "mid"])
    assert "all of one class" in page.text and "n/a" in page.texts


@pytest.mark.parametrize(
    "model",
    [
        weald.RandomForestClassifier(3),
        weald.GradientBoostingClassifier(n_estimators=3),
        weald.VotingClassifier([("line", LogisticRegression()), ("tree", weald.DecisionTreeClassifier())]),
    ],
)
def test_a_label_that_the_fit_never_saw_counts_as_wrong(page_of, model):
    X = np.random.default_rng(0).normal(size=(80, 2))
    y = np.where(X[:, 0] > 0, "up", "down")
    model.fit(X, y)
    y[:4] = "flat"
    page = page_of(model, X, y, scoring=get_scorer("accuracy"))
    assert page.score("This model") == pytest.approx(model.score(X, y), abs=1e-4)
    assert "are on 4 of the rows" in page.text and "flat|4|n/a|0.000" in page.text
    assert {"As members are added", "What each predicts", "Importance"} <= set(page.texts)
    assert "No SHAP values" in page.text or "towards “up”" in page.text
    curve = weald.plot.error_curve(model, X, y, ax=Figure().subplots()).lines[0]
    assert curve.get_ydata()[-1] == pytest.approx(1 - model.score(X, y))


def test_the_page_says_why_the_members_have_no_scores(page_of):
    X, y = np.arange(40.0)[:, None], np.arange(40) > 20
    stack = weald.StackingClassifier([("number", weald.DecisionTreeRegressor())], cv=2).fit(X, y)
    assert "No member can be scored alone" in page_of(stack, X, y).text


def test_bad_input_leaves_the_old_file(tmp_path):
    (X, y), forest, path = examples("frame label"), fitted("forest_classifier"), tmp_path / "report.html"
    path.write_text("old")
    outlying = examples(RECIPES["isolation_forest"][1])[0]
    for message, arguments in {
        "fitted model first": (X, X, y, path),
        "not fitted": (weald.RandomForestClassifier(), X, y, path),
        "'odd' are not among": (forest, X, np.full(len(y), "odd"), path),
        "0 are not among": (fitted("isolation_forest"), outlying, np.arange(len(outlying)) % 2, path),
        "at least 2 rows": (forest, X[:1], y[:1], path),
        "'scoring' parameter": (forest, X, y, path, "acuracy"),
        "needs probabilities": (fitted("hard_vote"), X, y, path, "neg_log_loss"),
        "needs labels": (fitted("embedding"), X, None, path, "accuracy"),
        "predicts nothing": (fitted("embedding"), X, y, path),
        "path must name": (forest, X, y, None),
        "No such file": (forest, X, y, tmp_path / "absent" / "report.html"),
    }.items():
        with pytest.raises((TypeError, ValueError, NotFittedError, OSError), match=message):
            weald.report(*arguments)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
