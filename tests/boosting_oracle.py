"""Histogram boosting the slow and obvious way, with float64 sums, to judge the real thing by."""

import numpy as np
from scipy.special import expit

from weald.data.edges import learn_edges
from weald.data.table import Table


def bin_numbers(X, training_X, max_bins=255):
    edges = learn_edges(Table(training_X), max_bins, 1)
    cuts = np.split(edges.cuts, edges.starts[1:-1])
    return np.where(
        np.isnan(X), 0, 1 + np.column_stack([np.searchsorted(*pair) for pair in zip(cuts, X.T, strict=True)])
    )


def best_split(bins, gradients, hessians, min_rows, l1, l2, min_hessian):
    """The gain, the column, and which of its bins go left."""

    def worth(gradient, hessian):
        return np.maximum(np.abs(gradient) - l1, 0) ** 2 / (hessian + l2)

    best = 0.0, None, None
    for column, numbers in enumerate(bins.T):
        sums = np.array([np.bincount(numbers, amounts, 257) for amounts in (gradients, hessians, None)])
        for missing_left in (False, True) if sums[2, 0] else (False,):
            left = np.cumsum(sums[:, 1:], axis=1) + sums[:, :1] * missing_left
            right = np.cumsum(sums[:, :0:-1], axis=1)[:, -2::-1] + sums[:, :1] * (not missing_left)
            left = left[:, :-1]
            is_valid = (np.minimum(left[2], right[2]) >= min_rows) & (
                np.minimum(left[1], right[1]) >= min_hessian
            )
            with np.errstate(all="ignore"):
                gains = np.where(
                    is_valid, worth(*left[:2]) + worth(*right[:2]) - worth(*sums[:2].sum(axis=1)), 0
                )
            if gains.max() > best[0] * (1 + 1e-10):
                goes_left = np.arange(257) <= gains.argmax() + 1
                goes_left[0] = missing_left
                best = gains.max(), column, goes_left
    return best


def tree_values(
    bins, gradients, hessians, n_training, n_leaves, min_rows=20, l1=0.0, l2=0.0, min_hessian=1e-3
):
    """Each row's value in a tree grown best first on the first rows."""

    def leaf(rows):
        own = rows[rows < n_training]
        return rows, own, *best_split(bins[own], gradients[own], hessians[own], min_rows, l1, l2, min_hessian)

    leaves = [leaf(np.arange(len(bins)))]
    while len(leaves) < n_leaves and max(each[2] for each in leaves) > 0:
        rows, _, _, column, goes_left = leaves.pop(np.argmax([each[2] for each in leaves]))
        is_left = goes_left[bins[rows, column]]
        leaves += [leaf(rows[is_left]), leaf(rows[~is_left])]
    values = np.empty(len(bins))
    for rows, own, *_ in leaves:
        total = gradients[own].sum()
        values[rows] = -np.sign(total) * max(abs(total) - l1, 0) / (hessians[own].sum() + l2)
    return values


def boosted_scores(
    X, y, weights=None, *, new_X=None, logistic=False, rounds=1, n_leaves=31, rate=0.1, **rules
):
    """The scores of `new_X`, or else of X, under squared error or log loss."""
    bins, weights = (
        bin_numbers(X if new_X is None else np.vstack([X, new_X]), X),
        np.ones(len(y)) if weights is None else weights,
    )
    mean = np.average(y, weights=weights)
    scores, longest = (
        np.full(len(bins), np.log(mean / (1 - mean)) if logistic else mean),
        3 if logistic else np.inf,
    )
    for _ in range(rounds):
        fitted = expit(scores[: len(y)]) if logistic else scores[: len(y)]
        hessians = weights * (fitted * (1 - fitted) if logistic else 1)
        values = tree_values(bins, weights * (fitted - y), hessians, len(y), n_leaves, **rules)
        scores += np.clip(rate * values, -longest, longest)
    return scores if new_X is None else scores[len(y) :]
