"""Choosing edges and bins for a sparse matrix from its stored values, with no dense copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from automl_algorithms._numba.intrinsics import stack
from automl_algorithms._numba.routines import entry
from automl_algorithms._numba.structs import Bytes, Doubles, Int32s, Int64s, Struct
from automl_algorithms._numba.threads import ThreadTeam
from automl_algorithms.trees.binning.edges import compute_edges
from automl_algorithms.trees.binning.mapper import (
    BLOCK,
    BinMapper,
    MapperStruct,
    bin_block,
    concatenate_ranges,
)

_VALUES_PER_SORT, _COLUMNS_PER_SORT = 1 << 18, 1024
#: Few enough that Ctrl-C is noticed.
_CELLS_PER_CALL = 1 << 26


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
    """The input and output of `bin_stored_values`."""

    mapper: MapperStruct
    first_feature: int
    #: A CSC matrix, with each entry's slot in place of its row.
    starts: Int64s
    slots: Int32s
    values: Doubles
    #: (features, stride)
    columns: Bytes
    stride: int


@entry
def bin_stored_values(job: SparseBinningJob, number: int, worker: int) -> None:
    """Fill a feature with the bin of 0, and then write the bins of its stored values."""
    index = job.first_feature + number
    source, stride = job.mapper.features[index].source, job.stride
    values, bins = stack(np.float64, BLOCK), stack(np.uint8, BLOCK)
    values[0] = 0.0
    bin_block(job.mapper, index, values, 1, bins)
    column, bin_of_zero, stop = job.columns + index * stride, bins[0], job.starts[source + 1]
    for slot in range(stride):
        column[slot] = bin_of_zero
    for first in range(job.starts[source], stop, BLOCK):
        count = min(BLOCK, stop - first)
        for place in range(count):
            values[place] = job.values[first + place]
        bin_block(job.mapper, index, values, count, bins)
        for place in range(count):
            column[job.slots[first + place]] = bins[place]


def transform_sparse(
    mapper: BinMapper, matrices: list[Any], slots: np.ndarray, columns: np.ndarray, team: ThreadTeam
) -> None:
    """Do what `BinMapper.transform` does, for all the rows at once and features with no cross.

    Parameters
    ----------
    mapper : BinMapper
    matrices : list of SciPy CSR or CSC matrices
    slots : ndarray of shape (rows of all the matrices,), int32
    columns : ndarray of shape (features, stride), uint8
        Overwritten, also in slots that no row has.
    team : ThreadTeam
    """
    from scipy.sparse import vstack

    matrix = by_column(vstack(matrices) if len(matrices) > 1 else matrices[0])
    job = SparseBinningJob(
        mapper=mapper.struct,
        starts=matrix.indptr.astype(np.int64),
        slots=slots[matrix.indices],
        values=np.ascontiguousarray(matrix.data, np.float64),
        columns=columns,
        stride=columns.shape[1],
    )
    step = _CELLS_PER_CALL // job.stride + 1
    for first in range(0, len(columns), step):
        job.first_feature = first
        team.run(bin_stored_values, job, min(step, len(columns) - first))
