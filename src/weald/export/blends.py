"""Whether the members of an auto ensemble fit its table, each other and their own arrays."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, get_args

import numpy as np

from weald.data.schema import Schema
from weald.estimators.auto.encoding import Encoding
from weald.estimators.auto.fitted import FoldBag, Kernel, Network, Output, Term
from weald.estimators.auto.leaderboard import COLUMNS
from weald.model.check import check_schema, check_trees, is_array, require
from weald.model.trees import Trees


def check_blend(state: dict[str, Any]) -> None:
    check_schema(schema := state["schema_"])
    classes, board = state.get("classes_"), state["standings_"]
    require(not isinstance(classes, list), "it has several outputs")
    n_classes = 0 if classes is None else len(classes)
    n_slots = n_classes if n_classes > 2 else 1
    require(is_array(state["weights_"], np.float64, len(state["fold_bags_"])), "a member lacks a weight")
    require(
        isinstance(board, dict)
        and list(board) == list(COLUMNS)
        and all(
            is_array(board[name], np.dtype(kind).kind, len(board["member"])) for name, kind in COLUMNS.items()
        ),
        "its leaderboard is malformed",
    )
    for bag in state["fold_bags_"]:
        require(
            isinstance(bag, FoldBag)
            and bag.output in get_args(Output)
            and isinstance(bag.scale, float)
            and is_array(bag.shift, np.float64, n_slots)
            and _is_filled(bag.folds)
            and all(map(_is_filled, bag.folds)),
            "a member is malformed",
        )
        gives_shares = bag.output in ("shares", "chances")
        require(n_classes > 1 or not gives_shares, "a member gives probabilities, but there are no classes")
        for terms in bag.folds:
            for term in terms:
                _check_term(term, schema, n_classes if gives_shares else n_slots)


def _is_filled(items: Any) -> bool:
    return isinstance(items, tuple) and len(items) > 0


def _check_term(term: Any, schema: Schema, width: int) -> None:
    require(isinstance(term, Term), "a member is malformed")
    model, encoding = term.model, term.encoding
    if encoding is not None:
        _check_encoding(encoding, schema)
    if isinstance(model, Trees):
        if encoding is not None:
            _check_statistics(encoding, schema)
            schema = replace(schema.select(encoding.kept).unnamed(), n_columns=encoding.n_columns)
        check_trees(model, schema)
        require(
            model.n_slots == width and model.combine in ("sum", "mean"), "a member's trees give other scores"
        )
    elif encoding is None:
        require(hasattr(model, "predict"), "a member cannot predict")
    else:
        require(
            _count_outputs(model, len(encoding.sources)) == width, "a member's arrays do not fit together"
        )


def _check_encoding(encoding: Any, schema: Schema) -> None:
    require(isinstance(encoding, Encoding), "a member's columns are malformed")
    for columns in (encoding.kept, encoding.sources):
        require(
            is_array(columns, np.int64, None) and ((columns >= 0) & (columns < schema.n_columns)).all(),
            "a member reads a column that there is not",
        )
    starts = encoding.starts
    require(
        encoding.n_columns
        and is_array(starts, np.int64, len(encoding.sources) + 1)
        and starts[0] == 0
        and (starts[1:] > starts[:-1]).all()
        and all(is_array(each, np.float64, starts[-1]) for each in (encoding.knots, encoding.values))
        and is_array(encoding.if_missing, np.float64, len(encoding.sources)),
        "a member's columns are malformed",
    )


def _check_statistics(encoding: Encoding, schema: Schema) -> None:
    require(
        all(
            np.array_equal(curve.knots, range(len(schema.levels(curve.source))))
            for curve in encoding.curves()
        ),
        "a target statistic does not have a value for each level",
    )


def _count_outputs(model: Any, n_inputs: int) -> int | None:
    """None if the shapes do not chain."""
    layers: Any = ()
    if isinstance(model, Network) and _is_filled(model.slopes) and _is_filled(model.intercepts):
        layers = zip(model.slopes, model.intercepts, strict=True)
    elif isinstance(model, Kernel) and is_array(model.metric, "f", n_inputs, n_inputs):
        if not is_array(model.centres, "f", None, n_inputs):
            return None
        layers, n_inputs = [(model.coefficients, model.intercepts)], len(model.centres)
    for matrix, intercepts in layers:
        if not (is_array(matrix, "f", n_inputs, None) and is_array(intercepts, "f", matrix.shape[1])):
            return None
        n_inputs = len(intercepts)
    return n_inputs if layers else None
