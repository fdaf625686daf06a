"""Symmetric trees with ordered target statistics, and defaults that need no tuning."""

from dataclasses import replace

import numpy as np

import automl
from automl_algorithms.trees.binning.dataset import Dataset
from automl_algorithms.trees.binning.features import FeaturePlan
from automl_algorithms.trees.boosting.booster import BoosterParams, fit_booster
from automl_algorithms.trees.boosting.early_stopping import fit_rounds
from automl_algorithms.trees.generation.planning import Wanted, with_generated
from automl_algorithms.trees.learners.catalogue import size_based_defaults
from automl_algorithms.trees.model import TreeModel

_MAX_DEPTH = 12
_MAX_ONE_HOT_LEVELS = 16
_MAX_ROWS_TO_REFIT = 100_000
#: With fewer rows, for each of up to five classes, crosses would mostly add noise.
_MIN_ROWS_TO_CROSS = 1000
_CROSSES = Wanted(n_arithmetic=20, n_group_statistics=4, n_crosses=8)
_BOOSTER_PARAMS = (
    "learning_rate",
    "max_depth",
    "reg_lambda",
    "min_child_weight",
    "subsample",
    "colsample_bytree",
    "random_strength",
)


def _learn(data: Dataset, params: automl.Params, context: automl.FitContext) -> TreeModel:
    booster_params = BoosterParams.symmetric(
        data.n_classes, **{name: params[name] for name in _BOOSTER_PARAMS}
    )
    return fit_booster(data, booster_params, params, context)


def _plan(train: automl.Fold, max_bin: int) -> FeaturePlan:
    plan = FeaturePlan.of(train.table, max_bin, max_native_levels=2)
    if train.n_classes <= 2:
        return plan
    # Statistics take a feature for each class, so a feature for each of a few levels is cheaper.
    few = [
        f.source
        for f in plan.target_encoded
        if len(train.table.columns[f.source].levels) <= _MAX_ONE_HOT_LEVELS
    ]
    return replace(
        plan,
        one_hot=tuple(few),
        target_encoded=tuple(f for f in plan.target_encoded if f.source not in few),
    )


def fit(
    train: automl.Fold, valid: automl.Fold | None, params: automl.Params, context: automl.FitContext
) -> TreeModel:
    """Fit boosted symmetric trees, with crosses unless they are turned off.

    Parameters
    ----------
    train : automl.Fold
    valid : automl.Fold or None
        Rows to stop early on.
    params : mapping
        The learner's parameters, with its defaults filled in.
    context : automl.FitContext

    Returns
    -------
    TreeModel
    """
    given = {name: value for name, value in params.items() if value is not None}
    params = {**params, **size_based_defaults(len(train.target)), **given}
    if not 1 <= params["max_depth"] <= _MAX_DEPTH:
        raise automl.InputError(f"max_depth must be from 1 to {_MAX_DEPTH} for symmetric trees.")
    plan = _plan(train, params["max_bin"])
    n_rows = len(train.target) if train.weights is None else np.count_nonzero(train.weights)
    n_outputs = min(train.n_classes, 5) if train.n_classes > 2 else 1
    if params["crosses"] and n_rows >= _MIN_ROWS_TO_CROSS * n_outputs:
        plan = with_generated(train, plan, _CROSSES, replace(context, seed=0))
    return fit_rounds(_learn, plan, train, valid, params, context, _MAX_ROWS_TO_REFIT)
