import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.inspection import partial_dependence, permutation_importance

import automl
from automl.cli.app import invoke
from automl.models import evaluation
from automl.models.drift import Reservoir

QUICK = {"trials": 3, "folds": 3, "jobs": 1, "progress": False}


def customers(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": random.lognormal(3, 0.7, rows).round(2),
            "visits": random.poisson(4, rows).astype(float),
            "city": random.choice(["Oslo", "Rome", "Lima"], rows),
            "note": np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows)),
        }
    )
    risk = frame.price / 8 - 4.5 + 0.1 * frame.visits + (frame.city == "Rome")
    # The rarer class is the positive one, and sorts first.
    return frame.assign(status=np.where(risk + random.logistic(size=rows) > 0, "churn", "stay"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return automl.fit(
        customers(900, 0), "status", algorithms="ridge,lasso,ensemble", out=out, **QUICK
    )


@pytest.fixture
def model(run):
    return automl.load(run.folder)


NEW = customers(1500, 1)
X, Y = NEW.drop(columns="status"), NEW.status


def command(capsys, *arguments):
    assert invoke(list(map(str, arguments))) == 0
    return capsys.readouterr()


def test_the_metrics_are_scikit_learns_beside_the_baseline_and_the_promise(run, model):
    found, positive = model.evaluate(NEW), model.predict_proba(X)[:, 1]
    assert found.metrics["roc_auc"] == pytest.approx(metrics.roc_auc_score(Y == "churn", positive))
    assert found.metrics["f1"] == pytest.approx(
        metrics.f1_score(Y, model.predict(X), pos_label="churn")
    )
    assert found.baseline["accuracy"] == pytest.approx((Y == "stay").mean())
    assert found.expected["score"] == run.comparison().recommended.score
    assert (found.drift, found.notes) == ([], [])


@pytest.mark.parametrize("metric", ["roc_auc", "log_loss", "f1"])
def test_intervals_are_as_wide_as_the_scatter_between_samples(model, metric):
    found = [model.evaluate(customers(400, seed)) for seed in range(10, 50)]
    scatter = np.std([each.metrics[metric] for each in found], ddof=1)
    width = np.mean([np.diff(each.intervals[metric]) for each in found])
    assert width == pytest.approx(2 * 1.96 * scatter, rel=0.25)


def test_a_file_gives_what_its_frame_does_however_it_is_saved(run, model, tmp_path, capsys):
    saved = NEW.assign(status=Y.str.upper()).rename(columns={"status": "Status"})
    saved = pd.concat([saved, saved[:2].assign(Status=None)])
    saved.to_csv(path := tmp_path / "new.csv", sep=";", decimal=",", index=False)
    found = json.loads(command(capsys, "evaluate", run.folder, path, "--json", "--by=city").out)
    assert found["metrics"] == pytest.approx(model.evaluate(NEW).metrics)
    assert found["notes"] == ["Left out 2 rows with no target."]
    [rome] = [each for each in found["segments"]["city"] if each["segment"] == "Rome"]
    assert rome["metrics"] == pytest.approx(model.evaluate(NEW[NEW.city == "Rome"]).metrics)
    assert "Rome" in command(capsys, "evaluate", run.folder, path, "--by=city").out


def test_numbers_are_cut_at_quintiles_and_dates_by_month(model):
    dated = NEW.assign(day=pd.date_range("2026-01-01", periods=1500, freq="h"))
    found = model.evaluate(dated, by=["note", "day"]).segments
    assert [each["segment"] for each in found["day"]] == ["2026-01", "2026-02", "2026-03"]
    assert (len(found["note"]), found["note"][-1]["rows"]) == (6, NEW.note.isna().sum())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X, "no column 'status'"),
        (NEW.replace({"churn": "gone"}), "no class 'gone'"),
        (NEW.assign(status=None), "No row has a value"),
        (NEW[:0], "No row has a value"),
    ],
)
def test_unusable_labels_are_named(model, rows, message):
    with pytest.raises(automl.InputError, match=message):
        model.evaluate(rows)


def test_models_are_compared_row_by_row(model):
    old = customers(900, 0)
    blind = automl.Classifier("ridge").fit(old[["visits", "city"]], old.status)
    worse, same = model.evaluate(NEW, against=[blind, model]).others
    assert worse.differences["roc_auc"]["verdict"] == "worse"
    assert same.differences["roc_auc"]["verdict"] == "the same"
    assert "f1" not in worse.differences  # its positive class is the other one


def test_drift_is_listed_with_the_most_important_column_first(model):
    moved = NEW.assign(price=NEW.price * 1.4, note=NEW.note + 5, city="Oslo")
    assert [each["column"] for each in model.evaluate(moved).drift] == ["price", "city", "note"]


@pytest.mark.parametrize("factor", [100, 0.01])
def test_predict_warns_of_gross_drift_and_not_of_usual_gaps(run, model, tmp_path, capsys, factor):
    with warnings.catch_warnings(action="error"):
        model.predict(X), model.predict(X[X.city == "Rome"]), model.predict(X[X.price > 30])
    with pytest.warns(UserWarning, match="'price' has drifted"):
        model.predict(X.assign(price=X.price * factor))
    rows = X.assign(price=X.price * factor, visits=X.visits.where(X.index > 9))
    rows.to_csv(tmp_path / "new.csv", index=False)
    said = command(capsys, "predict", run.folder, tmp_path / "new.csv").err
    assert "warning: Column 'price' has drifted" in said
    assert "missing values in 'visits'" in said
    assert "'note'" not in said


def test_a_reservoir_is_bounded_and_keeps_the_same_rows_whatever_the_batches():
    def sample(batch):
        reservoir = Reservoir(1000)
        for start in range(0, 60_000, batch):
            reservoir.add(start + reservoir.choose(batch))
        return reservoir.arrays()[0]

    assert np.array_equal(sample(60_000), sample(500))
    assert 500 < len(sample(500)) <= 1000
    assert sample(500).mean() == pytest.approx(30_000, rel=0.02)


def test_too_many_rows_are_sampled_and_say_so(model, monkeypatch):
    whole = model.evaluate(NEW)
    monkeypatch.setattr(evaluation, "_MAX_VALUES", 1600)
    found = model.evaluate(NEW)
    assert (found.rows, "uniform sample" in found.notes[0]) == (1500, True)
    assert found.metrics["roc_auc"] == pytest.approx(whole.metrics["roc_auc"], abs=0.03)


def test_an_estimator_evaluates_and_pickles_no_row():
    features, y = X[["price", "visits"]].to_numpy(copy=True), X.price.to_numpy() ** 0.5
    features[0, 1] = 4.123456789
    estimator = automl.Regressor("ridge").fit(features[:400], y[:400])
    assert np.float64(4.123456789).tobytes() not in pickle.dumps(estimator)
    found = estimator.evaluate(features, y)
    assert found.metrics["r2"] == pytest.approx(estimator.score(features, y))
    assert found.baseline["mae"] == pytest.approx(np.abs(y - y[:400].mean()).mean())


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss", "accuracy", None])
def test_scikit_learns_scorers_are_right_although_the_positive_class_is_last(run, model, scoring):
    assert model.classes_.tolist() == ["stay", "churn"]
    own = model.evaluate(NEW).metrics
    expected = -own["log_loss"] if scoring == "neg_log_loss" else own[scoring or "accuracy"]
    for each in (model, run):
        assert metrics.check_scoring(each, scoring)(each, X, Y) == pytest.approx(expected)


def test_scikit_learns_inspection_tools_work(run, model):
    for each in (model, run):
        found = permutation_importance(each, X, Y, scoring="roc_auc", n_repeats=2, random_state=0)
        assert X.columns[found.importances_mean.argmax()] == "price"
        [curve] = partial_dependence(each, X, ["price"], grid_resolution=5)["average"]
        assert (np.diff(curve) < 0).all()  # of "stay", which sorts last


def test_like_refits_the_chosen_settings_and_weights_with_no_search(tmp_path):
    def prices(seed):
        frame = customers(400, seed)
        return frame.assign(price=frame.price + 3 * frame.visits + frame.visits**2 / 4)

    def recipe(results):
        [ensemble] = [t for t in results.records.trials if t.algorithm == "ensemble"]
        params = {(t.algorithm, t.number): t.params for t in results.records.trials}
        return sorted((a, str(params[a, n]), round(w, 9)) for a, n, w in ensemble.members)

    options = {"algorithms": "ridge,gd_poly,ensemble", "metric": "mae", "drop": "note", **QUICK}
    old = automl.fit(prices(0), "price", out=tmp_path / "old", **options)
    index = tmp_path / "old/model/automl-model.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"winner": "ensemble"}))
    new = automl.fit(prices(1), like=old.folder, out=tmp_path / "new", progress=False, jobs=1)
    assert recipe(new) == recipe(old)
    assert len(new.records.trials) == len(recipe(old)) + 1
    assert (new.model.winner, new.records.datasets[0].metric) == ("ensemble", "mae")
    assert "note" not in new.feature_names_in_
    [refitted] = [t for t in new.records.trials if t.algorithm == "ensemble"]
    assert new.leaderboard.set_index("algorithm").score["ensemble"] == refitted.inner_score
    with pytest.raises(automl.InputError, match="Leave out trials"):
        automl.fit(prices(1), like=old.folder, trials=3)


def test_like_gets_no_default_budget_on_a_large_table(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("automl.search.cost_model.affordable_trials", lambda *_: 0)
    monkeypatch.setattr("automl.search.cost_model.LARGE_TABLE_BUDGET", 1e-6)
    new = automl.fit(NEW, like=run.folder, out=tmp_path, jobs=1)
    assert {(t.status, t.cut_short_at) for t in new.records.trials} == {("ok", None)}
    assert "budget" not in capsys.readouterr().err


def test_an_estimator_refits_like_another():
    first = automl.AutoClassifier(algorithms=["ridge"], trials=4, folds=3, n_jobs=1).fit(X, Y)
    second = automl.AutoClassifier(like=first, n_jobs=1).fit(X[:700], Y[:700])
    assert (second.best_params_, len(second.records_.trials)) == (first.best_params_, 1)


def test_drift_is_ranked_in_a_model_that_reads_text():
    words = np.random.default_rng(0).choice(
        ["the", "cat", "sat", "on", "a", "mat", "and", "slept"], (1500, 9)
    )
    rows = X.assign(review=list(map(" ".join, words)))
    model = automl.Classifier("ridge").fit(rows, Y)
    [drift] = model.evaluate(rows.assign(price=rows.price * 3), Y).drift
    assert (drift["column"], drift["importance"] > 0.1) == ("price", True)


def test_a_row_without_a_target_needs_no_weight(tmp_path):
    frame = pd.DataFrame({"x": np.arange(60.0) % 7, "w": 2.0, "y": np.arange(60.0) % 11 / 3})
    options = QUICK | {"trials": 1, "algorithms": "baseline", "weight": "w"}
    model = automl.fit(frame, "y", out=tmp_path, **options)
    frame.loc[0, "w"] = np.nan
    with pytest.raises(automl.InputError, match="Each weight in 'w'"):
        model.evaluate(frame)
    frame.loc[0, "y"] = np.nan
    assert model.evaluate(frame).rows == 59
