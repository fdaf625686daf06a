"""From paired measurements to a relative change and its uncertainty."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from automl.statistics.paired import Estimate, Spread

#: An error counts as no less than this share of the constant model's.
_LEAST_SHARE_OF_CONSTANT_ERROR = 0.01
#: What repeating cannot average out of a timing: caches, clock speed and neighbours.
_TIMING_NOISE = 0.02
#: Learners and the reference work do not slow down quite alike.
_DOUBT_IN_DRIFT = 0.25
_CERTAIN = 1e6


@dataclass(frozen=True)
class Evidence:
    """Typical values on each side, and the change as a share of `before`."""

    before: float
    after: float
    estimate: Estimate
    #: Whether `estimate` is the logarithm of a ratio, as suits times and sizes.
    is_logarithm: bool = False
    #: A change smaller than this share is too small in absolute terms to matter.
    least_margin: float = 0.0

    def as_share(self, value: float) -> float:
        return math.expm1(min(value, 50)) if self.is_logarithm else value

    @property
    def change(self) -> float:
        return self.as_share(self.estimate.mean)


def combined(mean: float, parts: Iterable[Spread]) -> Estimate:
    """A mean with independent sources of variance, by Welch and Satterthwaite."""
    variances, freedoms = np.array(list(parts), float).T
    if not (total := variances.sum()):
        return Estimate(mean, 0.0, _CERTAIN)
    return Estimate(mean, math.sqrt(total), 1 / float(((variances / total) ** 2 / freedoms).sum()))


def error_scale(errors: np.ndarray, constant_error: float) -> float:
    """What a change in error is a share of. Near perfection, any change would look huge."""
    least = _LEAST_SHARE_OF_CONSTANT_ERROR * abs(constant_error)
    return max(abs(float(errors.mean())), least) or 1.0


def error_change(before: np.ndarray, after: np.ndarray, constant_error: float) -> Estimate:
    """Errors are (replicates, splits), and `after` may have fewer replicates.

    The splits are fixed, so only the scatter among one split's replicates is noise. The scatter
    that the baseline saw counts as one more observation: a few equal differences, which a metric
    like accuracy gives by chance, then do not pass for certainty.
    """
    scale = error_scale(before, constant_error)
    count, n_splits = after.shape
    differences = (after - before[:count]) / scale
    squares = count * differences.var(axis=0) + 2 * (before / scale).var(axis=0, ddof=1)
    parts = (Spread(square / count**2 / n_splits**2, count) for square in squares)
    return combined(float(differences.mean()), parts)


def ratio_evidence(
    before: np.ndarray,
    after: np.ndarray,
    least_change: float,
    drift: float = 0.0,
    noise: float = _TIMING_NOISE,
) -> Evidence:
    """For paired times or sizes. `drift` is the logarithm of how much slower the machine was.

    Drift may excuse a change but never makes one, for not all work follows the machine's speed.
    """
    raw, parts = _trimmed_mean(np.log(after / before))
    parts.append(Spread(noise**2 + (_DOUBT_IN_DRIFT * drift) ** 2, _CERTAIN))
    estimate = combined(sorted([0.0, raw, raw - drift])[1], parts)
    typical = math.exp(np.log(before).mean())
    return Evidence(typical, typical * math.exp(raw), estimate, True, least_change / typical)


def _trimmed_mean(values: np.ndarray) -> tuple[float, list[Spread]]:
    """The mean without the outer fifths, which hold the hiccups, and its variance by Yuen."""
    cut = len(values) // 5
    kept = np.sort(values)[cut : len(values) - cut]
    if (count := len(kept)) < 2:
        return float(kept[0]), []
    squares = len(values) * float(values.clip(kept[0], kept[-1]).var())
    return float(kept.mean()), [Spread(squares / count / (count - 1), count - 1)]
