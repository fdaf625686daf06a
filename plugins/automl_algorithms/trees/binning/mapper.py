"""Mapping a table's values to bins, a block of rows at a time. Bin 0 holds missing values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np

import automl
from automl_algorithms._numba.intrinsics import lowest_bit, pointer_to, stack
from automl_algorithms._numba.maths import low_bits
from automl_algorithms._numba.pointers import address_of
from automl_algorithms._numba.routines import entry, inline, routine
from automl_algorithms._numba.simd import LANES, bits, count_true, full, load, store
from automl_algorithms._numba.structs import Bytes, Doubles, Int32, Int32s, Struct
from automl_algorithms._numba.threads import ThreadTeam
from automl_algorithms.trees.binning.edges import MAX_BINS

#: Rows that are binned, scored and sent down a tree together.
BLOCK = 256
FLOAT32, FLOAT64, INT64 = range(3)
#: The `first_rank` of a feature that is binned by edges.
NUMERIC = -1
#: Keeps the features of a block from sharing cache sets.
_SKEW = 64
#: What a feature makes of its source a and its other source b: a, a + factor * b, a * b, a / b.
UNCROSSED, SUM, PRODUCT, RATIO = range(4)
_MIN_WORK_FOR_THREADS = 50_000
_KINDS = {np.dtype(np.float32): FLOAT32, np.dtype(np.float64): FLOAT64, np.dtype(np.int64): INT64}
VALUES_PER_CHUNK = 1 << 22


class Source(Struct):
    """A column where it lies in the caller's memory."""

    start: int
    step: int
    kind: int


class Feature(Struct):
    """One byte a row, made from a source with `size` values of the lookup table.

    These are a numeric feature's edges, padded with infinity to a multiple of 16, or else the
    rank of each level. A feature takes the 255 levels from `first_rank`, so a column with more
    levels becomes several features.
    """

    source: Int32
    start: Int32
    size: Int32
    first_rank: Int32
    operation: Int32
    other: Int32
    #: Where the lookup table holds the factor of a SUM.
    factor: Int32


class MapperStruct(Struct):
    """A `BinMapper` as kernels read it."""

    features: Annotated[Any, Feature]
    n_features: int
    lookup: Doubles


class BinningJob(Struct):
    """The input and output of `bin_rows` and `read_rows`."""

    mapper: MapperStruct
    sources: Annotated[Any, Source]
    n_rows: int
    #: (features, stride), and the slot in it of each row.
    columns: Bytes
    stride: int
    slots: Int32s
    #: (features, stride), in place of those two when values are only read.
    values: Doubles


@routine
def _read_source(source: Source, first: int, count: int, values: Doubles) -> None:
    start, step = source.start + first * source.step, source.step
    if source.kind == FLOAT32:
        for row in range(count):
            values[row] = pointer_to(np.float32, start + row * step)[0]
    elif source.kind == FLOAT64:
        for row in range(count):
            values[row] = pointer_to(np.float64, start + row * step)[0]
    else:
        for row in range(count):
            values[row] = pointer_to(np.int64, start + row * step)[0]


@routine
def combine(operation: int, values: Doubles, others: Doubles, factor: float, count: int) -> None:
    """Replace `values` by their SUM, PRODUCT or RATIO with `others`."""
    for row in range(0, count, LANES):
        a, b = load(values + row, LANES), load(others + row, LANES)
        if operation == SUM:
            store(values + row, a + b * factor)
        else:
            store(values + row, a * b if operation == PRODUCT else a / b)


@routine
def read_block(
    mapper: MapperStruct, index: int, sources: Source, first: int, count: int, values: Doubles
) -> None:
    """A feature's values in `count` rows from `first`."""
    feature = mapper.features[index]
    _read_source(sources[feature.source], first, count, values)
    if feature.operation == UNCROSSED:
        return
    others = stack(np.float64, BLOCK)
    _read_source(sources[feature.other], first, count, others)
    combine(feature.operation, values, others, mapper.lookup[feature.factor], count)


@inline
def _bin_of(edges: Doubles, every_16th: Doubles, value: float) -> int:
    """Count the edges below the value: first among every 16th, then in that group of 16."""
    passed = count_true(load(every_16th, LANES) < value) * LANES
    return passed + count_true(load(edges + passed, LANES) < value) + (value == value)


@routine
def _bin_numbers(edges: Doubles, size: int, values: Doubles, count: int, bins: Bytes) -> None:
    every_16th = stack(np.float64, LANES)
    store(every_16th, full(LANES, np.inf, np.float64))
    for group in range(1, size >> 4):
        every_16th[group - 1] = edges[group * LANES - 1]
    store(bins, full(BLOCK, _bin_of(edges, every_16th, 0.0), np.uint8))
    for first in range(0, count, 64):
        # Zeros are done, and they fill most of a wide table.
        pending = ~bits(load(values + first, 64) == 0.0) & low_bits(count - first)
        while pending:
            row = first + lowest_bit(pending)
            bins[row] = _bin_of(edges, every_16th, values[row])
            pending &= pending - 1


@routine
def bin_block(mapper: MapperStruct, index: int, values: Doubles, count: int, bins: Bytes) -> None:
    """Write the bins of `count` values of feature `index`. `bins` must hold a whole block."""
    feature = mapper.features[index]
    lookup, size, first_rank = mapper.lookup + feature.start, feature.size, feature.first_rank
    if first_rank == NUMERIC:
        _bin_numbers(lookup, size, values, count, bins)
        return
    for row in range(count):
        code = values[row]
        rank = lookup[np.int64(code)] - first_rank if 0 <= code < size else -1.0
        bins[row] = np.int64(rank) + 1 if 0 <= rank < MAX_BINS else 0


@entry
def bin_rows(binning: BinningJob, block: int, worker: int) -> None:
    """Bin one block of rows into their slots, for every feature."""
    mapper, first = binning.mapper, block * BLOCK
    count, slots = min(BLOCK, binning.n_rows - first), binning.slots + first
    values, bins = stack(np.float64, BLOCK), stack(np.uint8, BLOCK)
    in_order = count == BLOCK
    for row in range(count):
        in_order &= slots[row] == slots[0] + row
    for index in range(mapper.n_features):
        read_block(mapper, index, binning.sources, first, count, values)
        column = binning.columns + index * binning.stride
        bin_block(mapper, index, values, count, column + slots[0] if in_order else bins)
        for row in range(0 if in_order else count):
            column[slots[row]] = bins[row]


def make_team(work: float, threads: int) -> ThreadTeam:
    """Make a team of `threads`, or of one if `work`, in values visited, is too little."""
    return ThreadTeam(capacity=threads if work >= _MIN_WORK_FOR_THREADS else 1)


def concatenate_ranges(firsts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Join `arange(first, first + count)` for each pair, without a Python loop."""
    ends = np.cumsum(counts)
    return np.repeat(firsts - (ends - counts), counts) + np.arange(counts.sum())


def n_blocks(n_rows: int) -> int:
    """Count the blocks that hold this many rows."""
    return -(-n_rows // BLOCK)


def padded_stride(n_rows: int) -> int:
    """Give the bytes to allot to a feature, so that a whole block can be read from any row."""
    return (n_blocks(n_rows) + 1) * BLOCK + _SKEW


def iter_chunks(table: automl.Table, max_rows: int = VALUES_PER_CHUNK) -> Iterator[automl.Table]:
    """Cut a table into in-memory chunks, within `max_rows` and `VALUES_PER_CHUNK`."""
    max_rows = min(max_rows, max(BLOCK, VALUES_PER_CHUNK // max(table.n_columns, 1)))
    if table.n_rows <= max_rows and not table.is_streamed:
        return iter([table])
    return table.chunks(max_rows)


class Sources:
    """Points kernels at a table's columns, and keeps those alive.

    Parameters
    ----------
    table : automl.Table
        In memory. A sparse one is made dense.

    Attributes
    ----------
    records : ndarray of shape (columns,), `Source.dtype`
    """

    def __init__(self, table: automl.Table) -> None:
        self.table = table
        if table.is_columnar:
            columns = map(table.column, range(table.n_columns))
            self._held = [c if c.dtype in _KINDS else c.astype(np.float64) for c in columns]
            fields = [(address_of(c), c.strides[0], _KINDS[c.dtype]) for c in self._held]
            self.records = np.array(fields, Source.dtype)
            return
        matrix = table.dense()
        self._held = [matrix]
        self.records = np.empty(table.n_columns, Source.dtype)
        self.records["start"] = np.arange(table.n_columns) * matrix.strides[1] + address_of(matrix)
        self.records["step"], self.records["kind"] = matrix.strides[0], _KINDS[matrix.dtype]


class Formula(NamedTuple):
    """A column, or a cross of two. A SUM of two columns of codes numbers their pairs of levels.

    Attributes
    ----------
    source : int
        The column a.
    operation : int
        UNCROSSED (a), SUM (a + factor * b), PRODUCT (a * b) or RATIO (a / b).
    other : int
        The column b.
    factor : float
    """

    source: int
    operation: int = UNCROSSED
    other: int = 0
    factor: float = 0.0


@dataclass(frozen=True, eq=False)
class BinMapper:
    """Maps a table's rows to a bin for each feature.

    Parameters
    ----------
    features : ndarray of shape (features,), `Feature.dtype`
    lookup : ndarray of shape (entries,), float64
        The features' edges, ranks of levels, and factors.
    """

    features: np.ndarray
    lookup: np.ndarray

    @cached_property
    def struct(self) -> MapperStruct:
        return MapperStruct(
            features=self.features, n_features=len(self.features), lookup=self.lookup
        )

    @cached_property
    def n_plain_numeric(self) -> int:
        """How many leading features are numeric columns as they stand. No target shapes these."""
        is_plain = (self.features["first_rank"] == NUMERIC) & (
            self.features["operation"] == UNCROSSED
        )
        return int(np.logical_and.accumulate(is_plain).sum())

    @cached_property
    def plain_numeric(self) -> "BinMapper":
        """The mapper of those features alone."""
        return self.select(np.arange(self.n_plain_numeric))

    def select(self, indices: np.ndarray) -> "BinMapper":
        """Keep some features, and only their parts of the lookup table.

        Parameters
        ----------
        indices : ndarray of shape (kept,), integer
            The features to keep, in their new order.

        Returns
        -------
        BinMapper
            Its arrays do not depend on the features that were left out.
        """
        features = self.features[indices]
        # The features of a column with over 255 levels share one table.
        keys = features["start"].astype(np.int64) << 32 | features["size"]
        _, firsts, table_of = np.unique(keys, return_index=True, return_inverse=True)
        starts, sizes = features["start"][firsts], features["size"][firsts]
        tables = self.lookup[concatenate_ranges(starts, sizes)]
        factors = self.lookup[features["factor"]]
        features["start"] = (np.cumsum(sizes) - sizes)[table_of]
        features["factor"] = len(tables) + np.arange(len(features))
        return BinMapper(features, np.concatenate([tables, factors]))

    def followed_by(self, other: "BinMapper") -> "BinMapper":
        """Make the mapper of these features and then those of `other`."""
        later = other.features.copy()
        later["start"] += len(self.lookup)
        later["factor"] += len(self.lookup)
        return BinMapper(
            np.concatenate([self.features, later]), np.concatenate([self.lookup, other.lookup])
        )

    def arrays(self, prefix: str = "") -> dict[str, np.ndarray]:
        """Give the arrays to save, by name: (features, 7) of int32, and the lookup table."""
        features = self.features.view(np.int32).reshape(-1, len(Feature.dtype))
        return {f"{prefix}features": features, f"{prefix}lookup": self.lookup}

    def formula(self, index: int) -> Formula:
        """Give the formula whose value feature `index` bins."""
        feature = self.features[index]
        source, operation, other = (int(feature[name]) for name in Formula._fields[:3])
        return Formula(source, operation, other, float(self.lookup[feature["factor"]]))

    def transform(
        self, table: automl.Table, slots: np.ndarray, columns: np.ndarray, team: ThreadTeam
    ) -> None:
        """Bin a table's rows.

        Parameters
        ----------
        table : automl.Table
        slots : ndarray of shape (rows,), int32
            Each row's position in `columns`.
        columns : ndarray of shape (features, stride), uint8
            Receives the bins.
        team : ThreadTeam
        """
        job, start = BinningJob(mapper=self.struct, columns=columns, stride=columns.shape[1]), 0
        for chunk in iter_chunks(table):
            sources = Sources(chunk)
            job.sources, job.n_rows, job.slots = sources.records, chunk.n_rows, slots[start:]
            team.run(bin_rows, job, n_blocks(chunk.n_rows))
            start += chunk.n_rows
