"""The forward pass of a fully connected network of SiLU units with a learnt leak.

Unit 0 of every layer but the last is the constant 1, so the first row of weights is the bias. The
last layer holds each member's outputs in turn.
"""

import numpy as np

from automl_algorithms._numba.cache import kernel
from automl_algorithms._numba.maths import exp, uniform
from automl_algorithms._numba.matmul import multiply
from automl_algorithms._numba.routines import routine
from automl_algorithms._numba.simd import LANES, full, load, minimum, multiply_add, store, where
from automl_algorithms._numba.structs import Floats
from automl_algorithms.mlp.input_layer import embed, feed, scale_inputs
from automl_algorithms.mlp.network import BLOCK, Network


@routine
def _activate(network: Network, first_unit: int, width: int, dropout: float, key: int) -> None:
    units, leaks, is_training = network.units, network.parameters.leaks, network.is_training
    derivatives, leak_derivatives = network.derivatives, network.leak_derivatives
    for at in range(first_unit * BLOCK, (first_unit + 1) * BLOCK, LANES):
        store(units + at, full(LANES, 1, np.float32))
    for unit in range(first_unit + 1, first_unit + width):
        leak = leaks[unit - network.sizes[0]]
        for at in range(unit * BLOCK, (unit + 1) * BLOCK, LANES):
            sums = load(units + at, LANES)
            decayed = exp(minimum(sums, 0.0 - sums))
            gates = where(sums > 0.0, 1.0, decayed) / (decayed + 1.0)
            leaky = multiply_add(1.0 - gates, leak, gates)
            if is_training:
                kept = full(LANES, 1 / (1 - dropout), np.float32)
                if dropout:
                    kept = where(uniform(key, at) < dropout, 0.0, kept)
                by_leak, leaky = sums * (1.0 - gates) * kept, leaky * kept
                store(leak_derivatives + at, by_leak)
                store(derivatives + at, multiply_add(by_leak, gates - gates * leak, leaky))
            store(units + at, sums * leaky)


@routine
def forward(network: Network, dropout: float, key: int) -> int:
    """Run the block from its input layer on, and return the number of the first output unit."""
    unit, weights = 0, network.parameters.weights
    for layer in range(network.n_layers):
        depth, width = network.sizes[layer], network.sizes[layer + 1]
        is_hidden = layer < network.n_layers - 1
        used = width if is_hidden else network.n_members * network.n_outputs
        inputs, unit = network.units + unit * BLOCK, unit + depth
        multiply(weights, 1, width, inputs, network.units + unit * BLOCK, used, depth, BLOCK, False)
        weights = weights + depth * width
        if is_hidden:
            _activate(network, unit, width, dropout, key)
    return unit


@kernel
def score_rows(network: Network, values: Floats, n_rows: int, sums: Floats) -> None:
    """Add every member's scores of `values` (n_rows, n_values) to `sums` (n_rows, n_outputs)."""
    count = network.n_outputs
    for first in range(0, n_rows, BLOCK):
        rows = min(BLOCK, n_rows - first)
        for row in range(rows):
            feed(network, row, values + (first + row) * network.n_values)
        embed(network)
        for member in range(network.n_members):
            for lane in range(0, BLOCK, LANES):
                scale_inputs(network, lane, member)
            outputs = network.units + (forward(network, 0.0, 0) + member * count) * BLOCK
            for row in range(rows):
                for output in range(count):
                    sums[(first + row) * count + output] += outputs[output * BLOCK + row]
