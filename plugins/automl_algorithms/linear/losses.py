"""The three losses, as weighted means over the rows. Scores are (outputs, rows)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

import automl

# The score, against a class that is there, of a class with no training row.
_ABSENT_SCORE = -36.0


class Curvature(NamedTuple):
    """A row's second derivative in its scores is `diag(diagonal) - outer(coupling, coupling)`."""

    diagonal: np.ndarray
    coupling: np.ndarray | None = None

    def times(self, moves: np.ndarray) -> np.ndarray:
        product = self.diagonal * moves
        if self.coupling is not None:
            product -= self.coupling * np.einsum("ki,ki->i", self.coupling, moves)
        return product

    def own(self) -> np.ndarray:
        """Each score's second derivative in itself."""
        if self.coupling is None:
            return self.diagonal
        return np.maximum(self.diagonal - self.coupling**2, 0)


class Loss(ABC):
    #: No eigenvalue of a row's second derivative is larger.
    largest_curvature: float
    #: The intercepts that are best when every weight is 0.
    null_intercepts: np.ndarray
    #: The target's mean, which a regression takes out so as to keep its precision.
    origin = 0.0
    #: The size of a typical residual.
    spread = 1.0
    #: Below this the classes are separated, and an unpenalised fit would only grow its weights.
    negligible = 1e-6

    def __init__(self, shares: np.ndarray) -> None:
        self.shares = shares

    @abstractmethod
    def evaluate(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and the predictions."""

    @abstractmethod
    def residuals(self, predictions: np.ndarray) -> np.ndarray:
        """The loss's derivative in the scores."""

    @abstractmethod
    def curvature(self, predictions: np.ndarray) -> Curvature: ...

    def published(self, coef: np.ndarray) -> np.ndarray:
        """A solver's coefficients as those of the fold's own target."""
        return coef


class Squared(Loss):
    largest_curvature = 1.0
    negligible = 0.0

    def __init__(self, shares: np.ndarray, target: np.ndarray) -> None:
        super().__init__(shares)
        first = target[shares.argmax()]
        self.origin = float(first + shares @ (target - first))
        self.target = target - self.origin
        self.null_intercepts = np.array([shares @ self.target])
        self.spread = float(np.sqrt(shares @ self.target**2))

    def evaluate(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        return float(self.shares @ (scores[0] - self.target) ** 2) / 2, scores

    def residuals(self, predictions: np.ndarray) -> np.ndarray:
        return (predictions - self.target) * self.shares

    def curvature(self, predictions: np.ndarray) -> Curvature:
        return Curvature(self.shares[None])

    def published(self, coef: np.ndarray) -> np.ndarray:
        return np.column_stack([coef[:, :-1], coef[:, -1] + self.origin])


class Logistic(Loss):
    """Its predictions are the probabilities of the wrong class, which stay exact when tiny."""

    largest_curvature = 0.25

    def __init__(self, shares: np.ndarray, target: np.ndarray) -> None:
        super().__init__(shares)
        self._signs = 1.0 - 2.0 * target
        self._signed_shares = self._signs * shares
        totals = np.maximum(np.bincount(target, shares, 2), np.exp(_ABSENT_SCORE))
        self.null_intercepts = np.diff(np.log(totals))

    def evaluate(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        wrongness = scores * self._signs
        capped = np.minimum(wrongness, 700.0)
        odds = np.exp(capped)
        wrongness -= capped
        wrongness += np.log1p(odds, out=capped)
        odds /= np.add(odds, 1.0, out=capped)
        return float(self.shares @ wrongness[0]), odds

    def residuals(self, predictions: np.ndarray) -> np.ndarray:
        return predictions * self._signed_shares

    def curvature(self, predictions: np.ndarray) -> Curvature:
        return Curvature(predictions * (1 - predictions) * self.shares)


class Softmax(Loss):
    """Has an output for each class that has weight, since the others have no finite optimum."""

    largest_curvature = 0.5

    def __init__(self, shares: np.ndarray, target: np.ndarray, n_classes: int) -> None:
        super().__init__(shares)
        totals = np.bincount(target, shares, n_classes)
        self._present = totals > 0
        outputs = np.maximum(np.cumsum(self._present) - 1, 0)[target]
        self._true_cells = outputs * len(target) + np.arange(len(target))
        self._true_shares = np.zeros((self._present.sum(), len(target)))
        self._true_shares.put(self._true_cells, shares)
        self.null_intercepts = np.log(totals[self._present])

    def evaluate(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        shifted = scores - scores.max(axis=0)
        true_scores = shifted.take(self._true_cells)
        # Without the floor, products of probabilities turn subnormal and very slow.
        probabilities = np.exp(np.maximum(shifted, -100.0, out=shifted), out=shifted)
        totals = probabilities.sum(axis=0)
        probabilities *= 1 / totals
        return float(self.shares @ (np.log(totals) - true_scores)), probabilities

    def residuals(self, predictions: np.ndarray) -> np.ndarray:
        residuals = predictions * self.shares
        residuals -= self._true_shares
        return residuals

    def curvature(self, predictions: np.ndarray) -> Curvature:
        return Curvature(predictions * self.shares, predictions * np.sqrt(self.shares))

    def published(self, coef: np.ndarray) -> np.ndarray:
        full = np.zeros((len(self._present), coef.shape[1]))
        full[self._present] = coef
        full[self._present, -1] -= coef[:, -1].mean()
        full[~self._present, -1] = _ABSENT_SCORE
        return full


def loss_for(train: automl.Fold) -> Loss:
    weights = np.ones(len(train.target)) if train.weights is None else train.weights
    shares = weights / weights.sum()
    if train.task == "regression":
        return Squared(shares, train.target)
    if train.task == "binary":
        return Logistic(shares, train.target)
    return Softmax(shares, train.target, train.n_classes)
