"""What a job finds wherever it runs: plugins, shared tables, and the folds of one outer split."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from automl._utils.plain import plain
from automl.contract.algorithm import Algorithm
from automl.contract.fold import CacheLimit, Task
from automl.errors import BadSettingError, InputError
from automl.execution.resources import MAX_CACHE_BYTES
from automl.records.artifacts import Artifacts
from automl.records.types import Status
from automl.registry import Registry
from automl.splits.folds import SearchData, SplitFolds

#: `watchdog(what, seconds)` surrounds a plugin's code, and may end the process if that overruns.
Watchdog = Callable[[str, float], AbstractContextManager[None]]
_MAX_MESSAGE_LENGTH = 500
#: Compiling may take far longer than any fit.
_WARM_UP_TIMEOUT = 600.0


class InvalidOutputError(Exception):
    """A plugin returned something that cannot be scored."""


@plain
class Failure(NamedTuple):
    """The result of a job that did not end well."""

    status: Status
    message: str
    traceback: str = ""
    #: What the worker was doing when its process ended, such as "fitting ridge".
    activity: str = ""

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        """Describe an exception: its trial status, a one-line message and its traceback."""
        text = " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH]
        status: Status = "error"
        if isinstance(error, BadSettingError):
            status = "bad_setting"
        elif isinstance(error, InvalidOutputError):
            status = "invalid"
        elif isinstance(error, MemoryError):
            status = "memory"
        if not isinstance(error, InputError | InvalidOutputError):
            text = f"{type(error).__name__}: {text}"
        return cls(status, text, "".join(traceback.format_exception(error)))

    @property
    def record_fields(self) -> dict[str, Any]:
        """The fields of a `TrialRecord` that describe it."""
        return {"status": self.status, "message": self.message, "traceback": self.traceback}


class Job(Protocol):
    """A piece of work. It and its result must be `plain` data, to reach another process."""

    @property
    def data_key(self) -> str | None:
        """The shared table that it needs."""

    def run(self, worker: WorkerContext) -> Any:
        """Do the work, and return plain data. The worker turns an exception into a `Failure`."""


class WorkerContext:
    """What a job is given, in a worker process or on a thread.

    Parameters
    ----------
    registry : Registry
        The plugins.
    open_data : callable
        Gives the shared table that has a `data_key`.
    threads : int
        The threads that one fit may use.
    artifacts : Artifacts
        Where jobs write, and read, predictions and models.
    watchdog : callable
        Surrounds each call into a plugin: see `Watchdog`.
    cache_bytes : float
        The limit on what fits may leave cached on their folds.
    """

    def __init__(
        self,
        registry: Registry,
        open_data: Callable[[str], SearchData],
        threads: int,
        artifacts: Artifacts,
        watchdog: Watchdog = lambda what, seconds: nullcontext(),
        cache_bytes: float = MAX_CACHE_BYTES,
    ) -> None:
        self.cache_limit = CacheLimit(cache_bytes)
        self.registry, self.threads, self.watchdog = registry, threads, watchdog
        self.artifacts, self._open_data = artifacts, open_data
        self._lock = threading.Lock()
        self._folds: dict[tuple[str, int, float | None], SplitFolds] = {}
        self._warm: set[tuple[str, Task]] = set()

    def execute(self, job: Job) -> Any:
        """The job's result, or a `Failure`."""
        try:
            return job.run(self)
        except (Exception, SystemExit) as error:
            return Failure.of(error)

    def folds(self, data_key: str, split: int, row_share: float | None = None) -> SplitFolds:
        """Only one split is kept: the scheduler stays with it, and its caches can be large.

        A `row_share` replaces that of the table's `Subsampling`.
        """
        with self._lock:
            if (key := (data_key, split, row_share)) not in self._folds:
                self._folds.clear()
                self._folds[key] = SplitFolds(self._open_data(data_key).grown(row_share), split)
            return self._folds[key]

    def warm_algorithm(self, name: str, task: Task) -> Algorithm:
        """Find an algorithm, and run its warm-up if this worker has not done so."""
        algorithm = self.registry.algorithms.find(name)
        if algorithm.warm_up and (name, task) not in self._warm:
            with self.watchdog(f"warming up {name}", _WARM_UP_TIMEOUT):
                algorithm.warm_up(task)
            self._warm.add((name, task))
        return algorithm


@plain
@dataclass(frozen=True)
class WarmUpJob:
    """Lets an algorithm import and compile before any fit is timed."""

    algorithm: str
    task: Task
    data_key: None = None

    def run(self, worker: WorkerContext) -> None:
        """Run the algorithm's warm-up, unless this worker has already done so."""
        worker.warm_algorithm(self.algorithm, self.task)


@plain
@dataclass(frozen=True)
class MismatchJob:
    """Names what differs between the code here and the code that the run's records would state."""

    #: `Registry.code_fingerprints` for each (algorithm, metric).
    expected: Mapping[tuple[str, str], Mapping[str, Any]]
    data_key: None = None

    def run(self, worker: WorkerContext) -> list[str]:
        """List how this worker's code differs from the expected fingerprints."""
        differences = (self._compare(worker.registry, *use) for use in sorted(self.expected))
        return list(dict.fromkeys(text for texts in differences for text in texts))

    def _compare(self, registry: Registry, algorithm: str, metric: str) -> list[str]:
        if algorithm not in registry.algorithms:
            return [f"it lacks the algorithm {algorithm}", *registry.all_problems()]
        if metric not in registry.metrics:
            return [f"it lacks the metric {metric}", *registry.all_problems()]
        ours, theirs = (
            self.expected[algorithm, metric],
            registry.code_fingerprints(algorithm, metric),
        )
        subjects = {
            "the algorithm's code": f"the code of {algorithm}",
            "the metric": f"the metric {metric}",
        }
        return [
            f"{name} is {theirs.get(name, 'none')}, not {ours.get(name, 'none')}"
            if name.startswith("the version")
            else f"{subjects.get(name, name)} differs"
            for name in {**ours, **theirs}
            if ours.get(name) != theirs.get(name)
        ]
