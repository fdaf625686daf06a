"""A fitted multilayer perceptron."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import automl
from automl_algorithms._common.scaled_model import ScaledModel
from automl_algorithms._numba.matmul import floats, whole_tiles
from automl_algorithms._numba.pointers import ArrayPointer
from automl_algorithms.mlp.forward import score_rows
from automl_algorithms.mlp.network import BLOCK, Network, Parameters

#: The fields of `MLPModel` that training changes.
LEARNT: tuple[str, ...] = Parameters.dtype.names


@dataclass(frozen=True, eq=False)
class MLPModel(ScaledModel):
    """A fitted multilayer perceptron, whose members share all but their scales and outputs.

    Parameters
    ----------
    sizes : ndarray of shape (layers + 1,), int
        The units of each layer, from inputs to one member's outputs, before `tiled` pads them.
    weights : ndarray of float32
        Each layer's padded (inputs, outputs) matrix in turn.
    ramps : ndarray of shape (embedded, 2, ramps), float32
        The centres and slopes of each embedded number's piecewise-linear encoding.
    valid_loss : ndarray of float64
        The loss at each validation during training.
    leaks : ndarray of float32
        For each padded hidden unit, the share of the identity in its activation.
    scales : ndarray of shape (members, inputs), float32
    embedded_numbers : ndarray of shape (embedded,), int32
        The positions of the numbers that have an embedding.
    frequencies : ndarray of shape (embedded, 2, sines), float32
        The frequencies and phases of their sines, in turns.
    projections : ndarray of shape (embedded, size, sines + ramps), float32
        The linear maps from the sines and ramps to the embeddings.
    level_rows : ndarray of int32
        A row of `embeddings` for each embedded column's levels and then its missing value.
    embeddings : ndarray of shape (rows, size), float32
    settled : mapping
        The length of its schedule, and the share of it at which it was best. It is not stored.
    """

    sizes: np.ndarray
    weights: np.ndarray
    ramps: np.ndarray
    valid_loss: np.ndarray
    leaks: np.ndarray
    scales: np.ndarray
    embedded_numbers: np.ndarray
    frequencies: np.ndarray
    projections: np.ndarray
    level_rows: np.ndarray
    embeddings: np.ndarray
    settled: automl.Params = field(default_factory=dict, kw_only=True)

    def settled_params(self) -> automl.Params:
        """Give the parameters with which a fit stops where this one did, with no rows held out."""
        return self.settled

    @property
    def padded_sizes(self) -> np.ndarray:
        """The units of each layer, as `weights` has them."""
        return tiled(self.sizes, len(self.scales))

    @property
    def layers(self) -> list[np.ndarray]:
        """Each layer's (inputs, outputs) matrix, as a view of `weights`."""
        sizes = self.padded_sizes
        parts = np.split(self.weights, np.cumsum(sizes[:-1] * sizes[1:])[:-1])
        return [part.reshape(depth, -1) for part, depth in zip(parts, sizes, strict=False)]

    @property
    def _level_starts(self) -> np.ndarray:
        counts = self.inputs.encoder.level_counts.values() if self.embeddings.size else ()
        return np.cumsum([0, *(count + 1 for count in counts)], dtype=np.int64)

    @property
    def _first_number(self) -> int:
        """Where a scaled row has the numbers to embed. In format 1, those are the whitened."""
        return self.inputs.width if self.inputs.for_embeddings else 0

    def network(self) -> Network:
        """Allocate what the kernels need around this model's arrays."""
        sizes, starts = self.padded_sizes, self._level_starts
        values, inputs = floats(self.inputs.n_values, BLOCK), floats(sizes[0], BLOCK)
        inputs[0] = 1
        return Network(
            parameters=Parameters(**{name: getattr(self, name) for name in LEARNT}),
            n_layers=len(sizes) - 1,
            sizes=sizes,
            n_members=len(self.scales),
            n_outputs=self.sizes[-1],
            n_values=len(values),
            n_direct=self.inputs.width,
            values=values,
            numbers=values[self._first_number :],
            codes=values[self.inputs.width + self.inputs.n_numbers :],
            n_embedded=len(self.embedded_numbers),
            embedded_numbers=self.embedded_numbers,
            n_frequencies=self.frequencies.shape[2],
            n_ramps=self.ramps.shape[2],
            ramps=self.ramps,
            number_size=self.projections.shape[1],
            basis=floats(self.projections.shape[2], BLOCK),
            n_coded=len(starts) - 1,
            level_starts=starts,
            level_rows=self.level_rows,
            category_size=self.embeddings.shape[1],
            inputs=inputs,
            units=floats(sizes.sum(), BLOCK),
        )

    def scores(self, values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(values), self.sizes[-1]), np.float32)
        score_rows(self.network(), ArrayPointer(values), len(values), ArrayPointer(sums))
        return sums / np.float32(len(self.scales))

    def onnx_scores(self, values: automl.Tensor) -> automl.Tensor:
        graph, (*hidden, last), members = values.graph, self.layers, len(self.scales)
        leaks = np.split(self.leaks, np.cumsum(self.padded_sizes[1:-1])[:-1])
        # The axes are members, rows and units.
        units = self._onnx_inputs(values) * self.scales[:, None]
        for weights, leak in zip(hidden, leaks, strict=True):
            sums = units @ weights
            is_bias = graph.constant(np.arange(len(leak)) == 0)
            units = graph.where(is_bias, 1, sums * (sums.apply("Sigmoid") * (1 - leak) + leak))
        heads = np.stack(np.split(last[:, : members * self.sizes[-1]], members, axis=1))
        return graph.op("ReduceMean", units @ heads, np.array([0], np.int64), keepdims=0)

    def _onnx_inputs(self, values: automl.Tensor) -> automl.Tensor:
        graph, width = values.graph, self.inputs.width
        parts = [values.repeat_for_rows([1]).astype(np.float32), values.take(np.arange(width))]
        if self.projections.size:
            numbers, basis = values.take(self._first_number + self.embedded_numbers[:, None]), []
            if self.frequencies.size:
                turns = numbers * self.frequencies[:, 0] + self.frequencies[:, 1]
                basis.append((turns * math.tau).apply("Sin"))
            if self.ramps.size:
                basis.append(((numbers - self.ramps[:, 0]) * self.ramps[:, 1]).clip(-1, 1))
            by_number = graph.op("Concat", *basis, axis=2).apply("Transpose", perm=[1, 0, 2])
            embedded = by_number @ self.projections.transpose(0, 2, 1)
            parts.append(embedded.apply("Transpose", perm=[1, 0, 2]).apply("Flatten"))
        if self.embeddings.size:
            codes = values.take(np.arange(width + self.inputs.n_numbers, self.inputs.n_values))
            slots = codes.astype(np.int64) + self._level_starts[:-1]
            rows = graph.constant(self.level_rows).take(slots, axis=0)
            parts.append(graph.constant(self.embeddings).take(rows, axis=0).apply("Flatten"))
        return graph.hstack(parts)

    def has_valid_shapes(self) -> bool:
        (_, _, n_ramps), (_, _, n_sines) = self.ramps.shape, self.frequencies.shape
        (count, number_size, _), (_, category_size) = self.projections.shape, self.embeddings.shape
        sizes, starts, numbers = self.padded_sizes, self._level_starts, self.embedded_numbers
        shapes = {
            "weights": (sizes[:-1] @ sizes[1:],),
            "leaks": (sizes[1:-1].sum(),),
            "scales": (len(self.scales) or 1, sizes[0]),
            "embedded_numbers": (count,),
            "ramps": (count, 2, n_ramps),
            "frequencies": (count, 2, n_sines),
            "projections": (count, number_size, n_sines + n_ramps),
            "level_rows": (starts[-1],),
        }
        n_embedded = count * number_size + (len(starts) - 1) * category_size
        return bool(
            len(sizes) > 2
            and 0 < self.sizes.min() <= self.sizes.max() < 1 << 20
            and sizes[0] == 1 + self.inputs.width + n_embedded
            and all(getattr(self, name).shape == shape for name, shape in shapes.items())
            and (self.inputs.for_embeddings or not self.embeddings.size)
            and np.all((numbers >= 0) & (numbers < self.inputs.n_numbers))
            and np.all((self.level_rows >= 0) & (self.level_rows < len(self.embeddings)))
        )

    def details(self) -> Mapping[str, Any]:
        return {"valid_loss": self.valid_loss} if len(self.valid_loss) else {}


def tiled(sizes: np.ndarray, members: int) -> np.ndarray:
    """Give every member its outputs, and pad each layer but the first to a multiple of `TILE`."""
    return np.array([sizes[0], *map(whole_tiles, [*sizes[1:-1], members * sizes[-1]])], np.int64)


def restore(state: automl.ModelState) -> MLPModel:
    """Rebuild a model. One in format 1 has one member, no leaks, and its ramps as embeddings."""
    arrays, values = state
    if values["version"] == 1:
        sizes, ramps = tiled(arrays["model_sizes"], 1), arrays["model_ramps"]
        count, _, n_ramps = ramps.shape
        arrays = {
            **arrays,
            "model_ramps": np.ascontiguousarray(ramps),
            "model_leaks": floats(sizes[1:-1].sum()),
            "model_scales": np.ones((1, sizes[0]), np.float32),
            "model_embedded_numbers": np.arange(count, dtype=np.int32),
            "model_frequencies": floats(count, 2, 0),
            "model_projections": np.tile(np.eye(n_ramps, dtype=np.float32), (count, 1, 1)),
            "model_level_rows": np.empty(0, np.int32),
            "model_embeddings": floats(0, 0),
        }
    return MLPModel.restore(automl.ModelState(arrays, values))
