"""The six algorithms' `fit` functions, whose arguments are those of `automl.Algorithm.fit`.

None stops early. A validation fold only shows that the fit is part of a search, where a looser
tolerance and a warm start apply.
"""

import sys
import warnings
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from automl import FitContext, Fold, Params, Table, Task
from automl_algorithms._common.parallel import using_threads
from automl_algorithms.linear.coordinates import coordinate_step
from automl_algorithms.linear.descent import default_epochs, descend, safe_learning_rate
from automl_algorithms.linear.hessian import hessian
from automl_algorithms.linear.local_model import LocalModel
from automl_algorithms.linear.model import LinearModel
from automl_algorithms.linear.path import coefficient_path, warm_start
from automl_algorithms.linear.penalty import Penalty
from automl_algorithms.linear.polynomial import Polynomial
from automl_algorithms.linear.problem import Problem
from automl_algorithms.linear.quadratic import minimise_quadratic
from automl_algorithms.linear.solving import solve, solve_once
from automl_algorithms.linear.stopping import Solution, StoppingRule

_DEFAULT_SHARE_OF_MAX_L1 = 0.01
_SEARCH_TOL, _PATH_TOL, _LARGE_TOL, _SMALL_TOL = 3e-2, 1e-2, 2e-4, 1e-7
_SEARCH_MIN_DECREASE = 1e-4
_SMALL_SIZE = 250_000
# A search fits the path only for a chart. For more classes, that takes much of its time.
_MAX_CHARTED_CLASSES = 20


def ols(train: Fold, valid: Fold | None, params: Params, context: FitContext) -> LinearModel:
    """Fit with no penalty."""
    return _penalised(train, valid, {**params, "reg_lambda": 0.0, "path": False}, 0.0, context)


def ridge(train: Fold, valid: Fold | None, params: Params, context: FitContext) -> LinearModel:
    """Fit with the L2 penalty."""
    return _penalised(train, valid, params, 0.0, context)


def lasso(train: Fold, valid: Fold | None, params: Params, context: FitContext) -> LinearModel:
    """Fit with the L1 penalty."""
    return elastic_net(train, valid, {**params, "l1_ratio": 1.0}, context)


def elastic_net(
    train: Fold, valid: Fold | None, params: Params, context: FitContext
) -> LinearModel:
    """Fit with both penalties, mixed by `l1_ratio`."""
    return _penalised(train, valid, params, params["l1_ratio"], context)


def gd_linear(train: Fold, valid: Fold | None, params: Params, context: FitContext) -> LinearModel:
    """Fit with the L2 penalty, by full-batch gradient descent."""
    problem, reg_lambda = Problem(train), params["reg_lambda"]
    with using_threads(context.threads):
        rate = params["learning_rate"] or safe_learning_rate(problem, reg_lambda)
        epochs = params["epochs"] or default_epochs(problem, rate)
        stop = StoppingRule(_tolerance(problem, valid, params), epochs, context.deadline)
        solution, costs = descend(problem, reg_lambda, rate, stop)
    if valid is None and (params["epochs"] or params["tol"]):
        _warn_unless_converged(solution, stop, "epochs")
    return _model(problem, solution, stop, {"cost_history": costs, "learning_rate": float(rate)})


def gd_poly(train: Fold, valid: Fold | None, params: Params, context: FitContext) -> LinearModel:
    """Add polynomial terms up to `degree`, and fit as `gd_linear` does."""
    with using_threads(context.threads):
        polynomial, expanded = expansion(train, int(params["degree"]))
    return replace(gd_linear(expanded, valid, params, context), polynomial=polynomial)


def expansion(train: Fold, degree: int) -> tuple[Polynomial, Fold]:
    """The polynomial of this degree, and the fold with its terms."""

    def make() -> tuple[Polynomial, Fold]:
        problem, columns = Problem(train), train.table.columns
        relevance = np.abs(problem.null_gradient).max(axis=0) / problem.max_l1
        polynomial = Polynomial.learn(train, degree, relevance)
        table = polynomial.expand(train.table, (*columns, *polynomial.term_columns(columns)))
        return polynomial, replace(train, table=table)

    return train.cached(("linear expansion", degree), make)


def _penalised(
    train: Fold, valid: Fold | None, params: Params, l1_ratio: float, context: FitContext
) -> LinearModel:
    problem, reg_lambda = Problem(train), params["reg_lambda"]
    with using_threads(context.threads):
        if reg_lambda is None:
            reg_lambda = _default_lambda(problem, l1_ratio)
        penalty = Penalty.of(reg_lambda, l1_ratio)
        stop = StoppingRule(
            _tolerance(problem, valid, params), params["max_iter"], context.deadline
        )
        if valid is None:
            solution = solve_once(problem, penalty, stop)
            _warn_unless_converged(solution, stop, "max_iter")
        else:
            stop = stop._replace(min_decrease=_SEARCH_MIN_DECREASE * (params["tol"] is None))
            solution = solve(problem, penalty, stop, warm_start(problem, penalty, stop.deadline))
        diagnostics: dict[str, Any] = {"reg_lambda": float(reg_lambda)}
        if params["path"] and (valid is None or train.n_classes <= _MAX_CHARTED_CLASSES):
            rough = stop._replace(
                tol=params["tol"] or (stop.tol if problem.has_gram else _PATH_TOL)
            )
            diagnostics["path_lambdas"], coefs = coefficient_path(
                problem, reg_lambda, l1_ratio, rough
            )
            diagnostics["coef_path"] = np.array([problem.loss.model_coef(coef) for coef in coefs])
    return _model(problem, solution, stop, diagnostics)


def _default_lambda(problem: Problem, l1_ratio: float) -> float:
    """The largest lambda at which both penalties are mild, whatever the target's units."""
    l1 = _DEFAULT_SHARE_OF_MAX_L1 * problem.max_l1
    l2 = _DEFAULT_SHARE_OF_MAX_L1
    return min(l1 / max(l1_ratio, 1e-300), l2 / max(1 - l1_ratio, 1e-300))


def _tolerance(problem: Problem, valid: Fold | None, params: Params) -> float:
    """Loose in a search, which needs only predictions, and tight where that costs little."""
    if params["tol"] is not None:
        return float(params["tol"])
    if valid is not None:
        return _LARGE_TOL if problem.has_gram else _SEARCH_TOL
    is_cheap = problem.has_gram or problem.n_rows * problem.width <= _SMALL_SIZE
    return _SMALL_TOL if is_cheap else _LARGE_TOL


def _warn_unless_converged(solution: Solution, stop: StoppingRule, limit: str) -> None:
    if stop.tol and not stop.is_met(solution) and not stop.is_timed_out:
        # Users of scikit-learn filter its class, but importing it for a warning costs a second.
        category = getattr(sys.modules.get("sklearn.exceptions"), "ConvergenceWarning", UserWarning)
        warnings.warn(
            f"The fit did not converge in {solution.n_iter} steps: its optimality is "
            f"{solution.optimality:.2g}, and tol is {stop.tol:g}. Raise {limit} or tol.",
            category,
            stacklevel=2,
        )


def _model(
    problem: Problem, solution: Solution, stop: StoppingRule, diagnostics: dict[str, Any]
) -> LinearModel:
    diagnostics |= {"converged": bool(stop.is_met(solution)), "n_iter": solution.n_iter}
    if solution.optimality is not None:
        diagnostics["optimality"] = float(solution.optimality)
    coef = problem.loss.model_coef(solution.coef)
    train = problem.train
    return LinearModel(train.task, train.objective.link, problem.preparation, coef, diagnostics)


def warm_up(task: Task) -> None:
    """Load or compile the kernels, which are the same for every task."""
    _run_every_kernel()


@cache
def _run_every_kernel() -> None:
    values = np.array([[1.0, 0], [0, 2], [3, 0], [0, 0]])
    fold = Fold(Table.from_array(sparse.csr_array(values)), values[:, 0], "regression")
    params = {"reg_lambda": 0.0, "learning_rate": None, "epochs": 2, "tol": 0.0}
    gd_linear(fold, None, params, FitContext())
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
        StoppingRule(0, 1),
    )
    coordinate_step(model, 0.0, 0)
    matrix = hessian(problem.design, model.curvature, free, 4)
    minimise_quadratic(matrix, point.gradient[0], np.ones(3), np.zeros(3), -1.0)
