"""The covariance of two points at a distance r: (1 + smoothness * r) * exp(-r).

Smoothness 0 is the Laplace kernel, and 1 is Matérn's of order 3/2.
"""

from contextlib import suppress

import numpy as np

import automl
from automl_algorithms._numba.cache import kernel
from automl_algorithms._numba.maths import exp
from automl_algorithms._numba.matmul import TILE, floats, multiply, whole_tiles
from automl_algorithms._numba.pointers import ArrayPointer
from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.simd import (
    LANES,
    FloatVector,
    full,
    load,
    multiply_add,
    square_root,
    store,
)
from automl_algorithms._numba.structs import Floats

#: Added to squared distances, so that the derivative at equal points is finite.
MIN_SQUARE = 1e-6


@inline
def _covariance(squares: FloatVector, smoothness: float) -> FloatVector:
    distances = square_root(squares)
    return multiply_add(distances, smoothness, 1.0) * exp(0.0 - distances)


@routine
def _fill(
    points: Floats, count: int, depth: int, tile: Floats, smoothness: float, out: Floats, step: int
) -> None:
    """Each point's covariances with a (depth, TILE) tile of others, `step` floats apart."""
    for index in range(count):
        low = high = full(LANES, MIN_SQUARE, np.float32)
        for axis in range(depth):
            others, position = tile + axis * TILE, points[index * depth + axis]
            low_gaps, high_gaps = (
                load(others, LANES) - position,
                load(others + LANES, LANES) - position,
            )
            low, high = (
                multiply_add(low_gaps, low_gaps, low),
                multiply_add(high_gaps, high_gaps, high),
            )
        store(out + index * step, _covariance(low, smoothness))
        store(out + (index * step + LANES), _covariance(high, smoothness))


@kernel
def _fill_all(
    points: Floats,
    count: int,
    depth: int,
    tiles: Floats,
    n_tiles: int,
    smoothness: float,
    out: Floats,
) -> None:
    for index in range(n_tiles):
        tile, columns = tiles + index * depth * TILE, out + index * TILE
        _fill(points, count, depth, tile, smoothness, columns, n_tiles * TILE)


@kernel
def _sum_all(
    points: Floats,
    count: int,
    depth: int,
    tiles: Floats,
    n_tiles: int,
    smoothness: float,
    coefficients: Floats,
    n_outputs: int,
    scratch: Floats,
    out: Floats,
) -> None:
    for index in range(n_tiles):
        tile, sums = tiles + index * depth * TILE, out + index * n_outputs * TILE
        _fill(points, count, depth, tile, smoothness, scratch, TILE)
        multiply(coefficients, 1, n_outputs, scratch, sums, n_outputs, count, TILE, False)


def _tiles(points: np.ndarray) -> np.ndarray:
    """(tiles, axes, TILE)."""
    count, depth = whole_tiles(len(points)) // TILE, points.shape[1]
    padded, tiles = floats(count * TILE, depth), floats(count, depth, TILE)
    padded[: len(points)] = points
    tiles[:] = padded.reshape(count, TILE, depth).transpose(0, 2, 1)
    return tiles


def _operands(points: np.ndarray, tiles: np.ndarray) -> tuple[ArrayPointer | int, ...]:
    return ArrayPointer(points), len(points), tiles.shape[1], ArrayPointer(tiles), len(tiles)


def covariances(points: np.ndarray, others: np.ndarray, smoothness: float) -> np.ndarray:
    """Compute the covariance of every pair of points.

    Parameters
    ----------
    points : ndarray of shape (m, axes)
    others : ndarray of shape (n, axes)
    smoothness : float

    Returns
    -------
    ndarray of shape (m, n), float32
    """
    points = np.ascontiguousarray(points, np.float32)
    matrix = floats(len(points), whole_tiles(len(others)))
    _fill_all(*_operands(points, _tiles(others)), smoothness, ArrayPointer(matrix))
    return matrix[:, : len(others)]


def cholesky(covariances: np.ndarray, noises: np.ndarray | float) -> np.ndarray:
    """Factorise a covariance matrix plus noise. Unlike SciPy's, NumPy's routine releases the GIL.

    Parameters
    ----------
    covariances : ndarray of shape (n, n)
    noises : float or ndarray of shape (n,)
        Added to the diagonal, and raised if rounding has made the matrix indefinite.

    Returns
    -------
    ndarray of shape (n, n), float64
        The upper factor, in Fortran order.
    """
    matrix = covariances.astype(np.float64)
    for boost in 10.0 ** np.arange(8):
        matrix.flat[:: len(matrix) + 1] += boost * noises
        with suppress(np.linalg.LinAlgError):
            return np.linalg.cholesky(matrix.T).T
    raise automl.BadSettingError("The rows' covariances are not positive definite.")


def weighted_sums(
    queries: np.ndarray, points: np.ndarray, coefficients: np.ndarray, smoothness: float
) -> np.ndarray:
    """Compute ``covariances(queries, points) @ coefficients`` without storing the matrix.

    Parameters
    ----------
    queries : ndarray of shape (m, axes)
    points : ndarray of shape (n, axes)
    coefficients : ndarray of shape (n, outputs)
    smoothness : float

    Returns
    -------
    ndarray of shape (m, outputs), float32
    """
    points, coefficients = (np.ascontiguousarray(a, np.float32) for a in (points, coefficients))
    tiles, n_outputs = _tiles(queries), coefficients.shape[1]
    scratch, sums = floats(len(points), TILE), floats(len(tiles), n_outputs, TILE)
    weights, buffers = ArrayPointer(coefficients), map(ArrayPointer, (scratch, sums))
    _sum_all(*_operands(points, tiles), smoothness, weights, n_outputs, *buffers)
    return sums.transpose(0, 2, 1).reshape(-1, n_outputs)[: len(queries)]
