"""Measures in rounds of growing size, until each comparison is settled."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from automl.gate.baseline import Pair
from automl.gate.findings import FALSE_ALARM_RATE, Finding
from automl.gate.judging import BaselineJudge
from automl.gate.laboratory import Costs, Laboratory
from automl.records.types import ENSEMBLE
from automl.running.processes import ProcessExecutor

#: Stopping early takes far more evidence, so the extra looks add next to no false alarms.
_EARLY_P_VALUE = FALSE_ALARM_RATE / 100
#: Errors this close are the same models, up to rounding.
_SAME_ERROR = 1e-4
#: The first round's timed fits. Other models than the recorded ones take other times.
_FITS_OF_SAME_MODELS, _FITS_OF_OTHER_MODELS = 2, 4
_GROWTH_IN_FITS = 3


def judge_quality(
    laboratory: Laboratory, judge: BaselineJudge, say: Callable[[str], None]
) -> tuple[dict[Pair, Finding], set[Pair]]:
    """Each pair's finding, and the pairs that gave their recorded scores again."""
    recorded, reproduced = judge.baseline.pairs, set()
    findings: dict[Pair, Finding] = {}
    wanted = dict.fromkeys(laboratory.settings, 1)
    while wanted:
        say(f"Refitting {len(wanted)} of {len(recorded)} entries{' again' * bool(findings)}.")
        laboratory.refit(wanted)
        measured, wanted = wanted, {}
        for pair in (pair for pair in measured if pair not in laboratory.failures):
            before, after = recorded[pair].scores, laboratory.scores(pair)
            finding = findings[pair] = judge.quality(pair, after)
            error = laboratory.cases[pair.dataset].record.error
            if np.allclose(error(np.array(before[0])), error(np.array(after[0])), _SAME_ERROR, 0):
                reproduced.add(pair)
                findings[pair] = replace(finding, outcome="within margin", low=None, high=None)
            elif len(after) < len(before) and not (len(after) > 1 and _is_settled(finding)):
                wanted[pair] = min(2 * len(after), len(before))
    return {p: f for p, f in findings.items() if p not in laboratory.failures}, reproduced


def _is_settled(finding: Finding) -> bool:
    """Surely a change, or well inside the margin."""
    assert finding.margin is not None and finding.p_value is not None
    assert finding.low is not None and finding.high is not None
    if finding.outcome == "within margin":
        return max(-finding.low, finding.high) < 1.5 * finding.margin
    return finding.p_value < _EARLY_P_VALUE


def _is_suspect(finding: Finding) -> bool:
    assert finding.change is not None and finding.margin is not None
    return finding.outcome != "not comparable" and not (
        -finding.margin / (1 + finding.margin) <= finding.change <= finding.margin / 2
    )


class CostRounds:
    """`other` holds the setup of the environment to interleave with, if there is one."""

    def __init__(
        self,
        laboratory: Laboratory,
        judge: BaselineJudge,
        other: Mapping[str, Any],
        say: Callable[[str], None],
    ) -> None:
        self.laboratory, self.judge, self.other, self.say = laboratory, judge, other, say
        pairs = judge.baseline.pairs
        self.recorded = {
            pair: pairs[pair].cost_rows()
            for pair in laboratory.settings
            if pair.algorithm != ENSEMBLE and pair not in laboratory.failures
        }

    def run(self, reproduced: Collection[Pair]) -> dict[Pair, list[Finding]]:
        first = {
            p: _FITS_OF_SAME_MODELS if p in reproduced else _FITS_OF_OTHER_MODELS
            for p in self.recorded
        }
        findings = self._rounds(self.laboratory.executor, first)
        worse = [pair for pair, found in findings.items() if any(f.status for f in found)]
        if worse:
            self.say(f"Confirming {len(worse)} of them in new processes.")
            with self.laboratory.timers(worse) as executor:
                again = self._rounds(executor, {pair: len(self.recorded[pair]) for pair in worse})
            for pair, found in again.items():
                both = zip(findings[pair], found, strict=True)
                findings[pair] = [new if old.outcome == "worse" else old for old, new in both]
        return findings

    def _rounds(
        self, executor: ProcessExecutor, wanted: Mapping[Pair, int]
    ) -> dict[Pair, list[Finding]]:
        after: Costs = {}
        before: Costs = {} if self.other else self.recorded
        findings: dict[Pair, list[Finding]] = {}
        sides = [(executor, after)]
        with ExitStack() as stack:
            if self.other:
                sides.append(
                    (stack.enter_context(self.laboratory.timers(wanted, **self.other)), before)
                )
            while wanted:
                fits = {
                    pair: min(count, len(self.recorded[pair])) for pair, count in wanted.items()
                }
                self.say(f"Timing {len(fits)} entries{' again' * bool(findings)}.")
                self.laboratory.time(fits, sides)
                wanted = {}
                for pair in (pair for pair in fits if pair not in self.laboratory.failures):
                    found = findings[pair] = self.judge.costs(pair, before[pair], after[pair])
                    if fits[pair] < len(self.recorded[pair]) and any(map(_is_suspect, found)):
                        wanted[pair] = _GROWTH_IN_FITS * fits[pair]
        return findings
