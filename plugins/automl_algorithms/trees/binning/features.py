"""Choosing a table's features, and building their `BinMapper` from a sample of rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

import automl
from automl_algorithms._numba.intrinsics import stack
from automl_algorithms._numba.routines import entry
from automl_algorithms._numba.simd import LANES
from automl_algorithms._numba.threads import ThreadTeam
from automl_algorithms.trees.binning.derived import DerivedColumns
from automl_algorithms.trees.binning.edges import MAX_BINS, compute_edges
from automl_algorithms.trees.binning.mapper import (
    BLOCK,
    NUMERIC,
    UNCROSSED,
    BinMapper,
    BinningJob,
    Feature,
    Formula,
    Sources,
    n_blocks,
    read_block,
)
from automl_algorithms.trees.binning.sparse import by_column, sparse_edges

_MAX_SAMPLED_ROWS = 100_000
_MAX_SAMPLED_VALUES = 1 << 24
_MIN_SAMPLED_ROWS = 10_000
#: Only this many of a column's most frequent levels are kept. The others count as missing.
MAX_LEVELS = 32 * MAX_BINS
_VALUES_PER_SORT = 1 << 18
_GENERATED_BINS, _GENERATED_SAMPLE = 63, 2048


@dataclass(frozen=True)
class FeaturePlan:
    """The features that a learner wants from a table. Equal plans share their bins."""

    max_bins: int
    numbers: tuple[Formula, ...]
    #: Categorical columns that are split into sets of levels.
    native: tuple[int, ...]
    #: Categorical columns that are replaced by target statistics.
    target_encoded: tuple[Formula, ...]
    #: Categorical columns that get a feature for each level.
    one_hot: tuple[int, ...] = ()
    #: The further columns that `generated` and `keys` refer to.
    derived: DerivedColumns | None = None
    #: Numbers that are so many that they get few bins, from a small sample.
    generated: tuple[Formula, ...] = ()
    #: Derived columns of keys, whose levels get target statistics; and those that get counts too.
    keys: tuple[int, ...] = ()
    counted: tuple[int, ...] = ()
    #: For new rows, a key with fewer training rows counts as unseen.
    min_key_rows: int = 2

    @classmethod
    def of(
        cls, table: automl.Table, max_bin: int, max_native_levels: float = math.inf
    ) -> "FeaturePlan":
        """Plan a feature for each column.

        Parameters
        ----------
        table : automl.Table
        max_bin : int
        max_native_levels : float
            Categorical columns with more levels get target statistics.

        Returns
        -------
        FeaturePlan
        """
        sizes = list(enumerate(len(column.levels) for column in table.columns))
        return cls(
            min(int(max_bin), MAX_BINS),
            tuple(Formula(index) for index, size in sizes if not size),
            tuple(index for index, size in sizes if 0 < size <= max_native_levels),
            tuple(Formula(index) for index, size in sizes if size > max_native_levels),
        )


@entry
def read_rows(binning: BinningJob, block: int, worker: int) -> None:
    """Copy out the features' values, for choosing edges."""
    mapper, first = binning.mapper, block * BLOCK
    count, values = min(BLOCK, binning.n_rows - first), stack(np.float64, BLOCK)
    for index in range(mapper.n_features):
        read_block(mapper, index, binning.sources, first, count, values)
        copy = binning.values + (index * binning.stride + first)
        for row in range(count):
            copy[row] = values[row]


class FeatureReader:
    """Computes formulas on the rows of a table.

    Parameters
    ----------
    table : automl.Table
        In memory.
    team : ThreadTeam
    """

    def __init__(self, table: automl.Table, team: ThreadTeam) -> None:
        self.table, self.team = table, team
        self._sources = None if table.is_sparse else Sources(table)

    def values(self, formulas: Sequence[Formula]) -> np.ndarray:
        """Compute each formula for each row, as (formulas, rows) of float64."""
        features, n_rows = np.zeros(len(formulas), Feature.dtype), self.table.n_rows
        features["source"], features["operation"], features["other"], factors = zip(
            *formulas, strict=True
        )
        features["factor"], sources = np.arange(len(formulas)), self._sources
        if sources is None:
            needed, places = np.unique([features["source"], features["other"]], return_inverse=True)
            features["source"], features["other"] = places.reshape(2, -1)
            sources = Sources(automl.Table.from_array(self.table.sparse()[:, needed].toarray()))
        job = BinningJob(
            mapper=BinMapper(features, np.array(factors, np.float64)).struct,
            sources=sources.records,
            n_rows=n_rows,
            stride=n_rows,
            values=np.empty((len(formulas), n_rows)),
        )
        self.team.run(read_rows, job, n_blocks(n_rows))
        return job.values

    def edges(self, formulas: Sequence[Formula], max_bins: int) -> Iterator[np.ndarray | None]:
        """Choose each formula's bin edges, as `compute_edges` does."""
        if self.table.is_sparse and all(formula.operation == UNCROSSED for formula in formulas):
            sources = [formula.source for formula in formulas]
            yield from sparse_edges(by_column(self.table.sparse()), sources, max_bins, self.team)
            return
        step = max(1, _VALUES_PER_SORT // self.table.n_rows)
        for start in range(0, len(formulas), step):
            yield from compute_edges(
                self.values(formulas[start : start + step]), max_bins, self.team
            )

    def codes(self, formula: Formula, n_levels: int) -> np.ndarray:
        """Level codes as integers, with `n_levels` for a missing value."""
        return np.fmin(self.values([formula])[0], n_levels).astype(np.intp)


class BinMapperBuilder:
    """Collects features, leaving out constant ones, and puts the ordered ones first."""

    def __init__(self) -> None:
        self._ordered: list[tuple[int, ...]] = []
        self._categorical: list[tuple[int, ...]] = []
        self._tables, self._size = [np.zeros(1)], 1

    @property
    def n_ordered(self) -> int:
        return len(self._ordered)

    def _store(self, table: np.ndarray) -> tuple[int, int]:
        self._tables.append(table)
        self._size += len(table)
        return self._size - len(table), len(table)

    def _record(
        self, formula: Formula, place: tuple[int, int], first_rank: int, n_bins: int
    ) -> tuple[int, ...]:
        factor = self._store(np.array([formula.factor], np.float64))[0] if formula.factor else 0
        return formula.source, *place, first_rank, formula.operation, formula.other, factor, n_bins

    def add_numbers(
        self, sample: FeatureReader, formulas: Sequence[Formula], max_bins: int
    ) -> None:
        """Add a feature for each formula, with edges from the sample's values."""
        for formula, edges in zip(formulas, sample.edges(formulas, max_bins), strict=True):
            if edges is not None:
                padded = np.full((len(edges) // LANES + 1) * LANES, np.inf)
                padded[: len(edges)] = edges
                record = self._record(formula, self._store(padded), NUMERIC, len(edges) + 2)
                self._ordered.append(record)

    def add_levels(self, sample: FeatureReader, source: int) -> None:
        """Rank the levels that occur, most frequent first. Two levels need no search of sets."""
        formula, size = Formula(source), len(sample.table.columns[source].levels)
        counts = np.bincount(sample.codes(formula, size), minlength=size + 1)
        n_levels = min(int(np.count_nonzero(counts[:-1])), MAX_LEVELS)
        if n_levels + (counts[-1] > 0) < 2:
            return
        ranks = np.full(size, -1.0)
        ranks[np.argsort(-counts[:-1], kind="stable")[:n_levels]] = np.arange(n_levels)
        place, group = self._store(ranks), self._categorical if n_levels > 2 else self._ordered
        for first in range(0, n_levels, MAX_BINS):
            group.append(self._record(formula, place, first, min(n_levels - first, MAX_BINS) + 1))

    def add_ranks(self, formula: Formula, ranks: np.ndarray, n_ranks: int) -> None:
        """An ordered feature that gives each level a rank below `n_ranks`, at most 255."""
        place = self._store(ranks.astype(np.float64))
        self._ordered.append(self._record(formula, place, 0, n_ranks + 1))

    def build(self) -> tuple[BinMapper, np.ndarray]:
        """Return the mapper, and each feature's number of bins."""
        rows = self._ordered + self._categorical
        features = np.array([row[:-1] for row in rows], Feature.dtype)
        sizes = np.array([row[-1] for row in rows], np.int32)
        return BinMapper(features, np.concatenate(self._tables)), sizes


def systematic_sample(rows: np.ndarray, size: int) -> np.ndarray:
    """Draw one row from each of `size` equal strata, to cover a sorted or periodic file."""
    if len(rows) <= size:
        return rows
    bounds = np.arange(size + 1) * len(rows) // size
    return rows[np.random.default_rng(0).integers(bounds[:-1], bounds[1:])]


def sample_rows(table: automl.Table, rows: np.ndarray, team: ThreadTeam) -> FeatureReader:
    """Take enough of these row numbers to place bin edges."""
    affordable = max(_MAX_SAMPLED_VALUES // max(table.n_columns, 1), _MIN_SAMPLED_ROWS)
    rows = systematic_sample(rows, min(_MAX_SAMPLED_ROWS, affordable))
    sample = table if len(rows) == table.n_rows and not table.is_streamed else table.take(rows)
    if table.is_sparse:
        sample = automl.Table.from_array(sample.sparse().tocsc(), table.columns)
    return FeatureReader(sample, team)


def add_plain_features(builder: BinMapperBuilder, plan: FeaturePlan, sample: FeatureReader) -> None:
    """Add the plan's numeric, native categorical and one-hot features to the builder."""
    builder.add_numbers(sample, plan.numbers, plan.max_bins)
    if plan.derived and plan.generated:
        rows = systematic_sample(np.arange(sample.table.n_rows), _GENERATED_SAMPLE)
        extended = FeatureReader(plan.derived.extend(sample.table.take(rows), 1), sample.team)
        builder.add_numbers(extended, plan.generated, min(plan.max_bins, _GENERATED_BINS))
    for source in plan.native:
        builder.add_levels(sample, source)
    for source in plan.one_hot:
        for is_level in np.eye(len(sample.table.columns[source].levels)):
            builder.add_ranks(Formula(source), is_level, 2)
