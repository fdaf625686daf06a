"""Tests new measurements against a baseline, and measures again whatever seems to have changed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np

from automl.execution.processes import ProcessExecutor
from automl.gate.baseline import Baseline, Cost
from automl.gate.cases import Case
from automl.gate.decision import (
    FALSE_ALARM_RATE,
    Finding,
    GatePolicy,
    Pair,
    Quantity,
    hardware_change,
    not_comparable,
)
from automl.gate.measurer import Costs, Measurer, on_other_side
from automl.records.types import BASELINE, ENSEMBLE
from automl.running import provenance
from automl.statistics.changes import (
    BaselineVariance,
    Evidence,
    error_evidence,
    error_scale,
    log_costs,
    ratio_evidence,
    total_evidence,
)
from automl.statistics.paired import Estimate

#: Changes smaller than these never matter, however large they are in relative terms.
_MIN_FIT_MS, _MIN_PREDICT_MS, _MIN_MB = 0.1, 0.02, 8.0
#: The minimum standard deviation assumed for a time's or a size's logarithm.
_MIN_COST_DEVIATION = 0.05
_NOTES = ("", "single fits")
#: Replicates are added until the margin is this many standard errors of a change.
_STANDARD_ERRORS_PER_MARGIN = 4.0
_MIN_RESOLVED_MARGIN = 0.005
#: With fewer degrees of freedom in the noise, the t-test needs several times as large a change.
_MIN_FREEDOM = 20


@dataclass(frozen=True)
class ChangeDetector:
    """Tests a pair's new scores and costs against the baseline's."""

    baseline: Baseline
    cases: Mapping[str, Case]
    rule: GatePolicy
    #: The algorithms that come with automl, whose code and defaults a user does not edit.
    built_in: Collection[str] = ()
    #: Whether the earlier costs were measured now, beside the new ones.
    is_interleaved: bool = False

    @property
    def hardware_note(self) -> str:
        if self.is_interleaved or self.rule.timings == "skip":
            return ""
        return hardware_change(self.baseline.machine, provenance.machine())

    def quality(self, pair: Pair, before: np.ndarray, after: np.ndarray) -> Finding:
        """Scores are as `Measured.all_scores` gives them. `after` may have fewer replicates.

        Averaging hides overfitting, so single fits are tested too, where both sides have them.
        """
        record, constant_error = self.cases[pair.dataset].record, self._constant_error(pair)
        row_error = abs(constant_error) / _effective_rows(self.cases[pair.dataset])
        evidence = [
            replace(
                error_evidence(record.error(old), record.error(new), constant_error, row_error),
                before=float(old[: len(new)].mean()),
                after=float(new.mean()),
                note=note,
            )
            for old, new, note in zip(before, after[:, : before.shape[1]], _NOTES, strict=False)
        ]
        return self.rule.finding(pair, "quality", record.metric, record.n_rows, *evidence)

    def untested(self, pair: Pair, before: np.ndarray, after: np.ndarray) -> Finding:
        """The change between mean scores, as "not comparable"."""
        record = self.cases[pair.dataset].record
        old, new = float(before[0].mean()), float(after[0].mean())
        scale = error_scale(record.error(before[0]), self._constant_error(pair))
        change = Estimate((record.error(new) - record.error(old)) / scale, 0.0, 1.0)
        evidence = Evidence(old, new, change, 1.0)
        return not_comparable(
            self.rule.finding(pair, "quality", record.metric, record.n_rows, evidence)
        )

    def replicates_for_power(self, pair: Pair, scores: np.ndarray) -> float:
        """How many replicates would show a rise of twice the margin, given the noise in these."""
        record = self.cases[pair.dataset].record
        margin = max(self.rule.margin(pair, "quality", record.n_rows), _MIN_RESOLVED_MARGIN)
        errors = record.error(scores[-1])
        scale = error_scale(errors, self._constant_error(pair))
        variance = float((errors / scale).var(axis=0, ddof=1).mean())
        refits = 2 * variance * (_STANDARD_ERRORS_PER_MARGIN / margin) ** 2
        return max(refits / errors.shape[1], 1 + _MIN_FREEDOM / errors.shape[1])

    def _constant_error(self, pair: Pair) -> float:
        constant = self.baseline.tables[pair.dataset].algorithms.get(BASELINE)
        if not (constant and constant.scores):
            return 0.0
        return float(self.cases[pair.dataset].record.error(np.mean(constant.scores)))

    def costs(
        self, pair: Pair, before: Sequence[Cost], after: Sequence[Cost], same_models: bool = False
    ) -> list[Finding]:
        """With `same_models`, the only noise in a time comes from the machine."""
        old, new = np.array(before[: len(after)]).T, np.array(after[: len(before)]).T
        drifts = np.log(new[-1] / old[-1]) * (not self.is_interleaved)
        case = self.cases[pair.dataset]

        def finding(
            quantity: Quantity, column: int, min_change: float, comparable: bool
        ) -> Finding:
            is_time, values = quantity != "memory", (old[column], new[column], min_change)
            if is_time and same_models:
                noise = BaselineVariance.of([np.log(old[-1])])
            else:
                noise = _cost_variance(log_costs(old[column], min_change), case.n_splits)
            evidence = (
                ratio_evidence(*values, drifts * is_time),
                total_evidence(*values, noise.at_least(_MIN_COST_DEVIATION), drifts * is_time),
            )
            unit = "ms" if is_time else "MB"
            found = self.rule.finding(pair, quantity, unit, case.record.n_rows, *evidence)
            found = replace(found, samples=new[column].tolist())
            return found if comparable else not_comparable(found)

        same_hardware = not self.hardware_note
        system = self.baseline.machine.get("system")
        same_system = same_hardware or system == provenance.machine()["system"]
        return [
            finding("fit", 0, _MIN_FIT_MS, same_hardware),
            finding("predict", 1, _MIN_PREDICT_MS, same_hardware),
            finding("memory", 2, _MIN_MB, same_system),
        ]


def _effective_rows(case: Case) -> float:
    """The effective test size: one row can add about the constant model's error divided by it."""
    record, data = case.record, case.data
    rows = float(np.mean([test_rows for _, test_rows in record.split_sizes]))
    if data.n_classes:
        rows *= (data.n_classes - 1) * np.unique(data.y, return_counts=True)[1].min() / len(data.y)
    return max(1.0, rows)


def _cost_variance(logs: np.ndarray, n_splits: int) -> BaselineVariance:
    """The variance within each split's timed fits, or over all if some split has only one."""
    width = n_splits if len(logs) >= 2 * n_splits else 1
    noise = BaselineVariance.of([logs[split::width] for split in range(width)])
    return noise._replace(variances=np.resize(noise.variances, len(logs)))


#: Fewer fits than this would miss a learner that seldom diverges.
_MIN_FITS = 50
#: A table of middling size gets this many fits, and more for a noisy learner. A large one has
#: little noise, and a small one has wide margins.
_USUAL_FITS, _MAX_FITS, _MIDDLING_ROWS, _SMALL_TABLE_ROWS = 200, 1_500, 5_000, 2_500
#: Limits on the time spent fitting: one pair's usual fits, and all pairs' further ones.
_USUAL_SECONDS, _FURTHER_SECONDS = 120.0, 60.0
#: Stopping early takes far more evidence, so the extra look adds almost no false alarms.
_EARLY_P_VALUE = FALSE_ALARM_RATE / 100
#: Errors this close come from the same models, up to rounding. Scores are stored to seven digits.
_SAME_ERROR, _SAME_SCORE = 1e-4, 1e-6
#: Timings that cannot fail a check are taken from this many fits.
_PRINTED_FITS = 4


def refit_reference(measurer: Measurer, detector: ChangeDetector, pairs: Collection[Pair]) -> None:
    """Refit as many replicates as the earlier side of a comparison needs."""

    def working() -> Iterator[Pair]:
        return (pair for pair in pairs if pair not in measurer.failures)

    def n_rows(pair: Pair) -> int:
        return measurer.cases[pair.dataset].record.n_rows

    def scaled(pair: Pair, fits: int) -> float:
        return max(_MIN_FITS, fits * min(1, _MIDDLING_ROWS / n_rows(pair)))

    def usual(pair: Pair) -> int:
        fits = scaled(pair, _USUAL_FITS) if n_rows(pair) >= _SMALL_TABLE_ROWS else _MIN_FITS
        return _replicates(measurer, pair, fits, _USUAL_SECONDS)

    measurer.refit(dict.fromkeys(working(), 1))
    counts = {pair: usual(pair) for pair in working()}
    measurer.refit(counts)
    needed = {
        pair: math.ceil(min(_MAX_FITS, detector.replicates_for_power(pair, measurer.scores(pair))))
        for pair in working()
        if pair.algorithm != ENSEMBLE
        and (n_rows(pair) >= _SMALL_TABLE_ROWS or pair.algorithm not in detector.built_in)
    }
    noisy = [pair for pair in needed if needed[pair] > counts[pair]]
    limits = {
        pair: _replicates(measurer, pair, scaled(pair, _MAX_FITS), _FURTHER_SECONDS / len(noisy))
        for pair in noisy
    }
    measurer.refit({pair: min(needed[pair], limits[pair]) for pair in noisy})


def _replicates(measurer: Measurer, pair: Pair, fits: float, seconds: float = math.inf) -> int:
    """The replicates that make this many fits, as far as the time allows. A variance needs two."""
    workload = measurer.workload(pair)
    return max(2, math.ceil(min(fits / workload.fits, seconds / max(workload.seconds, 1e-9))))


class QualityRounds:
    """Refits each pair until it has given the earlier scores again, or has been tested.

    The earlier scores are the baseline's or, with `other`, those that its code gives today.
    """

    def __init__(
        self, measurer: Measurer, detector: ChangeDetector, other: Measurer | None = None
    ) -> None:
        self.measurer, self.detector, self.other = measurer, detector, other
        self.recorded = detector.baseline.pairs
        self.findings: dict[Pair, Finding] = {}
        #: The pairs that gave the earlier scores again.
        self.reproduced: set[Pair] = set()

    def run(self, pairs: Collection[Pair], say: Callable[[str], None]) -> dict[Pair, Finding]:
        """The finding of each pair that did not fail."""
        if not pairs:
            return {}
        say(f"Refitting {len(pairs)} entries{' on both sides' * bool(self.other)}.")
        pairs = self._refit(dict.fromkeys(pairs, 1))
        settled = self._settled_algorithms(pairs)
        counts = {
            pair: 1
            if pair.algorithm in settled
            else _replicates(self.measurer, pair, _MIN_FITS, _USUAL_SECONDS)
            for pair in pairs
        }
        undecided = [pair for pair in self._refit(counts) if not self._decide(pair, counts[pair])]
        if undecided:
            say(f"Refitting {len(undecided)} of them further.")
            if self.other:
                refit_reference(self.other, self.detector, undecided)
            counts = {pair: self._before(pair).shape[1] for pair in self._working(undecided)}
            for pair in self._refit(counts):
                self._decide(pair, counts[pair])
        return {pair: self.findings[pair] for pair in self._working(pairs)}

    def _before(self, pair: Pair) -> np.ndarray:
        return self.other.scores(pair) if self.other else self.recorded[pair].all_scores()

    def _working(self, pairs: Collection[Pair]) -> list[Pair]:
        for pair, failure in self.other.failures.items() if self.other else ():
            self.measurer.failures.setdefault(pair, on_other_side(failure))
        return [pair for pair in pairs if pair not in self.measurer.failures]

    def _refit(self, counts: Mapping[Pair, int]) -> list[Pair]:
        """Returns the pairs that have not failed."""
        if self.other:
            self.other.refit(counts)
        else:
            counts = {p: min(count, len(self.recorded[p].scores)) for p, count in counts.items()}
        self.measurer.refit(counts)
        return self._working(counts)

    def _settled_algorithms(self, pairs: Collection[Pair]) -> set[str]:
        """The built-ins whose first replicates were all reproduced, and add up to enough fits."""
        fits: Counter[str] = Counter()
        for pair in pairs:
            fits[pair.algorithm] += self.measurer.workload(pair).fits
        changed = {pair.algorithm for pair in pairs if not self._is_reproduced(pair, 1)}
        return {name for name in self.detector.built_in if fits[name] >= _MIN_FITS} - changed

    def _is_reproduced(self, pair: Pair, count: int) -> bool:
        error = self.measurer.cases[pair.dataset].record.error
        return all(
            (
                np.abs(new - old) <= _SAME_ERROR * np.abs(error(old)) + _SAME_SCORE * np.abs(old)
            ).all()
            for old, new in zip(*self._paired(pair, count), strict=False)
        )

    def _paired(self, pair: Pair, count: int) -> tuple[np.ndarray, np.ndarray]:
        before = self._before(pair)[:, :count]
        return before, self.measurer.scores(pair)[:, : before.shape[1]]

    def _decide(self, pair: Pair, count: int) -> bool:
        """Test this many replicates. Returns whether more could not change the outcome."""
        before, after = self._paired(pair, count)
        if self._is_reproduced(pair, count):
            self.reproduced.add(pair)
            same = self.detector.untested(pair, before, after)
            self.findings[pair] = replace(same, outcome="within margin", p_value=1.0)
            return True
        finding = self.findings[pair] = self.detector.quality(pair, self._before(pair), after)
        if finding.outcome == "worse" and (finding.p_value or 0) < _EARLY_P_VALUE:
            return True
        return not self.other and count >= len(self.recorded[pair].scores)


class CostRounds:
    """Times some pairs, and confirms each apparent slowdown in new processes.

    The earlier costs are the baseline's or, with `other`, those of its code, timed in turns.
    """

    def __init__(
        self, measurer: Measurer, detector: ChangeDetector, other: Measurer | None,
        reproduced: Collection[Pair],
    ) -> None:  # fmt: skip
        self.measurer, self.detector, self.other = measurer, detector, other
        self.reproduced = reproduced

    def run(self, pairs: Collection[Pair], say: Callable[[str], None]) -> dict[Pair, list[Finding]]:
        """The findings of each pair that has timings, and did not fail."""
        if not (pairs := [pair for pair in pairs if pair.algorithm != ENSEMBLE]):
            return {}
        say(f"Timing {len(pairs)} entries.")
        measurers = [self.measurer, *filter(None, [self.other])]
        findings = self._round([measurer.executor for measurer in measurers], pairs)
        if worse := [pair for pair, found in findings.items() if any(f.status for f in found)]:
            say(f"Confirming {len(worse)} of them in new processes.")
            with ExitStack() as stack:
                timers = [stack.enter_context(measurer.timers(worse)) for measurer in measurers]
                again = self._round(timers, worse)
            for pair, found in again.items():
                both = zip(findings[pair], found, strict=True)
                findings[pair] = [new if old.outcome == "worse" else old for old, new in both]
        return findings

    def _round(
        self, executors: Sequence[ProcessExecutor], pairs: Collection[Pair]
    ) -> dict[Pair, list[Finding]]:
        """Where timings block, every recorded fit is timed: a slowdown may touch only a few."""
        measured = self.detector.baseline.pairs
        limit = None if self.detector.rule.timings == "block" else _PRINTED_FITS
        recorded = {pair: measured[pair].cost_rows()[:limit] for pair in pairs}
        after: Costs = {}
        before: Costs = {} if self.other else recorded
        sides = list(zip(executors, (after, before), strict=False))
        self.measurer.time({pair: len(recorded[pair]) for pair in pairs}, sides)
        return {
            pair: self.detector.costs(pair, before[pair], after[pair], pair in self.reproduced)
            for pair in pairs
            if pair not in self.measurer.failures
        }
