"""Takes the gate's measurements in worker processes, and keeps them."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from automl._utils.machine import available_memory, cpu_budget
from automl.contract.algorithm import Params
from automl.execution.context import Failure, WarmUpJob
from automl.execution.executor import Submission
from automl.execution.processes import ProcessExecutor, WorkerSetup
from automl.execution.resources import divide_cpus
from automl.gate.baseline import Cost
from automl.gate.cases import Case
from automl.gate.decision import Pair
from automl.gate.jobs import CostJob, Refit, RefitJob
from automl.records.types import ENSEMBLE, TrialRecord
from automl.registry import PluginFile
from automl.search.ensemble import EnsembleJob
from automl.search.estimator_trial import EstimatorJob
from automl.search.trial import TrialJob

#: Timed fits take turns in this many processes, so that no one memory layout decides.
_TIMING_PROCESSES = 2
#: Every pair has at least this many refits, which can run side by side.
_MIN_REFITS = 4
Costs = dict[Pair, list[Cost]]


class Side(NamedTuple):
    """One version of the code."""

    plugins: tuple[PluginFile, ...]
    #: The interpreter of its environment, if that is not ours.
    python: str | None = None


class Workload(NamedTuple):
    """What one replicate of a pair takes, over all its splits."""

    fits: int
    seconds: float


class Measurer:
    """Refits and times some pairs with one version of the code.

    `metrics` names, by table, those to score besides the table's own.
    """

    def __init__(
        self, cases: Mapping[str, Case], settings: Mapping[Pair, Sequence[Params]], folder: Path,
        side: Side, jobs: int | None, metrics: Mapping[str, Sequence[str]],
    ) -> None:  # fmt: skip
        self.cases, self.settings, self.metrics = cases, settings, metrics
        cells = max((c.record.n_cells for c in cases.values()), default=0)
        slots, threads = divide_cpus(cpu_budget(jobs), len(settings), cells, _MIN_REFITS)
        if any(cases[pair.dataset].is_estimator(pair.algorithm) for pair in settings):
            threads = 1  # its libraries use all the threads of a worker, in timed fits too
        self.setup = WorkerSetup(side.plugins, folder, threads, available_memory(), side.python)
        self.executor = ProcessExecutor(self.setup, slots)
        #: A pair that has failed is not measured again.
        self.failures: dict[Pair, Failure] = {}
        self._refits: dict[Pair, dict[int, Refit]] = defaultdict(dict)

    @classmethod
    @contextmanager
    def opened(
        cls,
        cases: Mapping[str, Case],
        settings: Mapping[Pair, Sequence[Params]],
        side: Side,
        jobs: int | None,
        metrics: Mapping[str, Sequence[str]] | None = None,
    ) -> Iterator[Measurer]:
        with TemporaryDirectory(prefix="automl-gate-") as folder:
            measurer = cls(cases, settings, Path(folder), side, jobs, metrics or {})
            with measurer.executor as executor:
                for name in dict.fromkeys(pair.dataset for pair in settings):
                    executor.share(cases[name].experiment.data_key, cases[name].data)
                executor.run_all(measurer._warm_ups(settings))  # so that each compiles once
                yield measurer

    def has_scores(self, pair: Pair) -> bool:
        """Whether a pair has been refitted, and has not failed."""
        return bool(self._refits[pair]) and pair not in self.failures

    def scores(self, pair: Pair, metric: str | None = None) -> np.ndarray:
        """As `Measured.all_scores` gives them. Only the first replicate has other metrics."""
        case, refits = self.cases[pair.dataset], self._refits[pair]
        count = case.n_splits if metric else len(refits)
        rows = [refits[split].scores[metric or case.record.metric] for split in range(count)]
        return np.array(rows).T.reshape(len(rows[0]), -1, case.n_splits)

    def workload(self, pair: Pair) -> Workload:
        """Known once the first replicate is refitted."""
        splits = range(self.cases[pair.dataset].n_splits)
        fits = sum(max(1, len(self._refits[pair][split].record.fold_scores)) for split in splits)
        fitted = self._members(pair.dataset) if pair.algorithm == ENSEMBLE else [pair]
        return Workload(
            fits, sum(self._refits[p][s].record.fit_seconds for p in fitted for s in splits)
        )

    def _members(self, name: str) -> list[Pair]:
        """The pairs that a table's ensemble is selected from."""
        pairs = (pair for pair in self.settings if pair.dataset == name and not pair.is_default)
        is_estimator = self.cases[name].is_estimator
        return [p for p in pairs if p.algorithm != ENSEMBLE and not is_estimator(p.algorithm)]

    def refit(self, replicates: Mapping[Pair, int]) -> None:
        """Bring each pair up to this many replicates, on every core."""
        ready: deque[Submission] = deque()
        waiting = (
            submission
            for name in self.cases
            for split, pairs in self._due(name, replicates)
            for submission in self._split_submissions(split, pairs, ready)
        )
        self.executor.drive(lambda slot: ready.popleft() if ready else next(waiting, None))

    def _due(self, name: str, replicates: Mapping[Pair, int]) -> list[tuple[int, list[Pair]]]:
        """The pairs that each split of a table has yet to score."""
        due: dict[int, list[Pair]] = defaultdict(list)
        for pair, count in replicates.items():
            if pair.dataset == name and pair not in self.failures:
                for split in range(len(self._refits[pair]), count * self.cases[name].n_splits):
                    due[split].append(pair)
        return sorted(due.items())

    def _split_submissions(
        self, split: int, pairs: list[Pair], ready: deque[Submission]
    ) -> Iterator[Submission]:
        """The refits of one split. When the last ends, the ensemble is selected from them all."""
        ensemble = Pair(pairs[0].dataset, ENSEMBLE)
        members = self._members(ensemble.dataset) if ensemble in pairs else []
        case = self.cases[ensemble.dataset]
        metrics = self.metrics.get(ensemble.dataset, ()) if split < case.n_splits else ()
        records: dict[Pair, TrialRecord] = {}

        def finish(pair: Pair, result: Refit | Failure) -> None:
            if isinstance(result, Failure):
                self.failures.setdefault(pair, result)
            elif not result.scores:
                self.failures.setdefault(pair, Failure(result.record.status, result.record.message))
            elif not np.isfinite(result.scores[case.record.metric]).all():
                text = "Its score on the test rows is not a finite number."
                self.failures.setdefault(pair, Failure("invalid", text))
            else:
                self._refits[pair][split], records[pair] = result, result.record
                if pair in members and records.keys() >= set(members):
                    job = EnsembleJob(case.place(split), [records[member] for member in members])
                    ready.append(Submission(RefitJob(job, metrics), partial(finish, ensemble)))
            if pair in members and pair in self.failures:
                text = f"It needs {pair.algorithm}, which failed."
                self.failures.setdefault(ensemble, Failure("unfinished", text))

        for pair in dict.fromkeys([*members, *pairs]):
            if pair in self.failures:
                finish(pair, self.failures[pair])
            elif pair != ensemble:
                kind = EstimatorJob if case.is_estimator(pair.algorithm) else TrialJob
                job = kind.refit(
                    case.place(split, pair.algorithm), pair.algorithm, self._setting(pair, split)
                )
                yield Submission(RefitJob(job, metrics), partial(finish, pair))

    def _setting(self, pair: Pair, split: int) -> Params:
        return self.settings[pair][split % len(self.settings[pair])]

    @contextmanager
    def timers(self, pairs: Iterable[Pair]) -> Iterator[ProcessExecutor]:
        """New workers, ready to time these pairs."""
        with ProcessExecutor(self.setup, _TIMING_PROCESSES) as executor:
            submissions = self._warm_ups(pairs)
            executor.run_all(
                submission for submission in submissions for _ in range(_TIMING_PROCESSES)
            )
            yield executor

    def _warm_ups(self, pairs: Iterable[Pair]) -> list[Submission]:
        """Their failures are ignored, because the fits repeat them."""
        plans = ((self.cases[name].experiment, a) for name, a, _ in pairs if a != ENSEMBLE)
        tasks = ((plan.base(a), plan.record.task) for plan, a in plans)
        return [Submission(WarmUpJob(*task), lambda result: None) for task in dict.fromkeys(tasks)]

    def time(
        self, fits: Mapping[Pair, int], sides: Sequence[tuple[ProcessExecutor, Costs]]
    ) -> None:
        """Bring each pair up to this many timed fits on each side, one fit at a time.

        Pairs and sides take turns, so that a busy moment falls on all of them alike.
        """
        for split in range(max(fits.values(), default=0)):
            for pair in (pair for pair, count in fits.items() if split < count):
                place = self.cases[pair.dataset].place(split, pair.algorithm)
                job = CostJob(place, pair.algorithm, self._setting(pair, split))
                for executor, costs in sides[:: -1 if split // _TIMING_PROCESSES % 2 else 1]:
                    if pair in self.failures or split < len(costs.setdefault(pair, [])):
                        continue
                    slot = split % min(_TIMING_PROCESSES, executor.slots)
                    if isinstance(result := executor.run(slot, job, math.inf), Cost):
                        costs[pair].append(result)
                    elif executor is sides[0][0]:
                        self.failures[pair] = result
                    else:
                        self.failures[pair] = on_other_side(result)


def on_other_side(failure: Failure) -> Failure:
    """What fails in the code that is compared with leaves a pair not measured."""
    return Failure("unfinished", f"On the other side: {failure.message}", failure.traceback)
