"""The studies and ensembles of a run: resumed from the store, warmed up, tuned, then ensembled."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple

from automl._utils.plain import digest
from automl._utils.progress import Progress
from automl._utils.text import listed
from automl.execution.context import Failure, WarmUpJob
from automl.execution.executor import Executor, Submission
from automl.records.store import Store, StudyIndex
from automl.records.types import ALL_ROWS, BASELINE, ENSEMBLE, FAILURES, TrialOutcome, TrialRecord
from automl.registry import Registry
from automl.search.budget import part_way_to
from automl.search.ensemble import EnsembleJob
from automl.search.racing import FIRST_SAMPLE_SHARE
from automl.search.scheduler import Scheduler
from automl.search.study import SearchPlan, Study

_MAX_CANDIDATES = 80
#: Time to start a worker and import, however short the budget. Compiling has no limit.
_MIN_WARM_UP_SECONDS = 15.0
#: What one ensemble takes to select, to keep that much of a budget back.
_ENSEMBLE_SECONDS, _ENSEMBLE_SECONDS_PER_ROW, _MAX_ENSEMBLE_SECONDS = 0.02, 1e-5, 0.3
#: Selection uses a sample, but making its folds visits every row.
_FOLD_SECONDS_PER_ROW = 5e-8
#: One study has fewer candidates. And a short budget gives few studies two trials to choose from.
_STUDY_ENSEMBLE_SPEEDUP, _MAX_STUDY_ENSEMBLE_SHARE = 4, 0.04
#: An ensemble may end this late, which the time kept for writing absorbs.
_ENSEMBLE_GRACE_SECONDS = 0.5


class _StoredEnsemble(NamedTuple):
    key: str
    record: TrialRecord

    @property
    def study_index(self) -> StudyIndex:
        return StudyIndex(self.record.dataset, self.key, self.record.split, 1)


class Search:
    """The studies of some tables. Whatever has finished can be read at any moment.

    A `deadline` is on the clock of `time.monotonic`, and is infinite without a time budget.
    """

    def __init__(
        self, plans: Sequence[SearchPlan], registry: Registry, store: Store, progress: Progress
    ) -> None:
        self.plans, self.registry, self.store, self.progress = plans, registry, store, progress
        #: By table and outer split, then by algorithm.
        self.groups: dict[tuple[str, int], dict[str, Study]] = defaultdict(dict)
        self._ensembles: dict[tuple[str, int], _StoredEnsemble] = {}
        self._study_ensembles: list[_StoredEnsemble] = []
        self._n_final_trials = 0
        self._resume()

    @property
    def studies(self) -> list[Study]:
        """The studies of all tables and splits."""
        return [study for group in self.groups.values() for study in group.values()]

    @property
    def has_failures(self) -> bool:
        """Whether a study or an ensemble ended without a model."""
        return any(study.has_failed for study in self.studies) or any(
            ensemble.record.status != "ok"
            for ensemble in (*self._ensembles.values(), *self._study_ensembles)
        )

    def trials(self) -> list[TrialRecord]:
        """Every study's trials, then the ensembles."""
        ensembles = [ensemble.record for ensemble in self._ensembles.values()]
        return [trial for study in self.studies for trial in study.trials] + ensembles

    def best(self, plan: SearchPlan, split: int) -> dict[str, TrialRecord]:
        """By algorithm, the ensemble included: the best trial of a split, if one has finished."""
        found = {name: study.best for name, study in self.groups[plan.name, split].items()}
        if ensemble := self._ensembles.get((plan.name, split)):
            found[ENSEMBLE] = ensemble.record
        return {name: trial for name, trial in found.items() if trial and trial.status == "ok"}

    def indexes(self, *, planned: bool = False) -> list[StudyIndex]:
        """Where the store holds `trials`. With `planned`, also those that are yet to run."""
        return [study.index(planned=planned) for study in self.studies] + [
            ensemble.study_index for ensemble in self._ensembles.values()
        ]

    def study_ensembles(self) -> list[TrialRecord]:
        """The ensembles of single studies, in the order in which they ended."""
        return [ensemble.record for ensemble in self._study_ensembles]

    def ensemble_indexes(self) -> list[StudyIndex]:
        """Where the store holds `study_ensembles`."""
        return [ensemble.study_index for ensemble in self._study_ensembles]

    def _resume(self) -> None:
        again = 0
        for plan in self.plans:
            changed: dict[str, list[str]] = defaultdict(list)
            for name in plan.learners:
                now = plan.fingerprints(name, self.registry)
                if self.store.artifacts.folder:  # trials in memory do not outlive their code
                    now |= self.registry.code_fingerprints(plan.base(name), plan.record.metric)
                earlier = self.store.swap_fingerprints(plan.name, name, now)
                if differing := [what for what in now if now[what] != earlier.get(what)]:
                    changed[listed(differing)].append(name)
                key = digest([plan.name, name, now])
                for split in plan.splits:
                    study = Study(plan, plan.algorithm(name, self.registry), split, key)
                    self.groups[plan.name, split][name] = study
                    again += study.resume(self.store)
            for what, names in changed.items():
                self.progress.say(
                    f"{plan.name}: {what} changed since the last run in this folder, whose "
                    f"trials of {', '.join(names)} are kept but not reused."
                )
        self._is_resumed = bool(reused := len(self.trials()))
        if reused:
            self.progress.say(f"Resuming: {reused:,} finished trials are reused.")
        if again:
            self.progress.say(
                f"{again:,} trials run again: they or an earlier one failed, "
                "were damaged or were cut short by a deadline."
            )

    def warm_up(self, executor: Executor, deadline: float) -> float:
        """Import and compile before the trials. Returns the seconds taken, if anything compiled.

        A plugin's algorithms go in turn, as they share kernels.
        """
        scheduler = Scheduler(self.studies, self.store, executor, Progress())  # `run` reports
        waiting: dict[WarmUpJob, list[Study]] = defaultdict(list)
        for study in self.studies:
            if study.is_open and study.algorithm.warm_up:
                plan = study.plan
                waiting[WarmUpJob(plan.base(study.name), plan.record.task)].append(study)
        jobs = list(waiting)
        warming: set[object] = set()
        used_slots: set[int] = set()

        def finish(studies: list[Study], plugin: object, result: Failure | None) -> None:
            warming.remove(plugin)
            if result and result.status != "unfinished":
                for study in studies:
                    scheduler.fail(study, result)
            elif result:  # not stored, as a longer budget may be enough
                self.progress.say(f"{studies[0].name} did not warm up within the budget.")
                for study in studies:
                    study.drop()

        def next_submission(slot: int) -> Submission | None:
            seconds = max(deadline - time.monotonic(), _MIN_WARM_UP_SECONDS)
            is_cold = slot not in used_slots
            used_slots.add(slot)
            for job in waiting:
                if (plugin := self.registry.algorithms.providers[job.algorithm]) not in warming:
                    warming.add(plugin)
                    return Submission(job, partial(finish, waiting.pop(job), plugin), seconds)
            # A slot with nothing else to do gets ready too, and does not hold up a trial later.
            return Submission(jobs[0], lambda _: None, seconds) if is_cold and jobs else None

        began = time.monotonic()
        executor.drive(next_submission)
        return (time.monotonic() - began) * executor.compiled

    def run(self, executor: Executor, deadline: float) -> None:
        """Run the trials, and then select the ensembles, by `deadline`."""
        places = [
            (plan, split)
            for plan in self.plans
            for split in plan.splits
            if ENSEMBLE in plan.record.algorithms
        ]
        selecting = sum(_ensemble_seconds(plan) for plan, _ in places)
        tuned = [s for s in self.studies if s.split != ALL_ROWS and s.name != BASELINE]
        for_studies = min(
            sum(_ensemble_seconds(study.plan) for study in tuned) / _STUDY_ENSEMBLE_SPEEDUP,
            _MAX_STUDY_ENSEMBLE_SHARE * max(deadline - time.monotonic(), 0) * executor.slots,
        )
        scheduler = Scheduler(self.studies, self.store, executor, self.progress)
        forget = partial(self._forget_outranked_models, deadline < math.inf)
        trials_end = deadline - (selecting + for_studies) / executor.slots
        if self.plans[0].data.row_share < 1 and self.plans[0].is_adaptive:
            scheduler.run(part_way_to(trials_end, FIRST_SAMPLE_SHARE), forget)
            scheduler.race(trials_end, forget)
        else:
            scheduler.run(trials_end, forget)
        ensembles = [(plan, split, ENSEMBLE) for plan, split in places]
        ensembles += [(study.plan, study.split, study.name) for study in tuned]
        submissions = (self._ensemble_submission(*each, deadline) for each in ensembles)
        executor.run_all(filter(None, submissions))

    def _forget_outranked_models(self, is_timed: bool) -> None:
        """Drop the models that are neither a study's best nor candidates for the ensemble.

        Later trials can only push a trial further down, so it can never be chosen.
        """
        plan = self.plans[0]
        studies = self.groups[plan.name, ALL_ROWS].values() if plan.mode.has_final_model else ()
        if (n_trials := sum(len(study.trials) for study in studies)) == self._n_final_trials:
            return
        self._n_final_trials, kept = n_trials, []
        if ENSEMBLE in plan.record.algorithms:
            # Under a budget, a trial whose model an earlier run deleted makes room for the next.
            kept = self._candidates(studies, needs_model=is_timed and self._is_resumed)
        kept += filter(None, (study.best for study in studies))
        for study in studies:
            self.store.keep_models(study.key, {t.number for t in kept if t.algorithm == study.name})

    def _ensemble_submission(
        self, plan: SearchPlan, split: int, name: str, deadline: float
    ) -> Submission | None:
        """For the ensemble of all algorithms' trials, or of one's. None if no job is needed."""
        # A time budget leaves no time to refit the models that an earlier run deleted.
        needs_model = split == ALL_ROWS and deadline < math.inf
        group, is_of_all = self.groups[plan.name, split], name == ENSEMBLE
        candidates = self._candidates(group.values() if is_of_all else [group[name]], needs_model)
        weights: list[float] = []
        if plan.refit_plan:  # a member that failed is left out, and the others make up for it
            stated = {(name, number): weight for name, number, weight in plan.refit_plan.members}
            weights = [stated[trial.algorithm, trial.number] for trial in candidates]
        if len(candidates) < (1 if is_of_all else 2):
            return None
        # Timings stand in the key only where they can change the selection.
        cap = plan.max_row_seconds
        chosen = [
            (group[t.algorithm].key, t.number, t.fold_scores, cap and t.row_seconds)
            for t in candidates
        ]
        key, seconds_left = digest([name, chosen, cap, weights]), deadline - time.monotonic()
        stored = self.store.trials(StudyIndex(plan.name, key, split, 1))
        if stored and self._is_reusable(stored[0], plan):
            self._keep_ensemble(key, stored[0])
        elif seconds_left > -_ENSEMBLE_GRACE_SECONDS / 2 * is_of_all:
            job = EnsembleJob(plan.place(split), candidates, cap or math.inf, name, weights)
            finish = partial(self._add_ensemble, key, job)
            return Submission(job, finish, seconds_left + _ENSEMBLE_GRACE_SECONDS)
        return None

    def _is_reusable(self, ensemble: TrialRecord, plan: SearchPlan) -> bool:
        if ensemble.status in FAILURES:
            return not plan.retry_failed
        return self.store.artifacts.is_intact(ensemble.predictions)

    def _candidates(self, studies: Iterable[Study], needs_model: bool) -> list[TrialRecord]:
        """Finished trials: every algorithm's best, then every second best, and so on.

        An estimator has no out-of-fold predictions to be weighted by, and is never one of them.
        """

        def best_first(study: Study) -> list[TrialRecord]:
            finished = [
                trial
                for trial in study.candidates
                if not needs_model or self.store.model(study.key, trial.number)
            ]
            return sorted(finished, key=lambda trial: study.plan.record.error(trial.inner_score))

        ranks = zip_longest(*map(best_first, studies))
        return list(filter(None, chain.from_iterable(ranks)))[:_MAX_CANDIDATES]

    def _add_ensemble(self, key: str, job: EnsembleJob, result: TrialOutcome | Failure) -> None:
        if isinstance(result, Failure):
            result = TrialOutcome(job.record(**result.record_fields))
        if result.record.status != "unfinished":
            self.store.add(key, result)
            self._keep_ensemble(key, result.record)

    def _keep_ensemble(self, key: str, record: TrialRecord) -> None:
        stored = _StoredEnsemble(key, record)
        if record.algorithm == ENSEMBLE:
            self._ensembles[record.dataset, record.split] = stored
        else:
            self._study_ensembles.append(stored)


def _ensemble_seconds(plan: SearchPlan) -> float:
    seconds = _ENSEMBLE_SECONDS + _ENSEMBLE_SECONDS_PER_ROW * plan.record.n_rows
    return min(seconds, _MAX_ENSEMBLE_SECONDS) + _FOLD_SECONDS_PER_ROW * plan.record.n_rows
