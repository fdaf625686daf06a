"""Finds columns that say the target in other words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from automl.contract.table import Table
from automl.tables.problem import Note

_SAMPLED_ROWS = 4_000
#: How much of the target's disorder may be left after sorting by a leak.
_LEFT_OVER = 0.03
#: With less disorder to remove, some column would remove it by chance.
_LEAST_DISORDER = 7
#: A sorted file may have had a few rows added.
_OUT_OF_ORDER = 0.02


def leak_notes(
    table: Table, sources: Sequence[str], y: np.ndarray, n_classes: int, remedy: str
) -> list[Note]:
    """A warning for each raw column that leaks. `sources` names one for each of the table's."""
    return [
        Note(
            f"Likely leak: column {name!r} alone gives the target almost exactly. If it is "
            f"not known at the time of predicting, {remedy}.",
            "warning",
        )
        for name in dict.fromkeys(sources[i] for i in _leaking_columns(table, y, n_classes))
    ]


def sorts_target(y: np.ndarray | None, n_classes: int, numbers: np.ndarray) -> bool:
    """Whether rows in the order of `numbers` are sorted by the target, or come class by class."""
    if y is None:
        return False
    steps = np.diff(y[np.argsort(numbers, kind="stable")])
    changes = np.count_nonzero(steps)
    if not n_classes:
        return bool(min((steps > 0).sum(), (steps < 0).sum()) <= _OUT_OF_ORDER * changes)
    shares = np.bincount(y) / len(y)
    return bool(changes - (n_classes - 1) <= (1 - shares @ shares) * len(y) / 4)


def _leaking_columns(table: Table, y: np.ndarray, n_classes: int) -> Iterator[int]:
    """The columns by which sorted rows have nearly the same target as their neighbours."""
    rows = _sampled_rows(y, n_classes)
    if n_classes:
        target = y[rows]
        shares = np.bincount(target) / len(rows)
        least = np.count_nonzero(shares) - 1
        by_chance = (1 - shares @ shares) * (len(rows) - 1) - least
    else:
        target = np.searchsorted(np.sort(y[rows]), y[rows]) / len(rows)
        least, by_chance = np.ptp(target), np.abs(np.diff(target)).sum() - np.ptp(target)
    for index in range(table.n_columns if by_chance >= _LEAST_DISORDER else 0):
        steps = np.diff(target[np.argsort(table.column(index)[rows], kind="stable")])
        disorder = np.count_nonzero(steps) if n_classes else np.abs(steps).sum()
        if disorder - least <= _LEFT_OVER * by_chance:
            yield index


def _sampled_rows(y: np.ndarray, n_classes: int) -> np.ndarray:
    """Rows in random order, with rare classes kept whole."""
    generator = np.random.default_rng(0)
    if not n_classes:
        return generator.choice(len(y), min(len(y), _SAMPLED_ROWS), replace=False)
    chances = max(_SAMPLED_ROWS / n_classes, 20) / np.bincount(y)
    return generator.permutation(np.flatnonzero(generator.random(len(y), np.float32) < chances[y]))
