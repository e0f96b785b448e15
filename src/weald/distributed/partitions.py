"""A table that stays on the workers in partitions, and what those agree on: its schema and its labels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from distributed import Client, Future
from numpy.typing import NDArray

from weald.data.categories import chosen_columns
from weald.data.containers import (
    Column,
    columns_of,
    factorize,
    has_category_dtype,
    is_partitioned,
    is_series,
    unwrap,
)
from weald.data.schema import Schema, learn_columns, open_table
from weald.data.table import MAX_ROWS
from weald.data.targets import encode_labels, read_labels, read_numbers, read_weights
from weald.data.values import read_vector
from weald.distributed.blocks import blocks_in_step
from weald.distributed.cluster import current_client, releasing, result_of, results_of, submit
from weald.runtime.arrays import Floats, Ints


def check_table(X: Any) -> None:
    if not is_partitioned(X) or not hasattr(X, "to_delayed") or getattr(X, "ndim", None) != 2:
        raise ValueError(f"X must be a 2D Dask array or a Dask data frame, but it is {X!r:.120}.")
    if isinstance(X, da.Array) and not isinstance(X._meta, np.ndarray):
        raise TypeError(f"The chunks of X must be dense NumPy arrays, not {type(X._meta).__name__}.")


class Answers(NamedTuple):
    """A partition's label codes or numbers, a column for each output, and its weights."""

    values: NDArray[Any]
    weights: Floats | None

    @property
    def present(self) -> NDArray[np.bool_]:
        return np.ones(len(self.values), bool) if self.weights is None else self.weights > 0

    def take(self, rows: Any) -> Answers:
        return Answers(self.values[rows], None if self.weights is None else self.weights[rows])


class Tally(NamedTuple):
    """Of rows that have weight: how many, the least and greatest answer, and for each class its rows and weight.

    Numbers count as one class, and have a weighted mean.
    """

    counts: Ints
    totals: Floats
    mean: float
    lowest: float
    highest: float
    n_outputs: int

    @classmethod
    def of(cls, answers: Answers, n_classes: int, rows: NDArray[np.bool_] | None = None) -> Tally:
        rows = answers.present if rows is None else rows
        values, weights = answers.values[rows], None if answers.weights is None else answers.weights[rows]
        codes = values[:, 0] if n_classes else np.zeros(len(values), np.intp)
        return cls(
            np.bincount(codes, minlength=max(n_classes, 1)),
            np.bincount(codes, weights, max(n_classes, 1)).astype(np.float64),
            np.average(values[:, 0], weights=weights) if len(values) else 0.0,
            values.min() if len(values) else np.inf,
            values.max() if len(values) else -np.inf,
            values.shape[1],
        )

    @classmethod
    def joined(cls, tallies: Sequence[Tally]) -> Tally:
        counts, totals, means, lowest, highest, n_outputs = map(np.array, zip(*tallies, strict=True))
        if not totals.any():
            raise ValueError("Every sample_weight is zero. At least one row needs a weight above zero.")
        mean = np.average(means, weights=totals.sum(axis=1))
        return cls(
            counts.sum(axis=0), totals.sum(axis=0), mean, lowest.min(), highest.max(), int(n_outputs[0])
        )


@dataclass(frozen=True)
class Partitions:
    """The partitions that have rows, as the user's own arrays or frames, and their rows of y and the weights."""

    client: Client
    tables: list[Future]
    targets: list[Future]
    weights: list[Future] | None
    sizes: Ints
    held: list[Future]
    """Whatever is added here is freed with the partitions."""

    @classmethod
    @contextmanager
    def of(cls, X: Any, y: Any, sample_weight: Any) -> Iterator[Partitions]:
        check_table(X)
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        client = current_client()
        with releasing() as held:
            given = {"X": X, "y": y, "sample_weight": sample_weight}
            pieces = _compute(client, {name: each for name, each in given.items() if each is not None}, held)
            sizes = {
                name: np.array(results_of([submit(client, len, piece) for piece in each]))
                for name, each in pieces.items()
            }
            if not 0 < (n_rows := sizes["X"].sum()) <= MAX_ROWS:
                raise ValueError(f"X has {n_rows:,} sample(s), and weald takes from 1 to {MAX_ROWS:,}.")
            for name in pieces:
                if sizes[name].sum() != n_rows:
                    raise ValueError(
                        f"X and {name} have inconsistent numbers of samples: [{n_rows}, {sizes[name].sum()}]."
                    )
            kept = sizes["X"][sizes["X"] > 0]
            aligned = {name: _align(client, pieces[name], sizes[name], kept) for name in pieces}
            held += [piece for each in aligned.values() for piece in each]
            yield cls(client, aligned["X"], aligned["y"], aligned.get("sample_weight"), kept, held)

    @property
    def starts(self) -> Ints:
        """Each partition's first row, and then their end."""
        return np.append(0, np.cumsum(self.sizes))

    def followed_by(self, later: Partitions) -> Partitions:
        """The rows of both tables, without their answers."""
        if (n_rows := self.sizes.sum() + later.sizes.sum()) > MAX_ROWS:
            raise ValueError(f"X and X_val have {n_rows:,} rows, and weald takes at most {MAX_ROWS:,}.")
        self.held.extend(later.held)
        return Partitions(
            self.client, self.tables + later.tables, [], None, np.append(self.sizes, later.sizes), self.held
        )

    def release(self, n_kept: int = 0) -> None:
        """Let Dask free all but the first of the results held, once no task needs them."""
        while len(self.held) > n_kept:
            self.held.pop().release()

    def take(self, rows: Future, pieces: list[Future] | None = None, pick: Any = None) -> list[Future]:
        """Each partition's share of some sorted rows of the whole: from X, or by `pick` from other `pieces`."""
        starts = self.starts
        return self.map(
            _take_own, pieces or self.tables, starts[:-1], starts[1:], shared=[rows, pick or take]
        )

    def check_columns(self, schema: Schema, owner: str) -> None:
        results_of(self.map(_check_columns, self.tables, shared=[schema, owner]))

    def map(self, function: Any, *columns: Iterable[Any], shared: Sequence[Any] = ()) -> list[Future]:
        """A task for each partition, on its entry of each of the `columns`, and then the `shared` arguments."""
        futures = [submit(self.client, function, *own, *shared) for own in zip(*columns, strict=True)]
        self.held.extend(futures)
        return futures

    def run(self, function: Any, *arguments: Any) -> Future:
        """One task, whose result stays on its worker."""
        self.held.append(submit(self.client, function, *arguments))
        return self.held[-1]

    def learn_schema(self, categorical_features: Any) -> Schema:
        """The schema of all the rows, from those cells that it could depend on."""
        surveys = results_of(self.map(_survey, self.tables, shared=[categorical_features]))
        names, n_columns = surveys[0][:2]
        if odd := [survey[:2] for survey in surveys if survey[:2] != (names, n_columns)]:
            raise ValueError(
                f"The partitions of X differ in their columns: {(names, n_columns)} and {odd[0]}."
            )
        loose = set().union(*(survey[2] for survey in surveys))
        digests = self.map(_digest, self.tables, shared=[loose])
        return result_of(self.run(_agree_on_schema, digests, names, categorical_features))

    def learn_classes(self) -> NDArray[Any]:
        found = results_of(self.map(_classes_of, self.targets))
        is_mixed = len({each.dtype.kind in "biuf" for each in found}) > 1
        every = np.concatenate([each.astype(object) if is_mixed else each for each in found])
        return _classes_of(every)

    def read_answers(self, classes: NDArray[Any] | None, by_class: Floats | None = None) -> list[Future]:
        """The `Answers` of each partition. `by_class` multiplies the weights."""
        weights: Any = [None] * len(self.sizes) if self.weights is None else self.weights
        return self.map(_read_answers, self.targets, weights, shared=[classes, by_class])

    def tally(self, answers: list[Future], classes: NDArray[Any] | None) -> list[Tally]:
        return results_of(self.map(Tally.of, answers, shared=[0 if classes is None else len(classes)]))


def _compute(client: Client, given: dict[str, Any], held: list[Future]) -> dict[str, list[Future]]:
    """Start every piece. One that is not on Dask is a single piece."""
    blocks = blocks_in_step(given)
    futures = client.compute([block for each in blocks.values() for block in each], optimize_graph=False)
    held += futures
    pieces, remaining = {}, iter(futures)
    for name, each in given.items():
        if name in blocks:
            pieces[name] = [next(remaining) for _ in blocks[name]]
            continue
        column = each if is_series(each) else unwrap(each)[0]
        if not is_series(each) and not column.shape:
            raise ValueError(f"{name} must have an entry for each row of X, but it is {each!r:.80}.")
        pieces[name] = client.scatter([column], hash=False)
        held += pieces[name]
    return pieces


def _align(client: Client, pieces: list[Future], sizes: Ints, wanted: Ints) -> list[Future]:
    """The same rows in pieces of the wanted sizes. Those that are right already stay where they are."""
    ends, aligned = np.cumsum(sizes), []
    for stop, size in zip(np.cumsum(wanted), wanted, strict=True):
        first, last = np.searchsorted(ends, stop - size, "right"), np.searchsorted(ends, stop)
        if first == last and sizes[first] == size:
            aligned.append(pieces[first])
        else:
            start = stop - size - (ends[first] - sizes[first])
            aligned.append(submit(client, _cut, pieces[first : last + 1], slice(start, start + size)))
    return aligned


def _take_own(piece: Any, start: int, stop: int, rows: Ints, pick: Any) -> Any:
    return pick(piece, rows[slice(*np.searchsorted(rows, [start, stop]))] - start)


def _check_columns(X: Any, schema: Schema, owner: str) -> None:
    schema.read(take(X, [0]), owner)


def _cut(pieces: list[Any], rows: slice) -> Any:
    return take(join(pieces), rows)


def take(piece: Any, rows: Any) -> Any:
    return getattr(piece, "iloc", piece)[rows]


def join(pieces: Sequence[Any]) -> Any:
    """Arrays, series or frames end to end. Categories stay categories, whichever levels each piece knows."""
    pieces = [piece for piece in pieces if len(piece)]
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    import pandas as pd

    whole = pd.concat(pieces, ignore_index=True)
    if whole.ndim == 1:
        return whole.astype("category") if any(map(has_category_dtype, pieces)) else whole
    return whole.astype(
        {name: "category" for name, column in pieces[0].items() if has_category_dtype(column)}
    )


def _survey(X: Any, categorical_features: Any) -> tuple[tuple[str, ...] | None, int, set[int]]:
    """The names, how many columns there are, and those whose values matter to the schema."""
    cells, names = open_table(X)
    columns, infers = columns_of(cells), isinstance(categorical_features, str)
    loose = set() if infers else chosen_columns(categorical_features, len(columns), names)
    loose |= {i for i, column in enumerate(columns) if has_category_dtype(column) or not read_vector(column)}
    return names, len(columns), loose


def _digest(X: Any, loose: set[int]) -> list[Column]:
    """One cell of a column of numbers or dates. Of any other, each value twice, unless it occurs once."""
    columns = enumerate(columns_of(unwrap(X)[0]))
    return [take(column, _first_and_last(column) if index in loose else [0]) for index, column in columns]


def _first_and_last(column: Column) -> Ints:
    positions = factorize(column)[1]
    first, last = (np.unique(each, return_index=True)[1] for each in (positions, positions[::-1]))
    return np.union1d(first, len(positions) - 1 - last)


def _agree_on_schema(digests: list[list[Column]], names: Any, categorical_features: Any) -> Schema:
    columns = [join(pieces) for pieces in zip(*digests, strict=True)]
    return learn_columns(columns, names, categorical_features)[0]


def _classes_of(y: Any) -> NDArray[Any]:
    return read_labels(y, len(y), multi_output=False).classes[0]


def _read_answers(y: Any, sample_weight: Any, classes: Any, by_class: Floats | None) -> Answers:
    n_rows, weights = len(y), None
    values: NDArray[Any] = (
        read_numbers(y, n_rows, multi_output=True) if classes is None else encode_labels(y, n_rows, [classes])
    )
    if sample_weight is not None:
        # Only the whole table needs a row with weight.
        is_weightless = np.shape(sample_weight) == (n_rows,) and (np.asarray(sample_weight) == 0).all()
        weights = np.zeros(n_rows) if is_weightless else read_weights(sample_weight, n_rows)
    if by_class is not None:
        weights = by_class[values[:, 0]] * (1.0 if weights is None else weights)
    return Answers(values, weights)
