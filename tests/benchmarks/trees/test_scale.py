"""Threads, memory, Ctrl-C, fixed point and streaming, on large made-up tables."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import automl
from tests.algorithms.trees.helpers import as_fold
from tests.algorithms.trees.twin import Twin
from tests.benchmarks.trees import cases

SETTINGS = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1, "n_jobs": 2}
MILLION = 1_000_000
on_linux = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads /proc")


def ours(**changes):
    return automl.Classifier("xgb_style", **SETTINGS | changes)


def private_megabytes():
    """Anonymous memory: what the system cannot take back by dropping a file's pages."""
    fields = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["RssAnon"].split()[0]) * 1024 / 1e6


def watched(work):
    """The seconds of a call, and the private memory before it and at its peak."""
    before = peak = private_megabytes()
    done, began = threading.Event(), time.perf_counter()

    def watch():
        nonlocal peak
        while not done.wait(0.005):
            peak = max(peak, private_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    work()
    done.set()
    return time.perf_counter() - began, before, peak


def in_new_process(work, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *args).result()


def memory_of_fit(library, folder):
    import xgboost

    features, target = np.load(folder / "features.npy"), np.load(folder / "target.npy")
    model = (
        ours(n_estimators=10)
        if library == "automl"
        else xgboost.XGBClassifier(**SETTINGS | {"n_estimators": 10})
    )
    model.fit(features[:200, :5], target[:200])
    _, before, peak = watched(partial(model.fit, features, target))
    return peak - before


def fit_file(path):
    ours().fit(*cases.tall_rows(1000, 50))
    return watched(partial(ours().fit, path, "target"))


def test_two_threads(benchmark):
    features, target = cases.tall_rows(MILLION, 30)
    benchmark.pedantic(ours().fit, (features, target), rounds=2, warmup_rounds=1)
    on_one = cases.best_seconds(partial(ours(n_jobs=1).fit, features, target), 5)
    cases.report(benchmark, [], on_one=on_one, speedup=on_one / benchmark.stats.stats.min)
    assert on_one >= 1.7 * benchmark.stats.stats.min


@on_linux
@pytest.mark.parametrize("name", cases.MADE_UP)
def test_peak_memory(benchmark, request, tmp_path, name):
    case = cases.load_case(name, request)
    np.save(tmp_path / "features.npy", case.train)
    np.save(tmp_path / "target.npy", case.target)
    own = benchmark.pedantic(in_new_process, (memory_of_fit, "automl", tmp_path))
    peer = in_new_process(memory_of_fit, "xgboost", tmp_path)
    cases.report(benchmark, [], automl_megabytes=own, xgboost_megabytes=peer)
    assert own <= peer


@pytest.mark.parametrize("algorithm", ["xgb_style", "random_forest", "adaboost", "cat_style"])
def test_ctrl_c(benchmark, algorithm):
    features, target = cases.tall_rows(2 * MILLION, 30)
    model, wait = automl.Classifier(algorithm, n_estimators=1), 1.5
    model.fit(features[:2000], target[:2000]).set_params(n_estimators=100_000)

    def interrupted():
        threading.Timer(wait, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            model.fit(features, target)

    benchmark.pedantic(interrupted)
    cases.report(benchmark, [], seconds_to_stop=benchmark.stats.stats.min - wait)
    assert benchmark.stats.stats.min - wait < 1


def test_fixed_point_at_twenty_million_rows(benchmark):
    """The twin is given each distinct row once, weighted by its count."""
    rng = np.random.default_rng(0)
    features = rng.integers(0, 8, (20 * MILLION, 2), np.uint8)
    target = rng.random(len(features)) < 10.0 ** (rng.uniform(-4, 0, (8, 8)))[*features.T]
    params = {"max_depth": 4, "learning_rate": 0.3}
    model = benchmark.pedantic(ours(n_estimators=10, **params).fit, (features, target))
    counts = np.bincount(features[:, 0] * 16 + features[:, 1] * 2 + target, minlength=128)
    *columns, labels = np.unravel_index(np.arange(128), (8, 8, 2))
    rows = np.column_stack(columns).astype(float)
    expected = Twin(rows, **params).boost(as_fold(rows, labels, counts), 10)
    worst = np.abs(model.predict_proba(rows) / expected - 1).max()
    cases.report(benchmark, [], largest_relative_error=worst)
    assert worst < 0.01


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("streamed") / "rows.parquet"
    schema = pa.schema({**{f"x{i}": pa.float32() for i in range(50)}, "target": pa.int8()})
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for seed in range(20):
            features, target = cases.tall_rows(MILLION, 50, seed)
            writer.write_table(pa.table([*features.T, target], schema=schema))
    yield path
    path.unlink()


@on_linux
def test_twenty_million_rows_from_parquet(benchmark, large_file):
    seconds, _, peak = benchmark.pedantic(in_new_process, (fit_file, large_file))
    ours().fit(*cases.tall_rows(1000, 50))
    in_memory = cases.best_seconds(partial(ours().fit, *cases.tall_rows(MILLION, 50)))
    speed = 20 * in_memory / seconds
    cases.report(benchmark, [], seconds=seconds, in_memory=in_memory, speed=speed, megabytes=peak)
    assert speed >= 0.5 and peak <= 1000
