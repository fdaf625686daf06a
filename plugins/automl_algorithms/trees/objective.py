"""Losses, their derivatives and links, and the fixed point in which histograms sum derivatives.

A new loss goes here: a case in `resolve_loss`, its value in `_update_predictions`, and its gradient
and hessian in `derivatives`. A new link also goes in `LINK_NAMES`, and in `apply_link` or
`TreeModel`.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import automl
from automl_algorithms._common.links import MAX_LOG_RATIO
from automl_algorithms._numba.intrinsics import prefetch
from automl_algorithms._numba.maths import exp, log, uniform
from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.simd import (
    LANES,
    FloatVector,
    IntVector,
    convert,
    full,
    interleave,
    load,
    maximum,
    minimum,
    multiply_add,
    positions,
    store,
    total,
    view,
    where,
)
from automl_algorithms._numba.structs import Doubles, Floats, Int64s, Struct
from automl_algorithms.trees.binning.mapper import BLOCK

if TYPE_CHECKING:
    from automl_algorithms.trees.binning.dataset import Dataset

#: The losses that the kernels implement. Absolute error is twice the pinball loss at 0.5, and
#: Poisson and Gamma are the Tweedie deviances of power 1 and 2.
SQUARED_ERROR, LOGISTIC, MULTINOMIAL, PINBALL, TWEEDIE = range(5)
#: A class with no training row starts with the probability of this many rows.
_ABSENT_CLASS_ROWS = 0.1
_FIXED_POINT_BITS = 30
_MAX_EXPONENT = 100
#: Many outputs are more streams than the processor follows, so they are fetched this far ahead.
ROWS_AHEAD = 4 * LANES
#: How summed leaves become predictions: as they are, scaled to sum to 1, by softmax, or by exp.
IDENTITY, NORMALIZE, SOFTMAX, LOG = range(4)
LINK_NAMES = {IDENTITY: "identity", NORMALIZE: "normalize", SOFTMAX: "softmax", LOG: "log"}


class Loss(NamedTuple):
    """A loss as a booster needs it.

    Attributes
    ----------
    code : int
        Selects the loss in the kernels.
    link : int
        Turns the fitted model's scores into predictions.
    n_outputs : int
        The number of scores for each row.
    initial_scores : callable
        Takes the `Dataset` and the user's `base_score` or None, and returns the (n_outputs,)
        scores before the first round.
    scale_powers : tuple of float
        The loss, its gradient and its hessian grow with these powers of the target's scale.
    """

    code: int
    link: int
    n_outputs: int
    initial_scores: Callable[["Dataset", float | None], np.ndarray]
    scale_powers: tuple[float, float, float] = (0, 0, 0)


def resolve_loss(objective: automl.Objective, n_classes: int) -> Loss:
    """Find the implementation of a fold's objective.

    Parameters
    ----------
    objective : automl.Objective
    n_classes : int
        The number of classes, or 0 for regression.

    Returns
    -------
    Loss

    Raises
    ------
    automl.InputError
        If the boosters do not have this loss.
    """
    match objective.loss:
        case "squared_error":
            return Loss(SQUARED_ERROR, IDENTITY, 1, _mean_target, (2, 1, 0))
        case "absolute_error" | "quantile":
            return Loss(PINBALL, IDENTITY, 1, _target_quantile, (1, 0, 0))
        case "poisson" | "gamma" | "tweedie":
            power = 2 - objective.variance_power
            return Loss(TWEEDIE, LOG, 1, _log_mean, (power, power, power))
        case "log_loss" if n_classes > 2:
            return Loss(MULTINOMIAL, SOFTMAX, n_classes, _log_priors)
        case "log_loss":
            return Loss(LOGISTIC, SOFTMAX, 1, _log_priors)
    raise automl.InputError(f"The boosted trees cannot minimise the loss {objective.loss!r}.")


def _mean_target(data: "Dataset", base_score: float | None) -> np.ndarray:
    if base_score is not None:
        return np.array([(base_score - data.offset) / data.scale])
    rows = data.train_rows
    weighted = (
        data.targets[rows] if data.weights is None else data.targets[rows] * data.weights_of(rows)
    )
    return np.array([weighted.sum(dtype=np.float64) / data.weight_of(rows)])


def _target_quantile(data: "Dataset", base_score: float | None) -> np.ndarray:
    if base_score is not None:
        return _mean_target(data, base_score)
    weights = None if data.weights is None else data.weights_of(data.train_rows)
    return np.array([data.objective.best_constant(data.targets[data.train_rows], weights)])


def _log_mean(data: "Dataset", base_score: float | None) -> np.ndarray:
    if base_score is not None and base_score <= 0:
        raise automl.InputError(f"base_score must be above 0 under this loss, not {base_score!r}.")
    return np.log(np.maximum(_mean_target(data, base_score), math.exp(-MAX_LOG_RATIO)))


def _log_priors(data: "Dataset", base_score: float | None) -> np.ndarray:
    """The log odds of two classes, or else the logarithm of each class's share."""
    if base_score is not None:
        if not 0 < base_score < 1:
            raise automl.InputError(
                f"base_score must be between 0 and 1 for classes, not {base_score!r}."
            )
        if data.n_classes > 2:
            return np.zeros(data.n_classes)
        return np.array([math.log(base_score / (1 - base_score))])
    targets = data.targets[data.train_rows]
    weights = None if data.weights is None else data.weights[data.train_rows]
    totals = sum(
        np.bincount(
            targets[rows].astype(np.intp),
            None if weights is None else weights[rows],
            max(data.n_classes, 2),
        )
        for rows in (slice(start, start + 65_536) for start in range(0, len(targets), 65_536))
    )
    logs = np.log(np.where(totals, totals, _ABSENT_CLASS_ROWS * np.sum(totals) / len(targets)))
    return logs - logs.max() if data.n_classes > 2 else logs[1:] - logs[0]


class LossState(Struct):
    """A loss with the targets, weights, scores and predictions of every row."""

    loss: int
    n_outputs: int
    #: Multiplies p (1 - p) in the hessian.
    hessian_factor: float
    #: PINBALL: the gradients of a score below and above its target.
    slope_below: float
    slope_above: float
    #: Gradients fade linearly to 0 within 1 / `sharpness` of the target. `smoothing` is that
    #: distance as a share of the sum of the training losses.
    sharpness: float
    smoothing: float
    #: TWEEDIE: the variance power; and (stride,), the part of each deviance that no score changes.
    power: float
    deviance_offsets: Floats
    #: (stride,): standardised values, or class numbers.
    targets: Floats
    weighted: bool
    weights: Floats
    #: Whether weights are small whole numbers, which then act exactly as repeated rows would.
    repeats: bool
    #: The width of the noise that makes rounding unbiased. Only large tables need any.
    dither: float
    #: (outputs, stride): summed leaves, and the means or probabilities that they predict. PINBALL
    #: keeps residuals in their place, and TWEEDIE a row of gradients and one of hessians.
    scores: Floats
    predictions: Floats
    stride: int
    #: (blocks, 1 + 2 * outputs): the loss, then for each output the sums of |g| and of h.
    #: They are added in block order, which no thread count changes.
    block_sums: Floats


@inline
def exponentiate(
    scores: Floats, n_outputs: int, stride: int, powers: Floats
) -> tuple[FloatVector, FloatVector]:
    """Write exp(score - top score) for 16 rows. Return the top score and the sum."""
    top, sums = load(scores, LANES), full(LANES, 0, np.float32)
    for output in range(1, n_outputs):
        top = maximum(top, load(scores + output * stride, LANES))
    for output in range(n_outputs):
        power = exp(load(scores + output * stride, LANES) - top)
        prefetch(powers + (output * stride + ROWS_AHEAD))
        store(powers + output * stride, power)
        sums += power
    return top, sums


def deviance_offsets(targets: np.ndarray, objective: automl.Objective) -> np.ndarray:
    """Compute `LossState.deviance_offsets`: the deviance at a score of 0, less its other terms."""
    power = objective.variance_power
    with np.errstate(divide="ignore", invalid="ignore"):
        offsets = objective.row_losses(targets, np.ones(1, np.float32))
    if power == 1:
        offsets -= 2
    elif power == 2:
        offsets -= 2 * targets
    else:
        offsets -= 2 / (2 - power) + 2 / (power - 1) * targets
    # The padding's targets are 0, where the Gamma deviance is infinite.
    return np.nan_to_num(offsets, copy=False, posinf=0)


@inline
def _update_tweedie(objective: LossState, row: int) -> FloatVector:
    """With mean m and power p, the gradient is m^(2 - p) - target m^(1 - p)."""
    score, target = load(objective.scores + row, LANES), load(objective.targets + row, LANES)
    score, power = minimum(maximum(score, -MAX_LOG_RATIO), MAX_LOG_RATIO), objective.power
    if power == 1:
        rising, falling = exp(score), target
        varying = rising - target * score
    elif power == 2:
        rising, falling = full(LANES, 1, np.float32), target * exp(0.0 - score)
        varying = score + falling
    else:
        rising, falling = exp(score * (2 - power)), target * exp(score * (1 - power))
        varying = rising * (1 / (2 - power)) + falling * (1 / (power - 1))
    gradients = objective.predictions + row
    store(gradients, rising - falling)
    store(gradients + objective.stride, rising * (2 - power) + falling * (power - 1))
    return multiply_add(varying, 2.0, load(objective.deviance_offsets + row, LANES))


@inline
def _update_predictions(objective: LossState, row: int) -> FloatVector:
    """Update the predictions of 16 rows from their scores, and return their losses."""
    scores, predictions, stride = (
        objective.scores + row,
        objective.predictions + row,
        objective.stride,
    )
    score, target = load(scores, LANES), load(objective.targets + row, LANES)
    if objective.loss == SQUARED_ERROR:
        return (score - target) * (score - target)
    if objective.loss == LOGISTIC:
        odds = exp(minimum(score, 0.0 - score))
        store(predictions, where(score > 0.0, 1.0, odds) / (odds + 1.0))
        return log(odds + 1.0) + maximum(where(target > 0.0, 0.0 - score, score), 0.0)
    if objective.loss == PINBALL:
        store(predictions, target - score)
        error = score - target
        return maximum(error * objective.slope_below, error * objective.slope_above)
    if objective.loss == TWEEDIE:
        return _update_tweedie(objective, row)
    top, sums = exponentiate(scores, objective.n_outputs, stride, predictions)
    scale = 1.0 / sums
    for output in range(objective.n_outputs):
        store(predictions + output * stride, load(predictions + output * stride, LANES) * scale)
        score = where(target == output, load(scores + output * stride, LANES), score)
    return log(sums) + (top - score)


@inline
def derivatives(objective: LossState, output: int, row: int) -> tuple[FloatVector, FloatVector]:
    """The unweighted gradients and hessians of 16 rows."""
    mean = load(objective.predictions + (output * objective.stride + row), LANES)
    target, ones = load(objective.targets + row, LANES), full(LANES, 1, np.float32)
    if objective.loss == SQUARED_ERROR:
        return mean - target, ones
    if objective.loss == PINBALL:
        # The hessian is 0. With 1 in its place, splits are least squares on the gradients.
        slopes = where(mean > 0.0, ones * objective.slope_below, objective.slope_above)
        return slopes * minimum(maximum(mean, 0.0 - mean) * objective.sharpness, 1.0), ones
    if objective.loss == TWEEDIE:
        return mean, load(objective.predictions + (objective.stride + row), LANES)
    if objective.loss == MULTINOMIAL:
        prefetch(objective.predictions + (output * objective.stride + row + ROWS_AHEAD))
        target = where(target == output, ones, 0.0)
    return mean - target, mean * (1.0 - mean) * objective.hessian_factor


@inline
def row_weights(objective: LossState, row: int, stop: int) -> FloatVector:
    """The weights of 16 rows, with 0 from `stop` on."""
    weights = full(LANES, 1, np.float32)
    if objective.weighted:
        weights = load(objective.weights + row, LANES)
    return where(positions() < stop - row, weights, 0.0)


@routine
def evaluate_block(objective: LossState, first: int, stop: int) -> None:
    """After a block's scores have changed, update its predictions and its sums."""
    sums = objective.block_sums + first // BLOCK * (1 + 2 * objective.n_outputs)
    losses = full(LANES, 0, np.float32)
    for row in range(first, stop, LANES):
        losses = multiply_add(
            _update_predictions(objective, row), row_weights(objective, row, stop), losses
        )
    sums[0] = total(losses)
    for output in range(objective.n_outputs):
        sizes, hessians = full(LANES, 0, np.float32), full(LANES, 0, np.float32)
        for row in range(first, stop, LANES):
            gradient, hessian = derivatives(objective, output, row)
            weights = row_weights(objective, row, stop)
            sizes = multiply_add(maximum(gradient, 0.0 - gradient), weights, sizes)
            hessians = multiply_add(hessian, weights, hessians)
        sums[1 + 2 * output], sums[2 + 2 * output] = total(sizes), total(hessians)


@routine
def column_sum(objective: LossState, column: int, start: int, stop: int) -> float:
    """One column of `block_sums`, over the blocks of these rows."""
    width, result = 1 + 2 * objective.n_outputs, 0.0
    for block in range(start // BLOCK, (stop + BLOCK - 1) // BLOCK):
        result += objective.block_sums[block * width + column]
    return result


@routine
def fixed_point_scale(sum_of_sizes: float) -> float:
    """The largest power of two at which no sum over any of the rows overflows half a cell."""
    exponent = _FIXED_POINT_BITS - math.frexp(sum_of_sizes)[1]
    return math.ldexp(1.0, min(exponent, _MAX_EXPONENT))


@inline
def rounding_noise(objective: LossState, key: int, row: int) -> FloatVector:
    """The dither of 16 rows."""
    if objective.dither:
        return (uniform(~key, row) - 0.5) * objective.dither
    return full(LANES, 0, np.float32)


@inline
def to_fixed_point(
    objective: LossState, scaled: FloatVector, weights: FloatVector, noise: FloatVector
) -> IntVector:
    """Weight and round the scaled gradients or hessians of 16 rows."""
    if objective.repeats:
        return convert(scaled, np.int32) * convert(weights, np.int32)
    return convert(multiply_add(scaled, weights, noise), np.int32)


@inline
def pack(
    objective: LossState,
    gradients: FloatVector,
    hessians: FloatVector,
    weights: FloatVector,
    noise: FloatVector,
    cells: Int64s,
) -> None:
    """Weight the scaled derivatives of 16 rows, and round them into cells."""
    high = to_fixed_point(objective, gradients, weights, noise)
    low = to_fixed_point(objective, hessians, weights, noise)
    store(cells, view(interleave(low, high), np.int64))


@routine
def apply_link(link: int, scores: Floats, n_outputs: int, count: int, results: Doubles) -> None:
    """Turn a block's (outputs, BLOCK) scores into (count, outputs) results."""
    if link == SOFTMAX:
        for row in range(0, count, LANES):
            exponentiate(scores + row, n_outputs, BLOCK, scores + row)
    for row in range(count):
        scale = 1.0
        if link != IDENTITY:
            total = 0.0
            for output in range(n_outputs):
                total += scores[output * BLOCK + row]
            scale = 1 / total
        for output in range(n_outputs):
            results[row * n_outputs + output] = scores[output * BLOCK + row] * scale
