"""The one table type that every algorithm is given."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

_MIN_UNCOPIED_CELLS = 2**24


class Cells(ABC):
    """How a `Table` stores its values. The methods are those of `Table`."""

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
        is_costly = self.matrix.size >= _MIN_UNCOPIED_CELLS and not self.matrix.flags.writeable
        if (
            is_costly
            and len(self.rows) == len(self.matrix)
            and (self.rows[1:] > self.rows[:-1]).all()
        ):
            return self.matrix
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


@dataclass(frozen=True, eq=False)
class FrameCells(Cells):
    """A DataFrame with its own dtypes. Only an estimator that competes as it is gets one."""

    frame: pd.DataFrame

    @property
    def n_rows(self) -> int:
        return len(self.frame)

    def dense(self) -> np.ndarray:
        return self.frame.to_numpy(np.float64)

    def take(self, rows: np.ndarray | slice) -> Cells:
        return FrameCells(self.frame.iloc[rows])


class Column(NamedTuple):
    """The name and type of one feature.

    Parameters
    ----------
    name : str
        The feature's name.
    levels : tuple of str, optional
        The categories of a categorical feature, whose values are positions in this tuple. It is
        empty for a numeric feature.
    """

    name: str
    levels: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Table:
    """The read-only features that every algorithm is given.

    Values are numbers or category codes. A missing value or an unseen category is NaN. To make a
    table, use `from_array`.

    Parameters
    ----------
    columns : tuple of Column
        The features' names and categories.
    cells : Cells
        The storage: a dense or sparse matrix, separate columns, or a file that is read in batches.

    Examples
    --------
    >>> import automl, numpy as np
    >>> columns = automl.Column("age"), automl.Column("colour", ("red", "blue"))
    >>> automl.Table.from_array(np.array([[30, 1], [41, np.nan]]), columns).to_frame()
        age colour
    0  30.0   blue
    1  41.0    NaN
    """

    columns: tuple[Column, ...]
    cells: Cells

    @classmethod
    def from_array(cls, matrix: Any, columns: tuple[Column, ...] | None = None) -> Table:
        """Wrap a matrix, without a copy if it is float32 or float64.

        Parameters
        ----------
        matrix : ndarray or SciPy sparse matrix of shape (rows, columns)
            The values. A sparse format other than CSR or CSC is converted to CSR.
        columns : tuple of Column, optional
            By default the columns are numeric, and are named x0, x1 and so on.

        Returns
        -------
        Table
        """
        if matrix.dtype not in (np.float32, np.float64):
            matrix = matrix.astype(np.float64)
        if columns is None:
            columns = tuple(Column(f"x{index}") for index in range(matrix.shape[1]))
        if isinstance(matrix, np.ndarray):
            return cls(columns, MatrixCells(matrix))
        return cls(columns, SparseCells(matrix if matrix.format == "csc" else matrix.tocsr()))

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.cells.n_rows

    @property
    def n_columns(self) -> int:
        """The number of features."""
        return len(self.columns)

    @property
    def is_sparse(self) -> bool:
        """Whether it is stored as a sparse matrix, in which an absent entry is 0, not missing."""
        return isinstance(self.cells, SparseCells)

    @property
    def is_columnar(self) -> bool:
        """Whether columns are held apart, so that `column` is free and `dense` copies."""
        return isinstance(self.cells, ColumnCells)

    @property
    def is_streamed(self) -> bool:
        """Whether the rows stay in a file. Then only `chunks` and `take` keep memory small."""
        return isinstance(self.cells, StreamedCells)

    def dense(self) -> np.ndarray:
        """Give the values as a dense matrix, without a copy if they are stored as one.

        Returns
        -------
        ndarray of shape (rows, columns)
            float32 or float64, in any memory order.
        """
        return self.cells.dense()

    def sparse(self) -> Any:
        """Give the values as a sparse matrix, without a copy if they are stored as one.

        Returns
        -------
        SciPy CSR or CSC matrix of shape (rows, columns)
        """
        if isinstance(self.cells, SparseCells):
            return self.cells.matrix
        from scipy.sparse import csr_array, vstack

        return vstack([csr_array(chunk.dense()) for chunk in self.chunks()], format="csr")

    def column(self, index: int) -> np.ndarray:
        """Give the values of one feature.

        Parameters
        ----------
        index : int
            Its position in `columns`.

        Returns
        -------
        ndarray of shape (rows,)
            In the numeric dtype in which the column is stored.
        """
        return self.cells.column(index)

    def chunks(self, rows: int = 65_536) -> Iterator[Table]:
        """Iterate over the rows in batches, which bounds the memory that a pass needs.

        Parameters
        ----------
        rows : int, default 65536
            The largest number of rows in a batch.

        Returns
        -------
        iterator of Table
            Consecutive in-memory tables.
        """
        return (Table(self.columns, cells) for cells in self.cells.chunks(rows))

    def take(self, rows: np.ndarray | slice) -> Table:
        """Select rows.

        Parameters
        ----------
        rows : ndarray of int, or slice
            Their positions.

        Returns
        -------
        Table
            An in-memory table.
        """
        return Table(self.columns, self.cells.take(rows))

    def to_frame(self) -> pd.DataFrame:
        """Give the values as a DataFrame.

        Returns
        -------
        pandas.DataFrame
            Float columns, and categoricals with the levels' names.
        """
        import pandas as pd

        def restore(column: Column, cells: np.ndarray) -> Any:
            if not column.levels:
                return cells
            codes = np.nan_to_num(cells, nan=-1).astype(np.int32)
            return pd.Categorical.from_codes(codes, pd.Index(column.levels))

        pairs = zip(self.columns, self.dense().T, strict=True)
        return pd.DataFrame({column.name: restore(column, cells) for column, cells in pairs})
