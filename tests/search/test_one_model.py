"""What a time budget for one model adds: the portfolio, growing samples, and refits on all rows."""

import time
from dataclasses import replace

import numpy as np
import pytest

import automl
from automl._utils.progress import Progress
from automl.records.store import Store
from automl.records.types import EnsembleRecord, TrialRecord, WeightedTrial, shipped_trial
from automl.registry import load_registry, read_plugin_files
from automl.running.experiment import make_experiment
from automl.running.session import Session
from automl.running.settings import Settings
from automl.search.study import RunMode
from automl.splits.folds import Subsampling
from automl.tables.loading import load_problem
from automl.tables.options import TableOptions
from tests.running.toy_plugin import Line, toy
from tests.running.toys import PLUGIN, line_table

CHEAP, DEAR = automl.FitCost(1e-3), automl.FitCost(1e9)


class Settling(Line):
    def settled_params(self):
        return {"unused": self.rounds}


def recording(calls, spoils_refits=False, **fields):
    """The toy `line`, which notes (training rows, whether it had validation rows, parameters)."""
    line = toy("line")

    def fit(train, valid, params, context):
        calls.append((len(train.target), valid is not None, params))
        weights = line.fit(train, valid, params, context).weights
        model = Settling(weights * (0 if spoils_refits and valid is None else 1))
        model.rounds = 10 * len(calls)
        return model

    return replace(line, fit=fit, **{"space": None, **fields})


@pytest.fixture
def search(monkeypatch):
    def run(algorithm, rows=150, subsampling=None, store=None, **options):
        registry = load_registry(read_plugin_files([PLUGIN]))
        assert "line" in registry.algorithms
        monkeypatch.setitem(registry.algorithms._items, "line", algorithm)
        monkeypatch.setattr("automl.search.study._MAX_TRIALS", 6)
        settings = Settings(["line"], **{"time_budget": 60, "jobs": 1, **options})
        problem = load_problem(line_table(rows), TableOptions(target="y"))
        plan = make_experiment("t", problem, settings, RunMode.FIT, registry)
        if subsampling:
            record = replace(plan.record, inner_folds=subsampling.folds)
            plan = replace(plan, data=replace(plan.data, subsampling=subsampling), record=record)
        parts = settings, registry, store or Store(), Progress()
        session = Session([plan], *parts, "", time.monotonic())
        session.run(None)
        return session.search.trials(), session.graphs()["line"]

    return run


def hinted(calls):
    portfolio = [({"penalty": 1e6}, CHEAP), ({"penalty": 2.0}, DEAR), ({"penalty": 3.0}, CHEAP)]
    return recording(calls, space=toy("line").space, hints=automl.SearchHints(CHEAP, portfolio))


def test_the_portfolio_follows_the_defaults_unpruned_and_without_what_is_too_slow(search):
    trials, _ = search(hinted([]))
    assert [trial.portfolio_entry for trial in trials] == [None, 0, 2, None, None, None]
    assert [trial.params for trial in trials[:3]] == [{}, {"penalty": 1e6}, {"penalty": 3.0}]
    assert trials[1].status == "ok"
    assert trials[3].suggested


@pytest.mark.parametrize(
    "options", [{"trials": 4}, {"spaces": {"line": {"penalty": {"low": 5.0, "high": 9.0}}}}]
)
def test_a_number_of_trials_or_the_users_range_leaves_the_portfolio_out(search, options):
    trials, _ = search(hinted([]), **options)
    assert len(trials) > 1
    assert all(trial.portfolio_entry is None for trial in trials)


def test_an_untimed_run_does_not_resume_a_portfolios_trials(search):
    search(hinted([]), store=(store := Store()))
    resumed, _ = search(hinted([]), store=store, time_budget=None, trials=4)
    fresh, _ = search(hinted([]), time_budget=None, trials=4)
    assert [trial.params for trial in resumed] == [trial.params for trial in fresh]


def test_the_model_is_refitted_on_all_rows_with_what_its_folds_settled(search):
    hints = automl.SearchHints(scale=lambda params, factor: {"penalty": round(factor, 2)})
    _, graph = search(recording(calls := [], hints=hints))
    assert calls[5:] == [(150, False, {"penalty": 1.25, "unused": 30})] * 8
    assert len(graph.files) == 8
    assert sum(member.weight for member in graph.members) == pytest.approx(1)


def test_worker_processes_refit_too(tmp_path):
    options = {"algorithms": ["ols"], "time_budget": 60, "jobs": 2, "out": tmp_path}
    automl.fit(table := line_table(150), "y", **options)
    (member,) = (model := automl.load(tmp_path)).graphs["ols"].members
    assert member.weight == 1
    # Least squares on all rows leaves residuals with a mean of 0.
    assert np.mean(table.y - model.predict(table, "ols")) == pytest.approx(0, abs=1e-6)


def test_without_a_budget_the_folds_models_ship(search):
    _, graph = search(recording(calls := []), time_budget=None)
    assert len(calls) == len(graph.members) == 5


def test_a_refit_that_is_worse_on_its_own_rows_is_not_shipped(search):
    _, graph = search(recording(calls := [], spoils_refits=True))
    assert [has_valid for _, has_valid, _ in calls] == [True] * 5 + [False]
    assert len(graph.members) == 5


def test_a_cap_on_prediction_time_allows_no_more_models_than_folds(search):
    _, graph = search(recording([]), max_row_seconds=1.0, folds=3)
    assert len(graph.members) == 3


def test_a_sample_grows_to_all_training_rows_and_the_setting_with_it(search):
    hints = automl.SearchHints(scale=lambda params, factor: {"unused": round(factor)})
    trials, graph = search(recording(calls := [], hints=hints), 5000, Subsampling(1, 0.02))
    assert [rows for rows, _, _ in calls] == [pytest.approx(80, abs=25), 4000]
    assert [(t.refines, t.row_share, t.params) for t in trials[1:]] == [(0, 1, {"unused": 50})]
    assert trials[1].inner_score < trials[0].inner_score
    assert graph.params == {"unused": 50}


def test_a_sample_grows_no_further_than_the_memory_allows(search):
    hints = automl.SearchHints(bytes_per_cell=1e5)
    search(recording(calls := [], hints=hints), 5000, Subsampling(1, 0.02), memory_limit="1GB")
    assert 1000 < calls[-1][0] <= 1e9 / 1e5 / 3


def test_larger_samples_hold_the_smaller_ones():
    small, large = (Subsampling(1, share).sample(np.arange(1000)) for share in (0.1, 0.5))
    assert set(small) < set(large)


def test_a_fit_cost_is_a_power_law():
    assert automl.FitCost(2, 1, 0.5, 1).estimate(10_000, 80, 3) == pytest.approx(24)


@pytest.mark.parametrize(("error", "shipped"), [(0.97, "ensemble"), (0.85, "line")])
def test_a_setting_must_beat_the_ensemble_by_more_than_luck(error, shipped):
    problem = load_problem(line_table(), TableOptions(target="y"))
    table = make_experiment("t", problem, Settings(), RunMode.FIT, load_registry()).record
    members = [WeightedTrial("line", number, 0.5) for number in (0, 1)]
    trials = [
        TrialRecord("t", "line", -1, 0, "ok", fold_scores=[error] * 2),
        EnsembleRecord("t", "ensemble", -1, 0, "ok", fold_scores=[0.9, 1.1], members=members),
    ]
    assert shipped_trial(trials, table).algorithm == shipped
