"""Loads or compiles every kernel before anything is timed."""

from functools import cache

import numpy as np
from scipy import sparse

import automl
from automl_algorithms.linear import fitting
from automl_algorithms.linear.coordinates import coordinate_step
from automl_algorithms.linear.hessian import hessian
from automl_algorithms.linear.local_model import LocalModel
from automl_algorithms.linear.penalty import Penalty
from automl_algorithms.linear.problem import Problem
from automl_algorithms.linear.quadratic import minimise_quadratic
from automl_algorithms.linear.stopping import Stop


def warm_up(task: automl.Task) -> None:
    """The kernels are the same for every task."""
    _run_every_kernel()


@cache
def _run_every_kernel() -> None:
    cells = np.array([[1.0, 0], [0, 2], [3, 0], [0, 0]])
    fold = automl.Fold(automl.Table.from_array(sparse.csr_array(cells)), cells[:, 0], "regression")
    params = {"reg_lambda": 0.0, "learning_rate": None, "epochs": 2, "tol": 0.0}
    fitting.gd_linear(fold, None, params, automl.FitContext())
    problem = Problem(fold)
    point, free = problem.null_point, np.ones((1, 3), bool)
    model = LocalModel(
        problem.design,
        problem.loss,
        Penalty(0.1, 0.0),
        point.coef,
        point.predictions,
        point.gradient,
        free,
        Stop(0, 1),
    )
    coordinate_step(model, 0.0, 0)
    matrix = hessian(problem.design, model.curvature, free, 4)
    minimise_quadratic(matrix, point.gradient[0], np.ones(3), np.zeros(3), -1.0)
