"""What a result depends on, as a run records it."""

import hashlib
import json
import platform
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
import psutil

from automl._utils.machine import available_cpus
from automl._utils.plain import digest, to_json
from automl.preprocessing.ngrams import corpora_of
from automl.records.types import RunInfo
from automl.registry import Registry
from automl.running.settings import Settings
from automl.search.study import SearchPlan
from automl.splits.given import describe_splits
from automl.tables.problem import Problem
from automl.tables.storage import release_pages

_VALUES_PER_PIECE = 2**24
_LIBRARIES = ("automl-suite", "numpy", "numba", "optuna", "pandas", "scipy", "scikit-learn")


def fingerprints(problem: Problem, plan: SearchPlan, inner_folds: int) -> dict[str, str]:
    """Digests of a table and its splits, by the name that the user is told when one changes."""
    data, splits = plan.data, plan.data.splits
    folds: list[object] = [
        splits.kind,
        splits.outer_folds,
        inner_folds,
        data.subsampling,
    ]
    # Inferred groups also keep identical rows together.
    folds += ["inferred"] * problem.groups_inferred
    folds += filter(None, [problem.duplicates])
    if problem.given_splits:  # all of them, so that running more of them reuses the trials
        folds += _bytes_digest([problem.given_splits.roles])
    texts = [array for corpus in corpora_of(data.table).values() for array in corpus.counts]
    cells = _bytes_digest([data.table.dense(), data.weights, *texts])
    return {
        "the data": digest([data.table.columns, cells]),
        "the target": digest([data.task, plan.record.classes, _bytes_digest([data.y])]),
        # More repeats leave the earlier splits as they were, so they are not part of this.
        "the splits": digest([*folds, _bytes_digest([problem.groups, problem.times])]),
    }


def split_fingerprints(plan: SearchPlan) -> list[str]:
    """A digest of the training and test rows of each outer split, however they were chosen."""
    splits = plan.data.splits
    return [
        digest(_bytes_digest(np.sort(rows).astype("<i8") for rows in splits.outer(split)))
        for split in range(splits.n_outer)
    ]


def _bytes_digest(arrays: Iterable[np.ndarray | None]) -> list[str | None]:
    return [None if array is None else _sha256(np.ascontiguousarray(array)) for array in arrays]


def _sha256(array: np.ndarray) -> str:
    values, hashed = array.reshape(-1), hashlib.sha256()
    for start in range(0, len(values), _VALUES_PER_PIECE):
        hashed.update(values[start : start + _VALUES_PER_PIECE].data)
        release_pages(array)
    return hashed.hexdigest()


def run_info(
    command: str,
    started: float,
    settings: Settings,
    plans: Sequence[SearchPlan],
    registry: Registry,
) -> RunInfo:
    """Describe a run that began at `started`, on the clock of `time.monotonic`."""
    seconds = time.monotonic() - started
    began = (datetime.now(UTC) - timedelta(seconds=seconds)).isoformat(timespec="seconds")
    values = vars(settings) | {"splits": describe_splits(settings.splits)}
    given = {name: v for name, v in values.items() if v not in (None, (), [], {})}
    given.pop("scheduler", None)
    if settings.estimators:
        given["estimators"] = {name: each.to_json() for name, each in settings.estimators.items()}
    algorithms = dict.fromkeys(plan.base(name) for plan in plans for name in plan.learners)
    return RunInfo(
        command,
        began,
        seconds,
        json.loads(to_json(given)),
        versions(registry, algorithms),
        machine(),
    )


@cache
def _library_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {n: metadata.version(n) for n in _LIBRARIES}


def versions(registry: Registry, algorithms: Iterable[str]) -> dict[str, str]:
    """The versions of Python, of the main libraries and of these algorithms' plugins."""
    plugins = [registry.algorithms.providers[name] for name in algorithms]
    return _library_versions() | {p.package: p.version or p.fingerprint[:12] for p in plugins}


def machine() -> Mapping[str, Any]:
    """The hardware that timings were measured on."""
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
        "cpus": available_cpus(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
    }


def _processor() -> str:
    from llvmlite.binding import get_host_cpu_name

    return str(get_host_cpu_name())
