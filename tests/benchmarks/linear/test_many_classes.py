"""Time and memory as the classes grow, and the fit beside scikit-learn's at the same objective."""

import time
import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import automl

ROWS, COLUMNS, COUNTS = 10_000, 30, (50, 200, 500)
#: A class's gradient shrinks with its share of the rows, so lambda is this over the classes.
STRENGTH = 0.01
pytestmark = pytest.mark.filterwarnings("ignore")


def made_up(n_classes):
    """Classes that overlap, so that an unpenalised fit has an optimum, on correlated columns."""
    rng = np.random.default_rng(0)
    target = rng.permutation(ROWS) % n_classes
    points = rng.normal(0, 0.3, (n_classes, COLUMNS))[target] + rng.normal(size=(ROWS, COLUMNS))
    return points @ (np.eye(COLUMNS) + rng.normal(0, 0.13, (COLUMNS, COLUMNS))), target


def classifier(algorithm, n_classes):
    params = {} if algorithm == "ols" else {"reg_lambda": STRENGTH / n_classes}
    return automl.Classifier(algorithm, n_jobs=1, **params)


def timed(fit):
    started = time.process_time()
    return fit(), time.process_time() - started


@pytest.mark.parametrize("algorithm", ["ols", "ridge", "lasso"])
def test_time_and_memory_are_linear_in_the_classes(algorithm):
    features, target = made_up(10)
    classifier(algorithm, 10).fit(features[:500], target[:500])
    costs = []
    for count in COUNTS:
        features, target = made_up(count)
        tracemalloc.start()
        model, seconds = timed(lambda: classifier(algorithm, count).fit(features, target))  # noqa: B023
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"\n{algorithm}, {count} classes: {seconds:.2f} s, {peak / 1e6:.0f} MB")
        assert model.converged_
        costs.append(np.array([seconds, peak]) / count)
    assert (costs[-1] < [2.5, 1.2] * costs[0]).all()


@pytest.mark.parametrize("algorithm", ["ols", "ridge"])
def test_beside_scikit_learn(algorithm, count=200):
    features, target = made_up(count)
    ours, seconds = timed(lambda: classifier(algorithm, count).fit(features, target))
    l2 = 0 if algorithm == "ols" else STRENGTH / count
    standard = StandardScaler().fit_transform(features)
    peer = LogisticRegression(C=1 / (l2 * ROWS) if l2 else np.inf, tol=1e-6, max_iter=10**4)
    with threadpool_limits(1):
        _, peer_seconds = timed(lambda: peer.fit(standard, target))
    reached, theirs = (
        log_loss(target, model.predict_proba(table)) + l2 / 2 * (weights**2).sum()
        for model, table, weights in [
            (ours, features, ours.standardised_coef_),
            (peer, standard, peer.coef_),
        ]
    )
    print(f"\n{algorithm}: {seconds:.2f} s, {peer_seconds / seconds:.1f}x L-BFGS")
    assert reached <= theirs * (1 + 1e-6)
    assert seconds < peer_seconds
