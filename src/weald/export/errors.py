"""What saving and loading raise."""

from __future__ import annotations

from collections.abc import Iterable


class ModelFileError(ValueError):
    """A file cannot be loaded: it is damaged, is no model, or needs something that is not here."""


class UntrustedTypesError(ModelFileError):
    """A file holds types that could run code. `types` has their names, as `load` takes them in `trusted`."""

    def __init__(self, types: Iterable[str]) -> None:
        self.types = sorted(types)
        super().__init__(self.types)

    def __str__(self) -> str:
        return (
            "The file holds types that are not trusted by default, since they could run code. If you know "
            f"them and trust the file's author, load it with trusted={self.types}."
        )


class LibraryVersionWarning(UserWarning):
    """A member was saved under another version of its own library."""
