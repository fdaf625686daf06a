"""`xgb_style` beside XGBoost, LightGBM and HistGradientBoosting: 100 trees of depth 6."""

from functools import partial
from math import inf

import lightgbm
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble
from threadpoolctl import threadpool_limits

from tests.benchmarks.trees import cases

ROUNDS, DEPTH, RATE = 100, 6, 0.1
OTHER_FORMS = ["phoneme-array", "spambase-array", "wide-frame"]
UNDER_1000_ROWS = [
    "breast_cancer",
    "penguins",
    "soybean",
    "vehicle",
    "permeability",
    "tecator",
    "auto_mpg",
]
pytestmark = pytest.mark.filterwarnings("ignore")

speeds = cases.geometric_means(
    speedup=(6, inf),
    error_to_fastest=(0, 1.01),
    error_to_xgboost=(0, 1.01),
    bulk=(2, inf),
    one_row=(2, inf),
)
errors = cases.geometric_means(error_to_xgboost=(0, 1.01))


def peers(case, threads):
    shared = {"n_estimators": ROUNDS, "max_depth": DEPTH, "n_jobs": threads}
    # XGBoost doubles the softmax hessian. The others get the settings that give the same leaves.
    half = 0.5 if case.n_classes > 2 else 1
    unit = half * case.n_classes / (case.n_classes - 1) if case.n_classes > 2 else 1
    found = {
        "xgboost": case.choose(xgboost.XGBClassifier, xgboost.XGBRegressor)(
            **shared, learning_rate=RATE, tree_method="hist", enable_categorical=True
        ),
        "lightgbm": case.choose(lightgbm.LGBMClassifier, lightgbm.LGBMRegressor)(
            **shared,
            learning_rate=RATE * unit,
            reg_lambda=unit,
            min_child_weight=unit,
            num_leaves=2**DEPTH,
            min_child_samples=1,
            verbose=-1,
        ),
    }
    if all(len(case.train[name].cat.categories) <= 255 for name in case.categorical):
        kinds = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
        found["scikit_learn"] = case.choose(*kinds)(
            max_iter=ROUNDS,
            max_depth=DEPTH,
            learning_rate=RATE * half,
            l2_regularization=half,
            max_leaf_nodes=None,
            min_samples_leaf=1,
            early_stopping=False,
        )
    return found


def ours(case, threads):
    return case.ours(
        "xgb_style",
        n_estimators=ROUNDS,
        max_depth=DEPTH,
        learning_rate=RATE,
        max_native_levels=None,
        n_jobs=threads,
    )


def prediction_speedup(case, rows, model, others):
    seconds = [cases.best_seconds(partial(case.predict, m, rows), 0.01) for m in (model, *others)]
    return min(seconds[1:]) / seconds[0]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", [*cases.SMALL, *cases.LARGE, *OTHER_FORMS, *cases.MADE_UP])
def test_speed(benchmark, request, speeds, name, threads):
    case = cases.load_case(name, request)
    if isinstance(case.train, pd.DataFrame):
        case = case.converted(lambda rows: rows.rename(columns=str))
    model, others = ours(case, threads), peers(case, threads)
    own_seconds, error = cases.time_ours(benchmark, model, case), case.error(model)
    with threadpool_limits(threads):
        seconds = {
            n: cases.best_seconds(partial(peer.fit, case.train, case.target))
            for n, peer in others.items()
        }
    fastest, predictors = min(seconds, key=seconds.get), [others["xgboost"], others["lightgbm"]]
    cases.report(
        benchmark,
        speeds,
        automl=own_seconds,
        **seconds,
        speedup=seconds[fastest] / own_seconds,
        error_to_fastest=error / case.error(others[fastest]),
        error_to_xgboost=error / case.error(others["xgboost"]),
        bulk=prediction_speedup(case, case.test, model, predictors),
        one_row=prediction_speedup(case, case.test[:1], model, predictors),
    )
    assert seconds[fastest] >= 3.5 * own_seconds


@pytest.mark.parametrize("name", UNDER_1000_ROWS)
def test_error_on_small_tables(benchmark, request, errors, name):
    ratio, seeds = 1, range(5)
    for case in (cases.load_case(name, request, seed) for seed in seeds):
        models = [
            model.fit(case.train, case.target)
            for model in (ours(case, 1), peers(case, 1)["xgboost"])
        ]
        ratio *= (case.error(models[0]) / case.error(models[1])) ** (1 / len(seeds))
    benchmark.pedantic(models[0].fit, (case.train, case.target))
    cases.report(benchmark, errors, error_to_xgboost=ratio)
    assert ratio <= cases.MAX_ERROR_RATIO
