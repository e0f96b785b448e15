"""Objects of other libraries, which skops stores. Any of weald's inside them are taken out first."""

from __future__ import annotations

import copy
import sys
import warnings
from collections.abc import Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from sklearn.exceptions import InconsistentVersionWarning

from weald.export.errors import LibraryVersionWarning
from weald.export.layouts import SPLITTERS, nearest_layout
from weald.export.values import stumps_skops
from weald.model.check import require


def type_name(kind: Any) -> str:
    """As skops spells it."""
    return kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"


# Parts of scikit-learn's wrappers that only hold numbers and estimators, but that skops does not list.
ALSO_TRUSTED = {
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.calibration._TemperatureScaling",
    "sklearn.metrics._scorer._PassthroughScorer",
    *map(type_name, SPLITTERS.values()),
}


def hollow(value: Any, without: Iterable[str]) -> tuple[Any, dict[str, Any]]:
    """A copy with None for each attribute that holds something for weald to store, and those attributes."""
    held = {name: part for name, part in _attributes(value).items() if _is_for_weald(part, {id(value)})}
    dropped = _attributes(value).keys() & set(without)
    if held or dropped:
        value = copy.copy(value)
        vars(value).update(dict.fromkeys(held))
        for name in dropped:
            del vars(value)[name]
    return value, held


def refill(shell: Any, held: dict[str, Any]) -> Any:
    for name, part in held.items():
        require(
            _attributes(shell).get(name, ...) is None, f"{type(shell).__name__} has no place for {name!r}"
        )
        vars(shell)[name] = part
    return shell


def pack(shell: Any) -> tuple[bytes, dict[str, str]]:
    """skops' bytes for an object, and the versions of the libraries that it comes from."""
    from skops import io

    try:
        packed = io.dumps(shell)
        unusual = untrusted_types(packed)
        if own := [name for name in unusual if name.startswith("weald.")]:
            raise TypeError(f"It holds {own[0]} somewhere other than an attribute, list, tuple or dict.")
        # skops writes some things that it cannot read, such as a lambda. Better to find out now.
        io.loads(packed, trusted=unusual)
    except Exception as error:
        raise TypeError(
            f"Cannot save {type_name(type(shell))}, because skops cannot store it and read it back "
            f"({type(error).__name__}: {error}). If it holds a lambda or a local class, define that at the top "
            "of a module."
        ) from error
    return packed, library_versions(["sklearn", type_name(type(shell)), *unusual])


def untrusted_types(packed: bytes) -> list[str]:
    from skops import io

    return io.get_untrusted_types(data=packed)


def unpack(packed: bytes, trusted: Iterable[str]) -> Any:
    from skops import io

    with warnings.catch_warnings():
        # `warn_of_other_versions` says it once for each library.
        warnings.simplefilter("ignore", InconsistentVersionWarning)
        return io.loads(packed, trusted=list(trusted))


def library_versions(type_names: Iterable[str]) -> dict[str, str]:
    """Of the libraries that are already imported: a name from a file must never import one."""
    libraries = {name.partition(".")[0] for name in type_names} - sys.stdlib_module_names
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in sorted(libraries)}
    return {name: str(version) for name, version in versions.items() if version is not None}


def warn_of_other_versions(saved: Mapping[str, str]) -> None:
    for library, version in library_versions(saved).items():
        if version != saved[library]:
            warnings.warn(
                f"This model has members that were saved under {library} {saved[library]}, but {version} is "
                "installed, and they may predict differently. Install that version, or fit them again.",
                LibraryVersionWarning,
                stacklevel=3,
            )


def _attributes(value: Any) -> dict[str, Any]:
    return {} if isinstance(value, type | FunctionType | ModuleType) else getattr(value, "__dict__", {})


def _is_for_weald(value: Any, seen: set[int]) -> bool:
    if value is None or isinstance(value, str | int | float) or id(value) in seen:
        return False
    seen.add(id(value))
    parts: Iterable[Any]
    if isinstance(value, np.ndarray):
        parts = np.asarray(value).flat if value.dtype == object else ()
    elif isinstance(value, list | tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
    elif nearest_layout(value) or stumps_skops(value):
        return True
    else:
        parts = _attributes(value).values()
    return any(_is_for_weald(part, seen) for part in parts)
