"""Judging candidate features by quick fits on a sample of the training rows."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import automl
from automl_algorithms.trees.binning.dataset import build_dataset
from automl_algorithms.trees.binning.features import FeaturePlan, systematic_sample
from automl_algorithms.trees.binning.mapper import Formula
from automl_algorithms.trees.binning.target_statistics import MAX_CLASSES, SortedLevels
from automl_algorithms.trees.boosting.booster import Booster, BoosterParams
from automl_algorithms.trees.boosting.gradient_tree import PROJECTION
from automl_algorithms.trees.objective import MULTINOMIAL, PINBALL, TWEEDIE, LossState, resolve_loss

_BINS = 30
#: Against the heaviest row. A dataset keeps all such rows, so its residuals match the sample's.
_MIN_WEIGHT = 1e-20


class OutOfTimeError(Exception):
    """The deadline came before the screening was done."""


class QuickFit(NamedTuple):
    """What a quick fit tells of the features.

    Attributes
    ----------
    gains : Counter of Formula
        For each formula that was split on, the sum of the square roots of its gains.
    residuals : ndarray of shape (outputs, rows), float64
        What is left to explain, weighted and centred.
    """

    gains: Counter[Formula]
    residuals: np.ndarray


def sample_of(train: automl.Fold, size: int) -> automl.Fold:
    """Take up to `size` rows that have weight."""
    rows, weights = np.arange(len(train.target)), train.weights
    if weights is not None:
        rows = rows[weights > _MIN_WEIGHT * weights.max(initial=0)]
    return train.take(systematic_sample(rows, size))


def _residuals(objective: LossState, n_rows: int) -> np.ndarray:
    targets, predictions = objective.targets[:n_rows], objective.predictions[:, :n_rows]
    if objective.loss == MULTINOMIAL:
        classes = np.argsort(-np.bincount(targets.astype(np.intp)), kind="stable")[:MAX_CLASSES]
        residuals = (targets == classes[:, None]) - predictions[classes]
    elif objective.loss in (PINBALL, TWEEDIE):  # see `LossState.predictions`
        residuals = np.sign(predictions) if objective.loss == PINBALL else predictions[:1]
    else:
        residuals = targets - predictions
    residuals = residuals.astype(np.float64) * (
        objective.weights[:n_rows] if objective.weighted else 1
    )
    return residuals - residuals.mean(axis=1, keepdims=True)


def quick_fit(
    sample: automl.Fold,
    plan: FeaturePlan,
    rounds: int,
    params: BoosterParams,
    context: automl.FitContext,
) -> QuickFit:
    """Boost a few rounds on coarse bins.

    Parameters
    ----------
    sample : automl.Fold
    plan : FeaturePlan
    rounds : int
    params : BoosterParams
    context : automl.FitContext
        Its seed is not used.

    Returns
    -------
    QuickFit

    Raises
    ------
    OutOfTimeError
        If the deadline cuts it short, so that no other fit inherits its result from a cache.
    """
    if context.seconds_left <= 0:
        raise OutOfTimeError
    data = build_dataset(sample, None, replace(plan, max_bins=_BINS), context.threads)
    if data.n_classes > 2:
        params = replace(params, criterion=PROJECTION)
    loss = resolve_loss(data.objective, data.n_classes)
    booster = Booster(data, params, loss, rounds, replace(context, seed=0))
    booster.state.objective.scores[:] = loss.initial_scores(data, None)[:, None]
    trees = booster.run(rounds)
    if booster.state.round < rounds:
        raise OutOfTimeError
    gains: Counter[Formula] = Counter()
    for feature, gain in enumerate(np.bincount(trees.splits[:, 0], np.sqrt(trees.gains))):
        gains[data.mapper.formula(feature)] += gain
    return QuickFit(+gains, _residuals(booster.state.objective, data.bins.n_rows))


def agreement(residuals: np.ndarray, keys: np.ndarray) -> float:
    """Test whether rows of the same level have like residuals.

    Parameters
    ----------
    residuals : ndarray of shape (outputs, rows)
    keys : ndarray of shape (rows,), integer

    Returns
    -------
    float
        The sum of the residuals' products over all such pairs of rows, in its standard deviations
        if their signs were random.
    """
    levels = SortedLevels.of(keys, np.arange(len(keys)))
    in_order = residuals[:, levels.order]

    # A large level has many pairs, but it is one estimate.
    shares = 1 / (levels.counts + 2.0)

    def over_pairs(values: np.ndarray) -> np.ndarray:
        sums, squares = (np.add.reduceat(v, levels.starts, axis=1) for v in (values, values**2))
        return (sums**2 - squares).sum(axis=0)

    variance = 2 * (shares**2 * over_pairs(in_order**2)).sum()
    return float((shares * over_pairs(in_order)).sum() / variance**0.5) if variance > 0 else 0.0
