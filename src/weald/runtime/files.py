"""Write a file all at once or not at all."""

from __future__ import annotations

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft beside the file, which takes its place, owner and permissions in one step, or is removed."""
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        raise OSError(f"Cannot save to {path}, which is a folder or a device. Name a file.")
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        old = (path if path.exists() else draft).stat()
        # Nobody may read the draft who could not read the file.
        with contextlib.suppress(PermissionError):
            draft.chmod(0o600)
        yield draft
        _copy_access(old, draft)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    # Only now does the new name outlast a power cut. Not every system can sync a folder.
    with contextlib.suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _copy_access(old: os.stat_result, draft: Path) -> None:
    """As far as this user and this file system allow."""
    with contextlib.suppress(PermissionError):
        draft.chmod(old.st_mode & 0o777)
    if hasattr(os, "chown"):
        for owner in (-1, old.st_uid):
            with contextlib.suppress(OSError):
                os.chown(draft, owner, old.st_gid)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(Path(path)) as draft, open(draft, "w", encoding="utf-8", newline="\n") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
