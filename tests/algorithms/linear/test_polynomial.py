import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import automl
from tests.algorithms.linear.helpers import fit, fold_of, make_data

pytestmark = pytest.mark.filterwarnings("ignore:The fit did not converge")


@pytest.mark.parametrize("make_matrix", [np.asarray, sparse.csr_array])
def test_recovers_a_polynomial_in_the_users_units(make_matrix):
    rng = np.random.default_rng(0)
    a, b, flag = rng.uniform(1, 4, 300), rng.uniform(-9, 3, 300), rng.integers(2, size=300)
    target = 5 - a + 2 * flag + 0.5 * a**3 - 3 * b**2 + 4 * a * b
    train = fold_of(make_matrix(np.column_stack([a, flag, b])), target)
    model = fit("gd_poly", train, degree=3, reg_lambda=0, epochs=10**5)
    details = model.details()
    expected = {"x0": -1, "x1": 2, "x2": 0, "x0^2": 0, "x0^3": 0.5, "x2^2": -3, "x2^3": 0}
    found = dict(zip(details["coef_names"], details["coef"], strict=True))
    assert found == pytest.approx(expected | {"x0 * x2": 4}, abs=1e-5)
    assert details["intercept"] == pytest.approx(5, abs=1e-5)
    assert_allclose(model.predict(train.table, 1), target, atol=1e-5)


@pytest.mark.parametrize("make_matrix", [np.asarray, sparse.csr_array])
def test_a_far_outlier_gets_a_sane_prediction(make_matrix):
    x = np.linspace(-1, 1, 50)[:, None]
    model = fit("gd_poly", fold_of(make_matrix(x), np.sin(3 * x[:, 0])), degree=6)
    outliers = automl.Table.from_array(make_matrix(np.array([[1e3], [-1e300], [np.inf], [np.nan]])))
    assert np.abs(model.predict(outliers, 1)).max() < 1.5


def test_width_is_bounded_and_spent_on_columns_that_matter():
    features, _ = make_data("regression", 400, 1000)
    names = fit("gd_poly", fold_of(features, features[:, 777]), degree=6, epochs=2).details()[
        "coef_names"
    ]
    assert len(names) <= 1200
    assert "x777^6" in names


def test_degree_one_is_the_linear_model():
    train = fold_of(*make_data("binary"), "binary")
    linear, poly = fit("gd_linear", train), fit("gd_poly", train, degree=1, reg_lambda=0)
    assert_allclose(poly.predict(train.table, 1), linear.predict(train.table, 1))
