"""Python's and NumPy's plain values as JSON, with arrays of numbers set aside as tensors."""

from __future__ import annotations

import importlib
import math
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_index
from numpy.typing import NDArray
from sklearn.utils import Bunch

from weald.estimators.unsaved import Unsaved
from weald.export.container import DTYPES, Tensors
from weald.model.check import is_count, require
from weald.model.nodes import NODE

_ITEM_DTYPE = re.compile(r"\|O|[<|][US]\d{1,6}")
_TIME_DTYPE = re.compile(r"<[Mm]8\[\d*[a-zA-Z]+\]")
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MOMENTS: dict[str, Any] = {"datetime": datetime, "date": date, "time": time}
# Smaller arrays are copied out of the file's buffer, so that keeping one does not keep the whole file.
_BYTES_WORTH_SHARING = 4096
_MOST_BYTES_FOR_A_CHARACTER = 256


class ValueWriter:
    """Whatever is no plain value goes to `add_object`, which gives it a number."""

    def __init__(self, add_object: Callable[[Any], int]) -> None:
        self.tensors: Tensors = {}
        self._add_object = add_object
        self._written: dict[int, tuple[NDArray[Any], Any]] = {}

    def write(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind is list:
            return list(map(self.write, value))
        if kind in _COLLECTIONS.values():
            return {kind.__name__: self.write(list(value) if kind is tuple else sorted(value, key=repr))}
        if kind in (dict, Bunch):
            return {kind.__name__.lower(): [self.write([key, item]) for key, item in value.items()]}
        if kind is range:
            return {"range": [value.start, value.stop, value.step]}
        if kind is bytes:
            return {"bytes": value.hex()}
        if kind is Unsaved:
            return {"unsaved": value.name}
        if kind is np.ma.MaskedArray:
            return {"masked": self.write([value.data, np.ma.getmaskarray(value)])}
        if kind is np.random.RandomState and value.get_state(legacy=False)["bit_generator"] == "MT19937":
            return {"random_state": self.write(list(value.get_state()[1:]))}
        if isinstance(value, np.generic | np.ndarray) and _is_plain(value.dtype):
            return {"scalar": self._write_array(np.array(value))} if np.isscalar(value) else self._once(value)
        if parts := _pandas_parts(value):
            return {"pandas": self.write([kind.__name__, *parts])}
        if isinstance(value, date | time):
            return {
                next(tag for tag, known in _MOMENTS.items() if isinstance(value, known)): value.isoformat()
            }
        if isinstance(value, np.dtype) and stumps_skops(value):
            return {"dtype": value.str}
        if stumps_skops(value):
            return {"index": self.write([np.asarray(value), str(value.dtype), value.name])}
        if kind is timedelta:
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
        return {"object": self._add_object(value)}

    def write_all(self, named: dict[str, Any]) -> dict[str, Any]:
        return {name: self.write(value) for name, value in sorted(named.items())}

    def _once(self, array: Any) -> Any:
        # The array is held too, or another could come to have its id.
        if id(array) not in self._written:
            self._written[id(array)] = array, self._write_array(np.asarray(array))
        return self._written[id(array)][1]

    def _write_array(self, array: NDArray[Any]) -> dict[str, Any]:
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        if array.dtype.kind in "OUS":
            return {"items": [array.dtype.str, list(array.shape), self.write(array.ravel().tolist())]}
        if array.dtype.kind in "Mm":
            return {"times": [array.dtype.str, self._write_array(array.view(np.int64))]}
        if array.dtype == NODE:
            return {"nodes": self._write_array(np.ascontiguousarray(array).view(np.uint64).reshape(-1, 2))}
        # The order of a matrix decides how its products round.
        if array.ndim == 2 and min(array.shape) > 1 and 0 < array.strides[0] < array.strides[1]:
            return {"transposed": self._write_array(array.T)}
        self.tensors[name := str(len(self.tensors))] = np.require(array, requirements="C")
        return {"array": name}


def stumps_skops(value: Any) -> bool:
    """Common in pipelines: a pandas index of column names, which skops cannot read, and a dtype, which it distrusts."""
    if isinstance(value, np.dtype):
        return value.kind in "biufO"
    return is_pandas_index(value) and type(value).__name__ == "Index"


def _pandas_parts(value: Any) -> list[Any] | None:
    """What one of pandas' own values is made of. They are labels after `cut`, `to_period` and their like."""
    if (pandas := get_pandas()) is None:
        return None
    match value:
        case pandas.Interval():
            return [value.left, value.right, value.closed]
        case pandas.Period():
            return [value.ordinal, value.freqstr]
        case pandas.Timedelta():
            return [value.to_numpy()]
        case pandas.Timestamp():
            zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
            return [value.to_numpy(), zone or value.utcoffset()]
        case _ if value is pandas.NaT:
            return [None]
    return None


def _pandas_value(parts: list[Any]) -> Any:
    pandas = importlib.import_module("pandas")
    match parts:
        case "Interval", left, right, str(closed):
            return pandas.Interval(left, right, closed)
        case "Period", int(ordinal), str(frequency):
            return pandas.Period(ordinal=ordinal, freq=frequency)
        case "Timedelta", np.timedelta64() as length:
            return pandas.Timedelta(length)
        case "Timestamp", np.datetime64() as moment, None:
            return pandas.Timestamp(moment)
        case "Timestamp", np.datetime64() as moment, str() | timedelta() as zone:
            clock = ZoneInfo(zone) if isinstance(zone, str) else timezone(zone)
            return pandas.Timestamp(moment).tz_localize("UTC").tz_convert(clock)
        case "NaTType", None:
            return pandas.NaT
    raise ValueError("it holds a malformed or unknown value of pandas'")


def _is_plain(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "OUSMm" or dtype == NODE or dtype.newbyteorder("<") in DTYPES.values()


def _array_of_items(items: list[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Text that its dtype would pad out of all proportion to the file stays Python's, with the same values."""
    array = np.fromiter(items, object)
    if dtype.kind == "O":
        return array
    kind = str if dtype.kind == "U" else bytes
    require(all(type(item) is kind for item in items), "an array of text holds something else")
    lengths = list(map(len, items))
    require(max(lengths, default=0) * dtype.alignment <= dtype.itemsize, "a text is too long for its array")
    # In the file, an item also has quotes and a comma.
    is_modest = dtype.itemsize * len(items) <= _MOST_BYTES_FOR_A_CHARACTER * (sum(lengths) + 3 * len(items))
    return array.astype(dtype) if is_modest else array


class ValueReader:
    """`objects` holds those read so far, and a value can refer to no other."""

    def __init__(self, tensors: Tensors) -> None:
        self.objects: list[Any] = []
        self._tensors = {
            name: tensor.copy() if tensor.nbytes < _BYTES_WORTH_SHARING else tensor
            for name, tensor in tensors.items()
        }

    def read(self, written: Any) -> Any:
        if isinstance(written, list):
            return list(map(self.read, written))
        if not isinstance(written, dict):
            return written
        ((tag, content),) = written.items()
        return self._build(tag, self.read(content))

    def read_all(self, named: dict[str, Any]) -> dict[str, Any]:
        return {name: self.read(value) for name, value in named.items()}

    def _build(self, tag: str, content: Any) -> Any:
        match tag, content:
            case "object", int() if is_count(content, 0, len(self.objects) - 1):
                return self.objects[content]
            case "array", str():
                return self._tensors[content]
            case "nodes", np.ndarray(dtype=np.uint64, shape=(_, 2)):
                return content.view(NODE)[:, 0]
            case "transposed", np.ndarray():
                return content.T
            case "scalar", np.ndarray(shape=()):
                return content[()]
            case "times", [str(dtype), np.ndarray(dtype=np.int64) as ticks] if _TIME_DTYPE.fullmatch(dtype):
                return ticks.view(dtype)
            case "items", [str(dtype), list(shape), list(items)] if _ITEM_DTYPE.fullmatch(dtype):
                return _array_of_items(items, np.dtype(dtype)).reshape(shape)
            case "masked", [np.ndarray() as data, np.ndarray() as mask]:
                return np.ma.MaskedArray(data, mask)
            case "float", "nan" | "inf" | "-inf":
                return float(content)
            case "tuple" | "set" | "frozenset", list():
                return _COLLECTIONS[tag](content)
            case "dict" | "bunch", list():
                return dict(content) if tag == "dict" else Bunch(**dict(content))
            case "range", list():
                return range(*content)
            case "bytes", str():
                return bytes.fromhex(content)
            case "datetime" | "date" | "time", str():
                return _MOMENTS[tag].fromisoformat(content)
            case "timedelta", list():
                return timedelta(*content)
            case "dtype", str():
                return np.dtype(content)
            case "index", [np.ndarray() as labels, str(dtype), name]:
                return importlib.import_module("pandas").Index(labels, dtype=dtype, name=name)
            case "pandas", list():
                return _pandas_value(content)
            case "unsaved", str():
                return Unsaved(content)
            case "random_state", [np.ndarray(shape=(624,)), position, _, _]:
                require(is_count(position, 0, 624), "a random state is past the end of its numbers")
                generator = np.random.RandomState(0)
                generator.set_state(("MT19937", content[0], position, content[2], content[3]))
                return generator
        raise ValueError(f"it holds a malformed or unknown {tag!r:.40}")
