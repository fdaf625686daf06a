"""A budget on tables too long to search whole: learners race on samples, which then grow.

The flights are data/flights-3m.parquet of the npm package vega-datasets, in the --tables folder.
"""

import time

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

import automl
from tests.benchmarks.one_model.held_out import CORES

NOISE = 0.3


def timed_error(name, model, X, y, n_train):
    began = time.perf_counter()
    model.fit(X[:n_train], y[:n_train])
    seconds = time.perf_counter() - began
    error = root_mean_squared_error(y[n_train:], model.predict(X[n_train:]))
    print(f"\n{name}: RMSE {error:.4f} in {seconds:.1f} s")
    return error, seconds


def search(seconds):
    automl.AutoRegressor(trials=1).fit(np.eye(30), np.arange(30.0))  # compiles
    return automl.AutoRegressor(seconds, n_jobs=CORES)


def test_capacity_follows_the_rows(tables_folder):
    lightgbm = pytest.importorskip("lightgbm")
    if not (path := tables_folder / "flights-3m.parquet").exists():
        pytest.skip(f"needs {path}")
    flights = pd.read_parquet(path).sample(frac=1, random_state=0)
    X = flights[["distance", "origin", "destination"]].astype(
        {"origin": "category", "destination": "category"}
    )
    X = X.assign(day=flights.date.dt.day_of_year, hour=flights.date.dt.hour)
    data = X, flights.delay.to_numpy(float), 2_250_000
    peer = lightgbm.LGBMRegressor(num_leaves=255, n_estimators=500, n_jobs=CORES, verbose=-1)
    theirs, _ = timed_error("LightGBM", peer, *data)
    ours, seconds = timed_error("automl", search(30), *data)
    assert ours < theirs
    assert seconds < 31


def test_an_interaction_is_found_among_eight_million_rows():
    random = np.random.default_rng(0)
    X = random.standard_normal((8_200_000, 30), np.float32)
    y = X[:, :5].sum(axis=1) + 0.72 * X[:, 5] * X[:, 6] + random.normal(0, NOISE, len(X))
    error, seconds = timed_error("automl", search(40), X, y, 8_000_000)
    assert error < 1.1 * NOISE
    assert seconds < 41
