"""The elastic-net penalty. Coefficients have their intercept last, and it is never penalised."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Penalty(NamedTuple):
    """`l1 * |w|_1 + l2 / 2 * |w|_2^2`."""

    l1: float
    l2: float

    @classmethod
    def of(cls, reg_lambda: float, l1_ratio: float) -> Penalty:
        return cls(float(reg_lambda * l1_ratio), float(reg_lambda * (1 - l1_ratio)))

    def value(self, coef: np.ndarray) -> float:
        weights = coef[:, :-1].reshape(-1)
        value = self.l2 / 2 * (weights @ weights)
        return float(value + self.l1 * np.abs(weights).sum() if self.l1 else value)

    def smooth_gradient(self, coef: np.ndarray) -> np.ndarray:
        """The gradient of the L2 term, shaped as `coef`."""
        gradient = self.l2 * coef
        gradient[:, -1] = 0
        return gradient

    def best_shift(self, weights: np.ndarray) -> np.ndarray:
        """For each column of (outputs, width) weights, what to subtract for the least penalty.

        It is a median of the weights and of the stationary points between each two of them.
        """
        count = len(weights)
        pulls = self.l1 * (count - 2.0 * np.arange(count + 1))[:, None] / count
        if self.l2:
            stationary = weights.mean(axis=0) + pulls / self.l2
        else:
            ends = np.where(pulls == 0, 0.0, np.copysign(np.inf, pulls))
            stationary = np.broadcast_to(ends, (count + 1, weights.shape[1]))
        return np.partition(np.vstack([weights, stationary]), count, axis=0)[count]

    def gradient_norms(self, coef: np.ndarray, loss_gradient: np.ndarray) -> tuple[float, float]:
        """The norms of the objective's minimum-norm subgradient, and of the penalty's gradient."""
        penalty_gradient = self.smooth_gradient(coef)
        if self.l1:
            penalty_gradient[:, :-1] += self.l1 * np.sign(coef[:, :-1])
        excess = loss_gradient + penalty_gradient
        if self.l1:
            weights = excess[:, :-1]
            weights -= weights.clip(-self.l1, self.l1) * (coef[:, :-1] == 0)
        return norm(excess), norm(penalty_gradient)


def norm(array: np.ndarray) -> float:
    """The Euclidean norm of all elements."""
    return float(np.vdot(array, array)) ** 0.5
