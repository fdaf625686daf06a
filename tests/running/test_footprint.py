"""What a run holds in memory and leaves on disk."""

import numpy as np
import pytest

import automl
from automl.execution import executor, resources
from automl.records.store import Store
from automl.search import search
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
