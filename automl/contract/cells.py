"""The ways in which a table can hold its cells. A cell is a number, a level's code, or NaN."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


class Cells(ABC):
    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @abstractmethod
    def dense(self) -> np.ndarray: ...

    @abstractmethod
    def take(self, rows: np.ndarray | slice) -> Cells: ...

    def column(self, index: int) -> np.ndarray:
        return self.dense()[:, index]

    def chunks(self, rows: int) -> Iterator[Cells]:
        for start in range(0, self.n_rows, rows):
            yield self.take(slice(start, start + rows))


@dataclass(frozen=True, eq=False)
class MatrixCells(Cells):
    """A float32 or float64 matrix in any memory order."""

    matrix: np.ndarray

    @property
    def n_rows(self) -> int:
        return len(self.matrix)

    def dense(self) -> np.ndarray:
        return self.matrix

    def take(self, rows: np.ndarray | slice) -> Cells:
        return MatrixCells(self.matrix[rows])


@dataclass(frozen=True, eq=False)
class SelectedCells(Cells):
    """Some rows of a shared matrix, gathered on demand, so that folds cost no memory."""

    matrix: np.ndarray
    rows: np.ndarray

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    def dense(self) -> np.ndarray:
        return self.matrix.take(self.rows, axis=0)

    def take(self, rows: np.ndarray | slice) -> Cells:
        return MatrixCells(self.matrix.take(self.rows[rows], axis=0))

    def column(self, index: int) -> np.ndarray:
        return self.matrix[self.rows, index]


@dataclass(frozen=True, eq=False)
class ColumnCells(Cells):
    """One array a column, of any numeric dtype, so that a DataFrame is not copied."""

    arrays: Sequence[np.ndarray]

    @property
    def n_rows(self) -> int:
        return len(self.arrays[0])

    def dense(self) -> np.ndarray:
        single = all(array.dtype == np.float32 for array in self.arrays)
        return np.array(self.arrays, dtype=np.float32 if single else np.float64).T

    def take(self, rows: np.ndarray | slice) -> Cells:
        return ColumnCells([array[rows] for array in self.arrays])

    def column(self, index: int) -> np.ndarray:
        return self.arrays[index]


@dataclass(frozen=True, eq=False)
class SparseCells(Cells):
    """A SciPy CSR or CSC array of floats. An absent cell is 0, not missing."""

    matrix: Any

    @property
    def n_rows(self) -> int:
        return int(self.matrix.shape[0])

    def dense(self) -> np.ndarray:
        return self.matrix.toarray()

    def take(self, rows: np.ndarray | slice) -> Cells:
        return SparseCells(self.matrix[rows])

    def column(self, index: int) -> np.ndarray:
        return self.matrix[:, [index]].toarray().ravel()

    def chunks(self, rows: int) -> Iterator[Cells]:
        return Cells.chunks(SparseCells(self.matrix.tocsr()), rows)


@dataclass(frozen=True, eq=False)
class StreamedCells(Cells):
    """Rows that are read again, a batch at a time, on every pass."""

    read_batches: Callable[[], Iterator[Cells]]
    row_count: int

    @property
    def n_rows(self) -> int:
        return self.row_count

    def dense(self) -> np.ndarray:
        return np.concatenate([batch.dense() for batch in self.read_batches()])

    def take(self, rows: np.ndarray | slice) -> Cells:
        wanted = np.arange(*rows.indices(self.n_rows)) if isinstance(rows, slice) else rows
        ascending, positions = np.unique(wanted, return_inverse=True)
        parts, start = [], 0
        for batch in self.read_batches():
            first, last = np.searchsorted(ascending, [start, start + batch.n_rows])
            parts.append(batch.take(ascending[first:last] - start).dense())
            start += batch.n_rows
        return MatrixCells(np.concatenate(parts)[positions])

    def chunks(self, rows: int) -> Iterator[Cells]:
        for batch in self.read_batches():
            yield from batch.chunks(rows)
