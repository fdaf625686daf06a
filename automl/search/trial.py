"""One trial: a setting, cross-validated inside one outer split.

A `TrialJob` runs all its folds in one worker. To use more workers, `FoldJob`s run ranges of the
folds, and a `TrialJob` that is given their results only joins them. The record is the same.
"""

from __future__ import annotations

import json
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from automl._utils.plain import derive_seed, plain, to_json
from automl.contract.algorithm import Params
from automl.contract.fold import Fold, Task
from automl.contract.model import Model
from automl.contract.table import Table
from automl.execution.context import Failure, InvalidOutputError, WorkerContext
from automl.models.decision import MOST_PROBABLE, DecisionGoal, DecisionRule
from automl.models.graph import Member, ModelGraph, convert_units
from automl.records.types import ALL_ROWS, Predictions, Status, TrialOutcome, TrialRecord
from automl.search.fitting import Fitter, Scorer, details_in_user_units
from automl.search.sampling import Suggested, TrialSummary, propose, pruned_after, refined
from automl.search.space import SpaceChanges
from automl.splits.folds import FoldFeatures, Truth

#: A space may summarise the data, and the first draw of a process imports the sampler.
_DRAWING_EXTRA_SECONDS = 30.0
#: A fold that takes more than this many times its share has ignored its deadline.
_ANYTIME_OVERRUN = 2.0
#: A slower fit's model may be large, so it is used and freed at once, even if it is later pruned.
_MAX_HELD_FIT_SECONDS = 1.0


@plain
@dataclass(frozen=True)
class StudyPlace:
    """Where a job works, and by which rules."""

    dataset: str
    data_key: str
    task: Task
    split: int
    metric: str
    seed: int
    fit_timeout: float
    decision_goal: DecisionGoal | None = None
    #: The algorithm behind each named variant.
    bases: Mapping[str, str] = field(default_factory=dict)

    def base(self, name: str) -> str:
        """The algorithm that fits, and later restores, the models of this name."""
        return self.bases.get(name, name)

    def scorer(self, worker: WorkerContext) -> Scorer:
        """Make a `Scorer` for the study's metric and decision goal."""
        return Scorer(worker.registry, self.metric, self.decision_goal)

    def fit_seed(self, fold: int) -> int:
        """The same for every trial, so that trials differ by their settings alone."""
        return derive_seed(self.seed, self.split, fold)


@dataclass(frozen=True)
class StudyJob:
    """A job on one outer split of a shared table."""

    place: StudyPlace

    @property
    def data_key(self) -> str:
        """The key of the shared table that the job needs."""
        return self.place.data_key


@plain
class TimeLimits(NamedTuple):
    """What a time budget allows one trial, in seconds."""

    #: What its fits are asked to share.
    allowance: float = math.inf
    #: When it gives up between folds.
    give_up_after: float = math.inf
    #: When its worker is killed.
    kill_after: float = math.inf
    #: Whether, in place of giving up, it gives the model of the folds so far.
    allows_partial: bool = False


@plain
class Setting(NamedTuple):
    """What a trial fits. The fields are those of `TrialRecord`."""

    params: Params
    suggested: Suggested = {}  # noqa: RUF012
    refines: int | None = None
    portfolio_entry: int | None = None
    row_share: float | None = None


@plain
class Refinement(NamedTuple):
    """An earlier trial to fit more thoroughly, with about `effort` times its time."""

    number: int
    params: Params
    effort: float


@plain
@dataclass(frozen=True)
class FoldResult:
    """What one fitted model adds to a trial."""

    score: float = math.nan
    fit_seconds: float = 0.0
    #: Its time to predict the validation rows, and the test rows.
    valid_seconds: float = 0.0
    test_seconds: float = 0.0
    elapsed_seconds: float = 0.0
    cut_short_at: float | None = None
    settled_params: Params = field(default_factory=dict)
    #: On all rows: the stored model and, from the first fold, its details.
    member: Member | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    #: From a `FoldJob`: the artifact that holds its predictions.
    predictions: str = ""


@plain
@dataclass(frozen=True)
class TrialJob(StudyJob):
    """Runs one trial, and returns its `TrialOutcome`."""

    algorithm: str
    number: int
    #: The trials that the sampler sees.
    history: Sequence[TrialSummary] = ()
    #: See `pruning_thresholds`.
    thresholds: Sequence[float] = ()
    changes: SpaceChanges = field(default_factory=SpaceChanges)
    #: A setting to fit as it is, in place of a new suggestion.
    setting: Setting | None = None
    #: A trial to refine in place of a new suggestion, if that is possible.
    refinement: Refinement | None = None
    limits: TimeLimits = field(default_factory=TimeLimits)
    #: Whether a report will draw this trial's `Model.details`.
    detailed: bool = False
    #: The results of all its folds, if `FoldJob`s have fitted them.
    folds: Sequence[FoldResult] = ()

    @classmethod
    def refit(
        cls, place: StudyPlace, algorithm: str, params: Params, row_share: float | None = None
    ) -> TrialJob:
        """Make the job that fits a known setting again, for the final model and for the gate."""
        return cls(place, algorithm, 0, setting=Setting(params, row_share=row_share))

    def record(self, status: Status, **fields: Any) -> TrialRecord:
        """Make this trial's record."""
        place = self.place
        if self.setting:
            fields = _storable(self.setting) | fields
        return TrialRecord(
            place.dataset, self.algorithm, place.split, self.number, status, **fields
        )

    def run(self, worker: WorkerContext) -> TrialOutcome:
        """Cross-validate one setting, reusing the folds that separate jobs have fitted."""
        return _Trial(self, worker).run()

    def run_with_fits(self, worker: WorkerContext) -> tuple[TrialOutcome, list[np.ndarray]]:
        """Also return each model's own predictions for the test rows, in the split's units."""
        outcome = (trial := _Trial(self, worker)).run()
        return outcome, [fit.test for fit in trial.fits if fit.test is not None]


@plain
class FoldResults(NamedTuple):
    """The result of a `FoldJob`."""

    setting: Setting
    folds: Sequence[FoldResult]
    threads: int


@plain
@dataclass(frozen=True)
class FoldJob:
    """Fits the folds from `start` up to `stop` of a trial. With none, it only draws the setting."""

    trial: TrialJob
    start: int
    stop: int

    @property
    def data_key(self) -> str:
        """The key of the shared table that the job needs."""
        return self.trial.data_key

    def run(self, worker: WorkerContext) -> FoldResults:
        """Fit the trial's folds from `start` up to, but not including, `stop`."""
        return _Trial(self.trial, worker).run_folds(range(self.start, self.stop))


class _Fit(NamedTuple):
    """A fold's result, with what stays in the worker. Predictions are in the split's units."""

    result: FoldResult
    model: Model | None
    out_of_fold: np.ndarray
    test: np.ndarray | None = None


class _Trial:
    def __init__(self, job: TrialJob, worker: WorkerContext) -> None:
        self.job, self.place, self.worker = job, job.place, worker
        self.algorithm = worker.warm_algorithm(job.place.base(job.algorithm), job.place.task)
        self.began = time.monotonic() - sum(fold.elapsed_seconds for fold in job.folds)
        self.split = worker.folds(
            job.data_key, job.place.split, job.setting and job.setting.row_share
        )
        self.folds = self.split.for_algorithm(self.algorithm)
        self.scorer = job.place.scorer(worker)
        self.metric = self.scorer.metric
        # Forward in time no inner model has seen the newest rows, so one more fit learns them.
        self.refits = self.split.data.splits.kind == "time"
        self.n_fits = len(self.folds.inner) + self.refits
        #: Those of the inner folds, and then the refit's.
        self.fits: list[_Fit] = []

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.began

    def run(self) -> TrialOutcome:
        try:
            self._choose_setting()
            self.fits = list(map(self._read_fit, self.job.folds))
            status: Status = "ok" if self.fits else self._cross_validate()
            outcome = self._finish() if status == "ok" else TrialOutcome(self.job.record(status))
        except (Exception, SystemExit) as error:
            outcome = TrialOutcome(self.job.record(**Failure.of(error).record_fields))
        results = [fit.result for fit in self.fits]
        return with_folds(outcome, results, self.elapsed, self.worker.threads)

    def run_folds(self, numbers: range) -> FoldResults:
        setting, results = self._choose_setting(), []
        for fold in numbers:
            began = self.elapsed
            fit = self._completed(
                self._fit_fold(fold, self.job.limits.allowance / self.n_fits), fold
            )
            name = self.worker.artifacts.write_arrays({"valid": fit.out_of_fold, "test": fit.test})
            results.append(
                replace(fit.result, predictions=name, elapsed_seconds=self.elapsed - began)
            )
        return FoldResults(setting, results, self.worker.threads)

    def _read_fit(self, result: FoldResult) -> _Fit:
        arrays = self.worker.artifacts.read_arrays(result.predictions)
        return _Fit(result, None, arrays["valid"], arrays.get("test"))

    def _choose_setting(self) -> Setting:
        job, place = self.job, self.place
        if job.setting:
            return job.setting
        train, _ = self._inner(0)
        setting, timeout = None, place.fit_timeout + _DRAWING_EXTRA_SECONDS
        with self.worker.watchdog(f"drawing from {job.algorithm}'s space", timeout):
            if earlier := job.refinement:
                params = refined(self.algorithm, job.changes, earlier.params, earlier.effort, train)
                setting = None if params is None else Setting(params, refines=earlier.number)
            if setting is None:
                seed = derive_seed(place.seed, self.algorithm.name, place.split, job.number)
                setting = Setting(
                    *propose(self.algorithm, job.changes, job.number, job.history, seed, train)
                )
        _storable(setting)
        self.job = replace(job, setting=setting)
        return setting

    def _inner(self, fold: int) -> tuple[Fold, Fold]:
        self._features(fold)
        return self.folds.inner[fold]

    def _features(self, fold: int | None) -> FoldFeatures:
        """They serve all trials, so the time to learn them is not counted as this one's."""
        began = time.monotonic()
        features = self.split.features(fold)
        self.began += time.monotonic() - began
        return features

    def _cross_validate(self) -> Status:
        n_folds, limits = len(self.folds.inner), self.job.limits
        for fold in range(n_folds):
            began, fits_left = self.elapsed, self.n_fits - fold
            seconds = self._seconds_per_fit(fits_left)
            self.fits.append(self._fit_fold(fold, seconds))
            if self.fits[-1].result.fit_seconds > _MAX_HELD_FIT_SECONDS:
                self.fits[-1] = self._completed(self.fits[-1], fold)
            if fold == n_folds - 1:
                break
            errors = [self.metric.error(fit.result.score) for fit in self.fits]
            if pruned_after(errors, self.job.thresholds):
                return "pruned"
            # A fit that ended near its deadline will do so again when it is given less.
            took = self.elapsed - began
            if seconds < took < _ANYTIME_OVERRUN * seconds:
                took += min(0.0, self._seconds_per_fit(fits_left - 1) - seconds)
            if self.elapsed + took * (fits_left - 1) > limits.give_up_after:
                return "ok" if limits.allows_partial else "unfinished"
        return "ok"

    def _seconds_per_fit(self, fits_left: int) -> float:
        """An even share of what is left. A slow first fold does not starve the others."""
        allowance = self.job.limits.allowance
        return max((allowance - self.elapsed) / fits_left, allowance / self.n_fits / 2)

    def _fitter(self) -> Fitter:
        assert self.job.setting
        n_classes, params = self.split.data.n_classes, self.job.setting.params
        return Fitter(self.worker, self.algorithm, params, n_classes, self.place.fit_timeout)

    def _predict(self, model: Model, table: Table) -> tuple[np.ndarray, float]:
        """Predictions in the split's units, and the seconds that they took."""
        fitter = self._fitter()
        predictions = fitter.predict(model, table)
        converted = convert_units(predictions, self.folds.transform, self.split.transform)
        return converted, fitter.predict_seconds

    def _fit_fold(self, fold: int, seconds: float) -> _Fit:
        (train, valid), fitter = self._inner(fold), self._fitter()
        extra = self.algorithm.report_params if self.job.detailed and fold == 0 else None
        model = fitter.fit(train, valid, self.place.fit_seed(fold), seconds, extra)
        predictions, valid_seconds = self._predict(model, valid.table)
        truth = self.split.valid_truths[fold]
        rule = self.scorer.tune(truth, predictions) if self.scorer.uses_rule else MOST_PROBABLE
        score = self._score(truth, predictions, rule)
        result = FoldResult(
            score, fitter.fit_seconds, valid_seconds, cut_short_at=fitter.cut_short_at
        )
        return _Fit(result, model, predictions)

    def _refit(self) -> _Fit:
        fitter, seed = self._fitter(), self.place.fit_seed(len(self.fits))
        settled = self.fits[-1].result.settled_params
        self._features(None)
        model = fitter.fit(self.folds.whole, None, seed, self._seconds_per_fit(1), settled)
        result = FoldResult(fit_seconds=fitter.fit_seconds, cut_short_at=fitter.cut_short_at)
        return self._completed(_Fit(result, model, np.empty(0)), None)

    def _completed(self, fit: _Fit, fold: int | None) -> _Fit:
        """Take from a model what only a finished trial needs. The refit has no `fold`."""
        if (model := fit.model) is None:
            return fit
        fields: dict[str, Any] = {}
        test, name, is_shipped = None, self.algorithm.name, fold is None or not self.refits
        if not is_shipped or self.place.split == ALL_ROWS:
            fields["settled_params"] = model.settled_params()
        if self.place.split != ALL_ROWS and is_shipped:
            test, fields["test_seconds"] = self._predict(model, self._features(fold).test)
        elif self.place.split == ALL_ROWS:
            with self.worker.watchdog(f"saving {name}", self.place.fit_timeout):
                if is_shipped:
                    stage, write = self._features(fold).stage, self.worker.artifacts.write
                    fields["member"] = Member.saved(name, model, write, stage)
                if fold == 0 and self.job.detailed:
                    units = self.folds.transform, self.folds.objective.link
                    fields["details"] = details_in_user_units(model.details(), *units)
        return _Fit(replace(fit.result, **fields), None, fit.out_of_fold, test)

    def _score(self, truth: Truth, predictions: np.ndarray, rule: DecisionRule) -> float:
        score = self.scorer.score(truth, self.split.in_user_units(predictions), rule)
        if not math.isfinite(score):
            raise InvalidOutputError(f"The {self.metric.name} of its predictions is {score}.")
        return score

    def _finish(self) -> TrialOutcome:
        inner = [self._completed(fit, fold) for fold, fit in enumerate(self.fits)]
        self.fits = list(inner)
        if self.refits:
            self.fits.append(self._refit())
        shipped = self.fits[-1:] if self.refits else inner
        out_of_fold = np.concatenate([fit.out_of_fold for fit in inner], dtype=np.float32)
        valid_seconds = sum(fit.result.valid_seconds for fit in inner)
        record = self.job.record("ok", row_seconds=valid_seconds / len(out_of_fold) * len(shipped))
        truths = self.split.valid_truths[: len(inner)]
        record = replace(record, rule=self.scorer.tune(Truth.joined(truths), out_of_fold))
        if self.scorer.uses_rule:
            record = replace(record, fold_scores=self.scorer.fold_scores(truths, out_of_fold))
        test, model, transform = None, None, self.split.transform
        if self.place.split == ALL_ROWS:
            own = None if self.folds.transform == transform else self.folds.transform
            stored = filter(None, (fit.result.member for fit in shipped))
            members = [each._replace(weight=1 / len(shipped), transform=own) for each in stored]
            model = ModelGraph(members, transform, record.params)
            settled = _mean_params([fit.result.settled_params for fit in inner])
            record = replace(record, settled_params=json.loads(to_json(settled)))
        else:
            test = np.divide(sum(fit.test for fit in shipped if fit.test is not None), len(shipped))
            record = replace(
                record,
                outer_score=self._score(self.split.test_truth, test, record.rule),
                predict_seconds=sum(fit.result.test_seconds for fit in shipped),
            )
        name = Predictions(out_of_fold, test, transform).write(self.worker.artifacts)
        return TrialOutcome(replace(record, predictions=name), model, inner[0].result.details)


def with_folds(
    outcome: TrialOutcome, results: Sequence[FoldResult], elapsed: float, threads: int
) -> TrialOutcome:
    """Add the scores and times of the models that a trial has fitted to its outcome."""
    cuts = [result.cut_short_at for result in results if result.cut_short_at is not None]
    seconds = [result.fit_seconds for result in results]
    scores = [result.score for result in results if not math.isnan(result.score)]
    cross_fitted = outcome.record.fold_scores
    record = replace(
        outcome.record,
        fold_scores=cross_fitted or scores,
        pruning_scores=scores if cross_fitted else [],
        fit_seconds=sum(seconds),
        cut_short_at=cuts[-1] if cuts else None,
        elapsed_seconds=elapsed,
        threads=threads,
    )
    return replace(outcome, record=record, fold_seconds=seconds)


def _mean_params(folds: Sequence[Params]) -> Params:
    """The mean of each number, which stays whole if it was. Other values are the last fold's."""
    means = dict(folds[-1])
    for name in means:
        values = [fold.get(name, means[name]) for fold in folds]
        if all(isinstance(v, Real) and not isinstance(v, bool) for v in values):
            is_whole = all(isinstance(value, Integral) for value in values)
            means[name] = round(fmean(values)) if is_whole else fmean(values)
    return means


def _storable(setting: Setting) -> dict[str, Any]:
    """Only what JSON holds can be stored, and so be fitted again. Anything else is an error."""
    return json.loads(to_json(setting._asdict() | {"params": dict(setting.params)}))
