"""The binned table, in the two orders that growing a tree needs.

Partitioning reads one feature of many rows, so `columns` is feature-major. Histograms read all
features of a row, so they get a row-major copy. A feature that is nearly always in one bin is
left out of that copy, and its other bins are listed row by row.
"""

import numpy as np

from automl_algorithms.trees.engine.binning import BLOCK
from automl_algorithms.trees.native.lanes import bits, load
from automl_algorithms.trees.native.machine import lowest_bit, stack
from automl_algorithms.trees.native.routines import entry
from automl_algorithms.trees.native.structs import Bytes, Int32, Int32s, Int64s, Struct

DENSE = -1


class Span(Struct):
    """A feature's cells in a histogram: one for each of its bins."""

    first: Int32
    size: Int32
    #: The bin that a sparse feature does not list, or DENSE.
    common_bin: Int32


class Bins(Struct):
    #: (features, stride): the rows to learn from, then from a block's start the validation rows.
    columns: Bytes
    stride: int
    n_rows: int
    valid_start: int
    valid_stop: int
    #: Ordered features come first, and categorical ones after them.
    n_features: int
    n_ordered: int
    spans: Span
    feature_of_cell: Int32s
    n_cells: int
    #: The first feature of each section: a run of features of one kind that fits the L1 cache.
    sections: Int32s
    n_sections: int
    #: (n_rows, n_dense), with each of its features and that feature's first cell.
    dense: Bytes
    n_dense: int
    dense_features: Int32s
    dense_cells: Int32s
    n_sparse: int
    sparse_features: Int32s
    sparse_starts: Int64s
    sparse_cells: Int32s


@entry
def transpose_and_count(bins: Bins, block: int, worker: int) -> None:
    """Fill a block of `dense`, and leave each row's number of sparse cells after its start."""
    first, width = block * BLOCK, bins.n_dense
    count, dense = min(BLOCK, bins.n_rows - first), bins.dense + first * width
    for index in range(width):
        column = bins.columns + (bins.dense_features[index] * bins.stride + first)
        for row in range(count):
            dense[row * width + index] = column[row]
    lengths = bins.sparse_starts + (first + 1)
    for index in range(bins.n_sparse):
        feature = bins.sparse_features[index]
        column = bins.columns + (feature * bins.stride + first)
        common_bin = bins.spans[feature].common_bin
        for row in range(count):
            lengths[row] += column[row] != common_bin


@entry
def list_sparse_cells(bins: Bins, block: int, worker: int) -> None:
    first = block * BLOCK
    count, cells = min(BLOCK, bins.n_rows - first), bins.sparse_cells
    ends = stack(np.int64, BLOCK)
    for row in range(count):
        ends[row] = bins.sparse_starts[first + row]
    for index in range(bins.n_sparse):
        feature = bins.sparse_features[index]
        column, span = bins.columns + (feature * bins.stride + first), bins.spans[feature]
        for start in range(0, count, 64):
            listed = ~bits(load(column + start, 64) == span.common_bin)
            if count - start < 64:
                listed &= (1 << (count - start)) - 1
            while listed:
                row = start + lowest_bit(listed)
                cells[ends[row]] = span.first + column[row]
                ends[row] += 1
                listed &= listed - 1
