"""A file that a plugin adds to every run's folder."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from automl.statistics.results import Results


@dataclass(frozen=True)
class ReportWriter:
    """`name` is the file's name, and `render` returns its content, or None for no file."""

    name: str
    render: Callable[[Results], str | bytes | None]
