"""Where the table starts in a text file or a sheet, and what its columns are called."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from automl.errors import InputError
from automl.tables.limits import check_columns
from automl.tables.names import numbered_name
from automl.tables.numbers import ACCOUNTING_ZERO
from automl.tables.values import BLANKS_AMONG_NUMBERS, fold, tidy

#: How far down a header is looked for.
_TOP_ROWS = 40
_VALUE = re.compile(
    r"(?i)[^\w<>]{0,4}\d[\d\W]*(e[-+]?\d+|t[\d:.+-]+z?|[ap]m)?\W*|[-+]?inf|true|false"
    r"|\d\d?[- ][a-z]{3}[- ]\d+"
)


class Row(NamedTuple):
    #: The line on which it starts, counted from 1.
    line: int
    cells: Sequence[str]


@dataclass(frozen=True)
class Layout:
    names: list[str]
    has_header: bool
    #: The line of the header, or of the first data row if there is none.
    top_line: int
    #: The line of the first data row; None if there are no data rows.
    data_line: int | None
    units_line: int | None = None


def find_layout(
    head: Sequence[Row], header: bool | None, known: Collection[str], titled: bool
) -> Layout:
    """`known` are names that a header would hold. Only if `titled` are top lines skipped."""
    rows = [row for row in head if _filled(row)]
    if not rows:
        raise InputError("The file is empty.")
    check_columns(max(len(row.cells) for row in rows))
    grid = _Grid(rows)
    top = grid.named_row(known) if header is not False else None
    if top is not None and (titled or top == 0):
        header = True
    else:
        top = grid.top() if titled else 0
        if header is None:
            # Among labels alone, only the model can tell that a lone row is no header.
            expects_none = bool(known) and all(re.fullmatch(r"column_\d+", name) for name in known)
            header = grid.is_header(top) and not (expects_none and not grid.typed)
    first = top + header
    units = header and first + 1 < len(rows) and grid.is_units(first)
    if units:
        first += 1
    data_line = rows[first].line if first < len(rows) else None
    if header and not units:  # blank rows below the header are rows too
        data_line = next((row.line for row in head if row.line > rows[top].line), None)
    return Layout(
        _names(rows[top], rows[first:]) if header else list(map(numbered_name, range(grid.width))),
        header,
        rows[top].line,
        data_line,
        rows[first - 1].line if units else None,
    )


def _filled(row: Row) -> int:
    return sum(1 for cell in row.cells if cell and not cell.isspace())


def _is_blank(cell: str) -> bool:
    return cell.strip().lower() in BLANKS_AMONG_NUMBERS


def _is_value(cell: str) -> bool:
    return len(cell) < 50 and bool(_VALUE.fullmatch(cell.strip()) or ACCOUNTING_ZERO.match(cell))


def _usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row.cells) for row in reversed(rows))
    return widths.most_common(1)[0][0]


def _names(header: Row, data: Sequence[Row]) -> list[str]:
    cells = [tidy(cell) for cell in header.cells]
    cells[0] = cells[0].removeprefix("# ")  # as NumPy writes a header
    while not cells[-1] and len(cells) > 1:
        cells.pop()
    # Separators at the end of the header, or of the rows, make unnamed columns.
    width = _usual_width(data) if data else len(cells)
    spare = all(not any(map(str.strip, row.cells[len(header.cells) :])) for row in data)
    cells += [""] * ((width if spare else min(width, len(header.cells))) - len(cells))
    return [name or numbered_name(position) for position, name in enumerate(cells)]


class _Grid:
    """The first rows that hold anything, with what their lower part says of each column."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        body = rows[min(len(rows) // 2, _TOP_ROWS) :]
        self.width = _usual_width(body)
        body = [row for row in body if len(row.cells) == self.width]
        self.used = 0
        #: The columns of numbers or dates.
        self.typed: list[int] = []
        for position, cells in enumerate(zip(*(row.cells for row in body), strict=True)):
            self.used += any(map(str.strip, cells))
            filled = [cell for cell in cells if not _is_blank(cell)]
            if filled and sum(map(_is_value, filled)) > 0.6 * len(filled):
                self.typed.append(position)

    def named_row(self, known: Collection[str]) -> int | None:
        """The row that holds most of the names that the user or the model expects."""
        keys = {fold(name) for name in known if not _is_value(name) or len(known) > 1}
        scores = [
            (len(keys.intersection(map(fold, row.cells))), self._is_wide(row) and _filled(row))
            for row in self.rows[: _TOP_ROWS if keys else 0]
        ]
        found, filled = max(scores, default=(0, 0))
        # A line such as "Target:, price" above the table names a column too.
        if found <= len(keys) / 2 or not filled or (found == 1 and filled < self.used - 1):
            return None
        return scores.index((found, filled))

    def top(self) -> int:
        """The header or first data row, below any titles and export details."""
        rows = self.rows[:_TOP_ROWS]
        for place, (above, row) in enumerate(pairwise(rows), 1):
            is_apart = row.line > above.line + 1 and place + 1 < len(self.rows)
            is_fuller = _filled(row) >= max(map(_filled, rows[:place]))
            if is_apart and is_fuller and self._names_every_typed_column(row):
                return place
        wide = [place for place, row in enumerate(rows) if self._is_wide(row)] or [0]
        first_data = next((place for place in wide if self._is_data(rows[place])), wide[0])
        worded = [place for place in wide if place < first_data and self._words(rows[place])]
        if worded:
            return max(worded, key=lambda place: self._distinct_names(rows[place]))
        # Without a header, a first row with few cells filled is still data.
        is_sparse_data = len(rows[0].cells) == self.width and self._is_data(rows[0])
        return 0 if is_sparse_data or all(map(_is_value, rows[0].cells)) else wide[0]

    def is_header(self, place: int) -> bool:
        row, below = self.rows[place], self.rows[place + 1 :]
        if self._words(row) or len(row.cells) != self.width:
            return not all(_is_value(cell) or _is_blank(cell) for cell in row.cells)
        columns = list(
            zip(*(row.cells for row in below if len(row.cells) == self.width), strict=True)
        )
        if not columns:
            return not self.typed
        labelled = sorted(set(range(self.width)) - set(self.typed))
        recurs = [row.cells[position] in columns[position] for position in labelled]
        if not self.typed:
            return sum(recurs) < len(recurs) / 2
        return not any(recurs) and self._counts_up(row, columns, bool(labelled))

    def is_units(self, place: int) -> bool:
        row = self.rows[place]
        words = self._words(row)
        if not words or any(map(_is_value, row.cells)) or not self._is_data(self.rows[place + 1]):
            return False
        others = [cell.strip() for at, cell in enumerate(row.cells) if at not in self.typed]
        unlabelled = all(cell in ("", "-") or cell[0] in "([" for cell in others)
        return unlabelled or (words == len(self.typed) > 1 and not self._recurs(place))

    def _recurs(self, place: int) -> bool:
        cells = set(enumerate(self.rows[place].cells))
        return any(
            pair in cells and not _is_blank(pair[1])
            for row in self.rows[place + 1 :]
            for pair in enumerate(row.cells)
        )

    def _counts_up(self, row: Row, columns: Sequence[Sequence[str]], has_labels: bool) -> bool:
        """Whether a row of numbers is a header such as 0, 1, 2 or 2021, 2022, 2023."""
        cells = [row.cells[position].strip() for position in self.typed]
        cells = cells[1:] if not cells[0] else cells  # pandas leaves its index unnamed
        if len(cells) < 3 - has_labels or not all(map(str.isdecimal, cells)):
            return False
        steps = {int(right) - int(left) for left, right in pairwise(cells)}
        usual = all(row.cells[position] in columns[position] for position in self.typed)
        is_index_or_year = int(cells[0]) == 0 or len(cells[0]) == 4
        return steps == {1} and not usual and (is_index_or_year or len(cells) > 5)

    def _typed_cells(self, row: Row) -> list[str]:
        cells = (row.cells[position] for position in self.typed if position < len(row.cells))
        return [cell for cell in cells if not _is_blank(cell)]

    def _words(self, row: Row) -> int:
        return sum(not _is_value(cell) for cell in self._typed_cells(row))

    def _is_data(self, row: Row) -> bool:
        return len(self._typed_cells(row)) > 2 * self._words(row) and not self._is_remark(row)

    def _is_wide(self, row: Row) -> bool:
        return self._distinct_names(row) > self.used / 2 or _filled(row) > self.used / 2

    def _is_remark(self, row: Row) -> bool:
        return row.cells[0].rstrip().endswith(":")

    def _names_every_typed_column(self, row: Row) -> bool:
        return bool(self.typed) and self._words(row) == len(self.typed) and not self._is_remark(row)

    def _distinct_names(self, row: Row) -> int:
        """Group names above the header repeat or leave gaps. An index has no name."""
        return len({cell.strip() for cell in row.cells[1:]} - {""}) + 1
