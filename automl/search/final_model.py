"""What a search on one table delivers: a model of each algorithm, and their details."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any

from automl.execution.context import Failure
from automl.execution.executor import Executor, Submission
from automl.models.graph import ModelGraph
from automl.models.intervals import MAX_ROWS, Calibrator, Intervals
from automl.records.types import ALL_ROWS, Predictions, TrialOutcome, TrialRecord, shipped_trial
from automl.search.estimator_trial import job_type
from automl.search.importance import ImportanceJob
from automl.search.refitting import Refitter
from automl.search.search import Search
from automl.search.study import Study


class FinalModels:
    """The models of a search's best trials on all rows, as they stand when it is asked."""

    def __init__(self, search: Search) -> None:
        self._search, self._store = search, search.store
        [self._plan] = search.plans
        self._studies = search.groups[self._plan.name, ALL_ROWS]

    @property
    def best_trials(self) -> dict[str, TrialRecord]:
        """By algorithm, the trial whose model it delivers."""
        return self._search.best(self._plan, ALL_ROWS)

    def _needed(self) -> list[tuple[Study, int]]:
        parts = (part for trial in self.best_trials.values() for part in trial.parts)
        return list(dict.fromkeys((self._studies[name], number) for name, number, _ in parts))

    def refit_missing(self, executor: Executor, deadline: float, *, verify: bool = False) -> None:
        """A resumed run may choose a trial whose model an earlier run deleted.

        With `verify`, a model whose files are damaged is fitted again too.
        """

        def is_missing(study: Study, number: int) -> bool:
            model = self._store.model(study.key, number)
            return not model or (
                verify and not all(map(self._store.artifacts.is_intact, model.files))
            )

        def keep(study: Study, number: int, result: TrialOutcome | Failure) -> None:
            if isinstance(result, TrialOutcome) and result.model:
                self._store.add_model(study.key, number, result.model)

        executor.run_all(
            Submission(
                job_type(study.algorithm).refit(
                    self._plan.place(ALL_ROWS, study.name),
                    study.name,
                    study.trials[number].params,
                    study.trials[number].row_share,
                ),
                partial(keep, study, number),
                deadline - time.monotonic(),
            )
            for study, number in self._needed()
            if is_missing(study, number) and deadline > time.monotonic()
        )

    def refit_on_all_rows(self, executor: Executor, deadline: float) -> None:
        """Replace the fold models of the algorithm that will predict: see `Refitter`."""
        if leader := shipped_trial(self.best_trials.values(), self._plan.record):
            refitter = Refitter(leader.parts, self._studies, self._store)
            refitter.run(executor, deadline, self._search.progress)

    def forget_unneeded(self) -> None:
        """Drop the models of all other trials from the store."""
        needed = self._needed()
        for study in self._studies.values():
            self._store.keep_models(study.key, [n for owner, n in needed if owner is study])

    def graphs(self, calibration_rows: int = MAX_ROWS) -> dict[str, ModelGraph]:
        """The model of each algorithm that has one. A regression's gets its intervals here."""
        data = self._plan.data

        @cache
        def calibrator(n_folds: int) -> Calibrator:
            folds = self._plan.validation_rows(ALL_ROWS)[:n_folds]
            return Calibrator(data.table, data.y, data.weights, folds, calibration_rows)

        def intervals(trial: TrialRecord) -> Intervals | None:
            if data.n_classes or not trial.fold_scores:
                return None
            stored = Predictions.read(self._store.artifacts, trial.predictions)
            return calibrator(len(trial.fold_scores)).fit(
                stored.transform.invert(stored.out_of_fold)
            )

        stored = {(s.name, n): self._store.model(s.key, n) for s, n in self._needed()}
        graphs = {}
        for name, trial in self.best_trials.items():
            parts = [(g, w) for owner, number, w in trial.parts if (g := stored[owner, number])]
            if len(parts) == len(trial.parts):
                graphs[name] = ModelGraph.mean_of(
                    parts, intervals=intervals(trial), **trial.graph_fields
                )
        return graphs

    def details(self) -> dict[str, Mapping[str, Any]]:
        """By learner, the `Model.details` of its model's first fold."""
        studies = self._studies.items()
        return {name: self._store.details(s.key, s.best) for name, s in studies if s.best}

    def importances(
        self, algorithm: str, sources: Iterable[str], executor: Executor, seconds: float
    ) -> Mapping[str, Any]:
        """`ImportanceJob`'s result on the first outer split, measured once for each model."""
        studies = self._search.groups[self._plan.name, 0]
        best = self._search.best(self._plan, 0).get(algorithm)
        parts = best.parts if best and best.fold_scores else ()  # an estimator is not fitted again
        name = f"effects {[(studies[owner].key, n, weight) for owner, n, weight in parts]}"

        def keep(result: Mapping[str, Any] | Failure) -> None:
            if result and not isinstance(result, Failure):
                self._store.put(name, result)

        if best and seconds > 0 and self._store.get(name) is None:
            members = [(owner, studies[owner].trials[n].params, w) for owner, n, w in parts]
            temperature = best.graph_fields.get("temperature", 1.0)
            job = ImportanceJob(
                self._plan.place(0), members, list(sources), 0.8 * seconds, temperature, best.rule
            )
            executor.run_all([Submission(job, keep, seconds)])
        return self._store.get(name, {})
