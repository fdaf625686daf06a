"""Values that have broken other libraries' models, given to every built-in algorithm."""

import shutil

import numpy as np
import pandas as pd
import pytest

import automl
from tests.estimators.built_in import ALGORITHMS, LINEAR, SMOOTH, TREES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
STEPS = np.arange(100.0)
UPPER_HALF = STEPS >= 50
EXTREMES = {
    "timestamps": 1_700_000_000 + STEPS,
    "integer timestamps": 1_700_000_000 + np.arange(100),
    "tiny": (1_700_000_000 + STEPS) * 1e-50,
    "a cell of 1e39": np.append(1_700_000_000 + STEPS[:-1], 1e39),
    "a cell of inf": np.append(1_700_000_000 + STEPS[:-1], np.inf),
}


def reloaded(model, tmp_path):
    model.save(tmp_path / "saved")
    return automl.load(shutil.move(tmp_path / "saved", tmp_path / "moved"))


@pytest.mark.parametrize("algorithm", [*LINEAR, *TREES, *SMOOTH])
@pytest.mark.parametrize("case", EXTREMES)
def test_extreme_values_split_perfectly_and_nothing_overflows(algorithm, case, tmp_path):
    X = EXTREMES[case][:, None]
    model = automl.Classifier(algorithm).fit(X, UPPER_HALF)
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(reloaded(model, tmp_path).predict_proba(X), probabilities)
    # On standardised columns, one far cell leaves a line no difference between the other rows.
    if algorithm not in LINEAR or case != "a cell of 1e39":
        np.testing.assert_array_equal(model.predict(X), UPPER_HALF)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("kind", [automl.Classifier, automl.Regressor])
def test_constant_columns_get_no_weight(algorithm, kind):
    signal = np.random.default_rng(0).normal(size=1000)
    with_gaps = np.where(np.arange(1000) % 7, 0.1, np.nan)
    X = pd.DataFrame({"copies": 0.1, "gaps": with_gaps, "signal": signal})
    model = kind(algorithm).fit(X, signal > 0 if kind is automl.Classifier else signal)
    outputs = getattr(model, "predict_proba", model.predict)
    assert np.isfinite(outputs(X)).all()
    np.testing.assert_array_equal(outputs(X.assign(copies=5.0, gaps=with_gaps * 50)), outputs(X))
    if algorithm in LINEAR:
        weights = dict(zip(model.coef_names_, np.ravel(model.coef_), strict=True))
        assert weights.get("copies", 0) == weights.get("gaps", 0) == 0
        assert weights["signal"] > 0


@pytest.mark.parametrize("algorithm", LINEAR)
def test_an_exact_line_far_from_zero_is_recovered(algorithm):
    x = 1.7e12 + STEPS
    unpenalised = {} if algorithm == "ols" else {"reg_lambda": 0}
    model = automl.Regressor(algorithm, **unpenalised).fit(x[:, None], 3 * STEPS + 7)
    np.testing.assert_allclose(model.predict(x[:, None]), 3 * STEPS + 7, atol=0.01)


@pytest.mark.parametrize("kind", [automl.Classifier, automl.Regressor])
@pytest.mark.parametrize("noisy", [False, True], ids=["perfect stump", "learning rate 3"])
def test_adaboost_stops_cleanly(kind, noisy):
    y = UPPER_HALF ^ (noisy & (STEPS % 9 == 0))
    model = kind("adaboost", n_estimators=300, learning_rate=3 if noisy else 1)
    model.fit(STEPS[:, None], y * 1)
    assert np.isfinite(getattr(model, "predict_proba", model.predict)(STEPS[:, None])).all()
    if not noisy:
        np.testing.assert_allclose(model.predict(STEPS[:, None]), y, atol=1e-6)
        assert model.n_estimators_ == 1


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("labels", [[True, False], [1, 2, 3], ["01", "1"], [1.0, 2.0]], ids=str)
def test_labels_come_back_as_they_were_given(algorithm, labels, tmp_path):
    y = np.repeat(labels, 40)
    X = np.arange(len(y))[:, None] // 40
    model = automl.Classifier(algorithm).fit(X, y)
    for predictor in (model, reloaded(model, tmp_path)):
        predicted = predictor.predict(X).tolist()
        assert set(map(type, predicted)) == {type(labels[0])}
        assert predicted == y.tolist() or algorithm == "baseline"


@pytest.mark.parametrize(
    "algorithm", [name for name in TREES if name not in ("random_forest", "adaboost")]
)
def test_a_model_that_stopped_early_is_the_same_after_saving_and_moving(algorithm, tmp_path):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(400, 4))
    y = X[:, 0] + generator.normal(size=400)
    model = automl.Regressor(algorithm, learning_rate=0.4).fit(X, y)
    assert 0 < np.argmin(model.valid_loss_) < len(model.valid_loss_) - 5
    np.testing.assert_array_equal(reloaded(model, tmp_path).predict(X), model.predict(X))
