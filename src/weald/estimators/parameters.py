"""Declare a parameter once, with its default, allowed values and meaning, for every class that inherits it."""

from __future__ import annotations

import dataclasses
import inspect
import textwrap
from numbers import Integral, Real
from typing import Any, TypeVar, dataclass_transform

from weald.estimators.sklearn_private import Interval, RealNotInt, StrOptions

Class = TypeVar("Class", bound=type)


def parameter(
    default: Any = dataclasses.MISSING, *, allows: list[Any], means: str, kw_only: bool = True
) -> Any:
    """`allows` holds scikit-learn's constraints. A subclass changes the default alone with `name: type = value`."""
    return dataclasses.field(default=default, kw_only=kw_only, metadata={"allows": allows, "means": means})


# Were `parameter` named as a field specifier, type checkers would miss its defaults and demand every argument.
@dataclass_transform(eq_default=False)
def with_parameters(cls: Class) -> Class:
    """Give a class its constructor, constraints and the Parameters and Attributes of its docstring.

    Attributes come from the `_attributes` of the class and its bases: a meaning for each name.
    """
    summary = inspect.cleandoc(cls.__doc__ or "")
    dataclasses.dataclass(cls, kw_only=True, repr=False, eq=False, match_args=False)
    # scikit-learn asks for it in every `get_params`, and working it out takes as long as a small tree.
    cls.__init__.__signature__ = inspect.signature(cls.__init__)  # type: ignore[misc]
    declared: dict[str, Any] = {}
    attributes: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        attributes |= vars(base).get("_attributes", {})
        fields = vars(base).get("__dataclass_fields__", {})
        declared |= {name: field.metadata for name, field in fields.items() if field.metadata}
    constraints, sections = {}, ["Parameters\n----------"]
    for field in sorted(dataclasses.fields(cls), key=lambda field: bool(field.kw_only)):
        constraints[field.name] = declared[field.name]["allows"]
        default = "" if field.default is dataclasses.MISSING else f", default={field.default!r}"
        sections.append(_entry(f"{field.name} : {field.type}{default}", declared[field.name]["means"]))
    sections += ["\nAttributes\n----------", *(_entry(name, means) for name, means in attributes.items())]
    cls._parameter_constraints = constraints  # type: ignore[attr-defined]
    cls.__doc__ = "\n".join([summary, "", *sections])
    return cls


def _entry(heading: str, meaning: str) -> str:
    return f"{heading}\n{textwrap.fill(meaning, 100, initial_indent='    ', subsequent_indent='    ')}"


def one_of(*options: str) -> StrOptions:
    return StrOptions(set(options))


def count_from(lowest: int) -> Interval:
    return Interval(Integral, lowest, None, closed="left")


def number_from(lowest: float, up_to: float | None = None) -> Interval:
    return Interval(Real, lowest, up_to, closed="left" if up_to is None else "both")


def number_above(lowest: float, up_to: float | None = None) -> Interval:
    return Interval(Real, lowest, up_to, closed="neither" if up_to is None else "right")


FRACTION = Interval(RealNotInt, 0, 1, closed="right")
PROPER_FRACTION = Interval(RealNotInt, 0, 1, closed="neither")
