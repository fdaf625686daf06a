"""The records in one SQLite file. Each trial is a transaction, so a kill loses no finished one."""

from __future__ import annotations

import io
import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from automl.errors import InputError, unknown_name
from automl.models.blend import Blend, Member
from automl.models.packing import to_json
from automl.records.types import (
    DatasetRecord,
    Diagnostics,
    RunInfo,
    RunRecords,
    TrialOutcome,
    TrialRecord,
)
from automl.tables.problem import Note

FILE_NAME = "records.sqlite"
#: Version 1 lacks `TrialRecord.refines`, whose default then holds.
_VERSION = 2
_APPLICATION_ID = int.from_bytes(b"auml")
_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (name TEXT PRIMARY KEY, value);
CREATE TABLE facts (dataset TEXT, algorithm TEXT, facts TEXT,
    PRIMARY KEY (dataset, algorithm));
CREATE TABLE trials (key TEXT, split INTEGER, number INTEGER, record TEXT, details TEXT,
    predictions BLOB, PRIMARY KEY (key, split, number));
CREATE TABLE models (key TEXT, number INTEGER, blend TEXT, packed BLOB);
CREATE INDEX models_by_trial ON models (key, number);
PRAGMA application_id = {_APPLICATION_ID};
COMMIT;
"""
#: SQLite refuses a value of a gigabyte.
_LARGEST_BLOB = 2**28


class StudyIndex(NamedTuple):
    """Which stored trials belong to the latest run: the first `n_trials` of `key`, `split`."""

    dataset: str
    key: str
    split: int
    n_trials: int


class Store:
    """Trials are kept under a key that stands for everything their results depend on.

    A writer holds SQLite's exclusive lock, which the system releases when the process ends.
    """

    def __init__(self, path: Path | None = None, *, read_only: bool = False) -> None:
        self._read_only = read_only
        mode = "ro" if read_only else "rwc"
        address = f"{path.resolve().as_uri()}?mode={mode}" if path else ":memory:"
        self._db = sqlite3.connect(address, uri=True, timeout=0)
        try:
            self._open(path)
        except BaseException:
            self._db.close()
            raise

    def _open(self, path: Path | None) -> None:
        self._db.execute("PRAGMA trusted_schema = OFF")
        if not self._read_only:
            self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        is_new = not self._value("SELECT count(*) FROM sqlite_schema") and not self._read_only
        if not is_new and self._value("PRAGMA application_id") != _APPLICATION_ID:
            raise InputError(f"{path} does not hold the records of a run.")
        if self._value("PRAGMA user_version") > _VERSION:
            raise InputError(f"{path} was written by a newer automl. Upgrade automl-suite.")
        if is_new:
            self._db.execute("PRAGMA auto_vacuum = FULL")
        if not self._read_only:
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            self._db.executescript(_SCHEMA if is_new else "BEGIN EXCLUSIVE; COMMIT;")
            self._db.execute(f"PRAGMA user_version = {_VERSION}")

    def close(self) -> None:
        try:
            if not self._read_only:  # one plain file opens anywhere, also in a read-only folder
                self._db.execute("PRAGMA journal_mode = DELETE")
        finally:
            self._db.close()

    def _value(self, query: str, *arguments: object) -> Any:
        row = self._db.execute(query, arguments).fetchone()
        return row and row[0]

    def get(self, name: str, default: Any = None) -> Any:
        text = self._value("SELECT value FROM meta WHERE name = ?", name)
        return default if text is None else json.loads(text)

    def put(self, name: str, value: Any) -> None:
        with self._db:
            self._db.execute("REPLACE INTO meta VALUES (?, ?)", (name, to_json(value)))

    def swap_facts(
        self, dataset: str, algorithm: str, facts: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        """Note what an algorithm's trials on a table now depend on, and return what they did."""
        query = "SELECT facts FROM facts WHERE dataset = ? AND algorithm = ?"
        earlier = self._value(query, dataset, algorithm)
        with self._db:
            row = (dataset, algorithm, to_json(facts))
            self._db.execute("REPLACE INTO facts VALUES (?, ?, ?)", row)
        return json.loads(earlier) if earlier else facts

    def add(self, key: str, outcome: TrialOutcome) -> None:
        record = outcome.record
        arrays = {"out_of_fold": outcome.out_of_fold, "test_predictions": outcome.test_predictions}
        row = (key, record.split, record.number, to_json(vars(record)), to_json(outcome.details))
        with self._db:
            self._db.execute("REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?)", (*row, _pack(arrays)))
            if outcome.blend:
                self._write_blend(key, record.number, outcome.blend)

    def add_blend(self, key: str, number: int, blend: Blend) -> None:
        with self._db:
            self._write_blend(key, number, blend)

    def _write_blend(self, key: str, number: int, blend: Blend) -> None:
        members = [(name, weight, len(packed)) for name, weight, packed in blend.members]
        header = to_json(vars(blend) | {"members": members})
        packed = memoryview(b"".join(member.packed for member in blend.members))
        self._db.execute("DELETE FROM models WHERE key = ? AND number = ?", (key, number))
        for start in range(0, len(packed), _LARGEST_BLOB):
            row = (key, number, header, packed[start : start + _LARGEST_BLOB])
            self._db.execute("INSERT INTO models VALUES (?, ?, ?, ?)", row)

    def blend(self, key: str, number: int) -> Blend | None:
        """The fitted models of a trial on all rows, unless they were let go."""
        query = "SELECT blend, packed FROM models WHERE key = ? AND number = ? ORDER BY rowid"
        if not (rows := self._db.execute(query, (key, number)).fetchall()):
            return None
        fields, packed = json.loads(rows[0][0]), io.BytesIO(b"".join(part for _, part in rows))
        members = [Member(name, weight, packed.read(n)) for name, weight, n in fields["members"]]
        return Blend(**fields | {"members": members})

    def has_blend(self, key: str, number: int) -> bool:
        return bool(self._value("SELECT 1 FROM models WHERE key = ? AND number = ?", key, number))

    def keep_blends(self, key: str, numbers: Collection[int]) -> None:
        query = (
            "DELETE FROM models WHERE key = ? AND number NOT IN (SELECT value FROM json_each(?))"
        )
        with self._db:
            self._db.execute(query, (key, json.dumps(list(numbers))))

    def trials(self, study: StudyIndex) -> list[TrialRecord]:
        query = (
            "SELECT record FROM trials WHERE key = ? AND split = ? AND number < ? ORDER BY number"
        )
        rows = self._db.execute(query, (study.key, study.split, study.n_trials))
        return [TrialRecord(**json.loads(text) | {"dataset": study.dataset}) for (text,) in rows]

    def outcome(self, key: str, record: TrialRecord) -> TrialOutcome:
        """A stored trial with its predictions and details, but not its models."""
        query = "SELECT details, predictions FROM trials WHERE key = ? AND split = ? AND number = ?"
        details, packed = self._db.execute(query, (key, record.split, record.number)).fetchone()
        arrays = safetensors.numpy.load(packed)
        predictions = arrays.get("out_of_fold"), arrays.get("test_predictions")
        return TrialOutcome(record, *predictions, details=json.loads(details))

    def forget(self, key: str, split: int, first_number: int) -> None:
        query = "DELETE FROM trials WHERE key = ? AND split = ? AND number >= ?"
        with self._db:
            self._db.execute(query, (key, split, first_number))

    def write_run(self, records: RunRecords, studies: Sequence[StudyIndex]) -> None:
        """Make these the folder's run. Its trials are found through `studies`."""
        summary = {
            "info": vars(records.info),
            "datasets": [asdict(dataset) for dataset in records.datasets],
            "studies": studies,
            "details": records.details,
        }
        arrays = {}
        if found := records.diagnostics:
            summary["diagnostics"] = {
                "algorithm": found.algorithm,
                "importances": found.importances,
            }
            arrays = {
                "truth": found.truth,
                "predictions": found.predictions,
                "weights": found.weights,
            }
        with self._db:
            rows = [("run", to_json(summary)), ("diagnostics", _pack(arrays))]
            self._db.executemany("REPLACE INTO meta VALUES (?, ?)", rows)

    def read_run(self) -> RunRecords:
        if (summary := self.get("run")) is None:
            raise InputError("The run in this folder ended before its first trial. Run it again.")
        datasets = [DatasetRecord(**fields) for fields in summary["datasets"]]
        datasets = [replace(d, notes=[Note(**note) for note in vars(d)["notes"]]) for d in datasets]
        trials = [
            trial for study in summary["studies"] for trial in self.trials(StudyIndex(*study))
        ]
        diagnostics = None
        if "diagnostics" in summary:
            arrays = safetensors.numpy.load(
                self._value("SELECT value FROM meta WHERE name = 'diagnostics'")
            )
            diagnostics = Diagnostics(**{"weights": None} | arrays | summary["diagnostics"])
        info = RunInfo(**summary["info"])
        return RunRecords(info, datasets, trials, summary["details"], diagnostics)


def _pack(arrays: Mapping[str, np.ndarray | None]) -> bytes:
    present = {name: np.ascontiguousarray(a) for name, a in arrays.items() if a is not None}
    return safetensors.numpy.save(present)


@contextmanager
def opened_store(folder: Path, *, read_only: bool = False) -> Iterator[Store]:
    """A folder's store, with SQLite's errors turned into what the user can do about them."""
    try:
        store = Store(folder / FILE_NAME, read_only=read_only)
        try:
            yield store
        finally:
            store.close()
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
            raise InputError(f"Another run is using {folder}. Wait for it to end.") from None
        raise InputError(
            f"Cannot use {folder / FILE_NAME}: {error}. If the disk is full, make room and run "
            "the same command again: finished trials are kept."
        ) from None


def require_run(folder: Path) -> None:
    if not (folder / FILE_NAME).is_file():
        runs = [str(path.parent) for path in folder.parent.glob(f"*/{FILE_NAME}")]
        raise unknown_name("run in", folder, runs)


def read_run(folder: Path) -> RunRecords:
    """The records of the latest run in a folder."""
    require_run(folder)
    with opened_store(folder, read_only=True) as store:
        return store.read_run()
