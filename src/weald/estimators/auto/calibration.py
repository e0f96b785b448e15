"""Put a member's scores on the scale of the others, by its out-of-fold rows."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize

from weald.estimators.auto.study import Study
from weald.estimators.combining.members import one_hot
from weald.model.links import apply_link
from weald.runtime.arrays import FloatMatrix, Floats

_MOST_ROWS = 10_000


def calibrate(scores: FloatMatrix, study: Study) -> tuple[float, Floats]:
    """A scale, and for classes a shift for each."""
    rows = np.flatnonzero(~np.isnan(scores[:, 0]))
    rows = rows[:: -(-len(rows) // _MOST_ROWS)]
    weights = np.ones(len(rows)) if study.weights is None else study.weights[rows]
    if not study.n_classes:
        # The exponential of a mean logarithm falls short of the mean.
        return float(weights @ study.target[rows] / (weights @ scores[rows, 0])), np.zeros(1)
    # One imagined row, of no class in particular, keeps a perfect ranking finite.
    weights, doubt = weights / weights.sum(), 1 / (len(rows) + 1)
    truth = (1 - doubt) * one_hot(study.lesson.answers[rows, 0], study.n_classes) + doubt / study.n_classes
    middle = scores[rows].mean(axis=0)
    spread = float((scores[rows] - middle).std()) or 1.0
    centred = (scores[rows] - middle) / spread

    def loss_and_slopes(point: Floats) -> tuple[float, Floats]:
        chances = apply_link(study.link, point[0] * centred + point[1:])
        errors = (weights[:, None] * (chances - truth))[:, -study.n_slots :]
        loss = -weights @ (truth * np.log(chances + 1e-300)).sum(axis=1)
        return float(loss), np.append((errors * centred).sum(), errors.sum(axis=0))

    # Folds' means rank their own rows backwards, and a negative scale would learn the target from that.
    bounds = [(0, None), *[(None, None)] * study.n_slots]
    best = minimize(loss_and_slopes, np.append(1.0, study.baseline(rows)), jac=True, bounds=bounds).x
    return float(best[0] / spread), best[1:] - best[0] * middle / spread
