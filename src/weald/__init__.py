"""Fast ensemble learning with scikit-learn's interface."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from weald.public import *  # noqa: F403
else:
    from threading import RLock

    def _find_homes() -> dict[str, str]:
        """The module of each name that `public.py` imports, without running it."""
        import ast
        from pathlib import Path

        imports = ast.parse(Path(__file__).with_name("public.py").read_bytes()).body
        return {
            name.name: each.module
            for each in imports
            if isinstance(each, ast.ImportFrom)
            for name in each.names
        }

    _HOMES = _find_homes()
    __all__ = sorted(_HOMES)
    # scikit-learn's modules import each other in circles, so two threads that enter at different ones deadlock.
    _IMPORTING = RLock()

    def __getattr__(name: str) -> object:
        """Import a name on first use, so that a script waits only for what it needs, and `--help` for nothing."""
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module 'weald' has no attribute {name!r}")
        home = _HOMES[name]
        is_submodule = home == __name__
        with _IMPORTING:
            module = import_module(f"{home}.{name}" if is_submodule else home)
        globals()[name] = module if is_submodule else getattr(module, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
