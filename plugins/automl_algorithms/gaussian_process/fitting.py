"""Fitting a Gaussian process: metric learning, a solve in each cell, and calibration for classes.

The closed-form solve minimises squared error, so it cannot take another regression loss. For log
loss, classes are regressed as indicators, and leave-one-out predictions calibrate the result.
"""

import math
from collections.abc import Sequence

import numpy as np

import automl
from automl_algorithms._common.parallel import using_threads
from automl_algorithms._common.registration import fit_tiny_table
from automl_algorithms._common.scaled_inputs import InputScaler, Rows
from automl_algorithms._common.scaled_model import OutputScaler
from automl_algorithms._numba.matmul import product
from automl_algorithms.gaussian_process import DEFAULTS
from automl_algorithms.gaussian_process.inducing import inducing_points
from automl_algorithms.gaussian_process.metric_learning import learn_metric
from automl_algorithms.gaussian_process.model import GaussianProcessModel, all_classes, log_softplus
from automl_algorithms.gaussian_process.partition import build_partition
from automl_algorithms.gaussian_process.solving import solve_exactly, solve_on_inducing

#: The model grows with its rows, so these bound its size.
_MAX_ROWS, _MAX_TARGET_VALUES = 100_000, 2_000_000
_ROWS_TO_CALIBRATE = 4000
_SOFTPLUS_WIDTHS = (0.02, 0.05, 0.12, 0.3, 1.0)
_MIN_CELL_ROWS = 200
#: An upper estimate of the time for each pair of rows in a cell.
_SECONDS_PER_PAIR = 4e-8
#: From this many projected values on, a model's size matters more than its points' last bits.
_MIN_ROUNDED_VALUES = 500_000


def fit(
    train: automl.Fold, valid: automl.Fold | None, params: automl.Params, context: automl.FitContext
) -> GaussianProcessModel:
    """Fit a Gaussian process to squared error or log loss, as `train.objective` says.

    Parameters
    ----------
    train : automl.Fold
    valid : automl.Fold or None
        Not used.
    params : mapping
        A value for every key of `DEFAULTS`.
    context : automl.FitContext

    Returns
    -------
    GaussianProcessModel
    """
    with using_threads(1):
        inputs = InputScaler.learn(train, params["linear_range"], params["whitening"])
        in_time = inputs.rows_within(context.seconds_left, 2 * _SECONDS_PER_PAIR * _MIN_CELL_ROWS)
        in_size = min(_MAX_ROWS, _MAX_TARGET_VALUES // (train.n_classes or 1))
        rows = inputs.rows_of(train, min(in_time, in_size))
        scaler = OutputScaler.learn(rows, train.objective)
        outputs = _as_outputs(rows.target, train.n_classes, scaler.transform)
        centred = outputs - np.average(outputs, axis=0, weights=rows.weights)
        hyper = learn_metric(rows._replace(target=centred), params, context)
        if not params["exact"]:
            hyper = hyper.smoothed()
        points = Rows(product(rows.values, hyper.projection), outputs, rows.weights)
        affordable = context.seconds_left / (_SECONDS_PER_PAIR * len(outputs))
        cell_rows = min(params["cell_rows"], max(affordable, _MIN_CELL_ROWS))
        planes, cells = build_partition(points.values, int(cell_rows))
        stride = math.ceil(cells.size / _ROWS_TO_CALIBRATE)
        is_large = len(outputs) * points.values.shape[1] >= _MIN_ROUNDED_VALUES
        random, solutions = np.random.default_rng(context.seed), []
        for number, positions in enumerate(cells):
            cell, with_loo = points.take(positions), bool(train.n_classes) and not number % stride
            if params["exact"]:
                solutions.append(solve_exactly(cell, hyper, with_loo))
            else:
                inducing = inducing_points(cell.values, random, is_large)
                solutions.append(solve_on_inducing(inducing, cell, hyper, with_loo))
    means, stored_points, coefficients, loo_predictions = zip(*solutions, strict=True)
    calibration = np.empty(0)
    if train.n_classes:
        calibration = _calibrate(
            np.concatenate(loo_predictions), rows.take(cells[::stride].ravel())
        )
    return GaussianProcessModel(
        inputs,
        scaler,
        hyper.projection,
        np.array(hyper.smoothness),
        planes,
        _stacked(stored_points),
        _stacked(coefficients),
        np.array(means, np.float32),
        calibration,
    )


def warm_up(task: automl.Task) -> None:
    """Load or compile the kernels, which are the same for every task."""
    fit_tiny_table(fit, {**DEFAULTS, "steps": 1, "whitening": 0.5})


def _as_outputs(
    target: np.ndarray, n_classes: int, transform: automl.TargetTransform
) -> np.ndarray:
    if not n_classes:
        return transform.apply(target)[:, None]
    return (target[:, None] == np.arange(n_classes == 2, n_classes)).astype(np.float64)


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """Cells with fewer points are padded with zeros, which add nothing to a prediction."""
    stack = np.zeros((len(arrays), max(map(len, arrays)), arrays[0].shape[1]), np.float32)
    for layer, array in zip(stack, arrays, strict=True):
        layer[: len(array)] = array
    return stack


def _calibrate(outputs: np.ndarray, rows: Rows) -> np.ndarray:
    """The softplus width and inverse temperature with the least log loss on these outputs."""
    by_class = np.ascontiguousarray(all_classes(outputs).T, np.float32)
    fits = {
        width: automl.fit_inverse_temperature(
            log_softplus(by_class, width), rows.target, rows.weights, 1 + 6 * width
        )
        for width in _SOFTPLUS_WIDTHS
    }
    softplus_width = min(fits, key=lambda width: fits[width][1])
    return np.array([softplus_width, fits[softplus_width][0]])
