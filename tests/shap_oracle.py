"""Shapley values by their definition: the worth of every coalition of columns."""

from math import comb

import numpy as np


def shapley(worth, n_columns):
    """`worth(known)` is rows by outputs, for a mask of columns. Returns rows by columns by outputs, and the base."""
    masks = (np.arange(2**n_columns)[:, None] >> np.arange(n_columns) & 1).astype(bool)
    worths = [worth(mask) for mask in masks]
    values = np.zeros((len(worths[0]), n_columns, worths[0].shape[1]))
    for coalition, mask in enumerate(masks):
        for column in np.flatnonzero(~mask):
            gain = worths[coalition | 1 << column] - worths[coalition]
            values[:, column] += gain / (n_columns * comb(n_columns - 1, int(mask.sum())))
    return values, worths[0][0]


def by_blending(score, X, background):
    """Unknown columns come from each background row in turn. Needs nothing of the model but its score."""

    def worth(known):
        blends = np.where(known, X[:, None], background).reshape(-1, X.shape[1])
        return score(blends).reshape(len(X), len(background), -1).mean(axis=1)

    return shapley(worth, X.shape[1])


def by_covers(tree, X, leaf_values=None):
    """An unknown column goes both ways, by training weight. `tree` is a `tree_`."""
    values = tree.value.reshape(tree.node_count, -1) if leaf_values is None else leaf_values

    def expected(node, known):
        left, right = tree.children_left[node], tree.children_right[node]
        if left < 0:
            return np.tile(values[node], (len(X), 1))
        cells = X[:, tree.feature[node]]
        if not known[tree.feature[node]]:
            share = tree.weighted_n_node_samples[left] / tree.weighted_n_node_samples[node]
        else:
            is_category = tree.split_kind[node] == 1
            goes_left = (
                np.isin(cells, tree.left_categories(node)) if is_category else cells <= tree.threshold[node]
            )
            share = np.where(np.isnan(cells), tree.missing_go_to_left[node], goes_left)[:, None]
        return share * expected(left, known) + (1 - share) * expected(right, known)

    return shapley(lambda known: expected(0, known), X.shape[1])
