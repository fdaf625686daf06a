"""The quadratic model of the objective around a point, which one Newton step minimises."""

from typing import NamedTuple

import numpy as np

from automl_algorithms.linear.design import Design
from automl_algorithms.linear.losses import Curvature
from automl_algorithms.linear.penalty import Penalty
from automl_algorithms.linear.stopping import Stop


class LocalModel(NamedTuple):
    """`gradient` has the L2 term in it. `free` marks the coefficients that may move."""

    design: Design
    penalty: Penalty
    coef: np.ndarray
    gradient: np.ndarray
    curvature: Curvature
    free: np.ndarray
    stop: Stop
