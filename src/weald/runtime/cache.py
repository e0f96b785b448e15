"""Compiled kernels on disk.

Numba's own cache misses edits to other files, fails without a writable folder, fails on a truncated file,
and keeps an index that processes race to rewrite. Here each kernel is one checksummed file, named for all
that its code depends on and written by an atomic rename, so no lock is needed.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(rb"^from (weald\.[\w.]+) import", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(NullCache):
    """Stands in for the cache of a Numba dispatcher."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        for folder in _folders():
            with contextlib.suppress(OSError):
                content = (folder / self._file_name(signature, context.codegen())).read_bytes()
                checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
                if hashlib.sha256(payload).digest() == checksum:
                    rtsys.initialize(context)
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        _announce_compilation()
        return None

    def save_overload(self, signature: Any, result: CompileResult) -> None:
        payload = serialize.dumps(result._reduce())
        for folder in _folders():
            draft = folder / f"{uuid.uuid4().hex}.draft"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                os.replace(draft, folder / self._file_name(signature, result.codegen))
                return
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()

    def _file_name(self, signature: Any, codegen: Any) -> str:
        module = self._function.__module__
        toolchain = (sys.version_info[:2], numba.__version__, codegen.magic_tuple(), config.BOUNDSCHECK)
        digest = hashlib.sha256(repr((toolchain, signature, _source_digest(module))).encode())
        return f"{module}.{self._function.__name__}-{digest.hexdigest()[:20]}.kernel"


def _folders() -> list[Path]:
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "weald")]
    return [_PACKAGE / "__pycache__", Path(user_cache_dir("weald", appauthor=False))]


@cache
def _source_digest(module: str) -> bytes:
    """Changes when the module does, or any module of weald that it imports from, however indirectly."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    imported = [_source_digest(name.decode()) for name in _IMPORT.findall(source)]
    return hashlib.sha256(b"".join([source, *imported])).digest()


@cache
def _announce_compilation() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("weald: compiling kernels for this machine, once. This takes a few seconds.", file=sys.stderr)
