"""Conjugate gradients, which need only products with the table and so keep it sparse."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from automl_algorithms._common.parallel import add_multiple
from automl_algorithms.linear.design import Design
from automl_algorithms.linear.hessian import diagonal_blocks
from automl_algorithms.linear.local_model import LocalModel, Step
from automl_algorithms.linear.penalty import norm

Preconditioner = Callable[[np.ndarray], np.ndarray]
# With fewer classes, a whole Hessian costs little more than its blocks.
_MIN_BLOCKS = 8
# The blocks may take this many times the memory of the scores, which also bounds their cost.
_MAX_BLOCK_VALUES_PER_ROW = 8
# A sample can miss a rare column, so this share of a block's mean diagonal is added to it.
_BLOCK_DAMPING = 1e-4


def conjugate_gradients(
    times: Any, right_side: np.ndarray, precondition: Preconditioner | None = None
) -> Iterator[tuple[Any, Any, float]]:
    """Solve `A x = right_side`, where `times(v)` gives `A v` and any linear by-product of `v`.

    After each product this yields `x`, its by-product, and the norm of the residual.
    `precondition` multiplies by an approximate inverse of `A`.
    """
    solved, residual = np.zeros(right_side.shape), right_side.copy()
    direction = precondition(residual) if precondition else residual.copy()
    square, by_product = np.vdot(residual, direction), None
    while True:
        product, by_part = times(direction)
        if not (curvature := np.vdot(direction, product)) > 0:
            return
        by_product = np.zeros(by_part.shape) if by_product is None else by_product
        add_multiple(by_product, square / curvature, by_part)
        add_multiple(solved, square / curvature, direction)
        add_multiple(residual, -square / curvature, product)
        scaled = precondition(residual) if precondition else residual
        former, square = square, np.vdot(residual, scaled)
        yield solved, by_product, norm(residual) if precondition else square**0.5
        direction *= square / former
        direction += scaled


def block_jacobi(model: LocalModel, damping: float) -> Preconditioner:
    """Precondition by each class's own block of the Hessian, plus `damping`."""
    blocks = diagonal_blocks(model.design, model.curvature)
    diagonals = np.einsum("kii->ki", blocks)
    diagonals += _BLOCK_DAMPING * diagonals.mean(axis=1, keepdims=True) + damping + 1e-15
    diagonals[:, :-1] += model.penalty.l2
    inverses = np.linalg.inv(blocks)

    def precondition(residual: np.ndarray) -> np.ndarray:
        scaled = (inverses @ residual[:, :, None])[:, :, 0]
        # A shift that all classes share changes no probability, and so must not be amplified.
        return scaled - scaled.mean(axis=0)

    return precondition


def conjugate_step(model: LocalModel, forcing: float, products: float) -> Step:
    """Find a truncated Newton step for a smooth objective.

    Parameters
    ----------
    model : LocalModel
    forcing : float
        Stop when the residual has fallen to this share of the first.
    products : float
        Stop after about this many passes over the table in any case.

    Returns
    -------
    Step
    """
    design, gradient, damping, precondition = model.design, model.gradient, 0.0, None
    is_narrow = design.width**2 <= _MAX_BLOCK_VALUES_PER_ROW * design.n_rows
    if len(gradient) >= _MIN_BLOCKS and is_narrow:
        # With no penalty, a class that is nearly separated has almost no curvature.
        damping = 0.0 if model.penalty.l2 else 1e-3 * norm(gradient)
        precondition, gradient = block_jacobi(model, damping), gradient - gradient.mean(axis=0)

    def times(direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        moves = design.scores(direction)
        product = design.gradient(model.curvature.times(moves))
        intercepts = product[:, -1] + damping * direction[:, -1]
        add_multiple(product, model.penalty.l2 + damping, direction)
        product[:, -1] = intercepts
        return product, moves

    step, target = Step(np.zeros(model.coef.shape), None, False), forcing * norm(gradient)
    iterates = conjugate_gradients(times, -gradient, precondition)
    for count, (coef, scores, left) in enumerate(iterates, 1):
        step = Step(coef, scores, left <= target)
        if step.is_solved or count >= products or model.stop.is_timed_out:
            break
    return step


def row_space_ridge(
    design: Design, row_weights: np.ndarray, right_side: np.ndarray, l2: float
) -> Iterator[tuple[np.ndarray, float]]:
    """Solve the dual of ridge regression, which for a wide table has the shorter vectors.

    Parameters
    ----------
    design : Design
    row_weights : ndarray of shape (rows,)
        They sum to 1.
    right_side : ndarray of shape (rows,)
        The centred target, times the roots of the row weights.
    l2 : float

    Yields
    ------
    coef : ndarray of shape (1, width + 1)
        The iterate, with an intercept of 0.
    gap : float
        The relative duality gap.
    """
    roots = np.sqrt(row_weights)

    def times(direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coef = design.gradient((direction * roots)[None])
        coef[0, -1] = 0
        scores = design.scores(coef)[0]
        return (scores - scores @ row_weights) * roots + l2 * direction, coef

    for solved, coef, left in conjugate_gradients(times, right_side):
        # The duality gap is half the residual's square; twice the dual's value is the divisor.
        yield coef, left**2 / (l2 * (right_side @ solved))
