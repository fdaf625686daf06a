"""The quadratic model of the objective around a point, which one Newton step minimises."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from automl_algorithms.linear.design import Design
from automl_algorithms.linear.losses import Curvature, Loss
from automl_algorithms.linear.penalty import Penalty
from automl_algorithms.linear.stopping import Stop


@dataclass(frozen=True, eq=False)
class LocalModel:
    """`gradient` has the L2 term in it. `free` marks the coefficients that may move."""

    design: Design
    loss: Loss
    penalty: Penalty
    coef: np.ndarray
    predictions: np.ndarray
    gradient: np.ndarray
    free: np.ndarray
    stop: Stop

    @cached_property
    def curvature(self) -> Curvature:
        return self.loss.curvature(self.predictions)

    @property
    def is_weight(self) -> np.ndarray:
        """For each free coefficient, whether it is a weight and not an intercept."""
        return np.nonzero(self.free)[1] < self.design.width


class Step(NamedTuple):
    """A change in the coefficients, and in the scores if that is known already."""

    coef: np.ndarray
    scores: np.ndarray | None = None
    is_solved: bool = True
