"""Worker processes, in which a hang, a crash or a memory leak costs one job."""

from __future__ import annotations

import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import psutil
import safetensors.numpy

from automl._utils import estimator_runner
from automl._utils.plain import decode
from automl.contract.hooks import announce_compiling
from automl.execution import protocol
from automl.execution.context import Failure, Job
from automl.execution.executor import Executor
from automl.execution.protocol import Request
from automl.execution.resources import cache_bytes
from automl.execution.spawning import guard, spawn
from automl.plugin_files import PluginFile
from automl.splits.folds import SearchData
from automl.tables.storage import release_pages

_SECONDS_BETWEEN_CHECKS = 0.05
_SECONDS_BETWEEN_SEARCHES = 1.0
_LOG_TAIL_BYTES = 16_000
_ENDED = object()
_COMPILING = protocol.to_line(protocol.Compiling())
_SECONDS_TO_DIE = 5
#: On Windows, exit statuses from here on are the codes of faults.
_MIN_FAULT_STATUS = 0xC0000000


@dataclass(frozen=True)
class WorkerSetup:
    """How to start a worker process."""

    plugins: tuple[PluginFile, ...]
    #: Holds the shared tables, each in a file named by its key.
    folder: Path
    threads: int
    memory_limit: float
    #: The interpreter of another environment, which then imports its own packages.
    python: str | None = None
    #: The folder of the run's `Artifacts`, if it is not `folder`.
    artifacts: Path | None = None


class _PostMortem(NamedTuple):
    log: str
    activity: str = ""
    #: The limit that the activity passed, in seconds.
    timeout: float | None = None


class _Process:
    """One worker process, from its start to its end."""

    def __init__(self, setup: WorkerSetup) -> None:
        self.jobs_done = 0
        #: The version of the protocol that it has announced.
        self.version: int | None = None
        self._python = setup.python
        self._status_file = setup.folder / f"status-{uuid.uuid4().hex}"
        self.messages: SimpleQueue[Any] = SimpleQueue()
        self._popen, self._log = spawn(setup.threads, setup.python, setup.folder)
        self._watched = psutil.Process(self._popen.pid)
        self._runners: list[psutil.Process] = []
        self._next_search = time.monotonic() + _SECONDS_BETWEEN_SEARCHES
        self._guard = guard(self._popen.pid)
        #: The size of the table that it has mapped.
        self.table_bytes = 0
        threading.Thread(target=self._read, daemon=True).start()
        paths = map(str, (setup.folder, setup.artifacts or setup.folder, self._status_file))
        tables, artifacts, status_file = paths
        limits = setup.threads, cache_bytes(setup.memory_limit)
        first = protocol.Setup(setup.plugins, tables, artifacts, status_file, *limits)
        self.send(protocol.to_line(first))

    def _read(self) -> None:
        assert self._popen.stdout
        with self._popen.stdout as results, suppress(Exception):
            self.version = decode(results.readline()).version
            if self.version != protocol.VERSION:
                self.kill()
            for line in results:
                if line.endswith(b"\n"):
                    self.messages.put(line)
        self.messages.put(_ENDED)

    def send(self, line: bytes) -> None:
        assert self._popen.stdin
        self._log.seek(0)  # on Windows the worker writes at this position, and does not append
        self._log.truncate(0)
        with suppress(OSError):  # the reader reports a dead worker
            self._popen.stdin.write(line)
            self._popen.stdin.flush()

    @property
    def has_ended(self) -> bool:
        return self._popen.poll() is not None

    def private_bytes(self) -> int:
        """Resident memory, less the mapped tables and libraries that workers share."""
        with suppress(psutil.Error):
            if sys.platform == "win32":
                return sum(member.memory_info().private for member in self._family())
            memory = self._watched.memory_info()
            # macOS does not say what is shared without a privilege.
            own = int(memory.rss - getattr(memory, "shared", self.table_bytes))
            return own + self._runner_bytes()
        return 0

    def _runner_bytes(self) -> int:
        """The memory of its estimators in other environments. They are slow to find."""
        if time.monotonic() > self._next_search:
            self._next_search = time.monotonic() + _SECONDS_BETWEEN_SEARCHES
            with suppress(psutil.Error):
                children = self._watched.children()
                self._runners = [c for c in children if estimator_runner.__file__ in c.cmdline()]
        with suppress(psutil.Error):
            memories = (runner.memory_info() for runner in self._runners)
            return sum(memory.rss - getattr(memory, "shared", 0) for memory in memories)
        return 0

    def _family(self) -> list[psutil.Process]:
        """A virtual environment's python.exe is a launcher, whose child does the work."""
        with suppress(psutil.Error):
            return [self._watched, *self._watched.children(recursive=True)]
        return []

    def kill(self) -> None:
        """End the worker and whatever it started."""
        if sys.platform == "win32":
            for member in (family := self._family()):
                with suppress(psutil.Error):
                    member.kill()
            # Until they are gone, the tables that they mapped cannot be deleted.
            psutil.wait_procs(family[1:], _SECONDS_TO_DIE)
        else:
            with suppress(OSError):
                os.killpg(self._popen.pid, signal.SIGKILL)
        with suppress(OSError):
            self._popen.kill()
        self._popen.wait()

    def dispose(self) -> _PostMortem:
        """Kill it, and gather what it left about its last job."""
        self.kill()
        if self._guard:
            with self._guard:
                self._guard.kill()
        with suppress(OSError):
            assert self._popen.stdin
            self._popen.stdin.close()
        with self._log as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            text = log.read().decode(errors="replace")
        with suppress(OSError, ValueError):  # it was doing nothing that is watched
            first, _, stack = self._status_file.read_text(errors="replace").partition("\n")
            status = json.loads(first)
            text = f"While {status['activity']}:\n{text}{stack}"
            return _PostMortem(text, status["activity"], status["seconds"] if stack else None)
        return _PostMortem(text)

    def cause_of_death(self) -> Failure:
        with suppress(subprocess.TimeoutExpired):
            self._popen.wait(1)
        log, activity, timeout = self.dispose()
        if timeout is not None:
            text = f"Stopped after {timeout:g} s of {activity.split()[0]}."
            return Failure("timeout", text, log, activity)
        if self._python and self.version != protocol.VERSION:
            text = (
                f"{self._python} has no automl that speaks version {protocol.VERSION} of the "
                "worker protocol, which came with 0.3.0. Install this release of automl there."
            )
            return Failure("crash", text, log)
        return Failure("crash", describe_exit(self._popen.returncode), log, activity)


def describe_exit(code: int) -> str:
    """Say in a sentence what a process's exit status means."""
    if code >= _MIN_FAULT_STATUS:
        return f"Its process died of the Windows exception {code:#X}.".replace("0X", "0x")
    if code >= 0:
        return f"It ended its process with exit status {code}."
    name = {one.value: one.name for one in signal.Signals}.get(-code, f"signal {-code}")
    hint = ", which may mean that memory ran out" if name == "SIGKILL" else ""
    return f"Its process died of {name}{hint}."


class Worker:
    """Runs one job at a time in a process that it replaces when needed.

    Call `run` from one long-lived thread: on Linux the process dies with the thread that made it.
    """

    def __init__(self, setup: WorkerSetup) -> None:
        self.setup = setup
        self.compiled = False
        self._process: _Process | None = None
        self._closed = False
        self._lock = threading.Lock()

    def run(self, request: Request, kill_after: float) -> bytes:
        """Run one job, and return the message that holds its result or `Failure`."""
        deadline = time.monotonic() + kill_after
        with self._lock:
            result = Failure("unfinished", "The run ended first.")
            reply = result if self._closed else self._run(request, deadline)
        return reply if isinstance(reply, bytes) else protocol.to_line(reply)

    def _run(self, request: Request, deadline: float) -> bytes | Failure:
        if self._process and self._process.has_ended:
            self._discard()
        process = self._process = self._process or _Process(self.setup)
        if request.data_key:
            with suppress(OSError):  # the job reports a missing table
                process.table_bytes = (self.setup.folder / request.data_key).stat().st_size
        process.send(request.line)
        reply = self._await(process, request, deadline)
        failure = (
            decode(reply) if isinstance(reply, bytes) and protocol.holds(reply, Failure) else reply
        )
        if isinstance(failure, Failure) and failure.status == "memory" and process.jobs_done:
            # Other algorithms' caches and leaks counted against it, so it gets a clean start.
            process.kill()
            return self._run(request, deadline)
        process.jobs_done += 1
        return reply

    def _await(self, process: _Process, request: Request, deadline: float) -> bytes | Failure:
        while True:
            with suppress(Empty):
                message = process.messages.get(timeout=_SECONDS_BETWEEN_CHECKS)
                if message is _ENDED:
                    break
                if message != _COMPILING:
                    return message
                self.compiled = True
                announce_compiling()
                if request.is_warm_up:  # a budget does not cover compiling
                    deadline = math.inf
            if process.private_bytes() > (limit := self.setup.memory_limit):
                self._process = None
                text = f"It needed more than the memory limit of {limit / 1e6:,.0f} MB."
                return Failure("memory", text, process.dispose().log)
            if time.monotonic() > deadline or self._closed:
                self._process = None
                return Failure("unfinished", "The time budget ended first.", process.dispose().log)
            if process.has_ended:  # a child of the plugin's may be holding the pipe open
                process.kill()
        self._process = None
        return process.cause_of_death()

    def close(self) -> None:
        """Kill the process, which ends any job in progress."""
        self._closed = True
        if process := self._process:
            process.kill()  # a job in progress now ends, and frees the lock
        with self._lock:
            self._discard()

    def _discard(self) -> None:
        if process := self._process:
            self._process = None
            process.dispose()


class ProcessExecutor(Executor):
    """Local workers, which share each table through a memory-mapped file."""

    def __init__(self, setup: WorkerSetup, slots: int) -> None:
        super().__init__()
        self.slots, self._folder = slots, setup.folder
        self._workers = [Worker(setup) for _ in range(slots)]

    def share(self, key: str, data: SearchData) -> None:
        """Write the table to a file that every worker maps into memory."""
        safetensors.numpy.save_file(data.to_arrays(), self._folder / key)
        release_pages(data.table.dense())

    def run(self, slot: int, job: Job, kill_after: float) -> Any:
        """Send the job to the slot's worker process, and decode its reply."""
        reply = self._workers[slot].run(Request.of(job), kill_after)
        self.compiled |= self._workers[slot].compiled
        return decode(reply)

    def close(self) -> None:
        """Kill every worker process."""
        for one in self._workers:
            one.close()
        super().close()
