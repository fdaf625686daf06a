"""The tables, the penalties and the objective that the linear benchmarks share."""

import time
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import StandardScaler

SHAPES = {"small": (3_000, 40), "tall": (200_000, 120), "wide": (600, 12_000)}
REAL = {
    "squared": ["tecator", "permeability", "diamonds"],
    "logistic": ["tecator", "spambase", "adult"],
}
L1_RATIOS = {"ridge": 0.0, "lasso": 1.0, "elastic_net": 0.5}


def dense_features(rows, columns, rng):
    """Neighbouring columns correlate at 0.6, and each has its own unit and origin."""
    features = rng.standard_normal((columns, rows))
    for column in range(1, columns):
        features[column] = 0.6 * features[column - 1] + 0.8 * features[column]
    features = features.T * rng.uniform(0.5, 20, columns) + rng.uniform(-30, 30, columns)
    return np.ascontiguousarray(features)


def sparse_features(rng, rows=20_000, columns=1_000_000, entries_a_row=100):
    """Like word counts: a few columns are common, and most are rare or empty."""
    positions = (columns * rng.random(rows * entries_a_row) ** 4).astype(np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * entries_a_row
    matrix = sparse.csr_matrix((rng.uniform(0.5, 2, len(positions)), positions, starts))
    matrix.resize(rows, columns)
    matrix.sum_duplicates()
    return matrix


def scaler_for(features):
    return StandardScaler(with_mean=not sparse.issparse(features))


@lru_cache(maxsize=1)
def made_up(shape, loss):
    rng = np.random.default_rng(0)
    features = sparse_features(rng) if shape == "sparse" else dense_features(*shape, rng)
    useful = rng.choice(min(features.shape[1], 1_000), 20, replace=False)
    signal = scaler_for(features).fit_transform(features[:, useful]) @ rng.normal(size=20)
    target = signal + signal.std() / 2 * rng.standard_normal(len(signal))
    return features, target if loss == "squared" else (target > np.median(target)) * 1


def load_case(name, loss, request):
    """Numbers for both sides, so that neither is timed on encoding categories."""
    if name not in REAL[loss]:
        return made_up(SHAPES.get(name, name), loss)
    frame, target, task = request.getfixturevalue("real_table")(name)
    features = np.ascontiguousarray(pd.get_dummies(frame).to_numpy(float))
    if task != "regression":
        return features, pd.factorize(target)[0]
    target = target.to_numpy(float)
    return features, target if loss == "squared" else (target > np.median(target)) * 1


def lambda_for(features, target, l1_ratio):
    """0.01 for ridge; else 1% of the lambda that zeroes every weight, or 10% on a wide table."""
    if not l1_ratio:
        return 0.01
    pulls = features.T @ (target - target.mean()) / scaler_for(features).fit(features).scale_
    share = 0.1 if features.shape[1] > features.shape[0] else 0.01
    return share * np.abs(pulls).max() / len(target) / l1_ratio


def objective(scores, weights, target, loss, reg_lambda, l1_ratio):
    if loss == "squared":
        losses = (scores - target) ** 2 / 2
    else:
        losses = np.logaddexp(0, scores) - target * scores
    penalty = l1_ratio * np.abs(weights).sum() + (1 - l1_ratio) / 2 * weights @ weights
    return losses.mean() + reg_lambda * penalty


def best_time(run, seconds=0.3):
    """The result of `run` and its shortest time, repeating it for about so long."""
    times = []
    while sum(times) < seconds and len(times) < 30:
        began = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - began)
    return result, min(times)
