import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import automl
from tests.estimators.built_in import ALGORITHMS, TREES

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(80, 3))
Y = X @ [1, 2, -1] + 0.1 * RANDOM.normal(size=80)
WEIGHTS = RANDOM.uniform(0.5, 1, 80)
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def fitted(algorithm, features, y, weights=None):
    params = {"n_estimators": 10} if algorithm in TREES else {}
    return automl.Regressor(algorithm, n_jobs=1, **params).fit(features, y, weights)


def r2(predictions):
    return 1 - np.mean((predictions - Y) ** 2) / Y.var()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_size_within_the_limits_is_learnt(algorithm):
    plain = r2(fitted(algorithm, X, Y).predict(X))
    mixed = X * [1e139, 1e-139, 1] + [0, 0, 1e12]
    for scale in (1e139, 1e-139):
        predictions = fitted(algorithm, mixed, Y * scale).predict(mixed)
        assert r2(predictions / scale) == pytest.approx(plain, abs=0.02)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_extreme_weights_count_by_their_ratios(algorithm):
    plain = fitted(algorithm, X, Y, WEIGHTS).predict(X)
    for scale in (2.0**1023, 2.0**-1000):
        assert_array_equal(fitted(algorithm, X, Y, WEIGHTS * scale).predict(X), plain)


@pytest.mark.parametrize("scale", [1e-300, 1e-150, 1e145, 1e150, 1e151, 1e300])
@pytest.mark.parametrize("algorithm", [name for name in ALGORITHMS if name != "baseline"])
def test_an_extreme_column_is_learnt_or_named(algorithm, scale):
    features = X * [1, scale, 1]
    for table in (features, sparse.csr_array(features)):
        if algorithm in TREES:
            expected = fitted(algorithm, X, Y).predict(X)
            found = fitted(algorithm, table, Y).predict(table)
            if algorithm == "feature_boost":  # the sums that it generates depend on the units
                assert np.std(found - Y) < 1.1 * np.std(expected - Y)
            else:
                assert_allclose(found, expected)
        else:
            with pytest.raises(automl.InputError, match=r"Column 'x1' .* Divide it by 1e"):
                fitted(algorithm, table, Y)


def test_a_tiny_column_that_sums_to_zero_is_not_taken_for_a_constant():
    with pytest.raises(automl.InputError, match="varies by only 2e-300"):
        fitted("ridge", np.tile([0, 1e-300, -1e-300, 0], 20)[:, None], Y)


@pytest.mark.parametrize("make", [np.array, sparse.csr_array])
def test_a_no_data_marker_is_missing_and_a_few_tiny_cells_are_ordinary(make):
    marked, blank = X.copy(), X.copy()
    marked[:5, 0], blank[:5, 0] = -np.finfo(float).max, np.nan
    marked[:70, 1], blank[:70, 1] = 1e-300, 0
    expected = fitted("ridge", make(blank), Y).predict(X)
    assert_allclose(fitted("ridge", make(marked), Y).predict(X), expected)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_one_algorithm_scales_an_extreme_target(algorithm, tmp_path):
    plain = r2(fitted(algorithm, X, Y).predict(X))
    for scale in (1e-300, 1e151, 1e307):
        model = fitted(algorithm, X, Y * scale)
        assert r2(model.predict(X) / scale) == pytest.approx(plain, abs=0.02)
    model.save(tmp_path / "model")
    assert_array_equal(automl.load(tmp_path / "model").predict(X), model.predict(X))


def test_coefficients_of_a_streamed_extreme_target_are_in_its_units(tmp_path):
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": (X[:, :2] @ [1, 2] + 3) * 1e-300})
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    model = automl.Regressor("ols").fit(path, "y")
    assert_allclose([*model.coef_, model.intercept_], [1e-300, 2e-300, 3e-300])


@pytest.mark.parametrize("scale", [1e-300, 1e151, 1e307])
def test_a_search_refuses_a_target_whose_errors_cannot_be_squared(scale):
    with pytest.raises(automl.InputError, match=r"The target 'y' .* Divide it by 1e"):
        automl.AutoRegressor(algorithms=["ridge"], trials=1, n_jobs=1).fit(X, Y * scale)


@pytest.mark.parametrize(("scale", "weight"), [(1e139, 1e307), (1e-139, 1e-300), (1e139, 1e15)])
def test_a_search_scores_alike_at_the_limits(scale, weight):
    def search(y, weights):
        model = automl.AutoRegressor(algorithms=["ridge", "lasso"], trials=1, folds=2, n_jobs=1)
        return model.fit(X, y, weights)

    plain, extreme = search(Y, WEIGHTS), search(Y * scale, WEIGHTS * weight)
    assert extreme.best_score_ / scale == pytest.approx(plain.best_score_, rel=1e-3)
    assert_allclose(extreme.predict(X) / scale, plain.predict(X), atol=1e-3)
