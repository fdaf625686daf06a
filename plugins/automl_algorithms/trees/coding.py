"""Learning how a table's columns become byte features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

import automl
from automl_algorithms.trees.engine.binning import NUMERIC, Binning, Coding, Feature, bin_rows
from automl_algorithms.trees.engine.edges import MOST_BINS, EdgeSearch, find_edges
from automl_algorithms.trees.native.lanes import LANES
from automl_algorithms.trees.native.team import Team
from automl_algorithms.trees.sources import Sources, in_pieces, n_blocks

#: Rarer levels than the most common of this many are treated as missing.
MOST_LEVELS = 32 * MOST_BINS
_MOST_SAMPLED_ROWS = 100_000
_MOST_SAMPLED_CELLS = 1 << 24
_FEWEST_SAMPLED_ROWS = 10_000
_CELLS_SORTED_AT_ONCE = 1 << 18


@dataclass(frozen=True, eq=False)
class Coder:
    """`Feature` records with their lookup table."""

    features: np.ndarray
    lookup: np.ndarray

    @cached_property
    def native(self) -> Coding:
        return Coding(features=self.features, n_features=len(self.features), lookup=self.lookup)

    def write_bins(
        self, table: automl.Table, places: np.ndarray, columns: np.ndarray, team: Team
    ) -> None:
        """Bin each row into its place in `columns`, which is (features, stride)."""
        job, start = Binning(coding=self.native, columns=columns, stride=columns.shape[1]), 0
        for piece in in_pieces(table):
            sources = Sources(piece)
            job.sources, job.n_rows, job.places = sources.records, piece.n_rows, places[start:]
            team.run(bin_rows, job, n_blocks(piece.n_rows))
            start += piece.n_rows


class CoderBuilder:
    """Collects features, and puts the ordered ones first."""

    def __init__(self) -> None:
        self._ordered: list[tuple[int, ...]] = []
        self._categorical: list[tuple[int, ...]] = []
        self._tables = [np.empty(0)]
        self._size = 0

    def _store(self, table: np.ndarray) -> tuple[int, int]:
        self._tables.append(table)
        self._size += len(table)
        return self._size - len(table), len(table)

    def add_numeric(self, source: int, edges: np.ndarray) -> None:
        padded = np.full((len(edges) // LANES + 1) * LANES, np.inf)
        padded[: len(edges)] = edges
        self._ordered.append((source, *self._store(padded), NUMERIC, len(edges) + 2))

    def add_levels(self, source: int, counts: np.ndarray, has_missing: bool) -> None:
        """Rank the levels that occur, commonest first. Two levels need no search of sets."""
        n_levels = min(np.count_nonzero(counts), MOST_LEVELS)
        if n_levels + has_missing < 2:
            return
        ranks = np.full(len(counts), -1.0)
        ranks[np.argsort(-counts, kind="stable")[:n_levels]] = np.arange(n_levels)
        place, group = self._store(ranks), self._categorical if n_levels > 2 else self._ordered
        for first in range(0, n_levels, MOST_BINS):
            group.append((source, *place, first, min(n_levels - first, MOST_BINS) + 1))

    def build(self) -> tuple[Coder, np.ndarray, int]:
        """The coder, each feature's number of bins, and the number of ordered features."""
        rows = self._ordered + self._categorical
        features = np.array([row[:-1] for row in rows], Feature.dtype)
        sizes = np.array([row[-1] for row in rows], np.int32)
        return Coder(features, np.concatenate(self._tables)), sizes, len(self._ordered)


def sample_of(table: automl.Table, rows: np.ndarray) -> automl.Table:
    """Enough of these rows to place bin edges."""
    size = min(
        _MOST_SAMPLED_ROWS,
        max(_MOST_SAMPLED_CELLS // max(table.n_columns, 1), _FEWEST_SAMPLED_ROWS),
    )
    if len(rows) > size:
        # One from each stretch of rows, so that a sorted or periodic file is covered evenly.
        offsets = np.random.default_rng(0).random(size)
        rows = rows[np.unique(((np.arange(size) + offsets) * (len(rows) / size)).astype(np.int64))]
    sample = table if len(rows) == table.n_rows and not table.is_streamed else table.take(rows)
    return (
        automl.Table.from_array(sample.sparse().tocsc(), table.columns)
        if table.is_sparse
        else sample
    )


def edges_of(values: np.ndarray, max_bins: int, team: Team) -> list[np.ndarray | None]:
    """The edges of each row of a float64 matrix, which is overwritten. None for a constant."""
    values.sort()
    search = EdgeSearch(
        values=values,
        n_rows=values.shape[1],
        max_bins=max_bins,
        counts=np.empty((team.capacity, values.shape[1]), np.int32),
        edges=np.empty((len(values), MOST_BINS + 1)),
        n_edges=np.empty(len(values), np.int64),
    )
    team.run(find_edges, search, len(values))
    found = zip(search.edges, search.n_edges.tolist(), strict=True)
    return [edges[:count] if count >= 0 else None for edges, count in found]


def level_codes(cells: np.ndarray, n_levels: int) -> np.ndarray:
    """Codes as integers, with `n_levels` for a missing value."""
    return np.fmin(cells, n_levels).astype(np.intp)


def add_columns(
    builder: CoderBuilder, sample: automl.Table, sources: list[int], max_bins: int, team: Team
) -> None:
    """Add these columns as they are, leaving out any that is constant."""
    numeric = [index for index in sources if not sample.columns[index].levels]
    step = max(1, _CELLS_SORTED_AT_ONCE // sample.n_rows)
    for start in range(0, len(numeric), step):
        group = numeric[start : start + step]
        values = np.array([sample.column(index) for index in group], np.float64)
        for index, edges in zip(group, edges_of(values, max_bins, team), strict=True):
            if edges is not None:
                builder.add_numeric(index, edges)
    for index in sources:
        if n_levels := len(sample.columns[index].levels):
            counts = np.bincount(level_codes(sample.column(index), n_levels), None, n_levels + 1)
            builder.add_levels(index, counts[:-1], counts[-1] > 0)
