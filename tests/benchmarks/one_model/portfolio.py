"""Chooses the settings, across algorithms, that add most to an ensemble for the time they take."""

from typing import NamedTuple

import numpy as np

from automl.search.ensemble import bagged_selection

MAX_SETTINGS = 40
#: A setting's gain is divided by its seconds, plus an overhead, to this power.
COST_EXPONENT, OVERHEAD_SECONDS = 0.4, 0.02
MIXING_SHARES = np.float32([0, 0.05, 0.12, 0.25, 0.45, 0.7, 1])
#: A table's gains count as shares of what all candidates gain on it, plus this much log error.
MIN_SPREAD = 0.04
#: Long tables count more: their gains are less noisy, and only they cannot afford every setting.
ROW_WEIGHT_EXPONENT = 0.5
#: The exponents of rows, columns and outputs that few tables fall back on, and with what weight.
USUAL_EXPONENTS, PRIOR_WEIGHT = np.array([1.0, 0.8, 0.8]), 3.0


class Outcomes(NamedTuple):
    """What all candidates predict on one table."""

    #: (candidates, rows): residuals, or the probabilities of the true classes.
    values: np.ndarray
    has_classes: bool
    training_rows: int

    def losses(self, _, values):
        return -np.log(values + np.float32(1e-3)) if self.has_classes else values * values

    def log_error(self, values):
        """A regression's is that of the RMSE."""
        mean = np.maximum(self.losses(None, values).mean(axis=-1), 1e-6)
        return np.log(mean) / (1 if self.has_classes else 2)

    def ensembles(self, chosen):
        """For each half of the rows: the ensemble selected on it, on that half and on the other."""
        for half in (0, 1):
            own, other = (self.values[chosen, start::2] for start in (half, 1 - half))
            ones = np.ones(own.shape[1], np.float32)
            weights = bagged_selection(own, ones, ones, self.losses).mean(axis=0, dtype=np.float32)
            yield weights @ own, weights @ other

    def error(self, chosen):
        return np.mean([self.log_error(other) for _, other in self.ensembles(chosen)])

    def gains(self, chosen):
        """What mixing in each candidate gains on rows that did not choose its share."""
        gains, shares = np.zeros(len(self.values)), MIXING_SHARES[:, None, None]
        for half, means in enumerate(self.ensembles(chosen)):
            own, other = (
                self.log_error(mean + shares * (self.values[:, start::2] - mean))
                for mean, start in zip(means, (half, 1 - half), strict=True)
            )
            gains += other[0] - np.take_along_axis(other, own.argmin(axis=0)[None], 0)[0]
        return gains / 2


def choose_portfolio(tables, seconds, default_of, first):
    """The candidates in their order. `default_of` gives the one that must come before each."""
    everything = np.arange(len(seconds))
    spreads = [max(t.error([first]) - t.error(everything), 0) + MIN_SPREAD for t in tables]
    weights = np.power([t.training_rows for t in tables], ROW_WEIGHT_EXPONENT) / spreads
    chosen = [first]
    while len(chosen) < MAX_SETTINGS:
        gains = weights @ [table.gains(chosen) for table in tables]
        needs_default = ~np.isin(default_of, chosen) & (default_of != everything)
        costs = seconds + needs_default * seconds[default_of] + OVERHEAD_SECONDS
        gains[chosen] = 0
        if gains[best := int(np.argmax(gains / costs**COST_EXPONENT))] <= 0:
            break
        chosen += [int(default_of[best])] * int(needs_default[best]) + [best]
    return chosen


def fit_cost(shapes, seconds):
    """The fields of `automl.FitCost`, by least squares on logs. `shapes` is (tables, 3)."""
    logs = np.log(shapes / [5_000, 20, 1])
    # Small tables count less, as their times are mostly overhead.
    weights = np.minimum(shapes[:, 0] * shapes[:, 1] / 100_000, 1) ** 0.5
    design = np.column_stack([np.ones(len(logs)), logs]) * weights[:, None]
    prior = np.sqrt(PRIOR_WEIGHT) * np.eye(4)[1:]
    targets = np.concatenate([np.log(seconds) * weights, prior[:, 1:] @ USUAL_EXPONENTS])
    level, *exponents = np.linalg.lstsq(np.vstack([design, prior]), targets)[0]
    return [float(f"{np.exp(level):.2g}"), *np.round(np.maximum(exponents, 0), 2).tolist()]
