"""What numbers and dates share: a cell such as 1,234 or 01/02/2024 can be read in two ways."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from automl.tables.values import (
    BLANKS_AMONG_NUMBERS,
    CellError,
    is_among,
    matches,
    quoted,
    spellings,
)

Convention = TypeVar("Convention")


class Readings(ABC, Generic[Convention]):
    """Each distinct cell of a column, read by each of two conventions."""

    def __init__(self, text: pa.ChunkedArray, zero: str = "") -> None:
        self.cells, self.rows = spellings(text, zero)
        self.blank = is_among(self.cells, BLANKS_AMONG_NUMBERS)
        self.has_digit = matches(self.cells, r"\d") & ~self.blank
        self.by_convention = self._read_both_ways()
        first, second = self.by_convention.values()
        self.either = np.where(np.isnan(first), second, first)
        self.is_value = ~np.isnan(self.either)
        self.ambiguous = ~np.isnan(first) & ~np.isnan(second) & (first != second)

    @abstractmethod
    def _read_both_ways(self) -> dict[Convention, np.ndarray]:
        """A number for each of `cells`, or NaN where a convention cannot read it."""

    def proven(self) -> set[Convention]:
        """The conventions without which some cell could not be read."""
        others = reversed(self.by_convention.values())
        return {
            convention
            for convention, other in zip(self.by_convention, others, strict=True)
            if (self.is_value & np.isnan(other)).any()
        }

    def _refuse(self, name: str, faulty: np.ndarray, problem: str) -> None:
        if faulty.any():
            row = int(faulty[self.rows].argmax())
            raise CellError(name, row, f"{quoted(self.cells[self.rows[row]])} {problem}")
