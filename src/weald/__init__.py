"""Fast ensemble learning with scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from weald.public import *  # noqa: F403
else:
    # The names come on first use: importing them takes seconds, which `weald --help` should not wait for.

    def __getattr__(name: str) -> Any:
        if name == "__all__" or not name.startswith("_"):
            public = import_module("weald.public")
            if name == "__all__" or name in getattr(public, "__all__", ()):
                globals()[name] = getattr(public, name)
        if name not in globals():
            raise AttributeError(f"module 'weald' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
