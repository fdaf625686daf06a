"""The program that a worker process runs: jobs in on standard input, results out.

It is started as a module, so it never imports the user's `__main__`. Other releases start it by
this name. `execution/protocol.py` describes the messages.
"""

import ctypes
import faulthandler
import gc
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

from automl.execution.spawning import SPARE

#: What a worker that is started ahead of need imports meanwhile.
_LIKELY_NEEDED = ("numba", "scipy.linalg")
_PR_SET_PDEATHSIG = 1


def _die_with(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
        with suppress(OSError):  # short of memory, the kernel should end us and not the run
            Path("/proc/self/oom_score_adj").write_text("1000")
    else:
        import psutil

        def watch() -> None:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(parent).wait()
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    child.kill()
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _watchdog(status: BinaryIO, activity: str, seconds: float) -> Iterator[None]:
    """The status file gets a line of JSON and, only after a timeout, the stack below it.

    faulthandler's timer needs no GIL, so it also ends a hang in native code.
    """
    status.write(json.dumps({"activity": activity, "seconds": seconds}).encode() + b"\n")
    faulthandler.dump_traceback_later(seconds, exit=True, file=status)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        status.seek(0)
        status.truncate()


def _read_job(line: bytes) -> Any:
    """Importing a module registers its jobs. A search's workers never need the last two."""
    from automl._utils.plain import UnknownTypeError, decode

    with suppress(UnknownTypeError):
        return decode(line)
    import automl.gate.jobs
    import automl.testing.runner  # noqa: F401

    return decode(line)


def main(parent: int) -> None:
    """Serve jobs until standard input ends, or the process `parent` does."""
    _die_with(parent)
    # What plugins print goes to the log, and what they read is empty: the pipes are ours.
    jobs, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.enable()

    gc.disable()  # imports make no garbage, and looking for it takes a third of their time
    import automl.search.ensemble
    import automl.search.estimator_trial
    import automl.search.importance
    import automl.search.refitting  # noqa: F401
    from automl._utils.plain import decode, map_file, view_arrays
    from automl.contract.hooks import logger
    from automl.execution import protocol
    from automl.execution.context import Failure, WorkerContext
    from automl.records.artifacts import Artifacts
    from automl.registry import load_registry
    from automl.splits.folds import SearchData

    def send(message: Any) -> None:
        results.write(protocol.to_line(message))
        results.flush()

    class ForwardCompiling(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send(protocol.Compiling())

    send(protocol.Ready(protocol.VERSION))
    logger.addHandler(ForwardCompiling())
    for module in _LIKELY_NEEDED if SPARE in sys.argv else ():
        import_module(module)
    setup = decode(jobs.readline())
    worker = WorkerContext(
        load_registry(setup.plugins),
        lambda key: SearchData.from_arrays(view_arrays(map_file(Path(setup.tables, key)))),
        setup.threads,
        Artifacts(Path(setup.artifacts)),
        partial(_watchdog, Path(setup.status_file).open("wb", buffering=0)),  # noqa: SIM115
        setup.cache_bytes,
    )
    gc.freeze()
    gc.enable()
    for line in jobs:
        try:
            send(worker.execute(_read_job(line)))
        except (TypeError, ValueError) as error:  # a newer run's job, or a plugin's odd value
            send(Failure.of(error))


if __name__ == "__main__":
    main(int(sys.argv[1]))
