"""Choosing a numeric column's bin edges from its sorted values."""

import numpy as np

from automl_algorithms._numba.routines import entry, routine
from automl_algorithms._numba.structs import Doubles, Int32s, Int64s, Struct
from automl_algorithms._numba.threads import ThreadTeam

#: Bin 0 is for missing values, so a byte holds this many others.
MAX_BINS = 255
_MIN_BINS = 32


class EdgeSearch(Struct):
    """The input and output of `find_edges`."""

    #: (columns, width), each sorted with NaN last. Overwritten.
    values: Doubles
    width: int
    n_rows: int
    #: For each column, the zeros that are left out of `values`, which then holds at least one.
    omitted_zeros: Int64s
    max_bins: int
    #: (workers, width) of scratch.
    counts: Int32s
    #: (columns, 256), and how many of each row are edges: -1 where no split is possible.
    edges: Doubles
    n_edges: Int64s


@routine
def _count_distinct(values: Doubles, size: int, counts: Int32s) -> int:
    """Move the distinct values to the front, and count each."""
    n_distinct, run, previous = 0, 0, np.nan
    for row in range(size):
        value = values[row]
        is_new = int(value != previous)
        n_distinct += is_new
        run = (run & (is_new - 1)) + 1
        values[n_distinct - 1], counts[n_distinct - 1], previous = value, run, value
    return n_distinct


@entry
def find_edges(search: EdgeSearch, column: int, worker: int) -> None:
    """Choose one column's edges. A value above an edge is in a later bin.

    Each distinct value gets a bin if there are enough. Otherwise each frequent value gets one, and
    the other rows are divided at quantiles.
    """
    size = search.width
    values, counts = search.values + column * size, search.counts + worker * size
    while size and values[size - 1] != values[size - 1]:
        size -= 1
    n_distinct, omitted = _count_distinct(values, size, counts), search.omitted_zeros[column]
    for index in range(n_distinct if omitted else 0):
        counts[index] += omitted * (values[index] == 0)
    size += omitted

    common = max(size / search.max_bins, 2.0)
    n_common, other_rows = 0, 0
    for index in range(n_distinct):
        n_common += counts[index] >= common
        other_rows += counts[index] * (counts[index] < common)
    budget = search.max_bins
    if n_distinct > budget or 2 * other_rows < 3 * (n_distinct - n_common):
        # A continuous column that is mostly one value needs few bins for its other rows.
        earned = n_common + 2 * budget * other_rows // max(size, 1)
        budget = min(budget, max(earned, _MIN_BINS))

    edges, n_edges, filled = search.edges + column * (MAX_BINS + 1), 0, 0
    other_bins = budget - n_common
    for index in range(n_distinct - 1):
        is_common = counts[index] >= common
        filled += 0 if is_common else counts[index]
        is_full = filled * max(other_bins, 1) >= other_rows
        before_common = counts[index + 1] >= common and 2 * filled * other_bins >= other_rows
        all_fit = n_distinct - index <= budget - n_edges
        if (is_common or is_full or before_common or all_fit) and n_edges < budget - 1:
            low, high = values[index], values[index + 1]
            middle = low / 2 + high / 2
            edges[n_edges] = middle if low <= middle < high else low
            n_edges += 1
            other_rows -= filled
            other_bins -= not is_common
            filled = 0
    search.n_edges[column] = n_edges if n_edges or 0 < size < search.n_rows else -1


def compute_edges(
    values: np.ndarray,
    max_bins: int,
    team: ThreadTeam,
    omitted_zeros: np.ndarray | None = None,
    n_rows: int = 0,
) -> list[np.ndarray | None]:
    """Choose the bin edges of several columns.

    Parameters
    ----------
    values : ndarray of shape (columns, rows), float64
        Overwritten.
    max_bins : int
        At most 255.
    team : ThreadTeam
    omitted_zeros : ndarray of shape (columns,), int64, optional
    n_rows : int, optional
        For sparse columns of `n_rows` rows, which `values` holds padded with NaN: the zeros that
        each has beyond those in `values`. A column with any must have one there too.

    Returns
    -------
    list of ndarray or None
        Each column's ascending edges, or None for a constant column.
    """
    values.sort()
    search = EdgeSearch(
        values=values,
        width=values.shape[1],
        n_rows=n_rows or values.shape[1],
        omitted_zeros=np.zeros(len(values), np.int64) if omitted_zeros is None else omitted_zeros,
        max_bins=max_bins,
        counts=np.empty((team.capacity, values.shape[1]), np.int32),
        edges=np.empty((len(values), MAX_BINS + 1)),
        n_edges=np.empty(len(values), np.int64),
    )
    team.run(find_edges, search, len(values))
    found = zip(search.edges, search.n_edges.tolist(), strict=True)
    return [edges[:count] if count >= 0 else None for edges, count in found]
