"""An MLP before training: its shape, its encodings and its random parameters."""

import math
from itertools import pairwise

import numpy as np

import automl
from automl_algorithms._common.scaled_inputs import InputScaler, Rows, smooth_quantile
from automl_algorithms._common.scaled_model import OutputScaler
from automl_algorithms._numba.simd import LANES
from automl_algorithms.mlp.losses import resolve_loss
from automl_algorithms.mlp.model import MLPModel, tiled

#: The most inputs that the embeddings of numbers may add, and that those of categories may.
_MAX_EMBEDDED = 512
#: Every step updates every embedding, so their number is bounded.
_MAX_EMBEDDED_LEVELS = 1 << 15
_ROWS_FOR_QUANTILES = 4096
#: The deviations with which the embeddings of numbers and of categories start.
_PROJECTION_SCALE, _EMBEDDING_SCALE = 0.35, 0.01


def untrained(
    inputs: InputScaler, rows: Rows, train: automl.Fold, params: automl.Params, seed: int
) -> MLPModel:
    """Make a model that predicts the best constant.

    Parameters
    ----------
    inputs : InputScaler
        With `for_embeddings`.
    rows : Rows
        The training rows, as `inputs` scales them.
    train : automl.Fold
    params : mapping
    seed : int
    """
    random, members = np.random.default_rng(seed), params["members"]
    numbers, codes = np.hsplit(rows.values[:, inputs.width :], [inputs.n_numbers])
    embedded, ramps, frequencies, projections = _number_embeddings(numbers, params, random)
    level_counts = list(inputs.encoder.level_counts.values())
    level_rows, embeddings = _level_embeddings(codes, level_counts, params, random)
    n_embedded = len(embedded) * projections.shape[1] + len(level_counts) * embeddings.shape[1]
    n_inputs = 1 + inputs.width + n_embedded
    sizes = np.array([n_inputs, *[params["units"]] * params["layers"], train.n_classes or 1])
    padded = tiled(sizes, members)
    layers = [
        random.standard_normal(shape, np.float32) / np.float32(math.sqrt(shape[0]))
        for shape in pairwise(padded)
    ]
    # An input that is always 0 learns nothing, so it would keep its random weights.
    layers[0][1 : 1 + inputs.width][~rows.values[:, : inputs.width].any(axis=0)] = 0
    layers[-1][:] = 0
    outputs = OutputScaler.learn(rows, train.objective)
    constant = resolve_loss(train.objective).initial_scores(rows, train.n_classes, outputs)
    layers[-1][0, : members * sizes[-1]] = np.tile(constant, members)
    scales = np.ones((members, n_inputs), np.float32)
    if members > 1:
        # With random signs, as in TabM, members use the shared weights in different ways.
        scales[:] = random.choice([-1, 1], scales.shape)
    return MLPModel(
        inputs,
        outputs,
        sizes=sizes,
        weights=np.concatenate([layer.ravel() for layer in layers]),
        ramps=ramps,
        valid_loss=np.empty(0),
        leaks=np.zeros(padded[1:-1].sum(), np.float32),
        scales=scales,
        embedded_numbers=embedded,
        frequencies=frequencies,
        projections=projections,
        level_rows=level_rows,
        embeddings=embeddings,
    )


def _ramps(ordered: np.ndarray, count: int) -> np.ndarray:
    """(numbers, 2, ramps): centres and slopes by quantiles, padded with flat ramps."""
    ramps = np.zeros((ordered.shape[1], 2, count + -count % LANES), np.float32)
    if ramps.size:
        counts = np.full(ordered.shape[1], len(ordered))
        edges = [smooth_quantile(ordered, counts, at / count) for at in range(count + 1)]
        halves = np.diff(edges, axis=0).T / 2
        ramps[:, 0, :count] = np.transpose(edges[:-1]) + halves
        np.divide(1, halves, out=ramps[:, 1, :count], where=halves > 1e-4)
    return ramps


def _number_embeddings(
    numbers: np.ndarray, params: automl.Params, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The numbers of three values or more, with their ramps, frequencies and projections."""
    ordered = np.sort(numbers[:: math.ceil(len(numbers) / _ROWS_FOR_QUANTILES)], axis=0)
    chosen = np.flatnonzero(np.count_nonzero(np.diff(ordered, axis=0), axis=0) > 1)
    size = min(params["number_embedding"], _MAX_EMBEDDED // max(len(chosen), 1))
    n_sines = params["frequencies"] + -params["frequencies"] % LANES
    if not size or not n_sines + params["ramps"]:
        chosen = chosen[:0]
    ramps, shape = _ramps(ordered[:, chosen], params["ramps"]), (len(chosen), n_sines)
    frequencies = [random.normal(0, params["frequency_scale"], shape), random.random(shape)]
    count = n_sines + ramps.shape[2]
    projections = random.normal(
        0, _PROJECTION_SCALE / math.sqrt(count or 1), (len(chosen), size, count)
    )
    return (
        chosen.astype(np.int32),
        ramps,
        np.stack(frequencies, axis=1).astype(np.float32),
        projections.astype(np.float32),
    )


def _level_embeddings(
    codes: np.ndarray, level_counts: list[int], params: automl.Params, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each level's row, and the embeddings. A column's rare and unseen levels share one row.

    A level of a single training row is rare, because its own embedding would reveal that target.
    """
    size = min(params["category_embedding"], _MAX_EMBEDDED // max(len(level_counts), 1))
    if not size or not level_counts:
        return np.empty(0, np.int32), np.empty((0, 0), np.float32)
    level_rows = np.repeat(np.arange(len(level_counts), dtype=np.int32), np.add(level_counts, 1))
    slots = codes.astype(np.intp) + np.searchsorted(level_rows, np.arange(len(level_counts)))
    counts = np.bincount(slots.ravel(), minlength=len(level_rows))
    commonest = np.argsort(-counts, kind="stable")[:_MAX_EMBEDDED_LEVELS]
    own = commonest[counts[commonest] > 1]
    level_rows[own] = len(level_counts) + np.arange(len(own))
    embeddings = random.normal(0, _EMBEDDING_SCALE, (len(level_counts) + len(own), size))
    embeddings[: len(level_counts)] = 0
    return level_rows, embeddings.astype(np.float32)
