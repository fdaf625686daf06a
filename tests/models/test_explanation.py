import csv
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import softmax
from sklearn.exceptions import NotFittedError

import automl
from automl.cli.app import invoke
from automl.models import explanation
from automl.models.explanation import Explainer, sample_shapley, through_link
from automl.models.graph import GraphModel
from automl.tables.schema import Schema

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture(autouse=True)
def only_rounding_is_reconciled(monkeypatch):
    """Rows always add up in the end, so check that they nearly did before."""
    reconciled = explanation._reconciled

    def checked(contributions, base, predictions):
        tolerance = 2e-5 * max(np.abs(predictions).max(), 1)
        assert_allclose(contributions.sum(axis=1) + base, predictions, 0, tolerance)
        return reconciled(contributions, base, predictions)

    monkeypatch.setattr(explanation, "_reconciled", checked)


@pytest.fixture(scope="module")
def shop():
    """Features, and an amount that depends on all but `noise`."""
    rng, n = np.random.default_rng(0), 400
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(n) < 0.05, np.nan, rng.normal(size=n)),
            "city": rng.choice(["Oslo", "Rome", "Lima"], n),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
            "noise": rng.normal(size=n),
        },
        index=np.arange(n) * 2,
    )
    amount = 3 * frame["size"].fillna(0) + 3 * (frame["city"] == "Rome")
    return frame, amount + (frame["day"] - frame["day"].min()).dt.days / 200


def explained(model, rows, **options):
    """What an explanation should add up to."""
    if not hasattr(model, "classes_"):
        return model.predict(rows, **options)
    probabilities = model.predict_proba(rows, **options)
    if len(model.classes_) == 2:
        return probabilities[:, 1]
    chosen = pd.Index(model.classes_).get_indexer(model.predict(rows, **options))
    return probabilities[np.arange(len(rows)), chosen]


@pytest.mark.parametrize(
    "name",
    ["ridge", "gd_poly", "xgb_style", "cat_style", "random_forest", "adaboost", "neural_net"],
)
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_rows_add_up_and_noise_matters_little(shop, name, n_classes):
    frame, amount = shop
    model = (automl.Classifier if n_classes else automl.Regressor)(name)
    model.fit(frame, pd.qcut(amount, n_classes, labels=False) if n_classes else amount)
    found = model.explain(frame[:40])
    assert list(found) == [*frame, "base_value"]
    assert found.index.equals(frame.index[:40])
    assert_allclose(found.sum(axis=1), explained(model, frame[:40]), 0, 1e-12)
    assert found["noise"].abs().mean() < found["size"].abs().mean() / 5
    assert_allclose(model.explain(frame[7:8]), found[7:8], atol=1e-6)


def test_a_linear_model_has_the_closed_form():
    rows = np.random.default_rng(0).normal(5, 2, (100, 3))
    model = automl.Regressor("ridge").fit(rows, rows @ [1, -2, 0.5] - 50)
    for given in (rows, sparse.csr_array(rows)):
        found = model.explain(given).to_numpy()
        assert_allclose(found[:, :3], (rows - rows.mean(axis=0)) * model.coef_, atol=1e-9)
        assert_allclose(found[:, 3], model.predict(rows).mean())


@pytest.mark.parametrize("name", ["ridge", "xgb_style", "neural_net"])
@pytest.mark.parametrize("loss", ["poisson", "squared_error"])
def test_through_a_log_link_and_a_floor(shop, name, loss):
    frame, amount = shop
    model = automl.Regressor(name, loss=loss).fit(frame, np.maximum(amount - 4, 0))
    rows = frame[:60].assign(size=np.append(frame["size"][:59], 1e4))
    assert_allclose(model.explain(rows).sum(axis=1), model.predict(rows), 1e-12, 1e-12)


@dataclass(frozen=True)
class Formula(automl.Model):
    function: object

    def predict(self, table, threads):
        return self.function(*table.dense().T)

    def draw(self, uniform):
        return uniform - 0.5


def test_sampling_is_exact_for_sums_and_pairs():
    rows = np.random.default_rng(0).normal(size=(9, 4))
    rows[0, 2] = 0
    found = sample_shapley(
        Formula(lambda a, b, c, unused: a * b + np.exp(c)),
        automl.Table.from_array(rows),
        automl.Table.from_array(np.zeros((2, 4))),
        np.arange(4),
        np.arange(2),
        1,
    )
    half = rows[:, 0] * rows[:, 1] / 2
    assert_allclose(found.contributions[..., 0].T, [half, half, np.expm1(rows[:, 2]), 0 * half])
    assert found.base == [1]


def test_softmax_ignores_a_shift_and_is_the_secant_for_two_classes():
    scores = np.random.default_rng(0).normal(size=(20, 3, 2)) * [0, 3]
    scores[0], scores[1] = 0, 900 * scores[1]
    base = np.array([0, 0.4])
    found = through_link(automl.Explanation(scores + 5, base - 1, "softmax"))
    change = softmax(base + scores.sum(axis=1), axis=1) - softmax(base)
    slopes = change[1:, 1] / scores[1:, :, 1].sum(axis=1)
    assert_allclose(found.contributions[1:, :, 1], scores[1:, :, 1] * slopes[:, None], atol=1e-9)
    assert_allclose(found.contributions[0], 0, atol=1e-12)


@pytest.mark.parametrize("kind", ["temperature", "transforms"])
def test_through_a_graph(kind):
    rows = np.random.default_rng(0).normal(size=(30, 2))
    if kind == "temperature":
        members = [Formula(lambda a, b, k=k: softmax(np.c_[a, k * b, 0 * a], 1)) for k in (1, 2)]
        graph, n_outputs = GraphModel(members, [1, 3], temperature=0.6), 3
    else:
        members = [Formula(lambda a, b: a + b), Formula(lambda a, b: a * b)]
        units = automl.TargetTransform(1, 2, log=True, floor=0), automl.TargetTransform(3, 4)
        graph, n_outputs = GraphModel(members, [1, 3], units[0], [None, units[1]]), 1
    table = automl.Table.from_array(rows)
    explainer = Explainer(graph, Schema(width=2, named=False), None)
    [found] = explainer.explain(table, lambda outputs: np.zeros(30, int), n_outputs, 1)
    assert_allclose(found.sum(axis=1), graph.predict(table, 1).reshape(30, -1)[:, 0], atol=1e-12)


@pytest.mark.parametrize(("is_ensemble", "expected"), [(True, [1.5e-3]), (False, [1.0, 1.5e-3])])
def test_only_an_ensemble_samples_its_slow_members(is_ensemble, expected):
    asked = []

    @dataclass(frozen=True)
    class Timed(Formula):
        seconds: float

        def explain(self, table, threads):
            asked.append(self.seconds)

        def explain_seconds(self):
            return self.seconds

    graph = GraphModel([Timed(np.add, 1.0), Timed(np.add, 1.5e-3)], [1, 1])
    Explainer(graph, Schema(width=2, named=False), None, is_ensemble=is_ensemble).importances(1)
    assert asked == expected


def test_a_search_its_saved_model_and_its_importances(shop, tmp_path):
    frame, amount = shop
    frame = frame.rename(columns={"size": "base_value"})
    frame.insert(0, "same", 1.0)
    model = automl.AutoClassifier(algorithms=["ridge", "xgb_style", "ensemble"], trials=1, folds=2)
    with pytest.raises(NotFittedError):
        model.feature_importances_  # noqa: B018
    with pytest.warns(UserWarning, match="same"):
        model.fit(frame, np.where(amount > 5, "big", "small"))
    found = model.explain(frame[:30])
    assert list(found) == ["same", "base_value (input)", "city", "day", "noise", "base_value"]
    assert model.positive_class_ == "big"
    assert_allclose(found.sum(axis=1), model.predict_proba(frame[:30])[:, 0], atol=1e-12)
    importances = model.feature_importances_
    assert importances.argsort()[[0, 1, -1]].tolist() == [0, 4, 1]
    assert importances.sum() == pytest.approx(1)

    model.save(tmp_path / "model")
    loaded = automl.load(tmp_path / "model")
    assert_allclose(loaded.explain(frame[:30]), found.iloc[:, 1:])
    assert_allclose(loaded.feature_importances_, importances[1:])
    for column, label in enumerate(loaded.classes_):
        sums = loaded.explain(frame[:30], "ridge", label=label).sum(axis=1)
        assert_allclose(sums, loaded.predict_proba(frame[:30], "ridge")[:, column], atol=1e-12)
    assert loaded.explain(frame[:0]).shape == (0, 5)
    with pytest.raises(automl.InputError, match="huge"):
        loaded.explain(frame, label="huge")


@pytest.mark.parametrize("name", ["ridge", "xgb_style", "neural_net"])
def test_text_is_credited_to_its_column(name, tmp_path):
    rng = np.random.default_rng(0)
    words, is_good = [a + b + "ort" for a in "bcdfgh" for b in "aeiou"], rng.random(300) < 0.5
    notes = [" ".join([*rng.choice(words, 7), "fine" if good else "awful"]) for good in is_good]
    frame = pd.DataFrame({"noise": rng.normal(size=300), "note": notes})
    model = automl.Classifier(name).fit(frame, is_good)
    found = model.explain(frame[:20])
    assert list(found) == ["noise", "note", "base_value"]
    assert ((found["note"] > 0) == is_good[:20]).all()
    model.save(tmp_path / "model")
    assert automl.load(tmp_path / "model").feature_importances_[1] > 0.8


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0/multiclass", "0.2.0/regression"])
def test_models_of_earlier_releases(release, tmp_path):
    stored = shutil.copytree(RELEASED / release, tmp_path / "stored")
    model, rows = automl.load(stored / "run", trust=True), pd.read_csv(stored / "table.csv")[:6]
    for name in model.algorithms:
        found = model.explain(rows, name)
        assert_allclose(found.sum(axis=1), explained(model, rows, algorithm=name), 1e-12, 1e-12)
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize(("name", "read"), [("a.csv", pd.read_csv), ("a.parquet", pd.read_parquet)])
def test_the_command_writes_the_largest_contributions(customers, saved, tmp_path, name, read):
    customers[0].to_csv(tmp_path / "new.csv", index=False)
    command = ["predict", str(saved), str(tmp_path / "new.csv"), "--out", str(tmp_path / name)]
    for count in ("9", "2"):  # the second replaces the first one's file
        assert invoke([*command, "--explain", count]) == 0
    scored, full = read(tmp_path / name), automl.load(saved).explain(customers[0]).iloc[:, :-1]
    assert list(scored)[3:] == ["reason_1", "contribution_1", "reason_2", "contribution_2"]
    assert scored["reason_1"].tolist() == full.abs().idxmax(axis=1).tolist()
    second = [full.at[row, column] for row, column in scored["reason_2"].items()]
    assert_allclose(scored["contribution_2"], second)
    assert_allclose(np.abs(second), np.sort(full.abs())[:, -2])
    assert invoke([*command, "--explain", "0"]) == 2


def test_a_reason_is_never_a_formula(tmp_path, capsys):
    frame = pd.DataFrame({"=1+A1": np.arange(20.0), "flat": 1.0})
    automl.Regressor("ridge").fit(frame, np.arange(20.0)).save(tmp_path / "run")
    frame.to_csv(tmp_path / "new.csv", index=False)
    command = ["predict", str(tmp_path / "run"), str(tmp_path / "new.csv"), "--explain", "2"]
    assert invoke(command) == 0
    first = next(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert (first["reason_1"], first["reason_2"]) == ("'=1+A1", "")


def test_a_run_reports_the_effects_of_its_top_columns(shop, tmp_path):
    frame, amount = shop
    quick = {"trials": 1, "folds": 2, "outer_folds": 2, "repeats": 1, "jobs": 1, "progress": False}
    table = frame.assign(amount=amount)
    results = automl.run(
        table, "amount", algorithms=["ridge"], split="random", out=tmp_path, **quick
    )
    effects = automl.open(tmp_path).records.diagnostics.effects
    assert list(effects)[:2] == ["size", "city"]
    assert "day" not in effects
    slope, _ = np.polyfit(effects["size"]["values"], np.ravel(effects["size"]["means"]), 1)
    assert slope == pytest.approx(3, abs=0.1)
    city = dict(zip(effects["city"]["values"], np.ravel(effects["city"]["means"]), strict=True))
    assert city["Rome"] - city["Oslo"] == pytest.approx(3, abs=0.1)
    assert "size: mean prediction against size" in (tmp_path / "report.html").read_text("utf-8")
    assert_allclose(results.explain(frame[:5]).sum(axis=1), results.predict(frame[:5]))


def test_a_result_too_large_to_hold_is_refused_before_any_work(monkeypatch):
    rows = sparse.random_array((20_000, 200_000), density=1e-6, rng=np.random.default_rng(0))
    model = automl.Regressor("baseline").fit(rows, np.arange(20_000.0))
    monkeypatch.setattr(explanation, "available_memory", lambda: 10**9)
    monkeypatch.delattr(explanation, "Explainer")
    with pytest.raises(automl.InputError, match=r"needs 64.0 GB.* at most 312 rows"):
        model.explain(rows)


def test_a_file_is_refused_once_its_rows_are_too_many(shop, monkeypatch, tmp_path):
    frame, amount = shop
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    model = automl.Regressor("ridge").fit(frame, amount)
    monkeypatch.setattr(explanation, "available_memory", lambda: 8000)
    assert len(model.explain(frame[:100])) == 100
    with pytest.raises(automl.InputError, match="at most 100 rows"):
        model.explain(path)


def test_one_unseen_level_is_named_in_the_singular(shop):
    frame, amount = shop
    with pytest.warns(UserWarning, match="1 unseen level in 'city'"):
        automl.Regressor("ridge").fit(frame, amount).explain(frame[:1].assign(city="Bern"))
