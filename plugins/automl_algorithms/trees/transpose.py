"""Transposing 16 vectors, between scores, which lie by output, and leaves, which lie by row."""

import numpy as np

from automl_algorithms._numba.intrinsics import stack
from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.simd import LANES, evens, load, odds, store
from automl_algorithms._numba.structs import Int32s

TILE = LANES * LANES


@inline
def _unzip(source: Int32s, target: Int32s) -> None:
    """Put the even entries before the odd ones, which rotates the bits of each one's position."""
    for pair in range(LANES // 2):
        first = source + 2 * LANES * pair
        low, high = load(first, LANES), load(first + LANES, LANES)
        store(target + LANES * pair, evens(low, high))
        store(target + (LANES * pair + TILE // 2), odds(low, high))


@routine
def transpose(tile: Int32s) -> None:
    """Transpose a (16, 16) matrix in place."""
    other = stack(np.int32, TILE)
    for _ in range(2):
        _unzip(tile, other)
        _unzip(other, tile)
