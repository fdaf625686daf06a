"""Plain nodes, read with NumPy alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import automl
from automl_algorithms.trees.binning.mapper import PRODUCT, RATIO, SUM, UNCROSSED
from tests.algorithms.trees.helpers import ALGORITHMS, TASKS, as_fold, as_table, fit, mixed_fold
from tests.algorithms.trees.twin import extended

restore = ALGORITHMS["xgb_style"].restore


def feature_values(feature, rows):
    source, operation, other, factor = feature.formula
    a, b = rows[:, source], rows[:, other]
    with np.errstate(all="ignore"):
        values = {UNCROSSED: a, SUM: a + factor * b, PRODUCT: a * b, RATIO: a / b}[operation]
    if feature.level_values is None:
        return values
    table = np.append(feature.level_values, np.nan)
    return table[np.fmin(values, len(table) - 1).astype(int)]


def find_leaves(nodes, rows):
    """(trees, rows)"""
    rows = extended(nodes.derived, rows)
    values = np.array([feature_values(feature, rows) for feature in nodes.features])
    at = np.repeat(nodes.roots[:, None], len(rows), axis=1)
    while (inside := nodes.feature[at] >= 0).any():
        node = at[inside]
        value = values[nodes.feature[node], inside.nonzero()[1]]
        right = np.where(np.isnan(value), nodes.missing_right[node], value > nodes.threshold[node])
        on_set = (nodes.category_set[node] >= 0) & ~np.isnan(value)
        right[on_set] = nodes.category_sets[
            nodes.category_set[node[on_set]], value[on_set].astype(int)
        ]
        at[inside] = np.where(right, nodes.right[node], nodes.left[node])
    return at


def predict(nodes, rows):
    leaves = nodes.value[find_leaves(nodes, rows)]
    if nodes.median_weights is not None:
        median = np.quantile(
            leaves[..., 0], 0.5, axis=0, weights=nodes.median_weights, method="inverted_cdf"
        )
        return nodes.base_scores + median
    scores = np.tile(nodes.base_scores, (len(rows), 1))
    for output, values in zip(nodes.outputs, leaves, strict=True):
        scores[:, output : output + values.shape[1]] += values
    if nodes.link in ("identity", "log"):
        return np.exp(scores[:, 0]) if nodes.link == "log" else scores[:, 0]
    return (
        softmax(scores, axis=1) if nodes.link == "softmax" else scores / scores.sum(axis=1)[:, None]
    )


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("task", TASKS)
def test_plain_nodes_predict_what_the_model_does(name, task):
    fold, rng = mixed_fold(task, 1100), np.random.default_rng(0)
    model = fit(name, fold, n_estimators=6, max_depth=7)
    rows = mixed_fold(task, 500, seed=1).table.dense()
    rows[:, :6] = np.where(
        rng.random((500, 6)) < 0.1, rng.choice([-np.inf, np.inf], (500, 6)), rows[:, :6]
    )
    rows[rng.random(rows.shape) < 0.05] = np.nan
    expected = model.predict(automl.Table.from_array(rows, fold.table.columns), 1)
    for nodes in (model.to_nodes(), restore(model.state()).to_nodes()):
        assert_allclose(predict(nodes, rows), expected, atol=1e-5)


def test_a_column_of_more_levels_than_a_byte_holds():
    codes = np.arange(3000.0) % 600
    fold = as_fold(as_table(codes, {0: 600}), np.sin(codes))
    model = fit("xgb_style", fold, n_estimators=3, max_native_levels=None, min_level_rows=0)
    nodes = restore(model.state()).to_nodes()
    assert len(nodes.features) == 3
    assert_allclose(predict(nodes, codes[:, None]), model.predict(fold.table, 1), atol=1e-5)


def test_a_model_with_no_split():
    nodes = fit("gbm", as_fold(np.ones(9), np.arange(9.0)), n_estimators=2).to_nodes()
    assert_array_equal(nodes.cover, [9, 9])
    assert_allclose(predict(nodes, np.ones((1, 1))), [4])


@pytest.mark.parametrize(
    ("name", "task", "params", "is_exact"),
    [
        ("xgb_style", "regression", {}, True),
        ("cat_style", "regression", {}, True),
        ("gbm", "multiclass", {}, True),
        ("random_forest", "binary", {"bootstrap": False}, True),
        ("xgb_style", "binary", {}, False),
    ],
)
def test_covers_count_the_training_rows(name, task, params, is_exact):
    mixed = mixed_fold(task, 900)
    rows = mixed.table.dense()
    nodes = restore(
        fit(name, as_fold(rows, mixed.target), n_estimators=4, **params).state()
    ).to_nodes()
    counts = np.bincount(find_leaves(nodes, rows).ravel(), minlength=len(nodes.cover))
    splits = np.flatnonzero(nodes.feature >= 0)
    for node in splits[::-1]:
        counts[node] = counts[nodes.left[node]] + counts[nodes.right[node]]
    checked = slice(None) if is_exact else splits
    assert_array_equal(nodes.cover[checked], counts[checked])
    assert nodes.cover.min() >= 1
