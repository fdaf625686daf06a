"""Fitting a Gaussian process: its geometry, an exact solve in each cell, and a link for classes.

Classes are regressed as indicators, and their leave-one-out errors calibrate the probabilities.
"""

import math

import numpy as np
from scipy.linalg import lapack

import automl
from automl_algorithms.calibration import best_sharpness
from automl_algorithms.parallel import using_threads
from automl_algorithms.smooth.inputs import Inputs, Rows
from automl_algorithms.smooth.model import doubt_after, target_units
from automl_algorithms.smooth.process.cells import divide
from automl_algorithms.smooth.process.covariance import cholesky, covariances
from automl_algorithms.smooth.process.geometry import Geometry, learn_geometry
from automl_algorithms.smooth.process.model import ProcessModel, all_classes, soft_logs
from automl_algorithms.smooth.product import product

#: The model holds its training rows, so these bound its size.
_MOST_ROWS, _MOST_TARGET_CELLS = 100_000, 2_000_000
_ROWS_TO_CALIBRATE = 4000
_SOFTNESSES = (0.02, 0.05, 0.12, 0.3, 1.0)
_FEWEST_CELL_ROWS = 200
#: A cautious guess of the time for each row and each other row in its cell.
_SECONDS_A_PAIR = 3e-8


def fit(
    train: automl.Fold, valid: automl.Fold | None, params: automl.Params, context: automl.FitContext
) -> ProcessModel:
    with using_threads(1):
        inputs = Inputs.learn(train, params["linear_range"], params["whitening"])
        in_time = inputs.rows_within(context.seconds_left, 2 * _SECONDS_A_PAIR * _FEWEST_CELL_ROWS)
        in_size = min(_MOST_ROWS, _MOST_TARGET_CELLS // (train.n_classes or 1))
        rows = inputs.rows_of(train, min(in_time, in_size))
        units = target_units(rows, train.n_classes)
        outputs = _as_outputs(rows.target, train.n_classes, units)
        centred = outputs - np.average(outputs, axis=0, weights=rows.weights)
        geometry = learn_geometry(rows._replace(target=centred), params, context)
        points = Rows(product(rows.values, geometry.projection), outputs, rows.weights)
        affordable = context.seconds_left / (_SECONDS_A_PAIR * len(outputs))
        cell_rows = min(params["cell_rows"], max(affordable, _FEWEST_CELL_ROWS))
        planes, cells = divide(points.values, int(cell_rows))
        stride = math.ceil(cells.size / _ROWS_TO_CALIBRATE)
        means, coefficients, left_out = zip(
            *(
                _solve(points.take(cell), geometry, bool(train.n_classes) and not number % stride)
                for number, cell in enumerate(cells)
            ),
            strict=True,
        )
    link = np.empty(0)
    if train.n_classes:
        link = _link(np.concatenate(left_out), rows.take(cells[::stride].ravel()))
    return ProcessModel(
        inputs,
        units,
        doubt_after(rows),
        geometry.projection,
        np.array(geometry.smoothness),
        planes,
        points.values[cells],
        np.array(coefficients, np.float32),
        np.array(means, np.float32),
        link,
    )


def _as_outputs(target: np.ndarray, n_classes: int, units: np.ndarray) -> np.ndarray:
    if not n_classes:
        return ((target - units[0]) / units[1])[:, None]
    return (target[:, None] == np.arange(n_classes == 2, n_classes)).astype(np.float64)


def _solve(cell: Rows, geometry: Geometry, leaves_out: bool) -> tuple[np.ndarray, ...]:
    """The mean, the coefficients and, if wanted, each row's prediction from the other rows."""
    mean = np.average(cell.target, axis=0, weights=cell.weights)
    factor = cholesky(covariances(cell.values, geometry.smoothness), geometry.noise / cell.weights)
    solved, _ = lapack.dpotrs(factor, cell.target - mean)
    if not leaves_out:
        return mean, solved, cell.target[:0]
    inverse, _ = lapack.dtrtri(factor, overwrite_c=True)
    return mean, solved, cell.target - solved / np.einsum("ij,ij->i", inverse, inverse)[:, None]


def _link(shares: np.ndarray, rows: Rows) -> np.ndarray:
    by_class = np.ascontiguousarray(all_classes(shares).T, np.float32)
    fits = {
        soft: best_sharpness(soft_logs(by_class, soft), rows.target, rows.weights, 1 + 6 * soft)
        for soft in _SOFTNESSES
    }
    softness = min(fits, key=lambda soft: fits[soft][1])
    return np.array([softness, fits[softness][0]])
