"""Tree learners on one histogram engine. Numba is imported only when one is first used."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

import automl
from automl_algorithms.trees import spaces

_BOOSTING = {"n_estimators": None, "early_stopping_rounds": None, "max_bin": 256}


def _fit(
    name: str,
    train: automl.Fold,
    valid: automl.Fold | None,
    params: automl.Params,
    context: automl.FitContext,
) -> automl.Model:
    from automl_algorithms.trees.parameters import check

    check(params)
    learner = import_module(f"automl_algorithms.trees.learners.{name}")
    return learner.fit(train, valid, params, context)  # type: ignore[no-any-return]


def _restore(state: automl.ModelState) -> automl.Model:
    from automl_algorithms.trees.saving import restore

    return restore(state)


def _warm_up(name: str, task: automl.Task) -> None:
    from automl_algorithms.trees.warming import warm_up

    warm_up(name, task)


def _algorithm(
    name: str,
    description: str,
    space: Callable[[automl.Trial], automl.Params],
    defaults: automl.Params,
) -> automl.Algorithm:
    return automl.Algorithm(
        name,
        partial(_fit, name),
        defaults=defaults,
        space=space,
        description=description,
        restore=_restore,
        warm_up=partial(_warm_up, name),
    )


@automl.hookimpl
def automl_algorithms() -> list[automl.Algorithm]:
    return [
        _algorithm(
            "random_forest",
            "Deep trees on bootstrap samples, each with an equal vote",
            spaces.random_forest,
            {
                "n_estimators": 100,
                "max_features": None,
                "min_samples_leaf": 1,
                "max_depth": None,
                "bootstrap": True,
                "max_bin": 256,
            },
        ),
        _algorithm(
            "adaboost",
            "Small trees that each weigh the earlier ones' mistakes more",
            spaces.adaboost,
            {
                "n_estimators": None,
                "learning_rate": 1.0,
                "max_depth": 1,
                "sharpness": None,
                "max_bin": 256,
            },
        ),
        _algorithm(
            "gbm",
            "Friedman's gradient boosting: each tree fits the residuals",
            spaces.gbm,
            _BOOSTING
            | {
                "learning_rate": 0.1,
                "max_leaves": 16,
                "max_depth": None,
                "subsample": 1.0,
                "min_samples_leaf": 1,
                "min_level_rows": 10,
                "base_score": None,
            },
        ),
        _algorithm(
            "xgb_style",
            "Second-order boosting, regularised, with native categorical splits",
            spaces.xgb_style,
            _BOOSTING
            | {
                "learning_rate": 0.1,
                "max_depth": 6,
                "max_leaves": None,
                "grow_policy": None,
                "reg_lambda": 1.0,
                "reg_alpha": 0.0,
                "gamma": 0.0,
                "min_child_weight": 1.0,
                "subsample": 1.0,
                "colsample_bytree": 1.0,
                "min_level_rows": 10,
                "base_score": None,
            },
        ),
        _algorithm(
            "cat_style",
            "Symmetric trees with ordered target statistics and crossed columns",
            spaces.cat_style,
            _BOOSTING
            | {
                "learning_rate": 0.06,
                "max_depth": 6,
                "reg_lambda": 3.0,
                "min_child_weight": 0.0,
                "subsample": 1.0,
                "colsample_bytree": 1.0,
                "random_strength": 0.5,
                "crosses": True,
                "max_bin": 128,
                "base_score": None,
            },
        ),
    ]
