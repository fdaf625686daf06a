"""What a run holds in memory and leaves on disk."""

import numpy as np
import pytest

import automl
from automl.contract.objective import TargetTransform
from automl.execution import executor, resources
from automl.models.serialization import pack_state, unpack_state
from automl.records.artifacts import Artifacts
from automl.records.store import Store
from automl.records.types import Predictions
from automl.search import search
from automl.search.fitting import details_in_user_units
from tests.running.toys import line_table, scores, toy_run


def test_dropping_every_cached_value_changes_no_prediction(monkeypatch):
    table = line_table(300)
    X, y = table.drop(columns="y"), table.y
    options = {"algorithms": ["lasso", "gd_poly", "xgb_style", "ensemble"], "trials": 2}
    kept = automl.AutoRegressor(**options, n_jobs=1).fit(X, y).predict(X)
    context = executor.WorkerContext
    monkeypatch.setattr(executor, "WorkerContext", lambda *given: context(*given, cache_bytes=0))
    assert np.array_equal(automl.AutoRegressor(**options, n_jobs=1).fit(X, y).predict(X), kept)


@pytest.mark.parametrize(("algorithms", "max_models"), [("line", 1), ("line,ensemble", 2)])
def test_outranked_models_go_during_the_search(tmp_path, monkeypatch, algorithms, max_models):
    options = {"function": automl.fit, "trials": 6}
    monkeypatch.setattr(search, "_MAX_CANDIDATES", 2)
    monkeypatch.setattr("automl.records.artifacts._MIN_UNIQUE_BYTES", 1)
    counts, add = [], Store.add

    def counting(store, key, outcome):
        counts.append(store._value("SELECT count(*) FROM models"))
        add(store, key, outcome)

    monkeypatch.setattr(Store, "add", counting)
    monkeypatch.setattr(Store, "delete_unused_files", lambda _: None)
    results = toy_run(tmp_path / "early", algorithms, **options)
    assert max(counts) == max_models
    monkeypatch.setattr(search.Search, "_forget_outranked_models", lambda *_: None)
    monkeypatch.setattr(Store, "keep_models", lambda *_: None)
    whole = toy_run(tmp_path / "whole", algorithms, **options)
    assert max(counts) > max_models
    assert scores(results.records) == scores(whole.records)
    early_files, all_files = (
        list((r.folder / "records.artifacts").iterdir()) for r in (results, whole)
    )
    assert len(early_files) < len(all_files)


@pytest.mark.parametrize("calls_within_limit", [1, 4], ids=["reading", "searching"])
def test_the_memory_limit_covers_the_main_process(tmp_path, monkeypatch, calls_within_limit):
    usage = iter([7 * 10**9] * calls_within_limit)  # what it held before the run does not count
    monkeypatch.setattr(resources, "_private_bytes", lambda: next(usage, 9 * 10**9))
    with pytest.raises(automl.InputError, match="main process needed 2,000 MB"):
        toy_run(tmp_path / "run", memory_limit="1GB")
    assert (tmp_path / "run" / "report.md").exists() == (calls_within_limit > 1)


def test_compressed_arrays_come_back_bit_for_bit():
    random = np.random.default_rng(0)
    arrays = {
        "a name with spaces": random.integers(0, 9, (20_000, 3)).T,
        "few values": random.choice([np.nan, -0.0, 0.1, 1e30], 30_000).astype(np.float32),
        "flags": random.random(9001) < 0.1,
        "noise": random.integers(0, 2**63, 3000),
        "scalar": np.array(3.0),
        "empty": np.empty((0, 4)),
    }
    packed = pack_state(automl.ModelState(arrays, {}))
    assert len(packed) < sum(array.nbytes for array in arrays.values()) / 4
    state, _ = unpack_state(packed)
    assert state.arrays.keys() == arrays.keys()
    for name, array in arrays.items():
        found = state.arrays[name]
        assert (found.dtype, found.shape) == (array.dtype, array.shape)
        assert found.tobytes() == array.tobytes()


@pytest.mark.parametrize("n_classes", [2, 7])
@pytest.mark.parametrize("n_rows", [15_000, 30_000])
def test_only_many_out_of_fold_probabilities_are_rounded(n_rows, n_classes):
    random, artifacts = np.random.default_rng(0), Artifacts()
    inner, test = (
        random.dirichlet([0.2] * n_classes, n).astype(np.float32) for n in (n_rows, n_rows // 4)
    )
    name = Predictions(inner, test, TargetTransform()).write(artifacts)
    stored = Predictions.read(artifacts, name)
    assert np.array_equal(stored.test, test)
    assert np.array_equal(Predictions.read(artifacts, name, only_test=True).test, test)
    assert np.array_equal(stored.out_of_fold, inner) == (n_rows < 20_000)
    is_top = inner == inner.max(axis=1, keepdims=True)
    np.testing.assert_allclose(stored.out_of_fold[~is_top], inner[~is_top], 2**-6, 1e-38)
    np.testing.assert_allclose(stored.out_of_fold.sum(axis=1), 1, atol=1e-6)
    share = len(artifacts.read(name)) / (inner.nbytes + test.nbytes)
    assert share < (1 if n_rows < 20_000 else 0.6)


def test_a_wide_path_keeps_its_strongest_columns():
    path = np.random.default_rng(0).normal(size=(50, 2, 1000))
    path[-1, 1, 777] = 99
    details = {"coef_path": path, "coef_names": list(map(str, range(1000)))}
    stored = details_in_user_units(details, TargetTransform(), "identity")
    assert len(stored["path_names"]) == 200
    assert "777" in stored["path_names"]
    assert np.array_equal(stored["coef_path"], path[..., list(map(int, stored["path_names"]))])
