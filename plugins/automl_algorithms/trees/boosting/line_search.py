"""The exact line search of the pinball loss: a weighted quantile of a leaf's residuals."""

import numpy as np

from automl_algorithms._numba.maths import random_below
from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.simd import (
    LANES,
    count_true,
    full,
    largest,
    load,
    minimum,
    positions,
    store_selected,
    total,
    where,
)
from automl_algorithms._numba.structs import Floats, Int32s


@inline
def _pivot(values: Floats, count: int) -> float:
    """The median of three random values. It changes the time, and never the result."""
    first = values[random_below(count, 0, count)]
    second = values[random_below(count, 1, count)]
    return max(min(first, second), min(max(first, second), values[random_below(count, 2, count)]))


@inline
def _weigh(values: Floats, weights: Int32s, count: int, pivot: float) -> tuple[int, int]:
    """The weight of the values below the pivot, and of those above it."""
    below, above = full(LANES, 0, np.int32), full(LANES, 0, np.int32)
    for first in range(0, count, LANES):
        value = load(values + first, LANES)
        weight = where(positions() < count - first, load(weights + first, LANES), 0)
        below += where(value < pivot, weight, 0)
        above += where(value > pivot, weight, 0)
    return total(below) + 0, total(above) + 0


@inline
def _keep_side(values: Floats, weights: Int32s, count: int, pivot: float, side: float) -> int:
    """Move the values below (-1) or above (1) the pivot to the front, and count them."""
    kept = 0
    for first in range(0, count, LANES):
        value, weight = load(values + first, LANES), load(weights + first, LANES)
        is_kept = (value * side > pivot * side) & (positions() < count - first)
        store_selected(values + kept, value, is_kept)
        store_selected(weights + kept, weight, is_kept)
        kept += count_true(is_kept)
    return kept


@inline
def _lowest(values: Floats, count: int) -> float:
    lowest = full(LANES, np.inf, np.float32)
    for first in range(0, count, LANES):
        value = where(positions() < count - first, load(values + first, LANES), np.inf)
        lowest = minimum(lowest, value)
    return -largest(0.0 - lowest)


@routine
def weighted_quantile(
    values: Floats, weights: Int32s, count: int, weight: int, quantile: float
) -> float:
    """Select a quantile in linear time, as `automl.Objective.best_constant` defines it.

    Parameters
    ----------
    values : float32 pointer
        `count` values and LANES spare entries, all of which are overwritten.
    weights : int32 pointer
        Likewise, each above 0. Being integers, they sum to the same in any order.
    count : int
    weight : int
        The sum of the weights.
    quantile : float
    """
    wanted, following = quantile * weight, np.inf
    while True:
        pivot = _pivot(values, count)
        below, above = _weigh(values, weights, count, pivot)
        if below >= wanted:
            count, weight, following = _keep_side(values, weights, count, pivot, -1.0), below, pivot
        elif weight - above < wanted:
            wanted -= weight - above
            count, weight = _keep_side(values, weights, count, pivot, 1.0), above
        elif weight - above > wanted:
            return pivot
        else:  # every value up to the next is as good
            count = _keep_side(values, weights, count, pivot, 1.0)
            return (pivot + min(following, _lowest(values, count))) / 2
