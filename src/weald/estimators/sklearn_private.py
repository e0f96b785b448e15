"""The names that weald takes from scikit-learn's private modules, in one place to mend when they move."""

from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    RealNotInt,
    StrOptions,
    validate_parameter_constraints,
)

__all__ = ["HasMethods", "Interval", "RealNotInt", "StrOptions", "validate_parameter_constraints"]
