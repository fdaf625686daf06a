"""Choosing the number of rounds, with or without a validation fold."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

import automl
from automl_algorithms.trees.binning.dataset import Dataset, build_dataset, cached_dataset
from automl_algorithms.trees.binning.features import FeaturePlan
from automl_algorithms.trees.model import TreeModel

#: Fits a dataset. Without `n_estimators`, it stops early on the dataset's validation rows.
Learner = Callable[[Dataset, automl.Params, automl.FitContext], TreeModel]
ROUNDS_WITHOUT_VALIDATION = 100
_MIN_HELD_OUT = 20
_SMALL_TABLE = 10_000


def _held_out_rows(train: automl.Fold, seed: int) -> np.ndarray | None:
    """A mask of rows to stop early on, or None if too few can be spared."""
    held_out = train.held_out_rows(seed, 0.2 if len(train.target) <= _SMALL_TABLE else 0.1)
    return held_out if np.count_nonzero(held_out) >= _MIN_HELD_OUT else None


def fit_rounds(
    learn: Learner,
    plan: FeaturePlan,
    train: automl.Fold,
    valid: automl.Fold | None,
    params: automl.Params,
    context: automl.FitContext,
    max_rows_to_refit: int = _SMALL_TABLE,
) -> TreeModel:
    """Fit a learner, and hold out rows to stop on if it has no `valid` or `n_estimators`.

    A small table is then fitted again on all its rows, with proportionally more rounds.

    Parameters
    ----------
    learn : callable
    plan : FeaturePlan
    train : automl.Fold
    valid : automl.Fold or None
        Rows to stop early on.
    params : mapping
    context : automl.FitContext
    max_rows_to_refit : int

    Returns
    -------
    TreeModel
    """
    needs_holdout = valid is None and params["n_estimators"] is None
    if not needs_holdout or (held_out := _held_out_rows(train, context.seed)) is None:
        return learn(cached_dataset(train, valid, plan, context.threads), params, context)
    began = time.monotonic()
    stopped = learn(build_dataset(train, None, plan, context.threads, held_out), params, context)
    if len(held_out) > max_rows_to_refit or context.seconds_left < 2 * (time.monotonic() - began):
        return stopped
    rounds = round(stopped.settled["n_estimators"] / (1 - held_out.mean()))
    settled = {**params, **stopped.settled, "n_estimators": rounds}
    whole = learn(cached_dataset(train, None, plan, context.threads), settled, context)
    curves = {name: losses for name, losses in stopped.history.items() if name.endswith("_loss")}
    chosen = {**stopped.settled, **whole.settled}
    return replace(whole, history={**whole.history, **curves}, settled=chosen)


def fit_uncrossed(
    learn: Learner,
    train: automl.Fold,
    valid: automl.Fold | None,
    params: automl.Params,
    context: automl.FitContext,
) -> TreeModel:
    """Call `fit_rounds` with a feature for each column."""
    plan = FeaturePlan.of(train.table, params["max_bin"], params["max_native_levels"] or math.inf)
    return fit_rounds(learn, plan, train, valid, params, context)


def max_rounds(data: Dataset, params: automl.Params, with_validation: int) -> int:
    """Give `n_estimators`, or else the most rounds with or without validation rows."""
    return params["n_estimators"] or (
        with_validation if data.has_valid else ROUNDS_WITHOUT_VALIDATION
    )
