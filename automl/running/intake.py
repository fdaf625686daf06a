"""Reads each table of a run, so that every refusal comes before any work."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from automl.contract.dataset import Dataset
from automl.errors import InputError
from automl.registry import Registry
from automl.running.contest import Contest, Goal, make_contest, task_hint
from automl.running.provenance import fingerprints
from automl.running.resources import require_memory
from automl.running.sources import Source
from automl.search.folds import SearchData
from automl.tables.loading import estimated_bytes, load_problem


class Intake(NamedTuple):
    contest: Contest
    data: SearchData


def take_in(source: Source, goal: Goal, registry: Registry) -> Intake:
    try:
        return _take_in(source, goal, registry)
    except InputError as error:
        if goal.delivers:
            raise
        raise InputError(f"{source.name}: {error}") from None


def _take_in(source: Source, goal: Goal, registry: Registry) -> Intake:
    origin, settings = source.origin, source.settings
    given = {name: v for name, v in vars(source.options).items() if v not in (None, (), {})}
    extra: dict[str, Any] = {"options": given}
    if isinstance(origin, Dataset):
        extra |= {"source": origin.name, "credit": origin.credit}
        origin = _load(origin)
    elif isinstance(origin, str):
        extra["source"] = origin
        if Path(origin).is_file():
            require_memory(source.name, estimated_bytes(Path(origin)), settings.memory_bytes())
    problem = load_problem(origin, source.options, task_hint=task_hint(settings, registry))
    table_bytes = 8 * problem.table.n_rows * problem.table.n_columns
    require_memory(source.name, table_bytes, settings.memory_bytes())
    contest, data = make_contest(source.name, problem, settings, goal, registry, **extra)
    record = replace(contest.record, fingerprints=fingerprints(problem, contest, data))
    return Intake(replace(contest, record=record), data)


def _load(dataset: Dataset) -> Any:
    try:
        return dataset.load()
    except Exception as error:
        raise InputError(
            f"The plugin's dataset {dataset.name!r} did not load: {error!r}"
        ) from error
