"""Friedman's test and Nemenyi's critical difference, as Demšar (2006) applies them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from automl.statistics.comparison import ALPHA


@dataclass(frozen=True)
class RankTest:
    #: By algorithm, best first. A table counts once, by its mean error.
    mean_ranks: Mapping[str, float]
    #: Friedman's, for the hypothesis that all algorithms rank alike.
    p_value: float
    #: Mean ranks further apart than this differ, at the 5% level over all pairs.
    critical_difference: float

    @property
    def groups(self) -> list[list[str]]:
        """The longest runs of two or more algorithms that the test does not tell apart."""
        groups: list[list[str]] = []
        for first in self.mean_ranks.values():
            last = first + self.critical_difference
            group = [name for name, rank in self.mean_ranks.items() if first <= rank <= last]
            if len(group) > 1 and not (groups and group[-1] in groups[-1]):
                groups.append(group)
        return groups


def rank_test(errors: pd.DataFrame) -> RankTest:
    """`errors` has a row per table, a column per algorithm, and no gaps."""
    n_tables, n_algorithms = errors.shape
    ranks = errors.rank(axis=1)
    centred = ranks.to_numpy() - (n_algorithms + 1) / 2
    # Dividing by the ranks' own variance is the correction for ties.
    variance = (centred**2).sum() / (n_algorithms - 1)
    statistic = (centred.sum(axis=0) ** 2).sum() / variance if variance else 0.0
    rank_deviation = math.sqrt(n_algorithms * (n_algorithms + 1) / (12 * n_tables))
    return RankTest(
        ranks.mean().sort_values(kind="stable").to_dict(),
        float(chdtrc(n_algorithms - 1, statistic)),
        _normal_range_quantile(n_algorithms, 1 - ALPHA) * rank_deviation,
    )


def _normal_range_quantile(count: int, probability: float) -> float:
    """The studentised range at infinite degrees of freedom; scipy.stats is slow to import."""
    lowest = np.linspace(-8, 8, 161)
    widths = np.linspace(1, 9, 801)
    density = np.exp(-(lowest**2) / 2) / math.sqrt(2 * math.pi)
    others_within = (ndtr(lowest + widths[:, None]) - ndtr(lowest)) ** (count - 1)
    cumulative = count * np.trapezoid(density * others_within, lowest)
    return float(np.interp(probability, cumulative, widths))
