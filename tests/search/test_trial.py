"""The protocol, seen from inside a plugin."""

import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import automl
from automl.execution.context import WorkerContext
from automl.records.artifacts import Artifacts
from automl.records.types import ALL_ROWS, Predictions
from automl.registry import Catalogue, load_registry
from automl.search.ensemble import EnsembleJob, bagged_selection
from automl.search.sampling import TrialSummary, pruned_after, pruning_thresholds
from automl.search.space import SpaceChanges
from automl.search.trial import FoldJob, Refinement, Setting, StudyPlace, TrialJob
from automl.splits.folds import SearchData
from automl.splits.splitter import make_splits
from automl.tables.loading import load_problem
from automl.tables.options import TableOptions
from automl_algorithms.baseline import ConstantModel
from tests.running.toy_plugin import toy
from tests.running.toys import line_table

PLACE = StudyPlace("t", "key", "regression", split=0, metric="rmse", seed=0, fit_timeout=60)


def worker_for(*algorithms, frame=None, metric="rmse", objective=None, **options):
    problem = load_problem(line_table() if frame is None else frame, TableOptions("y", **options))
    metrics, catalogue = load_registry().metrics, Catalogue("algorithm")
    for algorithm in algorithms:
        catalogue.add(algorithm, None)
    splits = make_splits(
        problem, outer_folds=3, inner_folds=4, repeats=1, seed=0, metric=metrics[metric]
    )
    data = SearchData.of(problem, splits, objective)
    return WorkerContext(
        SimpleNamespace(algorithms=catalogue, metrics=metrics), lambda key: data, 1, Artifacts()
    ), data


def study(worker, name, trials, place=PLACE):
    outcomes, history = [], []
    for number in range(trials):
        thresholds = pruning_thresholds(history, 0, [25] * 4)
        outcomes.append(worker.execute(TrialJob(place, name, number, tuple(history), thresholds)))
        record = outcomes[-1].record
        history.append(TrialSummary(record.status, record.suggested, record.fold_scores))
    return outcomes


def test_the_test_rows_labels_change_nothing_but_the_outer_score():
    worker, data = worker_for(toy("line"))
    spoilt = line_table()
    spoilt.loc[data.splits.outer(0)[1], "y"] *= -3
    honest = study(worker, "line", 7)
    for one, other in zip(
        honest, study(worker_for(toy("line"), frame=spoilt)[0], "line", 7), strict=True
    ):
        assert (one.record.params, one.record.fold_scores) == (
            other.record.params,
            other.record.fold_scores,
        )
        assert one.record.predictions == other.record.predictions
        assert (
            one.record.status == "pruned" or other.record.outer_score > 10 * one.record.outer_score
        )


def test_the_default_comes_first_and_the_search_improves_on_it():
    default, *later = [outcome.record for outcome in study(worker_for(toy("line"))[0], "line", 12)]
    assert default.params == {}
    assert default.suggested["penalty"][0] == 30
    assert min(t.inner_score for t in later if t.status == "ok") < default.inner_score
    assert any(t.status == "pruned" and len(t.fold_scores) < 4 for t in later)


def test_pruning_compares_like_folds_with_like():
    history = [TrialSummary("ok", {}, [1, 5, 5, 5]), TrialSummary("pruned", {}, [9, 9, 9])]
    small, large = (pruning_thresholds(history, 0, [rows] * 4) for rows in (100, 100_000))
    assert pruned_after([1, 6, 5], small) == 3
    assert not pruned_after([2, 3, 5], small)
    assert not pruned_after([2, 9], small)
    assert pruned_after([2], large) == 1


@pytest.mark.parametrize("options", [{}, {"time": "day"}])
@pytest.mark.parametrize("split", [0, ALL_ROWS])
def test_folds_that_run_apart_give_the_same_trial(options, split):
    frame = line_table().assign(day=np.arange(150) % 75)
    worker, _ = worker_for(toy("line"), frame=frame, drop=("c",), **options)
    job = TrialJob(replace(PLACE, split=split), "line", 1, detailed=True)
    whole = worker.execute(job)
    job = replace(job, setting=worker.execute(FoldJob(job, 0, 0)).setting)
    late, early = (worker.execute(FoldJob(job, *bounds)).folds for bounds in [(1, 4), (0, 1)])
    joined = worker.execute(replace(job, folds=[*early, *late]))
    untimed = {name: 0 for name in vars(whole.record) if name.endswith("seconds")}
    assert whole.record.status == "ok"
    assert replace(joined.record, **untimed) == replace(whole.record, **untimed)
    assert (joined.model, joined.details) == (whole.model, whole.details)


def test_each_algorithm_gets_an_objective_and_a_target_that_it_supports():
    seen, restore = {}, load_registry().algorithms["baseline"].restore

    def spy(name, **fields):
        def fit(train, *_):
            seen[name] = train
            return ConstantModel(train.target.mean())

        return automl.Algorithm(name, fit, restore=restore, **fields)

    algorithms = spy("counts", losses=["poisson"]), spy("plain"), spy("raw", scale_target=False)
    worker, _ = worker_for(*algorithms, objective=automl.Objective("poisson"))
    place = replace(PLACE, split=ALL_ROWS)
    for outcome in (study(worker, each.name, 1, place)[0] for each in algorithms):
        assert outcome.record.inner_score < 150
        stored = Predictions.read(worker.artifacts, outcome.record.predictions)
        assert stored.transform.invert(stored.out_of_fold).mean() == pytest.approx(500, abs=30)
        model = outcome.model.load(worker.artifacts.read, worker.registry.algorithms, trust=True)
        assert model.predict(seen["counts"].table, 1).mean() == pytest.approx(500, abs=30)
    assert [fold.objective.loss for fold in seen.values()] == ["poisson", *["squared_error"] * 2]
    means = [fold.target.mean() for fold in seen.values()]
    assert means == pytest.approx([1, 0, 500], rel=0.1, abs=0.1)


def test_a_cached_value_is_made_once_a_fold_for_all_trials_and_algorithms():
    made = []

    def before(train, *_):
        train.cached("shared", lambda: made.append(len(train.target)))

    worker, _ = worker_for(toy("one", before), toy("two", before))
    study(worker, "one", 3), study(worker, "two", 3)
    assert len(made) == 4


def test_algorithms_see_a_standardised_target_and_users_their_own_units():
    seen = []
    worker, _ = worker_for(toy("line", lambda train, *_: seen.append(train.target)))
    place = replace(PLACE, split=ALL_ROWS)
    outcome = worker.execute(
        TrialJob(place, "line", 0, setting=Setting({"penalty": 0.1}), detailed=True)
    )
    assert np.std(seen[0]) == pytest.approx(1, abs=0.15)
    assert outcome.record.inner_score == pytest.approx(20, rel=0.4)
    assert outcome.details["coef"] == pytest.approx([100, -30, 0], abs=8)
    assert outcome.details["intercept"] == pytest.approx(500, abs=20)


def test_forward_in_time_the_model_is_refitted_on_the_newest_rows():
    sizes = []
    frame = line_table().assign(day=np.arange(150))
    line = toy("line", lambda train, *_: sizes.append(len(train.target)))
    worker, _ = worker_for(line, frame=frame, time="day", drop=("c",))
    [outcome] = study(worker, "line", 1, replace(PLACE, split=ALL_ROWS))
    assert sizes[-1] == 150 > max(sizes[:-1])
    assert len(outcome.model.members) == 1


def test_the_starts_follow_the_defaults_unless_they_lie_outside_the_space():
    worker, _ = worker_for(replace(toy("line"), starts=[{"penalty": 5.0}, {"penalty": 1e9}]))
    default, start, drawn = (outcome.record for outcome in study(worker, "line", 3))
    assert (default.params, start.params) == ({}, {"penalty": 5.0})
    assert start.suggested["penalty"][0] == 5
    assert 0.1 <= drawn.params["penalty"] <= 1000


def test_refining_changes_the_best_setting_but_never_what_the_user_chose():
    def refine(train, params, effort):
        return {"penalty": params["penalty"] / effort}

    worker, _ = worker_for(replace(toy("line"), refine=refine))
    job = TrialJob(PLACE, "line", 1, refinement=Refinement(0, {}, 3.0))
    free = worker.execute(job).record
    fixed = worker.execute(replace(job, changes=SpaceChanges({"penalty": 7.0}))).record
    assert (free.params, free.refines) == ({"penalty": 10.0}, 0)
    assert (fixed.params, fixed.refines) == ({"penalty": 7.0}, None)


def test_selection_pairs_opposite_errors_and_leaves_out_noise():
    random = np.random.default_rng(0)
    error = random.normal(size=400)
    residuals = np.array([error, -error, 5 * random.normal(size=400)], np.float32)
    weights = bagged_selection(
        residuals, np.zeros(400), np.ones(400), automl.Objective().row_losses
    ).mean(axis=0)
    assert weights == pytest.approx([0.5, 0.5, 0])


def test_the_ensemble_beats_its_members_and_keeps_to_a_cap_on_prediction_time():
    worker, _ = worker_for(
        toy("high", spoil=lambda p: p + 0.5), toy("low", spoil=lambda p: p - 0.5)
    )
    outcomes = [study(worker, name, 1)[0] for name in ("high", "low")]
    outcomes = [replace(o.record, row_seconds=1e-6) for o in outcomes]
    free = worker.execute(EnsembleJob(PLACE, outcomes)).record
    capped = worker.execute(EnsembleJob(PLACE, outcomes, max_row_seconds=1.5e-6)).record
    assert free.outer_score < 0.8 * min(trial.outer_score for trial in outcomes)
    assert [len(record.members) for record in (free, capped)] == [2, 1]


@pytest.mark.parametrize(("sharpness", "temperature"), [(1.0, 1.0), (0.6, 0.6)])
def test_the_ensemble_calibrates_only_where_that_helps(sharpness, temperature):
    class Logistic(automl.Model):
        def predict(self, table, threads):
            positive = 1 / (1 + np.exp(-3 * sharpness * table.column(0)))
            return np.column_stack([1 - positive, positive])

    frame = line_table(3000)
    frame["y"] = np.random.default_rng(1).logistic(size=3000) < 3 * frame.a
    worker, _ = worker_for(
        automl.Algorithm("fixed", lambda *_: Logistic()), frame=frame, metric="log_loss"
    )
    place = replace(PLACE, task="binary", metric="log_loss")
    record = worker.execute(EnsembleJob(place, [study(worker, "fixed", 1, place)[0].record])).record
    assert record.temperature == pytest.approx(temperature, abs=0.08)


@pytest.mark.parametrize("split", [0, ALL_ROWS])
def test_a_slow_fits_model_is_freed_before_the_next_fit(monkeypatch, split):
    line, models, alive = toy("line"), [], []

    def fit(*given):
        alive.append(sum(model() is not None for model in models))
        models.append(weakref.ref(model := line.fit(*given)))
        return model

    worker, _ = worker_for(replace(line, fit=fit))
    job = TrialJob(replace(PLACE, split=split), "line", 0)
    held = worker.execute(job)
    monkeypatch.setattr("automl.search.trial._MAX_HELD_FIT_SECONDS", -1)
    freed = worker.execute(job)
    assert alive == [0, 1, 2, 3, 0, 0, 0, 0]
    assert (freed.record.predictions, freed.model) == (held.record.predictions, held.model)
