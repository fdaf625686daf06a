"""x = 1, 2, 3 and y = 2, 4, 6, whose results can be worked out by hand."""

import numpy as np
import pytest
from pytest import approx

from tests.algorithms.linear.helpers import fit, fold_of

LINE = fold_of(np.array([[1.0], [2], [3]]), [2, 4, 6])


def test_one_step_of_gradient_descent():
    model = fit("gd_linear", LINE, learning_rate=0.1, epochs=1, tol=0)
    details = model.details()
    assert details["cost_history"] == approx([28 / 3, 7.56])
    assert details["standardised_coef"] == approx([0.163299], abs=1e-6)
    assert model.coef[0, -1] == approx(0.4)
    assert (details["coef"][0], details["intercept"]) == approx((0.2, 0))


def test_ridge_shrinks_the_slope_and_spares_the_intercept():
    details = fit("ridge", LINE, reg_lambda=1).details()
    assert (details["coef"][0], details["intercept"]) == approx((1, 2))


def test_lasso_slope():
    assert fit("lasso", LINE, reg_lambda=1).details()["coef"] == approx([0.775255], abs=1e-6)


@pytest.mark.parametrize(
    ("reg_lambda", "removed"), [(1.63299, []), (1.632994, ["x0"]), (9, ["x0"])]
)
def test_lasso_reaches_exactly_zero(reg_lambda, removed):
    details = fit("lasso", LINE, reg_lambda=reg_lambda).details()
    assert (details["coef"][0] == 0) == bool(removed)
    assert details["removed_columns"] == removed


@pytest.mark.parametrize("name", ["ols", "gd_linear"])
def test_no_penalty_recovers_the_line(name):
    details = fit(name, LINE).details()
    assert (details["coef"][0], details["intercept"]) == approx((2, 0), abs=1e-9)
