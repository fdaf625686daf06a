"""Scores a file a batch at a time, so that memory does not grow with its length."""

from __future__ import annotations

import csv
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

import pandas as pd

from automl.errors import InputError
from automl.files import replacing
from automl.models.predictor import Predictor, most_probable
from automl.tables.export import write_csv
from automl.tables.names import check_unique, find_columns, split_names
from automl.tables.problem import TableOptions
from automl.tables.streaming import read_batches

_OTHER_FORMATS = {".arff", ".bz2", ".gz", ".json", ".ods", ".tsv", ".xls", ".xlsx", ".xz", ".zip"}
_LONGEST_HEADER = 100_000
WriteBatch = Callable[[pd.DataFrame], None]


def score_file(
    predictor: Predictor, source: Path, out: Path | None, options: TableOptions, keep: Sequence[str]
) -> tuple[int, Counter[str]]:
    """Write the `keep` columns and the predictions to `out`, or print them.

    Returns the number of rows, and the counts of unseen levels and missing values.
    """
    if out is not None:
        _check_destination(out, source)
        _check_replaceable(out, predictor, keep)
    n_rows, counts = 0, Counter[str]()
    with _writer(out) as write:
        for batch in read_batches(source, predictor.schema, options):
            names = list(batch.columns)
            places = find_columns(split_names(keep, names), names)
            kept = batch.iloc[:, places].reset_index(drop=True)
            scored = pd.concat([kept, _predictions(predictor, batch, counts)], axis=1)
            check_unique(list(scored.columns))
            write(scored)
            n_rows += len(scored)
    return n_rows, counts


def _check_destination(out: Path, source: Path) -> None:
    if out.is_dir():
        raise InputError(f"--out must name a file, and {str(out)!r} is a folder.")
    if out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"--out would overwrite the input, {str(source)!r}. Name another file.")
    if out.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"Predictions are written as .csv or .parquet, not as {out.suffix}.")


def _check_replaceable(out: Path, predictor: Predictor, keep: Sequence[str]) -> None:
    if not out.exists() or _is_stream(out) or not out.stat().st_size:
        return
    names = _column_names(out)
    while names and names[-1].startswith("probability_"):
        names.pop()
    # A training table may itself end in a column of that name.
    is_input = set(predictor.schema.inputs) <= set(names) - set(split_names(keep, names))
    if names[-1:] != ["prediction"] or is_input:
        raise InputError(
            f"--out would overwrite {str(out)!r}, which is not a file of predictions. "
            "Name another file, or remove that one."
        )


def _column_names(path: Path) -> list[str]:
    """Of a file as `_writer` writes them. Any other gives none, or nonsense."""
    with path.open("rb") as file:
        line = file.readline(_LONGEST_HEADER)
    with suppress(ValueError, OSError, csv.Error):
        if not line.startswith(b"PAR1"):
            return next(csv.reader([line.decode()]))
        from pyarrow.parquet import read_schema

        return read_schema(path).names
    return []


def _predictions(predictor: Predictor, batch: pd.DataFrame, counts: Counter[str]) -> pd.DataFrame:
    if not (classes := predictor.target.classes):
        return pd.DataFrame({"prediction": predictor.predict(batch, counts=counts)})
    probabilities = predictor.predict_proba(batch, counts=counts)
    frame = pd.DataFrame(probabilities, columns=[f"probability_{label}" for label in classes])
    labels = pd.Categorical.from_codes(most_probable(probabilities), pd.Index(predictor.classes_))
    frame.insert(0, "prediction", labels)
    return frame


@contextmanager
def _writer(out: Path | None) -> Iterator[WriteBatch]:
    with ExitStack() as stack:
        file: IO[Any]
        if out is None:
            file = sys.stdout
        elif _is_stream(out):
            file = stack.enter_context(out.open("ab"))
        else:
            out.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(replacing(out.resolve()))
        if out is not None and out.suffix.lower() in (".parquet", ".pq"):
            yield _parquet_writer(file, stack)
        else:
            batches = count()
            yield lambda frame: write_csv(frame, file, header=next(batches) == 0)


def _is_stream(out: Path) -> bool:
    """A pipe or a device, or a name like /dev/stdout for a file that the shell has open."""
    names_descriptor = out.absolute().parent in (Path("/dev"), Path("/dev/fd"))
    return out.exists() and (names_descriptor or not out.is_file())


def _parquet_writer(file: IO[Any], stack: ExitStack) -> WriteBatch:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    writer = None

    def write(frame: pd.DataFrame) -> None:
        nonlocal writer
        table = pa.Table.from_pandas(frame, writer and writer.schema, preserve_index=False)
        writer = writer or stack.enter_context(ParquetWriter(file, table.schema))
        writer.write_table(table)

    return write
