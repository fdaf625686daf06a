"""An experiment: one table, read and split, with every choice about its search made."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from automl._utils.machine import cpu_budget
from automl._utils.progress import Progress
from automl._utils.text import counted, first_of
from automl.contract.algorithm import Algorithm, supported_objective
from automl.contract.extensions import Dataset, Metric
from automl.contract.fold import TASKS
from automl.contract.objective import Objective, check_domain
from automl.errors import InputError, unknown_name
from automl.execution.resources import require_memory
from automl.metrics import DEFAULT_METRICS
from automl.models.decision import DecisionGoal
from automl.records.types import BASELINE, ENSEMBLE, DatasetRecord
from automl.registry import Registry
from automl.running.objectives import constrained, objective_notes, other_losses
from automl.running.provenance import fingerprints, split_fingerprints
from automl.running.settings import Settings
from automl.running.suite import Request, SuiteEntry
from automl.search import cost_model
from automl.search.space import SpaceChanges
from automl.search.study import RunMode, SearchPlan
from automl.splits.choice import SplitChoice, Wording, choose_split
from automl.splits.folds import SearchData, Subsampling
from automl.splits.given import with_given_splits
from automl.splits.splitter import Splits, check_follows_given, make_given_splits, make_splits
from automl.tables.io.opening import estimated_bytes, reading_copies
from automl.tables.io.openml import DownloadError, is_openml
from automl.tables.loading import load_problem
from automl.tables.options import Note
from automl.tables.problem import GivenSplits, Problem
from automl.tables.schema import Schema
from automl.tables.target import Target

_NAMES_LISTED = 10
_SMALL_TABLE_ROWS = 2_500
_MIN_COLUMN_OVERLAP = 0.75


@dataclass(frozen=True, eq=False, kw_only=True)
class Experiment(SearchPlan):
    """A search plan, with what a saved model and the run's records need besides."""

    schema: Schema
    target: Target
    settings: Settings
    #: Each row's time, where the splits use it.
    times: np.ndarray | None
    given_splits: GivenSplits | None
    #: For each row of the source, whether it is in the table.
    is_kept: np.ndarray | None
    #: For each estimator, what gives new rows their original form.
    frame_schemas: Mapping[str, Schema]


def load_experiments(
    request: Request, mode: RunMode, progress: Progress
) -> tuple[list[Experiment], list[str]]:
    """Load all tables before any work. Also returns why some from OpenML are left out."""
    experiments, missing = [], list(request.missing)
    for number, entry in enumerate(request.sources, 1):
        if is_openml(entry.origin):
            progress.say(f"Fetching {entry.name} ({number} of {len(request.sources)}).")
        try:
            experiment = load_experiment(entry, mode, request.registry)
        except InputError as error:
            if not (entry.suite or isinstance(error, DownloadError)):
                raise
            missing.append(str(error))
        else:
            is_shared = mode is RunMode.SUITE
            experiments.append(
                replace(experiment, data=experiment.data.on_disk()) if is_shared else experiment
            )
    if not experiments:
        raise InputError(missing[0])
    for cause in missing:
        progress.say(f"Warning: a table is left out. {cause}")
    return experiments, missing


def load_experiment(entry: SuiteEntry, mode: RunMode, registry: Registry) -> Experiment:
    """Read a table and plan its search."""
    if not mode.has_outer_folds:
        entry = replace(entry, settings=replace(entry.settings, splits=None))
    try:
        may_sample = mode is RunMode.FIT and bool(entry.settings.time_budget)
        problem = read_table(entry, registry, may_sample)
        entry = _with_suite_repeats(entry, problem)
        has_limit = entry.settings.trials or entry.settings.time_budget
        if mode is RunMode.SUITE and isinstance(entry.origin, Dataset) and not has_limit:
            entry = replace(entry, settings=replace(entry.settings, trials=entry.origin.trials))
        choice, problem = settle_split(problem, entry.settings, mode, registry, Wording())
        return resumable_experiment(entry, problem, choice, mode, registry)
    except InputError as error:
        if mode is not RunMode.SUITE:
            raise
        kind = DownloadError if isinstance(error, DownloadError) else InputError
        raise kind(f"{entry.name}: {error}") from None


def _with_suite_repeats(entry: SuiteEntry, problem: Problem) -> SuiteEntry:
    given, rule = problem.given_splits, entry.suite and entry.suite.repeats
    if not (given and rule) or entry.settings.repeats:
        return entry
    repeats = min(rule(problem.table.n_rows), len(given.roles) // given.n_folds)
    return replace(entry, settings=replace(entry.settings, repeats=repeats))


def read_table(entry: SuiteEntry, registry: Registry, may_sample: bool = False) -> Problem:
    """Read a table, whose split is not yet chosen. A search that `may_sample` needs less memory."""
    origin, settings = entry.origin, entry.settings
    if isinstance(dataset := origin, Dataset):
        try:
            origin = dataset.load()
        except Exception as error:
            text = f"The plugin's dataset {dataset.name!r} did not load: {error!r}"
            raise InputError(text) from error
    elif isinstance(origin, str) and Path(origin).exists():
        copies = reading_copies(origin) if may_sample else None
        require_memory(entry.name, estimated_bytes(Path(origin)), settings.memory_bytes(), copies)
    hint, keep_frame = _task_hint(settings, registry), bool(settings.estimators)
    problem = load_problem(origin, entry.options, task_hint=hint, keep_frame=keep_frame)
    table_bytes = 8 * problem.table.n_rows * problem.table.n_columns
    require_memory(entry.name, table_bytes, settings.memory_bytes(), 0 if may_sample else None)
    if settings.splits is not None:
        problem = with_given_splits(problem, settings.splits, settings.seed, origin)
    return problem


def resumable_experiment(
    entry: SuiteEntry, problem: Problem, choice: SplitChoice, mode: RunMode, registry: Registry
) -> Experiment:
    """Plan a search whose record names its table's origin and fingerprints.

    `problem` is the entry's table, with `choice` applied.
    """
    origin = entry.origin
    given = {name: v for name, v in vars(entry.options).items() if v not in (None, (), {})}
    chosen = {name: value for name, value in asdict(choice).items() if value}
    extra: dict[str, Any] = {"options": given, "split_choice": chosen}
    extra |= {"credit": entry.credit, "licence": entry.licence}
    if isinstance(origin, Dataset):
        extra["source"] = origin.name
    elif isinstance(origin, str):
        extra["source"] = origin
    experiment = make_experiment(entry.name, problem, entry.settings, mode, registry)
    extra["fingerprints"] = fingerprints(problem, experiment, entry.settings.folds)
    columns = {*problem.schema.inputs, problem.target.name}
    extra["starts_learnt_here"] = [
        name
        for name in experiment.learners
        if _is_among(origin, columns, experiment.algorithm(name, registry).starts_learnt_on)
    ]
    extra["split_fingerprints"] = split_fingerprints(experiment)
    return replace(experiment, record=replace(experiment.record, **extra), is_reported=True)


def _is_among(origin: object, columns: set[str], tables: Mapping[str, Collection[str]]) -> bool:
    """A plugin's dataset is recognised by its name, and any table by most of its columns."""
    return (isinstance(origin, Dataset) and origin.name in tables) or any(
        len(columns.intersection(known)) > _MIN_COLUMN_OVERLAP * max(len(columns), len(known))
        for known in tables.values()
    )


def settle_split(
    problem: Problem, settings: Settings, mode: RunMode, registry: Registry, wording: Wording
) -> tuple[SplitChoice, Problem]:
    """Probe the table's ids and dates, and give it the groups or times that its folds need."""
    metric = _metric(problem, settings, registry)

    def check(tried: Problem) -> None:
        check_follows_given(tried)
        _splits(tried, settings, mode, metric)

    return choose_split(problem, metric, wording, check)


def _splits(
    problem: Problem,
    settings: Settings,
    mode: RunMode,
    metric: Metric,
    subsampling: Subsampling | None = None,
) -> Splits:
    if problem.given_splits:
        n_splits = _count_given(problem.given_splits, settings)
        return make_given_splits(
            problem,
            n_splits=n_splits,
            inner_folds=settings.folds,
            seed=settings.seed,
            metric=metric,
        )
    is_small = (
        mode.has_final_model and problem.table.n_rows < _SMALL_TABLE_ROWS and problem.times is None
    )
    return make_splits(
        problem,
        outer_folds=(settings.outer_folds or (5 if mode.has_final_model else 3))
        * mode.has_outer_folds,
        inner_folds=cost_model.folds_to_assign(settings.folds, problem.table.n_rows, subsampling),
        repeats=settings.repeats or (3 if is_small else 1),
        seed=settings.seed,
        metric=metric,
    ).first(settings.max_splits)


def _count_given(given: GivenSplits, settings: Settings) -> int:
    """How many of the given splits the settings ask for."""
    repeats = len(given.roles) // given.n_folds
    held = f"The given splits have {counted(repeats, 'repeat')} of {counted(given.n_folds, 'fold')}"
    if settings.outer_folds not in (None, given.n_folds):
        raise InputError(f"{held}, so leave out --outer-folds. --max-splits runs fewer of them.")
    if (settings.repeats or 0) > repeats:
        raise InputError(f"{held}, so --repeats cannot be {settings.repeats}.")
    return min(
        (settings.repeats or repeats) * given.n_folds, settings.max_splits or len(given.roles)
    )


def make_experiment(
    name: str, problem: Problem, settings: Settings, mode: RunMode, registry: Registry
) -> Experiment:
    """Split a problem, and choose its metric, algorithms and number of trials."""
    metric = _metric(problem, settings, registry)
    objective = metric.objective or Objective.default(problem.task)
    objective = constrained(objective, settings.monotone, problem)
    learners = _learners(problem, settings, mode, registry)
    n_rows, n_columns = problem.table.n_rows, problem.table.n_columns
    # An estimator chooses its own loss.
    others = other_losses(objective, [a for a in learners if a.name not in settings.estimators])
    subsampling, notes = None, list(objective_notes(objective, learners, others, problem))
    if settings.time_budget and not mode.has_outer_folds:
        cpu_seconds = settings.time_budget * cpu_budget(settings.jobs)
        can_grow = not (settings.trials or settings.recipe)
        subsampling = cost_model.subsampling(
            problem, settings.folds, cpu_seconds, can_grow=can_grow
        )
    splits = _splits(problem, settings, mode, metric, subsampling)
    if subsampling:
        used = f"{min(subsampling.folds, splits.inner_folds)} of {splits.inner_folds} folds"
        if subsampling.row_share < 1:
            used += f" and{' at first' * can_grow} {subsampling.row_share:.1%} of the training rows"
        notes.append(Note(f"The time budget is short for this table, so trials use {used}."))
    notes += _estimator_notes(problem)
    record = DatasetRecord(
        name=name,
        task=problem.task,
        target=problem.target.name,
        n_rows=n_rows,
        n_features=n_columns,
        metric=metric.name,
        higher_is_better=metric.higher_is_better,
        perfect_score=metric.perfect,
        split_sizes=[list(map(len, splits.outer(split))) for split in range(splits.n_outer)],
        outer_folds=min(splits.outer_folds, splits.n_outer),
        inner_folds=min(splits.inner_folds, subsampling.folds)
        if subsampling
        else splits.inner_folds,
        split_kind=splits.kind,
        has_given_splits=splits.is_given,
        algorithms=_algorithms(learners, objective, settings, mode),
        classes=[str(label) for label in problem.target.classes],
        notes=[*problem.notes, *splits.notes, *notes],
        leaks=list(problem.leaks),
        decision_goal=_decision_goal(settings, metric),
        other_losses=others,
        refitted=settings.recipe.algorithms[-1] if settings.recipe else "",
    )
    trials, cells = settings.trials, cost_model.work_cells(problem)
    if trials is None and settings.time_budget is None:
        trials = cost_model.default_trials(record, cells, in_suite=not mode.has_final_model)
    return Experiment(
        record,
        SearchData.of(problem, splits, objective, subsampling),
        mode,
        trials,
        settings.fit_timeout or cost_model.default_fit_timeout(cells),
        cells,
        settings.seed,
        _all_changes(settings),
        settings.max_row_seconds,
        settings.retry_failed,
        is_timed=settings.time_budget is not None,
        bases=settings.bases,
        refit_plan=settings.recipe,
        schema=problem.schema,
        target=problem.target,
        settings=settings,
        times=problem.times,
        given_splits=problem.given_splits,
        is_kept=problem.source_rows.is_kept if problem.source_rows else None,
        fit_timeouts={
            name: settings.fit_timeout or timeout
            for name, spec in settings.estimators.items()
            if (timeout := spec.default_timeout)
        },
        threads=settings.threads,
        max_bytes=settings.memory_bytes() or math.inf,
        frame_fingerprint=problem.frame.fingerprint() if problem.frame else "",
        frame_schemas=dict.fromkeys(settings.estimators, problem.frame.schema)
        if problem.frame
        else {},
    )


def _estimator_notes(problem: Problem) -> Iterator[Note]:
    if problem.frame is None:
        return
    used = set(problem.schema.inputs)
    if others := [repr(name) for name in problem.frame.schema.inputs if name not in used]:
        names = first_of(others[:_NAMES_LISTED], len(others))
        yield Note(f"Estimators get {names} too. --drop keeps a column from them.")
    if problem.weights is not None:
        yield Note("An estimator whose fit takes no sample_weight is fitted without the weights.")


def default_budget(experiments: Sequence[Experiment]) -> float | None:
    """A time limit for tables so large that even the fewest trials would not end in minutes."""
    # An estimator's own seconds, and the settings to refit, are choices that no default may cut.
    unset = [e for e in experiments if not (e.settings.trials or e.fit_timeouts or e.refit_plan)]
    large = sum(
        cost_model.affordable_trials(e.record, e.cells) < cost_model.MIN_TRIALS for e in unset
    )
    return cost_model.LARGE_TABLE_BUDGET * large or None


def _task_hint(settings: Settings, registry: Registry) -> str | None:
    """The kind of task that a stated metric implies."""
    if settings.cost or settings.min_precision:
        return "classification"
    tasks = set(registry.metrics.find(settings.metric).tasks if settings.metric else TASKS)
    if tasks == {"regression"}:
        return "regression"
    return None if "regression" in tasks else "classification"


def _metric(problem: Problem, settings: Settings, registry: Registry) -> Metric:
    default = DEFAULT_METRICS[problem.task]
    if settings.cost or settings.min_precision:
        if problem.task != "binary":
            option = "cost" if settings.cost else "min_precision"
            raise InputError(f"{option} needs two classes, and this is a {problem.task} task.")
        # Recall at one precision is far noisier, and would reward a rule that falls short of it.
        default = f"cost:{settings.cost}" if settings.cost else "average_precision"
    is_stated = settings.metric and not (settings.metric == "cost" and settings.cost)
    metric = registry.metrics.find(str(settings.metric) if is_stated else default)
    if problem.task not in metric.tasks:
        suited = ", ".join(m.name for m in registry.metrics.values() if problem.task in m.tasks)
        raise InputError(
            f"{metric.name} does not score a {problem.task} task. Use one of {suited}."
        )
    if metric.objective:
        check_domain(metric.objective, problem.y, problem.target.name, f"The metric {metric.name}")
    return metric


def _decision_goal(settings: Settings, metric: Metric) -> dict[str, Any]:
    """Stated costs come before the metric, and a minimum precision holds for either."""
    name = f"cost:{settings.cost}" if settings.cost else metric.name * bool(metric.count_score)
    goal = DecisionGoal(name, settings.min_precision or 0.0)
    return goal._asdict() if any(goal) else {}


def check_names(settings: Settings, registry: Registry) -> None:
    """Refuse a wrong algorithm or parameter before any table is read."""
    for name in settings.variants:
        if name in (*registry.algorithms, ENSEMBLE):
            raise InputError(f"The variant {name!r} has the name of an algorithm. Choose another.")
    for name in settings.algorithms or ():
        if name not in (known := [*registry.algorithms, *settings.variants, ENSEMBLE]):
            if settings.recipe:
                raise InputError(
                    f"The earlier run's model needs {name!r}, which is not built in. Name its "
                    "--estimator or --plugin again."
                )
            raise unknown_name("algorithm", name, known)
    for name, changes in _all_changes(settings).items():
        if (base := settings.bases.get(name, name)) in settings.estimators:
            raise InputError(f"The estimator {base!r} is not tuned, so it takes no space.")
        accepted = registry.algorithms.find(base).parameter_names
        for parameter in [*changes.fixed, *changes.ranges]:
            if accepted and parameter not in accepted:
                raise unknown_name(f"{name} parameter", parameter, accepted)


def _all_changes(settings: Settings) -> dict[str, SpaceChanges]:
    """A variant's lie over its base's, so that the two differ only by what the variant states."""
    spaces, replaced = settings.spaces, settings.replace_spaces
    changes = {n: SpaceChanges(spaces.get(n, {}), n in replaced) for n in (*spaces, *replaced)}
    for name, base in settings.bases.items():
        own = {key: value for key, value in settings.variants[name].items() if key != "base"}
        entries = {**spaces.get(base, {}), **own, **spaces.get(name, {})}
        changes[name] = SpaceChanges(entries, name in replaced or base in replaced)
    return changes


def _learners(
    problem: Problem, settings: Settings, mode: RunMode, registry: Registry
) -> list[Algorithm]:
    """The algorithms that were asked for, and support the task."""
    # Without outer folds an estimator cannot be compared, so by default no algorithm joins it.
    alone = () if mode.has_outer_folds else settings.estimators
    asked = list(settings.algorithms or alone or [ENSEMBLE])
    if asked == [ENSEMBLE]:
        asked = [*registry.algorithms, *settings.variants, ENSEMBLE]
    asked += settings.estimators
    bases = {name: settings.bases.get(name, name) for name in asked if name != ENSEMBLE}
    # A baseline can name a variant whose algorithm is no longer installed.
    found = {name: registry.algorithms.get(base) for name, base in bases.items()}
    able = [replace(a, name=name) for name, a in found.items() if a and problem.task in a.tasks]
    if not able and mode.has_final_model:
        raise InputError(f"None of {', '.join(asked)} supports a {problem.task} task.")
    return able


def _algorithms(
    learners: Sequence[Algorithm], objective: Objective, settings: Settings, mode: RunMode
) -> Sequence[str]:
    able = [each.name for each in learners if supported_objective(each, objective)]
    if learners and not able:
        unable = ", ".join(each.name for each in learners)
        raise InputError(f"None of {unable} can keep monotone constraints.")
    has_candidates = not able or any(name not in settings.estimators for name in able)
    has_ensemble = ENSEMBLE in (settings.algorithms or [ENSEMBLE] * has_candidates)
    names = [*[BASELINE] * mode.has_outer_folds, *able, *[ENSEMBLE] * has_ensemble]
    return list(dict.fromkeys(names))
