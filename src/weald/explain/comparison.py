"""The result of `compare`, and how it reads as text and in a notebook."""

from __future__ import annotations

import html
import math
from dataclasses import dataclass
from typing import NamedTuple

from weald.explain.names import four_digits
from weald.explain.unseen_labels import spell_unseen

_MOST_SHOWN = 10


class Standing(NamedTuple):
    """How one model did. Margins are half a 95% interval, and NaN stands for what could not be worked out."""

    name: str
    """The member's, or 'ensemble'."""
    score: float
    """Higher is better."""
    margin: float
    """Of the score."""
    lead: float
    """Its score less the ensemble's."""
    lead_margin: float
    """Worked out row by row against the ensemble, so it is often narrower than either `margin`."""
    disagreement: float
    """With the ensemble: the share of rows with another label, or the root mean square difference."""


@dataclass(frozen=True, repr=False)
class Comparison:
    """An ensemble beside its members. `pandas.DataFrame(comparison.members)` gives them all as a table."""

    scoring: str
    """The scorer's name."""
    n_rows: int
    """How many rows were scored."""
    ensemble: Standing
    """The `Standing` of the whole."""
    members: tuple[Standing, ...]
    """That of each member, in the ensemble's order."""
    disagreement: float
    """Between two members, on average, in the units of `Standing.disagreement`."""
    has_labels: bool
    """Whether it is a classifier."""
    is_clear: bool
    """Whether the gap to the best member is beyond chance, allowing for its being the best of many."""
    n_unseen: int = 0
    """How many rows have a label that the fit never saw."""

    @property
    def best_member(self) -> Standing:
        """The member with the highest score."""
        return self._ranked()[0]

    @property
    def member_wins(self) -> bool:
        """Whether that member beats the ensemble."""
        return self.best_member.lead > 0

    @property
    def verdict(self) -> str:
        """Who wins, in a sentence."""
        best = self.best_member
        if best.lead == 0:
            return f"A tie: the ensemble scores no better than {best.name!r} alone."
        gap = self._with_margin(abs(best.lead), best.lead_margin)
        doubt = "" if self.is_clear else f" On {self.n_rows:,} rows, that could be chance."
        if self.member_wins:
            return f"A member wins: {best.name!r} beats the ensemble by {gap}.{doubt}"
        return f"The ensemble wins: it beats its best member, {best.name!r}, by {gap}.{doubt}"

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
            for name, *cells in rows
        ]
        return "\n".join([*lines, "", *self._notes(), self.verdict])

    def _repr_html_(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        heading, *rows = self._rows()
        body = "".join(row(cells, "td") for cells in rows)
        return (
            f"<table><thead>{row(heading, 'th')}</thead><tbody>{body}</tbody></table>"
            f"<p>{html.escape(' '.join(self._notes()))}</p><p><strong>{html.escape(self.verdict)}</strong></p>"
        )

    def _ranked(self) -> list[Standing]:
        return sorted(self.members, key=lambda each: math.inf if math.isnan(each.score) else -each.score)

    def _rows(self) -> list[tuple[str, ...]]:
        def cells(standing: Standing) -> tuple[str, ...]:
            name, score = standing.name, self._with_margin(standing.score, standing.margin)
            if standing is self.ensemble:
                return name, score, "", ""
            lead = self._with_margin(standing.lead, standing.lead_margin, sign="+")
            return name, score, lead, self._spell(standing.disagreement)

        ranked = self._ranked()
        rows = [cells(standing) for standing in (self.ensemble, *ranked)]
        if len(ranked) > _MOST_SHOWN:
            rows[_MOST_SHOWN // 2 + 1 : -1] = [(f"({len(ranked) - _MOST_SHOWN // 2 - 1:,} more)", "", "", "")]
        return [("", self.scoring, "against ensemble", "differs from it"), *rows]

    def _notes(self) -> list[str]:
        notes = [f"± is a 95% interval, from {self.n_rows:,} rows."]
        if self.n_unseen:
            notes.append(spell_unseen(self.n_unseen))
        scores = [each.score for each in self.members if not math.isnan(each.score)]
        if len(self.members) > _MOST_SHOWN:
            notes.append(f"The mean member scores {self._with_margin(sum(scores) / len(scores), math.nan)}.")
        if not math.isnan(self.disagreement):
            spread = self._spell(self.disagreement)
            how = f"on {spread} of the rows" if self.has_labels else f"by {spread} (root mean square)"
            notes.append(f"Two members disagree {how}, on average.")
        return notes

    def _spell(self, disagreement: float) -> str:
        if math.isnan(disagreement):
            return "n/a"
        return f"{disagreement:.1%}" if self.has_labels else f"{disagreement:.4g}"

    def _with_margin(self, value: float, margin: float, sign: str = "") -> str:
        """To as many decimals as give the ensemble's score four digits."""
        if math.isnan(value):
            return "n/a"
        style = four_digits(self.ensemble.score)
        return f"{value:{sign}{style}}" + ("" if math.isnan(margin) else f" ± {margin:{style}}")
