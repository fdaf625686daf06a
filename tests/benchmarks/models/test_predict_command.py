"""`automl predict` as a process: how soon it answers, and how much memory a long file takes."""

import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest

import automl
from automl.tables.io.export import write_csv

BLOCK_ROWS = 100_000
LIGHTGBM_SCRIPT = """
import sys, lightgbm, pandas as pd
frame = pd.read_csv(sys.argv[1], dtype={"city": "category"})
scores = lightgbm.Booster(model_file="lightgbm.txt").predict(frame)
pd.DataFrame({"prediction": scores > 0.5, "no": 1 - scores, "yes": scores}).to_csv("peer.csv")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Saved models of 100 trees and of ridge, with a file of one row and one of BLOCK_ROWS."""
    import lightgbm

    folder, generator = tmp_path_factory.mktemp("predict"), np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(BLOCK_ROWS, 7)).round(3)).add_prefix("x")
    frame["city"] = pd.Categorical(generator.integers(30, size=BLOCK_ROWS)).map("city {}".format)
    target = frame["x0"] * frame["x1"] + generator.normal(size=BLOCK_ROWS) > frame["x2"]
    write_csv(frame, folder / "block.csv")
    write_csv(frame[:1], folder / "one.csv")
    for name, params in {"xgb_style": {"n_estimators": 100, "max_depth": 6}, "ridge": {}}.items():
        automl.Classifier(name, **params).fit(frame, target).save(folder / name)
    peer = lightgbm.LGBMClassifier(n_estimators=100, max_depth=6, num_leaves=64, verbose=-1)
    peer.fit(frame, target).booster_.save_model(folder / "lightgbm.txt")
    return folder


def score(folder, model, file, *options):
    """Score a file in a new process, and give its peak resident megabytes."""
    command = ["-m", "automl", "predict", model, file, "--out", "out.csv", *options]
    command = ["-c", LIGHTGBM_SCRIPT, file] if model == "lightgbm" else command
    process, peak = psutil.Popen([sys.executable, *command], cwd=folder, stderr=subprocess.PIPE), 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.005)
    assert process.returncode == 0, process.stderr.read()
    return round(peak / 1e6)


def long_file(folder, n_rows):
    header, _, rows = (folder / "block.csv").read_bytes().partition(b"\n")
    with open(folder / "long.csv", "wb") as file:
        file.writelines([header + b"\n", *[rows] * (n_rows // BLOCK_ROWS)])
    return "long.csv"


@pytest.mark.benchmark(group="predict one row")
@pytest.mark.parametrize("model", ["xgb_style", "ridge", "lightgbm"])
def test_one_row(benchmark, folder, model):
    benchmark.pedantic(score, (folder, model, "one.csv"), rounds=3, warmup_rounds=1)
    assert model == "lightgbm" or benchmark.stats["median"] < 1.5


@pytest.mark.benchmark(group="predict 1,000,000 rows")
def test_a_million_rows(benchmark, folder):
    file, began = long_file(folder, 1_000_000), time.perf_counter()
    peer_megabytes = score(folder, "lightgbm", file)
    peer_seconds = time.perf_counter() - began
    megabytes = benchmark.pedantic(score, (folder, "xgb_style", file))
    benchmark.extra_info.update(
        megabytes=megabytes, peer_megabytes=peer_megabytes, peer_seconds=peer_seconds
    )
    print(benchmark.extra_info)
    assert peer_seconds > 2 * benchmark.stats["median"]


@pytest.mark.benchmark(group="predict 10,000,000 rows")
def test_memory_is_flat(benchmark, folder):
    small = score(folder, "xgb_style", long_file(folder, 1_000_000))
    large = benchmark.pedantic(score, (folder, "xgb_style", long_file(folder, 10_000_000)))
    benchmark.extra_info.update(megabytes_at_a_tenth=small, megabytes=large)
    print(benchmark.extra_info)
    with open(folder / "out.csv", "rb") as file:
        assert sum(1 for _ in file) == 10_000_001
    for name in ("long.csv", "out.csv"):
        (folder / name).unlink()
    assert large < 1.2 * small


@pytest.mark.benchmark(group="explain 1,000,000 rows")
def test_memory_is_flat_with_reasons(benchmark, folder):
    small = score(folder, "xgb_style", long_file(folder, 300_000), "--explain", "3")
    arguments = folder, "xgb_style", long_file(folder, 1_000_000), "--explain", "3"
    large = benchmark.pedantic(score, arguments)
    benchmark.extra_info.update(megabytes_at_300_000=small, megabytes=large)
    print(benchmark.extra_info)
    assert large < 1.2 * small
