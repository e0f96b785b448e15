"""Isolation forests and random tree embeddings."""

import numpy as np
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_circles
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import weald

X = np.random.default_rng(0).standard_t(3, size=(600, 4))


@pytest.mark.parametrize(
    "settings",
    [{}, {"max_samples": 0.1, "bootstrap": True}, {"max_features": 2, "contamination": 0.1}],
    ids=str,
)
def test_isolation_scores_agree_with_scikit_learns(settings):
    ours, theirs = (
        library.IsolationForest(n_estimators=400, random_state=0, **settings).fit(X)
        for library in (weald, sklearn.ensemble)
    )
    assert np.abs(ours.score_samples(X) - theirs.score_samples(X)).mean() < 0.01
    assert ours.offset_ == pytest.approx(theirs.offset_, abs=0.015)
    assert ours.max_samples_ == theirs.max_samples_ == len(ours.estimators_samples_[0])


def test_isolation_score_is_the_mean_path_length_of_the_members():
    forest = weald.IsolationForest(n_estimators=10, max_samples=8, max_features=0.5, random_state=0).fit(X)

    def further_splits(n):
        return n - 1 if n <= 2 else 2 * (np.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n

    lengths = [
        member.decision_path(X[:, columns]).sum(axis=1).A1
        - 1
        + [further_splits(n) for n in member.tree_.n_node_samples[member.apply(X[:, columns])]]
        for member, columns in zip(forest.estimators_, forest.estimators_features_, strict=True)
    ]
    assert_allclose(forest.score_samples(X), -(2 ** (-np.mean(lengths, axis=0) / further_splits(8))))


def test_contamination_is_the_share_called_outliers():
    assert (weald.IsolationForest(contamination=0.05, random_state=0).fit_predict(X) == -1).sum() == 30


def test_rows_drawn_without_replacement_follow_their_weights():
    weights = np.append([1e12] * 5, np.tile([1, 0, 3, 0, 0], 119))
    forest = weald.IsolationForest(n_estimators=300, max_samples=25, random_state=0).fit(
        X, sample_weight=weights
    )
    bags = np.array(forest.estimators_samples_)
    assert all(len(set(bag)) == 25 for bag in bags)
    drawn, counts = np.unique(weights[bags], return_counts=True)
    assert_array_equal(drawn, [1, 3, 1e12])
    assert_allclose(counts / 300, [5.1, 14.9, 5], atol=0.4)


def test_an_embedding_marks_one_leaf_a_tree():
    embedding = weald.RandomTreesEmbedding(8, max_depth=3, random_state=0)
    coded = embedding.fit_transform(X)
    assert sparse.issparse(coded)
    assert coded.shape[1] == sum(member.get_n_leaves() for member in embedding) <= 64
    assert (coded != embedding.one_hot_encoder_.transform(embedding.apply(X))).nnz == 0
    names = embedding.get_feature_names_out()[coded[[0]].indices]
    assert list(names) == [
        f"randomtreesembedding_{tree}_{leaf}" for tree, leaf in enumerate(embedding.apply(X)[0])
    ]
    assert_array_equal(embedding.set_params(sparse_output=False).fit_transform(X), coded.toarray())


def test_an_embedding_makes_circles_linear():
    points, labels = make_circles(300, factor=0.4, noise=0.05, random_state=0)
    model = make_pipeline(weald.RandomTreesEmbedding(30, random_state=0), LogisticRegression())
    assert model.fit(points[:200], labels[:200]).score(points[200:], labels[200:]) > 0.97
