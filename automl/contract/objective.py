"""What a learner should minimise, and the transform of the target that this permits.

A new loss needs its name in `Loss`, and its own cases in `_LINKS`, `Objective.row_losses` and
`Objective.best_constant`: their defaults are those of squared error. The ensemble is selected by
`row_losses`. Gradients belong to each learner.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Literal, NamedTuple, get_args

import numpy as np

from automl._utils.plain import plain
from automl.contract.table import Column
from automl.errors import InputError

Loss = Literal[
    "squared_error", "log_loss", "absolute_error", "quantile", "poisson", "gamma", "tweedie"
]
Link = Literal["identity", "log", "softmax"]
#: The losses that an algorithm supports unless it says otherwise.
DEFAULT_LOSSES: tuple[Loss, ...] = ("squared_error", "log_loss")
_LINKS: dict[Loss, Link] = {
    "log_loss": "softmax",
    "poisson": "log",
    "gamma": "log",
    "tweedie": "log",
}
#: Under the log link no prediction is below this share of the mean, so that deviances are finite.
_MIN_SHARE_OF_MEAN = 1e-30
#: The lowest prediction, as a share of the mean, of a learner that lacks the metric's log link.
#: A deviance has no limit near 0, so the few rows that it puts there would decide its score.
MIN_SHARE_WITHOUT_LINK = 0.01


@plain
class TargetTransform(NamedTuple):
    """Maps a regression target to the units that a learner sees, and predictions back.

    Parameters
    ----------
    offset, scale : float
        The learner sees ``(target - offset) / scale``.
    log : bool
        Whether ``log(1 + target)`` is taken first.
    floor : float, optional
        The lowest prediction in the user's units. `invert` raises lower ones to it.
    """

    offset: float = 0.0
    scale: float = 1.0
    log: bool = False
    floor: float | None = None

    def apply(self, target: np.ndarray) -> np.ndarray:
        """Convert a target to the learner's units.

        Parameters
        ----------
        target : ndarray of shape (rows,)
            Values in the user's units.

        Returns
        -------
        ndarray of shape (rows,)
        """
        return ((np.log1p(target) if self.log else target) - self.offset) / self.scale

    def invert(self, predictions: np.ndarray) -> np.ndarray:
        """Convert predictions to the user's units.

        Parameters
        ----------
        predictions : ndarray of shape (rows,)
            Values in the learner's units.

        Returns
        -------
        ndarray of float64, shape (rows,)
        """
        values = np.asarray(predictions, np.float64) * self.scale + self.offset
        values = np.expm1(values) if self.log else values
        return values if self.floor is None else np.maximum(values, self.floor)


@plain
@dataclass(frozen=True)
class Objective:
    """The loss that a fit should minimise. A learner finds it as `Fold.objective`.

    `Model.predict` always returns values in the units of the fold's target, after the inverse of
    the link.

    Parameters
    ----------
    loss : str
        "log_loss" for classes. For regression "squared_error", "absolute_error", "quantile",
        "poisson", "gamma" or "tweedie".
    quantile : float
        The quantile that the loss "quantile" estimates.
    power : float
        The variance power of the loss "tweedie", between 1 and 2.
    log_target : bool
        Whether the core fits ``log(1 + target)``. Learners need not look at this.
    monotone : tuple of (str, int)
        Numeric columns by name, each with 1 if the prediction must never fall as the column rises,
        or -1 if it must never rise. For two classes the prediction is the probability of class 1.
        Only an algorithm with `Algorithm.monotone_losses` is given any.

    Examples
    --------
    >>> import automl, numpy as np
    >>> automl.Objective("quantile", quantile=0.9).best_constant(np.arange(1.0, 16.0), None)
    14.0
    """

    loss: Loss = "squared_error"
    quantile: float = 0.5
    power: float = 1.5
    log_target: bool = False
    monotone: tuple[tuple[str, int], ...] = ()

    @classmethod
    def default(cls, task: str) -> Objective:
        """Give a task's default objective.

        Parameters
        ----------
        task : {"regression", "binary", "multiclass"}
            What is predicted.

        Returns
        -------
        Objective
            Squared error for regression, and log loss for classification.
        """
        return cls("squared_error" if task == "regression" else "log_loss")

    @property
    def link(self) -> Link:
        """The link between a learner's raw scores and its predictions."""
        return _LINKS.get(self.loss, "identity")

    @property
    def estimated_quantile(self) -> float | None:
        """The quantile that minimises the loss, or None if the mean does."""
        return {"absolute_error": 0.5, "quantile": self.quantile}.get(self.loss)

    @property
    def variance_power(self) -> float:
        """Under the log link, the loss's power in the Tweedie family: Poisson 1, Gamma 2."""
        return {"poisson": 1.0, "gamma": 2.0}.get(self.loss, self.power)

    @property
    def label(self) -> str:
        """The loss as reports name it."""
        name = {
            "quantile": f"pinball loss at {self.quantile:g}",
            "poisson": "Poisson deviance",
            "gamma": "Gamma deviance",
            "tweedie": f"Tweedie deviance of power {self.power:g}",
        }.get(self.loss, self.loss.replace("_", " "))
        return name + " of log(1 + target)" * self.log_target

    def row_losses(self, target: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """Compute a regression's loss on each row, as scikit-learn's metrics define it.

        Parameters
        ----------
        target : ndarray of shape (rows,)
        predictions : ndarray of shape (..., rows)
            In the units of `target`. They must be positive under the log link.

        Returns
        -------
        ndarray of the shape of `predictions`
            Squared or absolute errors, pinball losses or deviances. A perfect prediction has 0.
        """
        if self.link == "log":
            return _deviances(target, predictions, self.variance_power)
        errors = target - predictions
        if self.loss == "quantile":
            return np.maximum(self.quantile * errors, (self.quantile - 1) * errors)
        return np.abs(errors) if self.loss == "absolute_error" else np.square(errors)

    def best_constant(self, target: np.ndarray, weights: np.ndarray | None) -> float:
        """Find the one prediction that minimises a regression's loss.

        Parameters
        ----------
        target : ndarray of shape (rows,)
        weights : ndarray of shape (rows,) or None

        Returns
        -------
        float
            The mean or a quantile. Where a range of values is best, its middle.
        """
        if (quantile := self.estimated_quantile) is None:
            return float(np.average(target, weights=weights))
        if weights is None:
            position = quantile * len(target)
            rank = min(int(position), len(target) - 1)
            ordered = np.partition(target, rank)  # several times as fast as np.quantile
            high = float(ordered[rank])
            return high - (high - float(ordered[:rank].max())) / 2 if position == rank else high
        order = np.argsort(target)
        below = np.cumsum(weights[order])
        ends = [np.searchsorted(below, quantile * below[-1], side) for side in ("left", "right")]
        return float(target[order.take(ends, mode="clip")].mean())

    def monotone_signs(self, columns: Sequence[Column]) -> np.ndarray:
        """Give the direction in which each of a table's columns is constrained.

        Parameters
        ----------
        columns : sequence of Column

        Returns
        -------
        ndarray of int8, shape (columns,)
            1, -1, or 0 for no constraint.
        """
        signs = dict(self.monotone)
        return np.array([signs.get(column.name, 0) for column in columns], np.int8)

    def target_transform(self, target: np.ndarray, weights: np.ndarray | None) -> TargetTransform:
        """Learn the transform that brings a target to a size near 1 without changing the optimum.

        Parameters
        ----------
        target : ndarray of shape (rows,)
            The training rows' target, in the user's units.
        weights : ndarray of shape (rows,) or None
            Their weights.

        Returns
        -------
        TargetTransform
            It standardises under the identity link. Under the log link it only divides by the
            mean, because a shift would leave the loss's domain. Classes are left alone. If no
            target is negative, its floor is 0, or just above 0 under the log link.
        """
        if self.link == "softmax":
            return TargetTransform()
        values = np.log1p(target) if self.log_target else target
        mean = float(np.average(values, weights=weights))
        if self.link == "log":
            scale = mean or 1.0
            return TargetTransform(0.0, scale, self.log_target, _MIN_SHARE_OF_MEAN * scale)
        widest, floor = float(np.abs(values - mean).max()), 0.0 if target.min() >= 0 else None
        if widest == 0:
            return TargetTransform(mean, 1.0, self.log_target, floor)
        # Dividing first keeps the squares of huge or tiny targets in range.
        variance = np.average(((values - mean) / widest) ** 2, weights=weights)
        scale = widest * float(np.sqrt(variance)) or 1.0
        return TargetTransform(mean, scale, self.log_target, floor)


def _deviances(target: np.ndarray, means: np.ndarray, power: float) -> np.ndarray:
    if power == 1:
        return 2 * (means - target * np.log(means) + target * (np.log(target + (target == 0)) - 1))
    if power == 2:
        ratios = target / means
        return 2 * (ratios - np.log(ratios) - 1)
    saturated = target ** (2 - power) / ((1 - power) * (2 - power))
    return 2 * (saturated + means ** (1 - power) * (means / (2 - power) + target / (power - 1)))


def objective_fault(objective: Objective) -> str | None:
    """What an objective lacks, as the end of a sentence, or None if its fields are valid."""
    if objective.loss not in get_args(Loss):
        return f"needs a loss from {list(get_args(Loss))}, not {objective.loss!r}."
    for field, low, high in (("quantile", 0, 1), ("power", 1, 2)):
        value = getattr(objective, field)
        if not (isinstance(value, Real) and low < float(value) < high):
            return f"needs a {field} between {low} and {high}, not {value!r}."
    return None


def check_domain(objective: Objective, target: np.ndarray, name: str, needed_by: str) -> None:
    """Refuse a target on which a loss is undefined. `needed_by` names the metric or the loss."""
    if objective.link != "log" and not objective.log_target:
        return
    lowest, start = float(target.min()), f"{needed_by} needs a target that is"
    if lowest < 0 or (lowest == 0 and objective.loss == "gamma"):
        is_gamma = objective.loss == "gamma"
        count = np.count_nonzero(target <= 0 if is_gamma else target < 0)
        advice = "tweedie allows zeros" if lowest == 0 else "Squared and absolute error allow any"
        raise InputError(
            f"{start} {'above 0' if is_gamma else '0 or more'}, and {name!r} is not in {count:,} "
            f"of {len(target):,} rows: its lowest value is {lowest:g}. "
            f"{advice}{'' if lowest == 0 else ' number'}."
        )
    if objective.link == "log" and not target.any():
        raise InputError(f"{start} above 0 in some row, and {name!r} is always 0.")
