"""The base of the MLP's and the Gaussian process's models: inputs, outputs and saving."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

import automl
from automl_algorithms._common.links import INVERSE_LINKS, MAX_LOG_RATIO, onnx_inverse_link
from automl_algorithms._common.scaled_inputs import CentringEncoder, InputScaler, Rows

#: Format 2 added the embeddings, input scales, leaks and members of the MLP.
_FORMAT_VERSION = 2
_MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS = 1024, 8192


class OutputScaler(NamedTuple):
    """Maps a target to a model's raw scores, and scores back to predictions.

    Parameters
    ----------
    link : str
        The objective's link.
    target_stats : ndarray of shape (4,) or (0,), float64
        A regression target's offset, scale, minimum and maximum. It is empty for classes.
    label_smoothing : ndarray of shape (), float64
        The probability that is spread evenly over all classes.
    """

    link: str
    target_stats: np.ndarray
    label_smoothing: np.ndarray

    @classmethod
    def learn(cls, rows: Rows, objective: automl.Objective) -> OutputScaler:
        """Fit to the training rows. Labels are smoothed by half a row, as in Jeffreys' prior."""
        stats = np.empty(0)
        if objective.link != "softmax":
            # The core has taken the logarithm already, if the objective asks for one.
            transform = replace(objective, log_target=False).target_transform(*rows[1:])
            low, high = rows.target.min(), rows.target.max()
            stats = np.array([transform.offset, transform.scale, low, high])
        return cls(objective.link, stats, np.array(0.5 / (len(rows.target) + 1)))

    @property
    def transform(self) -> automl.TargetTransform:
        """The scaling of the target. It leaves class numbers as they are."""
        return automl.TargetTransform(*self.target_stats[:2].tolist())

    def scaled_predictions(self, scores: np.ndarray) -> np.ndarray:
        """Apply the inverse link to (rows, outputs) scores."""
        if self.link == "log":
            scores = scores.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        return INVERSE_LINKS[self.link](scores.astype(np.float64))

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """Convert (rows, outputs) scores to smoothed probabilities, or to values within range."""
        predictions = self.scaled_predictions(scores)
        if self.link == "softmax":
            return predictions * (1 - self.label_smoothing) + self.label_smoothing / scores.shape[1]
        return np.clip(self.transform.invert(predictions), *self.target_stats[2:])


@dataclass(frozen=True, eq=False)
class ScaledModel(automl.Model):
    """A model on scaled inputs. A subclass adds array fields, which are saved by their names.

    Parameters
    ----------
    inputs : InputScaler
    outputs : OutputScaler
    """

    inputs: InputScaler
    outputs: OutputScaler

    @abstractmethod
    def scores(self, values: np.ndarray) -> np.ndarray:
        """Compute raw scores.

        Parameters
        ----------
        values : ndarray of shape (rows, inputs.n_values), float32
            Scaled rows, in C order.

        Returns
        -------
        ndarray of shape (rows, outputs), float32
            One score for a regression, and otherwise each class's logit.
        """

    @abstractmethod
    def onnx_scores(self, values: automl.Tensor) -> automl.Tensor:
        """Write `scores` in ONNX operators."""

    def to_onnx(self, graph: automl.OnnxGraph, features: automl.Tensor) -> automl.Tensor:
        scores = self.onnx_scores(self.inputs.to_onnx(features)).astype(np.float64)
        link, target_stats, smoothing = self.outputs
        if link == "log":
            scores = scores.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        predictions = onnx_inverse_link(scores, link)
        if link == "softmax":
            n_classes = (predictions * 0 + 1).sum(True)
            return predictions * (1 - smoothing) + graph.constant(smoothing, np.float64) / n_classes
        offset, scale, low, high = target_stats.tolist()
        return (predictions * scale + offset).clip(low, high)

    @abstractmethod
    def has_valid_shapes(self) -> bool:
        """Whether the arrays fit together. Kernels rely on it, so it is checked at loading."""

    def predict(self, table: automl.Table, threads: int) -> np.ndarray:
        if (rows := _chunk_rows(table.n_rows, threads)) >= table.n_rows:
            return self._predict_scaled(self.inputs.transform(table))
        return self._predict_chunks(self.inputs.transform, table.chunks(rows), threads)

    def shared_encoder(self) -> CentringEncoder:
        return self.inputs.encoder

    def predict_encoded(self, encoded: np.ndarray, threads: int) -> np.ndarray:
        if (rows := _chunk_rows(len(encoded), threads)) >= len(encoded):
            return self._predict_scaled(self.inputs.transform_centred(encoded))
        chunks = np.split(encoded, range(rows, len(encoded), rows))
        return self._predict_chunks(self.inputs.transform_centred, chunks, threads)

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        return self.inputs.draw(uniform)

    def _predict_scaled(self, values: np.ndarray) -> np.ndarray:
        return self.outputs.predictions(self.scores(values))

    def _predict_chunks(
        self, scale: Callable[[Any], np.ndarray], chunks: Iterable[Any], threads: int
    ) -> np.ndarray:
        with ThreadPoolExecutor(threads) as pool:
            parts = pool.map(lambda chunk: self._predict_scaled(scale(chunk)), chunks)
            return np.concatenate(list(parts))

    @classmethod
    def _stored_keys(cls) -> dict[str, str]:
        """By field name, unless its metadata has a `key`. A keyword-only field is not stored."""
        own = [field for field in fields(cls)[2:] if not field.kw_only]
        return {field.name: "model_" + field.metadata.get("key", field.name) for field in own}

    def state(self) -> automl.ModelState:
        arrays, values = self.inputs.state()
        link, target_stats, label_smoothing = self.outputs
        own = {key: getattr(self, name) for name, key in self._stored_keys().items()}
        return automl.ModelState(
            {**arrays, "model_units": target_stats, "model_doubt": label_smoothing, **own},
            {**values, "version": _FORMAT_VERSION, "link": link},
        )

    @classmethod
    def restore(cls, state: automl.ModelState) -> Self:
        """Rebuild a model from its `state`. One saved before 0.3.0 has its task's default link."""
        arrays, values = state
        if (version := values["version"]) not in range(1, _FORMAT_VERSION + 1):
            raise automl.InputError(
                f"The model is in format {version}, and this automl reads format {_FORMAT_VERSION}."
            )
        link = values.get("link", "identity" if len(arrays["model_units"]) else "softmax")
        outputs = OutputScaler(link, arrays["model_units"], arrays["model_doubt"])
        own = (arrays[key] for key in cls._stored_keys().values())
        model = cls(InputScaler.restore(state), outputs, *own)
        if not model.has_valid_shapes():
            raise ValueError("its arrays do not fit together")
        return model


def _chunk_rows(n_rows: int, threads: int) -> int:
    """The size of equal chunks, of which every thread gets the same number."""
    n_chunks = threads * max(1, math.ceil(n_rows / (threads * _MAX_CHUNK_ROWS)))
    return max(_MIN_CHUNK_ROWS, math.ceil(n_rows / n_chunks))
