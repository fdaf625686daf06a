"""Choosing the number of rounds, with or without a validation fold."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

import automl
from automl_algorithms.trees.dataset import Dataset, build_dataset, dataset_of
from automl_algorithms.trees.engine.edges import MOST_BINS
from automl_algorithms.trees.model import TreeModel

#: Fits a dataset. Without `n_estimators`, it stops early on the dataset's validation rows.
Learner = Callable[[Dataset, automl.Params, automl.FitContext], TreeModel]

ROUNDS_WITHOUT_VALIDATION = 100
_FEWEST_HELD_OUT = 20
_MOST_ROWS_TO_REFIT = 10_000


def fit_rounds(
    learn: Learner,
    train: automl.Fold,
    valid: automl.Fold | None,
    params: automl.Params,
    context: automl.FitContext,
) -> TreeModel:
    """Without a validation fold or `n_estimators`, hold out rows to stop on.

    A small table cannot spare them, so it is then fitted again, whole, for the rounds found.
    """
    max_bins, threads = min(params["max_bin"], MOST_BINS), context.threads
    if valid is None and params["n_estimators"] is None:
        is_small = len(train.target) <= _MOST_ROWS_TO_REFIT
        held_out = train.held_out_rows(context.seed, 0.2 if is_small else 0.1)
        if np.count_nonzero(held_out) >= _FEWEST_HELD_OUT:
            stopped = learn(
                build_dataset(train, None, held_out, max_bins, threads), params, context
            )
            if not is_small or context.seconds_left <= 0:
                return stopped
            whole = learn(
                dataset_of(train, None, max_bins, threads), {**params, **stopped.settled}, context
            )
            if len(whole.trees) < len(stopped.trees) and context.seconds_left <= 0:
                return stopped
            return replace(whole, history={**whole.history, **stopped.history})
    return learn(dataset_of(train, valid, max_bins, threads), params, context)


def most_rounds(data: Dataset, params: automl.Params, with_validation: int) -> int:
    return params["n_estimators"] or (
        with_validation if data.has_valid else ROUNDS_WITHOUT_VALIDATION
    )
