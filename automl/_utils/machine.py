"""The cores and memory that this process may use, within the limits of its control groups."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path, PurePosixPath

from automl.errors import InputError

_PROCESS = Path("/proc/self")


def memory_limit() -> float:
    """In bytes, or infinity."""
    limits = [math.inf]
    for group in _groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # "max" is no limit
                limits.append(int((group / name).read_text()))
    return min(limits)


def available_memory() -> int:
    """Free bytes, or a container's limit if that is lower."""
    import psutil

    return int(min(psutil.virtual_memory().available, memory_limit()))


def cpu_quota() -> float:
    """In cores, or infinity."""
    quotas = [math.inf]
    for group in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                if quota > 0:
                    quotas.append(quota / period)
    return min(quotas)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and its ancestors, in versions 1 and 2."""
    try:
        memberships = (_PROCESS / "cgroup").read_text(errors="replace").splitlines()
        mounts = (_PROCESS / "mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return
    paths = {}
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for fields in map(str.split, mounts):
        kind, options = fields[fields.index("-") + 1], fields[-1].split(",")
        if kind in paths and (kind == "cgroup2" or controller in options):
            # A container may have only a branch of the tree mounted.
            root, point = map(_unescape, fields[3:5])
            own = paths[kind]
            below = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            yield from (Path(point, group) for group in (below, *below.parents))


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


@cache
def available_cpus() -> int:
    """The cores that this process may use, after affinity masks and container quotas."""
    from joblib import cpu_count

    # joblib reads only the root group's quota.
    return math.ceil(min(cpu_count(), cpu_quota()))


def cpu_budget(jobs: int | None) -> int:
    """Resolve a user's count: None or -1 is every core, and -2 all but one."""
    if jobs is None:
        return available_cpus()
    if jobs == 0:
        raise InputError("The number of jobs cannot be 0. Use -1 for every core.")
    return jobs if jobs > 0 else max(1, available_cpus() + 1 + jobs)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """More threads round differently, and on a busy machine make small products far slower."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield
