"""What a search may try. Each learner's defaults lie inside its space."""

import automl


def random_forest(trial: automl.Trial) -> automl.Params:
    return {
        "max_features": trial.suggest_float("max_features", 0.1, 1.0, log=True),
        "min_samples_leaf": trial.suggest_int("min_samples_leaf", 1, 12, log=True),
    }


def adaboost(trial: automl.Trial) -> automl.Params:
    return {
        "learning_rate": trial.suggest_float("learning_rate", 0.2, 1.5, log=True),
        "max_depth": trial.suggest_int("max_depth", 1, 8),
    }


def gbm(trial: automl.Trial) -> automl.Params:
    return {
        "learning_rate": trial.suggest_float("learning_rate", 0.03, 0.3, log=True),
        "max_leaves": trial.suggest_int("max_leaves", 8, 32, log=True),
        "subsample": trial.suggest_float("subsample", 0.4, 1.0),
    }


def xgb_style(trial: automl.Trial) -> automl.Params:
    return {
        "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.3, log=True),
        "max_depth": trial.suggest_int("max_depth", 3, 9),
        "reg_lambda": trial.suggest_float("reg_lambda", 0.05, 30, log=True),
        "gamma": trial.suggest_float("gamma", 1e-4, 1, log=True),
        "min_child_weight": trial.suggest_float("min_child_weight", 0.05, 10, log=True),
        "subsample": trial.suggest_float("subsample", 0.5, 1.0),
        "colsample_bytree": trial.suggest_float("colsample_bytree", 0.4, 1.0),
    }


def cat_style(trial: automl.Trial) -> automl.Params:
    return {
        "learning_rate": trial.suggest_float("learning_rate", 0.04, 0.3, log=True),
        "max_depth": trial.suggest_int("max_depth", 3, 7),
        "reg_lambda": trial.suggest_float("reg_lambda", 0.1, 30, log=True),
    }
