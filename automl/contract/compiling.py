"""The notice that kernels are compiling."""

import logging
from functools import cache

logger = logging.getLogger("automl.compiling")


def times_announced() -> int:
    calls = announce_compiling.cache_info()
    return calls.hits + calls.misses


@cache
def announce_compiling() -> None:
    """Call before compiling. The user is told once, and a run keeps the wait out of its budget."""
    logger.warning("Compiling kernels for this machine. This happens once and is not timed.")
