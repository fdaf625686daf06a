"""A multilayer perceptron: its defaults, limits and search space."""

import math

import automl
from automl_algorithms._common.parameters import SCALING_RULES, Limits, Rules, scaling_space
from automl_algorithms._common.registration import ALL_LOSSES, built_in, lazy

DEFAULTS = {
    "linear_range": 2.0,
    "whitening": 0.3,
    "ramps": 16,
    "number_embedding": 4,
    "frequencies": 0,
    "frequency_scale": 0.3,
    "category_embedding": 8,
    "members": 4,
    "layers": 3,
    "units": 96,
    "epochs": None,
    "epoch_factor": 1.0,
    "stop_at": None,
    "learning_rate": 0.02,
    "dropout": 0.0,
    "weight_decay": 0.003,
}
_RULES: Rules = {
    **SCALING_RULES,
    "ramps": Limits(0, 128, integer=True),
    "number_embedding": Limits(0, 64, integer=True),
    "frequencies": Limits(0, 128, integer=True),
    "frequency_scale": Limits(0, 100, above_low=True),
    "category_embedding": Limits(0, 64, integer=True),
    "members": Limits(1, 64, integer=True),
    "layers": Limits(1, 16, integer=True),
    "units": Limits(1, 4096, integer=True),
    "epochs": Limits(1, 1_000_000, integer=True),
    "epoch_factor": Limits(0, 1000, above_low=True),
    "stop_at": Limits(0, 1, above_low=True),
    "learning_rate": Limits(0, 1, above_low=True),
    "dropout": Limits(0, 0.9),
    "weight_decay": Limits(0, 100),
}


def n_epochs(params: automl.Params, n_rows: int) -> int:
    """The length of the schedule. Unless `epochs` gives it, it falls as the rows grow."""
    return int(params["epochs"] or math.ceil(params["epoch_factor"] * 3000 / math.sqrt(n_rows)))


def _space(trial: automl.Trial) -> automl.Params:
    return {
        **scaling_space(trial),
        "ramps": trial.suggest_categorical("ramps", [0, 6, 12, 16]),
        "frequencies": trial.suggest_categorical("frequencies", [0, 16]),
        "frequency_scale": trial.suggest_float("frequency_scale", 0.05, 3, log=True),
        "layers": trial.suggest_int("layers", 1, 4),
        "units": trial.suggest_int("units", 32, 160, step=32),
        "learning_rate": trial.suggest_float("learning_rate", 0.005, 0.03, log=True),
        "dropout": trial.suggest_categorical("dropout", [0.0, 0.1, 0.25]),
        "weight_decay": trial.suggest_float("weight_decay", 0.001, 0.3, log=True),
    }


def _train_longer(train: automl.Fold, params: automl.Params, effort: float) -> automl.Params:
    return {"epochs": round(effort * n_epochs(params, len(train.target)))}


@automl.hookimpl
def automl_algorithms() -> list[automl.Algorithm]:
    return [
        built_in(
            "neural_net",
            lazy("mlp.fitting", "fit"),
            DEFAULTS,
            _RULES,
            space=_space,
            description="A fully connected network with embeddings, trained by AdamW",
            restore=lazy("mlp.model", "restore"),
            warm_up=lazy("mlp.fitting", "warm_up"),
            refine=_train_longer,
            losses=ALL_LOSSES,
        ),
    ]
