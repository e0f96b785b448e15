"""A model file, and what it remembers of the table that it was fitted on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast, get_args

from weald.cli.options import Spelling
from weald.cli.reading.columns import Kind
from weald.data.schema import NUMBERS, Schema
from weald.export.errors import ModelFileError, UntrustedTypesError
from weald.export.file import load, load_notes, save

_KEY = "command_line"


class Memory(NamedTuple):
    """The model's own schema knows the rest."""

    target: str | None
    spelling: Spelling
    date_formats: dict[str, tuple[str, ...]]


class Expected(NamedTuple):
    """One of the model's columns. Another library's model does not tell its kind."""

    name: str | None
    kind: Kind | None
    levels: tuple[Any, ...] = ()


def save_model(model: Any, memory: Memory, path: Path) -> None:
    marks = {"decimal": memory.spelling.decimal, "thousands": memory.spelling.thousands}
    save(model, path, notes={_KEY: {"target": memory.target, **marks, "date_formats": memory.date_formats}})


def load_model(path: Path, trusted: Sequence[str]) -> tuple[Any, Memory]:
    try:
        model = load(path, trusted=trusted)
    except UntrustedTypesError as error:
        options = " ".join(f"--trust {name}" for name in error.types)
        raise ValueError(
            f"{path} holds types that could run code. If you trust its author, pass {options}."
        ) from None
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a {type(model).__name__}, which predicts nothing.")
    if (notes := load_notes(path).get(_KEY)) is None:
        return model, Memory(None, Spelling(), {})
    try:
        formats = {name: tuple(map(str, each)) for name, each in notes["date_formats"].items()}
        return model, Memory(str(notes["target"]), Spelling(notes["decimal"], notes["thousands"]), formats)
    except (KeyError, TypeError, AttributeError) as error:
        raise ModelFileError(f"{path} is damaged: its notes are not those that weald fit writes.") from error


def expected_columns(model: Any) -> list[Expected]:
    if not hasattr(model, "n_features_in_"):
        raise ValueError(f"This {type(model).__name__} was not fitted on a table, so it cannot read one.")
    names = list(getattr(model, "feature_names_in_", [None] * model.n_features_in_))
    for schema in _schemas(model):
        if schema.n_columns == len(names) and list(schema.column_names or names) == names:
            return [
                Expected(name, _kind(schema, index), schema.levels(index)) for index, name in enumerate(names)
            ]
    return [Expected(name, None) for name in names]


def _schemas(model: Any) -> Iterator[Schema]:
    """Of the model, or of the members that read its table as it comes."""
    if hasattr(model, "schema_"):
        yield model.schema_
    elif hasattr(model, "steps"):
        yield from _schemas(model.steps[0][1])
    elif hasattr(model, "best_estimator_"):
        yield from _schemas(model.best_estimator_)
    else:
        for member in getattr(model, "estimators_", ()):
            yield from _schemas(member)


def _kind(schema: Schema, index: int) -> Kind:
    kinds = schema.kinds.get(index, NUMBERS)
    if "text" in kinds:
        return "categories"
    return cast(Kind, kinds[0]) if kinds and kinds[0] in get_args(Kind) else "nothing"
