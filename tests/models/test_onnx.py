import json
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor

import automl
from automl.cli.app import invoke
from tests.estimators.built_in import ALGORITHMS


def table(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": random.lognormal(size=rows),
            "age (years)": np.where(random.random(rows) < 0.1, np.nan, random.normal(40, 9, rows)),
            "colour": random.choice(["red", "Green", "blue", None], rows),
            "shop": [f"s{number}" for number in random.integers(12 + seed, size=rows)],
            "when": pd.to_datetime(random.integers(1.5e9, 1.7e9, rows), unit="s", utc=True),
        }
    )
    frame["when"] = frame.when.dt.tz_convert("Europe/Paris").where(random.random(rows) > 0.05)
    signal = frame["size"] * (frame.colour == "red") + frame.shop.str[-1].astype(int) % 3
    signal += frame.when.dt.hour.fillna(0) / 8 + frame.when.dt.day.fillna(0) / 20
    signal += frame.when.dt.month.fillna(0) / 9 - frame.when.dt.day_of_week.fillna(0) / 5
    return frame, signal + frame["age (years)"].fillna(30) / 20 + random.normal(0, 0.3, rows)


def inputs_of(frame, session):
    """As the docs describe them."""

    def column(name, kind):
        if kind == "tensor(int64)":
            return frame[name].to_numpy("datetime64[s]").view(np.int64)
        return (
            frame[name].fillna("").to_numpy(object) if "string" in kind else frame[name].to_numpy()
        )

    return {each.name: column(each.name, each.type)[:, None] for each in session.get_inputs()}


def assert_same(model, path, rows):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    prediction, *probabilities = session.run(None, inputs_of(rows, session))
    if probabilities:
        np.testing.assert_allclose(probabilities[0], model.predict_proba(rows), atol=1e-4)
        assert np.mean(prediction == model.predict(rows)) > 0.99
    else:
        np.testing.assert_allclose(prediction, model.predict(rows), rtol=1e-4, atol=1e-4)


(X, SIGNAL), NEW = table(500, 0), table(300, 1)[0]
TARGETS = {
    "regression": SIGNAL,
    "binary": np.where(SIGNAL.quantile(0.7) < SIGNAL, "fraud", "ok"),
    "multiclass": pd.qcut(SIGNAL, 3, labels=False),
}
SMALL = {"neural_net": {"epochs": 3}, "gaussian_process": {"cell_rows": 150, "steps": 3}}
pytestmark = pytest.mark.filterwarnings("ignore:Treated as missing")


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_built_in_predicts_in_onnxruntime_as_it_does_here(name, task, tmp_path):
    kind = automl.Regressor if task == "regression" else automl.Classifier
    model = kind(name, n_jobs=1, random_state=0, **SMALL.get(name, {})).fit(X, TARGETS[task])
    path = str(tmp_path / "model.onnx")
    assert model.to_onnx(path)
    assert_same(model, path, NEW)


@pytest.mark.parametrize(
    "params",
    [{"members": 3, "frequencies": 16}, {"frequencies": 16, "ramps": 0, "category_embedding": 0}],
)
def test_a_network_keeps_its_members_and_each_kind_of_embedding(params, tmp_path):
    model = automl.Classifier("neural_net", epochs=10, units=32, random_state=0, **params)
    model.fit(X, TARGETS["multiclass"]).to_onnx(path := str(tmp_path / "model.onnx"))
    assert_same(model, path, NEW)


@pytest.mark.parametrize(
    ("task", "metric"), [("binary", "f1"), ("regression", "poisson"), ("regression", "rmsle")]
)
def test_an_ensemble_keeps_its_links_calibration_and_threshold(task, metric, tmp_path):
    options = {"algorithms": "ridge,gd_poly,xgb_style,ensemble", "trials": 1, "folds": 2, "jobs": 1}
    frame, path = X.assign(y=TARGETS[task]), str(tmp_path / "model.onnx")
    automl.fit(frame, "y", metric=metric, out=tmp_path / "run", split="random", **options)
    assert invoke(["export", str(tmp_path / "run"), path, "--algorithm", "ensemble"]) == 0
    assert_same(automl.load(tmp_path / "run", "ensemble"), path, NEW)


def test_a_file_is_scored_where_automl_cannot_be_imported(tmp_path):
    model = automl.Classifier("gbm").fit(X[["size", "colour"]], TARGETS["binary"])
    model.to_onnx(tmp_path / "model.onnx")
    script = """
import json, sys
sys.modules.update(automl=None, automl_algorithms=None)
import numpy, onnxruntime
inputs = {"size": numpy.array([[3.0], [numpy.nan]]), "colour": numpy.array([["RED"], [""]], object)}
session = onnxruntime.InferenceSession("model.onnx")
print(json.dumps(session.run(["probabilities"], inputs)[0].tolist()))
"""
    printed = subprocess.check_output([sys.executable, "-I", "-c", script], cwd=tmp_path)
    expected = model.predict_proba(pd.DataFrame({"size": [3, None], "colour": ["red", None]}))
    np.testing.assert_allclose(json.loads(printed), expected, atol=1e-5)


def test_percentages_of_any_size_are_exported_as_fractions(tmp_path):
    shares = np.geomspace(0.001, 40, 200).round(3)
    written = pd.DataFrame({"growth": [f"{100 * share:.1f}%" for share in shares]})
    model = automl.Regressor("ridge").fit(written, shares)
    assert model.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    [predicted] = session.run(None, {"growth": shares[:, None]})
    np.testing.assert_allclose(predicted, model.predict(written), atol=1e-4)


def test_what_cannot_be_exported_is_named(tmp_path):
    knn = automl.Algorithm.from_sklearn("knn", regressor=KNeighborsRegressor())
    with pytest.raises(automl.InputError, match="ONNX cannot hold knn"):
        automl.Regressor(knn).fit(X, SIGNAL).to_onnx(tmp_path / "model.onnx")
    words = np.random.default_rng(0).choice(
        ["the", "cat", "sat", "on", "a", "mat", "and", "slept"], (500, 9)
    )
    text = X.assign(review=list(map(" ".join, words)))
    with pytest.raises(automl.InputError, match="text column 'review'"):
        automl.Regressor("ridge").fit(text, SIGNAL).to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("exported", [2, 2.01])
def test_a_plugins_exporter_is_used_only_if_it_is_right(exported, tmp_path):
    @dataclass
    class Doubling(automl.Model):
        def predict(self, table, threads):
            return 2 * np.nan_to_num(table.column(0))

        def to_onnx(self, graph, features):
            first = features.take(0)
            return graph.where(first.apply("IsNaN"), 0, first) * exported

    model = automl.Regressor(automl.Algorithm("doubling", lambda *_: Doubling())).fit(X, SIGNAL)
    if exported == 2:
        assert model.to_onnx(tmp_path / "model.onnx")
    else:
        with pytest.raises(automl.InputError, match="Nothing was written"):
            model.to_onnx(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").exists() == (exported == 2)
