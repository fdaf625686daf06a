"""Products of float32 matrices.

BLAS would do, but its result for a row depends on the other rows of the batch and on its threads.
Here every element is one sum, taken in order.
"""

from typing import Any

import numpy as np

from automl_algorithms._numba.cache import kernel
from automl_algorithms._numba.intrinsics import stack
from automl_algorithms._numba.pointers import ArrayPointer
from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.simd import (
    LANES,
    full,
    has_avx512,
    interleave,
    load,
    multiply_add,
    store,
)
from automl_algorithms._numba.structs import Floats, aligned

#: Matrices are padded to a multiple of this many columns.
TILE = 2 * LANES
_PANEL_ROWS = 6


def _panel_product(lanes: int) -> Any:
    """Make the routine that adds a product to `lanes` columns, six rows at a time in registers."""

    def add_panels(
        left: Floats,
        row_step: int,
        column_step: int,
        right: Floats,
        result: Floats,
        rows: int,
        depth: int,
        width: int,
        accumulate: bool,
    ) -> None:
        for r0 in range(0, rows, _PANEL_ROWS):
            # Past the end, the last row is repeated.
            r1, r2, r3 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1), min(r0 + 3, rows - 1)
            r4, r5 = min(r0 + 4, rows - 1), min(r0 + 5, rows - 1)
            s0 = s1 = s2 = s3 = s4 = s5 = full(lanes, 0, np.float32)
            if accumulate:
                s0, s1 = load(result + r0 * width, lanes), load(result + r1 * width, lanes)
                s2, s3 = load(result + r2 * width, lanes), load(result + r3 * width, lanes)
                s4, s5 = load(result + r4 * width, lanes), load(result + r5 * width, lanes)
            for inner in range(depth):
                vector, factors = load(right + inner * width, lanes), left + inner * column_step
                s0 = multiply_add(vector, factors[r0 * row_step], s0)
                s1 = multiply_add(vector, factors[r1 * row_step], s1)
                s2 = multiply_add(vector, factors[r2 * row_step], s2)
                s3 = multiply_add(vector, factors[r3 * row_step], s3)
                s4 = multiply_add(vector, factors[r4 * row_step], s4)
                s5 = multiply_add(vector, factors[r5 * row_step], s5)
            store(result + r0 * width, s0)
            store(result + r1 * width, s1)
            store(result + r2 * width, s2)
            store(result + r3 * width, s3)
            store(result + r4 * width, s4)
            store(result + r5 * width, s5)

    # Cached kernels link to routines by name.
    add_panels.__qualname__ = f"_panels_{lanes}"
    return routine(add_panels)


_panels_16, _panels_32, _panels_64 = map(_panel_product, (16, 32, 64))


@routine
def multiply(
    left: Floats,
    row_step: int,
    column_step: int,
    right: Floats,
    result: Floats,
    rows: int,
    depth: int,
    width: int,
    accumulate: bool,
) -> None:
    """(rows, depth) times (depth, width), which replaces `result` or is added to it.

    The two steps are the strides of `left`. `width` is a multiple of `LANES`. The sums fill 24 of
    AVX-512's 32 registers, or 12 of AVX2's 16.
    """
    column = 0
    while column < width:
        source, sums = right + column, result + column
        if has_avx512() and width - column >= 64:
            _panels_64(left, row_step, column_step, source, sums, rows, depth, width, accumulate)
            column += 64
        elif has_avx512() and width - column >= 32:
            _panels_32(left, row_step, column_step, source, sums, rows, depth, width, accumulate)
            column += 32
        else:
            _panels_16(left, row_step, column_step, source, sums, rows, depth, width, accumulate)
            column += 16


@inline
def _shuffle_rows(source: Floats, step: int, result: Floats) -> None:
    for row in range(LANES // 2):
        upper, lower = source + row * step, source + (row + LANES // 2) * step
        store(result + 2 * LANES * row, interleave(load(upper, LANES), load(lower, LANES)))


@routine
def transpose(source: Floats, result: Floats, rows: int, columns: int) -> None:
    """Write (rows, columns) as (columns, rows). Both are multiples of `LANES`."""
    front, back = stack(np.float32, 256), stack(np.float32, 256)
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            # Four perfect shuffles of its rows transpose a 16 x 16 tile.
            _shuffle_rows(source + (row * columns + column), columns, front)
            _shuffle_rows(front, LANES, back)
            _shuffle_rows(back, LANES, front)
            _shuffle_rows(front, LANES, back)
            for index in range(LANES):
                store(result + ((column + index) * rows + row), load(back + index * LANES, LANES))


@kernel
def _product(
    left: Floats, right: Floats, result: Floats, rows: int, depth: int, width: int
) -> None:
    multiply(left, depth, 1, right, result, rows, depth, width, False)


def whole_tiles(count: int) -> int:
    """Round a count up to a multiple of `TILE`."""
    return count + -count % TILE


def floats(*shape: int) -> np.ndarray:
    """Allocate float32 zeros of this shape that start on a cache line."""
    return aligned(int(np.prod(shape)), np.float32, np.zeros).reshape(shape)


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Multiply two matrices in float32.

    Parameters
    ----------
    left : ndarray of shape (rows, depth)
    right : ndarray of shape (depth, width)

    Returns
    -------
    ndarray of shape (rows, width), float32
        A view that may not be contiguous.
    """
    left, (depth, width) = np.ascontiguousarray(left, np.float32), right.shape
    if left.shape[1] != depth:
        raise ValueError(f"Cannot multiply the shapes {left.shape} and {right.shape}.")
    padded, result = floats(depth, whole_tiles(width)), floats(len(left), whole_tiles(width))
    padded[:, :width] = right
    _product(*map(ArrayPointer, (left, padded, result)), len(left), *padded.shape)
    return result[:, :width]
