"""Tree models stay small, in memory and saved, and the small forms predict the same."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import automl
from automl_algorithms.trees import model as saving
from automl_algorithms.trees.learners import random_forest
from tests.algorithms.trees.helpers import ALGORITHMS, TASKS, as_fold, fit, loss, mixed_fold


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("task", TASKS)
def test_the_small_forms_lose_no_prediction_or_importance(monkeypatch, name, task):
    monkeypatch.setattr(saving, "_MIN_PACKED_SPLITS", 1)
    monkeypatch.setattr(saving, "_MAX_COLUMNS_WITH_ALL_EDGES", 0)
    monkeypatch.setattr(saving, "sharing_pays", lambda *_: False)
    model = fit(name, mixed_fold(task, 1100), n_estimators=8)
    new = mixed_fold(task, 700, seed=1).table
    values = new.dense().copy()
    values[::3, :4], values[1::50, :4], values[2::50, :4] = np.nan, np.inf, -np.inf
    new = automl.Table.from_array(values, new.columns)
    state = model.state()
    assert "splits" not in state.arrays
    for copy in (once := saving.restore(state), saving.restore(once.state())):
        assert_array_equal(copy.trees.splits[:, 2:], model.trees.splits[:, 2:])
        assert_array_equal(copy.predict(new, 1), model.predict(new, 1))
        assert_array_equal(copy.to_nodes().threshold, model.to_nodes().threshold)
        importances = (each.details()["feature_importances"] for each in (copy, model))
        assert_allclose(*importances, atol=1e-6)


@pytest.mark.parametrize("name", ["split_features", "split_tests", "split_ages"])
def test_damaged_packed_splits_are_refused(monkeypatch, name):
    monkeypatch.setattr(saving, "_MIN_PACKED_SPLITS", 1)
    arrays, values = fit("random_forest", mixed_fold("binary", 300), n_estimators=2).state()
    for damaged in (arrays[name][:-1], np.full(len(arrays[name]), 60_000)):
        with pytest.raises(automl.InputError, match="damaged"):
            saving.restore(automl.ModelState({**arrays, name: damaged}, values))


def test_a_forest_on_a_wide_table_stores_only_the_edges_that_it_tests():
    features = np.random.default_rng(0).normal(size=(300, 1500))
    model = fit("random_forest", as_fold(features, features[:, 0] ** 2), n_estimators=10)
    arrays = model.state().arrays
    assert model.shared_encoder() is None
    assert np.isfinite(arrays["lookup"]).sum() <= len(model.trees.splits) + len(arrays["features"])


@pytest.mark.parametrize("task", TASKS)
def test_a_large_forest_is_held_to_its_default_leaves(monkeypatch, task):
    train, new = mixed_fold(task, 4000), mixed_fold(task, 1000, seed=1)
    whole = fit("random_forest", train, n_estimators=20)
    monkeypatch.setattr(random_forest, "_default_leaves", lambda _: 300)
    small = fit("random_forest", train, n_estimators=20)
    assert 150 < len(small.trees.values) / 20 < 360 < len(whole.trees.values) / 20
    assert loss(small, new) < loss(fit("random_forest", train, n_estimators=20, max_depth=7), new)
    threaded = fit("random_forest", train, context=automl.FitContext(threads=2), n_estimators=20)
    assert_array_equal(threaded.trees.splits, small.trees.splits)
    for max_leaves in (0, 2999):
        unbound = fit("random_forest", train, n_estimators=20, max_leaves=max_leaves)
        assert_array_equal(unbound.trees.splits, whole.trees.splits)
