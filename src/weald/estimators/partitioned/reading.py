"""What every fit on partitions begins with."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier

from weald.data.targets import Labels, class_weights
from weald.distributed.partitions import Partitions
from weald.runtime.arrays import Floats


def refuse(estimator: Any, wishes: dict[str, Any]) -> None:
    """Raise if any of the wishes, named as the user would know them, is made."""
    if made := [wish for wish, is_made in wishes.items() if is_made]:
        raise ValueError(
            f"{type(estimator).__name__} does not support {made[0]} on a Dask collection. Leave that out, or "
            "call .compute() on data that fits one machine."
        )


def read_columns(estimator: Any, table: Partitions, categorical_features: Any) -> None:
    """Learn the schema. A warm start keeps that of its first fit."""
    if not hasattr(estimator, "schema_"):
        estimator.schema_ = table.learn_schema(categorical_features)


def read_classes(estimator: Any, table: Partitions) -> NDArray[Any] | None:
    if is_classifier(estimator) and not hasattr(estimator, "classes_"):
        estimator.classes_ = table.learn_classes()
    return getattr(estimator, "classes_", None)


def weigh_classes(class_weight: Any, classes: Any, sizes: NDArray[Any]) -> Floats | None:
    """Each class's weight, given how much there is of each."""
    codes = np.arange(len(sizes), dtype=np.int32)[:, None]
    return class_weights(class_weight, Labels(codes, [classes]), sizes.astype(np.float64))
