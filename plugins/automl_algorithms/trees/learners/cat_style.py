"""Symmetric trees with ordered target statistics, and defaults that need no tuning."""

from dataclasses import replace

import automl
from automl_algorithms.trees.booster import Recipe
from automl_algorithms.trees.crosses import with_crosses
from automl_algorithms.trees.dataset import Dataset
from automl_algorithms.trees.engine.gradient_tree import MIXTURE, NEWTON
from automl_algorithms.trees.engine.nodes import SYMMETRIC
from automl_algorithms.trees.features import Plan
from automl_algorithms.trees.learners.gradient import boost
from automl_algorithms.trees.model import TreeModel
from automl_algorithms.trees.stopping import fit_rounds

_MOST_DEPTH = 12
_MOST_FLAGGED_LEVELS = 8
_MOST_ROWS_TO_REFIT = 100_000
_PASSED_ON = (
    "learning_rate",
    "max_depth",
    "reg_lambda",
    "min_child_weight",
    "subsample",
    "colsample_bytree",
    "random_strength",
)


def _recipe(n_classes: int, params: automl.Params) -> Recipe:
    """With more than two classes, one tree serves them all and its leaves hold a vector."""
    criterion = MIXTURE if n_classes > 2 else NEWTON
    return Recipe(
        policy=SYMMETRIC, criterion=criterion, **{name: params[name] for name in _PASSED_ON}
    )


def _learn(data: Dataset, params: automl.Params, context: automl.FitContext) -> TreeModel:
    return boost(data, _recipe(data.n_classes, params), params, context)


def _plan(train: automl.Fold, max_bin: int) -> Plan:
    plan = Plan.of(train.table, max_bin, most_native_levels=2)
    if train.n_classes <= 2:
        return plan
    # Statistics take a feature for each class, so a feature for each of a few levels is cheaper.
    few = [
        f.source
        for f in plan.encoded
        if len(train.table.columns[f.source].levels) <= _MOST_FLAGGED_LEVELS
    ]
    return replace(
        plan, flagged=tuple(few), encoded=tuple(f for f in plan.encoded if f.source not in few)
    )


def fit(
    train: automl.Fold, valid: automl.Fold | None, params: automl.Params, context: automl.FitContext
) -> TreeModel:
    if not 1 <= (params["max_depth"] or 0) <= _MOST_DEPTH:
        raise automl.InputError(f"max_depth must be from 1 to {_MOST_DEPTH} for symmetric trees.")
    plain = plan = _plan(train, params["max_bin"])
    if params["crosses"]:
        probe = Recipe(
            1.0,
            5,
            policy=SYMMETRIC,
            criterion=_recipe(train.n_classes, params).criterion,
            reg_lambda=3.0,
            random_strength=0.3,
        )
        plan = train.cached(
            ("crosses", plain), lambda: with_crosses(train, plain, probe, context.threads)
        )
    return fit_rounds(_learn, plan, train, valid, params, context, _MOST_ROWS_TO_REFIT)
