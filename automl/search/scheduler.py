"""Chooses the next job for each idle slot, and stores the finished trials.

Trials of one study may overlap, and a trial's folds may run apart. Neither changes a record: a
trial's draw depends only on trials that must have ended, and trials are pruned and stored in the
order of their numbers.
"""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, islice
from statistics import fmean

from automl._utils.progress import Progress
from automl.execution.context import Failure
from automl.execution.executor import Executor, Submission
from automl.records.store import Store
from automl.records.types import ALL_ROWS, BASELINE, FAILURES, TrialOutcome, best_trial
from automl.search.budget import FALLBACK_LIMITS, Assignment, Shares, StudyClock
from automl.search.racing import Race
from automl.search.running_trial import RunningTrial
from automl.search.study import Study

#: An algorithm is dropped from a table when it fails in this many of its first studies.
_STUDIES_TO_DROP = 2


class _Queue(StudyClock):
    """A study's clock, with the trials that have started and are not yet stored."""

    def __init__(self, study: Study, all_errors: list[float]) -> None:
        super().__init__(study, all_errors)
        self.started: dict[int, RunningTrial] = {}
        #: The number of a trial that failed while it was speculative, and now runs alone.
        self.repeated: int | None = None

    def startable(self) -> Iterator[int]:
        """The numbers of the trials that could start now."""
        for number in count(len(self.study.trials)):
            if not self.study.can_start(number):
                return
            if number not in self.started:
                yield number

    @property
    def is_idle(self) -> bool:
        """Whether the next trial that the study needs is not running."""
        return self.study.is_open and len(self.study.trials) not in self.started

    @property
    def can_start(self) -> bool:
        return next(self.startable(), None) is not None


#: The studies of one outer split, which share a worker's folds and their caches.
_Group = list[_Queue]
_Filter = Callable[[_Queue], bool]


class Scheduler:
    """Runs the trials of some studies on an executor, and stores them."""

    def __init__(
        self, studies: Sequence[Study], store: Store, executor: Executor, progress: Progress
    ) -> None:
        self._store, self._executor, self._progress = store, executor, progress
        errors: list[float] = []
        self._queues = {study: _Queue(study, errors) for study in studies}
        self._race: Race[_Queue] | None = None
        self._deadline = math.inf
        self._siblings: dict[tuple[str, str], list[_Queue]] = defaultdict(list)
        groups: dict[tuple[str, int], _Group] = defaultdict(list)
        # Large tables go first, so that the last jobs are short ones.
        for queue in sorted(self._queues.values(), key=lambda queue: -queue.weight):
            study = queue.study
            groups[study.plan.name, study.split].append(queue)
            self._siblings[study.plan.name, study.name].append(queue)
        self._groups = list(groups.values())
        self._group_of = {queue: group for group in self._groups for queue in group}
        self._slot_groups: dict[int, _Group] = {}
        self._finals = [
            q for s, q in self._queues.items() if s.split == ALL_ROWS and s.name != BASELINE
        ]
        self._tried_fallbacks: set[_Queue] = set()
        #: The running trials whose folds are separate jobs, oldest first.
        self._divided: dict[RunningTrial, _Queue] = {}
        self._n_jobs = 0
        #: At least this many trials can start. Counting them for each job would slow a cluster.
        self._min_startable = 0
        for first, *_ in self._siblings.values():
            self._drop_if_failing(first)

    def run(self, deadline: float, after_job: Callable[[], None] = lambda: None) -> None:
        """Run until every study has ended, or until `deadline` on the clock of `time.monotonic`."""

        def tick() -> None:
            after_job()
            self._progress.update(self._measure)

        self._deadline = deadline
        self._executor.drive(self._next_submission, tick)

    def race(self, deadline: float, after_job: Callable[[], None] = lambda: None) -> None:
        """After `run` on a sample of one table's rows, fit the best settings on more of them."""
        self._race = Race(list(self._queues.values()), self._executor.slots, deadline)
        self.run(deadline, after_job)

    def fail(self, study: Study, failure: Failure) -> None:
        """End a study whose algorithm cannot even start."""
        while study.is_open:
            record = study.job(len(study.trials)).record(**failure.record_fields)
            self._add(self._queues[study], TrialOutcome(record))

    def _next_submission(self, slot: int) -> Submission | None:
        waiting = ((t, q) for t, q in self._divided.items() if t.has_job and q.study.is_open)
        if (found := next(waiting, None) or self._start_trial(slot)) is None:
            return None
        trial, queue = found
        self._slot_groups[slot] = self._group_of[queue]
        self._n_jobs += 1
        return trial.next_submission(partial(self._after_job, queue, trial))

    def _start_trial(self, slot: int) -> tuple[RunningTrial, _Queue] | None:
        if (planned := self._race.next_trial() if self._race else self._plan_trial(slot)) is None:
            return None
        queue, (limits, setting, refinement) = planned
        study = queue.study
        number = next(n for n in count(len(study.trials)) if n not in queue.started)
        study.extend(number)
        may_divide = study.n_folds > 0 and not limits.allows_partial and number != queue.repeated
        is_divided = may_divide and self._lacks_whole_trials()
        trial = RunningTrial(
            study.job(number, limits=limits, setting=setting, refinement=refinement),
            study.plan.record,
            study.n_folds * is_divided,
            is_early=number > len(study.trials),
        )
        queue.started[number] = trial
        self._min_startable -= 1
        queue.running[number] = queue.expected
        if setting and (entry := setting.portfolio_entry) is not None:
            queue.running[number] = dict(queue.entries())[entry]
            queue.untried.remove(entry)
        queue.can_refine &= refinement is None  # until it has ended well
        if is_divided:
            self._divided[trial] = queue
        return trial, queue

    def _lacks_whole_trials(self) -> bool:
        """Whether the idle slots would use up all trials that can start."""
        if (slots := self._executor.slots) == 1:
            return False
        idle = max(1, slots - self._n_jobs)  # a cluster can shrink below its running jobs
        if self._min_startable <= idle:
            numbers = (n for group in self._groups for queue in group for n in queue.startable())
            self._min_startable = len(list(islice(numbers, 2 * idle)))
        return self._min_startable <= idle

    def _plan_trial(self, slot: int) -> tuple[_Queue, Assignment] | None:
        if self._deadline == math.inf:
            filters: list[_Filter] = [lambda q: q.is_idle, lambda q: q.can_start]
            queue = self._choose(slot, filters, _longest_first)
            return (queue, Assignment()) if queue else None
        shares = Shares(list(self._queues.values()), self._executor.slots, self._deadline)
        # Every study's default setting first, then the shares in two passes, then whatever fits.
        filters = [
            lambda q: q.is_idle and not q.study.trials and shares.fits_in_share(q),
            lambda q: q.is_idle and shares.fits_in_first_pass(q),
            lambda q: q.is_idle and shares.fits_in_share(q),
            lambda q: q.can_start and shares.fits_in_share(q),
            lambda q: (
                q.is_idle
                and not q.study.trials
                and q.study.plan.mode.has_outer_folds
                and shares.fits_in_time(q)
            ),
            lambda q: q.can_start and shares.fits_in_time(q),
        ]
        if queue := self._choose(slot, filters, shares.usage):
            assignment = shares.next_trial(queue)
        elif queue := self._choose_fallback():
            assignment = Assignment(FALLBACK_LIMITS)
        else:
            return None
        if self._is_last_model_candidate(queue):
            kill_after = assignment.limits.kill_after + queue.study.plan.fit_timeout
            limits = assignment.limits._replace(kill_after=kill_after, allows_partial=True)
            assignment = assignment._replace(limits=limits)
        return queue, assignment

    def _choose(
        self, slot: int, filters: Sequence[_Filter], order: Callable[[_Queue], float]
    ) -> _Queue | None:
        """By the first filter that a study passes: from the slot's own group, else from one that
        no slot has, else from any.
        """

        def groups() -> Iterator[_Group]:
            yield self._slot_groups.get(slot, [])
            self._groups = [g for g in self._groups if any(queue.study.is_open for queue in g)]
            taken = set(map(id, self._slot_groups.values()))
            yield from sorted(self._groups, key=lambda group: id(group) in taken)

        choices = (
            min(filter(passes, group), key=order, default=None)
            for passes in filters
            for group in groups()
        )
        return next(filter(None, choices), None)

    def _choose_fallback(self) -> _Queue | None:
        """The study to run past the budget if there is no final model, and none is under way."""
        if any(queue.study.best or queue.started for queue in self._finals):
            return None
        queue = max(
            self._fallbacks(), key=lambda q: (not q.spent, q.study.algorithm.promise), default=None
        )
        if queue:
            self._tried_fallbacks.add(queue)
        return queue

    def _fallbacks(self) -> list[_Queue]:
        """The final studies that may run late. In a leaderboard run, only unstarted ones may."""
        ready = (q for q in self._finals if q.study.is_open and q not in self._tried_fallbacks)
        return [q for q in ready if not (q.spent and q.study.plan.mode.has_outer_folds)]

    def _is_last_model_candidate(self, queue: _Queue) -> bool:
        """Whether stopping this study's trial would leave a search for one model with none."""
        if queue.study.plan.mode.has_outer_folds or queue not in self._finals:
            return False
        has_other = any(other.study.best or other.started for other in self._finals)
        return not has_other and all(other is queue for other in self._fallbacks())

    def _after_job(self, queue: _Queue, trial: RunningTrial, seconds: float) -> None:
        self._n_jobs -= 1
        queue.spent += seconds
        if trial.outcome is None:
            return
        self._divided.pop(trial, None)
        study = queue.study
        while study.is_open and (first := queue.started.get(len(study.trials))) and first.outcome:
            del queue.started[first.job.number]
            self._conclude(queue, first, study.pruned(first.outcome))
        if not study.is_open:
            queue.started.clear()
            self._min_startable = 0
        unfinished = (n for n, other in queue.started.items() if other.outcome is None)
        queue.running = {number: queue.running[number] for number in unfinished}

    def _conclude(self, queue: _Queue, trial: RunningTrial, outcome: TrialOutcome) -> None:
        """Store the study's next trial, or leave its number free for another try."""
        record, job = outcome.record, trial.job
        # Run in sequence, it might have been pruned before it failed. Trial 0 is never pruned.
        is_final = (record.status == "timeout" and job.number == 0) or not record.is_prunable
        if record.status in FAILURES and trial.is_speculative and not is_final:
            queue.repeated = job.number
            return
        if record.status != "unfinished":
            queue.can_refine |= job.refinement is not None
        elif job.refinement is None and record.is_prunable:
            self._expect_longer(queue, outcome)
        # An unfinished trial runs again if there is ever time, unless later ones wait for it.
        if record.status != "unfinished" or queue.started:
            self._add(queue, outcome)

    def _expect_longer(self, queue: _Queue, unfinished: TrialOutcome) -> None:
        record, plan = unfinished.record, queue.study.plan
        n_fits = queue.study.n_folds or 1
        needed = record.elapsed_seconds * n_fits / (len(record.fold_scores) or 1)
        for sibling in self._siblings[plan.name, record.algorithm]:
            if sibling is queue or not sibling.study.trials:
                sibling.expected = max(sibling.expected, needed)

    def _add(self, queue: _Queue, outcome: TrialOutcome) -> None:
        record, best = outcome.record, queue.study.best
        # Reports show only a best trial's details, and this one can never be the best.
        if best and best_trial([best, record], queue.study.plan.record) is best:
            outcome = replace(outcome, details={})
        self._store.add(queue.study.key, outcome)
        queue.study.add(outcome.record)
        queue.observe(outcome.record)
        if queue.study.has_failed:
            self._drop_if_failing(queue)

    def _drop_if_failing(self, queue: _Queue) -> None:
        """Drop an algorithm's other studies on a table if its first ones have all failed.

        The same studies decide whatever the timing, so that the result is reproducible.
        """
        study = queue.study
        siblings = [sibling.study for sibling in self._siblings[study.plan.name, study.name]]
        deciding, others = siblings[:_STUDIES_TO_DROP], siblings[_STUDIES_TO_DROP:]
        if study in deciding and all(sibling.has_failed for sibling in deciding):
            for sibling in others:
                sibling.drop()
            cause = deciding[0].trials[0].message
            self._progress.say(f"{study.name} failed on {study.plan.name}: {cause}")

    def _measure(self) -> tuple[int, float | None]:
        """The trials done, and the seconds left at each algorithm's pace so far."""
        paces: dict[str, list[float]] = defaultdict(list)
        for study, queue in self._queues.items():
            if study.trials:
                paces[study.name].append(queue.expected / queue.weight)
        done = sum(len(study.trials) for study in self._queues)
        budget_left = max(0.0, self._deadline - time.monotonic())
        if not paces:
            return done, None if budget_left == math.inf else budget_left
        pace = {algorithm: fmean(values) for algorithm, values in paces.items()}
        usual = fmean(pace.values())
        seconds = sum(
            study.trials_left * (queue.expected or pace.get(study.name, usual) * queue.weight)
            for study, queue in self._queues.items()
        )
        return done, min(budget_left, seconds / self._executor.slots)


def _longest_first(queue: _Queue) -> float:
    """Untried studies lead, so that failures show early; the rest then end together."""
    if not queue.study.trials:
        return -math.inf
    return (len(queue.started) - queue.study.trials_left) * queue.expected
