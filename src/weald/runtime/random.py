"""Random numbers as a pure function of a seed and a counter, so that no thread or machine shares a state."""

from __future__ import annotations

from weald.runtime.instructions import high_product, shift_in_zeros, wrapping_add, wrapping_multiply
from weald.runtime.kernel import inline

# SplitMix64's constants, as signed integers.
_STEP = 0x9E3779B97F4A7C15 - 2**64
_FIRST_MIXER = 0xBF58476D1CE4E5B9 - 2**64
_SECOND_MIXER = 0x94D049BB133111EB - 2**64


@inline
def random_bits(seed: int, counter: int) -> int:
    """64 random bits. They make a good seed for a stream of their own."""
    word = wrapping_add(seed, wrapping_multiply(counter + 1, _STEP))
    word = wrapping_multiply(word ^ shift_in_zeros(word, 30), _FIRST_MIXER)
    word = wrapping_multiply(word ^ shift_in_zeros(word, 27), _SECOND_MIXER)
    return word ^ shift_in_zeros(word, 31)


@inline
def random_below(seed: int, counter: int, limit: int) -> int:
    return high_product(random_bits(seed, counter), limit)


@inline
def random_fraction(seed: int, counter: int) -> float:
    """Uniform in [0, 1)."""
    return shift_in_zeros(random_bits(seed, counter), 11) * 2.0**-53
