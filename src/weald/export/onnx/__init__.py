"""Tree models as ONNX graphs. Only this module can be imported without the `onnx` extra."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(model: Any, *, dtype: DTypeLike = np.float64) -> ModelProto:
    """A graph that predicts as a fitted model does, for `onnx.save` or `SerializeToString`.

    It takes one matrix `X`, with NaN for missing values. If any column holds text, it takes each column as an
    input of its own, of shape (rows, 1). A classifier returns `label` and `probabilities`, and a regressor
    `prediction`.

    Parameters
    ----------
    model : estimator
        A tree, a forest, bagged trees, a gradient booster, AdaBoost of trees, or a vote of these.
    dtype : float64 or float32
        The type that numbers come in. Thresholds and results are float64 either way.
    """
    if np.dtype(dtype) not in (np.float64, np.float32):
        raise ValueError(f"dtype must be float64 or float32, not {np.dtype(dtype)}.")
    if find_spec("onnx") is None:
        raise ImportError("to_onnx needs the onnx package. Install it with: pip install onnx")
    from weald.export.onnx.estimators import convert

    return convert(model, np.dtype(dtype))
