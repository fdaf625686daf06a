"""Sending a node's rows to its children."""

import numpy as np

from automl_algorithms._numba.intrinsics import pointer_to
from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.simd import (
    LANES,
    IntVector,
    convert,
    count_true,
    gather,
    load,
    look_up,
    positions,
    store_selected,
)
from automl_algorithms._numba.structs import Bytes, Int32s
from automl_algorithms.trees.forest import IN_SET, goes_right


@inline
def _sides(test: int, members: Bytes, bins: IntVector) -> IntVector:
    """`goes_right` for 16 bins: above 0 for the right side."""
    if test == IN_SET:
        words = load(pointer_to(np.int32, members), 8)
        return (look_up(words, bins >> 5) >> (bins & 31)) & 1
    return ((bins - (test >> 8)) & 255) - (test & 255)


@routine
def partition(
    column: Bytes, test: int, members: Bytes, rows: Int32s, count: int, scratch: Int32s
) -> int:
    """Move the rows that go left to the front, in order, and return their number.

    Rows are written to both sides and one side advances, so there is no branch to mispredict.

    Parameters
    ----------
    column : uint8 pointer
        The split feature's bin in every row.
    test : int
        As in `Split`, with IN_SET for a category set.
    members : uint8 pointer of length SET_BYTES
        That set.
    rows : int32 pointer of length `count`
        Reordered in place.
    count : int
    scratch : int32 pointer of length `count`
    """
    n_right, in_vectors = 0, count - count % LANES
    for index in range(0, in_vectors, LANES):
        batch = load(rows + index, LANES)
        # The rows of a root are consecutive, and need no gathering.
        is_run = count_true(batch - positions() == rows[index]) == LANES
        bins = load(column + rows[index], LANES) if is_run else gather(column, rows + index)
        sides = _sides(test, members, convert(bins, np.int32))
        store_selected(rows + (index - n_right), batch, sides < 1)
        store_selected(scratch + n_right, batch, sides > 0)
        n_right += count_true(sides > 0)
    for index in range(in_vectors, count):
        row = rows[index]
        rows[index - n_right] = row
        scratch[n_right] = row
        n_right += goes_right(test, members, column[row])
    right = rows + (count - n_right)
    for index in range(n_right):
        right[index] = scratch[index]
    return count - n_right
