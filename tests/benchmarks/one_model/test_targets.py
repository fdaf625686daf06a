"""The automatic estimators beside the results that record_peers.py left in peers.csv.

Timings and budgets compare fairly only on the machine that made that record.
"""

from statistics import geometric_mean

import pandas as pd
import pytest

import automl
from tests.benchmarks.one_model.held_out import (
    CORES,
    FOLDS,
    RECORD,
    TRIALS,
    hold_out,
    measure,
    table_names,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
#: The scripted search takes over ten minutes on each, and has no record for them.
TOO_SLOW_TO_SCRIPT = ["flights", "letter"]


def fit_with(**options):
    def fit(table):
        kind = automl.AutoRegressor if table.task == "regression" else automl.AutoClassifier
        model = kind(n_jobs=CORES, random_state=0, **options).fit(table.train, table.train_target)
        return getattr(model, "predict_proba", model.predict)

    return fit


def ours(folder, without=(), **options):
    """A row a table. Kernels are loaded first, as the peers' libraries are."""
    tables = {name: hold_out(folder, name) for name in table_names(folder) if name not in without}
    for task in ("multiclass", "regression"):
        of_task = [table for table in tables.values() if table.task == task]
        fit_with(trials=2)(min(of_task, key=lambda table: table.train.size))
    results = {name: measure(fit_with(**options), table) for name, table in tables.items()}
    return pd.DataFrame.from_dict(results, orient="index")


def peer(name):
    return pd.read_csv(RECORD, index_col=["peer", "table"]).loc[name]


def report(results, **ratios):
    """Print every table, and return the geometric mean of each ratio."""
    ratios = pd.DataFrame(ratios).loc[results.index]
    assert ratios.notna().all(axis=None), "A peer has no record for some table."
    means = ratios.apply(geometric_mean)
    print("", results.join(ratios).to_string(float_format="%.4g"), means.to_string(), sep="\n")
    return means


def test_a_search_of_xgb_style_beats_a_scripted_one(tables_folder):
    results = ours(
        tables_folder, TOO_SLOW_TO_SCRIPT, algorithms=["xgb_style"], trials=TRIALS, folds=FOLDS
    )
    scripted = peer("scripted")
    means = report(
        results,
        speed_up=scripted.fit_seconds / results.fit_seconds,
        error_ratio=results.error / scripted.error,
    )
    assert means.speed_up >= 5
    assert means.error_ratio <= 1.01


def test_six_seconds_beat_a_minute_of_flaml(tables_folder):
    results = ours(tables_folder, time_budget=6)
    assert report(results, flaml=results.error / peer("flaml").error).flaml <= 0.95
    assert results.fit_seconds.max() <= 6.3


def test_a_minute_beats_every_peer_and_predicts_faster(tables_folder):
    results, peers = ours(tables_folder, time_budget=60), ["flaml", "autogluon", "autogluon_best"]
    means = report(
        results,
        **{name: results.error / peer(name).error for name in peers},
        bulk_speed_up=peer("autogluon_best").bulk_seconds / results.bulk_seconds,
    )
    assert means[peers].max() <= 0.98
    assert means.bulk_speed_up >= 5
    assert results.fit_seconds.max() <= 61
