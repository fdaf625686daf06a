"""Whole commands, timed from outside."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    #: Of the command and its workers.
    cpu_seconds: float
    #: Of the largest of those processes.
    peak_megabytes: float


def cost_of(*arguments, **environment):
    command = [sys.executable, "-m", "automl", *map(str, arguments)]
    began = time.perf_counter()
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | environment, **silent) as run:
        _, status, usage = os.wait4(run.pid, 0)
    assert status == 0, command
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3)


def megabytes_in(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6
