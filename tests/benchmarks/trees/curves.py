"""Test error against CPU seconds, at one thread, for `xgb_style`, XGBoost and LightGBM.

A setting has XGBoost's names. Binning is timed, and scoring the test rows is not.
"""

import time
from functools import partial

import lightgbm
import numpy as np
import xgboost
from scipy.special import log_expit, log_softmax

import automl
from tests.algorithms.trees.helpers import TASKS, fit

MAX_ROUNDS = 3000
#: A curve ends when its lowest error is this many points old.
PATIENCE = 8


def log_loss(case, scores):
    if case.n_classes == 2:
        return float(-log_expit(scores * (2.0 * case.truth - 1)).mean())
    return float(-log_softmax(scores, axis=1)[np.arange(len(scores)), case.truth].mean())


def xgboost_rounds(case, setting):
    """Yield, after each round, a function that gives the test rows' scores."""
    params = {"objective": "binary:logistic", "nthread": 1, **setting}
    if case.n_classes > 2:
        params |= {"objective": "multi:softprob", "num_class": case.n_classes}
    train = xgboost.QuantileDMatrix(case.train, case.target, enable_categorical=True, nthread=1)
    booster, test = xgboost.Booster(params, [train]), []

    def scores():
        if not test:
            test.append(xgboost.DMatrix(case.test, enable_categorical=True, nthread=1))
        return booster.predict(test[0], output_margin=True)

    for number in range(MAX_ROUNDS):
        booster.update(train, number)
        yield scores


def lightgbm_rounds(case, setting):
    # XGBoost doubles the softmax hessian, so these give the same leaves.
    unit = case.n_classes / (case.n_classes - 1) / 2 if case.n_classes > 2 else 1
    params = {
        "objective": "binary",
        "learning_rate": setting["learning_rate"] * unit,
        "max_depth": setting["max_depth"],
        "num_leaves": 2 ** setting["max_depth"],
        "feature_fraction": setting.get("colsample_bytree", 1),
        "lambda_l2": unit,
        "min_sum_hessian_in_leaf": unit * setting.get("min_child_weight", 1),
        "min_data_in_leaf": 1,
        "num_threads": 1,
        "verbose": -1,
    }
    share = setting.get("subsample", 1)
    if setting.get("sampling_method") == "gradient_based":
        params |= {"data_sample_strategy": "goss", "top_rate": share / 2, "other_rate": share / 2}
    elif share < 1:
        params |= {"bagging_fraction": share, "bagging_freq": 1}
    if case.n_classes > 2:
        params |= {"objective": "multiclass", "num_class": case.n_classes}
    booster = lightgbm.Booster(params, lightgbm.Dataset(case.train, case.target, params=params))
    total, done = 0.0, 0

    def scores():
        nonlocal total, done
        if done < booster.current_iteration():
            total += booster.predict(case.test, done, raw_score=True, num_threads=1)
            done = booster.current_iteration()
        return total

    for _ in range(MAX_ROUNDS):
        booster.update()
        yield scores


PEERS = {"xgboost": xgboost_rounds, "lightgbm": lightgbm_rounds}


def peer_curve(case, peer, setting, budget):
    """(seconds, error) after every round at first, and then after each 5% more rounds."""
    points, seconds, due, began = [], 0.0, 1, time.process_time()
    for number, scores in enumerate(PEERS[peer](case, setting), 1):
        seconds += time.process_time() - began
        if number >= due or seconds > budget:
            points.append((seconds, log_loss(case, scores())))
            due = number * 1.05
            if seconds > budget or np.argmin(points, axis=0)[1] < len(points) - PATIENCE:
                break
        began = time.process_time()
    return points


def cached_peer_curve(cache, name, case, peer, setting, budget):
    """Peers are slow, so their curves stay in pytest's cache until `--cache-clear`."""
    version = {"xgboost": xgboost, "lightgbm": lightgbm}[peer].__version__
    values = "-".join(f"{field}={value}" for field, value in sorted(setting.items()))
    key = f"curves/{name}/{peer}-{version}-{budget}-{values}"
    if (points := cache.get(key, None)) is None:
        cache.set(key, points := peer_curve(case, peer, setting, budget))
    return points


def cpu_seconds(work, budget=0.5):
    """The fastest of as many calls as start within the budget."""
    times = []
    while sum(times) < budget:
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def our_seconds(case, setting, error, budget):
    """The time of a fit with the fewest rounds that reach the error, or infinity.

    A first fit finds those rounds, and gives up at about `budget` CPU seconds.
    """
    model, task = case.ours("xgb_style", n_jobs=1, **setting), TASKS[min(case.n_classes - 1, 2)]
    schema = model.set_params(n_estimators=1).fit(case.train, case.target)._schema
    train, test = (
        automl.Fold(schema.apply(rows), target.astype(np.int32), task, case.n_classes)
        for rows, target in ((case.train, case.target), (case.test, case.truth))
    )

    def losses(rounds):
        return fit("xgb_style", train, test, n_estimators=rounds, **setting).history["valid_loss"]

    losses(1)  # which bins the folds
    per_round = cpu_seconds(partial(losses, 5), 0.01) / 5
    most = min(MAX_ROUNDS, int(budget / per_round) + 1)
    for rounds in (most // 8 + 1, most):
        if len(reached := np.flatnonzero(losses(rounds) <= error)):
            model.set_params(n_estimators=int(reached[0]) + 1)
            seconds = cpu_seconds(partial(model.fit, case.train, case.target))
            assert case.error(model) <= 1.002 * error
            return seconds
    return np.inf
