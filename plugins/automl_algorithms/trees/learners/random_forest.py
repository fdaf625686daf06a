"""Bagging: deep trees on bootstrap samples, each with an equal vote."""

import math

import numpy as np

import automl
from automl_algorithms.trees.bagging.bagger import MAX_NATIVE_LEVELS, Bagger
from automl_algorithms.trees.binning.dataset import Dataset, cached_dataset
from automl_algorithms.trees.binning.features import FeaturePlan
from automl_algorithms.trees.learners.catalogue import resolve_max_features
from automl_algorithms.trees.model import TreeModel
from automl_algorithms.trees.objective import IDENTITY, NORMALIZE

_DEFAULT_TREES = 100
#: Votes that are divided among all classes, so that no probability is exactly 0.
_PSEUDOCOUNT = 0.1
#: By default a tree takes at most about this much memory, unless its classes are very many.
_BYTES_PER_TREE, _MIN_DEFAULT_LEAVES = 1 << 20, 8192
_BYTES_PER_SPLIT, _BYTES_PER_VALUE = 28, 4
#: The first pilot tree's least leaf size, as a share of the mean size that `max_leaves` implies.
_FIRST_PILOT_SHARE = 1 / 8


def _default_leaves(n_classes: int) -> int:
    leaf_bytes = _BYTES_PER_SPLIT + _BYTES_PER_VALUE * max(n_classes, 1)
    return max(_BYTES_PER_TREE // leaf_bytes, _MIN_DEFAULT_LEAVES)


def _set_leaf_size(bagger: Bagger, data: Dataset, min_rows: int, max_leaves: int) -> None:
    """Raise the least weight of a leaf until a pilot tree, which is not kept, is small enough.

    At equal sizes, larger leaves predict better than leaving the smallest nodes unsplit.
    """
    state, n_rows = bagger.state, data.bins.n_rows
    min_rows = max(min_rows, int(_FIRST_PILOT_SHARE * n_rows / max_leaves))
    while True:
        if min_rows > 1:
            state.min_weight = min_rows * data.weight_of(data.train_rows) / n_rows
        if min(n_rows / min_rows, 2 ** min(state.max_depth, 31)) <= max_leaves:
            return
        n_leaves, state.n_grown = len(bagger.run(1).values), 0
        if n_leaves <= max_leaves:
            return
        min_rows = math.ceil(min_rows * n_leaves / max_leaves)


def fit(
    train: automl.Fold, valid: automl.Fold | None, params: automl.Params, context: automl.FitContext
) -> TreeModel:
    """Fit a random forest, or extra trees.

    Parameters
    ----------
    train : automl.Fold
    valid : automl.Fold or None
        Only selects the bins that other learners have cached.
    params : mapping
        The learner's parameters, with its defaults filled in.
    context : automl.FitContext

    Returns
    -------
    TreeModel
    """
    plan = FeaturePlan.of(train.table, params["max_bin"], MAX_NATIVE_LEVELS)
    data = cached_dataset(train, valid, plan, context.threads)
    max_features = params["max_features"]
    if max_features is None:
        max_features = "sqrt" if data.n_classes else 0.5
    max_features = resolve_max_features(max_features, data.bins.n_features)
    bagger = Bagger(data, params["max_depth"] or 0, max_features, context)
    bagger.state.bootstrap, bagger.state.random_cuts = params["bootstrap"], params["random_cuts"]
    max_leaves = params["max_leaves"]
    if max_leaves is None:
        max_leaves = _default_leaves(data.n_classes)
    _set_leaf_size(bagger, data, params["min_samples_leaf"], max_leaves or data.bins.n_rows)

    trees = bagger.run(params["n_estimators"] or _DEFAULT_TREES)
    width = trees.values.shape[1]
    return TreeModel(
        data.mapper,
        trees,
        np.full(width, _PSEUDOCOUNT / width if data.n_classes else 0, np.float32),
        NORMALIZE if data.n_classes else IDENTITY,
        data.n_columns,
        data.offset,
        data.scale / len(trees),
    )
