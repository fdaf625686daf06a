"""The network's arithmetic on one thread, as a share of the core's peak and beside NumPy's BLAS."""

import time
from functools import partial

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import automl
from automl_algorithms._numba.matmul import floats, multiply
from automl_algorithms._numba.pointers import ArrayPointer
from automl_algorithms._numba.simd import load, multiply_add, store
from automl_algorithms.mlp import DEFAULTS, fitting
from automl_algorithms.mlp.network import BLOCK


@numba.njit
def multiply_adds(memory, count):
    """Independent chains that stay in registers: 192 multiply-adds a turn."""
    first, second, third = load(memory, 32), load(memory + 32, 32), load(memory + 64, 32)
    fourth, fifth, sixth = load(memory + 96, 32), load(memory + 128, 32), load(memory + 160, 32)
    for _ in range(count):
        first, second = multiply_add(first, 0.5, 0.1), multiply_add(second, 0.5, 0.1)
        third, fourth = multiply_add(third, 0.5, 0.1), multiply_add(fourth, 0.5, 0.1)
        fifth, sixth = multiply_add(fifth, 0.5, 0.1), multiply_add(sixth, 0.5, 0.1)
    store(memory, first + second + third + fourth + fifth + sixth)


@numba.njit
def products(weights, inputs, sums, units, count):
    for _ in range(count):
        multiply(weights, 1, units, inputs, sums, units, units, BLOCK, False)


def seconds(function, repeats=9):
    times = []
    for _ in range(repeats):
        began = time.process_time()
        function()
        times.append(time.process_time() - began)
    return min(times)


@pytest.mark.parametrize("units", [96, 256])
def test_products_run_near_the_peak(units):
    peak = 192 * 4e6 / seconds(partial(multiply_adds, ArrayPointer(floats(192)), 4_000_000))
    arrays, count = (floats(units, units), *floats(2, units, BLOCK)), 10**9 // (units**2 * BLOCK)
    ours = seconds(partial(products, *map(ArrayPointer, arrays), units, count))
    with threadpool_limits(1):
        blas = seconds(lambda: [np.matmul(*arrays) for _ in range(count)])
    share = count * units**2 * BLOCK / ours / peak

    x, params = np.random.default_rng(0).normal(size=(20_000, 20)), {"units": units, "epochs": 5}
    train = automl.Fold(automl.Table.from_array(x), np.sin(x[:, 0]) * x[:, 1], "regression")
    fit = partial(fitting.fit, train, train.take(np.arange(500)), DEFAULTS | params)
    model = fit(automl.FitContext())
    assert model.valid_loss[-1] == model.valid_loss.min(), "it stopped early"
    # The padding of the last layer is not useful work.
    weights = model.sizes[:-1] @ model.sizes[1:]
    training = 3 * weights * 5 * len(x) / seconds(partial(fit, automl.FitContext()), 1) / peak
    rate = len(x) / seconds(partial(model.predict, train.table, 1))
    print(
        f"{units} units: peak {2e-9 * peak:.0f} GFLOPS, products {share:.0%} of it and "
        f"{blas / ours:.1f} times BLAS, a whole fit {training:.0%}; {rate:,.0f} rows a second"
    )
    assert share > 0.8
