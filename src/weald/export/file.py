"""Save a model, and load it without running any code from the file."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

import weald
from weald.export.container import read_file, write_file
from weald.export.errors import ModelFileError
from weald.export.foreign import type_name, warn_of_other_versions
from weald.export.layouts import UPGRADES, current_version
from weald.export.objects import ObjectWriter, read_objects


def save(model: Any, path: str | os.PathLike[str], *, notes: Mapping[str, Any] | None = None) -> None:
    """Write a fitted model to one file, which every later release can load.

    Whatever happens meanwhile, the path holds either the old file or the new one, whole.

    Parameters
    ----------
    model : estimator
        One of weald's, or a pipeline or another wrapper around them. Members from other libraries are stored by
        skops, with their library's version. A parameter of weald's that is a function is stored by name only.
    path : str or path
        By convention it ends in `.weald`.
    notes : dict, optional
        Anything that JSON can hold, to keep beside the model. `load_notes` returns it.
    """
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise TypeError(f"save takes a fitted estimator and then a path, but got {model!r:.80} first.")
    check_is_fitted(model)
    path, writer = Path(path), ObjectWriter()
    writer.add(model)
    document = {
        "format_version": current_version(),
        "weald_version": weald.__version__,
        "libraries": writer.libraries,
        "objects": writer.entries,
    }
    if notes:
        document["notes"] = _checked_notes(notes)
    write_file(path, document, writer.values.tensors)


def load(path: str | os.PathLike[str], *, trusted: Iterable[Any] | None = None, mmap: bool = False) -> Any:
    """Read a model that `save` wrote, checking every byte and every index.

    Parameters
    ----------
    path : str or path
    trusted : list of names, classes or functions, optional
        What may be loaded from other libraries, beyond the types that skops trusts.
    mmap : bool, default=False
        Use the trees where they lie in the file, so that processes share one copy. While they do, the file may
        be replaced, as `save` does, but never written over.

    Raises
    ------
    UntrustedTypesError
        If the file holds types that `trusted` would have to list. Its `types` names them.
    ModelFileError
        If the file is cut short, damaged, inconsistent or from a newer release.
    """
    if isinstance(trusted, bool | str):
        raise TypeError(f"trusted must be a list of the types' names, not {trusted!r}.")
    path, names, libraries = Path(path), set(map(type_name, trusted or ())), {}
    try:
        document, tensors = read_file(path, current_version(), mapped=mmap)
        for upgrade in UPGRADES[document["format_version"] - 1 :]:
            upgrade(document, tensors)
        libraries = {library.partition(".")[0]: version for library, version in document["libraries"].items()}
        model = read_objects(document["objects"], tensors, names)
    except (ModelFileError, OSError, MemoryError):
        raise
    except Exception as error:
        # Anything at all may stand where a number or a list should, so any error here is the file's.
        raise ModelFileError(_explain(path, error, libraries)) from error
    warn_of_other_versions(libraries)
    return model


def load_notes(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The `notes` that `save` was given, or an empty dict. The model is not loaded."""
    try:
        return dict(read_file(Path(path), current_version(), mapped=True)[0].get("notes", {}))
    except (ModelFileError, OSError, MemoryError):
        raise
    except Exception as error:
        raise ModelFileError(_explain(Path(path), error, {})) from error


def _checked_notes(notes: Mapping[str, Any]) -> dict[str, Any]:
    for name, note in notes.items():
        try:
            json.dumps({name: note}, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise type(error)(
                f"notes[{name!r}] cannot be saved: {error}. Use text, finite Python numbers, lists and dicts."
            ) from None
    return dict(notes)


def _explain(path: Path, error: Exception, libraries: dict[str, str]) -> str:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
    problem = "needs something that is not installed" if isinstance(error, ImportError) else None
    problem = problem or ("cannot be loaded here" if libraries else "is damaged or inconsistent")
    versions = ", ".join(f"{library} {version}" for library, version in libraries.items())
    return f"{path} {problem}: {cause:.300}." + (
        f" Its members were saved under {versions}." if versions else ""
    )
