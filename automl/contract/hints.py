"""What an algorithm may tell a search, so that a time budget for one model goes further."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_ROWS, _COLUMNS = 5_000, 20


@dataclass(frozen=True)
class FitCost:
    """The time of one fit on one thread, as a power law in the size of the table.

    It is only a first estimate: a search corrects it by the times that it measures.

    Parameters
    ----------
    seconds : float
        The time for 5,000 rows, 20 columns and one output.
    row_exponent, column_exponent, output_exponent : float, default 1
        How the time grows with each. Three or more classes have an output each.
    """

    seconds: float
    row_exponent: float = 1.0
    column_exponent: float = 1.0
    output_exponent: float = 1.0

    def estimate(self, rows: float, columns: float, outputs: int) -> float:
        """Estimate the seconds of one fit.

        Parameters
        ----------
        rows, columns : float
            The size of the training fold.
        outputs : int

        Returns
        -------
        float
        """
        return float(
            self.seconds
            * (rows / _ROWS) ** self.row_exponent
            * (columns / _COLUMNS) ** self.column_exponent
            * outputs**self.output_exponent
        )


@dataclass(frozen=True)
class SearchHints:
    """Optional advice for a search for one model under a time budget. No leaderboard uses it.

    Parameters
    ----------
    cost : FitCost, optional
        The time of a fit with the defaults. Without it, a booster's is assumed.
    portfolio : sequence of (mapping, FitCost), optional
        Settings with their costs, the most useful first. They are tried after the defaults and
        before any tuning, and are never pruned. They may lie outside `Algorithm.space`.
    scale : callable, optional
        ``scale(params, factor)`` returns the changes that suit a setting to `factor` times as many
        rows, such as larger trees.
    bytes_per_cell : float, default 24
        The memory that a fit needs for each training cell. It limits how far a sample may grow.
    """

    cost: FitCost | None = None
    portfolio: Sequence[tuple[Mapping[str, Any], FitCost]] = ()
    scale: Callable[[Mapping[str, Any], float], Mapping[str, Any]] | None = None
    bytes_per_cell: float = 24.0
