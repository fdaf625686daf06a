"""A study: one algorithm's trials on one outer split. Nothing here depends on the clock."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from automl._utils.plain import digest
from automl.contestants import Contestant
from automl.contract.algorithm import Algorithm, Params
from automl.contract.hints import FitCost
from automl.models.decision import DecisionGoal
from automl.records.store import Store, StudyIndex
from automl.records.types import (
    ALL_ROWS,
    ENSEMBLE,
    FAILURES,
    DatasetRecord,
    TrialOutcome,
    TrialRecord,
    WeightedTrial,
    best_trial,
)
from automl.registry import Registry
from automl.search.estimator_trial import job_type
from automl.search.fitting import DEADLINE_SHARE
from automl.search.sampling import (
    HISTORY_LAG,
    TrialSummary,
    history_size,
    pruned_after,
    pruning_thresholds,
)
from automl.search.space import SpaceChanges
from automl.search.trial import Setting, StudyPlace, TrialJob
from automl.splits.folds import SearchData

#: With time to spare, a study still ends after this many trials for each searched parameter.
_TRIALS_PER_PARAMETER = 30
_MAX_TRIALS = 300
#: A study ends when its failures outweigh its other trials by this much. A timeout weighs 2.
_FAILURES_TO_GIVE_UP = 2


class RunMode(Enum):
    """What a search is for."""

    #: A model for one table.
    FIT = "fit"
    #: A leaderboard and a model for one table.
    RUN = "run"
    #: Leaderboards for several tables.
    SUITE = "suite"

    @property
    def has_outer_folds(self) -> bool:
        """Whether algorithms are scored on held-out outer folds."""
        return self is not RunMode.FIT

    @property
    def has_final_model(self) -> bool:
        """Whether a study on all rows gives a model to save."""
        return self is not RunMode.SUITE


class RefitPlan(NamedTuple):
    """Settings to fit as they are, in place of a search."""

    #: By algorithm, the setting of each of its trials.
    settings: Mapping[str, Sequence[Params]]
    #: The ensemble of those trials, if there is one.
    members: Sequence[WeightedTrial] = ()

    @property
    def algorithms(self) -> list[str]:
        """The last is the one whose model is wanted."""
        return [*self.settings, *[ENSEMBLE] * bool(self.members)]


@dataclass(frozen=True, eq=False)
class SearchPlan:
    """What to search on one table, with every choice made."""

    record: DatasetRecord
    data: SearchData
    mode: RunMode
    #: For each study. None leaves it to the time budget.
    trials: int | None
    fit_timeout: float
    #: The measure of its work, from `cost_model.work_cells`.
    cells: int
    seed: int = 0
    #: The user's changes to the search spaces, by algorithm.
    spaces: Mapping[str, SpaceChanges] = field(default_factory=dict)
    max_row_seconds: float | None = None
    retry_failed: bool = False
    #: Whether the user set a time budget.
    is_timed: bool = False
    #: Whether reports will draw the final models' details.
    is_reported: bool = False
    #: The algorithms whose fits have another limit than `fit_timeout`.
    fit_timeouts: Mapping[str, float] = field(default_factory=dict)
    #: A digest of the original columns, which only estimators see.
    frame_fingerprint: str = ""
    #: The algorithm behind each named variant.
    bases: Mapping[str, str] = field(default_factory=dict)
    #: The threads that the user gave each fit. An estimator's result may depend on them.
    threads: int | None = None
    #: What to fit, if nothing is to be searched.
    refit_plan: RefitPlan | None = None
    #: The user's limit on the memory of a process.
    max_bytes: float = math.inf
    _validation_rows: dict[int, list[np.ndarray]] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        """The table's name."""
        return self.record.name

    @property
    def data_key(self) -> str:
        """The key under which the table is shared with the workers."""
        return digest(self.name)

    @property
    def is_adaptive(self) -> bool:
        """Whether a budget may add settings. With trials or a leaderboard, the spaces decide."""
        return not (self.trials or self.refit_plan or self.mode.has_outer_folds)

    @property
    def learners(self) -> list[str]:
        """The algorithms that have studies of their own."""
        return [name for name in self.record.algorithms if name != ENSEMBLE]

    @property
    def splits(self) -> list[int]:
        """In the order to run them. The model comes early, so that a short budget gives one."""
        outer = list(range(len(self.record.split_sizes)))
        return [*outer[:1], *[ALL_ROWS] * self.mode.has_final_model, *outer[1:]]

    def validation_rows(self, split: int) -> list[np.ndarray]:
        """The row numbers of each inner fold of a split."""
        if split not in self._validation_rows:
            self._validation_rows[split] = [valid for _, valid in self.data.inner_pairs(split)]
        return self._validation_rows[split]

    def place(self, split: int, algorithm: str = "") -> StudyPlace:
        """What a job needs to know of one split, with this algorithm's fit timeout."""
        record, timeout = self.record, self.fit_timeouts.get(algorithm, self.fit_timeout)
        return StudyPlace(
            self.name,
            self.data_key,
            record.task,
            split,
            record.metric,
            self.seed,
            timeout,
            DecisionGoal(**record.decision_goal) if record.decision_goal else None,
            self.bases,
        )

    def base(self, name: str) -> str:
        """The name in the registry of an algorithm, or of a variant's algorithm."""
        return self.bases.get(name, name)

    def algorithm(self, name: str, registry: Registry) -> Algorithm:
        """An algorithm, or a variant's algorithm under the variant's name."""
        found = registry.algorithms[self.base(name)]
        return replace(found, name=name) if name in self.bases else found

    def changes(self, algorithm: str) -> SpaceChanges:
        """The user's changes to an algorithm's search space, which may be empty."""
        return self.spaces.get(algorithm) or SpaceChanges()

    def fingerprints(self, algorithm: str, registry: Registry) -> dict[str, Any]:
        """What an algorithm's trials depend on but for code, by the name that the user is told."""
        changes, starts = self.changes(algorithm), repr(self.algorithm(algorithm, registry).starts)
        sees_frame = isinstance(registry.algorithms[self.base(algorithm)], Contestant)
        own = {"the original columns": self.frame_fingerprint, "the threads": self.threads}
        return {
            **self.record.fingerprints,
            **(own if sees_frame else {}),
            "the seed": self.seed,
            "the settings to refit": self.refit_plan
            and digest(self.refit_plan.settings[algorithm]),
            "the decision rule": dict(self.record.decision_goal),
            "the monotone constraints": dict(self.data.objective.monotone) or None,
            "the search space": digest([changes.entries, changes.replace, starts, HISTORY_LAG]),
            **({"the base algorithm": self.base(algorithm)} if algorithm in self.bases else {}),
        }


class Study:
    """The trials of one algorithm on one outer split, added in the order of their numbers.

    Parameters
    ----------
    plan : SearchPlan
    algorithm : Algorithm
    split : int
        The outer split, or `ALL_ROWS`.
    key : str
        The digest under which its trials are stored.
    """

    def __init__(self, plan: SearchPlan, algorithm: Algorithm, split: int, key: str) -> None:
        self.plan, self.algorithm, self.split, self.key = plan, algorithm, split, key
        self.name = algorithm.name
        is_tunable = plan.changes(algorithm.name).is_tunable(algorithm)
        self._fixed = plan.refit_plan.settings[self.name] if plan.refit_plan else ()
        self._max_trials = len(self._fixed) or ((plan.trials or _MAX_TRIALS) if is_tunable else 1)
        self._trials: list[TrialRecord] = []
        self._history: list[TrialSummary] = []
        self._best: TrialRecord | None = None
        self._failure_balance = 0
        self._is_dropped = False

    @property
    def trials(self) -> Sequence[TrialRecord]:
        """Its trials so far. A study that was dropped has none that count."""
        return () if self._is_dropped else self._trials

    @property
    def trials_left(self) -> int:
        """The trials still to add."""
        return 0 if self.has_given_up else max(0, self._max_trials - len(self._trials))

    @property
    def has_given_up(self) -> bool:
        """Whether it was dropped, or has failed too often."""
        return self._is_dropped or self._failure_balance >= _FAILURES_TO_GIVE_UP

    @property
    def is_open(self) -> bool:
        """Whether it still needs trials."""
        return self.trials_left > 0

    @property
    def best(self) -> TrialRecord | None:
        """The best trial, or None if there is none or the study was dropped."""
        return None if self._is_dropped else self._best

    @property
    def best_error(self) -> float:
        """The best trial's inner error, or infinity if there is none."""
        best = self.best
        return self.plan.record.error(best.inner_score) if best and best.fold_scores else np.inf

    @property
    def n_folds(self) -> int:
        """The inner folds that a trial fits. An estimator is fitted once, without them."""
        is_single_fit = isinstance(self.algorithm, Contestant)
        return 0 if is_single_fit else len(self.plan.validation_rows(self.split))

    @property
    def has_failed(self) -> bool:
        """Whether it ran trials and ended without a usable one."""
        return bool(self._trials) and not self.is_open and self.best is None

    @property
    def unrefined_best(self) -> TrialRecord | None:
        """The best trial, unless it refines another, has been refined, or could use more rows."""
        if (best := self.best) is None or best.refines is not None or self.plan.data.row_share < 1:
            return None
        return None if any(trial.refines == best.number for trial in self._trials) else best

    @property
    def candidates(self) -> list[TrialRecord]:
        """The trials that have finished every fold. An estimator has no folds, and so none."""
        finished = (trial for trial in self.trials if trial.status == "ok" and trial.fold_scores)
        return [trial for trial in finished if not self.is_partial(trial)]

    @property
    def portfolio(self) -> Sequence[tuple[Params, FitCost]]:
        """The algorithm's, if a budget may choose and the user has left its space alone."""
        is_free = self.plan.is_adaptive and self.plan.changes(self.name) == SpaceChanges()
        return self.algorithm.hints.portfolio if is_free else ()

    def scaled(self, params: Params, factor: float) -> Params:
        """Suit a setting to `factor` times as many rows. What the user chose stays."""
        scale, changes = self.algorithm.hints.scale, self.plan.changes(self.name)
        if scale is None or changes.replace:
            return params
        wanted = scale({**self.algorithm.defaults, **params}, factor)
        return {**params, **{n: v for n, v in wanted.items() if n not in changes.entries}}

    def extend(self, number: int) -> None:
        """Make room for the trial of this number, although the sampler may be done."""
        self._max_trials = max(self._max_trials, number + 1)

    def is_partial(self, trial: TrialRecord) -> bool:
        """Whether it stopped after some of the folds, to give a late model."""
        return trial.status == "ok" and len(trial.fold_scores) < self.n_folds

    def index(self, *, planned: bool = False) -> StudyIndex:
        """Where the store finds its trials. With `planned`, those still to run count too."""
        count = len(self.trials) + planned * self.trials_left
        return StudyIndex(self.plan.name, self.key, self.split, count)

    def drop(self) -> None:
        """End it, and leave its trials out of the results."""
        self._is_dropped = True

    def can_start(self, number: int) -> bool:
        """Whether the trials that this one learns from have all been added."""
        done = len(self._trials)
        return number < done + self.trials_left and done >= max(history_size(number), number > 0)

    def job(self, number: int, **fields: Any) -> TrialJob:
        """Make a trial's job. If earlier trials are still running, it prunes more cautiously."""
        if self._fixed:
            fields["setting"] = Setting(self._fixed[number])
        return job_type(self.algorithm)(
            self.plan.place(self.split, self.name),
            self.name,
            number,
            self._history[: history_size(number)],
            [] if fields.get("setting") else self._thresholds(number - len(self._trials)),
            self.plan.changes(self.name),
            detailed=self.split == ALL_ROWS and self.plan.is_reported,
            **fields,
        )

    def _thresholds(self, n_running: int) -> list[float]:
        sizes = list(map(len, self.plan.validation_rows(self.split)))
        return [] if self._fixed else pruning_thresholds(self._history, n_running, sizes)

    def pruned(self, outcome: TrialOutcome) -> TrialOutcome:
        """The next trial's outcome as it would be had it started after all earlier ones ended."""
        record = outcome.record
        scores = record.pruning_scores or record.fold_scores
        errors = list(map(self.plan.record.error, scores))
        if not record.is_prunable or not (n_folds := pruned_after(errors, self._thresholds(0))):
            return outcome
        if record.status == "pruned" and n_folds == len(errors):
            return outcome
        kept = ("params", "suggested", "refines", "elapsed_seconds", "cut_short_at", "threads")
        shorter = self.job(record.number).record("pruned", **{n: getattr(record, n) for n in kept})
        scores, seconds = scores[:n_folds], outcome.fold_seconds[:n_folds]
        return TrialOutcome(replace(shorter, fold_scores=scores, fit_seconds=sum(seconds)))

    def add(self, trial: TrialRecord) -> None:
        """Add the trial that has the next number."""
        self._trials.append(trial)
        self._best = best_trial([self._best or trial, trial], self.plan.record)
        errors = [
            self.plan.record.error(score) for score in trial.pruning_scores or trial.fold_scores
        ]
        self._history.append(TrialSummary(trial.status, trial.suggested, errors))
        if self.is_partial(trial):  # later trials could not be compared with it
            self._max_trials = len(self._trials)
        elif not trial.is_sampled or trial.status in ("bad_setting", "unfinished"):
            pass
        elif trial.status in FAILURES:
            self._failure_balance += 2 if trial.status == "timeout" else 1
        else:
            self._failure_balance -= 1
            # A later trial that drew nothing shows that the user fixed every parameter.
            if trial.number and not (self._fixed or (trial.suggested and self.plan.trials)):
                self._max_trials = min(_MAX_TRIALS, _TRIALS_PER_PARAMETER * len(trial.suggested))

    def resume(self, store: Store) -> int:
        """Take up the stored trials, and return how many of them must run again.

        Each trial depends on those before it, so all after one that runs again do too.
        """
        stored = store.trials(self.index(planned=True))
        for number, trial in enumerate(stored):
            if not self.is_open:
                break
            is_damaged = trial.status == "ok" and not store.artifacts.is_intact(trial.predictions)
            if trial.number != number or is_damaged or self._must_run_again(trial):
                store.forget(self.key, self.split, number)
                return len(stored) - number
            self.add(trial)
        return 0

    def _must_run_again(self, trial: TrialRecord) -> bool:
        if trial.status in FAILURES:
            return self.plan.retry_failed
        if self.is_partial(trial):
            return True
        if self.plan.is_timed:
            return False
        if trial.status == "unfinished" or not trial.is_sampled:  # only a budget makes these
            return self.plan.trials is not None
        cut_at, timeout = trial.cut_short_at, self.plan.place(self.split, self.name).fit_timeout
        return cut_at is not None and cut_at < DEADLINE_SHARE * timeout
