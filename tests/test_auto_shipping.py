"""An auto ensemble saves, compares and reports like any model, and one of trees explains and exports."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from auto_tables import houses, quick
from sklearn.linear_model import LinearRegression

import weald
from weald import AutoEnsembleClassifier, AutoEnsembleRegressor
from weald.estimators.auto import estimator
from weald.estimators.auto.smooth_members import KernelMachine, Linear, Perceptron
from weald.estimators.auto.tree_members import Booster, Woods

TARGETS = {"number": AutoEnsembleRegressor, "flag": AutoEnsembleClassifier, "grade": AutoEnsembleClassifier}
TREES = [
    Booster("sets", rate=0.3, leaves=6),
    Booster("statistics", rate=0.3, leaves=6, categories="statistics"),
    Booster("both", rate=0.3, leaves=6, categories="both"),
    Woods("woods", n_trees=8),
]
OTHERS = [
    Linear("linear"),
    KernelMachine("kernel"),
    Perceptron("network", n_steps=100),
    Booster("after linear", rate=0.3, start=Linear("start")),
    Booster("logarithm", rate=0.3, power=2),
]


def blend_of(recipes, target, monkeypatch, **settings):
    """With every member in it, whether or not it helps."""
    monkeypatch.setattr(estimator, "PORTFOLIO", recipes)
    monkeypatch.setattr(
        "weald.estimators.auto.selection.select_greedily",
        lambda scores, *_: np.ones(len(scores)) / len(scores),
    )
    return quick(TARGETS[target], max_members=None, cv=2, **settings).fit(*houses(target, 250))


def raw_scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def new_rows():
    X = houses("number", 60, seed=1)[0]
    X.loc[:4, "street"] = "never seen"
    return X


@pytest.mark.parametrize("target", TARGETS)
def test_every_kind_of_member_is_saved_as_plain_arrays(target, monkeypatch, tmp_path):
    model = blend_of(TREES + OTHERS, target, monkeypatch)
    assert len(model.member_names_) >= len(TREES + OTHERS)
    weald.save(model, path := tmp_path / "model.weald")
    assert b"skops" not in path.read_bytes()
    for loaded in (weald.load(path), weald.load(path, mmap=True)):
        np.testing.assert_array_equal(raw_scores(loaded, new_rows()), raw_scores(model, new_rows()))
        assert repr(loaded.leaderboard_) == repr(model.leaderboard_)


def test_the_users_members_are_saved_too(tmp_path):
    X = np.random.default_rng(0).normal(size=(60, 2))
    model = quick(AutoEnsembleRegressor, estimators=[("line", LinearRegression())]).fit(X, X[:, 0])
    weald.save(model, tmp_path / "model.weald")
    assert model.member_names_ == ["line"]
    np.testing.assert_array_equal(weald.load(tmp_path / "model.weald").predict(X), model.predict(X))


def test_members_that_do_not_fit_their_table_are_refused(monkeypatch, tmp_path):
    model = blend_of([TREES[1], *OTHERS[:3]], "number", monkeypatch)
    for index, bag in list(enumerate(model.fold_bags_))[1:]:
        (term,) = bag.folds[0]
        narrow = replace(term.encoding, sources=term.encoding.sources[1:])
        astray = replace(term.encoding, sources=term.encoding.sources + 5)
        for encoding in (narrow, astray):
            model.fold_bags_[index] = replace(bag, folds=((replace(term, encoding=encoding),),))
            with pytest.raises(ValueError, match="could not be loaded again"):
                weald.save(model, tmp_path / "model.weald")
        model.fold_bags_[index] = bag


@pytest.mark.parametrize("target", TARGETS)
def test_trees_explain_and_export(target, monkeypatch):
    model, X = blend_of(TREES + OTHERS, target, monkeypatch, portfolio="trees"), new_rows()
    assert {"constant", "sets", "statistics", "both"} <= set(model.member_names_)
    for background in (None, X[:5]):
        values, base = weald.shap_values(model, X, background=background)
        assert values.shape[:2] == X.shape
        np.testing.assert_allclose(base + values.sum(axis=1), raw_scores(model, X), atol=1e-9)
    texts = X[["street", "heating"]].astype(object).fillna("")
    inputs = {name: (texts[[name]] if name in texts else X[[name]].astype(float)).to_numpy() for name in X}
    answers = onnxruntime.InferenceSession(weald.to_onnx(model).SerializeToString()).run(None, inputs)
    np.testing.assert_allclose(answers[-1], getattr(model, "predict_proba", model.predict)(X), atol=1e-9)


def test_other_members_are_refused_by_name(monkeypatch):
    model = blend_of([TREES[0], OTHERS[0]], "number", monkeypatch)
    for use in (weald.to_onnx, lambda model: weald.shap_values(model, new_rows())):
        with pytest.raises(ValueError, match=r"members 'linear' .* portfolio='trees'"):
            use(model)


@pytest.mark.parametrize("target", TARGETS)
def test_compare_names_the_members(target):
    model = quick(TARGETS[target]).fit(*houses(target))
    X, y = houses(target, seed=1)
    comparison = weald.compare(model, X, y)
    assert [member.name for member in comparison.members] == model.member_names_
    assert comparison.ensemble.score == pytest.approx(model.score(X, y))


@pytest.mark.parametrize(("target", "portfolio"), [("number", "all"), ("flag", "trees")])
def test_report(target, portfolio, tmp_path):
    model = quick(TARGETS[target], portfolio=portfolio, max_members=2, cv=2).fit(*houses(target, 200))
    weald.report(model, *houses(target, 100, seed=1), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(words in page for words in ("The ensemble beside its members", "Leaves", "street"))
