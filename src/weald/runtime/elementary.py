"""Elementary functions over lanes, from plain arithmetic, so that they give the same bits on every machine."""

from __future__ import annotations

import math

from weald.runtime.kernel import inline
from weald.runtime.lanes import Lanes, float_bits, from_bits, to_float

_LOG_2 = math.log(2)
_BITS_OF_ROOT_HALF = 0x3FE6A09E667F3BCD


@inline
def log(number: Lanes) -> Lanes:
    """The natural logarithm of a positive, normal number, to about 1e-16. Zero gives about -709."""
    exponent = (float_bits(number) - _BITS_OF_ROOT_HALF) >> 52
    near_one = from_bits(float_bits(number) - (exponent << 52))
    # log(x) = 2 artanh(z), whose series gains 5 bits a term for x between the roots of a half and of two.
    z = (near_one - 1) / (near_one + 1)
    square = z * z
    fourth = square * square
    even = 2 + fourth * (2 / 5 + fourth * (2 / 9 + fourth * (2 / 13 + fourth * (2 / 17))))
    odd = 2 / 3 + fourth * (2 / 7 + fourth * (2 / 11 + fourth * (2 / 15 + fourth * (2 / 19))))
    return to_float(exponent) * _LOG_2 + z * (even + square * odd)
