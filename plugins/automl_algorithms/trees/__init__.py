"""Tree learners on one histogram engine."""

from functools import partial

import automl
from automl_algorithms._common.registration import built_in, lazy
from automl_algorithms.trees.learners.catalogue import LEARNERS, RULES, scale_booster

#: A byte for each cell by rows and by columns, and the gradients.
_BYTES_PER_CELL = 3.0


@automl.hookimpl
def automl_algorithms() -> list[automl.Algorithm]:
    """Register the tree learners, without importing Numba."""
    return [
        built_in(
            name,
            lazy(f"trees.learners.{name}", "fit"),
            rules=RULES,
            fills_sparse=True,
            restore=lazy("trees.model", "restore"),
            warm_up=partial(lazy("trees.learners.warm_up", "warm_up"), name),
            hints=automl.SearchHints(
                scale=scale_booster if "early_stopping_rounds" in learner.defaults else None,
                bytes_per_cell=_BYTES_PER_CELL,
            ),
            **learner._asdict(),
        )
        for name, learner in LEARNERS.items()
    ]
