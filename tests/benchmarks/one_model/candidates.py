"""The settings from which the portfolio is chosen. Their ranges are wider than a search's."""

import numpy as np


class Sampler:
    """Random draws, with two significant digits."""

    def __init__(self, *seed):
        self._random = np.random.default_rng(seed)

    def log(self, low, high):
        return float(f"{np.exp(self._random.uniform(np.log(low), np.log(high))):.2g}")

    def of(self, *choices):
        return choices[self._random.integers(len(choices))]


def xgb_style(draw):
    depth = draw.of(2, 3, 4, 5, 6, 8, 10, 0)
    return {
        "learning_rate": draw.log(0.012, 0.05) * draw.of(1, 1, 2) * (2 if 0 < depth < 4 else 1),
        "max_depth": depth,
        "max_leaves": None if 0 < depth < 10 else draw.of(16, 48, 128),
        "reg_lambda": draw.log(0.1, 50),
        "min_child_weight": draw.log(0.02, 10),
        "subsample": draw.of(0.5, 0.7, 0.85, 1.0),
        "colsample_bytree": draw.of(0.2, 0.35, 0.5, 0.7, 1.0),
        "min_level_rows": draw.of(10, 40),
        "max_native_levels": draw.of(2, 8, 32, 255),
        "max_bin": draw.of(32, 256, 256),
    }


def cat_style(draw):
    return {
        "learning_rate": draw.log(0.02, 0.08),
        "max_depth": draw.of(2, 3, 4, 5, 6, 7, 8),
        "reg_lambda": draw.log(0.3, 30),
        "random_strength": draw.log(0.5, 6),
        "subsample": draw.of(0.66, 1.0),
        "colsample_bytree": draw.of(0.4, 0.7, 1.0),
        "max_bin": draw.of(64, 128, 256),
    }


def feature_boost(draw):
    """Settings with the same features share their screening and their bins."""
    features = draw.of(
        {},
        {},
        {"n_arithmetic": 64, "n_group_statistics": 12, "n_crosses": 24, "n_subsets": 6},
        {"n_arithmetic": 16, "n_subsets": 6, "min_agreement": None},
        dict.fromkeys(["n_arithmetic", "n_group_statistics", "n_crosses", "n_subsets"], 0),
    )
    return {
        **features,
        "learning_rate": draw.log(0.018, 0.06),
        "max_leaves": draw.of(3, 5, 8, 16, 32, 64),
        "colsample_bytree": draw.of(0.15, 0.3, 0.5, 0.8),
        "subsample": draw.of(0.7, 1.0),
        "reg_lambda": draw.log(0.5, 30),
        "min_child_weight": draw.log(0.03, 3),
        "max_native_levels": draw.of(4, 32),
        "max_bin": draw.of(128, 256),
    }


def neural_net(draw):
    members, is_large = draw.of(1, 4, 4, 8), draw.of(False, False, True)
    return {
        "linear_range": draw.of(1.0, 2.0, 4.0),
        "whitening": draw.of(0.0, 0.3),
        "ramps": draw.of(0, 6, 16, 16, 48),
        "frequencies": draw.of(0, 16),
        "frequency_scale": draw.log(0.05, 3),
        "number_embedding": draw.of(4, 4, 8),
        "members": members,
        "layers": draw.of(2, 3, 3, 4) if is_large else draw.of(1, 2, 3, 3),
        "units": draw.of(160, 224) if is_large else draw.of(64, 96, 128),
        "epoch_factor": draw.of(0.25, 0.5, 1.0, 1.0, 2.0),
        "learning_rate": draw.log(0.005, 0.03),
        "dropout": draw.of(0.0, 0.1, 0.25) if members == 1 else draw.of(0.0, 0.0, 0.05, 0.15),
        "weight_decay": draw.log(0.001, 0.15),
    }


def random_forest(draw):
    is_extra = draw.of(False, True, True)
    return {
        "n_estimators": 200,
        "random_cuts": is_extra,
        "bootstrap": not is_extra,
        "max_features": draw.of(0.2, 0.4, 0.7),
        "min_samples_leaf": draw.of(1, 2, 5, 12),
    }


def gaussian_process(draw):
    return {
        "linear_range": draw.of(1.0, 2.0, 4.0),
        "whitening": draw.of(0.0, 0.0, 0.5),
        "selection": draw.log(0.05, 1.2),
        "mixing": draw.of(0.0, 0.1, 0.3, 0.8),
        "cell_rows": draw.of(1000, 2000),
    }


def ridge(draw):
    return {"reg_lambda": draw.log(1e-4, 0.3)}


def lasso(draw):
    return {"reg_lambda": draw.log(1e-3, 0.03)}


#: By algorithm: the function that draws a setting, and how many to draw.
WIDE_SPACES = {
    "xgb_style": (xgb_style, 48),
    "cat_style": (cat_style, 12),
    "feature_boost": (feature_boost, 26),
    "neural_net": (neural_net, 40),
    "random_forest": (random_forest, 5),
    "ridge": (ridge, 4),
    "lasso": (lasso, 3),
    "gaussian_process": (gaussian_process, 5),
}


def wide_candidates(name):
    function, count = WIDE_SPACES.get(name, (None, 0))
    return [function(Sampler(*name.encode(), number)) for number in range(count)]
