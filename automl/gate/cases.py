"""A baseline's tables, read again and ready to refit."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from automl.contract.dataset import Dataset
from automl.errors import InputError
from automl.gate.baseline import GatedTable
from automl.gate.replicates import ReplicatedSplits
from automl.records.types import DatasetRecord
from automl.registry import Registry
from automl.running.contest import Contest, Goal
from automl.running.intake import Intake, take_in
from automl.running.settings import Settings
from automl.running.sources import Source
from automl.search.folds import SearchData
from automl.tables.problem import TableOptions
from automl.text import listed


@dataclass(frozen=True, eq=False)
class Case:
    contest: Contest
    data: SearchData

    @classmethod
    def of(cls, intake: Intake) -> Case:
        data = intake.data
        splits = ReplicatedSplits(**vars(data.splits), classes=data.y if data.n_classes else None)
        return cls(intake.contest, replace(data, splits=splits))

    @property
    def record(self) -> DatasetRecord:
        return self.contest.record

    @property
    def n_splits(self) -> int:
        return self.data.splits.n_outer

    def fingerprints(self) -> dict[str, str]:
        """The run's, and one of the folds themselves, which other code could deal differently."""
        folds = hashlib.sha256()
        for numbers in (*self.data.splits.outer_numbers, *self.data.splits.inner_numbers[:-1]):
            folds.update(numbers.tobytes())
        return {**self.record.fingerprints, "the splits": folds.hexdigest()[:32]}


def open_case(name: str, table: GatedTable, folder: Path, alone: bool, registry: Registry) -> Case:
    origin: str | Dataset = table.source
    if table.is_file:
        origin = str(folder / table.source)
        if not Path(origin).exists():
            raise InputError(f"Its file {origin} is missing.")
    elif not table.source.startswith("openml:"):
        origin = registry.datasets.find(table.source)
    try:
        source = Source(name, origin, TableOptions(**table.options), Settings(**table.settings))
    except TypeError as error:
        raise InputError(f"Its options in the baseline are damaged ({error}).") from None
    return Case.of(take_in(source, Goal(scores=True, delivers=alone), registry))


def describe_changes(before: Mapping[str, object], after: Mapping[str, object]) -> str:
    """A sentence naming the fingerprints that differ, or nothing."""
    changed = [name for name, value in after.items() if before.get(name) != value]
    return f"{listed(changed).capitalize()} changed." if changed else ""
