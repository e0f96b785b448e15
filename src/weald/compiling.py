"""Compile ahead of use."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from weald.runtime.cache import KernelCache
from weald.runtime.kernel import address_of
from weald.runtime.progress import progress


def warm_up(verbose: int = 0) -> None:
    """Compile every kernel into the cache on disk, so that no later fit, load or prediction waits for one.

    Run it once while building a container image. Kernels that the cache already holds are only read.
    With `verbose` above 0, it shows a progress bar.
    """
    kernels = list(all_kernels())
    with progress("Kernels", len(kernels), verbose) as advance:
        for routine in kernels:
            address_of(routine)
            advance(1)


def all_kernels() -> Iterator[Callable[..., Any]]:
    package = Path(__file__).parent
    for path in sorted(package.rglob("*.py")):
        # Modules without kernels stay unimported, since some need an extra that may not be installed.
        if b"\n@kernel" in path.read_bytes():
            name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
            for value in vars(importlib.import_module(name)).values():
                if isinstance(getattr(value, "_cache", None), KernelCache) and value.__module__ == name:
                    yield value
