"""Score the members' out-of-fold rows, watch whether new members still help, and choose the blend."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from weald.estimators.auto.clock import now
from weald.estimators.auto.study import Study
from weald.estimators.combining.blending import checked_score, judge_where_predicted, select_greedily
from weald.estimators.combining.scoring import Scoring
from weald.model.links import apply_link
from weald.runtime.arrays import FloatMatrix, Floats

N_ROUNDS = 16
_MOST_ROWS = 50_000
_SHARES_TRIED = (0.1, 0.25, 0.5, 1.0)
# A member has helped if it takes this share off the blend's loss.
_LEAST_GAIN = 3e-4


def default_scoring(study: Study) -> str:
    return "neg_log_loss" if study.n_classes else "neg_root_mean_squared_error"


class Selector:
    """Judges by the rows that `scores` cover, or by an even sample of them."""

    def __init__(self, study: Study, scoring: Scoring | None, scores: FloatMatrix) -> None:
        covered = np.flatnonzero(~np.isnan(scores[:, 0]))
        self._rows, self._link = covered[:: -(-len(covered) // _MOST_ROWS)], study.link
        is_judged = np.full((len(scores), 1), np.nan)
        is_judged[self._rows] = 0
        self._judge, self._loss_judge = (
            judge_where_predicted([is_judged], each, study.lesson, study.weights)[0]
            for each in (scoring or default_scoring(study), default_scoring(study))
        )
        self._blend = scores[self._rows]
        self.seconds_a_score = np.inf

    def score(self, scores: FloatMatrix) -> float:
        start = now()
        score = checked_score(self._judge, apply_link(self._link, scores[self._rows]))
        self.seconds_a_score = min(self.seconds_a_score, now() - start)
        return score

    def is_helped_by(self, scores: FloatMatrix) -> bool:
        """Mix the member into a running blend. This goes by the loss, since scores like accuracy move by luck."""
        step = scores[self._rows] - self._blend
        merits = {
            share: checked_score(self._loss_judge, apply_link(self._link, self._blend + share * step))
            for share in (0.0, *_SHARES_TRIED)
        }
        best = max(merits, key=merits.__getitem__)
        self._blend = self._blend + best * step
        return merits[best] - merits[0.0] > _LEAST_GAIN * abs(merits[0.0])

    def weigh(self, scores: Sequence[FloatMatrix], seconds: float) -> Floats:
        n_rounds = int(np.clip(seconds / (len(scores) * self.seconds_a_score + 1e-9), 1, N_ROUNDS))
        return select_greedily([each[self._rows] for each in scores], self._judge, n_rounds, self._link)
