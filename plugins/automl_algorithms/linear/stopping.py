"""When a solver stops, and what it returns."""

import math
import time
from typing import NamedTuple

import numpy as np

from automl_algorithms.linear.penalty import Penalty, length

# Stands in for the penalty's gradient, as a share of the first gradient, when there is none.
_FLOOR = 1e-4
_ROUNDING = 1e-15


class Solution(NamedTuple):
    """`optimality` is None for a direct solver."""

    coef: np.ndarray
    optimality: float | None = None
    n_iter: int = 1
    has_settled: bool = False


class Stop(NamedTuple):
    tol: float
    max_iter: int
    deadline: float = math.inf
    #: Newton's method has settled once a step takes less than this share off the objective.
    least_fall: float = 0.0

    @property
    def is_late(self) -> bool:
        return time.monotonic() >= self.deadline

    def is_met(self, solution: Solution) -> bool:
        return solution.has_settled or (solution.optimality or 0.0) <= self.tol


class Reading(NamedTuple):
    """How far from optimal a point is. `violation` is the length of the smallest subgradient."""

    violation: float
    scale: float

    @property
    def optimality(self) -> float:
        return self.violation and self.violation / (self.scale + self.violation)


class Gauge(NamedTuple):
    """Measures optimality: what is left of the gradient, as a share of that plus the penalty's.

    It runs from 1 down to 0. For ridge, its square bounds the objective's relative excess.
    """

    floor: float
    spread: float

    @classmethod
    def of(cls, null_gradient: np.ndarray, spread: float) -> "Gauge":
        return cls(_FLOOR * max(length(null_gradient), _FLOOR * spread), spread)

    def read(self, penalty: Penalty, coef: np.ndarray, loss_gradient: np.ndarray) -> Reading:
        violation, pull = penalty.imbalance(coef, loss_gradient)
        noise = _ROUNDING * coef.size**0.5 * (self.spread + 4 * length(coef))
        return Reading(max(violation - noise, 0.0), pull + self.floor)
