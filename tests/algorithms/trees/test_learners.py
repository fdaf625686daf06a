"""What every tree learner promises."""

import time
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import automl
from automl.contract.table import ColumnCells
from tests.algorithms.trees.helpers import (
    ALGORITHMS,
    BOOSTERS,
    TASKS,
    as_fold,
    as_table,
    fit,
    loss,
    mixed_fold,
)

every_learner = pytest.mark.parametrize("name", ALGORITHMS)


@every_learner
@pytest.mark.parametrize("task", TASKS)
def test_defaults_learn(name, task):
    train, test = mixed_fold(task, 1200), mixed_fold(task, 1000, seed=1)
    model, constant = fit(name, train), fit("xgb_style", train, n_estimators=1, gamma=1e9)
    assert loss(model, test) < (0.98 if name == "adaboost" else 0.8) * loss(constant, test)
    importances = model.details()["feature_importances"]
    assert importances.sum() == pytest.approx(1)
    assert importances.argmax() in (0, 1, 6, 10)


@every_learner
@pytest.mark.parametrize("n_rows", [1, 2, 5, 20])
@pytest.mark.parametrize("task", TASKS)
def test_tiny_tables_give_finite_predictions(name, n_rows, task):
    fold = mixed_fold(task, 200).take(np.arange(n_rows))
    predictions = fit(name, fold).predict(fold.table, 1)
    assert predictions.shape == ((n_rows, fold.n_classes) if fold.n_classes else (n_rows,))
    assert np.isfinite(predictions).all()


@every_learner
@pytest.mark.parametrize("target", [np.arange(200) % 3, np.arange(200.0) % 2])
def test_constant_columns_predict_the_average(name, target):
    fold = as_fold(np.tile([0.1, np.nan], (200, 1)), target)
    assert_allclose(fit(name, fold).predict(fold.table, 1), 1 / (fold.n_classes or 2), atol=0.05)


@every_learner
@pytest.mark.parametrize(
    "values",
    [1.7e9 + np.arange(100), np.arange(100) * 1e-50, np.r_[-np.inf, 1:98, 1e39, np.inf]],
    ids=["timestamps", "tiny", "huge"],
)
def test_extreme_cells_split_perfectly(name, values):
    fold = as_fold(values, (np.arange(100) >= 50).astype(int))
    assert_array_equal(fit(name, fold).predict(fold.table, 1).argmax(axis=1), fold.target)


@every_learner
@pytest.mark.parametrize(("offset", "scale"), [(1.7e12, 1), (0, 1e-100), (0, 1e100)])
def test_the_unit_of_the_target_does_not_matter(name, offset, scale):
    fold = as_fold(np.arange(60), offset + scale * (np.arange(60.0) >= 30))
    predictions = fit(name, fold, n_estimators=200).predict(as_table([5, 55]), 1)
    # Random cuts take longer to find the step exactly.
    assert_allclose(
        (predictions - offset) / scale, [0, 1], atol=1e-2 if name == "feature_boost" else 2e-3
    )


@every_learner
def test_a_row_of_weight_zero_is_absent(name):
    fold, kept = mixed_fold("regression", 600), np.arange(600) % 3 > 0
    weighted = replace(fold, target=np.where(kept, fold.target, 1e30), weights=kept * 1.0)
    models = [
        fit(name, rows, n_estimators=10) for rows in (weighted, fold.take(np.flatnonzero(kept)))
    ]
    assert_allclose(*(model.predict(fold.table, 1) for model in models), atol=1e-5)


@pytest.mark.parametrize("name", BOOSTERS)
@pytest.mark.parametrize("task", TASKS)
def test_a_whole_weight_repeats_a_row(name, task):
    fold, counts = mixed_fold(task, 25), np.arange(25) % 4
    fold = replace(fold, table=as_table(fold.table.dense()[:, :9]))
    repeated, weighted = (
        fold.take(np.repeat(np.arange(25), counts)),
        replace(fold, weights=counts * 1.0),
    )
    assert_allclose(*(fit(name, rows).predict(fold.table, 1) for rows in (repeated, weighted)))


@every_learner
@pytest.mark.parametrize("scale", [1e-200, 1 / 600, 1e200])
def test_the_unit_of_the_weights_does_not_stop_learning(name, scale):
    fold = as_fold(np.arange(600), (np.arange(600) >= 300).astype(int), np.full(600, scale))
    assert loss(fit(name, fold), fold) < 0.1


@every_learner
def test_every_way_of_holding_cells_gives_one_model(name):
    rng = np.random.default_rng(0)
    matrix = rng.integers(0, 50, (700, 20)) * (rng.random((700, 20)) < 0.3) * 1.0
    table, target = as_table(matrix), matrix[:, :5].sum(axis=1)
    kinds = [np.int64, np.uint8, np.float32, ">f8"] * 5
    others = [
        matrix.astype(np.float32, order="F"),
        sparse.csr_array(matrix),
        sparse.csc_array(matrix),
    ]
    tables = [automl.Table.from_array(other) for other in (*others, matrix[::-1].copy()[::-1])]
    columns = [column.astype(kind) for column, kind in zip(matrix.T, kinds, strict=True)]
    expected = fit(name, as_fold(table, target), n_estimators=5).predict(table, 1)
    for other in (*tables, automl.Table(table.columns, ColumnCells(columns))):
        assert_array_equal(
            fit(name, as_fold(other, target), n_estimators=5).predict(other, 1), expected
        )


@every_learner
@pytest.mark.parametrize("task", TASKS)
def test_a_row_is_predicted_alike_in_any_batch(name, task):
    fold = mixed_fold(task, 600)
    model = fit(name, fold, n_estimators=10)
    together = model.predict(fold.table, 1)
    for rows in (slice(0, 0), slice(7, 8), slice(250, 290)):
        assert_array_equal(model.predict(fold.table.take(rows), 1), together[rows])


@every_learner
def test_a_deadline_returns_the_model_so_far(name):
    fold = mixed_fold("binary", 3000)
    fit(name, fold, n_estimators=1)
    context = automl.FitContext(deadline=time.monotonic() - 1)
    assert len(fit(name, fold, context=context, n_estimators=100_000).trees) == 1


@pytest.mark.parametrize("name", BOOSTERS)
@pytest.mark.parametrize("task", TASKS)
def test_early_stopping_keeps_the_best_round(name, task):
    train, valid = mixed_fold(task, 400), mixed_fold(task, 200, seed=1)
    model = fit(name, train, valid, learning_rate=0.3)
    details, rounds = model.details(), model.settled_params()["n_estimators"]
    assert rounds == details["valid_loss"].argmin() + 1 < len(details["valid_loss"])
    assert loss(model, valid) == pytest.approx(details["valid_loss"].min(), rel=1e-4)
    assert (
        loss(model, train) == pytest.approx(details["train_loss"][rounds - 1], rel=1e-4)
        or name == "cat_style"
    )
    assert len(fit(name, train, valid, n_estimators=77).details()["valid_loss"]) == 77


@pytest.mark.parametrize(
    ("name", "params"),
    [(name, {}) for name in (*BOOSTERS, "random_forest")]
    + [(name, {"max_native_levels": None}) for name in ("xgb_style", "gbm")],
)
def test_thousands_of_levels(name, params):
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(0, 2000, 30_000), rng.normal(size=2000)
    fold = as_fold(as_table(codes, {0: 2001}), effects[codes] + 0.1 * rng.normal(size=30_000))
    model = fit(name, fold, n_estimators=30 if name == "random_forest" else 150, **params)
    predictions = model.predict(as_table([*range(2001), np.nan], {0: 2001}), 1)
    assert np.mean((predictions[:2000] - effects) ** 2) < 0.1
    assert np.abs(predictions[2000:]).max() < (0.5 if name in ("xgb_style", "gbm") else 3)


def test_a_column_of_many_meaningless_levels_hides_no_signal():
    def fold(seed):
        rng = np.random.default_rng(seed)
        cells = np.column_stack([rng.normal(size=12_000), rng.integers(0, 300, 12_000)])
        return as_fold(as_table(cells, {1: 300}), np.sin(3 * cells[:, 0]) + rng.normal(size=12_000))

    encoded, in_sets = (
        loss(fit("xgb_style", fold(0), fold(1), **params), fold(2))
        for params in ({}, {"max_native_levels": None})
    )
    assert encoded < in_sets


@pytest.mark.parametrize("name", ["cat_style", "random_forest"])
def test_target_statistics_do_not_leak_a_rows_own_target(name):
    rng = np.random.default_rng(0)
    fold = as_fold(as_table(np.arange(900), {0: 900}), rng.integers(0, 2, 900))
    assert loss(fit(name, fold, n_estimators=50), fold) > 0.68


def test_crosses_find_a_diagonal():
    features = np.random.default_rng(0).normal(size=(3000, 4))
    fold = as_fold(features, (features[:, 0] > features[:, 1]).astype(int))
    train, test = fold.take(np.arange(1500)), fold.take(np.arange(1500, 3000))
    crossed, plain = (loss(fit("cat_style", train, crosses=flag), test) for flag in (True, False))
    assert crossed < 0.5 * plain


@pytest.mark.parametrize("grow_policy", ["depthwise", "lossguide"])
@pytest.mark.parametrize("max_leaves", [1, 2, 5, 40])
def test_a_tree_has_max_leaves(grow_policy, max_leaves):
    params = {"max_depth": 0, "max_leaves": max_leaves, "grow_policy": grow_policy}
    model = fit("xgb_style", mixed_fold("regression", 500), n_estimators=1, **params)
    assert len(model.trees.values) == max_leaves


def test_sampling_follows_the_seed():
    fold, params = (
        mixed_fold("regression", 500),
        {"n_estimators": 5, "subsample": 0.5, "colsample_bytree": 0.1},
    )
    models = [
        fit("xgb_style", fold, context=automl.FitContext(seed), **params) for seed in (1, 1, 2)
    ]
    first, again, other = (model.predict(fold.table, 1) for model in models)
    assert (first == again).all() and (first != other).any()
    assert len(set(models[0].trees.first(1).splits[:, 0])) <= 3


@pytest.mark.parametrize("task", TASKS)
def test_adaboost_stays_finite_at_a_high_rate(task):
    fold = mixed_fold(task, 300)
    assert np.isfinite(
        fit("adaboost", fold, n_estimators=200, learning_rate=3).predict(fold.table, 1)
    ).all()


def test_a_diverging_rate_is_an_error():
    with pytest.raises(automl.BadSettingError, match="learning_rate=50"):
        fit("gbm", mixed_fold("regression", 300), n_estimators=200, learning_rate=50)


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("xgb_style", {"learning_rate": 0}),
        ("xgb_style", {"learning_rate": None}),
        ("xgb_style", {"n_estimators": 2.5}),
        ("xgb_style", {"reg_lambda": float("nan")}),
        ("xgb_style", {"grow_policy": "wide"}),
        ("xgb_style", {"base_score": 2}),
        ("gbm", {"subsample": "half"}),
        ("cat_style", {"max_depth": 30}),
        ("random_forest", {"max_features": 1.5}),
    ],
)
def test_a_bad_value_is_named(name, params):
    with pytest.raises(automl.InputError, match=f"{next(iter(params))} must be"):
        fit(name, mixed_fold("binary", 50), **params)


@pytest.mark.parametrize("name", BOOSTERS)
def test_the_loss_comes_from_the_folds_objective(name):
    fold = replace(mixed_fold("regression", 100), objective=automl.Objective("hinge"))
    with pytest.raises(automl.InputError, match="cannot minimise the loss 'hinge'"):
        fit(name, fold, n_estimators=1)
