"""The `weald` command."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.util import find_spec


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if not all(map(find_spec, ["click", "duckdb", "pyarrow"])):
        print(
            "Error: The weald command needs the 'cli' extra: pip install '.[cli]' in a clone.",
            file=sys.stderr,
        )
        return 1
    from weald.cli.commands import weald
    from weald.cli.terminal import run

    return run(weald, arguments)
