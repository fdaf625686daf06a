"""A run's presence on one Dask worker: its tables, and the processes that its jobs run in.

Dask can neither stop a hang nor contain a crash, so jobs run in the same processes as locally.
"""

from __future__ import annotations

import pickle
import shutil
import tempfile
import weakref
from pathlib import Path

from distributed import get_worker

from automl.registry import PluginFile
from automl.running.processes import Worker, WorkerSetup
from automl.running.resources import available_memory

_outposts: weakref.WeakValueDictionary[str, Outpost] = weakref.WeakValueDictionary()


class Outpost:
    """Made as a Dask actor, which Dask releases when the run ends or its client is lost."""

    def __init__(self, run: str, plugins: tuple[PluginFile, ...], memory_limit: int | None) -> None:
        host = get_worker()
        self.folder = Path(tempfile.mkdtemp(prefix="automl-", dir=host.local_directory))
        setup = WorkerSetup(plugins, self.folder, 1, memory_limit or available_memory())
        self.lanes = [Worker(setup) for _ in range(host.state.nthreads)]
        weakref.finalize(self, _leave, self.lanes, self.folder)
        _outposts[run] = self


def _leave(workers: list[Worker], folder: Path) -> None:
    for worker in workers:
        worker.close()
    shutil.rmtree(folder, ignore_errors=True)


def receive_table(run: str, key: str, content: bytes) -> None:
    draft = _outposts[run].folder / f"{key}.draft"
    draft.write_bytes(content)
    draft.replace(draft.with_suffix(""))


def run_job(
    run: str, lane: int, data_key: str | None, job: bytes, kill_after: float
) -> tuple[bytes, bool] | None:
    """The pickled result, and whether kernels compiled. None if this worker is not equipped."""
    outpost = _outposts.get(run)
    if outpost is None or (data_key and not (outpost.folder / data_key).exists()):
        return None
    worker = outpost.lanes[lane % len(outpost.lanes)]
    del outpost  # a running job must not keep the outpost of a lost run alive
    return pickle.dumps(worker.run(pickle.loads(job), kill_after)), worker.compiled
