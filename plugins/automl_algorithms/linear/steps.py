"""Finds a Newton step in the way that the problem's shape and conditioning make cheapest."""

import numpy as np
from scipy.linalg.lapack import dposv

from automl_algorithms.linear.coordinates import coordinate_step
from automl_algorithms.linear.hessian import hessian
from automl_algorithms.linear.local_model import LocalModel
from automl_algorithms.linear.quadratic import minimise_quadratic

_LARGEST_HESSIAN = 3_000
_FEWEST_PASSES, _MOST_PASSES = 16, 600
_ROWS_A_COEFFICIENT = 50


class StepFinder:
    """Iterates on the rows until that has cost as much as a Hessian, then keeps to Hessians.

    Costs are counted, not timed, so that the choice is the same in every run.
    """

    def __init__(self) -> None:
        self._needs_hessian = False
        self._sampling = _ROWS_A_COEFFICIENT

    def sample_more(self) -> None:
        """Call when a step disappointed."""
        self._sampling *= 3

    def find(self, model: LocalModel, target: float) -> np.ndarray:
        size = np.count_nonzero(model.free)
        rows = max(self._sampling * size, 40 * self._sampling)
        iterate = coordinate_step if model.penalty.l1 else _conjugate_step
        if size > _LARGEST_HESSIAN:
            return iterate(model, target, _MOST_PASSES)[0]
        passes = _hessian_cost(model, size, rows) / _pass_cost(model, size)
        if passes > _FEWEST_PASSES and not self._needs_hessian:
            step, is_solved = iterate(model, target, passes)
            if is_solved or model.stop.is_late:
                return step
            self._needs_hessian = True
        return _explicit_step(model, target, rows)


def _pass_cost(model: LocalModel, size: int) -> float:
    """Rough nanoseconds for a product with the Hessian, or a sweep, that does not form it."""
    design, outputs = model.design, len(model.coef)
    entries = design.entries * size / model.coef.size
    each = 1.5 * outputs if design.is_sparse else 0.3 + 0.1 * outputs
    return 20_000 + entries * each + 2 * design.n_rows * outputs


def _hessian_cost(model: LocalModel, size: int, rows: int) -> float:
    design = model.design
    if design.is_sparse:
        building = 0.4 * (design.entries * size / max(design.width, 1)) ** 2 / design.n_rows
    else:
        building = min(rows, design.n_rows) * size * (2 + size / 40)
    return 50_000 + building + size**3 / (10 if model.penalty.l1 else 60)


def _explicit_step(model: LocalModel, target: float, rows: int) -> np.ndarray:
    free, (l1, l2) = model.free, model.penalty
    matrix = hessian(model.design, model.curvature, free, rows)
    is_weight = np.nonzero(free)[1] < model.design.width
    diagonal = np.einsum("ii->i", matrix)
    # Collinear columns, and the classes' common shift, leave the Hessian singular.
    damping = 1e-11 * diagonal.max() + 1e-15
    diagonal += l2 * is_weight + damping
    step, gradient = np.zeros_like(model.coef), model.gradient[free]
    if l1:
        start = model.coef[free]
        step[free] = (
            minimise_quadratic(matrix, gradient, l1 * is_weight, start, target / 10) - start
        )
        return step
    for _ in range(8):
        _, step[free], has_failed = dposv(matrix.T, -gradient, lower=True)
        if not has_failed:
            break
        damping *= 100
        diagonal += damping
    return step


def _conjugate_step(model: LocalModel, target: float, products: float) -> tuple[np.ndarray, bool]:
    design = model.design
    step, residual = np.zeros_like(model.coef), -model.gradient
    direction, square = residual.copy(), np.vdot(residual, residual)
    for _ in range(int(products)):
        curved = design.gradient(model.curvature.times(design.scores(direction)))
        curved += model.penalty.smooth_gradient(direction)
        bend = np.vdot(direction, curved)
        if not bend > 0:
            break
        step += square / bend * direction
        residual -= square / bend * curved
        former, square = square, np.vdot(residual, residual)
        if square <= target**2 or model.stop.is_late:
            return step, True
        direction *= square / former
        direction += residual
    return step, False
