"""A named table that a plugin offers."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from automl.contract.fold import Task

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Dataset:
    """`load` returns the features and the `target` column, and is called only when needed."""

    name: str
    load: Callable[[], pd.DataFrame]
    target: str
    task: Task | None = None
    suites: Collection[str] = ()
    credit: str = ""
    licence: str = ""
