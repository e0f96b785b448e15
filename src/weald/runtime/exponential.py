"""The exponential over lanes, from plain arithmetic, so that it gives the same bits on every machine."""

from __future__ import annotations

import math

from weald.runtime.kernel import inline
from weald.runtime.lanes import Lanes, from_bits, maximum, minimum, to_float, to_int

_PER_LOG_2 = 1 / math.log(2)
# The logarithm of two in two parts, the first so short that its multiples are exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.693359375, -2.1219444005469058e-4
_LARGEST_POWER = 700.0


@inline
def exp(power: Lanes) -> Lanes:
    """To about 3e-16. Powers beyond 700 either way count as 700, so the result is never zero or infinite."""
    power = minimum(maximum(power, -_LARGEST_POWER), _LARGEST_POWER)
    twos = to_int(power * _PER_LOG_2)
    x = power - to_float(twos) * _LOG_2_HIGH - to_float(twos) * _LOG_2_LOW
    square = x * x
    fourth = square * square
    low = x + square * (1 / 2 + x * (1 / 6))
    middle = 1 / 24 + x * (1 / 120) + square * (1 / 720 + x * (1 / 5040))
    high = (
        1 / 40320 + x * (1 / 362880) + square * (1 / 3628800 + x * (1 / 39916800) + square * (1 / 479001600))
    )
    return (1 + (low + fourth * (middle + fourth * high))) * from_bits((twos + 1023) << 52)
