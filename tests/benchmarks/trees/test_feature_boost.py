"""`feature_boost` beside CatBoost on nine id-like categories, and its speed of prediction."""

import time

import catboost
import numpy as np
from sklearn.metrics import roc_auc_score

import automl
from tests.algorithms.trees.helpers import as_fold, as_table, fit
from tests.benchmarks.trees import cases


def access_requests(n_rows=32_769, n_employees=9561):
    """Employees in a hierarchy ask for resources. Ids and their crosses explain the 6% refused."""
    rng = np.random.default_rng(0)

    def skewed(n_levels, size, power=1.0):
        shares = (np.arange(n_levels) + 3.0) ** -power
        return rng.choice(n_levels, size, p=shares / shares.sum())

    manager, title = skewed(4243, n_employees, 0.5), skewed(343, n_employees, 1.2)
    is_moved = rng.random(n_employees) < 0.15
    department = np.where(is_moved, skewed(449, n_employees), skewed(449, 4243, 0.9)[manager])
    division = skewed(177, 449)[department]
    role = (title * 37 + skewed(60, n_employees, 1.5) * 911 + department % 3) % 2358
    company, family = skewed(128, 177, 1.8)[division], skewed(67, 343)[title]
    employees = np.c_[manager, company, division, department, title, role, family, title]
    askers = employees[skewed(n_employees, n_rows, 0.45)]
    local = (askers[:, 3] * 131 + skewed(150, n_rows, 0.9) * 17) % 7518
    codes = np.c_[np.where(rng.random(n_rows) < 0.45, skewed(7518, n_rows, 1.1), local), askers]
    effects = {(0,): 2, (1,): 2.2, (4,): 1.5, (5,): 1, (0, 4): 2.7, (0, 7): 1.7, (4, 5): 1.7}
    odds = np.zeros(n_rows)
    for columns, size in (effects | {(1, 6): 2.7, (0, 3, 7): 1.5}).items():
        levels = np.unique(codes[:, columns], axis=0, return_inverse=True)[1]
        odds += rng.normal(0, size, n_rows)[levels]
    return codes, (odds - np.quantile(odds, 0.05) > rng.logistic(size=n_rows)).astype(int)


def test_crosses_of_ids(benchmark):
    codes, target = access_requests()
    whole = as_fold(as_table(codes, dict(enumerate(codes.max(axis=0) + 1))), target)
    rows = np.split(np.arange(len(target)), [17_500, 21_800])
    (train, valid, test), truth = map(whole.take, rows), target[rows[2]]
    fit("feature_boost", valid, n_estimators=2)

    def ours(name):
        return fit(name, train, valid).predict(test.table, 1)

    def theirs():
        model = catboost.CatBoostClassifier(
            learning_rate=0.08, thread_count=1, verbose=0, allow_writing_files=False
        )
        stopping = {"eval_set": (codes[rows[1]], valid.target), "early_stopping_rounds": 50}
        model.fit(codes[rows[0]], train.target, cat_features=list(range(9)), **stopping)
        return model.predict_proba(codes[rows[2]], thread_count=1)

    def measure(work, *arguments):
        began, chances = time.process_time(), work(*arguments)[:, 1]
        return np.array([time.process_time() - began, 1 - roc_auc_score(truth, chances)])

    own, cat = benchmark.pedantic(measure, (ours, "feature_boost")), measure(theirs)
    others = {name: measure(ours, name)[1] / cat[1] for name in ("cat_style", "xgb_style")}
    cases.report(benchmark, [], speedup=cat[0] / own[0], error_ratio=own[1] / cat[1], **others)
    assert own[0] < cat[0] / 5
    assert own[1] < 1.02 * cat[1]


def test_five_models_predict_quickly(benchmark):
    values, target = cases.tall_rows(120_000, 20)
    whole, numbers = as_fold(automl.Table.from_array(values), target), np.arange(20_000) % 5
    folds = [
        [whole.take(np.flatnonzero(m)) for m in (numbers != n, numbers == n)] for n in range(5)
    ]
    models, new = (
        [fit("feature_boost", *pair) for pair in folds],
        whole.table.take(slice(20_000, None)),
    )

    def predict():
        began = time.process_time()
        for model in models:
            model.predict(new, 1)
        return new.n_rows / (time.process_time() - began)

    rounds = np.mean([len(model.trees) for model in models])
    cases.report(
        benchmark, [], rows_per_second=(speed := benchmark.pedantic(predict)), rounds=rounds
    )
    assert speed > 150_000
