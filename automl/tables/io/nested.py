"""Turns structs, and lists of one length, into columns: `size.width`, `embedding[0]`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from automl.errors import InputError
from automl.tables.names import check_columns

if TYPE_CHECKING:
    import pandas as pd

_ITEM = re.compile(r"(?<=\S)\[(\d{1,6})\]")
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def is_nested(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return pa.types.is_struct(kind) or _is_list(kind)


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS) and not pa.types.is_map(kind)


class Flattener:
    """Splits columns alike in every batch, once it has surveyed all of them.

    `wanted` are the names that the user or a model asks for. They keep a few new rows from being
    split in another way than the training rows were.
    """

    def __init__(self, wanted: Collection[str] = ()) -> None:
        self.wanted = set(wanted)
        self.lengths: dict[str, set[int]] = defaultdict(set)
        self.wanted_parts: dict[str, list[str]] = defaultdict(list)
        for name in wanted:
            for end, char in enumerate(name):
                if char in ".[":
                    self.wanted_parts[name[:end]].append(name)

    def survey(self, name: str, column: pa.ChunkedArray) -> None:
        column = _stored(column)
        if _is_list(column.type):
            self.lengths[name] |= set(filter(None, _lengths(column).unique().to_pylist()))
        for part_name, part in self._children(name, column):
            if is_nested(part.type):
                self.survey(part_name, part)

    def columns(self, name: str, column: pa.ChunkedArray) -> dict[str, pa.ChunkedArray]:
        wanted_parts, stored = self.wanted_parts.get(name, []), _stored(column)
        if name in self.wanted and not wanted_parts:
            return {name: column}
        if wanted_parts and len(lengths := sorted(self.lengths[name])) > 1:
            raise InputError(
                f"The lists in {name!r} must have one length, and they have from {lengths[0]} to "
                f"{lengths[-1]} items."
            )
        found: dict[str, pa.ChunkedArray] = {}
        for part_name, part in self._children(name, stored):
            found |= self.columns(part_name, part)
        has_no_items = _is_list(stored.type) and not self.lengths[name]
        if has_no_items or pa.types.is_null(stored.type) or pa.types.is_struct(stored.type):
            blank = pa.chunked_array([pa.nulls(len(column))])
            found |= {part_name: blank for part_name in wanted_parts if part_name not in found}
        return {name: column} | found if name in self.wanted or not found else found

    def _children(
        self, name: str, column: pa.ChunkedArray
    ) -> Iterator[tuple[str, pa.ChunkedArray]]:
        if pa.types.is_struct(column.type):
            for field, part in zip(column.type, column.flatten(), strict=True):
                yield f"{name}.{field.name}", part
        elif _is_list(column.type) and len(self.lengths[name]) == 1:
            [length] = self.lengths[name]
            check_columns(length)
            items, filled = pc.list_flatten(column), np.asarray(_lengths(column)) > 0
            items = pa.chunked_array([items.combine_chunks()])
            starts = (np.cumsum(filled) - 1) * length
            for place in range(length):
                yield f"{name}[{place}]", items.take(pa.array(starts + place, mask=~filled))


def list_lengths(names: Iterable[str]) -> dict[str, int]:
    """The length of each list, from the names of its items' columns, such as `embedding[7]`."""
    lengths: dict[str, int] = {}
    for name in names:
        for item in _ITEM.finditer(name) if "[" in name else ():
            prefix = name[: item.start()]
            lengths[prefix] = max(lengths.get(prefix, 0), int(item[1]) + 1)
    return lengths


def _lengths(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.list_value_length(column).fill_null(0)


def _stored(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A tensor column as its lists."""
    if not hasattr(column.type, "storage_type"):
        return column
    return pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)


def flat_frame(
    frame: pd.DataFrame, wanted: Collection[str] = (), dtypes: Sequence[Any] | None = None
) -> pd.DataFrame:
    """Give each key of a frame's dicts, and each item of its lists of one length, a column.

    Parameters
    ----------
    frame : DataFrame
        It is returned as it is if it holds no lists, tuples, arrays or dicts.
    wanted : collection of str
        For new rows, the model's `schema.inputs`.
    dtypes : sequence, optional
        The frame's, if the caller has them already.
    """
    flattener = None
    split: dict[int, dict[str, pa.ChunkedArray]] = {}
    for place, dtype in enumerate(frame.dtypes.tolist() if dtypes is None else dtypes):
        if dtype.kind in "biufmM":
            continue
        may_nest = dtype.name == "object" or is_nested(getattr(dtype, "pyarrow_dtype", pa.null()))
        if not may_nest or (column := _nested_column(frame.iloc[:, place])) is None:
            continue
        flattener, name = flattener or Flattener(wanted), str(frame.columns[place])
        flattener.survey(name, column)
        if list(parts := flattener.columns(name, column)) != [name]:
            split[place] = parts
    if not split:
        return frame
    import pandas as pd

    pieces = [
        frame_of(pa.table(split[place])).set_axis(frame.index)
        if place in split
        else frame.iloc[:, [place]]
        for place in range(frame.shape[1])
    ]
    return pd.concat(pieces, axis=1)


def _nested_column(cells: pd.Series) -> pa.ChunkedArray | None:
    """The cells in Arrow if they are nested, or if none is filled and so they may be."""
    if cells.dtype == object:
        filled = (cell for cell in cells if cell is not None and not isinstance(cell, float))
        if not isinstance(next(filled, ()), list | tuple | dict | np.ndarray):
            return None
    try:
        column = pa.array(cells, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):  # cells of several kinds are text
        return None
    column = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    return column if is_nested(column.type) or pa.types.is_null(column.type) else None


def frame_of(table: pa.Table) -> pd.DataFrame:
    """A frame in which large integers stay exact beside gaps."""
    import pandas as pd

    for place, field in enumerate(table.schema):
        # polars numbers its categories without a sign, which older releases of pyarrow refuse.
        if pa.types.is_dictionary(field.type) and pa.types.is_unsigned_integer(
            field.type.index_type
        ):
            signed = pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered)
            table = table.set_column(place, field.name, table.column(place).cast(signed))
    exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    has_gaps = any(column.type in exact and column.null_count for column in table.columns)
    return table.to_pandas(use_threads=False, types_mapper=exact.get if has_gaps else None)
