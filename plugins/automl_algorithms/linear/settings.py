"""Checks the parameters that a user or a search gives."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

import automl

_HIGHEST_DEGREE = 20
_AT_LEAST_ZERO = (Real, lambda value: 0 <= value < math.inf, "a number of 0 or more")
_COUNT = (Integral, lambda value: value >= 1, "a whole number of 1 or more")
_RULES: dict[str, tuple[Any, Any, str]] = {
    "reg_lambda": _AT_LEAST_ZERO,
    "tol": _AT_LEAST_ZERO,
    "l1_ratio": (Real, lambda value: 0 <= value <= 1, "a number from 0 to 1"),
    "learning_rate": (Real, lambda value: 0 < value < math.inf, "a number above 0"),
    "epochs": _COUNT,
    "max_iter": _COUNT,
    "degree": (
        Integral,
        lambda value: 1 <= value <= _HIGHEST_DEGREE,
        f"a whole number from 1 to {_HIGHEST_DEGREE}",
    ),
    "path": (bool | np.bool_, lambda value: True, "True or False"),
}


def check(params: automl.Params, *, automatic: tuple[str, ...] = ()) -> None:
    """`tol`, and the parameters named in `automatic`, may also be None."""
    for name, value in params.items():
        if name not in _RULES or (value is None and name in ("tol", *automatic)):
            continue
        kind, is_in_range, expected = _RULES[name]
        if not (isinstance(value, kind) and is_in_range(value)):
            raise automl.InputError(f"{name} must be {expected}, not {value!r}.")
