"""One fit beside the fastest of scikit-learn, skglm and glum, standardising included."""

import subprocess
import sys
from functools import partial
from statistics import geometric_mean

import numpy as np
import pytest

import automl
from tests.benchmarks.linear import cases
from tests.benchmarks.linear.peers import peers

CASES = [
    (loss, case) for loss, real in cases.REAL.items() for case in [*cases.SHAPES, "sparse", *real]
]
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def speedups():
    found = []
    yield found
    print(f"\ngeometric mean of {len(found)} speed-ups: {geometric_mean(found or [1]):.2f}")
    assert not found or geometric_mean(found) >= 2


def fit_peer(peer, features, target):
    standard = cases.scaler_for(features).fit_transform(features)
    return standard, peer.fit(standard, target)


@pytest.mark.parametrize("algorithm", cases.L1_RATIOS)
@pytest.mark.parametrize(("loss", "case"), CASES)
def test_one_fit(benchmark, request, speedups, loss, case, algorithm):
    features, target = cases.load_case(case, loss, request)
    l1_ratio = cases.L1_RATIOS[algorithm]
    reg_lambda = cases.lambda_for(features, target, l1_ratio)
    objective = partial(
        cases.objective, target=target, loss=loss, reg_lambda=reg_lambda, l1_ratio=l1_ratio
    )
    estimator = automl.Regressor if loss == "squared" else automl.Classifier
    ours = benchmark.pedantic(
        lambda: estimator(algorithm, reg_lambda=reg_lambda).fit(features, target),
        rounds=3 if features.size > 10**6 else 30,
        warmup_rounds=1,
    )
    scores = features @ ours.coef_.ravel() + ours.intercept_
    reached = objective(scores, ours.standardised_coef_.ravel())

    seconds = {}
    for name, peer in peers(features, loss, reg_lambda, l1_ratio).items():
        if name == "skglm":  # It compiles in every process.
            rows = np.argsort(target)[np.r_[:10, -10:0]]
            fit_peer(peer, features[rows][:, :10], target[rows])
        (standard, _), seconds[name] = cases.best_time(partial(fit_peer, peer, features, target))
        weights = peer.coef_.ravel()
        assert reached <= objective(standard @ weights + peer.intercept_, weights) * (1 + 1e-6)

    fastest, own_seconds = min(seconds, key=seconds.get), benchmark.stats.stats.min
    speedups.append(seconds[fastest] / own_seconds)
    benchmark.extra_info.update(peer_seconds=seconds, speedup=speedups[-1])
    print(
        f"\n{loss} {case} {algorithm}: {own_seconds * 1e3:.1f} ms, {speedups[-1]:.2f}x {fastest};",
        ", ".join(f"{name} {value * 1e3:.1f}" for name, value in seconds.items()),
    )
    assert speedups[-1] >= 1


MEMORY_SCRIPT = """
import pathlib, re, sys
import automl
from tests.benchmarks.linear.cases import made_up
estimator = automl.Regressor if sys.argv[1] == "squared" else automl.Classifier
features, target = made_up("sparse", sys.argv[1])
assert estimator("elastic_net").fit(features, target).converged_
print(int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024)
"""


# `getrusage` would count the peak of the parent, from which the script's process is forked.
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("loss", cases.REAL)
def test_a_million_sparse_columns_fit_in_two_gigabytes(request, loss):
    command = [sys.executable, "-c", MEMORY_SCRIPT, loss]
    peak = int(subprocess.check_output(command, cwd=request.config.rootpath))
    print(f"\n{loss}: the process peaked at {peak / 1e6:.0f} MB")
    assert peak < 2e9
