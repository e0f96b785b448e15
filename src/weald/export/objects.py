"""A model as a list of objects, each of which refers only to earlier ones. The last is the model itself."""

from __future__ import annotations

import inspect
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from sklearn import config_context

from weald.data.schema import Schema
from weald.estimators.auto.encoding import Encoding
from weald.estimators.auto.fitted import FoldBag, Kernel, Network, Term
from weald.estimators.unsaved import Unsaved
from weald.export import foreign
from weald.export.consistency import check_estimator, check_line
from weald.export.container import Tensors
from weald.export.errors import UntrustedTypesError
from weald.export.layouts import BORROWED, ESTIMATORS, SPLITTERS, nearest_layout
from weald.export.values import ValueReader, ValueWriter
from weald.grow.bags import BagPlan, MemberBags
from weald.model.check import Inconsistent, require
from weald.model.trees import TreeArrays, Trees

Entry = dict[str, Any]
_RECORDS = {"Schema": Schema, "Trees": Trees, "BagPlan": BagPlan, "MemberBags": MemberBags}
_RECORDS |= {"FoldBag": FoldBag, "Term": Term, "Encoding": Encoding, "Network": Network, "Kernel": Kernel}
# Where scikit-learn keeps what set_fit_request and its like, and set_output, were told.
_REQUESTS, _OUTPUT = "_metadata_request", "_sklearn_output_config"


class ObjectWriter:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.libraries: dict[str, str] = {}
        self.values = ValueWriter(self.add)
        self._numbers: dict[int, tuple[Any, int | None]] = {}

    def add(self, value: Any) -> int:
        """An object is written once, however many others hold it."""
        if id(value) not in self._numbers:
            self._numbers[id(value)] = value, None
            self.entries.append(self._describe(value))
            self._numbers[id(value)] = value, len(self.entries) - 1
        if (number := self._numbers[id(value)][1]) is None:
            raise TypeError(f"Cannot save {type(value).__name__}, because it holds itself.")
        return number

    def _describe(self, value: Any) -> Entry:
        name, write_all = type(value).__name__, self.values.write_all
        if type(value) is _RECORDS.get(name):
            return {"record": name, "fields": write_all(_fields_of(value))}
        if type(value) is SPLITTERS.get(name):
            settings = vars(value) | getattr(value, "cvargs", {})
            wanted = inspect.signature(type(value)).parameters
            return {"splitter": name, "parameters": write_all({key: settings[key] for key in wanted})}
        if layout := nearest_layout(value):
            entry = self._describe_own(value, layout)
        elif parts := _as_borrowed(value):
            entry = {"borrowed": name, "parameters": write_all(parts[0]), "state": write_all(parts[1])}
        else:
            shell, held = foreign.hollow(value, without=[_REQUESTS])
            packed, versions = foreign.pack(shell)
            self.libraries |= versions
            entry = {"skops": self.values.write(np.frombuffer(packed, np.uint8)), "held": write_all(held)}
        return entry | _settings_of(value)

    def _describe_own(self, estimator: Any, name: str) -> Entry:
        layout, attributes = ESTIMATORS[name], dict(vars(estimator))
        try:
            check_estimator(estimator, layout)
        except Inconsistent as flaw:
            raise ValueError(f"This {name} could not be loaded again, because {flaw}. Fit it anew.") from None
        parameters = {
            key: _plain(attributes.pop(key)) for key in _parameter_names(layout.cls) & attributes.keys()
        }
        state = {key: attributes.pop(key) for key in layout.attributes & attributes.keys()}
        entry = {
            "estimator": name,
            "parameters": self.values.write_all(parameters),
            "state": self.values.write_all(state),
        }
        if extras := {key: value for key, value in attributes.items() if key not in (_REQUESTS, _OUTPUT)}:
            _check_extras(extras, type(estimator), name)
            entry["extras"] = self.values.write_all(extras)
        if (cls := type(estimator)) is not layout.cls:
            entry["subclass"] = subclass = foreign.type_name(cls)
            if getattr(sys.modules.get(cls.__module__), cls.__name__, None) is not cls:
                raise TypeError(f"Cannot save {cls.__qualname__}. Define that class at the top of a module.")
            self.libraries |= foreign.library_versions([subclass])
        return entry


def read_objects(entries: list[Entry], tensors: Tensors, trusted: set[str]) -> Any:
    values, trusted = ValueReader(tensors), trusted | foreign.ALSO_TRUSTED
    needed = {entry["subclass"] for entry in entries if "subclass" in entry}
    for entry in entries:
        if "skops" in entry:
            needed.update(foreign.untrusted_types(values.read(entry["skops"]).tobytes()))
    if needed - trusted:
        raise UntrustedTypesError(needed - foreign.ALSO_TRUSTED)
    for entry in entries:
        values.objects.append(_apply_settings(_build(entry, values, trusted), entry))
    require(values.objects and hasattr(values.objects[-1], "fit"), "it holds no estimator")
    return values.objects[-1]


def _build(entry: Entry, values: ValueReader, trusted: set[str]) -> Any:
    if "skops" in entry:
        shell = foreign.unpack(values.read(entry["skops"]).tobytes(), trusted)
        return foreign.refill(shell, values.read_all(entry["held"]))
    if "record" in entry:
        stored = values.read_all(entry["fields"])
        if entry["record"] == "Trees":
            stored["arrays"] = TreeArrays(*map(stored.pop, TreeArrays._fields))
        return _RECORDS[entry["record"]](**stored)
    parameters = values.read_all(entry["parameters"])
    if "splitter" in entry:
        return SPLITTERS[entry["splitter"]](**parameters)
    state = values.read_all(entry["state"])
    if "borrowed" in entry:
        return _build_borrowed(entry["borrowed"], parameters, state)
    name, extras = entry["estimator"], values.read_all(entry.get("extras", {}))
    require(name in ESTIMATORS, f"it holds a {name!s:.80}, which this release of weald lacks")
    layout = ESTIMATORS[name]
    cls = pkgutil.resolve_name(entry["subclass"]) if "subclass" in entry else layout.cls
    require(issubclass(cls, layout.cls), f"{cls.__name__} is not a kind of {name}")
    unknown = sorted((parameters.keys() - _parameter_names(layout.cls)) | (state.keys() - layout.attributes))
    require(not unknown, f"its {name} has {unknown}, which this release of weald lacks")
    _check_extras(extras, cls, name)
    # A subclass may take other arguments. Its own are among the extras.
    estimator = object.__new__(cls)
    vars(estimator).update(vars(layout.cls(**parameters)) | state | extras)
    try:
        check_estimator(estimator, layout)
    except Inconsistent as flaw:
        raise Inconsistent(f"in its {name}, {flaw}") from None
    return estimator


def _parameter_names(cls: Any) -> set[str]:
    return set(cls._parameter_constraints)


def _check_extras(extras: dict[str, Any], cls: type, name: str) -> None:
    """What a user has set on an estimator is kept, unless it would stand in for something of weald's."""
    own = {"model_", "schema_", "bags_", *ESTIMATORS[name].attributes, *dir(ESTIMATORS[name].cls)}
    taken = sorted(key for key in extras if key in own or key.startswith("__"))
    require(not taken, f"{cls.__name__} has the attributes {taken}, which hide its own")


def _fields_of(record: Any) -> dict[str, Any]:
    record = record.compact() if isinstance(record, Trees) else record
    stored = {field.name: getattr(record, field.name) for field in fields(record)}
    arrays = stored.pop("arrays")._asdict() if isinstance(record, Trees) else {}
    return stored | arrays


def _plain(parameter: Any) -> Any:
    """Code is known only by its name, and a collection from any library by what it holds."""
    if isinstance(parameter, Unsaved) or hasattr(parameter, "fit"):
        return parameter
    if callable(parameter) or isinstance(parameter, Iterator):
        return Unsaved(getattr(parameter, "__qualname__", type(parameter).__name__))
    if isinstance(parameter, Mapping):
        return dict(parameter)
    is_foreign_array = hasattr(parameter, "__array__") and not isinstance(parameter, np.generic)
    return np.asarray(parameter) if is_foreign_array else parameter


def _as_borrowed(estimator: Any) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The parameters that were set and the fitted state, if the file has a place for them all."""
    borrowed = BORROWED.get(type(estimator).__name__)
    if borrowed is None or type(estimator) is not borrowed.cls:
        return None
    defaults, left_out = vars(borrowed.cls()), {_REQUESTS, _OUTPUT, *borrowed.derived.split()}
    state = {key: value for key, value in vars(estimator).items() if key not in {*defaults, *left_out}}
    changed = {
        key: vars(estimator)[key] for key in defaults if repr(vars(estimator)[key]) != repr(defaults[key])
    }
    fits = changed.keys() <= set(borrowed.parameters.split()) and state.keys() <= set(
        borrowed.attributes.split()
    )
    return (changed, state) if fits else None


def _build_borrowed(name: str, parameters: dict[str, Any], state: dict[str, Any]) -> Any:
    borrowed = BORROWED[name]
    require(state.keys() <= set(borrowed.attributes.split()), f"its {name} has unknown attributes")
    if "coef_" in state:
        check_line(state)
    estimator = borrowed.cls(**parameters)
    if state and borrowed.derived:
        estimator.fit([[0]], [0])
    vars(estimator).update(state)
    return estimator


def _settings_of(estimator: Any) -> Entry:
    attributes, settings = getattr(estimator, "__dict__", {}), {}
    if _REQUESTS in attributes:
        methods = vars(attributes[_REQUESTS]).items()
        settings["requests"] = {
            name: each.requests for name, each in methods if getattr(each, "requests", None)
        }
    if attributes.get(_OUTPUT):
        settings["output"] = attributes[_OUTPUT]["transform"]
    return settings


def _apply_settings(estimator: Any, entry: Entry) -> Any:
    with config_context(enable_metadata_routing=True):
        for method, requests in entry.get("requests", {}).items():
            # Composite methods, such as fit_transform, follow from their parts.
            if hasattr(estimator, setter := f"set_{method}_request"):
                getattr(estimator, setter)(**requests)
    if "output" in entry:
        vars(estimator)[_OUTPUT] = {"transform": entry["output"]}
    return estimator
