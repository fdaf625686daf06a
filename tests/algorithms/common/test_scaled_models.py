"""What the MLP and the Gaussian process have in common."""

import numpy as np
import pytest
from scipy import sparse

import automl
from automl.registry import load_registry
from tests.algorithms.trees.helpers import as_fold
from tests.estimators.built_in import SMOOTH

pytestmark = [
    pytest.mark.parametrize("algorithm", SMOOTH),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


def test_a_row_gets_the_same_bits_alone_in_bulk_and_on_any_threads(algorithm):
    x = np.random.default_rng(0).normal(size=(9000, 5))
    small = {"cell_rows": 100} if algorithm == "gaussian_process" else {"units": 32}
    model = automl.Classifier(algorithm, n_jobs=2, whitening=0.5, **small)
    bulk = model.fit(x[:400], np.digitize(x[:400, 0], [-1, 1])).predict_proba(x)
    np.testing.assert_array_equal(model.set_params(n_jobs=1).predict_proba(x), bulk)
    for row in (0, 77, 8999):
        np.testing.assert_array_equal(model.predict_proba(x[row : row + 1])[0], bulk[row])


def test_a_very_wide_sparse_table_is_cut_to_its_useful_columns(algorithm):
    random = np.random.default_rng(0)
    signal = random.random(500) < 0.5
    noise = sparse.random_array((500, 6000), density=0.0003, rng=random)
    x = sparse.hstack([noise, signal[:, None] * 1.0], format="csr")
    small = {"steps": 8} if algorithm == "gaussian_process" else {"epochs": 10, "units": 32}
    model = automl.Classifier(algorithm, random_state=0, **small).fit(x[:400], signal[:400])
    assert model.score(x[400:], signal[400:]) > 0.9
    assert model._model.models[0].inputs.width == 2048


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_targets_scale_changes_nothing(algorithm, scale):
    x = np.random.default_rng(0).normal(size=(80, 2))
    plain, scaled = (
        automl.Regressor(algorithm, random_state=0).fit(x, factor * x[:, 0]).predict(x) / factor
        for factor in (1, scale)
    )
    np.testing.assert_allclose(scaled, plain, atol=0.01)


def test_a_state_whose_arrays_do_not_fit_never_reaches_a_kernel(algorithm):
    learner, x = load_registry().algorithms[algorithm], np.arange(40.0)
    arrays, values = learner.fit(as_fold(x, x), None, learner.defaults, automl.FitContext()).state()
    name = "model_weights" if algorithm == "neural_net" else "model_coefficients"
    with pytest.raises(ValueError, match="do not fit"):
        learner.restore(automl.ModelState(arrays | {name: arrays[name][:-1]}, values))


def test_a_parameter_out_of_range_is_named(algorithm):
    with pytest.raises(automl.InputError, match="whitening must be"):
        automl.Regressor(algorithm, whitening=2).fit([[0], [1]], [0, 1])
