"""Makes a built-in's `automl.Algorithm`, without importing Numba or SciPy before they are used."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import automl
from automl_algorithms._common.parameters import Rules, check

#: Written by tests/benchmarks/one_model/learn_settings.py.
PORTFOLIO_FILE = Path(__file__).with_name("portfolio.json")
STARTS_FILE = Path(__file__).with_name("starts.json")
STARTS_TABLES_FILE = Path(__file__).with_name("starts_tables.json")
DEFAULT_LOSSES: tuple[Any, ...] = ("squared_error", "log_loss")
ALL_LOSSES = (*DEFAULT_LOSSES, "absolute_error", "quantile", "poisson", "gamma", "tweedie")


def lazy(module: str, function: str) -> Callable[..., Any]:
    """A proxy for a function of `automl_algorithms.<module>`, imported when it is called."""
    return lambda *arguments: getattr(import_module(f"automl_algorithms.{module}"), function)(
        *arguments
    )


@cache
def _read(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes())


def built_in(
    name: str,
    fit: Callable[..., automl.Model],
    defaults: automl.Params,
    rules: Rules,
    **fields: Any,
) -> automl.Algorithm:
    """Declare a built-in algorithm, with its checks and what has been learnt about searching it.

    Parameters
    ----------
    name, fit, defaults
        As in `automl.Algorithm`.
    rules : mapping of str to Limits or Choices
        What each parameter must satisfy before `fit` is called.
    **fields
        The other fields of `automl.Algorithm`.

    Returns
    -------
    automl.Algorithm
    """

    def checked_fit(
        train: automl.Fold,
        valid: automl.Fold | None,
        params: automl.Params,
        context: automl.FitContext,
    ) -> automl.Model:
        check(params, defaults, rules)
        return fit(train, valid, params, context)

    if starts := _read(STARTS_FILE).get(name):
        fields |= {"starts": starts, "starts_learnt_on": _read(STARTS_TABLES_FILE)}
    if learnt := _read(PORTFOLIO_FILE).get(name):
        hints = replace(
            fields.get("hints", automl.SearchHints()),
            cost=automl.FitCost(*learnt["cost"]),
            portfolio=[(params, automl.FitCost(*cost)) for params, cost in learnt["portfolio"]],
        )
        fields |= {"hints": hints, "promise": learnt["promise"]}
    return automl.Algorithm(name, checked_fit, defaults=defaults, **fields)


def fit_tiny_table(fit: Callable[..., automl.Model], params: automl.Params) -> None:
    """Fit and predict a regression of four rows, so that a learner's kernels are loaded."""
    import numpy as np

    values = np.array([[1.0, 0], [0, 2], [3, 0], [0, 0]])
    fold = automl.Fold(automl.Table.from_array(values), values[:, 0], "regression")
    fit(fold, fold, params, automl.FitContext()).predict(fold.table, 1)
