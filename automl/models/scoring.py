"""Scores a file a batch at a time, so that memory does not grow with its length."""

from __future__ import annotations

import csv
import io
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from automl._utils.files import replacing
from automl._utils.text import count_phrases, escaped
from automl.errors import InputError
from automl.models.drift import DriftMonitor
from automl.models.predictor import Predictor, gross_drift
from automl.tables.io.export import write_csv
from automl.tables.names import check_unique, split_names
from automl.tables.options import TableOptions
from automl.tables.streaming import read_new_rows
from automl.tables.types.fields import InputCounts

_OTHER_FORMATS = {".arff", ".bz2", ".gz", ".json", ".ods", ".tsv", ".xls", ".xlsx", ".xz", ".zip"}
_BOUNDS = ["lower", "upper"]
_MAX_HEADER_LENGTH = 100_000
_AFTER_PREDICTION = re.compile(r"probability_|(reason|contribution)_\d+$")
WriteBatch = Callable[[pa.Table, pd.DataFrame], None]


class _MonitoredCounts(InputCounts):
    """Carries one monitor through all batches, so that the file is judged as a whole."""

    drift: DriftMonitor | None = None


def score_file(
    predictor: Predictor,
    source: Path,
    out: Path | None,
    options: TableOptions,
    keep: Sequence[str],
    interval: float | None = None,
    n_reasons: int | None = None,
) -> tuple[int, list[str], list[str]]:
    """Write the `keep` columns and the predictions to `out`, or print them.

    `interval` is the level of the bounds to write beside them, and `n_reasons` the number of
    each row's largest contributions.

    Returns the number of rows; notes on how the file was read and on its unusable cells; and
    warnings of gross drift.
    """
    if n_reasons is not None and n_reasons < 1:
        raise InputError(f"--explain takes a number of reasons, at least 1, and not {n_reasons}.")
    if out is not None:
        _check_destination(out, source)
        _check_replaceable(out, predictor, keep)
    n_rows, counts = 0, _MonitoredCounts()
    counts.drift = predictor.drift_monitor()
    with _writer(out) as write:
        for rows in read_new_rows(source, predictor.schema_for(), options, keep):
            predictions = _predictions(predictor, rows.features, counts, interval)
            if n_reasons:
                predictions = predictions.join(_reasons(predictor, rows.features, n_reasons))
            check_unique([*rows.kept.column_names, *predictions.columns])
            write(rows.kept, predictions)
            n_rows += len(predictions)
        counts.check()
    for column in predictor.schema.inputs if counts.drift else ():
        gaps = f"missing values in {column!r}"
        if gaps in counts and counts.drift and counts.drift.is_usual_gap(column, counts[gaps]):
            del counts[gaps]
    return n_rows, [*rows.reader.notes, *count_phrases(counts)], gross_drift(counts.drift)


def _check_destination(out: Path, source: Path) -> None:
    if out.is_dir():
        raise InputError(f"--out must name a file, and {str(out)!r} is a folder.")
    if out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"--out would overwrite the input, {str(source)!r}. Name another file.")
    if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
        raise InputError(f"--out would become a part of the table {str(source)!r}. Name another.")
    if out.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"Predictions are written as .csv or .parquet, not as {out.suffix}.")


def _check_replaceable(out: Path, predictor: Predictor, keep: Sequence[str]) -> None:
    if not out.exists() or _is_stream(out) or not out.stat().st_size:
        return
    names = _column_names(out)
    while names and _AFTER_PREDICTION.match(names[-1]):
        names.pop()
    if names[-2:] == _BOUNDS:
        del names[-2:]
    # A training table may itself end in a column of that name.
    is_input = set(predictor.schema_for().inputs) <= set(names) - set(split_names(keep, names))
    if names[-1:] != ["prediction"] or is_input:
        raise InputError(
            f"--out would overwrite {str(out)!r}, which is not a file of predictions. "
            "Name another file, or remove that one."
        )


def _column_names(path: Path) -> list[str]:
    """Of a file as `_writer` writes them. Any other gives none, or nonsense."""
    with path.open("rb") as file:
        line = file.readline(_MAX_HEADER_LENGTH)
    with suppress(ValueError, OSError, csv.Error):
        if not line.startswith(b"PAR1"):
            return next(csv.reader([line.decode()]))
        from pyarrow.parquet import read_schema

        return read_schema(path).names
    return []


def _predictions(
    predictor: Predictor, batch: pd.DataFrame, counts: Counter[str], interval: float | None
) -> pd.DataFrame:
    if interval is not None:
        values = predictor.predict_interval(batch, interval, counts=counts, with_prediction=True)
        return pd.DataFrame(values, columns=["prediction", *_BOUNDS])
    if not (classes := predictor.target.classes):
        return pd.DataFrame({"prediction": predictor.predict(batch, counts=counts)})
    probabilities = predictor.predict_proba(batch, counts=counts)
    frame = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in classes])
    chosen = predictor.decide(probabilities, X=batch)
    frame.insert(0, "prediction", pd.Categorical.from_codes(chosen, pd.Index(predictor.classes_)))
    return frame


def _reasons(predictor: Predictor, batch: pd.DataFrame, count: int) -> pd.DataFrame:
    """Each row's largest contributions, of either sign. A column that gave none is not named."""
    inputs = pd.Index(predictor.schema_for().inputs)
    count, start = min(count, len(inputs)), 0
    codes, values = np.empty((len(batch), count), np.int32), np.empty((len(batch), count))
    # Unusable cells were counted when the batch was predicted.
    for chunk in predictor._contributions(batch, None, None, InputCounts()):
        rows, start = slice(start, start + len(chunk)), start + len(chunk)
        codes[rows] = np.argsort(-np.abs(chunk[:, :-1]), axis=1, kind="stable")[:, :count]
        values[rows] = np.take_along_axis(chunk, codes[rows], axis=1)
    codes[values == 0] = -1
    columns: dict[str, Any] = {}
    for rank in range(count):
        columns[f"reason_{rank + 1}"] = pd.Categorical.from_codes(codes[:, rank], inputs)
        columns[f"contribution_{rank + 1}"] = values[:, rank]
    return pd.DataFrame(columns)


@contextmanager
def _writer(out: Path | None) -> Iterator[WriteBatch]:
    with ExitStack() as stack:
        file: IO[Any]
        if out is None:
            # A pipe gets UTF-8, as a file does: the terminal's encoding may lack a label.
            sys.stdout.flush()
            file = sys.stdout if sys.stdout.isatty() else getattr(sys.stdout, "buffer", sys.stdout)
            stack.callback(file.flush)
        elif _is_stream(out):
            file = stack.enter_context(out.open("ab"))
        else:
            out.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(replacing(out.resolve()))
        if out is not None and out.suffix.lower() in (".parquet", ".pq"):
            yield _parquet_writer(file, stack)
        else:
            yield _csv_writer(file)


def _csv_writer(file: IO[Any]) -> WriteBatch:
    batches = count()

    def write(kept: pa.Table, predictions: pd.DataFrame) -> None:
        copied = {
            name: pd.arrays.ArrowExtensionArray(column)
            for name, column in zip(kept.column_names, kept.columns, strict=True)
        }
        frame = pd.concat([pd.DataFrame(copied), predictions], axis=1) if copied else predictions
        if not file.isatty():
            write_csv(frame, file, header=next(batches) == 0)
            return
        write_csv(frame, text := io.StringIO(), header=next(batches) == 0)
        shown = escaped(text.getvalue())
        file.write(shown if isinstance(file, io.TextIOBase) else shown.encode())

    return write


def _is_stream(out: Path) -> bool:
    """A pipe or a device, or a name like /dev/stdout for a file that the shell has open."""
    names_descriptor = out.absolute().parent in (Path("/dev"), Path("/dev/fd"))
    return out.exists() and (names_descriptor or not out.is_file())


def _parquet_writer(file: IO[Any], stack: ExitStack) -> WriteBatch:
    from pyarrow.parquet import ParquetWriter

    writer = None

    def write(kept: pa.Table, predictions: pd.DataFrame) -> None:
        nonlocal writer
        made = pa.Table.from_pandas(predictions, preserve_index=False)
        table = pa.table([*kept.columns, *made.columns], [*kept.column_names, *made.column_names])
        if writer is None:
            schema = table.schema.with_metadata(_pandas_types(kept, predictions))
            writer = stack.enter_context(ParquetWriter(file, schema))
        writer.write_table(table.cast(writer.schema))

    return write


def _pandas_types(kept: pa.Table, predictions: pd.DataFrame) -> dict[bytes, bytes]:
    """Unless it is told otherwise, pandas reads integers with gaps as floats."""
    whole = {
        field.name: pd.array([], str(field.type).replace("uint", "UInt").replace("int", "Int"))
        for field in kept.schema
        if pa.types.is_integer(field.type)
    }
    frame = pd.concat([pd.DataFrame(whole), predictions.iloc[:0]], axis=1)
    return pa.Schema.from_pandas(frame, preserve_index=False).metadata
