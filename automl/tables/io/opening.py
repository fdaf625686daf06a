"""Opens a path or a frame with the reader for its format."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from automl._utils.text import first_of
from automl.errors import InputError
from automl.tables.io import openml
from automl.tables.io.nested import flat_frame, frame_of
from automl.tables.io.parquet import ParquetReader
from automl.tables.io.parts import parts_of
from automl.tables.io.reader import (
    Batch,
    RawTable,
    TableReader,
    compression_of,
    numbered,
    open_bytes,
)
from automl.tables.names import among
from automl.tables.options import TableOptions
from automl.tables.types.values import frame_values, is_frame

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".data", ".dat", ".arff")
#: The file endings that count as tables in a folder.
SUFFIXES = (
    *_TEXT_SUFFIXES,
    *(f"{text}{packed}" for text in _TEXT_SUFFIXES for packed in (".gz", ".bz2", ".zst")),
    *(".parquet", ".pq", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
)
_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "workbook", b"\xd0\xcf\x11\xe0": "workbook"}
_SAMPLED_BYTES = 1 << 20
_CELL_BYTES = 8
_NAMES_LISTED = 10

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

_BATCH_ROWS = 65_536
#: liac-arff refuses dates, and cuts the fraction off a number that is declared whole.
_ARFF_TYPES = {"date": "string", "integer": "real"}
_ARFF_DECLARATION = re.compile(
    r"""(?im)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)(date|integer)\b.*$"""
)


@contextmanager
def opened(
    source: Any,
    options: TableOptions,
    known: Collection[str] = (),
    kept: Collection[str] = (),
    as_stored: Collection[str] = (),
) -> Iterator[TableReader]:
    """Open a table, as a context in which I/O errors become `InputError`.

    Parameters
    ----------
    source : path, "openml:ID", or a pandas, polars or Arrow table
    options : TableOptions
    known : collection of str
        Expected column names, which help to find the header.
    kept : collection of str
        Further names in use. A frame's index is a column only if it is named.
    as_stored : collection of str
        Parquet columns whose periods or intervals are left in their storage type.

    Returns
    -------
    TableReader
    """
    if options.decimal not in (None, ".", ","):
        raise InputError(f"--decimal takes . or , and not {options.decimal!r}.")
    if options.skip_rows is not None and options.skip_rows < 0:
        raise InputError("--skip-rows cannot be negative.")
    source, wanted = as_frame(source), [*known, *kept, *map(str, options.types)]
    if is_frame(source):
        yield FrameReader(source, options, wanted=wanted)
    elif openml.is_openml(source):
        yield _openml_reader(source, options, wanted)
    elif isinstance(source, str | PathLike):
        with _explaining(source):
            yield _file_reader(Path(source).expanduser(), options, known, wanted, as_stored)
    else:
        raise InputError(
            f"A table is a path or a pandas, polars or Arrow table, not {type(source).__name__}."
        )


@contextmanager
def _explaining(path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowInvalid, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{path} cannot be read: {cause.rstrip('.')}.") from None


def _format_of(path: Path) -> str:
    if not path.exists():
        raise InputError(f"There is no file {str(path)!r}.")
    if path.is_dir():
        if (kind := _format_of(parts_of(path)[0].path)) not in ("parquet", "text"):
            raise InputError(f"The parts of a table are Parquet or text, unlike those in {path}.")
        return kind
    if not path.is_file():
        raise InputError(f"{path} is not a plain file. A table is read more than once.")
    with path.open("rb") as file:
        signature = file.read(4)
    name = (path.stem if compression_of(path) else path.name).lower()
    if name.endswith((".json", ".jsonl", ".zip", ".orc", ".avro")):
        raise InputError(f"{path} is not in a format that is read: CSV, Parquet, Excel or ARFF.")
    if name.endswith((".parquet", ".pq")):
        return "parquet"
    return _SIGNATURES.get(signature, "arff" if name.endswith(".arff") else "text")


def _file_reader(
    path: Path,
    options: TableOptions,
    known: Collection[str],
    wanted: Collection[str],
    as_stored: Collection[str],
) -> TableReader:
    kind = _format_of(path)
    if kind == "parquet":
        return ParquetReader(path, options, wanted, as_stored)
    if kind == "arff":
        return _arff_reader(path, options)
    if kind == "workbook":
        from automl.tables.io.workbook import WorkbookReader

        return WorkbookReader(path, options, known)
    if path.is_dir():
        from automl.tables.io.delimited import DelimitedPartsReader

        return DelimitedPartsReader(path, options, known)
    from automl.tables.io.delimited import DelimitedReader

    return DelimitedReader(path, options, known)


def reading_copies(path: str | PathLike[str]) -> float:
    """Roughly the peak memory of loading a large table, as a multiple of `estimated_bytes`."""
    with _explaining(path):
        return 0.75 if _format_of(Path(path).expanduser()) == "parquet" else 3.0


def estimated_bytes(path: str | PathLike[str]) -> int:
    """Roughly what the table's cells take in memory once read, from its size and its start."""
    path = Path(path).expanduser()
    with _explaining(path):
        kind = _format_of(path)
        if kind == "parquet":
            source = ParquetReader(path, TableOptions())
            return source.n_rows * len(source.names) * _CELL_BYTES
        if path.is_dir():
            return sum(estimated_bytes(part.path) for part in parts_of(path))
        if kind == "workbook" and zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                return sum(member.file_size for member in archive.infolist())
        with open_bytes(path) as file:
            head = file.read(_SAMPLED_BYTES)
        packing = compression_of(path)
        stored = len(pa.compress(head, packing)) if packing in ("gzip", "zstd") else len(head)
    cells = max(map(head.count, (b",", b";", b"\t", b"|"))) or len(head.split())
    return int((cells + head.count(b"\n")) * _CELL_BYTES * path.stat().st_size / max(stored, 1))


def as_frame(table: Any) -> Any:
    """A polars frame, lazy or not, or any other Arrow table as a DataFrame. Others as they are."""
    if hasattr(type(table), "collect_schema"):
        table = table.lazy().collect().to_arrow()
    is_arrow = hasattr(type(table), "__arrow_c_stream__") and not hasattr(table, "dtype")
    return frame_of(pa.table(table)) if is_arrow and not is_frame(table) else table


class FrameReader(TableReader):
    def __init__(
        self,
        frame: pd.DataFrame,
        options: TableOptions,
        kind: str = "frame",
        wanted: Collection[str] = (),
    ) -> None:
        levels = [n for n in frame.index.names if isinstance(n, str) and n not in frame.columns]
        if named := among(wanted, levels):
            frame = frame.reset_index(named)
        self._given, self.frame = frame, flat_frame(frame, wanted)
        super().__init__([str(name) for name in self.frame.columns], options, format=kind)

    def batches(self, names: Sequence[str] | None = None) -> Iterator[Batch]:
        table = pa.Table.from_pandas(self.frame, preserve_index=False).select(names or self.names)
        return numbered(
            table[start : start + _BATCH_ROWS] for start in range(0, len(table), _BATCH_ROWS)
        )

    def read(self, as_text: Collection[str], target: str | None) -> RawTable:
        return self._raw_table(list(frame_values(self.frame)))

    def own_columns(self, positions: np.ndarray) -> Mapping[str, Any]:
        rows = self._given.take(positions).reset_index(drop=True)
        return {str(name): column for name, column in rows.items()}


def _arff_reader(path: Path, options: TableOptions) -> TableReader:
    from automl.tables.io.delimited import encoding_of

    encoding, guess = encoding_of(path, options.encoding)
    source = FrameReader(_arff_frame(path, encoding), options, "arff")
    source.guess, source.notes = guess, list(filter(None, [guess]))
    return source


def _arff_frame(path: Path, encoding: str) -> pd.DataFrame:
    import arff
    import pandas as pd

    from automl.tables.io.delimited import open_text

    with open_text(path, encoding) as file:
        text = file.read().replace("\r\n", "\n")
    text = _ARFF_DECLARATION.sub(lambda found: found[1] + _ARFF_TYPES[found[2].lower()], text)
    try:
        content = arff.loads(text)
    except (arff.ArffException, ValueError) as error:
        raise InputError(f"{path} is not valid ARFF: {error}") from None
    declared = dict(content["attributes"])
    frame = pd.DataFrame(content["data"], columns=list(declared))
    nominal = {name: "category" for name, kind in declared.items() if isinstance(kind, list)}
    return frame.astype(nominal)


def _openml_reader(source: str, options: TableOptions, wanted: Collection[str]) -> TableReader:
    import pandas as pd

    found = openml.describe(source)
    path, nominal = openml.download(found.dataset_id)
    try:
        with _explaining(path):
            is_arff = _format_of(path) == "arff"
            frame = _arff_frame(path, "utf-8") if is_arff else pd.read_parquet(path)
    except InputError as error:
        raise openml.DownloadError(f"{error} Delete it to download it again.") from None
    # The other targets of a multi-target dataset are not known when one of them is predicted.
    others = found.targets if len(found.targets) > 1 and options.target else []
    target = found.targets[0] if len(found.targets) == 1 else None
    unused = [name for name in frame.columns if name in {*found.ignored, *others} - {target}]
    unused = [name for name in unused if not among(wanted, [name])]
    frame = frame.drop(columns=unused)
    frame = frame.astype({name: "category" for name in frame.columns if name in nominal})
    reader = FrameReader(frame, options, "openml")
    reader.default_target = target
    if unused:
        names = first_of(list(map(repr, unused[:_NAMES_LISTED])), len(unused))
        reader.notes.append(f"Left out {names}: on OpenML an id, ignored, or another target.")
    return reader
