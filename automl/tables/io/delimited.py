"""Reads CSV and its relatives: one file, or a folder of parts."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from automl._utils.machine import available_cpus
from automl.errors import InputError
from automl.tables.io.grid import GridReader
from automl.tables.io.layout import Row
from automl.tables.io.parts import Part, check_same_columns, key_column, key_fields, parts_of
from automl.tables.io.reader import TableReader, open_bytes
from automl.tables.io.totals import is_total_label
from automl.tables.options import TableOptions
from automl.tables.types.inference import narrowed
from automl.tables.types.numbers import USUAL_BLANKS, NumberFormat
from automl.tables.types.values import (
    Values,
    has_long_integers,
)

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SAMPLED_LINES, _SAMPLED_CHARACTERS = 40, 16_000
_BLOCK_BYTES = 1 << 20
#: Larger blocks are parsed faster, but each thread needs several, and holds one in memory.
_MAX_BLOCK_BYTES, _MIN_BLOCKS = 1 << 22, 48
_LARGE_BYTES = 1 << 21
_MAX_CELL_CHARACTERS = 1 << 26
_NUMBER = re.compile(r"[-+]?[\d.,]*\d\.?([eE][-+]?\d+)?")
_SPACED_CELL = re.compile(r'"[^"]*"|\S+')
#: As R's write.table starts a row.
_QUOTED_THEN_SPACE = re.compile(r'"[^"]*" [^\s,;|]')
_SPACED_DATE = re.compile(
    r"\b(?:(?:19|20)\d\d\. \d\d?\. \d\d?\b\.?|\d\d?\. \d\d?\. (?:19|20)\d\d\b)"
)
_NUMBERS_APART = re.compile(r" *(-?\d+([.,]\d+)?\.? +){2}-?\d")

_ENCODING_SAMPLE_BYTES = 1 << 18
#: What spreadsheets and databases export. Among all encodings, a few accents look like any.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp874", "cp932", "cp949", "gb18030", "big5"),
)
#: chardet tells languages apart. A lone sign such as ° or £ belongs to none and misleads it.
_LONE_SIGN = re.compile(
    rb"""[\x80\x85\x89\x91-\x97\x99\xa0-\xbe\xd7] (?<![\x80-\xff].) (?![\x80-\xff])
    (?: (?<![\xa1-\xa6\xa8\xaa\xaf\xb3\xb8-\xba\xbc-\xbe])  # these are letters in some encodings,
      | (?<![A-Za-z].) (?<![\xa1\xaf\xb9]) (?![A-Za-z])     # unless they stand outside a word
      | (?<=m\xb3|N\xba) (?![A-Za-z]) )""",
    re.VERBOSE,
)
_FOREIGN_WORD = re.compile(r'[^\s,;|"]{0,20}[^\x00-\x7f\xa0][^\s,;|"]{0,20}')

#: How much of a file's start is searched for escaped quotes.
_SCANNED_CHARACTERS = 1 << 18
_MAX_THREADS = 8


class DelimitedReader(GridReader):
    """Arrow parses the data. The `csv` module finds the layout and an error's line number, and
    takes over at rows that Arrow refuses.
    """

    def __init__(self, path: Path, options: TableOptions, known: Collection[str]) -> None:
        self.path = path
        self.encoding, self.guess = encoding_of(path, options.encoding)
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))
        lines = list(
            islice(self._lines(), options.skip_rows, (options.skip_rows or 0) + _SAMPLED_LINES)
        )
        self.delimiter = _stated(options.delimiter) or _detect_delimiter(lines)
        self.is_padded = self.delimiter == " " or any(
            f'{self.delimiter} "' in line for line in lines
        )
        self.line_length = max(1, sum(map(len, lines)) // max(1, len(lines)))
        head = islice(self._lines(), _SCANNED_CHARACTERS // self.line_length)
        self.escapes_quotes = _escapes_quotes(head, self.delimiter)
        self.suits_arrow = not (self.is_padded or self.escapes_quotes)
        self.block_bytes = max(_BLOCK_BYTES, 200 * self.line_length)
        # Semicolons are the separator where the comma is the decimal mark.
        if self.delimiter != ",":
            self.usual_numbers = NumberFormat(None if self.delimiter == ";" else ".")
        super().__init__(
            options, known, format="text", encoding=self.encoding, delimiter=self.delimiter
        )
        self.notes += filter(None, [self.guess])

    def _lines(self) -> Iterator[str]:
        count = 0
        try:
            with open_text(self.path, self.encoding) as file:
                for count, line in enumerate(file, 1):  # noqa: B007
                    yield line
        except UnicodeError as error:
            before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
            line_number = count + 1 + before.count(b"\n")
            raise InputError(
                f"Line {line_number} is not {self.encoding} text. Name the file's --encoding."
            ) from None

    def rows(self) -> Iterator[Row]:
        spanned: list[str] = []

        def lines() -> Iterator[str]:
            for line in map(_doubled_quotes if self.escapes_quotes else str, self._lines()):
                spanned.append(line)
                yield line.replace("\t", " ").strip() if self.delimiter == " " else line

        start = 1
        try:
            for cells in csv.reader(
                lines(), delimiter=self.delimiter, skipinitialspace=self.is_padded
            ):
                if len(spanned) > 1:  # a stray quote would silently swallow the rows below it
                    list(csv.reader(spanned, delimiter=self.delimiter, strict=True))
                if not (start == 1 and _separator_line(spanned[0])):
                    yield Row(start, cells)
                start += len(spanned)
                spanned.clear()
        except csv.Error:
            raise InputError(f"Line {start} opens a quote that is not closed.") from None

    def tables(self) -> Iterator[pa.Table]:
        done, quotes_checked = 0, False
        if self.layout.data_line and self.suits_arrow:
            try:
                for table in self._arrow_tables(self.layout.data_line - 1):
                    chunks = (chunk for column in table.columns for chunk in column.chunks)
                    if not quotes_checked and _has_line_breaks(chunks):
                        quotes_checked = all(self.rows())
                    yield table
                    done += len(table)
                return
            except (pa.ArrowInvalid, UnicodeError):
                pass  # the slower reader below gets past the line, or says what is wrong with it
        yield from self.tables_from(done)

    def read_regular(self, numeric: Collection[str], decimal: str | None) -> list[Values] | None:
        # A repeated header fails the conversion only if some column holds numbers.
        size = self.path.stat().st_size
        is_large = size > _LARGE_BYTES and len(self.names) > 1 and numeric
        is_bytewise = not self.encoding.startswith(("utf-16", "utf-32"))
        if not (is_large and is_bytewise and self.layout.data_line and self.suits_arrow):
            return None
        if decimal is None or decimal == self.delimiter:
            decimal = "\x01"  # whole numbers need no mark, and any other number must fail
        is_numeric = [name in numeric for name in self.names]
        labels = pa.dictionary(pa.int32(), pa.string())
        types = [pa.float64() if plain else labels for plain in is_numeric]
        block_bytes = min(size // _MIN_BLOCKS, _MAX_BLOCK_BYTES)
        block_bytes = max(block_bytes, _BLOCK_BYTES, 4_000 * len(types))
        options = self._arrow_options(types, 0, block_bytes + 3 * self.block_bytes, decimal)
        options[2].check_utf8 = False  # `_unified` checks each distinct label instead
        expected_rows = int(1.2 * size / max(self.line_length, len(self.names)))
        pa.default_memory_pool().release_unused()
        try:
            with io.BufferedReader(open_bytes(self.path)) as file:
                skipped = [file.readline() for _ in range(self.layout.data_line - 1)]
                if len(b"".join(skipped).splitlines()) != len(skipped):  # lines end in a bare CR
                    return None
                blocks = _blocks(file, block_bytes)
                columns, last_line = _read_typed(blocks, options, is_numeric, expected_rows)
        except ValueError:
            return None
        last_cells = last_line.decode(self.encoding).replace('"', "").split(self.delimiter)
        filled = list(filter(str.strip, last_cells))
        return None if len(filled) < 2 or is_total_label(filled[0]) else columns

    def _arrow_tables(self, skipped_lines: int) -> Iterator[pa.Table]:
        types = [pa.string()] * len(self.names)
        options = self._arrow_options(types, skipped_lines, self.block_bytes)
        with pyarrow.csv.open_csv(open_bytes(self.path), *options) as batches:
            for batch in batches:
                yield pa.Table.from_batches([batch])

    def _arrow_options(
        self, types: list[pa.DataType], skipped_lines: int, block_bytes: int, decimal: str = "."
    ) -> tuple[Any, Any, Any]:
        reading = pyarrow.csv.ReadOptions(
            column_names=self.names,
            skip_rows=skipped_lines,
            block_size=block_bytes,
            encoding=self.encoding.removesuffix("-sig"),
            use_threads=False,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=len(self.names) > 1,
        )
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict(zip(self.names, types, strict=True)),
            null_values=USUAL_BLANKS,
            decimal_point=decimal,
        )
        return reading, parsing, converting


def _has_line_breaks(columns: Iterable[pa.Array]) -> bool:
    texts = (column.buffers()[2].to_pybytes() for column in columns)
    return any(b"\n" in text or b"\r" in text for text in texts)


def _doubled_quotes(line: str) -> str:
    return re.sub(r'\\(["\\])', lambda escape: '""' if escape[1] == '"' else escape[1], line)


def _escapes_quotes(lines: Iterable[str], delimiter: str) -> bool:
    """Whether a quote in a cell is written as Spark and MySQL write it, after a backslash."""

    def is_valid(line: str) -> bool:
        with suppress(csv.Error):
            return any(csv.reader([line], delimiter=delimiter, strict=True))
        return False

    lines = [line for line in lines if '\\"' in line]
    return sum(is_valid(_doubled_quotes(line)) - is_valid(line) for line in lines) > 0


def _stated(delimiter: str | None) -> str | None:
    if delimiter is None:
        return None
    delimiter = _DELIMITER_NAMES.get(delimiter.lower(), delimiter)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise InputError(f"--delimiter takes one character, tab or space, not {delimiter!r}.")
    return delimiter


def _separator_line(line: str) -> str | None:
    """The separator that a first line such as `sep=;` announces to Excel."""
    found = re.fullmatch(r'"?sep=([,;|\t])"?[\r\n]*', line)
    return found[1] if found else None


def _detect_delimiter(lines: list[str]) -> str:
    if lines and (announced := _separator_line(lines[0])):
        return announced
    longest = _SAMPLED_CHARACTERS // _SAMPLED_LINES
    starts = [line[:longest].strip(" \r\n").replace("\0", "") for line in lines if line.strip()]
    text, lower = "\n".join(starts), lines[len(lines) // 2 :]
    if not (re.search(r"[;\t|]", text) or _is_spaced(lower, None)):
        return ","
    import clevercsv  # it takes longer to import than most files take to read

    dialect = clevercsv.Detector().detect(text, ",;\t|") if starts else None
    found = dialect.delimiter if dialect else None
    return " " if _is_spaced(lower, found) else found or ","


def _is_spaced(lines: list[str], other: str | None) -> bool:
    """Whether spaces set apart columns, and not the words of a name or a date."""
    lines = [_SPACED_DATE.sub("date", line) for line in lines if line.strip()]
    rows = [_SPACED_CELL.findall(line) for line in lines]
    has_numbers = all(len(cells) > 1 and any(map(_NUMBER.fullmatch, cells)) for cells in rows)
    is_regular = len(set(map(len, rows))) == 1 and len(rows[0]) > 2
    if rows and all(
        len(cells) > 1 and _QUOTED_THEN_SPACE.match(line)
        for cells, line in zip(rows, lines, strict=True)
    ):
        return True
    if not other:
        return is_regular or has_numbers
    if other not in "\t," or not (is_regular and has_numbers):
        return False
    # Tabs among the spaces, and decimal commas, can pass for the separator.
    is_erratic = len({line.count(other) for line in lines}) > 1
    return is_erratic or all(_NUMBERS_APART.match(line) for line in lines)


class DelimitedPartsReader(GridReader):
    """CSV parts of one table. The layout is detected on the largest, as others may be too short."""

    def __init__(self, folder: Path, options: TableOptions, known: Collection[str]) -> None:
        parts = parts_of(folder)
        largest = max(parts, key=lambda part: part.path.stat().st_size)
        known = [name for name in known if name not in largest.keys]
        self.model = model = DelimitedReader(largest.path, options, known)
        self.layout, self.usual_numbers = model.layout, model.usual_numbers
        alike = replace(
            options,
            delimiter=model.delimiter,
            header=model.layout.has_header,
            skip_rows=model.layout.top_line - 1,
        )
        self.parts: list[tuple[Part, DelimitedReader]] = []
        for part in parts:
            reader = DelimitedReader(part.path, alike, ())
            check_same_columns(part, reader.names, largest, model.names)
            self.parts.append((part, reader))
        self.keys = [field.with_type(pa.string()) for field in key_fields(parts, model.names)]
        names = [*model.names, *(field.name for field in self.keys)]
        TableReader.__init__(self, names, options, **model.detected)
        guesses = {reader.encoding: reader.guess for _, reader in self.parts if reader.guess}
        self.guess = " ".join(guesses.values())
        self.notes = [*guesses.values(), *(note for note in model.notes if note != model.guess)]

    def rows(self) -> Iterator[Row]:
        return self.model.rows()

    def tables(self) -> Iterator[pa.Table]:
        for part, reader in self.parts:
            try:
                for table in reader.tables():
                    keys = [
                        key_column(part, field, len(table)).fill_null("") for field in self.keys
                    ]
                    yield pa.table([*table.select(self.model.names).columns, *keys], self.names)
            except InputError as error:
                raise InputError(f"{part.path}: {error}") from None

    def place(self, position: int) -> str:
        for part, reader in self.parts:
            if position < (n_rows := sum(map(len, reader.tables()))):
                return f"{reader.place(position)} of {part.path}"
            position -= n_rows
        raise IndexError(position)


def open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    encoding = "utf-8-sig" if encoding == "utf-8" else encoding
    return io.TextIOWrapper(open_bytes(path), encoding, newline="")


def encoding_of(path: Path, stated: str | None) -> tuple[str, str]:
    """The encoding and, if it is a guess among legacy ones, the sentence that says so."""
    if stated:
        try:
            "".encode(stated)
        except LookupError:
            raise InputError(f"There is no encoding {stated!r}.") from None
        return codecs.lookup(stated).name, ""
    with io.BufferedReader(open_bytes(path)) as file:
        # The first accent may be far down.
        head = file.read(_ENCODING_SAMPLE_BYTES)
        blocks = chain([head], iter(lambda: file.read(_ENCODING_SAMPLE_BYTES), b""))
        telling = next((block for block in blocks if not block.isascii()), head)
        telling += file.readline(_ENCODING_SAMPLE_BYTES)
    found = chardet.detect(
        telling if telling.isascii() else _LONE_SIGN.sub(b" ", telling),
        max_bytes=2 * _ENCODING_SAMPLE_BYTES,
        prefer_superset=True,
        include_encodings=_ENCODINGS,
    )["encoding"]
    if found is None:
        raise InputError(f"{path} is not text, Parquet or a workbook.")
    name = "utf-8" if telling.isascii() and b"\0" not in telling else codecs.lookup(found).name
    if name.startswith("utf"):
        return name, ""
    word = _FOREIGN_WORD.search(telling.decode(name, "replace"))
    example = f", which gives {word[0]!r}" if word else ""
    return name, f"The encoding was guessed as {name}{example}. If that is wrong, use --encoding."


def _blocks(file: io.BufferedReader, size: int) -> Iterator[bytearray]:
    while count := file.readinto(block := bytearray(size)):
        block[count:] = file.readline()
        yield block


def _read_typed(
    blocks: Iterable[bytearray], options: Sequence[Any], numeric: list[bool], expected_rows: int
) -> tuple[list[Values], bytes]:
    """Parse blocks of whole lines on several threads. Returns the columns and the last line.

    Raises ValueError if the file is irregular, and so needs `GridReader.batches`.
    """

    def parse(block: bytearray) -> list[Any]:
        table = pyarrow.csv.read_csv(pa.BufferReader(block), *options)
        columns = [
            column.to_numpy() if is_numeric else _one_array(column)
            for column, is_numeric in zip(table.columns, numeric, strict=True)
        ]
        labels = [column.dictionary for column in columns if not isinstance(column, np.ndarray)]
        numbers = [column for column in columns if isinstance(column, np.ndarray)]
        # A line break inside quotes may mean that the block was cut in the middle of a row.
        is_split = b'"' in block and _has_line_breaks(labels)
        large = (column[np.isfinite(column)] for column in filter(has_long_integers, numbers))
        if is_split or _has_blank_row(columns) or any(map(has_long_integers, large)):
            raise ValueError("irregular rows")
        return columns

    threads = min(available_cpus(), _MAX_THREADS)
    pending: deque[Future[list[Any]]] = deque()
    columns, last = _Columns(numeric, expected_rows), bytearray()
    with ThreadPoolExecutor(threads) as pool:
        for last in blocks:
            pending.append(pool.submit(parse, last))
            if len(pending) > threads + 1:
                columns.extend(pending.popleft().result())
        while pending:
            columns.extend(pending.popleft().result())
        finished = list(pool.map(columns.finish, range(len(numeric))))
    return finished, bytes(last.rstrip(b"\r\n").rpartition(b"\n")[2])


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _unified(blocks: list[pa.DictionaryArray]) -> pa.DictionaryArray:
    """What `combine_chunks` gives, in a fraction of its time."""
    labels = pa.concat_arrays([block.dictionary for block in blocks]).dictionary_encode()
    labels.dictionary.validate(full=True)
    renumbering, codes = labels.indices.to_numpy(), np.empty(sum(map(len, blocks)), np.int32)
    row = 0
    for block in blocks:
        renumbering.take(block.indices.to_numpy(), out=codes[row : row + len(block)], mode="clip")
        row, renumbering = row + len(block), renumbering[len(block.dictionary) :]
    return pa.DictionaryArray.from_arrays(codes, labels.dictionary, safe=False)


def _has_blank_row(columns: list[Any]) -> bool:
    blank: Any = True
    for cells in columns:
        if isinstance(cells, np.ndarray):
            blank = blank & np.isnan(cells)
        else:
            empty = pc.equal(pc.ascii_ltrim_whitespace(cells.dictionary), "")
            blank = blank & np.asarray(empty.take(cells.indices))
        if not np.any(blank):
            return False
    return True


class _Columns:
    """Numbers go straight to their final place, so that they are never held twice."""

    def __init__(self, numeric: list[bool], expected_rows: int) -> None:
        self.parts: list[Any] = [np.empty(expected_rows) if plain else [] for plain in numeric]
        self.n_rows = 0

    def extend(self, block: list[Any]) -> None:
        start, end = self.n_rows, self.n_rows + len(block[0])
        for place, (part, cells) in enumerate(zip(self.parts, block, strict=True)):
            if isinstance(part, list):
                part.append(cells)
                continue
            if end > len(part):
                self.parts[place] = np.empty(2 * end)
                self.parts[place][:start] = part[:start]
            self.parts[place][start:end] = cells
        self.n_rows = end

    def finish(self, place: int) -> Values:
        part, self.parts[place] = self.parts[place], None
        if isinstance(part, list):
            return narrowed(_unified(part))
        return part[: self.n_rows]
