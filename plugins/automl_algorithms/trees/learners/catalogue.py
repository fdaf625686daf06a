"""Each tree learner's defaults and search space, and the values that parameters may take."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import automl
from automl_algorithms._common.parameters import BOOLEAN, Choices, Limits, Rules
from automl_algorithms._common.registration import ALL_LOSSES, DEFAULT_LOSSES
from automl_algorithms.trees.boosting.defaults import (
    MIN_CLASSES_FOR_ONE_TREE,
    MULTI_OUTPUT,
    automatic_share,
)

#: Below this, boosting runs out of rounds before it has learnt.
_MIN_LEARNING_RATE = 0.01
_FEW_LEVELS = 8
_ROWS_FOR_DEEP_TREES = 20_000
#: Beyond this, a leaf's number needs more than a byte, and a round takes about three times as long.
_MAX_LEAVES = 256
_MAX_SCALED_DEPTH, _MAX_SCALED_RATE = 8, 0.2
_MIN_FACTOR_FOR_LEAVES = 6
_BOOSTING = {
    "n_estimators": None,
    "early_stopping_rounds": None,
    "base_score": None,
    "subsample": 1.0,
    "gradient_subsample": None,
}
_FRACTION = Limits(0, 1, above_low=True)
_N_GENERATED = Limits(0, 2000, integer=True)
RULES: Rules = {
    "n_estimators": Limits(1, 1_000_000, integer=True, optional=True),
    "early_stopping_rounds": Limits(1, 1_000_000, integer=True),
    "learning_rate": Limits(0, 100, above_low=True),
    "max_depth": Limits(0, integer=True, optional=True),
    "max_leaves": Limits(0, 131_072, integer=True, optional=True),
    "max_bin": Limits(2, 256, integer=True),
    "reg_lambda": Limits(0),
    "reg_alpha": Limits(0),
    "random_strength": Limits(0, 100),
    "gamma": Limits(0),
    "min_child_weight": Limits(0),
    "min_samples_leaf": Limits(1, integer=True),
    "min_level_rows": Limits(0),
    "max_native_levels": Limits(1, integer=True, optional=True),
    "subsample": _FRACTION,
    "gradient_subsample": _FRACTION,
    "multi_strategy": Choices((None, "one_output_per_tree", MULTI_OUTPUT)),
    "colsample_bytree": _FRACTION,
    "base_score": Limits(-math.inf),
    "sharpness": Limits(0, above_low=True),
    "grow_policy": Choices((None, "depthwise", "lossguide")),
    "crosses": BOOLEAN,
    "bootstrap": BOOLEAN,
    "random_cuts": BOOLEAN,
    "n_arithmetic": _N_GENERATED,
    "n_crosses": _N_GENERATED,
    "n_subsets": _N_GENERATED,
    "n_group_statistics": _N_GENERATED,
    "candidates_per_feature": Limits(1, 20),
    "min_agreement": Limits(-math.inf, optional=True),
    "min_key_rows": Limits(1, integer=True),
}


class Learner(NamedTuple):
    """The fields of a tree learner's `automl.Algorithm` that need no Numba."""

    description: str
    space: Callable[[automl.Trial], automl.Params]
    defaults: automl.Params
    refine: Callable[[automl.Fold, automl.Params, float], automl.Params] | None = None
    losses: tuple[Any, ...] = DEFAULT_LOSSES
    monotone_losses: tuple[Any, ...] = ()


def size_based_defaults(n_rows: int) -> automl.Params:
    """For `cat_style`. Small tables gain from small trees and steps, and can afford the steps."""
    return {
        "learning_rate": min(max(0.06 * (n_rows / 10_000) ** 0.3, 0.06), 0.2),
        "max_depth": 5 if n_rows < 3000 else 6,
    }


def _lower_learning_rate(train: automl.Fold, params: automl.Params, effort: float) -> automl.Params:
    rate = params["learning_rate"] or size_based_defaults(len(train.target))["learning_rate"]
    return {"learning_rate": max(rate / effort, min(rate, _MIN_LEARNING_RATE))}


def scale_booster(params: automl.Params, factor: float) -> automl.Params:
    """Suit a booster to `factor` times as many rows: its capacity grows as their square root."""
    changes: dict[str, float | None] = {}
    depth, leaves = params["max_depth"], params.get("max_leaves")
    if depth and "max_leaves" in params and factor >= _MIN_FACTOR_FOR_LEAVES:
        # Growing the best leaf first gets more from a large tree's time than growing whole levels.
        leaves, changes["max_depth"] = min(leaves or math.inf, 2**depth / 2), None
    elif depth:
        deeper = round(depth + math.log2(factor) / 2)
        changes["max_depth"] = max(depth, min(deeper, _MAX_SCALED_DEPTH))
    if leaves:
        changes["max_leaves"] = round(max(leaves, min(leaves * factor**0.5, _MAX_LEAVES)))
    if rounds := params["n_estimators"]:
        changes["n_estimators"] = round(rounds * factor**0.5)
    elif rate := params["learning_rate"]:  # so that it needs no more rounds than it did
        changes["learning_rate"] = max(rate, min(round(rate * factor**0.3, 4), _MAX_SCALED_RATE))
    return changes


def _random_forest(trial: automl.Trial) -> automl.Params:
    is_extra = trial.suggest_categorical("random_cuts", [False, True])
    return {
        "random_cuts": is_extra,
        "bootstrap": not is_extra,
        "max_features": trial.suggest_float("max_features", 0.1, 1.0, log=True),
        "min_samples_leaf": trial.suggest_int("min_samples_leaf", 1, 12, log=True),
    }


def _adaboost(trial: automl.Trial) -> automl.Params:
    return {
        "learning_rate": trial.suggest_float("learning_rate", 0.2, 1.5, log=True),
        "max_depth": trial.suggest_int("max_depth", 1, 8),
    }


def _levels(trial: automl.Trial) -> automl.Params:
    if all(len(column.levels) <= _FEW_LEVELS for column in trial.train.table.columns):
        return {}
    choices = [_FEW_LEVELS, 32, 255]
    return {"max_native_levels": trial.suggest_categorical("max_native_levels", choices)}


def _row_sampling(trial: automl.Trial, min_subsample: float | None) -> automl.Params:
    """Large tables are sampled by gradient, and others uniformly."""
    table = trial.train.table
    if (share := automatic_share(table.n_rows, table.n_columns)) < 1:
        drawn = trial.suggest_float("gradient_subsample", share / 2, 1.0, log=True)
        return {"gradient_subsample": drawn}
    if min_subsample is None:
        return {}
    return {"subsample": trial.suggest_float("subsample", min_subsample, 1.0)}


def _multi_strategy(trial: automl.Trial) -> automl.Params:
    """With more classes than these, None gives one tree for all."""
    if not 2 < trial.train.n_classes < MIN_CLASSES_FOR_ONE_TREE:
        return {}
    return {"multi_strategy": trial.suggest_categorical("multi_strategy", [None, MULTI_OUTPUT])}


def _gbm(trial: automl.Trial) -> automl.Params:
    return {
        **_levels(trial),
        "learning_rate": trial.suggest_float("learning_rate", 0.03, 0.3, log=True),
        "max_leaves": trial.suggest_int("max_leaves", 8, 32, log=True),
        **_row_sampling(trial, 0.4),
        **_multi_strategy(trial),
    }


def _xgb_style(trial: automl.Trial) -> automl.Params:
    deepest = 9 if trial.train.table.n_rows < _ROWS_FOR_DEEP_TREES else 14
    depth = trial.suggest_int("max_depth", 3, deepest)
    return {
        **_levels(trial),
        **({"max_leaves": _MAX_LEAVES} if depth > 9 else {}),
        "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
        "max_depth": depth,
        "reg_lambda": trial.suggest_float("reg_lambda", 0.05, 30, log=True),
        "gamma": trial.suggest_float("gamma", 1e-4, 1, log=True),
        "min_child_weight": trial.suggest_float("min_child_weight", 0.05, 10, log=True),
        **_row_sampling(trial, 0.5),
        "colsample_bytree": trial.suggest_float("colsample_bytree", 0.4, 1.0),
        **_multi_strategy(trial),
    }


def _cat_style(trial: automl.Trial) -> automl.Params:
    return {
        "learning_rate": trial.suggest_float("learning_rate", 0.04, 0.3, log=True),
        "max_depth": trial.suggest_int("max_depth", 3, 8),
        "reg_lambda": trial.suggest_float("reg_lambda", 0.1, 30, log=True),
        "random_strength": trial.suggest_float("random_strength", 0.5, 5, log=True),
        "colsample_bytree": trial.suggest_float("colsample_bytree", 0.4, 1.0),
        **_row_sampling(trial, None),
    }


def _feature_boost(trial: automl.Trial) -> automl.Params:
    """The features stay as they are, so that all trials share their screening and their bins."""
    return {
        "learning_rate": trial.suggest_float("learning_rate", 0.09, 0.25, log=True),
        "max_leaves": trial.suggest_int("max_leaves", 6, 20, log=True),
        "colsample_bytree": trial.suggest_float("colsample_bytree", 0.15, 0.6, log=True),
        "reg_lambda": trial.suggest_float("reg_lambda", 0.5, 20, log=True),
        "min_child_weight": trial.suggest_float("min_child_weight", 0.05, 2, log=True),
    }


LEARNERS = {
    "random_forest": Learner(
        "Deep trees on bootstrap samples, each with an equal vote",
        _random_forest,
        {
            "n_estimators": 100,
            "max_features": None,
            "min_samples_leaf": 1,
            "max_depth": None,
            "max_leaves": None,
            "bootstrap": True,
            "random_cuts": False,
            "max_bin": 256,
        },
        monotone_losses=DEFAULT_LOSSES,
    ),
    "adaboost": Learner(
        "Small trees that each weigh the earlier ones' mistakes more",
        _adaboost,
        {
            "n_estimators": None,
            "learning_rate": 1.0,
            "max_depth": 1,
            "sharpness": None,
            "max_bin": 256,
        },
    ),
    "gbm": Learner(
        "Friedman's gradient boosting: each tree fits the residuals",
        _gbm,
        {
            **_BOOSTING,
            "learning_rate": 0.1,
            "max_leaves": 16,
            "multi_strategy": None,
            "max_depth": None,
            "min_samples_leaf": 1,
            "min_level_rows": 10,
            "max_native_levels": 255,
            "max_bin": 256,
        },
        _lower_learning_rate,
        losses=ALL_LOSSES,
        monotone_losses=ALL_LOSSES,
    ),
    "xgb_style": Learner(
        "Second-order boosting, regularised, with native categorical splits",
        _xgb_style,
        {
            **_BOOSTING,
            "learning_rate": 0.1,
            "max_depth": 6,
            "max_leaves": None,
            "grow_policy": None,
            "multi_strategy": None,
            "reg_lambda": 1.0,
            "reg_alpha": 0.0,
            "gamma": 0.0,
            "min_child_weight": 1.0,
            "colsample_bytree": 1.0,
            "min_level_rows": 10,
            "max_native_levels": 255,
            "max_bin": 256,
        },
        _lower_learning_rate,
        losses=ALL_LOSSES,
        monotone_losses=ALL_LOSSES,
    ),
    "cat_style": Learner(
        "Symmetric trees with ordered target statistics and crossed columns",
        _cat_style,
        {
            **_BOOSTING,
            "learning_rate": None,
            "max_depth": None,
            "reg_lambda": 1.0,
            "min_child_weight": 0.0,
            "colsample_bytree": 1.0,
            "random_strength": 1.5,
            "crosses": True,
            "max_bin": 128,
        },
        _lower_learning_rate,
        losses=ALL_LOSSES,
        monotone_losses=ALL_LOSSES,
    ),
    "feature_boost": Learner(
        "Boosting with random cuts, on generated arithmetic, crosses and target statistics",
        _feature_boost,
        {
            **_BOOSTING,
            "learning_rate": 0.06,
            "max_depth": None,
            "max_leaves": 16,
            "reg_lambda": 2.0,
            "min_child_weight": 0.1,
            "colsample_bytree": 0.4,
            "random_cuts": True,
            "n_arithmetic": 32,
            "n_crosses": 16,
            "n_subsets": 3,
            "n_group_statistics": 8,
            "candidates_per_feature": 3.0,
            "min_agreement": 3.0,
            "min_key_rows": 2,
            "min_level_rows": 10,
            "max_native_levels": 32,
            "max_bin": 128,
        },
        _lower_learning_rate,
        losses=ALL_LOSSES,
        monotone_losses=ALL_LOSSES,
    ),
}


def resolve_max_features(max_features: Any, n_features: int) -> int:
    """Resolve `max_features` as scikit-learn does."""
    if max_features in ("sqrt", "log2"):
        rule = math.sqrt if max_features == "sqrt" else math.log2
        return max(1, int(rule(max(n_features, 1))))
    if Limits(1, integer=True).admits(max_features):
        return int(min(max_features, n_features))
    if _FRACTION.admits(max_features):
        return max(1, int(max_features * n_features))
    raise automl.InputError(
        "max_features must be 'sqrt', 'log2', a number of columns or a share above 0 and at most "
        f"1.0, not {max_features!r}."
    )
