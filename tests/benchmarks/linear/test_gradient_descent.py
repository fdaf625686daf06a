"""500 epochs on 200,000 x 120 beside the same descent in vectorised NumPy."""

import numpy as np
from numpy.testing import assert_allclose

import automl
from tests.benchmarks.linear import cases

EPOCHS, RATE = 500, 0.05


def numpy_descent(features, target):
    standard = (features - features.mean(axis=0)) / features.std(axis=0)
    weights, intercept, costs = np.zeros(standard.shape[1]), 0.0, []
    for _ in range(EPOCHS + 1):
        errors = standard @ weights + intercept - target
        costs.append(errors @ errors / len(errors) / 2)
        weights -= RATE * (errors @ standard) / len(errors)
        intercept -= RATE * errors.mean()
    return costs


def test_500_epochs(benchmark):
    data = cases.made_up(cases.SHAPES["tall"], "squared")
    estimator = automl.Regressor("gd_linear", learning_rate=RATE, epochs=EPOCHS, tol=0)
    ours = benchmark.pedantic(estimator.fit, data, rounds=3, warmup_rounds=1)
    costs, peer_seconds = cases.best_time(lambda: numpy_descent(*data))
    speedup = peer_seconds / benchmark.stats.stats.min
    benchmark.extra_info.update(peer_seconds=peer_seconds, speedup=speedup)
    print(f"\ngd_linear: {speedup:.0f}x NumPy's {peer_seconds:.2f} s")
    assert_allclose(ours.cost_history_, costs, rtol=1e-9)
    assert speedup >= 20
