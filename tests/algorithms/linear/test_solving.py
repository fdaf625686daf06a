from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LinearRegression, LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

import automl
from automl_algorithms.linear import fitting, steps
from automl_algorithms.linear.penalty import Penalty
from tests.algorithms.linear.helpers import (
    TASKS,
    fit,
    fold_of,
    make_data,
    make_mixed_fold,
    make_target,
    violation,
)

PENALTIES = [("ridge", 0.0), ("lasso", 1.0), ("elastic_net", 0.5)]


def oracle(task, reg_lambda, l1_ratio, total_weight):
    if task != "regression":
        inverse = 1 / (reg_lambda * total_weight) if reg_lambda else np.inf
        solver = "saga" if l1_ratio else "newton-cg"
        peer = LogisticRegression(
            C=inverse, l1_ratio=l1_ratio, solver=solver, tol=1e-11, max_iter=10**5, random_state=0
        )
        # Older releases ignore `l1_ratio` unless they are told the penalty too.
        needs_penalty = l1_ratio and peer.get_params().get("penalty") == "l2"
        return peer.set_params(penalty="elasticnet") if needs_penalty else peer
    if l1_ratio:
        return ElasticNet(reg_lambda, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**5)
    return Ridge(reg_lambda * total_weight) if reg_lambda else LinearRegression()


@pytest.mark.filterwarnings("ignore:::sklearn", "ignore:::scipy")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("name", "l1_ratio"), [*PENALTIES, ("ols", 0.0), ("gd_linear", 0.0)])
def test_agrees_with_scikit_learn(name, l1_ratio, task, weighted):
    features, target = make_data(task)
    weights = np.random.default_rng(1).integers(4, size=len(target)) / 2 if weighted else None
    params = {} if name == "ols" else {"reg_lambda": 0.02}
    params |= {"epochs": 10**5} if name == "gd_linear" else {}
    details = fit(name, fold_of(features, target, task, weights), **params).details()

    scaler = StandardScaler().fit(features, sample_weight=weights)
    total = weights.sum() if weighted else len(target)
    peer = oracle(task, params.get("reg_lambda", 0), l1_ratio, total)
    peer.fit(scaler.transform(features), target, sample_weight=weights)
    assert details["converged"]
    assert_allclose(details["standardised_coef"], peer.coef_, atol=1e-6)
    assert_allclose(details["coef"], peer.coef_ / scaler.scale_, atol=1e-6)
    intercept = peer.intercept_ - peer.coef_ @ (scaler.mean_ / scaler.scale_)
    assert_allclose(details["intercept"], intercept, atol=1e-6)


def shaped_fold(shape, task):
    rng = np.random.default_rng(0)
    if shape == "levels":
        return make_mixed_fold(task, rows=1500, levels=200 if task == "regression" else 450)
    if shape == "sparse":
        features = sparse.random_array((300, 2500), density=0.02, rng=rng, format="csr")
        target = make_target(features @ rng.normal(size=(2500, 4)), task, rng)
    else:
        features, target = make_data(task, *{"wide": (60, 700), "tall": (30_000, 36)}[shape])
    return fold_of(features, target, task, rng.uniform(0.5, 2, len(target)))


@pytest.mark.parametrize("shape", ["wide", "tall", "sparse", "levels"])
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("name", "l1_ratio"), PENALTIES)
def test_every_shape_reaches_the_optimum(name, l1_ratio, task, shape):
    train = shaped_fold(shape, task)
    model = fit(name, train, reg_lambda=0.02, tol=1e-7)
    assert model.diagnostics["converged"]
    assert violation(model, train, 0.02, l1_ratio) < 1e-7


@pytest.mark.parametrize("largest_hessian", [0, 10**4])
@pytest.mark.parametrize("make_matrix", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("task", TASKS[1:])
@pytest.mark.parametrize(("name", "l1_ratio"), PENALTIES[:2])
@pytest.mark.twin
def test_each_kind_of_step_is_a_newton_step(
    monkeypatch, name, l1_ratio, task, make_matrix, largest_hessian
):
    monkeypatch.setattr(steps, "_MAX_HESSIAN_SIZE", largest_hessian)
    features, target = make_data(task)
    train = fold_of(
        make_matrix(features * (features > np.quantile(features, 0.6, 0))), target, task
    )
    model = fit(name, train, reg_lambda=0.003)
    assert violation(model, train, 0.003, l1_ratio) < 1e-8
    assert model.diagnostics["n_iter"] <= 12


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("name", "l1_ratio"), PENALTIES[1:])
@pytest.mark.twin
def test_columns_with_one_entry_in_the_same_row(monkeypatch, name, l1_ratio, task):
    monkeypatch.setattr(steps, "_MAX_HESSIAN_SIZE", 0)
    rng = np.random.default_rng(0)
    features = sparse.random_array((100, 1500), density=0.005, rng=rng, data_sampler=rng.normal)
    train = fold_of(features, make_data(task, 100)[1], task, rng.integers(4, size=100) * 1.0)
    model = fit(name, train, reg_lambda=0.003)
    assert model.diagnostics["converged"]
    assert violation(model, train, 0.003, l1_ratio) < 1e-8


def many_classes(make_matrix=np.asarray, rows=900, columns=8, count=30):
    """Overlapping classes, on correlated columns of which the last repeats the first."""
    rng = np.random.default_rng(0)
    target = rng.permutation(rows) % count
    features = rng.normal(0, 0.5, (count, columns))[target] + rng.normal(size=(rows, columns))
    features = (features @ rng.normal(size=(columns, columns))).clip(-1) + 1
    table = automl.Table.from_array(make_matrix(features[:, [*range(columns), 0]]))
    return automl.Fold(table, target.astype(np.int32), "multiclass", count)


@pytest.mark.parametrize("make_matrix", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize(("name", "l1_ratio"), [*PENALTIES, ("ols", 0.0)])
@pytest.mark.twin
def test_many_classes_need_no_hessian(monkeypatch, name, l1_ratio, make_matrix):
    monkeypatch.setattr(steps, "_MAX_HESSIAN_SIZE", 0)
    train, params = many_classes(make_matrix), {} if name == "ols" else {"reg_lambda": 2e-4}
    model = fit(name, train, **params)
    assert violation(model, train, params.get("reg_lambda", 0), l1_ratio) < 1e-8
    assert model.diagnostics["n_iter"] <= 20
    if not l1_ratio:  # the solution of least norm
        weights = model.details()["standardised_coef"]
        assert_allclose(weights[:, 0], weights[:, -1], atol=1e-6)
        assert_allclose(weights.sum(axis=0), 0, atol=1e-6)


def test_a_search_fits_no_path_for_many_classes():
    params = {"reg_lambda": 0.1, "path": True, "tol": 0.1, "max_iter": 2}
    for count, has_path in [(20, True), (21, False)]:
        train = many_classes(rows=100, count=count)
        model = fitting.ridge(train, train, params, automl.FitContext())
        assert ("coef_path" in model.diagnostics) == has_path


@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize("penalty", [Penalty(1, 0), Penalty(1, 0.3), Penalty(0.1, 2)])
def test_no_shift_of_all_classes_has_a_lower_penalty(penalty, count):
    weights = np.random.default_rng(0).normal(1, 2, (count, 20)).clip(0)
    shifted = (weights - penalty.best_shift(weights))[:, :, None] + np.linspace(-1, 1, 201)
    values = (penalty.l1 * np.abs(shifted) + penalty.l2 / 2 * shifted**2).sum(axis=0)
    assert_allclose(values[:, 100], values.min(axis=1))


def spectra(rows=120, columns=60):
    """Smooth curves, whose Gram matrix has a condition number near 1e12."""
    rng = np.random.default_rng(0)
    grid = np.linspace(0, 1, columns)
    features = rng.normal(size=(rows, 8)) @ np.array([grid**power for power in range(8)])
    features += 1e-5 * rng.normal(size=features.shape)
    return features, features @ np.sin(9 * grid) + 0.01 * rng.normal(size=rows)


@pytest.mark.parametrize("reg_lambda", [1e-2, 1e-5, 1e-7])
def test_lasso_is_exact_on_ill_conditioned_columns(reg_lambda):
    train = fold_of(*spectra())
    assert violation(fit("lasso", train, reg_lambda=reg_lambda), train, reg_lambda, 1) < 1e-9


@pytest.mark.parametrize("case", ["ill-conditioned", "duplicate", "wide"])
def test_ols_is_the_shortest_least_squares_solution(case):
    features, target = make_data("regression", 40, 400) if case == "wide" else spectra()
    if case == "duplicate":
        features = features[:, [0, 20, 20, 59]]
    standard = StandardScaler().fit_transform(features)
    expected = np.linalg.lstsq(standard, target - target.mean(), rcond=1e-11)[0]
    found = fit("ols", fold_of(features, target)).details()["standardised_coef"]
    assert_allclose(found, expected, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("shape", [(200, 8), (60, 700)])
def test_ridge_is_the_same_by_spectrum_as_by_cholesky(shape):
    train = fold_of(*make_data("regression", *shape))
    assert_allclose(fit("ridge", train, train).coef, fit("ridge", train).coef, atol=1e-9)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", ["ridge", "elastic_net", "gd_linear"])
def test_threads_never_change_a_result(name, task):
    data = make_data(task, 45_000, 48)
    params = {"epochs": 3, "tol": 0} if name == "gd_linear" else {}
    one, three = (
        fit(name, fold_of(*data, task), context=automl.FitContext(threads=threads), **params)
        for threads in (1, 3)
    )
    assert_array_equal(one.coef, three.coef)


@pytest.mark.parametrize("name", ["ridge", "lasso", "elastic_net"])
def test_earlier_trials_never_change_a_result(name):
    used, fresh = make_mixed_fold("multiclass"), make_mixed_fold("multiclass")
    fit(name, used, used, automl.FitContext(deadline=0), reg_lambda=1e-3)
    for reg_lambda in (0.1, 1e-4):
        fit(name, used, used, reg_lambda=reg_lambda)
    assert_array_equal(*(fit(name, fold, fold, reg_lambda=1e-3).coef for fold in (used, fresh)))


@pytest.mark.parametrize("has_levels", [False, True])
def test_a_fold_summed_from_its_parts_gives_the_same_model(has_levels):
    features, target = make_data("regression", 300)
    features[:, 0] = 1.7e12 + features[:, 0].round()
    features[:200, 1], features[:, 2] = 3, 0.1
    weights = np.repeat([1.0, 0, 3, 0.5, 1, 2], 50)
    train = make_mixed_fold("regression") if has_levels else fold_of(features, target + 1e6)
    whole, summed = replace(train, weights=weights), replace(train, weights=weights)
    summed.parts.extend(summed.take(rows) for rows in np.arange(300).reshape(6, 50))
    assert_allclose(
        *(fit("ridge", fold).predict(train.table, 1) for fold in (whole, summed)), 1e-11
    )


@pytest.mark.parametrize("reg_lambda", [1e-2, 1e-5])
@pytest.mark.parametrize("name", ["ridge", "lasso", "elastic_net"])
def test_a_search_predicts_like_a_lone_fit(name, reg_lambda):
    train = make_mixed_fold("multiclass")
    rough, exact = (fit(name, train, valid, reg_lambda=reg_lambda) for valid in (train, None))
    assert rough.diagnostics["converged"]
    assert_allclose(rough.predict(train.table, 1), exact.predict(train.table, 1), atol=0.01)


def test_a_solver_that_falls_short_says_so():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = fit("ridge", make_mixed_fold("binary"), max_iter=1)
    assert not model.details()["converged"]
    assert model.details()["optimality"] > 1e-3


@pytest.mark.parametrize("name", ["ridge", "lasso", "gd_linear"])
def test_a_passed_deadline_gives_the_model_so_far(name):
    train = make_mixed_fold("multiclass")
    model = fit(name, train, context=automl.FitContext(deadline=0))
    assert model.details()["n_iter"] == 0
    assert_allclose(model.predict(train.table, 1).sum(axis=1), 1)
