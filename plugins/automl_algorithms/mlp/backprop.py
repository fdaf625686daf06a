"""Training steps: back-propagation and AdamW on one minibatch at a time.

Each run of `LANES` rows goes to the next member in turn, so members see different rows and cost no
more to train than one. A new loss gets a case in `losses.resolve_loss`, and its derivative in
`_output_deltas`.
"""

import math

import numpy as np

from automl_algorithms._numba.cache import kernel
from automl_algorithms._numba.maths import exp, random_below, splitmix
from automl_algorithms._numba.matmul import multiply, transpose
from automl_algorithms._numba.routines import inline, routine
from automl_algorithms._numba.simd import (
    LANES,
    FloatVector,
    full,
    gather,
    load,
    maximum,
    minimum,
    multiply_add,
    square_root,
    store,
    total,
    where,
)
from automl_algorithms._numba.structs import Doubles, Floats, Int32s, Int64s, Struct
from automl_algorithms.mlp.forward import forward
from automl_algorithms.mlp.input_layer import (
    embed,
    embed_backward,
    feed,
    scale_inputs,
    scale_inputs_backward,
)
from automl_algorithms.mlp.losses import LOG_LOSS, QUANTILE, SQUARED_ERROR
from automl_algorithms.mlp.network import BLOCK, Network, Parameters

BETA1, _BETA2 = 0.9, 0.95
#: Polynomial-decay averaging of the weights, which spans about the last eighth of the steps.
_AVERAGING_POWER = 8.0
#: Keeps the moments of a weight with no gradient from becoming subnormal, which is slow.
_GRADIENT_OFFSET = 1e-14
#: Under the log link, beyond this a score's gradient stops growing, and so cannot overflow.
_MAX_SCORE = 15.0


class Trainer(Struct):
    """The data, the optimiser's state and the scratch memory of one fit."""

    network: Network
    gradients: Parameters
    #: The training rows, and the shuffled order in which they are taken from `cursor` on.
    values: Floats
    targets: Floats
    row_weights: Floats
    n_rows: int
    order: Int32s
    cursor: int
    #: The rows of the present block, the number of blocks so far, and the blocks of one step.
    rows: Int32s
    block: int
    n_blocks: int
    #: The `code` and the `parameter` of a `losses.Loss`.
    loss: int
    loss_parameter: float
    dropout: float
    seed: int
    step: int
    #: The loss's derivative in each unit's sum, laid out as the network's units.
    deltas: Floats
    #: Scratch memory for one layer's deltas.
    transposed: Floats
    #: The arrays of `Parameters` lie end to end in each of these.
    all_parameters: Floats
    all_gradients: Floats
    first_moments: Floats
    second_moments: Floats
    averaged: Floats
    #: Parameter groups: their bounds, their factors of the learning rate, and their weight decay.
    n_groups: int
    group_bounds: Int64s
    rate_factors: Doubles
    weight_decays: Doubles


@routine
def _draw_block(trainer: Trainer, key: int) -> None:
    """Feed the next rows of a running shuffle."""
    network, order, rows = trainer.network, trainer.order, trainer.rows
    for position in range(BLOCK):
        at = trainer.cursor
        drawn = at + random_below(key, position, trainer.n_rows - at)
        order[at], order[drawn] = order[drawn], order[at]
        rows[position] = order[at]
        trainer.cursor = at + 1 if at + 1 < trainer.n_rows else 0
    for position in range(BLOCK):
        feed(network, position, trainer.values + rows[position] * network.n_values)


@inline
def _member(trainer: Trainer, first: int) -> int:
    return (trainer.block * BLOCK + first) // LANES % trainer.network.n_members


@inline
def _softmax_deltas(
    scores: Floats, deltas: Floats, count: int, labels: FloatVector, weights: FloatVector
) -> None:
    top, sums = load(scores, LANES), full(LANES, 0, np.float32)
    for label in range(count):
        top = maximum(top, load(scores + label * BLOCK, LANES))
    for label in range(count):
        powers = exp(load(scores + label * BLOCK, LANES) - top)
        store(deltas + label * BLOCK, powers)
        sums += powers
    for label in range(count):
        shares = load(deltas + label * BLOCK, LANES) / sums
        store(deltas + label * BLOCK, where(labels == label, shares - 1.0, shares) * weights)


@routine
def _output_deltas(trainer: Trainer, first_unit: int) -> None:
    network, count = trainer.network, trainer.network.n_outputs
    for at in range(first_unit * BLOCK, (first_unit + network.n_members * count) * BLOCK, LANES):
        store(trainer.deltas + at, full(LANES, 0, np.float32))
    for first in range(0, BLOCK, LANES):
        at, rows = (first_unit + _member(trainer, first) * count) * BLOCK + first, trainer.rows
        scores, deltas = load(network.units + at, LANES), trainer.deltas + at
        targets = gather(trainer.targets, rows + first)
        weights = gather(trainer.row_weights, rows + first) * (1 / (BLOCK * trainer.n_blocks))
        if trainer.loss == LOG_LOSS:
            _softmax_deltas(network.units + at, deltas, count, targets, weights)
        elif trainer.loss == SQUARED_ERROR:
            store(deltas, weights * (scores - targets))
        elif trainer.loss == QUANTILE:
            store(deltas, where(scores > targets, weights, 0.0) - weights * trainer.loss_parameter)
        else:
            scores = minimum(maximum(scores, -_MAX_SCORE), _MAX_SCORE)
            factors = exp(scores * (1 - trainer.loss_parameter))
            store(deltas, weights * factors * (exp(scores) - targets))


@routine
def _activate_backward(trainer: Trainer, first_unit: int, width: int) -> None:
    network, deltas, leaks = trainer.network, trainer.deltas, trainer.gradients.leaks
    derivatives, leak_derivatives = network.derivatives, network.leak_derivatives
    for unit in range(first_unit, first_unit + width):
        by_leak = full(LANES, 0, np.float32)
        for at in range(unit * BLOCK, (unit + 1) * BLOCK, LANES):
            delta = load(deltas + at, LANES)
            by_leak = multiply_add(delta, load(leak_derivatives + at, LANES), by_leak)
            store(deltas + at, delta * load(derivatives + at, LANES))
        leaks[unit - network.sizes[0]] += total(by_leak)


@routine
def _backward(trainer: Trainer, unit: int) -> None:
    network, transposed, first_weight = trainer.network, trainer.transposed, 0
    for layer in range(network.n_layers):
        first_weight += network.sizes[layer] * network.sizes[layer + 1]
    for layer in range(network.n_layers - 1, -1, -1):
        depth, width = network.sizes[layer], network.sizes[layer + 1]
        used = width if layer < network.n_layers - 1 else network.n_members * network.n_outputs
        deltas, unit = trainer.deltas + unit * BLOCK, unit - depth
        first_weight -= depth * width
        inputs, sums = network.units + unit * BLOCK, trainer.gradients.weights + first_weight
        transpose(deltas, transposed, width, BLOCK)
        multiply(inputs, BLOCK, 1, transposed, sums, depth, BLOCK, width, True)
        weights, earlier = network.parameters.weights + first_weight, trainer.deltas + unit * BLOCK
        multiply(weights, width, 1, deltas, earlier, depth, used, BLOCK, False)
        if layer:
            _activate_backward(trainer, unit, depth)


@routine
def _add_block_gradient(trainer: Trainer) -> None:
    network, deltas, gradients = trainer.network, trainer.deltas, trainer.gradients
    trainer.block += 1
    key = splitmix(trainer.seed, trainer.block)
    _draw_block(trainer, key)
    embed(network)
    for first in range(0, BLOCK, LANES):
        scale_inputs(network, first, _member(trainer, first))
    first_output = forward(network, trainer.dropout, key >> 32)
    _output_deltas(trainer, first_output)
    _backward(trainer, first_output)
    for first in range(0, BLOCK, LANES):
        scale_inputs_backward(network, first, _member(trainer, first), deltas, gradients)
    embed_backward(network, deltas, gradients)


@routine
def _update(trainer: Trainer, group: int, rate: float) -> None:
    """Take AdamW's step in one group, average the parameters, and clear their gradient."""
    step = float(trainer.step)
    step_size = rate * trainer.rate_factors[group] * math.sqrt(1 - _BETA2**step) / (1 - BETA1**step)
    decay = 1 - rate * trainer.weight_decays[group]
    recent = _AVERAGING_POWER / (step - 1 + _AVERAGING_POWER)
    parameters, gradients, averaged = (
        trainer.all_parameters,
        trainer.all_gradients,
        trainer.averaged,
    )
    first_moments, second_moments = trainer.first_moments, trainer.second_moments
    for at in range(trainer.group_bounds[group], trainer.group_bounds[group + 1], LANES):
        gradient = load(gradients + at, LANES) + _GRADIENT_OFFSET
        first = multiply_add(load(first_moments + at, LANES) - gradient, BETA1, gradient)
        square = gradient * gradient
        second = multiply_add(load(second_moments + at, LANES) - square, _BETA2, square)
        move = first * step_size / (square_root(second) + 1e-8)
        moved, mean = load(parameters + at, LANES) * decay - move, load(averaged + at, LANES)
        store(gradients + at, full(LANES, 0, np.float32))
        store(first_moments + at, first)
        store(second_moments + at, second)
        store(parameters + at, moved)
        store(averaged + at, multiply_add(moved - mean, recent, mean))


@kernel
def train_steps(trainer: Trainer, steps: int, first_rate: float, last_rate: float) -> None:
    """Take these AdamW steps, with a learning rate that moves linearly from first to last."""
    for taken in range(steps):
        trainer.step += 1
        for _ in range(trainer.n_blocks):
            _add_block_gradient(trainer)
        for group in range(trainer.n_groups):
            _update(trainer, group, first_rate + (last_rate - first_rate) * (taken + 0.5) / steps)
