"""Functions that stay in vector registers, where a call into libm would not."""

import numpy as np

from automl_algorithms._numba.routines import inline
from automl_algorithms._numba.simd import (
    FloatVector,
    convert,
    maximum,
    minimum,
    multiply_add,
    positions,
    view,
)

_LN_2 = 0.6931471805599453
_TAU = 6.283185307179586
#: Adding this to a float32 below 2**22 rounds away its fraction.
_ROUNDER = 1.5 * 2**23
_BITS_OF_ROOT_HALF = 0x3F3504F3


@inline
def exp(x: FloatVector) -> FloatVector:
    """For x up to 88, to about one part in a million. It never falls below exp(-36)."""
    x = maximum(x, -36.0)
    power = convert(x * (1 / _LN_2), np.int32)
    r = multiply_add(convert(power, np.float32), -_LN_2, x)
    series = multiply_add(multiply_add(multiply_add(r, 1 / 720, 1 / 120), r, 1 / 24), r, 1 / 6)
    series = multiply_add(multiply_add(multiply_add(series, r, 0.5), r, 1.0), r, 1.0)
    return view(view(series, np.int32) + (power << 23), np.float32)


@inline
def log(x: FloatVector) -> FloatVector:
    """For x >= 1."""
    power = (view(x, np.int32) - _BITS_OF_ROOT_HALF) >> 23
    mantissa = view(view(x, np.int32) - (power << 23), np.float32)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    square = z * z
    series = multiply_add(multiply_add(square, 2 / 7, 2 / 5), square, 2 / 3)
    return multiply_add(convert(power, np.float32), _LN_2, multiply_add(series, square, 2.0) * z)


@inline
def sin_turns(turns: FloatVector) -> FloatVector:
    """sin(2 pi turns), for up to a million turns, to about 2e-7."""
    fraction = turns - ((turns + _ROUNDER) - _ROUNDER)
    x = maximum(minimum(fraction, 0.5 - fraction), -0.5 - fraction) * _TAU
    square = x * x
    series = multiply_add(multiply_add(square, -1 / 39916800, 1 / 362880), square, -1 / 5040)
    series = multiply_add(multiply_add(series, square, 1 / 120), square, -1 / 6)
    return multiply_add(series, square, 1.0) * x


@inline
def low_bits(count: int) -> int:
    """A word with its lowest `count` bits set, or all 64."""
    return (1 << count) - 1 if count < 64 else -1


@inline
def splitmix(key: int, number: int) -> int:
    """A random non-negative integer, fixed by its arguments, so that no draw depends on order."""
    word = np.uint64(key) + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((word ^ (word >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@inline
def random_below(key: int, number: int, limit: int) -> int:
    """A random integer from 0 to `limit` - 1, for a limit under 2**31."""
    return (splitmix(key, number) >> 31) * limit >> 32


@inline
def uniform(key: int, first: int) -> FloatVector:
    """A number in [0, 1) for each of 16 consecutive positions."""
    word = (positions() + first) * 0x2C9277B5 + key
    word = (word ^ (word >> 16)) * 0x21F0AAAD
    word = (word ^ (word >> 15)) * 0x735A2D97
    return convert(word >> 8, np.float32) * 2.0**-24
