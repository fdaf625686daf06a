"""A Parquet file, or a folder of them, read as the frame that was saved."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from automl._utils.machine import available_cpus
from automl.errors import InputError
from automl.tables.io.nested import Flattener, is_nested
from automl.tables.io.parts import Part, check_same_columns, key_column, key_fields, parts_of
from automl.tables.io.reader import Batch, RawTable, TableReader, columns_of, numbered
from automl.tables.names import among
from automl.tables.options import TableOptions
from automl.tables.storage import fits_float32, is_large
from automl.tables.types.values import Values, as_values

_BATCH_ROWS, _BATCH_CELLS = 65_536, 4_000_000
_CELLS_READ_AT_ONCE, _MAX_READERS = 2**23, 3


class ParquetReader(TableReader):
    def __init__(
        self,
        path: Path,
        options: TableOptions,
        wanted: Collection[str] = (),
        as_stored: Collection[str] = (),
    ) -> None:
        self.parts, self.wanted = parts_of(path), wanted
        self.n_rows, stored = _rows_and_schema(self.parts)
        self.keys = key_fields(self.parts, stored.names)
        self.schema = pa.schema([*stored, *self.keys], stored.metadata)
        saved = stored.pandas_metadata or {}
        self.saved_types = {
            column.get("field_name"): (column["pandas_type"], str(column["numpy_type"]))
            for column in saved.get("columns", ())
        }
        for name in among(as_stored, stored.names):
            if self.saved_types.get(name, ("", ""))[1].startswith(("period", "interval")):
                del self.saved_types[name]
        index = [name for name in saved.get("index_columns", ()) if name in self.schema.names]
        unused = set(index) - set(among(wanted, index))
        used = [name for name in self.schema.names if name not in unused]
        empty = pa.schema([field for field in self.schema if field.name not in unused])
        no_rows = self._restored(empty.empty_table())
        self.flattener = Flattener(wanted)
        if nested := [field.name for field in no_rows.schema if is_nested(field.type)]:
            for table in self._stored_tables(nested, _BATCH_ROWS // 16):
                for name in nested:
                    self.flattener.survey(name, table[name])
        origins = [
            (part_name, name)
            for name, column in zip(used, no_rows.columns, strict=True)
            for part_name in self.flattener.columns(name, column)
        ]
        #: For each column, the stored column that it is, or is a part of.
        self.origins = dict(origins)
        super().__init__([name for name, _ in origins], options, format="parquet")
        self.notes += [
            f"Left out the saved frame's index {name!r}. An option that names it brings it in."
            for name in index
            if name in unused and not name.startswith("__index_level_")
        ]

    def batches(self, names: Sequence[str] | None = None) -> Iterator[Batch]:
        names = list(names or self.names)
        rows = max(256, min(_BATCH_ROWS, _BATCH_CELLS // len(names)))
        tables = self._stored_tables(self._stored_names(names), rows)
        return numbered(self._flat(table, names) for table in tables)

    def read(self, as_text: Collection[str], target: str | None) -> RawTable:
        if not is_large(self.n_rows, len(self.names)):
            return self._raw_table(columns_of(self._whole(self.names)))
        exact = {target, *as_text, *among(self.wanted, self.names)}

        def narrow_columns(names: Sequence[str]) -> list[Values]:
            pairs = zip(names, self._whole(names).columns, strict=True)
            return [as_values(column if n in exact else _narrowed(column)) for n, column in pairs]

        # A few columns at a time, so that the table is never held twice.
        step = max(1, _CELLS_READ_AT_ONCE // self.n_rows)
        groups = [self.names[start : start + step] for start in range(0, len(self.names), step)]
        with ThreadPoolExecutor(min(available_cpus(), _MAX_READERS)) as pool:
            columns = [column for group in pool.map(narrow_columns, groups) for column in group]
        pa.default_memory_pool().release_unused()
        return self._raw_table(columns)

    def _whole(self, names: Sequence[str]) -> pa.Table:
        tables = self._stored_tables(self._stored_names(names), None)
        return self._flat(pa.concat_tables(tables), names)

    def _stored_names(self, names: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(self.origins[name] for name in names))

    def _stored_tables(self, names: list[str], rows: int | None) -> Iterator[pa.Table]:
        """So many rows at a time, or else a file at a time."""
        schema = pa.schema(map(self.schema.field, names))
        keys = [field for field in self.keys if field.name in names]
        in_files = [name for name in names if all(name != key.name for key in keys)]
        for part in self.parts:
            for table in _file_tables(part.path, in_files, rows):
                n_rows = len(table)
                for field in keys:
                    table = table.append_column(field, key_column(part, field, n_rows))
                table = table.select(names)
                yield table if len(self.parts) == 1 else table.cast(schema)

    def _flat(self, table: pa.Table, names: Sequence[str]) -> pa.Table:
        table = self._restored(table)
        columns: dict[str, pa.ChunkedArray] = {}
        for name, column in zip(table.column_names, table.columns, strict=True):
            columns |= self.flattener.columns(name, column)
        return pa.table([columns[name] for name in names], names)

    def _restored(self, table: pa.Table) -> pa.Table:
        """With the types that Parquet lacks, and that pandas notes beside the table."""
        for place, field in enumerate(table.schema):
            kind, dtype = self.saved_types.get(field.name, ("", ""))
            if dtype.startswith(("period", "interval")):
                alone = table.select([place]).replace_schema_metadata(self.schema.metadata)
                cells = alone.to_pandas().reset_index()[field.name]
                column = pa.array(cells.astype(str).where(cells.notna()), pa.string())
            elif kind == "categorical" and pa.types.is_primitive(field.type):
                column = table.column(place).dictionary_encode()
            else:
                continue
            table = table.set_column(place, field.name, column)
        return table


def _narrowed(column: pa.ChunkedArray) -> pa.ChunkedArray | np.ndarray:
    """A column of 64-bit numbers in 32 bits, if those are enough."""
    if column.type == pa.float64():
        parts = [chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks]
        return np.concatenate(parts, dtype=np.float32) if fits_float32(parts) else column
    if column.type == pa.int64():
        with suppress(pa.ArrowInvalid):  # a number is too large
            numbers = as_values(column.cast(pa.int32()))
            assert isinstance(numbers, np.ndarray)
            is_float = numbers.dtype.kind == "f"  # it has blanks
            return numbers.astype(np.float32) if is_float and fits_float32([numbers]) else numbers
    return column


def _rows_and_schema(parts: Sequence[Part]) -> tuple[int, pa.Schema]:
    n_rows, schemas = 0, []
    for part in parts:
        with pq.ParquetFile(part.path) as file:
            n_rows += file.metadata.num_rows
            schemas.append(file.schema_arrow)
        check_same_columns(part, schemas[-1].names, parts[0], schemas[0].names)
    if len(parts) == 1:
        return n_rows, schemas[0]
    try:
        return n_rows, pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowTypeError as error:
        raise InputError(f"The parts of the table differ in a column's type. {error}.") from None


def _file_tables(path: Path, names: list[str], rows: int | None) -> Iterator[pa.Table]:
    if rows is None:
        with pq.ParquetFile(path) as file:
            yield file.read(names)
        return
    # Without a buffer size, whole row groups are held in memory.
    with pq.ParquetFile(path, buffer_size=1 << 18, pre_buffer=False) as file:
        for batch in file.iter_batches(rows, columns=names):
            yield pa.Table.from_batches([batch])
