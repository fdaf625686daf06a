"""Holds new measurements against a baseline."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from automl.gate.baseline import Baseline, Cost, Pair
from automl.gate.cases import Case
from automl.gate.evidence import Evidence, error_change, ratio_evidence
from automl.gate.findings import Finding, Judge, hardware_change, not_comparable
from automl.gate.margins import Quantity
from automl.records.types import BASELINE
from automl.running import provenance

#: Changes smaller than these never matter, whatever share they are.
_LEAST_FIT_MS, _LEAST_PREDICT_MS, _LEAST_MB = 0.1, 0.02, 8.0


@dataclass(frozen=True)
class BaselineJudge:
    baseline: Baseline
    cases: Mapping[str, Case]
    judge: Judge
    #: Whether the earlier costs were measured now, beside the new ones.
    is_interleaved: bool = False

    @property
    def hardware_note(self) -> str:
        if self.is_interleaved or self.judge.timings == "skip":
            return ""
        return hardware_change(self.baseline.machine, provenance.machine())

    def quality(self, pair: Pair, scores: Sequence[Sequence[float]]) -> Finding:
        record = self.cases[pair.dataset].record
        algorithms = self.baseline.tables[pair.dataset].algorithms
        before = np.array(algorithms[pair.algorithm].scores, float)
        after = np.array(scores[: len(before)])
        constant = algorithms.get(BASELINE)
        constant_error = record.error(np.array(constant.scores, float).mean()) if constant else 0
        estimate = error_change(record.error(before), record.error(after), constant_error)
        evidence = Evidence(float(before[: len(after)].mean()), float(after.mean()), estimate)
        return self.judge.finding(pair, "quality", record.metric, record.n_rows, evidence)

    def costs(self, pair: Pair, before: Sequence[Cost], after: Sequence[Cost]) -> list[Finding]:
        old, new = np.array(before[: len(after)]).T, np.array(after[: len(before)]).T
        drift = 0.0 if self.is_interleaved else math.log(np.median(new[-1] / old[-1]))
        n_rows = self.cases[pair.dataset].record.n_rows

        def finding(quantity: Quantity, unit: str, evidence: Evidence, comparable: bool) -> Finding:
            found = self.judge.finding(pair, quantity, unit, n_rows, evidence)
            return found if comparable else not_comparable(found)

        same_hardware = not self.hardware_note
        system = self.baseline.machine.get("system")
        same_system = same_hardware or system == provenance.machine()["system"]
        fit = ratio_evidence(old[0], new[0], _LEAST_FIT_MS, drift)
        predict = ratio_evidence(old[1], new[1], _LEAST_PREDICT_MS, drift)
        return [
            finding("fit", "ms", fit, same_hardware),
            finding("predict", "ms", predict, same_hardware),
            finding("memory", "MB", ratio_evidence(old[2], new[2], _LEAST_MB), same_system),
        ]
