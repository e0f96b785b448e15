"""The bytes of a file: safetensors, with one JSON document in its header and a checksum over all of it."""

from __future__ import annotations

import json
import mmap
import os
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weald.export.errors import ModelFileError
from weald.runtime.arrays import Bytes
from weald.runtime.files import replacing

Document = dict[str, Any]
Tensors = dict[str, NDArray[Any]]

DTYPES = {"BOOL": np.dtype(bool)} | {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in {"u": (1, 2, 4, 8), "i": (1, 2, 4, 8), "f": (2, 4, 8)}.items()
    for size in sizes
}
_LENGTH_BYTES, _CACHE_LINE = 8, 64
_CHECKSUM, _BLANK = re.compile(rb"crc32:([0-9a-f]{8})"), "00000000"
# safetensors takes headers of up to 100 MB, and escaping the document can double it.
_LONGEST_DOCUMENT = 2**25


def write_file(path: Path, document: Document, tensors: Tensors) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    document = {"checksum": f"crc32:{_BLANK}", **document}
    if len(text := _as_json(document)) > _LONGEST_DOCUMENT:
        tensors = tensors | {"objects": np.frombuffer(_as_json(document.pop("objects")).encode(), np.uint8)}
        text = _as_json(document)
    with replacing(path) as draft:
        try:
            save_file(tensors, draft, {"weald": text})
        except SafetensorError as error:
            raise OSError(f"Could not write {path}, so it was left as it was. {error}") from error
        with open(draft, "r+b") as file:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content, memoryview(content) as view:
                place, checksum = _checksum(view)
            file.seek(place.start)
            file.write(checksum)
            file.flush()
            os.fsync(file.fileno())


def read_file(path: Path, newest_version: int, *, mapped: bool) -> tuple[Document, Tensors]:
    """The tensors are views of one buffer, where safetensors' own reader would copy each."""
    with open(path, "rb") as file:
        size, opening = os.fstat(file.fileno()).st_size, file.read(_LENGTH_BYTES + 1)
        start = _LENGTH_BYTES + int.from_bytes(opening[:_LENGTH_BYTES], "little")
        if opening[_LENGTH_BYTES:] != b"{" or start > 2**27:
            hint = " It looks like a pickle, which weald.load never opens." if opening[:1] == b"\x80" else ""
            raise ModelFileError(f"{path} is not a weald model file, or is cut short or damaged.{hint}")
        if start > size:
            raise ModelFileError(f"{path} is cut short, at {size:,} bytes. Copy it again.")
        document, places = _read_header(path, b"{" + file.read(start - len(opening)), newest_version)
        if (whole := start + max((place["data_offsets"][1] for place in places.values()), default=0)) > size:
            raise ModelFileError(f"{path} is cut short, at {size:,} bytes of {whole:,}. Copy it again.")
        if mapped:
            content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        else:
            room = np.empty(size + _CACHE_LINE, np.uint8)
            content = room[-(room.ctypes.data + start) % _CACHE_LINE :][:size]
            file.seek(0)
            file.readinto(content.data)
    place, checksum = _checksum(content.data)
    if content[place].tobytes() != checksum:
        raise ModelFileError(f"{path} is damaged: its checksum does not match. Copy it again.")
    tensors = {name: _tensor(content[start:], place) for name, place in places.items()}
    if "objects" in tensors:
        document["objects"] = json.loads(tensors.pop("objects").tobytes())
    return document, tensors


def _as_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _read_header(path: Path, header: bytes, newest_version: int) -> tuple[Document, dict[str, Any]]:
    places = json.loads(header)
    if "weald" not in (metadata := places.pop("__metadata__", {})):
        raise ModelFileError(f"{path} is not a weald model file: its header describes no model.")
    document = json.loads(metadata["weald"])
    if type(version := document["format_version"]) is not int or version < 1:
        raise ValueError(f"its format version is {version!r:.40}")
    if version > newest_version:
        raise ModelFileError(
            f"{path} is in format version {version}, from weald {document.get('weald_version')!s:.40}, and this "
            f"release reads up to version {newest_version}. Upgrade weald."
        )
    return document, places


def _checksum(content: memoryview) -> tuple[slice, bytes]:
    """Where the checksum's digits are, and what they should be: the file's CRC-32 with zeros in their place."""
    if (found := _CHECKSUM.search(content)) is None:
        raise ValueError("it has no checksum")
    place = slice(*found.span(1))
    # A match holds on to the buffer, which a mapping refuses to be closed under.
    del found
    before = zlib.crc32(_BLANK.encode(), zlib.crc32(content[: place.start]))
    return place, b"%08x" % zlib.crc32(content[place.stop :], before)


def _tensor(data: Bytes, place: dict[str, Any]) -> NDArray[Any]:
    start, stop = place["data_offsets"]
    if not 0 <= start <= stop or min(place["shape"], default=0) < 0:
        raise ValueError("an array has a negative place or length")
    tensor = data[start:stop].view(DTYPES[place["dtype"]]).reshape(place["shape"])
    return np.require(tensor, requirements="A")
