"""Choosing edges and bins for a sparse matrix from its stored values, with no dense copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from automl_algorithms._numba.intrinsics import stack
from automl_algorithms._numba.routines import entry
from automl_algorithms._numba.structs import Doubles, Int64s, Struct
from automl_algorithms._numba.threads import ThreadTeam
from automl_algorithms.trees.binning.edges import compute_edges
from automl_algorithms.trees.binning.layout import (
    DENSE,
    SPARSE_PADDING,
    BinnedData,
    StoredColumn,
    add_dense_bytes,
    column_of,
    worth_listing,
)
from automl_algorithms.trees.binning.mapper import (
    BLOCK,
    BinMapper,
    MapperStruct,
    bin_block,
    concatenate_ranges,
)

_VALUES_PER_SORT, _COLUMNS_PER_SORT = 1 << 18, 1024


def by_column(matrix: Any) -> Any:
    """Give a SciPy matrix as CSC with one entry a cell, and leave the original as it is."""
    columns = matrix.tocsc()
    if not columns.has_canonical_format:
        columns = columns.copy()
        columns.sum_duplicates()
    return columns


def sparse_edges(
    matrix: Any, sources: Sequence[int], max_bins: int, team: ThreadTeam
) -> list[np.ndarray | None]:
    """Give what `compute_edges` would for some columns of a matrix from `by_column`."""
    starts = matrix.indptr[sources].astype(np.int64)
    lengths, n_rows = matrix.indptr[1:][sources] - starts, matrix.shape[0]
    # Columns of like lengths are sorted together, so that little is padding.
    order = np.argsort(-lengths)
    found: dict[int, np.ndarray | None] = {}
    while len(order):
        width = int(lengths[order[0]]) + 1
        size = min(_VALUES_PER_SORT // width + 1, _COLUMNS_PER_SORT)
        group, order = order[:size], order[size:]
        counts, values = lengths[group], np.full((len(group), width), np.nan)
        stored = matrix.data[concatenate_ranges(starts[group], counts)]
        values[np.arange(width) < counts[:, None]] = stored
        values[counts < n_rows, -1] = 0
        edges = compute_edges(values, max_bins, team, np.maximum(n_rows - 1 - counts, 0), n_rows)
        found.update(zip(group.tolist(), edges, strict=True))
    return [found[index] for index in range(len(sources))]


class SparseBinningJob(Struct):
    """The input and output of `bin_stored_values` and `write_columns`."""

    mapper: MapperStruct
    bins: BinnedData
    #: In the order of `bins.stored_slots`.
    values: Doubles
    features: Int64s


@entry
def bin_stored_values(job: SparseBinningJob, feature: int, worker: int) -> None:
    """Find a feature's bin of 0, and the bins of its stored values."""
    stored = job.bins.stored_columns[feature]
    values, bins = stack(np.float64, BLOCK), stack(np.uint8, BLOCK)
    values[0] = 0.0
    bin_block(job.mapper, feature, values, 1, bins)
    stored.bin_of_zero = bins[0]
    for first in range(stored.start, stored.stop, BLOCK):
        count = min(BLOCK, stored.stop - first)
        for place in range(count):
            values[place] = job.values[first + place]
        bin_block(job.mapper, feature, values, count, bins)
        for place in range(count):
            job.bins.stored_bins[first + place] = bins[place]


@entry
def write_columns(job: SparseBinningJob, number: int, worker: int) -> None:
    """Write the column of one of `job.features`."""
    column_of(job.bins, job.features[number])


def bin_sparse(
    mapper: BinMapper,
    matrices: list[Any],
    slots: np.ndarray,
    bins: BinnedData,
    on_disk: bool,
    team: ThreadTeam,
) -> None:
    """Do what `BinMapper.transform` and `add_row_major_copy` do, for features with no cross.

    It visits the zeros only of features that have few.

    Parameters
    ----------
    mapper : BinMapper
    matrices : list of SciPy CSR or CSC matrices
    slots : ndarray of shape (rows of all the matrices,), int32
    bins : BinnedData
        With its cells assigned and its `columns` allocated.
    on_disk : bool
    team : ThreadTeam
    """
    from scipy.sparse import csc_array, vstack

    matrix = by_column(vstack(matrices) if len(matrices) > 1 else matrices[0])
    matrix = matrix[:, mapper.features["source"]]
    starts, lengths = matrix.indptr, np.diff(matrix.indptr)
    bins.stored_columns = stored = np.zeros(bins.n_features, StoredColumn.dtype)
    stored["start"], stored["stop"], bins.is_stored = starts[:-1], starts[1:], True
    bins.stored_slots, bins.stored_bins = slots[matrix.indices], np.empty(matrix.nnz, np.uint8)
    values = np.ascontiguousarray(matrix.data, np.float64)
    job = SparseBinningJob(mapper=mapper.struct, bins=bins, values=values)
    team.run(bin_stored_values, job, bins.n_features, slow=on_disk)

    common_bins = worth_listing(stored["bin_of_zero"], lengths / len(slots))
    job.features = dense = np.flatnonzero(common_bins == DENSE)
    team.run(write_columns, job, len(dense), slow=on_disk)
    add_dense_bytes(bins, common_bins, on_disk, team)

    common_bins = common_bins.astype(np.int16).repeat(lengths)
    cells = bins.spans["first"].repeat(lengths) + bins.stored_bins
    cells *= (common_bins != DENSE) & (common_bins != bins.stored_bins)  # no feature has cell 0
    rows = csc_array((cells, bins.stored_slots, starts), (bins.stride, bins.n_features)).tocsr()
    rows.eliminate_zeros()
    bins.sparse_starts = rows.indptr[: bins.n_rows + 1].astype(np.int64)
    bins.sparse_cells = np.pad(rows.data[: bins.sparse_starts[-1]], (0, SPARSE_PADDING))
