"""Where jobs run, and the loop that keeps every slot busy."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Self

from automl.contract.hooks import times_announced
from automl.errors import InputError
from automl.execution.context import Job, WorkerContext
from automl.execution.resources import OwnMemory
from automl.records.artifacts import Artifacts
from automl.registry import Registry
from automl.splits.folds import SearchData

_SECONDS_BETWEEN_TICKS = 0.5


class ExecutorLostError(InputError):
    """No more jobs can run. The results so far are valid."""


class Submission(NamedTuple):
    """A job, and what to do with its result or `Failure`."""

    job: Job
    finish: Callable[[Any], None]
    #: After this many seconds the job is stopped as "unfinished", if the executor can stop jobs.
    kill_after: float = math.inf


class Executor(ABC):
    """Runs up to `slots` jobs at once. Each slot's worker keeps its caches between jobs.

    A new kind of executor sets `slots`, implements `share` and `run`, frees its workers in `close`,
    and is chosen in `Session._executor`. Wherever a job runs, `WorkerContext.execute` runs it.
    When `run` returns, the files that the result names must be in the run's `Artifacts`.
    """

    slots: int

    def __init__(self) -> None:
        # A slot keeps its thread, because a worker process dies with the thread that started it.
        self._threads: dict[int, ThreadPoolExecutor] = defaultdict(lambda: ThreadPoolExecutor(1))
        #: Whether a job has had to compile kernels.
        self.compiled = False
        #: `drive` stops when this process passes its limit.
        self.own_memory = OwnMemory(None)

    @abstractmethod
    def share(self, key: str, data: SearchData) -> None:
        """Make a table available to the jobs with this `data_key`."""

    @abstractmethod
    def run(self, slot: int, job: Job, kill_after: float) -> Any:
        """Run a job, and wait for it. Each slot calls this from a thread of its own.

        Parameters
        ----------
        slot : int
            From 0 to `slots - 1`. The same slot should reach the same worker, for its caches.
        job : Job
        kill_after : float
            The seconds after which to stop the job, as "unfinished". It may be infinite.

        Returns
        -------
        object
            The job's result, or a `Failure` if it raised, crashed or was stopped.

        Raises
        ------
        ExecutorLostError
            If no more jobs can run.
        """

    def drive(
        self,
        next_submission: Callable[[int], Submission | None],
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        """Ask for a job for every idle slot, until there is none and none is running."""
        done: SimpleQueue[Future[Any]] = SimpleQueue()
        running: dict[Future[Any], tuple[int, Submission]] = {}
        idle: list[int] = []
        while True:
            idle += reversed(range(len(idle) + len(running), self.slots))
            while idle and (submission := next_submission(idle[-1])):
                slot = idle.pop()
                future = self._threads[slot].submit(
                    self.run, slot, submission.job, submission.kill_after
                )
                running[future] = slot, submission
                future.add_done_callback(done.put)
            if not running:
                return
            with suppress(Empty):
                future = done.get(timeout=_SECONDS_BETWEEN_TICKS)
                slot, submission = running.pop(future)
                idle.append(slot)
                submission.finish(future.result())
            tick()
            if excess := self.own_memory.excess():
                raise ExecutorLostError(excess)

    def run_all(self, submissions: Iterable[Submission]) -> None:
        """Run independent jobs. Each is made only when a slot is free for it."""
        remaining = iter(submissions)
        self.drive(lambda slot: next(remaining, None))

    def close(self) -> None:
        """Stop the slots' threads without waiting. A subclass also frees its workers."""
        for thread in self._threads.values():
            thread.shutdown(wait=False, cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class ThreadExecutor(Executor):
    """Runs jobs in this process, for the estimators. It cannot stop a job."""

    def __init__(self, registry: Registry, slots: int, threads: int, artifacts: Artifacts) -> None:
        super().__init__()
        self.slots = slots
        self._data: dict[str, SearchData] = {}
        self._worker = WorkerContext(registry, self._data.__getitem__, threads, artifacts)

    def share(self, key: str, data: SearchData) -> None:
        """Keep a reference to the table. Nothing is copied."""
        self._data[key] = data

    def run(self, slot: int, job: Job, kill_after: float) -> Any:
        """Run the job on the calling thread. `kill_after` is ignored."""
        announced = times_announced()
        result = self._worker.execute(job)
        self.compiled |= times_announced() > announced
        return result
