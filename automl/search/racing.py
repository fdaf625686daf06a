"""Successive halving over rows: the settings that lead on a sample are fitted on larger ones.

Every sample is validated on the same rows, so all trials can be compared and ensembled.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from automl._utils.machine import available_memory
from automl.records.types import TrialRecord
from automl.search.budget import PORTFOLIO_ROWS, Assignment, StudyClock, time_limits
from automl.search.trial import Setting

#: The share of the time that goes to the first sample.
FIRST_SAMPLE_SHARE = 0.3
#: The best of this many algorithms meet on a second sample, if they are within this gap.
_N_FINALISTS, _MAX_FINALIST_GAP = 3, 1.25
#: The shares of the time left for one such trial, and for any later one.
_FINALIST_SHARE, _LEADER_SHARE = 0.08, 0.7
_MIN_GROWTH = 2.0
#: More rows also mean more rounds or larger trees, and a cost learnt in the CPU's cache is too low.
_EXTRA_ROW_EXPONENT, _MAX_ROW_EXPONENT = 0.3, 1.2
_MEMORY_SHARE = 0.7
Clock = TypeVar("Clock", bound=StudyClock)


class Race(Generic[Clock]):
    """Chooses which finished trial to fit again on more rows, and on how many.

    Parameters
    ----------
    clocks : sequence of StudyClock
        Those of one table's studies on all rows, after their trials on the first sample.
    slots : int
        The number of trials that run at once, and so share the memory.
    deadline : float
    """

    def __init__(self, clocks: Sequence[Clock], slots: int, deadline: float) -> None:
        self._clocks, self._slots, self._deadline = clocks, slots, deadline
        self._plan = clocks[0].study.plan
        self._promoted = {(c, t.refines) for c in clocks for t in c.study.trials if t.row_share}
        ranked = sorted(clocks, key=lambda clock: clock.study.best_error)[:_N_FINALISTS]
        limit = _MAX_FINALIST_GAP * ranked[0].study.best_error
        self._finalists = [
            (clock, best)
            for clock in ranked
            if (best := clock.study.best) in clock.study.candidates
            and best
            and clock.study.best_error <= limit
            and not clock.study.has_given_up
        ]

    def next_trial(self) -> tuple[Clock, Assignment] | None:
        """The finalists first, and then the best trial that can catch up with the leader's rows."""
        left = self._deadline - time.monotonic()
        ranked = sorted(
            ((c, t) for c in self._clocks if not c.study.has_given_up for t in c.study.candidates),
            key=lambda pair: self._plan.record.error(pair[1].inner_score),
        )
        if not ranked or left <= 0:
            return None
        finalists = self._finalists if len(self._finalists) > 1 else []
        return self._promote(finalists, _FINALIST_SHARE * left, 0, left) or self._promote(
            ranked, _LEADER_SHARE * left, self._share(ranked[0][1]) / _MIN_GROWTH, left
        )

    def _promote(
        self,
        trials: Iterable[tuple[Clock, TrialRecord]],
        seconds: float,
        min_share: float,
        left: float,
    ) -> tuple[Clock, Assignment] | None:
        for clock, trial in trials:
            if (clock, trial.number) in self._promoted or (had := self._share(trial)) == 1:
                continue
            share = self._affordable_share(clock, trial, seconds)
            if share >= max(min_share, min(_MIN_GROWTH * had, 1)):
                self._promoted.add((clock, trial.number))
                if trial.number == 0:  # the defaults, which nothing has suited to the sample
                    had = min(had, PORTFOLIO_ROWS / self._plan.record.n_rows)
                params = clock.study.scaled(trial.params, share / had)
                setting = Setting(params, refines=trial.number, row_share=share)
                return clock, Assignment(time_limits(clock, 2 * seconds, left), setting=setting)
        return None

    def _share(self, trial: TrialRecord) -> float:
        return trial.row_share or self._plan.data.row_share

    def _affordable_share(self, clock: StudyClock, trial: TrialRecord, seconds: float) -> float:
        hints = clock.study.algorithm.hints
        exponent = (hints.cost.row_exponent if hints.cost else 1) + _EXTRA_ROW_EXPONENT
        fitting = max(seconds - max(trial.elapsed_seconds - trial.fit_seconds, 0), 0)
        growth = (fitting / max(trial.fit_seconds, 1e-6)) ** (1 / min(exponent, _MAX_ROW_EXPONENT))
        memory = min(available_memory(), self._plan.max_bytes) * _MEMORY_SHARE / self._slots
        cells = self._plan.cells / self._plan.record.n_outputs
        return float(min(1.0, self._share(trial) * growth, memory / hints.bytes_per_cell / cells))
