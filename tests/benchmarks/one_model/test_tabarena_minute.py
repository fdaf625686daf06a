"""A minute and six seconds on two cores, beside TabArena's published results on its split 0.

    pytest tests/benchmarks/one_model/test_tabarena_minute.py -s --tables FOLDER

FOLDER is that of examples/tabarena.toml, and also holds TabArena's results_per_split.csv.
This runs the command of docs/one-model.md, which resumes from runs/tabarena.
"""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import gmean

import automl

ROOT = Path(__file__).parents[3]
COMMAND = (
    "run examples/tabarena.toml --max-splits 1 --out runs/tabarena"
    " --estimator minute=plugins/peers/frameworks/automl_adapter.py:one_minute"
    " --estimator six_seconds=plugins/peers/frameworks/automl_adapter.py:six_seconds"
    " --algorithms minute,six_seconds --trials 1 --jobs 2 --threads 2 --fit-timeout 120"
)
MINUTE, SIX = "minute (default)", "six_seconds (default)"
AUTOGLUON, REALMLP = "AutoGluon 1.4 (best, 4h)", "REALMLP_GPU (ensembled)"
BOOSTERS = [f"{name} (ensembled)" for name in ("CAT", "GBM", "XGB")]


@pytest.fixture(scope="module")
def results(tables_folder):
    folder = tables_folder.resolve()
    subprocess.run(
        [
            sys.executable,
            "-m",
            "automl",
            *COMMAND.split(),
            "--reference",
            str(folder / "results_per_split.csv"),
        ],
        cwd=ROOT,
        env={**os.environ, "TABARENA_TABLES": str(folder)},
        check=True,
    )
    return automl.open(ROOT / "runs" / "tabarena")


@pytest.fixture(scope="module")
def elo(results):
    ratings = pd.read_csv(results.folder / "variants.csv", index_col="method").elo
    ratings.index = ratings.index.str.removesuffix(" †")
    print("", ratings[[MINUTE, SIX, AUTOGLUON, REALMLP, *BOOSTERS]].round(), sep="\n")
    return ratings


@pytest.fixture(scope="module")
def errors(results, tables_folder):
    """By table: ours, and AutoGluon's."""
    ours = results.scores().pivot_table("error", "dataset", "algorithm")
    published = pd.read_csv(tables_folder / "results_per_split.csv", index_col="dataset")
    theirs = published.metric_error[(published.method == AUTOGLUON) & (published.fold == 0)]
    errors = ours[["minute", "six_seconds"]].assign(autogluon=theirs)
    ratios = errors.div(errors.autogluon, axis=0)
    print("", ratios.round(3).to_string(), ratios.apply(gmean).round(4), sep="\n")
    assert len(errors.dropna()) == 21
    return errors


def test_a_minute_is_rated_well_above_autogluon_and_above_realmlp(elo):
    assert elo[MINUTE] >= elo[AUTOGLUON] + 100
    assert elo[MINUTE] > elo[REALMLP]


def test_six_seconds_are_rated_above_every_booster(elo):
    assert elo[SIX] > elo[BOOSTERS].max()


def test_a_minute_has_less_error_than_autogluon(errors):
    assert gmean(errors.minute / errors.autogluon) <= 0.98
    assert (errors.minute / errors.autogluon).max() <= 1.10


def test_more_time_gives_less_error(errors):
    assert gmean(errors.minute / errors.six_seconds) <= 0.97


def test_tables_of_about_20_columns_are_predicted_quickly(results):
    seconds = results.scores().query("algorithm == 'minute'").set_index("dataset").predict_seconds
    speeds = {
        table.name: table.split_sizes[0][1] / seconds[table.name]
        for table in results.records.datasets
        if 15 <= table.n_features <= 25 and table.split_sizes[0][1] >= 3_000
    }
    print("", pd.Series(speeds).round(-3), sep="\n")
    assert min(speeds.values()) >= 50_000
