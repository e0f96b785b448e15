"""The losses and options of HistGradientBoostingClassifier and HistGradientBoostingRegressor."""

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, mean_tweedie_deviance, r2_score, roc_auc_score
from sklearn.model_selection import TimeSeriesSplit
from tree_oracle import assert_same_model

from weald import HistGradientBoostingClassifier as Classifier
from weald import HistGradientBoostingRegressor as Regressor
from weald.estimators.boosting.holdout import hold_out, whole_lesson
from weald.estimators.views import TreeView

RANDOM = np.random.default_rng(0)
# Few enough distinct values that every library bins them alike.
X = RANDOM.integers(-20, 21, size=(1_500, 6)) / 10
SIGNAL = X[:, 0] * X[:, 1] / 2 + np.sin(2 * X[:, 2]) + X[:, 3] / 2
Y = SIGNAL + RANDOM.normal(size=len(X)) / 2
CLASSES = np.digitize(Y, [-0.5, 0.5])
WEIGHTS = RANDOM.uniform(0.5, 2, len(X))


def trees(model):
    return [TreeView(tree, model.schema_) for tree in model.model_]


def branches(model):
    """The columns between the root and each leaf."""
    for tree in trees(model):
        above = {0: frozenset()}
        for node in range(tree.node_count):
            if tree.feature[node] < 0:
                yield above[node]
            else:
                left = tree.children_left[node]
                above[left] = above[left + 1] = above[node] | {tree.feature[node]}


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"loss": "poisson"},
        {"loss": "gamma"},
        {"l2_regularization": 5.0, "max_depth": 3},
        {"interaction_cst": [{0, 1}, {1, 2}]},
        {"interaction_cst": "pairwise"},
    ],
    ids=str,
)
def test_regressors_match_scikit_learn(settings, weights):
    settings = settings | {
        "max_iter": 5,
        "max_leaf_nodes": 8,
        "early_stopping": True,
        "validation_fraction": None,
    }
    ours = Regressor(**settings).fit(X, np.exp(Y), weights)
    theirs = sklearn.ensemble.HistGradientBoostingRegressor(**settings).fit(X, np.exp(Y), weights)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=1e-5)
    assert_allclose(ours.train_score_, theirs.train_score_, rtol=1e-5)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "settings", [{"loss": "absolute_error"}, {"loss": "quantile", "quantile": 0.8}], ids=str
)
def test_quantiles_match_scikit_learn(settings, weights):
    settings = settings | {
        "max_iter": 2,
        "max_leaf_nodes": 4,
        "early_stopping": True,
        "validation_fraction": None,
    }
    ours = Regressor(**settings).fit(X, Y, weights)
    theirs = sklearn.ensemble.HistGradientBoostingRegressor(**settings).fit(X, Y, weights)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.train_score_, theirs.train_score_)


@pytest.mark.parametrize("y", [CLASSES, CLASSES == 1], ids=["three", "two"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_classifiers_match_scikit_learn(y, class_weight):
    settings = {"max_iter": 4, "max_leaf_nodes": 6, "class_weight": class_weight}
    ours = Classifier(**settings).fit(X, y, WEIGHTS)
    theirs = sklearn.ensemble.HistGradientBoostingClassifier(**settings).fit(X, y, WEIGHTS)
    for method in ("staged_decision_function", "staged_predict_proba", "staged_predict"):
        assert_allclose(list(getattr(ours, method)(X)), list(getattr(theirs, method)(X)), atol=1e-5)
    assert_array_equal(list(ours.staged_predict_proba(X))[-1], ours.predict_proba(X))


def test_tweedie_loss_is_its_deviance_and_suits_claims():
    counts = np.random.default_rng(1).poisson(np.exp(SIGNAL - 1))
    y = np.random.default_rng(2).gamma(2 * counts + 1e-300) * (counts > 0)
    model = Regressor(
        "tweedie", tweedie_power=1.3, max_iter=20, early_stopping=True, validation_fraction=None
    )
    deviances = [mean_tweedie_deviance(y, fitted, power=1.3) for fitted in model.fit(X, y).staged_predict(X)]
    assert_allclose(np.diff(deviances), -2 * np.diff(model.train_score_[1:]))
    assert deviances[-1] < 0.7 * deviances[0]


@pytest.mark.parametrize("settings", [{}, {"huber_delta": 1.0}], ids=str)
def test_huber_loss_shrugs_off_outliers(settings):
    spoilt = np.where(np.arange(len(Y)) % 30 == 0, 1e6, Y)
    assert np.mean((Regressor("huber", **settings).fit(X, spoilt).predict(X) - SIGNAL) ** 2) < 0.2


def test_a_python_loss_equals_the_built_in_one():
    def logistic(y, scores):
        chances = expit(scores)
        return chances - y, chances * (1 - chances), np.logaddexp(0, scores) - y * scores

    def multinomial(y, scores):
        chances = softmax(scores, axis=1)
        return chances - np.eye(3)[y.astype(int)], chances * (1 - chances)

    settings = {"max_iter": 5, "max_leaf_nodes": 6, "random_state": 0}
    for loss, y, stops in ((logistic, Y > 0, True), (multinomial, CLASSES, False)):
        own, built_in = (
            Classifier(each, early_stopping=stops, **settings).fit(X, y, WEIGHTS)
            for each in (loss, "log_loss")
        )
        assert_allclose(own.predict_proba(X), built_in.predict_proba(X))
        assert_allclose(own.validation_score_, built_in.validation_score_)
    own = Regressor(lambda y, scores: (scores - y, 1.0), **settings).fit(X, Y + 1000)
    assert_allclose(own.predict(X), Regressor(**settings).fit(X, Y + 1000).predict(X))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": lambda y, scores: scores - y}, r"must return \(gradient, hessian\)"),
        ({"loss": lambda y, scores: (y[:5], 1.0)}, r"gradient of shape \(5,\)"),
        ({"loss": lambda y, scores: (y * np.nan, 1.0)}, "round 1 are not finite"),
        ({"loss": lambda y, scores: (scores - y, 1.0), "early_stopping": True}, "return each row's loss"),
        ({"loss": "poisson"}, "non-negative y"),
        ({"loss": "gamma"}, "strictly positive y"),
        ({"loss": "quantile"}, "quantile is None"),
        ({"interaction_cst": [0, 1]}, "sequence of sets"),
        ({"interaction_cst": [[0, 6]]}, "holds 6"),
        ({"early_stopping": True, "validation_fraction": 1_500}, "validation_fraction=1500"),
        ({"learning_rate": 1e100}, "learning_rate=1e"),
    ],
)
def test_mistakes_are_named_and_leave_nothing_fitted(settings, message):
    model = Regressor(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(X, Y)
    assert vars(model) == model.get_params()


def test_an_offset_is_a_start_for_the_scores():
    offset = X[:, 4] * 100
    shifted = Regressor(max_iter=5).fit(X, Y + offset, offset=offset)
    assert_allclose(
        shifted.predict(X, offset=offset) - offset, Regressor(max_iter=5).fit(X, Y).predict(X), atol=1e-9
    )
    counts = np.random.default_rng(0).poisson(WEIGHTS * np.exp(SIGNAL))
    exposed = Regressor("poisson", max_iter=5).fit(X, counts, offset=np.log(WEIGHTS))
    assert_allclose(
        exposed.predict(X), Regressor("poisson", max_iter=5).fit(X, counts / WEIGHTS, WEIGHTS).predict(X)
    )
    offsets = X[:, :3] + [5, 0, 0]
    constant = Classifier(max_iter=1, min_samples_leaf=9_999).fit(X, CLASSES, offset=offsets)
    assert_allclose(
        constant.predict_proba(X, offset=offsets).mean(axis=0), np.bincount(CLASSES) / len(X), rtol=1e-4
    )
    with pytest.raises(ValueError, match=r"offset has shape \(1500,\)"):
        constant.predict(X, offset=offset)
    with pytest.raises(ValueError, match="offset_val was not provided"):
        Regressor().fit(X, Y, offset=offset, X_val=X, y_val=Y)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_monotonic_constraints_hold_under_every_loss(loss, splitter):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = Regressor(loss, max_iter=15, monotonic_cst={"a": 1, "c": -1}, splitter=splitter).fit(frame, Y)
    for name, direction in (("a", 1), ("c", -1)):
        curves = [model.predict(frame[:200].assign(**{name: value})) for value in np.linspace(-2, 2, 21)]
        assert (direction * np.diff(curves, axis=0)).min() >= 0
        assert np.ptp(curves, axis=0).max() > 0


def test_monotonic_constraints_cost_no_more_than_in_scikit_learn():
    kinds = Regressor, sklearn.ensemble.HistGradientBoostingRegressor
    ours, theirs = (
        kind(max_iter=30, monotonic_cst=[0, 0, -1, 1, 0, 0]).fit(X, Y).score(X, Y) for kind in kinds
    )
    assert ours > theirs - 0.005


def test_interactions_stay_within_their_sets():
    frame = pd.DataFrame(X, columns=list("abcdef"))
    found = set(
        branches(Regressor(max_iter=10, interaction_cst=[("a", "b"), (1, 2)]).fit(frame, Y + X[:, 0]))
    )
    assert all(columns <= {0, 1} or columns <= {1, 2} or columns <= {3, 4, 5} for columns in found)
    assert {0, 1} in found
    assert set(map(len, branches(Regressor(max_iter=10, interaction_cst="no_interactions").fit(X, Y)))) == {1}


def test_trees_and_splits_draw_their_columns():
    by_tree = trees(Regressor(max_iter=30, max_features_per_tree=1 / 3, random_state=0).fit(X, Y))
    used = {frozenset(tree.feature[tree.feature >= 0]) for tree in by_tree}
    assert max(map(len, used)) == 2 and len(used) > 8
    by_split = trees(Regressor(max_iter=60, learning_rate=1e-9, max_features=0.1, random_state=0).fit(X, Y))
    assert len({tree.feature[0] for tree in by_split}) == 6
    assert len(set(by_split[0].feature)) > 4


def test_random_thresholds_vary_and_still_learn():
    model = Regressor(splitter="random", random_state=0).fit(X[:1_000], Y[:1_000])
    assert np.mean((model.predict(X[1_000:]) - SIGNAL[1_000:]) ** 2) < 0.1
    stumps = Regressor(splitter="random", max_depth=1, learning_rate=1e-9, random_state=0).fit(X[:, 3:4], Y)
    assert len({tree.threshold[0] for tree in trees(stumps)}) > 30


def test_leaves_record_their_rows_and_weights():
    tree = trees(Classifier(max_iter=2).fit(X, Y > 0, WEIGHTS))[1]
    leaves, is_leaf = tree.apply(X), tree.feature < 0
    assert_array_equal(tree.n_node_samples[is_leaf], np.bincount(leaves)[is_leaf])
    assert_allclose(tree.weighted_n_node_samples[is_leaf], np.bincount(leaves, WEIGHTS)[is_leaf])
    assert {tree.n_node_samples[0] for tree in trees(Regressor(max_iter=3, subsample=0.3).fit(X, Y))} == {450}


def test_importances_are_shares_of_the_gain():
    y = 2 * (X[:, 0] > 0) + (X[:, 1] > 0)
    assert_allclose(Regressor(max_iter=5).fit(X, y).feature_importances_, [0.8, 0.2, 0, 0, 0, 0], atol=0.02)


@pytest.mark.parametrize("n_levels", [7, 255, 256, 3_000])
def test_categories_split_into_subsets(n_levels):
    random = np.random.default_rng(0)
    codes, effects = np.arange(12 * n_levels + 100) % n_levels, random.integers(2, size=n_levels)
    frame = pd.DataFrame({"level": [f"n{code}" for code in codes], "noise": random.random(len(codes))})
    frame.loc[:49, "level"], y = None, np.where(np.arange(len(codes)) < 50, 1, effects[codes])
    model = Regressor(max_iter=1, max_leaf_nodes=2, learning_rate=1, early_stopping=False, max_bins=4).fit(
        frame, y
    )
    assert_allclose(model.predict(frame), y, atol=1e-3)
    assert_allclose(model.predict(pd.DataFrame({"level": ["unseen"], "noise": [0.5]})), 1, atol=1e-3)


def test_an_id_column_does_not_wreck_accuracy():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(12_000, 2)), columns=["a", "b"])
    y = random.random(len(frame)) < expit(frame.a * frame.b + frame.a)
    losses = [
        log_loss(
            y[8_000:], Classifier(max_iter=40).fit(table[:8_000], y[:8_000]).predict_proba(table[8_000:])
        )
        for table in (frame, frame.assign(id=pd.Categorical(random.integers(500, size=len(frame)))))
    ]
    assert losses[1] < 1.02 * losses[0]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_early_stopping_watches_the_given_rows(form):
    model = Classifier(max_iter=10**9, n_iter_no_change=5, class_weight={0: 1, 1: 2, 2: 1})
    model.fit(
        X[:1_000],
        CLASSES[:1_000],
        X_val=form(X[1_000:]),
        y_val=CLASSES[1_000:],
        sample_weight_val=WEIGHTS[1_000:],
    )
    weights = WEIGHTS[1_000:] * (1 + (CLASSES[1_000:] == 1))
    losses = [
        log_loss(CLASSES[1_000:], each, sample_weight=weights)
        for each in model.staged_predict_proba(X[1_000:])
    ]
    assert_allclose(model.validation_score_[1:], -np.array(losses))
    assert model.do_early_stopping_ and np.argmin(losses) == model.n_iter_ - 6
    with pytest.raises(ValueError, match="early_stopping is False"):
        Classifier(early_stopping=False).fit(X, CLASSES, X_val=X, y_val=CLASSES)


def test_early_stopping_turns_itself_on_for_large_tables():
    small, large = (Regressor(max_iter=3).fit(np.tile(X, (n, 1)), np.tile(Y, n)) for n in (1, 7))
    assert (small.do_early_stopping_, len(small.train_score_), len(small.validation_score_)) == (False, 0, 0)
    assert (large.do_early_stopping_, len(large.train_score_), len(large.validation_score_)) == (True, 4, 4)


@pytest.mark.parametrize(
    "scoring", ["roc_auc", lambda model, X, y: roc_auc_score(y, model.decision_function(X.copy()))]
)
def test_early_stopping_takes_any_scorer(scoring):
    frame, y = pd.DataFrame(X, columns=list("abcdef")), np.where(Y > 0, "yes", "no")
    model = Classifier(
        max_iter=4, scoring=scoring, early_stopping=True, validation_split="last", validation_fraction=300
    )
    expected = [
        roc_auc_score(y[-300:], each) for each in model.fit(frame, y).staged_decision_function(frame[-300:])
    ]
    assert_allclose(model.validation_score_, [0.5, *expected])


def test_the_inner_split_respects_classes_groups_and_time():
    lesson, groups = whole_lesson(np.append(CLASSES[1:], 3.0), None), np.arange(len(X)) // 7
    held = hold_out(lesson, 0.2, 0, stratified=True).validation
    assert_allclose(np.bincount(lesson.target[held].astype(int)), np.bincount(CLASSES[1:]) * 0.2, atol=1)
    for split in ("random", "last"):
        held = hold_out(lesson, 0.2, 0, stratified=True, split=split, groups=groups.astype(str)).validation
        assert 300 <= held.sum() < 307 and not set(groups[held]) & set(groups[~held])
        assert held[-300:].all() == (split == "last")
    gapped = hold_out(lesson, 0.2, 0, stratified=False, split=TimeSeriesSplit(test_size=100, gap=50))
    assert (np.flatnonzero(gapped.training).max(), np.flatnonzero(gapped.validation).min()) == (1_349, 1_400)


def test_groups_keep_copies_of_a_row_out_of_validation():
    copies, groups = np.tile(X[:300], (5, 1)), np.tile(np.arange(300), 5)
    noise = np.random.default_rng(0).normal(size=300)[groups]
    model = Regressor(early_stopping=True, random_state=0)
    assert model.fit(copies, noise, groups=groups).n_iter_ < 30 < model.fit(copies, noise).n_iter_


def test_a_callback_sees_each_round_and_can_stop_or_fail():
    seen = []
    model = Regressor(early_stopping=False).fit(
        X, Y, X_val=X[:99], y_val=Y[:99], callback=lambda r: seen.append(r) or r.n_iter == 3
    )
    assert seen == list(zip([1, 2, 3], model.train_score_[1:], model.validation_score_[1:], strict=True))

    def interrupt(latest):
        raise KeyboardInterrupt

    before = model.predict(X)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, -Y, callback=interrupt)
    assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize(
    "settings",
    [{}, {"loss": "huber", "early_stopping": True, "subsample": 0.5, "max_features": 0.5}],
    ids=str,
)
def test_a_warm_start_equals_one_longer_fit(settings):
    warm = Regressor(max_iter=3, warm_start=True, random_state=0, **settings).fit(X, Y)
    cold = Regressor(max_iter=7, random_state=0, **settings).fit(X, Y)
    assert_same_model(warm.set_params(max_iter=7).fit(X, Y).fit(X, Y), cold)
    assert_array_equal(warm.validation_score_, cold.validation_score_)
    with pytest.raises(ValueError, match="max_iter=2 must be larger"):
        warm.set_params(max_iter=2).fit(X, Y)
    with pytest.raises(ValueError, match="loss has changed"):
        warm.set_params(max_iter=9, loss="poisson").fit(X, Y**2)


@pytest.mark.parametrize("scoring", ["r2", None, lambda model, X, y: model.score(X, y)])
def test_a_scorer_sees_the_offsets_and_the_rounds_of_earlier_fits(scoring):
    offset = 5 * X[:, 4]
    y, model = Y + offset, Regressor(max_iter=3, scoring=scoring, warm_start=True)
    validation = {"X_val": X[1_000:], "y_val": y[1_000:], "offset_val": offset[1_000:]}
    for n_rounds in (3, 6):
        model.set_params(max_iter=n_rounds).fit(X[:1_000], y[:1_000], offset=offset[:1_000], **validation)
    stages = model.staged_predict(X[1_000:], offset=offset[1_000:])
    assert_allclose(model.validation_score_[1:], [r2_score(y[1_000:], each) for each in stages])


@pytest.mark.parametrize("is_inner", [True, False])
def test_a_loss_function_may_hold_a_number_for_every_row(is_inner):
    def costly(y, scores):
        return WEIGHTS * (scores - y), WEIGHTS, WEIGHTS * (scores - y) ** 2 / 2

    settings = {"max_iter": 3, "early_stopping": True, "validation_split": "last", "validation_fraction": 500}
    model = Regressor(costly, **settings)
    if is_inner:
        model.fit(X, Y)
    else:
        model.fit(X[:1_000], Y[:1_000], X_val=X[1_000:], y_val=Y[1_000:])
    assert_allclose(model.predict(X), Regressor(**settings).fit(X, Y, WEIGHTS).predict(X), atol=1e-9)
