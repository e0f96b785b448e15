"""What a deep tree is asked to learn, and within which limits."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weald.grow.shape import TreeShape
from weald.model.trees import Criterion


@dataclass(frozen=True, eq=False)
class Rules(TreeShape):
    """How trees grow: scikit-learn's parameters, with fractions of the table resolved to counts."""

    criterion: Criterion
    max_features: int
    _: KW_ONLY
    min_weight_fraction: float = 0.0
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0

    @property
    def describes_every_node(self) -> bool:
        """Medians, and values held within bounds, do not add up to their parent's."""
        return self.criterion == "absolute_error" or self.directions is not None


class Target(NamedTuple):
    """Labels of one output as a vector of codes, or else a matrix with a column for each slot."""

    values: NDArray[Any]
    output_widths: tuple[int, ...]

    @classmethod
    def of_numbers(cls, numbers: NDArray[np.float64]) -> Target:
        return cls(numbers, (1,) * numbers.shape[1])

    @classmethod
    def of_labels(cls, codes: NDArray[np.int32], n_classes: tuple[int, ...]) -> Target:
        if len(n_classes) == 1:
            return cls(np.ascontiguousarray(codes[:, 0]), n_classes)
        indicators = np.zeros((len(codes), sum(n_classes)), np.uint8)
        np.put_along_axis(indicators, codes + np.cumsum((0, *n_classes[:-1])), 1, axis=1)
        return cls(indicators, n_classes)
