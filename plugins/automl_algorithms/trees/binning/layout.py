"""The binned table, in the two orders that growing a tree needs.

Partitioning reads one feature of many rows, so `columns` is feature-major. Histograms read all
features of a row, so they get a row-major copy. Each byte of it costs one add, so two features
with few bins share a byte. A feature that is nearly always in one bin is left out of that copy,
and its other bins are listed row by row. A sparse matrix keeps the bins of its stored values, and
a feature's column is written only when a tree needs it.
"""

import math
import os
import tempfile
from collections import deque
from typing import Annotated, Any

import numpy as np

import automl
from automl_algorithms._numba.intrinsics import acquire, fetch_add, lowest_bit, release, stack
from automl_algorithms._numba.maths import low_bits
from automl_algorithms._numba.routines import entry, inline, routine
from automl_algorithms._numba.simd import LANES, bits, load, store
from automl_algorithms._numba.structs import Bytes, Int32, Int32s, Int64s, Struct, aligned
from automl_algorithms._numba.threads import ThreadTeam
from automl_algorithms.trees.binning.edges import MAX_BINS
from automl_algorithms.trees.binning.mapper import BLOCK, n_blocks

DENSE = -1
#: Cells in one vector. Sections start at multiples of this.
CELLS_PER_VECTOR = LANES // 2
#: The most cells in a section.
SECTION_CELLS = 1024
#: Kernels read this many cells of a row's list, however short it is.
SPARSE_PADDING = 2
_SAMPLED_ROWS = 256
#: What a listed cell and a row's list cost, against 1 for a dense cell.
_COST_OF_LISTED_CELL = 4.0
_COST_OF_LIST = 10.0
#: Joint cells are separated again in every node, which only many rows repay.
_MIN_ROWS_PER_JOINT_CELL = 48


class CellRange(Struct):
    """A feature's cells in a histogram: one for each of its bins."""

    first: Int32
    size: Int32
    #: The bin that a sparse feature does not list, or DENSE.
    common_bin: Int32


class BytePart(Struct):
    """A feature in a byte of the row-major copy, which holds `size` bins from `lowest` on."""

    feature: Int32
    lowest: Int32
    size: Int32


class StoredColumn(Struct):
    """A feature of a sparse matrix: its range of stored bins, and whether its column is written."""

    start: int
    stop: int
    bin_of_zero: int
    n_requests: int
    is_written: int


class BinnedData(Struct):
    """A dataset's bins, and where each feature lies in a histogram."""

    #: (features, stride): the rows to learn from, then from a block's start the validation rows.
    columns: Bytes
    stride: int
    n_rows: int
    valid_start: int
    valid_stop: int
    #: Ordered features come first, and categorical ones after them.
    n_features: int
    n_ordered: int
    spans: Annotated[Any, CellRange]
    feature_of_cell: Int32s
    n_cells: int
    #: The first feature of each section: a run of features of one kind that fits the L1 cache.
    sections: Int32s
    n_sections: int
    #: (n_rows, row_bytes), of which `n_dense` are used and the first `n_pairs` shared.
    dense: Bytes
    row_bytes: int
    n_dense: int
    n_pairs: int
    #: (n_dense, 2): the low and the high part of each byte.
    parts: Annotated[Any, BytePart]
    #: The cell that each byte counts from. Those of pairs lie after `n_cells`.
    dense_cells: Int32s
    n_joint_cells: int
    n_sparse: int
    sparse_features: Int32s
    sparse_starts: Int64s
    sparse_cells: Int32s
    #: Whether the bins are those of a sparse matrix. Then `column_of` must precede any reading.
    is_stored: bool
    stored_columns: Annotated[Any, StoredColumn]
    stored_slots: Int32s
    stored_bins: Bytes


@routine
def _write_column(bins: BinnedData, feature: int) -> None:
    """The first thread to ask writes the column, and any other waits for it."""
    stored, column = bins.stored_columns[feature], bins.columns + feature * bins.stride
    if not fetch_add(stored, "n_requests", 1):
        bin_of_zero = stored.bin_of_zero
        for slot in range(bins.stride):
            column[slot] = bin_of_zero
        for index in range(stored.start, stored.stop):
            column[bins.stored_slots[index]] = bins.stored_bins[index]
        release(stored, "is_written", 1)
    while not acquire(stored, "is_written"):
        pass


@inline
def column_of(bins: BinnedData, feature: int) -> Bytes:
    """Give a feature's bin in every slot, which from then on is also in `bins.columns`."""
    if bins.is_stored and not acquire(bins.stored_columns[feature], "is_written"):
        _write_column(bins, feature)
    return bins.columns + feature * bins.stride


@entry
def transpose_dense(bins: BinnedData, block: int, worker: int) -> None:
    """Fill a block of `dense`."""
    first, width = block * BLOCK, bins.row_bytes
    count, dense = min(BLOCK, bins.n_rows - first), bins.dense + first * width
    codes = stack(np.uint8, BLOCK)
    for byte in range(bins.n_dense):
        low, high = bins.parts[2 * byte], bins.parts[2 * byte + 1]
        code = load(bins.columns + (low.feature * bins.stride + first), BLOCK) - low.lowest
        if byte < bins.n_pairs:
            other = load(bins.columns + (high.feature * bins.stride + first), BLOCK)
            code += (other - high.lowest) * low.size
        store(codes, code)
        for row in range(count):
            dense[row * width + byte] = codes[row]


@entry
def count_sparse_cells(bins: BinnedData, block: int, worker: int) -> None:
    """Leave each row's number of sparse cells after its start."""
    first = block * BLOCK
    count, lengths = min(BLOCK, bins.n_rows - first), bins.sparse_starts + (first + 1)
    for index in range(bins.n_sparse):
        feature = bins.sparse_features[index]
        column = bins.columns + (feature * bins.stride + first)
        common_bin = bins.spans[feature].common_bin
        for row in range(count):
            lengths[row] += column[row] != common_bin


@entry
def list_sparse_cells(bins: BinnedData, block: int, worker: int) -> None:
    """List, for each row of a block, the histogram cells of its sparse features."""
    first = block * BLOCK
    count, cells = min(BLOCK, bins.n_rows - first), bins.sparse_cells
    ends = stack(np.int64, BLOCK)
    for row in range(count):
        ends[row] = bins.sparse_starts[first + row]
    for index in range(bins.n_sparse):
        feature = bins.sparse_features[index]
        column, span = bins.columns + (feature * bins.stride + first), bins.spans[feature]
        for start in range(0, count, 64):
            listed = ~bits(load(column + start, 64) == span.common_bin) & low_bits(count - start)
            while listed:
                row = start + lowest_bit(listed)
                cells[ends[row]] = span.first + column[row]
                ends[row] += 1
                listed &= listed - 1


def zeros(shape: tuple[int, ...], dtype: Any, on_disk: bool) -> np.ndarray:
    """Allocate an array in memory, or in a temporary file that no crash can leave behind.

    Parameters
    ----------
    shape : tuple of int
    dtype : dtype
    on_disk : bool

    Returns
    -------
    ndarray
        It starts on a cache line.
    """
    size = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    if not on_disk or not size:
        return aligned(size, np.uint8, np.zeros).view(dtype).reshape(shape)
    try:
        # The file has no name, so the system frees it when the last mapping goes.
        with tempfile.TemporaryFile() as file:
            if hasattr(os, "posix_fallocate"):
                # Otherwise a full disk would kill the process at some later write.
                os.posix_fallocate(file.fileno(), 0, size)
            return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
    except OSError as error:
        raise automl.InputError(
            f"Cannot keep {size / 1e6:,.0f} MB of bins in {tempfile.gettempdir()}: "
            f"{error.strerror}. Set TMPDIR to a folder with more room."
        ) from None


def _common_bins(columns: np.ndarray, n_rows: int) -> np.ndarray:
    """For each feature, the bin that is common enough to leave out, or DENSE."""
    if len(columns) <= _COST_OF_LIST:
        return np.full(len(columns), DENSE)
    sample = np.sort(columns[:, : n_rows : -(-n_rows // _SAMPLED_ROWS)], kind="stable")
    medians = sample[:, sample.shape[1] // 2]
    return worth_listing(medians, (sample != medians[:, None]).mean(axis=1))


def worth_listing(common_bins: np.ndarray, other_shares: np.ndarray) -> np.ndarray:
    """Keep each feature's common bin if few enough rows have another, or else give DENSE."""
    savings = 1 - _COST_OF_LISTED_CELL * other_shares
    is_sparse = (savings > 0) & (savings[savings > 0].sum() > _COST_OF_LIST)
    return np.where(is_sparse, common_bins.astype(np.int32), DENSE)


def assign_cells(bins: BinnedData, sizes: np.ndarray) -> None:
    """Give each feature its histogram cells, grouped in sections.

    Parameters
    ----------
    bins : BinnedData
        Receives the layout.
    sizes : ndarray of shape (features,), int32
        Each feature's number of bins.
    """
    firsts, sections = [], []
    # Kernels may read the cell before a feature's first, and a vector past its last.
    cell = section_start = CELLS_PER_VECTOR
    n_ordered = bins.n_ordered
    for feature, size in enumerate(sizes.tolist()):
        if feature in (0, n_ordered) or cell + size - section_start > SECTION_CELLS:
            cell = section_start = cell + -cell % CELLS_PER_VECTOR
            sections.append(feature)
        firsts.append(cell)
        cell += size
    spans = np.empty(len(sizes), CellRange.dtype)
    spans["first"], spans["size"], spans["common_bin"] = firsts, sizes, DENSE
    bins.spans, bins.n_cells = spans, cell + -cell % CELLS_PER_VECTOR + LANES
    bins.sections, bins.n_sections = np.array([*sections, len(sizes)], np.int32), len(sections)
    features = np.searchsorted(spans["first"], np.arange(cell), "right") - 1
    bins.feature_of_cell = features.astype(np.int32)


def _pair_up(bins: BinnedData, features: list[int]) -> list[tuple[int, int, int]]:
    """Two `BytePart`s for each byte: pairs first, then each feature that is alone, twice."""
    sizes, parts = bins.spans["size"].tolist(), []
    max_cells = min(MAX_BINS + 1, bins.n_rows // _MIN_ROWS_PER_JOINT_CELL)
    for feature in features:
        is_narrow = 2 * (sizes[feature] - 1) <= max_cells
        lowest = int(is_narrow and bins.columns[feature, : bins.n_rows].all())
        parts.append((feature, lowest, sizes[feature] - lowest))
    pending, pairs, alone = deque(sorted(parts, key=lambda part: part[2])), [], []
    while pending:
        widest = pending.pop()
        if pending and widest[2] * pending[0][2] <= max_cells:
            pairs += [widest, pending.popleft()]
        else:
            alone += [widest, widest]
    bins.n_pairs = len(pairs) // 2
    return pairs + sorted(alone)


def _lay_out_bytes(bins: BinnedData, features: list[int]) -> None:
    bins.parts = parts = np.array(_pair_up(bins, features), BytePart.dtype)
    low, high, n_pairs = parts[0::2], parts[1::2], bins.n_pairs
    cells, joint = bins.spans["first"][low["feature"]] + low["lowest"], low["size"] * high["size"]
    cells[:n_pairs] = (bins.n_cells + np.cumsum(joint) - joint)[:n_pairs]
    bins.dense_cells, bins.n_joint_cells, bins.n_dense = cells, joint[:n_pairs].sum(), len(low)
    # Rows of a power of two never straddle cache lines, which is worth a little padding.
    padded = 1 << (len(low) - 1).bit_length()
    bins.row_bytes = padded if padded <= min(64, 1.15 * len(low)) else len(low)


def add_dense_bytes(
    bins: BinnedData, common_bins: np.ndarray, on_disk: bool, team: ThreadTeam
) -> None:
    """Fill the row-major copy of the features whose common bin is DENSE, from their `columns`."""
    bins.spans["common_bin"] = common_bins
    _lay_out_bytes(bins, np.flatnonzero(common_bins == DENSE).tolist())
    bins.sparse_features = sparse = np.flatnonzero(common_bins != DENSE).astype(np.int32)
    bins.n_sparse, bins.dense = (
        len(sparse),
        zeros((bins.n_rows * bins.row_bytes,), np.uint8, on_disk),
    )
    team.run(transpose_dense, bins, n_blocks(bins.n_rows), slow=on_disk)


def add_row_major_copy(bins: BinnedData, on_disk: bool, team: ThreadTeam) -> None:
    """Fill the dense and sparse row-major fields of `bins` from its `columns`."""
    n_rows = bins.n_rows
    add_dense_bytes(bins, _common_bins(bins.columns, n_rows), on_disk, team)
    if bins.n_sparse:
        bins.sparse_starts = starts = zeros((n_rows + 1,), np.int64, on_disk)
        team.run(count_sparse_cells, bins, n_blocks(n_rows), slow=on_disk)
        np.cumsum(starts, out=starts)
        bins.sparse_cells = zeros((starts[-1] + SPARSE_PADDING,), np.int32, on_disk)
        team.run(list_sparse_cells, bins, n_blocks(n_rows), slow=on_disk)
