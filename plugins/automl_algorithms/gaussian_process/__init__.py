"""Gaussian-process regression on partitions of nearby rows: defaults, limits and search space."""

import math

import automl
from automl_algorithms._common.parameters import (
    BOOLEAN,
    SCALING_RULES,
    Limits,
    Rules,
    scaling_space,
)
from automl_algorithms._common.registration import built_in, lazy

DEFAULTS = {
    "linear_range": 2.0,
    "whitening": 0.0,
    "selection": 0.3,
    "mixing": 0.3,
    "steps": None,
    "cell_rows": 1000,
    "exact": False,
}
_MAX_CELL_ROWS = 8000
_RULES: Rules = {
    **SCALING_RULES,
    "steps": Limits(1, 1_000_000, integer=True),
    "selection": Limits(0, 10),
    "mixing": Limits(0, 10),
    "cell_rows": Limits(16, _MAX_CELL_ROWS, integer=True),
    "exact": BOOLEAN,
}


def default_steps(n_rows: int) -> int:
    """The number of steps of metric learning when `steps` is None."""
    return 10 + math.ceil(0.6 * math.sqrt(n_rows))


def _space(trial: automl.Trial) -> automl.Params:
    return {
        **scaling_space(trial),
        "selection": trial.suggest_float("selection", 0.03, 1.5, log=True),
        "mixing": trial.suggest_categorical("mixing", [0.0, 0.1, 0.3, 0.8]),
    }


def _solve_larger_cells(train: automl.Fold, params: automl.Params, effort: float) -> automl.Params:
    if len(train.target) <= params["cell_rows"]:
        return {}
    return {
        "cell_rows": min(round(params["cell_rows"] * effort**0.6), _MAX_CELL_ROWS),
        "steps": round((params["steps"] or default_steps(len(train.target))) * effort**0.7),
    }


@automl.hookimpl
def automl_algorithms() -> list[automl.Algorithm]:
    return [
        built_in(
            "gaussian_process",
            lazy("gaussian_process.fitting", "fit"),
            DEFAULTS,
            _RULES,
            space=_space,
            description="A Gaussian process with a learnt distance metric",
            restore=lazy("gaussian_process.model", "restore"),
            warm_up=lazy("gaussian_process.fitting", "warm_up"),
            refine=_solve_larger_cells,
        ),
    ]
