"""The gate's tests: from paired measurements to a relative change and its uncertainty.

A learner that sometimes diverges has a large variance, and so passes any test that estimates the
noise from the new measurements. The tests that take a `BaselineVariance` avoid that.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from automl.statistics.paired import Estimate, Spread

#: A few repeats miss a learner's rare bad fits, so the tests for a large rise assume at least this
#: standard deviation of a logarithm.
_MIN_WIDE_DEVIATION = 0.15
#: They also multiply the deviation that was seen, for errors and times have long tails.
_WIDENING_FOR_MEAN, _WIDENING_FOR_WORST = 1.5, 2.5
#: New measurements can raise the standard deviation that counts as noise by at most this factor.
_MAX_WIDENING = 4.0
#: A variance that is assumed, and not estimated, has this many more degrees of freedom.
_ASSUMED_FREEDOM = 20


class BaselineVariance(NamedTuple):
    """The variance of the baseline's logarithms in each column, with its degrees of freedom."""

    variances: np.ndarray
    degrees_of_freedom: float

    @classmethod
    def of(cls, groups: list[np.ndarray]) -> BaselineVariance:
        """From each column's repeats, by Welch and Satterthwaite."""
        variances = np.array([group.var(ddof=1) for group in groups])
        freedoms = np.array([len(group) - 1 for group in groups])
        if not variances.any():
            return cls(variances, float(freedoms.sum()))
        return cls(variances, float(1 / ((variances / variances.sum()) ** 2 / freedoms).sum()))

    def at_least(self, deviation: float) -> BaselineVariance:
        variances = np.maximum(self.variances, deviation**2)
        assumed = 1 - self.variances.sum() / variances.sum() if variances.any() else 0
        return BaselineVariance(variances, self.degrees_of_freedom + assumed * _ASSUMED_FREEDOM)

    def pooled_with(self, after: np.ndarray, n_before: int) -> BaselineVariance:
        """Allow for a larger variance in new logarithms, (repeats, columns), up to a limit.

        Under skewed noise, a baseline that missed the long tail has too low a mean and too low a
        variance at once. The limit keeps erratic fits from hiding in their own variance.
        """
        if len(after) < 2 or not (old := self.variances.mean()):
            return self
        ratio = np.clip(after.var(axis=0, ddof=1).mean() / old, 1, _MAX_WIDENING**2)
        factor = (len(after) + n_before * ratio) / (len(after) + n_before)
        return self._replace(variances=self.variances * factor)

    def widened(self, factor: float) -> BaselineVariance:
        """An inflated variance that counts as nearly known. No column gets less than the mean."""
        variances = factor**2 * np.maximum(self.variances, self.variances.mean())
        freedom = self.degrees_of_freedom + _ASSUMED_FREEDOM
        return BaselineVariance(np.maximum(variances, _MIN_WIDE_DEVIATION**2), freedom)


def mean_rise(
    before: np.ndarray, after: np.ndarray, noise: BaselineVariance, shared_error: float = 0.0
) -> Estimate:
    """The mean log ratio. Both sides are logarithms, as (repeats, columns).

    `shared_error` is a standard error that is common to all new measurements.
    """
    variance = noise.variances.mean() * (1 / before.size + 1 / after.size)
    rise = float(after.mean() - before.mean())
    return Estimate(rise, math.sqrt(variance + shared_error**2), noise.degrees_of_freedom)


def large_rise_p_values(
    before: np.ndarray, after: np.ndarray, noise: BaselineVariance, shared_error: float = 0.0
) -> list[float]:
    """For a large rise in the mean, and for one in any single measurement."""
    mean = mean_rise(before, after, noise.widened(_WIDENING_FOR_MEAN), shared_error)
    wide = noise.widened(_WIDENING_FOR_WORST)
    # A long tail shows in the baseline's own worst measurement before it shows in the variance.
    variances = np.maximum(wide.variances, (before - np.median(before, axis=0)).max() ** 2)
    variances = variances * (1 + 1 / len(before)) + shared_error**2
    rises = (after - before.mean(axis=0)) / np.sqrt(variances)
    worst = Estimate(float(rises.max()), 1.0, wide.degrees_of_freedom)
    return [mean.p_value(), worst.p_value() * after.size]


def combined_p_value(p_values: list[float]) -> float:
    """The smallest p-value, with the Bonferroni correction."""
    return min(1.0, min(p_values) * len(p_values))


#: An error counts as no less than this share of the constant model's.
_MIN_SHARE_OF_CONSTANT_ERROR = 0.01
#: Timing noise that repeats do not average out: caches, clock speed and other processes.
_TIMING_NOISE = 0.02
#: Learners and the reference work do not slow down quite alike.
_DRIFT_UNCERTAINTY = 0.25
#: Within this many steps of perfect, a score that moves in steps has no meaningful ratios.
_MIN_STEPS = 3
_LARGE_DEGREES_OF_FREEDOM = 1e6


@dataclass(frozen=True)
class Evidence:
    """Typical values on each side, and the change as a share of `before`."""

    before: float
    after: float
    estimate: Estimate
    #: One-sided, in the direction of the change.
    p_value: float
    #: Whether `estimate` is the logarithm of a ratio, as suits times and sizes.
    is_logarithm: bool = False
    #: A change smaller than this share is too small in absolute terms to matter.
    min_margin: float = 0.0
    #: What was measured, where that is not the usual.
    note: str = ""

    def as_share(self, value: float) -> float:
        return math.expm1(min(value, 50)) if self.is_logarithm else value

    @property
    def change(self) -> float:
        return self.as_share(self.estimate.mean)


def combined(mean: float, parts: Iterable[Spread]) -> Estimate:
    """A mean with independent sources of variance, by Welch and Satterthwaite."""
    variances, freedoms = np.array(list(parts), float).T
    if not (total := variances.sum()):
        return Estimate(mean, 0.0, _LARGE_DEGREES_OF_FREEDOM)
    return Estimate(mean, math.sqrt(total), 1 / float(((variances / total) ** 2 / freedoms).sum()))


def error_scale(errors: np.ndarray, constant_error: float) -> float:
    """The denominator of a relative change, with a floor for errors that are nearly zero."""
    floor = _MIN_SHARE_OF_CONSTANT_ERROR * abs(constant_error)
    return max(abs(float(errors.mean())), floor) or 1.0


def p_value_of(estimate: Estimate) -> float:
    """One-sided, in the direction of the estimate."""
    return replace(estimate, mean=abs(estimate.mean)).p_value()


@dataclass(frozen=True)
class LogErrors:
    """Errors as logarithms, on a straight line below `scale` so that zero is no special case."""

    scale: float
    #: The smallest step of the score, as a share of `scale`. Accuracy moves by whole rows.
    step: float

    @classmethod
    def of(cls, groups: Iterable[np.ndarray], scale: float, row_error: float) -> LogErrors:
        """`groups` are the baseline's errors by split. `row_error` is what one row can add."""
        gaps = np.concatenate([np.diff(np.unique(group)) for group in groups])
        step = float(gaps.min(initial=row_error))
        scale = max(scale, _MIN_STEPS * step)
        return cls(scale, step / scale)

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        shares = errors / self.scale
        return np.log(np.maximum(shares, 1)) + np.minimum(shares, 1)


def error_evidence(
    before: np.ndarray, after: np.ndarray, constant_error: float, row_error: float = 0.0
) -> Evidence:
    """Errors are (replicates, splits), and `after` may have fewer replicates.

    The splits are fixed, so only the variance among one split's replicates is noise. Pairing can
    show that the noise is less than the baseline's variance, and new scores can add only so much.
    """
    scale, paired = error_scale(before, constant_error), before[: len(after)]
    logs = LogErrors.of(before.T, scale, row_error)
    old, new = logs(before), logs(after)
    noise = BaselineVariance.of(list(old.T))
    change = float((after - paired).mean() / scale)
    pooled = noise.pooled_with(new, len(old)).at_least(logs.step / 2)
    estimates = [_paired_rise(old, new), mean_rise(old, new, pooled)]
    p_values = [replace(e, mean=e.mean * np.sign(change)).p_value() for e in estimates]
    if change > 0:
        p_values += large_rise_p_values(old, new, noise.at_least(logs.step))
    closest = min(estimates, key=lambda estimate: estimate.standard_error)
    error = closest.standard_error * max(logs.scale / scale, 1 + change)
    estimate = Estimate(change, error, closest.degrees_of_freedom)
    return Evidence(float(paired.mean()), float(after.mean()), estimate, combined_p_value(p_values))


def _paired_rise(before: np.ndarray, after: np.ndarray) -> Estimate:
    """The mean paired difference. The baseline's variance counts as one more observation.

    A few equal differences, which a discrete metric like accuracy can give, then do not imply
    zero variance.
    """
    count, n_splits = after.shape
    differences = after - before[:count]
    squares = count * differences.var(axis=0) + 2 * before.var(axis=0, ddof=1)
    parts = (Spread(square / count**2 / n_splits**2, count) for square in squares)
    return combined(float(differences.mean()), parts)


def ratio_evidence(
    before: np.ndarray,
    after: np.ndarray,
    min_change: float,
    drift: float | np.ndarray = 0.0,
    noise: float = _TIMING_NOISE,
) -> Evidence:
    """For paired times or sizes. `drift` is the logarithm of how much slower the machine was.

    Drift can shrink a change but never enlarge it, as not all work follows the machine's speed.
    It may be given for each pair.
    """
    raw, parts = _trimmed_mean(np.log(after / before))
    parts.append(Spread(noise**2 + _drift_error(drift) ** 2, _LARGE_DEGREES_OF_FREEDOM))
    estimate = combined(sorted([0.0, raw, raw - float(np.median(drift))])[1], parts)
    typical = math.exp(np.log(before).mean())
    values = typical, typical * math.exp(raw), estimate, p_value_of(estimate)
    return Evidence(*values, True, min_change / typical)


def total_evidence(
    before: np.ndarray,
    after: np.ndarray,
    min_change: float,
    noise: BaselineVariance,
    drift: float | np.ndarray = 0.0,
) -> Evidence:
    """For a rise in only some of the paired times or sizes, which a trimmed mean leaves out.

    `noise` is the variance of `log_costs`, and `drift` may be given for each pair.
    """
    drift = np.maximum(drift, 0)
    adjusted = np.maximum(after / np.exp(drift), np.minimum(before, after))
    old, new = log_costs(before, min_change)[None], log_costs(adjusted, min_change)[None]
    error = _drift_error(drift)
    rise = mean_rise(old, new, noise, math.hypot(_TIMING_NOISE, error))
    p_value = combined_p_value([rise.p_value(), *large_rise_p_values(old, new, noise, error)])
    estimate = replace(rise, mean=math.log(adjusted.mean() / (typical := float(before.mean()))))
    values = typical, float(after.mean()), estimate, p_value
    return Evidence(*values, True, min_change / typical, "mean of all fits")


def _drift_error(drift: float | np.ndarray) -> float:
    """The standard error of a drift's logarithm, which repeats do not average out.

    Where the machine's speed keeps changing, a fit can meet a slow spell that the reference work
    missed. That spread counts only up to the mean slowdown, so one outlier hides no regression.
    """
    spread = min(float(np.std(drift)), float(np.maximum(drift, 0).mean()))
    return math.hypot(_DRIFT_UNCERTAINTY * float(np.median(drift)), spread)


def log_costs(costs: np.ndarray, min_change: float) -> np.ndarray:
    """Logarithms in which costs that are too small to matter hardly differ."""
    return np.log(costs + min_change)


def _trimmed_mean(values: np.ndarray) -> tuple[float, list[Spread]]:
    """The mean without the outer fifths, which hold the outliers, and its variance by Yuen."""
    cut = len(values) // 5
    kept = np.sort(values)[cut : len(values) - cut]
    if (count := len(kept)) < 2:
        return float(kept[0]), []
    squares = len(values) * float(values.clip(kept[0], kept[-1]).var())
    return float(kept.mean()), [Spread(squares / count / (count - 1), count - 1)]
