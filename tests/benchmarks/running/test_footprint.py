"""The time, memory and disk that large, wide and many-class tables take."""

import subprocess
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import automl
from tests.benchmarks.running.commands import megabytes_in

ROWS_PER_GROUP = 500_000


class Footprint(NamedTuple):
    seconds: float
    #: The peak over time of the sum over all processes, without mapped files.
    private_megabytes: float
    #: The same with mapped files, whose pages count once for each process that has read them.
    resident_megabytes: float
    folder_megabytes: float


def footprint_of(command, table, out, *options):
    arguments = [sys.executable, "-m", "automl", command, table, "--out", out, *options]
    began, peaks = time.perf_counter(), np.zeros(2)
    with psutil.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                family = [each.memory_info() for each in (run, *run.children(recursive=True))]
                usage = np.sum([(each.rss - each.shared, each.rss) for each in family], axis=0)
                peaks = np.maximum(peaks, usage / 1e6)
            time.sleep(0.1)
    assert run.returncode == 0
    found = Footprint(time.perf_counter() - began, *peaks.tolist(), megabytes_in(out))
    print("\n", {name: round(value, 1) for name, value in found._asdict().items()})
    return found


def write_table(path, n_rows, n_columns, n_classes=0):
    """Normal float64 features, of which four give the target."""
    random = np.random.default_rng(0)

    def group(size):
        x = random.standard_normal((n_columns, size))
        y = x[0] * x[1] + np.sin(2 * x[2]) + x[3] + 0.3 * random.standard_normal(size)
        if n_classes:
            y = np.char.add("c", (y.argsort().argsort() * n_classes // size).astype(str))
        return pa.table({f"x{index}": column for index, column in enumerate(x)} | {"y": y})

    first = group(min(n_rows, ROWS_PER_GROUP))
    with pq.ParquetWriter(path, first.schema, compression="none", use_dictionary=False) as writer:
        writer.write_table(first)
        for start in range(ROWS_PER_GROUP, n_rows, ROWS_PER_GROUP):
            writer.write_table(group(min(ROWS_PER_GROUP, n_rows - start)))
    return path


def test_a_forest_on_200_000_rows(tmp_path):
    table = write_table(tmp_path / "table.parquet", 200_000, 20)
    options = "--target=y", "--algorithms=random_forest", "--time-budget=60"
    found = footprint_of("fit", table, tmp_path / "run", *options)
    assert found.seconds < 61
    assert found.private_megabytes < 1500
    assert found.folder_megabytes < 150


def test_a_forest_is_at_most_linear_in_the_classes(tmp_path):
    sizes = []
    for n_classes in (5, 50):
        table = write_table(tmp_path / "table.parquet", 10_000, 10, n_classes)
        options = "--target=y", "--algorithms=random_forest", "--trials=1"
        sizes.append(footprint_of("fit", table, tmp_path / f"run{n_classes}", *options))
    assert (np.divide(sizes[1], sizes[0]) < 10).all()


def test_300_rows_of_20_000_columns(tmp_path):
    table = write_table(tmp_path / "table.parquet", 300, 20_000)
    found = footprint_of("fit", table, tmp_path / "run", "--target=y", "--time-budget=40")
    assert found.folder_megabytes < 50
    trials = automl.open(tmp_path / "run").records.trials
    assert {"lasso", "baseline"} <= {trial.algorithm for trial in trials if trial.status == "ok"}


def test_a_default_run_on_49_000_rows(tmp_path, tables_folder):
    found = footprint_of(
        "run", tables_folder / "adult.parquet", tmp_path / "run", "--target=income"
    )
    assert found.folder_megabytes < 40


def test_20_000_000_rows_from_parquet(tmp_path):
    table = write_table(tmp_path / "table.parquet", 20_000_000, 50)
    try:
        found = footprint_of("fit", table, tmp_path / "run", "--target=y", "--time-budget=300")
    finally:
        table.unlink()
    assert found.seconds < 303
    assert found.private_megabytes < 8000
