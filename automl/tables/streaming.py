"""Reads a file a batch at a time: to score it, or to learn from one that exceeds memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from automl.errors import InputError
from automl.tables.fields import CategoricalField, DateField, Field, NumericField
from automl.tables.inference import proven_conventions
from automl.tables.names import find_inputs, numbered_name
from automl.tables.numbers import NumberFormat
from automl.tables.out_of_core import stream_problem
from automl.tables.problem import TableOptions
from automl.tables.schema import Schema
from automl.tables.sources.opening import opened
from automl.tables.sources.source import Batch, Source
from automl.tables.values import Values, as_text, as_values, is_text, without

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["read_batches", "stream_problem"]


def read_batches(
    path: str | PathLike[str], schema: Schema, options: TableOptions | None = None
) -> Iterator[pd.DataFrame]:
    """Frames for `schema.apply`, with all of the file's columns and a row for each data row."""
    options = options or TableOptions()
    missing = (*schema.missing, *options.missing)
    with opened(path, options, schema.inputs) as source:
        places = _places(schema, source)
        fields: Sequence[Field] = ()
        for batch in _at_least_one(source):
            columns = batch.table.columns
            texts = {place: without(as_values(columns[place]), missing) for place in places}
            fields = fields or _as_written(schema, list(texts.values()), source)
            with source.placing_errors(batch.positions):
                for field, (place, values) in zip(fields, texts.items(), strict=True):
                    columns[place] = _converted(field, values, columns[place])
            names = list(source.names)
            for place, name in zip(places, schema.inputs, strict=True):
                names[place] = name
            table = pa.table(columns, names)
            yield (table if schema.named else table.select(places)).to_pandas(use_threads=False)


def _at_least_one(source: Source) -> Iterator[Batch]:
    """The source's batches, or an empty one, so that a file with no rows still has its header."""
    batches = source.batches()
    no_rows = pa.table({name: pa.array([], pa.string()) for name in source.names})
    yield next(batches, Batch(no_rows, np.arange(0)))
    yield from batches


def _places(schema: Schema, source: Source) -> list[int]:
    """Where the columns that the schema needs are in the source."""
    width = len(schema.inputs)
    if not schema.named and len(source.names) == width and set(source.names) != set(schema.inputs):
        return list(range(width))
    is_headerless = source.facts.get("header") is False
    if is_headerless and not set(schema.inputs) <= set(source.names):
        raise InputError(
            f"The file has no header, and the model needs the column {schema.inputs[0]!r} by name."
            if schema.inputs[0] not in map(numbered_name, range(len(source.names) + width))
            else f"The file has too few columns: the model needs {schema.inputs[-1]!r}."
        )
    return find_inputs(schema.inputs, source.names)


def _as_written(schema: Schema, columns: Sequence[Values], source: Source) -> list[Field]:
    """The schema's fields, with the decimal mark and the date order that this file proves.

    A file that was saved again in another locale must not be read by the old conventions.
    """
    fields = schema.input_fields()
    proofs = [
        proven_conventions([] if isinstance(field, CategoricalField) else [values])
        for field, values in zip(fields, columns, strict=True)
    ]
    marks: set[str] = set()
    new_marks: set[str] = set()
    new_orders: set[bool] = set()
    for field, (own_marks, own_orders) in zip(fields, proofs, strict=True):
        if isinstance(field, NumericField):
            marks |= own_marks
            new_marks |= own_marks - {field.format.decimal}
        elif isinstance(field, DateField):
            new_orders |= own_orders - {field.day_first}
    stated, adapted = source.options, []
    for field, (own_marks, own_orders) in zip(fields, proofs, strict=True):
        if isinstance(field, NumericField):
            told = {stated.decimal} if stated.decimal else own_marks or new_marks
            field = replace(field, format=_number_format(field.format, told, marks, source))
        elif isinstance(field, DateField):
            orders = own_orders or new_orders if stated.day_first is None else {stated.day_first}
            field = replace(field, day_first=next(iter(orders))) if len(orders) == 1 else field
        adapted.append(field)
    return adapted


def _number_format(
    learnt: NumberFormat, told: set[str], in_file: set[str], source: Source
) -> NumberFormat:
    if len(told) == 1:
        return replace(learnt, decimal=next(iter(told)), grouped=True)
    if in_file == {learnt.decimal}:
        return replace(learnt, grouped=True)
    # With nothing proven, the separator must not speak for the other mark.
    doubted = {",": ",", ";": "."}.get(str(source.facts.get("delimiter")))
    if not in_file and learnt.decimal == doubted:
        return replace(learnt, grouped=False, decimal=None if doubted == "." else ",")
    return learnt


def _converted(field: Field, values: Values, stored: pa.ChunkedArray) -> Any:
    """Numbers and dates are parsed here, where a bad cell's line is known."""
    if isinstance(field, DateField):
        microseconds = np.round(field.seconds(values) * 1e6)
        return pa.array(microseconds, from_pandas=True).cast(pa.int64()).view(pa.timestamp("us"))
    if isinstance(field, NumericField) and field.format.unit == "%":
        # The schema would have to guess again at a bare fraction.
        points = as_text(np.round(field.numbers(values) * 100.0, 12))
        return pc.binary_join_element_wise(points, "%", "")
    if isinstance(field, NumericField):
        return field.numbers(values)
    return values if is_text(values) else stored
