"""How raw columns become features: learnt once, and applied ever after."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, ClassVar, cast

import numpy as np

from automl.contract.table import Column, ColumnCells, Table
from automl.errors import InputError
from automl.preprocessing.ngrams import Corpus, with_corpora
from automl.tables.io.nested import flat_frame, list_lengths
from automl.tables.names import MAX_COLUMNS, check_unique, find_inputs
from automl.tables.types.fields import (
    Field,
    InputCounts,
    NumericField,
    TextField,
    field_from_json,
    field_to_json,
)
from automl.tables.types.inference import (
    HEAD_ROWS,
    Conventions,
    OnLabels,
    are_booleans,
    infer_field,
    may_be_codes_or_dates,
    numeric_field,
)
from automl.tables.types.numbers import NumberFormat
from automl.tables.types.values import (
    Values,
    as_array,
    as_values,
    frame_values,
    is_frame,
    is_plain_numbers,
    without,
)

#: Version 1 lacks the zones, the centuries, the units and the words of its fields.
VERSION = 2


@dataclass(frozen=True)
class Schema:
    """Either `fields`, one for each raw column that is used, or `width` plain numeric columns."""

    fields: tuple[Field, ...] = ()
    width: int = 0
    #: Whether a frame's columns are found by name. After learning from an array they are not.
    named: bool = True
    #: The user's own markers of a missing value.
    missing: tuple[str, ...] = ()
    #: The length of each list that was split into columns, ignored items included.
    list_lengths: tuple[tuple[str, int], ...] = ()
    #: Whether Parquet's periods and intervals are read as they are stored, as in version 1.
    stored_periods: bool = False
    #: What a text file's reader must blank out, because no field will.
    TEXT_BLANKS: ClassVar[Collection[str]] = ()

    @classmethod
    def of_fields(
        cls, fields: Iterable[Field], names: Iterable[str], missing: Iterable[str] = ()
    ) -> Schema:
        """The schema that uses `fields`, of a table whose columns are `names`."""
        lengths = tuple(list_lengths(names).items())
        return cls(tuple(fields), missing=tuple(missing), list_lengths=lengths)

    @classmethod
    def infer_all(cls, X: Any, on_labels: OnLabels | None = None) -> Schema:
        """Infer the schema that uses every column.

        Parameters
        ----------
        X : DataFrame, ndarray or sparse matrix of shape (n_rows, n_columns)
        on_labels : callable, optional
            Called with each categorical column's name and its `canonical_labels`.

        Returns
        -------
        Schema
        """
        return cls._infer(X, on_labels)[0]

    @classmethod
    def infer_and_apply(cls, X: Any, on_labels: OnLabels | None = None) -> tuple[Schema, Table]:
        """As `infer_all` and then `apply`, but a frame's columns are converted only once."""
        schema, columns = cls._infer(X, on_labels)
        if columns is None:
            return schema, schema.apply(X)
        input_counts = InputCounts(is_reported=False)
        input_counts.n_rows = len(X)
        table = schema.read(columns, input_counts)
        input_counts.check()
        return schema, table

    @classmethod
    def _infer(cls, X: Any, on_labels: OnLabels | None) -> tuple[Schema, list[Values] | None]:
        """The schema, and the raw columns if they are those that `apply` would `read`."""
        if not is_frame(X):
            X = _as_matrix(X)
            if X.dtype.kind in "biuf":
                return cls(width=X.shape[1], named=False), None
            names = _positional_names(X.shape[1])
            return cls(_infer_fields(names, map(as_values, X.T), on_labels), named=False), None
        dtypes = X.dtypes.tolist()
        if (flat := flat_frame(X, dtypes=dtypes)) is not X:
            dtypes = flat.dtypes.tolist()
        names = _names_of(flat)
        check_unique(names)
        if are_numbers := all(dtype.kind in "iuf" for dtype in dtypes):
            head = flat.iloc[:HEAD_ROWS].to_numpy(np.float64, na_value=np.nan)
            if not may_be_codes_or_dates(head):
                pairs, plain = zip(names, are_booleans(head).tolist(), strict=True), NumberFormat()
                fields = (NumericField(name, plain, flag, ()) for name, flag in pairs)
                return cls.of_fields(fields, names), None
        columns = list(frame_values(flat, dtypes))
        inferred = _infer_fields(names, columns, on_labels, _plain_positions(columns))
        schema = cls.of_fields(inferred, names)
        return schema, columns if flat is X and not are_numbers else None

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        if self.width > MAX_COLUMNS:
            return cast("tuple[Column, ...]", _PositionalColumns(self.width))
        if not self.fields:
            return _positional_columns(self.width)
        return tuple(column for field in self.fields for column in field.columns())

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The raw columns that are needed."""
        return tuple(field.name for field in self.fields) or _positional_names(self.width)

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """For each of `columns`, the raw column that it is made from."""
        return tuple(field.name for field in self.fields for _ in field.columns()) or self.inputs

    def input_fields(self) -> tuple[Field, ...]:
        """A field for each of `inputs`, also where the columns are plain numbers."""
        return self.fields or tuple(map(NumericField, self.inputs))

    def apply(self, X: Any, counts: Counter[str] | None = None) -> Table:
        """Turn new rows into features.

        A column whose values are mostly unreadable or unseen raises `InputError`.

        Parameters
        ----------
        X : DataFrame, ndarray or sparse matrix of shape (n_rows, n_inputs)
        counts : Counter, optional
            It gains entries such as "unseen levels in 'city'". With `InputCounts`, the rows are one
            batch of a table, and the caller runs its `check` after the last.

        Returns
        -------
        Table
        """
        if isinstance(counts, InputCounts):
            return self._apply(X, counts)
        input_counts = InputCounts(is_reported=counts is not None)
        table = self._apply(X, input_counts)
        input_counts.check()
        if counts is not None:
            counts.update(input_counts)
        return table

    def apply_batches(
        self, batches: Iterable[Any], counts: Counter[str] | None = None
    ) -> Iterator[Table]:
        """As `apply` for the batches of one table, whose columns are judged after the last."""
        input_counts = InputCounts()
        for batch in batches:
            yield self._apply(batch, input_counts)
        input_counts.check()
        if counts is not None:
            counts.update(input_counts)

    def _apply(self, X: Any, input_counts: InputCounts) -> Table:
        if is_frame(X):
            input_counts.n_rows += len(X)
            return self._apply_to_frame(X, input_counts)
        X = _as_matrix(X)
        input_counts.n_rows += X.shape[0]
        self._check_width(X.shape[1])
        if self._takes_plain_numbers and X.dtype.kind in "biuf":
            return self._wrap(X, input_counts)
        return self.read(
            map(as_values, (X if isinstance(X, np.ndarray) else X.toarray()).T), input_counts
        )

    def read(self, columns: Iterable[Values], input_counts: InputCounts | None = None) -> Table:
        """Type raw columns that come in the order of `inputs`."""
        arrays, corpora = [], []
        is_counted = input_counts is not None and input_counts.is_reported
        for field, raw, is_plain in zip(self.input_fields(), columns, self._are_plain, strict=True):
            if is_plain and not is_counted and is_plain_numbers(raw):
                arrays.append(raw)
                continue
            values = without(raw, self.missing)
            arrays += field.read(values, input_counts)
            if isinstance(field, TextField):
                corpora.append(field.corpus(values))
        return self.table(arrays, corpora)

    def table(self, arrays: Sequence[np.ndarray], corpora: Iterable[Corpus]) -> Table:
        """Join the arrays that the fields have read, and the corpora of the text fields."""
        by_position = {self._last_positions[corpus.name]: corpus for corpus in corpora}
        return with_corpora(Table(self.columns, ColumnCells(arrays)), by_position)

    @cached_property
    def _last_positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.sources)}

    def to_json(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "fields": [field_to_json(field) for field in self.fields],
            "width": self.width,
            "named": self.named,
            "missing": list(self.missing),
            **({"list_lengths": dict(self.list_lengths)} if self.list_lengths else {}),
            **({"stored_periods": True} if self.stored_periods else {}),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Schema:
        if stored.get("version") not in (1, VERSION):
            raise InputError(
                f"The saved schema has version {stored.get('version')}, "
                f"and this automl reads versions up to {VERSION}."
            )
        fields = tuple(map(field_from_json, stored["fields"]))
        return cls(
            fields,
            stored["width"],
            stored["named"],
            tuple(stored["missing"]),
            tuple(stored.get("list_lengths", {}).items()),
            stored.get("stored_periods", stored["version"] == 1),
        )

    def find_inputs(self, names: Sequence[str]) -> list[int]:
        """The position of each of `inputs` among the columns of new rows."""
        found = list_lengths(names) if self.list_lengths else {}
        for name, length in self.list_lengths:
            is_used = any(used.startswith(f"{name}[") for used in self.inputs)
            if found.get(name, 0) > length and is_used:
                raise InputError(
                    f"The lists in {name!r} have {found[name]:,} items, and had {length:,} in "
                    "training. Give lists of that length, or train again."
                )
        return find_inputs(self.inputs, names)

    @cached_property
    def _are_plain(self) -> list[bool]:
        """For each input, whether numbers are features as they are."""
        return [
            isinstance(field, NumericField)
            and not (self.missing or field.units or field.format.unit == "%")
            for field in self.input_fields()
        ]

    @cached_property
    def _takes_plain_numbers(self) -> bool:
        return all(self._are_plain) if self.fields else not self.missing

    def _apply_to_frame(self, frame: Any, input_counts: InputCounts) -> Table:
        if not self.named:
            self._check_width(frame.shape[1])
        elif _names_of(frame) != self.inputs:
            frame = flat_frame(frame, self.inputs)
            frame = frame.iloc[:, self.find_inputs(_names_of(frame))]
        dtypes = frame.dtypes.tolist()
        if self._takes_plain_numbers and (matrix := _shared_matrix(frame, dtypes)) is not None:
            return self._wrap(matrix, input_counts)
        return self.read(frame_values(frame, dtypes), input_counts)

    def _wrap(self, matrix: Any, input_counts: InputCounts) -> Table:
        if input_counts.is_reported and isinstance(matrix, np.ndarray):
            for position in np.flatnonzero(np.isnan(matrix).any(axis=0)):
                input_counts.add_column(self.inputs[position], matrix[:, position])
        return Table.from_array(matrix, self.columns)

    def _check_width(self, width: int) -> None:
        if width != (needed := self.width or len(self.fields)):
            raise InputError(
                f"X has {width} features, but the model is expecting {needed} features as input."
            )


class _PositionalColumns(Sequence[Column]):
    """Stands in for a tuple of a million columns, which would take a second to make."""

    def __init__(self, width: int) -> None:
        self.positions = range(width)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self[position] for position in self.positions[index])
        return Column(f"x{self.positions[index]}")


@lru_cache(maxsize=4)
def _positional_columns(width: int) -> tuple[Column, ...]:
    return tuple(map(Column, _positional_names(width)))


def _positional_names(width: int) -> tuple[str, ...]:
    return tuple(f"x{position}" for position in range(width))


def _infer_fields(
    names: Sequence[str],
    columns: Iterable[Values],
    on_labels: OnLabels | None,
    are_plain: Container[int] = (),
) -> tuple[Field, ...]:
    """`are_plain` has the positions of the columns that are known to be just numbers."""
    conventions = Conventions()
    return tuple(
        numeric_field(name, values, conventions)
        if place in are_plain
        else infer_field(name, values, conventions, on_labels)
        for place, (name, values) in enumerate(zip(names, columns, strict=True))
    )


def _plain_positions(columns: Sequence[Values]) -> Container[int]:
    """Those of the columns of numbers, if one look at them all finds no codes or dates."""
    heads = {at: cells[:HEAD_ROWS] for at, cells in enumerate(columns) if is_plain_numbers(cells)}
    return () if may_be_codes_or_dates(np.array(list(heads.values()), np.float64)) else heads


def _names_of(frame: Any) -> tuple[str, ...]:
    return tuple(map(str, frame.columns.tolist()))


def _shared_matrix(frame: Any, dtypes: Sequence[Any]) -> np.ndarray | None:
    """The frame's cells if it holds them as one matrix of floats, which is then not copied."""
    if set(dtypes) not in ({np.dtype(np.float32)}, {np.dtype(np.float64)}):
        return None
    head = frame.iloc[:1]
    return frame.to_numpy() if np.may_share_memory(head.to_numpy(), head.to_numpy()) else None


def _as_matrix(X: Any) -> Any:
    if not hasattr(X, "tocsr"):
        X = as_array(X)
    if X.ndim != 2:
        raise InputError(
            f"Expected a table of rows and columns, but got {X.ndim} dimensions. Reshape your "
            "data with reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    return X
