"""One tree for all classes, and sampling by gradient, against NumPy twins."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.special import softmax

import automl
from automl_algorithms.trees.boosting import defaults
from tests.algorithms.trees.helpers import BOOSTERS, as_fold, as_table, fit, loss, mixed_fold
from tests.algorithms.trees.test_nodes import predict
from tests.algorithms.trees.test_treeshap import brute_force
from tests.algorithms.trees.twin import Twin

pytestmark = pytest.mark.twin
ONE_TREE = {"multi_strategy": "multi_output_tree"}


def splitmix(key, number):
    word = (key + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
    return (word ^ word >> 31) >> 1


def tree_key(number):
    return splitmix(splitmix(0, number), 0)


def uniform(key, count):
    word = np.arange(count, dtype=np.uint32) * 0x2C9277B5 + key % 2**32
    word = (word ^ word >> 16) * 0x21F0AAAD
    return (((word ^ word >> 15) * 0x735A2D97) >> 8) * 2.0**-24


def classes_fold(n_classes, n_rows=603, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.integers(0, 12, (n_rows, 4)).astype(float)
    signal = features[:, 0] + features[:, 1] // 4 * 12 + rng.random(n_rows) * 3
    target = (signal * n_classes / 38).astype(int)
    target[:n_classes] = np.arange(n_classes)
    return as_fold(as_table(features), target, rng.uniform(0.5, 2, n_rows))


@pytest.mark.parametrize("n_classes", [3, 8, 21])
def test_one_tree_splits_on_a_projection_and_steps_each_class(n_classes):
    fold, rounds = classes_fold(n_classes), 5
    twin, weights = Twin(fold.table.dense(), max_depth=3), fold.weights[:, None]
    truth = np.eye(n_classes)[fold.target]
    scores = np.log(np.average(truth, axis=0, weights=fold.weights)) + 0 * truth
    for number in range(rounds):
        means = softmax(scores, axis=1)
        gradients, hessians = weights * (means - truth), weights * 2 * means * (1 - means)
        signs = [2 * (splitmix(tree_key(number), -1 - k) >> 62) - 1 for k in range(n_classes)]
        for rows in twin.leaves(gradients @ signs, hessians.sum(axis=1)):
            steps = -gradients[rows].sum(axis=0) / (hessians[rows].sum(axis=0) + 1)
            scores[rows] += 0.5 * np.clip(steps, -4, 4)
    model = fit("xgb_style", fold, n_estimators=rounds, max_depth=3, learning_rate=0.5, **ONE_TREE)
    assert len(model.trees) == rounds
    assert_allclose(model.predict(fold.table, 1), softmax(scores, axis=1), atol=2e-5)


@pytest.mark.parametrize("name", ["xgb_style", "gbm"])
def test_vector_leaves_are_listed_and_explained(name):
    fold = classes_fold(21)
    model, rows = fit(name, fold, n_estimators=4, max_depth=3, **ONE_TREE), fold.table.dense()
    predictions = model.predict(fold.table, 1)
    assert_allclose(predictions, predict(model.to_nodes(), rows), atol=1e-6)
    assert_array_equal(model.predict(fold.table.take(slice(5, 6)), 1), predictions[5:6])
    contributions = model.explain(fold.table.take(slice(0, 1)), 1).contributions
    assert_allclose(contributions[0], brute_force(model.to_nodes(), rows[0]), atol=1e-9)


def test_many_classes_get_one_tree_that_is_saved_and_exported(tmp_path):
    fold = classes_fold(12)
    rows = fold.table.to_frame()
    model = automl.Classifier(learning_rate=0.5, random_state=0).fit(rows, fold.target)
    assert model.multi_strategy_ == "multi_output_tree"
    model.save(tmp_path / "model.automl")
    expected = model.predict_proba(rows)
    assert_array_equal(automl.load(tmp_path / "model.automl").predict_proba(rows), expected)
    model.to_onnx(path := str(tmp_path / "model.onnx"))
    session = onnxruntime.InferenceSession(path)
    inputs = {each.name: rows[[each.name]].to_numpy() for each in session.get_inputs()}
    assert_allclose(session.run(None, inputs)[1], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("n_classes", "params", "width"),
    [
        (10, {}, 10),
        (9, {}, 1),
        (10, {"n_estimators": 3}, 1),
        (10, {"multi_strategy": "one_output_per_tree"}, 1),
        (2, ONE_TREE, 1),
    ],
)
def test_when_one_tree_serves_all_classes(n_classes, params, width):
    model = fit("xgb_style", classes_fold(n_classes), learning_rate=1, **params)
    assert model.trees.values.shape[1] == width


@pytest.mark.parametrize("subsample", [1, 0.7])
def test_splits_come_from_a_reweighted_sample_and_leaves_from_all_rows(subsample):
    rng, n_rows, share = np.random.default_rng(0), 1500, 0.3
    features = rng.integers(0, 9, (n_rows, 3)).astype(float)
    target = features[:, 0] * features[:, 1] + rng.standard_t(3, n_rows) * 9
    fold = as_fold(features, target, rng.integers(1, 4, n_rows))
    start = np.average(target, weights=fold.weights)
    sizes = np.abs(start - target)
    importances = fold.weights * (sizes + np.average(sizes, weights=fold.weights) / 4)
    threshold = brentq(lambda t: np.minimum(importances / t, 1).mean() - share, 1e-9, 1e9)
    chances = np.minimum(importances / threshold, 1)
    draws = uniform(tree_key(0), n_rows)
    drawn = np.flatnonzero(draws < subsample * chances)
    hessians = (fold.weights / chances)[drawn]
    leaves = Twin(features[drawn], max_depth=3).leaves(hessians * (start - target[drawn]), hessians)
    params = {"max_depth": 3, "learning_rate": 1, "subsample": subsample}
    model = fit("xgb_style", fold, n_estimators=1, gradient_subsample=share, **params)
    assert model.trees.covers.sum() == len(drawn) == pytest.approx(subsample * 450, rel=0.1)
    predictions = model.predict(fold.table, 1)
    for rows in leaves:
        [value] = np.unique(predictions[drawn[rows]])
        assert np.count_nonzero(predictions[drawn] == value) == len(rows)
        weights = fold.weights * (predictions == value) * (draws < subsample)
        assert value == pytest.approx(
            start + weights @ (target - start) / (weights.sum() + 1), 1e-4
        )


@pytest.mark.parametrize("name", BOOSTERS)
@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_a_sample_by_gradient_learns_nearly_as_well(name, task):
    train, test = mixed_fold(task, 6000), mixed_fold(task, 3000, seed=1)
    params = {"n_estimators": 25, "max_depth": 4, "crosses": False}
    whole, sampled = (fit(name, train, gradient_subsample=x, **params) for x in (1, 0.3))
    assert sampled.trees.covers.sum() / whole.trees.covers.sum() == pytest.approx(0.3, abs=0.02)
    assert loss(sampled, test) < 1.1 * loss(whole, test)


def test_a_sampled_quantile_is_unbiased():
    target = np.random.default_rng(0).exponential(size=20_000)
    objective = automl.Objective("quantile", 0.9)
    fold = automl.Fold(as_table(np.arange(20_000) % 2), target, "regression", 0, None, objective)
    model = fit("xgb_style", fold, n_estimators=40, gradient_subsample=0.2)
    assert np.mean(target < model.predict(fold.table, 1)) == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("share", [1e-9, 0.01, 0.999])
@pytest.mark.parametrize("spread", [0.0, 1.0, 1e9])
def test_extreme_shares_and_targets_do_not_overflow(share, spread):
    target = np.arange(300.0) % 2 * min(spread, 1)
    target[0] = spread
    fold = as_fold(np.arange(300) % 2, target)
    predictions = fit("xgb_style", fold, n_estimators=50, gradient_subsample=share).predict(
        fold.table, 1
    )
    assert np.abs(predictions).max() <= 1.5 * spread


def test_a_search_samples_a_large_table_and_a_single_fit_does_not(monkeypatch):
    monkeypatch.setattr(defaults, "_MIN_ROWS_TO_SAMPLE", 500)
    monkeypatch.setattr(defaults, "_SAMPLED_ROWS", 400)
    train, valid = mixed_fold("binary", 1000), mixed_fold("binary", 300, seed=1)
    model = fit("xgb_style", train, valid, learning_rate=0.5)
    assert model.settled_params()["gradient_subsample"] == 0.4
    refitted = fit("xgb_style", train, learning_rate=0.5, **model.settled_params())
    assert_array_equal(refitted.trees.values, model.trees.values)
    assert "gradient_subsample" not in fit("xgb_style", train, learning_rate=0.5).settled_params()
