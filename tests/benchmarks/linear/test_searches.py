"""A 10-fold search over lambda beside scikit-learn's cross-validated linear models."""

import numpy as np
import pytest
from sklearn.linear_model import ElasticNetCV, LassoCV, LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import automl
from tests.benchmarks.linear import cases

TRIALS, TEST_ROWS = 10, 10_000
PEERS = {
    ("squared", "ridge"): RidgeCV(np.geomspace(1e-2, 1e5, TRIALS), cv=10),
    ("squared", "lasso"): LassoCV(cv=10),
    ("squared", "elastic_net"): ElasticNetCV(cv=10),
    ("logistic", "ridge"): LogisticRegressionCV(cv=10, l1_ratios=(0,), scoring="neg_log_loss"),
}


def error(model, features, target, loss):
    if loss == "squared":
        return root_mean_squared_error(target, model.predict(features))
    return log_loss(target, model.predict_proba(features))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("loss", "algorithm"), PEERS)
@pytest.mark.parametrize(("rows", "columns"), [(20_000, 40), (20_000, 120), (60_000, 120)])
def test_ten_fold_search(benchmark, rows, columns, loss, algorithm):
    features, target = cases.made_up((rows + TEST_ROWS, columns), loss)
    train, test = (features[:rows], target[:rows]), (features[rows:], target[rows:])
    estimator = automl.AutoRegressor if loss == "squared" else automl.AutoClassifier
    metric = "rmse" if loss == "squared" else "log_loss"
    search = estimator(algorithms=[algorithm], folds=10, trials=TRIALS, metric=metric)
    ours = benchmark.pedantic(search.fit, train, rounds=2, warmup_rounds=1)
    pipeline = make_pipeline(StandardScaler(), PEERS[loss, algorithm])
    peer, peer_seconds = cases.best_time(lambda: pipeline.fit(*train), 0.6)

    speedup = peer_seconds / benchmark.stats.stats.min
    error_ratio = error(ours, *test, loss) / error(peer, *test, loss)
    benchmark.extra_info.update(peer_seconds=peer_seconds, speedup=speedup, error_ratio=error_ratio)
    print(
        f"\n{loss} {algorithm} {rows} x {columns}: {benchmark.stats.stats.min:.3f} s against "
        f"{peer_seconds:.3f} s, {speedup:.2f}x, at {error_ratio:.4f} of its test error"
    )
    assert error_ratio <= 1.002
    assert speedup >= 2
