import _thread
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import automl
from tests.algorithms.trees.helpers import fit, mixed_fold

SETTINGS = [
    ("xgb_style", {"subsample": 0.8, "colsample_bytree": 0.8}),
    ("xgb_style", {"max_depth": 10}),
    ("xgb_style", {"gradient_subsample": 0.3, "multi_strategy": "multi_output_tree"}),
    ("gbm", {}),
    ("cat_style", {"crosses": False}),
    ("adaboost", {"max_depth": 3}),
    ("random_forest", {}),
]


@pytest.mark.parametrize(("name", "params"), SETTINGS, ids=str)
@pytest.mark.parametrize(
    ("task", "n_rows"), [("binary", 70_000), ("regression", 9000), ("multiclass", 9000)]
)
def test_threads_do_not_change_the_model(name, params, task, n_rows):
    fold, states = mixed_fold(task, n_rows), []
    for threads in (1, 2, 5):
        unbinned = automl.Fold(fold.table, fold.target, task, fold.n_classes)
        model = fit(
            name, unbinned, context=automl.FitContext(threads=threads), n_estimators=3, **params
        )
        states.append({**model.state().arrays, "predictions": model.predict(fold.table, threads)})
    for state in states[1:]:
        for key, array in state.items():
            assert_array_equal(array, states[0][key], key)


CONCURRENT_FITS = """
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
import automl
from tests.algorithms.trees.helpers import fit, mixed_fold

fold = mixed_fold("binary", 12_000)
def work(threads):
    model = fit("xgb_style", fold, context=automl.FitContext(threads=threads), n_estimators=8)
    return model.predict(fold.table, threads).tobytes()

with ThreadPoolExecutor(4) as pool:
    results = set(pool.map(work, [4, 3, 2, 1] * 2))
if "fork" in multiprocessing.get_all_start_methods():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        results.add(pool.apply(work, [2]))
assert len(results) == 1
"""


@pytest.mark.parametrize("layer", ["workqueue", "default"])
def test_concurrent_and_forked_fits(layer, pytestconfig):
    variables = os.environ | {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "4"}
    command = [sys.executable, "-c", CONCURRENT_FITS]
    subprocess.run(command, env=variables, cwd=pytestconfig.rootpath, check=True, timeout=120)


@pytest.mark.parametrize("name", ["xgb_style", "random_forest", "adaboost"])
@pytest.mark.parametrize("seconds_a_batch", [0.1, 0.0], ids=["between batches", "inside a round"])
def test_ctrl_c_ends_a_fit(name, seconds_a_batch, monkeypatch):
    fold = mixed_fold("binary", 20_000)
    before = fit(name, fold, n_estimators=2).predict(fold.table, 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("automl_algorithms.trees.pacing._SECONDS_PER_BATCH", seconds_a_batch)
        threading.Timer(0.05, _thread.interrupt_main).start()
        fit(name, fold, context=automl.FitContext(threads=2), n_estimators=1_000_000)
    assert np.array_equal(fit(name, fold, n_estimators=2).predict(fold.table, 1), before)
