"""Divides a time budget among studies. What one study leaves goes to the others.

On a leaderboard the algorithms' shares are equal. For one model, they follow each one's priority.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from automl.contract.hints import FitCost
from automl.records.types import TrialRecord
from automl.search.cost_model import stage_seconds, trial_seconds
from automl.search.study import Study
from automl.search.trial import Refinement, Setting, TimeLimits

#: Fits are asked to end this early, so that their workers need not be killed.
_SAFE_SHARE = 0.85
_MIN_USEFUL_SECONDS = 0.01
#: How far a fit that ignores its deadline may overrun before it gives up, and then is killed.
_OVERRUN_FACTOR, _OVERRUN_SECONDS, _KILL_SECONDS = 3.0, 0.3, 3.0
_GRACE_SECONDS = 0.15
#: Priority halves for each 6% of error above the leader's, plus the leader's standard error.
_HALVING_GAP, _MAX_HALVINGS = 0.06, 6
#: Tuning has diminishing returns: a study's priority has halved after this many trials.
_TRIALS_TO_HALVE = 15
#: Tuning adds far less than a portfolio does, so a study's priority falls to this once that ends.
_PRIORITY_AFTER_PORTFOLIO = 0.15
#: Up to this many rows, the defaults and a portfolio's settings are used as they are.
PORTFOLIO_ROWS = 30_000
_MIN_EFFORT, _MAX_EFFORT = 1.8, 4.0
#: A study explores for at least this much of its share before it refines.
_EXPLORING_SHARE = 0.4
#: Every study gets this much of its share before any gets more. Otherwise the overruns of the
#: first tables would add up, and leave the last ones no time.
_FIRST_PASS_SHARE = 0.7

#: For a trial that runs although the budget is spent, because there is no model yet.
FALLBACK_LIMITS = TimeLimits(allowance=0.1, give_up_after=1.0, kill_after=5.0, allows_partial=True)


class Assignment(NamedTuple):
    """What a study's next trial is given. The fields are those of `TrialJob`."""

    limits: TimeLimits = TimeLimits()
    #: Without either, the sampler draws the setting.
    setting: Setting | None = None
    refinement: Refinement | None = None


class StudyClock:
    """A study's timings. They decide when its trials run, and never what they sample.

    Parameters
    ----------
    study : Study
    all_errors : list of float
        The log of measured over estimated time, for the trials of all studies. They share it.

    Attributes
    ----------
    spent : float
        The workers' seconds that the study has used in this run.
    expected : float
        The seconds that a trial of the sampler's is likely to need.
    running : dict of int to float
        By number, the seconds for each of its trials that has started and not ended.
    n_sampled : int
        The number of the sampler's trials so far.
    untried : list of int
        The positions of the portfolio's settings that have not been started.
    """

    def __init__(self, study: Study, all_errors: list[float]) -> None:
        self.study, plan = study, study.plan
        self.spent, self.expected = 0.0, 0.0
        self.running: dict[int, float] = {}
        #: Its share of a budget, next to the studies of other tables.
        self.weight = math.sqrt(plan.cells)
        #: What a trial may spend, beyond its limits, on features that all trials share.
        self.stage_seconds = (
            _OVERRUN_FACTOR * stage_seconds(plan.data.table) * plan.record.inner_folds
        )
        self.can_refine = bool(study.algorithm.refine) and plan.is_adaptive
        tried = {trial.portfolio_entry for trial in study.trials}
        self.untried = [entry for entry in range(len(study.portfolio)) if entry not in tried]
        self.n_sampled = 0
        self._errors: list[float] = []
        self._all_errors = all_errors
        for trial in study.trials:
            self.observe(trial)

    def observe(self, trial: TrialRecord) -> None:
        """Learn from the duration of a trial that the study has added."""
        if self.study.is_partial(trial):
            return
        if trial.is_sampled:
            self.n_sampled += 1
            self.expected += (trial.elapsed_seconds - self.expected) / self.n_sampled
        entry, study = trial.portfolio_entry, self.study
        if trial.status == "ok" and (trial.number == 0 or entry in range(len(study.portfolio))):
            cost = study.algorithm.hints.cost if entry is None else study.portfolio[entry][1]
            if cost and study.plan.is_adaptive:
                error = math.log(max(trial.elapsed_seconds, 1e-6) / self._guess(cost))
                self._errors.append(error)
                self._all_errors.append(error)

    def estimate(self, cost: FitCost | None) -> float:
        """A trial's seconds, corrected by the study's own times and, less, by those of all."""
        overall = sum(self._all_errors) / (len(self._all_errors) + 1)
        return self._guess(cost) * math.exp(fmean([overall, *self._errors]) if cost else 0)

    def _guess(self, cost: FitCost | None) -> float:
        plan = self.study.plan
        return trial_seconds(
            self.study.algorithm, cost, plan.record, plan.cells, plan.data.row_share
        )

    def entries(self) -> Iterator[tuple[int, float]]:
        """The untried settings of the portfolio, which follow the defaults, with their seconds."""
        for entry in self.untried if self.study.trials else ():
            yield entry, self.estimate(self.study.portfolio[entry][1])

    def setting(self, entry: int) -> Setting:
        """A setting of the portfolio, suited to the table's length."""
        plan, (params, _) = self.study.plan, self.study.portfolio[entry]
        factor = plan.record.n_rows * plan.data.row_share / PORTFOLIO_ROWS
        params = self.study.scaled(params, factor) if factor > 1 else params
        return Setting(params, portfolio_entry=entry)

    @property
    def committed(self) -> float:
        """The seconds that it will have used when its running trials end."""
        return self.spent + sum(self.running.values())

    @property
    def needed(self) -> float:
        """The seconds that the sampler's next trial needs. Only `fit` estimates the first."""
        if self.study.trials or self.study.plan.mode.has_outer_folds:
            return self.expected
        return max(self.expected, self.estimate(self.study.algorithm.hints.cost))


def part_way_to(deadline: float, share: float) -> float:
    """The moment at which this share of the time until `deadline` has passed."""
    return min(deadline, (now := time.monotonic()) + share * (deadline - now))


def time_limits(clock: StudyClock, wanted: float, seconds_left: float) -> TimeLimits:
    """The limits of a trial whose fits may share the `wanted` seconds."""
    allowance = min(wanted, _SAFE_SHARE * seconds_left)
    limit = min(_OVERRUN_FACTOR * allowance + _OVERRUN_SECONDS, seconds_left)
    kill_after = min(limit + _KILL_SECONDS + clock.stage_seconds, seconds_left + _GRACE_SECONDS)
    return TimeLimits(allowance, limit, kill_after)


class Shares:
    """What each open study may still spend, at one moment."""

    def __init__(self, clocks: Sequence[StudyClock], slots: int, deadline: float) -> None:
        self.seconds_left = deadline - time.monotonic()
        leader = min((clock.study for clock in clocks), key=lambda study: study.best_error)
        self._has_model = leader.best_error < math.inf
        noise = 0.0
        if leader.best and leader.best_error > 0:
            noise = leader.best.standard_error / leader.best_error
        self._priorities = {
            clock: _priority(clock, leader.best_error, noise)
            for clock in clocks
            if clock.study.is_open
        }
        seconds = slots * self.seconds_left + sum(clock.spent for clock in self._priorities)
        self._seconds_per_priority = seconds / (sum(self._priorities.values()) or 1)
        self._entries = {c: e for c in self._priorities if c.untried and (e := self._entry(c))}

    def _unspent(self, clock: StudyClock) -> float:
        return self._seconds_per_priority * self._priorities[clock] - clock.committed

    def _entry(self, clock: StudyClock) -> tuple[int, float] | None:
        """The portfolio's first setting that fits the study's share, or else the time left."""
        in_time = [e for e in clock.entries() if e[1] < _SAFE_SHARE**2 * self.seconds_left]
        in_share = [e for e in in_time if e[1] / 2 <= self._unspent(clock)]
        return next(iter(in_share or in_time), None)

    def needed(self, clock: StudyClock) -> float:
        """The seconds that the study's next trial needs."""
        return self._entries[clock][1] if clock in self._entries else clock.needed

    def usage(self, clock: StudyClock) -> float:
        """Sorts first the study that has had the least time for its priority."""
        seconds = clock.committed + self.needed(clock) + _MIN_USEFUL_SECONDS
        return seconds / self._priorities[clock]

    def fits_in_time(self, clock: StudyClock) -> bool:
        """Once there is a model, an untried algorithm starts only with time to spare."""
        needed = self.needed(clock) if self._has_model else clock.expected
        return max(needed, _MIN_USEFUL_SECONDS) < self.seconds_left

    def fits_in_share(self, clock: StudyClock) -> bool:
        """Whether the next trial fits the time left, and half of it fits the study's share."""
        return self.fits_in_time(clock) and self.needed(clock) / 2 <= self._unspent(clock)

    def fits_in_first_pass(self, clock: StudyClock) -> bool:
        """Whether the whole of the next trial fits the first part of the study's share."""
        limit = _FIRST_PASS_SHARE * self._seconds_per_priority
        return self.usage(clock) <= limit and self.fits_in_time(clock)

    def next_trial(self, clock: StudyClock) -> Assignment:
        """The default setting may use a whole share. A later trial leaves time for another."""
        study = clock.study
        unspent = self._unspent(clock) / (2 if study.trials else 1)
        if clock in self._entries:
            entry, seconds = self._entries[clock]
            limits = time_limits(clock, max(unspent, 3 * seconds), self.seconds_left)
            return Assignment(limits, clock.setting(entry))
        refinement = self._refinement(clock)
        # Pruned trials lower the mean, and one that is given less than the best took cannot win.
        usual = max(clock.needed, study.best.elapsed_seconds if study.best else 0)
        wanted = math.inf if refinement else max(unspent, 2 * usual, _MIN_USEFUL_SECONDS)
        return Assignment(time_limits(clock, wanted, self.seconds_left), refinement=refinement)

    def _refinement(self, clock: StudyClock) -> Refinement | None:
        """A study explores until its last trial, or until its share has just room to refine."""
        if not (clock.can_refine and (best := clock.study.unrefined_best)):
            return None
        unspent = min(self._unspent(clock), _SAFE_SHARE**2 * self.seconds_left)
        effort = unspent / best.elapsed_seconds
        has_explored = clock.spent >= _EXPLORING_SHARE * (clock.spent + unspent)
        is_urgent = unspent - 2 * clock.expected < _MAX_EFFORT * best.elapsed_seconds
        is_last = clock.study.trials_left - len(clock.running) == 1
        if ((has_explored and is_urgent) or is_last) and effort >= _MIN_EFFORT:
            return Refinement(best.number, best.params, min(effort, _MAX_EFFORT))
        return None


def _priority(clock: StudyClock, best_error: float, relative_standard_error: float) -> float:
    study = clock.study
    if study.plan.mode.has_outer_folds:
        return clock.weight
    priority = study.algorithm.promise / (1 + clock.n_sampled / _TRIALS_TO_HALVE)
    if study.portfolio and not clock.untried:
        priority *= _PRIORITY_AFTER_PORTFOLIO
    if study.best_error == math.inf or study.best_error <= best_error:
        return priority
    gap = math.log(study.best_error / best_error) if best_error > 0 else math.inf
    return priority * 0.5 ** min(gap / (_HALVING_GAP + relative_standard_error), _MAX_HALVINGS)
