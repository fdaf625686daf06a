"""The linear family: one objective, three losses, two penalties and several solvers."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import automl

_SOLVER = {"tol": None, "max_iter": 200}
_PENALISED = {**_SOLVER, "path": False}
_DESCENT = {"learning_rate": None, "epochs": None, "tol": None}


def _lazy(module: str, function: str) -> Callable[..., Any]:
    """Listing the algorithms and predicting with them need neither Numba nor SciPy."""
    return lambda *arguments: getattr(import_module(f"{__name__}.{module}"), function)(*arguments)


def _algorithm(
    name: str, description: str, defaults: automl.Params, tuned: bool = True
) -> automl.Algorithm:
    return automl.Algorithm(
        name,
        _lazy("fitting", name),
        defaults=defaults,
        space=_lazy("spaces", name) if tuned else None,
        description=description,
        restore=_lazy("model", "restore"),
        warm_up=_lazy("warming", "warm_up"),
        report_params={"path": True} if "path" in defaults else {},
    )


@automl.hookimpl
def automl_algorithms() -> list[automl.Algorithm]:
    return [
        _algorithm("ols", "Least squares, or logistic regression, unpenalised", _SOLVER, False),
        _algorithm(
            "gd_linear", "A linear model by gradient descent", {"reg_lambda": 0.0, **_DESCENT}
        ),
        _algorithm(
            "gd_poly",
            "Gradient descent on powers and products of the numeric columns",
            {"degree": 2, "reg_lambda": 1e-4, **_DESCENT},
        ),
        _algorithm(
            "ridge", "The L2 penalty: shrinks every weight", {"reg_lambda": 1e-3, **_PENALISED}
        ),
        _algorithm(
            "lasso", "The L1 penalty: removes useless columns", {"reg_lambda": None, **_PENALISED}
        ),
        _algorithm(
            "elastic_net",
            "Both penalties: keeps correlated columns together",
            {"reg_lambda": None, "l1_ratio": 0.5, **_PENALISED},
        ),
    ]
