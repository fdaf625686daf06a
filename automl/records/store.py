"""The records in one SQLite file. Each trial is a transaction, so a kill loses no finished one."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy

from automl._utils.compression import compressed, decompressed
from automl._utils.plain import decode, encode, pack_arrays, to_json
from automl.errors import InputError, unknown_name
from automl.models.decision import DecisionRule
from automl.models.folder import FOLDER as MODEL_FOLDER
from automl.models.graph import ModelGraph
from automl.records import artifacts
from automl.records.artifacts import Artifacts
from automl.records.integrity import (
    DamagedRecordsError,
    DamageError,
    checksum,
    intact_rows,
    is_damage,
    verify,
)
from automl.records.types import (
    ENSEMBLE,
    DatasetRecord,
    Diagnostics,
    EnsembleRecord,
    RunInfo,
    RunRecords,
    TrialOutcome,
    TrialRecord,
    WeightedTrial,
)
from automl.tables.options import Note

FILE_NAME = "records.sqlite"
#: Versions 1 and 2 hold predictions and models in the database, have no checksums, and lack some
#: fields of the records, whose defaults hold.
_VERSION = 3
_APPLICATION_ID = int.from_bytes(b"auml")
#: `files` names the artifacts of a row, with spaces between them.
_SCHEMA = (
    "CREATE TABLE meta (name TEXT PRIMARY KEY, value, checksum)",
    """CREATE TABLE facts (dataset TEXT, algorithm TEXT, facts TEXT, checksum,
        PRIMARY KEY (dataset, algorithm))""",
    """CREATE TABLE trials (key TEXT, split INTEGER, number INTEGER, record TEXT, details TEXT,
        files TEXT, checksum, PRIMARY KEY (key, split, number))""",
    """CREATE TABLE models (key TEXT, number INTEGER, graph TEXT, files TEXT, checksum,
        PRIMARY KEY (key, number))""",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_VERSION}",
)


class StudyIndex(NamedTuple):
    """Which stored trials belong to the latest run: the first `n_trials` of `key`, `split`."""

    dataset: str
    key: str
    split: int
    n_trials: int


class Store:
    """Trials are kept under a key that stands for everything their results depend on.

    A writer holds SQLite's exclusive lock, which the system releases when the process ends.

    Parameters
    ----------
    path : Path, optional
        The database. Its `artifacts` are in a folder beside it. Without it, all is in memory.
    read_only : bool
        Whether to leave the file as it is, also if an earlier release wrote it.
    """

    def __init__(self, path: Path | None = None, *, read_only: bool = False) -> None:
        self._read_only, self.artifacts = read_only, Artifacts()
        if path:
            folder = path.parent.resolve()
            self.artifacts = Artifacts(folder / artifacts.FOLDER, folder / MODEL_FOLDER)
        self._db = sqlite3.connect(path.absolute() if path else ":memory:", timeout=0)
        try:
            self._open(path)
        except UnicodeDecodeError:  # SQLite's message quotes the garbled schema
            self._db.close()
            raise DamageError("its schema is broken") from None
        except BaseException:
            self._db.close()
            raise

    def _open(self, path: Path | None) -> None:
        self._db.execute("PRAGMA trusted_schema = OFF")
        self._db.execute(
            "PRAGMA query_only = ON" if self._read_only else "PRAGMA locking_mode = EXCLUSIVE"
        )
        is_new = not self._value("SELECT count(*) FROM sqlite_master") and not self._read_only
        version = self._value("PRAGMA user_version")
        if is_new:
            self._db.execute("PRAGMA auto_vacuum = FULL")
        elif self._value("PRAGMA application_id") != _APPLICATION_ID:
            raise DamageError("it is not marked as the records of a run")
        elif version > _VERSION:
            raise InputError(f"{path} was written by a newer automl. Upgrade automl-suite.")
        else:
            verify(self._db, has_checksums=version == _VERSION)
        if not self._read_only:
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            with self._db:
                self._db.execute("BEGIN EXCLUSIVE")
                if self.artifacts.folder:
                    self.artifacts.folder.mkdir(exist_ok=True)
                if is_new:
                    self._create_tables()
                elif version < _VERSION:
                    self._upgrade()

    def _create_tables(self) -> None:
        for statement in _SCHEMA:
            self._db.execute(statement)

    def _upgrade(self) -> None:
        """Move the predictions of versions 1 and 2 into files.

        Their models are in the model folder already, and no later release resumes their trials.
        """
        tables = ("meta", "facts", "trials", "models")
        for table in tables:
            self._db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
        self._create_tables()
        for table in ("meta", "facts"):
            for row in self._db.execute(f"SELECT * FROM old_{table}"):
                self._write(table, *row)
        for key, split, number, text, details, packed in self._db.execute(
            "SELECT * FROM old_trials"
        ):
            record = json.loads(text)
            name = self.artifacts.write(packed) if record["status"] == "ok" else ""
            text = to_json(record | {"predictions": name})
            self._write("trials", key, split, number, text, details, name)
        for table in tables:
            self._db.execute(f"DROP TABLE old_{table}")

    def salvage(self, damaged: Path) -> None:
        """Take over the rows of a damaged file that still match their checksums."""
        with self._db:
            for table, row in intact_rows(damaged):
                self._write(table, *row)

    def _write(self, table: str, *row: Any) -> None:
        places = ", ".join("?" * (len(row) + 1))
        self._db.execute(f"REPLACE INTO {table} VALUES ({places})", (*row, checksum(row)))

    def close(self) -> None:
        """Close the database. One that was open for writing is left as a single file."""
        try:
            if not self._read_only:  # one plain file opens anywhere, also in a read-only folder
                self._db.execute("PRAGMA journal_mode = DELETE")
        finally:
            self._db.close()

    def _value(self, query: str, *arguments: object) -> Any:
        row = self._db.execute(query, arguments).fetchone()
        return row and row[0]

    def get(self, name: str, default: Any = None) -> Any:
        """Read a JSON value from the run's metadata, or return `default`."""
        text = self._value("SELECT value FROM meta WHERE name = ?", name)
        return default if text is None else json.loads(text)

    def put(self, name: str, value: Any) -> None:
        """Write a JSON value to the run's metadata."""
        with self._db:
            self._write("meta", name, to_json(value))

    def swap_fingerprints(
        self, dataset: str, algorithm: str, fingerprints: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        """Note what an algorithm's trials on a table now depend on, and return what they did."""
        query = "SELECT facts FROM facts WHERE dataset = ? AND algorithm = ?"
        earlier = self._value(query, dataset, algorithm)
        with self._db:
            self._write("facts", dataset, algorithm, to_json(fingerprints))
        return json.loads(earlier) if earlier else fingerprints

    def add(self, key: str, outcome: TrialOutcome) -> None:
        """Store a trial, whose files are already among the artifacts."""
        record = outcome.record
        texts = to_json(vars(record)), to_json(outcome.details)
        with self._db:
            self._write("trials", key, record.split, record.number, *texts, record.predictions)
            if outcome.model:
                self._write_model(key, record.number, outcome.model)

    def add_model(self, key: str, number: int, model: ModelGraph) -> None:
        """Store the model of a trial on all rows that has been fitted again."""
        with self._db:
            self._write_model(key, number, model)

    def _write_model(self, key: str, number: int, model: ModelGraph) -> None:
        self._write("models", key, number, to_json(encode(model)), " ".join(sorted(model.files)))

    def model(self, key: str, number: int) -> ModelGraph | None:
        """The model of a trial on all rows, unless some of its files are gone."""
        text = self._value("SELECT graph FROM models WHERE key = ? AND number = ?", key, number)
        model = decode(text) if text else None
        return model if model and all(map(self.artifacts.exists, model.files)) else None

    def keep_models(self, key: str, numbers: Collection[int]) -> None:
        """Forget the models of a study's other trials, and delete their members' large files.

        Encoders and stages stay until `delete_unused_files`, because running jobs share them.
        """
        stored = self._db.execute("SELECT number FROM models WHERE key = ?", (key,))
        unwanted = [(key, number) for (number,) in stored if number not in numbers]
        if not unwanted:
            return
        row = "FROM models WHERE key = ? AND number = ?"
        graphs = [decode(self._value(f"SELECT graph {row}", *each)) for each in unwanted]
        with self._db:
            self._db.executemany(f"DELETE {row}", unwanted)
        kept = self._db.execute("SELECT files FROM models")
        names = {member.file for graph in graphs for member in graph.members}
        self.artifacts.delete_large(names.difference(*(files.split() for (files,) in kept)))

    def delete_unused_files(self) -> None:
        """Delete the artifacts that no record names. No job may be running."""
        rows = self._db.execute("SELECT files FROM trials UNION ALL SELECT files FROM models")
        names = {name for (files,) in rows for name in files.split()}
        datasets = self.get("run", {}).get("datasets", ())
        self.artifacts.keep_only(names.union(table.get("rows") for table in datasets))

    def trials(self, study: StudyIndex) -> list[TrialRecord]:
        """A study's stored trials, by number."""
        query = (
            "SELECT record FROM trials WHERE key = ? AND split = ? AND number < ? ORDER BY number"
        )
        rows = self._db.execute(query, (study.key, study.split, study.n_trials))
        return [_trial_record(json.loads(text) | {"dataset": study.dataset}) for (text,) in rows]

    def details(self, key: str, record: TrialRecord) -> Mapping[str, Any]:
        """The `Model.details` that were stored with a trial."""
        query = "SELECT details FROM trials WHERE key = ? AND split = ? AND number = ?"
        return json.loads(self._value(query, key, record.split, record.number))

    def forget(self, key: str, split: int, first_number: int) -> None:
        """Delete a study's trials from this number on."""
        query = "DELETE FROM trials WHERE key = ? AND split = ? AND number >= ?"
        with self._db:
            self._db.execute(query, (key, split, first_number))

    def write_run(
        self,
        records: RunRecords,
        studies: Sequence[StudyIndex],
        study_ensembles: Sequence[StudyIndex] = (),
    ) -> None:
        """Make these the folder's run. Its trials and ensembles are found through the indexes."""
        summary = {
            "info": vars(records.info),
            "datasets": [asdict(dataset) for dataset in records.datasets],
            "studies": studies,
            "study_ensembles": study_ensembles,
            "details": records.details,
        }
        arrays = {}
        if found := records.diagnostics:
            summary["diagnostics"] = {
                "algorithm": found.algorithm,
                "importances": found.importances,
                "effects": found.effects,
            }
            arrays = {
                "truth": found.truth,
                "predictions": found.predictions,
                "weights": found.weights,
                "decisions": found.decisions,
            }
        with self._db:
            self._write("meta", "run", to_json(summary))
            self._write("meta", "diagnostics", pack_arrays(compressed(arrays)))

    def read_run(self) -> RunRecords:
        """Read the stored run. A record that cannot be parsed is reported as damage."""
        try:
            return self._read_run()
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, safetensors.SafetensorError) as error:
            raise DamageError(f"a record cannot be read ({error})") from None

    def _read_run(self) -> RunRecords:
        if (summary := self.get("run")) is None:
            raise InputError("The run in this folder ended before its first trial. Run it again.")
        datasets = [DatasetRecord(**fields) for fields in summary["datasets"]]
        datasets = [replace(d, notes=[Note(**note) for note in vars(d)["notes"]]) for d in datasets]
        trials, ensembles = (
            [trial for study in summary.get(part, ()) for trial in self.trials(StudyIndex(*study))]
            for part in ("studies", "study_ensembles")
        )
        diagnostics = None
        if "diagnostics" in summary:
            packed = self._value("SELECT value FROM meta WHERE name = 'diagnostics'")
            arrays = decompressed(safetensors.numpy.load(packed))
            diagnostics = Diagnostics(**{"weights": None} | arrays | summary["diagnostics"])
        info = RunInfo(**summary["info"])
        details = summary["details"]
        return RunRecords(info, datasets, trials, details, diagnostics, self.artifacts, ensembles)


def _trial_record(fields: dict[str, Any]) -> TrialRecord:
    rule = DecisionRule(*fields.get("rule", ()))
    fields["rule"] = rule._replace(class_weights=tuple(rule.class_weights))
    if fields["algorithm"] != ENSEMBLE and "members" not in fields:
        return TrialRecord(**fields)
    fields = fields["params"] | fields  # versions 1 and 2 have only these
    members = [WeightedTrial(*member) for member in fields.get("members", ())]
    return EnsembleRecord(**fields | {"members": members})


@contextmanager
def opened_store(folder: Path, *, read_only: bool = False) -> Iterator[Store]:
    """A folder's store, with SQLite's errors turned into what the user can do about them."""
    try:
        with closing(Store(folder / FILE_NAME, read_only=read_only)) as store:
            yield store
    except (sqlite3.Error, DamageError) as error:
        if is_damage(error):
            raise DamagedRecordsError(folder / FILE_NAME, str(error)) from None
        if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
            raise InputError(f"Another run is using {folder}. Wait for it to end.") from None
        raise InputError(
            f"Cannot use {folder / FILE_NAME}: {error}. If the disk is full, make room and run "
            "the same command again: finished trials are kept."
        ) from None


def is_marked_as_records(path: Path) -> bool:
    """Whether the file's header has our application id, whatever state the rest is in."""
    with path.open("rb") as file:
        return int.from_bytes(file.read(72)[68:]) == _APPLICATION_ID


def require_run(folder: Path) -> None:
    """Raise `InputError`, suggesting the runs beside it, if a folder holds no run."""
    if not (folder / FILE_NAME).is_file():
        runs = [str(path.parent) for path in folder.parent.glob(f"*/{FILE_NAME}")]
        raise unknown_name("run in", folder, runs)


def read_run(folder: Path) -> RunRecords:
    """The records of the latest run in a folder."""
    require_run(folder)
    with opened_store(folder, read_only=True) as store:
        return store.read_run()
