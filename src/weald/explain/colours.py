"""The colours that all pictures share."""

from __future__ import annotations

import colorsys

import numpy as np

from weald.runtime.arrays import FloatMatrix

INK, GREY, FAINT = "#1f2a2e", "#66757c", "#e4e9e8"
GREEN, AMBER, BLUE, SLATE = "#17795e", "#d9822b", "#2f6fb5", "#9aa9b0"
_CLASSES = (BLUE, AMBER, GREEN, "#c2477f", "#7a5cc0", "#b39c12", "#35a7c4", "#8c5a3c")
_GOLDEN_TURN = 0.381966


def as_rgb(code: str) -> tuple[float, ...]:
    return tuple(level / 255 for level in bytes.fromhex(code[1:]))


def class_colours(n_classes: int) -> FloatMatrix:
    """Red, green and blue for each class. Beyond the first few, each hue falls in the widest gap so far."""
    later = (
        colorsys.hls_to_rgb(index * _GOLDEN_TURN % 1, 0.36 + 0.13 * (index % 3), 0.6)
        for index in range(n_classes - len(_CLASSES))
    )
    return np.array([*map(as_rgb, _CLASSES[:n_classes]), *later])
