"""Histograms of gradients, in fixed point.

A cell is one int64: the gradient's sum in the high half and the hessian's in the low half. One
add updates both, and integer sums are exact, so neither sibling subtraction nor the number of
threads can change a result. A node keeps each feature's cells as prefix sums: a cell is then
the left side of the split after its bin.
"""

import numpy as np

from automl_algorithms._numba.intrinsics import prefetch
from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.simd import (
    IntVector,
    evens,
    full,
    last,
    load,
    odds,
    prefix_sum,
    store,
    view,
)
from automl_algorithms._numba.structs import Int32s, Int64s
from automl_algorithms.trees.binning.layout import CELLS_PER_VECTOR, DENSE, BinnedData

_GROUP = 64
_ROWS_PER_PASS = 2048
#: Lists of rows are padded by this much, so that looking ahead needs no test.
LOOK_AHEAD = 32


@inline
def gradient_of(cell: int) -> int:
    """Extract a cell's sum of gradients."""
    return cell >> 32


@inline
def hessian_of(cell: int) -> int:
    """Extract a cell's sum of hessians."""
    return cell & 0xFFFFFFFF


@inline
def unpack(cells: Int64s) -> tuple[IntVector, IntVector]:
    """The gradients and the hessians of 16 cells."""
    low = view(load(cells, CELLS_PER_VECTOR), np.int32)
    high = view(load(cells + CELLS_PER_VECTOR, CELLS_PER_VECTOR), np.int32)
    return odds(low, high), evens(low, high)


@routine
def _add_dense(
    bins: BinnedData, first: int, gradients: Int64s, rows: Int32s, count: int, cells: Int64s
) -> None:
    """Add a group of bytes of each row, few enough that their cells stay near the L1 cache."""
    dense, width, firsts = bins.dense + first, bins.row_bytes, bins.dense_cells + first
    size = min(_GROUP, bins.n_dense - first)
    # Four rows share each feature's lookup, and their misses of the L1 cache overlap.
    whole = count - count % 4
    for index in range(0, whole, 4):
        for ahead in range(index + LOOK_AHEAD, index + LOOK_AHEAD + 4):
            prefetch(dense + rows[ahead] * width)
            prefetch(dense + (rows[ahead] * width + size - 1))
            prefetch(gradients + rows[ahead])
        a, b, c, d = rows[index], rows[index + 1], rows[index + 2], rows[index + 3]
        values = gradients[a], gradients[b], gradients[c], gradients[d]
        starts = a * width, b * width, c * width, d * width
        for byte in range(size):
            own, column = cells + firsts[byte], dense + byte
            for place in range(4):
                own[column[starts[place]]] += values[place]
    for index in range(whole, count):
        value, codes = gradients[rows[index]], dense + rows[index] * width
        for byte in range(size):
            cells[firsts[byte] + codes[byte]] += value


@routine
def _add_sparse(
    bins: BinnedData, gradients: Int64s, rows: Int32s, count: int, cells: Int64s
) -> None:
    starts, listed = bins.sparse_starts, bins.sparse_cells
    for index in range(count):
        row = rows[index]
        prefetch(starts + rows[index + LOOK_AHEAD])
        prefetch(listed + starts[rows[min(index + LOOK_AHEAD // 2, count - 1)]])
        value, start, stop = gradients[row], starts[row], starts[row + 1]
        # Short lists of uneven length would mispredict, so the first two always add, if only 0.
        for entry in (start, start + 1):
            cells[listed[entry]] += value & ((entry - stop) >> 63)
        for entry in range(start + 2, stop):
            cells[listed[entry]] += value


@routine
def _separate(bins: BinnedData, byte: int, cells: Int64s) -> None:
    """Move the joint cells of two features that share a byte to each feature's own."""
    low, high, joint = (
        bins.parts[2 * byte],
        bins.parts[2 * byte + 1],
        cells + bins.dense_cells[byte],
    )
    low_cells = cells + (bins.spans[low.feature].first + low.lowest)
    high_cells, size = cells + (bins.spans[high.feature].first + high.lowest), low.size
    for high_bin in range(high.size):
        total = 0
        for low_bin in range(size):
            value = joint[high_bin * size + low_bin]
            joint[high_bin * size + low_bin] = 0
            low_cells[low_bin] += value
            total += value
        high_cells[high_bin] += total


@routine
def add_rows(bins: BinnedData, gradients: Int64s, rows: Int32s, count: int, cells: Int64s) -> None:
    """Add the rows' packed gradients to the cells of their bins.

    Parameters
    ----------
    bins : BinnedData
    gradients : int64 pointer
        The packed gradient and hessian of every training row.
    rows : int32 pointer
        `count` row numbers, followed by LOOK_AHEAD readable entries.
    count : int
    cells : int64 pointer of length `bins.n_cells + bins.n_joint_cells`
    """
    for start in range(0, count, _ROWS_PER_PASS):
        batch, size = rows + start, min(_ROWS_PER_PASS, count - start)
        for first in range(0, bins.n_dense, _GROUP):
            _add_dense(bins, first, gradients, batch, size, cells)
        if bins.n_sparse:
            _add_sparse(bins, gradients, batch, size, cells)
    for byte in range(bins.n_pairs):
        _separate(bins, byte, cells)


@inline
def section_cells(bins: BinnedData, section: int) -> tuple[int, int]:
    """Where a section's cells start and stop."""
    final = bins.spans[bins.sections[section + 1] - 1]
    return bins.spans[bins.sections[section]].first, final.first + final.size


@routine
def move_cells(bins: BinnedData, section: int, source: Int64s, target: Int64s) -> None:
    """Add one thread's cells to another's, and leave its own at zero."""
    start, stop = section_cells(bins, section)
    for cell in range(start, stop, CELLS_PER_VECTOR):
        store(
            target + cell,
            load(target + cell, CELLS_PER_VECTOR) + load(source + cell, CELLS_PER_VECTOR),
        )
        store(source + cell, full(CELLS_PER_VECTOR, 0, np.int64))


@routine
def accumulate(
    bins: BinnedData, section: int, total: int, partial_sums: Int64s, own: Int64s, sibling: Int64s
) -> None:
    """Turn a node's `partial_sums` into its `own` prefix sums, and zero them for the next node.

    `sibling` holds the parent's sums, and is left with the other child's.
    """
    for feature in range(bins.sections[section], bins.sections[section + 1]):
        span = bins.spans[feature]
        cells = partial_sums + span.first
        if span.common_bin != DENSE:
            listed = 0
            for index in range(span.size):
                listed += cells[index]
            cells[span.common_bin] += total - listed
        # Every feature sums to `total`, so this restarts one prefix sum at each feature.
        if feature > bins.sections[section]:
            cells[0] -= total
    start, stop = section_cells(bins, section)
    before = full(CELLS_PER_VECTOR, 0, np.int64)
    for cell in range(start, stop, CELLS_PER_VECTOR):
        within = prefix_sum(load(partial_sums + cell, CELLS_PER_VECTOR))
        sums = within + before
        before += last(within)
        store(partial_sums + cell, full(CELLS_PER_VECTOR, 0, np.int64))
        store(sibling + cell, load(sibling + cell, CELLS_PER_VECTOR) - sums)
        store(own + cell, sums)
