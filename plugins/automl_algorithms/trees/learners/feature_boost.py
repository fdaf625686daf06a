"""Small trees with random cuts, boosted on many generated features."""

import math
from dataclasses import replace

import automl
from automl_algorithms.trees.binning.dataset import Dataset
from automl_algorithms.trees.binning.features import FeaturePlan
from automl_algorithms.trees.boosting.booster import BoosterParams, fit_booster
from automl_algorithms.trees.boosting.early_stopping import fit_rounds
from automl_algorithms.trees.boosting.gradient_tree import NEWTON, PROJECTION
from automl_algorithms.trees.generation.planning import Wanted, with_generated
from automl_algorithms.trees.grower import BEST_FIRST
from automl_algorithms.trees.model import TreeModel

#: A tree that is shown fewer features than this cannot find their interactions.
_MIN_SAMPLED_FEATURES = 12
#: Random cuts make progress as fitfully as best cuts at a learning rate this many times lower.
_RANDOM_CUTS_SLOWDOWN = 2.5
_BOOSTER_PARAMS = (
    "learning_rate",
    "reg_lambda",
    "min_child_weight",
    "subsample",
    "min_level_rows",
    "random_cuts",
)


def _learn(data: Dataset, params: automl.Params, context: automl.FitContext) -> TreeModel:
    min_share = min(_MIN_SAMPLED_FEATURES / max(data.bins.n_features, 1), 1)
    booster_params = BoosterParams(
        max_depth=params["max_depth"] or 0,
        max_leaves=params["max_leaves"] or 0,
        policy=BEST_FIRST,
        criterion=PROJECTION if data.n_classes > 2 else NEWTON,
        colsample_bytree=max(params["colsample_bytree"], min_share),
        **{name: params[name] for name in _BOOSTER_PARAMS},
    )
    if params["random_cuts"] and not params["early_stopping_rounds"]:
        rule = automl.EarlyStopping.for_boosting(
            params["learning_rate"] / _RANDOM_CUTS_SLOWDOWN, data.is_held_out
        )
        params = {**params, "early_stopping_rounds": rule.patience}
    return fit_booster(data, booster_params, params, context)


def fit(
    train: automl.Fold, valid: automl.Fold | None, params: automl.Params, context: automl.FitContext
) -> TreeModel:
    """Generate features, and fit boosted trees to them and to the table's own columns.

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
    plain = FeaturePlan.of(train.table, params["max_bin"], params["max_native_levels"] or math.inf)
    plain = replace(plain, min_key_rows=params["min_key_rows"])
    wanted = Wanted._make(params[name] for name in Wanted._fields)
    plan = with_generated(train, plain, wanted, context)
    return fit_rounds(_learn, plan, train, valid, params, context)
