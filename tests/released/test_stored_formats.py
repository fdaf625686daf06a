"""What each release stored still opens. A folder here is the output of

    automl run suite.toml --out run --save-baseline baseline.json

on a made-up table, with that release's predictions for its first rows. Never make one again.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import automl
from automl.cli.app import invoke


@pytest.fixture(params=sorted(path.parent.name for path in Path(__file__).parent.glob("*/run")))
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "stored")


def test_its_models_predict_as_they_did(stored):
    model, expected = automl.load(stored / "run"), pd.read_csv(stored / "predictions.csv")
    rows = pd.read_csv(stored / "table.csv")[: len(expected)]
    found = pd.DataFrame({name: model.predict(rows, algorithm=name) for name in model.algorithms})
    pd.testing.assert_frame_equal(found, expected)


def test_its_records_give_the_same_leaderboard_also_once_upgraded(stored):
    leaderboard = stored / "run" / "leaderboard.csv"
    expected = pd.read_csv(leaderboard)
    for _ in range(2):
        leaderboard.unlink()
        assert invoke(["report", str(stored / "run")]) == 0
        pd.testing.assert_frame_equal(pd.read_csv(leaderboard)[expected.columns], expected)


def test_its_baseline_is_still_checked(stored):
    verdict = automl.check(stored / "baseline.json", timings="skip", jobs=1)
    assert verdict.passed
    assert len({finding.algorithm for finding in verdict.findings}) == 7
