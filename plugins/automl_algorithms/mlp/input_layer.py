"""The input layer, and the gradient of its parameters.

Its units are the constant 1, the scaled values, and the embeddings of numbers and of categories.
Each member of the network multiplies them by scales of its own. A number's embedding is a linear
map of its basis: sines with learnt frequencies, and ramps that rise between its quantiles.
"""

import math

import numpy as np

from automl_algorithms._numba.maths import sin_turns
from automl_algorithms._numba.matmul import multiply
from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.simd import (
    LANES,
    FloatVector,
    full,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    total,
)
from automl_algorithms._numba.structs import Floats
from automl_algorithms.mlp.network import BLOCK, Network, Parameters


@inline
def feed(network: Network, position: int, row: Floats) -> None:
    """Put one scaled row into the block."""
    values = network.values + position
    for index in range(network.n_values):
        values[index * BLOCK] = row[index]


@inline
def _embedding_start(network: Network, column: int, position: int) -> int:
    code = int(network.codes[column * BLOCK + position])
    return network.level_rows[network.level_starts[column] + code] * network.category_size


@inline
def _clip(heights: FloatVector) -> FloatVector:
    return minimum(maximum(heights, -1.0), 1.0)


@routine
def _embed_number(network: Network, index: int, outputs: Floats) -> None:
    n_sines, n_ramps, basis = network.n_frequencies, network.n_ramps, network.basis
    numbers = network.numbers + network.embedded_numbers[index] * BLOCK
    frequencies = network.parameters.frequencies + 2 * n_sines * index
    for sine in range(n_sines):
        frequency, phase = frequencies[sine], frequencies[n_sines + sine]
        for at in range(0, BLOCK, LANES):
            turns = multiply_add(load(numbers + at, LANES), frequency, phase)
            store(basis + (sine * BLOCK + at), sin_turns(turns))
    ramps = network.ramps + 2 * n_ramps * index
    for ramp in range(n_ramps):
        centre, slope = ramps[ramp], ramps[n_ramps + ramp]
        for at in range(0, BLOCK, LANES):
            heights = _clip((load(numbers + at, LANES) - centre) * slope)
            store(basis + ((n_sines + ramp) * BLOCK + at), heights)
    size, count = network.number_size, n_sines + n_ramps
    projection = network.parameters.projections + index * size * count
    multiply(projection, count, 1, basis, outputs, size, count, BLOCK, False)


@routine
def embed(network: Network) -> None:
    """Compute `inputs` from the rows that were fed."""
    inputs, values = network.inputs + BLOCK, network.values
    for at in range(0, network.n_direct * BLOCK, LANES):
        store(inputs + at, load(values + at, LANES))
    inputs = inputs + network.n_direct * BLOCK
    for index in range(network.n_embedded):
        _embed_number(network, index, inputs)
        inputs = inputs + network.number_size * BLOCK
    for column in range(network.n_coded):
        for position in range(BLOCK):
            vector = network.parameters.embeddings + _embedding_start(network, column, position)
            for index in range(network.category_size):
                inputs[index * BLOCK + position] = vector[index]
        inputs = inputs + network.category_size * BLOCK


@routine
def scale_inputs(network: Network, first: int, member: int) -> None:
    """Set the input layer of `LANES` rows from `first` on, as one member sees it."""
    scales = network.parameters.scales + member * network.sizes[0]
    inputs, units = network.inputs + first, network.units + first
    for unit in range(network.sizes[0]):
        store(units + unit * BLOCK, load(inputs + unit * BLOCK, LANES) * scales[unit])


@routine
def scale_inputs_backward(
    network: Network, first: int, member: int, deltas: Floats, gradients: Parameters
) -> None:
    """Add to the gradient of a member's scales, and make `deltas` those of the unscaled inputs."""
    count, inputs = network.sizes[0], network.inputs
    scales, sums = network.parameters.scales + member * count, gradients.scales + member * count
    for unit in range(count):
        at = unit * BLOCK + first
        delta = load(deltas + at, LANES)
        sums[unit] += total(delta * load(inputs + at, LANES))
        store(deltas + at, delta * scales[unit])


@routine
def _embed_number_backward(
    network: Network, index: int, deltas: Floats, gradients: Parameters
) -> None:
    """Here the lanes are basis functions, so that the sums over rows need no reduction."""
    n_sines, n_ramps, basis = network.n_frequencies, network.n_ramps, network.basis
    size, count = network.number_size, n_sines + n_ramps
    numbers = network.numbers + network.embedded_numbers[index] * BLOCK
    if n_sines:
        # Each of these deltas is replaced by its basis function, once it has been used.
        projection = network.parameters.projections + index * size * count
        multiply(deltas, 1, BLOCK, projection, basis, BLOCK, size, count, False)
    for sine in range(0, n_sines, LANES):
        at = 2 * n_sines * index + sine
        frequencies = load(network.parameters.frequencies + at, LANES)
        phases = load(network.parameters.frequencies + (at + n_sines), LANES)
        by_frequency = by_phase = full(LANES, 0, np.float32)
        for position in range(BLOCK):
            turns = multiply_add(frequencies, numbers[position], phases)
            cell = basis + (position * count + sine)
            delta = load(cell, LANES) * sin_turns(turns + 0.25)
            by_frequency = multiply_add(delta, numbers[position], by_frequency)
            by_phase += delta
            store(cell, sin_turns(turns))
        sums = gradients.frequencies + at
        store(sums, multiply_add(by_frequency, math.tau, load(sums, LANES)))
        store(sums + n_sines, multiply_add(by_phase, math.tau, load(sums + n_sines, LANES)))
    for ramp in range(0, n_ramps, LANES):
        ramps = network.ramps + (2 * n_ramps * index + ramp)
        centres, slopes = load(ramps, LANES), load(ramps + n_ramps, LANES)
        for position in range(BLOCK):
            heights = _clip((numbers[position] - centres) * slopes)
            store(basis + (position * count + n_sines + ramp), heights)
    sums = gradients.projections + index * size * count
    multiply(deltas, BLOCK, 1, basis, sums, size, BLOCK, count, True)


@routine
def embed_backward(network: Network, deltas: Floats, gradients: Parameters) -> None:
    """Add to the embeddings' gradients, given the loss's derivative in `inputs`."""
    deltas = deltas + (1 + network.n_direct) * BLOCK
    for index in range(network.n_embedded):
        _embed_number_backward(network, index, deltas, gradients)
        deltas = deltas + network.number_size * BLOCK
    for column in range(network.n_coded):
        for position in range(BLOCK):
            sums = gradients.embeddings + _embedding_start(network, column, position)
            for index in range(network.category_size):
                sums[index] += deltas[index * BLOCK + position]
        deltas = deltas + network.category_size * BLOCK
