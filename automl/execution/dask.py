"""Runs jobs on a Dask cluster whose workers have stock settings and no shared files."""

from __future__ import annotations

import asyncio
import concurrent.futures
import logging
import math
import threading
import time
import uuid
import warnings
from collections import defaultdict
from collections.abc import Collection, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from automl._utils.plain import decode, pack_arrays
from automl.contract.hooks import announce_compiling
from automl.errors import InputError
from automl.execution.context import Failure, Job, MismatchJob
from automl.execution.executor import Executor, ExecutorLostError
from automl.execution.protocol import Request, named_files
from automl.records.artifacts import Artifacts
from automl.registry import Registry
from automl.splits.folds import SearchData

try:
    import distributed

    from automl.execution import dask_worker
except ImportError:
    raise InputError('A cluster needs Dask. Install the extra: pip install ".[cluster]".') from None

_CONNECT_SECONDS, _CLOSE_SECONDS = 10, 1
_SECONDS_BETWEEN_POLLS, _SECONDS_BETWEEN_CHECKS = 0.5, 0.25
#: Each slot waits in a thread. If thousands of them woke often, they would starve the coordinator.
_MAX_CHECKS_PER_SECOND = 400
#: How long after its deadline a job's answer may still arrive.
_GRACE_SECONDS = 1.0
#: A scheduler that is silent for this long is taken to be lost.
_MAX_SILENT_SECONDS, _MAX_SILENT_SECONDS_WHEN_OVERDUE = 60.0, 2.0
_MAX_WORKERS_LOST = 3


class _WorkerLostError(Exception):
    """The job must go elsewhere."""


class _OutOfTimeError(Exception):
    """The job's deadline has passed, or the run has ended."""


@dataclass
class _RemoteWorker:
    """What one Dask worker has been sent."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    actor: Any = None
    tables: set[str] = field(default_factory=set)


class ClusterExecutor(Executor):
    """A slot for each thread of each Dask worker. Workers may join and leave at any time.

    Every call to the scheduler runs on the client's event loop, so none can block a thread here.
    """

    def __init__(
        self,
        scheduler: Any,
        registry: Registry,
        algorithms_and_metrics: Collection[tuple[str, str]],
        memory_limit: int | None,
        artifacts: Artifacts,
        deadline: float,
    ) -> None:
        super().__init__()
        # After the run's deadline, a silent or empty cluster is not waited for.
        self._artifacts, self._deadline = artifacts, deadline
        fingerprints = {use: registry.code_fingerprints(*use) for use in algorithms_and_metrics}
        self._owns_client = not isinstance(scheduler, distributed.Client)
        self._client = _connect(scheduler) if self._owns_client else scheduler
        self._run, self._fingerprints = uuid.uuid4().hex, fingerprints
        self._state_arguments = (self._run, registry.files, memory_limit)
        self._tables: dict[str, SearchData | bytes] = {}
        self._tables_lock = threading.Lock()
        self._remotes: dict[str, _RemoteWorker] = defaultdict(_RemoteWorker)
        self._places: list[tuple[str, int]] = []
        self._addresses: Collection[str] = ()
        self.slots, self._closed = 1, False
        self._silent_seconds, self._has_answered = 0.0, threading.Event()
        self._polling = self._start(self._poll_workers())
        if not self._has_answered.wait(_CONNECT_SECONDS):
            self.close()
            raise InputError(f"The Dask scheduler did not answer in {_CONNECT_SECONDS} s.")
        # Tables and an ensemble's predictions travel inside tasks, and are meant to.
        warnings.filterwarnings("ignore", "Sending large graph")

    def share(self, key: str, data: SearchData) -> None:
        """Keep a table, to send to each Dask worker when one of its jobs first needs it."""
        self._tables[key] = data

    def run(self, slot: int, job: Job, kill_after: float) -> Any:
        """Run a job on the slot's Dask worker, and retry a few times if workers are lost."""
        deadline = time.monotonic() + kill_after
        try:
            for _ in range(_MAX_WORKERS_LOST):
                self._check(deadline)
                while not (places := self._places):
                    self._check(min(deadline, self._deadline))
                    time.sleep(_SECONDS_BETWEEN_CHECKS)
                # The slots of a lost worker queue behind those that are left.
                address, thread = places[slot % len(places)]
                with suppress(_WorkerLostError):
                    self._prepare(address, job.data_key, deadline)
                    return self._call(address, thread, job, deadline)
                time.sleep(2 * _SECONDS_BETWEEN_POLLS)  # for the next poll to drop the worker
            self._check(deadline)
        except _OutOfTimeError:
            return Failure("unfinished", "The time budget ended first.")
        return Failure("crash", f"{_MAX_WORKERS_LOST} Dask workers were lost while they ran it.")

    def _start(self, coroutine: Coroutine[Any, Any, Any]) -> concurrent.futures.Future[Any]:
        loop = self._client.loop.asyncio_loop
        if loop.is_closed():
            coroutine.close()
            raise self._lost("has gone")
        return asyncio.run_coroutine_threadsafe(coroutine, loop)

    async def _poll_workers(self) -> None:
        """Places are (worker, thread) pairs. Those that stay keep their order, and their caches."""
        while not self._closed and self._client.status == "running":
            with suppress(OSError):
                asking = asyncio.ensure_future(self._client.nthreads(asynchronous=True))
                # Counted in steps, so that a pause of this process is not taken for silence.
                asking.add_done_callback(lambda task: task.cancelled() or task.exception())
                while not (await asyncio.wait([asking], timeout=_SECONDS_BETWEEN_CHECKS))[0]:
                    self._silent_seconds += _SECONDS_BETWEEN_CHECKS
                threads = asking.result()
                present = [(address, i) for address, n in threads.items() for i in range(n)]
                kept = [place for place in self._places if place[0] in threads]
                self._addresses = threads.keys()
                self._places = list(dict.fromkeys(kept + present))
                self.slots = max(1, len(self._places))
                self._silent_seconds = 0.0
                self._has_answered.set()
            await asyncio.sleep(_SECONDS_BETWEEN_POLLS)

    @property
    def _is_suspect(self) -> bool:
        return self._silent_seconds >= _GRACE_SECONDS

    def _check(self, deadline: float) -> None:
        """Raise if there is no point in waiting any longer."""
        if self._closed:
            raise _OutOfTimeError
        if self._client.status != "running":
            raise self._lost("has gone")
        is_overdue = time.monotonic() > self._deadline
        patience = _MAX_SILENT_SECONDS_WHEN_OVERDUE if is_overdue else _MAX_SILENT_SECONDS
        if self._silent_seconds > patience:
            raise self._lost(f"has not answered for {self._silent_seconds:.0f} s")
        if time.monotonic() > deadline:
            raise _OutOfTimeError

    def _lost(self, what: str) -> ExecutorLostError:
        return ExecutorLostError(
            f"The Dask scheduler {what}. Finished trials are kept: when it is back, the same "
            "command goes on from here."
        )

    def _serialised(self, data_key: str) -> bytes:
        with self._tables_lock:
            if not isinstance(table := self._tables[data_key], bytes):
                table = self._tables[data_key] = pack_arrays(table.to_arrays())
            return table

    def _prepare(self, address: str, data_key: str | None, deadline: float) -> None:
        remote = self._remotes[address]
        while not remote.lock.acquire(timeout=_SECONDS_BETWEEN_CHECKS):
            self._check(deadline)
        try:
            if remote.actor is None:
                actor = self._submit(
                    address, dask_worker.DaskWorkerState, *self._state_arguments, actor=True
                )
                self._wait(actor, address, deadline)
                self._check_code(address, deadline)
                remote.actor = actor
            if data_key and data_key not in remote.tables:
                arguments = (self._run, data_key, self._serialised(data_key))
                sending = self._submit(address, dask_worker.receive_table, *arguments)
                self._wait(sending, address, deadline)
                remote.tables.add(data_key)
        finally:
            remote.lock.release()

    def _check_code(self, address: str, deadline: float) -> None:
        differing = self._call(address, 0, MismatchJob(self._fingerprints), deadline)
        if isinstance(differing, Failure):
            if differing.status == "unfinished":
                raise _OutOfTimeError
            raise InputError(f"automl does not start on {address}: {differing.message}")
        if differing:
            raise InputError(
                f"The Dask worker {address} would give other scores: {'; '.join(differing)}. "
                "Install the same packages there."
            )

    def _call(self, address: str, thread: int, job: Job, deadline: float) -> Any:
        request, artifacts = Request.of(job), self._artifacts
        files = [
            artifacts.read(name) for name in named_files(request.line) if artifacts.exists(name)
        ]
        arguments = (self._run, thread, request, files, deadline - time.monotonic())
        future = self._submit(address, dask_worker.run_job, *arguments)
        # Only the worker knows whether a warm-up is compiling, and so may overrun.
        answer = self._wait(future, address, deadline, may_overrun=request.is_warm_up)
        if answer is None:  # a new worker has the address of one that was lost
            self._remotes.pop(address, None)
            raise _WorkerLostError
        reply, files, compiled = answer
        for content in files:
            artifacts.write(content)
        if compiled:
            self.compiled = True
            announce_compiling()
        return decode(reply)

    def _submit(self, address: str, function: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return self._client.submit(
                function, *arguments, workers=[address], pure=False, **options
            )
        except Exception:
            self._check(math.inf)
            raise

    def _seconds_to_check(self, deadline: float) -> float:
        seconds = min(self.slots / _MAX_CHECKS_PER_SECOND, deadline - time.monotonic())
        return max(seconds, _SECONDS_BETWEEN_CHECKS)

    def _wait(self, future: Any, address: str, deadline: float, may_overrun: bool = False) -> Any:
        """Dask would keep a pinned task waiting for a lost worker for ever."""

        async def fetch() -> Any:
            return await self._client.gather(future, asynchronous=True)

        fetching = self._start(fetch())
        try:
            while not concurrent.futures.wait([fetching], self._seconds_to_check(deadline)).done:
                is_patient = may_overrun and not self._is_suspect
                self._check(math.inf if is_patient else deadline + _GRACE_SECONDS)
                if fetching.cancelled() or address not in self._addresses:
                    raise _WorkerLostError
            return fetching.result()
        except (_WorkerLostError, _OutOfTimeError, InputError):
            fetching.cancel()
            future.release()
            raise
        except Exception as error:
            if future.status != "error" or isinstance(error, distributed.KilledWorker):
                raise _WorkerLostError from None
            remedy = "Check its disk" if isinstance(error, OSError) else "Install this automl there"
            raise InputError(f"The Dask worker {address} failed: {error!r}. {remedy}.") from None

    def close(self) -> None:
        """Release the workers' state, and close the client if this executor opened it."""
        self._closed = True
        self._polling.cancel()
        super().close()
        self._remotes.clear()
        if self._owns_client:
            if self._is_suspect or self._client.status != "running":
                # Dask would log a traceback for each call that now fails.
                logging.getLogger("distributed.client").setLevel(logging.CRITICAL + 1)
            closing = threading.Thread(target=_close, args=[self._client], daemon=True)
            closing.start()
            closing.join(_CLOSE_SECONDS)


def _close(client: Any) -> None:
    with suppress(OSError):
        client.close()


def _connect(address: Any) -> Any:
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
