"""Fitting an MLP: parameter groups, the learning-rate schedule and early stopping."""

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

import automl
from automl_algorithms._common.parallel import using_threads
from automl_algorithms._common.registration import fit_tiny_table
from automl_algorithms._common.scaled_inputs import InputScaler, Rows
from automl_algorithms._numba.matmul import floats, whole_tiles
from automl_algorithms.mlp import DEFAULTS, n_epochs
from automl_algorithms.mlp.backprop import Trainer, train_steps
from automl_algorithms.mlp.initialisation import untrained
from automl_algorithms.mlp.losses import Loss, resolve_loss
from automl_algorithms.mlp.model import LEARNT, MLPModel
from automl_algorithms.mlp.network import BLOCK, Parameters

_STAGES, _PATIENCE = 32, 10
_WARM_UP = 1 / _STAGES
_MAX_VALID_ROWS = 8192
_MIN_HELD_OUT, _HELD_OUT_SHARE = 20, 0.15
#: Upper estimates of a row's time: its fixed cost, and its cost for each weight in one step.
_SECONDS_PER_ROW, _SECONDS_PER_WEIGHT = 3e-6, 6e-11
#: A layer with this many inputs learns at `learning_rate`, and the last at this share of that.
_REFERENCE_WIDTH, _LAST_LAYER_FACTOR = 96, 0.3
_RATE_FACTORS = {
    "leaks": 0.3,
    "scales": 3,
    "frequencies": 0.3,
    "projections": 0.3,
    "embeddings": 0.2,
}
_DECAYED = {"scales", "projections", "embeddings"}


def fit(
    train: automl.Fold, valid: automl.Fold | None, params: automl.Params, context: automl.FitContext
) -> MLPModel:
    """Train an MLP on `train.objective`, and keep the weights that validate best.

    Parameters
    ----------
    train : automl.Fold
    valid : automl.Fold or None
        For early stopping. With None and no `stop_at`, some training rows are held out.
    params : mapping
        A value for every key of `DEFAULTS`.
    context : automl.FitContext

    Returns
    -------
    MLPModel
    """
    if valid is None and params["stop_at"] is None:
        train, valid = _split(train, context.seed)
    with using_threads(1):
        inputs = InputScaler.learn(train, params["linear_range"], params["whitening"])
    inputs = replace(inputs, for_embeddings=True)
    rows = inputs.rows_of(train, inputs.rows_within(context.seconds_left, _SECONDS_PER_ROW))
    model = untrained(inputs, rows, train, params, context.seed)
    trainer = _trainer(model, rows, train, params, context.seed)
    epochs = n_epochs(params, len(rows.target))
    max_checked = min(len(rows.target), _MAX_VALID_ROWS)
    checked = None if valid is None else inputs.rows_of(valid, max_checked)
    loss = resolve_loss(train.objective)
    return _train(model, trainer, loss, checked, {**params, "epochs": epochs}, context)


def _split(train: automl.Fold, seed: int) -> tuple[automl.Fold, automl.Fold | None]:
    held_out = train.held_out_rows(seed, min(_HELD_OUT_SHARE, _MAX_VALID_ROWS / len(train.target)))
    if np.count_nonzero(held_out) < _MIN_HELD_OUT:
        return train, None
    return train.take(np.flatnonzero(~held_out)), train.take(np.flatnonzero(held_out))


def _views(model: MLPModel, memory: np.ndarray) -> dict[str, Any]:
    """Divide flat memory into arrays like those that the model learns, each in whole tiles."""
    views, start = {}, 0
    for name in LEARNT:
        like = getattr(model, name)
        views[name] = memory[start : start + like.size].reshape(like.shape)
        start += whole_tiles(like.size)
    return views


def _groups(model: MLPModel, weight_decay: float) -> list[tuple[int, float, float]]:
    """The size, the factor of the learning rate and the weight decay of each parameter group.

    A layer's rate falls with the root of its inputs, as in the neural tangent parametrisation, so
    that one `learning_rate` suits every width.
    """
    factors = [math.sqrt(_REFERENCE_WIDTH / len(layer)) for layer in model.layers]
    factors[-1] *= _LAST_LAYER_FACTOR
    layers = zip(model.layers, factors, strict=True)
    groups = [(layer.size, factor, weight_decay) for layer, factor in layers]
    for name in LEARNT[1:]:
        size, decay = whole_tiles(getattr(model, name).size), weight_decay * (name in _DECAYED)
        groups.append((size, _RATE_FACTORS[name], decay))
    return groups


def _trainer(
    model: MLPModel, rows: Rows, train: automl.Fold, params: automl.Params, seed: int
) -> Trainer:
    n_rows, loss = len(rows.target), resolve_loss(train.objective)
    group_sizes, rate_factors, weight_decays = zip(
        *_groups(model, params["weight_decay"]), strict=True
    )
    parameters, gradients, first_moments, second_moments, averaged = (
        floats(sum(group_sizes)) for _ in range(5)
    )
    views = _views(model, parameters)
    for name, view in views.items():
        view[:] = getattr(model, name)
    network = replace(model, **views).network()
    network.is_training = True
    network.derivatives, network.leak_derivatives, deltas = floats(3, *network.units.shape)
    return Trainer(
        network=network,
        gradients=Parameters(**_views(model, gradients)),
        values=rows.values,
        targets=model.outputs.transform.apply(rows.target).astype(np.float32),
        row_weights=rows.weights,
        n_rows=n_rows,
        order=np.arange(n_rows, dtype=np.int32),
        rows=np.zeros(BLOCK, np.int32),
        n_blocks=int(np.clip(round(math.sqrt(n_rows) / BLOCK), 1, 4)),
        loss=loss.code,
        loss_parameter=loss.parameter,
        dropout=params["dropout"],
        seed=seed % 2**63,
        deltas=deltas,
        transposed=floats(BLOCK, model.padded_sizes[1:].max()),
        all_parameters=parameters,
        all_gradients=gradients,
        first_moments=first_moments,
        second_moments=second_moments,
        averaged=averaged,
        n_groups=len(group_sizes),
        group_bounds=np.cumsum([0, *group_sizes], dtype=np.int64),
        rate_factors=np.array(rate_factors, np.float64),
        weight_decays=np.array(weight_decays, np.float64),
    )


def _schedule(progress: float) -> float:
    """The share of the peak learning rate: a linear warm-up, then a linear decay to 0."""
    return min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))


def _check_interval(member_rows: int, trained_rows: float) -> int:
    """Validate after every so many stages, so that it takes about a seventh of the time."""
    return min(max(math.ceil(2 * _STAGES * member_rows / max(trained_rows, 1)), 1), _STAGES // 4)


def _train(
    model: MLPModel,
    trainer: Trainer,
    loss: Loss,
    valid: Rows | None,
    params: automl.Params,
    context: automl.FitContext,
) -> MLPModel:
    """Train in equal stages. A deadline shortens them, so that the rate still reaches 0."""
    best, best_stage, losses, batch = model, 0, list[float](), trainer.n_blocks * BLOCK
    steps, rate = params["epochs"] * trainer.n_rows / batch, params["learning_rate"]
    n_stages, counts = max(round((params["stop_at"] or 1) * _STAGES), 1), []
    seconds_per_step = _SECONDS_PER_WEIGHT * len(model.weights) * batch
    member_rows = 0 if valid is None else len(valid.target) * len(model.scales)
    interval = _check_interval(
        member_rows, batch * min(steps, context.seconds_left / seconds_per_step)
    )
    for stage in range(n_stages):
        began, stages_left = time.monotonic(), n_stages - stage
        # To validate a row takes about a third of the time that training on it does.
        validation_steps = math.ceil(stages_left / interval) * member_rows / batch / 3
        affordable = (context.seconds_left / seconds_per_step - validation_steps) / stages_left
        count = math.ceil(max(1, min(steps / _STAGES, affordable)))
        counts.append(min(count, steps / _STAGES))
        train_steps(trainer, count, *(rate * _schedule(at / _STAGES) for at in (stage, stage + 1)))
        seconds_per_step = (time.monotonic() - began) / count
        if (stages_left - 1) % interval and context.seconds_left > 0:
            continue
        if not np.isfinite(trainer.averaged).all():
            raise automl.BadSettingError(
                f"The loss grew without bound at learning_rate={rate:g}. Lower it."
            )
        trained = replace(model, **_views(model, trainer.averaged.copy()))
        if valid is not None and len(valid.target):
            losses.append(loss.validate(trained.scores(valid.values), valid, model.outputs))
        if not losses or losses[-1] <= min(losses):
            best, best_stage = trained, stage
        if context.seconds_left < 0 or stage - best_stage >= _PATIENCE:
            break
    # Unlike `**`, a product of floats overflows to infinity without an error.
    unit = math.prod([model.outputs.transform.scale ** (loss.scale_power / 2)] * 2)
    epochs = max(round(params["epochs"] * np.mean(counts) * _STAGES / steps), 1)
    settled = {"epochs": epochs, "stop_at": (best_stage + 1) / _STAGES}
    return replace(best, valid_loss=np.array([value * unit for value in losses]), settled=settled)


def warm_up(task: automl.Task) -> None:
    """Load or compile the kernels, which are the same for every task."""
    fit_tiny_table(fit, {**DEFAULTS, "epochs": 1, "units": 1, "whitening": 0.5})
