"""Sources whose columns have types: Parquet, frames, ARFF and OpenML."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from automl.errors import InputError
from automl.tables.problem import TableOptions
from automl.tables.sources.source import Batch, RawTable, Source, columns_of, numbered
from automl.tables.sources.text import encoding_of, open_text
from automl.tables.values import frame_values

if TYPE_CHECKING:
    import pandas as pd

_BATCH_ROWS, _BATCH_CELLS = 65_536, 4_000_000
#: liac-arff refuses dates, and cuts the fraction off a number that is declared whole.
_ARFF_TYPES = {"date": "string", "integer": "real"}
_ARFF_DECLARATION = re.compile(
    r"""(?im)^(\s*@attribute\s+(?:'[^']*'|"[^"]*"|\S+)\s+)(date|integer)\b.*$"""
)


class ParquetSource(Source):
    def __init__(self, path: Path, options: TableOptions) -> None:
        self.path = path
        with pq.ParquetFile(path) as file:
            self.n_rows, names = file.metadata.num_rows, file.schema_arrow.names
        super().__init__(names, options, format="parquet")

    def batches(self, names: Sequence[str] | None = None) -> Iterator[Batch]:
        rows = max(256, min(_BATCH_ROWS, _BATCH_CELLS // len(names or self.names)))
        # Without a buffer size, whole row groups are held in memory.
        with pq.ParquetFile(self.path, buffer_size=1 << 18, pre_buffer=False) as file:
            batches = file.iter_batches(rows, columns=names)
            yield from numbered(pa.Table.from_batches([batch]) for batch in batches)

    def read(self, as_text: Collection[str], target: str | None) -> RawTable:
        with pq.ParquetFile(self.path) as file:
            return self._raw_table(columns_of(file.read()))


class FrameSource(Source):
    def __init__(self, frame: pd.DataFrame, options: TableOptions, kind: str = "frame") -> None:
        self.frame = frame
        super().__init__([str(name) for name in frame.columns], options, format=kind)

    def batches(self, names: Sequence[str] | None = None) -> Iterator[Batch]:
        table = pa.Table.from_pandas(self.frame, preserve_index=False).select(names or self.names)
        return numbered(
            table[start : start + _BATCH_ROWS] for start in range(0, len(table), _BATCH_ROWS)
        )

    def read(self, as_text: Collection[str], target: str | None) -> RawTable:
        return self._raw_table(list(frame_values(self.frame)))


def arff_source(path: Path, options: TableOptions) -> Source:
    import arff
    import pandas as pd

    with open_text(path, encoding_of(path, options.encoding)) as file:
        text = file.read().replace("\r\n", "\n")
    text = _ARFF_DECLARATION.sub(lambda found: found[1] + _ARFF_TYPES[found[2].lower()], text)
    try:
        content = arff.loads(text)
    except (arff.ArffException, ValueError) as error:
        raise InputError(f"{path} is not valid ARFF: {error}") from None
    declared = dict(content["attributes"])
    frame = pd.DataFrame(content["data"], columns=list(declared))
    nominal = {name: "category" for name, kind in declared.items() if isinstance(kind, list)}
    return FrameSource(frame.astype(nominal), options, "arff")


def openml_source(identifier: str, options: TableOptions) -> Source:
    from sklearn.datasets import fetch_openml

    if not identifier.isdecimal():
        raise InputError(
            f"openml: takes a dataset's number, such as openml:31, not {identifier!r}."
        )
    try:
        dataset = fetch_openml(data_id=int(identifier), as_frame=True)
    except (OSError, ValueError) as error:
        raise InputError(f"OpenML dataset {identifier} could not be fetched: {error}") from None
    source = FrameSource(dataset.frame, options, "openml")
    if len(dataset.target_names) == 1:
        source.default_target = dataset.target_names[0]
    return source
