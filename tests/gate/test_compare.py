from dataclasses import replace

import pytest

import automl
from automl.gate import comparing
from automl.records.store import read_run


@pytest.fixture
def compare_with(saved, monkeypatch):
    """Compare the saved run with a copy in which `toy`'s trials and the run's facts are changed."""
    records = read_run(saved / "run")
    records = replace(records, trials=[replace(t, fit_seconds=1.0) for t in records.trials])

    def compare(change=lambda trial: trial, **info):
        trials = [change(t) if t.algorithm == "toy" else t for t in records.trials]
        new = replace(
            records, trials=list(filter(None, trials)), info=replace(records.info, **info)
        )
        monkeypatch.setattr(comparing, "read_run", lambda p: records if p.name == "base" else new)
        return automl.compare("base", "new")

    return compare


def test_a_reseeded_run_passes_and_a_noisy_one_does_not(saved, tmp_path, inject):
    options = {"algorithms": "toy,ensemble", "outer_folds": 3, "repeats": 1, "jobs": 1}
    for status, fault in enumerate([{"reseed": 1}, {"noise": 0.4}]):
        inject(**fault)
        out = tmp_path / str(status)
        automl.run(saved / "a|b.parquet", "y", plugins=saved / "faulty.py", out=out, **options)
        assert automl.compare(saved / "run", out, timings="print").status == status


def test_a_slowdown_fails_only_on_the_same_hardware(compare_with):
    def slower(trial):
        return replace(trial, fit_seconds=2.0)

    assert compare_with().status == 0
    assert [(f.algorithm, f.quantity) for f in compare_with(slower).findings if f.status] == [
        ("toy", "fit")
    ]
    assert compare_with(slower, machine={"processor": "abacus"}).status == 0


def test_other_folds_a_lost_split_or_a_failure_never_pass(compare_with):
    assert compare_with(settings={"seed": 1}).status == 3
    assert compare_with(lambda trial: None if trial.split == 1 else trial).status == 3
    assert compare_with(lambda trial: replace(trial, status="crash")).status == 1
