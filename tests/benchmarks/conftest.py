"""Benchmarks read real tables from `--tables FOLDER`: Parquet files and a manifest.csv."""

from pathlib import Path

import pandas as pd
import pytest


def pytest_addoption(parser):
    parser.addoption("--tables", type=Path, help="folder of Parquet tables with a manifest.csv")


@pytest.fixture(scope="session")
def tables_folder(request):
    folder = request.config.getoption("--tables")
    if folder is None:
        pytest.skip("needs --tables")
    return folder


@pytest.fixture(scope="session")
def real_table(tables_folder):
    """Load a table by name, as (features, target, task)."""
    manifest = pd.read_csv(tables_folder / "manifest.csv", index_col="name")

    def load(name):
        frame = pd.read_parquet(tables_folder / f"{name}.parquet")
        target = frame.pop(manifest.loc[name, "target"])
        return frame, target, manifest.loc[name, "task"]

    return load
