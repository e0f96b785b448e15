"""Where a split goes between two neighbouring values."""

from __future__ import annotations

import sys

from weald.runtime.kernel import inline

_LARGEST = sys.float_info.max


@inline
def threshold_between(below: float, above: float) -> float:
    """Midway, such that `below <= threshold < above` even for adjacent doubles, huge ones and infinities."""
    middle = max(below, -_LARGEST) / 2 + min(above, _LARGEST) / 2
    return middle if below <= middle < above else below
