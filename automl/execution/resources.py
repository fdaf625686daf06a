"""How the cores and the memory are divided, and whether a table fits at all."""

import math

from automl._utils.machine import available_memory
from automl.errors import InputError

_SMALL_TABLE_CELLS = 1_000_000
#: From this many cells on, one fit can keep several threads busy.
_LARGE_TABLE_CELLS = 10_000_000
_THREADS_ON_LARGE_TABLES = 4
#: A worker holds validation rows, and a prepared copy of each inner training fold.
_COPIES_PER_WORKER = 6
_IDLE_WORKER_BYTES, _SAMPLING_WORKER_BYTES = 200_000_000, 1_000_000_000
MAX_CACHE_BYTES = 1_500_000_000
#: The rest of a worker's memory is for the running fit and its trial's models.
_CACHE_SHARE = 1 / 3


def cache_bytes(memory_limit: float) -> int:
    """The limit on the fold caches of a worker that may use this much memory."""
    return int(min(MAX_CACHE_BYTES, _CACHE_SHARE * memory_limit))


class OwnMemory:
    """Holds this process to `--memory-limit`.

    Only its growth counts, because a notebook may hold much that is not the run's.
    """

    def __init__(self, limit: int | None) -> None:
        self._limit, self._at_start = limit, _private_bytes() if limit else 0

    def excess(self) -> str | None:
        """A message for the user, if the limit is passed."""
        if self._limit and (used := _private_bytes() - self._at_start) > self._limit:
            return (
                f"The main process needed {used / 1e6:,.0f} MB, more than the memory limit of "
                f"{self._limit / 1e6:,.0f} MB. Raise --memory-limit, or use fewer rows or tables."
            )
        return None


def _private_bytes() -> int:
    import psutil

    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def worker_bytes(table_bytes: int) -> int:
    """Estimate the memory that a worker needs for a table of this size."""
    return table_bytes * _COPIES_PER_WORKER


def require_memory(
    name: str, table_bytes: int, memory_limit: int | None, reading_copies: float | None = None
) -> None:
    """Refuse a table that could not be searched.

    `reading_copies` is given if the search may sample rows. Then it is enough that this many times
    `table_bytes` fit while the table is read.
    """
    available, needed = min(available_memory(), memory_limit or math.inf), worker_bytes(table_bytes)
    advice = "Give `fit` a --time-budget, so that it searches on samples, or"
    if reading_copies is not None:
        needed = min(needed, max(int(reading_copies * table_bytes), _SAMPLING_WORKER_BYTES))
        advice = "Search on a sample of its rows, then"
    if needed > available:
        raise InputError(
            f"A search on {name} needs about {needed / 1e9:,.2f} GB, and {available / 1e9:,.2f} GB "
            f"may be used. {advice} train on all rows from disk: "
            'automl.Classifier("xgb_style").fit("big.parquet", "target").'
        )


def divide_cpus(
    cpus: int, n_studies: int, table_cells: int, jobs_per_study: int = 1
) -> tuple[int, int]:
    """Choose the number of workers, and of threads for each.

    Fits on a small table gain little from threads, so its studies are divided among workers.
    """
    workers = min(cpus, n_studies * (jobs_per_study if table_cells < _SMALL_TABLE_CELLS else 1))
    if table_cells >= _LARGE_TABLE_CELLS:
        workers = min(workers, cpus // _THREADS_ON_LARGE_TABLES)
    affordable = available_memory() // (_IDLE_WORKER_BYTES + worker_bytes(8 * table_cells))
    workers = max(1, min(workers, affordable))
    return workers, cpus // workers
