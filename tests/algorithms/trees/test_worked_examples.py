import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.algorithms.trees.helpers import as_fold, as_table, fit

HEIGHTS = as_fold([10, 14, 18, 20, 25], [170.0, 173, 179, 178, 180])


def one_stump(**params):
    return fit("xgb_style", HEIGHTS, n_estimators=1, max_depth=1, base_score=175, **params)


@pytest.mark.parametrize(
    ("reg_lambda", "gain", "young", "old"),
    [(0, 67.5, 174.65, 175.4), (1, 48.1667, 174.7667, 175.3)],
)
def test_one_round_on_heights(reg_lambda, gain, young, old):
    model = one_stump(reg_lambda=reg_lambda)
    assert_allclose(model.predict(HEIGHTS.table, 1), [young] * 2 + [old] * 3, atol=5e-5)
    assert_allclose(model.predict(as_table([15.9, 16.1]), 1), [young, old], atol=5e-5)
    assert model.trees.gains * model.scale**2 == pytest.approx([gain], abs=1e-4)


@pytest.mark.parametrize(("gamma", "expected"), [(60, [174.65] * 2 + [175.4] * 3), (70, 175.1)])
def test_a_split_needs_more_gain_than_gamma(gamma, expected):
    predictions = one_stump(reg_lambda=0, gamma=gamma).predict(HEIGHTS.table, 1)
    assert_allclose(predictions, expected, atol=5e-5)


def test_adaboost_on_three_rows_with_one_wrong():
    details = fit("adaboost", as_fold([1, 2, 3], [0, 1, 0]), n_estimators=2).details()
    assert details["amount_of_say"][0] == pytest.approx(0.346574, abs=1e-6)
    # The wrong row now weighs 0.5, so the best second stump errs on one row of 0.25.
    assert details["estimator_errors"] == pytest.approx([1 / 3, 0.25])


def test_adaboost_ends_at_a_flawless_stump():
    fold = as_fold([1, 2, 3, 4], [0, 0, 1, 1])
    model = fit("adaboost", fold, n_estimators=50)
    assert model.details()["n_estimators"] == 1
    assert_allclose(model.predict(fold.table, 1), np.eye(2)[fold.target], atol=1e-6)


def test_adaboost_ends_when_no_better_than_chance():
    fold = as_fold([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    model = fit("adaboost", fold, n_estimators=50)
    assert model.details()["n_estimators"] == 1
    assert_allclose(model.predict(fold.table, 1), 0.5)
