"""The quick way to read a large text file whose rows are all alike.

pandas has the fastest parser, but pads short rows silently. So it is given blocks of whole lines,
and each block is accounted for, separator by separator. Any surprise ends the attempt.
"""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from automl.cpus import available_cpus
from automl.tables.inference import narrowed
from automl.tables.numbers import USUAL_BLANKS
from automl.tables.values import Values, frame_arrays

_BLOCK_BYTES = 1 << 22
_MOST_THREADS = 8


class IrregularError(ValueError):
    """The file needs the careful reader."""


@dataclass
class RegularReader:
    delimiter: str
    encoding: str
    decimal: str
    #: For each column, whether it holds plain numbers.
    numeric: list[bool]
    #: Where pandas must be told of blanks, or to keep text. It is faster when told nothing.
    spelt_out: frozenset[int] = frozenset()

    def read(self, file: io.BufferedReader, skipped_lines: int) -> tuple[list[Values], bytes]:
        """The columns, and the last line."""
        skipped = b"".join(file.readline() for _ in range(skipped_lines))
        if len(skipped.splitlines()) != skipped_lines:
            raise IrregularError
        threads = min(available_cpus(), _MOST_THREADS)
        pending: deque[Future[list[Any]]] = deque()
        parsed, block = [], b""
        with ThreadPoolExecutor(threads) as pool:
            for block in self._blocks(file):
                pending.append(pool.submit(self._parse, block))
                if len(pending) > threads:
                    parsed.append(pending.popleft().result())
            parsed += [future.result() for future in pending]
            pieces = [list(column) for column in zip(*parsed, strict=True)]
            del parsed, pending
            return list(pool.map(_joined, pieces)), block.rstrip().rpartition(b"\n")[2]

    def _blocks(self, file: io.BufferedReader) -> Iterator[bytes]:
        size = max(_BLOCK_BYTES, 4_000 * len(self.numeric))
        while block := file.read(size):
            block += file.readline()
            yield block if file.peek(1) else block.rstrip(b"\r\n") + b"\n"

    def _parse(self, block: bytes) -> list[Any]:
        columns = self._guess(block)
        if misread := self._misread(columns):
            self.spelt_out |= misread
            columns = self._guess(block)
            if self._misread(columns):
                raise IrregularError
        columns = [
            cells if plain else _encoded(pa.array(cells))
            for cells, plain in zip(columns, self.numeric, strict=True)
        ]
        self._account_for(np.frombuffer(block, np.uint8), columns)
        return columns

    def _guess(self, block: bytes) -> list[Any]:
        stated = self.spelt_out
        blanks = {place: USUAL_BLANKS for place in stated if self.numeric[place]}
        frame = pd.read_csv(
            io.BytesIO(block),
            sep=self.delimiter,
            encoding=self.encoding,
            decimal=self.decimal,
            header=None,
            dtype=dict.fromkeys(stated - blanks.keys(), "str") or None,
            na_filter=bool(blanks),
            na_values=blanks,
            keep_default_na=False,
            low_memory=False,
        )
        if frame.shape[1] != len(self.numeric):
            raise IrregularError
        return list(frame_arrays(frame))

    def _misread(self, columns: list[Any]) -> frozenset[int]:
        return frozenset(
            place
            for place, (cells, plain) in enumerate(zip(columns, self.numeric, strict=True))
            if (cells.dtype.kind not in "iuf" if plain else isinstance(cells, np.ndarray))
        )

    def _account_for(self, block: np.ndarray, columns: list[Any]) -> None:
        n_rows = len(columns[0])
        spare = np.count_nonzero(block == ord(self.delimiter)) - n_rows * (len(columns) - 1)
        for text in columns if spare else ():
            if not isinstance(text, np.ndarray):
                inside = pc.count_substring(text.dictionary, self.delimiter)
                spare -= pc.sum(inside.take(text.indices)).as_py()
        if spare or np.count_nonzero(block == ord("\n")) != n_rows or _has_blank_row(columns):
            raise IrregularError


def _encoded(text: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    encoded = text.dictionary_encode()
    return encoded if isinstance(encoded, pa.Array) else encoded.combine_chunks()


def _has_blank_row(columns: list[Any]) -> bool:
    blank = True
    for cells in columns:
        if isinstance(cells, np.ndarray):
            blank = blank & np.isnan(cells)
        else:
            empty = pc.equal(pc.ascii_ltrim_whitespace(cells.dictionary), "")
            blank = blank & np.asarray(empty.take(cells.indices))
        if not np.any(blank):
            return False
    return True


def _joined(pieces: list[Any]) -> Values:
    is_numeric = isinstance(pieces[0], np.ndarray)
    whole = (
        np.concatenate(pieces, dtype=float)
        if is_numeric
        else pa.chunked_array(pieces).combine_chunks()
    )
    pieces.clear()
    return whole if is_numeric else narrowed(whole)
