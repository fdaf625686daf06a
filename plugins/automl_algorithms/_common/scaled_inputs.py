"""Robust scaling of a table to float32, for the MLP and the Gaussian process."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

import automl
from automl_algorithms._numba.matmul import product

_MAX_COLUMNS = 2048
_MAX_LEVELS = 192
#: A column with more levels than this can be embedded.
_MAX_UNEMBEDDED_LEVELS = 8
_MAX_WHITENED = 256
_MAX_VALUES = 1 << 26
_VALUES_FOR_STATISTICS = 1 << 19
_MIN_ROWS = 1000
#: Scaled values are clipped here, so that an outlier is not extrapolated.
_MAX_Z_SCORE = 10.0
#: Whitening drops directions below the first variance, and adds the second to all the others.
_NO_VARIANCE, _SMALL_VARIANCE = 1e-10, 1e-6
#: An upper estimate of the time that `transform` takes.
_SECONDS_PER_VALUE = 4e-8
#: A quantile is averaged over 1/32 of the rows, and at least four.
_WINDOWS, _MIN_WINDOW = 32, 4
_PREFIX = "inputs_"


class Rows(NamedTuple):
    """Scaled rows with their target.

    Parameters
    ----------
    values : ndarray of shape (rows, width), float32
    target : ndarray of shape (rows,) or (rows, outputs)
    weights : ndarray of shape (rows,), float32
        Positive, with a mean of 1.
    """

    values: np.ndarray
    target: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> Rows:
        """The rows at these positions."""
        return Rows(*(array[rows] for array in self))


@dataclass(frozen=True, eq=False)
class CentringEncoder(automl.Encoder):
    """The steps of `InputScaler` that no parameter changes, and that a fold's models share.

    It selects the columns, imputes and subtracts the medians, and makes the indicators. The
    codes of the columns with many levels follow them.
    """

    #: All its factors are 1.
    preparation: automl.Preparation
    kept: np.ndarray

    @cached_property
    def level_counts(self) -> dict[int, int]:
        """The number of levels of each column that has many, by its position in the table."""
        pairs = zip(self.kept.tolist(), self.preparation.columns, strict=True)
        return {
            at: len(levels) for at, (_, levels) in pairs if len(levels) > _MAX_UNEMBEDDED_LEVELS
        }

    def encode(self, table: automl.Table, threads: int) -> np.ndarray:
        """Make the float64 matrix that `InputScaler.transform_centred` takes."""
        centred = self.preparation.dense(_select_columns(table, self.kept))
        # `fmin` gives a missing value the code after the last level's.
        codes = [np.fmin(table.column(at), float(count)) for at, count in self.level_counts.items()]
        return np.column_stack([centred, *codes]) if codes else centred

    def state(self) -> automl.ModelState:
        arrays, values = map(dict, self.preparation.state())
        del arrays["factors"]
        return automl.ModelState(arrays | {_PREFIX + "kept": self.kept}, values)


@dataclass(frozen=True, eq=False)
class InputScaler:
    """Makes a table into its numeric columns, scaled, followed by indicators of 0 and 1.

    A number becomes ``asinh((value - median) / (spread * linear_range))``, and is then
    standardised and perhaps whitened.

    Parameters
    ----------
    preparation : automl.Preparation
        Of the kept columns. It subtracts the median and divides.
    kept : ndarray of int
        The positions of the table's columns that are used.
    shifts, scales : ndarray of shape (n_numbers,), float32
        The mean and the reciprocal standard deviation after `asinh`.
    whitener : ndarray of shape (n_numbers, n_numbers) or (0, 0), float32
    for_embeddings : bool
        Whether the `width` outputs are followed by what a network embeds: the numbers before
        whitening, and the codes of the columns in `encoder.level_counts`.
    """

    preparation: automl.Preparation
    kept: np.ndarray
    shifts: np.ndarray
    scales: np.ndarray
    whitener: np.ndarray
    for_embeddings: bool = False

    @classmethod
    def learn(cls, train: automl.Fold, linear_range: float, whitening: float) -> InputScaler:
        """Fit to the training rows.

        Parameters
        ----------
        train : automl.Fold
        linear_range : float
            The number of spreads around the median within which the scale is nearly linear.
        whitening : float
            From 0 for none to 1 for full ZCA whitening.
        """
        kept, preparation, sample = train.cached("robust scales", lambda: _robust_scales(train))
        factors, count = preparation.factors.copy(), len(preparation.numeric)
        factors[:count] /= linear_range
        numbers = _compress_tails(sample / linear_range)
        shifts, deviations = numbers.mean(axis=0), numbers.std(axis=0)
        scales = np.divide(1, deviations, out=np.zeros_like(shifts), where=deviations > 1e-20)
        whitener = np.empty((0, 0), np.float32)
        if whitening and 1 < count <= _MAX_WHITENED:
            whitener = _whitener((numbers - shifts) * scales, whitening)
        return cls(replace(preparation, factors=factors), kept, shifts, scales, whitener)

    @property
    def width(self) -> int:
        """The number of outputs."""
        return self.preparation.width

    @property
    def n_values(self) -> int:
        """The number of outputs, with those for embeddings."""
        return self.width + self.for_embeddings * (self.n_numbers + len(self.encoder.level_counts))

    @property
    def n_numbers(self) -> int:
        """The number of outputs that are not indicators."""
        return len(self.shifts)

    @cached_property
    def encoder(self) -> CentringEncoder:
        """The first steps of `transform`."""
        return CentringEncoder(replace(self.preparation, factors=np.ones(self.width)), self.kept)

    def transform(self, table: automl.Table) -> np.ndarray:
        """Scale a table's rows to a (rows, n_values) matrix of float32."""
        chunks = (self.encoder.encode(chunk, 1) for chunk in table.chunks(self._chunk_rows))
        return self._scale(chunks, table.n_rows)

    def transform_centred(self, centred: np.ndarray) -> np.ndarray:
        """Give what `transform` would, bit for bit, from the output of `encoder`."""
        step = self._chunk_rows
        chunks = (centred[first : first + step] for first in range(0, len(centred), step))
        return self._scale(chunks, len(centred))

    def to_onnx(self, features: automl.Tensor) -> automl.Tensor:
        """Write `transform` in ONNX operators."""
        prepared = self.preparation.to_onnx(features.take(self.kept))
        parts = [prepared.take(np.arange(self.n_numbers, self.width))] * (
            self.width > self.n_numbers
        )
        if self.n_numbers:
            numbers = prepared.take(np.arange(self.n_numbers)).clip(-1e30, 1e30).astype(np.float32)
            numbers = (numbers.apply("Asinh") - self.shifts) * self.scales
            whitened = numbers @ self.whitener if self.whitener.size else numbers
            parts.insert(0, whitened.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE))
            parts += [numbers.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)] * self.for_embeddings
        if self.for_embeddings and (counts := self.encoder.level_counts):
            codes = features.take(list(counts))
            parts.append(features.graph.where(codes.apply("IsNaN"), list(counts.values()), codes))
        return features.graph.hstack([part.astype(np.float32) for part in parts])

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        """Invert the scaling of evenly spread standardised numbers, for `Model.draw`."""
        count, values = self.n_numbers, np.full(uniform.shape, np.nan)
        columns, factors = self.kept[self.preparation.numeric], self.preparation.factors[:count]
        widths = np.divide(math.sqrt(12), self.scales, np.zeros(count), where=self.scales > 0)
        numbers = np.sinh(self.shifts + (uniform[:, columns] - 0.5) * widths)
        centred = np.divide(numbers, factors, np.zeros_like(numbers), where=factors > 0)
        values[:, columns] = self.preparation.means[:count] + centred
        return values

    @property
    def _chunk_rows(self) -> int:
        return max(16, (1 << 17) // self.width)

    def _scale(self, chunks: Iterable[np.ndarray], n_rows: int) -> np.ndarray:
        values, start = np.empty((n_rows, self.n_values), np.float32), 0
        count, width = self.n_numbers, self.width
        for centred in chunks:
            numbers = _compress_tails(centred[:, :count] * self.preparation.factors[:count])
            numbers = (numbers - self.shifts) * self.scales
            whitened = product(numbers, self.whitener) if self.whitener.size else numbers
            block, start = values[start : start + len(centred)], start + len(centred)
            np.clip(whitened, -_MAX_Z_SCORE, _MAX_Z_SCORE, out=block[:, :count])
            block[:, count:width] = centred[:, count:width]
            if self.for_embeddings:
                np.clip(numbers, -_MAX_Z_SCORE, _MAX_Z_SCORE, out=block[:, width : width + count])
                block[:, width + count :] = centred[:, width:]
        return values

    def rows_within(self, seconds: float, seconds_per_row: float) -> float:
        """Estimate how many rows can be scaled in `seconds`, if each takes further time too."""
        return seconds / (seconds_per_row + _SECONDS_PER_VALUE * self.width)

    def rows_of(self, fold: automl.Fold, max_rows: float = math.inf) -> Rows:
        """Scale the rows of a fold that have weight.

        Parameters
        ----------
        fold : automl.Fold
        max_rows : float
            Beyond this (taken as at least 1,000), or beyond the memory limit, rows are subsampled.

        Returns
        -------
        Rows
        """
        sample = _sample(fold, int(min(max(max_rows, _MIN_ROWS), _MAX_VALUES / self.n_values)))
        weights = np.ones(len(sample.target)) if sample.weights is None else sample.weights
        if len(weights):
            weights = weights / weights.mean()
        return Rows(self.transform(sample.table), sample.target, weights.astype(np.float32))

    def state(self) -> automl.ModelState:
        """The arrays and values to save. They include those of `encoder`."""
        arrays, values = self.preparation.state()
        own = {_PREFIX + field.name: getattr(self, field.name) for field in fields(self)[1:-1]}
        return automl.ModelState(
            {**arrays, **own}, {**values, "for_embeddings": self.for_embeddings}
        )

    @classmethod
    def restore(cls, state: automl.ModelState) -> InputScaler:
        """Rebuild a scaler from a state that includes its own."""
        own = (state.arrays[_PREFIX + field.name] for field in fields(cls)[1:-1])
        kept, shifts, scales, whitener = own
        for_embeddings = bool(state.values.get("for_embeddings"))
        return cls(
            automl.Preparation.restore(state), kept, shifts, scales, whitener, for_embeddings
        )


def smooth_quantile(ordered: np.ndarray, counts: np.ndarray, quantile: float) -> np.ndarray:
    """Average the values around a quantile of each column.

    A plain quantile would store one row's value, and in correlated columns a whole training row.

    Parameters
    ----------
    ordered : ndarray of shape (rows, columns)
        Each column is sorted.
    counts : ndarray of shape (columns,), int
        How many of each column's first values to use.
    quantile : float

    Returns
    -------
    ndarray of shape (columns,)
    """
    widths = np.clip(counts // _WINDOWS, _MIN_WINDOW, np.maximum(counts, 1))
    starts = np.clip(quantile * counts - widths / 2, 0, np.maximum(counts - widths, 0)).astype(int)
    steps = np.arange(widths.max(initial=1))[:, None]
    window = np.take_along_axis(ordered, starts + np.where(steps < widths, steps, 0), axis=0)
    # Measured from the first, equal values give exactly their value.
    return window[0] + (window - window[0]).sum(axis=0) / widths


def _compress_tails(numbers: np.ndarray) -> np.ndarray:
    return np.arcsinh(np.clip(numbers, -1e30, 1e30).astype(np.float32, order="C"))


def _sample(fold: automl.Fold, max_rows: int) -> automl.Fold:
    rows = np.arange(len(fold.target)) if fold.weights is None else np.flatnonzero(fold.weights)
    if len(rows) > max_rows:
        rows = np.sort(np.random.default_rng(0).choice(rows, max_rows, replace=False))
    return fold if len(rows) == len(fold.target) else fold.take(rows)


def _select_columns(table: automl.Table, kept: np.ndarray) -> automl.Table:
    if len(kept) == table.n_columns:
        return table
    values = table.sparse() if table.is_sparse else table.dense()
    return automl.Table.from_array(values[:, kept], tuple(table.columns[i] for i in kept.tolist()))


def _best_columns(train: automl.Fold) -> np.ndarray:
    """Of a very wide table, those most correlated with the target."""
    if train.table.n_columns <= _MAX_COLUMNS:
        return np.arange(train.table.n_columns)
    preparation = automl.Preparation.learn(train)
    targets = np.eye(train.n_classes)[train.target] if train.n_classes else train.target[:, None]
    targets = targets - np.average(targets, axis=0, weights=train.weights)
    if train.weights is not None:
        targets *= train.weights[:, None]
    strengths = np.square(preparation.sparse(train.table).T @ targets).sum(axis=1)
    by_column = np.bincount(preparation.sources, strengths, train.table.n_columns)
    return np.sort(np.argsort(-by_column, kind="stable")[:_MAX_COLUMNS])


def _robust_scales(train: automl.Fold) -> tuple[np.ndarray, automl.Preparation, np.ndarray]:
    """The kept columns, a preparation by medians and spreads, and a sample of its numbers."""
    kept = _best_columns(train)
    sample = _sample(train, max(_VALUES_FOR_STATISTICS // len(kept), _MIN_ROWS))
    table = _select_columns(sample.table, kept)
    table = automl.Table.from_array(table.dense(), table.columns)
    sample = automl.Fold(table, sample.target, train.task, train.n_classes, sample.weights)
    plain = automl.Preparation.learn(sample, max_levels=_MAX_LEVELS, scale_indicators=False)
    count, means, factors = len(plain.numeric), plain.means.copy(), plain.factors.copy()
    values = np.asarray(table.dense()[:, plain.numeric], np.float64)
    means[:count], spreads = _medians_and_spreads(values)
    factors[:count] = np.divide(1, spreads, out=np.zeros(count), where=factors[:count] > 0)
    preparation = replace(plain, means=means, factors=factors)
    return kept, preparation, preparation.dense(table)[:, :count].copy()


def _medians_and_spreads(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A spread is the mean distance from the median, winsorised at the 98th percentile."""
    is_usable = np.abs(values) < 1e150
    ordered, counts = np.sort(np.where(is_usable, values, np.nan), axis=0), is_usable.sum(axis=0)
    medians = np.nan_to_num(smooth_quantile(ordered, counts, 0.5))
    distances = np.sort(np.abs(np.where(is_usable, values, medians) - medians), axis=0)
    bounds = distances[int(0.98 * (len(values) - 1))]
    spreads = np.minimum(distances, np.where(bounds > 0, bounds, np.inf)).mean(axis=0)
    return medians, np.maximum(spreads, 1e-150)


def _whitener(numbers: np.ndarray, whitening: float) -> np.ndarray:
    """The matrix that divides each principal axis by its deviation to the power `whitening`."""
    numbers = numbers.astype(np.float64)
    variances, directions = np.linalg.eigh(numbers.T @ numbers / len(numbers))
    gains = (variances > _NO_VARIANCE) * (np.abs(variances) + _SMALL_VARIANCE) ** (-whitening / 2)
    gains *= np.sqrt(variances.sum() / ((variances * gains**2).sum() or 1))
    return ((directions * gains) @ directions.T).astype(np.float32)
