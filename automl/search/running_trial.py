"""A trial from its start to its outcome: one job, or one for each fold and one to join them."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from automl.execution.context import Failure
from automl.execution.executor import Submission
from automl.records.types import DatasetRecord, TrialOutcome
from automl.search.sampling import pruned_after
from automl.search.trial import FoldJob, FoldResult, FoldResults, TrialJob, with_folds

#: Folds that are fitted are worth joining, even a little late.
_MIN_JOINING_SECONDS = 0.3


class RunningTrial:
    """Hands out a trial's jobs, and gathers their results into `outcome`.

    Parameters
    ----------
    job : TrialJob
        The whole trial.
    dataset : DatasetRecord
        Its table.
    n_parts : int
        The number of its folds, if they are to run as separate jobs; otherwise 0.
    is_early : bool
        Whether earlier trials of its study were still running when it started.
    """

    def __init__(self, job: TrialJob, dataset: DatasetRecord, n_parts: int, is_early: bool) -> None:
        self.job, self._dataset, self._given = job, dataset, job
        self.outcome: TrialOutcome | None = None
        #: Whether it may run folds that it would not reach alone, because it is pruned before.
        self.is_speculative = is_early or n_parts > 0
        self._began, self._seconds = time.monotonic(), 0.0
        self._folds: list[FoldResult | None] = [None] * n_parts
        # The setting is drawn once, since a plugin's space need not draw the same twice.
        self._ready: deque[TrialJob | FoldJob] = deque([FoldJob(job, 0, 0) if n_parts else job])

    @property
    def has_job(self) -> bool:
        """Whether the trial is unfinished, and has a job ready to submit."""
        return bool(self._ready) and self.outcome is None

    def next_submission(self, on_finish: Callable[[float], None]) -> Submission:
        """Take its next job. `on_finish` gets that job's seconds, once its result is taken in."""
        job, began = self._ready.popleft(), time.monotonic()
        seconds = self.job.limits.kill_after - (began - self._began)
        if isinstance(job, TrialJob) and job.folds:
            seconds = max(seconds, _MIN_JOINING_SECONDS)

        def finish(result: TrialOutcome | FoldResults | Failure) -> None:
            self._seconds += (elapsed := time.monotonic() - began)
            if self.outcome is None:
                self._take(job, result)
            on_finish(elapsed)

        return Submission(job, finish, seconds)

    def _take(self, job: TrialJob | FoldJob, result: TrialOutcome | FoldResults | Failure) -> None:
        if isinstance(result, TrialOutcome):
            self.outcome = result
        elif isinstance(result, Failure):
            self.outcome = TrialOutcome(
                self._given.record(**result.record_fields, elapsed_seconds=self._seconds)
            )
        elif isinstance(job, FoldJob) and result.folds:
            self._folds[job.start : job.stop] = result.folds
            self._go_on(result.threads)
        else:
            self.job = replace(self.job, setting=result.setting, history=())
            self._ready.extend(FoldJob(self.job, n, n + 1) for n in range(len(self._folds)))

    def _go_on(self, threads: int) -> None:
        """Pruning looks at folds in their order, whatever the order in which they end."""
        done = list(filter(None, takewhile(bool, self._folds)))
        errors = [self._dataset.error(fold.score) for fold in done]
        if n_folds := pruned_after(errors, self.job.thresholds):
            pruned = TrialOutcome(self.job.record("pruned"))
            self.outcome = with_folds(pruned, done[:n_folds], self._seconds, threads)
        elif len(done) == len(self._folds):
            self._ready.append(replace(self.job, folds=done))
        elif time.monotonic() - self._began > self.job.limits.give_up_after:
            unfinished = TrialOutcome(self.job.record("unfinished"))
            self.outcome = with_folds(unfinished, done, self._seconds, threads)
