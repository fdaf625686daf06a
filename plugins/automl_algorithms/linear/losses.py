"""The losses, as weighted means over the rows. Scores are (outputs, rows) of float64."""

from __future__ import annotations

from abc import ABC, abstractmethod
from copy import copy
from typing import NamedTuple

import numpy as np

import automl

# The logit of a class that has no training row.
_ABSENT_SCORE = -36.0
# A line search may try scores whose exponential would overflow.
_MAX_SCORE = 340.0
# The smoothing from which a quantile's solver starts, as a share of a typical residual.
_FIRST_SMOOTHING = 0.5


class Curvature(NamedTuple):
    """A row's second derivative in its scores is `diag(diagonal) - outer(coupling, coupling)`."""

    diagonal: np.ndarray
    coupling: np.ndarray | None = None

    def times(self, moves: np.ndarray) -> np.ndarray:
        product = self.diagonal * moves
        if self.coupling is not None:
            coupled = np.einsum("ki,ki->i", self.coupling, moves)
            for line, coupling in zip(product, self.coupling, strict=True):  # it stays in cache
                line -= coupling * coupled
        return product

    def own(self) -> np.ndarray:
        """Each score's second derivative in itself."""
        if self.coupling is None:
            return self.diagonal
        return np.maximum(self.diagonal - self.coupling**2, 0)


class Loss(ABC):
    """A convex loss on a fold's target, with its first and second derivatives.

    Parameters
    ----------
    row_weights : ndarray of shape (rows,)
        They sum to 1.
    """

    #: No eigenvalue of a row's second derivative is larger.
    max_curvature: float
    #: The intercepts that are best when every weight is 0.
    null_intercepts: np.ndarray
    #: The best constant, which a regression takes out so as to keep its precision.
    target_offset = 0.0
    #: The size of a typical residual.
    spread = 1.0
    #: Below this the classes are separated, and an unpenalised fit would only grow its weights.
    negligible = 1e-6

    def __init__(self, row_weights: np.ndarray) -> None:
        self.row_weights = row_weights

    @abstractmethod
    def evaluate(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss at these scores, and the predictions that the derivatives are computed from."""

    @abstractmethod
    def residuals(self, predictions: np.ndarray) -> np.ndarray:
        """The loss's derivative in the scores."""

    @abstractmethod
    def curvature(self, predictions: np.ndarray) -> Curvature:
        """The loss's second derivative in the scores."""

    def model_coef(self, coef: np.ndarray) -> np.ndarray:
        """Convert a solver's coefficients to those that predict the fold's own target."""
        if not self.target_offset:
            return coef
        return np.column_stack([coef[:, :-1], coef[:, -1] + self.target_offset])


class Squared(Loss):
    """Half the squared error, on a target from which its mean is subtracted."""

    max_curvature = 1.0
    negligible = 0.0

    def __init__(self, row_weights: np.ndarray, target: np.ndarray) -> None:
        super().__init__(row_weights)
        first = target[row_weights.argmax()]
        self.target_offset = float(first + row_weights @ (target - first))
        self.target = target - self.target_offset
        self.null_intercepts = np.array([row_weights @ self.target])
        self.spread = float(np.sqrt(row_weights @ self.target**2))

    def evaluate(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        return float(self.row_weights @ (scores[0] - self.target) ** 2) / 2, scores

    def residuals(self, predictions: np.ndarray) -> np.ndarray:
        return (predictions - self.target) * self.row_weights

    def curvature(self, predictions: np.ndarray) -> Curvature:
        return Curvature(self.row_weights[None])


class Logistic(Loss):
    """Binary log loss. It predicts the wrong class's probability, which stays exact when tiny."""

    max_curvature = 0.25

    def __init__(self, row_weights: np.ndarray, target: np.ndarray) -> None:
        super().__init__(row_weights)
        self._signs = 1.0 - 2.0 * target
        self._signed_weights = self._signs * row_weights
        totals = np.maximum(np.bincount(target, row_weights, 2), np.exp(_ABSENT_SCORE))
        self.null_intercepts = np.diff(np.log(totals))

    def evaluate(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        exponents = scores * self._signs
        capped = np.minimum(exponents, 700.0)
        odds = np.exp(capped)
        exponents -= capped
        exponents += np.log1p(odds, out=capped)
        odds /= np.add(odds, 1.0, out=capped)
        return float(self.row_weights @ exponents[0]), odds

    def residuals(self, predictions: np.ndarray) -> np.ndarray:
        return predictions * self._signed_weights

    def curvature(self, predictions: np.ndarray) -> Curvature:
        return Curvature(predictions * (1 - predictions) * self.row_weights)


class Softmax(Loss):
    """Multinomial log loss. A class with no weight has no finite optimum, and gets no output."""

    max_curvature = 0.5

    def __init__(self, row_weights: np.ndarray, target: np.ndarray, n_classes: int) -> None:
        super().__init__(row_weights)
        totals = np.bincount(target, row_weights, n_classes)
        self._present = totals > 0
        outputs = np.maximum(np.cumsum(self._present) - 1, 0)[target]
        self._true_positions = outputs * len(target) + np.arange(len(target))
        self.null_intercepts = np.log(totals[self._present])

    def evaluate(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        shifted = scores - scores.max(axis=0)
        true_scores = shifted.take(self._true_positions)
        # Without the floor, products of probabilities turn subnormal and very slow.
        probabilities = np.exp(np.maximum(shifted, -100.0, out=shifted), out=shifted)
        totals = probabilities.sum(axis=0)
        probabilities *= 1 / totals
        return float(self.row_weights @ (np.log(totals) - true_scores)), probabilities

    def residuals(self, predictions: np.ndarray) -> np.ndarray:
        residuals = predictions * self.row_weights
        residuals.flat[self._true_positions] -= self.row_weights
        return residuals

    def curvature(self, predictions: np.ndarray) -> Curvature:
        return Curvature(predictions * self.row_weights, predictions * np.sqrt(self.row_weights))

    def model_coef(self, coef: np.ndarray) -> np.ndarray:
        full = np.zeros((len(self._present), coef.shape[1]))
        full[self._present] = coef
        full[self._present, -1] -= coef[:, -1].mean()
        full[~self._present, -1] = _ABSENT_SCORE
        return full


class Tweedie(Loss):
    """Half the Tweedie deviance under the log link. Poisson has the power 1, and Gamma 2."""

    negligible = 0.0

    def __init__(self, row_weights: np.ndarray, train: automl.Fold) -> None:
        super().__init__(row_weights)
        self._objective, self._target = train.objective, train.target
        self._power, mean = train.objective.variance_power, float(row_weights @ train.target)
        self.null_intercepts = np.array([np.log(mean) if mean else _ABSENT_SCORE])
        # The curvature has no bound. This is its size at the best constant.
        self.max_curvature = self.spread = (mean or 1.0) ** (2 - self._power)

    def evaluate(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        means = np.exp(scores.clip(-_MAX_SCORE, _MAX_SCORE))
        deviances = self._objective.row_losses(self._target, means[0])
        return max(float(self.row_weights @ deviances) / 2, 0.0), means

    def residuals(self, predictions: np.ndarray) -> np.ndarray:
        return (predictions - self._target) * self._factors(predictions)

    def curvature(self, predictions: np.ndarray) -> Curvature:
        terms = (2 - self._power) * predictions + (self._power - 1) * self._target
        return Curvature(terms * self._factors(predictions))

    def _factors(self, means: np.ndarray) -> np.ndarray:
        return self.row_weights * means ** (1 - self._power)


class Pinball(Loss):
    """Twice the pinball loss, with ``sqrt(r**2 + smoothing**2)`` in place of ``|r|``.

    It is multiplied by the size of a typical residual. That gives it the units of a squared error,
    so that a penalty acts alike on every scale of the target. It predicts the residuals.
    """

    negligible = 0.0

    def __init__(self, row_weights: np.ndarray, train: automl.Fold) -> None:
        super().__init__(row_weights)
        self._objective, self._tilt = (
            train.objective,
            1 - 2 * (train.objective.estimated_quantile or 0),
        )
        self.target_offset = train.objective.best_constant(train.target, train.weights)
        self._target, self._weights = train.target - self.target_offset, train.weights
        self.spread = float(row_weights @ np.abs(self._target)) or 1.0
        self.smoothing, self.null_intercepts = _FIRST_SMOOTHING * self.spread, np.zeros(1)
        self.max_curvature = 1 / _FIRST_SMOOTHING

    def sharpened(self, factor: float) -> Pinball:
        """The same loss, with its smoothing divided by `factor`."""
        sharper = copy(self)
        sharper.smoothing = self.smoothing / factor
        return sharper

    def typical_residual(self, scores: np.ndarray) -> float:
        """The mean absolute residual at these scores."""
        return float(self.row_weights @ np.abs(self._target - scores[0]))

    def best_shift(self, scores: np.ndarray) -> float:
        """What to add to these scores to minimise the loss without smoothing."""
        return self._objective.best_constant(self._target - scores[0], self._weights)

    def evaluate(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        errors = scores - self._target
        losses = self._sizes(errors) + self._tilt * errors
        return self.spread * float(self.row_weights @ losses[0]), errors

    def residuals(self, predictions: np.ndarray) -> np.ndarray:
        slopes = predictions / self._sizes(predictions) + self._tilt
        return slopes * (self.spread * self.row_weights)

    def curvature(self, predictions: np.ndarray) -> Curvature:
        sizes = self._sizes(predictions)
        return Curvature(
            np.square(self.smoothing / sizes) * (self.spread / sizes) * self.row_weights
        )

    def _sizes(self, errors: np.ndarray) -> np.ndarray:
        return np.sqrt(errors * errors + self.smoothing * self.smoothing)


def loss_for(train: automl.Fold) -> Loss:
    """Make the loss that `train.objective` names, on the fold's target and weights."""
    weights = np.ones(len(train.target)) if train.weights is None else train.weights
    row_weights = weights / weights.sum()
    if train.task == "binary":
        return Logistic(row_weights, train.target)
    if train.task == "multiclass":
        return Softmax(row_weights, train.target, train.n_classes)
    if train.objective.link == "log":
        return Tweedie(row_weights, train)
    if train.objective.estimated_quantile is not None:
        return Pinball(row_weights, train)
    return Squared(row_weights, train.target)
