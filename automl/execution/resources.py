"""How the cores and the memory are divided, and whether a table fits at all."""

from automl._utils.machine import available_memory
from automl.errors import InputError

_SMALL_TABLE_CELLS = 1_000_000
#: From this many cells on, one fit can keep several threads busy.
_LARGE_TABLE_CELLS = 10_000_000
_THREADS_ON_LARGE_TABLES = 4
#: A worker holds validation rows, and a prepared copy of each inner training fold.
_COPIES_PER_WORKER = 6
_IDLE_WORKER_BYTES = 200_000_000


def worker_bytes(table_bytes: int) -> int:
    """Estimate the memory that a worker needs for a table of this size."""
    return table_bytes * _COPIES_PER_WORKER


def require_memory(name: str, table_bytes: int, memory_limit: int | None) -> None:
    """Refuse a table that one worker could not search."""
    available = min(available_memory(), memory_limit or available_memory())
    if worker_bytes(table_bytes) > available:
        raise InputError(
            f"A search on {name} needs about {worker_bytes(table_bytes) / 1e9:,.2f} GB a worker, "
            f"and {available / 1e9:,.2f} GB may be used. Search on a sample of its rows, then "
            'train on all from disk: automl.Classifier("xgb_style").fit("big.parquet", "target").'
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
