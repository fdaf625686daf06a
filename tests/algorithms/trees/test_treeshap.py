"""TreeSHAP, against the definition of Shapley values and against the shap library."""

from math import comb

import numpy as np
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal

import automl
from automl.models.explanation import through_link
from tests.algorithms.trees.helpers import ALGORITHMS, TASKS, as_fold, as_table, fit, mixed_fold
from tests.algorithms.trees.test_nodes import feature_values
from tests.algorithms.trees.twin import extended, inputs


def expectation(nodes, node, values, subsets):
    """(subsets, width): the mean leaf of one row, if only a subset's features are known."""
    if (feature := nodes.feature[node]) < 0:
        return np.tile(nodes.value[node], (len(subsets[-1]), 1))
    if np.isnan(value := values[feature]):
        right = nodes.missing_right[node]
    elif nodes.category_set[node] >= 0:
        right = nodes.category_sets[nodes.category_set[node], int(value)]
    else:
        right = value > nodes.threshold[node]
    share = nodes.cover[nodes.right[node]] / nodes.cover[node] if nodes.cover[node] else 0.5
    weight = np.where(subsets[feature], right, share)[:, None]
    below = [expectation(nodes, side[node], values, subsets) for side in (nodes.left, nodes.right)]
    return (1 - weight) * below[0] + weight * below[1]


def brute_force(nodes, row):
    """(columns, outputs), from every subset of each tree's features."""
    wide = extended(nodes.derived, row[None])
    values = [feature_values(feature, wide)[0] for feature in nodes.features]
    result = np.zeros((len(row), len(nodes.base_scores)))
    ends = [*nodes.roots[1:], len(nodes.feature)]
    for root, end, output in zip(nodes.roots, ends, nodes.outputs, strict=True):
        used = np.setdiff1d(nodes.feature[root:end], -1).tolist()
        numbers = np.arange(2 ** len(used))
        subsets = {feature: numbers >> bit & 1 for bit, feature in enumerate(used)}
        worth = expectation(nodes, root, values, subsets | {-1: numbers})
        for bit, feature in enumerate(used):
            without = numbers[subsets[feature] == 0]
            weights = [1 / len(used) / comb(len(used) - 1, n) for n in np.bitwise_count(without)]
            value = weights @ (worth[without | 1 << bit] - worth[without])
            columns = inputs(nodes.derived, nodes.features[feature].formula)
            result[list(columns), output : output + len(value)] += value / len(columns)
    return result


@pytest.mark.twin
@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("task", TASKS)
def test_contributions_are_shapley_values(name, task):
    fold = mixed_fold(task, 1100)
    model = fit(name, fold, n_estimators=3, max_depth=4)
    rows = mixed_fold(task, 70, seed=1).table.dense()
    rows[np.random.default_rng(0).random(rows.shape) < 0.1] = np.nan
    table = automl.Table.from_array(rows, fold.table.columns)
    found = model.explain(table, 1)
    if model.tree_weights is not None:
        assert found is None, "a weighted median is not a sum of trees"
        return
    for row in (0, 33, 69):
        assert_allclose(
            found.contributions[row], brute_force(model.to_nodes(), rows[row]), atol=1e-9
        )
    contributions, base, _ = through_link(found)
    expected = model.predict(table, 1).reshape(len(rows), -1)
    assert_allclose(base + contributions.sum(axis=1), expected, atol=1e-5)


def as_shap_trees(nodes):
    columns = np.array([feature.formula.source for feature in nodes.features])
    ends = [*nodes.roots[1:], len(nodes.feature)]
    for root, end in zip(nodes.roots, ends, strict=True):
        own = slice(root, end)
        left, right = (np.maximum(side[own] - root, -1) for side in (nodes.left, nodes.right))
        yield {
            "children_left": left,
            "children_right": right,
            "children_default": np.where(nodes.missing_right[own], right, left),
            "features": np.where(left < 0, -1, columns[nodes.feature[own]]),
            "thresholds": np.nan_to_num(nodes.threshold[own]),
            "values": nodes.value[own].copy(),
            "node_sample_weight": nodes.cover[own],
        }


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("random_forest", {"n_estimators": 1}),
        ("gbm", {"n_estimators": 30}),
        ("xgb_style", {"n_estimators": 30, "max_depth": 8}),
    ],
)
def test_contributions_match_the_shap_library(name, params):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 20))
    target = 1000 * (rows[:, 0] * rows[:, 1] + np.sin(rows[:, 2:9]).sum(axis=1))
    rows[rng.random(rows.shape) < 0.05] = np.nan
    model = fit(name, as_fold(rows[:2900], target[:2900]), **params)
    theirs = shap.TreeExplainer({"trees": list(as_shap_trees(model.to_nodes()))})
    found = model.explain(as_table(rows[2900:]), 1)
    assert_allclose(found.contributions[..., 0], theirs.shap_values(rows[2900:]), 0, 1e-5)
    assert_array_equal(model.explain(as_table(rows[2900:]), 2).contributions, found.contributions)


def test_a_model_with_no_split():
    fold = as_fold(np.ones(9), np.arange(9.0))
    found = fit("gbm", fold, n_estimators=2).explain(fold.table, 1)
    assert not found.contributions.any()
    assert_allclose(found.base, [4])
