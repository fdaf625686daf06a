"""Friedman's gradient boosting: least-squares trees on the residuals, then a Newton step a leaf."""

from functools import partial

import automl
from automl_algorithms.trees.booster import Recipe
from automl_algorithms.trees.dataset import Dataset
from automl_algorithms.trees.engine.gradient_tree import NEWTON, RESIDUALS
from automl_algorithms.trees.engine.nodes import BEST_FIRST
from automl_algorithms.trees.learners.gradient import boost
from automl_algorithms.trees.model import TreeModel
from automl_algorithms.trees.stopping import fit_plainly

#: With no penalty, a leaf of confidently wrong rows would take an enormous step. A first, pure
#: leaf rightly takes one as large as the number of classes.
_LARGEST_STEP = 4.0


def _learn(data: Dataset, params: automl.Params, context: automl.FitContext) -> TreeModel:
    mean_weight = data.weight_scale * data.weight_of(data.train_rows) / data.bins.n_rows
    least_rows = params["min_samples_leaf"]
    recipe = Recipe(
        params["learning_rate"],
        max_depth=params["max_depth"] or 0,
        max_leaves=params["max_leaves"] or 0,
        policy=BEST_FIRST,
        criterion=RESIDUALS if data.n_classes else NEWTON,
        min_child_weight=least_rows * mean_weight if least_rows > 1 else 0.0,
        subsample=params["subsample"],
        min_level_rows=params["min_level_rows"],
        largest_step=max(_LARGEST_STEP, data.n_classes),
        softmax_curvature=data.n_classes / max(data.n_classes - 1, 1),
    )
    return boost(data, recipe, params, context)


fit = partial(fit_plainly, _learn)
