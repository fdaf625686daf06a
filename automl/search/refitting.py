"""The end of a time budget for one model: its members are fitted again on all rows.

Each fit uses what the folds settled, such as the number of rounds, and a seed of its own.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from automl._utils.plain import plain
from automl._utils.progress import Progress
from automl.contract.algorithm import Params
from automl.execution.context import Failure, WorkerContext
from automl.execution.executor import Executor, Submission
from automl.models.decision import MOST_PROBABLE
from automl.models.graph import Member, ModelGraph, convert_units
from automl.records.store import Store
from automl.records.types import ALL_ROWS, FAILURES, TrialRecord, WeightedTrial
from automl.search.cost_model import fit_seconds, trial_seconds
from automl.search.fitting import Fitter
from automl.search.study import SearchPlan, Study
from automl.search.trial import StudyJob

#: The ensemble gets about this many fits, which its members share by weight.
_N_FITS, _MAX_FITS_PER_MEMBER = 24, 8
#: One fit is noisier than a mean of folds. If it would weigh more than this, the folds stay too.
_MAX_WEIGHT_ALONE = 1 / 6
#: Second and later seeds are added only while the model predicts a cell in this time.
_MAX_SECONDS_PER_CELL, _MIN_COLUMNS = 1.2e-6, 20
#: On rows that it has learnt, a sound fit is no worse than this beside one that has not seen them.
_MAX_ERROR_RATIO = 1.05
_TIME_MARGIN, _SAFE_SHARE, _GRACE_SECONDS = 1.25, 0.95, 0.15
#: What refitting one fold's trials takes, as a share of the time that they took.
_TIME_FOR_ONE_FOLD = 0.65
_MIN_FITS_TO_REFIT = 8


def can_refit(plan: SearchPlan) -> bool:
    """Time-ordered trials do their own refit, and a sample grows instead."""
    is_whole = plan.data.splits.kind != "time" and plan.data.row_share == 1
    return is_whole and not plan.mode.has_outer_folds


def refitting_share(studies: Sequence[Study], cpu_seconds: float) -> float:
    """The share of a budget to keep for refitting. None, if the first trials could use it all."""
    if not (studies and can_refit(plan := studies[0].plan)):
        return 0.0
    quickest = min(
        trial_seconds(s.algorithm, s.algorithm.hints.cost, plan.record, plan.cells, 1)
        for s in studies
    )
    is_short = cpu_seconds < _MIN_FITS_TO_REFIT * max(fit_seconds(plan.cells), quickest)
    # A plan with an estimator has a frame, and an estimator is given all rows and all the time.
    if is_short or plan.frame_fingerprint:
        return 0.0
    ratio = _TIME_FOR_ONE_FOLD / math.sqrt(plan.record.inner_folds)
    return ratio / (1 + ratio)


@plain
@dataclass(frozen=True)
class AllRowsJob(StudyJob):
    """Fits a setting on all rows. Returns the `Member`, or None if it fails its check."""

    algorithm: str
    params: Params
    seed: int
    seconds: float
    #: The highest error that it may have on the first fold's validation rows.
    max_error: float

    def run(self, worker: WorkerContext) -> Member | None:
        """Fit, check and store one model."""
        place, began = self.place, time.monotonic()
        algorithm = worker.warm_algorithm(place.base(self.algorithm), place.task)
        split, scorer = worker.folds(place.data_key, place.split), place.scorer(worker)
        folds = split.for_algorithm(algorithm)
        whole, truth = folds.whole, split.valid_truths[0]
        fitter = Fitter(worker, algorithm, self.params, split.data.n_classes, place.fit_timeout)
        model = fitter.fit(whole, None, self.seed, self.seconds - (time.monotonic() - began))
        predictions = fitter.predict(model, whole.table.take(split.pairs[0][1]))
        predictions = convert_units(predictions, folds.transform, split.transform)
        rule = scorer.tune(truth, predictions) if scorer.uses_rule else MOST_PROBABLE
        score = scorer.score(truth, split.in_user_units(predictions), rule)
        if not scorer.metric.error(score) <= self.max_error:
            return None
        with worker.watchdog(f"saving {algorithm.name}", place.fit_timeout):
            stage = split.features(None).stage
            return Member.saved(algorithm.name, model, worker.artifacts.write, stage)


@dataclass(eq=False)
class _Part:
    """A trial of the final model, and its fits on all rows."""

    study: Study
    trial: TrialRecord
    weight: float
    folds: ModelGraph
    n_started: int = 0
    is_done: bool = False
    members: list[Member] = field(default_factory=list)
    failure: Failure | None = None

    def __post_init__(self) -> None:
        plan, n_folds = self.study.plan, len(self.trial.fold_scores)
        self.growth = 1 / (1 - len(plan.validation_rows(ALL_ROWS)[0]) / plan.record.n_rows)
        self.seconds = self.trial.elapsed_seconds / n_folds * self.growth
        self.row_seconds = self.trial.row_seconds / n_folds
        self.wanted = min(math.ceil(self.weight * _N_FITS), _MAX_FITS_PER_MEMBER)

    def graph(self) -> ModelGraph:
        n_fits, transform = len(self.members), self.folds.members[0].transform
        members = [m._replace(weight=1 / n_fits, transform=transform) for m in self.members]
        refits = replace(self.folds, members=members)
        is_uncapped = self.study.plan.max_row_seconds is None
        if self.weight / n_fits > _MAX_WEIGHT_ALONE and is_uncapped and not self.is_done:
            return ModelGraph.mean_of([(refits, 0.5), (self.folds, 0.5)])
        return refits


class Refitter:
    """Replaces the stored models of some trials with fits on all rows, as far as time allows.

    Parameters
    ----------
    parts : sequence of WeightedTrial
        The trials of the final model.
    studies : mapping of str to Study
        The studies on all rows, by algorithm.
    store : Store
    """

    def __init__(
        self, parts: Sequence[WeightedTrial], studies: Mapping[str, Study], store: Store
    ) -> None:
        self._store, self._deadline = store, math.inf
        self._parts = [
            _Part(studies[name], trial, weight, graph)
            for name, number, weight in parts
            if (trial := studies[name].trials[number]).fold_scores
            and (graph := store.model(studies[name].key, number))
        ]

    def run(self, executor: Executor, deadline: float, progress: Progress) -> None:
        """Fit until every member has its seeds, or until `deadline`."""
        self._deadline = deadline
        executor.drive(self._next_submission)
        for part in self._parts:
            if part.members:
                self._store.add_model(part.study.key, part.trial.number, part.graph())
            elif part.failure and part.failure.status in FAILURES:
                progress.say(
                    f"{part.study.name} keeps its folds' models, as its fit on all rows failed: "
                    f"{part.failure.message}"
                )

    def _next_submission(self, slot: int) -> Submission | None:
        left = self._deadline - time.monotonic()
        ready = [part for part in self._parts if self._can_start(part, left)]
        if not ready:
            return None
        part = max(
            ready, key=lambda p: p.weight / (p.n_started + 1) ** 2 / (p.seconds + 1e-3) ** 0.5
        )
        study, trial = part.study, part.trial
        place = study.plan.place(ALL_ROWS, study.name)
        error = study.plan.record.error((trial.pruning_scores or trial.fold_scores)[0])
        job = AllRowsJob(
            place,
            study.name,
            study.scaled({**trial.params, **trial.settled_params}, part.growth),
            place.fit_seed(len(trial.fold_scores) + part.n_started),
            _SAFE_SHARE * left,
            _MAX_ERROR_RATIO * error,
        )
        part.n_started += 1
        return Submission(job, partial(self._add, part), left + _GRACE_SECONDS)

    def _can_start(self, part: _Part, left: float) -> bool:
        if part.is_done or part.n_started >= part.wanted or _TIME_MARGIN * part.seconds > left:
            return False
        plan = part.study.plan
        if plan.max_row_seconds is not None:  # the ensemble has paid for a model of each fold
            return part.n_started < len(part.trial.fold_scores)
        planned = sum(each.row_seconds * max(each.n_started, 1) for each in self._parts)
        limit = _MAX_SECONDS_PER_CELL * max(plan.record.n_features, _MIN_COLUMNS)
        return not part.n_started or planned + part.row_seconds <= limit

    @staticmethod
    def _add(part: _Part, result: Member | Failure | None) -> None:
        if not isinstance(result, Member):
            part.wanted, part.failure = 0, result
        elif result in part.members:  # the seed changes nothing
            part.is_done = True
        else:
            part.members.append(result)
