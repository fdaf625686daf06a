"""How a large table is held: as float32 where that is fine enough, and in a mapped file."""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Sequence

import numpy as np

from automl.contract.table import Table

#: A table with this many cells is large. As float64 it takes 537 MB.
LARGE_CELLS = 2**26
_SAMPLED_VALUES, _MIN_DISTINCT_SHARE = 10_000, 0.99
_MAX_WHOLE_FLOAT32 = 2**24
_CELLS_PER_CHUNK, _MIN_CHUNK_ROWS = 2**18, 256


def is_large(n_rows: int, n_columns: int) -> bool:
    return n_rows * n_columns >= LARGE_CELLS


def fits_float32(parts: Sequence[np.ndarray]) -> bool:
    """Whether a column, given in parts, keeps its resolution as float32.

    Whole numbers may be ids or times, and must stay exact. Others must stay distinct in a sample.
    """
    if np.can_cast(parts[0].dtype, np.float32):
        return True
    parts = [part for part in parts if len(part)]
    step = max(1, sum(map(len, parts)) // _SAMPLED_VALUES)
    sample = np.concatenate([part[::step] for part in parts])
    sample = np.unique(sample[np.isfinite(sample)])
    limit = float(np.finfo(np.float32).max) if (sample % 1).any() else _MAX_WHOLE_FLOAT32
    if any(np.fmin.reduce(part) < -limit or np.fmax.reduce(part) > limit for part in parts):
        return False
    return len(np.unique(sample.astype(np.float32))) >= _MIN_DISTINCT_SHARE * len(sample)


def row_major(table: Table) -> np.ndarray:
    """A dense table as one C-ordered matrix. Where that takes a copy, a large one's is mapped."""
    is_ready = not table.is_columnar and table.dense().flags.c_contiguous
    if is_ready or not is_large(table.n_rows, table.n_columns):
        return np.ascontiguousarray(table.dense())
    is_single = all(fits_float32([table.column(index)]) for index in range(table.n_columns))
    return mapped_copy(table, np.dtype(np.float32 if is_single else np.float64))


def mapped_copy(table: Table, dtype: np.dtype) -> np.ndarray:
    """Copy a dense table to a mapped temporary file, which the system can page out."""
    with tempfile.TemporaryFile() as file:  # the map keeps it
        for chunk in table.cells.chunks(max(_CELLS_PER_CHUNK // table.n_columns, _MIN_CHUNK_ROWS)):
            file.write(np.ascontiguousarray(chunk.dense(), dtype).data)
        file.flush()
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return np.ndarray((table.n_rows, table.n_columns), dtype, content)


def release_pages(array: np.ndarray) -> None:
    """Let go of what has been read of a `mapped_copy`. It stays readable. Others are unaffected."""
    owner: object = array
    while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):  # that is the user's
        owner = owner.base
    if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        with memoryview(owner) as view:
            if view.readonly:
                owner.madvise(mmap.MADV_DONTNEED)
