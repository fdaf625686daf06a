"""Shares of a time budget: equal for every algorithm, and what one leaves goes to the others."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from automl.running.study import Study

#: Fits are asked to end this early, so that their workers need not be killed.
_SAFE_SHARE = 0.85
_LEAST_USEFUL_SECONDS = 0.01
#: How far a fit that ignores its deadline may overrun before it gives up, and then is killed.
_OVERRUN_FACTOR, _OVERRUN_SECONDS, _KILL_SECONDS = 3.0, 0.3, 3.0
_GRACE_SECONDS = 0.15


class Grant(NamedTuple):
    """See `TrialJob` and `Order`."""

    allowance: float = math.inf
    limit: float = math.inf
    kill_after: float = math.inf


class Shares:
    """What each open study may still spend, at one moment."""

    def __init__(self, studies: Sequence[Study], slots: int, deadline: float) -> None:
        self.seconds_left = deadline - time.monotonic()
        claimants = [study for study in studies if study.is_open]
        seconds = slots * self.seconds_left + sum(study.spent for study in claimants)
        self._level = seconds / (sum(study.weight for study in claimants) or 1)

    def _unspent(self, study: Study) -> float:
        return self._level * study.weight - study.spent

    def fits_in_time(self, study: Study) -> bool:
        return max(study.expected, _LEAST_USEFUL_SECONDS) < self.seconds_left

    def fits_in_share(self, study: Study) -> bool:
        return self.fits_in_time(study) and study.expected / 2 <= self._unspent(study)

    def grant(self, study: Study) -> Grant:
        """The default setting may use a whole share. A later trial leaves time for another."""
        unspent = self._unspent(study) / (2 if study.trials else 1)
        wanted = max(unspent, 2 * study.expected, _LEAST_USEFUL_SECONDS)
        allowance = min(wanted, _SAFE_SHARE * self.seconds_left)
        limit = min(_OVERRUN_FACTOR * allowance + _OVERRUN_SECONDS, self.seconds_left)
        return Grant(
            allowance, limit, min(limit + _KILL_SECONDS, self.seconds_left + _GRACE_SECONDS)
        )
