"""Ordered target statistics: a level as the mean target of its rows, without a row's own.

Rows are shuffled, and each training row sees only the rows of its level that come before it
(Prokhorenkova et al., 2018). Any other row sees all the training rows of its level.
"""

import os
from collections.abc import Iterator

import numpy as np

from automl_algorithms.trees.coding import CoderBuilder, Formula, edges_of
from automl_algorithms.trees.native.team import Team

_PRIOR_ROWS = float(os.environ.get("PR", 2))
_BINS = int(os.environ.get("TB", 32))
_MOST_CLASSES = 8
_SAMPLED_ROWS = 16_384
_ORDERS = int(os.environ.get("OR", 1))


class TargetStatistics:
    """Encodes columns against the training rows' `targets`, all in the order of their places."""

    def __init__(
        self, targets: np.ndarray, weights: np.ndarray, n_classes: int, builder: CoderBuilder
    ) -> None:
        self._weights, self._builder = weights / weights.mean(), builder
        self._shuffled = [
            np.random.default_rng(s).permutation(len(targets)) for s in range(_ORDERS)
        ]
        self._outcomes = [targets]
        if n_classes > 2:
            sizes = np.bincount(targets.astype(np.intp), weights)
            commonest = np.argsort(-sizes, kind="stable")[:_MOST_CLASSES]
            self._outcomes = [targets == number for number in commonest]

    def add(
        self, formula: Formula, codes: np.ndarray, n_levels: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Add a column's features. Yield those whose training rows need other bins, with these.

        The code `n_levels` marks a missing value, which stays missing.
        """
        totals = np.bincount(codes, self._weights, n_levels + 1)
        starts = np.cumsum(counts := np.bincount(codes, minlength=n_levels + 1)) - counts
        narrow = codes.astype(np.min_scalar_type(n_levels))
        orders = [s[np.argsort(narrow[s], kind="stable")] for s in self._shuffled]
        firsts = np.repeat(starts, counts)

        def earlier(values: np.ndarray) -> np.ndarray:
            r = 0
            for order in orders:
                sums, result = np.cumsum(values[order]) - values[order], np.empty(len(codes))
                result[order] = sums - sums[firsts]
                r = r + result
            return r / len(orders)

        earlier_weights, is_known = earlier(self._weights) + _PRIOR_ROWS, codes < n_levels
        for outcome in self._outcomes:
            centred = self._weights * (outcome - np.average(outcome, weights=self._weights))
            by_level = np.bincount(centred_codes := codes, centred, n_levels + 1) / (
                totals + _PRIOR_ROWS
            )
            by_row = earlier(centred) / earlier_weights
            if (edges := self._add(formula, by_level[:-1], by_row)) is not None:
                yield self._builder.n_ordered - 1, (np.searchsorted(edges, by_row) + 1) * is_known
        if os.environ.get("CN", "1") == "1":
            self._add(formula, totals[:-1], totals[codes])

    def _add(self, formula: Formula, by_level: np.ndarray, by_row: np.ndarray) -> np.ndarray | None:
        sample = by_row[None, :: len(by_row) // _SAMPLED_ROWS + 1].copy()
        (edges,) = edges_of(sample, _BINS, Team(capacity=1))
        if edges is not None:
            self._builder.add_ranks(formula, np.searchsorted(edges, by_level), len(edges) + 1)
        return edges
