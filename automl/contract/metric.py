"""A way to score predictions."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from automl.contract.fold import TASKS, Task


@dataclass(frozen=True)
class Metric:
    """`score(truth, predictions, weights)`, on what `Fold` holds and `Model.predict` returns.

    Regression values are in the user's units. `perfect` is the score of flawless predictions.
    """

    name: str
    score: Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]
    tasks: Collection[Task] = TASKS
    higher_is_better: bool = False
    perfect: float = 0.0
    #: Whether the score is undefined on rows that lack one of the classes.
    needs_every_class: bool = False

    def error(self, score: Any) -> Any:
        """The distance of one score or many from perfect, so that lower is better."""
        return score_to_error(score, self.higher_is_better, self.perfect)


def score_to_error(score: Any, higher_is_better: bool, perfect: float) -> Any:
    return perfect - score if higher_is_better else score - perfect
