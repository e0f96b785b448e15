"""What several kinds of estimator are held to alike, or excused from."""

import sys

import numpy as np

LARGEST = sys.float_info.max
HARD_PAIRS = [
    (0, 1e-7),
    (20180130, 20180131),
    (1.0, np.nextafter(1, 2)),
    (0, 5e-324),
    (np.nextafter(LARGEST, 0), LARGEST),
    (-LARGEST, LARGEST),
    (LARGEST, np.inf),
    (-np.inf, 3),
    (-np.inf, np.inf),
]
"""Numbers that a threshold must part, though their midpoint rounds or overflows."""


def column(*values):
    return np.array(values)[:, None]


def excused_if(draws_rows):
    """For `expected_failed_checks`. scikit-learn excuses its own classes that draw rows from these checks too."""
    reason = "Bags and folds follow the rows, so a weight equals repeating its row only in distribution."
    checks = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    return lambda estimator: checks if draws_rows(estimator) else {}
