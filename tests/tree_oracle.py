"""Naive versions of what the deep grower computes."""

import numpy as np
from scipy.special import xlogy


def loss(y, weights, criterion):
    """Weight times impurity of some rows, averaged over the outputs."""
    return np.mean([_loss_of_output(column, weights, criterion) for column in y.reshape(len(y), -1).T])


def _loss_of_output(y, weights, criterion):
    total = weights.sum()
    if criterion in ("gini", "entropy"):
        shares = np.bincount(y, weights) / total
        return total * (
            1 - shares @ shares if criterion == "gini" else -xlogy(shares, shares).sum() / np.log(2)
        )
    if criterion == "absolute_error":
        return (np.abs(y[:, None] - y) @ weights).min()
    mean = weights @ y / total
    if criterion == "poisson":
        return weights @ xlogy(y, y / mean) if mean > 0 else np.inf
    return weights @ (y - mean) ** 2


def partitions(column):
    """Every way to send rows left by a cut, with missing values on either side."""
    for value in np.unique(column[~np.isnan(column)]):
        yield column <= value
        if np.isnan(column).any():
            yield ~(column > value)


def lowest_loss(X, y, weights, criterion, min_rows=1):
    """The least loss that any one split leaves, or infinity if none is allowed."""
    losses = [
        loss(y[left], weights[left], criterion) + loss(y[~left], weights[~left], criterion)
        for column in X.T
        for left in partitions(column)
        if min(left.sum(), (~left).sum()) >= min_rows
    ]
    return min(losses, default=np.inf)


def rows_by_node(tree, X, rows=None):
    """The rows that reach each node of a `tree_` of numeric splits."""
    reached = {0: np.arange(len(X)) if rows is None else rows}
    for node in np.flatnonzero(tree.children_left >= 0):
        values = X[reached[node], tree.feature[node]]
        left = np.where(np.isnan(values), tree.missing_go_to_left[node] == 1, values <= tree.threshold[node])
        reached[tree.children_left[node]], reached[tree.children_right[node]] = (
            reached[node][left],
            reached[node][~left],
        )
    return reached


def assert_same_model(first, second):
    for name, ours in first.model_.arrays._asdict().items():
        theirs = getattr(second.model_.arrays, name)
        assert ours.tobytes() == theirs.tobytes(), f"{name} differ: {_first_difference(ours, theirs)}"


def _first_difference(ours, theirs):
    pairs = enumerate(zip(map(repr, ours.tolist()), map(repr, theirs.tolist()), strict=False))
    return next(((place, *pair) for place, pair in pairs if pair[0] != pair[1]), "in length or type")


def visits(tree, X):
    """Each pair of a row and a node on its path, as two arrays, by a plain walk down a `tree_`."""
    rows, nodes, found = np.arange(len(X)), np.zeros(len(X), int), []
    while len(rows):
        found.append((rows, nodes))
        is_split = tree.children_left[nodes] >= 0
        rows, nodes = rows[is_split], nodes[is_split]
        values = X[rows, tree.feature[nodes]]
        left, is_missing = values <= tree.threshold[nodes], np.isnan(values)
        for node in np.unique(nodes[tree.split_kind[nodes] == 1]):
            here = np.flatnonzero(nodes == node)
            left[here] = np.isin(values[here], tree.left_categories(node))
            is_missing[here] = ~np.isin(values[here], tree._schema.levels(tree.feature[node]))
        left = np.where(is_missing, tree.missing_go_to_left[nodes] == 1, left)
        nodes = np.where(left, tree.children_left[nodes], tree.children_right[nodes])
    return map(np.concatenate, zip(*found, strict=True))


def plain_apply(tree, X):
    leaves, (rows, nodes) = np.zeros(len(X), int), visits(tree, X)
    np.maximum.at(leaves, rows, nodes)
    return leaves
