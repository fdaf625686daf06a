"""Ordered target statistics: a level as the mean target of its rows, without a row's own.

Rows are shuffled, and each training row sees only the rows of its level that come before it
(Prokhorenkova et al., 2018). Any other row sees all the training rows of its level.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import automl
from automl_algorithms._numba.threads import ThreadTeam
from automl_algorithms.trees.binning.derived import DerivedColumns, KeyTable
from automl_algorithms.trees.binning.edges import compute_edges
from automl_algorithms.trees.binning.features import BinMapperBuilder, FeaturePlan, FeatureReader
from automl_algorithms.trees.binning.mapper import Formula, iter_chunks

#: Each level is blended with this many rows of the overall mean.
_PRIOR_WEIGHT, _KEY_PRIOR_WEIGHT = 2.0, 5.0
_BINS = 32
MAX_CLASSES = 8
_SAMPLED_ROWS = 16_384


class SortedLevels(NamedTuple):
    """Rows in the order of their levels.

    Attributes
    ----------
    order : ndarray of shape (rows,), integer
    keys : ndarray of shape (levels,), int32
        The levels that occur, ascending.
    starts, counts : ndarray of shape (levels,), integer
        Where each level's rows begin in `order`, and how many they are.
    """

    order: np.ndarray
    keys: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, rows: np.ndarray) -> "SortedLevels":
        """Sort rows by their keys, which are below 2**31. Those of a level keep their order."""
        packed = np.sort(keys[rows].astype(np.int64) << 32 | np.arange(len(rows)))
        in_order = (packed >> 32).astype(np.int32)
        starts = np.flatnonzero(np.diff(in_order, prepend=np.int32(-1)) != 0)
        counts = np.diff(starts, append=len(rows))
        return cls(rows[packed & 0xFFFFFFFF], in_order[starts], starts, counts)


class TargetStatistics:
    """Encodes categorical columns by the targets of the training rows.

    Parameters
    ----------
    targets : ndarray of shape (rows,), float32
    weights : ndarray of shape (rows,), float64
    n_classes : int
    builder : BinMapperBuilder
        Receives the features.
    """

    def __init__(
        self, targets: np.ndarray, weights: np.ndarray, n_classes: int, builder: BinMapperBuilder
    ) -> None:
        self._weights, self._builder = weights / weights.mean(), builder
        self._shuffled = np.random.default_rng(0).permutation(len(targets))
        outcomes = [targets]
        if n_classes > 2:
            sizes = np.bincount(targets.astype(np.intp), weights)
            most_frequent = np.argsort(-sizes, kind="stable")[:MAX_CLASSES]
            outcomes = [targets == number for number in most_frequent]
        self._outcomes = [(each, np.average(each, weights=self._weights)) for each in outcomes]

    def _statistics(
        self, levels: SortedLevels, prior_weight: float
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each outcome's statistic: for each level, and for each training row."""
        firsts = np.repeat(levels.starts, levels.counts)

        def sums(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            in_order, earlier = values[levels.order], np.empty(len(values))
            before = np.cumsum(in_order) - in_order
            earlier[levels.order] = before - before[firsts]
            return np.add.reduceat(in_order, levels.starts), earlier

        weights, earlier_weights = (part + prior_weight for part in sums(self._weights))
        for outcome, mean in self._outcomes:
            totals, earlier_totals = sums(self._weights * (outcome - mean))
            yield totals / weights, earlier_totals / earlier_weights

    def add(
        self, formula: Formula, codes: np.ndarray, n_levels: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Add a column's statistics and how common its levels are.

        Yield each feature whose training rows need bins of their own, with those bins. The code
        `n_levels` marks a missing value, which stays missing.
        """
        levels = SortedLevels.of(codes, self._shuffled)
        for present, by_row in self._statistics(levels, _PRIOR_WEIGHT):
            by_level = np.zeros(n_levels + 1)
            # A level of one row gets 0, or the saved model would hold that row's target.
            by_level[levels.keys] = np.where(levels.counts > 1, present, 0)
            if (edges := self._add_feature(formula, by_level[:-1], by_row)) is not None:
                yield self._builder.n_ordered - 1, (_ranks(edges, by_row) + 1) * (codes < n_levels)
        weights = np.bincount(codes, self._weights, n_levels + 1)
        self._add_feature(formula, weights[:-1], weights[codes])

    def _add_feature(
        self, formula: Formula, by_level: np.ndarray, by_row: np.ndarray
    ) -> np.ndarray | None:
        if (edges := _edges(by_row)) is not None:
            self._builder.add_ranks(formula, _ranks(edges, by_level), len(edges) + 1)
        return edges

    def add_keys(
        self, plan: FeaturePlan, derived: DerivedColumns, column: int, keys: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Add the statistics of a derived column of keys, and yield what `add` does.

        Levels with the same bins share a code. `derived` gets the table from keys to codes.
        """
        levels = SortedLevels.of(keys, self._shuffled)
        # In float32, equal statistics stay equal, whatever was summed before them.
        statistics = [
            (by_level.astype(np.float32), by_row.astype(np.float32).astype(np.float64))
            for by_level, by_row in self._statistics(levels, _KEY_PRIOR_WEIGHT)
        ]
        if column in plan.counted:
            # A new row is not among those counted, so a training row leaves itself out.
            others = np.empty(len(keys))
            others[levels.order] = np.repeat(levels.counts - 1, levels.counts)
            statistics.append((levels.counts, others))
        # One more level stands for all that have no training row.
        features, joint = [], np.zeros(len(levels.keys) + 1, np.int64)
        for by_level, by_row in statistics:
            if (edges := _edges(by_row)) is not None:
                ranks = _ranks(edges, np.append(by_level, 0))
                features.append((ranks, len(edges) + 1, _ranks(edges, by_row) + 1))
                joint = joint * _BINS + ranks
        distinct, codes = np.unique(joint, return_inverse=True)
        examples, is_listed = np.empty(len(distinct), np.intp), codes[:-1] != codes[-1]
        examples[codes] = np.arange(len(codes))
        is_listed &= levels.counts >= plan.min_key_rows
        table = KeyTable(levels.keys[is_listed], codes[:-1][is_listed].astype(np.float32))
        formula = Formula(derived.add_table(column, table, codes[-1]))
        for ranks, n_ranks, bins in features:
            self._builder.add_ranks(formula, ranks[examples], n_ranks)
            yield self._builder.n_ordered - 1, bins


def _edges(by_row: np.ndarray) -> np.ndarray | None:
    sample = by_row[None, :: len(by_row) // _SAMPLED_ROWS + 1].copy()
    return compute_edges(sample, _BINS, ThreadTeam(capacity=1))[0]


def _ranks(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Count the edges below each value. With so few, that is quicker than a search."""
    ranks = np.zeros(len(values), np.uint8)
    for edge in edges:
        ranks += (values > edge).view(np.uint8)
    return ranks


def add_target_statistics(
    statistics: TargetStatistics,
    plan: FeaturePlan,
    table: automl.Table,
    is_train: np.ndarray,
    derived: DerivedColumns,
    team: ThreadTeam,
) -> dict[int, np.ndarray]:
    """Add the plan's target-encoded features.

    Parameters
    ----------
    statistics : TargetStatistics
    plan : FeaturePlan
    table : automl.Table
    is_train : ndarray of shape (rows,), bool
    derived : DerivedColumns
        A copy of the plan's, which receives the tables of its keys.
    team : ThreadTeam

    Returns
    -------
    dict of int to ndarray of shape (training rows,), uint8
        By feature, the ordered bins that training rows get in place of the mapper's.
    """
    sizes = {formula: len(table.columns[formula.source].levels) for formula in plan.target_encoded}
    parts: dict[Formula, list[np.ndarray]] = {formula: [] for formula in sizes}
    for chunk in iter_chunks(table) if sizes else ():
        reader = FeatureReader(chunk, team)
        for formula, size in sizes.items():
            parts[formula].append(reader.codes(formula, size).astype(np.min_scalar_type(size)))
    training_bins = {
        feature: bins
        for formula, size in sizes.items()
        for feature, bins in statistics.add(
            formula, np.concatenate(parts.pop(formula))[is_train], size
        )
    }
    for column, keys in zip(plan.keys, derived.keys(table, plan.keys), strict=True):
        training_bins.update(statistics.add_keys(plan, derived, column, keys[is_train]))
    return training_bins
