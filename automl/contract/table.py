"""The one table type that every algorithm is given."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from automl.contract.cells import Cells, ColumnCells, MatrixCells, SparseCells, StreamedCells

if TYPE_CHECKING:
    import pandas as pd


class Column(NamedTuple):
    """A feature. With `levels` it is categorical, and its cells are positions in them."""

    name: str
    levels: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Table:
    """Typed features, read-only. A missing cell or an unseen level is NaN."""

    columns: tuple[Column, ...]
    cells: Cells

    @classmethod
    def from_array(cls, matrix: Any, columns: tuple[Column, ...] | None = None) -> Table:
        """Wrap a NumPy or SciPy sparse matrix, uncopied if it is float32 or float64."""
        if matrix.dtype not in (np.float32, np.float64):
            matrix = matrix.astype(np.float64)
        if columns is None:
            columns = tuple(Column(f"x{index}") for index in range(matrix.shape[1]))
        if isinstance(matrix, np.ndarray):
            return cls(columns, MatrixCells(matrix))
        return cls(columns, SparseCells(matrix if matrix.format == "csc" else matrix.tocsr()))

    @property
    def n_rows(self) -> int:
        return self.cells.n_rows

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    @property
    def is_sparse(self) -> bool:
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
        """(rows, columns) of float32 or float64, in any memory order; uncopied if held so."""
        return self.cells.dense()

    def sparse(self) -> Any:
        """The same cells as a SciPy CSR or CSC matrix; uncopied if held so."""
        if isinstance(self.cells, SparseCells):
            return self.cells.matrix
        from scipy.sparse import csr_array, vstack

        return vstack([csr_array(chunk.dense()) for chunk in self.chunks()], format="csr")

    def column(self, index: int) -> np.ndarray:
        """One column, in the numeric dtype in which it is held."""
        return self.cells.column(index)

    def chunks(self, rows: int = 65_536) -> Iterator[Table]:
        """Consecutive in-memory tables of at most `rows` rows."""
        return (Table(self.columns, cells) for cells in self.cells.chunks(rows))

    def take(self, rows: np.ndarray | slice) -> Table:
        """An in-memory table of the rows at these positions."""
        return Table(self.columns, self.cells.take(rows))

    def to_frame(self) -> pd.DataFrame:
        """The raw table: float columns, and pandas categoricals with the levels' names."""
        import pandas as pd

        def restore(column: Column, cells: np.ndarray) -> Any:
            if not column.levels:
                return cells
            codes = np.nan_to_num(cells, nan=-1).astype(np.int32)
            return pd.Categorical.from_codes(codes, pd.Index(column.levels))

        pairs = zip(self.columns, self.dense().T, strict=True)
        return pd.DataFrame({column.name: restore(column, cells) for column, cells in pairs})
