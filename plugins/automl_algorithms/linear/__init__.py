"""The linear family: one objective, convex losses, two penalties and several solvers."""

import automl
from automl_algorithms._common.parameters import BOOLEAN, Limits, Rules
from automl_algorithms._common.registration import ALL_LOSSES, DEFAULT_LOSSES, built_in, lazy

_SOLVER = {"tol": None, "max_iter": 200}
_PENALISED = {**_SOLVER, "path": False}
_DESCENT = {"learning_rate": None, "epochs": None, "tol": None}
_RULES: Rules = {
    "reg_lambda": Limits(0),
    "tol": Limits(0),
    "l1_ratio": Limits(0, 1),
    "learning_rate": Limits(0, above_low=True),
    "epochs": Limits(1, integer=True),
    "max_iter": Limits(1, integer=True),
    "degree": Limits(1, 20, integer=True),
    "path": BOOLEAN,
}


def _algorithm(
    name: str, description: str, defaults: automl.Params, tuned: bool = True
) -> automl.Algorithm:
    # A fixed learning rate needs a bounded curvature, which only the default losses have.
    is_descent = "epochs" in defaults
    return built_in(
        name,
        lazy("linear.fitting", name),
        defaults,
        _RULES,
        space=lazy("linear.spaces", name) if tuned else None,
        description=description,
        restore=lazy("linear.model", "restore"),
        warm_up=lazy("linear.fitting", "warm_up"),
        report_params={"path": True} if "path" in defaults else {},
        losses=DEFAULT_LOSSES if is_descent else ALL_LOSSES,
        monotone_losses=() if is_descent else ALL_LOSSES,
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
