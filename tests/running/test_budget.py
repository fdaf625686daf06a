"""The scheduler against a clock that only pretends to pass, so that nothing here is timed."""

import heapq
import time
from collections import Counter
from itertools import count

import numpy as np
import pytest
from scipy import sparse

import automl
from automl._utils.progress import Progress
from automl.execution.context import Failure
from automl.records.store import Store
from automl.records.types import ALL_ROWS, TrialOutcome
from automl.registry import load_registry, read_plugin_files
from automl.running.experiment import make_experiment
from automl.running.settings import Settings
from automl.search.scheduler import Scheduler
from automl.search.search import Search
from automl.search.study import RunMode
from automl.tables.loading import load_problem
from automl.tables.options import TableOptions
from tests.running.toys import PLUGIN, line_table, toy_run


class Simulation:
    """Two slots on which a trial takes its algorithm's fixed time, whatever its deadline."""

    slots = 2

    def __init__(self, costs, errors):
        self.costs, self.errors, self.now, self.spent = costs, errors, 0.0, Counter()

    def drive(self, next_submission, tick):
        running, serial = [], count()
        while True:
            for slot in {0, 1} - {entry[2] for entry in running}:
                if submission := next_submission(slot):
                    effort = submission.job.refinement.effort if submission.job.refinement else 1
                    seconds = min(
                        effort * self.costs[submission.job.algorithm], submission.kill_after
                    )
                    heapq.heappush(
                        running, (self.now + seconds, next(serial), slot, seconds, submission)
                    )
            if not running:
                return
            self.now, _, _, seconds, submission = heapq.heappop(running)
            self.spent[submission.job.algorithm] += seconds
            error = self.errors.get(submission.job.algorithm, 1.0)
            fields = {
                "fold_scores": [error] * 5,
                "elapsed_seconds": seconds,
                "suggested": {"p": [0, ""]},
            }
            if submission.job.refinement:
                fields |= {"refines": submission.job.refinement.number, "suggested": {}}
            killed = seconds == submission.kill_after
            outcome = TrialOutcome(submission.job.record("ok", **fields))
            submission.finish(Failure("unfinished", "") if killed else outcome)


@pytest.fixture
def simulate(monkeypatch):
    def run(costs, budget, errors=None, repeats=1):
        simulation = Simulation({"baseline": 0.001, **costs}, errors or {})
        registry = load_registry(read_plugin_files([PLUGIN]))
        problem = load_problem(line_table(), TableOptions(target="y"))
        settings = Settings(list(costs), time_budget=budget, outer_folds=3, repeats=repeats)
        experiment = make_experiment(
            "t", problem, settings, RunMode.RUN if errors is None else RunMode.FIT, registry
        )
        search = Search([experiment], registry, store := Store(), Progress())
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda: simulation.now)
            patch.setattr(Scheduler, "_lacks_whole_trials", lambda self: False)
            Scheduler(search.studies, store, simulation, Progress()).run(budget)
        return simulation, search

    return run


def test_algorithms_get_equal_shares_and_the_budget_is_used(simulate):
    simulation, _ = simulate({"line": 0.2, "other_line": 0.7, "chatty": 0.3}, budget=30)
    assert 29 < simulation.now <= 30
    for name in ("line", "other_line", "chatty"):
        assert simulation.spent[name] == pytest.approx(20, rel=0.1)


def test_the_overruns_of_many_splits_do_not_leave_the_last_ones_untuned(simulate):
    # A share has room for 5.6 trials, which the first splits round up to 6.
    _, search = simulate({"line": 1.0, "other_line": 1.0}, budget=174, repeats=10)
    assert min(len(study.trials) for study in search.studies if study.name != "baseline") >= 3


def test_what_a_quick_algorithm_cannot_use_passes_to_the_others(simulate):
    simulation, _ = simulate({"line": 0.001, "other_line": 0.5}, budget=20)
    assert simulation.spent["other_line"] > 38


def test_an_algorithm_too_slow_for_the_budget_does_not_starve_the_others(simulate):
    simulation, search = simulate({"hangs": 600, "line": 0.1}, budget=20)
    assert simulation.now < 20.5
    assert all(bool(study.trials) == (study.name != "hangs") for study in search.studies)


def test_for_one_model_the_time_goes_to_the_algorithms_that_lead(simulate):
    errors = {"line": 1.0, "other_line": 1.02, "chatty": 1.5}
    spent = simulate(dict.fromkeys(errors, 0.3), budget=6, errors=errors)[0].spent
    assert min(spent["line"], spent["other_line"]) > 8 * spent["chatty"] > 0


def test_a_larger_budget_for_one_model_ends_with_a_more_thorough_fit(simulate):
    def efforts(budget, errors):
        simulation, search = simulate({"refining": 1.0, "line": 1.0}, budget, errors)
        assert simulation.now <= budget
        trials = [trial for trial in search.trials() if trial.algorithm == "refining"]
        assert trials[0].refines is None
        return [trial.elapsed_seconds for trial in trials if trial.refines is not None]

    [short], [long] = efforts(6, {}), efforts(40, {})
    assert efforts(2.5, {}) == []
    assert 1.8 <= short < long == 4
    assert efforts(40, None) == []


@pytest.mark.parametrize(
    ("budget", "trials", "folds", "rows"),
    [
        (60, None, 5, 80_000),
        (25, None, 2, 80_000),
        (1, None, 1, 18_000),
        (1, 3, 2, 80_000),
        (0.03, 3, 1, 36_000),
    ],
)
def test_a_short_budget_gives_up_folds_and_then_rows(budget, trials, folds, rows):
    problem = load_problem(line_table(100_000), TableOptions(target="y"))
    settings = Settings(time_budget=budget, trials=trials, jobs=1)
    data = make_experiment("t", problem, settings, RunMode.FIT, load_registry()).data
    sizes = [len(train) for train, _ in data.inner_pairs(ALL_ROWS)]
    assert sizes == pytest.approx([rows] * folds, rel=0.02)


def test_a_short_budget_skips_what_would_fill_a_huge_sparse_table():
    X = sparse.random_array((100_000, 100_000), density=1e-7, rng=0, format="csr")
    X = sparse.hstack([np.arange(100_000)[:, None] % 2, X], format="csr")
    search = automl.AutoRegressor(20, algorithms=["xgb_style", "ridge"], trials=1, n_jobs=1)
    search.fit(X, np.arange(100_000) % 2)
    assert [trial.algorithm for trial in search.records_.trials] == ["ridge"]


def test_a_budget_that_is_gone_before_the_search_still_gives_a_model():
    X = line_table()
    y = X.pop("y")
    assert automl.AutoRegressor(time_budget=1e-6, algorithms=["ridge"]).fit(X, y).score(X, y) > 0.9


def test_a_trial_that_the_budget_ends_never_wins(tmp_path, monkeypatch, fits):
    monkeypatch.setenv("TOY_SLEEP", "3")
    results = toy_run(tmp_path, "sleepy", trials=None, time_budget=8, folds=5)
    board = results.leaderboard.set_index("algorithm")
    assert board.status.sleepy == "unfinished"
    assert board.isna().score.sleepy
    assert results.winner() != "sleepy"
    assert len(fits()) <= 2
    assert (tmp_path / "report.html").exists()
