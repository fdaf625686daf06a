"""Second-order boosting, regularised as XGBoost is."""

from functools import partial

import automl
from automl_algorithms.trees.booster import Recipe
from automl_algorithms.trees.dataset import Dataset
from automl_algorithms.trees.engine.nodes import BEST_FIRST, SHALLOW_FIRST
from automl_algorithms.trees.learners.gradient import boost
from automl_algorithms.trees.model import TreeModel
from automl_algorithms.trees.stopping import fit_plainly

_PASSED_ON = (
    "learning_rate",
    "reg_lambda",
    "reg_alpha",
    "gamma",
    "min_child_weight",
    "subsample",
    "colsample_bytree",
    "min_level_rows",
)


def _learn(data: Dataset, params: automl.Params, context: automl.FitContext) -> TreeModel:
    recipe = Recipe(
        max_depth=params["max_depth"] or 0,
        max_leaves=params["max_leaves"] or 0,
        policy=SHALLOW_FIRST if params["grow_policy"] == "depthwise" else BEST_FIRST,
        softmax_curvature=2.0,
        **{name: params[name] for name in _PASSED_ON},
    )
    return boost(data, recipe, params, context)


fit = partial(fit_plainly, _learn)
