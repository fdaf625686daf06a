"""Per-run state on a Dask worker: its tables and subprocesses.

Dask can neither stop a hang nor contain a crash, so jobs run in the same processes as locally.
"""

from __future__ import annotations

import shutil
import tempfile
import threading
import weakref
from dataclasses import replace
from pathlib import Path

from distributed import get_worker

from automl._utils.machine import available_memory
from automl.execution.processes import Worker, WorkerSetup
from automl.execution.protocol import Request, named_files
from automl.plugin_files import PluginFile
from automl.records.artifacts import Artifacts

_states: weakref.WeakValueDictionary[str, DaskWorkerState] = weakref.WeakValueDictionary()


class DaskWorkerState:
    """Made as a Dask actor, which Dask releases when the run ends or its client is lost."""

    def __init__(self, run: str, plugins: tuple[PluginFile, ...], memory_limit: int | None) -> None:
        host = get_worker()
        self.folder = Path(tempfile.mkdtemp(prefix="automl-", dir=host.local_directory))
        threads = host.state.nthreads
        limit = memory_per_thread(memory_limit, host.memory_manager.memory_limit, threads)
        setup = WorkerSetup(plugins, self.folder, 1, limit)
        # Each has a folder of its own, which holds the files of one job at a time.
        folders = (Path(tempfile.mkdtemp(dir=self.folder)) for _ in range(threads))
        self.workers = [Worker(replace(setup, artifacts=folder)) for folder in folders]
        self.locks = [threading.Lock() for _ in range(threads)]
        weakref.finalize(self, _clean_up, self.workers, self.folder)
        _states[run] = self


def memory_per_thread(asked: int | None, dask_limit: int | None, threads: int) -> int:
    """Dask watches only its own process, so its limit is divided among ours."""
    if not dask_limit:
        return asked or available_memory()
    return min(asked, dask_limit) if asked else min(available_memory(), dask_limit // threads)


def _clean_up(workers: list[Worker], folder: Path) -> None:
    for worker in workers:
        worker.close()
    shutil.rmtree(folder, ignore_errors=True)


def receive_table(run: str, key: str, content: bytes) -> None:
    """Keep a shared table for the jobs of a run. `run_job` reports a run that is unknown here."""
    # Windows cannot replace a table that is mapped.
    if (state := _states.get(run)) and not (state.folder / key).exists():
        draft = state.folder / f"{key}.draft"
        draft.write_bytes(content)
        draft.replace(draft.with_suffix(""))


def run_job(
    run: str, thread: int, request: Request, files: list[bytes], kill_after: float
) -> tuple[bytes, list[bytes], bool] | None:
    """Run a job that needs these artifacts.

    Returns
    -------
    tuple or None
        The reply, the new artifacts that it names, and whether kernels were compiled. None if
        this worker lacks the run's state or the job's table.
    """
    state = _states.get(run)
    if state is None or (request.data_key and not (state.folder / request.data_key).exists()):
        return None
    thread %= len(state.workers)
    worker, lock = state.workers[thread], state.locks[thread]
    del state  # a running job must not keep the state of a lost run alive
    artifacts = Artifacts(worker.setup.artifacts)
    with lock:
        artifacts.keep_only(())
        given = {artifacts.write(content) for content in files}
        reply = worker.run(request, kill_after)
        made = filter(artifacts.exists, named_files(reply) - given)
        return reply, list(map(artifacts.read, made)), worker.compiled
