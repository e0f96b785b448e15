"""Members that the user adds. They read the table as it was given, and cannot be stopped once begun."""

from __future__ import annotations

import math
import tracemalloc
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from weald.estimators.auto.clock import now
from weald.estimators.auto.fitted import Output, Term
from weald.estimators.auto.recipe import Cost, Path, Recipe, Task
from weald.estimators.auto.study import Study
from weald.estimators.combining.folds import Candidate, fit_on_rows
from weald.estimators.combining.members import Rows, ask_member, parameters_named, take_rows
from weald.estimators.combining.named import passed_on

_FEWEST_ROWS_TRIED = 100
_GROWTH = 3


@dataclass(frozen=True)
class UserMember(Recipe):
    template: Any = field(default=None, compare=False)
    measured: Cost = Cost(0.0)  # noqa: RUF009

    @property
    def estimator(self) -> Any:
        return self.template

    def output(self, study: Study) -> Output:
        if not study.n_classes:
            return "scores"
        return "chances" if hasattr(self.template, "predict_proba") else "shares"

    def needs_calibration(self, study: Study) -> bool:
        return bool(study.n_classes)

    def cost(self, study: Study, n_stages: int | None = None) -> Cost:
        return self.measured

    def fit(self, study: Study, task: Task) -> Path:
        return Path([(Term(self._fit_on(study, study.split(task.fold)[0], task.seed)),)])

    def tried_out(self, study: Study, seconds: float) -> Self:
        """With its cost measured on ever more rows, for about as long as one fold may take, and extrapolated."""
        train, cost, earlier = study.splits[0][0], Cost(0.0), None
        order, n_rows = np.random.default_rng(0).permutation(len(train)), _FEWEST_ROWS_TRIED
        while (growth := study.n_training_rows / n_rows) >= 2 and n_rows <= len(train):
            if found := self._measure(study, train[np.sort(order[:n_rows])]):
                # Costs grow at least in proportion to the rows, and at most with their cube.
                ratios = np.divide(found, earlier) if earlier else np.zeros(2)
                powers = np.log(np.clip(ratios, _GROWTH, _GROWTH**3)) / math.log(_GROWTH)
                cost = Cost(*(found * growth**powers))
                if found.seconds * _GROWTH ** powers[0] > seconds / 2:
                    break
            earlier, n_rows = found, n_rows * _GROWTH
        return replace(self, measured=cost)

    def _measure(self, study: Study, rows: Rows) -> Cost | None:
        """None if it fails, which it may do for want of rows alone."""
        was_tracing, start = tracemalloc.is_tracing(), now()
        tracemalloc.start()
        tracemalloc.reset_peak()
        held = tracemalloc.get_traced_memory()[0]
        try:
            member, asked = self._fit_on(study, rows, 0), rows[: max(len(rows) // study.n_folds, 1)]
            ask_member(self.name, member, take_rows(study.lesson.X, asked), "predict", study.lesson.classes)
            return Cost(max(now() - start, 1e-9), max(tracemalloc.get_traced_memory()[1] - held, 1))
        except Exception:
            return None
        finally:
            if not was_tracing:
                tracemalloc.stop()

    def _fit_on(self, study: Study, rows: Rows, seed: int) -> Any:
        member = clone(self.template)
        unseeded = [path for path, value in parameters_named(member, "random_state").items() if value is None]
        member.set_params(**dict.fromkeys(unseeded, seed))
        params = passed_on(member, {"sample_weight": study.weights, "groups": study.groups})
        return fit_on_rows(Candidate(self.name, member, params), study.lesson, rows)
