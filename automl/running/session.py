"""The one orchestrator: a session runs the search of some experiments, and publishes the result."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from automl._utils.machine import available_memory, cpu_budget
from automl._utils.progress import Progress
from automl._utils.text import counted
from automl.contract.extensions import ReportWriter
from automl.execution.executor import Executor, ExecutorLostError, ThreadExecutor
from automl.execution.processes import ProcessExecutor, WorkerSetup
from automl.execution.resources import OwnMemory, divide_cpus
from automl.execution.spawning import is_too_short_to_share
from automl.models.drift import Profile, TrainingSummary, constant_prediction, summarise
from automl.models.folder import FOLDER as MODEL
from automl.models.folder import has_models, mark_outdated, save_models
from automl.models.graph import ModelGraph
from automl.models.intervals import calibration_rows, calibration_seconds
from automl.records.store import Store
from automl.records.types import (
    BASELINE,
    ENSEMBLE,
    Diagnostics,
    RunRecords,
    ScoredRows,
    shipped_trial,
    write_rows,
)
from automl.registry import Registry
from automl.results.results import Results
from automl.running import provenance
from automl.running.experiment import Experiment, default_budget
from automl.running.folder import RunFolder
from automl.running.settings import Settings
from automl.search.budget import part_way_to
from automl.search.cost_model import held_cells
from automl.search.final_model import FinalModels
from automl.search.refitting import can_refit, refitting_share
from automl.search.sampling import HISTORY_LAG
from automl.search.search import Search
from automl.search.study import RunMode

#: What is kept back from a time budget to write the reports and the models, and to exit.
_WRITING_SECONDS, _WRITING_SECONDS_PER_TABLE, _WRITING_SHARE = 0.45, 0.07, 0.005
#: And, where nothing is written, to restore the models.
_RESTORING_SHARE = 0.03
_PROFILED_ROWS = 5_000
_MAX_CALIBRATION_SHARE = 0.05
_IMPORTANCE_SHARE, _MAX_IMPORTANCE_SECONDS = 0.03, 30.0


class Session:
    """One run, for the commands, `automl.run`, `automl.fit` and the automatic estimators alike.

    It owns the deadline, and chooses the executor.

    Parameters
    ----------
    experiments : sequence of Experiment
        One for each table, all in the same `RunMode`.
    settings : Settings
        The run's own settings.
    registry : Registry
    store : Store
        Finished trials are taken from it, and new ones are added.
    progress : Progress
    command : str
        What the user typed, for the records.
    started : float
        When the time budget began, on the clock of `time.monotonic`.
    missing : sequence of str
        Why some tables are left out, for the records.
    own_memory : OwnMemory, optional
        The limit on this process.
    """

    def __init__(
        self,
        experiments: Sequence[Experiment],
        settings: Settings,
        registry: Registry,
        store: Store,
        progress: Progress,
        command: str,
        started: float,
        missing: Sequence[str] = (),
        own_memory: OwnMemory | None = None,
    ) -> None:
        self._missing, self._own_memory = missing, own_memory or OwnMemory(None)
        self._experiments, self._settings, self._registry = experiments, settings, registry
        self._store, self._progress = store, progress
        self._command, self._started, self._mode = command, started, experiments[0].mode
        self._budget = settings.time_budget or default_budget(experiments)
        for line in self._plan():
            progress.say(line)
        self.search = Search(experiments, registry, store, progress)
        self._datasets = [experiment.record for experiment in experiments]
        self._importances: Mapping[str, Any] = {}

    def run(self, scratch: Path | None) -> None:
        """Search, in processes that share files in `scratch` or, with None, on threads."""
        search, budget = self.search, self._budget or math.inf
        explains = self._mode is RunMode.RUN
        explaining = min(_IMPORTANCE_SHARE * budget, _MAX_IMPORTANCE_SECONDS) * explains
        deadline = self._started + budget
        if self._budget:
            writing = _WRITING_SECONDS + _WRITING_SECONDS_PER_TABLE * len(self._experiments)
            deadline -= writing + _WRITING_SHARE * budget if scratch else _RESTORING_SHARE * budget
            if self._mode.has_final_model and (table := self._datasets[0]).task == "regression":
                n_rows = min(table.n_rows, calibration_rows(budget))
                seconds = calibration_seconds(n_rows, len(table.algorithms))
                deadline -= min(seconds, _MAX_CALIBRATION_SHARE * budget)
        with self._executor(scratch, deadline - explaining) as executor:
            executor.own_memory = self._own_memory
            for experiment in self._experiments:
                executor.share(experiment.data_key, experiment.data)
            deadline += search.warm_up(executor, deadline - explaining)  # compiling is not counted
            if self._mode.has_final_model:  # first, as the trials will use up a budget
                FinalModels(search).refit_missing(executor, deadline, verify=True)
            searching = 1 - refitting_share(
                search.studies, budget * cpu_budget(self._settings.jobs)
            )
            search.run(executor, part_way_to(deadline - explaining, searching))
            if self._mode.has_final_model:
                FinalModels(search).refit_missing(executor, deadline)
            if self._budget and can_refit(self._experiments[0]):
                FinalModels(search).refit_on_all_rows(executor, deadline)
            if explains and (chosen := _examined(Results(self.records(), None, self._registry))):
                seconds = min(deadline - time.monotonic(), _MAX_IMPORTANCE_SECONDS)
                sources = self._experiments[0].schema.sources
                self._importances = FinalModels(search).importances(
                    chosen, sources, executor, seconds
                )

    def run_in(
        self,
        folder: RunFolder,
        writers: Mapping[str, ReportWriter],
        references: pd.DataFrame | None,
    ) -> tuple[Results, bool]:
        """Search, then write the records, the models and the reports.

        Returns the results, and whether every algorithm and report writer worked.
        """
        store, say = self._store, self._progress.say
        if store.get("run"):
            say(f"This run's results will replace those in {folder.path}.")
        mark_outdated(folder.path)
        self._datasets = [replace(e.record, rows=self._write_rows(e)) for e in self._experiments]
        # Should the run be killed, `automl report` still finds what had finished.
        store.write_run(self.records(interrupted=True), self.search.indexes(planned=True))
        stopped_by: BaseException | None = None
        try:
            self.run(folder.scratch.resolve())
        except (KeyboardInterrupt, ExecutorLostError) as error:
            stopped_by = error
        finally:
            self._progress.stop()
        has_model = True
        records = self.records(stopped_by is not None)
        results = Results(records, folder.path, self._registry, references)
        results.is_trusted = True
        if self._mode.has_final_model:
            has_model = self._save_models(folder, results)
            # The scores stay as they are, so what `results` has worked out still holds.
            results.records = self._with_details(results)
        store.write_run(results.records, self.search.indexes(), self.search.ensemble_indexes())
        store.delete_unused_files()
        written = folder.write_reports(results, writers)
        outputs = dict.fromkeys(
            name.partition("/")[0] for name in folder.made if name in writers or "/" not in name
        )
        say(f"Wrote to {folder.path}: {', '.join(outputs)}")
        if isinstance(stopped_by, ExecutorLostError):
            raise stopped_by
        if stopped_by:
            say("Interrupted. The same command goes on from here.")
        is_ranked = all(comparison.finished for comparison in results.comparisons.values())
        return results, written and has_model and is_ranked and not self.search.has_failures

    def records(self, interrupted: bool = False) -> RunRecords:
        """The records of what has finished so far."""
        info = provenance.run_info(
            self._command, self._started, self._settings, self._experiments, self._registry
        )
        return RunRecords(
            replace(info, interrupted=interrupted, missing=self._missing),
            self._datasets,
            self.search.trials(),
            artifacts=self._store.artifacts,
            study_ensembles=self.search.study_ensembles(),
        )

    def graphs(self) -> dict[str, ModelGraph]:
        """The final model of each algorithm that has one."""
        return FinalModels(self.search).graphs(calibration_rows(self._budget))

    def summary(self, results: Results) -> TrainingSummary:
        """What the final models remember of their training."""
        [experiment] = self._experiments
        data, table = experiment.data, experiment.record
        scores = {
            row.algorithm: [
                x if math.isfinite(x) else None for x in (row.score, row.ci_low, row.ci_high)
            ]
            for row in results.comparison().scored
        }
        return summarise(
            Profile.sample(data.table, _PROFILED_ROWS),
            experiment.schema,
            constant_prediction(data.y, data.weights, data.n_classes, data.objective),
            metric=table.metric,
            scores=scores,
            weight=table.options.get("weight"),
            group=table.options.get("group")
            or next(iter(table.split_choice.get("groups", ())), None),
        )

    def default_algorithm(self, available: Collection[str], results: Results) -> str:
        """Choose, among the algorithms that have a model, the one that predicts by default."""
        if (refitted := self._datasets[0].refitted) in available:
            return refitted
        if self._mode.has_outer_folds:
            comparison = results.comparison()
            rows = filter(None, [comparison.recommended, *comparison.scored])
            ranked = [row.algorithm for row in rows if row.algorithm in available]
            if self._learners.intersection(ranked):  # otherwise the constant has beaten nothing
                return ranked[0]
        best = FinalModels(self.search).best_trials
        trial = shipped_trial([best[name] for name in available], self._datasets[0])
        return trial.algorithm if trial else next(iter(available))

    @property
    def _learners(self) -> set[str]:
        return set(self._datasets[0].algorithms) - {BASELINE, ENSEMBLE} or {BASELINE}

    def _plan(self) -> Iterator[str]:
        for experiment in self._experiments:
            table, trials = experiment.record, experiment.trials
            folds = counted(table.inner_folds, "inner fold")
            if table.split_sizes:
                repeats = f" (x{table.repeats})" * (table.repeats > 1)
                folds = f"{table.outer_folds} outer{repeats} and {folds}"
            extent = f"{counted(trials, 'trial')} a study" if trials else "timed studies"
            estimators = experiment.settings.estimators
            if estimators and {BASELINE, *estimators}.issuperset(table.algorithms):
                folds = counted(len(table.split_sizes), "outer split")
                folds, extent = folds if table.split_sizes else "all rows", "fitted once"
            extent = "no search" if experiment.refit_plan else extent
            size = f"{counted(table.n_rows, 'row')}, {counted(table.n_features, 'feature')}"
            yield f"{table.name}: {size}, {table.task}, {table.metric}; {folds}, {extent}."
            # In a suite, the line above stands for the notes on the task.
            for note in table.notes:
                if self._mode is not RunMode.SUITE or not note.text.startswith("The task"):
                    yield f"  {'Warning: ' * (note.level == 'warning')}{note.text}"
        if self._budget and not self._settings.time_budget:
            yield (
                f"For data this large the run is limited to {self._budget:.0f} s. "
                "Set --time-budget or --trials to change that."
            )

    def _executor(self, scratch: Path | None, deadline: float) -> Executor:
        settings, registry, artifacts = self._settings, self._registry, self._store.artifacts
        if settings.scheduler is not None:
            from automl.execution.dask import ClusterExecutor

            uses = {(e.base(n), e.record.metric) for e in self._experiments for n in e.learners}
            limit = settings.memory_bytes()
            return ClusterExecutor(settings.scheduler, registry, uses, limit, artifacts, deadline)
        cells = max(held_cells(experiment.data.table) for experiment in self._experiments)
        cpus = 1 if scratch and is_too_short_to_share(self._budget) else cpu_budget(settings.jobs)
        jobs_per_study = settings.folds * (HISTORY_LAG + 1)
        slots, threads = divide_cpus(cpus, len(self.search.studies), cells, jobs_per_study)
        if settings.threads:
            threads = min(settings.threads, cpus)
            slots = min(slots, cpus // threads)
        if scratch is None:
            return ThreadExecutor(registry, slots, threads, artifacts)
        limit = settings.memory_bytes() or available_memory()
        setup = WorkerSetup(registry.files, scratch, threads, limit, artifacts=artifacts.folder)
        return ProcessExecutor(setup, slots)

    def _write_rows(self, experiment: Experiment) -> str:
        data = experiment.data
        is_kept = experiment.is_kept
        numbers = np.arange(len(data.y)) if is_kept is None else np.flatnonzero(is_kept)
        table = ScoredRows(numbers, data.y, data.weights, data.splits.groups, experiment.times)
        splits = {
            split: (np.concatenate(experiment.validation_rows(split)), data.splits.outer(split)[1])
            for split in experiment.splits
        }
        return write_rows(self._store.artifacts, table, splits)

    def _save_models(self, folder: RunFolder, results: Results) -> bool:
        """Only a finished run in which a learner gave a model may replace an earlier model."""
        final, [experiment], say = FinalModels(self.search), self._experiments, self._progress.say
        graphs, interrupted = self.graphs(), results.records.info.interrupted
        kept = " The earlier model is kept." * has_models(folder.path)
        if not self._learners & graphs.keys():
            say(f"No learner finished on all rows, so there is no new model.{kept}")
            return False
        if interrupted and kept:
            say(f"This run did not finish, so it saves no model.{kept}")
            return False
        default, chosen = self.default_algorithm(graphs, results), _examined(results)
        notes = ["This model is from a run that was interrupted."] * interrupted
        folder.reserve(MODEL)
        read = self._store.artifacts.read
        save_models(
            folder.path,
            experiment.schema,
            experiment.target,
            graphs,
            read,
            default,
            notes,
            experiment.frame_schemas,
            self.summary(results),
        )
        if not interrupted:
            final.forget_unneeded()
        why = ""
        if default != chosen and (chosen or default not in experiment.frame_schemas):
            why = f", because {chosen} has none" if chosen else ", by its inner score alone"
        command = f"automl predict {shlex.quote(str(folder.path))} NEW.csv --out scored.csv"
        command += " --trust" * (default in experiment.frame_schemas)
        say(f"The default model is {default}{why}. To use it: {command}")
        return True

    def _with_details(self, results: Results) -> RunRecords:
        """Add what the report draws of the final models, and of one's first repeat."""
        records, [experiment] = results.records, self._experiments
        records = replace(records, details=FinalModels(self.search).details())
        if (chosen := _examined(results)) is None:
            return records
        splits = range(experiment.record.outer_folds if self._mode.has_outer_folds else 0)
        trials = [trial for s in splits if (trial := self.search.best(experiment, s).get(chosen))]
        if not trials:
            return records
        data = experiment.data
        rows = np.concatenate([data.splits.outer(trial.split)[1] for trial in trials])
        parts = [np.asarray(records.test_predictions(trial)) for trial in trials]
        predictions, decisions = np.concatenate(parts), None
        if experiment.record.decision_goal or (
            data.n_classes and chosen in experiment.frame_schemas
        ):
            decisions = np.concatenate([np.asarray(records.test_decisions(t)) for t in trials])
        weights = None if data.weights is None else data.weights[rows]
        diagnostics = Diagnostics(chosen, data.y[rows], predictions, weights, {})
        diagnostics = replace(diagnostics, decisions=decisions, **self._importances)
        return replace(records, diagnostics=diagnostics)


def _examined(results: Results) -> str | None:
    """The algorithm that a report looks into: the recommended one or, without one, the best."""
    recommended = results.comparison().recommended
    return recommended.algorithm if recommended else results.winner()
