"""`compare` and `majority_accuracy`."""

import math
from itertools import combinations

import numpy as np
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.datasets import make_friedman1, make_moons
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import weald

X, CODES = make_moons(700, noise=0.3, random_state=0)
LABELS = np.array(["lower", "upper"])[CODES]
TRAIN, TEST = (X[:300], LABELS[:300]), (X[300:], LABELS[300:])
FRIEDMAN = make_friedman1(400, random_state=0)
MEMBERS = [
    ("line", LogisticRegression()),
    ("near", KNeighborsClassifier()),
    ("far", KNeighborsClassifier(25)),
]


@pytest.mark.parametrize(
    "scoring", ["accuracy", "neg_log_loss", "roc_auc", "f1_macro", get_scorer("accuracy")]
)
@pytest.mark.parametrize(
    "ensemble",
    [
        weald.VotingClassifier(MEMBERS, voting="soft"),
        weald.StackingClassifier(MEMBERS),
        weald.RandomForestClassifier(4, random_state=0),
        weald.BaggingClassifier(KNeighborsClassifier(), 3, random_state=0),
        weald.BootstrapStackingClassifier(n_estimators=3, random_state=0),
    ],
)
def test_scores_and_disagreement_match_a_plain_loop(ensemble, scoring):
    result, scorer = weald.compare(ensemble.fit(*TRAIN), *TEST, scoring), get_scorer(scoring)
    expected = [scorer(each, *TEST) for each in (ensemble, *ensemble.estimators_)]
    assert_allclose([each.score for each in (result.ensemble, *result.members)], expected)
    labels = [member.predict(TEST[0]) for member in ensemble.estimators_]
    assert result.disagreement == pytest.approx(np.mean([a != b for a, b in combinations(labels, 2)]))
    assert result.members[1].disagreement == (labels[1] != ensemble.predict(TEST[0])).mean()
    assert all(0 < each.margin < abs(each.score) for each in result.members)


@pytest.mark.parametrize("scoring", ["r2", "neg_root_mean_squared_error", "neg_mean_absolute_error"])
def test_regression_margins_match_a_bootstrap(scoring):
    X, y = FRIEDMAN
    vote = weald.VotingRegressor([("line", LinearRegression()), ("near", KNeighborsRegressor())])
    result, scorer = weald.compare(vote.fit(X[:200], y[:200]), X[200:], y[200:], scoring), get_scorer(scoring)
    line, near = vote.estimators_
    resamples = np.random.default_rng(0).integers(200, 400, size=(150, 200))
    assert result.members[0].score == pytest.approx(scorer(line, X[200:], y[200:]))
    spread = np.std([scorer(line, X[rows], y[rows]) for rows in resamples])
    assert result.members[0].margin == pytest.approx(1.96 * spread, rel=0.2)
    assert result.disagreement == pytest.approx(
        np.sqrt(np.mean((line.predict(X[200:]) - near.predict(X[200:])) ** 2))
    )


def test_the_gap_has_the_interval_of_a_paired_test():
    vote = weald.VotingClassifier(MEMBERS).fit(*TRAIN)
    right = [1.0 * (each.predict(TEST[0]) == TEST[1]) for each in (vote.estimators_[0], vote)]
    line = weald.compare(vote, *TEST).members[0]
    assert_allclose(
        [line.lead - line.lead_margin, line.lead + line.lead_margin],
        stats.ttest_rel(*right).confidence_interval(),
    )


def test_the_verdict_says_who_wins():
    dunces = [(f"dunce{seed}", DummyClassifier(strategy="uniform", random_state=seed)) for seed in range(4)]
    outvoted = weald.compare(weald.VotingClassifier([*dunces, MEMBERS[1]]).fit(*TRAIN), *TEST)
    assert outvoted.member_wins and outvoted.is_clear and outvoted.best_member.name == "near"
    assert "A member wins: 'near' beats the ensemble" in str(outvoted) and "chance" not in outvoted.verdict
    alone = weald.compare(weald.VotingClassifier(MEMBERS[:1]).fit(*TRAIN), *TEST)
    assert alone.verdict.startswith("A tie") and math.isnan(alone.disagreement)
    X, y = FRIEDMAN
    forest = weald.compare(
        weald.RandomForestRegressor(random_state=0).fit(X[:200], y[:200]), X[200:], y[200:]
    )
    assert forest.verdict.startswith("The ensemble wins") and len(forest.members) == 100
    assert "(94 more)" in str(forest) and len(str(forest).splitlines()) < 16


def test_names_stay_text_in_a_notebook():
    page = weald.compare(weald.VotingClassifier([("<b>&", LinearSVC())]).fit(*TRAIN), *TEST)._repr_html_()
    assert "<table>" in page and "&lt;b&gt;&amp;" in page and "<b>" not in page


def test_pipelines_subspaces_and_scikit_learns_own_ensembles():
    bagging = weald.BaggingClassifier(max_features=1, random_state=0)
    for ensemble in (make_pipeline(StandardScaler(), bagging), sklearn.ensemble.VotingClassifier(MEMBERS)):
        result = weald.compare(ensemble.fit(*TRAIN), *TEST)
        assert result.ensemble.score == ensemble.score(*TEST)
        assert min(each.score for each in result.members) > 0.55


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss"])
@pytest.mark.parametrize("name", ["GradientBoostingClassifier", "HistGradientBoostingClassifier"])
def test_gradient_boosting_is_compared_with_itself_stopped_early(name, scoring):
    rounds = "max_iter" if name.startswith("Hist") else "n_estimators"
    long, short = (getattr(weald, name)(random_state=0, **{rounds: n}).fit(*TRAIN) for n in (100, 10))
    stages = {each.name: each.score for each in weald.compare(long, *TEST, scoring).members}
    assert stages["first 10 rounds"] == pytest.approx(get_scorer(scoring)(short, *TEST))


def test_a_member_that_cannot_be_scored_is_shown_as_such():
    stack = weald.StackingClassifier([*MEMBERS[:1], ("svm", LinearSVC()), ("number", LinearRegression())])
    result = weald.compare(stack.fit(*TRAIN), *TEST, "neg_log_loss")
    assert [math.isnan(each.score) for each in result.members] == [False, True, True] and "n/a" in str(result)


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro"])
@pytest.mark.parametrize("name", ["RandomForestClassifier", "GradientBoostingClassifier"])
def test_a_label_that_the_fit_never_saw_counts_as_wrong(name, scoring):
    model, y = getattr(weald, name)(n_estimators=4).fit(*TRAIN), TEST[1].copy()
    y[:7] = "inner"
    result, score = weald.compare(model, TEST[0], y, scoring), get_scorer(scoring)
    assert result.ensemble.score == pytest.approx(score(model, TEST[0], y))
    assert "count as wrong, and are on 7 of the rows" in str(result)
    if name == "RandomForestClassifier":
        assert_allclose([each.score for each in result.members], [score(tree, TEST[0], y) for tree in model])


def test_a_forest_of_several_quantiles_is_judged_by_its_median():
    forest, (X, y) = weald.RandomForestQuantileRegressor(3, default_quantiles=[0.1, 0.9]), FRIEDMAN
    result = weald.compare(forest.fit(X, y), X, y, "neg_mean_absolute_error")
    assert result.ensemble.score == pytest.approx(-np.abs(forest.predict(X, 0.5) - y).mean())


def test_compare_explains_what_it_cannot_do():
    with pytest.raises(NotFittedError):
        weald.compare(weald.VotingClassifier(MEMBERS), *TEST)
    with pytest.raises(TypeError, match="LogisticRegression is not one"):
        weald.compare(LogisticRegression().fit(*TRAIN), *TEST)
    vote = weald.VotingClassifier(MEMBERS).fit(*TRAIN)
    with pytest.raises(ValueError, match="needs probabilities"):
        weald.compare(vote, *TEST, "roc_auc")
    with pytest.raises(ValueError, match="not among the classes"):
        weald.compare(vote, X, CODES)


@pytest.mark.parametrize("n_members", [1, 2, 3, 4, 11, 50])
@pytest.mark.parametrize("accuracy", [0, 0.3, 0.5, 0.6, 1])
def test_majority_accuracy_counts_a_tie_half(n_members, accuracy):
    right = np.arange(n_members + 1)
    credit = (np.sign(2 * right - n_members) + 1) / 2
    expected = stats.binom.pmf(right, n_members, accuracy) @ credit
    assert weald.majority_accuracy(n_members, accuracy) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("n_members", "accuracy"), [(0, 0.5), (2.5, 0.5), (3, 1.5), (3, math.nan), (3, "high")]
)
def test_majority_accuracy_refuses_nonsense(n_members, accuracy):
    with pytest.raises(ValueError, match="must be a"):
        weald.majority_accuracy(n_members, accuracy)
