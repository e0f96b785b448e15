"""The top of the page: does the model beat a constant, and its own best member?"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from weald.estimators.combining.scoring import Judge, Predictions, standard_error
from weald.explain.comparison import Comparison
from weald.explain.names import four_digits, shortened
from weald.explain.page.markup import Markup, note, tag
from weald.explain.page.trial import Sample, Trial
from weald.explain.unseen_labels import spell_unseen
from weald.runtime.arrays import Floats


class _Score(NamedTuple):
    value: float
    jackknifed: Floats

    @property
    def margin(self) -> float:
        return float(stdtrit(len(self.jackknifed) - 1, 0.975)) * standard_error(self.jackknifed)


def verdict(trial: Trial, comparison: Comparison | None, compared: Sample) -> Markup:
    judges = trial.judges()
    try:
        own = _score(judges, [output.predictions for output in trial.outputs])
    except AttributeError as error:
        raise ValueError(
            f"scoring={trial.scoring!r} needs probabilities or a decision function, which this model lacks. Use "
            "one that needs only labels."
        ) from error
    constants = [_best_constant(judge) for judge in judges]
    baseline = _score(judges, constants)
    lead = _Score(own.value - baseline.value, own.jackknifed - baseline.jackknifed)
    headline, tone = _against_constant(lead)
    over_outputs = f", the mean over {len(judges)} outputs" if len(judges) > 1 else ""
    style = four_digits(own.value)
    cards = [
        _card("This model", own.value, own.margin, style, f"{trial.measure}{over_outputs}", "own"),
        _card("A constant", baseline.value, baseline.margin, style, _spell_constant(judges, constants)),
    ]
    notes = f"± is a 95% interval, from {trial.n_rows:,} rows. Higher is better."
    if trial.n_unseen:
        notes += f" {spell_unseen(trial.n_unseen)}"
    if comparison is not None:
        best, kind = comparison.best_member, _kind_of_member(comparison)
        cards.append(_card(f"Its best {kind}", best.score, best.margin, style, shortened(best.name)))
        headline += f" {_against_member(comparison, kind)}"
        tone = "doubt" if tone == "good" and comparison.member_wins and comparison.is_clear else tone
        if len(compared.rows) < trial.n_rows:
            whole = format(comparison.ensemble.score, style)
            notes += f" The {kind}s are scored on {compared.words}, where the model scores {whole}."
    return tag(
        "section", tag("h2", headline, css=tone), tag("div", *cards, css="cards"), note(notes), css="verdict"
    )


def _score(judges: list[Judge], predictions: list[Predictions]) -> _Score:
    pairs = list(zip(judges, predictions, strict=True))
    value = float(np.mean([judge.score(predicted) for judge, predicted in pairs]))
    try:
        return _Score(value, np.mean([judge.jackknife(predicted) for judge, predicted in pairs], axis=0))
    except ValueError:
        # Without some of the rows, a class that the score needs may be gone.
        return _Score(value, np.full(1, np.nan))


def _best_constant(judge: Judge) -> Predictions:
    """Chosen on the held-out rows themselves, so that no constant from the fit could claim to do better."""
    answers, classes = judge.lesson.answers[:, 0], judge.lesson.classes
    if classes is None:
        usual = (answers.mean(), *np.quantile(answers, [0.5, 0.05, 0.1, 0.25, 0.75, 0.9, 0.95]))
        choices = [Predictions(np.broadcast_to(number, len(answers))) for number in usual]
    else:
        shares = np.bincount(answers, minlength=len(classes)) / len(answers)
        chances = np.broadcast_to(shares, (len(answers), len(classes)))
        codes = (shares.argmax(), 1 - shares.argmax()) if len(classes) == 2 else (shares.argmax(),)
        choices = [
            Predictions(
                np.broadcast_to(code, len(answers)), chances, chances[:, 1:] if len(classes) == 2 else chances
            )
            for code in codes
        ]
    return max(choices, key=judge.score)


def _spell_constant(judges: list[Judge], constants: list[Predictions]) -> str:
    if len(judges) > 1:
        return "one answer for each output"
    answer, classes = constants[0].values[0], judges[0].lesson.classes
    return f"always {answer:,.5g}" if classes is None else f"always “{shortened(classes[answer])}”"


def _against_constant(lead: _Score) -> tuple[str, str]:
    if math.isnan(lead.value):
        return "The score is undefined on these rows.", "doubt"
    if lead.value <= 0:
        return "The model does no better than a constant.", "bad"
    if lead.value > lead.margin:
        return "The model clearly beats a constant.", "good"
    return "The model beats a constant, but that could be chance.", "doubt"


def _kind_of_member(comparison: Comparison) -> str:
    return "shorter run" if comparison.members[0].name == "first round" else "member"


def _against_member(comparison: Comparison, kind: str) -> str:
    if comparison.best_member.lead == 0 or not comparison.is_clear:
        return f"Its best {kind} does about as well."
    return f"Its best {kind} does better." if comparison.member_wins else f"It beats its best {kind}."


def _card(title: str, score: float, margin: float, style: str, detail: str, css: str = "") -> Markup:
    value = "n/a" if math.isnan(score) else f"{score:z{style}}"
    doubt = None if math.isnan(margin) else tag("small", f" ± {margin:{style}}")
    return tag("div", tag("h3", title), tag("p", value, doubt, css="score"), tag("p", detail), css=css)
