"""The columns that members read in place of the table's own: scaled numbers, indicators and target statistics."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.special import ndtri

from weald.data.table import Table
from weald.estimators.combining.folds import Split
from weald.estimators.combining.members import Rows
from weald.runtime.arrays import FloatMatrix, Floats, Ints

Shape = Literal["straight", "normal", "ramps"]

MOST_INDICATORS = 48
N_RAMPS = 6
_FEWEST_ROWS_INDICATED = 3
_N_KNOTS = 33
_PRIOR_ROWS = 0.5, 50.0


class Curve(NamedTuple):
    """A function of one column: straight between its knots, and flat beyond them."""

    source: int
    knots: Floats
    values: Floats
    if_missing: float

    def __call__(self, cells: NDArray[Any]) -> Floats:
        values = np.interp(cells, self.knots, self.values)
        values[np.isnan(cells) | ~np.isfinite(values)] = self.if_missing
        return values


@dataclass(frozen=True, eq=False)
class Encoding:
    """The `kept` columns of a table as they are, and then some curves, whose knots and values lie end to end."""

    kept: Ints
    sources: Ints
    starts: Ints
    knots: Floats
    values: Floats
    if_missing: Floats

    @classmethod
    def of(cls, curves: Iterable[Curve], kept: Iterable[int] = ()) -> Encoding:
        sources, knots, values, if_missing = list(zip(*curves, strict=True)) or [()] * 4
        return cls(
            np.array(list(kept), np.int64),
            np.array(sources, np.int64),
            np.cumsum([0, *map(len, knots)], dtype=np.int64),
            np.concatenate([np.empty(0), *knots]),
            np.concatenate([np.empty(0), *values]),
            np.array(if_missing, np.float64),
        )

    @property
    def n_columns(self) -> int:
        return len(self.kept) + len(self.sources)

    def curves(self) -> Iterator[Curve]:
        for index, source in enumerate(self.sources.tolist()):
            own = slice(self.starts[index], self.starts[index + 1])
            yield Curve(source, self.knots[own], self.values[own], self.if_missing[index])

    def table(self, table: Table) -> Table:
        return self.beside_kept(table, [curve(table.column(curve.source)) for curve in self.curves()])

    def beside_kept(self, table: Table, columns: Sequence[Floats]) -> Table:
        n_levels = np.append(table.n_levels[self.kept], np.zeros(len(columns), np.int64))
        return Table([*map(table.column, self.kept.tolist()), *columns], n_levels)

    def matrix(self, table: Table, dtype: DTypeLike = np.float64) -> FloatMatrix:
        """The curves alone."""
        matrix = np.empty((len(self.sources), table.n_rows), dtype)
        for index, curve in enumerate(self.curves()):
            matrix[index] = curve(table.column(curve.source))
        return np.ascontiguousarray(matrix.T)


def learn_design(table: Table, shape: Shape) -> Encoding:
    """Centred numbers of like size with nothing missing, as linear, kernel and network members need them.

    A number stays 'straight', is bent to a 'normal' distribution, or is also cut into 'ramps' between quantiles.
    """
    curves: list[Curve] = []
    for source, n_levels in enumerate(table.n_levels.tolist()):
        cells = table.column(source).astype(np.float64)
        own = list(_indicators(source, cells) if n_levels else _number_curves(source, cells, shape))
        if np.count_nonzero(np.isnan(cells)) >= _FEWEST_ROWS_INDICATED:
            own.append(Curve(source, np.zeros(1), np.zeros(1), 1.0))
        for curve in own:
            if np.ptp(values := curve(cells)) > 0:
                mean = values.mean()
                curves.append(curve._replace(values=curve.values - mean, if_missing=curve.if_missing - mean))
    return Encoding.of(curves)


def _indicators(source: int, codes: Floats) -> Iterator[Curve]:
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
    for level in np.argsort(-counts, kind="stable")[:MOST_INDICATORS].tolist():
        if counts[level] >= _FEWEST_ROWS_INDICATED:
            yield Curve(source, level + np.array([-1.0, 0.0, 1.0]), np.array([0.0, 1.0, 0.0]), 0.0)


def _number_curves(source: int, cells: Floats, shape: Shape) -> Iterator[Curve]:
    cells = np.sort(cells[np.isfinite(cells)])
    if not len(cells) or cells[0] == cells[-1]:
        return

    def quantiles(count: int) -> Floats:
        return np.unique(cells[np.linspace(0, len(cells) - 1, count).round().astype(np.intp)])

    knots = quantiles(_N_KNOTS)
    if shape == "normal":
        ranks = np.searchsorted(cells, knots, "left") + np.searchsorted(cells, knots, "right")
        values = ndtri(ranks / (2 * len(cells)))
    else:
        # Outliers are drawn in smoothly, so that none of them decides a fit alone.
        size = np.abs(knots).max()
        values = (knots / size - np.median(cells / size)) / (cells / size).std()
        values = 3 * np.arcsinh(values / 3)
    seen = np.interp(cells, knots, values)
    # Between knots that all but coincide the slope overflows, and the column then gets no curve.
    with np.errstate(invalid="ignore"):
        spread = seen.std() * (2 if len(knots) == 2 else 1)
    if np.isfinite(spread) and spread > 0:
        yield Curve(source, knots, (values - seen.mean()) / spread, 0.0)
    if shape == "ramps" and len(edges := quantiles(N_RAMPS + 1)) > 2:
        for first in range(len(edges) - 1):
            yield Curve(source, edges[first : first + 2], np.array([0.0, 1.0]), 0.5)


def learn_statistics(
    table: Table,
    sources: Ints,
    outcomes: FloatMatrix,
    weights: Floats | None,
    rows: Rows,
    inner_splits: Sequence[Split],
    *,
    keeps_sources: bool,
) -> tuple[Encoding, Table]:
    """Each level's mean outcomes among `rows`, and the table to learn from.

    In that table, no row's statistic has seen its own outcome: those of `rows` come from the inner splits.
    """
    weights = np.ones(table.n_rows) if weights is None else weights
    curves, columns = [], []
    for source in sources.tolist():
        n_levels = int(table.n_levels[source])
        levels = np.nan_to_num(table.column(source), nan=n_levels).astype(np.intp)
        for outcome in outcomes.T:
            surplus = outcome - np.average(outcome[rows], weights=weights[rows])
            prior = _count_prior_rows(levels[rows], surplus[rows], weights[rows])
            means = _level_means(levels[rows], surplus[rows], weights[rows], n_levels, prior)
            curves.append(Curve(source, np.arange(float(n_levels)), means[:-1], means[-1]))
            columns.append(column := means[levels])
            column[rows] = 0.0
            for known, asked in inner_splits:
                means = _level_means(levels[known], surplus[known], weights[known], n_levels, prior)
                column[asked] = means[levels[asked]]
    kept = np.setdiff1d(np.arange(table.n_columns), [] if keeps_sources else sources)
    encoding = Encoding.of(curves, kept)
    return encoding, encoding.beside_kept(table, columns)


def _level_means(levels: Ints, surplus: Floats, weights: Floats, n_levels: int, prior: float) -> Floats:
    """As if `prior` average rows had joined each level. The last is that of missing values."""
    totals = np.bincount(levels, surplus * weights, n_levels + 1)
    return totals / (np.bincount(levels, weights, n_levels + 1) + prior)


def _count_prior_rows(levels: Ints, surplus: Floats, weights: Floats) -> float:
    """The variance within levels over that between them: the less they differ, the less a few rows prove."""
    sizes, totals = np.bincount(levels, weights), np.bincount(levels, surplus * weights)
    sizes, totals = sizes[sizes > 0], totals[sizes > 0]
    explained = (totals**2 / sizes).sum()
    within = (weights @ surplus**2 - explained) / max(len(levels) - len(sizes), 1)
    between = (explained - (len(sizes) - 1) * within) / sizes.sum()
    return float(np.clip(within / between if between > 0 else np.inf, *_PRIOR_ROWS))
