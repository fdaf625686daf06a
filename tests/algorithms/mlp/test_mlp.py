"""The network's kernels against a plain NumPy twin, and the learner against scikit-learn's."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.neural_network import MLPRegressor

import automl
from automl_algorithms._common.scaled_inputs import InputScaler
from automl_algorithms._numba.matmul import product
from automl_algorithms.mlp import DEFAULTS, fitting
from automl_algorithms.mlp.backprop import BETA1, train_steps
from automl_algorithms.mlp.initialisation import untrained
from automl_algorithms.mlp.model import LEARNT, restore

N_LEVELS = 30


@pytest.mark.twin
@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 40), st.integers(1, 40), st.integers(1, 130))
def test_a_product_is_numpys_and_a_row_ignores_the_others(rows, depth, width):
    random = np.random.default_rng(0)
    left, right = random.normal(size=(rows, depth)), random.normal(size=(depth, width))
    np.testing.assert_allclose(product(left, right), left @ right, atol=1e-4)
    np.testing.assert_array_equal(product(left[3:4], right), product(left, right)[3:4])


def twin_scores(model, values):
    """(members, rows, outputs), in float64."""
    direct, numbers, codes = np.hsplit(
        values.astype(np.float64), np.cumsum([model.inputs.width, model.inputs.n_numbers])
    )
    numbers = numbers[:, model.embedded_numbers, None]
    sines = np.sin(2 * np.pi * (numbers * model.frequencies[:, 0] + model.frequencies[:, 1]))
    ramps = np.clip((numbers - model.ramps[:, 0]) * model.ramps[:, 1], -1, 1)
    embedded = np.einsum("rnb,nsb->rns", np.dstack([sines, ramps]), model.projections)
    levels = model.embeddings[model.level_rows[codes.astype(int) + np.array([0, N_LEVELS + 1])]]
    parts = np.ones(len(values)), direct, embedded, levels
    units = np.hstack([part.reshape(len(values), -1) for part in parts]) * model.scales[:, None]
    *hidden, last = model.layers
    for weights, leaks in zip(hidden, model.leaks.reshape(len(hidden), -1), strict=True):
        sums = units @ weights
        units = leaks * sums + (1 - leaks) * sums / (1 + np.exp(-sums))
        units[..., 0] = 1
    count = model.sizes[-1]
    return np.stack([(own @ last)[:, at * count :][:, :count] for at, own in enumerate(units)])


def twin_loss(model, rows, members):
    scores = twin_scores(model, rows.values)[members, np.arange(len(members))]
    if model.outputs.link == "identity":
        losses = (scores[:, 0] - model.outputs.transform.apply(rows.target)) ** 2 / 2
    else:
        losses = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(scores)), rows.target]
    return np.mean(rows.weights * losses)


def mixed_fold(n_classes, n_rows=90):
    """Three numbers, a flag, a small category and two large ones, some of them missing."""
    random, counts = np.random.default_rng(0), [2, 3, N_LEVELS, N_LEVELS]
    values = np.hstack([random.normal(size=(n_rows, 3)), random.integers(counts, size=(n_rows, 4))])
    values[::7, [1, 6]] = np.nan
    levels = [()] * 4 + [tuple(map(str, range(count))) for count in counts[1:]]
    columns = tuple(automl.Column(f"c{at}", names) for at, names in enumerate(levels))
    target = np.arange(n_rows) % n_classes if n_classes else random.normal(size=n_rows)
    task = {0: "regression", 2: "binary"}.get(n_classes, "multiclass")
    table = automl.Table.from_array(values, columns)
    return automl.Fold(table, target, task, n_classes, random.uniform(0.5, 2, n_rows))


def random_model(train, params):
    inputs = replace(InputScaler.learn(train, 2.0, 0.3), for_embeddings=True)
    rows, random = inputs.rows_of(train), np.random.default_rng(0)
    model = untrained(inputs, rows, train, params, 0)
    drawn = {name: random.normal(0, 0.25, getattr(model, name).shape) for name in LEARNT}
    return replace(model, **{name: drawn[name].astype(np.float32) for name in LEARNT}), rows


SHAPES = [
    (0, {"members": 1, "frequencies": 16}),
    (2, {"members": 3, "frequencies": 0, "ramps": 5, "layers": 1}),
    (19, {"members": 4, "frequencies": 20, "ramps": 0, "number_embedding": 7}),
]


@pytest.mark.parametrize(("n_classes", "changes"), SHAPES)
@pytest.mark.twin
def test_scores_and_gradients_are_the_twins(n_classes, changes):
    train, params = mixed_fold(n_classes), DEFAULTS | {"units": 40, "dropout": 0} | changes
    model, rows = random_model(train, params)
    expected = twin_scores(model, rows.values).mean(axis=0)
    np.testing.assert_allclose(model.scores(rows.values), expected, atol=1e-4)
    trainer = fitting._trainer(model, rows, train, params, 0)
    train_steps(trainer, 1, 0.0, 0.0)
    gradients = fitting._views(model, trainer.first_moments / (1 - BETA1))
    batch, members = rows.take(trainer.rows), np.arange(64, 128) // 16 % params["members"]
    for name, gradient in gradients.items():
        direction = np.random.default_rng(1).normal(0, 1e-6, gradient.shape)
        up, down = (
            twin_loss(replace(model, **{name: getattr(model, name) + move}), batch, members)
            for move in (direction, -direction)
        )
        assert np.sum(gradient * direction) == pytest.approx((up - down) / 2, rel=2e-3, abs=0), name


@pytest.mark.parametrize("name", ["level_rows", "embedded_numbers"])
def test_a_saved_index_that_is_out_of_range_is_refused(name):
    arrays, values = random_model(mixed_fold(0), DEFAULTS)[0].state()
    broken = {f"model_{name}": arrays[f"model_{name}"] + 1000}
    with pytest.raises(ValueError, match="do not fit"):
        restore(automl.ModelState(arrays | broken, values))


def test_it_learns_a_category_with_more_levels_than_have_indicators():
    random = np.random.default_rng(0)
    effects, codes = random.normal(size=600), random.integers(600, size=7000)
    x, y = pd.DataFrame({"shop": pd.Categorical([f"s{code}" for code in codes])}), effects[codes]
    embedded, plain = (
        automl.Regressor("neural_net", category_embedding=size, epochs=8, units=32, random_state=0)
        .fit(x[:6000], y[:6000])
        .score(x[6000:], y[6000:])
        for size in (8, 0)
    )
    assert embedded > 0.9 > 0.5 > plain


def test_a_level_of_one_row_has_no_embedding_of_its_own():
    train = mixed_fold(0)
    level_rows = random_model(train, DEFAULTS)[0].level_rows[:N_LEVELS]
    counts = np.bincount(train.table.column(5).astype(int), minlength=N_LEVELS)
    assert 1 in counts
    np.testing.assert_array_equal(level_rows == 0, counts < 2)


def test_sines_learn_a_fast_wave():
    x = np.random.default_rng(0).uniform(-1, 1, (2000, 3))
    y, short = (
        np.sin(25 * x[:, 0]),
        {"epochs": 15, "units": 32, "frequencies": 16, "ramps": 0, "random_state": 0},
    )
    embedded, plain = (
        automl.Regressor("neural_net", number_embedding=size, frequency_scale=2, **short)
        .fit(x[:1500], y[:1500])
        .score(x[1500:], y[1500:])
        for size in (4, 0)
    )
    assert embedded > 0.9 > 0.5 > plain


def waves(n_rows, seed):
    x = np.random.default_rng(seed).uniform(-2, 2, (n_rows, 3))
    return x, np.sin(2 * x[:, 0]) * x[:, 1] + x[:, 2]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_it_learns_a_curved_function_better_than_scikit_learns_network():
    peer = MLPRegressor(
        hidden_layer_sizes=(32, 32), max_iter=100, learning_rate_init=0.01, random_state=0
    )
    ours, theirs = (
        model.fit(*waves(800, 0)).score(*waves(500, 1))
        for model in (automl.Regressor("neural_net", random_state=0), peer)
    )
    assert ours > max(theirs, 0.98)


def test_separable_classes_never_make_it_certain():
    x = np.linspace(-1, 1, 100)[:, None]
    model = automl.Classifier("neural_net", epochs=2000, units=32).fit(x, x[:, 0] > 0)
    assert 0.002 < model.predict_proba(100 * x).min() < 0.01
